"""Memory Health: what could be merged or cleared, and applying it."""

import contextlib

from memwarden.client import Conflict, Health, MemwardenError, NotFound, Recommendation
from memwarden.studio.pages.forms import MemoryChoice, chosen, picks
from memwarden.studio.request import Answer, PageRequest, Redirect, Routes, View

_MOST = 200


def recommendations(request: PageRequest) -> Answer:
    choice = chosen(request)
    try:
        health = _checked(request, choice)
    except MemwardenError as error:
        return View("health/list.html", {"choice": choice, "health": None}, error)
    values = {"choice": choice, "health": health, "paged": request.sliced(health.recommendations)}
    return View("health/list.html", values)


def compare(request: PageRequest, problem: MemwardenError | None = None) -> Answer:
    choice = chosen(request)
    advised, memory = _recommendation(request, choice), choice.memory.id
    items, effect = [], None
    for subject in advised.items:
        with contextlib.suppress(NotFound):
            items.append(
                request.client.get(subject.id, memory=memory, execution_id=choice.run).item
            )
    if not advised.obstacle:
        try:
            effect = request.client.apply_recommendation(
                advised,
                picks=picks(request).values(),
                preview=True,
                memory=memory,
                execution_id=choice.run,
            )
        except MemwardenError as error:
            problem = problem or error
    values = {"choice": choice, "advised": advised, "items": items, "effect": effect}
    return View("health/compare.html", values | {"back": _listing(request)}, problem)


def apply(request: PageRequest) -> Answer:
    choice = chosen(request)
    advised = _recommendation(request, choice)
    try:
        request.client.apply_recommendation(
            advised, picks=picks(request).values(), memory=choice.memory.id, execution_id=choice.run
        )
    except MemwardenError as error:
        return compare(request, error)
    return Redirect(_listing(request), "Applied.")


def _listing(request: PageRequest) -> str:
    return request.url("health", **{**request.query, **dict.fromkeys(["id", *picks(request)])})


def _checked(request: PageRequest, choice: MemoryChoice) -> Health:
    return request.within_limit(
        _MOST, lambda limit: request.client.check_health(limit=limit, **choice.narrowing)
    )


def _recommendation(request: PageRequest, choice: MemoryChoice) -> Recommendation:
    """Its id covers its items' versions, so one that is found is still as it was shown."""
    for each in _checked(request, choice).recommendations:
        if each.id == request.get("id"):
            return each
    raise Conflict("that is no longer recommended; Health lists what is")


ROUTES: Routes = {
    "GET health": recommendations,
    "GET health/compare": compare,
    "POST health/compare": apply,
}
