"""Keeps the search index in step with a repository: one item for each section of its files."""

import asyncio
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from posixpath import splitext
from uuid import uuid4

import orjson

from memwarden.domain.items import Author, Item
from memwarden.domain.knowledge.content import content_of
from memwarden.domain.knowledge.paths import ALWAYS
from memwarden.domain.knowledge.repository import Snapshot
from memwarden.domain.knowledge.sections import sections
from memwarden.domain.records import Change, Index, Permit, RecordStore, Span
from memwarden.domain.scope import Scope
from memwarden.gate.files import section_change
from memwarden.service.indexer import Indexer
from memwarden.service.knowledge.versions import item_for

_PAGE = 500

Changes = list[tuple[Change, Index | None]]


class SectionIndex:
    """A section's key is a hash of its path and text, so an edit embeds only what it changed."""

    def __init__(self, records: RecordStore, indexer: Indexer) -> None:
        self._records = records
        self._indexer = indexer

    async def changes(
        self,
        permit: Permit,
        before: Snapshot,
        after: Snapshot,
        paths: Sequence[str],
        made: dict[str, Index],
    ) -> Changes:
        """`made` lasts from one attempt at a write to the next, so nothing is embedded twice."""
        old, new = await asyncio.to_thread(lambda: (_items(before, paths), _items(after, paths)))
        slots = [(before.scope, key) for key in old if key not in new]
        gone = await self._records.by_key(permit, slots) if slots else []
        added = [item for key, item in new.items() if key not in old]
        unmade = [item for item in added if item.key not in made]
        indexes = await self._indexer.index(permit.memory, [_in_context(each) for each in unmade])
        made.update(zip((item.key for item in unmade), indexes, strict=True))
        changes: Changes = [(section_change(item, remove=True), None) for item in gone]
        return changes + [(section_change(item, remove=False), made[item.key]) for item in added]

    async def removal(
        self,
        permit: Permit,
        scope: Scope,
        paths: frozenset[str] | None,
        authors: Mapping[Author, Author] | None = None,
    ) -> Changes:
        """Of all that it holds of those files, or of the scope, however they were split.

        In the sections that stay, each of `authors` gives way to its value.
        """
        span, changes = Span([scope]), Changes()
        while items := await self._records.page(permit, span, _PAGE):
            for item in filter(path_of, items):
                if paths is None or path_of(item) in paths:
                    changes.append((section_change(item, remove=True), None))
                elif authors and item.author in authors:
                    renamed = replace(item, author=authors[item.author])
                    changes.append((section_change(renamed, remove=False), None))
            span = replace(span, after=items[-1].position)
        return changes


def path_of(item: Item) -> str:
    """Of a section's file. Empty for an item that an earlier Memory of the same name left."""
    path, headings = item.fields.get("path"), item.fields.get("headings")
    return path if isinstance(path, str) and isinstance(headings, list) else ""


def _items(snapshot: Snapshot, paths: Iterable[str]) -> dict[str, Item]:
    items = {}
    for path in paths:
        if path.startswith(ALWAYS) or (file := snapshot.files.get(path)) is None:
            continue
        if (content := content_of("file", path, snapshot.data(file))).is_asset:
            continue
        whole = item_for(snapshot, path, "", file.stamp)
        for each in sections(content.text):
            key = hashlib.sha256(orjson.dumps([path, each.headings, each.text])).hexdigest()[:32]
            fields = {"path": path, "headings": list(each.headings)}
            items[key] = replace(whole, id=str(uuid4()), key=key, content=each.text, fields=fields)
    return items


def _in_context(item: Item) -> Item:
    """Its path and the headings above it are words to find it by."""
    headings = item.fields["headings"]
    above = " ".join(map(str, headings[:-1])) if isinstance(headings, list) else ""
    return replace(item, key=f"{splitext(path_of(item))[0]} {above}")
