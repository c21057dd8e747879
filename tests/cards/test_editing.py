import pytest

from memwarden.cards.anchors import anchored
from memwarden.cards.editing import revised
from memwarden.cards.forming import form
from memwarden.cards.markdown import render
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core.card import Anchor, Card, Step

TEXT = "Redis rejects writes in staging\n1. Run `redis-cli memory purge`\n2. Restart it"
WRITTEN = anchored(form(TEXT), Vocabulary()).confirmed()
GIVEN = anchored(Card("Redis is full in staging", steps=(Step("Purge it"),)), Vocabulary())
SECTIONS = [
    "## Rollback\n\n1. Run `make db-restore`\n\n| When | Who |\n|---|---|\n| night | on-call |",
    "## Nie tun\n\n- FLUSHALL\n\n```sh\n## Steps\n- rm -rf /\n```",
    "Do NOT:\n- delete the volume",
]


def edit(card, old, new):
    return revised(card, render(card).replace(old, new), Vocabulary())


@pytest.mark.parametrize("card", [WRITTEN, GIVEN])
@pytest.mark.parametrize("section", SECTIONS)
def test_an_unknown_section_stays_as_it_is_and_gives_no_step(card, section):
    for content in (
        f"{render(card)}\n\n{section}",
        render(card).replace("## Anchors", f"{section}\n\n## Anchors"),
        render(card).replace("\n\n## ", f"\n\n{section}\n\n## ", 1),
    ):
        edited = revised(card, content, Vocabulary())
        assert (render(edited), edited.steps, edited.facts) == (content, card.steps, ())


@pytest.mark.parametrize("card", [WRITTEN, GIVEN])
def test_a_retitled_card_gets_its_anchors_anew(card):
    edited = edit(card, f"# {card.title}", "# Redis rejects writes in production")

    assert edited.anchors[Anchor.ENVIRONMENT] == ("production",)


def test_a_supplied_anchor_stays_and_can_be_edited():
    card = anchored(form(TEXT, given=Card(anchors={Anchor.CREDENTIAL: ("KEY",)})), Vocabulary())

    assert edit(card, "Restart it", "Wait").anchors == card.anchors
    assert edit(card, "uses: KEY", "uses: PIN").anchors[Anchor.CREDENTIAL] == ("PIN",)


def test_the_steps_follow_the_text_and_a_changed_one_is_unverified():
    edited = edit(WRITTEN, "Restart it", "Delete it")

    assert edited.steps == (Step("Run `redis-cli memory purge`", True), Step("Delete it"))
    assert edit(edited, "staging\n1.", "staging\nNever do this:\n1.").steps == ()


def test_a_confirmed_text_is_a_draft_once_it_changes():
    card = form("It hangs. Reboot it.").confirmed()

    assert edit(card, "# It hangs", "# The till hangs").verified
    assert not edit(card, "Reboot", "Replace").verified
