"""Loads policies, all or nothing, and holds the last set that loaded."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Protocol

from memwarden.adapters.policy.files import read_sources
from memwarden.adapters.policy.hiding import hiding_words
from memwarden.adapters.policy.loaded import LoadedSet, Runner
from memwarden.adapters.policy.modules import POLICIES, Module
from memwarden.adapters.policy.program import Assembler, Program
from memwarden.adapters.policy.shipped import read_shipped
from memwarden.adapters.policy.source import Source
from memwarden.domain.errors import SetupError
from memwarden.domain.policy import BundleStatus

_log = logging.getLogger(__name__)


class _Backend(Protocol):
    async def hosted(self, names: frozenset[str]) -> tuple[frozenset[str], Sequence[Module]]:
        """Every policy that the engine has of its own, and the checked modules behind `names`."""

    async def activate(self, program: Program, hosted: frozenset[str]) -> Runner: ...

    async def close(self) -> None: ...


class Policies:
    def __init__(
        self,
        paths: Sequence[Path],
        *,
        opa_url: str | None = None,
        opa_token: str | None = None,
        timeout: float = 1.0,
    ) -> None:
        shipped = read_shipped()
        self._paths = tuple(paths)
        self._assembler = Assembler(shipped)
        self._loading = asyncio.Lock()
        self._current: LoadedSet | None = None
        self._warned: list[str] = []
        self.bundles: tuple[BundleStatus, ...] = ()
        """Those in `current`."""
        self._backend: _Backend
        # Each engine imports a large library that the other doesn't need.
        if opa_url:
            from memwarden.adapters.policy.server.backend import ServerBackend

            self._backend = ServerBackend(opa_url, opa_token, shipped.schema, timeout)
        else:
            from memwarden.adapters.policy.wasm.backend import WasmBackend

            self._backend = WasmBackend(shipped.wasm, timeout)

    @property
    def current(self) -> LoadedSet:
        if self._current is None:
            raise RuntimeError("no policies have been loaded yet")
        return self._current

    async def load(self, named: Mapping[str, str], bundle: Sequence[Source] = ()) -> None:
        """Load or reload. `named` maps each policy in use to where it was named.

        `bundle` is loaded with the files. After a SetupError, `current` is unchanged.
        """
        async with self._loading:
            program = await asyncio.to_thread(self._assemble, bundle)
            hosted = frozenset(named) - program.names
            offered, modules = await self._backend.hosted(hosted)
            if unknown := sorted(hosted - offered):
                problems = (_unknown(name, named[name], program, offered) for name in unknown)
                raise SetupError("\n".join(problems))
            revision, names = program.revision(modules), program.names | hosted
            last = self._current
            if last is None or (last.revision, last.names) != (revision, names):
                every = [*program.modules, *modules]
                words = await asyncio.to_thread(hiding_words, every, program.data)
                runner = await self._backend.activate(program, hosted)
                self._current = LoadedSet(revision, names, runner, words)
            self.bundles = tuple(origin.status for origin in program.origins)
            self._warn(program, named)

    async def close(self) -> None:
        await self._backend.close()

    def _assemble(self, bundle: Sequence[Source]) -> Program:
        return self._assembler.assemble([*read_sources(self._paths), *bundle])

    def _warn(self, program: Program, named: Mapping[str, str]) -> None:
        unused = {m.policy: m for m in program.own if m.policy and m.policy not in named}
        warnings = [
            f"{module.at()}: policy {name} is NOT ENFORCED, because nothing names it; "
            "add it to policy.always, or to a Memory's policies"
            for name, module in unused.items()
        ]
        warnings += program.warnings
        warnings += (
            f"{origin.status.source}: its signature is NOT CHECKED; give it as policy.bundle, "
            "with keys"
            for origin in program.origins
            if origin.unchecked_signature
        )
        for warning in warnings:
            if warning not in self._warned:
                _log.warning("%s", warning)
        self._warned = warnings


def _unknown(name: str, where: str, program: Program, hosted: frozenset[str]) -> str:
    known = sorted(program.names | hosted)
    package = ".".join((*POLICIES, name))
    misplaced = [module for module in program.own if module.package[-1] == name]
    if misplaced:
        fix = f"change the package at {misplaced[0].at()} to {package}"
    elif nearest := get_close_matches(name.lower(), known, n=1):
        fix = f"did you mean {nearest[0]}?"
    else:
        fix = f"give --policies a file with `package {package}`, or use one of {', '.join(known)}"
    return f"{where}: unknown policy {name!r}; {fix}"
