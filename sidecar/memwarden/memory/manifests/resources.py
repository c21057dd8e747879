"""The manifests that are resources in a Kubernetes API server."""

import asyncio
import contextlib
import json
import logging
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from memwarden.config.config import Config
from memwarden.config.documents import Document, Mistakes, Position, parse
from memwarden.config.sections import NAMESPACE, NAMESPACE_RULE
from memwarden.core.errors import SetupError
from memwarden.memory.manifests.catalog import Unreadable
from memwarden.memory.manifests.kubernetes_api import Api, ApiError, Object

log = logging.getLogger(__name__)

_PAGE = "200"
_GONE = 410
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
# Short, since a connection that died silently is noticed only when its watch should have ended.
_WATCH_SECONDS = (60, 120)
# A watch from a version that the server hasn't reached, as after a restore of etcd, stays empty.
_MOST_EMPTY_WATCHES = 3


@dataclass(frozen=True, slots=True)
class Resource:
    namespace: str
    name: str
    manifest: str
    """As JSON, without the status and the metadata that say nothing about the Memory."""
    version: str
    generation: int
    status: Object

    @property
    def id(self) -> str:
        return f"{self.namespace}/{self.name}"


class Memories:
    """A copy of one namespace's Memory resources, kept up by a list and then watches."""

    def __init__(self, api: Api, namespace: str, changed: Callable[[], None]) -> None:
        """`changed` is called for a change of manifests, and not for one of status."""
        self.api = api
        self.namespace = namespace
        self.resources: dict[str, Resource] = {}
        self._path = f"/apis/joch.dev/v1alpha1/namespaces/{namespace}/memories"
        self._changed = changed
        self._version = ""
        self._empty_watches = 0
        self._problem = ""

    async def list(self) -> None:
        """All or nothing. It names no version, so a lagging server can't bring back an old set."""
        found: dict[str, Resource] = {}
        query = {"limit": _PAGE}
        while query.get("continue") != "":
            page = await self.api.call("GET", self._path, None, **query)
            with _well_formed():
                if page["kind"] != "MemoryList":
                    raise ValueError
                found |= {each.name: each for each in map(self._resource, page["items"])}
                version = page["metadata"]["resourceVersion"]
                query["continue"] = page["metadata"].get("continue") or ""
        before, self.resources, self._version = self.resources, found, version
        self._empty_watches = 0
        if _manifests(before) != _manifests(found):
            self._changed()

    async def follow(self) -> None:
        """For ever. Whatever goes wrong, `resources` stays as it last was."""
        pause = _FIRST_PAUSE
        while True:
            start = time.monotonic()
            try:
                if not self._version or self._empty_watches >= _MOST_EMPTY_WATCHES:
                    await self.list()
                    self._note("")
                await self._watch()
            except ApiError as error:
                if error.status == _GONE:
                    self._version = ""
                else:
                    self._note(str(error))
            else:
                self._note("")
            # However it ended: a proxy can end every watch at once, and with no error.
            lasted = time.monotonic() - start > _LONGEST_PAUSE
            pause = _FIRST_PAUSE if lasted else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))  # so a fleet doesn't move as one

    async def write_status(self, resource: Resource, status: Object) -> None:
        """Fails with 409 if the resource has changed, as the status may no longer be true."""
        patch = {"metadata": {"resourceVersion": resource.version}, "status": status}
        await self.api.call("PATCH", f"{self._path}/{resource.name}/status", patch)

    async def _watch(self) -> None:
        self._empty_watches += 1
        events = self.api.watch(self._path, self._version, random.randint(*_WATCH_SECONDS))
        async with contextlib.aclosing(events):
            async for event in events:
                # An event that can't be used leaves a gap, which only a new list closes.
                self._version = ""
                with _well_formed():
                    self._apply(event["type"], event["object"])
                    self._version = event["object"]["metadata"]["resourceVersion"]
                self._empty_watches = 0
                self._note("")

    def _apply(self, kind: str, found: Object) -> None:
        if kind == "ERROR":
            raise ApiError.answered(int(found["code"]))
        if kind == "BOOKMARK":
            return
        resource = self._resource(found)
        before = self.resources.pop(resource.name, None)
        if kind != "DELETED":
            self.resources[resource.name] = resource
        if kind == "DELETED" or before is None or before.manifest != resource.manifest:
            self._changed()

    def _resource(self, found: Object) -> Resource:
        metadata = found["metadata"]
        name = metadata["name"]
        manifest = {
            "apiVersion": "joch.dev/v1alpha1",
            "kind": "Memory",
            "metadata": {
                "name": name,
                "namespace": self.namespace,
                "labels": metadata.get("labels"),
            },
            "spec": found.get("spec"),
        }
        status = found.get("status")
        return Resource(
            self.namespace,
            name,
            json.dumps(manifest, sort_keys=True),
            metadata["resourceVersion"],
            metadata.get("generation", 0),
            status if isinstance(status, dict) else {},
        )

    def _note(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning("the Memory resources of %s stay as they were: %s", self.namespace, problem)
        elif self._problem and not problem:
            log.info("the Memory resources of %s are followed again", self.namespace)
        self._problem = problem


def _manifests(resources: dict[str, Resource]) -> set[str]:
    return {each.manifest for each in resources.values()}


@contextlib.contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ApiError("the answer isn't what an API server would give") from None


class Resources:
    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        section = config.kubernetes
        if not section.namespaces and not re.fullmatch(NAMESPACE, config.namespace):
            raise SetupError(f"namespace {NAMESPACE_RULE}; or set kubernetes.namespaces")
        url = section.api_server or _in_cluster(environ)
        api = Api(url, section.token_file, section.ca_file, section.timeout)
        self.changed = asyncio.Event()
        self.namespaces = [
            Memories(api, name, self.changed.set)
            for name in dict.fromkeys(section.namespaces or [config.namespace])
        ]
        self.taken: Mapping[str, Resource] = {}
        """By id, as they were at the last `take`."""
        self._parsed: dict[str, Document | Unreadable] = {}

    async def start(self) -> None:
        for memories in self.namespaces:
            try:
                await memories.list()
            except ApiError as error:
                raise SetupError(
                    f"kubernetes: the Memory resources of {memories.namespace} can't be listed "
                    f"at {memories.api.url}: {error}"
                ) from None
        self.take()

    def take(self) -> None:
        self.changed.clear()
        self.taken = {r.id: r for memories in self.namespaces for r in memories.resources.values()}

    def documents(self) -> list[Document | Unreadable]:
        resources = self.taken.values()
        self._parsed = {r.manifest: self._parsed.get(r.manifest) or _parse(r) for r in resources}
        return list(self._parsed.values())


def _parse(resource: Resource) -> Document | Unreadable:
    try:
        return parse(resource.manifest, Position(f"the resource {resource.id}"))
    except Mistakes as mistakes:
        metadata = {"name": resource.name, "namespace": resource.namespace}
        return Unreadable(mistakes.found, ({"metadata": metadata},))


def _in_cluster(environ: Mapping[str, str]) -> str:
    host, port = (environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise SetupError(
            "kubernetes.watch: this is no pod, as KUBERNETES_SERVICE_HOST and "
            "KUBERNETES_SERVICE_PORT aren't set; set kubernetes.api_server"
        )
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
