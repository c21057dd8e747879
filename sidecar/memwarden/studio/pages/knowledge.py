"""Knowledge files: the tree, a search of it, and one file."""

from memwarden.client import MemwardenError, NotFound
from memwarden.studio.pages import knowledge_edits, knowledge_history
from memwarden.studio.pages.knowledge_files import (
    OWNED,
    body_of,
    browsed,
    front_matter,
    is_markdown,
    layers,
    location_of,
    page,
    requested,
)
from memwarden.studio.request import PageRequest, Routes, View

_HITS = 100


def tree(request: PageRequest) -> View:
    location = browsed(request)
    if location.tier in OWNED and not location.owner:
        return page(request, "tree", location=location, files=None)
    try:
        listed = request.client.list_files(**location.query, page_token=request.get("page"))
    except MemwardenError as error:  # beside the filter that can put it right
        return page(request, "tree", location=location, files=None, problem=error)
    rows = [
        {
            "folder": each.file.path.rpartition("/")[0],
            "file": each.file,
            "shadows": each.shadows,
            "location": location_of(request, each.file, effective=not location.tier),
        }
        for each in listed.entries
    ]
    return page(
        request, "tree", location=location, files=request.paged(rows, listed.next_page_token)
    )


def search(request: PageRequest) -> View:
    location, query = browsed(request), request.get("query").strip()
    if not query:
        return page(request, "search", location=location, hits=None)
    tiers, owners = [*filter(None, [location.tier])], [*filter(None, [location.owner])]
    try:
        found = request.within_limit(
            _HITS,
            lambda most: request.client.search_files(query, limit=most, tiers=tiers, owners=owners),
        )
    except MemwardenError as error:
        return page(request, "search", location=location, hits=None, problem=error)
    hits = [(hit, location_of(request, hit, effective=True)) for hit in found]
    is_cut = found.truncated or len(hits) == _HITS
    return page(
        request, "search", location=location, hits=request.sliced(hits), count=len(hits), cut=is_cut
    )


def file(request: PageRequest) -> View:
    wanted, revision = requested(request), request.get("revision")
    try:
        found = request.client.read_file(**wanted.query, revision=revision)
    except NotFound as error:
        return page(request, "gone", location=wanted, problem=error)
    location = location_of(request, found.file, effective=not wanted.tier)
    body, among = body_of(found), None if revision else layers(request, location)
    return page(
        request,
        "file",
        location=location,
        found=found,
        body=body,
        revision=revision,
        rendered=front_matter(body.text or "") if is_markdown(location.path) else None,
        hidden_by=among and among.hidden_by,
        hides=request.sliced(among.hides if among else ()),
    )


ROUTES: Routes = {
    "GET knowledge": tree,
    "GET knowledge/search": search,
    "GET knowledge/file": file,
    **knowledge_edits.ROUTES,
    **knowledge_history.ROUTES,
}
