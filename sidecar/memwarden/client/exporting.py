"""Items as JSON Lines, CSV or mem0's JSON, for memwarden's own commands and pages."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from memwarden.client import cells
from memwarden.client.blocking import Client
from memwarden.client.errors import InvalidArgument, PermissionDenied
from memwarden.client.model import Item, Page

_COLUMNS = (
    *("id", "content", "fields", "key", "tier", "owner", "origin", "session_id", "expire_time"),
    *("create_time", "update_time", "author_user", "author_agent", "kind"),
)
_MEM0_NAMES = {
    "content": "memory",
    "fields": "metadata",
    "session_id": "run_id",
    "create_time": "created_at",
    "update_time": "updated_at",
}
_PAGE_SIZE = 200


def pages(client: Client, **request: Any) -> Iterator[Page]:
    """Every page of a listing. It is refused if it names anything that is out of reach."""
    try:
        page = client.list(page_size=(size := _PAGE_SIZE), **request)
    except InvalidArgument as error:
        if error.field != "page_size" or not error.limit:
            raise
        page = client.list(page_size=(size := error.limit), **request)
    yield within_reach(page)
    while page.next_page_token:
        page = client.list(page_size=size, page_token=page.next_page_token, **request)
        yield within_reach(page)


def within_reach(page: Page) -> Page:
    for reason in page.decision.reasons:
        if (reason.source, reason.code) == ("memwarden", "out_of_reach"):
            raise PermissionDenied(reason.message, reason="OUT_OF_REACH", decision=page.decision)
    return page


def write(items: Iterable[Item], format: str, out: TextIO) -> None:
    if format == "csv":
        _csv(map(_row, items), out)
    elif format == "mem0":
        _mem0(map(_row, items), out)
    else:
        out.writelines(json_lines(items))


def json_lines(items: Iterable[Item]) -> Iterator[str]:
    return (f"{cells.to_json(_row(item))}\n" for item in items)


def _row(item: Item) -> dict[str, Any]:
    row = {name: getattr(item, name) for name in _COLUMNS if name != "kind"}
    row["kind"] = "card" if item.card else "note"
    times = {name: row[name] for name in _COLUMNS if name.endswith("_time") and row[name]}
    return row | {name: time.isoformat().replace("+00:00", "Z") for name, time in times.items()}


def _csv(rows: Iterable[dict[str, Any]], out: TextIO) -> None:
    """Fields share one cell of JSON, which keeps their types and their names out of the header."""
    writer = csv.writer(out, quoting=csv.QUOTE_ALL)
    writer.writerow(_COLUMNS)
    for row in rows:
        fields = cells.json_cell(row["fields"]) if row["fields"] else ""
        writer.writerow(
            fields if name == "fields" else cells.text_cell(value or "")
            for name, value in row.items()
        )


def _mem0(rows: Iterable[dict[str, Any]], out: TextIO) -> None:
    out.write('{"results": [')
    for number, row in enumerate(rows):
        renamed = {_MEM0_NAMES.get(name, name): value for name, value in row.items()}
        out.write(f"{',' if number else ''}\n{cells.to_json(renamed)}")
    out.write("\n]}\n")
