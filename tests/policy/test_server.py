"""What is particular to running on an OPA server."""

import asyncio
import json

import pytest
from aiohttp import web

from memwarden.core.errors import SetupError
from memwarden.core.policy import NoAnswer
from memwarden.policy import opa_server
from tests.policy.documents import policy, write
from tests.support.opa import OpaServer

FILES = {
    "a.rego": policy("deny contains data.word"),
    "b.rego": policy('deny contains "second file"'),
    "data.json": '{"word": "no"}',
}


@pytest.fixture
def opa():
    with OpaServer() as server:
        yield server


async def ask(policies, name="mine"):
    return (await policies.current.evaluate(["baseline", name], write()))[name]


async def eventually(condition):
    async with asyncio.timeout(60):
        while not await condition():  # noqa: ASYNC110 (no event crosses from the server)
            await asyncio.sleep(0.05)


async def healed(policies):
    async def answers():
        answer = await ask(policies)
        assert isinstance(answer, NoAnswer) or answer.deny == ["no", "second file"]
        return not isinstance(answer, NoAnswer)

    await eventually(answers)


def modules(opa):
    return {
        module["id"]: module["raw"] for module in opa.request("GET", "/v1/policies")[1]["result"]
    }


async def test_a_decision_is_one_round_trip(start, opa):
    def decisions():
        metrics = opa.request("GET", "/metrics")[1].splitlines()
        counts = (m for m in metrics if m.startswith("http_request_duration_seconds_count"))
        return sum(int(count.split()[-1]) for count in counts if '"v1/' in count)

    policies = await start(FILES, opa_url=opa.url)
    before = decisions()
    assert (await ask(policies)).deny == ["no", "second file"]
    assert decisions() == before + 1


async def test_a_restarted_server_is_refused_and_then_healed(start, opa):
    policies = await start(FILES, opa_url=opa.url)
    opa.stop()
    assert "can't be reached" in (await ask(policies)).cause
    opa.start()
    await healed(policies)


async def test_a_policy_never_answers_with_a_part_missing(start, opa):
    policies = await start(FILES, opa_url=opa.url)
    second = next(id for id, text in modules(opa).items() if "second file" in text)
    assert opa.request("DELETE", f"/v1/policies/{second}")[0] == 400
    assert opa.request("DELETE", f"/v1/data/{second.rpartition('/')[0]}")[0] == 204
    assert await ask(policies) == NoAnswer("the OPA server has lost the policies")
    await healed(policies)


async def test_sidecars_with_different_revisions_share_a_server(start, save, opa, tmp_path):
    files = {
        f"{w}/{name}": text.replace('"no"', f'"{w}"') for w in "xy" for name, text in FILES.items()
    }
    save(files)
    sidecars = await asyncio.gather(
        *(start({}, opa_url=opa.url, paths=[tmp_path / word]) for word in "xyx")
    )
    await sidecars.pop().close()
    assert [(await ask(sidecar)).deny for sidecar in sidecars] == [
        ["second file", "x"],
        ["second file", "y"],
    ]


async def test_a_release_that_nobody_renews_is_swept(start, save, opa, monkeypatch):
    monkeypatch.setattr(opa_server, "_RENEW_SECONDS", 0.05)
    policies = await start(FILES, opa_url=opa.url)
    old = set(modules(opa))
    save({"data.json": '{"word": "yes"}'})
    await policies.load({"mine": ""})
    new = set(modules(opa)) - old
    lease = f"/v1/data/memwarden_sidecars/leases/{min(old).split('/')[1]}"

    async def swept():
        opa.request("PATCH", lease, [{"op": "replace", "path": "/at", "value": 0}])
        return set(modules(opa)) == new

    await eventually(swept)
    assert (await ask(policies)).deny == ["second file", "yes"]


async def test_the_operators_own_package_answers_until_it_vanishes(start, opa):
    def put(body):
        assert opa.request("PUT", "/v1/policies/theirs", policy(body, "theirs"))[0] == 200

    opa.request("PUT", "/v1/data/words", {"first": "hello"})
    opa.request("PUT", "/v1/policies/lib", "package lib\nloud(x) := upper(x)")
    put("deny contains data.lib.loud(data.words.first)\ndeny contains time.now_ns()")
    policies = await start({}, ["theirs"], opa_url=opa.url)
    assert (await ask(policies, "theirs")).deny == [1767323045000006000, "HELLO"]
    put("drop contains 0")
    assert (await ask(policies, "theirs")).drop == [0]
    for broken in ("deny := [1]", "denied contains 1"):
        put(broken)
        assert isinstance(await ask(policies, "theirs"), NoAnswer)
    assert opa.request("DELETE", "/v1/policies/theirs")[0] == 200
    assert isinstance(await ask(policies, "theirs"), NoAnswer)
    assert not isinstance(await ask(policies, "baseline"), NoAnswer)


@pytest.mark.parametrize("has_opa", [True, False])
@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("denied contains 1", "did you mean deny"),
        ("deny := true", "must be a set"),
        ("drop contains i if { some i, r in input.results; r.feilds }", "did you mean fields"),
        ("deny contains data.absent.word", "defines data.absent"),
    ],
)
async def test_the_operators_package_is_checked(start, opa, monkeypatch, body, hint, has_opa):
    opa.request("PUT", "/v1/policies/theirs.rego", policy(body, "theirs"))
    if not has_opa:
        monkeypatch.setenv("PATH", "")
    with pytest.raises(SetupError, match=f"theirs.rego{':2' * has_opa}: .*{hint}"):
        await start({}, ["theirs"], opa_url=opa.url)


@pytest.mark.parametrize("roots", [["memwarden"], [""]])
async def test_a_bundle_must_leave_the_sidecars_root_free(start, save, tmp_path, roots):
    manifest = json.dumps({"roots": roots})
    save({"b/.manifest": manifest, "b/a.rego": policy('deny contains "bundled"')})
    with OpaServer("--bundle", tmp_path / "b") as opa:
        if roots == [""]:
            with pytest.raises(SetupError, match="no bundle's roots may cover"):
                await start({}, opa_url=opa.url, paths=[])
        else:
            assert (await ask(await start({}, opa_url=opa.url, paths=[]))).deny == ["bundled"]


async def test_a_token_is_sent_and_never_printed(start):
    with OpaServer(token="right-token") as opa:
        with pytest.raises(SetupError, match="check the token") as raised:
            await start(FILES, opa_url=opa.url, opa_token="wrong-token")
        assert "wrong-token" not in str(raised.value)
        policies = await start(FILES, opa_url=f"{opa.url}/v1/", opa_token="right-token\n")
        assert (await ask(policies)).deny == ["no", "second file"]


async def test_an_unreachable_server_fails_the_start(start, opa):
    opa.stop()
    with pytest.raises(SetupError, match=f"^the OPA server at {opa.url} can't be reached"):
        await start({}, (), opa_url=opa.url)


@pytest.mark.parametrize("url", ["secret:8181", "http://u:secret@127.0.0.1:1", "http://h:secret"])
async def test_a_bad_url_is_refused_without_being_printed(start, url):
    with pytest.raises(SetupError, match=r"policy\.opa_url") as raised:
        await start({}, (), opa_url=url)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("status", "body"),
    [
        *((200, text) for text in ("{}", "[]", "<html>", '{"result": []}', '{"result": {}}')),
        *((200, f'{{"result": {{"baseline": {a}}}}}') for a in ("{}", "1", '{"deny": true}')),
        (200, '{"result": {"baseline": {"allow": []}}}'),
        (500, '{"message": "private words"}'),
        (307, "{}"),
    ],
)
async def test_nonsense_from_a_fake_server_is_no_answer(start, status, body):
    async def answer(request):
        if request.method == "PUT":
            return web.Response(status=204)
        if request.path != "/elsewhere" and b"private" in await request.read():
            return web.Response(status=status, text=body, headers={"Location": "/elsewhere"})
        return web.json_response({"result": {"baseline": {"deny": []}}})

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        policies = await start({}, (), opa_url=f"http://127.0.0.1:{runner.addresses[0][1]}")
        found = await policies.current.evaluate(["baseline"], write(item={"content": "private"}))
        assert "private" not in found["baseline"].cause
    finally:
        await runner.cleanup()
