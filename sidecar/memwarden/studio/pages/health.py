"""Memory Health: what could be merged or cleared, and applying it."""

import contextlib

from memwarden.client import Conflict, Health, MemwardenError, NotFound, Recommendation
from memwarden.studio.pages.forms import Chosen, chosen, picks
from memwarden.studio.request import Answer, PageRequest, Redirect, Routes, View

_MOST = 200


def recommendations(visit: PageRequest) -> Answer:
    choice = chosen(visit)
    try:
        health = _checked(visit, choice)
    except MemwardenError as error:
        return View("health/list.html", {"choice": choice, "health": None}, error)
    values = {"choice": choice, "health": health, "paged": visit.sliced(health.recommendations)}
    return View("health/list.html", values)


def compare(visit: PageRequest, problem: MemwardenError | None = None) -> Answer:
    choice = chosen(visit)
    advised, memory = _recommendation(visit, choice), choice.memory.id
    items, effect = [], None
    for subject in advised.items:
        with contextlib.suppress(NotFound):
            items.append(visit.client.get(subject.id, memory=memory, execution_id=choice.run).item)
    if not advised.obstacle:
        try:
            effect = visit.client.apply_recommendation(
                advised,
                picks=picks(visit).values(),
                preview=True,
                memory=memory,
                execution_id=choice.run,
            )
        except MemwardenError as error:
            problem = problem or error
    values = {"choice": choice, "advised": advised, "items": items, "effect": effect}
    return View("health/compare.html", values | {"back": _listing(visit)}, problem)


def apply(visit: PageRequest) -> Answer:
    choice = chosen(visit)
    advised = _recommendation(visit, choice)
    try:
        visit.client.apply_recommendation(
            advised, picks=picks(visit).values(), memory=choice.memory.id, execution_id=choice.run
        )
    except MemwardenError as error:
        return compare(visit, error)
    return Redirect(_listing(visit), "Applied.")


def _listing(visit: PageRequest) -> str:
    return visit.url("health", **{**visit.query, **dict.fromkeys(["id", *picks(visit)])})


def _checked(visit: PageRequest, choice: Chosen) -> Health:
    return visit.within_limit(
        _MOST, lambda limit: visit.client.check_health(limit=limit, **choice.narrowing)
    )


def _recommendation(visit: PageRequest, choice: Chosen) -> Recommendation:
    """Its id covers its items' versions, so one that is found is still as it was shown."""
    for each in _checked(visit, choice).recommendations:
        if each.id == visit.get("id"):
            return each
    raise Conflict("that is no longer recommended; Health lists what is")


ROUTES: Routes = {
    "GET health": recommendations,
    "GET health/compare": compare,
    "POST health/compare": apply,
}
