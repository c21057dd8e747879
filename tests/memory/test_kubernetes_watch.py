"""Following resources from a scripted API server, which does what a real one seldom will."""

import asyncio
import json
import ssl
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from memwarden.config.config import load_config
from memwarden.core import background_tasks
from memwarden.core.errors import SetupError
from memwarden.memory.manifests import resources
from memwarden.memory.manifests.kubernetes_api import Api, ApiError
from memwarden.memory.manifests.resources import Memories
from memwarden.policy.reloading import list_resources
from tests.support import processes
from tests.support.programs import program

ROOT = Path(__file__).parents[2]


def resource(name, version, type="semantic", **more):
    return {"metadata": {"name": name, "resourceVersion": version}, "spec": {"type": type}, **more}


def page(version, *items, next=""):
    metadata = {"resourceVersion": version, "continue": next}
    return json.dumps({"kind": "MemoryList", "metadata": metadata, "items": items})


def event(type, object):
    return json.dumps({"type": type, "object": object}) + "\n"


def certify(folder):
    words = "req -x509 -newkey ed25519 -nodes -keyout key -out ca -subj /CN=test -addext"
    command = [program("openssl"), *words.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


class Scripted:
    """Each request takes the next answer: text, a status, or None for silence."""

    def __init__(self):
        self.answers, self.requests, self.changes = [], [], 0
        self.exhausted, self.done = asyncio.Event(), asyncio.Event()

    async def handle(self, request):
        self.requests.append(request)
        if not self.answers:
            self.exhausted.set()
        elif isinstance(answer := self.answers.pop(0), int):
            return web.Response(status=answer, text="its words", headers={"Location": "/moved"})
        elif answer is not None:
            return web.Response(text=answer)
        await self.done.wait()
        return web.Response()

    def changed(self):
        self.changes += 1

    async def follow(self, *answers, timeout=60):
        """What the copy holds after those answers, and the version that each request named."""
        self.answers += answers
        memories = Memories(Api(self.url, *self.files, timeout), "ns", self.changed)
        task = asyncio.create_task(memories.follow())
        await asyncio.wait_for(self.exhausted.wait(), 120)
        await background_tasks.stop(task)
        asked = [request.query.get("resourceVersion", "list") for request in self.requests]
        return {
            n: json.loads(r.manifest)["spec"]["type"] for n, r in memories.resources.items()
        }, asked


@pytest.fixture
async def server(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_FIRST_PAUSE", 0.001)
    certify(tmp_path)
    (tmp_path / "token").write_text("\ufeffs3cret\r\n")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    scripted = Scripted()
    runner = web.ServerRunner(web.Server(scripted.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    scripted.url = f"https://127.0.0.1:{runner.addresses[0][1]}"
    scripted.files = (tmp_path / "token", tmp_path / "ca")
    yield scripted
    scripted.done.set()
    await runner.cleanup()


async def test_a_watch_resumes_from_its_last_event_and_a_status_changes_nothing(server):
    held, asked = await server.follow(
        page("5", resource("a", "1"), next="more"),
        page("5", resource("b", "2")),
        event("MODIFIED", resource("a", "6", status={"itemCount": 1})),
        503,
        event("BOOKMARK", {"metadata": {"resourceVersion": "9"}}),
        event("DELETED", resource("b", "10")) + event("ADDED", resource("c", "11"))[:-9],
    )
    assert (held, server.changes) == ({"a": "semantic"}, 2)
    assert asked == ["list", "list", "5", "6", "6", "9", "10"]
    assert server.requests[1].query["continue"] == "more"
    assert server.requests[0].headers["Authorization"] == "Bearer s3cret"


@pytest.mark.parametrize(
    "gap", [410, event("ERROR", {"code": 410}), event("ERROR", {"code": 504}), event("ADDED", {})]
)
async def test_a_gap_is_closed_by_a_new_list(server, gap):
    before, after = (resource("a", "1"), resource("b", "2")), resource("a", "7", "working")
    held, asked = await server.follow(page("5", *before), gap, page("8", after))
    assert (held, asked) == ({"a": "working"}, ["list", "5", "list", "8"])


@pytest.mark.parametrize(
    "answers",
    [[500], [302], [404], ["<html>"], ["[]"], ['{"items": []}'], [page("8", next="more"), 410]],
)
async def test_a_list_that_fails_leaves_the_last_good_set(server, answers):
    held, asked = await server.follow(page("5", resource("a", "1")), 410, *answers)
    assert (held, asked[-1], server.changes) == ({"a": "semantic"}, "list", 1)
    assert all(request.path.endswith("/memories") for request in server.requests)


async def test_a_silent_server_is_given_up_on(server):
    server.answers += [None, None]
    api = Api(server.url, *server.files, 0.3)
    with pytest.raises(ApiError, match="didn't answer in time"):
        await api.call("GET", "/")
    with pytest.raises(ApiError, match="didn't answer in time"):
        await anext(api.watch("/", "5", seconds=1))


def configured(folder, **section):
    (folder / "c.json").write_text(json.dumps({"kubernetes": section}))
    return load_config(folder / "c.json", {}, {})


async def test_no_token_goes_to_a_server_that_the_ca_does_not_vouch_for(server, tmp_path):
    certify(tmp_path)
    config = configured(tmp_path, watch=True, token_file="token", ca_file="ca")
    port = server.url.rpartition(":")[2]
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": port}
    with pytest.raises(SetupError, match=f"listed at {server.url}: TLS failed"):
        await list_resources(config, pod)
    assert server.requests == []


@pytest.mark.parametrize(
    ("section", "says"),
    [
        ({"api_server": None}, "this is no pod"),
        ({"api_server": "http://127.0.0.1:1"}, "must be https"),
        ({"namespaces": ["a/../b"]}, "must be a Kubernetes namespace"),
        ({"token_file": "absent"}, "token_file can't be read"),
        ({"token_file": "key"}, "on one line"),
        ({"ca_file": "token"}, "certificates in PEM"),
        ({"watch": None}, "say whether"),
    ],
)
async def test_a_mistake_in_the_section_is_named(server, tmp_path, section, says):
    sound = {"watch": True, "api_server": server.url, "token_file": "token", "ca_file": "ca"}
    with pytest.raises(SetupError, match=says):
        await list_resources(configured(tmp_path, **sound | section), {})
    assert server.requests == []


async def test_it_connects_only_when_told_to(server, tmp_path):
    config = configured(tmp_path, watch=False, api_server=server.url)
    assert (await list_resources(config, {}), server.requests) == (None, [])


async def test_the_crd_is_in_step_with_the_manifests_model():
    done = await processes.run("--check", command=[sys.executable, ROOT / "scripts/build_crd.py"])
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("answers", [["", "", ""], [410], [event("ERROR", {"code": 410})]])
async def test_watches_that_end_at_once_are_tried_ever_more_slowly(server, monkeypatch, answers):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(resources, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(resources, "time", SimpleNamespace(monotonic=lambda: 0), raising=False)
    await server.follow(*[page("5"), *answers] * 20)
    assert min(pauses[-3:]) > 5


@pytest.mark.parametrize("barren", ["", 403, 504])
async def test_watches_that_bring_nothing_lead_to_a_new_list(server, barren):
    """After a restore of etcd, a watch from a version that is yet to come stays empty."""
    before, after = page("900", resource("a", "1")), page("8", resource("a", "7", "working"))
    held, asked = await server.follow(before, barren, barren, barren, after)
    assert (held, asked) == ({"a": "working"}, ["list", "900", "900", "900", "list", "8"])
