"""What a workload is alone and with a token, on every listener."""

import asyncio
import time
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from memwarden import AsyncClient, Denied, InvalidArgument, PermissionDenied, Unauthenticated
from memwarden.client.retries import Watching
from memwarden.client.tokens import Tokens
from memwarden.config.config import load_config
from memwarden.config.secrets import Secrets
from memwarden.config.tls import Tls
from memwarden.core import errors
from memwarden.core.principal import Principal
from memwarden.identity import setup
from memwarden.identity.setup import build_verifier
from memwarden.server import dispatch
from tests.identity.issuers import ACCOUNT, BY_ACCOUNT
from tests.identity.signing import ABSENT, Signer
from tests.support.git import Git
from tests.support.sidecars import eventually, manifest
from tests.support.workloads import BILLING, BY_PATH, NOTES, SUPPORT, agent, seen_as, seen_with

HEADER = "memwarden-workload-token"
FIXED = {"id": ACCOUNT, "org": "acme", "agent": "support"}


@pytest.fixture
async def verifier_of(site, login, cluster):
    built = []

    def build(*rules, **settings):
        settings = {"auth": login.auth, "workloads": cluster.workloads(*rules), **settings}
        config = load_config(site.configure(**settings), {}, {})
        built.append(build_verifier(config, Secrets({}, None)))
        return built[-1]

    yield build
    for verifier in built:
        await verifier.close()


async def refusal(call):
    with pytest.raises(errors.Unauthenticated) as failure:
        await call
    return failure.value.reason


def support(**more):
    return Principal(**{"org": "acme", "agent": "support", "workload": ACCOUNT} | more)


@pytest.mark.parametrize(
    ("rule", "claims", "expected"),
    [
        ({}, {}, support(user="u1")),
        ({}, {"act": {"sub": "support"}}, support(user="u1")),
        ({}, {"client": "c1", "instance": "i"}, support(user="u1", client="c1", instance="i")),
        ({"client": "c1"}, {"client": "c1"}, support(user="u1", client="c1")),
        ({"instance": "i"}, {}, support(user="u1", instance="i")),
        ({"subagent": True}, {"subagent": False}, support(user="u1", subagent=True)),
        ({}, {"subagent": True}, support(user="u1", subagent=True)),
        ({"roles": ["platform"], "teams": ["a"]}, {"teams": "b"}, support(user="u1", teams=("b",))),
        ({"org": None, "any_org": True}, {"org": "umbra"}, support(user="u1", org="umbra")),
        ({}, {"org": "umbra"}, None),
        ({}, {"agent": "billing"}, None),
        ({}, {"act": {"sub": "billing"}}, None),
        ({"client": "c1"}, {"client": "c2"}, None),
        ({"client": "c1"}, {}, None),
        ({"instance": "i"}, {"instance": "j"}, None),
    ],
)
async def test_a_token_combines_with_its_workload(
    verifier_of, login, cluster, rule, claims, expected
):
    call = verifier_of(FIXED | rule).verify(login.token(**claims), cluster.token())
    if expected:
        assert await call == expected
    else:
        assert await refusal(call) == "WORKLOAD_MISMATCH"


async def test_only_the_rule_says_what_a_service_account_is(verifier_of, cluster):
    verifier = verifier_of(FIXED | {"roles": ["staff"]})
    token = cluster.token(org="umbra", agent="root", roles=["platform"], teams=["sre"], pod="p")
    for tokens in ((token, ""), ("", token), (token, token)):
        assert await verifier.verify(*tokens) == support(roles=("staff",))


async def test_the_first_matching_rule_applies(verifier_of, cluster):
    verifier = verifier_of(
        FIXED | {"agent": "special"},
        {"id": "system:serviceaccount:acme:{agent}", "org": "acme", "instance_from_pod": True},
        {"id": "system:serviceaccount:saas:*", "any_org": True, "agent": "shared"},
    )
    other = "system:serviceaccount:acme:other"
    assert await verifier.verify(cluster.token()) == support(agent="special")
    seen = await verifier.verify(cluster.token(other, pod="other-0"))
    assert seen == support(agent="other", instance="other-0", workload=other)
    assert await refusal(verifier.verify(cluster.token(other))) == "BAD_WORKLOAD_ID"
    for account, reason in (("saas:x", "NO_TOKEN"), ("acme2:support", "UNMAPPED_WORKLOAD")):
        token = cluster.token(f"system:serviceaccount:{account}")
        assert await refusal(verifier.verify(token)) == reason


async def test_a_bad_workload_token_is_never_passed_over(verifier_of, login, cluster):
    verifier = verifier_of(BY_ACCOUNT, BY_PATH)
    forged = Signer("cluster").token(iss="https://cluster.test", aud="memwarden", sub=ACCOUNT)
    for bad in (
        cluster.token(aud=["https://cluster.test"]),
        cluster.token(exp=time.time() - 60),
        cluster.token(exp=ABSENT),
        cluster.token(SUPPORT),
        login.token(sub=ACCOUNT),
        forged,
        "nonsense",
    ):
        call = verifier.verify(login.token(aud="people"), bad, SUPPORT)
        assert await refusal(call) == "BAD_WORKLOAD_ID"


async def test_two_proofs_must_agree(verifier_of, cluster):
    verifier = verifier_of(BY_ACCOUNT, BY_PATH | {"subagent": True})
    assert await verifier.verify("", cluster.token(), SUPPORT) == support(subagent=True)
    assert await refusal(verifier.verify("", cluster.token(), BILLING)) == "WORKLOAD_MISMATCH"
    assert await refusal(verifier.verify(cluster.token(), "", BILLING)) == "WORKLOAD_MISMATCH"


async def test_an_agent_cannot_pass_for_its_user_in_person(site, login, cluster):
    served = await site.start(auth=login.auth, workloads=cluster.workloads())
    boss, account = login.token(roles=["org-admin"]), cluster.token_file()
    assert await seen_as(served, token=boss) == "NO_WORKLOAD"
    async with AsyncClient(served.address, token=boss, workload_token_file=account) as client:
        assert (await client.store("likes tea")).item.origin == "agent_generated"
        with pytest.raises(PermissionDenied):
            await client.store("everyone likes tea", tier="org")
    in_person = login.token(roles=["org-admin"], aud="people")
    async with AsyncClient(served.address, token=in_person) as client:
        await client.store("everyone likes tea", tier="org")
        assert len((await client.list()).items) == 2


async def test_a_broken_header_does_not_leave_the_workload_alone(site, cluster):
    served = await site.start(workloads=cluster.workloads(), **NOTES)
    account = (HEADER, cluster.token())
    assert await seen_with(served, served.address, account) == agent("support", ACCOUNT)
    for broken in ("Bearer", "Basic dTpw", ""):
        seen = await seen_with(served, served.address, account, ("authorization", broken))
        assert seen == "NO_TOKEN"
    assert await seen_with(served, served.address, account, account) == "BAD_WORKLOAD_ID"


async def test_a_sidecar_with_no_rules_does_not_ignore_a_workload(site, login, cluster):
    served = await site.start(auth=login.auth)
    seen = await seen_as(served, token=login.token(), workload_token_file=cluster.token_file())
    assert seen == "BAD_WORKLOAD_ID"


async def test_policies_see_the_workload(site, cluster):
    rules = f'deny contains "not it" if input.principal.workload != "{ACCOUNT}"'
    rego = {"rego": {"only": rules}, "policy": {"timeout": "20s"}}
    served = await site.start(workloads=cluster.workloads(), **rego, **NOTES)
    async with AsyncClient(served.address) as client:
        await client.store("a note", token=cluster.token())
        with pytest.raises(Denied, match="not it"):
            await client.store("a note", token=cluster.token("system:serviceaccount:acme:other"))


async def test_the_aos_listener_keeps_the_same_rules(site, login, cluster):
    settings = {"auth": login.auth, "workloads": cluster.workloads(BY_ACCOUNT, BY_PATH)}
    served = await site.start(aos={"listen": "127.0.0.1:0"}, **settings)
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": {"timestamp": "2026-01-31"}}

    async def status(token=None, **headers):
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        url = served.sidecar.aos_url
        async with aiohttp.request("POST", url, json=ping, headers=headers) as response:
            assert ("result" in await response.json()) == response.ok
            return response.status

    account = {HEADER: cluster.token()}
    assert await status(cluster.token()) == await status(**account) == 200
    assert await status(login.token(), **account) == await status(login.token(aud="people")) == 200
    assert await status(login.token()) == 401
    assert await status(login.token(org="umbra"), **account) == 401
    assert await status(login.token(), **{"x-forwarded-client-cert": f"URI={SUPPORT}"}) == 401


async def test_the_git_listener_keeps_the_same_rules(site, login, cluster, tmp_path):
    settings = {"auth": login.auth, "workloads": cluster.workloads()}
    served = await site.start(knowledge={"listen": "127.0.0.1:0"}, **settings)
    base = served.sidecar.git_url
    (tmp_path / "user").write_text(login.token())

    async def lists(**more):
        helper = {"credential.helper": f"!memwarden git-credential {base}", **more}
        git = Git(tmp_path / "clone", helper, MEMWARDEN_TOKEN_FILE=str(tmp_path / "user"))
        done = await asyncio.to_thread(git.attempt, "ls-remote", f"{base}/org.git")
        return done.returncode == 0

    assert await lists(**{"http.extraHeader": f"{HEADER}: {cluster.token()}"})
    assert not await lists()


async def test_token_files_are_read_again(site, login, cluster, tmp_path, monkeypatch):
    served = await site.start(auth=login.auth, workloads=cluster.workloads())
    account, user = cluster.token_file(), tmp_path / "user"
    user.write_text(login.token() + "\r\n", "utf-8-sig")
    monkeypatch.setenv("MEMWARDEN_WORKLOAD_TOKEN_FILE", str(account))
    monkeypatch.setenv("MEMWARDEN_TOKEN_FILE", str(user))
    async with AsyncClient(served.address) as client:

        async def author(**options):
            item = (await client.store("note", key="k", **options)).item
            return item.author_user, item.author_agent

        assert await author() == ("u1", "support")
        user.write_text(login.token(sub="u2"))
        account.write_text(cluster.token("system:serviceaccount:acme:billing"))
        assert await author() == ("u2", "billing")
        user.unlink()
        account.write_text("")
        assert await author() == ("u2", "billing")
        assert await author(token=login.token(sub="u3")) == ("u3", "billing")
    with pytest.raises(InvalidArgument, match=r"MEMWARDEN_TOKEN_FILE is unusable: can't read"):
        AsyncClient(served.address)


def test_an_argument_beats_a_variable_and_a_token_beats_a_file(tmp_path, monkeypatch):
    for name in ("given", "inherited"):
        (tmp_path / name).write_text(name)
    monkeypatch.setenv("MEMWARDEN_TOKEN_FILE", str(tmp_path / "inherited"))
    assert [Tokens(token).token() for token in (None, "", "own")] == ["inherited", "", "own"]
    monkeypatch.setenv("MEMWARDEN_TOKEN", "variable")
    files = None, "", tmp_path / "given"
    assert [Tokens(None, file).token() for file in files] == ["variable", "variable", "given"]


async def test_a_watch_outlives_its_token_only_if_the_file_has_another(site, cluster, monkeypatch):
    board = [manifest("default", type="blackboard")]
    served = await site.start(workloads=cluster.workloads(), memories=board)
    file, skew = cluster.token_file(exp=time.time() + 600), 0
    monkeypatch.setattr(dispatch, "time", SimpleNamespace(time=lambda: time.time() + skew))
    opened, open_stream = [], Watching.send
    monkeypatch.setattr(Watching, "send", lambda *given: opened.append(1) or open_stream(*given))
    async with AsyncClient(served.address, workload_token_file=file) as client:
        await client.store("first", key="a")
        events = client.watch()
        assert (await anext(events)).item.content == "first"

        async def next_content():
            while (event := await anext(events)).item is None:
                pass
            return event.item.content

        async def reopened():
            return len(opened) == 2

        file.write_text(cluster.token(exp=time.time() + 3600))
        skew, waiting = 1000, asyncio.ensure_future(next_content())
        await eventually(reopened)
        await client.store("second", key="b")
        assert await waiting == "second"
        file.write_text(cluster.token(exp=time.time() - 600))
        skew = 4000
        with pytest.raises(Unauthenticated, match="expired"):
            await next_content()


async def test_a_pod_needs_only_a_rule(verifier_of, cluster, ca, tmp_path, monkeypatch):
    asked = []

    async def keys(request):
        asked.append(request.headers.get("Authorization"))
        return web.json_response({"keys": [cluster.signer.jwk]})

    app = web.Application()
    app.router.add_get("/jwks", keys)
    files = [tmp_path / name for name in ca.issue().values()]
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=Tls("", None, *files, serving=True).context())
    url, pod = str(server.make_url("/jwks")), tmp_path / "pod"
    monkeypatch.setattr(setup, "_POD_ACCOUNT", pod)
    monkeypatch.setattr(setup, "_POD_JWKS_URL", url)

    def verifier(**settings):
        return verifier_of(workloads={"rules": [BY_ACCOUNT], "cluster": settings})

    try:
        with pytest.raises(errors.SetupError, match="mount the pod's service account"):
            verifier()
        pod.mkdir()
        (pod / "ca.crt").write_bytes(ca.pem)
        (pod / "token").write_text(cluster.token(aud=["api"]))
        in_pod = verifier()
        (pod / "token").write_text(renewed := cluster.token(aud=["api"], jti="renewed"))
        assert await in_pod.verify(cluster.token()) == support()
        typed = {"issuer": "https://cluster.test", "jwks_url": url}
        assert await verifier(**typed, ca_file=ca.file).verify(cluster.token()) == support()
        with pytest.raises(errors.Unavailable):
            await verifier(**typed).verify(cluster.token())
        assert asked == [f"Bearer {renewed}", None]
        with pytest.raises(errors.SetupError, match="audience: is the API server's own"):
            verifier(audience="api")
    finally:
        await server.close()
