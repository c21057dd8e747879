import traceback
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from unittest.mock import ANY

import grpc
import pytest
from google.protobuf.json_format import MessageToDict

from memwarden import AsyncClient, Client, Draft, Field, InvalidArgument
from memwarden.v1 import memory_pb2 as pb
from tests.support.scripted_sidecar import ScriptedSidecar

SECRET = "marker"
CYCLE = []
CYCLE.append(CYCLE)


def sent(sidecar):
    return MessageToDict(sidecar.request, preserving_proto_field_name=True)


def test_store_sends_every_part_of_the_draft(client, sidecar):
    noon = datetime(2030, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    client.store(
        "text",
        fields={"at": noon, "tags": ("a",)},
        key="k",
        tier="team",
        owner="sre",
        ttl=1.5,
        origin="tool_output",
        if_version=0,
        request_id="mine",
        memory="ns/notes",
        execution_id="run",
        session_id="chat",
    )
    assert sent(sidecar) == {
        "memory": "ns/notes",
        "request_id": "mine",
        "context": {"execution_id": "run", "session_id": "chat"},
        "draft": {
            "content": "text",
            "fields": {"at": "2030-01-01T10:00:00Z", "tags": ["a"]},
            "key": "k",
            "tier": "TIER_TEAM",
            "owner": "sre",
            "ttl": "1.500s",
            "origin": "ORIGIN_TOOL_OUTPUT",
            "if_version": "0",
        },
    }


def test_each_store_gets_a_request_id_of_its_own(client, sidecar):
    client.store("same")
    client.store("same")
    client.store_batch(["same", Draft("other", key="k")])
    assert len({call.request.request_id for call in sidecar.calls} - {""}) == 3
    assert sent(sidecar)["drafts"] == [{"content": "same"}, {"content": "other", "key": "k"}]


def test_update_tells_empty_from_left_out(client, sidecar):
    client.update("1", ttl=timedelta(hours=1), request_id="r")
    assert sent(sidecar) == {"id": "1", "ttl": "3600s", "request_id": "r"}
    client.update("1", "", fields={})
    assert sent(sidecar) == {"id": "1", "content": "", "fields": {}, "request_id": ANY}


def test_get_and_delete_go_by_id_or_by_key(client, sidecar):
    client.get("1", neighbors=2)
    assert sent(sidecar) == {"id": "1", "neighbors": 2}
    client.delete(key="k", tier="team", owner="sre", if_version=3)
    assert sent(sidecar) == {
        "key": "k",
        "tier": "TIER_TEAM",
        "owner": "sre",
        "if_version": "3",
        "request_id": ANY,
    }


def test_no_tiers_or_owners_narrow_nothing(client, sidecar):
    client.search("q", tiers=None, owners=None)
    assert sent(sidecar) == {"query": "q"}


def test_a_lone_tier_or_owner_is_not_split_into_letters(client, sidecar):
    client.search("q", tiers="team", owners="sre", mode="keyword", limit=3, min_similarity=0)
    assert sent(sidecar) == {
        "query": "q",
        "tiers": ["TIER_TEAM"],
        "owners": ["sre"],
        "mode": "MODE_KEYWORD",
        "limit": 3,
        "min_similarity": 0,
    }


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        ({"a": "x", "b": None}, [("a", "EQ", "x"), ("b", "EQ", None)]),
        (Field("n") > 9, [("n", "GT", 9)]),
        ([Field("n") >= 1, Field("n") < 5], [("n", "GTE", 1), ("n", "LT", 5)]),
        ([Field("n") <= 1, {"ok": False}], [("n", "LTE", 1), ("ok", "EQ", False)]),
        ([Field("a.b") == "x", Field("c") != ""], [("a.b", "EQ", "x"), ("c", "NE", "")]),
        ([Field("a").is_in({1}), Field("b").contains(2)], [("a", "IN", [1]), ("b", "CONTAINS", 2)]),
        (Field("t") > datetime(2030, 1, 1, tzinfo=UTC), [("t", "GT", "2030-01-01T00:00:00Z")]),
    ],
)
def test_filters_become_conditions(client, sidecar, filter, expected):
    client.list(filter=filter)
    assert sent(sidecar)["filter"] == [
        {"field": field, "operator": f"OPERATOR_{operator}", "value": value}
        for field, operator, value in expected
    ]


def test_a_filter_that_python_would_halve_is_an_error():
    with pytest.raises(TypeError, match="in a list"):
        _ = 1 < Field("n") < 9


def test_list_all_follows_the_tokens_past_an_empty_page(client, sidecar):
    sidecar.answers = [
        pb.ListItemsResponse(items=[{"id": "1"}], next_page_token="a"),
        pb.ListItemsResponse(next_page_token="b"),
        pb.ListItemsResponse(items=[{"id": "2"}]),
    ]
    items = client.list_all(filter=(each for each in [{"a": 1}]), token="user", session_id="s")
    assert [item.id for item in items] == ["1", "2"]
    assert [call.request.page_token for call in sidecar.calls] == ["", "a", "b"]
    assert {len(call.request.filter) for call in sidecar.calls} == {1}
    assert {call.metadata["authorization"] for call in sidecar.calls} == {"Bearer user"}


BAD_FIELDS = [
    *({SECRET: value} for value in (2**53 + 1, -(10**400), float("nan"), float("inf"), CYCLE)),
    *({SECRET: value} for value in (SECRET.encode(), {SECRET}, Decimal(1), f"{SECRET}\ud800")),
    {SECRET: [datetime.fromisoformat("2030-01-01")]},
    {1: SECRET},
    {f"{SECRET}\ud800": 1},
    [SECRET],
]


@pytest.mark.parametrize(
    ("method", "arguments", "field"),
    [
        *(("store", {"fields": fields}, "fields") for fields in BAD_FIELDS),
        ("store", {"content": f"{SECRET}\ud800"}, "content"),
        ("store", {"content": [SECRET]}, "content"),
        ("store", {"tier": SECRET}, "tier"),
        ("store", {"if_version": 2**63}, "if_version"),
        *(("store", {"ttl": ttl}, "ttl") for ttl in ("12h", float("nan"), 0, 1e13)),
        ("store_batch", {"drafts": [{"content": SECRET}]}, "drafts"),
        ("search", {"query": SECRET, "filter": f"{SECRET}>1"}, "filter"),
        ("search", {"query": SECRET, "limit": 2**31}, "limit"),
        ("get", {}, "id"),
        ("delete", {"id": "1", "key": SECRET}, "id"),
        ("list", {"token": f"{SECRET}\nx: y"}, "token"),
        ("list", {"timeout": 0}, "timeout"),
        ("list", {"session_id": 7}, "session_id"),
    ],
)
def test_a_bad_value_is_named_not_quoted_and_not_sent(client, sidecar, method, arguments, field):
    with pytest.raises(InvalidArgument) as caught:
        getattr(client, method)(**arguments)
    assert caught.value.field == field
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert sidecar.calls == []


def test_a_misspelt_token_option_does_not_fall_back_to_the_clients_own(client, sidecar):
    with pytest.raises(TypeError, match="tokn"):
        client.list(tokn="user")
    assert sidecar.calls == []


def test_a_token_holds_for_its_call_alone_and_an_empty_one_is_none(client, sidecar):
    for token in ("user\n", None, ""):
        client.list(token=token)
    headers = [call.metadata.get("authorization") for call in sidecar.calls]
    assert headers == ["Bearer user", "Bearer own", None]


def test_the_default_memory_gives_way_to_a_calls_own(connect, sidecar):
    client = connect(sidecar.address, memory="notes")
    for memory in (None, "other"):
        client.list(memory=memory)
    assert [call.request.memory for call in sidecar.calls] == ["notes", "other"]


def test_address_and_token_come_from_the_environment(connect, sidecar, monkeypatch):
    assert AsyncClient().address == "127.0.0.1:50051"  # It opens no channel until a call.
    monkeypatch.setenv("MEMWARDEN_ADDR", sidecar.address)
    monkeypatch.setenv("MEMWARDEN_TOKEN", "from-env")
    connect().list()
    assert sidecar.calls[0].metadata["authorization"] == "Bearer from-env"


@pytest.mark.parametrize("address", ["http://localhost:1", "/run/socket", ":1", f"ey.{SECRET}.x"])
def test_a_malformed_address_says_what_is_expected(address):
    with pytest.raises(InvalidArgument, match=r"^address must be HOST:PORT or unix:PATH$"):
        Client(address)


def test_a_unix_socket_works(connect, tmp_path_factory):
    with ScriptedSidecar().serving(f"unix:{tmp_path_factory.mktemp('s')}/a b") as sidecar:
        connect(sidecar.address).get("1")
    assert sidecar.request.id == "1"


def test_channel_credentials_are_used(connect):
    with ScriptedSidecar().serving(credentials=grpc.local_server_credentials()) as sidecar:
        connect(sidecar.address, credentials=grpc.local_channel_credentials()).get("1")
    assert sidecar.request.id == "1"


async def test_a_closed_client_says_so(sidecar):
    async with AsyncClient(sidecar.address) as client:
        await client.list()
    with pytest.raises(RuntimeError, match="closed"):
        await client.list()
