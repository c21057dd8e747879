"""A sidecar that follows a bundle."""

import asyncio
import json
import logging

import grpc
import pytest
from aiohttp import web

from memwarden.config.config import load_config
from memwarden.config.gate import BundleConfig
from memwarden.config.secrets import Secrets
from memwarden.core.errors import SetupError
from memwarden.core.policy import BundleStatus
from memwarden.policy.bundle.archive import PACKED_BYTES
from memwarden.policy.bundle.feed import BundleFeed, download
from memwarden.v1 import memory_pb2 as pb
from tests.support import processes
from tests.support.bundles import altered, bundle_server, make_key, opa_build, write_files
from tests.support.sidecars import eventually

RULE = 'package memwarden.policies.words\n\ndeny contains "no" if input.item.%s == data.banned\n'


def files(word, revision, field="content"):
    return {
        "words.rego": RULE % field,
        "data.json": json.dumps({"banned": word}),
        ".manifest": json.dumps({"revision": revision}),
    }


def following(key, **bundle):
    keys = [{"file": str(key.public), "algorithm": key.algorithm}]
    return {"always": ["words"], "bundle": {"keys": keys, **bundle}}


async def store(served, content):
    """The revision that allowed it, or None if it was denied."""
    request = pb.MemoryStoreRequest(draft=pb.Draft(content=content))
    try:
        reply = await served.stub.MemoryStore(request, metadata=served.metadata(user="u"))
    except grpc.aio.AioRpcError as error:
        if error.code() != grpc.StatusCode.PERMISSION_DENIED:
            raise
        return None
    return reply.decision.policy_revision


async def status_when(served, check):
    async def reached():
        status = served.sidecar.rules.current.status
        return check(status) and status

    return await eventually(reached)


@pytest.fixture
async def server():
    async with bundle_server() as server:
        yield server


@pytest.fixture
def key(tmp_path):
    return make_key(tmp_path)


async def test_a_tampered_or_broken_bundle_leaves_the_old_one_serving(
    sqlite_site, server, key, tmp_path, caplog
):
    caplog.set_level(logging.INFO, "memwarden")
    good = server.packed = opa_build(tmp_path, files("turnip", "v1"), *key.signing)
    sqlite_site.environ["MEMWARDEN_SECRET_BUNDLES"] = "hush-token"
    url = f"{server.url}?sig=hush%2Fquery"
    policy = following(key, url=url, poll_interval="20ms", token_secret="bundles")
    served = await sqlite_site.start(policy=policy)
    first = await store(served, "leek")
    assert first.startswith("v1+")
    assert first in caplog.text
    assert first in {record.get("policy_revision") for record in (await served.audit()).values()}
    await status_when(served, lambda _: server.unchanged > 1)
    assert server.requests[-1].headers["Authorization"] == "Bearer hush-token"
    assert server.requests[-1].raw_path == "/bundle.tar.gz?sig=hush%2Fquery"

    for packed, why in [
        (altered(good, {"data.json": '{"banned": "nothing"}'}), "data.json doesn't match"),
        (altered(good, {".signatures.json": None}), "is not signed"),
        (opa_build(tmp_path, files("a", "v2"), *make_key(tmp_path).signing), "no configured key"),
        (b"<html>", "not a whole tar.gz"),
        (opa_build(tmp_path, files("a", "v2", "contnet"), *key.signing), "words.rego:3"),
        (opa_build(tmp_path, {"data.json": "{}"}, *key.signing), "unknown policy 'words'"),
    ]:
        server.packed = packed
        status = await status_when(served, lambda status, why=why: why in status.problem)
        assert status.bundles == (BundleStatus(server.url, "v1", verified=True),)
        assert (await store(served, "turnip"), await store(served, "leek")) == (None, first)
        assert caplog.text.count(why) == 1
        assert [path.read_bytes() for path in sqlite_site.state.glob("bundles/*")] == [good]

    server.packed = opa_build(tmp_path, files("leek", "v3"), *key.signing)
    status = await status_when(served, lambda status: status.revision.startswith("v3+"))
    assert (status.problem, "words" in status.names) == ("", True)
    assert (await store(served, "turnip"), await store(served, "leek")) == (status.revision, None)
    assert "hush" not in caplog.text


async def test_a_restart_with_the_server_down_serves_the_kept_bundle(sqlite_site, key, tmp_path):
    async with bundle_server() as server:
        server.packed = opa_build(tmp_path, files("turnip", "v1"), *key.signing)
        policy = following(key, url=server.url)
        await (await sqlite_site.start(policy=policy)).stop()
    served = await sqlite_site.start(policy=policy)
    assert await store(served, "turnip") is None
    assert "no connection" in served.sidecar.rules.current.status.problem
    await served.stop()

    with pytest.raises(SetupError, match=r"no connection.*\n.*none from this source is kept"):
        await sqlite_site.start(policy=following(key, url=f"{server.url}?other"))
    (kept,) = sqlite_site.state.glob("bundles/*")
    kept.write_bytes(altered(kept.read_bytes(), {"data.json": '{"banned": "nothing"}'}))
    with pytest.raises(SetupError, match=r"as kept in .* changed since it was signed"):
        await sqlite_site.start(policy=policy)


async def test_a_bundle_file_is_followed_and_a_broken_one_holds_no_file_back(sqlite_site, tmp_path):
    key, file = make_key(tmp_path, "HS256"), tmp_path / "b.tar.gz"
    file.write_bytes(opa_build(tmp_path, files("turnip", "v1"), *key.signing))
    sqlite_site.environ["MEMWARDEN_SECRET_SIGNING"] = key.public.read_text()
    bundle = {"file": "b.tar.gz", "keys": [{"secret": "signing", "algorithm": "HS256"}]}
    served = await sqlite_site.start(
        rego={"local": 'deny contains "no" if input.item.content == "kale"'},
        policy={"always": ["words", "local"], "bundle": bundle},
    )
    file.write_bytes(opa_build(tmp_path, files("leek", "v2", "contnet"), *key.signing))
    before = await status_when(served, lambda status: "contnet" in status.problem)
    sqlite_site.write_policy("local", 'deny contains "no" if input.item.content == "chard"')
    await status_when(served, lambda status: status.revision != before.revision)
    assert [await store(served, word) for word in ("turnip", "chard")] == [None, None]

    file.write_bytes(opa_build(tmp_path, files("leek", "v3"), *key.signing))
    await status_when(served, lambda status: status.revision.startswith("v3+"))
    assert await store(served, "leek") is None


async def test_the_command_builds_a_bundle_for_a_sidecar_without_opa(sqlite_site, key, tmp_path):
    source, file = write_files(tmp_path / "source", files("turnip", "")), tmp_path / "b.tar.gz"
    done = await processes.run("policy", "build", source, "-o", file, "--revision=v1", *key.signing)
    assert done.returncode == 0, done.stderr
    config, log = sqlite_site.configure(policy={"always": ["words"]}), tmp_path / "log"
    arguments = ("--config", config, "--policies", file)
    async with processes.serving(log, *arguments, PATH=str(source)) as (_, addresses):
        served = await sqlite_site.connect(addresses[0])
        assert await store(served, "turnip") is None
        assert f"revision {await store(served, 'leek')}, with words" in done.stdout
    assert "signature is NOT CHECKED" in log.read_text()


async def test_a_download_stays_on_its_host_and_within_its_bounds(server, monkeypatch):
    async def misbehave(request):
        match request.path:
            case "/here" | "/away" | "/loop":
                places = {"/here": "/bundle.tar.gz", "/away": other.url, "/loop": "/loop"}
                return web.Response(status=302, headers={"Location": places[request.path]})
            case "/slow":
                await asyncio.sleep(5)
            case "/huge":
                response = web.Response(body=bytes(PACKED_BYTES + 1))
                response.enable_chunked_encoding()
                return response
            case "/304" | "/500":
                return web.Response(status=int(request.path[1:]))
        return None

    server.packed, server.handler = b"bundle", misbehave
    root = server.url.rpartition("/")[0]
    async with bundle_server() as other:
        monkeypatch.setenv("http_proxy", other.url.rpartition("/")[0])
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert (await download(f"{root}/here", "token", None, 30)).packed == b"bundle"
        for path, message in {
            "away": "redirects to another host",
            "loop": "more than 3 times",
            "slow": "took more than 0.1 s",
            "huge": "16 MiB",
            "304": "HTTP 304",
            "500": "HTTP 500",
        }.items():
            with pytest.raises(SetupError, match=message):
                await download(f"{root}/{path}", "token", None, 0.1 if path == "slow" else 30)
        assert other.requests == []


async def test_polling_backs_off_while_it_fails(server, tmp_path):
    config = BundleConfig.model_validate({"url": server.url, "allow_unsigned": True})
    feed = BundleFeed(config, Secrets({}), tmp_path)
    for seconds in (60, 120, 240, 240):
        assert not await feed.poll()
        assert 0.8 * seconds <= feed.pause <= 1.2 * seconds
    server.packed = opa_build(tmp_path, files("turnip", "v1"))
    assert await feed.poll()
    assert 24 <= feed.pause <= 36
    assert feed.pause != feed.pause


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        ({"url": "http://127.0.0.1:1/b"}, "needs keys"),
        ({"keys": [{"file": "k"}]}, "either url or file"),
        ({"file": "b", "keys": [{"id": "k"}]}, "either file or secret"),
        ({"file": "b", "keys": [{"file": "k", "algorithm": "none"}]}, "algorithm"),
        ({"file": "b", "keys": [{"file": "k"}], "allow_unsigned": True}, "can't be set with keys"),
        ({"file": "b", "scope": "live"}, "needs keys"),
        ({"file": "b", "poll_interval": "1s"}, "only to a url"),
    ],
)
def test_a_bundle_setting_that_makes_no_sense_is_refused(sqlite_site, bundle, message):
    with pytest.raises(SetupError, match=rf"\.yaml:\d+.*policy\.bundle.*{message}"):
        load_config(sqlite_site.configure(policy={"bundle": bundle}), {}, {})
