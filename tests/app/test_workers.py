"""`serve --workers`, and how `serve` stops."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import tempfile
from pathlib import Path
from urllib.parse import quote

import grpc
import pytest

from memwarden.v1 import memory_pb2 as pb
from memwarden.v1.memory_pb2_grpc import MemoryServiceStub
from tests.support.held_guardian import HeldGuardian
from tests.support.processes import COMMAND, environment, run, serving
from tests.support.sidecars import eventually

NAMING_GUARDIAN = """
import os
from dataclasses import replace
from memwarden.guardian import Allow, Modify
def review(review):
    if review.hook != "memoryStore":
        return Allow()
    return Modify([replace(each, fields={"pid": os.getpid()}) for each in review.entries])
"""

SLOW_SECOND_START = """
import pathlib, time
from memwarden.guardian import Allow
HERE = pathlib.Path(__file__).parent
if (HERE / "first").exists():
    (HERE / "second").touch()
    while not (HERE / "released").exists():
        time.sleep(0.02)
(HERE / "first").touch()
def review(review):
    return Allow()
"""


def children(process):
    listed = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
    return {int(pid) for pid in listed.split()}


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


async def who_serves(site, address, connections):
    """The worker behind each of some connections that are open together."""
    metadata, found = [("authorization", f"Bearer {site.token(user='u')}")], []
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(connections):
            channel = grpc.aio.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
            stub = MemoryServiceStub(await stack.enter_async_context(channel))
            request = pb.MemoryStoreRequest(draft=pb.Draft(content=os.urandom(8).hex()))
            found.append(
                int((await stub.MemoryStore(request, metadata=metadata)).item.fields["pid"])
            )
    return found


async def test_workers_share_the_connections_and_a_dead_one_is_replaced(site):
    (site.folder / "naming.py").write_text(NAMING_GUARDIAN)
    config = site.configure(
        listen=["127.0.0.1:0", f"unix:{site.folder}/s"],
        guardians=[{"type": "python", "name": "n", "import": "naming:review", "timeout": "30s"}],
        aos={"listen": "127.0.0.1:0"},
    )
    log = site.folder / "log"
    async with serving(log, "--config", config, "--workers", 2) as (process, [tcp, unix]):
        dying, living = workers = children(process)
        assert log.read_text().count("answering AOS requests") == 1
        assert set(await who_serves(site, tcp, 4)) == workers
        assert set(await who_serves(site, unix, 4)) == workers

        async def died():
            return dying not in children(process)

        async def replaced():
            return len(set(await who_serves(site, tcp, 2))) == 2

        os.kill(dying, signal.SIGKILL)
        await eventually(died)
        assert living in await who_serves(site, tcp, 2)
        await eventually(replaced, 100)
        assert "is started again: it ended with the status -9" in log.read_text()

        caller = (await site.connect(unix)).caller(user="big")
        texts = [f"{number} " + "word " * 20_000 for number in range(30)]
        await caller.store_batch(texts, timeout=100)
        assert sorted(item.content for item in (await caller.list()).items) == sorted(texts)
        workers = children(process)

    async def orphans_stopped():
        return all(map(is_gone, workers))

    await eventually(orphans_stopped)
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_drains_running_and_waiting_calls_and_flushes_audit(sqlite_site, workers):
    site, log = sqlite_site, sqlite_site.folder / "log"
    held = HeldGuardian(site.folder)
    config = site.configure(
        workers=workers,
        guardians=held.settings,
        shutdown_grace="100s",
        audit={"flush_interval": "1h", "sink": "decisions"},
        overload={"max_running": 4, "max_waiting": 1, "max_wait": "100s"},
    )
    async with serving(log, "--config", config) as (process, [address]):
        served = await site.connect(address)
        caller = served.caller(user="u")
        read = (await caller.search("unflushed")).decision.id
        calls = [asyncio.create_task(caller.store(f"hold {n}", timeout=200)) for n in range(4)]
        await held.holding(2)
        _, calls = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)  # one is shed
        assert read not in await site.audit()
        process.terminate()

        async def takes_no_new_call():
            try:
                await served.stub.GetItem(pb.GetItemRequest())
            except grpc.aio.AioRpcError as error:
                return error.code() is not grpc.StatusCode.UNAUTHENTICATED

        await eventually(takes_no_new_call)
        held.release()
        assert len({stored.item.id for stored in await asyncio.gather(*calls)}) == 3
        assert await process.wait() == 0
    logged = {json.loads(line)["decision_id"] for line in (site.folder / "decisions").open()}
    assert read in logged == set(await site.audit())
    assert "Traceback" not in log.read_text()


@pytest.mark.parametrize("workers", [1, 2])
async def test_sigterm_during_the_start_ends_it_quietly(sqlite_site, workers):
    reached = asyncio.Event()

    async def never_answer(reader, writer):
        reached.set()
        with contextlib.closing(writer):
            await reader.read()

    async with await asyncio.start_server(never_answer, "127.0.0.1", 0) as database:
        url = f"postgresql://u@127.0.0.1:{database.sockets[0].getsockname()[1]}/d"
        config = sqlite_site.configure(database=url, database_timeout="1h", workers=workers)
        process = await asyncio.create_subprocess_exec(
            *COMMAND, "serve", "--config", config, env=environment(), stderr=asyncio.subprocess.PIPE
        )
        await reached.wait()
        process.terminate()
        _, errors = await process.communicate()
    assert (process.returncode, errors) == (0, b"")


async def test_a_mistake_at_the_start_is_said_once(sqlite_site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for settings, problem in (
            ({"policy": {"always": ["absent"]}}, "absent"),
            ({"listen": f"127.0.0.1:{taken.getsockname()[1]}"}, "can't listen on 127.0.0.1"),
        ):
            ran = await run("serve", "--config", sqlite_site.configure(workers=2, **settings))
            assert (ran.returncode, ran.stderr.count("error: ")) == (1, 1)
            assert problem in ran.stderr.partition("error: ")[2]
    ran = await run("serve", "--config", sqlite_site.configure(), "--workers", 0)
    assert (ran.returncode, "--workers" in ran.stderr) == (1, True)


async def test_it_is_not_ready_before_its_address_is_open(sqlite_site):
    site, log = sqlite_site, sqlite_site.folder / "log"
    (site.folder / "slow.py").write_text(SLOW_SECOND_START)
    config = site.configure(
        workers=2,
        listen=f"unix:{site.folder}/s",
        health={"listen": "127.0.0.1:0"},
        guardians=[{"type": "python", "name": "s", "import": "slow:review", "timeout": "30s"}],
    )

    async def second_is_starting():
        return (site.folder / "second").exists()

    async def call_early():
        try:
            await eventually(second_is_starting, 100)
            assert "health checks are at" not in log.read_text()
            caller = (await site.connect(f"unix:{site.folder}/s")).caller(user="u")
            call = asyncio.create_task(caller.store("early", timeout=100))
            await asyncio.wait([call], timeout=0.2)
        finally:
            (site.folder / "released").touch()
        return await call

    early = asyncio.create_task(call_early())
    async with serving(log, "--config", config):
        assert (await early).item.content == "early"


async def test_ctrl_c_while_a_worker_loads_ends_it_quietly(sqlite_site):
    """A terminal signals the whole process group."""
    (sqlite_site.folder / "sitecustomize.py").write_text(
        "import pathlib, sys, time\n"
        "here = pathlib.Path(__file__).parent\n"
        "while 'memwarden.cli.worker' in sys.orig_argv and not (here / 'released').exists():\n"
        "    (here / 'loading').touch()\n"
        "    time.sleep(0.02)\n"
    )
    path = os.pathsep.join(filter(None, [str(sqlite_site.folder), os.environ.get("PYTHONPATH")]))
    process = await asyncio.create_subprocess_exec(
        *(*COMMAND, "serve", "--config", sqlite_site.configure(workers=2)),
        env=environment(PYTHONPATH=path),
        stderr=asyncio.subprocess.PIPE,
        process_group=0,
    )

    async def loading():
        return (sqlite_site.folder / "loading").exists()

    try:
        await eventually(loading, 100)
    finally:
        os.killpg(process.pid, signal.SIGINT)
        (sqlite_site.folder / "released").touch()
    _, errors = await process.communicate()
    assert (process.returncode, b"KeyboardInterrupt" in errors) == (0, False)


async def test_a_temporary_folder_too_deep_for_sockets_is_named(sqlite_site):
    (deep := sqlite_site.folder / ("x" * 100)).mkdir()
    ran = await run("serve", "--config", sqlite_site.configure(workers=2), TMPDIR=str(deep))
    assert (ran.returncode, "Set TMPDIR to" in ran.stderr, list(deep.iterdir())) == (1, True, [])


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_socket_is_made_where_it_is_named_with_the_umasks_mode(sqlite_site, workers):
    with tempfile.TemporaryDirectory(prefix="a%20b ") as folder:
        path = Path(folder, "s")
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind(str(path))
        config = sqlite_site.configure(workers=workers, listen=f"unix:{path}")
        command = ["sh", "-c", 'umask 007 && exec "$@"', "sh", *COMMAND]
        log = sqlite_site.folder / "log"
        async with serving(log, "--config", config, command=command, TMPDIR=folder) as (process, _):
            assert (await asyncio.to_thread(path.stat)).st_mode & 0o777 == 0o770
            caller = (await sqlite_site.connect(f"unix:{quote(str(path))}")).caller(user="u")
            assert (await caller.store("here")).item.content == "here"
            process.terminate()
            assert await process.wait() == 0
        assert os.listdir(folder) == []  # noqa: PTH208
