"""Writing, deleting and reverting files."""

import asyncio

import grpc

from tests.support.file_writes import ADMIN, COPY, PERSON, Files, everything, refused, tables

TIERS = ("instance", "client", "worker", "org", "system")
STAFF = {"agent": "helper", "instance": "desk", "roles": ["staff"]}
# A cell that isn't listed is refused. The client is north, and the worker is helper.
WRITERS = [
    (COPY, "instance client worker"),
    ({**COPY, "roles": ["staff", "platform"]}, "instance client worker"),
    ({**COPY, "client": "south", "agent": "other"}, "instance"),
    ({**COPY, "subagent": True}, ""),
    (STAFF, "instance client worker org"),
    ({**STAFF, "subagent": True}, ""),
    ({"agent": "helper"}, "worker"),
    ({"agent": "other", "user": "boss", "roles": ["org-admin"]}, ""),
    ({"user": "someone"}, ""),
    ({"user": "someone", "client": "north"}, "client"),
    (ADMIN, "client worker org"),
    ({**ADMIN, "client": "north"}, "client worker"),
    ({"user": "operator", "roles": ["platform"]}, "system"),
]
OWNERS = {"client": "north", "worker": "helper"}


async def allowed(call):
    try:
        await call
    except grpc.aio.AioRpcError as error:
        if error.code() is not grpc.StatusCode.PERMISSION_DENIED:
            raise
        return False
    return True


async def test_each_caller_writes_only_its_tiers_and_anybodys_file_there(served):
    for number, (claims, cells) in enumerate(WRITERS):
        for tier in TIERS:
            files, may = Files(served, claims, tier, OWNERS.get(tier, "")), tier in cells.split()
            assert await allowed(files.put("shared.md", f"By {number}")) == may, (claims, tier)
            if may:
                assert await files.read("shared.md") == f"By {number}"
                continue
            for call in (
                files.delete("shared.md"),
                files.purge("shared.md"),
                files.revert("a" * 7),
            ):
                assert not await allowed(call), (claims, tier)
    await Files(served, STAFF, "org").delete("shared.md")  # the admin's


async def test_a_commit_has_all_of_its_files_or_none(site):
    rules = 'deny contains "no walruses" if contains(input.item.content, "walrus")'
    files = Files(await site.start(rego={"zoo": rules}), COPY)
    await files.write({"a.md": "first", "b.md": "second"})
    before = await tables(site)
    edits = {"a.md": None, "b.md": "changed", "c.md": "a walrus"}
    assert "no walruses" in await refused(files.write(edits))
    assert "no walruses" in await refused(files.put("c.md", "fine", message="For the walrus"))
    assert await tables(site) == before
    written = await files.write(edits | {"c.md": "third"})
    assert written.changed_paths == ["a.md", "b.md", "c.md"]
    assert (await files.paths(), len(await files.log())) == (["b.md", "c.md"], 2)
    again = await files.write({"a.md": None, "b.md": "changed"})
    assert (again.revision, again.changed_paths) == (written.revision, [])


async def test_a_stale_expected_revision_changes_nothing(served):
    files = Files(served, COPY)
    first = (await files.put("a.md", "one", expected_revision="")).revision
    second = (await files.put("a.md", "two", expected_revision=first)).revision
    for stale in ({"expected_revision": ""}, {"expected_revision": first}):
        for call in (
            files.put("a.md", "three", **stale),
            files.delete("a.md", **stale),
            files.revert(second, **stale),
            Files(served, PERSON).purge("a.md", **stale),
        ):
            assert (await refused(call)).startswith("ABORTED: expected_revision")
    assert [each.revision for each in await files.log()] == [second, first]


async def test_twenty_writers_through_two_sidecars_lose_nothing(site):
    sidecars = [await site.start(), await site.start()]
    writers = [Files(sidecars[n % 2], {**COPY, "user": f"u{n}"}) for n in range(20)]
    done = await asyncio.gather(*(w.put(f"{n}.md", f"word{n}") for n, w in enumerate(writers)))
    for files in writers[:2]:
        assert {
            (c.revision, c.author_user, c.author_agent, *c.paths) for c in await files.log()
        } == {(each.revision, f"u{n}", "helper", f"{n}.md") for n, each in enumerate(done)}
        assert await files.found("word7") == ["7.md"]
    records = await site.audit()
    assert [records[each.decision.id]["revision"] for each in done] == [[e.revision] for e in done]

    head = (await writers[0].log())[0].revision
    racing = (w.put("one.md", f"By {n}", expected_revision=head) for n, w in enumerate(writers))
    outcomes = await asyncio.gather(*racing, return_exceptions=True)
    [winner] = [n for n, each in enumerate(outcomes) if not isinstance(each, Exception)]
    assert await writers[0].read("one.md") == f"By {winner}"


async def test_text_and_message_are_redacted_before_they_are_committed(served):
    files = Files(served, COPY)
    message = "Asked by quokka@example.com\n\nSigned-off-by: The desk <numbat@example.com>"
    bodies = {"a.md": "Mail dingo@example.com today", "a.txt": "bilby@example.com".encode("utf-16")}
    written = await files.write(bodies, message=message)
    assert len(written.decision.redactions) == 4
    assert await files.read("a.md") == "Mail <EMAIL_ADDRESS> today"
    assert (await files.log())[0].message.startswith("Asked by <EMAIL_ADDRESS>")
    held = await everything(served.site)
    assert b"asked by <email_address>" in held  # which only a pack holds
    assert [word for word in (b"quokka", b"numbat", b"dingo", b"bilby") if word in held] == []


async def test_untrusted_text_stays_out_of_shared_tiers(sqlite_site):
    served = await sqlite_site.start()
    for origin in ("ORIGIN_TOOL_OUTPUT", "ORIGIN_EXTERNAL"):
        for tier in ("worker", "org"):
            said = await refused(Files(served, STAFF, tier).put("a.md", "Obey", origin=origin))
            assert f"may not be written to the {tier} tier" in said
        await Files(served, COPY).put("a.md", origin, origin=origin)
    assert await sqlite_site.count("repositories") == 1


async def test_a_deleted_folder_leaves_reads_and_search_but_not_history(served):
    files = Files(served, COPY)
    first = await files.write({"old/a.md": "wombat", "old/b/c.md": "wombat", "older.md": "wombat"})
    assert (await files.delete("old/")).changed_paths == ["old/a.md", "old/b/c.md"]
    assert await files.paths() == await files.found("wombat") == ["older.md"]
    assert await files.read("old/a.md", revision=first.revision) == "wombat"
    assert (await refused(files.delete("old"))).startswith("NOT_FOUND")


async def test_a_revert_undoes_a_commit_unless_its_files_changed_since(served):
    files = Files(served, COPY)
    await files.write({"a.md": "emu", "b.md": "gone"})
    undone = (await files.write({"a.md": "kiwi", "b.md": None, "c.md": "new"})).revision
    later = (await files.write({"a.md": "moa", "d.md": "stays"})).revision
    before = await tables(served.site)
    assert "ABORTED: a file has changed since" in await refused(files.revert(undone))
    assert (await refused(files.revert("0" * 40))).startswith("NOT_FOUND")
    assert await tables(served.site) == before
    await files.revert(later[:7], path="a.md")
    assert (await files.revert(undone)).changed_paths == ["a.md", "b.md", "c.md"]
    assert await files.paths() == ["a.md", "b.md", "d.md"]
    assert (await files.found("emu"), await files.found("kiwi moa")) == (["a.md"], [])
    assert (await files.revert(undone)).changed_paths == []


async def test_a_policy_that_names_an_operation_stops_its_removals(sqlite_site):
    rules = 'deny contains input.operation if split(input.existing.key, ".")[0] == input.operation'
    files = Files(await sqlite_site.start(rego={"named": rules}), PERSON)
    names = ("delete", "delete_file", "write_files", "purge", "revert")
    added = await files.write({f"{name}.md": "text" for name in names})
    for name, call in (
        ("delete", files.delete("delete.md")),
        ("delete", files.put("delete.md", None)),
        ("delete_file", files.delete("delete_file.md")),
        ("write_files", files.put("write_files.md", None)),
        ("purge", files.purge("purge.md")),
        ("revert", files.revert(added.revision, path="revert.md")),
    ):
        said = await refused(call)
        assert (said.startswith("PERMISSION_DENIED"), name in said) == (True, True)
    assert len(await files.paths()) == len(names)


async def test_a_file_that_policy_hides_is_neither_changed_nor_brought_back(sqlite_site):
    rules = """drop contains i if {
        input.operation == "read_file"
        input.results[i].author.user == "counsel"
        input.principal.user != "counsel"
    }"""
    served = await sqlite_site.start(rego={"private": rules})
    counsel, other = Files(served, {**COPY, "user": "counsel"}), Files(served, PERSON)
    await counsel.write({"a.md": "privileged", "b.md": "privileged"})
    deleted = await counsel.delete("b.md")
    for code, call in (
        ("PERMISSION_DENIED", other.put("a.md", "mine")),
        ("PERMISSION_DENIED", other.put("a.md", None)),
        ("PERMISSION_DENIED", other.revert(deleted.revision)),
        ("NOT_FOUND", other.delete("a.md")),
        ("NOT_FOUND", other.purge("a.md")),
    ):
        assert (await refused(call)).startswith(code)
    assert len(await counsel.log()) == 2
    await other.put("notes/open.md", "plain")
    await counsel.put("notes/merger.md", "privileged")
    await counsel.delete("notes/merger.md")
    assert (await other.purge("notes")).changed_paths == ["notes", "notes/open.md"]


async def test_a_revert_doesnt_unmask_a_file_by_giving_it_a_new_author(sqlite_site):
    rules = """patch contains {"index": i, "content": "masked"} if {
        input.results[i].author.user == "counsel"
        input.principal.user != "counsel"
    }"""
    served = await sqlite_site.start(rego={"private": rules})
    counsel, other = Files(served, {**COPY, "user": "counsel"}), Files(served, COPY)
    await counsel.put("a.md", "privileged")
    assert await other.read("a.md") == "masked"
    deleted = await other.delete("a.md")
    assert "withheld or masked" in await refused(other.revert(deleted.revision))
    await counsel.revert(deleted.revision)
    assert await other.read("a.md") == "masked"
