"""A commit's author lines and sign-offs name people, and carry nothing else past the gate."""

from tests.support.file_writes import Files, knowledge
from tests.support.git import LISTENING, Editor

STAFF = {"user": "editor", "roles": ["staff"]}
CARD = "4111111111111111"
RUDE = 'deny contains "rude" if contains(input.item.content, "blockhead")'
HIDDEN = 'drop contains i if contains(input.results[i].content, "privileged")'


async def test_they_are_judged_all_but_the_address(sqlite_site):
    rego = {"rude": RUDE, "hidden": HIDDEN}
    served = await sqlite_site.start(rego=rego, **LISTENING)
    editor = await Editor(served, "org", **STAFF).clone()
    noreply = "Jo Bloggs <41898282+jo@users.noreply.github.com>"
    good = editor.commit({"a.md": "a"}, f"Add\n\nCo-authored-by: {noreply}", "--signoff")
    await editor.run("push", "origin", "HEAD:main")
    for message, author, cause in (
        (f"Edit\n\nSigned-off-by: {CARD} <jo@example.com>", noreply, "CREDIT_CARD would be"),
        (f"Edit\n\nAcked-by: Jo <{CARD}@example.com>", noreply, "CREDIT_CARD would be"),
        ("Edit", f"{CARD} <jo@example.com>", "its author, committer"),
        ("Edit\n\nTested-by: You blockhead <jo@example.com>", noreply, "rude"),
    ):
        editor.commit({"a.md": "b"}, message, "--author", author)
        said = await editor.refused("push", "origin", "HEAD:main")
        assert (cause in said, CARD in said) == (True, False)
        editor.git("reset", "-q", "--hard", good)

    headers, _, message = editor.git("cat-file", "commit", editor.commit({})).partition("\n\n")
    signature = f"gpgsig -----BEGIN PGP SIGNATURE-----\n {CARD}\n -----END PGP SIGNATURE-----"
    text = f"{headers}\n{signature}\n\n{message}\n".encode()
    signed = editor.git("hash-object", "-t", "commit", "-w", "--stdin", given=text)
    assert "CREDIT_CARD would be" in await editor.refused("push", "origin", f"{signed}:main")

    editor.commit({"a.md": "c"}, "Edit\n\nAcked-by: A privileged remark <jo@example.com>")
    await editor.run("push", "origin", "HEAD:main")
    reader = Editor(served, "org", **STAFF)
    assert "withheld" in await reader.refused("clone", reader.url, ".")


async def test_purged_commits_stay_out_of_a_repository_that_the_purge_emptied(site):
    served = await site.start(**LISTENING)
    editor = await Editor(served, "org", **STAFF).clone()
    editor.commit({"leak.md": "potoroo"})
    await editor.run("push", "origin", "HEAD:main")
    await editor.call("PurgePath", path="leak.md")
    memories = knowledge(privacy={"encryption": "required"})
    later = await site.start(memories=memories, **LISTENING)
    url = (await Editor(later, "org", **STAFF).clone()).url
    assert "was purged" in await editor.refused("push", url, "HEAD:main")
    await Files(later, STAFF, "org").put("new.md", "emu")
    assert "was purged" in await editor.refused("push", "--force", url, "HEAD:main")
