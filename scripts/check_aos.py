"""Validates real AOS traffic against the standard's JSON schema, which this project doesn't hold.

One sidecar uses another as its guardian, through a relay that keeps every request and answer.
"""

import argparse
import asyncio
import contextlib
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web
from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from memwarden import AsyncClient
from memwarden.app.sidecar import running
from memwarden.config.config import load_config
from memwarden.core.principal import Principal
from memwarden.identity.dev_key import mint
from memwarden.server.http import listening

Exchange = tuple[dict[str, Any], dict[str, Any]]

REQUESTS = {
    "steps/memoryStore": "MemoryStoreStep",
    "steps/memoryContextRetrieval": "MemoryContextRetrievalStep",
    "ping": "PingRequest",
}
CALLERS = [
    Principal("acme"),
    Principal("acme", user="u"),
    Principal("acme", user="u", teams=("t",), roles=("org-admin",)),
    Principal("acme", agent="a b/é"),
    Principal("acme", user="u", agent="a"),
    Principal("acme", user="u", agent="a", client="c", instance="i"),
    Principal("acme", user="u", agent="a", subagent=True),
]
IDS: list[dict[str, Any]] = [
    {},
    {"execution_id": "e", "session_id": "s", "turn_id": "t", "step_id": "p"},
]
OUTCOMES = {"allow", "modify", "deny", "connected", "error"}


def _memory(name: str, **spec: object) -> dict[str, object]:
    head = {"apiVersion": "joch.dev/v1alpha1", "kind": "Memory", "metadata": {"name": name}}
    return {**head, "spec": {"type": "semantic", **spec}}


async def _traffic(folder: Path) -> list[Exchange]:
    exchanges: list[Exchange] = []
    state = folder / "state"
    headers = {"Authorization": f"Bearer {mint(state, Principal('acme', agent='edge'))}"}
    async with contextlib.AsyncExitStack() as stack:

        async def start(name: str, memory: object, **settings: object) -> Any:
            (folder / f"{name}-memory.json").write_text(json.dumps(memory))
            settings |= {"listen": "127.0.0.1:0", "state_dir": "state"}
            settings |= {"memories": f"{name}-memory.json", "memory": {"embedding_model": "none"}}
            (folder / f"{name}.json").write_text(json.dumps(settings))
            config = load_config(folder / f"{name}.json", {}, {})
            return await stack.enter_async_context(running(config, {}))

        strict = _memory("strict", privacy={"piiHandling": "deny"})
        guardian = await start("guardian", strict, aos={"listen": "127.0.0.1:0"})

        async def ask(request: dict[str, Any], path: str = "") -> dict[str, Any]:
            url = guardian.aos_url + path
            async with aiohttp.request("POST", url, json=request, headers=headers) as response:
                answer: dict[str, Any] = await response.json()
                return answer

        async def relay(http: web.BaseRequest) -> web.Response:
            request = await http.json()
            exchanges.append((request, answer := await ask(request)))
            return web.json_response(answer)

        url = await stack.enter_async_context(
            listening(relay, "127.0.0.1:0", None, key="relay", grace=1)
        )
        shared = _memory("default", tiers=["org"], privacy={"piiHandling": "allow"})
        entry = {"type": "aos", "name": "guardian", "url": url, "timeout": "30s"}
        edge = await start("edge", shared, guardians=[entry])
        for caller in CALLERS:
            async with AsyncClient(edge.addresses[0], token=mint(state, caller)) as client:
                for ids in IDS:
                    await _use(client, ids, writes=not (caller.subagent or caller.client))

        write = next(request for request, _ in exchanges if "b@example.com" in str(request))
        exchanges += [(write, await ask(write, path)) for path in ("/strict", "/absent")]
        lacking = json.loads(json.dumps(write))
        del lacking["params"]["context"]["agent"]["url"]
        exchanges.append((write, await ask(lacking)))
        exchanges.append((write, await ask({**write, "method": "steps/message"})))
        exchanges.append((write, await ask({**write, "params": {}})))
    return exchanges


async def _use(client: AsyncClient, ids: dict[str, Any], *, writes: bool) -> None:
    if writes:
        await client.store("mail b@example.com", fields={"tags": ["x"], "n": 1}, **ids)
    await client.search("mail", **ids)
    await client.search("nothing", **ids)
    await client.list(**ids)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schema", type=Path, help="the AOS 0.1 JSON schema")
    file = parser.parse_args().schema
    try:
        definitions = json.loads(file.read_bytes())["$defs"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        return f"{file} isn't the AOS schema: {type(error).__name__}: {error}"
    with tempfile.TemporaryDirectory() as folder:
        exchanges = asyncio.run(_traffic(Path(folder)))
    seen: Counter[str] = Counter()
    for request, answer in exchanges:
        result = answer.get("result", {})
        seen.update([request["method"], result.get("decision") or result.get("status", "error")])
        checks = [(REQUESTS[request["method"]], request), ("ASOPRequest", request)]
        for name, message in [*checks, ("ASOPResponse", answer)]:
            # The schema's root accepts anything.
            schema = {"$ref": f"#/$defs/{name}", "$defs": definitions}
            validator = Draft7Validator(schema, format_checker=Draft7Validator.FORMAT_CHECKER)
            if mistake := best_match(validator.iter_errors(message)):
                return f"not a valid {name}, at {mistake.json_path}: {mistake.message}"
    if missing := {*REQUESTS, *OUTCOMES} - set(seen):
        return f"the traffic held no {', '.join(sorted(missing))}"
    counts = ", ".join(f"{count} {name}" for name, count in sorted(seen.items()))
    print(f"{len(exchanges)} requests and their answers are valid: {counts}")
    return None


if __name__ == "__main__":
    sys.exit(main())
