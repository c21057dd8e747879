"""The engine that runs policies on an OPA server.

OPA takes one module at a time, and each is live at once. So a program goes up as a release: under
a root of its own, named for its content, with its entry point last. Sidecars with the same files
share a release, and renew its lease.
"""

import asyncio
import hashlib
import json
import logging
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, urlsplit

import orjson

from memwarden.core import background_tasks
from memwarden.core.errors import SetupError
from memwarden.core.validation import MIB
from memwarden.http_client import (
    ANY_STATUS,
    JSON,
    Disconnected,
    HttpClient,
    HttpError,
    TlsFailed,
    Unreachable,
    bearer,
)
from memwarden.policy import opa
from memwarden.policy.data import merge, nested
from memwarden.policy.loaded import Evaluation, EvaluationFailed, allowance
from memwarden.policy.modules import (
    PACKAGE,
    Module,
    Node,
    Ref,
    for_server,
    name_of,
    nodes,
    overlap,
    references,
)
from memwarden.policy.program import Program
from memwarden.policy.source import PolicyFile, is_test
from memwarden.policy.strict import inspect

_log = logging.getLogger(__name__)

_ROOT = "memwarden_sidecars"
_LEASES = f"{_ROOT}/leases"
_PLACEHOLDER = "r" + "0" * 16
_LEASE_SECONDS = 3600
_RENEW_SECONDS = 600
_RETRY_SECONDS = 0.25
_UPKEEP_SECONDS = 10
_ANSWER_BYTES = 1024 * MIB  # a list of modules holds every syntax tree on the server
_NOT_OPA = "doesn't answer as OPA does; check policy.opa_url"


class ServerError(Exception):
    """Its text holds nothing that was sent or received."""


class _ChangeRefused(Exception):
    def __init__(self, answer: dict[str, Any]) -> None:
        super().__init__(answer.get("message"))
        self.errors = answer.get("errors") or ()


class OpaClient:
    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url.strip())
            is_url = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url:
            raise SetupError("policy.opa_url is not a URL such as http://127.0.0.1:8181")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise SetupError(
                "policy.opa_url takes no user, password or query; configure a bearer token instead"
            )
        token = token.strip() if token else None
        if token and not (token.isascii() and token.isprintable()):
            raise SetupError("the OPA server's token must be one line of ASCII")
        origin = f"{parts.scheme}://{parts.netloc}"
        self.label = f"the OPA server at {origin}"
        self._url = f"{origin}{parts.path.rstrip('/').removesuffix('/v1')}/v1"
        self._http = HttpClient(bearer(token))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.close()

    async def decide(self, path: str, document: bytes, timeout: float) -> tuple[int, Any]:
        return await self._request("POST", f"data/{path}", b'{"input":%b}' % document, timeout)

    async def modules(self) -> list[dict[str, Any]]:
        """The id, text and syntax tree of every module."""
        match await self._request("GET", "policies"):
            case 200, {"result": list(modules)}:
                return modules
        raise ServerError(_NOT_OPA)

    async def data(self, path: str) -> Any:
        """Raises KeyError if there is none."""
        return (await self._request("GET", f"data/{path}"))[1]["result"]

    async def change(self, method: str, path: str, body: str | None = None) -> None:
        status, answer = await self._request(method, path, body.encode() if body else None)
        if status not in (200, 204):
            raise _ChangeRefused(answer)

    async def _request(
        self, method: str, path: str, body: bytes | None = None, seconds: float = _UPKEEP_SECONDS
    ) -> tuple[int, dict[str, Any]]:
        url = f"{self._url}/{path}"
        kind = JSON if path.startswith("data/") else {"Content-Type": "text/plain"}
        try:
            reply = await self._http.send(
                method,
                url,
                body,
                headers=kind,
                limit=_ANSWER_BYTES,
                accept=ANY_STATUS,
                seconds=seconds,
            )
        except (Unreachable, Disconnected):
            raise ServerError("can't be reached; check that it is running") from None
        except TlsFailed:
            raise ServerError("failed the TLS handshake; check its certificate") from None
        except HttpError as error:
            raise ServerError(f"{error}; check policy.opa_url") from None
        if reply.status in (401, 403):
            raise ServerError(f"refused access (HTTP {reply.status}); check the token")
        with suppress(ValueError):
            answer = {} if reply.status == 204 else orjson.loads(reply.body)
            if isinstance(answer, dict):
                return reply.status, answer
        raise ServerError(_NOT_OPA)


@dataclass(frozen=True, slots=True)
class _Upload:
    id: str
    text: str
    origin: str
    """The file that it came from, whose lines it keeps."""


@dataclass(frozen=True, slots=True)
class _Release:
    name: str
    uploads: Sequence[_Upload]
    """Each needs only those before it."""
    data: str
    """As JSON."""

    @property
    def decision_path(self) -> str:
        return f"{_ROOT}/{self.name}/{PACKAGE}/decision"


def _release_of(program: Program, hosted: frozenset[str]) -> _Release:
    draft = [text for _, text in _texts(program, hosted, f"{_ROOT}.{_PLACEHOLDER}")]
    name = "r" + hashlib.sha256(json.dumps(draft).encode() + program.data).hexdigest()[:16]
    texts = _texts(program, hosted, f"{_ROOT}.{name}")
    uploads = [
        _Upload(f"{_ROOT}/{name}/{i:05}", text, origin) for i, (origin, text) in enumerate(texts)
    ]
    # Set with the data, in one write, so that the entry point can tell that the data is there.
    data = json.loads(program.data) | {PACKAGE: {"has_data": True}}
    return _Release(name, uploads, json.dumps(data))


def _texts(program: Program, hosted: frozenset[str], root: str) -> list[tuple[str, str]]:
    texts = [("a generated module", text) for text in _declarations(program.own, root)]
    proofs = [f"data.{root}.{PACKAGE}.has_data"]
    for i, module in enumerate(program.modules):
        marker = f"memwarden_file_{i}"
        texts.append((module.path, f"{_moved(module, root)}\n{marker}(_) := true\n"))
        proofs.append(f"data.{root}{_path(module.package)}.{marker}(0)")
    # A policy that lost a file or its data would still answer, with less to say.
    decision = "decision := answers if {\n\t" + "\n\t".join(proofs) + "\n}\n"
    main = for_server(program.modules, root, hosted)
    return [*texts, ("the entry point", f"{main}\n{decision}")]


def _moved(module: Module, root: str) -> str:
    """The module's text, with its package and every reference to `data` under `root`."""
    edits = {_position(module.tree["package"]["path"][1]): (0, f"{root}.")}
    imports = [i for i in module.tree.get("imports", ()) if "alias" in i or i["path"]["value"][1:]]
    for node in nodes([imports, module.rules]):
        if node.get("type") == "var" and node["value"] == "data":
            edits[_position(node)] = (len("data"), f".{root}")
    lines = module.text.split("\n")
    for (row, column), (skip, text) in sorted(edits.items(), reverse=True):
        line = lines[row]
        lines[row] = line[: column + skip] + text + line[column + skip :]
    return "\n".join(lines)


def _position(node: Node) -> tuple[int, int]:
    return node["location"]["row"] - 1, node["location"]["col"] - 1


def _declarations(modules: Sequence[Module], root: str) -> list[str]:
    """Rules that never hold, one for each real rule, so that files may use each other."""
    if len(modules) < 2:
        return []
    packages: dict[Ref, set[str]] = {}
    for module in modules:
        packages.setdefault(module.package, set()).update(map(_declaration, module.rules))
    return [
        "\n".join([f"package {root}{_path(package)}", *sorted(rules)])
        for package, rules in sorted(packages.items())
    ]


def _declaration(rule: Node) -> str:
    head, name = rule["head"], name_of(rule)
    text = name[0] + _path(name[1:]) + "[x]" * (len(head["ref"]) - len(name))
    if head.get("args"):
        text += f"({', '.join('_' * len(head['args']))})"
    return f"{text} {':=' if 'value' in head else 'contains'} x if {{ false; x := input }}"


def _path(names: Ref) -> str:
    return "".join(
        f".{name}" if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"[{json.dumps(name)}]"
        for name in names
    )


async def find_hosted(
    client: OpaClient, names: frozenset[str], schema: dict[str, Any]
) -> tuple[frozenset[str], Sequence[Module]]:
    """The operator's policies on the server, and the modules that `names` need, once checked."""
    modules = [
        Module(f"{client.label}, {listed['id']}", listed["raw"], listed["ast"])
        for listed in await client.modules()
        if not listed["id"].startswith(f"{_ROOT}/") and not is_test(listed["id"])
    ]
    needed = [module for module in modules if module.policy in names]
    paths: set[Ref] = set()
    for module in needed:  # It grows as the loop finds what each module reads.
        read = {ref[1:] for ref, _ in references(module.rules) if ref[:1] == ("data",) and ref[1:]}
        paths |= read
        needed += [m for m in modules if m not in needed and _defines(m, read)]
    stored = {path for path in paths if not any(_defines(m, {path}) for m in needed)}
    data = await _fetch(client, stored)
    await asyncio.to_thread(_inspect, needed, data, schema)
    return frozenset(module.policy for module in modules if module.policy), needed


def _defines(module: Module, paths: set[Ref]) -> bool:
    return any(overlap(module.package + name_of(r), path) for r in module.rules for path in paths)


async def _fetch(client: OpaClient, paths: set[Ref]) -> dict[str, Any]:
    documents = []
    for path in sorted(paths):
        if not any(path[:depth] in paths for depth in range(len(path))):
            with suppress(KeyError):
                found = await client.data("/".join(quote(key, safe="") for key in path))
                documents.append((client.label, nested(path, found)))
    return merge(documents)


def _inspect(modules: Sequence[Module], data: dict[str, Any], schema: dict[str, Any]) -> None:
    # The server's syntax trees have no line numbers. They will do where there is no `opa`.
    if has_opa := opa.installed():
        modules = [Module(m.path, m.text, opa.parse(PolicyFile(m.path, m.text))) for m in modules]
    inspect(modules, (), (), data, schema, types=has_opa)


class ServerBackend:
    """Keeps the current release on the server, and asks it for decisions."""

    def __init__(self, url: str, token: str | None, schema: dict[str, Any], timeout: float) -> None:
        self.client = OpaClient(url, token)
        self.timeout = timeout
        self.needs_check = asyncio.Event()
        """Set by a call that found the server down or without the release."""
        self._schema = schema
        self._release: _Release | None = None
        self._keeper: asyncio.Task[None] | None = None

    async def hosted(self, names: frozenset[str]) -> tuple[frozenset[str], Sequence[Module]]:
        if not names:
            return frozenset(), ()
        async with self._reporting():
            return await find_hosted(self.client, names, self._schema)

    async def activate(self, program: Program, hosted: frozenset[str]) -> "_ServerRunner":
        release = await asyncio.to_thread(_release_of, program, hosted)
        async with self._reporting():
            await self._install(release)
        self._release = release
        return _ServerRunner(self, release.decision_path)

    async def close(self) -> None:
        if self._keeper is not None:
            await background_tasks.stop(self._keeper)
        await self.client.close()

    @asynccontextmanager
    async def _reporting(self) -> AsyncIterator[None]:
        if self._keeper is None:
            self._keeper = asyncio.create_task(self._keep_installed())
        try:
            yield
        except ServerError as error:
            raise SetupError(f"{self.client.label} {error}") from None
        except TimeoutError:
            raise SetupError(f"{self.client.label} timed out; check that it is running") from None
        except _ChangeRefused as error:
            raise SetupError(
                f"{self.client.label} refused a change: {error}. The sidecar must be "
                f"allowed to write under {_ROOT}, and no bundle's roots may cover that"
            ) from None

    async def _install(self, release: _Release) -> bool:
        """Whether anything had to be uploaded."""
        # The lease comes first, so that even half a release is swept in the end.
        lease = json.dumps({"at": time.time()})
        await self.client.change("PUT", f"data/{_LEASES}/{release.name}", lease)
        if await self._answers(release):
            return False
        # Uploading what is there already changes nothing, so sidecars may race.
        await self.client.change("PUT", f"data/{_ROOT}/{release.name}", release.data)
        origins = {upload.id: upload.origin for upload in release.uploads}
        for upload in release.uploads:
            try:
                await self.client.change("PUT", f"policies/{upload.id}", upload.text)
            except _ChangeRefused as error:
                found = "\n".join(map(opa.describe, error.errors))
                if not found:
                    raise
                for module, origin in origins.items():
                    found = found.replace(module, origin)
                raise SetupError(f"{found} (says {self.client.label})") from None
        if not await self._answers(release):
            raise ServerError("lost the policies just uploaded; is the URL one server's own?")
        return True

    async def _answers(self, release: _Release) -> bool:
        status, body = await self.client.decide(release.decision_path, b"{}", _UPKEEP_SECONDS)
        return status == 200 and "result" in body

    async def _keep_installed(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RENEW_SECONDS):
                    await self.needs_check.wait()
            await self._restore()

    async def _restore(self) -> None:
        reported = None
        while True:
            self.needs_check.clear()
            try:
                async with self._reporting():
                    if self._release is not None and await self._install(self._release):
                        _log.warning("%s had lost the policies; restored", self.client.label)
                    break
            except SetupError as error:
                if reported != (reported := str(error)):
                    _log.error("%s", error)
            await asyncio.sleep(_RETRY_SECONDS)
        try:
            async with self._reporting():
                await self._sweep()
        except Exception as error:  # Whatever others wrote there, restoring must go on.
            _log.warning("old policies were not removed: %s", error)
        await asyncio.sleep(_RETRY_SECONDS)

    async def _sweep(self) -> None:
        """Remove the releases that no sidecar has renewed."""
        try:
            leases = await self.client.data(_LEASES)
        except KeyError:
            return
        for name, lease in leases.items():
            if lease["at"] < time.time() - _LEASE_SECONDS:
                ids = [module["id"] for module in await self.client.modules()]
                for module in sorted(ids, reverse=True):
                    if module.startswith(f"{_ROOT}/{name}/"):
                        await self.client.change("DELETE", f"policies/{module}")
                with suppress(_ChangeRefused):
                    await self.client.change("DELETE", f"data/{_ROOT}/{name}")
                await self.client.change("DELETE", f"data/{_LEASES}/{name}")


@dataclass(frozen=True, slots=True)
class _ServerRunner:
    _backend: ServerBackend
    _path: str

    async def run(self, names: Sequence[str], request: bytes, *, alone: bool) -> Evaluation:
        backend, single = self._backend, len(names) == 1
        timeout, start = allowance(backend.timeout, request), time.monotonic()
        try:
            status, body = await backend.client.decide(self._path, request, timeout)
        except TimeoutError:
            raise EvaluationFailed("it timed out", final=single) from None
        except ServerError as error:
            backend.needs_check.set()
            raise EvaluationFailed(f"the OPA server {error}", final=True) from None
        if status != 200:
            # The server's message can quote the input.
            conflict = "eval_conflict_error" in str(body)
            cause = "a rule gave conflicting values" if conflict else f"OPA answered HTTP {status}"
            raise EvaluationFailed(cause, final=single)
        answers = body.get("result")
        if not isinstance(answers, dict):
            backend.needs_check.set()
            raise EvaluationFailed("the OPA server has lost the policies", final=True)
        return Evaluation(answers, prompt=time.monotonic() - start <= backend.timeout / 2)
