"""`memwarden policy`: the workbench."""

import typer

from memwarden.cli.policy import explain, scan, status, workbench

app = typer.Typer(help="Write, try and ship policies.", no_args_is_help=True, rich_markup_mode=None)

for command in (workbench.new, workbench.check, workbench.test, explain.explain):
    app.command()(command)
for operation in (scan.scan, status.shadow, workbench.build, status.status):
    app.command()(operation)
