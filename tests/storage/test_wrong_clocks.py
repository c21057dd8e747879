"""A sidecar's own clock can be wrong, and must then destroy nothing and revive nothing."""

from datetime import UTC, datetime, timedelta

import pytest

from memwarden import NotFound
from memwarden.core.values import SECOND
from memwarden.storage import clock as clock_module
from memwarden.storage.clock import Clock
from tests.support.sidecars import manifest

HOUR, DAY = 3600, 86_400
EXPIRES_AT = {"name": "expiresAt", "type": "timestamp"}


async def upkeep(served):
    """Every background task that deletes by the time."""
    await served.machine.clock.read()
    for connection in served.sidecar.backends.connections.values():
        await connection.sweep()
    await served.sidecar.trail.sealer.link_all()
    await served.sidecar.trail.sealer.retire_all()


@pytest.mark.parametrize("when", ["running", "starting"])
async def test_a_clock_that_jumps_ahead_deletes_nothing(placed, when):
    settings = {"memories": [manifest("default")], "audit": {"retention": "720h"}}
    served = await placed.start(**settings)
    first = await served.caller(user="u").store("kept", key="k", ttl=HOUR, request_id="r")
    if when == "starting":
        await served.stop()
        served = await placed.start(**settings, skew=40 * DAY)
    served.machine.skew = 40 * DAY
    await upkeep(served)

    caller = served.caller(user="u")
    assert (await caller.get(key="k")).item.id == first.item.id
    assert (await caller.store("kept", key="k", ttl=HOUR, request_id="r")).item == first.item
    assert first.decision.id in await served.audit()
    new = (await caller.store("new", ttl=HOUR)).item
    assert new.expire_time <= datetime.now(UTC) + timedelta(seconds=HOUR + 2)


async def test_a_clock_set_back_revives_nothing_even_after_a_restart(placed):
    settings = {"memories": [manifest("default", schema={"fields": [EXPIRES_AT]})]}
    served = await placed.start(**settings)
    past = {"expiresAt": datetime.now(UTC) - timedelta(minutes=1)}
    expired = (await served.caller(user="u").store("over", fields=past)).item
    served.machine.skew = -DAY
    await served.machine.clock.read()
    with pytest.raises(NotFound):
        await served.caller(user="u").get(expired.id)
    await served.stop()

    caller = (await placed.start(**settings, skew=-DAY)).caller(user="u")
    with pytest.raises(NotFound):
        await caller.get(expired.id)
    assert (await caller.store("new", ttl=HOUR)).item.expire_time > datetime.now(UTC)


class World:
    """A database with a clock, and the machine of its sidecars. Times are in seconds."""

    def __init__(self, monkeypatch, *, has_server):
        self.true, self.error, self.booted, self.mark = 1_000_000_000, 0, 0, ""
        self.has_server = has_server
        self.swept_to = []
        monkeypatch.setattr(clock_module, "uptime", lambda: (self.true - self.booted) * SECOND)
        monkeypatch.setattr(clock_module, "boot_id", lambda: str(self.booted))

    def reading(self):
        return (self.true + self.error) * SECOND

    async def read_clock(self):
        return self.reading() if self.has_server else None, self.mark

    async def save_clock(self, old, new):
        if old == self.mark:
            self.mark = new

    async def sweep(self, until):
        self.swept_to.append(until // SECOND)

    async def start(self):
        clock = Clock(self, (lambda: 0) if self.has_server else self.reading)
        await clock.read()
        return clock

    async def errors_after(self, seconds, *clocks):
        self.true += seconds
        for clock in clocks:
            await clock.follow(self.sweep)
        return {clock.now() // SECOND - self.true for clock in clocks}


@pytest.fixture(params=["machine", "server"])
def world(request, monkeypatch):
    return World(monkeypatch, has_server=request.param == "server")


async def test_time_goes_on_through_a_sleep_and_a_step_back_that_is_undone(world):
    clocks = [await world.start(), await world.start()]
    assert await world.errors_after(3 * DAY, *clocks) == {0}
    world.error = -40 * DAY
    assert await world.errors_after(1, *clocks) == {0}
    assert await world.errors_after(HOUR, *clocks, await world.start()) == {0}
    world.error = 0
    assert await world.errors_after(1, *clocks) == await world.errors_after(DAY, *clocks) == {0}
    assert world.swept_to == []


async def test_a_reboot_with_the_clock_set_back_goes_on_from_the_mark(world):
    await world.errors_after(HOUR, await world.start())
    stopped = world.true = world.true + 4
    world.booted, world.error = world.true, -DAY
    assert 0 <= (await world.start()).now() // SECOND - stopped <= 5


async def test_a_start_in_the_future_is_recovered_from_once_the_expired_are_deleted(world):
    world.error = 40 * DAY
    one, other = await world.start(), await world.start()
    world.error = 0
    assert await world.errors_after(1, one, other) == {40 * DAY}
    assert await world.errors_after(9 * HOUR, one, other) == {40 * DAY}
    assert await world.errors_after(HOUR, one, other) == {0}
    assert world.swept_to == [world.true + 40 * DAY + 5]
    assert await world.errors_after(1, one, other, await world.start()) == {0}


async def test_a_step_ahead_is_believed_of_a_server_at_once_and_of_the_machine_if_it_lasts(world):
    clock = await world.start()
    world.error = 8 * HOUR
    assert await world.errors_after(1, clock) == {8 * HOUR if world.has_server else 0}
    assert await world.errors_after(300, clock) == {8 * HOUR}


async def test_an_uptime_that_jumps_is_corrected_and_never_deleted_by(world):
    clock = await world.start()
    world.booted -= 40 * DAY
    clock.now()
    assert clock.last_read() == world.reading()
    assert await world.errors_after(1, clock) == {0}
