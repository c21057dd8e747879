"""Memory Health: what it recommends, and what applying that does."""

import asyncio
import threading

import pytest

from memwarden.core.fairness import stop_if_cancelled
from memwarden.learning import health
from tests.gate.test_guardians import guardian
from tests.support.raw_calls import (
    BOSS,
    FIX,
    LEAD,
    MATE,
    MEMBER,
    ORG,
    STEPS,
    STRANGER,
    TEAM,
    Raw,
    advised,
    callers,
    card,
    named,
    refusal,
    steps,
)
from tests.support.sidecars import manifest

NOTES = [
    "The checkout deployment crashes with OOMKilled in production.",
    "Run `kubectl set resources deployment checkout --limits=memory=1Gi` to fix OOMKilled.",
    "After OOMKilled, run `kubectl rollout restart deployment checkout` in production.",
]


def ids(items):
    return {item.id for item in items}


@pytest.mark.parametrize("encrypted", [False, True])
async def test_a_merge_deletes_only_the_duplicates_listed(placed, encrypted):
    placed.encrypted = encrypted
    served = await placed.start(memories=[manifest("default")])
    member, mate, lead, stranger = callers(served, MEMBER, MATE, LEAD, STRANGER)
    first = await member.store(card=card("Page the owner"), **TEAM)
    second = await mate.store(card=card("Tell support"), **TEAM)
    staging = await mate.store(card=card(environment="staging"), **TEAM)
    assert await stranger.advice(owners=["sre"]) == []
    [advice], [barred] = await lead.advice(), await member.advice()
    assert (named(advice, "kind"), ids(advice.items)) == ("MERGE", {first.id, second.id})
    assert "environment" in {each.name for each in advice.signals}
    assert (advice.obstacle, bool(barred.obstacle)) == ("", True)
    assert await refusal(member.apply(barred)) == ("PERMISSION_DENIED", "OUT_OF_REACH")

    later = await lead.store(card=card(), key="unlisted", **TEAM)
    await lead.apply(advice, preview=True)
    assert len(await lead.items()) == 4
    done = await lead.apply(advice)
    assert (done.item.id, done.deleted_ids) == (first.id, [second.id])
    assert set(steps(done.item)) == {*STEPS, "Page the owner", "Tell support"}
    assert await lead.items() == [later, staging, done.item]
    assert (await refusal(lead.apply(advice)))[0] == "ABORTED"
    assert (await refusal(lead.apply(advised("REVIEW", done.item, staging))))[1] == "VETOED"


async def test_it_refuses_if_an_item_changed_or_is_out_of_reach(sqlite_site):
    member, mate = callers(await sqlite_site.start(), MEMBER, MATE)
    one, other = [await member.store(card=card(), key=key) for key in "ab"]
    [advice] = await member.advice()
    assert await refusal(mate.apply(advice)) == ("ABORTED", "STALE_VERSION")
    await member.confirm(other)
    assert await refusal(member.apply(advice)) == ("ABORTED", "STALE_VERSION")
    for bad in (advised("MERGE", one), advised("MERGE", one, one), {"items": advice.items}):
        assert (await refusal(member.apply(bad)))[0] == "INVALID_ARGUMENT"
    assert len(await member.items()) == 2


async def test_a_merge_into_another_tier_keeps_the_card_that_is_there(sqlite_site):
    member, lead, boss = callers(await sqlite_site.start(), MEMBER, LEAD, BOSS)
    existing = await boss.store(card=card(), **ORG)
    twins = [await member.store(card=card("Wait"), **TEAM)]
    twins += [await member.store(card=card("Pray"), ttl={"seconds": 900}, **TEAM)]
    done = await lead.apply(advised("MERGE", *twins, **ORG))
    assert (named(done, "action"), named(done.item, "tier")) == ("CREATED", "ORG")
    assert await member.items() == [done.item, existing]


async def test_text_moves_up_only_with_the_right_to_publish_or_promote(sqlite_site):
    served = await sqlite_site.start()
    member, lead, boss = callers(served, MEMBER, LEAD, BOSS)
    agent = Raw(served, MEMBER | {"agent": "a"})
    mine, shared = await member.store(card=card("Mine")), await member.store(card=card(), **TEAM)
    private, top = await lead.store(card=card("Private")), await boss.store(card=card(), **ORG)
    notes = [await member.store(text) for text in NOTES]
    for caller, advice in [
        (agent, advised("MERGE", mine, shared)),
        (agent, advised("MAKE_CARD", *notes, **TEAM)),
        (member, advised("MAKE_CARD", *notes, **ORG)),
        (member, advised("MERGE", shared, top)),
        (member, advised("MERGE", mine, top)),
        (member, advised("MERGE", mine, top, tier="TIER_PERSONAL")),
        (lead, advised("MERGE", private, top)),
    ]:
        assert await refusal(caller.apply(advice)) == ("PERMISSION_DENIED", "OUT_OF_REACH")
    assert all(each.obstacle for each in await agent.advice() if named(each, "kind") == "MERGE")
    shared = (await member.apply(advised("MERGE", mine, shared))).item
    assert "Mine" in steps((await lead.apply(advised("MERGE", shared, top))).item)


async def test_notes_become_a_card_and_are_then_cleared(placed):
    member = Raw(await placed.start(memories=[manifest("default")]), MEMBER)
    notes = [await member.store(text) for text in NOTES]
    other = await member.store("The office is in Oslo")
    [making] = await member.advice()
    assert (named(making, "kind"), ids(making.items)) == ("MAKE_CARD", ids(notes))
    made = (await member.apply(making)).item
    assert (named(made.card, "status"), len(await member.items())) == ("DRAFT", 5)
    assert (await refusal(member.apply(advised("CLEAR_SOURCES", made, other))))[1] == "NOT_ABSORBED"
    [clearing] = await member.advice()
    assert set((await member.apply(clearing)).deleted_ids) == ids(notes)
    assert (await member.items(), await member.advice()) == ([made, other], [])


async def test_of_identical_notes_the_one_that_most_people_read_is_kept(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    text = "The office is in Oslo"
    copies = [await member.store(text, key=key) for key in ("", "")]
    shared, other = await member.store(text, **TEAM), await member.store(f"{text}, not Bergen")
    [advice] = await member.advice()
    assert (named(advice, "kind"), advice.items[0].id) == ("CLEAR_COPIES", shared.id)
    for first, second in ((shared, other), (copies[0], shared)):
        refused = await refusal(member.apply(advised("CLEAR_COPIES", first, second)))
        assert refused[1] == "NOT_ABSORBED"
    assert set((await member.apply(advice)).deleted_ids) == ids(copies)
    assert await member.items() == [other, shared]


async def test_making_a_card_twice_makes_one(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    making = advised("MAKE_CARD", *[await member.store(text) for text in NOTES])
    first, second = await asyncio.gather(member.apply(making), member.apply(making))
    assert first.item == second.item
    assert {first.already_done, second.already_done} == {False, True}


async def test_it_shows_nothing_that_the_gate_hides(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    await member.store(card=card(), key="a")
    hidden = await member.store(card=card(), key="b", fields={"odd": True})
    [advice] = await member.advice()
    rule = "drop contains i if input.results[i].fields.odd"
    for settings in ({"rego": {"p": rule}}, {"guardians": [guardian("hide_odd")]}):
        member = Raw(await sqlite_site.start(**settings), MEMBER)
        reply = await member.call("CheckHealth")
        assert (list(reply.recommendations), reply.more, reply.cards_examined) == ([], False, 1)
        assert hidden.id not in repr(reply)
        assert (await refusal(member.apply(advice)))[0] == "ABORTED"


async def test_other_calls_are_answered_while_it_compares(sqlite_site, monkeypatch):
    member = Raw(await sqlite_site.start(), MEMBER)
    started, answered, real = threading.Event(), threading.Event(), health.advise

    def advise(*arguments):
        started.set()
        assert answered.wait(20)
        return real(*arguments)

    monkeypatch.setattr(health, "advise", advise)
    checking = asyncio.create_task(member.advice())
    assert await asyncio.to_thread(started.wait, 20)
    await member.store(FIX)
    answered.set()
    assert await checking == []


async def test_an_orgs_checks_keep_no_other_org_waiting_and_end_when_cancelled(
    sqlite_site, monkeypatch
):
    member, rival = callers(await sqlite_site.start(), MEMBER, MEMBER | {"org": "rival"})
    await member.store(FIX)
    started, ended, real = threading.Event(), threading.Event(), health.advise

    def advise(cards, notes, *rest):
        try:
            while notes and not ended.wait(0.01):
                started.set()
                stop_if_cancelled()
        finally:
            if notes:
                ended.set()
        return real(cards, notes, *rest)

    monkeypatch.setattr(health, "advise", advise)
    endless = [asyncio.create_task(member.advice()) for _ in range(4)]
    try:
        assert await asyncio.to_thread(started.wait, 20)
        assert await asyncio.wait_for(rival.advice(), 20) == []
        for each in endless:
            each.cancel()
        assert await asyncio.to_thread(ended.wait, 20)
    finally:
        ended.set()


async def test_cards_whose_labels_differ_are_no_plain_merge(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    await member.store(card=card(), fields={"class": "open"})
    await member.store(card=card("Page the owner"), fields={"class": "restricted"})
    [advice] = await member.advice()
    assert (named(advice, "kind"), advice.signals[-1].name) == ("REVIEW", "fields")
