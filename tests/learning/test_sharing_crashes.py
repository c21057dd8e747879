"""However a promotion is cut short, the source or the card is left."""

import asyncio
import contextlib
import itertools

import grpc

from memwarden.core.errors import Unavailable
from memwarden.core.records import RecordStore
from tests.support.processes import serving
from tests.support.raw_calls import LEAD, TEAM, Raw, card, named, procedural

METHODS = [name for name in vars(RecordStore) if not name.startswith("_")]


def holders(items, marker):
    return [named(item, "tier") for item in items if marker in item.content]


async def test_whichever_store_call_fails_one_of_the_two_is_left(placed, monkeypatch):
    served = await placed.start(memories=procedural())
    lead, countdown = Raw(served, LEAD), [0]

    def tick():
        countdown[0] -= 1
        if countdown[0] == 0:
            raise Unavailable("the store went away")

    def failing(method):
        async def call(*arguments):
            tick()
            answer = await method(*arguments)
            tick()  # the work is done, and its answer is lost
            return answer

        return call

    for records in {
        type(link.store.records) for link in served.sidecar.backends.connections.values()
    }:
        for name in METHODS:
            monkeypatch.setattr(records, name, failing(getattr(records, name)))
    left = set()
    for number in itertools.count(1):
        marker = f"m{number}x"
        source = await lead.store(card=card(facts=[marker]), **TEAM)
        countdown[0] = number
        with contextlib.suppress(grpc.aio.AioRpcError):
            await lead.promote(source)
        failed, countdown[0] = countdown[0] <= 0, 0
        [tier] = holders(await lead.items(), marker)
        if not failed:
            break
        left.add(tier)
        assert (await lead.promote(source)).already_done == (tier == "ORG")
        assert holders(await lead.items(), marker) == ["ORG"]
    assert left == {"TEAM", "ORG"}


async def test_a_killed_process_leaves_each_source_or_its_card(site):
    config, log = site.configure(memories=procedural()), site.folder / "log"
    markers = [f"m{number}x" for number in range(30)]
    async with serving(log, "--config", config) as (process, [address]):
        lead = Raw(await site.connect(address), LEAD)
        drafts = [{"card": card(facts=[each]), "key": each, **TEAM} for each in markers]
        sources = [each.item for each in await lead.batch(*drafts)]
        calls = [asyncio.create_task(lead.promote(each)) for each in sources]
        for finished in itertools.islice(asyncio.as_completed(calls), 5):
            await finished
        process.kill()
        answers = await asyncio.gather(*calls, return_exceptions=True)
    lead = Raw(await site.start(memories=procedural()), LEAD)
    items = await lead.items()
    for marker, answer in zip(markers, answers, strict=True):
        [tier] = holders(items, marker)
        assert tier == "ORG" or isinstance(answer, grpc.aio.AioRpcError)
    for source in sources:
        await lead.promote(source)
    items = await lead.items()
    assert [holders(items, marker) for marker in markers] == [["ORG"]] * len(markers)
