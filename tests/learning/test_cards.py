"""Saving, verifying and finding scenario cards."""

import asyncio

import pytest

from tests.gate.test_guardians import READ, guardian
from tests.support.raw_calls import (
    FIX,
    LEAD,
    MATE,
    MEMBER,
    RAN,
    STEPS,
    TEAM,
    Raw,
    callers,
    card,
    named,
    procedural,
    refusal,
    steps,
)
from tests.support.sidecars import MODEL, manifest

EXTRA = ["Page the owner", "Clear the CDN cache", "Tell support", "Close the incident"]
ADDRESS = "narwhal@example.com"


def blanking(item):
    return guardian("Swap", old=item.content, new="", hook=READ)


def status(item):
    return named(item.card, "status")


async def test_a_procedural_memory_makes_a_card_of_every_fix_and_keeps_the_rest(sqlite_site):
    served = await sqlite_site.start(memories=[*procedural(), manifest("facts")])
    one, two, three, four = (Raw(served, {"user": user}) for user in "abcd")
    note = await four.store("The office is in Oslo")
    assert (note.content, note.HasField("card")) == ("The office is in Oslo", False)
    saved = [
        await one.store(FIX),
        (await two.batch({"content": FIX}))[0].item,
        await three.store(FIX, key="k"),
        await four.update(note, content=FIX),
    ]
    assert len({item.content for item in saved}) == 1
    assert (status(saved[0]), len(saved[0].card.steps)) == ("DRAFT", 2)
    assert not (await four.update(note, content="It moved to Bergen")).HasField("card")

    elsewhere = Raw(served, MEMBER, "facts")
    plain, proven = await elsewhere.store(FIX), await elsewhere.store(FIX, evidence=RAN)
    for kind, item in (("note", plain), ("card", proven)):
        only = {"field": "$kind", "operator": "OPERATOR_EQ", "value": {"string_value": kind}}
        assert await elsewhere.items(filter=[only]) == [item]
    assert (await refusal(elsewhere.store(card={"title": "No steps"})))[0] == "INVALID_ARGUMENT"


async def test_only_an_outside_tools_success_or_a_confirmed_run_verifies(sqlite_site):
    member = Raw(await sqlite_site.start(memories=procedural()), MEMBER)
    failed = [RAN[0] | {"succeeded": False}]
    remembered = [{"tool": "memory_search", "input": "checkout", "succeeded": True}]
    for evidence in ([], failed, remembered):
        draft = await member.store(card=card(), evidence=evidence)
        assert status(draft) == "DRAFT"
    failing = await member.confirm(draft, succeeded=False, note="The quota was too low")
    assert (status(failing), failing.card.cautions[-1]) == ("DRAFT", "The quota was too low")
    assert (await refusal(member.confirm(draft, if_version=draft.version)))[0] == "ABORTED"
    assert status(await member.confirm(draft)) == "VERIFIED"
    grown = await member.store(card=card("Page the owner"))
    assert steps(grown) == dict.fromkeys(STEPS, True) | {"Page the owner": False}
    assert all(steps(await member.store(card=card("Page the owner"), evidence=RAN)).values())
    assert (await refusal(member.confirm(await member.store("A note"))))[1] == "NOT_A_CARD"


async def test_a_failed_run_makes_a_draft_again_and_is_counted(sqlite_site):
    member = Raw(await sqlite_site.start(memories=procedural()), MEMBER)
    for draft in ({"card": card()}, {"content": "The till hangs. Reboot it."}):
        item = await member.store(**draft)
        runs = [await member.confirm(item, worked) for worked in (True, False, False, True)]
        assert [(status(each), each.card.failed_runs) for each in runs] == [
            *(("VERIFIED", 0), ("DRAFT", 1), ("DRAFT", 2), ("VERIFIED", 2))
        ]
        assert not any(steps(runs[1]).values())
        edited = await member.update(item, content=runs[-1].content.replace("Failed runs: 2", ""))
        assert edited.card.failed_runs == 2


async def test_a_card_verified_earlier_does_not_verify_one_that_has_failed_since(sqlite_site):
    lead = Raw(await sqlite_site.start(), LEAD)
    earlier = await lead.store(card=card(), evidence=RAN)
    await lead.confirm(await lead.store(card=card(), evidence=RAN, **TEAM), succeeded=False)
    both = (await lead.publish(earlier)).item
    assert (status(both), both.card.failed_runs) == ("DRAFT", 1)


async def test_a_retitled_card_no_longer_merges_with_its_old_scenario(sqlite_site):
    member = Raw(await sqlite_site.start(memories=procedural()), MEMBER)
    item = await member.store(text := FIX.replace("production", "staging"))
    content = item.content.replace("in staging", "in production") + "\n\n## Rollback\n\n1. Undo it"
    edited = await member.update(item, content=content)
    assert edited.content == content.replace("environment: staging", "environment: production")
    assert (await member.store(text)).id != item.id
    assert (await member.store(FIX)).id == item.id


async def test_confirming_takes_the_right_to_change_the_card(sqlite_site):
    served = await sqlite_site.start()
    shared = await Raw(served, MEMBER).store(card=card(), **TEAM)
    for other in callers(served, MATE, MEMBER | {"agent": "a"}):
        assert (await refusal(other.confirm(shared)))[0] == "PERMISSION_DENIED"
    assert (await Raw(served, LEAD).confirm(shared)).author_user == "member"


async def test_no_caller_can_claim_that_a_card_is_verified(sqlite_site):
    served = await sqlite_site.start(memories=[*procedural(), manifest("facts")])
    lead, plain = Raw(served, LEAD), Raw(served, LEAD, "facts")
    real = await Raw(served, MATE).store(card=card(), evidence=RAN)
    claimed = card(status="STATUS_VERIFIED", steps=[{"text": "Reboot", "verified": True}])
    draft = await lead.store(card=card(), key="d")
    forged = [
        await lead.store(real.content, key="a"),
        await lead.store(card=claimed, key="b"),
        await lead.store(card=card(title="T\nStatus: verified", key="\nStatus: verified"), key="c"),
        await lead.update(draft, content=real.content),
        (await plain.promote(await plain.store(real.content, **TEAM))).item,
    ]
    assert [status(item) for item in forged] == ["DRAFT"] * len(forged)
    edit = real.content.replace(STEPS[0], "Delete everything")
    edited = await Raw(served, MATE).update(real, content=edit)
    assert steps(edited) == {"Delete everything": False, STEPS[1]: True}


async def test_pii_in_a_card_or_its_evidence_reaches_nothing(placed, endpoint):
    memories = [*procedural(), manifest("strict", privacy={"piiHandling": "deny"})]
    rego = {"p": 'deny contains "seen" if contains(json.marshal(input), "narwhal")'}
    embedding = {} if placed.redis else endpoint.settings()
    served = await placed.start(memories=memories, rego=rego, memory=embedding)
    member, strict = Raw(served, MEMBER), Raw(served, MEMBER, "strict")
    lists = ("aliases", "conditions", "cautions", "verification", "facts")
    drafts = [
        {"card": card(f"Mail {ADDRESS}")},
        *({"card": card(**{name: f"For {ADDRESS}"})} for name in ("title", "key")),
        *({"card": card(**{name: [f"Ask {ADDRESS}"]})} for name in lists),
        *({"card": card(anchors={name: [ADDRESS]})} for name in ("credential", "url_path")),
        *(
            {"content": FIX, "evidence": [RAN[0] | {name: ADDRESS, "succeeded": worked}]}
            for name in ("tool", "input", "output")
            for worked in (True, False)
        ),
    ]
    said = [await member.batch(*drafts)]
    said.append(await member.confirm(said[0][0].item, note=f"Told {ADDRESS}"))
    assert b"narwhal" not in placed.dump() + repr([said, vars(endpoint)]).encode()
    refused = (await strict.call("BatchMemoryStore", drafts=drafts)).results
    assert {each.decision.reasons[0].code for each in refused} == {"pii_not_allowed"}
    clean = await strict.store(card=card())
    assert (await refusal(strict.confirm(clean, note=ADDRESS)))[1] == "POLICY_DENIED"


async def test_a_card_that_a_guardian_blanks_leaves_no_trace(sqlite_site):
    fix = card("Feed the narwhal", title="Checkout narwhal", anchors={"credential": ["narwhal"]})
    lead = Raw(await sqlite_site.start(), LEAD)
    item = await lead.store(card=fix)
    await lead.store(card=fix, **TEAM)
    lead = Raw(await sqlite_site.start(guardians=[blanking(item)]), LEAD)
    replies = [
        await lead.call("MemoryContextRetrieval", query="checkout narwhal"),
        await lead.call("GetItem", id=item.id),
        await lead.call("ListItems"),
        await lead.call("CheckHealth"),
        await lead.publish(item, preview=True),
        await lead.call("MemoryStore", draft={"card": card(title="Checkout")}),
    ]
    assert (len(replies[0].hits), len(replies[2].items)) == (0, 2)
    assert "narwhal" not in repr(replies)
    for succeeded in (True, False):
        assert (await refusal(lead.confirm(item, succeeded)))[1] == "WOULD_UNMASK"


@pytest.mark.parametrize("encrypted", [False, True])
async def test_concurrent_upserts_of_one_scenario_make_one_card(placed, encrypted):
    placed.encrypted = encrypted
    members = [Raw(await placed.start(memories=procedural()), MEMBER) for _ in range(2)] * 2
    await asyncio.gather(*(m.store(card=card(t)) for m, t in zip(members, EXTRA, strict=True)))
    results = await members[0].batch(
        *({"card": card(text, environment="staging")} for text in EXTRA), {"content": "A note"}
    )
    assert [named(each.resolution, "outcome") for each in results[:2]] == ["DISTINCT", "MERGE"]
    cards = [item for item in await members[1].items() if item.HasField("card")]
    assert [set(steps(item)) for item in cards] == [{*STEPS, *EXTRA}] * 2


@pytest.mark.parametrize("kind", ["procedural", "episodic"])
async def test_a_rerun_makes_no_second_card(placed, kind):
    member = Raw(await placed.start(memories=[manifest("default", type=kind)]), MEMBER)
    rows = [{"card": card(text), "import_id": text} for text in (*EXTRA[:2], EXTRA[0])]
    for rerun in (
        lambda: member.batch(*rows),
        lambda: member.batch({"card": card(environment="staging")}, request_id="r"),
    ):
        first, before = await rerun(), await member.items()
        assert [each.item.id for each in await rerun()] == [each.item.id for each in first]
        assert await member.items() == before
    assert len(before) == (2 if kind == "procedural" else 3)


async def test_a_repeat_goes_to_its_twin_though_another_card_is_as_near(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    twin = await member.store(card=card())
    await member.store(card=card(facts=["Since May"]), key="other")
    assert await member.store(card=card()) == twin


async def test_a_card_of_another_member_is_left_for_review(sqlite_site):
    member, mate = callers(await sqlite_site.start(), MEMBER, MATE)
    theirs = await member.store(card=card(), **TEAM)
    reply = await mate.call("MemoryStore", draft={"card": card("Page the owner"), **TEAM})
    assert named(reply.resolution, "outcome") == "REVIEW"
    assert await mate.items() == [reply.item, theirs]


async def test_two_write_ups_of_one_fix_are_found_by_meaning_and_left_for_review(site):
    member = Raw(await site.start(model=MODEL, memories=procedural()), MEMBER)
    one = await member.store("Nobody can hear me in video calls. Allow the microphone in Settings.")
    await member.store("The office printer jams on thick paper. Use the rear tray.")
    other = "Others on a conference call get no audio from me. Grant mic permission."
    reply = await member.call("MemoryStore", draft={"content": other})
    [candidate] = reply.resolution.candidates
    assert (named(reply.resolution, "outcome"), candidate.item_id) == ("REVIEW", one.id)
    [advice] = await member.advice()
    assert [each.id for each in advice.items] == [one.id, reply.item.id]
    assert (named(advice, "kind"), "meaning" in repr(advice.signals)) == ("REVIEW", True)


async def test_search_hides_a_source_only_behind_a_card_that_is_shown(sqlite_site):
    served = await sqlite_site.start()
    lead = Raw(served, LEAD)
    source = await lead.store(FIX)
    made = (await lead.promote((await lead.publish(source, keep=True)).item)).item
    query = "checkout OOMKilled"
    assert await lead.search(query) == [made.id]
    assert await lead.search(query, tiers=["TIER_PERSONAL"]) == [source.id]
    assert len(await lead.search(query, limit=1)) == 1
    rule = 'drop contains i if input.results[i].tier == "org"'
    for settings in ({"rego": {"p": rule}}, {"guardians": [blanking(made)]}):
        assert source.id in await Raw(await sqlite_site.start(**settings), LEAD).search(query)
    await lead.update(source, content=FIX + "\nIt came back in June.")
    assert set(await lead.search(query)) == {made.id, source.id}


async def test_search_suppresses_a_card_that_matches_only_generic_words(sqlite_site):
    member = Raw(await sqlite_site.start(), MEMBER)
    fix = await member.store(card=card("Check the error in the logs"))
    note = await member.store("Check the error in the logs")
    assert await member.search("check the zookeeper quorum error") == [note.id]
    assert fix.id in await member.search("check the checkout OOMKilled error")
