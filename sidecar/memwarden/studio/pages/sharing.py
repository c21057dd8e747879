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


def candidates(page_request: PageRequest) -> Answer:
    choice, is_promoting = chosen(page_request), page_request.get("step") == "promote"
    values = {"choice": choice, "is_promoting": is_promoting, "paged": None}
    if not {"team", "org" if is_promoting else "personal"} <= set(choice.memory.tiers):
        return View("sharing/candidates.html", values)
    try:
        page = page_request.within_limit(
            PAGE_SIZE,
            lambda size: page_request.client.list(
                memory=choice.memory.id,
                tiers="team" if is_promoting else "personal",
                owners=choice.owners or _teams(page_request) if is_promoting else (),
                page_size=size,
                page_token=page_request.get("page") or None,
            ),
        )
    except MemwardenError as error:
        return View("sharing/candidates.html", values, error)
    paged = page_request.paged(page.items, page.next_page_token)
    return View("sharing/candidates.html", values | {"paged": paged})


def _teams(page_request: PageRequest) -> list[str]:
    """A team's admin reaches it only by naming it, unless they are a member."""
    prefix, caller = "team-admin:", page_request.caller
    led = [role.removeprefix(prefix) for role in caller.roles if role.startswith(prefix)]
    return sorted({*caller.teams, *led}) if led else []


def _publish(page_request: PageRequest, preview: bool) -> Effect:
    return page_request.client.publish(
        page_request.get("id"),
        team=page_request.get("team") or next(iter(page_request.caller.teams), None),
        keep=bool(page_request.get("keep")),
        preview=preview,
        if_version=None if preview else page_request.number("version"),
        memory=page_request.get("memory") or None,
    )


def _promote(page_request: PageRequest, preview: bool) -> Effect:
    return page_request.client.promote(
        page_request.get("id"),
        fallback=page_request.choice("fallback", get_args(Fallback)),
        merge_into=page_request.get("into") or None,
        picks=picks(page_request).values(),
        preview=preview,
        if_version=None if preview else page_request.number("version"),
        memory=page_request.get("memory") or None,
    )


def _preview(
    page_request: PageRequest, step: _Step, name: str, problem: MemwardenError | None = None
) -> Answer:
    source, effect, target = opened(page_request).item, None, None
    try:
        effect = step(page_request, True)
        target = _target(page_request, effect)
    except MemwardenError as error:
        problem = problem or error
    values: dict[str, object] = {
        "source": source,
        "effect": effect,
        "target": target,
        "place": place(page_request),
        "picks": picks(page_request),
    }
    if problem and problem.reason == "NOT_A_CARD":  # a choice to make, not a failure
        return View(f"sharing/{name}.html", values | {"is_no_card": True})
    values |= {
        "is_no_card": bool(page_request.get("fallback")),
        "landing": _landing(effect, target),
    }
    return View(f"sharing/{name}.html", values, problem)


def _target(page_request: PageRequest, effect: Effect) -> Item | None:
    """What it merges into or replaces, as that is now."""
    into = effect.item.id if effect.item else ""
    if effect.action == "needs_picks":
        into = page_request.get("into")
    if not into:
        return None
    try:
        return page_request.client.get(into, memory=page_request.get("memory") or None).item
    except NotFound:
        return None


def _landing(effect: Effect | None, target: Item | None) -> str:
    """Equal for two previews that land on the same version of the same item, or on none."""
    return f"{effect.action} {target.id} {target.version}" if effect and target else "new"


def _confirm(page_request: PageRequest, step: _Step, name: str, done: str) -> Answer:
    try:
        # The sidecar checks the source's version. What it lands on is checked here.
        again = step(page_request, True)
        if not again.already_done and _landing(
            again, _target(page_request, again)
        ) != page_request.get("landing"):
            raise Conflict("what it would merge into has changed; this is the new preview")
        effect = step(page_request, False)
    except MemwardenError as error:
        return _preview(page_request, step, name, error)
    return arrived(page_request, effect, done)


def arrived(page_request: PageRequest, effect: Effect, done: str) -> Redirect:
    """To the item that a step saved, if it can be shown."""
    memory, item = page_request.get("memory"), effect.item
    notice = "That had been done already." if effect.already_done else _DONE[effect.action]
    is_shown = item and item.version
    where = page_request.url("memory/item", memory=memory, id=item.id) if item and is_shown else ""
    return Redirect(where or page_request.url("sharing", memory=memory), notice.format(done))


ROUTES: Routes = {
    "GET sharing": candidates,
    "GET sharing/publish": lambda page_request: _preview(page_request, _publish, "publish"),
    "POST sharing/publish": lambda page_request: _confirm(
        page_request, _publish, "publish", "Published"
    ),
    "GET sharing/promote": lambda page_request: _preview(page_request, _promote, "promote"),
    "POST sharing/promote": lambda page_request: _confirm(
        page_request, _promote, "promote", "Promoted"
    ),
}
