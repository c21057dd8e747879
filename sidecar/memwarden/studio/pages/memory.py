"""Search, browse, edit and delete items."""

import hashlib
import json
import re
from typing import Any, get_args

from memwarden.client import Conflict, Found, Item, MemwardenError, Mode
from memwarden.client.errors import invalid
from memwarden.studio.pages.forms import Chosen, chosen
from memwarden.studio.rendering import as_json
from memwarden.studio.request import PAGE_SIZE, Answer, PageRequest, Redirect, Routes, View

MOST_HITS = 100


def browse(visit: PageRequest) -> Answer:
    choice = chosen(visit)
    try:
        found = _search(visit, choice) if visit.get("q").strip() else _list(visit, choice)
    except MemwardenError as error:
        return View("memory/browse.html", {"choice": choice, "paged": None}, error)
    return View("memory/browse.html", {"choice": choice, **found})


def _search(visit: PageRequest, choice: Chosen) -> dict[str, object]:
    """Every page asks for as many, since the limit has a say in the ranks."""
    hits = visit.within_limit(
        MOST_HITS,
        lambda limit: visit.client.search(
            visit.get("q"),
            limit=limit,
            mode=visit.choice("mode", get_args(Mode)),
            explain=True,
            **choice.narrowing,
        ),
    )
    ranked = list(enumerate(hits, 1))
    return {"paged": visit.sliced(ranked), "hits": hits, "decision": hits.decision}


def _list(visit: PageRequest, choice: Chosen) -> dict[str, object]:
    token = visit.get("page") or None
    page = visit.within_limit(
        PAGE_SIZE,
        lambda size: visit.client.list(page_size=size, page_token=token, **choice.narrowing),
    )
    paged = visit.paged(page.items, page.next_page_token)
    return {"paged": paged, "hits": None, "decision": page.decision}


def item(visit: PageRequest) -> Answer:
    found = opened(visit)
    memory = visit.client.get_memory(visit.get("memory") or None)
    values = {"sources": visit.sliced(found.item.sources), "memory": memory}
    return View("memory/item.html", {**_about(visit, found), **values})


def edit(visit: PageRequest) -> Answer:
    """Back loads it anew and refills the old draft, so its URL says what that was a draft of."""
    found = opened(visit)
    if not visit.get("seen"):
        return Redirect(visit.here(seen=_fingerprint(found.item)))
    return _editor(visit, found)


def save(visit: PageRequest) -> Answer:
    found = None
    try:
        found = opened(visit)
        old, content, fields = found.item, visit.get("content"), _fields(visit.get("fields"))
        # What is unchanged isn't sent, so it keeps its author, its line ends and any masked text.
        is_same = content == old.content.replace("\r\n", "\n").replace("\r", "\n")
        has_same_fields = as_json(fields) == as_json(old.fields)
        if is_same and has_same_fields:
            return Redirect(visit.url("memory/item", **place(visit)), "Nothing was changed.")
        if _fingerprint(old) != visit.get("seen"):
            raise Conflict("the item, or what a policy shows you of it, has changed")
        if found.decision.verdict == "modify" and not visit.get("overwrite"):
            raise invalid("the box", "must be ticked to save over text that you can't see")
        stored = visit.client.update(
            old.id,
            None if is_same else _revised(old, content),
            fields=None if has_same_fields else fields,
            if_version=old.version,
            **_context(visit),
        )
    except MemwardenError as error:
        return _editor(visit, found, error)
    changed = ", with the gate's changes" * (stored.decision.verdict == "modify")
    return Redirect(visit.url("memory/item", **place(visit)), f"Saved{changed}.")


def confirm_delete(visit: PageRequest, problem: MemwardenError | None = None) -> Answer:
    return View("memory/delete.html", _about(visit, opened(visit)), problem)


def delete(visit: PageRequest) -> Answer:
    try:
        visit.client.delete(visit.get("id"), if_version=visit.number("version"), **_context(visit))
    except Conflict:
        return confirm_delete(visit, Conflict("someone has changed this item"))
    return Redirect(visit.url("memory", **place(visit) | {"id": ""}), "The item was deleted.")


def opened(visit: PageRequest) -> Found:
    return visit.client.get(visit.get("id"), **_context(visit))


def place(visit: PageRequest) -> dict[str, str]:
    """What names the item in a URL."""
    return {name: visit.get(name) for name in ("memory", "run", "id")}


def _context(visit: PageRequest) -> Any:
    return {"memory": visit.get("memory") or None, "execution_id": visit.get("run") or None}


def _about(visit: PageRequest, found: Found) -> dict[str, object]:
    return {"item": found.item, "decision": found.decision, "place": place(visit)}


def _editor(visit: PageRequest, found: Found | None, problem: MemwardenError | None = None) -> View:
    """Saving again is over the version that it now shows, or without one, over the same."""
    now: Item | None = found.item if found else None
    seen = _fingerprint(now) if now else visit.get("seen")
    values = {
        "item": now,
        "place": place(visit),
        "seen": seen,
        "is_masked": bool(found and found.decision.verdict == "modify"),
        "is_overtaken": seen != visit.get("seen"),
        "content": visit.get("content", now.content if now else ""),
        "fields": visit.get("fields", as_json(now.fields) if now and now.fields else ""),
    }
    return View("memory/edit.html", values, problem)


def _fingerprint(item: Item) -> str:
    """Of what is shown, since a mask can come or go while the version stays."""
    shown = (item.version, item.update_time, item.content, as_json(item.fields))
    return hashlib.sha256(repr(shown).encode()).hexdigest()


def _revised(old: Item, content: str) -> str:
    if old.card and not re.match(r"\s*# +\S", content):  # or its sections would be read as prose
        raise invalid("a card's text", 'must start with its title, as in "# The disk is full"')
    has_crlf = 0 < old.content.count("\r\n") == old.content.count("\n")
    return content.replace("\n", "\r\n") if has_crlf else content


def _fields(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text.strip() or "{}")
    except json.JSONDecodeError as error:
        raise invalid("fields", f"aren't JSON: {error.msg.lower()}, line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise invalid("fields", "are nested too deeply, or hold too long a number") from None
    if not isinstance(fields, dict):
        raise invalid("fields", 'must be one JSON object, such as {"priority": 2}')
    return fields


ROUTES: Routes = {
    "GET memory": browse,
    "GET memory/item": item,
    "GET memory/edit": edit,
    "POST memory/edit": save,
    "GET memory/delete": confirm_delete,
    "POST memory/delete": delete,
}
