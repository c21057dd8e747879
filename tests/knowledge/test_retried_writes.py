"""A file write that is sent again under its request id takes no second effect."""

from tests.support.file_writes import PERSON, Files, refused


async def test_a_retry_answers_as_the_first_try_did_and_undoes_no_later_write(site):
    files, other = [Files(await site.start(), PERSON) for _ in range(2)]
    first = await files.put("numbat.md", "one")
    requests = [
        ("WriteFiles", {"edits": [{"path": "numbat.md", "content": "one"}]}),  # changes nothing
        ("WriteFiles", {"edits": [{"path": "numbat.md", "content": "two"}]}),
        ("DeleteFile", {"path": "numbat.md"}),
        ("RevertCommit", {}),
        ("PurgePath", {"path": "numbat.md"}),
    ]
    for number, (name, request) in enumerate(requests):
        request |= {"revision": first.revision} if name == "RevertCommit" else {}
        request |= {"request_id": str(number), "expected_revision": first.revision}
        done = (await files.call(name, **request)).written
        first = await files.put("numbat.md", f"later {number}")
        again = (await other.call(name, **request)).written
        assert (again.revision, again.changed_paths) == (done.revision, done.changed_paths)
        assert [each.code for each in again.decision.reasons] == ["already_stored"]
        assert await other.read("numbat.md") == f"later {number}"
    assert "already used" in await refused(files.put("numbat.md", "three", request_id="1"))
    assert "numbat" not in str(await site.query("SELECT * FROM receipts"))
