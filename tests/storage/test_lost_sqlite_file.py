"""SQLite goes on writing to a file that was deleted, so the sidecar has to notice."""

import shutil

import pytest

from memwarden import Unavailable


def replace_file(folder):
    (folder / "other.db").touch()
    (folder / "other.db").replace(folder / "memory.db")


LOSSES = {
    "file": lambda folder: (folder / "memory.db").unlink(),
    "log": lambda folder: (folder / "memory.db-wal").unlink(),
    "index": lambda folder: (folder / "memory.db-shm").unlink(),
    "folder": shutil.rmtree,
    "replaced": replace_file,
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_calls_are_refused_with_the_cause(sqlite_site, loss, caplog):
    folder = sqlite_site.folder / "data"
    served = await sqlite_site.start(database=f"sqlite:///{folder}/memory.db")
    caller = served.caller(user="u")
    item = (await caller.store("before")).item
    LOSSES[loss](folder)
    for call in (caller.store("after"), caller.get(item.id)):
        with pytest.raises(Unavailable, match=r"SQLite database was (deleted|replaced)"):
            await call
    assert str(folder) in caplog.text


async def test_a_stop_saves_what_a_deleted_log_held(sqlite_site):
    served = await sqlite_site.start()
    item = (await served.caller(user="u").store("before")).item
    (sqlite_site.state / "memory.db-wal").unlink()
    await served.stop()
    caller = (await sqlite_site.start()).caller(user="u")
    assert (await caller.get(item.id)).item == item
