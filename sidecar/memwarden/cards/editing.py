"""What an edit of a card's Markdown makes of the card."""

from dataclasses import replace
from functools import reduce

from memwarden.cards.anchors import anchored
from memwarden.cards.forming import as_kept, form, title_of, with_steps, written
from memwarden.cards.markdown import one_line, parse
from memwarden.cards.merge import merge, under
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core.card import Anchor, Card, Step


def revised(before: Card, content: str, vocabulary: Vocabulary) -> Card | None:
    """None if the new content is only a plain statement."""
    content = as_kept(content)
    card = parse(content)
    # Prose under a heading is a text of its own, and no card's Markdown.
    if card is None or (card.added and not (card.steps or card.contributions or card.anchors)):
        card = form(content, given=Card() if card else None)
    if card is None:
        return None
    card = _with_anchors(_following_its_texts(card, before), before, vocabulary)
    proven = {step.text for step in before.steps if step.verified}
    return replace(
        card,
        steps=tuple(Step(step.text, step.text in proven) for step in card.steps),
        failed_runs=before.failed_runs,
        text_verified=before.text_verified and card.texts == before.texts and not card.steps,
    )


def _following_its_texts(card: Card, before: Card) -> Card:
    """A title or steps that were taken from a text change with it, unless the edit sets them."""
    old, new = ([each.text for each in version.contributions] for version in (before, card))
    if old == new or not (old and new):
        return card
    if card.title == before.title == title_of(old[0]):
        card = replace(card, title=title_of(new[0]))
    steps = [step.text for step in before.steps]
    if [step.text for step in card.steps] == steps:
        had, has = one_line(" ".join(old)), one_line(" ".join(new))
        is_gone = any(each in had and each not in has for each in map(one_line, steps))
        if is_gone or _steps_of(old) == steps:
            card = with_steps(card, _steps_of(new))
    return card


def _steps_of(texts: list[str]) -> list[str]:
    return [step.text for step in reduce(merge, (under(written(t), "-") for t in texts)).steps]


def _with_anchors(card: Card, before: Card, vocabulary: Vocabulary) -> Card:
    """Each is extracted anew. One that someone supplied stays while the text says no other."""
    old, new = (anchored(replace(each, anchors={}), vocabulary).anchors for each in (before, card))

    def stays(anchor: Anchor) -> bool:
        if card.anchors[anchor] != before.anchors.get(anchor):
            return True
        return new.get(anchor) == old.get(anchor)

    supplied = {anchor: values for anchor, values in card.anchors.items() if stays(anchor)}
    if Anchor.SYSTEM in card.anchors and supplied.get(Anchor.SYSTEM) != before.anchors.get(
        Anchor.SYSTEM
    ):
        supplied.pop(Anchor.SERVICE_FAMILY, None)
    return anchored(replace(card, anchors=supplied), vocabulary)
