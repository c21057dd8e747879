"""Erasure, Memories' status and import ids: what both clients send and return."""

import pytest

from memwarden import Draft, InvalidArgument, StoreReceipt, Unavailable
from memwarden.v1 import memory_pb2 as pb
from tests.support.scripted_sidecar import refusal


def test_an_import_id_is_sent(client, sidecar):
    client.store("x", import_id="row-1")
    assert sidecar.request.draft.import_id == "row-1"
    client.store_batch([Draft("x", import_id="row-2"), "y"])
    assert [draft.import_id for draft in sidecar.request.drafts] == ["row-2", ""]


def test_only_an_explicit_memory_narrows_an_erasure(connect, sidecar):
    client = connect(sidecar.address, memory="notes")
    client.erase(user="u1")
    assert sidecar.request == pb.EraseRequest(user="u1")
    client.erase(user="u1", client="c", include_authored=True, memory="board")
    assert sidecar.request == pb.EraseRequest(
        user="u1", client="c", include_authored=True, memory="board"
    )
    client.erase(execution_id="run", session_id="s")
    assert sidecar.request == pb.EraseRequest(execution_id="run", context={"session_id": "s"})


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({}, "user"),
        ({"memory": "notes"}, "user"),
        ({"user": "", "client": "c"}, "user"),
        ({"user": "u", "client": ""}, "client"),
        ({"user": "u", "execution_id": ""}, "execution_id"),
        ({"user": "u", "memory": ""}, "memory"),
        ({"user": 7}, "user"),
        ({"user": "u", "include_authored": "false"}, "include_authored"),
    ],
)
def test_a_slip_that_could_widen_an_erasure_is_never_sent(client, sidecar, arguments, field):
    with pytest.raises(InvalidArgument) as caught:
        client.erase(**arguments)
    assert (caught.value.field, sidecar.calls) == (field, [])


def test_a_receipt_counts_each_store(client, sidecar):
    held = {"remaining": [{"id": "i", "reason": "policy"}], "remaining_count": 1}
    stores = [{"name": "home", "erased": 2, "retained": 1, **held}, {"name": "r", "erased": 3}]
    sidecar.answers = [pb.EraseResponse(stores=stores, decision={"id": "d"})]
    receipt = client.erase(user="u1")
    assert (receipt.erased, receipt.complete, receipt.decision.id) == (5, False, "d")
    [left] = receipt.stores[0].remaining
    assert (left.id, left.reason) == ("i", "policy")
    assert receipt.stores[0] == StoreReceipt("home", 2, 1, "", (left,), remaining_count=1)


def test_an_erasure_that_may_have_begun_is_not_sent_again(client, sidecar):
    sidecar.answers = [refusal("UNAVAILABLE")]
    with pytest.raises(Unavailable):
        client.erase(user="u1")
    assert len(sidecar.calls) == 1


def test_get_memory_asks_for_the_clients_own_unless_told(connect, sidecar):
    client = connect(sidecar.address, memory="notes")
    client.get_memory()
    client.get_memory("finance/board")
    assert [call.request.memory for call in sidecar.calls] == ["notes", "finance/board"]


def test_a_status_has_plain_values(connect, sidecar):
    ready = pb.Memory(
        name="notes",
        namespace="ns",
        phase="PHASE_READY",
        item_count=3,
        type="semantic",
        tiers=["TIER_ORG"],
        has_vectors=True,
        spec={"retention": {"maxItems": 5}},
        labels={"a": "b"},
    )
    failed = pb.Memory(phase="PHASE_FAILED", reason="why")
    sidecar.answers = [pb.ListMemoriesResponse(memories=[ready, failed])]
    first, second = connect(sidecar.address, memory="other").list_memories()
    assert (first.id, first.phase, first.item_count, first.type) == (
        "ns/notes",
        "ready",
        3,
        "semantic",
    )
    assert (first.tiers, first.has_vectors, first.labels) == (("org",), True, {"a": "b"})
    assert first.spec == {"retention": {"maxItems": 5}}
    assert (second.phase, second.reason) == ("failed", "why")
