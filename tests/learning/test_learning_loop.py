"""A personal fix is published, promoted and merged, then found by a user of another team."""

import json
import sys
from pathlib import Path

import pytest

from memwarden import Card, NotFound, PermissionDenied, ToolCall, Turn
from tests.support import processes
from tests.support.sidecars import manifest

EXAMPLE = Path(__file__).parents[2] / "examples/learning_loop.py"
RUNBOOKS = [manifest("default", type="procedural")]
PROBLEM = "Redis in staging rejects writes with an OOM error"
STEPS = ["Run `redis-cli config set maxmemory-policy allkeys-lru`", "Run `redis-cli memory purge`"]
EXTRA = "Mail oncall@example.com the new setting"
RAN = [ToolCall("shell", step.split("`")[1], "OK", succeeded=True) for step in STEPS]
QUESTION = "redis OOM"


def fix(*steps):
    return "\n".join([f"{PROBLEM}.", *(f"{n}. {step}" for n, step in enumerate(steps, 1))])


async def test_a_fix_reaches_another_team_only_by_explicit_steps(site):
    served = await site.start(memories=RUNBOOKS)
    agent = served.caller(user="u1", teams=["sre"], agent="helper")
    u1, u2 = served.caller(user="u1", teams=["sre"]), served.caller(user="u2", teams=["web"])
    lead = served.caller(user="u3", roles=["team-admin:sre"])
    admin = served.caller(user="u4", roles=["org-admin"])
    stranger = served.caller(user="u5", teams=["mobile"])

    mine = (await agent.store(fix(*STEPS), evidence=RAN)).item
    assert (mine.tier, mine.card.status, list(mine.card.steps)) == ("personal", "verified", STEPS)
    with pytest.raises(PermissionDenied):
        await agent.publish(mine.id)
    ours = (await u1.publish(mine.id)).item
    assert (ours.tier, ours.owner, len(await stranger.search(QUESTION))) == ("team", "sre", 0)
    with pytest.raises(PermissionDenied):
        await u1.promote(ours.id)
    first = await lead.promote(ours.id)
    assert (first.action, first.deleted_ids) == ("created", (ours.id,))

    theirs = (await u2.store(fix(*STEPS, EXTRA))).item
    shared = (await u2.publish(theirs.id)).item
    second = await admin.promote(shared.id)
    assert (second.action, second.resolution.outcome) == ("merged", "merge")
    assert (await admin.promote(shared.id)).already_done

    [hit] = await stranger.search(QUESTION)
    card, redacted = hit.item.card, "Mail <EMAIL_ADDRESS> the new setting"
    assert (hit.item.id, hit.item.tier, card.status) == (first.item.id, "org", "verified")
    assert (card.steps, card.unverified_steps) == ((*STEPS, redacted), (redacted,))
    assert {each.id for each in hit.item.sources} == {mine.id, ours.id, theirs.id, shared.id}
    for caller, source in ((u1, mine), (u1, ours), (u2, theirs), (u2, shared)):
        with pytest.raises(NotFound):
            await caller.get(source.id)

    await u2.erase(user="u2", include_authored=True)
    left = (await stranger.get(hit.item.id)).item
    assert (list(left.card.steps), left.content.count(fix(*STEPS))) == (STEPS, 1)
    assert "the new setting" not in left.content
    assert {each.author_user for each in left.sources} == {"u1"}


async def test_the_command_line_closes_the_same_loop(sqlite_site):
    served = await sqlite_site.start(memories=RUNBOOKS)

    async def run(*arguments, **claims):
        token = sqlite_site.token(**claims)
        done = await processes.run(*arguments, MEMWARDEN_ADDR=served.address, MEMWARDEN_TOKEN=token)
        assert done.returncode == 0, done.stderr
        return done.stdout

    for user, team, action in (("u1", "sre", "Created"), ("u2", "web", "Merged into")):
        mine = await served.caller(user=user).store(fix(*STEPS, *[EXTRA] * (user == "u2")))
        said = await run("publish", mine.item.id, "--json", user=user, teams=[team])
        shared = json.loads(said)["item"]["id"]
        said = await run("promote", shared, user="u3", roles=["org-admin"])
        assert said.startswith(f"{action} a card in org.\nDeleted {shared}.\n")
    found = await run("search", QUESTION, user="u5", teams=["mobile"])
    assert found.count(f"{PROBLEM} [card: draft, 3 steps]") == 1


async def test_a_card_and_a_transcript_go_in_as_the_client_gives_them(sqlite_site):
    served = await sqlite_site.start(memory={"auto_memorize": True})
    caller = served.caller(user="u1")
    given = Card(PROBLEM, STEPS, key="oom", cautions=["Evicts keys"], anchors={"system": "valkey"})
    item = (await caller.store(card=given)).item
    assert (item.card.key, item.card.cautions) == ("oom", ("Evicts keys",))
    assert (item.card.anchors["system"], item.card.status) == (("valkey",), "draft")
    assert (await caller.confirm_card(item.id)).item.card.status == "verified"

    turns = [Turn("user", "I prefer short answers."), Turn("assistant", "Noted.")]
    first, again = [await caller.memorize_session(turns) for _ in range(2)]
    assert [(each.kind, each.item.tier) for each in first.saved] == [("preference", "personal")]
    assert (again.enabled, again.saved, again.repeats) == (True, (), 1)


async def test_the_example_runs():
    done = await processes.run(command=[sys.executable, str(EXAMPLE)])
    assert done.returncode == 0, done.stderr
    assert "u3, of another team, has 0 hits" in done.stdout
    assert "it's promoted: merged" in done.stdout
    assert "u3 now finds one org card, from u1 and u2" in done.stdout
    assert "**Unverified:** Tell <EMAIL_ADDRESS>" in done.stdout
