"""The git adapter, with the real git as the judge of what it reads and writes."""

import itertools
import random
import subprocess
from uuid import uuid4

import pytest

from memwarden.core.errors import Invalid
from memwarden.core.items import Author, Origin
from memwarden.core.scopes import Scope, Tier
from memwarden.knowledge.git import packs
from memwarden.knowledge.git.objects import FILE, FOLDER, CommitText, tree_of
from memwarden.knowledge.git.packs import BLOB, COMMIT, TREE, Bundle, GitObject
from memwarden.knowledge.git.repository import Repository
from memwarden.knowledge.repository import FileBody, Stamp
from tests.support.git import LISTENING, Editor, Git

STAMP = Stamp(Author("acme", "an <odd>\nname"), next(iter(Origin)), 1_700_000_000_000_000)
EMPTY = Repository(Scope(str(uuid4()), "acme", Tier.ORG), b"key")
LONG = "".join(f"Line {n} of a long page.\n" for n in range(4000))


@pytest.fixture
def git(tmp_path):
    git = Git(tmp_path / "work")
    git("init", "-q", "-b", "main")
    return git


@pytest.fixture
def cloned(tmp_path):
    """Has git index and check a whole repository, and agree with it on the files."""
    numbers = itertools.count()

    def cloned(repository):
        git = Git(tmp_path / f"copy-{next(numbers)}")
        git("init", "-q", "-b", "main")
        pack = repository.pack(repository.missing(repository.head, []))
        git("index-pack", "--strict", "--stdin", given=pack)
        git("reset", "-q", "--hard", repository.head)
        git.check()
        listed = git("ls-tree", "-r", "--format=%(path) %(objectname) %(objectmode)", "HEAD")
        assert sorted(listed.splitlines()) == sorted(
            f"{f.path} {f.blob} {100755 if f.executable else 100644}"
            for f in repository.files.values()
        )
        assert set(git("rev-list", "HEAD").split()) == set(repository.revisions)
        return git

    return cloned


def stored(update):
    """As another sidecar would load it."""
    start = EMPTY if update.rewrites else update.before
    return start.extended([Bundle.decoded(update.bundle.encoded())], None)


def written(repository, **files):
    edits = {path: text and FileBody(text.encode()) for path, text in files.items()}
    return stored(repository.commit(edits, "Edit", STAMP))


def pack_of(git, repository):
    revisions = f"HEAD\n^{repository.head}\n" if repository.head else "HEAD\n"
    options = ("--revs", "--thin", "--delta-base-offset", "--stdout")
    return git.raw("pack-objects", *options, given=revisions.encode())


def pushed(git, repository=EMPTY):
    return stored(repository.receive(pack_of(git, repository), git("rev-parse", "HEAD"), STAMP))


def crafted(tree, *objects, text=None):
    commit = GitObject(COMMIT, text) if text else CommitText.by(STAMP, tree.id, [], "Edit").object()
    return packs.packed(map(packs.entry, [commit, tree, *objects])), commit.id, STAMP


def test_writes_make_a_history_that_git_accepts(cloned):
    repository = written(EMPTY, **{"a": "file", "a.b": "sorts between", "c/d/e": "deep"})
    repository = written(repository, **{"a": None, "a/b": "now a folder"})
    repository = written(repository, **{"c/d/e": None, "c": "now a file"})
    repository = stored(repository.commit({"run": FileBody(b"", executable=True)}, "Edit", STAMP))
    assert cloned(repository)("ls-files").split() == ["a.b", "a/b", "c", "run"]
    assert cloned(written(repository, **dict.fromkeys(repository.files)))("ls-files") == ""


def test_a_long_run_of_edits_is_stored_as_short_chains_of_deltas(cloned):
    repository = EMPTY
    for number in range(60):
        repository = written(repository, page=f"{LONG}{number}")
    assert max(len(repository.chain(name)) for name in repository.entries) == 24
    assert sum(map(len, repository.entries.values())) < len(LONG)
    assert cloned(repository)("show", "HEAD~30:page") == f"{LONG}29"


def test_thin_packs_and_offset_deltas_are_read(git, cloned):
    for number in range(5):
        git.commit({"page": f"{LONG}{number}"})
    repository = pushed(git)
    git.commit({"page": f"{LONG}thin"})
    with pytest.raises(Invalid, match="incomplete"):
        packs.unpacked(pack_of(git, repository), lambda _: None)
    assert cloned(pushed(git, repository))("show", "HEAD:page") == f"{LONG}thin"


def test_a_signed_commit_keeps_its_signature_and_only_its_message_is_judged(git, cloned):
    key = git.folder.parent / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    git.settings |= {"gpg.format": "ssh", "user.signingKey": str(key)}
    git.commit({"gone": "gone"})
    head = git.commit({"a": "a"}, "Signed", "-S")
    repository = pushed(git)
    assert repository.revision(head).message == "Signed\n"
    assert "SSH SIGNATURE" in cloned(repository)("cat-file", "commit", head)
    purged = stored(repository.without(frozenset({"gone"})))
    assert "SIGNATURE" not in cloned(purged)("cat-file", "commit", "HEAD")


@pytest.mark.parametrize("seed", range(4))
def test_any_history_survives_pushes_fetches_and_purges(git, cloned, seed):
    chance, paths = random.Random(seed), ["a", "b", "c/d", "c/e", "f/g/h"]

    def edit():
        path = chance.choice(paths)
        gone = (git.folder / path).exists() and chance.random() < 0.3
        git.commit({path: None if gone else f"text of {path} {chance.random()}"})

    edit()
    repository = first = pushed(git)
    for _ in range(3):
        git("checkout", "-q", "-B", "side")
        edit()
        git("checkout", "-q", "-B", "main", "@~")
        edit()
        git("merge", "-s", "ours", "--no-commit", "side")
        if chance.random() < 0.7:
            git("read-tree", "--reset", "-u", "side")
        edit()
        repository = pushed(git, repository)
    git.commit({"old": "moved"})
    git("mv", "old", "new")
    (git.folder / "new").chmod(0o755)
    git.commit({})
    repository = pushed(git, repository)
    cloned(repository)

    behind = cloned(first)
    rest = repository.pack(repository.missing(repository.head, [first.head, "f" * 40]))
    behind("index-pack", "--strict", "--stdin", given=rest)
    behind("merge", "--ff-only", repository.head)
    behind.check()

    for gone in (set(first.files), set(chance.sample(paths, 3)), set(paths)):
        purged = stored(repository.without(frozenset(gone)))
        assert purged.files == {p: f for p, f in repository.files.items() if p not in gone}
        assert not gone & set(cloned(purged)("log", "-m", "--name-only", "--format=").split())
        held = b"".join(purged.object(name).data for name in purged.entries)
        assert not any(f"text of {path} ".encode() in held for path in gone)
    nothing = repository.without(frozenset([*paths, "old", "new"])).after
    assert (nothing.head, nothing.entries) == ("", {})


def test_a_file_that_a_merge_takes_from_another_parent_keeps_its_author(git):
    git.commit({"a": "a"})
    start = pushed(git)
    git.commit({"theirs": "theirs"})
    theirs = pushed(git, start)
    git("reset", "--hard", "@~")
    git.commit({"mine": "mine"})
    git("merge", "--no-edit", theirs.head)
    stamp = Stamp(Author("acme", "merger"), STAMP.origin, STAMP.time + 1)
    files = theirs.receive(pack_of(git, theirs), git("rev-parse", "HEAD"), stamp).after.files
    assert (files["theirs"].stamp, files["mine"].stamp) == (STAMP, stamp)


def test_objects_that_the_head_does_not_need_are_not_kept():
    blob, stowaway = GitObject(BLOB, b"a"), GitObject(BLOB, b"unjudged")
    update = EMPTY.receive(*crafted(tree_of({b"a": (FILE, blob.id)}), blob, stowaway))
    assert stowaway.id not in update.after.entries
    assert blob.id in update.after.entries


def test_what_fsck_would_fault_is_refused():
    blob = GitObject(BLOB, b"a")
    raw, good = bytes.fromhex(blob.id), tree_of({b"a": (FILE, blob.id)})
    for data in (
        b"100644 b\0%s100644 a\0%s" % (raw, raw),
        b"100644 a\0%s100644 a\0%s" % (raw, raw),
        b"0100644 a\0" + raw,
        b"100666 a\0" + raw,
        b"100644 a/b\0" + raw,
        b"100644 \xff\0" + raw,
        b"40000 a\0" + raw,
        b"100644 a\0" + bytes.fromhex(good.id),
        b"100644 a\0" + bytes(20),
        b"100644 a\0" + raw[:9],
    ):
        with pytest.raises(Invalid, match="is refused at commit"):
            EMPTY.receive(*crafted(GitObject(TREE, data), blob, good))
    for person in ("A <> 01 +0000", "A <> 1\u0661 +0000", "A <> 1", "A<> 1 +0000"):
        text = f"tree {good.id}\nauthor {person}\ncommitter {person}\n\nEdit".encode()
        with pytest.raises(Invalid, match="no well-formed commit"):
            EMPTY.receive(*crafted(good, blob, text=text))


@pytest.mark.parametrize(("width", "cause"), [(10, "changed paths"), (1, "levels")])
def test_trees_that_name_each_other_into_billions_of_paths_are_refused(width, cause):
    objects = [GitObject(BLOB, b"a")]
    for level in range(12 if width > 1 else 3000):
        entry = (FOLDER if level else FILE, objects[-1].id)
        objects.append(tree_of({b"%d" % n: entry for n in range(width)}))
    with pytest.raises(Invalid, match=cause):
        EMPTY.receive(*crafted(*reversed(objects)))


async def test_the_cache_keeps_the_last_used_and_loads_the_rest_again(sqlite_site, monkeypatch):
    loads, decoded = [], Bundle.decoded
    monkeypatch.setattr(Bundle, "decoded", lambda data: loads.append(data) or decoded(data))
    settings = LISTENING["knowledge"] | {"cache_bytes": 10_000}  # room for two
    served = await sqlite_site.start(knowledge=settings)
    a, b, c = (Editor(served, f"client/{n}", user="u", roles=["staff"]) for n in "abc")
    for editor in (a, b, c):
        await editor.write("a.md", editor.url[-5])

    for editor, total in [(b, 0), (c, 0), (b, 0), (a, 1), (b, 1), (c, 2)]:
        assert await editor.read("a.md") == editor.url[-5]
        assert len(loads) == total


async def test_a_repository_larger_than_the_cache_is_kept_alone(sqlite_site, monkeypatch):
    loads, decoded = [], Bundle.decoded
    monkeypatch.setattr(Bundle, "decoded", lambda data: loads.append(data) or decoded(data))
    served = await sqlite_site.start(knowledge=LISTENING["knowledge"] | {"cache_bytes": 1})
    a, b = (Editor(served, f"client/{n}", user="u", roles=["staff"]) for n in "ab")
    for editor in (a, b):
        await editor.write("a.md", "text")

    for editor, total in [(b, 0), (a, 1), (a, 1), (b, 2)]:
        assert await editor.read("a.md") == "text"
        assert len(loads) == total
