"""What `include_authored` does to the repositories that a subject shared with others."""

from tests.support.file_writes import ADMIN, COPY, Files, everything, knowledge
from tests.support.git import LISTENING, Editor

LEAVER = {"user": "quentin", "roles": ["staff", "platform"]}
STAYER = {"user": "stella", "roles": ["staff"]}
HOLD = 'deny contains "held" if { input.operation == "erase"; input.existing.key == "legal.md" }'


def remaining(receipt):
    return [each for store in receipt.stores for each in store.remaining]


async def erased(served, **subject):
    return await Files(served, ADMIN).erase(include_authored=True, **subject)


async def test_their_files_and_names_leave_history_and_others_work_stays(site):
    served = await site.start(**LISTENING)
    leaver, stayer = Files(served, LEAVER, "org"), Files(served, STAYER, "org")
    await stayer.write({"kept.md": "emu", "old.md": "kiwi"}, message="Start")
    await leaver.write({"bilby.md": "bilby", "reused.md": "bilby 2", "old.md": None})
    await stayer.put("later.md", "moa", message="Add a bird")
    receipt = await erased(served, user="nobody")
    assert (receipt.complete, len(await stayer.log())) == (True, 3)
    await stayer.purge("old.md")
    await stayer.delete("reused.md")
    await stayer.put("reused.md", "tui")
    await leaver.delete("later.md", message="No bilby needs it")
    await Files(served, LEAVER, "system").put("a.md", "bilby")
    await Files(served, {"user": "quentin", "client": "north"}).put("a.md", "a namesake's")

    theirs = await Editor(served, "org", **LEAVER).clone()
    theirs.git.settings |= {"user.name": "Q Smith", "user.email": "qs@example.com"}
    theirs.commit({"pushed.md": "bilby 3"}, "A bilby")
    await theirs.run("push")
    other = await Editor(served, "org", **STAYER).clone()
    other.commit({"kept.md": "emu 2"}, "Edit\n\nReviewed-by: Q Smith <qs@example.com>")
    await other.run("push")

    receipt = await erased(served, user="quentin")
    assert (receipt.complete, receipt.stores[0].erased) == (True, 4)
    assert b"bilby" not in await everything(site)
    assert [await stayer.read(path) for path in await stayer.paths()] == ["emu 2", "tui"]
    assert await stayer.found("bilby") == []
    assert "Add a bird" in [each.message for each in await stayer.log()]
    assert "quentin" not in str(await stayer.log())
    clone = (await Editor(served, "org", **STAYER).clone()).git
    clone.check()
    history = clone("log", "--format=raw")
    assert not [name for name in ("quentin", "Smith", "qs@") if name in history]
    assert "was erased" in await theirs.refused("push", "--force")
    assert await Files(served, COPY).read("a.md") == "a namesake's"


async def test_a_file_that_others_have_a_part_in_stays_and_is_listed_each_time(site):
    served = await site.start(memories=knowledge(privacy={"encryption": "required"}))
    leaver, stayer = Files(served, LEAVER, "org"), Files(served, STAYER, "org")
    await stayer.write({"edited.md": "emu", "moved.md": "kiwi"})
    await leaver.write({"edited.md": "emu, bilby", "begun.md": "bilby", "copied.md": "bilby 2"})
    await leaver.write({"moved.md": None, "here.md": "kiwi!"})
    await stayer.write({"begun.md": "bilby, moa", "copy.md": "bilby 2"})
    before = [await stayer.read(path) for path in await stayer.paths()]

    first, second = await erased(served, user="quentin"), await erased(served, user="quentin")
    assert (first.complete, second.complete) == (False, False)
    assert remaining(first) == remaining(second)
    assert [each.reason for each in remaining(first)] == ["shared"] * 5
    assert "bilby" not in str(first)
    assert [await stayer.read(path) for path in await stayer.paths()] == before
    log = await stayer.log()
    assert {each.revision for each in remaining(first)} <= {each.revision for each in log}
    assert "quentin" not in f"{log} {await site.query('SELECT author_user FROM items')}"
    assert await stayer.found("emu") == ["edited.md"]

    for path in await stayer.paths():
        await stayer.purge(path)
    assert (await erased(served, user="quentin")).complete


async def test_a_held_file_keeps_its_authors_name_and_the_rest_goes(sqlite_site):
    served = await sqlite_site.start(rego={"hold": HOLD})
    files = Files(served, {**COPY, "user": "quentin"}, "worker")
    await files.put("legal.md", "evidence", message="For the case")
    await files.put("notes.md", "bilby")
    receipt = await erased(served, client="north")
    assert (receipt.complete, receipt.stores[0].erased, receipt.stores[0].retained) == (False, 1, 1)
    assert [(each.reason, each.owner) for each in remaining(receipt)] == [("policy", "helper")]
    assert [(each.message, each.author_user) for each in await files.log()] == [
        ("For the case", "quentin")
    ]
