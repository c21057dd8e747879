"""Connects a command to the sidecar, and turns a refusal into one line and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from memwarden.cli import terminal

if TYPE_CHECKING:
    from memwarden.client import Client
    from memwarden.client.raw import RawClient


@contextmanager
def connected(address: str | None, memory: str | None, timeout: float) -> Iterator["Client"]:
    with _refusals_shown():
        from memwarden.client import Client

        with Client(address, memory=memory, timeout=timeout) as client:
            yield client


@contextmanager
def raw_connection(address: str | None, timeout: float) -> Iterator["RawClient"]:
    with _refusals_shown():
        from memwarden.client.raw import RawClient

        with RawClient(address, timeout=timeout) as client:
            yield client


@contextmanager
def _refusals_shown() -> Iterator[None]:
    from memwarden.cli import item_input, item_output
    from memwarden.client import InvalidArgument, MemwardenError

    try:
        yield
    except (MemwardenError, item_input.BadUsage) as error:
        terminal.note(f"error: {item_output.explain(error)}")
        is_usage = isinstance(error, item_input.BadUsage | InvalidArgument)
        raise typer.Exit(terminal.BAD_USAGE if is_usage else terminal.REFUSED) from None
