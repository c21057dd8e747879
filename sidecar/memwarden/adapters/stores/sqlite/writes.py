"""Statements that change items. Each runs in the writing thread, inside its transaction."""

import sqlite3
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import orjson

from memwarden.adapters.stores import postings, rows
from memwarden.adapters.stores.sqlite.shelves import shelve
from memwarden.adapters.stores.sqlite.vectors import STORED
from memwarden.domain.audit_seal import Notary
from memwarden.domain.decision import AuditRecord
from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.items import Item
from memwarden.domain.memory import Memory
from memwarden.domain.records import Change, Commit, Conflict, Full, Index, Permit, Receipt
from memwarden.domain.scope import Scope
from memwarden.domain.upkeep import ModelChanged, ModelState
from memwarden.domain.values import Micros, rfc3339

_INDEX_COLUMNS = ("scope", "seq", "terms", "term_count", "passage_count", "model")
_OWN_COLUMNS = (*rows.ITEM_COLUMNS, "watched")
_COLUMNS = _OWN_COLUMNS + _INDEX_COLUMNS
_INSERT = f"INSERT INTO items ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)})"
_UPDATE = f"UPDATE items SET {', '.join(f'{c} = :{c}' for c in _OWN_COLUMNS)} WHERE id = :id"
_TICK = f"""
INSERT INTO scopes (id, clock, {", ".join(rows.SCOPE_COLUMNS)})
VALUES (
    :id, 1 + coalesce((SELECT clock_floor FROM orgs WHERE org = :org), 0),
    :{", :".join(rows.SCOPE_COLUMNS)}
)
ON CONFLICT (id) DO UPDATE SET clock = clock + 1"""
_COUNT = (
    "UPDATE scopes SET item_count = item_count + ?, term_count = term_count + ?, "
    "passage_count = passage_count + ? WHERE id = ?"
)
_ENQUEUE = """
INSERT INTO outbox (org, scope, seq, feed, passages, gone, since, due)
SELECT s.org, s.id, :seq, f.id, :passages, :gone, :now, :now FROM feeds f CROSS JOIN scopes s
WHERE s.id = :scope AND f.memory = s.memory AND f.stage <> 'retired'
ON CONFLICT (scope, seq, feed) DO UPDATE
SET gone = :gone, since = :now, step = 0, attempts = 0, due = iif(lease IS NULL, :now, due)"""
_BLOCK = "scope = ? AND term = ? AND last = ?"


def model_state(connection: sqlite3.Connection) -> ModelState:
    settings = dict(
        connection.execute("SELECT * FROM settings WHERE name IN ('model', 'moving_from')")
    )
    return ModelState(settings.get("model", ""), settings.get("moving_from", ""))


def check_model(connection: sqlite3.Connection, model: Model) -> None:
    if model_state(connection).model != str(model):
        raise ModelChanged


def audited_commit(
    connection: sqlite3.Connection, permit: Permit, work: Commit, notary: Notary
) -> tuple[list[int], Sequence[AuditRecord]]:
    """The new versions, and the records that it stored."""
    sealed = replace(work, audit=notary.sealed(work.audit))
    return commit(connection, permit.now, sealed, permit.memory), work.audit


def commit(
    connection: sqlite3.Connection, now: Micros, work: Commit, memory: Memory | None
) -> list[int]:
    """Removing needs no Memory."""
    for model in {index.model for _, index in work.changes if index and index.model}:
        check_model(connection, model)
    if work.pack:
        shelve(connection, work.pack)
    if work.receipt:
        _keep_receipt(connection, now, work.receipt)
    for change, _ in work.changes:
        sql = "SELECT 1 FROM scopes WHERE id = ? AND card_clock > ?"
        if (
            change.since is not None
            and connection.execute(sql, (change.item.scope.id.bytes, change.since)).fetchall()
        ):
            raise Conflict
    watched = memory is not None and memory.type.is_watched
    versions = [_apply(connection, now, *each, watched) for each in work.changes]
    for scope in {change.item.scope for change, _ in work.changes if change.writes_card}:
        connection.execute("UPDATE scopes SET card_clock = clock WHERE id = ?", [scope.id.bytes])
    evicted: list[str] = []
    if memory and memory.max_items is not None:
        added = Counter(change.item.scope for change, _ in work.changes if change.expected == 0)
        for scope, count in added.items():
            excess = _excess(connection, now, scope, memory.max_items)
            if excess and not memory.type.evicts:
                raise Full(scope, max(count - excess, 0))
            evicted += _evict(connection, now, scope, excess)
    records = list(work.audit)
    if evicted and records:
        records[-1] = replace(records[-1], details={**records[-1].details, "evicted": evicted})
    append_audit(connection, records)
    return versions


def _excess(connection: sqlite3.Connection, now: Micros, scope: Scope, most: int) -> int:
    """By how many the scope is over `most`, once expired items have made what room they can."""
    sql = "SELECT max(item_count - ?, 0) FROM scopes WHERE id = ?"
    [(excess,)] = connection.execute(sql, (most, scope.id.bytes))
    sql = "SELECT seq FROM items WHERE expire_time <= ? AND +scope = ? LIMIT ?"
    expired = connection.execute(sql, (now, scope.id.bytes, excess)).fetchall()
    for (seq,) in expired:
        forget(connection, scope.id.bytes, seq, now)
    return int(excess) - len(expired)


def _evict(connection: sqlite3.Connection, now: Micros, scope: Scope, count: int) -> list[str]:
    sql = "SELECT seq, id FROM items WHERE scope = ? ORDER BY create_time, id LIMIT ?"
    oldest = connection.execute(sql, (scope.id.bytes, count)).fetchall()
    for seq, _ in oldest:
        forget(connection, scope.id.bytes, seq, now)
    return [item_id for _, item_id in oldest]


def append_audit(connection: sqlite3.Connection, records: Sequence[AuditRecord]) -> None:
    connection.executemany(
        "INSERT INTO audit (org, time, id, details, seal) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        [(r.org, rfc3339(r.time), r.id, orjson.dumps(r.details).decode(), r.seal) for r in records],
    )


def forget(
    connection: sqlite3.Connection, scope: bytes, seq: int, now: Micros, *, replaced: bool = False
) -> None:
    """Removes an item with its postings and vectors. One `replaced` is about to be rewritten."""
    place = (scope, seq)
    [(item_id, watched, terms, term_count, passage_count)] = connection.execute(
        "SELECT id, watched, terms, term_count, passage_count FROM items "
        "WHERE scope = ? AND seq = ?",
        place,
    )
    if watched and not replaced:
        connection.execute("UPDATE scopes SET clock = clock + 1 WHERE id = ?", [scope])
        sql = "INSERT INTO removals SELECT id, clock, ?, ? FROM scopes WHERE id = ?"
        connection.execute(sql, (item_id, now, scope))
    _enqueue(connection, scope, seq, passage_count, now, gone=True)
    connection.execute("DELETE FROM items WHERE scope = ? AND seq = ?", place)
    connection.execute("DELETE FROM vectors WHERE scope = ? AND seq = ?", place)
    connection.execute(_COUNT, (-1, -term_count, -passage_count, scope))
    for term in orjson.loads(terms):
        [(last, entries)] = connection.execute(
            "SELECT last, entries FROM postings WHERE scope = ? AND term = ? AND last >= ? "
            "ORDER BY last LIMIT 1",
            (scope, term, seq),
        )
        if left := postings.without(entries, seq):
            sql = f"UPDATE postings SET entries = ? WHERE {_BLOCK}"
            connection.execute(sql, (left, scope, term, last))
        else:
            connection.execute(f"DELETE FROM postings WHERE {_BLOCK}", (scope, term, last))


def drop_if_empty(connection: sqlite3.Connection, scope: bytes) -> None:
    if connection.execute("SELECT 1 FROM removals WHERE scope = ? LIMIT 1", [scope]).fetchall():
        return
    connection.execute(
        "INSERT INTO orgs SELECT org, clock FROM scopes WHERE id = ? AND item_count = 0 "
        "ON CONFLICT (org) DO UPDATE SET clock_floor = max(clock_floor, excluded.clock_floor)",
        [scope],
    )
    connection.execute("DELETE FROM scopes WHERE id = ? AND item_count = 0", [scope])


def add_vectors(
    connection: sqlite3.Connection, scope: bytes, seq: int, vectors: Vectors | None
) -> int:
    """Returns how many passages that was."""
    if vectors is None:
        return 0
    row = (scope, seq, len(vectors), vectors.astype(STORED).tobytes())
    connection.execute("INSERT INTO vectors VALUES (?, ?, ?, ?)", row)
    return len(vectors)


def _enqueue(
    connection: sqlite3.Connection,
    scope: bytes,
    seq: int,
    passages: int,
    now: Micros,
    *,
    gone: bool,
) -> None:
    if passages:
        entry = {"scope": scope, "seq": seq, "passages": passages, "gone": gone, "now": now}
        connection.execute(_ENQUEUE, entry)


def _keep_receipt(connection: sqlite3.Connection, now: Micros, receipt: Receipt) -> None:
    connection.execute("DELETE FROM receipts WHERE id = ? AND expire_time <= ?", (receipt.id, now))
    row = (receipt.id, receipt.digest, orjson.dumps(receipt.outcomes).decode(), receipt.expire_time)
    sql = "INSERT INTO receipts VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
    if not connection.execute(sql, row).rowcount:
        raise Conflict


def _tick(connection: sqlite3.Connection, scope: Scope) -> int:
    connection.execute(_TICK, {"id": scope.id.bytes, **rows.scope_row(scope)})
    [(clock,)] = connection.execute("SELECT clock FROM scopes WHERE id = ?", [scope.id.bytes])
    return int(clock)


def _apply(
    connection: sqlite3.Connection, now: Micros, change: Change, index: Index | None, watched: bool
) -> int:
    item, scope = change.item, change.item.scope.id.bytes
    version = _tick(connection, item.scope)
    if change.expected != 0:
        sql = "SELECT seq, version FROM items WHERE id = ? AND scope = ?"
        old = connection.execute(sql, (item.id, scope)).fetchone()
        if old is None or change.expected not in (None, old[1]):
            raise Conflict
        if change.remove or index:
            forget(connection, scope, old[0], now, replaced=not change.remove)
    if change.remove:
        return version
    fields = orjson.dumps(item.fields).decode()
    row = rows.item_row(item) | {"fields": fields, "version": version, "watched": watched}
    if index is None:
        connection.execute(_UPDATE, row)
        return version
    _make_room(connection, now, item)
    length = postings.length_of(index.terms)
    passages = add_vectors(connection, scope, version, index.vectors)
    _enqueue(connection, scope, version, passages, now, gone=False)
    terms, model = orjson.dumps(dict(index.terms)).decode(), index.model and str(index.model)
    indexed = (scope, version, terms, length, passages, model)
    connection.execute(_INSERT, row | dict(zip(_INDEX_COLUMNS, indexed, strict=True)))
    connection.execute(_COUNT, (1, length, passages, scope))
    for term, frequency in index.terms.items():
        _post(connection, scope, term, version, postings.pack(version, frequency, length))
    return version


def _make_room(connection: sqlite3.Connection, now: Micros, item: Item) -> None:
    """Frees the item's key and fingerprint of expired holders. A live one is a conflict."""
    for column, name in (("key", item.key), ("fingerprint", item.fingerprint)):
        held = f"scope = ? AND {column} = ? AND {column} <> ''"
        sql = f"SELECT seq, expire_time FROM items WHERE {held}"
        for seq, expiry in connection.execute(sql, (item.scope.id.bytes, name)).fetchall():
            if expiry is None or expiry > now:
                raise Conflict
            forget(connection, item.scope.id.bytes, seq, now)


def _post(connection: sqlite3.Connection, scope: bytes, term: str, seq: int, entry: bytes) -> None:
    block = (scope, term, postings.OPEN)
    held = connection.execute(f"SELECT entries FROM postings WHERE {_BLOCK}", block).fetchone()
    if held is None:
        connection.execute("INSERT INTO postings VALUES (?, ?, ?, ?)", (*block, entry))
        return
    entries = held[0] + entry
    last = seq if len(entries) >= postings.BLOCK_BYTES else postings.OPEN
    sql = f"UPDATE postings SET entries = ?, last = ? WHERE {_BLOCK}"
    connection.execute(sql, (entries, last, *block))
