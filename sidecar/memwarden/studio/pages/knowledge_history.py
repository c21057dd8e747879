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


def history(visit: PageRequest) -> View:
    place = browsed(visit)
    if not place.tier:
        caller = visit.caller
        place = FileLocation(place.path, "worker" if caller.agent else "org", caller.agent)
    if place.tier in OWNED and not place.owner:
        return page(visit, "history", place=place, commits=None)
    try:
        log = visit.within_limit(
            PAGE_SIZE,
            lambda size: visit.client.list_commits(
                **place.query, page_size=size, page_token=visit.get("page")
            ),
        )
    except MemwardenError as error:
        return page(visit, "history", place=place, commits=None, problem=error)
    commits = visit.paged(log.commits, log.next_page_token)
    return page(visit, "history", place=place, commits=commits)


def commit(visit: PageRequest) -> View:
    return _changes(visit, "commit")


def compare(visit: PageRequest) -> View:
    return _changes(visit, "compare")


def ask_revert(visit: PageRequest) -> View:
    return _changes(visit, "revert")


def revert(visit: PageRequest) -> Answer:
    """It needs no expected revision: the sidecar refuses if one of the files has changed since."""
    place, revision = named(visit), _revision(visit)
    try:
        done = visit.client.revert_commit(revision, **place.query, message=visit.get("message"))
    except MemwardenError as error:
        return _changes(visit, "revert", error)
    notice = outcome(done, f"Reverted {revision[:7]} in {place}.")
    return Redirect(visit.url("knowledge/history", **place.query), notice)


def _changes(visit: PageRequest, name: str, problem: MemwardenError | None = None) -> View:
    place, revision, start = named(visit), _revision(visit), visit.number("line") or 0
    if name == "compare":
        diffs = visit.client.diff_files(**place.query, from_revision=revision)
    else:
        diffs = visit.client.diff_files(**place.query, to_revision=revision)
    shown = patches(diffs, start)
    first, later = visit.here(line=None) * bool(start), visit.here(line=start + LINES)
    return page(
        visit,
        name,
        place=place,
        revision=revision,
        commit=None if name == "compare" else _commit(visit, place, revision),
        patches=shown,
        paged=Pager((), first, later * shown.has_more),
        changed_since=problem and problem.reason == "CHANGED_SINCE",
        problem=problem,
    )


def _revision(visit: PageRequest) -> str:
    if not (revision := visit.get("revision")):
        raise invalid("revision", "is needed")
    return revision


def _commit(visit: PageRequest, place: FileLocation, revision: str) -> Commit | None:
    """Only a listing has its message, so a link from the history says which page that was."""
    commits = visit.client.list_all_commits(**place.query, page_token=visit.get("page"))
    near = islice(commits, _SOUGHT_AMONG)
    return next((each for each in near if each.revision.startswith(revision.lower())), None)


ROUTES: Routes = {
    "GET knowledge/history": history,
    "GET knowledge/commit": commit,
    "GET knowledge/compare": compare,
    "GET knowledge/revert": ask_revert,
    "POST knowledge/revert": revert,
}
