from dataclasses import replace

import pytest

from memwarden.cards.credit import credited, edited, rewritten, without
from memwarden.cards.merge import absorbing, as_card, card_of
from memwarden.core.card import Card, Step
from memwarden.core.items import Author, Item, Origin, lineage_of, lineage_text
from memwarden.core.scopes import Scope, Tier

A, B, C = (Author("acme", user=name) for name in "abc")
ORG = Scope("m", "acme", Tier.ORG)


def written(author, *texts, title="Title"):
    item = Item(author.user, ORG, "", "", {}, Origin.USER_INPUT, author, (), 1, 0, 0, None, "s")
    return as_card(item, Card(title, steps=tuple(map(Step, texts))))


def joint(*more):
    parents = [written(A, "ours", "first"), written(B, "ours", "second")]
    return credited(written(A, "ours", "first", "second", *more), parents)


def left(item, author):
    rest = without(item, lambda each: each.identity == author.identity)
    return rest and [step.text for step in card_of(rest).steps]


def changed(item, old, new):
    return rewritten(item, replace(item, content=item.content.replace(old, new)))


def test_a_part_stays_while_anyone_who_brought_it_does():
    assert (left(joint(), A), left(joint(), B)) == (["ours", "second"], ["ours", "first"])
    assert without(joint(), C.__eq__) == joint()
    rest = without(joint(), A.__eq__)
    assert (rest.author, rest.session_id, rest.lineage.contributors) == (B, "", ())
    assert left(rest, B) is None


def test_a_user_is_the_same_contributor_through_any_agent():
    parents = [written(A, "one"), written(replace(A, agent="x"), "two")]
    assert left(credited(written(A, "one", "two"), parents), A) is None


def test_a_part_of_unknown_origin_goes_with_any_contributor():
    item = joint("blend")
    assert (left(item, A), left(item, B)) == (["ours", "second"], ["ours", "first"])
    assert "blend" in left(item, C)
    assert lineage_of(lineage_text(item.lineage)) == item.lineage


def test_an_editor_gets_only_what_is_new():
    item = credited(written(C, "ours", "first", "third"), [joint()], [C])
    assert (left(item, A), left(item, C)) == (["ours", "third"], ["ours", "first"])


@pytest.mark.parametrize(("editor", "other", "own"), [(A, B, "first"), (B, A, "second")])
def test_a_shared_part_stays_with_the_one_who_reworded_it(editor, other, own):
    item = edited(replace(joint(), content=joint().content.replace("ours", "new")), joint(), editor)
    assert left(item, other) == ["new", own]


def test_what_the_gate_rewrites_stays_its_authors_and_leaves_no_old_hash():
    item = changed(joint(), "second", "<PERSON>")
    assert (left(item, A), left(item, B)) == (["ours", "<PERSON>"], ["ours", "first"])
    assert len(item.lineage.credits) == len(joint().lineage.credits)
    both = changed(joint(), "r", "R")
    assert "fiRst" not in left(both, A)


def test_a_card_that_no_longer_parses_goes_with_any_contributor():
    item = changed(joint(), "# Title", "Reviewed: Title")
    assert (without(item, A.__eq__), without(item, B.__eq__)) == (None, None)


def test_a_lost_title_is_replaced():
    item = credited(
        written(A, "x", "y", title="Mine"), [written(A, "x", title="Mine"), written(B, "y")]
    )
    assert card_of(without(item, A.__eq__)).title == "Untitled"


def test_no_source_names_an_erased_author():
    item = absorbing(written(B, "x"), [written(A, "x"), written(C, "x")])
    assert [each.author for each in without(item, A.__eq__).sources] == [C]
