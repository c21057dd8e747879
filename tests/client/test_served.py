"""Watch, erase, status and import ids against a real sidecar."""

import asyncio
from contextlib import aclosing

import pytest

from memwarden import AsyncClient, Client, NotFound, Unauthenticated
from memwarden.core.principal import Principal
from memwarden.identity.dev_key import mint
from tests.support.sidecars import manifest

MEMORIES = [manifest("board", type="blackboard"), manifest("log", type="episodic")]


async def test_an_import_id_stores_once_and_the_status_counts_it(site):
    client = (await site.start(memories=MEMORIES)).caller("log", user="u1")
    first, again = [await client.store("a row", import_id="row-1") for _ in range(2)]
    assert first.item.id == again.item.id
    status = await client.get_memory()
    assert (status.id, status.phase, status.item_count) == ("default/log", "ready", 1)
    names = [each.name for each in await client.list_memories()]
    assert names == ["board", "default", "knowledge", "log"]
    with pytest.raises(NotFound):
        await client.get_memory("absent")


async def test_an_erasure_reaches_past_the_clients_own_memory(site):
    client = (await site.start(memories=MEMORIES)).caller("log", user="u1")
    for memory in ("log", "default", "board"):
        await client.store("mine", key="k" if memory == "board" else None, memory=memory)
    assert (await client.erase(user="u1", memory="default")).erased == 1
    await client.store("again", memory="default")
    receipt = await client.erase(user="u1")
    assert (receipt.erased, receipt.complete) == (2, True)
    assert (await client.erase(user="u1", include_authored=True)).erased == 1


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_watch_outlives_a_restart_and_repeats_nothing(site, blocking):
    settings = {"memories": MEMORIES, "listen": f"unix:{site.folder}/s"}
    served = await site.start(**settings)
    await served.caller("board", agent="a").store("1", key="before")
    client = (Client if blocking else AsyncClient)(served.address, token=site.token(agent="b"))
    events = client.watch(memory="board", timeout=60)

    def following():
        return asyncio.to_thread(next, events) if blocking else anext(events)

    assert (await following()).item.key == "before"
    waiting = asyncio.ensure_future(following())
    await served.stop()
    served = await site.start(**settings)
    await served.caller("board", agent="a").store("2", key="after")
    assert (await waiting).item.key == "after"
    if blocking:
        events.close()
        client.close()
    else:
        await events.aclose()
        await client.close()


async def test_a_watch_ends_with_its_token_and_goes_on_with_the_next(site):
    client = (await site.start(memories=MEMORIES)).caller("board", agent="a")
    await client.store("1", key="first")
    async with aclosing(client.watch()) as events:
        cursor = (await anext(events)).cursor
    brief = mint(site.state, Principal("acme", agent="a"), ttl=1)
    with pytest.raises(Unauthenticated):
        await anext(client.watch(cursor=cursor, token=brief, timeout=30))
    await client.store("2", key="second")
    async with aclosing(client.watch(cursor=cursor)) as events:
        assert (await anext(events)).item.key == "second"
