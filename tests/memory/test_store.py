import asyncio
from datetime import timedelta

import pytest

from memwarden import Conflict, Draft, FailedPrecondition, InvalidArgument, NotFound
from tests.support.sidecars import manifest


async def contents(client, **options):
    return [item.content async for item in client.list_all(oldest_first=True, **options)]


async def test_an_item_comes_back_as_it_was_stored(served):
    caller = served.caller(user="u", agent="a")
    fields = {"n": 3, "big": 1e300, "tiny": 5e-324, "list": [None, True, {"é": "'\"\\"}], "": {}}
    stored = await caller.store("naïve 汇率 🎉\r\n", fields=fields, key="k", session_id="s")
    item = (await caller.get(stored.item.id)).item
    assert item == stored.item
    assert (item.content, item.fields, item.key) == ("naïve 汇率 🎉\r\n", fields, "k")
    assert (item.tier, item.origin, item.session_id) == ("personal", "agent_generated", "s")
    assert (item.author_user, item.author_agent, item.expire_time) == ("u", "a", None)
    assert item.version > 0
    assert stored.decision.verdict == "allow"
    assert (await served.caller(user="u").store("typed")).item.origin == "user_input"


async def test_a_key_replaces_its_item_and_restarts_its_ttl(served):
    caller = served.caller(user="u")
    first = (await caller.store("old", key="k", ttl=100, fields={"a": 1})).item
    served.site.advance(60)
    second = (await caller.store("new", key="k", ttl=100)).item
    assert (second.id, second.create_time, second.fields) == (first.id, first.create_time, {})
    assert second.version > first.version
    assert second.expire_time - first.expire_time >= timedelta(seconds=60)
    assert await contents(caller) == ["new"]


async def test_if_version_stores_only_over_that_version(served):
    caller = served.caller(user="u")
    with pytest.raises(Conflict):
        await caller.store("none yet", key="k", if_version=1)
    version = (await caller.store("one", key="k", if_version=0)).item.version
    for stale in (0, version + 1):
        with pytest.raises(Conflict):
            await caller.store("lost", key="k", if_version=stale)
    await caller.store("two", key="k", if_version=version)
    assert await contents(caller) == ["two"]


async def test_a_version_is_never_reused_after_a_delete_or_a_sweep(served):
    caller = served.caller(user="u")
    first = await caller.store("a", key="k")
    await caller.delete(key="k")
    second = await caller.store("b", key="k", ttl=1)
    served.site.advance(2)
    await served.sweep()
    assert await served.site.count("scopes") == 0
    third = await caller.store("c", key="k")
    assert first.item.version < second.item.version < third.item.version


async def test_a_repeat_is_stored_once_with_the_later_expiry(served):
    caller = served.caller(user="u")
    first = (await caller.store("fact", ttl=100)).item
    assert (await caller.store("fact", ttl=10)).item == first
    longer = (await served.caller(user="u", agent="a").store("fact", ttl=1000)).item
    assert (longer.id, longer.expire_time > first.expire_time) == (first.id, True)
    assert (await caller.store("fact")).item.expire_time is None
    served.site.advance(5000)
    assert [hit.item.id for hit in await caller.search("fact")] == [first.id]


async def test_what_is_no_repeat(site):
    served = await site.start(memories=[manifest("log", type="episodic")])
    one, other = (served.caller(user=user, teams=["t"]) for user in "ab")
    stored = [
        await one.store("fact", tier="team"),
        await other.store("fact", tier="team"),
        await one.store("fact"),
        await one.store("fact", fields={"a": 1}),
        await one.store("write to a@example.com"),
        await one.store("write to b@example.com"),
        await one.store("fact", memory="log"),
        await one.store("fact", memory="log"),
    ]
    assert len({each.item.id for each in stored}) == len(stored)


async def test_a_repeat_of_an_expired_or_edited_item_is_new(served):
    caller = served.caller(user="u")
    expired = (await caller.store("one", ttl=1)).item
    edited = (await caller.store("two")).item
    await caller.update(edited.id, content="changed")
    served.site.advance(2)
    assert (await caller.store("one")).item.id != expired.id
    assert (await caller.store("two")).item.id != edited.id
    assert await contents(caller) == ["changed", "one", "two"]


async def test_a_request_id_takes_effect_once_for_a_day(site):
    sidecars = [await site.start(memories=[manifest("default", type="episodic")]) for _ in range(2)]
    callers = [each.caller(user="u") for each in sidecars]
    stored = await asyncio.gather(*(callers[n % 2].store("x", request_id="r") for n in range(10)))
    assert all(each.item == stored[0].item for each in stored)
    await sidecars[0].caller(user="other").store("theirs", request_id="r")
    for text in ("y", "longer"):
        with pytest.raises(InvalidArgument, match="request_id"):
            await callers[0].store(text, request_id="r")
    site.advance(24 * 3600 + 1)
    await callers[0].store("y", request_id="r")
    assert await contents(callers[0]) == ["x", "y"]


async def test_a_retry_does_not_undo_later_writes_or_show_deleted_text(served):
    caller = served.caller(user="u")
    first = await caller.store("one", key="k", if_version=0, request_id="r")
    await caller.store("two", key="k")
    assert (await caller.store("one", key="k", if_version=0, request_id="r")).item.content == "two"
    await caller.delete(key="k")
    retried = await caller.store("one", key="k", if_version=0, request_id="r")
    assert (retried.item.id, retried.item.content) == (first.item.id, "")
    assert await contents(caller) == []


async def test_a_batch_judges_each_draft_alone_and_keeps_their_order(site):
    served = await site.start(policy={"always": ["no-customer-data-long-term"]})
    caller = served.caller(user="u")
    drafts = [
        "one",
        Draft("no", fields={"classification": "Customer"}),
        Draft("no", tier="org"),
        "nul\0",
        Draft("two", key="k"),
        Draft("three", key="k"),
        Draft("no", key="k", if_version=0),
        Draft("four", ttl=10),
        Draft("four", ttl=100),
    ]
    for _ in range(2):  # the second time as a retry
        batch = await caller.store_batch(drafts, request_id="r")
        reasons = {position: error.reason for position, error in batch.errors.items()}
        assert reasons == {
            1: "POLICY_DENIED",
            2: "OUT_OF_REACH",
            3: "INVALID_ARGUMENT",
            6: "STALE_VERSION",
        }
        assert "drafts[3].content" in batch.errors[3].message
        assert await contents(caller) == ["one", "three", "four"]
    site.advance(50)
    assert {hit.item.content for hit in await caller.search("two three four")} == {"three", "four"}


async def test_a_full_batch_of_large_items_is_answered_within_four_mebibytes(served):
    caller = served.caller(user="u")
    batch = await caller.store_batch([f"{n} " + "word " * 3000 for n in range(500)], timeout=200)
    assert batch.truncated
    assert not batch.errors
    last = batch.stored[-1].item
    assert last.content == ""
    assert (await caller.get(last.id)).item.content.startswith("499 word")


async def test_a_ttl_only_shortens_the_memorys_retention(site):
    served = await site.start(memories=[manifest("default", retention={"ttl": "1h"})])
    caller = served.caller(user="u")
    for asked, given in ((None, 3600), (60, 60), (7200, 3600)):
        item = (await caller.store(f"{asked}", ttl=asked)).item
        assert item.expire_time - item.create_time == timedelta(seconds=given)
    site.advance(3000)
    assert (await caller.update(item.id, ttl=7200)).item.expire_time == item.expire_time


async def test_an_expired_item_is_missed_at_once_and_then_swept_without_trace(site, endpoint):
    served = await site.start(memory=endpoint.settings())
    caller = served.caller(user="u")
    item = (await caller.store("zebrafish", key="quagga", fields={"f": "okapi"}, ttl=10)).item
    assert b"zebrafish" in site.dump()
    site.advance(11)
    for attempt in (caller.get(item.id), caller.get(key="quagga"), caller.update(item.id, ttl=99)):
        with pytest.raises(NotFound):
            await attempt
    assert await contents(caller) == []
    assert list(await caller.search("zebrafish")) == []
    assert await served.sweep() == 1
    assert not [word for word in (b"zebrafish", b"quagga", b"okapi") if word in site.dump()]
    assert [await site.count(table) for table in ("items", "postings", "vectors")] == [0, 0, 0]


async def test_an_expired_key_is_free_before_any_sweep(served):
    caller = served.caller(user="u")
    first = await caller.store("old", key="k", ttl=1)
    served.site.advance(2)
    assert (await caller.store("new", key="k", if_version=0)).item.id != first.item.id
    assert await served.site.count("items") == 1


async def test_types_have_their_own_rules(site):
    memories = [manifest("log", type="episodic"), manifest("likes", type="preference")]
    caller = (await site.start(memories=memories)).caller(user="u")
    event = (await caller.store("happened", key="k", memory="log")).item
    with pytest.raises(FailedPrecondition):
        await caller.store("didn't", key="k", memory="log")
    with pytest.raises(FailedPrecondition):
        await caller.update(event.id, content="didn't", memory="log")
    with pytest.raises(NotFound):
        await caller.get(event.id)  # another Memory's item
    await caller.delete(event.id, memory="log")
    with pytest.raises(InvalidArgument, match="key"):
        await caller.store("dark", memory="likes")
    await caller.store("dark", key="theme", memory="likes")
    assert [hit.item.content for hit in await caller.search("theme", memory="likes")] == ["dark"]
