"""A repository's commits, what each changed, and undoing one."""

from itertools import islice

from memwarden.client import Commit, MemwardenError
from memwarden.client.errors import invalid
from memwarden.studio.pages.knowledge_edits import outcome
from memwarden.studio.pages.knowledge_files import (
    LINES,
    OWNED,
    FileLocation,
    browsed,
    named,
    page,
    patches,
)
from memwarden.studio.request import PAGE_SIZE, Answer, Pager, PageRequest, Redirect, Routes, View

_SOUGHT_AMONG = 100  # commits


def history(page_request: PageRequest) -> View:
    place = browsed(page_request)
    if not place.tier:
        caller = page_request.caller
        place = FileLocation(place.path, "worker" if caller.agent else "org", caller.agent)
    if place.tier in OWNED and not place.owner:
        return page(page_request, "history", place=place, commits=None)
    try:
        log = page_request.within_limit(
            PAGE_SIZE,
            lambda size: page_request.client.list_commits(
                **place.query, page_size=size, page_token=page_request.get("page")
            ),
        )
    except MemwardenError as error:
        return page(page_request, "history", place=place, commits=None, problem=error)
    commits = page_request.paged(log.commits, log.next_page_token)
    return page(page_request, "history", place=place, commits=commits)


def commit(page_request: PageRequest) -> View:
    return _changes(page_request, "commit")


def compare(page_request: PageRequest) -> View:
    return _changes(page_request, "compare")


def ask_revert(page_request: PageRequest) -> View:
    return _changes(page_request, "revert")


def revert(page_request: PageRequest) -> Answer:
    """It needs no expected revision: the sidecar refuses if one of the files has changed since."""
    place, revision = named(page_request), _revision(page_request)
    try:
        done = page_request.client.revert_commit(
            revision, **place.query, message=page_request.get("message")
        )
    except MemwardenError as error:
        return _changes(page_request, "revert", error)
    notice = outcome(done, f"Reverted {revision[:7]} in {place}.")
    return Redirect(page_request.url("knowledge/history", **place.query), notice)


def _changes(page_request: PageRequest, name: str, problem: MemwardenError | None = None) -> View:
    place, revision, start = (
        named(page_request),
        _revision(page_request),
        page_request.number("line") or 0,
    )
    if name == "compare":
        diffs = page_request.client.diff_files(**place.query, from_revision=revision)
    else:
        diffs = page_request.client.diff_files(**place.query, to_revision=revision)
    shown = patches(diffs, start)
    first, later = page_request.here(line=None) * bool(start), page_request.here(line=start + LINES)
    return page(
        page_request,
        name,
        place=place,
        revision=revision,
        commit=None if name == "compare" else _commit(page_request, place, revision),
        patches=shown,
        paged=Pager((), first, later * shown.has_more),
        changed_since=problem and problem.reason == "CHANGED_SINCE",
        problem=problem,
    )


def _revision(page_request: PageRequest) -> str:
    if not (revision := page_request.get("revision")):
        raise invalid("revision", "is needed")
    return revision


def _commit(page_request: PageRequest, place: FileLocation, revision: str) -> Commit | None:
    """Only a listing has its message, so a link from the history says which page that was."""
    commits = page_request.client.list_all_commits(
        **place.query, page_token=page_request.get("page")
    )
    near = islice(commits, _SOUGHT_AMONG)
    return next((each for each in near if each.revision.startswith(revision.lower())), None)


ROUTES: Routes = {
    "GET knowledge/history": history,
    "GET knowledge/commit": commit,
    "GET knowledge/compare": compare,
    "GET knowledge/revert": ask_revert,
    "POST knowledge/revert": revert,
}
