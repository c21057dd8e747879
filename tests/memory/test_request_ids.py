"""An update, a delete or a confirmation that is sent again takes no second effect."""

import asyncio
from uuid import uuid4

import pytest

from memwarden import Card, InvalidArgument, NotFound
from tests.support.sidecars import manifest


@pytest.mark.parametrize(
    "make_id", [lambda name: name, lambda _: str(uuid4())], ids=["short", "uuid"]
)
async def test_a_retry_changes_nothing_more(placed, make_id):
    settings = {"memories": [manifest("default")]}
    first, second = [(await placed.start(**settings)).caller(user="u1") for _ in range(2)]
    update, delete, confirm = map(make_id, ("update", "delete", "confirm"))

    item = (await first.store("One", key="k")).item
    asked = {"if_version": item.version, "request_id": update}
    both = await asyncio.gather(*(each.update(item.id, "Two", **asked) for each in (first, second)))
    assert both[0].item == both[1].item
    await first.update(item.id, "Three")
    assert (await second.update(item.id, "Two", **asked)).item.content == "Three"
    with pytest.raises(InvalidArgument, match="request_id was already used"):
        await second.update(item.id, "Four", **asked)
    with pytest.raises(InvalidArgument, match="request_id was already used"):
        await second.delete(item.id, request_id=update)

    await first.delete(key="k", request_id=delete)
    await second.delete(key="k", request_id=delete)
    await first.store("The key's next item", key="k")
    await second.delete(key="k", request_id=delete)
    assert (await first.get(key="k")).item.content == "The key's next item"
    with pytest.raises(NotFound):
        await second.delete(item.id)

    card = (await first.store(card=Card("Disk is full", ["Clear the logs"]))).item
    asked = {"if_version": card.version, "note": "It worked", "request_id": confirm}
    confirmed = await first.confirm_card(card.id, **asked)
    assert (await second.confirm_card(card.id, **asked)).item == confirmed.item
