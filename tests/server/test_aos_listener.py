"""The sidecar as an AOS guardian, for an agent with its own store or for another sidecar."""

import asyncio
import contextlib
import json
import socket
from urllib.parse import urlsplit

import aiohttp
import pytest

from memwarden import Denied, Unavailable
from memwarden.core.errors import SetupError
from memwarden.server import aos, http
from tests.support.aos import READ, STORE, Authority
from tests.support.sidecars import Site, eventually, manifest

AOS = {"listen": "127.0.0.1:0"}
CONTEXT = {
    "agent": {  # with no `url`, as in the standard's own example
        "id": "impostor",
        "name": "impostor",
        "instructions": "Be brief.",
        "version": "1",
        "provider": {"name": "Acme", "url": "https://acme.example"},
    },
    "user": {"id": "impostor"},
    "session": {"id": "s1"},
    "turnId": "t1",
    "stepId": "p1",
    "timestamp": "2026-01-31T09:00:00Z",
}
RULES = """
deny contains {"code": "gossip", "message": "no gossip"} if contains(input.item.content, "gossip")

deny contains "not you" if input.principal.agent == "banned"

drop contains i if contains(input.results[i].content, "hidden")

patch contains {"content": 5} if input.item.content == "nonsense"
"""
POLICY = {"rego": {"house": RULES}, "policy": {"timeout": "20s"}}


def step(method, memory, **params):
    params = {"context": CONTEXT, "memory": memory, **params}
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


async def post(served, body, path="", *, token=None, method="POST", **claims):
    token = served.site.token(**claims or {"agent": "a"}) if token is None else token
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    data = json.dumps(body) if isinstance(body, dict | list) else body
    url = served.sidecar.aos_url + path
    async with aiohttp.request(method, url, data=data, headers=headers) as response:
        return response.status, await response.json()


async def result(served, body, path="", **claims):
    status, reply = await post(served, body, path, **claims)
    assert (status, reply["jsonrpc"], reply["id"]) == (200, "2.0", 7)
    return reply["result"]


async def test_it_is_off_until_configured(sqlite_site):
    assert (await sqlite_site.start()).sidecar.aos_url is None


async def test_steps_are_judged_by_pii_and_policies_and_nothing_is_stored(sqlite_site):
    served = await sqlite_site.start(aos=AOS, **POLICY)
    ping = await result(served, {"jsonrpc": "2.0", "id": 7, "method": "ping"})
    assert (ping["status"], set(ping)) == ("connected", {"status", "version", "timestamp"})
    for claims in ({"agent": "a"}, {"user": "u"}, {"user": "u", "agent": "a"}, {"org": "acme"}):
        for method in (STORE, READ):
            allowed = await result(served, step(method, ["plain", ""]), **claims)
            assert (allowed["decision"], "modifiedRequest" in allowed) == ("allow", False)

    texts = ["hidden capybara", "mail b@example.com", "plain"]
    write = await result(served, step(STORE, texts, reasoning="b@example.com asked"))
    context = CONTEXT | {"agent": CONTEXT["agent"] | {"url": ""}}
    redacted = [texts[0], "mail <EMAIL_ADDRESS>", "plain"]
    assert write["modifiedRequest"] == step(STORE, redacted, context=context)
    assert (write["decision"], write["reasonCode"]) == ("modify", ["redacted"])
    read = await result(served, step(READ, texts))
    assert read["modifiedRequest"] == step(READ, redacted[1:], context=context)
    assert read["reasonCode"] == ["redacted"]
    denied = await result(served, step(STORE, ["plain", "gossip"]))
    assert [denied[key] for key in ("decision", "reasonCode")] == ["deny", ["gossip"]]
    assert (await result(served, step(READ, []), agent="banned"))["message"] == "house: not you"
    _, failed = await post(served, step(STORE, ["nonsense"]))
    assert (failed["error"]["code"], "result" in failed) == (-32603, False)

    audit = await served.audit()
    assert len(audit) == 13
    for answer in (write, read, denied):
        record = audit[answer["data"]["decisionId"]]
        assert (record["verdict"], record["via"]) == (answer["decision"], ["aos"])
        assert (record["principal"]["agent"], record["principal"]["user"]) == ("a", "")
        assert record["context"]["session_id"] == "s1"
    assert audit[read["data"]["decisionId"]]["redactions"] == {"EMAIL_ADDRESS": 1}
    assert await sqlite_site.count("items") == 0
    assert [word for word in (b"capybara", b"b@example") if word in sqlite_site.dump()] == []


async def test_the_path_picks_the_memory_whose_access_and_privacy_hold(sqlite_site):
    strict = manifest(
        "strict",
        privacy={"piiHandling": "deny"},
        access={"readableBy": ["a"], "writableBy": ["a"]},
        schema={"fields": [{"name": "n", "type": "int", "required": True}]},
    )
    served = await sqlite_site.start(aos=AOS, memories=[strict, manifest("theirs", orgs=["x"])])
    for path in ("/strict", "/default/strict"):
        refused = await result(served, step(STORE, ["b@example.com"]), path)
        assert refused["reasonCode"] == ["pii_not_allowed"]
    for method in (STORE, READ):
        assert (await result(served, step(method, ["x"]), "/strict"))["decision"] == "allow"
        stranger = await result(served, step(method, []), "/strict", agent="b")
        assert (stranger["decision"], stranger["reasonCode"]) == ("deny", ["out_of_reach"])
    assert (await result(served, step(STORE, ["x"]), agent="a", subagent=True))[
        "decision"
    ] == "deny"
    for path in ("/theirs", "/absent"):
        status, reply = await post(served, step(READ, []), path)
        assert (status, reply["error"]["message"]) == (404, "no such Memory")


async def test_a_bad_request_gets_an_error_that_names_the_cause(sqlite_site, caplog):
    served = await sqlite_site.start(aos=AOS, limits={"request_bytes": 20_000, "content_bytes": 99})
    good = step(STORE, ["capybara"])

    async def chunks():
        for _ in range(30):
            yield b" " * 1000

    deep = json.loads("[" * 300 + "]" * 300)
    for body, options, status, code, cause in (
        (good, {"token": ""}, 401, -32000, "Authorization"),
        (good, {"token": "capybara"}, 401, -32000, "token"),
        (good, {"method": "PUT"}, 405, -32600, "POST"),
        (good, {"path": "x"}, 404, -32600, "/aos"),
        (b" " * 20_001, {}, 413, -32600, "20000 bytes"),
        (chunks(), {}, 413, -32600, "20000 bytes"),
        (b"{capybara", {}, 200, -32700, "JSON"),
        (b'"\\ud800"', {}, 200, -32700, "JSON"),
        (good | {"deep": deep}, {}, 200, -32700, "nested"),
        ([good], {}, 200, -32600, "one request"),
        (good | {"id": None}, {}, 200, -32600, "`id`"),
        (good | {"jsonrpc": "1.0"}, {}, 200, -32600, "2.0"),
        (good | {"method": "steps/message"}, {}, 200, -32601, STORE),
        (good | {"params": []}, {}, 200, -32602, "params"),
        (step(STORE, "capybara"), {}, 200, -32602, "`memory`"),
        (step(STORE, ["x", 5]), {}, 200, -32602, "memory[1] must be a string"),
        (step(READ, ["capybara\0"]), {}, 200, -32602, "NUL"),
        (step(READ, ["capybara" * 20]), {}, 200, -32602, "99 bytes"),
        (step(READ, [""] * 2001), {}, 200, -32602, "2000 strings"),
        (step(READ, [], context={"session": 5}), {}, 200, -32602, "session must be an object"),
    ):
        got, reply = await post(served, body, **options)
        assert (got, reply["error"]["code"], "result" in reply) == (status, code, False)
        assert cause in reply["error"]["message"]
        assert "capybara" not in str(reply) + caplog.text


@contextlib.asynccontextmanager
async def stalled(served):
    """A request that the listener has taken up, and whose body never comes."""
    url, token = urlsplit(served.sidecar.aos_url), served.site.token(agent="a")
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    writer.write(
        f"POST /aos HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {token}\r\n"
        "Content-Length: 9\r\nExpect: 100-continue\r\n\r\n".encode()
    )
    with contextlib.closing(writer):
        assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")
        yield reader


async def test_requests_past_the_cap_are_refused_until_a_caller_hangs_up(sqlite_site, monkeypatch):
    monkeypatch.setattr(aos, "_REQUESTS_AT_ONCE", 4)
    served = await sqlite_site.start(aos=AOS)

    async def answered():
        return (await post(served, step(READ, [])))[0] == 200

    async with stalled(served):
        assert await answered()
        async with stalled(served):
            status, reply = await post(served, step(READ, []))
            assert (status, reply["error"]["data"]["status"]) == (429, "RESOURCE_EXHAUSTED")
        await eventually(answered)


async def test_a_body_that_never_comes_gives_up_its_place(sqlite_site, monkeypatch):
    monkeypatch.setattr(aos, "_REQUESTS_AT_ONCE", 1)
    served = await sqlite_site.start(aos=AOS)
    with monkeypatch.context() as hurried:
        hurried.setattr(http, "_BODY_SECONDS", 0.05)
        async with stalled(served) as reader:
            await reader.readuntil(b"\r\n\r\n")
            assert b"didn't arrive whole" in await reader.readuntil(b"}}")
            hurried.undo()
            assert (await result(served, step(READ, [])))["decision"] == "allow"


async def test_it_refuses_to_start_where_it_cannot_or_must_not(sqlite_site):
    with pytest.raises(SetupError, match=r"aos\.listen: .* development key"):
        await sqlite_site.start(aos={"listen": "0.0.0.0:0", "allow_http": True})
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="in use"):
        await sqlite_site.start(aos={"listen": f"127.0.0.1:{taken.getsockname()[1]}"})
    (sqlite_site.folder / "junk.pem").write_text("junk")
    for files, problem in (
        ({"cert_file": "absent.pem"}, "cert_file: can't read .*absent.pem"),
        ({"cert_file": "junk.pem"}, "cert_file: .* must hold a PEM certificate"),
        ({"cert_file": "junk.pem", "client_ca_file": "junk.pem"}, "client_ca_file: .* no PEM"),
    ):
        with pytest.raises(SetupError, match=problem):
            await sqlite_site.start(aos=AOS | files)


def guarded_by(url, **more):
    entry = {"type": "aos", "name": "hq", "url": url, "token_secret": "hq", "timeout": "20s"}
    return [entry | more]


async def test_a_sidecar_that_guards_itself_does_not_loop(sqlite_site):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    sqlite_site.environ["MEMWARDEN_SECRET_HQ"] = sqlite_site.token(agent="self")
    guardians = guarded_by(f"http://{address}/aos", hooks="memoryStore")
    served = await sqlite_site.start(aos={"listen": address}, guardians=guardians)
    await served.caller(user="u").store("x")
    agents = [record["principal"]["agent"] for record in (await served.audit()).values()]
    assert sorted(agents) == ["", "self"]


async def test_one_sidecar_guards_another_over_mutual_tls(sqlite_site, tmp_path):
    ours, theirs = Authority(tmp_path, "ca"), Authority(tmp_path, "other-ca")
    listener = AOS | ours.issue("server") | {"client_ca_file": "ca.pem"}
    url = (await sqlite_site.start(aos=listener, **POLICY)).sidecar.aos_url
    edge = Site(tmp_path)
    edge.environ["MEMWARDEN_SECRET_HQ"] = sqlite_site.token(agent="edge")
    lax = manifest("default", privacy={"piiHandling": "allow"})
    guardians = guarded_by(url, ca_file="ca.pem", breaker_failures=99, **theirs.issue("client"))
    try:
        caller = (await edge.start(guardians=guardians, memories=[lax])).caller(user="u")
        with pytest.raises(Unavailable, match="guardian hq"):
            await caller.store("with a stranger's certificate")
        theirs.issue("server")
        ours.issue("client")
        with pytest.raises(Unavailable, match="certificate that isn't trusted"):
            await caller.store("to a stranger")
        ours.issue("server")
        with pytest.raises(Denied, match="denied by hq: house: no gossip"):
            await caller.store("gossip")
        await caller.store_batch(["hidden", "mail b@example.com", "plain"])
        shown = sorted(item.content for item in (await caller.list()).items)
        assert shown == ["mail <EMAIL_ADDRESS>", "plain"]
    finally:
        await edge.close()
