"""Whose words an item holds once it's changed, and which changes its origin rules out."""

from collections.abc import Sequence
from dataclasses import replace

from memwarden.domain.errors import Forbidden
from memwarden.domain.identity import Principal
from memwarden.domain.items import Author, Item, Lineage, Origin


def succeeding(existing: Item, item: Item, editor: Author) -> Item:
    """`item` as the next version of `existing`. It keeps the author, and records the editor."""
    before = existing.lineage or Lineage()
    # A card's credits say who brought each part. A note can only list who had a hand in it.
    untraced = () if item.is_card else before.contributors
    item = replace(item, author=existing.author).with_editors(
        [*before.editors, *untraced, *item.editors], existing.editor
    )
    if (item.content, item.fields) == (existing.content, existing.fields):
        return item
    return item.edited_by(editor)


def made_from(item: Item, sources: Sequence[Item]) -> Item:
    """With the editors of the items whose text went into it."""
    editors = [each for source in (item, *sources) for each in source.editors]
    return item.with_editors(editors, item.editor)


def inherited(origin: Origin, existing: Origin, caller: Principal) -> Origin:
    """For an edit that names no origin: untrusted text stays so, unless a person edits it."""
    return existing if existing.is_untrusted and not caller.in_person else origin


def check_origin(caller: Principal, existing: Item, item: Item, *, is_edit: bool) -> None:
    """Refuses untrusted text over a person's, and a better label from anyone but a person.

    What isn't an edit, such as a new post under a blackboard's key, may bring its own label.
    """
    same_text = item.content == existing.content and (
        bool(item.content) or item.fields == existing.fields
    )
    if not existing.origin.is_untrusted:
        only_relabelled = caller.in_person and same_text and item.fields == existing.fields
        if item.origin.is_untrusted and _is_a_persons(existing) and not only_relabelled:
            raise Forbidden(
                f"{item.origin} text can't replace what a person wrote; store it apart",
                reason="UNTRUSTED_ORIGIN",
            )
    elif (
        not caller.in_person
        and (is_edit or same_text)
        and item.origin.least_with(existing.origin) is not item.origin
    ):
        raise Forbidden(
            f"only a user in person gives {existing.origin} text a more trusted origin",
            reason="UNTRUSTED_ORIGIN",
        )


def _is_a_persons(item: Item) -> bool:
    return item.origin is Origin.USER_INPUT or any(
        each.in_person for each in (*item.writers, item.editor)
    )
