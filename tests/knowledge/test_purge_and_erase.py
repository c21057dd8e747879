"""Taking files out for good: a path by a purge, and a repository by an erasure."""

import pytest

from memwarden.knowledge.git.library import GitRepositories
from memwarden.storage.postgres.upkeep import PostgresEraser
from memwarden.storage.sqlite.upkeep import SqliteEraser
from tests.support.file_writes import (
    ADMIN,
    COPY,
    PERSON,
    Files,
    cached,
    everything,
    knowledge,
    refused,
    tables,
)
from tests.support.sidecars import EVERY_TIER, eventually, manifest

HOLD = """deny contains {"code": "legal_hold", "message": input.existing.content} if {
    input.operation in {"delete", "erase"}
    startswith(input.existing.key, "legal/")
    contains(input.existing.content, "evidence")
}"""
ITEMS = [manifest("default", tiers=EVERY_TIER)]
ONE = {"client": "north", "agent": "helper", "instance": "one"}


def counts(receipt):
    return [sum(getattr(s, name) for s in receipt.stores) for name in ("erased", "retained")]


async def forgotten(word, *served):
    async def gone():
        return word not in cached(*served)

    await eventually(gone)


async def finished(site):
    async def none_left():
        site.advance(60)
        return await site.count("erasures") == 0

    await eventually(none_left)


async def test_a_purged_path_leaves_history_search_the_tables_and_every_cache(site):
    word = "potoroo" if site.database else "bettong"
    first, second = await site.start(), await site.start()
    files, other = Files(first, PERSON), Files(second, PERSON)
    await files.put("kept.md", "emu")
    old = await files.write({f"{word}/a.md": f"{word} 1", "kept.md": "emu 2"}, message=f"A {word}")
    await files.write({f"{word}/a.md": f"{word} 2", f"{word}/b.md": f"{word} 3"})
    await files.delete(f"{word}/b.md")
    assert await other.found(word) == [f"{word}/a.md"]
    assert word.encode() in cached(second)

    assert (await files.purge(word)).changed_paths == [f"{word}/a.md", f"{word}/b.md"]
    await forgotten(word.encode(), first, second)  # though nobody asks the second sidecar
    await first.sweep()
    assert word.encode() not in await everything(site)
    assert [list(each.paths) for each in await other.log()] == [["kept.md"]] * 2
    assert (await other.found(word), await other.found("emu")) == ([], ["kept.md"])
    assert (await refused(other.read("kept.md", revision=old.revision))).startswith("NOT_FOUND")
    assert (await other.purge("kept.md")).revision == ""
    assert (await Files(first, ADMIN).erase(client="north")).complete
    assert await site.count("repositories") == await site.count("packs") == 0


async def test_a_hold_on_an_old_version_stops_a_purge_and_keeps_the_repository(site):
    served = await site.start(rego={"hold": HOLD})
    files = Files(served, PERSON)
    await files.write({"legal/case.md": "evidence", "notes.md": "emu"})
    await files.put("legal/case.md", "nothing here")
    before = await tables(site)
    assert (await refused(files.purge("legal"))).startswith("PERMISSION_DENIED")
    assert await tables(site) == before
    await Files(served, COPY, "instance").put("scratch.md", "emu")

    receipt = await Files(served, ADMIN).erase(client="north")
    assert (receipt.complete, counts(receipt)) == (False, [1, 2])
    assert [(r.source, r.code) for r in receipt.decision.reasons] == [("hold", "legal_hold")]
    assert "evidence" not in str(receipt)
    assert await tables(site) == before
    assert await files.found("emu") == ["notes.md"]


@pytest.mark.parametrize("encryption", ["none", "required"])
async def test_an_erased_clients_files_are_nowhere(site, endpoint, encryption):
    word = f"dunnart{encryption}{bool(site.database)}".lower()
    settings = {
        "memories": knowledge(privacy={"encryption": encryption}),
        "memory": endpoint.settings(),
    }
    first, second = await site.start(**settings), await site.start(**settings)
    client, south = Files(first, COPY), {**COPY, "client": "south"}
    await client.write({f"{word}.md": word, "old.md": word}, message=word)
    await client.delete("old.md")
    await Files(first, COPY, "instance").put("always/a.md", word)
    spared = [
        ({**COPY, "client": ""}, "worker"),
        (south, "client"),
        (south, "instance"),
        ({**COPY, "org": "b"}, "client"),
    ]
    for number, place in enumerate(spared):
        await Files(first, *place).put(f"{number}.md", f"emu{number}")
    assert await Files(second, COPY).read(f"{word}.md") == word
    assert (word.encode() in await everything(site)) == (encryption == "none")

    assert (await refused(client.erase(client="north"))).startswith("PERMISSION_DENIED")
    receipt = await Files(first, ADMIN).erase(client="north", include_authored=True)
    assert (receipt.complete, counts(receipt)) == (True, [3, 0])
    assert word.encode() not in await everything(site)
    for table in ("repositories", "packs", "scopes", "items"):
        assert await site.count(table) == len(spared)
    await forgotten(word.encode(), first, second)
    assert await Files(second, COPY).paths() == []
    for number, place in enumerate(spared):
        found = await Files(second, *place).found(f"emu{number}", mode="MODE_KEYWORD")
        assert found == [f"{number}.md"]
    removals = [
        r for r in (await site.audit()).values() if r["operation"] == "erase" and r["items"]
    ]
    assert sorted(len(each["items"]) for each in removals) == [1, 2]


async def test_an_instance_is_erased_by_itself_or_an_admin_with_its_items(site):
    served = await site.start(memories=ITEMS)
    others = [{**COPY, "instance": "two"}, {**COPY, "agent": "other"}, {**COPY, "client": ""}]
    for claims in (COPY, *others):
        await Files(served, claims, "instance").put("a.md", "emu")
        await served.caller(**claims).store("emu", tier="instance")
    await Files(served, COPY).put("a.md", "emu")
    await served.caller(**COPY).store("emu", tier="execution", execution_id="one")
    strangers = [
        {**COPY, "subagent": True},
        {"user": "u", "roles": ["staff"]},
        {**ADMIN, "client": "south"},
    ]
    for claims in (*others, *strangers):
        assert (await refused(Files(served, claims).erase(**ONE))).startswith("PERMISSION_DENIED")
    admin = Files(served, ADMIN)
    for request, cause in (
        ({"agent": "helper"}, "instance is needed"),
        ({"instance": "one"}, "agent is needed"),
        ({**ONE, "user": "u"}, "user doesn't go with"),
        ({**ONE, "include_authored": True}, "include_authored doesn't go with"),
    ):
        assert f"INVALID_ARGUMENT: {cause}" in await refused(admin.erase(**request))

    assert counts(await Files(served, COPY).erase(agent="helper", instance="one")) == [2, 0]
    assert await Files(served, COPY, "instance").paths() == []
    assert counts(await admin.erase(agent="helper", instance="one")) == [2, 0]
    assert await Files(served, others[2], "instance").paths() == []
    assert counts(await admin.erase(**ONE | {"instance": "two"}, memory="knowledge")) == [1, 0]
    assert (await site.count("repositories"), await site.count("items")) == (2, 5)


async def test_a_copy_erases_itself_only_where_it_may_delete(sqlite_site):
    served = await sqlite_site.start()
    await Files(served, COPY, "instance").put("a.md", "emu")
    frozen = await sqlite_site.start(memories=knowledge(access={"writableBy": []}))
    receipt = await Files(frozen, COPY).erase(**ONE)
    assert (receipt.complete, counts(receipt)) == (False, [0, 1])
    assert counts(await Files(frozen, ADMIN).erase(**ONE)) == [1, 0]


@pytest.mark.parametrize("step", ["remove", "scrub"])
async def test_an_erasure_that_broke_off_goes_on_and_spares_later_files(site, monkeypatch, step):
    first = await site.start()
    await Files(first, COPY).put("a.md", "antechinus")
    await Files(first, COPY, "instance").put("always/a.md", "antechinus")

    async def crash(*_):
        raise RuntimeError

    with monkeypatch.context() as patch:
        for kind in [GitRepositories] if step == "remove" else [PostgresEraser, SqliteEraser]:
            patch.setattr(kind, step, crash)
        assert (await refused(Files(first, ADMIN).erase(client="north"))).startswith("INTERNAL")
        await Files(first, COPY).put("later.md", "emu")
        await first.stop()
    files = Files(await site.start(), COPY)
    await finished(site)
    assert b"antechinus" not in await everything(site)
    assert await files.paths() == await files.found("emu") == ["later.md"]
    assert await site.count("repositories") == 1
