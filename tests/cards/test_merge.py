import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.cards.gist import gist
from memwarden.cards.merge import merge, under
from memwarden.core.card import Anchor, Card, Step


def card(*steps, verified=False):
    return Card("T", steps=tuple(Step(text, verified) for text in steps))


def merged(base, addition):
    return merge(under(base, "item a"), under(addition, "item b"))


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
    assert merged(card(kept), card(reworded, verified=True)).steps == (Step(kept, True),)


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
def test_a_step_that_differs_in_substance_is_kept_and_verifies_no_other(one, other):
    both = merged(card(one), card(other, verified=True))

    assert gist(one) != gist(other)
    assert Step(one, verified=True) not in both.steps
    assert [each.source for each in both.contributions] == ["item a", "item b"]
    assert other.split() == both.texts[1].partition("1. ")[2].split()


def test_new_steps_take_their_place_in_the_order():
    longer = card("Warn", "Drain", "Wait", "Reboot", "Test", "Uncordon", "Report")

    assert merged(card("Drain", "Reboot", "Uncordon"), longer).steps == longer.steps


def test_unverified_steps_stay_so_in_a_verified_card():
    both = merged(card("Drain", verified=True), card("Drain", "Reboot"))

    assert both.steps == (Step("Drain", True), Step("Reboot", False))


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
STEPS = st.lists(st.builds(Step, TEXTS), max_size=6).map(tuple)
CARDS = st.builds(Card, TEXTS, TEXTS, LISTS, STEPS, LISTS, facts=LISTS, anchors=st.just({}))


@settings(deadline=None)
@given(CARDS, CARDS)
def test_merging_again_changes_nothing_and_no_step_is_made_up(base, addition):
    both = merged(base, addition)

    assert merged(base, base) == under(base, "item a")
    assert merged(both, addition) == both
    assert set(both.steps) <= {*base.steps, *addition.steps}
