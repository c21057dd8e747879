"""Follows a blackboard. Nothing is buffered: each message is read from the store when it's due."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from uuid import UUID

from memwarden.core import validation
from memwarden.core.decision import Decision
from memwarden.core.errors import Incapable, Invalid
from memwarden.core.fairness import Slots
from memwarden.core.items import Item
from memwarden.core.records import Permit, Tombstone
from memwarden.core.scopes import Scope
from memwarden.core.values import SECOND, Json, Micros
from memwarden.gate.call import Call
from memwarden.gate.edits import GatedItem
from memwarden.gate.gate import Gate
from memwarden.gate.policy_input import ReadRequest
from memwarden.gate.reading import GatedRead
from memwarden.memory.replies import fitting

_BATCH = 100
_CURSOR_LIFE = 24 * 3600 * SECOND  # the stores keep removals for an hour longer
_CURSOR_RENEWAL = 1800 * SECOND


@dataclass(frozen=True, slots=True)
class Gone:
    id: str
    scope: Scope
    key: str
    version: int


@dataclass(frozen=True, slots=True)
class WatchUpdate:
    events: Sequence[Item | Gone]
    cursor: str
    caught_up: bool
    decision: Decision


class _Clocks:
    """The scopes' clocks, each read once an interval however many streams follow it."""

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._read: dict[UUID, asyncio.Task[int]] = {}
        self._since = 0.0

    async def of(self, permit: Permit, scope: Scope) -> int:
        if time.monotonic() - self._since >= self._interval:
            self._read = {key: task for key, task in self._read.items() if not task.done()}
            self._since = time.monotonic()
        if scope.id not in self._read:
            store = await permit.store()
            task = self._read[scope.id] = asyncio.create_task(store.clock(permit, scope))
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(self._read[scope.id])


class _Position:
    """How far one stream has got, and what it has shown."""

    def __init__(
        self, versions: dict[str, int], complete_at: Micros, left_at: Micros | None, rules: str
    ) -> None:
        self.rules = rules
        """What its changes were judged by."""
        self.versions = versions
        self.complete_at = complete_at
        """It has had every change that was made before this time."""
        self._left_at = left_at
        """When the cursor that it resumed from was made."""
        self._keys: dict[str, str | None] = {}
        """Of each item that was shown; None for one that was kept back."""

    def events(
        self, scope: Scope, changes: Sequence[Item | Tombstone], shown: dict[str, GatedItem]
    ) -> list[GatedItem | Gone]:
        events: list[GatedItem | Gone] = []
        for change in changes:
            key = self._keys.pop(change.id, "" if self._may_have_shown(change) else None)
            if isinstance(change, Item):
                self._keys[change.id] = change.key if change.id in shown else None
            if isinstance(change, Item) and change.id in shown:
                events.append(shown[change.id])
            elif key is not None:
                events.append(Gone(change.id, scope, key, change.version))
            self.versions[scope.id.hex] = change.version
        return events

    def _may_have_shown(self, change: Item | Tombstone) -> bool:
        """Whether an earlier stream may have, of which this one knows nothing else."""
        if self._left_at is None:
            return False
        return isinstance(change, Tombstone) or change.create_time <= self._left_at


class Watch:
    def __init__(self, gate: Gate, interval: float, most: int) -> None:
        self._gate = gate
        self._clocks = _Clocks(interval)
        self._interval = interval
        self._slots = Slots(most)

    async def run(
        self, renew: Callable[[], Call], request: ReadRequest, cursor: str
    ) -> AsyncGenerator[WatchUpdate]:
        """`renew` gives the call as it would be now, so that new policies and manifests apply."""
        validation.check_owners("owners", request.owners)
        call = renew()
        position = self._position(call, request, cursor)
        with self._slots.holding(call.principal, "streams", "TOO_MANY_STREAMS"):
            told_caught_up, told_at = False, call.now
            while True:
                news, reading = await self._next(call, request, position)
                # Changes that the gate keeps back cause no message, which would betray them.
                is_due = not told_caught_up or call.now >= told_at + _CURSOR_RENEWAL
                if news.events or (news.caught_up and is_due):
                    told_caught_up, told_at = news.caught_up, call.now
                    yield news
                if news.caught_up:
                    await self._await_news(renew, reading, position, told_at + _CURSOR_RENEWAL)
                call = renew()

    async def _next(
        self, call: Call, request: ReadRequest, position: _Position
    ) -> tuple[WatchUpdate, GatedRead]:
        async with self._gate.deciding(call) as builder:
            reading = await self._gate.reading(builder, request)
            if not call.memory.type.is_watched:
                raise Incapable("only a blackboard can be watched", reason="NOT_A_BLACKBOARD")
            if position.rules != (rules := self._rules(call)):  # so every item is judged anew
                position.rules, position.versions = rules, {}
            events: list[GatedItem | Gone] = []
            caught_up = True
            # Those with the least news come first, so that a busy scope can't starve the rest.
            behind = [(await self._backlog(reading, s, position), s) for s in reading.scopes()]
            for backlog, scope in sorted(behind, key=lambda each: each[0]):
                if backlog > 0:
                    caught_up = await self._read(reading, scope, backlog, position, events)
                    if not caught_up:
                        break
            if caught_up:
                position.complete_at = call.now
            shown = (
                (("events", i, "item"), e) for i, e in enumerate(events) if isinstance(e, GatedItem)
            )
            kept: Json = [position.complete_at, self._gate.clock(), rules, position.versions]
            return WatchUpdate(
                [each.item if isinstance(each, GatedItem) else each for each in events],
                self._gate.keys.make_token(kept, _stream(call, request)),
                caught_up,
                await reading.release(shown),
            ), reading

    async def _read(
        self,
        reading: GatedRead,
        scope: Scope,
        backlog: int,
        position: _Position,
        events: list[GatedItem | Gone],
    ) -> bool:
        """Adds a scope's next events, as many as fit. Says whether that was all."""
        after = position.versions.get(scope.id.hex, 0)
        store = await reading.store()
        changes = await store.changes(reading.permit, scope, after, _BATCH)
        live = [c for c in changes if isinstance(c, Item) and c.live_at(reading.call.now)]
        passed = await reading.review(await reading.sift(live))
        earlier = [each for each in events if isinstance(each, GatedItem)]
        left_out = passed[max(fitting([*earlier, *passed]) - len(earlier), 0) :]
        taken = [c for c in changes if not left_out or c.version < left_out[0].item.version]
        events += position.events(scope, taken, {each.item.id: each for each in passed})
        if left_out or len(changes) == _BATCH:
            return False
        position.versions[scope.id.hex] = max(
            position.versions.get(scope.id.hex, 0), after + backlog
        )
        return len(events) < 10 * _BATCH

    async def _backlog(self, reading: GatedRead, scope: Scope, position: _Position) -> int:
        store = await reading.store()
        clock = await store.clock(reading.permit, scope)
        backlog = clock - position.versions.get(scope.id.hex, 0)
        if clock and backlog < 0:
            message = "the store was replaced or restored; watch again without a cursor"
            raise Incapable(message, reason="CURSOR_EXPIRED")
        return backlog

    def _rules(self, call: Call) -> str:
        names: Json = [[each.name, each.shadow] for each in call.policies]
        return self._gate.keys.hash("rules", [call.policy_set.revision, names, call.memory.spec])

    async def _await_news(
        self, renew: Callable[[], Call], reading: GatedRead, position: _Position, until: Micros
    ) -> None:
        """Until there's a change, there are new rules, or it's time for a fresh cursor."""
        last, scopes = reading.call, reading.scopes()
        while True:
            await asyncio.sleep(self._interval)
            call = renew()
            has_new_rules = call.policy_set is not last.policy_set or call.memory is not last.memory
            if has_new_rules or call.now >= until:
                return
            for scope in scopes:
                clock = await self._clocks.of(reading.permit, scope)
                if clock not in (0, position.versions.get(scope.id.hex, 0)):
                    return

    def _position(self, call: Call, request: ReadRequest, cursor: str) -> _Position:
        if not cursor:
            return _Position({}, call.now, None, "")
        match self._gate.keys.open(cursor[:200_000], _stream(call, request)):
            case [int(complete_at), int(left_at), str(rules), dict(versions)]:
                if call.now - complete_at <= _CURSOR_LIFE:
                    return _Position(versions, complete_at, left_at, rules)
                message = "the cursor is over 24 hours old; watch again without one"
                raise Incapable(message, reason="CURSOR_EXPIRED")
        raise Invalid("cursor", "doesn't come from this caller's stream with these options")


def _stream(call: Call, request: ReadRequest) -> Json:
    """What a cursor is good for."""
    caller = call.principal
    return [
        ["watch", caller.org, caller.client, caller.user, caller.agent, call.memory.id],
        [sorted(set(request.tiers)), sorted(set(request.owners))],
    ]
