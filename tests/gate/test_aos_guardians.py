"""The chain against a real HTTP guardian: one that works, is slow, is down or answers nonsense."""

import asyncio

import pytest
from aiohttp import web

from memwarden import Denied, Draft, Unavailable
from memwarden.core.errors import SetupError
from memwarden.gate.breaker import Breaker
from memwarden.gate.chain import Chain
from memwarden.gate.guardian import GuardianHealth
from memwarden.v1 import memory_pb2 as pb
from tests.support.aos import READ, STORE, editing, no_such_method, pong, remote_guardian, ruling
from tests.support.sidecars import eventually


@pytest.fixture
async def remote():
    async with remote_guardian() as guardian:
        yield guardian


@pytest.fixture
def standing(monkeypatch):
    """The first guardian's, in the first sidecar that the test starts."""
    chains, make = [], Chain.__init__

    def remembering(self, *arguments):
        chains.append(self)
        make(self, *arguments)

    monkeypatch.setattr(Chain, "__init__", remembering)
    return lambda: chains[0].health()[0]


async def until(check):
    async def checked():
        return check()

    await eventually(checked)


async def contents(caller):
    items = sorted((await caller.list()).items, key=lambda item: item.content)
    return [(item.content, item.fields) for item in items]


async def test_a_request_is_whole_for_every_kind_of_caller_and_holds_no_pii(sqlite_site, remote):
    served = await sqlite_site.start(guardians=[remote.entry()])
    fields = {"n": 1, "to": ["c@example.com", {"deep": "down"}]}
    await served.caller(user="u", agent="a b").store("mail b@example.com", fields=fields)
    await served.caller(user="u").search("mail b@example.com")
    await served.caller(agent="alone").list()
    assert [step["method"] for step in remote.steps] == [STORE, READ, READ]
    write, search, listing = (step["params"] for step in remote.steps)
    assert write["memory"] == ["mail <EMAIL_ADDRESS>", "<EMAIL_ADDRESS>", "down"]
    assert [entry["strings"] for entry in write["context"]["memwarden"]["entries"]] == [3]
    assert search["context"]["memwarden"]["query"] == "mail <EMAIL_ADDRESS>"
    assert "example.com" not in str(remote.steps)
    assert search["context"]["user"] == {"id": "u", "organization": {"id": "acme"}}
    assert ("user" in listing["context"], listing["memory"]) == (False, [])
    for params, name in ((write, "a b"), (search, "memwarden"), (listing, "alone")):
        context, agent = params["context"], params["context"]["agent"]
        assert (agent["id"], agent["name"], agent["instructions"]) == (name, name, "")
        texts = [agent["url"], agent["version"], agent["provider"]["name"]]
        texts += [agent["provider"]["url"], context["session"]["id"]]
        texts += [context[key] for key in ("turnId", "stepId", "timestamp")]
        assert all(isinstance(text, str) and text and " " not in text for text in texts)


async def test_deny_and_modify_are_honoured_on_a_write(sqlite_site, remote):
    caller = (await sqlite_site.start(guardians=[remote.entry()])).caller(user="u")
    remote.answer = ruling("deny", message="ask b@example.com", reasonCode=["dlp-7", "more"])
    with pytest.raises(Denied, match="denied by dlp: ask <EMAIL_ADDRESS>") as refusal:
        await caller.store("x")
    assert refusal.value.metadata["code"] == "dlp-7"
    remote.answer = editing(lambda memory: [])
    with pytest.raises(Denied):
        await caller.store("x")
    remote.answer = editing(lambda memory: [m.upper() for m in memory if m != "gone"])
    stored = await caller.store("quiet", fields={"a": ["gone", 1, "stays"]})
    assert stored.decision.verdict == "modify"
    assert await contents(caller) == [("QUIET", {"a": ["", 1, "STAYS"]})]


async def test_rewriting_and_removing_results_keeps_each_with_its_own_item(sqlite_site, remote):
    caller = (await sqlite_site.start(guardians=[remote.entry()])).caller(user="u")
    await caller.store_batch([Draft(f"note {n}", fields={"n": n, "t": "eu"}) for n in range(10)])
    remote.answer = editing(lambda memory: [m for m in memory if m[-1] not in "13579"])
    remote.steps.clear()
    assert await contents(caller) == [(f"note {n}", {"n": n, "t": "eu"}) for n in range(0, 10, 2)]
    assert len(remote.steps) == 1
    remote.answer = editing(lambda memory: [m.upper() for m in memory if m[-1] not in "13579"])
    assert await contents(caller) == [(f"NOTE {n}", {"n": n, "t": "EU"}) for n in range(0, 10, 2)]


async def test_texts_that_are_masked_alike_are_no_swap(sqlite_site, remote):
    caller = (await sqlite_site.start(guardians=[remote.entry()])).caller(user="u")
    await caller.store_batch([Draft(text, key=text) for text in ("code-7", "code-x", "other")])
    remote.answer = editing(lambda memory: [m.replace("7", "x") for m in memory])
    shown = {item.key: item.content for item in (await caller.list()).items}
    assert shown == {"code-7": "code-x", "code-x": "code-x", "other": "other"}


async def test_results_can_be_neither_added_nor_swapped(sqlite_site, remote):
    entry = remote.entry(breaker_failures=100)
    caller = (await sqlite_site.start(guardians=[entry])).caller(user="u")
    await caller.store_batch(["one", "two", "three"])
    for change, problem in (
        (lambda memory: [*memory, "planted"], "more strings"),
        (lambda memory: memory[::-1], "moved text"),
        (lambda memory: [*memory[1:], "planted"], "moved text"),
        (lambda memory: memory[:1] * len(memory), "moved text"),
        (lambda memory: ["summary"] if len(memory) > 1 else memory, "contradicted itself"),
    ):
        remote.answer = editing(change)
        with pytest.raises(Unavailable, match=problem):
            await caller.list()


async def test_content_and_a_field_cannot_change_places(sqlite_site, remote):
    caller = (await sqlite_site.start(guardians=[remote.entry()])).caller(user="u")
    for change in (lambda memory: memory[::-1], lambda memory: [*memory[1:], "one was removed"]):
        remote.answer = editing(change)
        with pytest.raises(Unavailable, match="moved text"):
            await caller.store("note", fields={"region": "eu"})
    assert await sqlite_site.count("items") == 0


async def test_asking_again_brings_no_removed_result_back(sqlite_site, remote):
    caller = (await sqlite_site.start(guardians=[remote.entry()])).caller(user="u")
    await caller.store_batch([Draft(text, key=str(n)) for n, text in enumerate("aab")])
    remote.answer = editing(lambda memory: list(dict.fromkeys(memory)))
    assert await contents(caller) == [("a", {}), ("b", {})]
    remote.answer = editing(lambda memory: [m.upper() for m in sorted(memory)[-1:]])
    assert await contents(caller) == [("B", {})]


async def test_a_write_that_is_blanked_is_denied(sqlite_site, remote):
    caller = (await sqlite_site.start(guardians=[remote.entry()])).caller(user="u")
    await caller.store("kept", key="k")
    remote.answer = editing(lambda memory: [m.replace("gossip", "") for m in memory])
    with pytest.raises(Denied):
        await caller.store("gossip gossip", key="k")
    assert await contents(caller) == [("kept", {})]


async def test_a_reader_is_not_told_the_word_that_was_masked(sqlite_site, remote):
    served = await sqlite_site.start(guardians=[remote.entry()])
    caller = served.caller(user="u")
    await caller.store("the plan for Bluebird is late")

    async def said(code, message):
        remote.answer = editing(
            lambda memory: [m.replace("Bluebird", "it") for m in memory],
            reasonCode=[code],
            message=message,
        )
        [reason] = (await caller.list()).decision.reasons
        return reason.code, reason.message

    assert await said("found_bluebird", "masked 'Bluebird'") == ("modified", "")
    assert await said("codename", "the plan has a codename") == (
        "codename",
        "the plan has a codename",
    )
    assert "bluebird" not in str(await served.audit()).lower()


async def test_a_blanked_result_is_nowhere_in_the_reply(sqlite_site, remote):
    served = await sqlite_site.start(guardians=[remote.entry()])
    await served.caller(user="u").store("narwhal", fields={"again": "narwhal"})
    remote.answer = editing(lambda memory: [""] * len(memory), message="blanked 'narwhal'")
    assert not await served.caller(user="u").search("narwhal")  # a hit would confirm the word
    reply = await served.stub.ListItems(pb.ListItemsRequest(), metadata=served.metadata(user="u"))
    assert len(reply.items) == 1
    assert b"narwhal" not in reply.SerializeToString()


def allowing(**changes):
    return lambda request: ruling("allow")(request) | changes


NONSENSE = [
    (lambda _: web.Response(text="<html>capybara"), "isn't JSON"),
    (lambda _: web.Response(body=b""), "isn't JSON"),
    (lambda _: web.Response(body=b"[" * 100_000), "isn't JSON"),
    (lambda _: web.Response(body=b" " * 2**21), "far more than it was sent"),
    (lambda r: web.json_response(ruling("allow")(r), status=500), "HTTP status 500"),
    (lambda _: web.Response(status=307, headers={"Location": "/aos"}), "HTTP status 307"),
    (lambda r: [ruling("allow")(r)], "isn't a JSON-RPC result"),
    (allowing(id="another"), "another request's id"),
    (allowing(jsonrpc="1.0"), "isn't a JSON-RPC result"),
    (allowing(result=True), "isn't a JSON-RPC result"),
    (allowing(error="capybara"), "isn't a JSON-RPC result"),
    (allowing(error={"code": -32603, "message": "capybara"}), "error -32603"),
    (ruling("ALLOW"), "`decision`"),
    (ruling(["allow"]), "`decision`"),
    (ruling("allow", message=None), "`message`"),
    (ruling("deny", reasonCode="capybara"), "`reasonCode`"),
    (ruling("modify"), "modifiedRequest"),
    (editing(lambda memory: "capybara"), "modifiedRequest"),
    (editing(lambda memory: [None] * len(memory)), "modifiedRequest"),
    (editing(lambda memory: ["capybara\0"] * len(memory)), "NUL"),
    (editing(lambda memory: ["capybara" * 20_000] * len(memory)), "over the limit"),
]


async def test_nonsense_refuses_the_call(sqlite_site, remote, caplog):
    entry = remote.entry(breaker_failures=1000)
    caller = (await sqlite_site.start(guardians=[entry])).caller(user="u")
    await caller.store("kept capybara")
    for remote.answer, problem in NONSENSE:
        for attempt in (lambda: caller.store("new capybara"), caller.list):
            with pytest.raises(Unavailable, match=f"guardian dlp .*{problem}") as refusal:
                await attempt()
            assert "capybara" not in refusal.value.message + caplog.text
    assert len(remote.steps) == 1 + 2 * len(NONSENSE)
    assert await sqlite_site.count("items") == 1


async def test_a_slow_guardian_is_cut_off_until_a_ping_is_answered(sqlite_site, remote, standing):
    remote.answer = remote.ping = lambda _: asyncio.Event().wait()
    breaker = {"breaker_failures": 2, "breaker_cooldown": "1h", "ping_interval": "20ms"}
    served = await sqlite_site.start(guardians=[remote.entry(timeout="400ms", **breaker)])
    for problem in ("didn't answer within 0.4 s", "didn't answer", "circuit breaker is open"):
        with pytest.raises(Unavailable, match=problem):
            await served.caller(user="u").store("x")
    assert (standing().healthy, standing().breaker, standing().failures) == (False, "open", 2)
    assert [record["failed"] for record in (await served.audit()).values()] == [["dlp"]] * 3
    remote.ping = pong
    await until(lambda: standing().breaker == "closed")
    assert standing().healthy


async def test_one_that_was_down_and_lacks_ping_recovers(sqlite_site, remote, standing):
    remote.ping = no_such_method
    await remote.stop()
    entry = remote.entry(breaker_failures=1, breaker_cooldown="50ms", ping_interval="20ms")
    caller = (await sqlite_site.start(guardians=[entry])).caller(user="u")
    await until(lambda: standing().last_problem == "was pinged, and can't be reached")
    with pytest.raises(Unavailable, match="can't be reached"):
        await caller.store("x")
    await remote.start()
    await until(lambda: remote.pings and standing().breaker == "half_open")
    await caller.store("x")
    pinged = len(remote.pings)
    await until(lambda: len(remote.pings) > pinged + 1)
    assert (standing().healthy, standing().breaker) == (True, "closed")


def test_an_open_breaker_admits_one_trial_in_each_cooldown():
    now = 0
    breaker = Breaker("g", 2, 10, lambda: now)
    breaker.failed("a")
    breaker.answered()
    breaker.failed("b")
    assert breaker.admits()
    breaker.failed("c")
    assert not breaker.admits()
    now = 10
    assert [breaker.admits(), breaker.admits()] == [True, False]
    breaker.ping_answered()
    assert breaker.admits()
    breaker.failed("d")
    assert breaker.health() == GuardianHealth("g", False, "open", 4, 0, "d")


async def test_failing_open_is_shown_audited_and_counted(sqlite_site, remote, standing):
    served = await sqlite_site.start(guardians=[remote.entry(on_failure="allow")])
    caller = served.caller(user="u")
    await caller.store_batch(["one", "two", "three"])
    remote.answer = ruling("deny")
    with pytest.raises(Denied):
        await caller.store("x")
    remote.answer = editing(lambda memory: ["fine", memory[1], "\0"])
    page = await caller.list()
    assert sorted(item.content for item in page.items) == ["one", "three", "two"]
    await remote.stop()
    stored = await caller.store("b@example.com")
    assert stored.item.content == "<EMAIL_ADDRESS>"
    audit = await served.audit()
    for decision in (page.decision, stored.decision):
        assert (decision.reasons[0].source, decision.reasons[0].code) == ("dlp", "failed_open")
        assert audit[decision.id]["failed_open"] == ["dlp"]
    assert (standing().failures, standing().failed_open) == (2, 2)


async def test_the_token_is_rotated_and_no_proxy_is_used(sqlite_site, remote, monkeypatch):
    settings = {"guardians": [remote.entry(token_secret="dlp-token")], "secrets_dir": "."}
    with pytest.raises(SetupError, match=r"guardians\[0\].token_secret: .* is missing"):
        await sqlite_site.start(**settings)
    secret = sqlite_site.folder / "dlp-token"
    secret.write_text("first\n")
    async with remote_guardian() as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.port}")
        for name in ("http_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        caller = (await sqlite_site.start(**settings)).caller(user="u")
        await until(lambda: remote.pings)
        secret.write_text("second\r\n", "utf-16")
        await caller.store("x")
    assert proxy.headers == []
    assert [each["Authorization"] for each in remote.headers[:2]] == [
        "Bearer first",
        "Bearer second",
    ]
    secret.write_text("two\nlines")
    with pytest.raises(Unavailable, match="token_secret is missing or unusable"):
        await caller.store("y")
