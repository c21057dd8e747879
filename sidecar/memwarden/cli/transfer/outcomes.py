"""What became of each row. One counts as stored only while its item still says what it said."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from memwarden.cli.terminal import counted
from memwarden.cli.transfer.rows import Refused, Row
from memwarden.client import Item, Stored, Tier

_DEMOTED = ("verified", "draft")


@dataclass(slots=True)
class Tally:
    stored: int = 0
    already_stored: int = 0
    expired: int = 0
    other_users: int = 0
    refused: int = 0
    merged: int = 0
    replaced: int = 0
    evicted: int = 0

    @property
    def is_whole(self) -> bool:
        """Whether the Memory holds every row that was meant for it."""
        return not (self.refused or self.replaced or self.evicted)


class Outcomes:
    def __init__(self, note: Callable[[str], None]) -> None:
        self.tally = Tally()
        self.created = 0
        """How many items the rows have added."""
        self._note = note
        self._remarks = Counter[str]()
        self._first_lines: dict[str, int] = {}
        # With no name, SQLite spills to a private, unlinked file, so memory use stays flat.
        self._items = sqlite3.connect("")
        self._items.execute(
            "CREATE TABLE items (id PRIMARY KEY, tier, owner, line, is_new, is_listed DEFAULT 0)"
            " WITHOUT ROWID"
        )

    def close(self) -> None:
        self._items.close()

    def refuse(self, refused: Refused) -> None:
        self.tally.refused += 1
        self._note(f"line {refused.line}: {refused.reason}")

    def count(self, row: Row, result: Stored) -> None:
        item = result.item
        earlier = self._items.execute(
            "SELECT line, is_new FROM items WHERE id = ?", [item.id]
        ).fetchone()
        if any(reason.code == "already_stored" for reason in result.decision.reasons):
            self.tally.already_stored += 1
            if not earlier:
                self._remember(item, row.line, is_new=False)
            return
        if result.resolution and result.resolution.outcome == "merge":
            self.tally.merged += 1
            self._note(f"line {row.line}: was merged into a card of the same scenario, {item.id}")
        else:
            self.tally.stored += 1
            self._remember(item, row.line, is_new=True)
            if earlier:
                line, is_new = earlier
                self._uncount(line, is_new, f"was replaced by line {row.line}, which has its key")
                self.tally.replaced += 1
            elif row.key and item.create_time < item.update_time:
                self._remark(row, "{rows} took the place of an item with the same key")
            else:
                self.created += 1
        self._remark_on(row, result)

    def scopes(self) -> dict[tuple[Tier, str], int]:
        """How many items the rows have had in each tier and owner."""
        found = self._items.execute("SELECT tier, owner, count(*) FROM items GROUP BY tier, owner")
        return {(tier, owner): count for tier, owner, count in found}

    def count_evicted(self, standing: Iterable[Item], lost: int) -> None:
        """`standing` is all that `scopes` hold now, and `lost` how many items the Memory lost."""
        ids = ([item.id] for item in standing)
        self._items.executemany("UPDATE items SET is_listed = 1 WHERE id = ?", ids)
        gone = "SELECT line, is_new FROM items WHERE NOT is_listed ORDER BY line"
        for line, is_new in islice(self._items.execute(gone), lost):
            self._uncount(line, is_new, "was evicted, as its scope is at the Memory's maxItems")
            self.tally.evicted += 1
        if older := lost - self.tally.evicted:
            self._note(f"The import also evicted {counted(older, 'item')} from before it.")

    def remarks(self) -> Iterator[str]:
        """What is worth knowing about rows that did go in."""
        for remark, count in self._remarks.items():
            said = remark.format(rows=counted(count, "row"), cards=counted(count, "verified card"))
            yield f"{said}, first on line {self._first_lines[remark]}."

    def _remark_on(self, row: Row, result: Stored) -> None:
        card = result.item.card
        if not row.content.strip():
            self._remark(row, "{rows} had no text, and went in as fields only")
        if result.decision.verdict == "modify":
            self._remark(row, "The gate redacted or changed {rows}")
        if row.card and card and (row.card.status, card.status) == _DEMOTED:
            self._remark(row, "{cards} went in as draft, for `memwarden confirm` to verify")

    def _remark(self, row: Row, remark: str) -> None:
        self._remarks[remark] += 1
        self._first_lines.setdefault(remark, row.line)

    def _remember(self, item: Item, line: int, *, is_new: bool) -> None:
        if item.id:
            values = [item.id, item.tier, item.owner, line, is_new]
            self._items.execute("REPLACE INTO items VALUES (?, ?, ?, ?, ?, 0)", values)

    def _uncount(self, line: int, is_new: bool, fate: str) -> None:
        if is_new:
            self.tally.stored -= 1
        else:
            self.tally.already_stored -= 1
        self._note(f"line {line}: {fate}")
