"""The methods on knowledge files: against a real sidecar, and their retries against a script."""

import asyncio

import pytest

from memwarden import Conflict, InvalidArgument, PermissionDenied
from memwarden.v1 import knowledge_pb2
from tests.support import scripted_sidecar
from tests.support.scripted_sidecar import ScriptedSidecar, refusal
from tests.support.sidecars import Site

SKILL = "---\nname: refund\ndescription: Refunds an order.\n---\n# Refund\n"
LOGO = b"\x89PNG\r\n\x1a\n\0\0\0\xff"


@pytest.fixture
async def agent(tmp_path):
    site = Site(tmp_path)
    # The client's own Memory has no bearing on files.
    yield (await site.start()).caller("another", agent="support", instance="i1")
    await site.close()


@pytest.fixture
def files(monkeypatch):
    service = knowledge_pb2.DESCRIPTOR.services_by_name["KnowledgeService"]
    monkeypatch.setattr(scripted_sidecar, "SERVICE", service)
    with ScriptedSidecar().serving() as sidecar:
        yield sidecar


async def test_text_assets_and_empty_files_come_back_as_what_they_are(agent):
    given = {"SKILL.md": SKILL, "logo.png": LOGO, "run.sh": "exit\n", "empty.txt": b""}
    await agent.write_files(
        {f"skills/refund/{name}": body for name, body in given.items()},
        executable="skills/refund/run.sh",
    )
    found = await asyncio.gather(*(agent.read_file(f"skills/refund/{name}") for name in given))
    assert [(f.file.content, f.file.data, f.file.executable) for f in found] == [
        (SKILL, None, False),
        (None, LOGO, False),
        ("exit\n", None, True),
        ("", None, False),
    ]


async def test_a_turn_context_that_is_unchanged_still_has_everything(agent):
    await agent.write_files({"always/tone.md": "Be brief.\n", "skills/refund/SKILL.md": SKILL})
    first = await agent.turn_context()
    second = await agent.turn_context(first)
    assert (first.unchanged, second.unchanged) == (False, True)
    assert [each.content for each in second.documents] == ["Be brief.\n"]
    assert [each.description for each in second.skills] == ["Refunds an order."]
    await agent.write_files({"always/tone.md": None})
    third = await agent.turn_context(second)
    assert (third.unchanged, third.documents, third.skills) == (False, (), first.skills)


async def test_history_is_paged_compared_and_reverted(agent):
    first = await agent.write_files({"a.md": "one\n", "b.md": "# Bees\nhive\n"}, message="Start")
    second = await agent.write_files({"a.md": "two\n"}, expected_revision=first.revision)
    with pytest.raises(Conflict):
        await agent.delete_file("a.md", expected_revision="")
    commits = [each async for each in agent.list_all_commits(page_size=1)]
    assert [each.revision for each in commits] == [second.revision, first.revision]
    assert (commits[1].message, commits[1].tier) == ("Start", "instance")
    assert [e.file.path async for e in agent.list_all_files(page_size=1)] == ["a.md", "b.md"]
    [diff] = (await agent.diff_files()).diffs
    assert (diff.kind, diff.patch.splitlines()[-2:]) == ("modified", ["-one", "+two"])
    [hit] = await agent.search_files("hive")
    assert (hit.path, hit.headings, hit.end_line) == ("b.md", ("Bees",), 2)
    await agent.revert_commit(second.revision)
    assert (await agent.read_file("a.md")).file.content == "one\n"
    with pytest.raises(PermissionDenied, match="in person"):
        await agent.purge_path("a.md")


async def test_an_instance_erases_its_own_files(agent):
    await agent.write_files({"a.md": "one\n"})
    assert (await agent.erase(agent="support", instance="i1")).complete
    assert (await agent.list_files()).entries == ()


@pytest.mark.parametrize(
    "method", ["read_file", "list_files", "search_files", "list_all_commits", "diff_files"]
)
def test_a_read_of_files_is_sent_again(connect, files, method):
    files.answers = [refusal("UNAVAILABLE")]
    result = getattr(connect(files.address), method)("a")
    if method == "list_all_commits":
        assert list(result) == []
    assert len(files.calls) == 2


def test_a_change_that_may_have_happened_is_sent_again_under_its_request_id(connect, files):
    client = connect(files.address)
    changes = dict.fromkeys(["delete_file", "revert_commit", "purge_path"], "a")
    for method, argument in {**changes, "write_files": {"a": "b"}}.items():
        files.answers = [refusal("UNAVAILABLE")]
        getattr(client, method)(argument)
    ids = [call.request.request_id for call in files.calls]
    assert (ids[::2], len(set(ids))) == (ids[1::2], 4)


def test_a_mistaken_argument_is_refused_by_name_before_anything_is_sent(connect, files):
    client = connect(files.address)
    for field, call in {
        "files": lambda: client.write_files(["a.md"]),
        "content": lambda: client.write_files({"a.md": 3}),
        "executable": lambda: client.write_files({"a.md": ""}, executable="b.md"),
        "previous": lambda: client.turn_context("a revision"),
    }.items():
        with pytest.raises(InvalidArgument) as refused:
            call()
        assert refused.value.field == field
    assert not files.calls
