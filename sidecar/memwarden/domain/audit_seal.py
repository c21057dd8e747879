"""The keys that seal the audit log. A seal is its key's id, a dot, and 128 bits of HMAC-SHA256."""

import contextlib
import hmac
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto

import orjson

from memwarden.domain.decision import AuditRecord
from memwarden.domain.values import Fields, Json, rfc3339

_TAG_DIGITS = 8


class Check(Enum):
    GOOD = auto()
    BAD = auto()
    FOREIGN = auto()
    """Of a record: no sidecar ever made one with this id."""
    UNKNOWN_KEY = auto()


def key_id(key: bytes) -> str:
    return hmac.digest(key, b"id", "sha256")[:4].hex()


def key_id_in(seal: str) -> str:
    """Empty if the text isn't a seal."""
    return seal[:8] if seal[8:9] == "." else ""


class Notary:
    """Every record passes it on the way into a store."""

    def __init__(self) -> None:
        self._keys: dict[str, bytes] = {}
        self._current = ""
        self.is_secret = False
        """Whether the key in use is kept outside the database."""
        self.on_stored: Callable[[Sequence[AuditRecord]], None] | None = None

    def use(self, keys: Sequence[bytes], *, is_secret: bool) -> None:
        """The first key seals, and any checks."""
        self._keys = {key_id(key): key for key in keys}
        self._current, self.is_secret = key_id(keys[0]), is_secret

    def seal(self, value: Json) -> str:
        return f"{self._current}.{self._mac(self._current, value)}"

    def check(self, seal: str, value: Json) -> Check:
        if (named := key_id_in(seal)) not in self._keys:
            return Check.UNKNOWN_KEY if named else Check.BAD
        return Check.GOOD if _same(seal[9:], self._mac(named, value)) else Check.BAD

    @contextlib.contextmanager
    def storing(self, records: Sequence[AuditRecord]) -> Iterator[Sequence[AuditRecord]]:
        """Yields the records with their seals, for the block to store."""
        yield self.sealed(records)
        self.stored(records)

    def sealed(self, records: Sequence[AuditRecord]) -> Sequence[AuditRecord]:
        """For records that are made inside a transaction. Call `stored` once it has committed."""
        return [self._sealed(each) for each in records] if self._current else records

    def stored(self, records: Sequence[AuditRecord]) -> None:
        if self.on_stored:
            self.on_stored(records)

    def check_record(self, seal: str, org: str, time: str, record: str, details: Fields) -> Check:
        if (named := key_id_in(seal)) not in self._keys:
            return Check.UNKNOWN_KEY if named else Check.FOREIGN
        if not _same(seal[-_TAG_DIGITS:], self._tag(named, org, record)):
            return Check.FOREIGN
        try:
            check = self.check(seal[:-_TAG_DIGITS], _born(org, time, record, details))
            if check is Check.BAD and "evicted" in details:
                # Release 0.1.0 left this list out of the seal, so only the link covers it there.
                rest = {name: value for name, value in details.items() if name != "evicted"}
                return self.check(seal[:-_TAG_DIGITS], _born(org, time, record, rest))
            return check
        except orjson.JSONEncodeError:  # nested deeper than any record is
            return Check.BAD

    def _sealed(self, record: AuditRecord) -> AuditRecord:
        seal = self.seal(_born(record.org, rfc3339(record.time), record.id, record.details))
        return replace(record, seal=seal + self._tag(self._current, record.org, record.id))

    def _tag(self, named: str, org: str, record: str) -> str:
        """It only tells an edited record from an inserted one, so it can be short."""
        return self._mac(named, ["id", org, record])[:_TAG_DIGITS]

    def _mac(self, named: str, value: Json) -> str:
        # Of the value and not of its stored text, which jsonb doesn't keep.
        canonical = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        return hmac.digest(self._keys[named], canonical, "sha256")[:16].hex()


def _born(org: str, time: str, record: str, details: Fields) -> Json:
    return ["record", org, time, record, details]


def _same(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(), right.encode())
