"""A repository's commits, its files as they were, and diffs that git can apply."""

import os
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.knowledge.history import unified
from tests.support.file_readers import COPY, STAFF, Reader, readers, tier_of
from tests.support.raw_calls import named, refusal

LINES = st.sampled_from(["a", "b", "", "--- a/x", "\\ x", "é\f\u2028", *map(str, range(12))])
TEXTS = st.lists(LINES, max_size=40).map("\n".join)


async def test_history_is_newest_first_by_pages_and_by_path(served):
    copy = Reader(served, COPY)
    made = [
        await copy.write("client", {f"{'ab'[n % 2]}/f.md": f"Take {n}.\n"}, message=f"Step {n}")
        for n in range(7)
    ]
    commits = await copy.commits(tier="client", page_size=2)
    assert [each.revision for each in commits] == made[::-1]
    assert (commits[0].message, commits[0].author_agent) == ("Step 6", "clerk")
    assert commits[0].paths == ["a/f.md"]
    for path in ("b", "b/", "b/f.md"):
        assert [c.revision for c in await copy.commits(path=path, page_size=1)] == made[5::-2]
    assert (await copy.read("a/f.md", tier="client", revision=made[3][:7])).content == "Take 2.\n"
    for request, code in (
        ({"tier": "client", "revision": made[0]}, "NOT_FOUND"),
        ({"tier": "client", "revision": "f" * 40}, "NOT_FOUND"),
        ({"revision": made[3]}, "INVALID_ARGUMENT"),
    ):
        assert (await refusal(copy.read("b/f.md", **request)))[0] == code


async def test_with_no_tier_a_deleted_file_s_history_is_still_found(sqlite_site):
    copy, staff = readers(await sqlite_site.start(), COPY, STAFF)
    await staff.write("org", {"a.md": "Text."})
    await staff.write("org", {"a.md": None})
    reply = await copy.call("ListCommits", path="a.md")
    assert (tier_of(reply), len(reply.commits)) == ("org", 2)


async def test_history_and_a_diff_end_early_to_fit_in_a_reply(sqlite_site, monkeypatch):
    monkeypatch.setattr("memwarden.knowledge.history.ITEM_BUDGET", 2500)
    copy = Reader(await sqlite_site.start(), COPY)
    for number in range(5):
        files = dict.fromkeys(["a.md", "b.md", "c.md"], f"word {number} " * 70)
        await copy.write("client", files, message="word " * 200)
    pages = await copy.pages("ListCommits", tier="client")
    assert [len(page.commits) for page in pages] == [2, 2, 1]
    reply = await copy.call("DiffFiles", "client")
    assert (len(reply.diffs), reply.truncated) == (2, True)


async def test_a_diff_spans_one_commit_or_two_revisions(sqlite_site):
    copy = Reader(await sqlite_site.start(), COPY)
    assert not (await copy.call("DiffFiles", "client")).diffs
    first = await copy.write("client", {"a.md": "One.\n", "b.md": "Gone.\n"})
    await copy.write("client", {"a.md": "Two.\n", "b.md": None})
    await copy.write("client", {"skills/s/c.png": b"\x89PNG\0\xff"})
    [last] = (await copy.call("DiffFiles", "client")).diffs
    assert (last.path, last.patch) == ("skills/s/c.png", "")
    diffs = (await copy.call("DiffFiles", "client", from_revision=first)).diffs
    assert [named(each, "kind") for each in diffs] == ["MODIFIED", "DELETED", "ADDED"]
    [one] = (await copy.call("DiffFiles", path="a.md", from_revision=first)).diffs
    assert one.patch == "--- a/a.md\n+++ b/a.md\n@@ -1,1 +1,1 @@\n-One.\n+Two.\n"


@settings(max_examples=150)
@given(
    st.sampled_from(["a.md", "é b.md", "notes 2024-01-01"]),
    st.none() | TEXTS.filter(bool),
    st.none() | TEXTS,
)
def test_git_applies_a_diff_and_gets_the_new_text(tmp_path_factory, path, before, after):
    patch = unified(path, before, after)
    if (before or "") == (after or ""):
        assert patch == ""
        return
    file = tmp_path_factory.mktemp("apply") / path
    if before is not None:
        file.write_bytes(before.encode())
    alone = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    alone |= {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(file.parent.parent)}
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=file.parent, env=alone, check=True)
    assert (file.read_bytes().decode() if file.exists() else None) == after


def test_a_diff_of_a_long_file_holds_only_what_changed():
    lines = [f"line {n}\n" if n % 2 else "\n" for n in range(50_000)]
    patch = unified("a.md", "".join(lines), "".join(["top\n", *lines[1:-1], "end\n"]))
    changed = [line for line in patch.split("\n")[2:] if line.startswith(("+", "-"))]
    assert changed == ["-", "+top", "-line 49999", "+end"]
