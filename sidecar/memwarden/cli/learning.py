"""The commands of the learning loop: `publish`, `promote`, `confirm` and `health`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from memwarden.cli import terminal
from memwarden.cli.connection import connected
from memwarden.cli.items import Address, AsJson, Memory, Owners, Tiers, Timeout

if TYPE_CHECKING:
    from memwarden.client import Effect, Health, Recommendation


Id = Annotated[str, Argument(help="The item's id.", show_default=False)]
Preview = Annotated[bool, Option("--preview", help="Show the result, and change nothing.")]
IfVersion = Annotated[int | None, Option(help="Only if the item is at this version.")]
Picks = Annotated[
    list[str] | None,
    Option("--pick", metavar="ID", help="A value for the result, where the items disagree."),
]


def publish(
    id: Id,
    team: Annotated[str | None, Option(help="Which team, if you are in several.")] = None,
    keep: Annotated[bool, Option("--keep", help="Leave your own item where it is.")] = False,
    preview: Preview = False,
    if_version: IfVersion = None,
    memory: Memory = None,
    address: Address = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Move your personal item to your team."""
    with connected(address, memory, timeout) as client:
        from memwarden.cli.item_output import print_effect

        effect = client.publish(id, team=team, keep=keep, preview=preview, if_version=if_version)
    print_effect(effect, preview=preview, in_json=as_json)


def promote(
    id: Id,
    as_is: Annotated[
        bool, Option("--as-is", help="If it forms no card, promote it as a plain fact.")
    ] = False,
    discard: Annotated[bool, Option("--discard", help="If it forms no card, delete it.")] = False,
    into: Annotated[
        str | None, Option(metavar="ID", help="Merge it into this card of the org's.")
    ] = None,
    picks: Picks = None,
    preview: Preview = False,
    if_version: IfVersion = None,
    memory: Memory = None,
    address: Address = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Make a team's item a card for the whole org."""
    if as_is and discard:
        terminal.misused("give --as-is or --discard, not both")
    with connected(address, memory, timeout) as client:
        from memwarden.cli.item_output import print_effect
        from memwarden.client import FailedPrecondition

        step = partial(
            client.promote,
            id,
            fallback="as_is" if as_is else "discard" if discard else None,
            merge_into=into,
            if_version=if_version,
        )
        try:
            effect = _with_picks(step, picks, preview=preview, as_json=as_json)
        except FailedPrecondition as refusal:
            if refusal.reason != "NOT_A_CARD" or as_is or discard:
                raise
            raise FailedPrecondition(
                "the item forms no card, which takes a problem followed by steps, so it was kept; "
                "add --as-is to promote it as a plain fact, or --discard to delete it"
            ) from None
    print_effect(effect, preview=preview, in_json=as_json)
    if effect.item and effect.resolution and effect.resolution.outcome == "review":
        how = "add --into ID" if preview else "see `memwarden health`"
        terminal.note(f"To merge it with a card that may be the same, {how}.")


def confirm(
    id: Id,
    failed: Annotated[bool, Option("--failed", help="The steps didn't work.")] = False,
    note: Annotated[
        str | None, Option(help="Joins the card's verification, or with --failed its cautions.")
    ] = None,
    if_version: IfVersion = None,
    memory: Memory = None,
    address: Address = None,
    timeout: Timeout = 30,
    as_json: AsJson = False,
) -> None:
    """Report that you ran a card's steps, which makes it verified."""
    with connected(address, memory, timeout) as client:
        from memwarden.cli import item_output

        stored = client.confirm_card(id, succeeded=not failed, note=note, if_version=if_version)
    item_output.emit(stored, item_output.stored, as_json)


def health(
    apply: Annotated[
        str | None, Option(metavar="ID", help="Carry out this recommendation.")
    ] = None,
    picks: Picks = None,
    preview: Preview = False,
    limit: Annotated[
        int | None, Option("--limit", "-n", help="How many recommendations. Default: 50.")
    ] = None,
    tiers: Tiers = None,
    owners: Owners = None,
    memory: Memory = None,
    address: Address = None,
    timeout: Timeout = 120,
    as_json: AsJson = False,
) -> None:
    """Recommend cards to merge or make, and leftovers to clear."""
    if preview and apply is None:
        terminal.misused("--preview goes with --apply; without that, nothing is changed anyway")
    if picks and apply is None:
        terminal.misused("--pick goes with --apply")
    narrowing: dict[str, Any] = {"tiers": tiers or (), "owners": owners or ()}
    with connected(address, memory, timeout) as client:
        from memwarden.cli import item_output
        from memwarden.cli.item_output import print_effect, print_health

        report = client.check_health(limit=limit, **narrowing)
        if apply is None:
            item_output.emit(report, print_health, as_json)
            return
        step = partial(client.apply_recommendation, _named(report, apply))
        effect = _with_picks(step, picks, preview=preview, as_json=as_json)
    print_effect(effect, preview=preview, in_json=as_json)


def _with_picks(
    step: Callable[..., "Effect"], picks: list[str] | None, *, preview: bool, as_json: bool
) -> "Effect":
    """A step that is refused for want of picks shows what there is to pick."""
    from memwarden.cli.item_output import print_effect
    from memwarden.client import FailedPrecondition

    try:
        return step(picks=picks or (), preview=preview)
    except FailedPrecondition as refusal:
        if refusal.reason != "NEEDS_PICKS":
            raise
    print_effect(step(picks=picks or (), preview=True), preview=True, in_json=as_json)
    terminal.note("error: nothing was changed, as the items disagree and a pick is missing")
    raise Exit(terminal.REFUSED)


def _named(report: "Health", id: str) -> "Recommendation":
    """An id covers its items' versions, so one that is found is what its reader saw."""
    from memwarden.client import NotFound

    for each in report.recommendations:
        if each.id == id:
            return each
    raise NotFound(
        "no such recommendation: its items have changed, or it was listed with another "
        "--memory, --tier, --owner or --limit; run `memwarden health` again"
    )
