"""`memwarden policy new`, `check`, `test` and `build`, which need no sidecar."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from memwarden.cli import terminal
from memwarden.cli.main import allow_guardian_imports
from memwarden.cli.sidecar import ConfigFile, Memories
from memwarden.cli.validate import fail, warnings_shown
from memwarden.core.errors import SetupError
from memwarden.core.policy import SigningAlgorithm

if TYPE_CHECKING:
    from memwarden.policy.workbench.scenarios import Result, Suite


def _server(url: str | None) -> str | None:
    if url is None:
        return None
    from memwarden.config.addresses import http_address

    try:
        return http_address(url)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


OpaUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Evaluate on this OPA server.", callback=_server),
]


def new(
    name: Annotated[str, Argument(help="The policy's name, such as eu-only.", show_default=False)],
    folder: Annotated[Path, Option("--dir", help="Where to put its files.")] = Path("policies"),
) -> None:
    """Start a policy, with a Rego test and scenarios."""
    from memwarden.policy.workbench.scaffold import name_problem, scaffold

    if problem := name_problem(name):
        terminal.misused(f"the name {problem}")
    for file in scaffold(name, folder):
        print(terminal.line(f"Wrote {file}"))
    terminal.note(f"Test it with: memwarden policy test {shlex.quote(str(folder))}")
    terminal.note(f"To enforce it, name {name} in policy.always or in a Memory's policies.")


def check(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="A file or folder of policies.", show_default=False),
    ],
    config: Annotated[
        Path | None, Option("--config", help="Also check this file, and the names that it uses.")
    ] = None,
) -> None:
    """Load policies as strictly as the sidecar does. Exits 1 on a mistake."""
    from memwarden.cli.admin.validate import check_policies

    with warnings_shown():
        mistakes, files = check_policies(paths, config, os.environ)
    if mistakes:
        fail(mistakes)
    print(f"No mistakes in {terminal.counted(files, 'file')}.")


def test(
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH...", help="A file or folder of policies and tests.", show_default=False
        ),
    ],
    config: ConfigFile = None,
    memories: Memories = None,
    opa_url: OpaUrl = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="List what passes too.")] = False,
) -> None:
    """Run *_test.rego with `opa test`, and *.scenarios.yaml through the gate."""
    import asyncio

    from memwarden.app.workbench import offline_config, run_suites
    from memwarden.config.documents import Mistakes
    from memwarden.policy.workbench.rego_tests import find_tests, run_rego_tests

    try:
        found = find_tests(paths)
        for file in found.misnamed:
            terminal.note(f"warning: {file} is not run; scenario files end in .scenarios.yaml")
        suites = _suites(found.scenarios)
        settings = offline_config(
            config, {"policies": found.policies, "memories": memories}, os.environ
        )
        allow_guardian_imports(settings)
        if not settings.policies:  # only tests were named, and their policies lie beside them
            beside = tuple(dict.fromkeys(path.parent for path in paths))
            settings = settings.model_copy(update={"policies": beside})
        # Those that no scenario applies are tested by their Rego tests, if at all.
        with warnings_shown(but="NOT ENFORCED"):
            scenarios = asyncio.run(run_suites(suites, settings, os.environ, opa_url))
        rego = run_rego_tests(found.rego_tests, settings.policies)
    except (SetupError, Mistakes) as error:
        fail(re.split(r"\n(?=\S)", str(error)))  # opa goes on about a mistake in indented lines
    if not rego and not scenarios:
        fail(["no test was found; they are in files named *_test.rego and *.scenarios.yaml"])
    _report(rego, scenarios, verbose)


def _suites(files: list[Path]) -> "list[Suite]":
    from memwarden.config.documents import Mistake, Mistakes
    from memwarden.policy.workbench.scenarios import read_suites

    suites: list[Suite] = []
    found: list[Mistake] = []
    for file in files:
        try:
            suites += read_suites(file)
        except Mistakes as mistakes:
            found += mistakes.found
    if found:
        raise Mistakes(*found)
    return suites


def _report(rego: "list[Result]", scenarios: "list[Result]", verbose: bool) -> None:
    results = [*rego, *scenarios]
    for each in results:
        if each.problems or verbose:
            print(terminal.line(f"{'FAIL' if each.problems else 'ok  '} {each.place}: {each.name}"))
        for problem in each.problems:
            print(terminal.line(f"       {problem}"))
    failed = sum(bool(each.problems) for each in results)
    ran = (terminal.counted(len(rego), "Rego test"), terminal.counted(len(scenarios), "scenario"))
    print(f"Ran {' and '.join(ran)}: {f'{failed} failed' if failed else 'all passed'}.")
    if failed:
        raise typer.Exit(terminal.REFUSED)


def build(
    paths: Annotated[
        list[Path], Argument(metavar="PATH", help="A file or folder of Rego and data.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The bundle to write, a .tar.gz.")
    ],
    revision: Annotated[
        str, Option(help="Its name in decisions and audit records, such as a commit.")
    ] = "",
    signing_key: Annotated[
        Path | None,
        Option(metavar="FILE", help="A private key in PEM form, or a file with an HMAC secret."),
    ] = None,
    signing_alg: Annotated[
        SigningAlgorithm | None,
        Option(metavar="NAME", help="RS256 by default; RS, PS, ES or HS with 256, 384 or 512."),
    ] = None,
    key_id: Annotated[str | None, Option(help="The key's id in the signature.")] = None,
    scope: Annotated[str, Option(help="What the signature is for, such as production.")] = "",
) -> None:
    """Check policies, and pack them as an OPA bundle that loads without opa."""
    if not signing_key and (signing_alg or key_id or scope):
        terminal.misused("--signing-alg, --key-id and --scope need --signing-key")
    if not output.name.lower().endswith((".tar.gz", ".tgz")):
        terminal.misused("--output must end in .tar.gz or .tgz")

    from memwarden.policy.workbench import bundles

    built = bundles.build(
        paths,
        output,
        revision=revision,
        key_file=signing_key,
        algorithm=signing_alg or "RS256",
        key_id=key_id,
        scope=scope,
    )
    for warning in built.warnings:
        terminal.note(f"warning: {warning}")
    signed = "signed" if signing_key else "unsigned"
    holds = ", ".join(built.policies) or "no policy"
    print(terminal.line(f"Wrote {output} ({signed}), revision {built.revision}, with {holds}."))
