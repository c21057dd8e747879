"""The indexed copy of a value keeps nothing that its fields lose, and hides no other item."""

import pytest
from anyio.from_thread import start_blocking_portal

from memwarden import Client
from memwarden.gate import langgraph as gate_langgraph
from memwarden.integrations import langgraph
from memwarden.integrations.langgraph import MemwardenStore
from tests.support.sidecars import Site

MASKS = """
patch contains {"index": i, "fields": {"pay": "***", "text": "***"}} if input.results[i].fields.read
patch contains {"fields": {"pay": "***", "text": "***"}} if input.item.fields.write
"""
VALUE = {"name": "Ada\nthe engineer", "pay": {"band": "zebra\nrate"}, "text": "quokka"}


@pytest.fixture
def client(tmp_path):
    site = Site(tmp_path)
    with start_blocking_portal() as portal:
        try:
            served = portal.call(lambda: site.start(rego={"masks": MASKS}))
            with Client(served.address, token=site.token(user="u"), retries=0) as client:
                yield client
        finally:
            portal.call(site.close)


def test_a_masked_field_is_neither_shown_nor_found_in_the_copy(client):
    store = MemwardenStore(client)
    store.put(("staff",), "read", VALUE | {"read": True})
    store.put(("staff",), "write", VALUE | {"write": True})
    # As 0.1.0 stored it under a patch on writes: the fields masked, and the copy not.
    fields = langgraph.fields_of(("staff",), "old", VALUE | {"pay": "***", "text": "***"})
    key = langgraph.item_key(("staff",), "old")
    client.store(langgraph.text_of(VALUE, ["$"]), key=key, fields=fields)

    found = [hit.item for hit in client.search("engineer")]
    for items in (found, client.list().items, [client.get(each.id).item for each in found]):
        assert [item.content for item in items] == ["name: Ada\nthe engineer"] * 3
    assert len(store.search(("staff",), query="engineer")) == 3
    assert store.search(("staff",), query="zebra rate quokka") == []


def test_the_gate_reads_a_copy_as_the_store_writes_it(agent):
    assert gate_langgraph.VAGUE_NAMES == langgraph._VAGUE_NAMES
    value = {"a": ["x", {"text": "y\n\nz ", "b": {"0": "x"}}], "data": {"old": "a: x"}, "c": "\nw"}
    MemwardenStore(agent).put(("n",), "k", value)
    assert agent.list().items[0].content == langgraph.text_of(value, ["$"])


def test_an_untrusted_put_hides_no_broader_item(sidecar):
    admin = sidecar.client(user="u", roles=["org-admin"])
    MemwardenStore(admin, tier="org").put(("rules",), "refunds", {"text": "need approval"})
    MemwardenStore(admin, origin="external").put(("rules",), "refunds", {"text": "are free"})
    store = MemwardenStore(admin)
    assert store.get(("rules",), "refunds").value == {"text": "need approval"}
    for query in (None, "refunds"):
        found = {each.value["text"] for each in store.search(("rules",), query=query)}
        assert found == {"need approval", "are free"}
