"""Erasing a user takes their words out of what was published, promoted and merged."""

import logging

import pytest

from tests.support.raw_calls import (
    BOSS,
    LEAD,
    MATE,
    STEPS,
    TEAM,
    Raw,
    advised,
    callers,
    card,
    named,
    procedural,
    steps,
)
from tests.support.sidecars import manifest

LEAVER = {"user": "leaver", "teams": ["sre"]}
MARKED = card(
    "Feed the wombatstep",
    title="Checkout pods are OOMKilled wombattitle",
    key="wombatscenario",
    aliases=["wombatalias"],
    conditions=["wombatcondition"],
    cautions=["wombatcaution"],
    verification=["wombatcheck"],
    facts=["wombatfact"],
    anchors={"credential": ["wombatanchor"]},
)


async def erased(site, served):
    """What is left for an admin to see, once the marker and the name are checked to be gone."""
    boss = Raw(served, BOSS | {"teams": ["sre"]})
    assert (await boss.call("Erase", user="leaver", include_authored=True)).complete
    assert b"wombat" not in site.dump()
    assert "leaver" not in repr(await site.query("SELECT * FROM items"))
    assert "leaver" not in repr(await site.query("SELECT * FROM receipts"))
    items = await boss.items()
    assert [word for word in ("wombat", "leaver") if word in repr(items)] == []
    assert await boss.search("wombatstep wombattitle wombatfact") == []
    return items


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("first", [True, False], ids=["first", "second"])
async def test_a_contributors_marker_is_nowhere_and_the_others_parts_stay(
    placed, caplog, first, encrypted
):
    caplog.set_level(logging.DEBUG, "memwarden")
    placed.encrypted = encrypted
    served = await placed.start(memories=[manifest("default")])
    leaver, mate, lead, boss = callers(served, LEAVER, MATE, LEAD, BOSS)
    await leaver.publish(await leaver.store("wombatnote", key="wombatslot"), keep=True)
    fact = await leaver.publish(await leaver.store("wombatplain"))
    await lead.promote(fact.item, fallback="FALLBACK_AS_IS")
    drafts = [
        (leaver, {"card": MARKED, "key": "wombatkey", "fields": {"wombatname": "wombatvalue"}}),
        (mate, {"card": card("Page the owner"), "fields": {"kept": True}}),
    ]
    into = ""
    for author, draft in drafts if first else reversed(drafts):
        shared = await author.publish(await author.store(**draft))
        preview = await lead.promote(shared.item, merge_into=into, preview=True)
        picks = [
            o.id for each in preview.disagreements for o in each.options if o.HasField("value")
        ]
        merged = (await lead.promote(shared.item, merge_into=into, picks=picks)).item
        into = merged.id
    merged = await boss.confirm(merged, note="Ran on Monday")
    edit = merged.content.replace("Page the owner", "Page the owner twice")
    assert "wombatstep" in (await boss.update(merged, content=edit)).content

    [left] = await erased(placed, served)
    assert steps(left) == dict.fromkeys(STEPS, True) | {"Page the owner twice": False}
    assert (left.card.title, left.card.verification) == (card()["title"], ["Ran on Monday"])
    assert (dict(left.fields), {each.author_user for each in left.sources}) == (
        {"kept": True},
        {"mate"},
    )
    assert await mate.search("checkout OOMKilled") == [left.id]
    assert "wombat" not in caplog.text


async def test_a_health_merge_and_an_edit_that_drops_the_steps_forget_nobody(sqlite_site):
    served = await sqlite_site.start(memories=procedural())
    leaver, mate, lead = callers(served, LEAVER, MATE, LEAD)
    theirs = await leaver.store(card=MARKED, **TEAM)
    ours = await mate.store(card=card(facts=["It began in May"]), **TEAM)
    merged = (await lead.apply(advised("MERGE", theirs, ours))).item
    head, _, rest = merged.content.partition("## Steps")
    edited = await lead.update(merged, content=head + rest[rest.index("## ") :])
    assert "wombatfact" in edited.content
    [left] = await erased(sqlite_site, served)
    assert left.card.facts == ["It began in May"]


async def test_a_card_made_of_notes_loses_one_authors_notes(sqlite_site):
    served = await sqlite_site.start()
    leaver, mate, lead = callers(served, LEAVER, MATE, LEAD)
    notes = [
        await mate.store("Checkout pods crash with OOMKilled in production.", **TEAM),
        await mate.store("Run `kubectl rollout restart deployment checkout`.", **TEAM),
        await leaver.store("Then run `curl -X POST https://api.wombat.dev/wombats/7`.", **TEAM),
    ]
    made = await lead.apply(advised("MAKE_CARD", *notes))
    assert "wombat" in made.item.content
    [left] = [each for each in await erased(sqlite_site, served) if each.id == made.item.id]
    assert "rollout restart" in left.content


async def test_a_part_that_a_policy_redacted_later_is_still_its_authors(sqlite_site):
    memories = [manifest("default", privacy={"piiHandling": "allow"})]
    rule = 'redact contains "EMAIL_ADDRESS" if input.item.tier == "org"'
    served = await sqlite_site.start(memories=memories, rego={"p": rule})
    leaver, mate, lead = callers(served, LEAVER, MATE, LEAD)
    await lead.promote(await mate.store(card=card(), **TEAM))
    source = await leaver.store(card=card("Mail wombatstep to a@example.com"), **TEAM)
    assert "wombatstep to <EMAIL_ADDRESS>" in (await lead.promote(source)).item.content
    [left] = await erased(sqlite_site, served)
    assert tuple(steps(left)) == STEPS


async def test_an_expired_card_with_several_authors_goes_whole(placed):
    served = await placed.start(memories=[manifest("default", retention={"ttl": "1h"})])
    leaver, mate, lead = callers(served, LEAVER, MATE, LEAD)
    await lead.promote(await mate.store(card=card(), **TEAM))
    done = await lead.promote(await leaver.store(card=card("Feed the wombatstep"), **TEAM))
    assert named(done, "action") == "MERGED"
    placed.advance(3700)
    assert await erased(placed, served) == []
