"""Walks one chain in constant memory, and says what is wrong with it."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from memwarden.audit.chain import (
    AuditRow,
    AuditSigner,
    AuditStore,
    Check,
    Head,
    Position,
    key_id_in,
)
from memwarden.audit.sealer import BATCH

_MOST_KEYS = 16


class AuditFault(StrEnum):
    EDITED = "edited"
    REMOVED = "removed"
    REORDERED = "reordered"
    INSERTED = "inserted"
    TRUNCATED = "truncated"
    BAD_HEAD = "bad_head"
    UNKNOWN_KEY = "unknown_key"


@dataclass(frozen=True, slots=True)
class AuditFinding:
    store: str
    fault: AuditFault
    message: str
    number: int = 0
    record_id: str = ""


@dataclass(frozen=True, slots=True)
class SavedHead:
    """Where a chain ended once, as an auditor kept it."""

    store: str
    chain: str
    number: int
    tip: str


class ChainVerifier:
    def __init__(self, name: str, store: AuditStore, signer: AuditSigner, org: str) -> None:
        self.name = name
        self.head = Head("")
        self.checked = 0
        self._store = store
        self._signer = signer
        self._org = org
        self._found: list[AuditFinding] = []
        self._unknown: set[str] = set()
        self._head_is_bad = False
        self._had_no_chain = False
        self._number = 0
        self._tip: str | None = None
        """Of the last record, unless that was out of place."""

    async def begin(self) -> None:
        text, last = await self._store.head(self._org)
        self._had_no_chain = text is None and last <= 0
        if text is not None:
            self.head = Head.read(text, self._signer, self._org, "")
        for doubt in self.head.doubts:
            if doubt.check(self._signer) is Check.UNKNOWN_KEY:
                self._unknown_key(doubt.seal)
            else:
                when = f" before {doubt.time}" if doubt.time else ""
                self._find(AuditFault.BAD_HEAD, f"the chain's head was altered{when}")
        if last > self.head.number:
            how = "is missing" if text is None else "is behind its records"
            self._find(AuditFault.BAD_HEAD, f"the chain's head {how}")
        self._head_is_bad = any(each.fault is AuditFault.BAD_HEAD for each in self._found)
        self._number, self._tip = self.head.floor, self.head.floor_tip

    async def run(self, saved: Sequence[SavedHead]) -> AsyncIterator[list[AuditFinding]]:
        """What each batch turned up. It may be nothing."""
        tips = {each.number: each.tip for each in saved}
        if tips.get(self.head.floor, self.head.floor_tip) != self.head.floor_tip:
            self._rewritten(self.head.floor, tips[self.head.floor])
        # These come first, so that one that is linked meanwhile is still met.
        position: Position | None = None
        while rows := await self._store.unlinked(self._org, position, BATCH):
            for row in rows:
                self._check_seal(row)
            yield self._taken()
            if len(rows) < BATCH or rows[-1].position == position:
                break
            position = rows[-1].position
        after: tuple[int, str] | None = None
        while rows := await self._store.linked(self._org, after, BATCH):
            if self._had_no_chain:  # it was begun meanwhile, and these are checked by its head
                await self.begin()
                self._had_no_chain = False
                continue
            for row in rows:
                await self._check_linked(row, tips)
            yield self._taken()
            if len(rows) < BATCH or after == (last := (rows[-1].number or 0, rows[-1].id)):
                break
            after = last
        end, tip = max([(self.head.number, self.head.tip), *tips.items()])
        await self._missing(end, tip, AuditFault.TRUNCATED)
        yield self._taken()

    async def _check_linked(self, row: AuditRow, tips: dict[int, str]) -> None:
        number = row.number or 0
        self.checked += 1
        is_genuine = self._check_seal(row)
        link = row.check_link(self._signer, self._org, self.head.chain)
        if link is Check.UNKNOWN_KEY:
            self._unknown_key(row.link, row)
        # A head that was lost took the chain's id with it, which isn't each record's fault.
        is_excused = self._head_is_bad and self._tip in (None, row.previous)
        if link is Check.BAD and not is_excused:
            if is_genuine and "evicted" in row.details and row.previous == self._tip:
                self._find(AuditFault.EDITED, "it has changed since it was linked", row)
            elif is_genuine:
                self._find(AuditFault.REORDERED, "it isn't as it was linked at this place", row)
            if number == self._number + 1:
                self._number, self._tip = number, None
            return
        if number <= self._number:
            self._find(AuditFault.INSERTED, "its place is another record's, or was retired", row)
            return
        await self._missing(number - 1, row.previous, AuditFault.REMOVED)
        if self._tip not in (None, row.previous) and (row.previous or not self._head_is_bad):
            message = "it was linked after another record than it follows"
            self._find(AuditFault.REORDERED, message, row)
        if tips.get(number, row.tip) != row.tip:
            self._rewritten(number, tips[number])
        elif number == self.head.number and row.tip != self.head.tip:
            self._find(AuditFault.BAD_HEAD, "the chain's head names another record than this", row)
        self._number, self._tip = number, row.tip

    async def _missing(self, last: int, tip: str, fault: AuditFault) -> None:
        """Accounts for the numbers up to `last`, which no record had."""
        if last <= self._number:
            return
        text, _ = await self._store.head(self._org)  # retention may have passed us
        now = Head.read(text or "", self._signer, self._org, "")
        retired = now.floor if now.chain == self.head.chain and not now.doubts else 0
        if (first := max(self._number, retired) + 1) <= last:
            message = "it is missing"
            if first < last:
                message = f"it is missing, as are the {last - first:,} before it, from {first}"
            self._find_at(fault, message, last, tip)
        self._number, self._tip = last, None

    def _check_seal(self, row: AuditRow) -> bool:
        match check := row.check_seal(self._signer, self._org):
            case Check.BAD:
                self._find(AuditFault.EDITED, "it has changed since it was written", row)
            case Check.FOREIGN:
                self._find(AuditFault.INSERTED, "no sidecar wrote it", row)
            case Check.UNKNOWN_KEY:
                self._unknown_key(row.seal, row)
        return check is Check.GOOD

    def _rewritten(self, number: int, tip: str) -> None:
        message = "an exported head ends in it, but the chain was cut back and has grown again"
        self._find_at(AuditFault.TRUNCATED, message, number, tip)

    def _find_at(self, fault: AuditFault, message: str, number: int, tip: str) -> None:
        self._found.append(AuditFinding(self.name, fault, message, number, tip.partition(" ")[0]))

    def _unknown_key(self, seal: str, row: AuditRow | None = None) -> None:
        if (key := key_id_in(seal)) not in self._unknown and len(self._unknown) < _MOST_KEYS:
            self._unknown.add(key)
            message = (
                f"the key {key} sealed part of the log, and this sidecar lacks it: that part is "
                "forged, or was written under another master key or none"
            )
            self._find(AuditFault.UNKNOWN_KEY, message, row)

    def _find(self, fault: AuditFault, message: str, row: AuditRow | None = None) -> None:
        number, record_id = (row.number or 0, row.id) if row else (0, "")
        self._found.append(AuditFinding(self.name, fault, message, number, record_id))

    def _taken(self) -> list[AuditFinding]:
        found, self._found = self._found, []
        return found
