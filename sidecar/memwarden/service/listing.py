"""Pages through items."""

from dataclasses import dataclass, replace

from memwarden.domain import validation
from memwarden.domain.decision import Decision, Reason
from memwarden.domain.errors import Invalid
from memwarden.domain.items import Item
from memwarden.domain.records import RecordStore, Span
from memwarden.domain.scope import Scope
from memwarden.domain.values import Json, Micros
from memwarden.gate.call import Call
from memwarden.gate.document import ReadRequest
from memwarden.gate.gate import Gate
from memwarden.service.replies import fitting
from memwarden.service.walk import walk

DEFAULT_PAGE_SIZE = 50


@dataclass(frozen=True, slots=True)
class Page:
    items: list[Item]
    next_page_token: str
    decision: Decision


class Listing:
    def __init__(self, gate: Gate, records: RecordStore) -> None:
        self._gate = gate
        self._records = records

    async def run(
        self, call: Call, request: ReadRequest, size: int, token: str, *, oldest_first: bool
    ) -> Page:
        limits = self._gate.limits
        validation.check_range("page_size", size, 0, limits.page_size)
        validation.check_owners("owners", request.owners)
        request = replace(request, filter=validation.check_filter(request.filter, limits))
        size = size or min(DEFAULT_PAGE_SIZE, limits.page_size)
        listing = _listing(call, request, oldest_first)
        after = self._position(token, listing) if token else None

        async with self._gate.deciding(call) as docket:
            reading = await self._gate.reading(docket, request)
            scopes = reading.scopes()
            if missing := _out_of_reach(request, scopes):
                docket.reasons.insert(0, Reason("memwarden", "out_of_reach", missing))
            span = Span(scopes, reading.filter, oldest_first, after)
            # One more than the page, so that a token follows only if there's more to be seen.
            walked, resume = await walk(self._records, reading, span, size + 1)
            shown = walked[: fitting(walked[:size])]
            if len(shown) < len(walked):
                resume = shown[-1].item.position
            return Page(
                [each.item for each in shown],
                self._gate.keys.seal([f"{resume[0]:020}", resume[1]], listing) if resume else "",
                await reading.release((("items", i), each) for i, each in enumerate(shown)),
            )

    def _position(self, token: str, listing: Json) -> tuple[Micros, str]:
        match self._gate.keys.open(token[:256], listing):
            case [str(time), str(item_id)]:
                return (int(time), item_id)
        raise Invalid("page_token", "doesn't come from this caller's listing with these options")


def _out_of_reach(request: ReadRequest, scopes: list[Scope]) -> str:
    """Why a tier or an owner that is asked for is left out. It tells nothing of what is stored."""
    if not scopes:
        return ""  # the gate has said so
    if missing := set(request.tiers) - {scope.tier for scope in scopes}:
        return f"the {min(missing)} tier isn't within reach, or needs an owner named"
    if set(request.owners) - {scope.owner for scope in scopes} - {""}:
        return (
            "an owner that is asked for isn't within reach; it names a team, client or agent, "
            "and nobody reads another's personal tier"
        )
    return ""


def _listing(call: Call, request: ReadRequest, oldest_first: bool) -> Json:
    """What a page token is good for."""
    caller = call.principal
    return [
        [caller.org, caller.client, caller.user, caller.agent, call.memory.id],
        [sorted(set(request.tiers)), sorted(set(request.owners)), oldest_first],
        [[each.field, each.operator, each.value] for each in request.filter],
    ]
