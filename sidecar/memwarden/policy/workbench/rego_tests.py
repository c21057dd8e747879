"""Finds the tests beside policies, and runs those written in Rego with `opa test`."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from memwarden.config.documents import read_text
from memwarden.core.errors import SetupError
from memwarden.policy.data import merge, nested, parse_data
from memwarden.policy.engine import read_sources
from memwarden.policy.program import read_shipped
from memwarden.policy.source import is_test
from memwarden.policy.workbench.scenarios import SUFFIXES, Result

_TIMEOUT = 600
# Such a file was surely meant to be run.
_MISNAMED = re.compile(r"(.*[._-])?(scenarios?|tests?)\.ya?ml", re.IGNORECASE)


@dataclass(slots=True)
class TestFiles:
    policies: list[Path] = field(default_factory=list)
    rego_tests: list[Path] = field(default_factory=list)
    scenarios: list[Path] = field(default_factory=list)
    misnamed: list[Path] = field(default_factory=list)


def find_tests(paths: Sequence[Path]) -> TestFiles:
    found, seen = TestFiles(), set[Path]()
    for path in paths:
        try:
            path.stat()
            files = list(_walk(path, seen))
        except OSError as error:
            raise SetupError(f"{error.filename}: can't be read ({error.strerror})") from None
        found.rego_tests += (file for file in files if is_test(file.name))
        found.scenarios += (file for file in files if _is_scenarios(file))
        others = (file for file in files if not _is_scenarios(file))
        found.misnamed += (file for file in others if _MISNAMED.fullmatch(file.name))
        if path.is_dir() or not (is_test(path.name) or _is_scenarios(path)):
            found.policies.append(path)
    return found


def _is_scenarios(file: Path) -> bool:
    return file.name.lower().endswith(SUFFIXES)


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    if (real := path.resolve()) in seen:
        return
    seen.add(real)
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir()):
        if not entry.name.startswith("."):
            yield from _walk(entry, seen)


def run_rego_tests(tests: Sequence[Path], policies: Sequence[Path]) -> list[Result]:
    """opa gets what a sidecar would load, so that no other YAML in the folder passes for data."""
    if not tests:
        return []
    sources = read_sources(policies)
    data = merge(
        (each.path, nested(each.mount, parse_data(each)))
        for each in sources
        if each.mount is not None
    )
    modules = [(each.path, each.text) for each in sources if each.mount is None]
    copied = {text for _, text in modules}
    modules += ((m.path, m.text) for m in read_shipped().modules if m.text not in copied)
    modules += ((str(file), read_text(file)) for file in tests)
    names = {f"{number}.rego": path for number, (path, _) in enumerate(modules)}
    with TemporaryDirectory(prefix="memwarden-tests-") as folder:
        Path(folder, "data.json").write_text(json.dumps(data))
        for name, (_, text) in zip(names, modules, strict=True):
            Path(folder, name).write_bytes(text.encode())
        done = _opa_test(folder)
    try:
        reports = json.loads(done.stdout) or []
    except ValueError:
        output = re.sub(r"\A(error: )?\d+ errors? occurred.*?:\s*", "", done.stderr.strip())
        problem = re.sub(r"\b\d+\.rego\b", lambda name: names.get(name[0], name[0]), output)
        raise SetupError(problem or "`opa test` failed") from None
    return [_result(report, names) for report in reports]


def _opa_test(folder: str) -> subprocess.CompletedProcess[str]:
    if (program := shutil.which("opa")) is None:
        raise SetupError("running Rego tests needs `opa` 1.0 or later on the PATH")
    try:
        return subprocess.run(
            [Path(program).absolute(), "test", "--format=json", "--timeout=30s", "."],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise SetupError(f"`opa test` took more than {_TIMEOUT} s") from None


def _result(report: Mapping[str, Any], names: Mapping[str, str]) -> Result:
    def place(at: Mapping[str, Any]) -> str:
        return f"{names.get(at['file'], at['file'])}:{at['row']}"

    problems = []
    if error := report.get("error"):
        problems.append(error.get("message", "") or "it ended in an error")
    elif report.get("skip"):
        problems.append("it is marked todo, so it didn't run")
    elif report.get("fail"):
        problems.append("it is false or undefined")
    return Result(place(report["location"]), report["name"], problems)
