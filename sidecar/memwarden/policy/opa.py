"""Runs the `opa` program. Every function here blocks."""

import json
import re
import shutil
import subprocess
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.policy.modules import PATH, Module, Node, for_wasm, nodes
from memwarden.policy.source import PolicyFile

_TIMEOUT = 60
_ILLEGAL_TOKEN = "look for a curly quote, a no-break space or other non-ASCII outside a string"
_ENTRY_POINT = re.compile(r"^([ \t]*#[ \t]*entrypoint:[ \t]*)true", re.MULTILINE)


def installed() -> bool:
    return shutil.which("opa") is not None


def parse(source: PolicyFile) -> Node:
    with _Workspace.holding([source]) as space:
        output = space.run("parse", "-f", "json", "--json-include", "locations,-comments", "0.rego")
    tree: Node = json.loads(output)
    for node in nodes(tree):
        if location := node.get("location"):
            node["location"] = {"row": location["row"], "col": location["col"]}
    return tree


def yaml_as_json(source: PolicyFile) -> bytes:
    """A list of one value.

    YAML dialects differ on `no`, `12:30` and `1e3`, and `opa test` must see the same data.
    """
    with _Workspace.holding([source], ".yaml") as space:
        return space.run("eval", "-d", "v:0.yaml", "-f", "raw", "[data.v]")


def check(modules: Sequence[Module], schema: Mapping[str, Any]) -> None:
    """Compile, with the input's types. Not --strict: an unused import does no harm."""
    # An annotation may name a schema that only its author has, and ours applies anyway.
    plain = [PolicyFile(module.path, module.text.replace("# METADATA", "#")) for module in modules]
    with _Workspace.holding(plain) as space:
        (space.folder / "schema.json").write_text(json.dumps(schema))
        space.run("check", "-s", "schema.json", *space.names)


def build(modules: Sequence[Module]) -> bytes:
    """WebAssembly whose only entry point answers for any of the policies."""
    main = PolicyFile("the entry point", for_wasm(modules))
    # OPA would export an annotated rule and all that use it, and fail if one is a function.
    plain = [PolicyFile(m.path, _ENTRY_POINT.sub(r"\1false", m.text)) for m in modules]
    with _Workspace.holding([*plain, main]) as space:
        space.run("build", "-t", "wasm", "-e", PATH, "-o", "out.tgz", *space.names)
        with tarfile.open(space.folder / "out.tgz") as bundle:
            wasm = bundle.extractfile("/policy.wasm")
            assert wasm is not None
            return wasm.read()


@dataclass(frozen=True, slots=True)
class _Workspace:
    """Numbered copies of files, so that opa sees exactly the text that was read and hashed."""

    folder: Path
    names: Mapping[str, str]

    @classmethod
    @contextmanager
    def holding(
        cls, files: Sequence[PolicyFile | Module], suffix: str = ".rego"
    ) -> Iterator["_Workspace"]:
        try:
            with TemporaryDirectory(prefix="memwarden-policies-") as folder:
                names = {f"{i}{suffix}": file.path for i, file in enumerate(files)}
                for name, file in zip(names, files, strict=True):
                    Path(folder, name).write_bytes(file.text.encode())
                yield cls(Path(folder), names)
        except OSError as error:
            raise SetupError(
                f"policies can't be compiled: {error}. "
                "It takes a working `opa` and a writable temporary folder (TMPDIR)"
            ) from None

    def run(self, *arguments: str) -> bytes:
        program = shutil.which("opa")
        if program is None:
            raise SetupError(
                f"{next(iter(self.names.values()))}: loading it needs `opa` 1.0 or later on the "
                "PATH; see https://www.openpolicyagent.org/docs#1-download-opa"
            )
        try:
            done = subprocess.run(
                [Path(program).absolute(), *arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise SetupError(f"`opa {arguments[0]}` took more than {_TIMEOUT} s") from None
        if done.returncode != 0:
            output = (done.stderr + done.stdout).decode(errors="replace").strip()
            raise SetupError(self._explain(output) or f"`opa {arguments[0]}` failed")
        return done.stdout

    def _explain(self, output: str) -> str:
        if output.startswith("{"):
            output = "\n".join(map(describe, json.loads(output)["errors"]))
        output = re.sub(r"\A(error: )?\d+ errors? occurred( during loading)?:\s*", "", output)
        output = re.sub(r"(?<=\.yaml): .*?yaml: line (\d+)", r":\1", output)
        output = output.replace("illegal token", f"illegal token ({_ILLEGAL_TOKEN})")
        return re.sub(r"\b\d+\.(rego|yaml)\b", lambda m: self.names.get(m[0], m[0]), output)


def describe(error: Mapping[str, Any]) -> str:
    """One of the errors that OPA reports as JSON."""
    at = error.get("location")
    return (f"{at['file']}:{max(at['row'], 1)}: " if at else "") + str(error.get("message"))
