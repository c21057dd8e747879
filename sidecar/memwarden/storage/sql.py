"""What the SQLite and PostgreSQL stores share: migrations, and the form of their rows."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID

import orjson

from memwarden.core.embedding import Vectors
from memwarden.core.errors import Unsuitable
from memwarden.core.items import Author, Item, Origin, lineage_of, lineage_text
from memwarden.core.memory import Backend
from memwarden.core.scopes import Scope, Tier
from memwarden.storage.inventory import Holding, RegistryEntry, StoreLocation
from memwarden.storage.outbox import Feed, FeedStage, OutboxEntry, OutboxStep

# Numbered SQL files, of which a database has applied the first so many.


@dataclass(frozen=True, slots=True)
class Migration:
    number: int
    name: str
    sql: str


def pending(folder: Path, applied: int, database: str) -> list[Migration]:
    files = sorted(folder.glob("*.sql"))
    if applied > len(files):
        raise Unsuitable(
            f"{database} was migrated by a newer memwarden (to step {applied}; this one knows "
            f"{len(files)}). Upgrade memwarden."
        )
    return [
        Migration(number, f"{folder.name}/{file.stem}", file.read_text(encoding="utf-8"))
        for number, file in enumerate(files, 1)
        if number > applied
    ]


def behind(database: str) -> Unsuitable:
    return Unsuitable(
        f"{database} needs migrating, and auto_migrate is off. Run `memwarden migrate` on it."
    )


# An item as a row, in the columns that both SQL stores have.

_ORIGINS = {origin.value: origin for origin in Origin}
_author = lru_cache(1024)(Author)  # a few authors write most items
_LONG_NUMBER = re.compile(r"\d{16}")

SCOPE_COLUMNS = ("memory", "org", "tier", "client", "user_name", "agent", "name")
ITEM_COLUMNS = (
    "id",
    "key",
    "content",
    "fields",
    "origin",
    "author_org",
    "author_client",
    "author_user",
    "author_agent",
    "pii",
    "version",
    "create_time",
    "update_time",
    "expire_time",
    "session_id",
    "fingerprint",
    "sealed",
    "lineage",
)


def scope_row(scope: Scope) -> dict[str, str]:
    parts = (scope.memory, scope.org, scope.tier, scope.client, scope.user, scope.agent, scope.name)
    return dict(zip(SCOPE_COLUMNS, map(str, parts), strict=True))


def item_row(item: Item) -> dict[str, Any]:
    """Without `fields`, which each store keeps in its own way."""
    return {
        "id": item.id,
        "key": item.key,
        "content": item.content,
        "origin": item.origin.value,
        "author_org": item.author.org,
        "author_client": item.author.client,
        "author_user": item.author.user,
        "author_agent": item.author.agent,
        "pii": " ".join(item.pii),
        "version": item.version,
        "create_time": item.create_time,
        "update_time": item.update_time,
        "expire_time": item.expire_time,
        "session_id": item.session_id,
        "fingerprint": item.fingerprint,
        "sealed": item.encrypted,
        "lineage": lineage_text(item.lineage),
    }


def item_of(row: Sequence[Any], scope: Scope) -> Item:
    """From a row that starts with ITEM_COLUMNS."""
    return Item(
        row[0],
        scope,
        row[1],
        row[2],
        _fields(row[3]),
        _ORIGINS[row[4]],
        _author(row[5], row[6], row[7], row[8]),
        tuple(row[9].split()),
        row[10],
        row[11],
        row[12],
        row[13],
        row[14],
        row[15],
        bool(row[16]),
        lineage_of(row[17]),
    )


def _fields(text: str) -> Any:
    if text == "{}":
        return {}
    # PostgreSQL prints a large double as an integer, which Python would compare as another number.
    return json.loads(text, parse_int=_number) if _LONG_NUMBER.search(text) else orjson.loads(text)


def _number(digits: str) -> float:
    return int(digits) if abs(int(digits)) <= 2**53 else float(digits)


def scope_of(row: Sequence[Any]) -> Scope:
    """From a row that ends with SCOPE_COLUMNS."""
    memory, org, tier, *parts = row[-len(SCOPE_COLUMNS) :]
    return Scope(memory, org, Tier(tier), *parts)


def placed_item_of(row: Sequence[Any]) -> Item:
    """From a row that starts with ITEM_COLUMNS and ends with SCOPE_COLUMNS."""
    return item_of(row, scope_of(row))


# Feeds and their entries as rows, alike in both SQL stores.

FEED_COLUMNS = "id, memory, kind, secret, model, dimensions, key, stage"
OUTBOX_COLUMNS = "org, scope, seq, passages, gone, step, attempts, since"


def feeds_query(schema: str = "") -> str:
    due = f"SELECT min(due) FROM {schema}outbox o WHERE o.feed = f.id AND o.passages > 0 AND o.gone"
    return (
        f"SELECT {FEED_COLUMNS}, filled, generation, ({due} = false), ({due} = true) "
        f"FROM {schema}feeds f ORDER BY number"
    )


def owed_query(table: str, feed: str, org: str) -> str:
    """`feed` and `org` are placeholders."""
    ends = (
        f"(SELECT since FROM {table} WHERE feed = {feed} AND org = {whose} AND gone AND step < 2 "
        f"ORDER BY since {order} LIMIT 1)"
        for whose in (org, "''")
        for order in ("ASC", "DESC")
    )
    return f"SELECT {', '.join(ends)}"


def feed_values(feed: Feed) -> tuple[object, ...]:
    """All of FEED_COLUMNS but the id."""
    index = str(feed.backend.type), feed.backend.secret
    return feed.memory, *index, feed.model, feed.dimensions, feed.key, feed.stage.value


def feed_of(row: Sequence[Any]) -> Feed:
    name, memory, kind, secret, model, dimensions, key, stage, *rest = row
    backend = Backend(kind, secret)
    return Feed(_uuid(name), memory, backend, model, dimensions, key, FeedStage(stage), *rest)


def outbox_entry_of(row: Sequence[Any], vectors: Vectors | None) -> OutboxEntry:
    org, scope, seq, passages, gone, step, attempts, since = row[:8]
    return OutboxEntry(
        org, _uuid(scope), seq, passages, bool(gone), OutboxStep(step), attempts, since, vectors
    )


def is_stray(entry: OutboxEntry) -> bool:
    """A put whose item has gone without its entry being told, as when both race a filling."""
    return not entry.gone and entry.step is OutboxStep.SEND and entry.vectors is None


def _uuid(value: UUID | bytes) -> UUID:
    return UUID(bytes=value if isinstance(value, bytes) else value.bytes)


# The rows of the registry of Memories, which are alike in both SQL stores.

LOCATION_COLUMNS = "backend_type, backend_secret, database_id"
REGISTRY_COLUMNS = f"digest, memory, manifest, built_in, changed, {LOCATION_COLUMNS}"


def location_row(location: StoreLocation) -> tuple[str, str, str]:
    backend = location.backend or Backend("")
    return str(backend.type), backend.secret, location.database_id


def location_of(row: Iterable[str]) -> StoreLocation:
    kind, secret, database_id = row
    return StoreLocation(Backend(kind, secret) if secret else None, database_id)


def entry_row(entry: RegistryEntry) -> tuple[str | bool, ...]:
    own = (entry.digest, entry.memory, entry.manifest, entry.built_in, entry.changed)
    return (*own, *location_row(entry.location))


def registry_entry_of(row: Iterable[Any]) -> RegistryEntry:
    """From ENTRY_COLUMNS, and then whether it's served."""
    digest, memory, manifest, built_in, changed, *location, served = row
    flags = map(bool, (built_in, changed, served))
    return RegistryEntry(digest, memory, manifest, location_of(location), *flags)


def holding_of(row: Iterable[Any]) -> Holding:
    memory, org, tier, *counts = row
    return Holding(memory, org, Tier(tier), *map(int, counts))
