"""Who runs, who waits and who is turned away."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwarden.core.errors import Shed
from memwarden.core.principal import Principal
from memwarden.core.validation import MIB
from memwarden.server.admission import Admission, Rate


class Calls:
    """Calls that run until they're told to end, on a clock that the test moves."""

    def __init__(self, max_running=1, max_waiting=100, max_wait=1000, **rates):
        self.now = 0.0
        self.admission = Admission(
            max_running=max_running,
            max_waiting=max_waiting,
            max_wait=max_wait,
            clock=lambda: self.now,
            **rates,
        )
        self.started, self.shed, self.tasks, self._ends = [], [], [], []

    async def send(self, *names, **options):
        """A name is ORG/USER."""
        for name in names:
            self.tasks.append(asyncio.create_task(self._call(name, options)))
            await settle()

    async def finish(self, count=1):
        for _ in range(count):
            self._ends.pop(0).set()
            await settle()

    async def _call(self, name, options):
        try:
            async with self.admission.turn(Principal(*name.split("/")), **options):
                self.started.append(name)
                self._ends.append(end := asyncio.Event())
                await end.wait()
        except Shed:
            self.shed.append(name)


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


async def test_orgs_take_turns_and_so_do_their_principals():
    calls = Calls()
    await calls.send("x/x", "a/1", "a/1", "a/1", "a/2", "a/2", "b/1", "b/1")
    await calls.finish(7)
    assert calls.started[1:] == ["a/1", "b/1", "a/2", "b/1", "a/1", "a/2", "a/1"]


async def test_slow_calls_of_one_principal_or_org_leave_room_for_others():
    calls = Calls(max_running=8)
    await calls.send(*["a/1"] * 9, *["a/2"] * 9, "b/1")
    assert calls.started == ["a/1"] * 4 + ["a/2"] * 2 + ["b/1"]


async def test_a_full_queue_sheds_the_greediest_and_not_the_newcomer():
    calls = Calls(max_waiting=4)
    await calls.send("x/x", "a/2", "a/1", "a/1", "a/1", "b/1", "a/1")
    assert (calls.shed, calls.admission.waiting) == (["a/1", "a/1"], 4)
    await calls.finish(4)
    assert calls.started[1:] == ["a/2", "b/1", "a/1", "a/1"]


async def test_the_bytes_that_wait_are_bounded():
    calls = Calls()
    await calls.send("x/x", "b/1", "b/1", "b/1")
    await calls.send("a/1", "a/1", "a/1", size=30 * MIB)
    assert (calls.shed, calls.admission.waiting) == (["a/1"], 5)


async def test_with_no_queue_a_call_runs_at_once_or_not_at_all():
    calls = Calls(max_waiting=0)
    await calls.send("a/1", "b/1")
    assert (calls.started, calls.shed) == (["a/1"], ["b/1"])


async def test_a_caller_whose_queue_is_already_slow_hears_at_once():
    calls = Calls(max_wait=1000)
    await calls.send("x/x", "a/1")
    calls.now = 501
    await calls.send("a/1", "a/2")
    assert (calls.shed, calls.admission.waiting) == (["a/1"], 2)


async def test_a_caller_queues_no_more_than_the_present_pace_gets_through():
    calls = Calls(max_wait=20)
    await calls.send(*["a/1"] * 70)
    for _ in range(64):  # one a second
        await calls.finish()
        calls.now += 1
    await calls.send(*["b/1"] * 20)
    assert calls.shed == ["b/1"] * 9


async def test_the_screen_sheds_as_a_turn_would_and_counts_the_calls_that_it_let_by():
    calls, caller = Calls(max_wait=20, principal_rate=Rate(1, 1000)), Principal("b", "1")
    await calls.send(*["a/1"] * 70)
    for _ in range(64):
        await calls.finish()
        calls.now += 1
    assert not calls.admission.is_shedding
    for _ in range(11):
        calls.admission.screen(caller, None)
    with pytest.raises(Shed, match="overloaded"):
        calls.admission.screen(caller, None)
    assert calls.admission.is_shedding
    assert allowed(calls.admission, caller, 2000)[0] == 1000
    with pytest.raises(Shed, match="principal_rate"):
        calls.admission.screen(caller, None)


async def test_once_a_large_request_is_shed_its_orgs_next_ones_are_shed_unread():
    calls = Calls(max_wait=0.01)
    await calls.send("x/x", "a/1", size=2 * MIB)
    await calls.tasks[1]
    with pytest.raises(Shed, match="overloaded"):
        calls.admission.screen(Principal("a", "2"), None)
    calls.admission.screen(Principal("b", "1"), None)
    calls.now += 11
    calls.admission.screen(Principal("a", "2"), None)


@pytest.mark.parametrize(("max_wait", "time_left"), [(0.01, None), (1000, 0.02)])
async def test_a_wait_ends_at_max_wait_or_before_the_deadline(max_wait, time_left):
    calls = Calls(max_wait=max_wait)
    await calls.send("x/x", "a/1", time_left=time_left)
    await calls.tasks[1]
    assert (calls.shed, calls.admission.waiting) == (["a/1"], 0)


@pytest.mark.parametrize("steps", range(4))
async def test_a_call_cancelled_as_its_turn_comes_passes_its_place_on(steps):
    calls = Calls()
    await calls.send("x/x", "a/1", "b/1")
    calls.tasks[0].cancel()
    for _ in range(steps):
        await asyncio.sleep(0)
    calls.tasks[1].cancel()
    await settle()
    assert (calls.started[-1], calls.admission.running, calls.admission.waiting) == ("b/1", 1, 0)


@given(st.lists(st.sampled_from(["a/1", "a/2", "b/1", "c/1"]) | st.integers(0, 40), max_size=40))
def test_no_mix_of_calls_and_cancellations_loses_a_place(events):
    async def play():
        calls = Calls(max_running=4, max_waiting=3)
        for event in events:
            if isinstance(event, str):
                await calls.send(event)
            elif calls.tasks:
                calls.tasks[event % len(calls.tasks)].cancel()
            assert calls.admission.running <= 4
            assert calls.admission.waiting <= 3
        for task in calls.tasks:
            task.cancel()
        await asyncio.gather(*calls.tasks, return_exceptions=True)
        assert (calls.admission.running, calls.admission.waiting) == (0, 0)

    asyncio.run(play())


def allowed(admission, caller, tries=100):
    for count in range(tries):
        try:
            admission.charge(caller)
        except Shed as shed:
            return count, pytest.approx(shed.retry_after)
    return tries, 0


def test_a_rate_allows_its_burst_and_then_says_when_to_come_back():
    calls, caller = Calls(principal_rate=Rate(10, 2)), Principal("a", "1")
    assert allowed(calls.admission, caller) == (20, 0.1)
    assert allowed(calls.admission, Principal("a", "1", instance="another")) == (0, 0.1)
    assert allowed(calls.admission, Principal("a", "2")) == (20, 0.1)
    calls.now = 0.55
    assert allowed(calls.admission, caller) == (5, 0.05)
    calls.now = 1000
    assert allowed(calls.admission, caller) == (20, 0.1)


def test_a_rate_below_one_a_burst_still_allows_a_call():
    assert allowed(Calls(org_rate=Rate(0.1, 2)).admission, Principal("a")) == (1, 10)


def test_a_principal_past_its_rate_spends_none_of_its_orgs():
    admission = Calls(principal_rate=Rate(2, 1), org_rate=Rate(3, 1)).admission
    counts = [allowed(admission, Principal("a", user))[0] for user in "11112"]
    assert (counts, allowed(admission, Principal("b", "1"))[0]) == ([2, 0, 0, 0, 1], 2)


def test_callers_that_have_gone_are_forgotten():
    rate = Rate(10, 2)
    for number in range(20_000):
        rate.spend(number, number / 100)
    assert len(rate) <= 1024
