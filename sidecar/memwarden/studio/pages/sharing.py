"""Publish and promote, each after a preview."""

from collections.abc import Callable
from typing import get_args

from memwarden.client import Conflict, Effect, Item, MemwardenError, NotFound
from memwarden.client.learning import Fallback
from memwarden.studio.pages.forms import chosen, picks
from memwarden.studio.pages.memory import opened, place
from memwarden.studio.request import PAGE_SIZE, Answer, PageRequest, Redirect, Routes, View

_DONE = {
    "created": "{}.",
    "merged": "{}, and merged into the card that was there.",
    "replaced": "{}, in place of its earlier copy.",
    "deleted": "It was discarded.",
}

_Step = Callable[[PageRequest, bool], Effect]
"""It's told whether to preview."""


def candidates(visit: PageRequest) -> Answer:
    choice, is_promoting = chosen(visit), visit.get("step") == "promote"
    values = {"choice": choice, "is_promoting": is_promoting, "paged": None}
    if not {"team", "org" if is_promoting else "personal"} <= set(choice.memory.tiers):
        return View("sharing/candidates.html", values)
    try:
        page = visit.within_limit(
            PAGE_SIZE,
            lambda size: visit.client.list(
                memory=choice.memory.id,
                tiers="team" if is_promoting else "personal",
                owners=choice.owners or _teams(visit) if is_promoting else (),
                page_size=size,
                page_token=visit.get("page") or None,
            ),
        )
    except MemwardenError as error:
        return View("sharing/candidates.html", values, error)
    paged = visit.paged(page.items, page.next_page_token)
    return View("sharing/candidates.html", values | {"paged": paged})


def _teams(visit: PageRequest) -> list[str]:
    """A team's admin reaches it only by naming it, unless they are a member."""
    prefix, caller = "team-admin:", visit.caller
    led = [role.removeprefix(prefix) for role in caller.roles if role.startswith(prefix)]
    return sorted({*caller.teams, *led}) if led else []


def _publish(visit: PageRequest, preview: bool) -> Effect:
    return visit.client.publish(
        visit.get("id"),
        team=visit.get("team") or next(iter(visit.caller.teams), None),
        keep=bool(visit.get("keep")),
        preview=preview,
        if_version=None if preview else visit.number("version"),
        memory=visit.get("memory") or None,
    )


def _promote(visit: PageRequest, preview: bool) -> Effect:
    return visit.client.promote(
        visit.get("id"),
        fallback=visit.choice("fallback", get_args(Fallback)),
        merge_into=visit.get("into") or None,
        picks=picks(visit).values(),
        preview=preview,
        if_version=None if preview else visit.number("version"),
        memory=visit.get("memory") or None,
    )


def _preview(
    visit: PageRequest, step: _Step, name: str, problem: MemwardenError | None = None
) -> Answer:
    source, effect, target = opened(visit).item, None, None
    try:
        effect = step(visit, True)
        target = _target(visit, effect)
    except MemwardenError as error:
        problem = problem or error
    values: dict[str, object] = {
        "source": source,
        "effect": effect,
        "target": target,
        "place": place(visit),
        "picks": picks(visit),
    }
    if problem and problem.reason == "NOT_A_CARD":  # a choice to make, not a failure
        return View(f"sharing/{name}.html", values | {"is_no_card": True})
    values |= {"is_no_card": bool(visit.get("fallback")), "landing": _landing(effect, target)}
    return View(f"sharing/{name}.html", values, problem)


def _target(visit: PageRequest, effect: Effect) -> Item | None:
    """What it merges into or replaces, as that is now."""
    into = effect.item.id if effect.item else ""
    if effect.action == "needs_picks":
        into = visit.get("into")
    if not into:
        return None
    try:
        return visit.client.get(into, memory=visit.get("memory") or None).item
    except NotFound:
        return None


def _landing(effect: Effect | None, target: Item | None) -> str:
    """Equal for two previews that land on the same version of the same item, or on none."""
    return f"{effect.action} {target.id} {target.version}" if effect and target else "new"


def _confirm(visit: PageRequest, step: _Step, name: str, done: str) -> Answer:
    try:
        # The sidecar checks the source's version. What it lands on is checked here.
        again = step(visit, True)
        if not again.already_done and _landing(again, _target(visit, again)) != visit.get(
            "landing"
        ):
            raise Conflict("what it would merge into has changed; this is the new preview")
        effect = step(visit, False)
    except MemwardenError as error:
        return _preview(visit, step, name, error)
    return arrived(visit, effect, done)


def arrived(visit: PageRequest, effect: Effect, done: str) -> Redirect:
    """To the item that a step saved, if it can be shown."""
    memory, item = visit.get("memory"), effect.item
    notice = "That had been done already." if effect.already_done else _DONE[effect.action]
    is_shown = item and item.version
    where = visit.url("memory/item", memory=memory, id=item.id) if item and is_shown else ""
    return Redirect(where or visit.url("sharing", memory=memory), notice.format(done))


ROUTES: Routes = {
    "GET sharing": candidates,
    "GET sharing/publish": lambda visit: _preview(visit, _publish, "publish"),
    "POST sharing/publish": lambda visit: _confirm(visit, _publish, "publish", "Published"),
    "GET sharing/promote": lambda visit: _preview(visit, _promote, "promote"),
    "POST sharing/promote": lambda visit: _confirm(visit, _promote, "promote", "Promoted"),
}
