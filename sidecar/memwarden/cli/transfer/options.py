"""What import and export learn from their options, and where an export goes."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO
from zoneinfo import ZoneInfo

import jwt

from memwarden.cli import terminal
from memwarden.cli.item_input import BadUsage
from memwarden.cli.transfer import reading
from memwarden.cli.transfer.rows import BadRow, plain
from memwarden.cli.transfer.spelling import Spelling
from memwarden.client import Client, MemoryStatus, PermissionDenied, Tier
from memwarden.client.tokens import Tokens
from memwarden.core.memory import FieldType


@contextmanager
def opened(file: Path | None, encoding: str) -> Iterator[TextIO]:
    """For an export. A file appears whole or not at all, and only its owner can read it."""
    try:
        if file is None:
            with _standard_output() as out:
                yield out
        elif file.exists() and not file.is_file():  # A pipe or a device mustn't be replaced.
            with file.open("w", encoding=encoding, newline="") as out:
                yield out
        else:
            with _replacing(Path(os.path.realpath(file)), encoding) as out:
                yield out
    except BrokenPipeError:
        raise  # As after `| head`. Typer ends quietly on it.
    except OSError as error:
        raise BadUsage(f"can't write {file or 'standard output'}: {error.strerror}") from None


@contextmanager
def _standard_output() -> Iterator[TextIO]:
    """UTF-8 whatever the locale, and with line endings as they are written."""
    out = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
    try:
        yield out
    finally:
        out.detach()


@contextmanager
def _replacing(file: Path, encoding: str) -> Iterator[TextIO]:
    descriptor, name = tempfile.mkstemp(".partial", ".memwarden-", file.parent)
    try:
        with os.fdopen(descriptor, "w", encoding=encoding, newline="") as out:
            yield out
            out.flush()
            os.fsync(descriptor)
        Path(name).replace(file)
    finally:
        Path(name).unlink(missing_ok=True)


def one_of(option: str, given: str | None, *choices: str) -> str | None:
    if given is not None and given.lower() not in choices:
        raise BadUsage(f"{option} must be {' or '.join(map(repr, choices))}")
    return given and given.lower()


def tier(given: str | None) -> Tier | None:
    try:
        return reading.choice(given, Tier) if given is not None else None
    except BadRow as error:
        raise BadUsage(f"--tier {error}") from None


def spelling(date_order: str | None, timezone: str | None, decimal: str | None) -> Spelling:
    try:
        zone = ZoneInfo("UTC" if timezone == "utc" else timezone) if timezone else None
    except (KeyError, ValueError, OSError):
        raise BadUsage("--timezone must be a zone's name, such as UTC or Europe/Berlin") from None
    order = one_of("--date-order", date_order, "dmy", "mdy")
    return Spelling(order, zone, one_of("--decimal", decimal, ".", ","))


def memory(client: Client, execution_id: str | None) -> MemoryStatus | None:
    try:
        return client.get_memory(execution_id=execution_id)
    except PermissionDenied:  # An agent may write a Memory that it may not read.
        terminal.note(
            "You may not read the Memory, so rows that it evicts can't be counted. "
            "Give its schema's types with --type."
        )
        return None


def types(memory: MemoryStatus | None, pairs: list[str]) -> dict[str, FieldType]:
    """Those of --type, and those that the Memory's schema declares, which win."""
    stated = {}
    for pair in pairs:
        name, _, kind = pair.rpartition("=")
        if not name or kind not in list(FieldType):
            raise BadUsage(f"--type must be NAME=TYPE, with one of {', '.join(FieldType)}")
        stated[name] = FieldType(kind)
    schema = memory.spec.get("schema", {}) if memory else {}
    declared = {each["name"]: FieldType(each["type"]) for each in schema.get("fields", ())}
    taken = set(map(plain, declared))
    return {name: kind for name, kind in stated.items() if plain(name) not in taken} | declared


def caller() -> str:
    """The token's subject. It isn't verified here, since it only guards against a slip."""
    token = Tokens().token()
    try:
        return str(jwt.decode(token, options={"verify_signature": False}).get("sub", ""))
    except jwt.InvalidTokenError:
        return ""
