"""The records of reads and refusals outlive the process that answered them."""

import asyncio
import errno
import os

import pytest

from memwarden import MemwardenError
from memwarden.audit.chain import AuditSigner
from memwarden.audit.spool import AuditSpool
from memwarden.core.decision import AuditRecord
from memwarden.core.errors import Unavailable
from memwarden.gate.audit_log import AuditLog
from tests.support.processes import serving

NEVER_FLUSHED = {"flush_interval": "1h"}
NO_SUCH_ITEM = "00000000-0000-4000-8000-000000000000"


class Database:
    def __init__(self):
        self.ids, self.is_down = [], False

    async def append_audit(self, records):
        if self.is_down:
            raise Unavailable("the store can't answer")
        self.ids += [each.id for each in records]


def spool_in(folder, database="one", key=b"key"):
    signer = AuditSigner()
    signer.use([key], is_secret=True)
    return AuditSpool(folder, database, signer)


def record(name):
    return AuditRecord(name, "acme", 1, {"operation": "get"})


def left_behind(folder, *names):
    spool = spool_in(folder)
    assert all(spool.append(record(name)) for name in names)
    spool.close()
    [file] = folder.iterdir()
    return file


async def replayed(folder, **settings):
    spool, database = spool_in(folder, **settings), Database()
    await spool.replay(database)
    spool.close()
    return database.ids


@pytest.fixture
def disk(monkeypatch):
    """`room` is the bytes that can still be written."""
    write = os.pwrite

    def pwrite(descriptor, data, offset):
        if not pwrite.room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = write(descriptor, data[: pwrite.room], offset)
        pwrite.room -= written
        return written

    pwrite.room = 10_000
    monkeypatch.setattr(os, "pwrite", pwrite)
    return pwrite


async def test_a_kill_loses_no_record_of_a_read_or_a_refusal(site):
    config = site.configure(audit=NEVER_FLUSHED)
    async with serving(site.folder / "log", "--config", config) as (process, [address]):
        caller = (await site.connect(address)).caller(user="ana")
        reads = await asyncio.gather(*(caller.search("tea") for _ in range(20)))
        with pytest.raises(MemwardenError):
            await caller.get(NO_SUCH_ITEM)
        process.kill()
    assert await site.count("audit") == 0

    served = await site.start()
    records = await site.audit()
    assert {each.decision.id for each in reads} < records.keys()
    assert [each["status"] for each in records.values()] == ["OK"] * 20 + ["NOT_FOUND"]
    await served.stop()
    assert not list(site.state.glob("*.spool"))


async def test_the_files_of_a_sidecar_that_lives_are_left_alone(tmp_path):
    living = spool_in(tmp_path)
    living.append(record("a"))
    assert await replayed(tmp_path) == []
    living.close()
    assert await replayed(tmp_path) == ["a"]
    assert await replayed(tmp_path) == []


async def test_a_torn_last_line_is_dropped(tmp_path):
    file = left_behind(tmp_path, "a", "b")
    file.write_bytes(file.read_bytes()[:-9])
    assert await replayed(tmp_path) == ["a"]
    assert not file.exists()


async def test_a_forged_line_is_not_stored_and_hides_no_other(tmp_path, caplog):
    file = left_behind(tmp_path, "a", "b")
    file.write_bytes(b"\xff\n" + file.read_bytes().replace(b'["a"', b'["z"'))
    assert await replayed(tmp_path) == ["b"]
    assert "has 2 lines that are damaged, forged" in caplog.text
    assert file.exists()


async def test_records_wait_for_their_own_database_and_key(tmp_path):
    file = left_behind(tmp_path, "a")
    (tmp_path / "audit-two-renamed.spool").write_bytes(file.read_bytes())
    assert await replayed(tmp_path, database="two") == []
    assert await replayed(tmp_path, key=b"another") == []
    assert await replayed(tmp_path) == ["a"]


async def test_a_replay_that_fails_keeps_the_file(tmp_path):
    left_behind(tmp_path, "a")
    spool, database = spool_in(tmp_path), Database()
    database.is_down = True
    with pytest.raises(Unavailable):
        await spool.replay(database)
    spool.close()
    assert await replayed(tmp_path) == ["a"]


async def test_the_files_stay_small_while_a_record_is_always_waiting(tmp_path):
    spool, records = spool_in(tmp_path), [record(str(number)) for number in range(100)]
    spool.append(records[0])
    for number in range(1, 100):
        spool.append(records[number])
        spool.release([records[number - 1]])
    spool.close()
    found = await replayed(tmp_path)
    assert "99" in found
    assert len(found) <= 3


async def test_a_file_that_was_deleted_is_made_again(tmp_path):
    spool = spool_in(tmp_path)
    for file in tmp_path.iterdir():
        file.unlink()
    spool.append(record("a"))
    spool.close()
    assert await replayed(tmp_path) == ["a"]


async def test_on_a_full_disk_a_read_waits_for_the_database_or_is_refused(tmp_path, disk):
    spool, database = spool_in(tmp_path), Database()
    audit = AuditLog(database, flush_interval=3600, max_backlog=10, spool=spool)
    disk.room = 30
    await audit.record_read(record("a"))
    assert database.ids == ["a"]
    database.is_down = True
    with pytest.raises(Unavailable, match="audit log"):
        await audit.record_read(record("b"))
    disk.room = 10_000
    await audit.record_read(record("c"))
    spool.close()
    assert await replayed(tmp_path) == ["c"]


async def test_on_a_full_disk_a_refusal_is_stored_before_it_is_answered(sqlite_site, disk):
    caller = (await sqlite_site.start(audit=NEVER_FLUSHED)).caller(user="ana")
    disk.room = 0
    with pytest.raises(MemwardenError):
        await caller.get(NO_SUCH_ITEM)
    assert [each["status"] for each in (await sqlite_site.audit()).values()] == ["NOT_FOUND"]


async def test_with_no_folder_to_write_in_each_read_is_stored_at_once(tmp_path):
    (tmp_path / "file").touch()
    spool, database = spool_in(tmp_path / "file/state"), Database()
    await spool.replay(database)
    await AuditLog(database, flush_interval=3600, max_backlog=10, spool=spool).record_read(
        record("a")
    )
    assert database.ids == ["a"]
