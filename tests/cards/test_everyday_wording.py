"""Fixes as people write them in passing. The texts and their labels are model-written."""

import pytest

from memwarden.cards.anchors import anchored
from memwarden.cards.distil import distil
from memwarden.cards.markdown import render
from memwarden.cards.relevance import vague_matches
from memwarden.cards.resolution import Outcome, compare
from memwarden.cards.vocabulary import Vocabulary

# Each text, with the end of its title and the start of each step.
FIXES = [
    ("Problem: VPN error 809. Steps: 1. Set the registry key.", "809", ["Set"]),
    ("problem: blank pages; steps: shake the toner, reseat it", "pages", ["shake", "reseat"]),
    ("When it shows E05: descale it, then rinse it.", "E05", ["descale", "rinse"]),
    ("When the printer says RIBBON OUT, swap the ribbon.", "OUT", ["swap"]),
    ("The build was dying. spent an hour. turns out you gotta run match", "dying", ["run"]),
    ("State is locked. Ended up running unlock, then terraform apply went through.", "ed", ["End"]),
    ("INC-48\nSummary: Payroll bounced\nRoot cause: BIC missing\nFix: Add it", "bounced", ["Add"]),
    ("Panels show No Data. Re-point the dashboards.", "Data", ["Re-point"]),
    ("Hooks fail. The API returned 503 for a bit, then recovered. Redeploy.", "fail", ["Redeploy"]),
    ("When pytest can't find fixtures you need to move conftest.py", "fixtures", ["you need"]),
    ("Emulator black screen. Cold boot it.", "screen", ["Cold"]),
    ("Orders not syncing — reauthorize the app, then replay them", "syncing", ["reauth", "replay"]),
    ("The fan is loud. Reset the SMC and that sorted it.", "loud", ["Reset"]),
    ("Alerts weren't firing. Unmute the channel.", "firing", ["Unmute"]),
]
STEPS = "\n1. Restart the worker\n2. Clear the cache"


def made(title):
    return anchored(distil(title + STEPS), Vocabulary())


@pytest.mark.parametrize(("text", "title", "steps"), FIXES)
def test_a_fix_in_passing_forms_a_card(text, title, steps):
    card = distil(text)
    assert card.title.endswith(title)
    assert [s.text[: len(start)] for s, start in zip(card.steps, steps, strict=True)] == steps


@pytest.mark.parametrize(
    "text",
    [
        "When I travel, I use the corporate card.",
        "When writing tests, use pytest.",
        "When the sale ends, prices go back up.",
        "We are not hiring this quarter. Ask again in May.",
        "The API has no rate limit. Use the v2 docs.",
        "I ended up liking the new editor.",
    ],
)
def test_a_habit_or_a_fact_forms_none(text):
    assert distil(text) is None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Pods are stuck after the token expired", "Pods stuck because the token expired"),
        ("Agents go offline after the upgrade", "Agents offline since the upgrade"),
        ("npm install fails with ERESOLVE", "Getting an ERESOLVE error when running npm install"),
        ("Nginx returns 502 after a deploy", "502 Bad Gateway from nginx after deploying"),
        ("Postgres rejects connections", "Postgres refuses connections"),
        ("The export is rejected by the bank", "Bank rejected our export again today"),
        ("Panels show no data after the move", "No data in panels following the move"),
    ],
)
def test_a_plain_rewording_of_a_problem_merges(one, other):
    assert compare(made(one), made(other)).outcome is Outcome.MERGE


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The job fails after the snapshot", "The job fails before the snapshot"),
        ("The job fails after the snapshot", "The job fails during the snapshot"),
        ("The job fails after the snapshot", "The job fails because of the quota"),
        ("Nginx returns 502 Bad Gateway", "Nginx returns 504 Gateway Timeout"),
        ("How to export the orders", "How to export the orders of today"),
    ],
)
def test_a_small_word_can_still_make_another_scenario(one, other):
    assert compare(made(one), made(other)).outcome is not Outcome.MERGE


@pytest.mark.parametrize("query", ["zendesk sync fails", "visa rejected", "steps for my visa"])
def test_everyday_verbs_find_no_unrelated_card(query):
    cards = {"orders": render(made("The order sync is rejected"))}
    assert vague_matches(query, cards, {"orders": 0.35}) == {"orders"}
