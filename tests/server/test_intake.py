"""A flood reaches the sidecar's own queue, however busy the event loop is."""

import asyncio
import gc
import socket
import time

import grpc
import pytest

from memwarden import ResourceExhausted, Unauthenticated
from memwarden.server import admission as admitting
from memwarden.server import dispatch, intake


async def most_refused_in_a_round(served, monkeypatch):
    """Of an event loop whose every round is slow, as it is under load."""
    path, rounds, status_of = "/memwarden.v1.MemoryService/GetItem", [0], dispatch.status_of

    def counting(refusal):
        rounds[-1] += 1
        return status_of(refusal)

    monkeypatch.setattr(dispatch, "status_of", counting)
    with pytest.raises(grpc.aio.AioRpcError):
        await served.channel.unary_unary(path)(b"")
    with grpc.insecure_channel(served.address) as channel:
        await asyncio.to_thread(grpc.channel_ready_future(channel).result)
        calls = [channel.unary_unary(path).future(b"") for _ in range(100)]
        while not all(call.done() for call in calls):
            time.sleep(0.005)  # noqa: ASYNC251
            rounds.append(0)
            await asyncio.sleep(0)
    assert {call.code() for call in calls} == {grpc.StatusCode.UNAUTHENTICATED}
    return max(rounds)


async def test_many_calls_are_taken_in_each_round(sqlite_site, monkeypatch):
    assert grpc.__version__.startswith(intake.TESTED_RELEASE), "check server/intake.py against it"
    assert await most_refused_in_a_round(await sqlite_site.start(), monkeypatch) >= 8


async def test_another_release_of_grpcio_serves_in_its_own_way(sqlite_site, monkeypatch, caplog):
    monkeypatch.setattr(intake, "TESTED_RELEASE", "0.")
    assert await most_refused_in_a_round(await sqlite_site.start(), monkeypatch) < 8
    assert "may time out unshed" in caplog.text


async def test_a_stopped_sidecar_leaves_no_lane_behind(sqlite_site):
    before = asyncio.all_tasks()
    served = await sqlite_site.start()
    await asyncio.gather(*(served.caller(user="u").list() for _ in range(50)))
    assert len(asyncio.all_tasks() - before) > 32
    await served.stop()
    assert not [task for task in asyncio.all_tasks() if "Intake._lane" in repr(task)]


async def test_a_call_that_is_shed_by_its_headers_hears_why_and_holds_up_no_stop(
    sqlite_site, monkeypatch
):
    monkeypatch.setattr(admitting, "_SCREENING_SECONDS", 1000)
    served = await sqlite_site.start(overload={"principal_rate": 0.001}, shutdown_grace="1h")
    caller, turns, turn = served.caller(user="u"), [], admitting.Admission.turn
    await caller.store("first")
    monkeypatch.setattr(admitting.Admission, "turn", lambda *a: turns.append(1) or turn(*a))
    gc.disable()
    try:
        for text in ["small", "large " * 20_000] * 10:
            with pytest.raises(ResourceExhausted) as refused:
                await caller.store(text)
            assert (refused.value.reason, refused.value.retry_after > 500) == ("RATE_LIMITED", True)
        assert len(turns) <= 2
        with pytest.raises(Unauthenticated):
            await caller.store("no token", token="junk")
        await served.caller(user="other").store("second")
        await served.stop()
    finally:
        gc.enable()
    assert await sqlite_site.count("items") == 2


async def test_the_core_can_hand_over_a_flood_of_events_in_a_few_rounds():
    """Its socket holds under 300 wake-ups, and grpc.aio alone reads one a round."""
    loop, (ours, cores), heard = asyncio.get_running_loop(), socket.socketpair(), asyncio.Event()
    with ours, cores:
        ours.setblocking(False)
        with intake._hearing_every_event(loop):
            loop.add_reader(ours, heard.set)
        cores.sendall(b"1" * 300)
        await heard.wait()
        loop.remove_reader(ours)
        with pytest.raises(BlockingIOError):
            ours.recv(1)
    assert "add_reader" not in vars(loop)


async def test_an_event_of_a_closed_loop_does_not_strand_those_behind_it():
    loop, answered = asyncio.get_running_loop(), asyncio.Event()
    closed = asyncio.new_event_loop()
    closed.close()
    events = [closed, closed, loop]

    def handle():
        while events:
            events.pop(0).call_soon_threadsafe(answered.set)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.setblocking(False)
        theirs.send(b"111")
        with intake._hearing_every_event(loop):
            loop.add_reader(ours, handle)
        try:
            await asyncio.wait_for(answered.wait(), 30)
        finally:
            loop.remove_reader(ours)
    assert events == []
