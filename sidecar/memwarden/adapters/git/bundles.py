"""What one write stores: a git pack, after a header that spares a sidecar from parsing it.

The format is the header's length in 4 bytes, big-endian; the header, as JSON compressed with zlib;
and a thin pack. The header holds what git has no place for: who really brought each commit, and
the entities that the gate found.
"""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import orjson

from memwarden.adapters.git import packs
from memwarden.domain.items import Author, Origin
from memwarden.domain.knowledge.repository import Difference, File, Revision, Stamp

_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Bundle:
    head: str
    revisions: Sequence[Revision]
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
        return struct.pack(">I", len(text)) + text + packs.packed(self.entries.values())

    @staticmethod
    def decoded(data: bytes) -> "Bundle":
        end = 4 + struct.unpack_from(">I", data)[0]
        header = orjson.loads(zlib.decompress(data[4:end]))
        if header["format"] != _FORMAT:
            raise ValueError("a later release wrote it")
        names = [name for name, _ in header["objects"]]
        bounds = accumulate(
            (size for _, size in header["objects"]), initial=end + packs.HEADER_BYTES
        )
        entries = {name: data[a:b] for name, (a, b) in zip(names, pairwise(bounds), strict=True)}
        revisions = [_revision(row) for row in header["commits"]]
        return Bundle(header["head"], revisions, entries, frozenset(header.get("purged", ())))


def _revision_row(each: Revision) -> list[object]:
    changed = [[d.path, _file_row(d.before), _file_row(d.after)] for d in each.differences]
    return [each.id, each.parents, each.message, astuple(each.stamp), changed, each.pii]


def _file_row(file: File | None) -> list[object] | None:
    if file is None:
        return None
    return [file.blob, file.size, file.executable, astuple(file.stamp), file.pii]


def _revision(row: Any) -> Revision:
    name, parents, message, stamp, changed, pii = row
    differences = [Difference(p, _file(p, old), _file(p, new)) for p, old, new in changed]
    return Revision(name, tuple(parents), message, _stamp(stamp), differences, tuple(pii))


def _file(path: str, row: Any) -> File | None:
    return File(path, row[0], row[1], row[2], _stamp(row[3]), tuple(row[4])) if row else None


def _stamp(row: Any) -> Stamp:
    return Stamp(Author(*row[0]), Origin(row[1]), row[2])
