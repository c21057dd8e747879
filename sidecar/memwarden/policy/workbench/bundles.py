"""Makes a bundle that OPA accepts, and that a sidecar can load without `opa`."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from memwarden.config.files import replace_file
from memwarden.core.errors import SetupError
from memwarden.policy import opa
from memwarden.policy.bundle import reading, signatures
from memwarden.policy.bundle.archive import FILE, REVISION_RULE, is_revision, pack, write_manifest
from memwarden.policy.bundle.keys import key_from_file
from memwarden.policy.bundle.reading import check_package
from memwarden.policy.engine import read_sources
from memwarden.policy.modules import Module, effects_by_policy
from memwarden.policy.program import Assembler, Program, read_shipped
from memwarden.policy.source import digest
from memwarden.policy.wasm.backend import WasmBackend


@dataclass(frozen=True, slots=True)
class Built:
    packed: bytes
    revision: str
    """As a sidecar of this version, with no other policies, reports it."""
    policies: Sequence[str]
    warnings: Sequence[str]


def build_bundle(
    paths: Sequence[Path], name: str, revision: str, key: signatures.SigningKey | None, scope: str
) -> Built:
    if not is_revision(revision):
        raise SetupError(f"the revision {REVISION_RULE}")
    if not opa.installed():
        raise SetupError("building a bundle needs `opa` 1.0 or later on the PATH")
    shipped = read_shipped()
    program = Assembler(shipped).assemble(read_sources(paths))
    files = _files(program, revision)
    if key:
        files[signatures.FILE] = signatures.sign(files, key, scope)
    packed = pack(files)
    # Read back and started as a sidecar would, so that a limit or a builtin is met here.
    origin = reading.read_bundle(name, packed)[0].origin
    assert origin is not None
    loaded = replace(program, origins=(origin,), precompiled=bool(program.own))
    WasmBackend(shipped.wasm, timeout=1).prepare(loaded)
    policies = sorted(effects_by_policy(program.own))
    return Built(packed, loaded.revision(), policies, program.warnings)


def _files(program: Program, revision: str) -> dict[str, bytes]:
    paths = [*(m.package for m in program.own), *((key,) for key in json.loads(program.data))]
    if not paths:
        raise SetupError("nothing to build: no .rego file of your own, and no data, was found")
    # One data.json, since reading YAML takes opa.
    files = {FILE: write_manifest(revision, paths), "data.json": program.data}
    if not program.own:
        return files
    for module in program.own:
        check_package(module.path, module.text, module.tree)
    modules = reading.needed(program.own, program.shipped)
    index = {
        "format": reading.COMPILED_FORMAT,
        "fingerprint": reading.fingerprint(modules),
        "trees": {digest(module.text): module.tree for module in program.own},
    }
    files[reading.COMPILED_INDEX] = json.dumps(index, separators=(",", ":")).encode()
    files[reading.COMPILED_WASM] = opa.build(modules)
    return files | _rego(program.own)


def _rego(modules: Sequence[Module]) -> dict[str, bytes]:
    """Named from the folder that they share, so that the builder's own paths stay out."""
    paths = [Path(os.path.normpath(Path(module.path).absolute())) for module in modules]
    top = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(top).with_suffix(".rego").as_posix() for path in paths]
    if len(set(names)) < len(names):
        raise SetupError(f"two files would both be {max(names, key=names.count)}; rename one")
    return {name: module.text.encode() for name, module in zip(names, modules, strict=True)}


def build(
    paths: Sequence[Path],
    output: Path,
    *,
    revision: str = "",
    key_file: Path | None = None,
    algorithm: str = "RS256",
    key_id: str | None = None,
    scope: str = "",
) -> Built:
    """After a SetupError, `output` is as it was."""
    try:
        key = key_from_file(key_file, algorithm, key_id, private=True) if key_file else None
    except ValueError as error:
        raise SetupError(f"the file given as --signing-key {error}; see --signing-alg") from None
    built = build_bundle(paths, str(output), revision, key, scope)
    try:
        replace_file(output, built.packed)
    except OSError as error:
        raise SetupError(f"{output}: can't be written ({error.strerror})") from None
    return built
