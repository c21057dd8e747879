"""A lineage as it's stored."""

from dataclasses import astuple

import orjson

from memwarden.domain.items import Author, Lineage, Source
from memwarden.domain.scope import Tier


def lineage_text(lineage: Lineage | None) -> str:
    if lineage is None:
        return ""
    kept = {
        "card": lineage.card,
        "sources": [astuple(each) for each in lineage.sources],
        "contributors": [astuple(each) for each in lineage.contributors],
        "credits": lineage.credits,
        "editors": [astuple(each) for each in lineage.editors],
        "editor": lineage.editor and astuple(lineage.editor),
    }
    return orjson.dumps(kept).decode()


def lineage_of(text: str) -> Lineage | None:
    if not text:
        return None
    kept = orjson.loads(text)
    return Lineage(
        kept["card"],
        tuple(
            Source(item_id, version, Tier(tier), owner, Author(*author), time)
            for item_id, version, tier, owner, author, time in kept["sources"]
        ),
        tuple(Author(*each) for each in kept["contributors"]),
        {mark: tuple(places) for mark, places in kept["credits"].items()},
        tuple(Author(*each) for each in kept.get("editors", ())),
        Author(*kept["editor"]) if kept.get("editor") else None,
    )
