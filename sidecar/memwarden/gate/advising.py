"""The gate's judgement of text that an agent keeps in a store of its own."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from memwarden.domain.decision import Decision
from memwarden.domain.errors import Forbidden
from memwarden.domain.items import Author, Item, Origin
from memwarden.domain.priority import give_way
from memwarden.domain.schema import Schema
from memwarden.domain.scope import Scope, Tier
from memwarden.gate.call import Call, Docket
from memwarden.gate.chain import Chain
from memwarden.gate.document import ReadRequest
from memwarden.gate.edits import Passing
from memwarden.gate.gate import Gate
from memwarden.gate.reading import Reading
from memwarden.gate.writing import Writing

_TURN = 16  # strings judged before other calls get a turn


class Advising:
    """The PII guardian and the policies, with no store.

    The chain is left out. A guardian could be this sidecar, or one that asks this one in turn.
    """

    def __init__(self, gate: Gate) -> None:
        self._steps = steps = copy.copy(gate.steps)
        steps.chain = Chain((), steps.pii, steps.editor)

    async def on_write(self, docket: Docket, texts: Sequence[str]) -> tuple[list[str], Decision]:
        """The texts as they may be stored. One that is denied denies them all."""
        call = docket.call
        call.reach.check_write(_own_scope(call), None)
        # A schema describes the Memory's own items, and a bare string has no fields to fit it.
        writing = Writing(self._steps, replace(call, memory=replace(call.memory, schema=Schema())))
        admitted = []
        for index, text in enumerate(texts):
            passing = await writing.screen(_item(call, index, text), "")
            await writing.admit(docket, passing, None, ("memory", index), "")
            admitted.append(passing.item.content)
            await _take_turns(index)
        await self._steps.audit.record_read(docket.record())
        return admitted, docket.decision()

    async def on_read(self, docket: Docket, texts: Sequence[str]) -> tuple[list[str], Decision]:
        """The texts that may be shown, in their order."""
        call = docket.call
        own = replace(call.reach, memory=replace(call.memory, tiers=(_own_scope(call).tier,)))
        if call.memory.readable_by is not None and not own.readable():
            problem = "this Memory's access.readableBy doesn't name the caller"
            raise Forbidden(problem, reason="OUT_OF_REACH")
        reading = await Reading.open(self._steps, call, docket, ReadRequest())
        screened: dict[str, Passing] = {}
        for index, text in enumerate(texts):
            item = _item(call, index, text)
            screened[item.id] = Passing(item, item)
            # Unlike a stored item, it has never been scanned.
            await self._steps.editor.scan(call, screened[item.id])
            await _take_turns(index)
        shown = await reading.review(await reading.sift([each.item for each in screened.values()]))
        for each in shown:
            each.reasons[:0] = screened[each.item.id].reasons
            each.redactions[:0] = screened[each.item.id].redactions
        decision = await reading.release((("memory", i), each) for i, each in enumerate(shown))
        return [each.item.content for each in shown], decision


async def _take_turns(index: int) -> None:
    if index % _TURN == _TURN - 1:
        await give_way()


def _own_scope(call: Call) -> Scope:
    """Nobody else reaches the caller's store through us, whatever tiers the Memory has."""
    caller, memory = call.principal, call.memory.id
    if caller.user:
        return Scope(memory, caller.org, Tier.PERSONAL, caller.client, caller.user)
    return Scope(memory, caller.org, Tier.WORKER, agent=caller.agent)


def _item(call: Call, index: int, text: str) -> Item:
    return Item(
        id=f"memory[{index}]",
        scope=_own_scope(call),
        key="",
        content=text,
        fields={},
        origin=Origin.default_for(call.principal),
        author=Author.of(call.principal),
        pii=(),
        version=0,
        create_time=call.now,
        update_time=call.now,
        expire_time=None if call.memory.ttl is None else call.now + call.memory.ttl,
        session_id=call.context.session_id,
    )
