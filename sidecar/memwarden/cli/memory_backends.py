"""The operator's command for a backend that is gone for good."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from memwarden.cli import terminal
from memwarden.cli.sidecar import ConfigFile, Database, StateDir, configured


def forget_backend(
    backend: Annotated[
        str, Argument(metavar="TYPE:SECRET", help="As a receipt names it.", show_default=False)
    ],
    config: ConfigFile = None,
    state_dir: StateDir = None,
    database: Database = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Don't ask first.")] = False,
) -> None:
    """Stop looking for a former backend, so that erasures and audits complete without it."""
    settings = configured(config, state_dir=state_dir, database=database)
    from memwarden.app import commands, forgetting

    def confirm(memories: Sequence[str]) -> None:
        held = f"items of {', '.join(memories)}" if memories else "audit records"
        if not yes:
            question = f"{backend} may still hold {held}, which nothing will reach. Forget it?"
            terminal.confirm(question, "forget it", "forgotten")

    commands.run(forgetting.forget_backend(settings, backend, confirm))
    print(f"Forgot {backend}. Nothing in it was deleted.")
