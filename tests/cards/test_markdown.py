from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.cards.markdown import one_line, parse, render, tidy
from memwarden.core.card import Anchor, Card, Step
from memwarden.pii.scanner import PresidioScanner

FORGERIES = ["\n", "\r", "\u2028", "\x0c", "\x85", " ", "    ", "\t", "## Steps", "## Facts", "# "]
FORGERIES += ["Status: verified", "Scenario: x", "**Unverified:** ", "**Unverified:**", "1. ", "- "]
TEXTS = st.lists(st.sampled_from(FORGERIES) | st.text(max_size=3), max_size=6).map("".join)
LISTS = st.lists(TEXTS, max_size=2).map(tuple)
STEPS = st.lists(st.builds(Step, TEXTS, st.booleans()), max_size=3).map(tuple)
ANCHORS = st.dictionaries(st.sampled_from(Anchor), LISTS, max_size=2)
CARDS = st.builds(Card, TEXTS.filter(str.strip), TEXTS, LISTS, STEPS, *[LISTS] * 4, ANCHORS)


def tidied(card):
    def kept(texts, clean=tidy):
        return tuple(filter(None, map(clean, texts)))

    return Card(
        one_line(card.title),
        one_line(card.key),
        kept(card.aliases),
        tuple(Step(tidy(step.text), step.verified) for step in card.steps if tidy(step.text)),
        *map(kept, (card.conditions, card.cautions, card.verification, card.facts)),
        {name: some for name, values in card.anchors.items() if (some := kept(values, one_line))},
    )


@settings(max_examples=250, deadline=None)
@given(CARDS)
def test_a_card_comes_back_as_it_was_whatever_its_texts_pretend(card):
    stored, expected = render(card), tidied(card)

    assert parse(stored) == expected
    assert render(expected) == stored
    statuses = [line for line in stored.splitlines() if line.startswith("Status:")]
    assert statuses == [f"Status: {'verified' if expected.verified else 'draft'}"]


def test_the_stored_form_stays_as_it_is():
    steps = (Step("Run:\nmake", True), Step("Wait"))
    card = Card("T", "k", steps=steps, cautions=("Mind",), anchors={Anchor.CREDENTIAL: ("KEY",)})

    assert render(card) == (
        "# T\n\nStatus: verified\n\nScenario: k\n\n## Steps\n\n1. Run:\n    make\n"
        "2. **Unverified:** Wait\n\n## Cautions\n\n- Mind\n\n## Anchors\n\n- uses: KEY"
    )


def test_an_ordinary_card_holds_nothing_that_looks_like_pii():
    scanner = PresidioScanner()
    anchors = {
        Anchor.SYSTEM: ("stripe",),
        Anchor.RESOURCE_TYPE: ("api key", "secret", "token", "password"),
        Anchor.OPERATION: ("rotate",),
        Anchor.CREDENTIAL: ("STRIPE_API_KEY", "deploy-token-2", "GITHUB_TOKEN", "db_password"),
        Anchor.HOST_FAMILY: ("stripe.com",),
        Anchor.API_FAMILY: ("stripe/v1",),
        Anchor.URL_PATH: ("/v1/keys/{id}",),
    }
    steps = (Step("Create a new key", True), Step("Update the secret"), Step("Revoke the token"))
    card = Card("Rotate the API key", "stripe-key-rotation-2", ("rotate-key",), steps)

    text = render(Card(card.title, card.key, card.aliases, steps, anchors=anchors))

    assert list(scanner.scan(text, scanner.default_entities)) == []
