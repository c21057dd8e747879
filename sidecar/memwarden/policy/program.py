"""Turns source files into a checked program, whichever engine will run it."""

import hashlib
import json
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.policy import opa
from memwarden.policy.bundle.reading import boundary_mistakes, tree_for
from memwarden.policy.data import merge, nested, parse_data
from memwarden.policy.modules import Module, effects_by_policy
from memwarden.policy.source import BundleOrigin, PolicyFile
from memwarden.policy.strict import inspect, refuse

_PARSERS = 4


@dataclass(frozen=True, slots=True)
class Shipped:
    """The shipped policies, as scripts/build_policies.py packed them from policies/."""

    modules: tuple[Module, ...]
    schema: dict[str, Any]
    wasm: bytes


def read_shipped() -> Shipped:
    packed = files(__package__) / "shipped.zip"
    with packed.open("rb") as file, zipfile.ZipFile(file) as archive:
        modules = tuple(Module(**module) for module in json.loads(archive.read("modules.json")))
        schema = json.loads(archive.read("input.schema.json"))
        return Shipped(modules, schema, archive.read("policy.wasm"))


@dataclass(frozen=True, slots=True)
class Program:
    shipped: tuple[Module, ...]
    own: tuple[Module, ...]
    """The operator's files."""
    data: bytes
    warnings: tuple[str, ...]
    origins: tuple[BundleOrigin, ...] = ()
    """The bundles among the sources."""
    precompiled: bool = False
    """There is no `opa`, so `own` must run as its bundle compiled it."""

    @property
    def modules(self) -> tuple[Module, ...]:
        return self.shipped + self.own

    @property
    def names(self) -> frozenset[str]:
        return frozenset(effects_by_policy(self.modules))

    def revision(self, hosted: Sequence[Module] = ()) -> str:
        """Covers the text and the data, not the files' names: every replica gets the same one."""
        texts = [sorted(module.text for module in group) for group in (self.modules, hosted)]
        content = hashlib.sha256(json.dumps(texts).encode() + self.data).hexdigest()[:16]
        published = sorted(filter(None, (origin.status.revision for origin in self.origins)))
        return "+".join([*published, content])


class Assembler:
    """Remembers its last work, so that a reload parses only the files that changed."""

    def __init__(self, shipped: Shipped) -> None:
        self._shipped = shipped
        self._parsed: dict[PolicyFile, Any] = {}
        self._last: tuple[Sequence[PolicyFile], Program] | None = None

    def assemble(self, sources: Sequence[PolicyFile]) -> Program:
        origins = tuple(dict.fromkeys(source.origin for source in sources if source.origin))
        if self._last is None or (self._last[0], self._last[1].origins) != (sources, origins):
            precompiled = bool(origins) and not opa.installed()
            try:
                self._last = sources, self._assemble(sources, origins, precompiled=precompiled)
            except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
                if not precompiled:
                    raise
                names = " or ".join(origin.status.source for origin in origins)
                raise SetupError(f"the compiled form of {names} is malformed") from None
        return self._last[1]

    def _assemble(
        self, sources: Sequence[PolicyFile], origins: tuple[BundleOrigin, ...], *, precompiled: bool
    ) -> Program:
        """`precompiled` takes syntax trees from the bundles, which were type-checked when built."""
        shipped = self._shipped.modules
        copies = {module.text.strip() for module in shipped}
        sources = [source for source in sources if source.text.strip() not in copies]
        with ThreadPoolExecutor(_PARSERS) as pool:
            values = pool.map(partial(self._parse, precompiled=precompiled), sources)
            parsed = dict(zip(sources, values, strict=True))
        self._parsed = {} if precompiled else parsed
        modules = {s: Module(s.path, s.text, tree) for s, tree in parsed.items() if s.mount is None}
        own = sorted(modules.values(), key=lambda module: module.text)
        documents = {s: nested(s.mount, v) for s, v in parsed.items() if s.mount is not None}
        if origins:
            refuse(list(boundary_mistakes(modules, documents)))
        files = [(source.path, document) for source, document in documents.items()]
        data = merge(files)
        warnings = inspect(own, shipped, files, data, self._shipped.schema, types=not precompiled)
        encoded = json.dumps(data, ensure_ascii=False, sort_keys=True).encode()
        return Program(
            shipped, tuple(own), encoded, tuple(warnings), origins, precompiled and bool(own)
        )

    def _parse(self, source: PolicyFile, *, precompiled: bool) -> Any:
        if source in self._parsed:
            return self._parsed[source]
        if source.mount is not None:
            return parse_data(source)
        if precompiled and source.origin:
            return tree_for(source, source.origin)
        return opa.parse(source)
