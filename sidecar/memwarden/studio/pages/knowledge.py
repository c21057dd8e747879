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


def tree(visit: PageRequest) -> View:
    place = browsed(visit)
    if place.tier in OWNED and not place.owner:
        return page(visit, "tree", place=place, files=None)
    try:
        listed = visit.client.list_files(**place.query, page_token=visit.get("page"))
    except MemwardenError as error:  # beside the filter that can put it right
        return page(visit, "tree", place=place, files=None, problem=error)
    rows = [
        {
            "folder": each.file.path.rpartition("/")[0],
            "file": each.file,
            "shadows": each.shadows,
            "place": place_of(visit, each.file, effective=not place.tier),
        }
        for each in listed.entries
    ]
    return page(visit, "tree", place=place, files=visit.paged(rows, listed.next_page_token))


def search(visit: PageRequest) -> View:
    place, query = browsed(visit), visit.get("query").strip()
    if not query:
        return page(visit, "search", place=place, hits=None)
    tiers, owners = [*filter(None, [place.tier])], [*filter(None, [place.owner])]
    try:
        found = visit.within_limit(
            _HITS,
            lambda most: visit.client.search_files(query, limit=most, tiers=tiers, owners=owners),
        )
    except MemwardenError as error:
        return page(visit, "search", place=place, hits=None, problem=error)
    hits = [(hit, place_of(visit, hit, effective=True)) for hit in found]
    is_cut = found.truncated or len(hits) == _HITS
    return page(visit, "search", place=place, hits=visit.sliced(hits), count=len(hits), cut=is_cut)


def file(visit: PageRequest) -> View:
    wanted, revision = asked(visit), visit.get("revision")
    try:
        found = visit.client.read_file(**wanted.query, revision=revision)
    except NotFound as error:
        return page(visit, "gone", place=wanted, problem=error)
    place = place_of(visit, found.file, effective=not wanted.tier)
    body, among = body_of(found), None if revision else layers(visit, place)
    return page(
        visit,
        "file",
        place=place,
        found=found,
        body=body,
        revision=revision,
        rendered=front_matter(body.text or "") if is_markdown(place.path) else None,
        hidden_by=among and among.hidden_by,
        hides=visit.sliced(among.hides if among else ()),
    )


ROUTES: Routes = {
    "GET knowledge": tree,
    "GET knowledge/search": search,
    "GET knowledge/file": file,
    **knowledge_edits.ROUTES,
    **knowledge_history.ROUTES,
}
