import threading
from contextlib import ExitStack

import grpc
import pytest

from memwarden import DeadlineExceeded, ResourceExhausted, Unavailable
from memwarden.client.retries import CallRetries
from tests.support.scripted_sidecar import ScriptedSidecar, refusal

REPEATABLE = [("store_batch", ["a"])] + [
    (method, "1") for method in ("store", "search", "get", "update", "delete")
]


def cut_off(context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "Socket closed")


@pytest.fixture
def pauses(monkeypatch):
    """The pauses that the client chose, which it is then spared."""
    chosen, choose = [], CallRetries.pause_after
    monkeypatch.setattr(CallRetries, "pause_after", lambda *args: chosen.append(choose(*args)) or 0)
    return chosen


@pytest.fixture
def vacant(tmp_path_factory):
    return f"unix:{tmp_path_factory.mktemp('s')}/s"


@pytest.mark.parametrize(("method", "argument"), REPEATABLE)
def test_reads_and_writes_are_sent_again_unchanged(client, sidecar, pauses, method, argument):
    sidecar.answers = [refusal("UNAVAILABLE"), cut_off]
    getattr(client, method)(argument)
    assert [call.request for call in sidecar.calls] == [sidecar.request] * 3


@pytest.mark.parametrize("failure", [refusal("UNAVAILABLE", retry_after=0), cut_off])
def test_an_erasure_that_may_have_happened_is_not(client, sidecar, failure):
    sidecar.answers = [failure]
    with pytest.raises(Unavailable):
        client.erase(user="u1")
    assert len(sidecar.calls) == 1


def test_an_erasure_that_never_left_is_retried(connect, vacant, monkeypatch):
    sidecar, choose = ScriptedSidecar(), CallRetries.pause_after
    with ExitStack() as stack:

        def start_at_the_first_failure(*args):
            if not hasattr(sidecar, "address"):
                stack.enter_context(sidecar.serving(vacant))
            return choose(*args)

        monkeypatch.setattr(CallRetries, "pause_after", start_at_the_first_failure)
        connect(vacant, retries=10).erase(user="u1")
    assert len(sidecar.calls) == 1


def test_a_shed_call_waits_as_long_as_it_was_asked(client, sidecar, pauses):
    sidecar.answers = [refusal("RESOURCE_EXHAUSTED", retry_after=7)]
    client.delete("1")
    assert len(sidecar.calls) == 2
    assert 7 < pauses[0] < 7.2


def test_a_wait_past_the_deadline_is_left_to_the_caller(client, sidecar):
    sidecar.answers = [refusal("RESOURCE_EXHAUSTED", retry_after=3600)]
    with pytest.raises(ResourceExhausted) as caught:
        client.get("1")
    assert (caught.value.retry_after, len(sidecar.calls)) == (3600, 1)


def test_retries_back_off_end_and_leave_the_request_id(client, sidecar, pauses):
    sidecar.answers = [refusal("UNAVAILABLE", "the store can't answer")] * 9
    with pytest.raises(Unavailable, match=r"^the store can't answer$") as caught:
        client.store("a")
    assert len(sidecar.calls) == 5
    assert all(0.05 * 2**n <= pause <= 0.1 * 2**n for n, pause in enumerate(pauses))
    assert caught.value.request_id == sidecar.request.request_id


def test_attempts_share_one_deadline(client, sidecar):
    sidecar.answers = [refusal("UNAVAILABLE", retry_after=0.3)]
    client.get("1", timeout=9)
    assert sidecar.calls[1].seconds_left < 8.8


def test_silence_ends_at_the_deadline(client, sidecar):
    released = threading.Event()
    sidecar.answers = [lambda _: released.wait(60) and None]
    with pytest.raises(DeadlineExceeded, match=sidecar.address):
        client.get("1", timeout=0.1)
    released.set()


def test_an_unreachable_sidecar_is_named(connect, vacant):
    with pytest.raises(Unavailable, match=f"can't reach a sidecar at {vacant} "):
        connect(vacant, retries=0).get("1")


def test_a_proxy_in_the_environment_is_not_used(connect, sidecar, monkeypatch):
    with ScriptedSidecar().serving() as no_proxy:
        monkeypatch.setenv("grpc_proxy", f"http://{no_proxy.address}")
        monkeypatch.setenv("no_grpc_proxy", "")
        monkeypatch.delenv("no_proxy", raising=False)
        connect(sidecar.address, retries=0).get("1")
    assert len(sidecar.calls) == 1
