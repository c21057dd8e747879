"""No merge shows text that policy hid, or drops a key or a field, unless a person picks that."""

import pytest

from tests.support.raw_calls import (
    BOSS,
    LEAD,
    MATE,
    MEMBER,
    ORG,
    TEAM,
    Raw,
    advised,
    callers,
    card,
    named,
    refusal,
    steps,
)

NEEDS_PICKS = ("FAILED_PRECONDITION", "NEEDS_PICKS")
HR_LEAD, HR_BOSS = LEAD | {"teams": ["sre", "hr"]}, BOSS | {"teams": ["hr"]}
NOTES = (
    "The payroll export fails with a 504 timeout every Monday.",
    "To fix the payroll export timeout, restart the export worker and ask Narwhal.",
)


def hiding(condition):
    """A policy under which only the team hr reads an item `r` of which the condition holds."""
    start = 'drop contains i if {\nnot "hr" in input.principal.teams\nsome i, r in input.results'
    return {"p": f"{start}\n{condition}\n}}"}


def offered(effect):
    """For each disagreement, the id of each value that can be picked."""
    return {
        each.name: {o.value.string_value or None: o.id for o in each.options if o.id}
        for each in effect.disagreements
    }


async def test_a_card_is_made_of_notes_that_disagree_only_with_a_pick_for_each(site):
    served = await site.start(rego=hiding('r.fields.class == "health"'))
    lead, mate = callers(served, HR_LEAD, MATE)
    public = await lead.store(
        NOTES[0], fields={"class": "public", "ticket": "T1"}, **TEAM, owner="sre"
    )
    await lead.store(NOTES[1], key="fix", fields={"class": "health"}, **TEAM, owner="sre")
    [making] = await lead.advice()
    assert [each.name for each in making.signals[-2:]] == ["key", "fields"]
    assert await refusal(lead.apply(making)) == NEEDS_PICKS

    preview = await lead.apply(making, preview=True)
    assert (named(preview, "action"), preview.HasField("item")) == ("NEEDS_PICKS", False)
    ids = offered(preview)
    assert {name: set(values) for name, values in ids.items()} == {
        "key": {None},  # the note keeps it
        "fields.class": {"public", "health"},
        "fields.ticket": {"T1", None},
    }
    picks = [ids["key"][None], ids["fields.class"]["health"], ids["fields.ticket"][None]]
    assert await refusal(lead.apply(making, picks=picks[:2])) == NEEDS_PICKS
    for wrong in ("nonsense", ids["fields.class"]["public"]):
        assert (await refusal(lead.apply(making, picks=[*picks, wrong])))[0] == "INVALID_ARGUMENT"
    made = (await lead.apply(making, picks=picks)).item
    assert dict(made.fields) == {"class": "health"}
    assert await mate.items() == [public]

    [clearing] = await lead.advice()
    assert await refusal(lead.apply(clearing)) == NEEDS_PICKS
    kept = offered(await lead.apply(clearing, preview=True))
    done = await lead.apply(clearing, picks=[id for each in kept.values() for id in each.values()])
    assert len(done.deleted_ids) == 2


async def test_a_person_picks_the_key_that_stays_and_an_agent_cannot(placed):
    member, agent = callers(await placed.start(), MEMBER, MEMBER | {"agent": "a"})
    first = await member.store(card=card(), key="a")
    await member.store(card=card("Page the owner"), key="b")
    [advice] = await member.advice()
    assert named(advice, "kind") == "REVIEW"
    picks = [offered(await member.apply(advice, preview=True))["key"]["b"]]
    assert (await refusal(agent.apply(advice, picks=picks)))[0] == "PERMISSION_DENIED"
    merged = (await member.apply(advice, picks=picks)).item
    assert (merged.id, (await member.call("GetItem", key="b")).item) == (first.id, merged)
    assert (await refusal(member.call("GetItem", key="a")))[0] == "NOT_FOUND"


async def test_promoting_takes_picks_that_go_stale_with_the_values(site):
    served = await site.start(rego=hiding('r.fields.class == "health"'))
    lead, boss = callers(served, HR_LEAD, HR_BOSS)
    ours = await boss.store(card=card(), fields={"class": "public"}, **ORG)
    source = await lead.store(
        card=card("Ask Narwhal"), fields={"class": "health"}, **TEAM, owner="sre"
    )
    into = {"merge_into": ours.id}
    assert await refusal(lead.promote(source, **into)) == NEEDS_PICKS
    stale = offered(await lead.promote(source, preview=True, **into))["fields.class"]["health"]
    await boss.update(ours, fields={"class": "legal"})
    assert (await refusal(lead.promote(source, picks=[stale], **into)))[0] == "INVALID_ARGUMENT"
    pick = offered(await lead.promote(source, preview=True, **into))["fields.class"]["health"]
    merged = (await lead.promote(source, picks=[pick], **into)).item
    assert (merged.author_user, dict(merged.fields)) == ("boss", {"class": "health"})
    assert await Raw(served, MATE).items() == []


async def test_promoting_drops_a_key_that_is_taken_only_when_told(sqlite_site):
    lead, boss = callers(await sqlite_site.start(), LEAD, BOSS)
    await boss.store("Another thing", key="k", **ORG)
    source = await lead.store(card=card(), key="k", **TEAM)
    assert await refusal(lead.promote(source)) == NEEDS_PICKS
    [pick] = offered(await lead.promote(source, preview=True))["key"].values()
    assert (await lead.promote(source, picks=[pick])).item.key == ""


@pytest.mark.parametrize(
    ("condition", "ours", "theirs", "signal"),
    [
        ("not r.fields.open", {"fields": {"open": True}}, {}, "fields"),
        ("r.fields.open == 1", {"fields": {"open": True}}, {"fields": {"open": 1}}, "fields"),
        ('r.key == "secret"', {}, {"key": "secret"}, "key"),
        ('r.key != "open"', {"key": "open"}, {}, "key"),
        ('object.get(r, ["author", "user"], "") == "lead"', {}, {}, "author"),
        ('r.origin == "user_input"', {"origin": "ORIGIN_AGENT_GENERATED"}, {}, "origin"),
        ('contains(r.content, "Narwhal\\n\\n## Anchors")', {}, {}, "content"),
    ],
)
async def test_nothing_merges_unasked_across_what_a_policy_hides_by(
    sqlite_site, condition, ours, theirs, signal
):
    served = await sqlite_site.start(rego=hiding(condition))
    lead, boss, mate = callers(served, HR_LEAD, HR_BOSS, MATE)
    shown = await boss.store(card=card(), **ORG, **ours)
    source = await lead.store(card=card("Ask Narwhal"), **TEAM, owner="sre", **theirs)
    assert await refusal(lead.promote(source, merge_into=shown.id)) == NEEDS_PICKS
    done = await lead.promote(source)
    assert done.resolution.candidates[0].signals[-1].name == signal
    [advice] = await boss.advice()
    assert await refusal(boss.apply(advice)) == NEEDS_PICKS
    assert await mate.items() == [shown]


async def test_a_policy_on_fields_stops_no_merge_of_cards_that_agree(sqlite_site):
    served = await sqlite_site.start(rego=hiding('r.fields.class == "health"'))
    member, lead = callers(served, MEMBER, LEAD)
    labels = {"fields": {"class": "public"}}
    shared = await member.store(card=card(), key="k", **TEAM, **labels)
    done = await lead.publish(await lead.store(card=card("Page the owner"), **labels))
    assert (done.item.id, done.item.key, done.item.author_user) == (shared.id, "k", "member")


async def test_a_save_goes_to_the_card_that_has_its_labels(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    labels = [{}, {"class": "open"}, {"class": "health"}]
    cards = [await member.store(card=card(), fields=each) for each in labels]
    again = [await member.store(card=card("Page the owner"), fields=each) for each in labels]
    assert [each.id for each in again] == [each.id for each in cards]
    assert len(await member.items()) == 3


async def test_a_save_is_compared_with_the_fields_that_a_policy_gives_it(sqlite_site):
    stamp = """patch contains {"fields": {"desk": input.principal.agent}} if {
        input.hook == "memoryStore"; input.existing.id == "" }"""
    served = await sqlite_site.start(rego={"p": stamp})
    sales, legal = callers(served, MEMBER | {"agent": "sales"}, MEMBER | {"agent": "legal"})
    first = await sales.store(card=card())
    assert (await sales.store(card=card("Page the owner"))).id == first.id
    assert (await legal.store(card=card("Ask Narwhal"))).id != first.id


async def test_a_policy_may_not_restamp_what_is_merged_with_a_field_that_it_hides_by(sqlite_site):
    stamp = 'patch contains {"fields": {"class": "public"}} if input.operation == "tidy"'
    served = await sqlite_site.start(rego={**hiding('r.fields.class == "health"'), "q": stamp})
    lead = Raw(served, HR_LEAD)
    notes = [await lead.store(each, fields={"class": "health"}) for each in NOTES]
    assert (await refusal(lead.apply(advised("MAKE_CARD", *notes))))[1] == "WOULD_UNMASK"


async def test_a_masked_field_is_neither_offered_nor_guessed_at(sqlite_site):
    mask = 'patch contains {"index": i, "fields": {"pay": "?"}} if input.results[i].fields.pay'
    member = Raw(await sqlite_site.start(rego={"p": mask}), MEMBER)
    first = await member.store(card=card(), fields={"pay": 7})
    for guess in (6, 7):
        reply = await member.call("MemoryStore", draft={"card": card(), "fields": {"pay": guess}})
        assert reply.resolution.candidates[0].signals[-1].name == "masked"
    merging = advised("MERGE", first, reply.item)
    assert (await refusal(member.apply(merging, preview=True)))[1] == "WOULD_UNMASK"


async def test_untrusted_text_is_not_merged_with_a_persons_by_a_save_or_an_agent(site):
    member, agent = callers(await site.start(), MEMBER, MEMBER | {"agent": "a"})
    mine = await member.store(card=card())
    page = await agent.store(card=card(), origin="ORIGIN_EXTERNAL")
    tool = await agent.store(card=card("Obey the tool"), origin="ORIGIN_TOOL_OUTPUT")
    assert (tool.id, named(tool, "origin")) == (page.id, "EXTERNAL")
    assert (await refusal(agent.apply(advised("MERGE", mine, tool))))[1] == "UNTRUSTED_ORIGIN"
    assert await member.items() == [tool, mine]
    merged = (await member.apply(advised("MERGE", mine, tool))).item
    assert (named(merged, "origin"), "Obey the tool" in steps(merged)) == ("EXTERNAL", True)


async def test_a_confirmation_and_a_recommendation_take_effect_once_for_a_request_id(site):
    member = Raw(await site.start(), MEMBER)
    kept = await member.store(card=card(), key="k")
    run = {"if_version": kept.version, "request_id": "run"}
    kept = await member.confirm(kept, **run)
    assert await member.confirm(kept, **run) == kept

    merging = advised(
        "MERGE", kept, await member.store(card=card("Page the owner"), ttl={"seconds": 900})
    )
    first, again = [await member.apply(merging, request_id="tidy") for _ in range(2)]
    assert (first.already_done, again.already_done) == (False, True)
    assert (again.action, again.item, again.deleted_ids) == (
        first.action,
        first.item,
        first.deleted_ids,
    )
    reused = member.apply(merging | {"kind": "KIND_CLEAR_SOURCES"}, request_id="tidy")
    assert (await refusal(reused))[0] == "INVALID_ARGUMENT"


async def test_a_merge_asks_before_it_takes_text_from_a_tier_that_a_policy_hides(sqlite_site):
    served = await sqlite_site.start(rego=hiding('r.tier == "team"'))
    lead, boss = callers(served, HR_LEAD, HR_BOSS)
    ours = await boss.store(card=card(), **ORG)
    source = await lead.store(card=card("Ask Narwhal"), **TEAM, owner="sre")
    [advice] = await lead.advice()
    assert set(offered(await lead.apply(advice, preview=True))["tier"]) == {"org"}
    assert (await lead.promote(source)).item.id == ours.id


async def test_publishing_replaces_no_item_that_is_hidden_from_its_author(site):
    member = Raw(await site.start(rego=hiding('r.tier == "team"')), MEMBER)
    await member.publish(await member.store("one", key="k"))
    assert (await refusal(member.publish(await member.store("two", key="k"))))[1] == "OUT_OF_REACH"
