"""What the commands of the learning loop print."""

from memwarden.cli import item_output
from memwarden.cli.item_output import scope
from memwarden.cli.terminal import counted, line, note
from memwarden.client import Effect, Health, Recommendation
from memwarden.client.learning_model import Disagreement

_DONE = {"created": "Created", "merged": "Merged into", "replaced": "Replaced"}
_WOULD = {"created": "Would create", "merged": "Would merge into", "replaced": "Would replace"}
_ADVICE = {
    "merge": "merge these cards into one, in {}",
    "review": "review these cards; applying merges them, in {}",
    "make_card": "make a card of these notes, in {}",
    "clear_sources": "delete what the first card has absorbed",
}


def effect(result: Effect, *, preview: bool, as_json: bool) -> None:
    if as_json:
        item_output.as_json(result)
        return
    if result.action == "needs_picks":
        for disagreement in result.disagreements:
            _disagreement(disagreement)
        note(
            "Add --pick ID once for each of these. Policies will judge all the text by your picks."
        )
        return
    if result.already_done:
        print("An earlier call did this, and this one changed nothing.")
    item = result.item
    # Of an item that a read wouldn't show, only the id comes back.
    shown = item if item and (item.content or item.fields) else None
    if verb := (_WOULD if preview else _DONE).get(result.action):
        if shown:
            print(line(f"{verb} {'a card' if shown.card else 'an item'} in {scope(shown)}."))
        else:
            print(line(f"{verb} an item that you can't read. {item.id if item else ''}".rstrip()))
    for each in result.deleted_ids:
        print(line(f"{'Would delete' if preview else 'Deleted'} {each}."))
    if shown:
        print()
        item_output.in_full(shown, result.decision)
    item_output.resolution(result.resolution)


def _disagreement(disagreement: Disagreement) -> None:
    print(line(f"The items disagree in {disagreement.name}:"))
    for each in disagreement.options:
        name, holders = each.id or "(ruled out)", " ".join(each.item_ids)
        print(line(f"  {name:12}  {disagreement.describe(each)}  {holders}".rstrip()))


def health(report: Health) -> None:
    for each in report.recommendations:
        _recommendation(each)
    cards, notes = counted(report.cards_examined, "card"), counted(report.notes_examined, "note")
    found = counted(len(report.recommendations), "recommendation")
    print(f"Examined {cards} and {notes}: {found if report.recommendations else 'all is tidy'}.")
    if any(not each.obstacle for each in report.recommendations):
        note("To carry one out, add --apply ID; to see its result first, --preview too.")
    if report.more:
        note("There are more: raise --limit, or apply these first.")
    if report.truncated:
        note("Only the newest items were examined: narrow --tier or --owner to see the rest.")


def _recommendation(advised: Recommendation) -> None:
    advice = _ADVICE.get(advised.kind, advised.kind).format(scope(advised))
    print(line(f"{advised.id}  {advised.score:.2f}  {advice}"))
    for each in advised.items:
        print(line(f"  {each.id}  {scope(each)}  {each.title}"))
    item_output.signals(advised.signals)
    if advised.obstacle:
        print(line(f"  You can't apply it: {advised.obstacle}."))
    print()
