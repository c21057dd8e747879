"""What is particular to Qdrant."""

import logging
import traceback

import pytest
from qdrant_client import models
from yarl import URL

from memwarden.storage.indexes.qdrant import open_index
from memwarden.vector_index import IndexDown, Unsuitable
from tests.storage.indexes.conftest import DIMENSIONS
from tests.storage.indexes.test_conformance import A, B, C, ids, points
from tests.support.index_service import KEY, loopback_socket

NAME = f"memwarden_{DIMENSIONS}"


def vectors(size=DIMENSIONS, distance="Cosine", **more):
    return models.VectorParams(size=size, distance=distance, **more)


@pytest.fixture
def kind():
    return "qdrant"


@pytest.fixture
async def index(service):
    index = open_index(service.url, DIMENSIONS)
    yield index
    await index.close()


async def test_it_makes_a_cosine_collection_with_scopes_as_tenants(service, index):
    await index.prepare()
    assert service.local.get_collection(NAME).config.params.vectors == vectors()
    assert service.indexes == {
        NAME: {"scope": {"type": "keyword", "is_tenant": True}, "space": {"type": "keyword"}}
    }


async def test_a_collection_that_is_ready_is_only_read(service, index):
    await index.prepare()
    service.calls.clear()
    await index.prepare()
    assert service.calls == [("GET", f"/collections/{NAME}")]


async def test_the_secret_can_name_the_collection(service):
    index = open_index(f"{service.url}?collection=team-1.memories", DIMENSIONS)
    await index.prepare()
    await index.close()
    assert list(service.local.collections) == ["team-1.memories"]


@pytest.mark.parametrize("name", ["", "..", "a/b", "a%20b", "é", "a" * 256])
def test_a_name_that_could_leave_its_path_is_refused(name):
    with pytest.raises(Unsuitable, match="secret's collection"):
        open_index(f"http://127.0.0.1:1?collection={name}", DIMENSIONS)


@pytest.mark.parametrize(
    ("secret", "url"),
    [
        ("https://:k@db.example", "https://db.example:443"),
        ("https://:k@db.example:443", "https://db.example:443"),
        (
            "http://db.example:6333/behind/proxy?sslmode=disable",
            "http://db.example:6333/behind/proxy",
        ),
        ("http://[::1]:6333", "http://[::1]:6333"),
    ],
)
async def test_the_url_means_what_it_says(secret, url):
    index = open_index(secret, DIMENSIONS)
    assert str(URL(index._url)) == str(URL(url))
    await index.close()


@pytest.mark.parametrize(
    ("made", "objection"),
    [
        (vectors(size=3), "3 dimensions .* in place of 384"),
        (vectors(distance="Euclid"), "Euclid"),
        (vectors(datatype="uint8"), "uint8"),
        (vectors(multivector_config={"comparator": "max_sim"}), "one unnamed vector"),
        ({"text": vectors()}, "one unnamed vector"),
    ],
)
async def test_a_collection_that_does_not_suit_is_left_alone(service, index, made, objection):
    service.local.create_collection(NAME, made)
    with pytest.raises(Unsuitable, match=rf"{objection}.*\?collection=NAME"):
        await index.prepare()
    assert [method for method, _ in service.calls] == ["GET"]


@pytest.mark.parametrize(
    ("setting", "value", "objection"),
    [
        ("sharding", "custom", "custom sharding"),
        ("indexes", {NAME: {"scope": {"type": "text"}}}, "index on scope"),
        ("strict", {"enabled": True, "max_query_limit": 100}, "max_query_limit of 100"),
        ("strict", {"enabled": True, "filter_max_conditions": 1}, "raise that to 2"),
    ],
)
async def test_a_setting_that_does_not_suit_is_named(service, index, setting, value, objection):
    setattr(service, setting, value)
    with pytest.raises(Unsuitable, match=objection):
        await index.prepare()


async def test_strict_mode_that_is_off_limits_nothing(service, index):
    service.strict = {"enabled": False, "max_query_limit": 1}
    await index.prepare()
    await index.put(A, some := points(3))
    assert len(await index.nearest(A, [A], some[0].vector, 5)) == 3


@pytest.mark.parametrize(
    "setting", ["upsert_max_batchsize", "write_rate_limit", "read_rate_limit", "condition_max_size"]
)
async def test_requests_are_split_to_fit_strict_mode(service, index, setting):
    service.strict[setting] = 2
    await index.prepare()
    some = points(3, A) + points(3, B, seed=1) + points(3, C, seed=2)
    await index.put(A, some)
    assert set(await index.visible(A, ids(some))) == set(ids(some))
    query = some[-1].vector
    best = sorted(some, key=lambda each: -float(each.vector @ query))[:5]
    assert ids(await index.nearest(A, [A, B, C, A], query, 5)) == ids(best)
    await index.remove(A, ids(some))
    assert service.points() == {}


async def test_writes_wait_and_keep_their_order(service, index):
    await index.prepare()
    service.calls.clear()
    await index.put(A, some := points(1))
    await index.remove(A, ids(some))
    await index.clear(A)
    assert [url.partition("?")[2] for _, url in service.calls] == ["wait=true&ordering=medium"] * 3


async def test_a_collection_that_lost_its_field_index_is_still_cleared(service, index):
    await index.prepare()
    await index.put(A, points(2))
    service.indexes.clear()
    await index.clear(A)
    assert service.points() == {}
    assert service.violations.pop() == 'Index required but not found for "space"'


async def test_a_lost_collection_is_an_outage_for_puts_and_searches(service, index):
    await index.prepare()
    service.wipe()
    with pytest.raises(IndexDown, match="doesn't exist"):
        await index.put(A, points(1))
    with pytest.raises(IndexDown, match="doesn't exist"):
        await index.nearest(A, [A], points(1)[0].vector, 1)


async def test_a_lost_point_is_not_visible(service, index):
    await index.prepare()
    service.faults.lost = 1
    assert not await index.put(A, some := points(3))
    assert set(await index.visible(A, ids(some))) == set(ids(some[1:]))


async def test_throttling_says_how_long_to_wait(service, index):
    service.faults.throttled, service.faults.retry_after = 1, 7
    with pytest.raises(IndexDown, match="429") as raised:
        await index.prepare()
    assert raised.value.retry_after == 7


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"status": 404, "text": "404 page not found"}, IndexDown),
        ({"status": 200, "text": "<html>"}, IndexDown),
        ({"status": 200, "text": "{}"}, IndexDown),
        ({"status": 429, "headers": {"Retry-After": "soon"}}, IndexDown),
        ({"status": 502, "text": f"api-key: {KEY}"}, IndexDown),
        ({"status": 403, "text": f"{KEY} is read-only"}, Unsuitable),
        ({"status": 307, "headers": {"Location": "/elsewhere"}}, Unsuitable),
    ],
)
async def test_a_proxys_answer_is_no_removal_and_shows_no_key(
    service, index, caplog, answer, error
):
    caplog.set_level(logging.DEBUG)
    service.canned = answer
    with pytest.raises(error) as raised:
        await index.remove(A, ids(points(1)))
    assert len(service.calls) == 1
    assert KEY not in "".join(traceback.format_exception(raised.value)) + caplog.text


async def test_the_environments_proxy_is_not_used(service, monkeypatch):
    with loopback_socket() as unused:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        index = open_index(service.url, DIMENSIONS)
        await index.prepare()
        await index.close()
    assert list(service.local.collections) == [NAME]
