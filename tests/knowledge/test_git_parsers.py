"""The readers of packs and of pkt-lines: whatever they're given, they answer or say Invalid."""

import contextlib
import hashlib
import struct
import zlib

import pytest
from dulwich.object_format import SHA1
from dulwich.pack import REF_DELTA, pack_object_chunks, pack_object_header
from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.core.errors import Invalid
from memwarden.knowledge.git import http, packs
from memwarden.knowledge.git.packs import BLOB, COMMIT, GitObject

seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)
BASE = GitObject(BLOB, b"A page that is long enough to be worth a delta. " * 8)
NEXT = GitObject(BLOB, BASE.data + b"More.")
PACK = packs.packed([packs.entry(NEXT, (BASE.id, BASE)), packs.entry(BASE)])
ID = "a" * 40
WANTS = f"0040want {ID} side-band-64k\n00000032have {ID}\n0009done\n".encode()
MOVES = f"0066{ID} {ID} refs/heads/main\n0000PACK".encode()


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.sampled_from([0, 1, 1, 2, 999]))] = draw(st.binary(max_size=3))
    return bytes(data)


def delta_entry(base, delta):
    return b"".join(pack_object_chunks(REF_DELTA, (bytes.fromhex(base.id), [delta]), SHA1))


def outcome(read, *given):
    with contextlib.suppress(Invalid):
        return read(*given)


@seeded
@given(damaged(PACK[:-20]))
def test_a_damaged_pack_with_a_right_checksum_gives_no_other_text(body):
    found = outcome(packs.unpacked, body + hashlib.sha1(body).digest(), lambda _: None)
    assert {each.data for each in (found or {}).values()} <= {BASE.data, NEXT.data}


@seeded
@given(damaged(packs._delta(BASE.data, NEXT.data)))
def test_a_damaged_delta_is_refused_or_gives_the_size_it_declares(delta):
    found = outcome(packs.unpacked, packs.packed([delta_entry(BASE, delta)]), lambda _: BASE)
    if found is not None:
        declared, _ = packs._read_number(delta, packs._read_number(delta, 0)[1])
        assert [len(each.data) for each in found.values()] == [declared]


@seeded
@given(st.binary(max_size=300), st.binary(max_size=300), st.binary(max_size=300))
def test_our_deltas_give_back_what_they_were_made_from(shared, old, new):
    base, made = (GitObject(BLOB, shared * 300 + middle + shared) for middle in (old, new))
    entry = packs.entry(made, (base.id, base))
    assert packs.unpacked(packs.packed([entry]), lambda _: base) == {made.id: made}


def test_a_small_pack_that_would_unpack_to_gigabytes_is_refused():
    base, copy = GitObject(BLOB, bytes(0x10000)), b"\x80" * 200_000
    for declared, cause in [(0x10000 * len(copy), "once it's unpacked"), (1, "damaged")]:
        delta = packs._number(0x10000) + packs._number(declared) + copy
        with pytest.raises(Invalid, match=cause):
            packs.unpacked(packs.packed([delta_entry(base, delta)]), lambda _: base)
    understated = pack_object_header(BLOB, None, 1, SHA1) + zlib.compress(bytes(5_000_000))
    with pytest.raises(Invalid, match="damaged"):
        packs.unpacked(packs.packed([understated]), lambda _: None)
    body = b"PACK" + struct.pack(">II", 2, 2**32 - 1)
    with pytest.raises(Invalid, match="objects"):
        packs.unpacked(body + hashlib.sha1(body).digest(), lambda _: None)


@pytest.mark.parametrize(
    "header",
    [
        b"\x00",
        b"\x50",
        b"\x60\x00",
        b"\x60" + b"\xff" * 99 + b"\x01",
        b"\xb0" + b"\x80" * 99 + b"\0",
    ],
    ids=["kind 0", "kind 5", "its own base", "endless offset", "endless size"],
)
def test_an_entry_with_an_impossible_header_is_refused(header):
    with pytest.raises(Invalid, match="damaged"):
        packs.unpacked(packs.packed([header + zlib.compress(b"")]), lambda _: None)


def test_a_delta_cannot_copy_from_a_stored_commit():
    commit = GitObject(COMMIT, BASE.data)
    pack = packs.packed([packs.entry(GitObject(COMMIT, NEXT.data), (commit.id, commit))])
    with pytest.raises(Invalid, match="incomplete"):
        packs.unpacked(pack, lambda _: commit)


def test_whole_requests_are_read():
    assert http.read_wants(WANTS) == http.Wants(ID, [ID], done=True, banded=True)
    assert http.read_push(MOVES).pack == b"PACK"
    with pytest.raises(Invalid, match="lines"):
        http.read_wants(b"0000" * (http.LINES + 1))


@seeded
@given(damaged(WANTS), damaged(MOVES))
def test_a_damaged_request_is_refused_or_gives_whole_ids(wants, moves):
    names = []
    if read := outcome(http.read_wants, wants):
        names += [read.want, *read.haves]
    if sent := outcome(http.read_push, moves):
        names += [each.new for each in sent.updates]
        assert list(http.report({each.ref: each.problem for each in sent.updates}, banded=True))
    assert all(len(bytes.fromhex(name)) == 20 for name in names)
