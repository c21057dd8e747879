"""The embedded engine tells a slow policy from a busy machine. A sleep stands in for the latter."""

import asyncio
import threading
import time

import pytest

from memwarden.core.policy import NoAnswer
from memwarden.policy.builtins import BUILTINS
from memwarden.policy.wasm import backend
from tests.policy.documents import ordered, policy, write

MINE = policy("""deny contains sprintf("%s!", [input.item.key])
word := w if some w in split(input.item.content, " ")
deny contains "never" if word == "never"
deny contains "never" if regex.split(`,`, input.item.content)[1]
deny contains "never" if sprintf("%d", [indexof_n(input.item.content, "*")[_]]) == "never"
""")
LOOP, THREAD = "loop", "thread"


class Watched:
    """Where each evaluation of MINE runs."""

    def __init__(self, policies):
        self.policies = policies
        self.stall = 0
        self.places = []

    async def ask(self, content="fine", **more):
        self.places = []
        found = await self.policies.current.evaluate(
            ["mine"], write(item={"key": "k", "content": content} | more)
        )
        return found["mine"]

    async def answered_in(self, content="fine", **more):
        assert ordered(await self.ask(content, **more)) == {"deny": ["k!"]}
        return self.places


@pytest.fixture
async def mine(start, monkeypatch):
    watched, sprintf = Watched(await start({"a.rego": MINE}, timeout=3)), BUILTINS["sprintf"]

    def stalled(*arguments):
        on_loop = threading.current_thread() is threading.main_thread()
        watched.places.append(LOOP if on_loop else THREAD)
        time.sleep(watched.stall)
        return sprintf(*arguments)

    monkeypatch.setitem(BUILTINS, "sprintf", stalled)
    return watched


async def test_a_stall_does_not_move_a_quick_policy_off_the_loop(mine):
    mine.stall = 0.1
    assert [LOOP] in [await mine.answered_in() for _ in range(5)]


async def test_stall_upon_stall_is_not_waited_out_on_the_loop(mine):
    mine.stall = 0.05
    places = await mine.answered_in("*" * 20)
    assert places.count(LOOP) <= 12
    assert places.count(THREAD) == 21


async def test_large_inputs_do_not_keep_a_policy_off_the_loop(mine):
    assert isinstance(await mine.ask("two words"), NoAnswer)
    places = []
    for _ in range(30):
        await mine.answered_in(fields={"unread": [{"a": "b"}] * 40_000})
        places.append(await mine.answered_in())
    assert [LOOP] in places


async def test_a_policy_that_failed_comes_back_to_the_loop_in_spite_of_stalls(mine):
    assert await mine.ask("two words") == NoAnswer("a rule gave conflicting values")
    mine.stall = 0.03
    places = [await mine.answered_in() for _ in range(60)]
    assert places[0] == [THREAD]
    assert [LOOP] in places


async def test_a_policy_that_is_often_slow_is_not_tried_on_the_loop_each_time(mine):
    long = "x" * 4096
    await mine.answered_in(long)
    for content in ["short", "short", long] * 20:
        assert await mine.answered_in(content) == [THREAD]


async def test_calls_are_not_refused_for_the_time_that_a_new_instance_takes(mine, monkeypatch):
    assert isinstance(await mine.ask("two words"), NoAnswer)
    make = backend.Instance

    def slowly(*arguments):
        time.sleep(3.5)
        return make(*arguments)

    monkeypatch.setattr(backend, "Instance", slowly)
    answers = await asyncio.gather(*(mine.ask() for _ in range(8)))
    assert [ordered(answer) for answer in answers] == [{"deny": ["k!"]}] * 8


async def test_calls_that_queue_behind_a_slow_policy_are_still_refused(mine):
    assert isinstance(await mine.ask("two words"), NoAnswer)
    mine.stall = 4
    answers = await asyncio.gather(*(mine.ask() for _ in range(5)))
    assert (
        answers
        == [NoAnswer("it timed out")] * 2 + [NoAnswer("it timed out waiting for its turn")] * 3
    )


async def test_calls_are_refused_behind_a_policy_that_needs_a_new_instance_each_time(
    start, monkeypatch
):
    mine = Watched(await start({"a.rego": MINE}, timeout=0.2))
    assert isinstance(await mine.ask("two words"), NoAnswer)
    make, made = backend.Instance, []

    def slowly(*arguments):
        made.append(time.sleep(0.3))
        return make(*arguments)

    monkeypatch.setattr(backend, "Instance", slowly)
    answers = await asyncio.gather(*(mine.ask("two words") for _ in range(20)))
    assert len(made) <= 8
    assert answers.count(NoAnswer("it timed out waiting for its turn")) == 20 - len(made)
