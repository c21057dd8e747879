"""Git's pack format, and the bundle in which one write is stored."""

import hashlib
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import orjson
from dulwich.errors import ApplyDeltaError
from dulwich.pack import apply_delta

from memwarden.core.errors import Invalid
from memwarden.core.items import Author, Origin
from memwarden.core.validation import MIB
from memwarden.knowledge.repository import Difference, File, GitCommit, Stamp

# Git's pack format. What comes from a client is read within bounds.

COMMIT, TREE, BLOB, _TAG, _OFFSET_DELTA, _ID_DELTA = 1, 2, 3, 4, 6, 7
HEADER_BYTES = 12
OBJECTS = 50_000
UNPACKED_BYTES = 128 * MIB
_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob", _TAG: b"tag"}
_STEP = 16_384
_LONGEST_COPY = 0xFFFF
_LONGEST_INSERT = 127


@dataclass(frozen=True, slots=True)
class GitObject:
    kind: int
    data: bytes

    @property
    def id(self) -> str:
        head = b"%s %d\0" % (_NAMES[self.kind], len(self.data))
        return hashlib.sha1(head + self.data, usedforsecurity=False).hexdigest()


def entry(new: GitObject, base: tuple[str, GitObject] | None = None) -> bytes:
    """An object as a pack holds it: as a delta from `base`, if that saves half of it."""
    if base and len(delta := _delta(base[1].data, new.data)) < len(new.data) // 2:
        return _header(_ID_DELTA, len(delta)) + bytes.fromhex(base[0]) + zlib.compress(delta)
    return _header(new.kind, len(new.data)) + zlib.compress(new.data)


def base_of(stored: bytes) -> str:
    """The id of the object that an entry of ours is a delta from, or the empty string."""
    kind, _, start = _read_header(stored, 0)
    return stored[start : start + 20].hex() if kind == _ID_DELTA else ""


def opened(stored: bytes, base: GitObject | None) -> GitObject:
    kind, _, start = _read_header(stored, 0)
    if base is None:
        return GitObject(kind, zlib.decompress(stored[start:]))
    return GitObject(
        base.kind, b"".join(apply_delta(base.data, zlib.decompress(stored[start + 20 :])))
    )


def packed(entries: Iterable[bytes]) -> bytes:
    entries = list(entries)
    body = b"".join([b"PACK", struct.pack(">II", 2, len(entries)), *entries])
    return body + hashlib.sha1(body, usedforsecurity=False).digest()


def unpacked(pack: bytes, known: Callable[[str], GitObject | None]) -> dict[str, GitObject]:
    """A client's objects by id. `known` has the bases that a thin pack leaves out."""
    try:
        return _PackReader(pack, known).read() if pack else {}
    except (IndexError, ValueError, struct.error, zlib.error, ApplyDeltaError):
        raise Invalid("push", "holds a damaged or incomplete pack", reason="BAD_PACK") from None


class _PackReader:
    def __init__(self, pack: bytes, known: Callable[[str], GitObject | None]) -> None:
        self._pack = memoryview(pack)[:-20]
        self._sum = pack[-20:]
        self._known = known
        self._room = UNPACKED_BYTES
        self._objects: dict[str, GitObject] = {}
        self._waiting: dict[int | str, list[tuple[int, bytes]]] = {}

    def read(self) -> dict[str, GitObject]:
        mark, version, count = struct.unpack_from(">4sII", self._pack)
        digest = hashlib.sha1(self._pack, usedforsecurity=False).digest()
        if (mark, version, digest) != (b"PACK", 2, self._sum):
            raise ValueError
        if count > OBJECTS:
            raise Invalid("push", f"is over the limit of {OBJECTS} objects", limit=OBJECTS)
        whole: list[tuple[int, GitObject]] = []
        position = HEADER_BYTES
        for _ in range(count):
            offset = position
            kind, size, position = _read_header(self._pack, position)
            base, position = self._base(kind, offset, position)
            data, position = self._inflate(position, size)
            if base is None:
                whole.append((offset, GitObject(kind, data)))
            else:
                self._waiting.setdefault(base, []).append((offset, data))
        self._resolve(whole)
        for name in [each for each in self._waiting if isinstance(each, str)]:
            # Anyone is told a commit's id, and a delta from it could copy a withheld message.
            if name in self._waiting and (found := self._known(name)) and found.kind != COMMIT:
                self._spend(len(found.data))
                self._resolve(self._built_on(found, self._waiting.pop(name)))
        if self._waiting or position != len(self._pack):
            raise ValueError
        return self._objects

    def _base(self, kind: int, offset: int, position: int) -> tuple[int | str | None, int]:
        if kind in _NAMES:
            return None, position
        if kind == _ID_DELTA:
            return self._pack[position : position + 20].hex(), position + 20
        distance = -1
        for end in range(position, position + 8 * (kind == _OFFSET_DELTA)):
            distance = (distance + 1) << 7 | self._pack[end] & 127
            if self._pack[end] < 128:
                return offset - distance, end + 1
        raise ValueError

    def _inflate(self, position: int, size: int) -> tuple[bytes, int]:
        self._spend(size)
        inflater, data = zlib.decompressobj(), bytearray()
        while not inflater.eof:
            chunk = self._pack[position : position + _STEP]
            data += inflater.decompress(chunk, size + 1 - len(data))
            position += len(chunk) - len(inflater.unused_data)
            if not chunk or len(data) > size:
                raise ValueError
        if len(data) != size:
            raise ValueError
        return bytes(data), position

    def _resolve(self, ready: list[tuple[int, GitObject]]) -> None:
        while ready:
            offset, found = ready.pop()
            self._objects[name := found.id] = found
            deltas = self._waiting.pop(offset, []) + self._waiting.pop(name, [])
            ready += self._built_on(found, deltas)

    def _built_on(
        self, base: GitObject, deltas: list[tuple[int, bytes]]
    ) -> list[tuple[int, GitObject]]:
        built = []
        for offset, delta in deltas:
            self._spend(_result_size(delta))
            built.append((offset, GitObject(base.kind, b"".join(apply_delta(base.data, delta)))))
        return built

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            problem = f"is over the limit of {UNPACKED_BYTES} bytes once it's unpacked"
            raise Invalid("push", problem, limit=UNPACKED_BYTES, reason="TOO_LARGE")


def _result_size(delta: bytes) -> int:
    """By its instructions, since the size that it declares may be a lie."""
    _, position = _read_number(delta, 0)
    _, position = _read_number(delta, position)
    size = 0
    while position < len(delta):
        code, position = delta[position], position + 1
        if code < 128:
            size, position = size + code, position + code
            continue
        position += (code & 15).bit_count()
        length = 0
        for shift in (n for n in range(3) if code & 16 << n):
            length, position = length | delta[position] << 8 * shift, position + 1
        size += length or 0x10000
    if size != _read_number(delta, _read_number(delta, 0)[1])[0]:
        raise ValueError
    return size


def _delta(old: bytes, new: bytes) -> bytes:
    """Keeps what the two start and end with, which is nearly all of a folder or an edited file."""
    head = _common(old, new)
    tail = _common(old[head:][::-1], new[head:][::-1])
    middle = new[head : len(new) - tail]
    inserts = (middle[n : n + _LONGEST_INSERT] for n in range(0, len(middle), _LONGEST_INSERT))
    parts = [_number(len(old)), _number(len(new)), _copies(0, head)]
    parts += (bytes([len(each)]) + each for each in inserts)
    return b"".join([*parts, _copies(len(old) - tail, len(old))])


def _common(one: bytes, other: bytes) -> int:
    """How many bytes they start with alike."""
    size = min(len(one), len(other))
    return (
        size - ((int.from_bytes(one[:size]) ^ int.from_bytes(other[:size])).bit_length() + 7) // 8
    )


def _copies(start: int, end: int) -> bytes:
    starts = range(start, end, _LONGEST_COPY)
    return b"".join(struct.pack("<BIH", 0xBF, n, min(end - n, _LONGEST_COPY)) for n in starts)


def _header(kind: int, size: int) -> bytes:
    first = kind << 4 | size & 15
    return bytes([first | 128]) + _number(size >> 4) if size >> 4 else bytes([first])


def _read_header(data: bytes | memoryview, position: int) -> tuple[int, int, int]:
    first = data[position]
    rest, end = _read_number(data, position + 1) if first >= 128 else (0, position + 1)
    return first >> 4 & 7, rest << 4 | first & 15, end


def _number(value: int) -> bytes:
    groups = [value >> shift & 127 for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(each | 128 for each in groups[:-1]), groups[-1]])


def _read_number(data: bytes | memoryview, position: int) -> tuple[int, int]:
    value = 0
    for count in range(9):
        value |= (data[position + count] & 127) << 7 * count
        if data[position + count] < 128:
            return value, position + count + 1
    raise ValueError


# What one write stores: a git pack, after a header that spares a sidecar from parsing it.
#
# The format is the header's length in 4 bytes, big-endian; the header, as JSON compressed with
# zlib; and a thin pack. The header holds what git has no place for: who really brought each commit,
# and the entities that the gate found.

_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Bundle:
    head: str
    revisions: Sequence[GitCommit]
    """Each after its parents."""
    entries: Mapping[str, bytes]
    """Each new object by id, as the pack holds it."""
    purged: frozenset[str] = frozenset()
    """The ids of commits that held something purged or erased, which no push may bring back."""

    def with_pii(self, pii: Mapping[str, tuple[str, ...]]) -> "Bundle":
        def marked(file: File | None) -> File | None:
            return replace(file, pii=pii[file.blob]) if file and pii.get(file.blob) else file

        revisions = [
            replace(
                each,
                pii=pii.get(each.id, each.pii),
                differences=[
                    Difference(d.path, marked(d.before), marked(d.after)) for d in each.differences
                ],
            )
            for each in self.revisions
        ]
        return replace(self, revisions=revisions)

    def encoded(self) -> bytes:
        header = {
            "format": _FORMAT,
            "head": self.head,
            "objects": [[name, len(each)] for name, each in self.entries.items()],
            "commits": [_revision_row(each) for each in self.revisions],
            "purged": sorted(self.purged),
        }
        text = zlib.compress(orjson.dumps(header))
        return struct.pack(">I", len(text)) + text + packed(self.entries.values())

    @staticmethod
    def decoded(data: bytes) -> "Bundle":
        end = 4 + struct.unpack_from(">I", data)[0]
        header = orjson.loads(zlib.decompress(data[4:end]))
        if header["format"] != _FORMAT:
            raise ValueError("a later release wrote it")
        names = [name for name, _ in header["objects"]]
        bounds = accumulate((size for _, size in header["objects"]), initial=end + HEADER_BYTES)
        entries = {name: data[a:b] for name, (a, b) in zip(names, pairwise(bounds), strict=True)}
        revisions = [_revision(row) for row in header["commits"]]
        return Bundle(header["head"], revisions, entries, frozenset(header.get("purged", ())))


def _revision_row(each: GitCommit) -> list[object]:
    changed = [[d.path, _file_row(d.before), _file_row(d.after)] for d in each.differences]
    return [each.id, each.parents, each.message, astuple(each.stamp), changed, each.pii]


def _file_row(file: File | None) -> list[object] | None:
    if file is None:
        return None
    return [file.blob, file.size, file.executable, astuple(file.stamp), file.pii]


def _revision(row: Any) -> GitCommit:
    name, parents, message, stamp, changed, pii = row
    differences = [Difference(p, _file(p, old), _file(p, new)) for p, old, new in changed]
    return GitCommit(name, tuple(parents), message, _stamp(stamp), differences, tuple(pii))


def _file(path: str, row: Any) -> File | None:
    return File(path, row[0], row[1], row[2], _stamp(row[3]), tuple(row[4])) if row else None


def _stamp(row: Any) -> Stamp:
    return Stamp(Author(*row[0]), Origin(row[1]), row[2])
