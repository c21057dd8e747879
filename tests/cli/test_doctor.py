"""`memwarden doctor` on sound deployments, and on really broken ones."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest
import typer

from memwarden.cli.doctor.calls import call
from memwarden.cli.doctor.runner import diagnose
from memwarden.cli.main import build_app
from memwarden.core.errors import SetupError
from tests.support.aos import remote_guardian
from tests.support.bundles import bundle_server, make_key, opa_build
from tests.support.certificates import Ca
from tests.support.embedding_endpoint import embedding_endpoint
from tests.support.observing import collecting, probe
from tests.support.opa import OpaServer
from tests.support.processes import run
from tests.support.sidecars import Site, eventually, manifest

ENCRYPTED = [manifest("vault", privacy={"encryption": "required"})]
RULE = 'package memwarden.policies.{}\n\ndeny contains "no" if input.item.content == "gossip"\n'


@pytest.fixture(params=["sqlite", "postgres"])
async def site(request, tmp_path):
    on_postgres = request.param == "postgres"
    database = request.getfixturevalue("postgres").create_database() if on_postgres else None
    site = Site(tmp_path, database)
    yield site
    await site.close()


on_sqlite = pytest.mark.parametrize("site", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("site", ["postgres"], indirect=True)


class Report:
    def __init__(self, notes):
        self.lines = [f"{note.outcome} {check}: {note.text}" for check, note in notes]
        self.failures = [line for line in self.lines if line.startswith("fail")]

    def has(self, start, *words):
        found = [e for e in self.lines if e.startswith(start) and all(w in e for w in words)]
        assert found, "\n".join(self.lines)
        return True

    def fails_only(self, check, *words):
        assert len(self.failures) == 1, "\n".join(self.lines)
        return self.has(f"fail {check}:", *words)


async def doctor(site, **settings):
    notes, file = [], site.configure(**settings)
    await asyncio.to_thread(diagnose, file, {}, site.environ, lambda *told: notes.append(told))
    return Report(notes)


@pytest.fixture
def calling(monkeypatch):
    async def calling(address, memory=None, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"MEMWARDEN_{name.upper()}", value)
            return Report(await asyncio.to_thread(list, call(address, memory, 60)))

    return calling


async def test_both_sides_of_a_sound_deployment_pass_and_show_nothing_stored(site):
    site.environ["MEMWARDEN_SECRET_MASTER_KEY"] = "zebra" * 8
    async with embedding_endpoint() as endpoint, remote_guardian() as dlp, collecting() as spans:
        settings = {
            "memory": endpoint.settings(),
            "memories": ENCRYPTED,
            "guardians": [dlp.entry()],
            "tracing": {"endpoint": spans.url},
        }
        served = await site.start(**settings)
        await served.caller("vault", user="ann").store("memwarden doctor saw a zebra")
        token = site.token(user="ann")
        done = await run(
            "doctor", "--config", site.configure(**settings), "--addr", served.address,
            "--memory", "vault", "--json", MEMWARDEN_TOKEN=token, **site.environ,
        )  # fmt: skip
        await served.stop()
    assert done.returncode == 0, done.stdout + done.stderr
    passed = {e["check"] for e in map(json.loads, done.stdout.splitlines()) if e["outcome"] == "ok"}
    assert passed == {
        "configuration", "listeners", "database", "master key", "policies", "guardians",
        "embedder", "tracing", "connection", "readiness", "identity", "memories", "round trip",
    }  # fmt: skip
    password = site.database.split(":")[2].split("@")[0] if site.database else token
    assert not any(secret in done.stdout + done.stderr for secret in ("zebra", token, password))
    assert await site.count("items") == 1


@on_sqlite
async def test_a_mistake_is_one_line_and_the_status_is_1(site):
    done = await run("doctor", "--config", site.configure(pool_siz=3))
    assert done.returncode == 1
    failure, skipped = done.stdout.splitlines()
    assert failure.startswith("fail  configuration") and "did you mean pool_size?" in failure
    assert skipped.startswith("skip") and done.stderr.startswith("1 failure, 0 warnings.")


def test_it_takes_every_option_of_serve():
    commands = typer.main.get_command(build_app(["serve", "doctor"])).commands
    serve, doctor = ({each.opts[0] for each in commands[name].params} for name in commands)
    assert serve < doctor


async def test_it_makes_and_changes_nothing(site):
    assert (await doctor(site)).has("ok database:", "is new, and the start will migrate it")
    assert (await doctor(site, auto_migrate=False)).fails_only("database", "`memwarden migrate`")
    assert not site.state.exists()
    if site.database:
        assert await site.query("SELECT to_regnamespace('memwarden')") == [(None,)]

    served = await site.start()
    await served.caller(user="ann").store("a note")
    await served.stop()

    def state():
        rows = [line for line in site.dump().splitlines() if b"restrict " not in line]
        return rows, {file.name: file.read_bytes() for file in site.state.iterdir()}

    before = state()
    assert (await doctor(site)).has("ok database:", "up to date")
    assert state() == before


async def test_another_model_and_another_master_key_are_found(site):
    site.environ["MEMWARDEN_SECRET_MASTER_KEY"] = "a" * 32
    async with embedding_endpoint() as endpoint:
        settings = {"memories": ENCRYPTED, "memory": endpoint.settings()}
        served = await site.start(**settings)
        other = {**settings, "memory": endpoint.settings("other")}
        assert (await doctor(site, **other)).failures == []  # nothing is embedded yet
        await served.caller("vault", user="ann").store("a note")
        assert (await doctor(site, **other)).fails_only("embedder", "`memwarden reembed`")

        for key, words in (("b" * 32, "wrapped by the master key"), ("short", "at least 32")):
            site.environ = {"MEMWARDEN_SECRET_MASTER_KEY": key}
            assert (await doctor(site, **settings)).fails_only("master key", words)
        site.environ = {"MEMWARDEN_SECRET_MASTER_KEY": "b" * 32, "MEMWARDEN_SECRET_OLD": "a" * 32}
        rotating = await doctor(site, **settings, encryption={"other_key_secrets": "old"})
        assert rotating.failures == []
    assert (await doctor(site, **settings, encryption={"other_key_secrets": "old"})).fails_only(
        "embedder", "can't be reached", "memory.embedding_endpoint"
    )


async def test_a_first_model_for_items_stored_without_one_is_found_as_the_start_finds_it(site):
    await (await site.start()).caller(user="ann").store("a note")
    async with embedding_endpoint() as endpoint:
        report = await doctor(site, memory=endpoint.settings())
        with pytest.raises(SetupError) as refusal:
            await site.start(memory=endpoint.settings())
    assert report.fails_only("embedder", str(refusal.value))


@on_sqlite
async def test_a_key_that_the_audit_log_was_not_sealed_under_is_a_warning(site):
    await (await site.start()).stop()
    assert (await doctor(site)).has("ok master key:")
    (site.state / "master.key").unlink()
    site.environ["MEMWARDEN_SECRET_MASTER_KEY"] = "b" * 32
    assert (await doctor(site)).has("warn master key:", "sealed under another key")


@on_postgres
async def test_a_postgresql_that_is_set_up_wrongly(site, monkeypatch):
    url = site.database
    name, server = url.rpartition("/")[2], url.rpartition("@")[2]
    wrong = await doctor(site, database=f"postgresql://postgres:zebra@{server}")
    assert wrong.fails_only("database", "Check the user and the password")
    assert "zebra" not in str(wrong.lines) and wrong.has("skip master key:")
    assert (await doctor(site, database=f"{url}x")).fails_only("database", "Create the database")

    await site.query(f"CREATE ROLE {name}_app LOGIN")
    app = f"postgresql://{name}_app@{server}"
    async with embedding_endpoint() as endpoint:
        report = await doctor(site, database=app, memory=endpoint.settings())
    assert report.has("fail database:", "may not migrate it")
    assert report.has("fail database:", "`CREATE EXTENSION vector`")

    await (await site.start()).stop()
    report = await doctor(site, pool_size=500)
    assert report.failures == [] and report.has("ok database: row-level security is forced")
    for words in ("is a superuser", "can lose acknowledged writes", "Lower pool_size"):
        assert report.has("warn database:", words)
    assert "clock" not in str(report.lines)
    assert (await doctor(site, database=app)).has("fail database:", "Connect as")

    with monkeypatch.context() as patch:
        late = SimpleNamespace(time=lambda: time.time() - 3600)
        patch.setattr("memwarden.storage.postgres.diagnostics.time", late)
        assert (await doctor(site)).has("warn database: its clock is 3", "s ahead of")

    await site.query("ALTER TABLE items NO FORCE ROW LEVEL SECURITY")
    assert (await doctor(site)).fails_only("database", "not forced on items.")
    await site.query(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    assert (await doctor(site)).has("fail database:", "standby or read-only")


@on_sqlite
async def test_files_and_folders_that_are_not_what_they_should_be(site, tmp_path):
    (tmp_path / "notes.db").write_text("not a database, though long enough to be looked at" * 9)
    report = await doctor(
        site,
        database="sqlite:///notes.db",
        listen=["unix:gone/api.sock", "0.0.0.0:0"],
        health={"listen": "127.0.0.1:9090"},
        metrics={"listen": "127.0.0.1:9090"},
        audit={"sink": "gone/decisions.jsonl"},
    )
    assert report.has("fail database:", "not a database")
    assert report.has("fail listeners:", "gone is no folder")
    assert report.has("fail listeners: metrics.listen", "is health.listen too")
    assert report.has("fail listeners:", "anyone on the network")
    assert report.has("fail issuers:", "development key would be trusted on 0.0.0.0:0")
    assert report.has("fail audit:", "can't write")
    assert len(report.failures) == 6


@on_sqlite
async def test_each_memorys_backend_is_tried(site, redis):
    def on(secret):
        backend = {"type": "redis", "connectionSecretRef": {"name": secret}}
        return manifest(secret, type="working", backend=backend)

    site.environ["MEMWARDEN_SECRET_CACHE"] = redis.url()
    report = await doctor(site, memories=[on("cache"), on("unset")])
    assert report.has("ok backends: default/cache:")
    assert report.fails_only("backends", "default/unset", "MEMWARDEN_SECRET_UNSET")


def held_by(opa):
    """OPA lists its policies in no fixed order."""
    _, listed = opa.request("GET", "/v1/policies")
    return {each["id"]: each["raw"] for each in listed["result"]}, opa.request("GET", "/v1/data")


@on_sqlite
async def test_an_opa_server_is_asked_and_not_written_to(site):
    with OpaServer(token="right") as opa:
        opa.request("PUT", "/v1/policies/hosted", RULE.format("hosted"))
        before = held_by(opa)
        policy = {"opa_url": opa.url, "opa_token_secret": "opa", "always": ["hosted", "absent"]}
        site.environ["MEMWARDEN_SECRET_OPA"] = "right"
        assert (await doctor(site, policy=policy)).fails_only("policies", "the policy 'absent'")
        assert held_by(opa) == before
        site.environ["MEMWARDEN_SECRET_OPA"] = "wrong"
        assert (await doctor(site, policy=policy)).fails_only("policies", "check the token")
    assert (await doctor(site, policy=policy)).fails_only("policies", "can't be reached")
    with OpaServer() as opa:
        report = await doctor(site, policy={"opa_url": opa.url})
    assert report.failures == [] and report.has("warn policies:", "can rewrite the policies")


@on_sqlite
async def test_a_bundle_is_fetched_verified_and_loaded(site, tmp_path):
    key, other = make_key(tmp_path), make_key(tmp_path)
    async with bundle_server() as server:
        server.packed = opa_build(tmp_path, {"p.rego": RULE.format("bundled")}, *key.signing)

        def policy(trusted, name="bundled"):
            keys = [{"file": str(trusted.public), "algorithm": "ES256"}]
            return {"bundle": {"url": server.url, "keys": keys}, "always": [name]}

        report = await doctor(site, policy=policy(key))
        assert report.has("ok policies: they load") and report.has("ok policies:", "signature")
        assert (await doctor(site, policy=policy(other))).fails_only("policies", "signature")
        assert (await doctor(site, policy=policy(key, "absent"))).fails_only("policies", "unknown")
    assert not site.state.exists()


@on_sqlite
async def test_a_guardian_an_issuer_and_a_collector_that_are_down(site):
    async with remote_guardian() as dlp, collecting() as spans:
        pass
    issuer = {"issuer": "https://id.example", "audience": "m", "any_org": True}
    report = await doctor(
        site,
        guardians=[dlp.entry(on_failure="allow")],
        auth={"issuers": [{**issuer, "jwks_url": f"http://127.0.0.1:{dlp.port}/jwks"}]},
        tracing={"endpoint": spans.url},
    )
    assert report.has("fail guardians: dlp can't be reached")
    assert report.has("warn guardians:", "on_failure: allow")
    assert report.has("fail issuers: https://id.example: its keys can't be fetched")
    assert report.has("warn master key:", "MEMWARDEN_SECRET_MASTER_KEY")
    assert report.has("warn tracing:", "takes no spans") and len(report.failures) == 2


@on_sqlite
async def test_certificates_near_or_past_their_end_and_a_key_of_another(site, tmp_path):
    ca = Ca(tmp_path)
    report = await doctor(site, tls=ca.server())
    assert report.has("ok certificates: tls.cert_file") and report.failures == []
    assert (await doctor(site, tls=ca.issue(seconds=3600))).has("warn certificates:", "expires at")
    assert (await doctor(site, tls=ca.issue(seconds=-60))).fails_only("certificates", "expired")
    mixed = {**ca.issue(), "key_file": ca.issue()["key_file"]}
    assert (await doctor(site, tls=mixed)).fails_only("certificates", "and its key")


@on_sqlite
async def test_a_caller_is_told_which_step_fails(site, calling):
    rego = {"quoting": 'deny contains {"code": "zebra"} if input.request.query != ""'}
    memories = [manifest("broken", type="no such type")]
    served = await site.start(health={"listen": "127.0.0.1:0"}, rego=rego, memories=memories)
    token = site.token(user="ann")
    assert (await calling(served.address, token="")).fails_only("identity", "MEMWARDEN_TOKEN")
    assert (await calling(served.address, token=token[:-4])).fails_only("identity")
    probes = served.sidecar.observability.health_address
    assert (await calling(probes, token=token)).fails_only("identity", "not `health.listen`")

    report = await calling(served.address, token=token)
    assert report.fails_only("memories", "default/broken is failed")
    assert report.has("warn round trip:", "quoting denied") and "zebra" not in str(report.lines)
    assert (await calling(served.address, "absent", token=token)).has("fail round trip:")
    await served.stop()
    assert (await calling(served.address, token=token)).fails_only("connection", "can't reach")


@on_sqlite
async def test_a_caller_is_told_of_a_sidecar_that_is_not_ready(site, calling):
    with OpaServer() as opa:
        served = await site.start(policy={"opa_url": opa.url}, health={"interval": "50ms"})

    async def is_unready():
        return await probe(served.address) == "NOT_SERVING"

    await eventually(is_unready)
    report = await calling(served.address, token=site.token(user="ann"))
    assert report.has("fail readiness:") and report.has("ok identity:")
    assert report.has("fail round trip:", "OPA server")


@on_sqlite
async def test_a_caller_is_told_about_tls(site, calling, tmp_path):
    ca, stranger = Ca(tmp_path), Ca(tmp_path)
    address = (await site.start(tls=ca.server(seconds=3600))).address
    token = site.token(user="ann")
    report = await calling(address, token=token, **ca.client())
    assert report.failures == [] and report.has("ok connection: this caller's certificate")
    assert report.has("warn connection: the sidecar's certificate expires at")
    assert (await calling(address, token=token)).fails_only("connection", "MEMWARDEN_CA_FILE")
    untrusting = await calling(address, token=token, ca_file=stranger.file)
    assert untrusting.fails_only("connection", "TLS with")


SPIFFE_RULE = {"id": "spiffe://acme.example/{agent}", "org": "acme"}
LINKERD_RULE = {"id": "{agent}.a.serviceaccount.identity.linkerd.cluster.local", "org": "acme"}


@on_sqlite
async def test_workload_rules_that_no_listener_can_prove_are_found(site, tmp_path):
    async def with_rules(*rules, **settings):
        return await doctor(site, workloads={"rules": list(rules)}, **settings)

    mutual = Ca(tmp_path).server()
    istio, linkerd = ({"listen": "unix:m", "proxy": proxy} for proxy in ("istio", "linkerd"))
    for report in (
        await with_rules(SPIFFE_RULE),
        await with_rules(SPIFFE_RULE, mesh=linkerd),
        await with_rules(SPIFFE_RULE, tls=mutual, listen="unix:s"),
        await with_rules(LINKERD_RULE, tls=mutual, mesh=istio),
    ):
        assert report.fails_only("issuers", "nobody can call")
        assert report.has("warn issuers: workloads.rules[0]")
    for report in (
        await with_rules(SPIFFE_RULE, tls=mutual),
        await with_rules(SPIFFE_RULE, mesh=istio),
        await with_rules(LINKERD_RULE, mesh=linkerd),
    ):
        assert report.failures == [] and report.has("ok issuers:", "development key is off")
    report = await with_rules(SPIFFE_RULE, LINKERD_RULE, tls=mutual)
    assert report.failures == [] and report.has("warn issuers: workloads.rules[1]", "linkerd")


@on_sqlite
async def test_a_development_token_is_not_advised_as_if_every_sidecar_took_it(site, calling):
    served = await site.start(workloads={"rules": [SPIFFE_RULE]})
    report = await calling(served.address, token=site.token(user="ann"))
    assert report.fails_only("identity", "no auth.issuers or workloads.rules")


@on_sqlite
@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        ("127.0.0.1:9090", "0.0.0.0:9090", True),
        ("localhost:9090", "127.0.0.1:9090", True),
        ("127.0.0.1:9090", "127.0.0.2:9090", False),
        ("127.0.0.1:9090", "0.0.0.0:9091", False),
    ],
)
async def test_one_port_under_two_spellings_is_found(site, one, other, clash):
    for first, second in ((one, other), (other, one)):
        report = await doctor(site, health={"listen": first}, metrics={"listen": second})
        assert report.fails_only("listeners", "health.listen") if clash else not report.failures


async def test_a_state_directory_that_cannot_be_made_is_found_as_the_start_finds_it(site):
    (site.folder / "file").touch()
    with pytest.raises(SetupError, match="state directory"):
        await site.start(state_dir="file/state")
    assert (await doctor(site, state_dir="file/state")).has("fail issuers:", "--state-dir")
