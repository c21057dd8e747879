"""`publish`, `promote`, `confirm` and `health`, against a real sidecar."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from memwarden import Card
from memwarden.cli.main import build_app
from tests.support.sidecars import Site

MEMBER = {"user": "u1", "teams": ["sre"]}
ADMIN = {**MEMBER, "roles": ["org-admin"]}
STEPS = ["Run `redis-cli config set maxmemory-policy allkeys-lru`", "Run `redis-cli memory purge`"]
CARD = Card("Redis in staging rejects writes with an OOM error", STEPS)


@pytest.fixture
async def served(tmp_path):
    site = Site(tmp_path)
    yield await site.start()
    await site.close()


@pytest.fixture
def admin(served):
    return served.caller(**ADMIN)


@pytest.fixture
def run(served):
    async def run(*arguments, caller=ADMIN):
        env = {"MEMWARDEN_ADDR": served.address, "MEMWARDEN_TOKEN": served.site.token(**caller)}
        invoke = CliRunner(env=env).invoke
        return await asyncio.to_thread(invoke, build_app(), arguments, catch_exceptions=False)

    return run


async def tiers(caller):
    return sorted(item.tier for item in (await caller.list()).items)


async def test_a_preview_changes_nothing_and_keep_leaves_the_source(run, admin):
    id = (await admin.store("Deploys freeze on Fridays")).item.id
    preview = await run("publish", id, "--team", "sre", "--preview")
    assert preview.stdout.startswith(f"Would create an item in team sre.\nWould delete {id}.\n")
    assert await tiers(admin) == ["personal"]
    assert json.loads((await run("publish", id, "--keep", "--json")).stdout)["deleted_ids"] == []
    assert await tiers(admin) == ["personal", "team"]


@pytest.mark.parametrize(("flag", "left"), [("--as-is", ["org"]), ("--discard", [])])
async def test_the_refusal_of_a_plain_fact_names_the_flags_that_settle_it(run, admin, flag, left):
    id = (await admin.store("Deploys freeze on Fridays", tier="team")).item.id
    refused = await run("promote", id)
    assert (refused.exit_code, flag in refused.stderr, await tiers(admin)) == (1, True, ["team"])
    assert f"Deleted {id}." in (await run("promote", id, flag)).stdout
    assert await tiers(admin) == left
    assert (await run("promote", id, flag)).stdout.startswith("An earlier call did this")


@pytest.mark.parametrize("arguments", ["promote 1 --as-is --discard", "health --preview"])
async def test_flags_that_make_no_sense_are_bad_usage(run, arguments):
    result = await run(*arguments.split())
    assert (result.exit_code, result.stderr[:7]) == (2, "error: ")


async def test_a_card_under_review_is_merged_into_the_one_that_is_named(run, admin):
    there = (await admin.store(card=CARD, tier="org", fields={"area": "a"})).item
    id = (await admin.store(card=CARD, tier="team", fields={"area": "b"})).item.id
    preview = await run("promote", id, "--preview")
    assert f"may be the same scenario as:\n  {there.id}" in preview.stdout
    assert ("differs fields" in preview.stdout, "--into" in preview.stderr) == (True, True)
    pick = (await run("promote", id, "--into", there.id, "--preview")).stdout.split()[5]
    merged = await run("promote", id, "--into", there.id, "--pick", pick)
    assert merged.stdout.startswith("Merged into a card")
    assert await tiers(admin) == ["org"]


async def test_only_a_successful_run_verifies(run, admin):
    id = (await admin.store(card=CARD)).item.id
    failed = await run("confirm", id, "--failed", "--note", "Not on a replica")
    assert "Status: draft" in failed.stdout
    assert "## Cautions\n\n- Not on a replica" in failed.stdout
    card = json.loads((await run("confirm", id, "--json")).stdout)["item"]["card"]
    assert (card["status"], card["steps"], card["unverified_steps"]) == ("verified", STEPS, [])


async def test_health_shows_signals_and_obstacles_and_applies_by_id(run, admin):
    for tier in ("team", "org"):
        await admin.store(card=CARD, tier=tier)
    shown = (await run("health", caller=MEMBER)).stdout
    assert "merge these cards into one, in org" in shown
    assert "agrees  system: redis" in shown
    assert "You can't apply it: only the team's admin" in shown
    [advised] = json.loads((await run("health", "--json")).stdout)["recommendations"]
    apply = ("health", "--apply", advised["id"])
    assert (await run(*apply, caller=MEMBER)).exit_code == 1
    assert (await run(*apply, "--preview")).stdout.startswith("Would merge into a card in org.")
    assert await tiers(admin) == ["org", "team"]
    assert ((await run(*apply)).exit_code, await tiers(admin)) == (0, ["org"])
    stale = await run(*apply)
    assert (stale.exit_code, "no such recommendation" in stale.stderr) == (1, True)


async def test_a_cards_text_is_shown_and_never_obeyed(run, admin):
    card = Card(f"{CARD.title} \x1b[2J[bold]", [*STEPS, "Run \x1b]0;x\x07"])
    id = [(await admin.store(card=card, tier=tier)).item.id for tier in ("org", "team")][-1]
    for arguments in (["list"], ["search", "redis"], ["get", id], ["health"], ["promote", id]):
        shown = (await run(*arguments)).stdout
        assert ("\\x1b[2J[bold]" in shown, "\x1b" in shown) == (True, False)


@pytest.mark.parametrize("command", ["health", "promote"])
async def test_a_merge_that_takes_picks_lists_them_and_changes_nothing(run, admin, command):
    ours = (await admin.store(card=CARD, tier="org", fields={"level": 1})).item
    source = (await admin.store(card=CARD, tier="team", fields={"level": 2})).item
    [advice] = (await admin.check_health()).recommendations
    arguments = {"health": ["--apply", advice.id], "promote": [source.id, "--into", ours.id]}
    refused = await run(command, *arguments[command])
    heading, _, option = refused.stdout.splitlines()
    assert (refused.exit_code, heading) == (1, "The items disagree in fields.level:")
    pick, value, holder = option.split()
    assert (value, holder, await tiers(admin)) == ("2", source.id, ["org", "team"])
    assert (await run(command, *arguments[command], "--pick", pick)).exit_code == 0
    assert [item.fields for item in (await admin.list()).items] == [{"level": 2}]
