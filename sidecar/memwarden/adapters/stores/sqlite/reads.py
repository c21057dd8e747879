"""Queries. Each runs in a reading thread, in one snapshot, and applies filters in Python."""

import heapq
import sqlite3
from collections.abc import Iterator, Sequence
from itertools import islice

import orjson

from memwarden.adapters.stores import postings, ranked, rows
from memwarden.domain.erasure import Subject
from memwarden.domain.items import Item
from memwarden.domain.records import Keywords, Match, Permit, Probe, Receipt, Removal, Span
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros

_COLUMNS = ", ".join(f"i.{column}" for column in rows.ITEM_COLUMNS)
_LIVE = "(i.expire_time IS NULL OR i.expire_time > :now)"
_IN_SCOPE = f"SELECT {_COLUMNS} FROM items i WHERE i.scope = :scope AND {_LIVE}"

PLACED = (
    f"SELECT {_COLUMNS}, i.scope, i.seq, "
    f"{', '.join(f's.{column}' for column in rows.SCOPE_COLUMNS)} "
    "FROM items i CROSS JOIN scopes s ON s.id = i.scope"
)


def by_id(connection: sqlite3.Connection, permit: Permit, ids: Sequence[str]) -> list[Item]:
    sql = f"{PLACED} WHERE i.id = :id AND s.org IN (:org, '') AND s.memory = :memory AND {_LIVE}"
    fixed = {"org": permit.principal.org, "memory": permit.memory.id, "now": permit.now}
    return [
        rows.placed_item_of(row)
        for item_id in dict.fromkeys(ids)
        for row in connection.execute(sql, {"id": item_id, **fixed})
    ]


def by_name(
    connection: sqlite3.Connection, now: Micros, column: str, names: Sequence[tuple[Scope, str]]
) -> list[Item]:
    sql = f"{_IN_SCOPE} AND i.{column} = :name AND i.{column} <> ''"
    return [
        rows.item_of(row, scope)
        for scope, name in dict.fromkeys(names)
        for row in connection.execute(sql, {"scope": scope.id.bytes, "name": name, "now": now})
    ]


def page(connection: sqlite3.Connection, now: Micros, span: Span, limit: int) -> list[Item]:
    beyond, direction = (">", "ASC") if span.oldest_first else ("<", "DESC")
    sql = _IN_SCOPE
    if span.session_id is not None:
        sql += " AND i.session_id = :session"
    if span.after:
        sql += f" AND (i.create_time, i.id) {beyond} (:time, :id)"
    sql += f" ORDER BY i.create_time {direction}, i.id {direction}"
    time, item_id = span.after or (0, "")
    fixed = {"now": now, "session": span.session_id, "time": time, "id": item_id}
    cursors = [connection.execute(sql, {"scope": each.id.bytes, **fixed}) for each in span.scopes]

    def items(cursor: sqlite3.Cursor, scope: Scope) -> Iterator[Item]:
        return (rows.item_of(row, scope) for row in cursor)

    try:
        merged = heapq.merge(
            *map(items, cursors, span.scopes),
            key=lambda item: item.position,
            reverse=not span.oldest_first,
        )
        return list(islice(filter(span.filter.holds, merged), limit))
    finally:
        for cursor in cursors:  # an unfinished one would keep its snapshot
            cursor.close()


def postings_of(
    connection: sqlite3.Connection, scopes: Sequence[Scope], keywords: Keywords
) -> list[postings.ScopePostings]:
    def joined(scope: Scope, spelt: str) -> bytes:
        sql = "SELECT entries FROM postings WHERE scope = ? AND term = ?"
        return b"".join(row[0] for row in connection.execute(sql, [scope.id.bytes, spelt]))

    found = []
    for place, scope in enumerate(scopes):
        sql = "SELECT item_count, term_count FROM scopes WHERE id = ?"
        for item_count, term_count in connection.execute(sql, [scope.id.bytes]).fetchall():
            terms = keywords.stored_in(scope).items()
            blocks = {term: data for spelt, term in terms if (data := joined(scope, spelt))}
            found.append(postings.ScopePostings(place, item_count, term_count, blocks))
    return found


def best(
    connection: sqlite3.Connection, now: Micros, probe: Probe, scored: Sequence[ranked.Scored]
) -> list[Match]:
    """Each tier's best of the scored items that are live and pass the filter."""

    def matches(tier: ranked.Ranked) -> Iterator[Match]:
        for place, seq, score in tier.stream(probe.depth):
            scope = probe.scopes[place]
            asked = {"scope": scope.id.bytes, "seq": seq, "now": now}
            for row in connection.execute(f"{_IN_SCOPE} AND i.seq = :seq", asked).fetchall():
                if probe.filter.holds(item := rows.item_of(row, scope)):
                    yield Match(item, score)

    tiers = ranked.by_tier(probe.scopes, scored).values()
    return [match for tier in tiers for match in islice(matches(tier), probe.depth)]


def receipt(connection: sqlite3.Connection, now: Micros, receipt_id: str) -> Receipt | None:
    sql = "SELECT digest, outcomes, expire_time FROM receipts WHERE id = ? AND expire_time > ?"
    row = connection.execute(sql, [receipt_id, now]).fetchone()
    return Receipt(receipt_id, row[0], orjson.loads(row[1]), row[2]) if row else None


def count(connection: sqlite3.Connection, permit: Permit) -> int:
    ours = "s.org IN (:org, '') AND s.memory = :memory"
    [(live,)] = connection.execute(
        f"SELECT (SELECT total(item_count) FROM scopes s WHERE {ours}) - count(*) "
        f"FROM items i CROSS JOIN scopes s ON s.id = i.scope "
        f"WHERE i.expire_time <= :now AND {ours}",
        {"org": permit.principal.org, "memory": permit.memory.id, "now": permit.now},
    )
    return int(live)


def clock(connection: sqlite3.Connection, scope: Scope) -> int:
    sql = "SELECT coalesce(max(clock), 0) FROM scopes WHERE id = ?"
    return int(connection.execute(sql, [scope.id.bytes]).fetchall()[0][0])


def changes(
    connection: sqlite3.Connection, scope: Scope, after: int, limit: int
) -> list[Item | Removal]:
    later, asked = (
        "scope = ? AND version > ? ORDER BY version LIMIT ?",
        (scope.id.bytes, after, limit),
    )
    items = connection.execute(f"SELECT {_COLUMNS} FROM items i WHERE watched AND {later}", asked)
    removals = connection.execute(f"SELECT id, version FROM removals WHERE {later}", asked)
    found: list[Item | Removal] = [rows.item_of(row, scope) for row in items]
    found += (Removal(*row) for row in removals)
    return sorted(found, key=lambda each: each.version)[:limit]


def authored(
    connection: sqlite3.Connection, scope: Scope, author: Subject | None, after: int, limit: int
) -> list[tuple[int, Item]]:
    """The scope's items, or those that the subject may have a part in, each with its seq."""
    sql = f"SELECT {_COLUMNS}, i.seq FROM items i WHERE i.scope = :scope AND i.seq > :after"
    asked: dict[str, object] = {"scope": scope.id.bytes, "after": after, "limit": limit}
    if author:
        sql += (
            " AND (i.lineage <> '' OR i.author_org = :org"
            " AND i.author_client = coalesce(:client, i.author_client)"
            " AND i.author_user = coalesce(:user, i.author_user))"
        )
        asked |= {"org": author.org, "client": author.client, "user": author.user}
    found = connection.execute(f"{sql} ORDER BY i.seq LIMIT :limit", asked)
    return [(row[-1], rows.item_of(row, scope)) for row in found]
