"""Changes to knowledge files through the bare stubs, and what they leave in the database."""

import contextlib
import subprocess
import zlib

import grpc
import pytest
from google.protobuf import message_factory

from memwarden.v1 import knowledge_pb2, knowledge_pb2_grpc, memory_pb2
from tests.support.sidecars import manifest

COPY = {"agent": "helper", "client": "north", "instance": "one"}
PERSON = {"user": "pat", "client": "north"}
ADMIN = {"user": "boss", "roles": ["org-admin"]}
SKILL = "---\nname: draw\ndescription: Draws charts.\n---\n# Drawing\n"
TABLES = ("repositories", "packs", "scopes", "items", "postings")
_METHODS = knowledge_pb2.DESCRIPTOR.services_by_name["KnowledgeService"].methods_by_name


def knowledge(**spec):
    return [manifest("knowledge", type="knowledge", **spec)]


class Files:
    """One caller, at one repository."""

    def __init__(self, served, claims, tier="client", owner=""):
        self._served, self._metadata = served, served.metadata(**claims)
        self._stub = knowledge_pb2_grpc.KnowledgeServiceStub(served.channel)
        self._place = {"tier": f"TIER_{tier.upper()}", "owner": owner}

    async def call(self, name, **request):
        kind = _METHODS[name].input_type
        place = self._place if "tier" in kind.fields_by_name else {}
        message = message_factory.GetMessageClass(kind)(**place, **request)
        return await getattr(self._stub, name)(message, metadata=self._metadata)

    async def write(self, bodies, **request):
        """Text, bytes, or None to delete, by path."""
        kinds = {str: "content", bytes: "data"}
        edits = [
            {"path": path, **({"delete": True} if body is None else {kinds[type(body)]: body})}
            for path, body in bodies.items()
        ]
        return (await self.call("WriteFiles", edits=edits, **request)).written

    async def put(self, path, body, **request):
        return await self.write({path: body}, **request)

    async def delete(self, path, **request):
        return (await self.call("DeleteFile", path=path, **request)).written

    async def revert(self, revision, **request):
        return (await self.call("RevertCommit", revision=revision, **request)).written

    async def purge(self, path, **request):
        return (await self.call("PurgePath", path=path, **request)).written

    async def read(self, path, **request):
        file = (await self.call("ReadFile", path=path, **request)).file
        return file.data or file.content

    async def paths(self):
        return [each.file.path for each in (await self.call("ListFiles", page_size=200)).entries]

    async def log(self):
        return list((await self.call("ListCommits", page_size=200)).commits)

    async def found(self, query, **request):
        return [hit.path for hit in (await self.call("SearchFiles", query=query, **request)).hits]

    async def erase(self, **request):
        message = memory_pb2.EraseRequest(**request)
        return await self._served.stub.Erase(message, metadata=self._metadata)


async def refused(call):
    """As "CODE: message"."""
    with pytest.raises(grpc.aio.AioRpcError) as failure:
        await call
    return f"{failure.value.code().name}: {failure.value.details()}"


async def tables(site):
    return [sorted(await site.query(f"SELECT * FROM {table}"), key=repr) for table in TABLES]


def inflated(data):
    """What every zlib stream in it holds, wherever it starts."""
    found, start, view = [], -1, memoryview(data)
    while (start := data.find(b"\x78", start + 1)) >= 0:
        with contextlib.suppress(zlib.error):
            found.append(zlib.decompressobj().decompress(view[start : start + 65536]))
    return b"\n".join(found)


def _sqlite_files(site):
    """Read by another process: closing a file here would drop this process's SQLite locks."""
    files = sorted(site.state.glob("memory.db*"))
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


async def everything(site):
    """All that the database holds, in lower case, with its packs and SQLite's files inflated."""
    parts = [bytes(data) for (data,) in await site.query("SELECT data FROM packs")]
    parts += [] if site.database else [_sqlite_files(site)]
    return site.dump() + b"\n".join([*parts, *map(inflated, parts)]).lower()


def cached(*served):
    """The objects in those sidecars' caches."""
    repositories = [each for one in served for each in one.sidecar.repositories._cache.values()]
    objects = (inflated(entry) for each in repositories for entry in each.entries.values())
    return b"\n".join(objects).lower()
