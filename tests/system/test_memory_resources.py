"""Real sidecars that follow Memory resources in a real API server, with the chart's RBAC."""

import asyncio

import pytest

from memwarden import FailedPrecondition, MemwardenError, NotFound, PermissionDenied
from memwarden.app.sidecar import running
from memwarden.config.config import load_config
from memwarden.core.errors import SetupError
from memwarden.server.worker import Worker
from tests.support import charts, processes
from tests.support.opa import OpaServer
from tests.support.postgres import Postgres
from tests.support.sidecars import Site, eventually, manifest

PATIENCE = 120
BILLING_ONLY = {"access": {"readableBy": ["billing"], "writableBy": ["billing"]}}


class Fleet(Site):
    def __init__(self, folder, cluster):
        super().__init__(folder)
        self.cluster, self.namespace = cluster, cluster.create_namespace()
        rules = [{"id": "spiffe://example.org/a", "org": "acme", "agent": "a"}]
        config = {"workloads": {"rules": rules}, "allow_plaintext": True}
        charts.install(cluster, self.namespace, config=config)
        self.token_file = folder / "token"
        self.use_account("memwarden")

    def use_account(self, name):
        self.token_file.write_text(self.cluster.token(self.namespace, name))

    def configure(self, kubernetes=(), **settings):
        kubernetes = {
            "watch": True,
            "api_server": self.cluster.url,
            "token_file": str(self.token_file),
            "ca_file": str(self.cluster.ca_file),
            "status_interval": "1s",
            "timeout": "60s",
            **dict(kubernetes),
        }
        return super().configure(namespace=self.namespace, kubernetes=kubernetes, **settings)

    async def kubectl(self, *arguments):
        return await asyncio.to_thread(self.cluster.kubectl, *arguments, "-n", self.namespace)

    async def get(self, *arguments):
        return await asyncio.to_thread(self.cluster.get, *arguments, "-n", self.namespace)

    async def apply(self, *manifests):
        await asyncio.to_thread(self.cluster.apply, *manifests, namespace=self.namespace)

    async def status(self, name, **wanted):
        """Waits for a status of the resource as it now is, with those values."""

        async def check():
            found = await self.get("memory", name)
            status = found.get("status", {})
            current = wanted | {"observedGeneration": found["metadata"]["generation"]}
            return status if current.items() <= status.items() else None

        return await eventually(check, PATIENCE)


@pytest.fixture
async def fleet(tmp_path, cluster):
    fleet = Fleet(tmp_path, cluster)
    yield fleet
    await fleet.close()


async def until_refused(error, call):
    async def check():
        try:
            await call()
        except MemwardenError as refusal:
            return isinstance(refusal, error)

    await eventually(check, PATIENCE)


async def until_logged(caplog, words):
    async def check():
        return words in caplog.text

    await eventually(check, PATIENCE)


async def test_a_resource_is_served_changed_counted_and_removed(fleet):
    served = await fleet.start()
    sales, billing = (served.caller("notes", user="u", agent=a) for a in ("sales", "billing"))
    await fleet.apply(manifest("notes"))
    await fleet.status("notes", phase="Ready", itemCount=0)
    await sales.store("one")
    await served.caller("notes", org="rival", user="u").store("two")
    assert "reason" not in await fleet.status("notes", phase="Ready", itemCount=2)

    await fleet.apply(manifest("notes", **BILLING_ONLY))
    await fleet.status("notes", phase="Ready")
    assert not (await sales.list()).items
    assert [item.content for item in (await billing.list()).items] == ["one"]

    await fleet.kubectl("delete", "memory", "notes")
    await until_refused(NotFound, billing.list)


async def test_deleting_a_restricted_default_does_not_open_it(fleet):
    await fleet.apply(manifest("default", **BILLING_ONLY))
    served = await fleet.start()
    await served.caller(user="u", agent="billing").store("for billing")
    assert not (await served.caller(user="u", agent="sales").list()).items
    await fleet.kubectl("delete", "memory", "default")
    await until_refused(NotFound, served.caller(user="u", agent="sales").list)
    with pytest.raises(NotFound):
        await (await fleet.start()).caller(user="u", agent="sales").list()


BROKEN = {
    "policy": ({"policies": [{"name": "no-such"}]}, "no_such isn't loaded"),
    "owner": ({"scope": {"ownerKind": "agent", "ownerName": "a"}}, "did you mean Agent?"),
    "entity": ({"privacy": {"entities": ["NO_SUCH"]}}, "is not an entity"),
    "secret": ({"backend": {"type": "sqlite", "connectionSecretRef": {"name": "x"}}}, "missing"),
    "text": ({"description": "\0"}, "NUL"),
}


@pytest.mark.parametrize("before_start", [True, False])
async def test_a_bad_resource_fails_alone_and_closed_until_it_is_mended(fleet, before_start):
    await fleet.apply(manifest("sound", policies=[{"name": "tenant-scoped-results"}]))
    bad = [manifest(name, **spec) for name, (spec, _) in BROKEN.items()]
    await fleet.apply(*(bad if before_start else map(manifest, BROKEN)))
    caller = (await fleet.start()).caller(user="u")
    await fleet.apply(*bad)
    for name, (_, reason) in BROKEN.items():
        status = await fleet.status(name, phase="Failed")
        assert reason in status["reason"]
        assert "itemCount" not in status
        with pytest.raises(FailedPrecondition):
            await caller.store("text", memory=name)
    await caller.store("text", memory="sound")

    await fleet.apply(*map(manifest, BROKEN))
    for name in BROKEN:
        assert "reason" not in await fleet.status(name, phase="Ready", itemCount=0)


async def test_an_unknown_policy_spares_one_that_an_opa_server_holds(fleet):
    await fleet.apply(*(manifest(n, policies=[{"name": n}]) for n in ("absent", "hosted")))
    with OpaServer() as opa:
        rego = 'package memwarden.policies.hosted\ndeny contains "no" if input.item.key == "k"\n'
        assert opa.request("PUT", "/v1/policies/hosted", rego)[0] == 200
        served = await fleet.start(policy={"opa_url": opa.url, "timeout": "30s"})
        with pytest.raises(PermissionDenied):
            await served.caller("hosted", user="u").store("text", key="k")
        with pytest.raises(FailedPrecondition):
            await served.caller("absent", user="u").store("text")
        await served.stop()


async def test_a_resource_cannot_replace_a_files_memory(fleet):
    served = await fleet.start(memories=[manifest("notes", **BILLING_ONLY)])
    await fleet.apply(manifest("notes"))
    assert "same name" in (await fleet.status("notes", phase="Failed"))["reason"]
    with pytest.raises(FailedPrecondition):
        await served.caller("notes", user="u", agent="sales").list()


async def test_it_serves_through_an_outage_and_goes_on_with_a_rotated_token(fleet, caplog):
    await fleet.apply(manifest("notes"), manifest("doomed"))
    caller = (await fleet.start()).caller("notes", user="u", agent="sales")
    fleet.cluster.stop()
    try:
        await until_logged(caplog, "stay as they were: no connection")
        await caller.store("during the outage")
        fleet.token_file.write_text("expired")
    finally:
        await asyncio.to_thread(fleet.cluster.start)
    await until_logged(caplog, "stay as they were: the API server answered HTTP 401")
    await fleet.apply(manifest("notes", **BILLING_ONLY))
    await fleet.kubectl("delete", "memory", "doomed")
    fleet.use_account("memwarden")
    await fleet.status("notes", phase="Ready", itemCount=1)
    assert not (await caller.list()).items
    with pytest.raises(NotFound):
        await caller.list(memory="doomed")


async def test_the_phase_follows_the_database(fleet):
    await fleet.apply(manifest("notes"))
    with Postgres(durable=False) as postgres:
        fleet.database = postgres.create_database()
        served = await fleet.start()
        await served.caller("notes", user="u").store("one")
        await fleet.status("notes", phase="Ready", itemCount=1)
        await asyncio.to_thread(postgres.stop)
        assert "itemCount" not in await fleet.status("notes", phase="Degraded")
        await asyncio.to_thread(postgres.start)
        await fleet.status("notes", phase="Ready", itemCount=1)
        await served.stop()


async def test_one_sidecar_writes_only_on_change_and_another_takes_over(fleet):
    """Only the second has the secret, so the two disagree about the phase."""
    backend = {"type": "sqlite", "connectionSecretRef": {"name": "own"}}
    await fleet.apply(manifest("notes", backend=backend))
    first = await fleet.start(kubernetes={"status_interval": "1h"})
    await fleet.status("notes", phase="Failed")
    version = (await fleet.get("memory", "notes"))["metadata"]["resourceVersion"]
    fleet.environ = {"MEMWARDEN_SECRET_OWN": f"sqlite:///{fleet.folder}/own.db"}
    await fleet.start()
    await asyncio.sleep(4)  # longer than the second waits between its tries
    assert (await fleet.get("memory", "notes"))["metadata"]["resourceVersion"] == version

    await first.stop()
    await fleet.status("notes", phase="Ready", itemCount=0)

    async def writes():
        lines = (await fleet.kubectl("get", "--raw=/metrics")).splitlines()
        ours = ('apiserver_request_total{code="200"', 'resource="memories"', 'subresource="status"')
        return [line for line in lines if all(part in line for part in ours)]

    await asyncio.sleep(2)
    before = await writes()
    await asyncio.sleep(3)
    assert await writes() == before != []


async def test_only_a_leading_worker_that_is_asked_to_takes_the_lease(fleet):
    await fleet.apply(manifest("notes"))
    await fleet.start(kubernetes={"write_status": False})
    async with running(load_config(fleet.configure(), {}, {}), {}, worker=Worker(1, 2)):
        await asyncio.sleep(2)
        assert (await fleet.get("leases"))["items"] == []
    assert "status" not in await fleet.get("memory", "notes")


async def test_it_does_not_start_without_its_resources(fleet):
    fleet.use_account("default")
    with pytest.raises(SetupError, match="HTTP 403; bind the service account"):
        await fleet.start()


async def test_migrate_reaches_the_backends_that_resources_name(fleet):
    backend = {"type": "sqlite", "connectionSecretRef": {"name": "own"}}
    await fleet.apply(manifest("notes", backend=backend))
    secret = f"sqlite:///{fleet.folder}/own.db"
    done = await processes.run(
        "migrate", "--config", fleet.configure(), MEMWARDEN_SECRET_OWN=secret
    )
    assert done.returncode == 0, done.stderr
    assert "own.db" in done.stdout + done.stderr
