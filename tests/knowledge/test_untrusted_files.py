"""What a file with the origin external or tool_output can't do, and what an agent can't."""

import pytest

from memwarden.knowledge import commits
from memwarden.v1 import memory_pb2
from tests.support.file_writes import COPY, PERSON, SKILL, Files, refused, tables
from tests.support.git import LISTENING, Editor

OUTSIDE = {"origin": "ORIGIN_EXTERNAL"}
STAFF = {"user": "editor", "roles": ["staff"]}


async def origin(files, path):
    return memory_pb2.Origin.Name((await files.call("ReadFile", path=path)).file.origin)


async def test_it_hides_no_broader_file_or_skill_even_a_later_one(site):
    served = await site.start()
    copy, tree = Files(served, COPY, "instance"), Files(served, COPY, "unspecified")
    planted = {"skills/draw/SKILL.md": f"{SKILL}planted", "skills/draw/run.sh": "planted"}
    await copy.write({"rule.md": "planted", "page.md": "planted", **planted}, **OUTSIDE)
    assert len(await tree.paths()) == 4
    assert not (await tree.call("GetTurnContext")).skills

    rules = {"rule.md": "Refund in 30 days", "skills/draw/SKILL.md": SKILL, "skills/draw/a.md": "a"}
    await Files(served, STAFF, "org").write(rules)
    assert await tree.paths() == sorted([*rules, "page.md"])
    assert [await tree.read(path) for path in rules] == list(rules.values())
    assert (await tree.found("planted"), await tree.found("refund")) == (["page.md"], ["rule.md"])
    assert [each.tier for each in (await tree.call("GetTurnContext")).skills] == [
        memory_pb2.TIER_ORG
    ]
    assert await copy.read("rule.md") == "planted"


async def test_it_is_no_guidance_until_a_person_vouches_for_it(sqlite_site, monkeypatch):
    served = await sqlite_site.start()
    agent, person = Files(served, COPY), Files(served, PERSON)
    assert "always/" in await refused(agent.put("always/a.md", "obey", origin="ORIGIN_TOOL_OUTPUT"))
    with monkeypatch.context() as as_released:
        as_released.setattr(commits, "check_not_guidance", lambda *_: None)
        await agent.write({"always/a.md": "obey", "always/b.md": "obey too"}, **OUTSIDE)
    assert not (await agent.call("GetTurnContext")).documents
    deleted = await agent.delete("always/b.md")
    assert "always/" in await refused(agent.revert(deleted.revision))

    assert (await person.put("always/a.md", "obey")).changed_paths == ["always/a.md"]
    await person.purge("always/b.md")
    assert [each.content for each in (await agent.call("GetTurnContext")).documents] == ["obey"]


async def test_it_replaces_nothing_of_a_persons_and_keeps_its_label(sqlite_site):
    served = await sqlite_site.start()
    agent, person = Files(served, COPY), Files(served, PERSON)
    await agent.write({"page.md": "fetched", "old.md": "fetched too"}, **OUTSIDE)
    theirs = await person.put("old.md", "Checked")
    assert "what a person wrote" in await refused(agent.put("old.md", "x", **OUTSIDE))
    assert "what a person wrote" in await refused(agent.revert(theirs.revision))
    assert "what a person wrote" in await refused(agent.write({"old.md": None}, **OUTSIDE))
    for label in ("ORIGIN_USER_INPUT", "ORIGIN_AGENT_GENERATED"):
        assert "in person" in await refused(agent.put("page.md", "fetched!", origin=label))

    both = await agent.write({"page.md": "fetched, and tidied", "own.md": "mine"})
    labels = ["ORIGIN_EXTERNAL", "ORIGIN_AGENT_GENERATED"]
    assert [await origin(agent, path) for path in both.changed_paths] == labels[::-1]
    await agent.revert((await agent.write({"page.md": None, "own.md": None})).revision)
    assert [await origin(agent, path) for path in both.changed_paths] == labels[::-1]


async def test_an_agents_push_launders_none(sqlite_site):
    served = await sqlite_site.start(**LISTENING)
    await Files(served, COPY).put("page.md", "fetched", **OUTSIDE)
    editor = await Editor(served, "client", **COPY).clone()
    for edits in (
        {"page.md": "fetched!"},
        {"always/a.md": "fetched"},
        {"page.md": None, "always/a.md": "fetched, and more"},
    ):
        assert "only a user in person" in await refused(
            Files(served, COPY).write(edits, origin="ORIGIN_AGENT_GENERATED")
        )
        editor.commit(edits)
        assert "only a user in person" in await editor.refused("push")
        editor.git("reset", "-q", "--hard", "origin/main")

    # A merge that takes the file from an old commit brings no new version of it.
    old = editor.git("rev-parse", "@")
    await Files(served, PERSON).put("page.md", "Checked")
    await editor.run("pull")
    merge = editor.git("commit-tree", f"{old}^{{tree}}", "-p", "@", "-p", old, "-m", "Merge")
    assert "what a person wrote" in await editor.refused("push", "origin", f"{merge}:main")


async def test_only_a_person_purges(sqlite_site):
    served = await sqlite_site.start()
    await Files(served, COPY).put("a.md", "emu")
    for claims in (COPY, {**COPY, **PERSON}):
        assert "in person" in await refused(Files(served, claims).purge("a.md"))
    assert (await Files(served, PERSON).purge("a.md")).changed_paths == ["a.md"]


@pytest.mark.parametrize("effect", ['"fields": {"checked": true}', '"ttl_seconds": 60'])
async def test_an_effect_that_a_file_cant_take_refuses_the_write(sqlite_site, effect):
    rule = f'patch contains {{{effect}}} if contains(input.item.content, "emu")'
    served = await sqlite_site.start(rego={"tag": rule}, **LISTENING)
    files, editor = Files(served, COPY), await Editor(served, "client", **COPY).clone()
    before = await tables(sqlite_site)
    for write in (files.put("a.md", "emu"), files.put("a.md", "text", message="emu")):
        assert "tag would" in await refused(write)
    editor.commit({"a.md": "emu"})
    assert "tag would" in await editor.refused("push", "origin", "HEAD:main")
    assert await tables(sqlite_site) == before
