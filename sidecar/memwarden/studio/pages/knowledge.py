"""Knowledge files: the tree, a search of it, and one file."""

from memwarden.client import MemwardenError, NotFound
from memwarden.studio.pages import knowledge_edits, knowledge_history
from memwarden.studio.pages.knowledge_files import (
    OWNED,
    asked,
    body_of,
    browsed,
    front_matter,
    is_markdown,
    layers,
    page,
    place_of,
)
from memwarden.studio.request import PageRequest, Routes, View

_HITS = 100


def tree(page_request: PageRequest) -> View:
    place = browsed(page_request)
    if place.tier in OWNED and not place.owner:
        return page(page_request, "tree", place=place, files=None)
    try:
        listed = page_request.client.list_files(**place.query, page_token=page_request.get("page"))
    except MemwardenError as error:  # beside the filter that can put it right
        return page(page_request, "tree", place=place, files=None, problem=error)
    rows = [
        {
            "folder": each.file.path.rpartition("/")[0],
            "file": each.file,
            "shadows": each.shadows,
            "place": place_of(page_request, each.file, effective=not place.tier),
        }
        for each in listed.entries
    ]
    return page(
        page_request, "tree", place=place, files=page_request.paged(rows, listed.next_page_token)
    )


def search(page_request: PageRequest) -> View:
    place, query = browsed(page_request), page_request.get("query").strip()
    if not query:
        return page(page_request, "search", place=place, hits=None)
    tiers, owners = [*filter(None, [place.tier])], [*filter(None, [place.owner])]
    try:
        found = page_request.within_limit(
            _HITS,
            lambda most: page_request.client.search_files(
                query, limit=most, tiers=tiers, owners=owners
            ),
        )
    except MemwardenError as error:
        return page(page_request, "search", place=place, hits=None, problem=error)
    hits = [(hit, place_of(page_request, hit, effective=True)) for hit in found]
    is_cut = found.truncated or len(hits) == _HITS
    return page(
        page_request,
        "search",
        place=place,
        hits=page_request.sliced(hits),
        count=len(hits),
        cut=is_cut,
    )


def file(page_request: PageRequest) -> View:
    wanted, revision = asked(page_request), page_request.get("revision")
    try:
        found = page_request.client.read_file(**wanted.query, revision=revision)
    except NotFound as error:
        return page(page_request, "gone", place=wanted, problem=error)
    place = place_of(page_request, found.file, effective=not wanted.tier)
    body, among = body_of(found), None if revision else layers(page_request, place)
    return page(
        page_request,
        "file",
        place=place,
        found=found,
        body=body,
        revision=revision,
        rendered=front_matter(body.text or "") if is_markdown(place.path) else None,
        hidden_by=among and among.hidden_by,
        hides=page_request.sliced(among.hides if among else ()),
    )


ROUTES: Routes = {
    "GET knowledge": tree,
    "GET knowledge/search": search,
    "GET knowledge/file": file,
    **knowledge_edits.ROUTES,
    **knowledge_history.ROUTES,
}
