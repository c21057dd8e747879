import pytest

from benchmarks.cards import card
from memwarden.cards.anchors import anchored
from memwarden.cards.markdown import render
from memwarden.cards.relevance import vague_matches
from memwarden.cards.vocabulary import Vocabulary

LINES = {
    "redis": "Redis connection error | Raise maxClients | Restart it | Tell <EMAIL_ADDRESS>",
    "pods": "Pods failed to start | kubectl describe pod | Fix the image that was built",
    "coffee": "Café machine error | Descale it",
}
CARDS = {name: render(anchored(card(line), Vocabulary())) for name, line in LINES.items()}


@pytest.mark.parametrize(
    ("query", "similarities", "kept"),
    [
        ("kafka connection error", {"redis": 0.8}, ""),
        ("how to fix a failed invoice", {"pods": 0.4}, ""),
        ("steps and anchors for payroll, status draft", {}, ""),
        ("payroll <EMAIL_ADDRESS>", {}, ""),
        ("redis can't connect", {}, "redis"),
        ("k8s error", {}, "pods"),
        ("building error", {}, "pods"),
        ("max error", {}, "redis"),
        ("cafe error", {}, "coffee"),
        ("espresso maker error", {"coffee": 0.65, "redis": 0.35}, "coffee"),
        ("limescale in the espresso maker", {"coffee": 0.4, "redis": 0.1}, "coffee"),
        ("how do I fix this connection error?", {}, "redis pods coffee"),
        ("", {}, "redis pods coffee"),
    ],
)
def test_a_card_stays_by_a_distinctive_term_or_as_a_paraphrase(query, similarities, kept):
    assert CARDS.keys() - vague_matches(query, CARDS, similarities) == set(kept.split())


@pytest.mark.parametrize("query", ["zendesk sync fails", "visa rejected", "steps for my visa"])
def test_everyday_verbs_find_no_unrelated_card(query):
    cards = {"orders": "# The order sync is rejected\n\n## Steps\n\n1. Restart the worker"}
    assert vague_matches(query, cards, {"orders": 0.35}) == {"orders"}
