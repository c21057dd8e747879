"""What is particular to Pinecone."""

import logging
import traceback
from uuid import uuid4

import numpy as np
import pytest

from memwarden.storage.indexes import pinecone
from memwarden.storage.indexes.pinecone import open_index
from memwarden.vector_index import IndexDown, Point, Unsuitable
from tests.storage.indexes.conftest import DIMENSIONS
from tests.storage.indexes.test_conformance import A, B, ids, points
from tests.support.index_service import KEY, loopback_socket, service_of

MANY_SCOPES = [f"{each:032x}" for each in range(10_000)]


def wordy(count, dimensions):
    """Points whose numbers are about as long as JSON makes any."""
    vector = np.full(dimensions, -1.2345678e-05, dtype=np.float32)
    vector[0] = 1
    return [Point(uuid4(), A, vector) for _ in range(count)]


@pytest.fixture
def kind():
    return "pinecone"


@pytest.fixture
async def index(service):
    index = open_index(service.url, DIMENSIONS)
    yield index
    await index.close()


async def test_preparing_makes_nothing(service, index):
    await index.prepare()
    assert service.calls == ["/describe_index_stats", "/vectors/delete"]
    assert service.namespaces == {}


@pytest.mark.parametrize(
    ("setting", "value", "objection"),
    [
        ("dimensions", 1536, "1536 dimensions"),
        ("dimensions", None, "no dimensions"),
        ("metric", "euclidean", "metric euclidean"),
        ("documents", True, "document index"),
    ],
)
async def test_an_index_that_does_not_suit_says_what_to_make(
    service, index, setting, value, objection
):
    setattr(service, setting, value)
    with pytest.raises(Unsuitable, match=f"{objection}.*dimension=384, metric='cosine'"):
        await index.prepare()


async def test_a_key_that_can_only_read_is_found_out_at_once(service, index):
    service.read_only = True
    with pytest.raises(Unsuitable, match="key"):
        await index.prepare()


def test_the_environments_key_is_not_used(monkeypatch):
    monkeypatch.setenv("PINECONE_API_KEY", KEY)
    with pytest.raises(Unsuitable, match="secret must hold a key"):
        open_index("http://127.0.0.1:1", DIMENSIONS)


def test_an_indexs_name_is_not_its_host():
    with pytest.raises(Unsuitable, match="host") as raised:
        open_index(f"https://:{KEY}@memories", DIMENSIONS)
    assert "memories" not in str(raised.value)


async def test_a_record_holds_its_scope_and_its_id_in_its_spaces_namespace(service, index):
    await index.put(B, [point := points(1)[0]])
    [(id, (_, metadata))] = service.namespaces[B].items()
    assert (id, metadata) == (point.id.hex, {"scope": A, "id": point.id.hex})


async def test_one_search_tells_any_sidecar_which_of_a_thousand_are_visible(service, index):
    service.faults.lost = 1
    await index.put(A, some := points(1000))
    service.calls.clear()
    another = open_index(service.url, DIMENSIONS)
    assert set(await another.visible(A, ids(some))) == set(ids(some[1:]))
    await another.close()
    assert service.calls == ["/query"]


@pytest.mark.parametrize(("dimensions", "count"), [(2, 1001), (50, 2000), (3072, 40), (20_000, 6)])
async def test_upserts_fit_at_any_size_of_vector(dimensions, count):
    with service_of("pinecone", dimensions) as service:
        index = open_index(service.url, dimensions)
        await index.put(A, wordy(count, dimensions))
        await index.close()
        assert len(service.points()) == count


async def test_more_scopes_than_a_filter_holds_are_searched_in_parts(index):
    some = points(4, MANY_SCOPES[0]) + points(4, A, seed=1)
    await index.put(A, some)
    query = some[-1].vector
    best = sorted(some, key=lambda each: -float(each.vector @ query))[:6]
    assert ids(await index.nearest(A, [*MANY_SCOPES, A, MANY_SCOPES[0]], query, 6)) == ids(best)


@pytest.mark.parametrize(
    ("limit", "call", "breach"),
    [
        ("_REQUEST_NUMBERS", lambda index: index.put(A, wordy(300, DIMENSIONS)), "2MB"),
        ("_REQUEST_ITEMS", lambda index: index.remove(A, ids(points(1001))), "ids"),
        (
            "_FILTER_VALUES",
            lambda index: index.nearest(A, [*MANY_SCOPES, A], points(1)[0].vector, 1),
            "too many values",
        ),
    ],
)
async def test_without_the_splitting_a_limit_is_broken(
    service, index, monkeypatch, limit, call, breach
):
    monkeypatch.setattr(pinecone, limit, 10**9)
    with pytest.raises(Unsuitable, match=breach):
        await call(index)
    assert service.violations.pop()


async def test_running_out_of_namespaces_is_for_the_operator(service, index):
    service.namespaces = {str(each): {} for each in range(100)}
    with pytest.raises(Unsuitable, match=r"quota.*max namespaces"):
        await index.put(A, points(1))


async def test_throttling_says_how_long_to_wait(service, index):
    service.faults.throttled, service.faults.retry_after = 1, 7
    with pytest.raises(IndexDown, match="429") as raised:
        await index.prepare()
    assert raised.value.retry_after == 7


@pytest.mark.parametrize(
    "headers", [{}, *({"Retry-After": each} for each in ("soon", "inf", "-1"))]
)
async def test_throttling_may_not_say_how_long_to_wait(service, index, headers):
    service.canned = {"status": 429, "headers": headers}
    with pytest.raises(IndexDown, match="429") as raised:
        await index.prepare()
    assert raised.value.retry_after == 0


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"status": 404, "text": "Not Found"}, IndexDown),
        ({"status": 502, "text": f"Api-Key: {KEY}"}, IndexDown),
        ({"status": 402, "text": f"{KEY} is unpaid"}, Unsuitable),
        ({"status": 307, "headers": {"Location": "/elsewhere"}}, Unsuitable),
    ],
)
async def test_another_failure_is_no_removal_and_shows_no_key(
    service, index, caplog, answer, error
):
    caplog.set_level(logging.DEBUG)
    service.canned = answer
    with pytest.raises(error) as raised:
        await index.remove(A, ids(points(1)))
    assert len(service.calls) == 1
    assert KEY not in "".join(traceback.format_exception(raised.value)) + caplog.text


async def test_an_answer_that_is_not_pinecones_is_an_outage(service, index):
    service.canned = {"status": 200, "text": "<html>"}
    with pytest.raises(IndexDown, match="no usable answer"):
        await index.visible(A, ids(points(1)))


async def test_the_environments_proxy_is_not_used(service, monkeypatch):
    with loopback_socket() as unused:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        index = open_index(service.url, DIMENSIONS)
        await index.put(A, points(1))
        await index.close()
    assert len(service.points()) == 1
