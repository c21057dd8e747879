"""Names for rows that a rerun gives again, however the file was saved or mended since."""

import hashlib
import json
import re
import sqlite3

from memwarden.cli.transfer.rows import BadRow, Row
from memwarden.domain.values import instant_of

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


class ImportIds:
    def __init__(self, source: str = "") -> None:
        self._source = source
        # With no name, SQLite spills to a private, unlinked file, so memory use stays flat.
        self._seen = sqlite3.connect("")
        self._seen.execute(
            "CREATE TABLE seen (name BLOB PRIMARY KEY, meaning BLOB, line, count) WITHOUT ROWID"
        )

    def close(self) -> None:
        self._seen.close()

    def of(self, row: Row) -> str:
        """Call it once for each row, in the file's order."""
        fields = {name: _untyped(value) for name, value in row.fields.items()}
        meaning = _digest(row.content, fields, row.key, row.tier, row.owner, row.session_id)
        name = _digest(row.id.lower()) if goes_by_id(row) else _digest(row.id, meaning.hex())
        before = self._seen.execute("SELECT meaning, line, count FROM seen WHERE name = ?", [name])
        first_meaning, line, count = before.fetchone() or (meaning, row.line, 0)
        if first_meaning != meaning:
            raise BadRow(f"has the id of line {line}, but differs; clear its id if it is new")
        self._seen.execute(
            "REPLACE INTO seen VALUES (?, ?, ?, ?)", [name, meaning, line, count + 1]
        )
        # Identical rows with no id are separate events.
        return _digest(self._source, name.hex(), 0 if row.id else count).hex()


def goes_by_id(row: Row) -> bool:
    """Ids such as 1, 2, 3 recur in other files, and a keyed row that changed should replace."""
    return bool(_UUID.fullmatch(row.id.lower())) and not row.key


def _untyped(value: object) -> str:
    """So that declaring a column's type, or respelling its times, doesn't make rows new."""
    if isinstance(value, str) and (instant := instant_of(value)) is not None:
        return f"at {instant}"
    return value if isinstance(value, str) else json.dumps(_whole(value), sort_keys=True)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).digest()[:16]
