"""Expiry, quotas and schemas, on every record store."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from memwarden import Conflict, Draft, InvalidArgument, NotFound, ResourceExhausted
from tests.support.sidecars import manifest

EXPIRING = {"fields": [{"name": "expiresAt", "type": "timestamp"}]}


async def contents(client, **options):
    return [item.content async for item in client.list_all(oldest_first=True, **options)]


async def test_an_expired_item_is_missed_at_once_and_then_swept_without_trace(placed):
    served = await placed.start(memories=[manifest("default", retention={"ttl": "1h"})])
    caller = served.caller(user="u")
    item = (await caller.store("zebrafish", key="quagga", fields={"f": "okapi"})).item
    assert b"zebrafish" in placed.dump()
    assert (await caller.get_memory()).item_count == 1
    placed.advance(3601)
    for attempt in (caller.get(item.id), caller.get(key="quagga")):
        with pytest.raises(NotFound):
            await attempt
    assert await contents(caller) == list(await caller.search("zebrafish")) == []
    assert (await caller.get_memory()).item_count == 0
    assert await served.sweep() == 1
    assert not [word for word in (b"zebrafish", b"quagga", b"okapi") if word in placed.dump()]


async def test_expires_at_shortens_a_life_and_can_be_moved_within_retention(placed):
    memories = [manifest("default", schema=EXPIRING, retention={"ttl": "2h"})]
    caller = (await placed.start(memories=memories)).caller(user="u")
    soon = datetime.now(UTC) + timedelta(minutes=10)
    item = (await caller.store("offer", fields={"expiresAt": soon})).item
    assert item.expire_time == soon
    later = soon + timedelta(minutes=10)
    assert (await caller.update(item.id, fields={"expiresAt": later})).item.expire_time == later
    other = (await caller.store("x", fields={"expiresAt": soon})).item
    assert (await caller.update(other.id, fields={})).item.expire_time == soon
    await caller.delete(other.id)
    item = (await caller.update(item.id, fields={"expiresAt": soon + timedelta(days=9)})).item
    assert item.expire_time == item.create_time + timedelta(hours=2)
    await caller.store("over", fields={"expiresAt": soon - timedelta(days=1)})
    assert await contents(caller) == ["offer"]


@pytest.mark.parametrize("options", [{}, {"key": "k"}, {"ttl": 3600}])
async def test_identical_concurrent_stores_through_two_sidecars_make_one_item(placed, options):
    sidecars = [await placed.start(memories=[manifest("default")]) for _ in range(2)]
    callers = [each.caller(user="u") for each in sidecars]
    stored = await asyncio.gather(*(callers[n % 2].store("same", **options) for n in range(20)))
    assert len({each.item.id for each in stored}) == 1
    assert await contents(callers[0]) == ["same"]


@pytest.mark.parametrize("kind", ["semantic", "episodic"])
async def test_max_items_is_exact_under_concurrency(placed, kind):
    memories = [manifest("default", type=kind, retention={"maxItems": 7})]
    sidecars = [await placed.start(memories=memories) for _ in range(2)]
    callers = [each.caller(user="u") for each in sidecars]
    outcomes = await asyncio.gather(
        *(callers[n % 2].store(f"n{n}") for n in range(30)), return_exceptions=True
    )
    refused = [each for each in outcomes if isinstance(each, ResourceExhausted)]
    stored = {each.item.id for each in outcomes if each not in refused}
    left = {item.id for item in (await callers[0].list()).items}
    assert (len(left), len(refused)) == (7, 23 if kind == "semantic" else 0)
    evicted = [i for r in (await placed.audit()).values() for i in r.get("evicted", [])]
    assert sorted(evicted) == sorted(stored - left)
    await sidecars[0].caller(user="v").store("the quota is for each scope")


async def test_a_batch_fills_what_room_there_is(placed):
    served = await placed.start(memories=[manifest("default", retention={"maxItems": 3})])
    caller = served.caller(user="u", teams=["t"])
    await caller.store_batch([Draft("expiring", ttl=60), Draft("old", key="k")])
    placed.advance(61)
    drafts = ["a", "b", Draft("c", key="j"), Draft("d", key="j"), Draft("new", key="k")]
    for _ in range(2):
        batch = await caller.store_batch([*drafts, Draft("team", tier="team")], request_id="r")
        assert {n: error.reason for n, error in batch.errors.items()} == {
            2: "MAX_ITEMS",
            3: "MAX_ITEMS",
        }
    assert await contents(caller) == ["new", "a", "b", "team"]


async def test_an_import_id_is_stored_once_in_any_type(placed):
    served = await placed.start(memories=[manifest("default", type="episodic")])
    caller = served.caller(user="u")
    drafts = [
        Draft("event", import_id="1"),
        Draft("event", import_id="2"),
        Draft("to a@example.com", import_id="3"),
        Draft("named", key="k", import_id="4"),
    ]
    first = [each.item for each in (await caller.store_batch(drafts)).stored]
    placed.advance(90 * 86_400)
    assert [each.item for each in (await caller.store_batch(drafts)).stored] == first
    assert len(await contents(caller)) == 4


TYPES = {
    "text": ("a", 1),
    "string": ("a", ["a"]),
    "int": (3.0, 3.5),
    "float": (3, True),
    "bool": (False, 0),
    "timestamp": ("2030-01-01T00:00:00+02:00", "2030-01-01"),
    "list": ([], "a"),
    "object": ({}, []),
}


async def test_a_schema_holds_for_every_way_of_writing(sqlite_site):
    declared = [{"name": kind, "type": kind} for kind in TYPES]
    declared += [{"name": n, "type": "text", "required": True} for n in ("content", "source")]
    patch = 'patch contains {"fields": {"int": "x"}} if input.item.content == "patch me"'
    served = await sqlite_site.start(
        memories=[manifest("default", schema={"fields": declared})], rego={"p": patch}
    )
    caller = served.caller(user="u")
    good = {"source": "s", "undeclared": 1} | {kind: fits for kind, (fits, _) in TYPES.items()}
    item = (await caller.store("x", fields=good)).item
    attempts = [
        ("draft.content", caller.store("", fields=good)),
        ("draft.fields.source", caller.store("y", fields={"source": None})),
        ("draft.fields.int", caller.store("patch me", fields=good)),
        ("draft.fields.int", caller.store("y", fields=good | {"int": 4111111111111111})),
        ("fields.source", caller.update(item.id, fields={})),
        *(
            (f"draft.fields.{k}", caller.store("y", fields=good | {k: v}))
            for k, (_, v) in TYPES.items()
        ),
    ]
    for field, attempt in attempts:
        with pytest.raises(InvalidArgument, match="schema") as refusal:
            await attempt
        assert refusal.value.field == field
    assert await contents(caller) == ["x"]


@pytest.mark.parametrize(
    ("seed", "kind", "encrypted"), [(1, "working", True), (2, "preference", False)]
)
async def test_random_operations_agree_with_a_simple_model(placed, seed, kind, encrypted):
    """The model is a dict of key to (content, expiry), in the order of creation."""
    placed.encrypted = encrypted
    spec = {"type": kind, "tiers": ["personal"], "retention": {"ttl": "100h", "maxItems": 5}}
    served = await placed.start(memories=[manifest("default", **spec)])
    caller, rng, model, ids, hour, versions = (
        served.caller(user="u"),
        random.Random(seed),
        {},
        {},
        0,
        {},
    )
    seen = set()
    for step in range(250):
        key, word, hours = (
            f"k{rng.randrange(9)}",
            f"w{rng.randrange(4)}",
            rng.choice([None, 1, 3, 8]),
        )
        text, life = f"{word} s{step}", hours and hours * 3600 - 1800
        action = rng.choices(
            ["store", "cas", "update", "delete", "wait", "sweep"], [8, 2, 3, 2, 2, 1]
        )[0]
        try:
            if action in ("store", "cas"):
                stored = await caller.store(
                    text, key=key, ttl=life, if_version=0 if action == "cas" else None
                )
                assert action == "store" or key not in model
                assert stored.item.version > versions.get(key, 0)
                assert (stored.item.id == ids.get(key)) == (key in model)
                model[key], ids[key] = (text, hour + (hours or 100)), stored.item.id
                versions[key] = stored.item.version
                if len(model) > 5:
                    assert kind == "working"
                    seen.add("evicted")
                    del model[next(iter(model))]
            elif action == "update":
                await caller.update(ids.get(key, "none"), content=text)
                model[key] = (text, model[key][1])
            elif action == "delete":
                await caller.delete(key=key)
                del model[key]
            elif action == "wait":
                placed.advance(3600)
                hour += 1
                seen |= {"expired" for _, expiry in model.values() if expiry <= hour}
                model = {k: v for k, v in model.items() if v[1] > hour}
            else:
                await served.sweep()
        except NotFound:
            assert key not in model
        except Conflict:
            assert key in model
        except ResourceExhausted:
            assert (kind, len(model), key in model) == ("preference", 5, False)
            seen.add("refused")
        assert await contents(caller) == [text for text, _ in model.values()]
        found = {hit.item.content for hit in await caller.search(word)}
        assert found == {text for text, _ in model.values() if text.startswith(word)}
    assert seen == {"expired", "evicted" if kind == "working" else "refused"}
    assert (await caller.get_memory()).item_count == len(model)
