"""The deployment whose databases each release's folder holds, and all that its callers see."""

import dataclasses
import json

from tests.support.indexed import backend
from tests.support.sidecars import EVERY_TIER, manifest

MASTER_KEY = "the master key of the released databases"
NAMESPACES = ("default", "encrypted")
WRITER = {"user": "writer", "teams": ["sre"]}
MATE = {"user": "mate", "teams": ["sre"]}
ADMIN = {"user": "admin", "teams": ["sre"], "roles": ["org-admin", "platform"]}
COPY = {"user": "customer", "agent": "support", "client": "globex", "instance": "i1"}
RUN = {"execution_id": "run-1"}


def memories(namespace):
    """The same ones in each namespace, and in one of them encrypted."""
    privacy = {"encryption": "required"} if namespace == "encrypted" else {}
    declared = [
        manifest("default", tiers=EVERY_TIER, privacy=privacy),
        manifest("fixes", type="procedural", privacy=privacy),
        manifest("events", type="episodic", privacy=privacy | {"piiHandling": "pseudonymize"}),
        manifest("board", type="blackboard", privacy=privacy),
        manifest("indexed", backend=backend("qdrant"), privacy=privacy),
        manifest("knowledge", type="knowledge", privacy=privacy),
    ]
    for each in declared:
        each["metadata"]["namespace"] = namespace
    return declared


async def start(site, endpoint, index, namespace, *more_memories):
    site.environ |= {
        "MEMWARDEN_SECRET_MASTER_KEY": MASTER_KEY,
        "MEMWARDEN_SECRET_VECTORS": index.url,
    }
    other = (each for name in NAMESPACES if name != namespace for each in memories(name))
    return await site.start(
        namespace=namespace,
        memories=[
            *memories(namespace),
            *(each for each in other if each["spec"]["type"] != "knowledge"),
            *more_memories,
        ],
        memory=endpoint.settings("model-a"),
    )


async def everything(served):
    """Each item by its id, and each file and commit, as JSON."""
    seen = {}
    for name, claims in {"writer": WRITER, "admin": ADMIN, "copy": COPY}.items():
        caller = served.caller(**claims)
        for memory in ("default", "fixes", "events", "board", "indexed"):
            async for item in caller.list_all(memory=memory, **RUN):
                seen[f"{name} {memory} {item.id}"] = item
        async for listed in caller.list_all_files():
            seen[f"{name} file {listed.file.path}"] = (
                await caller.read_file(listed.file.path)
            ).file
        async for commit in caller.list_all_commits(tier="org"):
            seen[f"{name} commit {commit.revision}"] = commit
    plain = {name: dataclasses.asdict(value) for name, value in seen.items()}
    return json.loads(json.dumps(plain, default=str))
