"""Sends rows to the sidecar in batches, in their order."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from memwarden.cli import item_output
from memwarden.cli.item_input import BadUsage
from memwarden.cli.transfer.import_ids import ImportIds, goes_by_id
from memwarden.cli.transfer.outcomes import Outcomes
from memwarden.cli.transfer.rows import BadRow, Refused, Row
from memwarden.client import (
    Client,
    Draft,
    InvalidArgument,
    Item,
    MemoryStatus,
    MemwardenError,
    ResourceExhausted,
    Stored,
    Tier,
    exporting,
    requests,
)
from memwarden.domain.limits import MIB, Limits
from memwarden.domain.memory import MemoryType

_BATCH_BYTES = MIB
"""Well under the limit on a request, so that scanning and embedding one take a bounded time."""
_BRIEFEST = timedelta(milliseconds=1)
_POSITION = re.compile(r"drafts\[\d+\]\.")


@dataclass(frozen=True, slots=True)
class Placement:
    """Whose rows to take, and where they go."""

    tier: Tier | None = None
    owner: str | None = None
    execution_id: str | None = None
    caller: str = ""
    user: str | None = None
    all_users: bool = False


@dataclass(frozen=True, slots=True)
class _Ready:
    row: Row
    draft: Draft

    def timed(self, now: datetime) -> Draft:
        if self.row.expire_time is None:
            return self.draft
        left = max(self.row.expire_time - now, _BRIEFEST)
        return replace(self.draft, ttl=min(left, self.row.ttl or left))


class Importer:
    def __init__(
        self,
        client: Client,
        placement: Placement,
        ids: ImportIds,
        outcomes: Outcomes,
    ) -> None:
        self._client = client
        self._placement = placement
        self._ids = ids
        self._outcomes = outcomes
        self._most_drafts = Limits().batch_drafts
        self._most_bytes = _BATCH_BYTES
        self._batch: list[_Ready] = []
        self._refusals: list[Refused] = []
        self._names: set[str] = set()
        self._bytes = 0

    def run(self, rows: Iterable[Row | Refused], before: MemoryStatus | None) -> None:
        """Raises what stops it: an outage, or a file that can't be read any further."""
        try:
            for row in rows:
                self._take(row)
        except BadUsage:
            self._finish(before)
            raise
        self._finish(before)

    def _finish(self, before: MemoryStatus | None) -> None:
        self._flush()
        if before:
            self._count_evicted(before)

    def _count_evicted(self, before: MemoryStatus) -> None:
        """No reply tells of an eviction, so this looks at what is left."""
        most, outcomes = before.spec.get("retention", {}).get("maxItems"), self._outcomes
        if not (most and MemoryType(before.type).evicts and outcomes.created):
            return
        after = self._client.get_memory(execution_id=self._placement.execution_id)
        lost = before.item_count + outcomes.created - after.item_count
        # Other writers move the count too, but can't make more rows fit.
        excess = sum(max(count - most, 0) for count in outcomes.scopes().values())
        if lost > 0 or excess:
            outcomes.count_evicted(self._standing(), max(lost, excess))

    def _standing(self) -> Iterator[Item]:
        for tier, owner in self._outcomes.scopes():
            for page in exporting.pages(
                self._client,
                tiers=[tier],
                owners=[owner] if owner else [],
                execution_id=self._placement.execution_id,
            ):
                yield from page.items

    def _take(self, row: Row | Refused) -> None:
        if isinstance(row, Refused):
            self._refusals.append(row)
        else:
            try:
                self._add(row)
            except BadRow as error:
                self._refusals.append(Refused(row.line, str(error)))
        if max(len(self._batch), len(self._refusals)) >= self._most_drafts:
            self._flush()

    def _add(self, row: Row) -> None:
        placement = self._placement
        if row.user_id and not placement.all_users:
            if placement.user is None and row.user_id != placement.caller:
                raise BadRow("has a user_id that isn't yours; pick whose rows with --user")
            if placement.user not in (None, row.user_id):
                self._outcomes.tally.other_users += 1
                return
        draft = self._draft(row)
        try:
            size = requests.draft(draft).ByteSize()
        except InvalidArgument as error:  # Left to the client, it would fail the whole batch.
            raise BadRow(str(error)) from None
        name = self._ids.of(row)
        if row.expire_time and row.expire_time <= datetime.now(UTC):
            self._outcomes.tally.expired += 1
            return
        # A batch has one session. And on a rerun, a key's last row must be judged against what
        # its earlier rows have just left there.
        names = {name, f"key {row.key}"} if row.key else {name}
        if self._batch and (
            row.session_id != self._batch[0].row.session_id
            or self._bytes + size > self._most_bytes
            or names & self._names
        ):
            self._flush()
        self._batch.append(_Ready(row, replace(draft, import_id=name)))
        self._names |= names
        self._bytes += size

    def _draft(self, row: Row) -> Draft:
        tier = self._placement.tier or row.tier
        owner = row.owner if row.tier in (None, tier) else ""
        return Draft(
            "" if row.card else row.content,
            card=row.card,
            fields=row.fields or None,
            key=row.key,
            tier=tier,
            owner=self._placement.owner or owner,
            ttl=row.ttl,
            origin=row.origin,
        )

    def _flush(self) -> None:
        batch, self._batch, self._names, self._bytes = self._batch, [], set(), 0
        try:
            if batch:
                self._send(batch)
        finally:
            refusals, self._refusals = self._refusals, []
            for refused in sorted(refusals, key=lambda each: each.line):
                self._outcomes.refuse(refused)

    def _send(self, batch: Sequence[_Ready]) -> None:
        now = datetime.now(UTC)
        try:
            results = self._client.store_batch(
                [each.timed(now) for each in batch],
                execution_id=self._placement.execution_id,
                session_id=batch[0].row.session_id or None,
            ).results
        except MemwardenError as error:
            if not self._is_too_large(error):
                raise
            if len(batch) > 1:
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])
                return
            results = (error,)
        if len(results) != len(batch):
            raise MemwardenError("the sidecar didn't answer for each row")
        for each, result in zip(batch, results, strict=True):
            self._count(each.row, result)

    def _is_too_large(self, error: MemwardenError) -> bool:
        """Also notes a limit that is lower than the default, for the batches to come."""
        if isinstance(error, InvalidArgument) and error.limit:
            if error.field == "drafts":
                self._most_drafts = min(self._most_drafts, error.limit)
            elif error.field == "request":
                self._most_bytes = min(self._most_bytes, error.limit // 2)
            return error.field in ("drafts", "request")
        # With no reason, it is gRPC itself or a proxy that refuses the message.
        return isinstance(error, ResourceExhausted) and not error.reason

    def _count(self, row: Row, result: Stored | MemwardenError) -> None:
        if isinstance(result, MemwardenError):
            reason = _POSITION.sub("", item_output.explain(result))
            self._refusals.append(Refused(row.line, reason))
        elif goes_by_id(row) and any(r.code == "import_differs" for r in result.decision.reasons):
            reason = "has the id of a stored row, but differs; clear its id to store it as new"
            self._refusals.append(Refused(row.line, reason))
        else:
            self._outcomes.count(row, result)
