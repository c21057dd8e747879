"""Memory Health: what could be merged or cleared, and applying it."""

import contextlib

from memwarden.client import Conflict, Health, MemwardenError, NotFound, Recommendation
from memwarden.studio.pages.forms import Chosen, chosen, picks
from memwarden.studio.request import Answer, PageRequest, Redirect, Routes, View

_MOST = 200


def recommendations(page_request: PageRequest) -> Answer:
    choice = chosen(page_request)
    try:
        health = _checked(page_request, choice)
    except MemwardenError as error:
        return View("health/list.html", {"choice": choice, "health": None}, error)
    values = {
        "choice": choice,
        "health": health,
        "paged": page_request.sliced(health.recommendations),
    }
    return View("health/list.html", values)


def compare(page_request: PageRequest, problem: MemwardenError | None = None) -> Answer:
    choice = chosen(page_request)
    advised, memory = _recommendation(page_request, choice), choice.memory.id
    items, effect = [], None
    for subject in advised.items:
        with contextlib.suppress(NotFound):
            items.append(
                page_request.client.get(subject.id, memory=memory, execution_id=choice.run).item
            )
    if not advised.obstacle:
        try:
            effect = page_request.client.apply_recommendation(
                advised,
                picks=picks(page_request).values(),
                preview=True,
                memory=memory,
                execution_id=choice.run,
            )
        except MemwardenError as error:
            problem = problem or error
    values = {"choice": choice, "advised": advised, "items": items, "effect": effect}
    return View("health/compare.html", values | {"back": _listing(page_request)}, problem)


def apply(page_request: PageRequest) -> Answer:
    choice = chosen(page_request)
    advised = _recommendation(page_request, choice)
    try:
        page_request.client.apply_recommendation(
            advised,
            picks=picks(page_request).values(),
            memory=choice.memory.id,
            execution_id=choice.run,
        )
    except MemwardenError as error:
        return compare(page_request, error)
    return Redirect(_listing(page_request), "Applied.")


def _listing(page_request: PageRequest) -> str:
    return page_request.url(
        "health", **{**page_request.query, **dict.fromkeys(["id", *picks(page_request)])}
    )


def _checked(page_request: PageRequest, choice: Chosen) -> Health:
    return page_request.within_limit(
        _MOST, lambda limit: page_request.client.check_health(limit=limit, **choice.narrowing)
    )


def _recommendation(page_request: PageRequest, choice: Chosen) -> Recommendation:
    """Its id covers its items' versions, so one that is found is still as it was shown."""
    for each in _checked(page_request, choice).recommendations:
        if each.id == page_request.get("id"):
            return each
    raise Conflict("that is no longer recommended; Health lists what is")


ROUTES: Routes = {
    "GET health": recommendations,
    "GET health/compare": compare,
    "POST health/compare": apply,
}
