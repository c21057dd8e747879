"""Cards of one problem merge only if their fixes agree."""

import pytest

from benchmarks.cards import write_ups
from memwarden.cards.anchors import anchored
from memwarden.cards.forming import form
from memwarden.cards.merge import merge, under
from memwarden.cards.resolution import Outcome, compare, resolve
from memwarden.cards.vocabulary import Vocabulary

FLUSH = "1. Run `redis-cli flushall`\n2. Restart the workers"
RESTART = "1. Restart the workers"


def made(fix):
    return anchored(form(f"The Redis cache is full in production.\n{fix}"), Vocabulary())


@pytest.mark.parametrize(
    ("one", "other", "signal"),
    [
        ("1. Set the limit to 2Gi\n2. Wait", "1. Set the limit to 8Gi\n2. Wait", "values"),
        ("1. Run `scale --replicas=3`", "1. Run `scale --replicas=5`", "values"),
        ("1. Set the policy to allkeys-lru", "1. Set the policy to noeviction", "values"),
        ("1. Enable the swap file\n2. Wait", "1. Disable the swap file\n2. Wait", "values"),
        ("1. Run `git push`", "1. Run `git push --force`", "values"),
        ("1. Run `purge where age > 30`", "1. Run `purge where age < 30`", "values"),
        ("1. Run `echo x >> hosts`", "1. Run `echo x > hosts`", "values"),
        ("1. Copy it from blue to green", "1. Copy it from green to blue", "values"),
        ("1. Set `memory=512M`", "1. Set `memory=512m`", "values"),
        (f"{FLUSH}\nThe limit must be 2Gi.", f"{FLUSH}\nThe limit must be 8Gi.", "values"),
        (FLUSH, f"{RESTART}\nNever empty it.", "text"),
        (FLUSH, f"{FLUSH}\nNever restart the workers by day.", "text"),
        (FLUSH, f"{FLUSH}\nStep 1 is dangerous, skip it.", "text"),
        ("Raise maxmemory to 2Gi.", "Raise maxmemory to 8Gi.", "values"),
        (FLUSH, f"{RESTART}\nNever run flushall.", "cautions"),
        (FLUSH, f"{RESTART}\n2. Don't run FLUSHALL", "cautions"),
        (FLUSH, f"{RESTART}\n\n## What not to do\n- `redis-cli flushall`", "cautions"),
        (FLUSH, f"{RESTART}\n\nÄlä aja flushall.", "text"),
        ("1. Drain it\n2. Reboot it", "1. Reboot it\n2. Drain it", "order"),
        ("Purge the old keys.", "Buy a bigger machine, and purge nothing.", "text"),
    ],
)
def test_fixes_that_disagree_go_to_review(one, other, signal):
    found = compare(made(one), made(other))

    assert found == compare(made(other), made(one))
    assert found.outcome is Outcome.REVIEW
    assert signal in [each.name for each in found.signals]
    assert resolve(made(one), {"a": made(other)}).outcome is Outcome.REVIEW


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (FLUSH, FLUSH),
        (FLUSH, f"{FLUSH}\n3. Tell support"),
        (FLUSH, f"{FLUSH}\nNever edit the live manifest."),
        ("1. Set the limit to 2Gi", "1. Set the limit to 2Gi\n2. Restart the workers"),
        ("Purge the old keys.", "Purge the old keys. It takes a minute."),
    ],
)
def test_fixes_that_agree_merge(one, other):
    assert resolve(made(one), {"a": made(other)}).outcome is Outcome.MERGE


@pytest.mark.parametrize(
    ("one", "other", "steps"),
    [
        ("1. Set the limit to 2Gi", "1. Set the limit to 8Gi", ["Set the limit to 2Gi"]),
        (FLUSH, f"{RESTART}\nNever run flushall.", []),
    ],
)
def test_a_merge_by_hand_keeps_both_texts_and_makes_up_no_procedure(one, other, steps):
    card = merge(under(made(one), "a"), under(made(other), "b"))

    assert card.texts == (*made(one).texts, *made(other).texts)
    assert [step.text for step in card.steps] == steps


def test_the_embedder_can_ask_for_a_review_but_not_for_a_merge():
    one = made(RESTART)
    other = form("Nothing more fits into the key store. Bounce the background jobs.")

    assert resolve(one, {"a": other}).outcome is Outcome.DISTINCT
    assert resolve(one, {"a": other}, similarities={"a": 0.99}).outcome is Outcome.REVIEW


def test_no_labelled_write_ups_merge_that_differ():
    found = write_ups(None)

    assert [found[label].total() for label in ("conflict", "different")] == [20, 20]
    assert [found[label][Outcome.MERGE] for label in ("conflict", "different")] == [0, 0]
