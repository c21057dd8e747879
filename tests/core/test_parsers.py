"""Whatever text or bytes a parser is given, it answers rightly or refuses in its own way."""

import contextlib
import string
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path, PurePosixPath, PureWindowsPath
from urllib.parse import unquote, urlsplit

import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from memwarden import text as texts
from memwarden.cards import markdown
from memwarden.cli.transfer import spelling
from memwarden.cli.transfer.rows import BadRow
from memwarden.config import addresses, documents
from memwarden.core.errors import Invalid, SetupError
from memwarden.core.keys import Keys
from memwarden.core.scopes import Scope, Tier
from memwarden.core.values import SECOND, instant_of, parse_duration, rfc3339
from memwarden.knowledge import files
from memwarden.knowledge.files import client_mount
from memwarden.knowledge.git import objects
from memwarden.knowledge.git.packs import COMMIT, TREE, GitObject
from memwarden.policy.bundle import archive
from memwarden.storage.postgres import database
from memwarden.storage.redis import server

many = settings(max_examples=300)


def made_of(*pieces, most=8):
    """Text that is nearly right far more often than random text would be."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece, piece, st.text(max_size=2)), max_size=most).map("".join)


@st.composite
def damaged(draw, whole):
    start = draw(st.integers(0, len(whole)))
    end = draw(st.integers(start, min(start + 4, len(whole))))
    noise = st.binary(max_size=3) if isinstance(whole, bytes) else st.text(max_size=3)
    return whole[:start] + draw(noise) + whole[end:]


def read(parser, *arguments, refusal):
    """None if it's refused."""
    with contextlib.suppress(refusal):
        return parser(*arguments)
    return None


@many
@given(made_of("1", "0", "999999999", ".", "5", " ", "ms", "s", "m", "h", "d", "w", "-", "M", "١"))
def test_a_duration_is_within_bounds_and_the_same_when_written_again(text):
    try:
        micros = parse_duration(text)
    except ValueError as error:
        assert str(error).startswith("must be a duration")
    else:
        assert 0 <= micros <= 36_525 * 86_400 * SECOND
        assert text.strip().isascii()
        assert parse_duration(f"{micros // SECOND}.{micros % SECOND:06}s") == micros


ZONES = st.integers(-1439, 1439).map(lambda minutes: timezone(timedelta(minutes=minutes)))
TIMES = st.datetimes(datetime(1000, 1, 2), datetime(9999, 12, 30), timezones=ZONES)  # noqa: DTZ001


@given(TIMES)
def test_an_instant_is_the_same_in_every_zone(time):
    instant = instant_of(time.isoformat())
    assert datetime.fromisoformat(rfc3339(instant)) == time
    assert instant_of(rfc3339(instant)) == instant
    assert spelling.moment(time.isoformat(), None) == time


@many
@given(st.one_of(*map(damaged, ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:59.9-23:59"])))
@example("0001-01-01T00:00:00+01:00")
def test_a_damaged_timestamp_is_no_instant_or_the_one_it_says(text):
    if (instant := instant_of(text)) is not None:
        since = datetime.fromisoformat(text.upper()) - datetime.fromtimestamp(0, UTC)
        assert since == timedelta(microseconds=instant)


@many
@given(
    st.one_of(
        *map(damaged, ["31 Jan 2026 9:05 pm +2", "01/02/2026", "May 3rd, 2026", "1767225600"])
    ),
    st.sampled_from([None, "dmy", "mdy"]),
)
def test_an_imported_date_is_refused_or_the_same_when_written_again(text, order):
    if moment := read(spelling.moment, text, order, refusal=BadRow):
        assert spelling.moment(spelling.spelled(moment), None) == moment


KEYS = Keys(b"k" * 32)
JSON = st.recursive(
    st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(JSON, st.text(max_size=5), st.data())
def test_a_page_token_or_cursor_opens_only_as_it_was_sealed(payload, bound_to, data):
    token = KEYS.make_token(payload, bound_to)
    assert set(token) <= set(string.ascii_letters + string.digits + "-_")
    assert KEYS.open(token, bound_to) == payload
    assert KEYS.open(token, [bound_to]) is Keys(b"x" * 32).open(token, bound_to) is None
    # Base64 can spell the same bytes in more than one way.
    assert KEYS.open(data.draw(damaged(token)), bound_to) in (None, payload)
    assert KEYS.open(data.draw(st.text()), bound_to) is None


PATHS = made_of(
    *(
        "a",
        "B",
        "/",
        "/",
        ".",
        "..",
        " ",
        "\\",
        ".git",
        ".GIT",
        "git~1",
        "C:",
        "nul",
        "é",
        "e\u0301",
    ),
    *("\u200c", "\0", "skills/", ".md"),
)


@many
@given(PATHS)
def test_a_path_that_is_accepted_stays_in_its_folder_on_every_system(path):
    if read(files.check_path, "path", path, 512, refusal=Invalid) is None:
        return
    for flavour in (PurePosixPath, PureWindowsPath):
        assert (flavour("top") / path).parts == ("top", *path.split("/"))
    for name in path.split("/"):
        assert name.lower().rstrip(". ") not in ("", ".git", "git~1", "nul")
        assert not any(unicodedata.category(each) in ("Cc", "Cf") for each in name)
    assert files.check_folder("path", f"{path}/", 512) == path
    assert files.clash([path, f"{path}/below"])
    for twin in (path.upper().lower(), unicodedata.normalize("NFD", path)):
        assert twin == path or "ı" in path or files.clash([path, twin])


@given(made_of("a", "/", ".", "..", "%", "%2F", " ", "@").filter(bool))
def test_any_client_has_one_folder_that_names_it(client):
    prefix = client_mount(Scope("m", "org", Tier.CLIENT, client=client)).prefix
    top, name, rest = prefix.split("/")
    assert (top, unquote(name), rest) == ("clients", client, "")
    assert name not in (".", "..")


SKILL = "skills/a/SKILL.md"


@many
@given(
    st.text(min_size=1, max_size=30).filter(str.strip),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_front_matter_gives_back_its_description_however_it_was_saved(description, newline, mark):
    front = yaml.safe_dump({"name": "a", "description": description, "more": [{"name": "b"}]})
    saved = f"---\n{front}---\nname: c\n".replace("\n", newline).encode(
        "utf-8-sig" if mark else "utf-8"
    )
    text = files.content_of("file", SKILL, saved).text
    assert files.skill_in("file", SKILL, text) == files.Skill("a", description.strip())


YAML = made_of(
    *(
        "name: a\n",
        "description: ",
        "marker",
        "\n",
        "  ",
        "- ",
        "? ",
        ": ",
        "&x ",
        "*x",
        "<<: ",
        "|",
    ),
    *(
        "[",
        "]",
        "{",
        "}",
        '"',
        "'",
        "!!binary ",
        "!",
        "#",
        "---\n",
        "...\n",
        "\t",
        '"\\ud800"',
        "%",
    ),
    *('"\\UFFFFFFFF"', "\x85"),
    most=10,
)


@many
@given(YAML)
def test_any_front_matter_is_a_skill_or_is_refused_without_being_quoted(front):
    try:
        skill = files.skill_in("file", SKILL, f"---\nname: a\n{front}\n---\n")
    except Invalid as refusal:
        assert "marker" not in refusal.message
    else:
        assert (skill.name, bool(skill.description.encode())) == ("a", True)


@many
@given(YAML)
@example('a: "\\UFFFFFFFF"')
def test_any_configuration_is_read_or_its_mistake_is_placed(text):
    for part, start in documents.split(text, Path("a.yaml")):
        try:
            documents.parse(part, start)
        except documents.Mistakes as mistakes:
            assert str(mistakes).startswith("a.yaml")


@many
@given(st.binary(max_size=12), st.sampled_from([b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"]))
def test_any_bytes_are_text_that_can_be_stored_or_are_refused(data, mark):
    if (text := read(texts.decode, mark + data, refusal=ValueError)) is not None:
        assert b"\0" not in text.encode()
    asset = files.content_of("file", "skills/a/b.bin", mark + data)
    assert "\r" not in asset.text


@many
@given(
    made_of(
        "# T\n",
        "Status: ",
        "verified\n",
        "## Steps\n",
        "## Anchors\n",
        "1. ",
        "- ",
        "a",
        ": ",
        "\n",
    )
)
def test_any_text_is_no_card_or_one_that_reads_back_the_same(text):
    if card := markdown.parse(text):
        assert markdown.parse(markdown.render(card)) == card


FOLDER = Path("/folder")


@many
@given(
    made_of(
        "unix:", "//", "/", "~", "a", "127.0.0.1", "[::1]", "[", ":", "0", "65535", "6", "\n", "\0"
    )
)
def test_a_listen_address_is_an_absolute_socket_or_has_a_port(text):
    if (address := read(addresses.listen_address, text, FOLDER, refusal=ValueError)) is None:
        return
    assert addresses.listen_address(address, Path("/elsewhere")) == address
    host, _, port = address.rpartition(":")
    assert address.startswith("unix:/") or (host and port.isascii() and int(port) < 2**16)


URLS = made_of(
    "a", "127.0.0.1", "[::1]", "[", "@", ":", "80", "0", "/", "?", "#", "\\", " ", "%", "db="
)


@many
@given(st.sampled_from(["http://", "https://", "ftp://", ""]), URLS)
def test_an_http_address_has_a_host_and_no_login(scheme, rest):
    if address := read(addresses.http_address, scheme + rest, refusal=ValueError):
        parts = urlsplit(address)
        assert parts.hostname
        assert parts.username is parts.password is None
        assert parts.port is None or 0 < parts.port < 2**16


@many
@given(URLS, URLS, URLS)
def test_no_store_is_named_with_its_password(before, after, rest):
    login = f"user:{before}hunter2{after}@host{rest}"
    assert "hunter2" not in database.describe(f"postgresql://{login}")
    try:
        assert "hunter2" not in server.describe(f"redis://{login}")
    except SetupError as error:
        assert "hunter2" not in str(error)


PERSON = "A <a@example.com> 1 +0000"
A_COMMIT = (
    f"tree {'a' * 40}\nparent {'b' * 40}\nauthor {PERSON}\ncommitter {PERSON}\n\nSaid\n".encode()
)
A_TREE = objects.tree_of({b"a": (objects.FOLDER, "a" * 40), b"a.md": (objects.FILE, "b" * 40)}).data


@many
@given(damaged(A_COMMIT), damaged(A_TREE))
def test_a_git_object_that_is_accepted_is_written_back_as_it_was(commit, tree):
    if text := read(
        objects.CommitText.read, GitObject(COMMIT, commit), refusal=objects.MalformedObject
    ):
        assert text.object().data == commit
    if entries := read(objects.entries_of, GitObject(TREE, tree), refusal=objects.MalformedObject):
        assert objects.entries_of(objects.tree_of(entries)) == entries


FILES = {"a.rego": b"package a", "b/data.json": b"{}"}


@many
@given(damaged(archive.pack(FILES)), PATHS)
def test_a_damaged_bundle_is_refused_or_whole_and_no_name_leaves_it(packed, name):
    assert read(archive.unpack, packed, refusal=archive.BadBundle) in (None, FILES)
    if plain := read(archive.plain_name, name, refusal=archive.BadBundle):
        assert not {"", ".."} & set(plain.split("/"))
