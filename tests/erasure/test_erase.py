import asyncio
import logging

import pytest

from memwarden import Denied, Draft, InvalidArgument, PermissionDenied, Unavailable
from tests.support.processes import serving
from tests.support.redis import Redis
from tests.support.sidecars import EVERY_TIER, eventually, manifest

ADMIN = {"user": "boss", "roles": ["org-admin"]}
RUN = {"execution_id": "run"}


def counts(receipt):
    return sum(s.erased for s in receipt.stores), sum(s.retained for s in receipt.stores)


async def contents(caller, **options):
    return sorted([item.content async for item in caller.list_all(**options)])


async def test_an_erased_authors_marker_is_nowhere(placed, endpoint, caplog):
    caplog.set_level(logging.DEBUG, "memwarden")
    memories = [
        manifest("default"),
        manifest("board", type="blackboard"),
        manifest("run", type="working"),
    ]
    served = await placed.start(
        memories=memories, memory={} if placed.redis else endpoint.settings()
    )
    author, mate = (served.caller(user=user, teams=["t"]) for user in "uv")
    for number in range(4):  # enough, and mixed with what stays, for pages to split and merge
        await author.store_batch([f"wombat{n} wombat {number} " * (n % 40 + 1) for n in range(100)])
        await mate.store_batch([f"kept {n} {number}" for n in range(100)])
    await author.store("wombatfirst", key="wombatkey", fields={"wombatname": "wombatvalue"})
    await author.store("wombatsecond", key="wombatkey")
    await author.store("wombatshared", tier="team")
    await author.store("wombatboard", key="wombatslot", memory="board")
    await served.caller(user="u", agent="a").store("wombatrun", memory="run", **RUN)
    await mate.store("theirs", tier="team")
    await author.search("wombat")
    assert b"wombat" in placed.dump()

    receipt = await author.erase(user="u", include_authored=True)
    assert (receipt.complete, counts(receipt)) == (True, (404, 0))
    assert b"wombat" not in placed.dump() + caplog.text.encode() + repr(receipt).encode()
    assert len(await contents(mate)) == 401
    assert (await placed.audit())[receipt.decision.id]["operation"] == "erase"
    assert await placed.count("erasures") == 0


async def test_each_of_look_alike_users_erases_only_their_own(placed):
    placed.encrypted = True
    served = await placed.start(memories=[manifest("default")])
    names = ["john", "john-doe", "john_doe", "%", "*", "a.b@example.com"]
    callers = {name: served.caller(user=name, teams=["t"]) for name in names}
    others = [served.caller(org="rival", user="john"), served.caller(client="c", user="john")]
    for number, caller in enumerate([*callers.values(), *others]):
        await caller.store(f"note {number}")
    await callers["john"].store("shared", tier="team")
    for name, caller in callers.items():
        assert counts(await caller.erase(user=name)) == (1, 0)
        assert await contents(caller) == ["shared"]
    assert [len(await contents(caller)) for caller in others] == [1, 1]


async def test_who_may_erase_whom(sqlite_site):
    served = await sqlite_site.start()
    await served.caller(user="u").store("x")
    for claims, order in (
        ({"user": "v", "roles": ["staff", "team-admin:t", "platform"]}, {"user": "u"}),
        ({"user": "u", "agent": "a"}, {"user": "u"}),
        ({**ADMIN, "agent": "a"}, {"user": "u"}),
        ({**ADMIN, "client": "c"}, {"user": "u"}),
        ({"user": "u"}, {"user": "u", "client": "c"}),
        ({"user": "u", "client": "c"}, {"client": "c"}),
        ({"agent": "a", "subagent": True}, RUN),
    ):
        with pytest.raises(PermissionDenied):
            await served.caller(**claims).erase(**order)
    admin = served.caller(**ADMIN)
    with pytest.raises(InvalidArgument):
        await admin.erase(user="u", **RUN)
    assert counts(await served.caller(org="rival", **ADMIN).erase(user="u")) == (0, 0)
    assert counts(await admin.erase(user="u")) == (1, 0)


async def test_a_client_leaves_every_tier_of_theirs(placed):
    served = await placed.start(memories=[manifest("default", tiers=EVERY_TIER)])
    tiers = ["execution", "instance", "personal", "client", "worker"]
    copies = {c: served.caller(user="u", agent="a", instance="i", client=c) for c in "cd"}
    for name, copy in copies.items():
        await copy.store_batch([Draft(f"{name} {tier}", tier=tier) for tier in tiers], **RUN)
    admin = served.caller(**ADMIN)
    assert counts(await admin.erase(client="c")) == (4, 0)
    assert await contents(copies["c"], **RUN) == ["c worker", "d worker"]
    assert counts(await admin.erase(client="c", include_authored=True)) == (1, 0)
    assert len(await contents(copies["d"], **RUN)) == 5


async def test_a_run_is_cleared_at_once_by_whoever_has_it(placed):
    served = await placed.start(memories=[manifest("default", type="working")])
    mine, theirs = served.caller(agent="a"), served.caller(agent="b")
    for caller, run in ((mine, "run"), (mine, "next"), (theirs, "run")):
        await caller.store_batch(["one", "two"], execution_id=run)
    assert counts(await mine.erase(memory="default", **RUN)) == (2, 0)
    assert (await contents(mine, **RUN), await contents(theirs, **RUN)) == ([], ["one", "two"])
    assert counts(await served.caller(**ADMIN).erase(**RUN)) == (2, 0)
    assert await contents(mine, execution_id="next") == ["one", "two"]


async def test_policies_can_keep_an_item_and_the_receipt_shows_none_of_it(sqlite_site):
    rego = {
        "hold": """deny contains {"code": "held", "message": input.existing.content} if {
            input.existing.fields.hold
        }""",
        "frozen": 'deny contains "no" if input.operation == "erase"',
    }
    memories = [manifest("default"), manifest("frozen", policies=[{"name": "frozen"}])]
    served = await sqlite_site.start(rego=rego, policy={"always": ["hold"]}, memories=memories)
    caller, admin = served.caller(user="u"), served.caller(**ADMIN)
    await caller.store_batch(["plain", Draft("ibex", fields={"hold": True})])
    await caller.store("ice", memory="frozen")
    receipt = await admin.erase(user="u")
    assert (receipt.complete, counts(receipt)) == (False, (1, 2))
    assert {(r.source, r.code) for r in receipt.decision.reasons} == {
        ("hold", "held"),
        ("frozen", "denied"),
    }
    assert "ibex" not in repr(receipt)
    with pytest.raises(Denied):
        await admin.erase(user="u", memory="frozen")


async def test_the_shipped_policies_never_keep_an_item(sqlite_site):
    lenient = [manifest("default", type="blackboard", privacy={"piiHandling": "allow"})]
    first = await sqlite_site.start(memories=lenient)
    await first.caller(user="u").store(
        "a@example.com", origin="external", fields={"classification": "customer"}
    )
    await first.stop()
    strict = [manifest("default", privacy={"piiHandling": "deny"})]
    served = await sqlite_site.start(
        memories=strict, policy={"always": ["no-customer-data-long-term"]}
    )
    assert counts(await served.caller(user="u").erase(user="u", include_authored=True)) == (1, 0)


async def test_items_outlasting_their_manifest_are_erased_and_a_broken_one_waits(sqlite_site):
    first = await sqlite_site.start(memories=[manifest("gone"), manifest("broken")])
    for memory in ("gone", "broken"):
        await first.caller(user="u").store("x", memory=memory)
    await first.stop()
    served = await sqlite_site.start(memories=[manifest("broken", nonsense=1)])
    receipt = await served.caller(user="u").erase(user="u")
    assert (receipt.complete, counts(receipt)) == (False, (1, 0))
    sqlite_site.write_memories(manifest("broken"))

    async def finished():
        sqlite_site.advance(60)
        return await sqlite_site.count("erasures") == 0

    await eventually(finished)
    assert await sqlite_site.count("items") == 0


async def test_a_store_that_is_down_is_pending_and_spares_what_came_later(sqlite_site):
    cached = manifest("cache", backend={"type": "redis", "connectionSecretRef": {"name": "r"}})
    with Redis() as redis:
        sqlite_site.environ["MEMWARDEN_SECRET_R"] = redis.url()
        caller = (await sqlite_site.start(memories=[cached])).caller(user="u")
        await caller.store("before")
        redis.stop()
        receipt = await caller.erase(user="u")
        assert [(s.name, s.erased, bool(s.pending)) for s in receipt.stores] == [
            ("home", 1, False),
            ("redis:r", 0, True),
        ]
        assert (await caller.get_memory(memory="cache")).phase == "degraded"
        await caller.store("after")
        redis.start()

        async def finished():
            sqlite_site.advance(60)
            return await sqlite_site.count("erasures") == 0

        await eventually(finished)
        assert await contents(caller) == ["after"]


async def test_an_erasure_goes_on_after_a_crash(site):
    async with serving(site.folder / "log", "--config", site.configure()) as (process, [address]):
        caller = (await site.connect(address)).caller(user="u")
        for batch in range(4):
            await caller.store_batch([f"numbat {batch} {n}" for n in range(500)])
        erasing = asyncio.create_task(caller.erase(user="u"))
        while await site.count("items") == 2000:
            assert not erasing.done()
            await asyncio.sleep(0)
        process.kill()
        with pytest.raises(Unavailable):
            await erasing
    assert await site.count("items") > 0
    site.advance(60)
    await site.start()

    async def finished():
        return await site.count("erasures") == 0

    await eventually(finished, 100)
    assert b"numbat" not in site.dump()


async def test_a_manifest_too_broken_to_name_keeps_its_items_and_later_writes_stay(sqlite_site):
    held = manifest("held", policies=[{"name": "hold"}])
    board = manifest("board", type="blackboard")
    rules = {
        "rego": {"hold": 'deny contains "held" if input.existing.id != ""'},
        "policy": {"always": []},
    }
    first = await sqlite_site.start(memories=[held, board], **rules)
    await first.caller(user="u").store("evidence", memory="held")
    await first.caller(user="v").store("theirs", key="plan", memory="board")
    await first.stop()
    broken = {"metdata": held["metadata"], "spec": held["spec"]}
    caller = (await sqlite_site.start(memories=[broken, board], **rules)).caller(user="u")
    receipt = await caller.erase(user="u", include_authored=True)
    assert (receipt.complete, counts(receipt)) == (False, (0, 0))
    await caller.store("written since", key="plan", memory="board")
    sqlite_site.write_memories(held, board)

    async def finished():
        sqlite_site.advance(60)
        return await sqlite_site.count("erasures") == 0

    await eventually(finished)
    assert await sqlite_site.count("items") == 2
