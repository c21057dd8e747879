"""The `memwarden` command and the server, from outside the process."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from memwarden import DeadlineExceeded, FailedPrecondition
from tests.support.processes import run, serving
from tests.support.programs import program
from tests.support.sidecars import eventually

SLOW_GUARDIAN = """
import asyncio, pathlib
from memwarden.guardian import Allow
async def review(review):
    (pathlib.Path(__file__).parent / "entered").touch()
    await asyncio.sleep(1.5)
    return Allow()
"""


async def test_the_commands_and_grpcurl_work_over_tcp_and_a_socket(tmp_path):
    state, socket_address = tmp_path / "state", f"unix:{tmp_path}/s"
    flags = ["--state-dir", state, "--listen", "127.0.0.1:0", "--listen", socket_address]
    async with serving(tmp_path / "log", *flags) as (_, [tcp, _]):
        token = (
            await run("token", "--state-dir", state, "--org", "o", "--user", "u")
        ).stdout.strip()
        user = {"MEMWARDEN_ADDR": socket_address, "MEMWARDEN_TOKEN": token}
        stored = json.loads((await run("store", "I adopted a beagle", "--json", **user)).stdout)
        item_id = stored["item"]["id"]
        for arguments in (["search", "my dog"], ["get", item_id], ["list"]):
            assert "beagle" in (await run(*arguments, **user)).stdout

        async def grpcurl(*arguments):
            return (await run("-plaintext", *arguments, command=[program("grpcurl")])).stdout

        assert "memwarden.v1.MemoryService" in await grpcurl(tcp, "list")
        assert "SERVING" in await grpcurl(tcp, "grpc.health.v1.Health/Check")
        method = "memwarden.v1.MemoryService/MemoryContextRetrieval"
        reply = await grpcurl(
            "-H", f"authorization: Bearer {token}", "-d", '{"query": "dog"}', tcp, method
        )
        assert json.loads(reply)["hits"][0]["item"]["id"] == item_id

        assert (await run("delete", item_id, **user)).returncode == 0
        assert (await run("get", item_id, **user)).returncode == 1
        for address in (tcp, socket_address):
            second = await run("serve", "--state-dir", state, "--listen", address)
            assert second.returncode == 1
            assert second.stderr.splitlines()[-1].startswith(f"error: can't listen on {address}")


@pytest.fixture
def slow(sqlite_site):
    (sqlite_site.folder / "slow.py").write_text(SLOW_GUARDIAN)
    guardian = {"type": "python", "name": "slow", "import": "slow:review", "timeout": "60s"}
    return sqlite_site.configure(guardians=[guardian], shutdown_grace="60s")


async def test_sigterm_lets_a_call_finish(sqlite_site, slow):
    async def entered():
        return (sqlite_site.folder / "entered").exists()

    async with serving(sqlite_site.folder / "log", "--config", slow) as (process, [address]):
        caller = (await sqlite_site.connect(address)).caller(user="u")
        call = asyncio.create_task(caller.store("in flight"))
        await eventually(entered)
        process.send_signal(signal.SIGTERM)
        assert (await call).item.content == "in flight"
        assert await process.wait() == 0
    assert "Traceback" not in (sqlite_site.folder / "log").read_text()


async def test_a_call_past_its_deadline_is_stopped(sqlite_site, slow):
    async with serving(sqlite_site.folder / "log", "--config", slow) as (_, [address]):
        caller = (await sqlite_site.connect(address)).caller(user="u")
        await caller.list()
        with pytest.raises(DeadlineExceeded):
            await caller.store("too late", timeout=0.2)
        await caller.store("in time")
    assert await sqlite_site.query("SELECT content FROM items") == [("in time",)]


async def test_another_model_is_refused_until_reembed_has_finished(site, endpoint):
    old = await site.start(memory=endpoint.settings("model-a"))
    caller = old.caller(user="u")
    await caller.store_batch([f"note number{n}" for n in range(70)])
    config = site.configure(memory=endpoint.settings("model-b"))
    refusal = (await run("serve", "--config", config)).stderr
    assert all(word in refusal for word in ("model-a", "model-b", "memwarden reembed"))

    endpoint.answers_left = 2  # a check of the model, and one batch
    stopped = await run("reembed", "--config", config)
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (1, False)
    assert "to finish" in (await run("serve", "--config", config)).stderr
    endpoint.answers_left = None
    for attempt in (caller.search("note"), caller.store("by the old model")):
        with pytest.raises(FailedPrecondition):
            await attempt

    resumed = await run("reembed", "--config", config)
    assert ("38/38" in resumed.stderr, "Embedded 38 items" in resumed.stdout) == (True, True)
    assert "note" not in resumed.stdout + resumed.stderr
    new = (await site.start(memory=endpoint.settings("model-b"))).caller(user="u")
    for number in (0, 69):
        [hit] = await new.search(f"note number{number}", mode="vector", min_similarity=0.99)
        assert hit.item.content == f"note number{number}"
    assert [r["operation"] for r in (await site.audit()).values()].count("reembed") == 3


async def test_migrate_prepares_a_database_for_a_sidecar_that_may_not(site, postgres):
    site.database = site.database and postgres.create_database()
    config = site.configure(auto_migrate=False)
    assert "memwarden migrate" in (await run("serve", "--config", config)).stderr
    assert "Applied" in (await run("migrate", "--config", config)).stdout
    assert "Applied" not in (await run("migrate", "--config", config)).stdout
    assert [record["operation"] for record in (await site.audit()).values()] == ["migrate"] * 2
    await (await site.start(auto_migrate=False)).caller(user="u").store("works")


@pytest.fixture
def closed_port():
    with socket.socket() as held:  # bound, so that nobody else answers there
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory": {"serch_limit": 5}}, ["memwarden-0.yaml:", "serch_limit", "search_limit"]),
        ({"policy": {"always": ["baselien"]}}, ["memwarden-0.yaml:", "did you mean baseline"]),
        ({"rego": {"p": "denied contains 1"}}, ["p.rego:3"]),
        ({"database": "postgresql://me:hunter2@127.0.0.1:{port}/db"}, ["127.0.0.1:", "running"]),
        ({"model": "some/model"}, ["some/model", "embedding_model"]),
        ({"listen": "0.0.0.0:0"}, ["development key"]),
    ],
)
async def test_a_failed_start_says_what_to_fix(sqlite_site, closed_port, settings, words):
    if "database" in settings:
        settings = {"database": settings["database"].format(port=closed_port)}
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_port}", "HF_HOME": str(sqlite_site.folder)}
    failed = await run("serve", "--config", sqlite_site.configure(**settings), **hub)
    assert failed.returncode == 1
    assert [word for word in words if word not in failed.stderr] == []
    assert "Traceback" not in failed.stderr
    assert "hunter2" not in failed.stderr


async def test_the_demo_runs_from_a_wheel_without_opa(tmp_path):
    root = Path(__file__).parents[2]
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    await asyncio.to_thread(subprocess.run, build, cwd=root, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    outside = {"PYTHONPATH": str(tmp_path / "site"), "PATH": ""}
    where = await run(
        "-c", "import memwarden; print(memwarden)", command=[sys.executable], **outside
    )
    assert str(tmp_path) in where.stdout
    shown = await run("demo", **outside)
    assert shown.returncode == 0, shown.stderr
    _, redaction, denial, first, second, _ = shown.stdout.split("\n\n")
    assert "stored: Refund card <CREDIT_CARD> and tell <EMAIL_ADDRESS>." in redaction
    assert "denied by no-customer-data-long-term" in denial
    assert [line.split()[1] for line in first.splitlines()[1:]] == ["personal", "team", "org"]
    assert [line.split()[1] for line in second.splitlines()[1:]] == ["team", "org"]
