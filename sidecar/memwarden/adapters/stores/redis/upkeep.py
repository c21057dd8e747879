"""Work across Memories: sweeping and erasing."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from functools import partial

from memwarden.adapters.stores import sweeping
from memwarden.adapters.stores.redis import encoding, reads
from memwarden.adapters.stores.redis.server import Effect, Server
from memwarden.adapters.stores.redis.writes import Writer
from memwarden.domain.erasure import Warrant
from memwarden.domain.items import Item
from memwarden.domain.records import REMOVALS_KEPT, Commit
from memwarden.domain.scope import Scope
from memwarden.domain.values import SECOND, Micros

_STEP = 500
_AUDIT_WITHIN = 30 * SECOND


class RedisSweeper:
    def __init__(self, server: Server, writer: Writer) -> None:
        self._server = server
        self._writer = writer

    async def sweep(self, now: Micros, limit: int) -> int:
        run = partial(self._server.run, Effect.SHRINKS, now=str(now), removals_kept=REMOVALS_KEPT)

        async def expire(scope: Scope, ids: Sequence[str]) -> int:
            count, unaudited = await run("expire", scope=encoding.scope_entry(scope), ids=ids)
            await self._writer.audit_deletions(unaudited)
            return int(count)

        expired: list[sweeping.Expired] = []
        listed: Counter[str] = Counter()
        offset = None
        while offset != 0:
            found, offset, unaudited = await run(
                "expired_items", offset=offset or 0, page=_STEP, limit=limit, listed=listed
            )
            await self._writer.audit_deletions(unaudited)
            for listing, items in found:
                scope = encoding.scope_of(listing)
                expired += (sweeping.Expired(scope, id.decode(), terms) for id, terms in items)
                listed[encoding.tag(scope.org)] += len(items)
        swept = await sweeping.in_turns(expired, expire)
        others, overdue = await run(
            "sweep_receipts_and_removals", limit=limit, page=_STEP, audit_within=_AUDIT_WITHIN
        )
        for entry in overdue:
            await self._writer.audit_deletions(entry)
        return swept + int(others)

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        counts = await self._server.read("sizes", memories=list(memories))
        return dict(zip(memories, counts, strict=True))

    async def holds(self, memory: str, *, sealed: bool) -> bool:
        holding = f"{'sealed' if sealed else 'plain'}:{memory}"
        return bool(await self._server.read("holds", holding=holding))

    async def claim(self, name: str, value: str) -> str:
        # Reads wait on a claim, and it's tiny, so a full server takes it too.
        kept: bytes = await self._server.run(Effect.SHRINKS, "claim", name=name, value=value)
        return kept.decode()


class RedisEraser:
    def __init__(self, server: Server, writer: Writer) -> None:
        self._server = server
        self._writer = writer

    async def orgs(self) -> list[str]:
        found: set[str] = set()
        cursor = None
        while cursor != b"0":
            cursor, listings = await self._server.read(
                "scan_orgs", cursor=(cursor or b"0").decode(), count=_STEP
            )
            found.update(encoding.scope_of(listing).org for listing in listings)
        return sorted(found)

    async def items_of(self, warrant: Warrant, batch: int) -> AsyncIterator[list[Item]]:
        subject = warrant.subject
        for org in dict.fromkeys((subject.org, "") if subject.authored else (subject.org,)):
            async for scope in self._scopes(
                org, None if subject.authored else subject.execution_id
            ):
                owned = subject.owns(scope)
                if not owned and not subject.may_have_written_in(scope):
                    continue
                found: list[Item] = []
                async for item in self._items(scope):
                    if owned or item.lineage or subject.wrote(item.author):
                        found.append(item)
                    if len(found) == batch:
                        yield found
                        found = []
                if found:
                    yield found

    async def remove(self, warrant: Warrant, now: Micros, commit: Commit) -> None:
        await self._writer.commit(now, commit, None)

    async def scrub(self, warrant: Warrant) -> None:
        """Items that expired natively were not there to remove, but still hold their scope."""
        subject = warrant.subject
        async for scope in self._scopes(subject.org, subject.execution_id):
            swept = _STEP if subject.owns(scope) else 0
            while swept == _STEP:
                swept, unaudited = await self._server.run(
                    Effect.SHRINKS,
                    "expire",
                    scope=encoding.scope_entry(scope),
                    limit=_STEP,
                    removals_kept=REMOVALS_KEPT,
                )
                await self._writer.audit_deletions(unaudited)

    async def _scopes(self, org: str, run: str | None) -> AsyncIterator[Scope]:
        prefix = "" if run is None else encoding.tag(run)
        start, stop = f"({prefix}", f"({prefix}g"  # a hex digit or "[" comes next
        while listings := await self._server.read(
            "listings", org=encoding.tag(org), start=start, stop=stop, limit=_STEP
        ):
            for listing in listings:
                yield encoding.scope_of(listing)
            start = f"({listings[-1].decode()}"

    async def _items(self, scope: Scope) -> AsyncIterator[Item]:
        seen: set[bytes] = set()  # a scan can repeat itself, and an item can be removed only once
        cursor = None
        while cursor != b"0":
            cursor, names = await self._server.read(
                "scan_bodies", scope=scope.id.hex, cursor=(cursor or b"0").decode(), count=_STEP
            )
            fresh = [name for name in dict.fromkeys(names) if name not in seen]
            seen.update(fresh)
            asked = [(scope, name.decode().removeprefix("body:")) for name in fresh]
            for item in await reads.items(self._server, "id", asked):
                if item:
                    yield item
