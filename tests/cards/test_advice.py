import random

import pytest

from benchmarks.cards import card, collection
from memwarden.cards import recommendations
from memwarden.cards.anchors import anchored
from memwarden.cards.resolution import Remedy
from memwarden.cards.vocabulary import Vocabulary

BUILT_IN = Vocabulary()
RESTART = "Restart billing-api in production | kubectl rollout restart deploy/billing-api"


def cards_of(lines):
    return {str(at): anchored(card(line), BUILT_IN) for at, line in enumerate(lines)}


def advised(lines=(), notes=()):
    advice = recommendations.advise(
        cards_of(lines), dict(zip("abcdefgh", notes, strict=False)), BUILT_IN
    )
    assert all(each.signals for each in advice)
    return [(each.remedy, "".join(each.ids)) for each in advice]


def test_duplicates_are_grouped_and_near_duplicates_paired():
    assert advised(
        [
            RESTART,
            RESTART.replace("production", "staging"),
            "Bounce billing-api on prod | Run kubectl rollout restart deploy/billing-api",
            "Kafka consumer lag grows | Add consumers",
            "Reduce Kafka consumer lag | Add more consumers",
            RESTART,
            RESTART.replace("billing", "search"),
        ]
    ) == [(Remedy.MERGE, "025"), (Remedy.REVIEW, "34")]


def test_a_vague_card_does_not_join_two_that_conflict():
    start = "Nightly ledger chore | Sweep the spool"
    found = advised([start, f"{start} | Flush Redis", f"{start} | Flush Kafka"])
    assert found == [(Remedy.MERGE, "01"), (Remedy.REVIEW, "02")]


def test_scattered_notes_make_a_card():
    notes = [
        "The Redis cache times out under load in production.",
        "Lunch is at noon on Fridays.",
        "To fix the Redis cache timeouts, run `redis-cli config set maxclients 20000`.",
        "To fix the Redis cache timeouts in staging, restart the container.",
        "After raising maxclients, restart the Redis cache clients in production.",
        "Lunch on Fridays is pizza.",
    ]
    assert advised(notes=notes) == [(Remedy.MAKE_CARD, "ace")]


def test_notes_on_two_of_a_kind_stay_apart():
    note = "{} fails its health check. Run `make reseed`, then restart it."
    assert advised(notes=[note.format("billing-api"), note.format("search-api")]) == []


@pytest.mark.parametrize(
    "line",
    [RESTART, RESTART + " | Wait {} seconds", "Restart pod web-{} in prod | kubectl get pods"],
)
def test_comparisons_grow_no_faster_than_the_cards(line, monkeypatch):
    weighed, related = (
        counted(monkeypatch, recommendations, "weigh"),
        counted(monkeypatch, recommendations, "_related"),
    )
    lines = [line.format(number) for number in range(1000, 2000)]
    notes = {f"n{at}": each.replace(" |", ".") for at, each in enumerate(lines)}
    advice = recommendations.advise(cards_of(lines), notes, BUILT_IN)
    assert 0 < len(weighed) <= 9 * len(lines)
    assert 0 < len(related) <= 6 * len(notes)
    groups = [each.ids for each in advice if each.remedy is not Remedy.REVIEW]
    ids = [name for group in groups for name in group]
    assert len(ids) == len(set(ids))
    assert all(2 <= len(group) <= 20 for group in groups)
    assert sum(name.isdigit() for name in ids) == (0 if "{}" in line else len(lines))


def test_only_the_best_groups_of_notes_are_read_whole(monkeypatch):
    tried = counted(monkeypatch, recommendations, "tells_of_a_fix")
    notes = {}
    for at in range(100, 140):
        notes[f"a{at}"] = f"Conveyor{at} jams at gate{at}."
        notes[f"b{at}"] = f"To fix it, oil gate{at} of conveyor{at}."
    every = recommendations.advise({}, notes, BUILT_IN)
    assert len(every) == len(tried) > 3
    tried.clear()
    assert (recommendations.advise({}, notes, BUILT_IN, 3), len(tried)) == (every[:3], 3)


def test_notes_that_share_only_common_words_are_not_read_whole(monkeypatch):
    tried, chance = counted(monkeypatch, recommendations, "tells_of_a_fix"), random.Random(1)
    common = "customer invoice report meeting budget office server ticket"

    def word():
        return "".join(chance.choices("bcdfgklmnprt", k=8))

    notes = {str(at): " ".join([common, *(word() for _ in range(12))]) for at in range(400)}
    assert (recommendations.advise({}, notes, BUILT_IN), tried) == ([], [])


def test_copies_are_found_however_far_apart():
    cards, _ = collection(900)
    merges = [
        each for each in recommendations.advise(cards, {}, BUILT_IN) if each.remedy is Remedy.MERGE
    ]
    group_of = {name: each.ids for each in merges for name in each.ids}
    first = {}
    copies = [(first.setdefault(repr(each), name), name) for name, each in cards.items()]
    assert len(first) < 700
    assert all(one in group_of[other] for one, other in copies if one != other)


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(None) or real(*given))
    return calls
