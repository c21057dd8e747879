"""Adds, edits and deletes a file, and never over something that its user hasn't seen."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from uuid import uuid4

from memwarden.client import (
    Conflict,
    FailedPrecondition,
    FoundFile,
    MemwardenError,
    NotFound,
    Written,
)
from memwarden.studio.pages.knowledge_files import (
    TIERS,
    FileLocation,
    Patches,
    TextEncoding,
    asked,
    body_of,
    fingerprint,
    front_matter,
    is_markdown,
    layers,
    named,
    page,
    patches,
    read_if_any,
)
from memwarden.studio.rendering import revealed
from memwarden.studio.request import Answer, PageRequest, Redirect, Routes, View

_ATTEMPTS = 4
_OBSTACLES = {
    "masked": "a policy masks part of this file for you, and saving would replace the real text",
    "binary": "this file isn't text",
    "mixed": "this file mixes line endings, and a browser would change them",
}


@dataclass(frozen=True, slots=True)
class Form:
    text: str = ""
    executable: bool = False
    base: str = ""
    """The fingerprint of the file that it replaces."""
    seen: str = ""
    """The revision at which that was read."""
    spelling: str = ""
    """To tell the user of."""
    is_overtaken: bool = False
    """It replaces a change that came after it was opened."""


def new(page_request: PageRequest) -> View:
    """Empty, or as a copy of another tier's file."""
    if not (source := _source(page_request)):
        return _editor(page_request, "new", Form())
    found = page_request.client.read_file(**source.query)
    form = Form(body_of(found).text or "", found.file.executable, spelling=str(_spelling(found)))
    return _editor(page_request, "new", form, source=source)


def edit(page_request: PageRequest) -> Answer:
    """With a `revision`, it starts from the text of that one.

    Back loads it anew and refills the old draft, so its URL says what that was a draft of.
    """
    place, revision = named(page_request), page_request.get("revision")
    source = page_request.client.read_file(**place.query, revision=revision)
    present = read_if_any(page_request, place) if revision else source
    spelling = _spelling(present, source)
    text = body_of(source).text or ""
    form = Form(
        text, source.file.executable, fingerprint(present), source.file.revision, str(spelling)
    )
    if not page_request.get("seen"):
        return Redirect(page_request.here(base=form.base, seen=form.seen))
    if page_request.get("base") != form.base:
        head = present.file.revision if present else ""
        return _overtaken(
            page_request, place, replace(form, seen=page_request.get("seen")), head, present
        )
    return _editor(page_request, "edit", form)


def save(page_request: PageRequest) -> Answer:
    place, form = named(page_request), _sent(page_request)
    if page_request.get("instead") == "copy":
        return _editor(page_request, "new", form, source=place)
    if page_request.get("instead"):
        return _editor(page_request, "edit", form)

    def attempt() -> Written | View:
        head, present = _present(page_request, place)
        spelling = _spelling(present)
        if fingerprint(present) != form.base:
            return _overtaken(page_request, place, form, head, present)
        if not present and (revision := page_request.get("revision")):
            spelling = _spelling(page_request.client.read_file(**place.query, revision=revision))
        return _write(page_request, place, form, spelling, head)

    try:
        return _saved(page_request, place, _retried(attempt))
    except MemwardenError as error:
        return _editor(page_request, "edit", form, problem=error)


def create(page_request: PageRequest) -> Answer:
    form, source = _sent(page_request), _source(page_request)
    if page_request.get("instead"):
        return _editor(page_request, "new", form, source=source)

    def attempt() -> Written | View:
        place = named(page_request)
        head, present = _present(page_request, place)
        if present:
            problem = FailedPrecondition("that tier has a file at this path already")
            return _editor(page_request, "new", form, source=source, taken=place, problem=problem)
        original = source and read_if_any(page_request, source)
        spelling = body_of(original).spelling if original else TextEncoding()
        return _write(page_request, place, form, spelling, head)

    try:
        return _saved(page_request, named(page_request), _retried(attempt))
    except MemwardenError as error:
        return _editor(page_request, "new", form, source=source, problem=error)


def ask_delete(page_request: PageRequest, problem: MemwardenError | None = None) -> View:
    place = named(page_request)
    found = page_request.client.read_file(**place.query)
    form = Form(base=fingerprint(found), seen=found.file.revision)
    is_overtaken = problem and form.base != page_request.get("base")
    theirs = (
        _changes(page_request, place, page_request.get("seen"), form.seen) if is_overtaken else None
    )
    among = layers(page_request, place)
    return page(
        page_request, "delete", place=place, form=form, theirs=theirs, layers=among, problem=problem
    )


def delete(page_request: PageRequest) -> Answer:
    place = named(page_request)

    def attempt() -> Written | View:
        present = page_request.client.read_file(**place.query)
        if fingerprint(present) != page_request.get("base"):
            raise Conflict("someone has changed this file")
        return page_request.client.delete_file(
            **place.query,
            message=page_request.get("message"),
            expected_revision=present.file.revision,
        )

    try:
        _retried(attempt)
    except MemwardenError as error:
        return ask_delete(page_request, error)
    notice = f"Deleted from {place}. To bring it back, revert the newest commit."
    return Redirect(page_request.url("knowledge/history", **place.query), notice)


def outcome(written: Written, done: str) -> str:
    said = (f"{each.source}: {each.message or each.code}" for each in written.decision.reasons)
    changed = f" The text was changed on its way in ({'; '.join(said)})."
    done = done if written.changed_paths else "Nothing changed, so no commit was made."
    return done + changed * (written.decision.verdict == "modify")


def _sent(page_request: PageRequest) -> Form:
    text, base, seen, spelling = map(page_request.get, ("text", "base", "seen", "spelling"))
    return Form(
        text,
        bool(page_request.get("executable")),
        base,
        seen,
        spelling,
        bool(page_request.get("overtaken")),
    )


def _source(page_request: PageRequest) -> FileLocation | None:
    """The file that a new one is a copy of."""
    tier = page_request.choice("from_tier", TIERS)
    return (
        FileLocation(page_request.get("from_path"), tier, page_request.get("from_owner"))
        if tier
        else None
    )


def _spelling(*versions: FoundFile | None) -> TextEncoding:
    """The first one's. It refuses unless all of them can pass through a form unharmed."""
    bodies = [body_of(each) for each in versions if each]
    for body in bodies:
        if body.obstacle:
            raise FailedPrecondition(_OBSTACLES[body.obstacle])
    return bodies[0].spelling if bodies else TextEncoding()


def _present(page_request: PageRequest, place: FileLocation) -> tuple[str, FoundFile | None]:
    """The repository's revision, and the file. It's sought again in case it came before that."""
    if found := read_if_any(page_request, place):
        return found.file.revision, found
    head, found = _head(page_request, place), read_if_any(page_request, place)
    return found.file.revision if found else head, found


def _head(page_request: PageRequest, place: FileLocation) -> str:
    with contextlib.suppress(NotFound):
        for entry in page_request.client.list_files(**place.repository, page_size=1).entries:
            return entry.file.revision
    # With no file to read, only a write tells. This one deletes nothing, so it makes no commit.
    return page_request.client.write_files({uuid4().hex: None}, **place.repository).revision


def _write(
    page_request: PageRequest, place: FileLocation, form: Form, spelling: TextEncoding, head: str
) -> Written:
    return page_request.client.write_files(
        {place.path: spelling.encode(form.text)},
        **place.repository,
        message=page_request.get("message"),
        expected_revision=head,
        executable=[place.path] * form.executable,
    )


def _retried(attempt: Callable[[], Written | View]) -> Written | View:
    """A commit to any file moves the revision, and is no reason to trouble the user."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return attempt()
        except Conflict as conflict:
            if conflict.reason != "STALE_REVISION":
                raise
    return attempt()


def _saved(page_request: PageRequest, place: FileLocation, result: Written | View) -> Answer:
    if isinstance(result, View):
        return result
    notice = outcome(result, f"Saved to {place}.")
    return Redirect(page_request.url("knowledge/file", **place.query), notice)


def _overtaken(
    page_request: PageRequest, place: FileLocation, form: Form, head: str, present: FoundFile | None
) -> View:
    """The user's text again, beside the other change. Saving now replaces that knowingly."""
    theirs = _changes(page_request, place, form.seen, head)
    problem = Conflict(f"someone {'changed' if present else 'deleted'} this file meanwhile")
    again = replace(form, base=fingerprint(present), seen=head, is_overtaken=True)
    return _editor(page_request, "edit", again, theirs=theirs, problem=problem)


def _changes(
    page_request: PageRequest, place: FileLocation, seen: str, head: str
) -> Patches | None:
    try:
        return patches(
            page_request.client.diff_files(**place.query, from_revision=seen, to_revision=head)
        )
    except NotFound:  # a purge renames revisions
        return None


def _editor(
    page_request: PageRequest,
    name: str,
    form: Form,
    problem: MemwardenError | None = None,
    **values: object,
) -> View:
    """It asks nothing of the sidecar, so that the text comes back even when that is down."""
    place = asked(page_request)
    is_preview = page_request.get("instead") == "preview"
    return page(
        page_request,
        name,
        problem=problem,
        place=place,
        form=form,
        preview=front_matter(form.text) if is_preview else None,
        is_markdown=is_markdown(place.path),
        has_invisible=revealed(form.text) != form.text,
        **{"source": None, "taken": None, "theirs": None, **values},
    )


ROUTES: Routes = {
    "GET knowledge/new": new,
    "POST knowledge/new": create,
    "GET knowledge/edit": edit,
    "POST knowledge/edit": save,
    "GET knowledge/delete": ask_delete,
    "POST knowledge/delete": delete,
}
