"""`memwarden doctor`, from the operator's side, a caller's, or both."""

import json
import os
from collections import Counter
from typing import Annotated

import typer
from typer import Option

from memwarden.cli import terminal
from memwarden.cli.sidecar import ConfigFile, Database, Listen, Memories, Policies, StateDir
from memwarden.storage.diagnostics import CheckOutcome, Diagnostic

_SERVING = ("CONFIG", "DATABASE", "DATABASE_SECRET", "LISTEN", "MEMORIES", "POLICIES")
_CALLING = ("TOKEN", "TOKEN_FILE", "WORKLOAD_TOKEN_FILE", "CERT_FILE")
_COLOURS = {
    CheckOutcome.OK: "green",
    CheckOutcome.WARN: "yellow",
    CheckOutcome.FAIL: "red",
    CheckOutcome.SKIP: None,
}


def doctor(
    config: ConfigFile = None,
    listen: Listen = None,
    state_dir: StateDir = None,
    database: Database = None,
    memories: Memories = None,
    policies: Policies = None,
    workers: Annotated[int | None, Option(metavar="N", help="As for serve.")] = None,
    allow_dev_key_off_loopback: Annotated[
        bool, Option("--allow-dev-key-off-loopback", help="As for serve.")
    ] = False,
    allow_plaintext: Annotated[bool, Option("--allow-plaintext", help="As for serve.")] = False,
    address: Annotated[
        str | None, Option("--addr", envvar="MEMWARDEN_ADDR", help="A running sidecar to call.")
    ] = None,
    memory: Annotated[
        str | None, Option("--memory", "-m", help="The Memory to search there.")
    ] = None,
    timeout: Annotated[float, Option(help="Seconds for each of those calls.")] = 10.0,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Check a deployment, and say what to fix.

    With the options of `serve`, it tries all that the sidecar needs, and changes nothing. With
    --addr, it calls a running sidecar as MEMWARDEN_TOKEN's holder.
    """
    flags = {
        "listen": listen,
        "state_dir": state_dir,
        "database": database,
        "memories": memories,
        "policies": policies,
        "workers": workers,
        "allow_dev_key_off_loopback": allow_dev_key_off_loopback or None,
        "allow_plaintext": allow_plaintext or None,
    }
    counts: Counter[CheckOutcome] = Counter()

    def show(check: str, note: Diagnostic) -> None:
        counts[note.outcome] += 1
        if as_json:
            typer.echo(json.dumps({"check": check, "outcome": note.outcome, "text": note.text}))
        else:
            mark = typer.style(f"{note.outcome:4}", fg=_COLOURS[note.outcome])
            text = terminal.safe(note.text).replace("\n", "\n" + " " * 21)
            typer.echo(f"{mark}  {check:13}  {text}")

    calling = bool(address or memory or _any_set(_CALLING))
    if config or any(flags.values()) or _any_set(_SERVING) or not calling:
        from memwarden.cli.doctor.runner import diagnose

        diagnose(config, flags, os.environ, show)
    if calling:
        from memwarden.cli.doctor.calls import call

        for check, note in call(address, memory, timeout):
            show(check, note)

    failures = terminal.counted(counts[CheckOutcome.FAIL], "failure")
    more = "" if calling else " To call a running sidecar too, add --addr."
    terminal.note(f"{failures}, {terminal.counted(counts[CheckOutcome.WARN], 'warning')}.{more}")
    if counts[CheckOutcome.FAIL]:
        raise typer.Exit(terminal.REFUSED)


def _any_set(names: tuple[str, ...]) -> bool:
    return any(os.environ.get(f"MEMWARDEN_{name}") for name in names)
