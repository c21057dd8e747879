import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.cards.merge import merge
from memwarden.core.card import Anchor, Card, Step


def card(*steps, verified=False):
    return Card("T", steps=tuple(Step(text, verified) for text in steps))


@pytest.mark.parametrize(
    ("kept", "reworded"),
    [
        ("Restart the worker", "Then restart worker."),
        ("Restart the worker", "We restarted the Worker"),
        ("Clear the CDN cache", "purge your CDN cache"),
        ("Run `npm ci`", "npm ci"),
        ("Run `npm ci`.", "Execute npm ci"),
        ("Rotate the key in the console", "In the console, rotate the key."),
        ("Raise the limit to 512Mi", "increasing the limit to 512Mi"),
        ("Re-run the job", "Rerun the job"),
    ],
)
def test_a_reworded_step_is_kept_once_as_it_was(kept, reworded):
    assert merge(card(kept), card(reworded, verified=True)) == card(kept, verified=True)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Run `git push`", "Run `git push --force`"),
        ("Run `ls -r`", "Run `ls -R`"),
        ("git checkout Main", "git checkout main"),
        ("docker build .", "docker build .."),
        ("Scale to 3", "Scale to 5"),
        ("Set it to 1.5", "Set it to 15"),
        ("Restart the worker", "Don't restart the worker"),
        ("Lock the account", "Unlock the account"),
        ("Start the worker", "Restart the worker"),
        ("Drop the users table", "Drop the user table"),
        ("Copy blue to green", "Copy green to blue"),
        ("Drain node A first", "Drain node first"),
        ("Run `purge` on staging", "Run `purge` on production"),
        ("Temporarily disable the alarm", "Disable the alarm"),
        ("Run:\n```\nmake a\n```", "Run:\n```\nmake b\n```"),
    ],
)
def test_steps_that_differ_in_substance_both_stay(one, other):
    assert merge(card(one), card(other)) == card(one, other)


def test_new_steps_take_their_place_in_the_order():
    merged = merge(card("b1", "d1", "f1"), card("a1", "b1", "c1", "d1", "f1", "g1"))

    assert merged == card("a1", "b1", "c1", "d1", "f1", "g1")


def test_unverified_steps_stay_so_in_a_verified_card():
    merged = merge(card("Drain", verified=True), card("Drain", "Reboot"))

    assert merged.steps == (Step("Drain", True), Step("Reboot", False))


def test_names_lists_and_anchors_are_united():
    base = Card("A", "a-1", cautions=("Never force it",), anchors={Anchor.SYSTEM: ("x",)})
    cautions = ("never force it.", "Mind the lock")
    other = Card("B", "b-1", ("A", "C"), cautions=cautions, anchors={Anchor.SYSTEM: ("y", "x")})

    assert merge(base, other) == Card(
        "A",
        "a-1",
        ("B", "b-1", "C"),
        cautions=("Never force it", "Mind the lock"),
        anchors={Anchor.SYSTEM: ("x", "y")},
    )


TEXTS = st.sampled_from(["Stop it", "stop it.", "Run `a`", "a", "Wait", "B"]) | st.text(max_size=5)
LISTS = st.lists(TEXTS, max_size=4).map(tuple)
STEPS = st.lists(st.builds(Step, TEXTS, st.booleans()), max_size=6).map(tuple)
CARDS = st.builds(Card, TEXTS, TEXTS, LISTS, STEPS, LISTS, facts=LISTS, anchors=st.just({}))


@settings(deadline=None)
@given(CARDS, CARDS)
def test_merging_again_changes_nothing_and_no_text_is_made_up(base, addition):
    merged = merge(base, addition)

    assert merge(base, base) == base
    assert merge(merged, addition) == merged
    ours, theirs, both = ({step.text for step in each.steps} for each in (base, addition, merged))
    assert ours <= both <= ours | theirs
