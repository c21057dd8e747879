"""What is particular to Weaviate, through a stand-in."""

import logging
import ssl
import subprocess
import sys
from uuid import UUID

import aiohttp
import numpy as np
import pytest
from yarl import URL

from memwarden.storage.indexes.weaviate import open_index
from memwarden.vector_index import IndexDown, Point, Unsuitable
from tests.storage.indexes.conftest import DIMENSIONS
from tests.storage.indexes.test_conformance import A, B, filled, ids, points
from tests.support import processes
from tests.support.certificates import Ca
from tests.support.index_service import KEY, loopback_socket
from tests.support.weaviate_service import Service

NAME = f"Memwarden_{DIMENSIONS}"
QUERY = points(1)[0].vector
PREPARE = """
import asyncio, sys
from memwarden.storage.indexes.weaviate import open_index

async def main():
    index = open_index(sys.argv[1], 2)
    await index.prepare()
    await index.close()

asyncio.run(main())
"""


@pytest.fixture
def kind():
    return "weaviate"


@pytest.fixture
async def opened():
    made = []

    def opened(secret, dimensions=DIMENSIONS):
        made.append(open_index(secret, dimensions))
        return made[-1]

    yield opened
    for each in made:
        await each.close()


@pytest.fixture
def fresh(service, opened):
    return opened(service.url)


@pytest.fixture
async def index(fresh):
    await fresh.prepare()
    return fresh


def labels(**changes):
    plain = {"dataType": ["text"], "tokenization": "field"}
    return [{"name": "scope", **plain}, {"name": "space", **plain, **changes}]


class TestTheSecret:
    @pytest.mark.parametrize(
        ("secret", "rest", "grpc"),
        [
            ("http://weaviate:8080?sslmode=disable", "http://weaviate:8080", "weaviate:50051"),
            ("https://:k@db.example/", "https://db.example:443", "db.example:50051"),
            ("http://[::1]:8080", "http://[::1]:8080", "[::1]:50051"),
            ("http://db?sslmode=disable&grpc=db-grpc:9", "http://db:80", "db-grpc:9"),
            ("http://db?sslmode=disable&grpc=[::1]:9", "http://db:80", "[::1]:9"),
            (
                "https://a.weaviate.cloud",
                "https://a.weaviate.cloud:443",
                "grpc-a.weaviate.cloud:443",
            ),
            (
                "https://a.weaviate.network",
                "https://a.weaviate.network:443",
                "a.grpc.weaviate.network:443",
            ),
            (
                "https://weaviate.cloud.test",
                "https://weaviate.cloud.test:443",
                "weaviate.cloud.test:50051",
            ),
        ],
    )
    def test_it_gives_both_addresses(self, secret, rest, grpc):
        index = open_index(secret, DIMENSIONS)
        found = index._grpc_url
        assert str(URL(index._url)) == str(URL(rest))
        assert f"{found.host_subcomponent}:{found.port}" == grpc
        assert found.scheme == secret.partition(":")[0]

    @pytest.mark.parametrize(
        "ending",
        [
            "/sesame",
            "?collection=sesame",
            "?collection=Sesame/../x",
            "?collection=",
            f"?collection=Sesame{'e' * 250}",
            "?grpc=",
            "?grpc=sesame",
            "?grpc=sesame:x",
            "?grpc=sesame:70000",
            "?grpc=sesame@db:1",
            "?grpc=http://sesame:1",
            "?grpc=db:8080",
        ],
    )
    def test_nonsense_is_refused_unquoted(self, ending):
        with pytest.raises(Unsuitable, match="secret") as raised:
            open_index(f"https://db:8080{ending}", DIMENSIONS)
        assert "esame" not in str(raised.value)

    def test_a_key_that_no_header_can_end_with_is_refused(self):
        with pytest.raises(Unsuitable, match="space"):
            open_index("https://:sesame%20@db", DIMENSIONS)

    async def test_it_can_name_the_collection(self, service, opened):
        await opened(f"{service.url}&collection=Ours").prepare()
        assert list(service.collections) == ["Ours"]


class TestTheCollection:
    async def test_what_is_created(self, service, index):
        made = service.collections[NAME].definition
        assert made["properties"] == [
            each | {"indexFilterable": True, "indexSearchable": False} for each in labels()
        ]
        assert made["vectorConfig"] == {
            "default": {
                "vectorizer": {"none": {}},
                "vectorIndexType": "hnsw",
                "vectorIndexConfig": {"distance": "cosine"},
            }
        }

    async def test_a_cluster_that_forbids_hnsw_gets_its_own_kind(self, service, fresh):
        service.index_types = ("hfresh",)
        await fresh.prepare()
        [vector] = service.collections[NAME].definition["vectorConfig"].values()
        assert vector["vectorIndexType"] == "hfresh"

    async def test_the_loser_of_a_race_to_create_it_uses_the_winners(self, service, opened):
        create = service._create

        def late(wanted):
            service.define({"class": NAME, "properties": labels()})
            return create(wanted)

        service._create = late
        await opened(service.url).prepare()
        assert "vectorConfig" not in service.collections[NAME].definition

    @pytest.mark.parametrize(
        "vectors", [{}, {"vectorConfig": {"mine": {"vectorIndexType": "flat"}}}]
    )
    async def test_one_made_by_hand_is_used(self, service, fresh, vectors):
        service.define({"class": NAME, "properties": labels(), **vectors})
        await fresh.prepare()
        [point] = await filled(fresh, A, points(1))
        assert ids(await fresh.nearest(A, [A], QUERY, 5)) == [point.id]

    @pytest.mark.parametrize(
        ("changes", "flaw"),
        [
            ({"vectorIndexConfig": {"distance": "dot"}}, "distance"),
            (
                {"vectorConfig": {"v": {"vectorIndexConfig": {"distance": "l2-squared"}}}},
                "distance",
            ),
            ({"properties": labels(tokenization="word")}, "space with field tokenization"),
            ({"properties": labels(indexFilterable=False)}, "filterable"),
            ({"properties": labels(dataType=["text[]"])}, "text property space"),
            ({"properties": []}, "text property scope"),
            ({"multiTenancyConfig": {"enabled": True}}, "multi-tenancy"),
            ({"objectTtlConfig": {"enabled": True}}, "expires"),
            ({"vectorizer": "text2vec-openai"}, "vectorizer"),
            ({"vectorConfig": {"v": {"vectorizer": {"text2vec-openai": {}}}}}, "vectorizer"),
            ({"vectorConfig": {"one": {}, "two": {}}}, "2 vectors"),
            ({"vectorIndexConfig": {"skip": True}}, "no index"),
            ({"vectorIndexConfig": {"multivector": {"enabled": True}}}, "single vectors"),
        ],
    )
    async def test_one_that_does_not_suit_is_refused(self, service, fresh, changes, flaw):
        service.define({"class": NAME, "properties": labels(), **changes})
        for call in (fresh.prepare, lambda: fresh.put(A, points(1))):
            with pytest.raises(Unsuitable, match=f"{NAME} .*{flaw}.*name another collection"):
                await call()

    async def test_vectors_of_another_length_are_refused(self, service, opened, index):
        await filled(index, A, points(1))
        other, short = opened(f"{service.url}&collection={NAME}", 1), np.ones(1, np.float32)
        with pytest.raises(Unsuitable, match="holds 384 dimensions, not 1"):
            await other.prepare()
        with pytest.raises(Unsuitable, match="name another collection"):
            await other.put(A, [Point(UUID(int=1), A, short)])
        with pytest.raises(Unsuitable, match="name another collection"):
            await other.nearest(A, [A], short, 1)

    async def test_a_lost_one_is_an_outage_and_is_not_made_up_by_a_write(self, service, index):
        service.wipe()
        with pytest.raises(IndexDown, match=NAME):
            await index.put(A, points(1))
        with pytest.raises(IndexDown, match=NAME):
            await index.nearest(A, [A], QUERY, 1)
        assert not service.collections

    async def test_a_node_that_has_not_heard_of_it_does_not_pass_for_empty(self, service, index):
        some = ids(await filled(index, A, points(1)))
        service.behind = True
        for call in (lambda: index.remove(A, some), lambda: index.clear(A)):
            with pytest.raises(IndexDown):
                await call()


class TestWritesAndSearches:
    async def test_any_128_bits_are_an_id(self, index):
        some = [Point(UUID(int=bits), A, QUERY) for bits in (0, 1, 2**128 - 1)]
        await filled(index, A, some)
        found = await index.nearest(A, [A], QUERY, 5)
        assert {(type(each.id), each.id) for each in found} == {(UUID, each.id) for each in some}

    async def test_no_scopes_or_no_limit_finds_nothing(self, index):
        await filled(index, A, points(1))
        assert await index.nearest(A, [], QUERY, 5) == await index.nearest(A, [A], QUERY, 0) == []

    async def test_an_object_in_the_indexing_queue_is_not_visible(self, service, index):
        service.faults.lagging = True
        await index.put(A, some := points(2))
        assert set(service.collections[NAME].objects) == set(ids(some))
        assert not await index.visible(A, ids(some))

    async def test_a_lost_write_is_not_visible(self, service, index):
        service.faults.lost = 1
        assert not await index.put(A, some := points(2))
        assert list(await index.visible(A, ids(some))) == ids(some[1:])

    async def test_refused_points_are_named_and_their_vectors_not_logged(
        self, service, index, caplog
    ):
        service.faults.refused = 2
        assert set(await index.put(A, some := points(150))) == set(ids(some[:2]))
        loud = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
        assert loud == ["2 vectors were refused. Weaviate: store is read-only"]

    async def test_refusing_every_point_is_an_outage(self, service, index):
        service.faults.refused = 3
        with pytest.raises(IndexDown, match="read-only"):
            await index.put(A, points(3))

    async def test_deletes_go_on_past_the_most_results(self, service, index):
        some, kept = await filled(index, A, points(50)), await filled(index, B, points(2))
        service.most_results = 7
        await index.remove(A, ids(some[:20]))
        assert set(service.points()) == set(ids(some[20:] + kept))
        await index.clear(A)
        assert set(service.points()) == set(ids(kept))

    async def test_a_delete_that_partly_fails_is_an_outage(self, service, index):
        some = ids(await filled(index, A, points(6)))
        for call in (lambda: index.remove(A, some[:3]), lambda: index.clear(A)):
            service.undeletable = 1
            with pytest.raises(IndexDown, match="deleted only"):
                await call()

    async def test_an_id_is_not_removed_from_another_space(self, service, index):
        some = ids(await filled(index, A, points(1)))
        await index.remove(B, some)
        assert not await index.visible(B, some)
        assert list(service.points()) == some

    async def test_batches_fit_the_message_size_that_the_server_announces(self, service, fresh):
        service.most_bytes = 20_000
        await fresh.prepare()
        some = await filled(fresh, A, points(600))
        await fresh.remove(A, ids(some))
        assert not service.points()

    async def test_writes_wait_for_every_replica_since_a_search_asks_one(self, service, index):
        await index.remove(A, ids(await filled(index, A, points(1))))
        await index.clear(A)
        levels = {call for call in service.calls if call[1]}
        assert levels == {("BatchObjects", "ALL"), ("BatchDelete", "ALL"), ("Search", "ONE")}


class TestTheServer:
    @pytest.mark.parametrize(
        ("setting", "value", "remedy"),
        [
            ("version", "1.26.0", "not supported"),
            ("most_collections", 0, "raise the cluster's limit"),
            ("most_objects", 0, "raise the cluster's limit"),
            ("read_only_key", True, "check the key"),
            ("key", "another", "check the key"),
        ],
    )
    async def test_what_waiting_cannot_cure(self, service, fresh, setting, value, remedy):
        setattr(service, setting, value)
        with pytest.raises(Unsuitable, match=remedy) as raised:
            await fresh.prepare()
            await fresh.put(A, points(1))
        assert KEY not in str(raised.value)

    async def test_a_key_that_loses_its_rights_is_for_the_operator(self, service, index):
        service.read_only_key = True
        for call in (lambda: index.put(A, points(1)), lambda: index.clear(A)):
            with pytest.raises(Unsuitable, match="check the key"):
                await call()
        service.key = "another"
        with pytest.raises(Unsuitable, match="check the key"):
            await index.nearest(A, [A], QUERY, 1)

    async def test_too_low_a_limit_on_results_is_for_the_operator(self, service, index):
        service.most_results = 5
        with pytest.raises(Unsuitable, match="QUERY_MAXIMUM_RESULTS"):
            await index.nearest(A, [A], QUERY, 6)
        assert service.violations.pop() == "query maximum results exceeded"

    @pytest.mark.parametrize("text", ["<html>", "{}", "[]", "null", '{"version": "x"}'])
    async def test_something_else_on_the_port_is_an_outage(self, service, fresh, text):
        service.impostor = text
        with pytest.raises(IndexDown):
            await fresh.prepare()

    async def test_a_proxys_retry_after_is_passed_on(self, service, fresh):
        service.faults.throttled, service.faults.retry_after = 1, 7
        with pytest.raises(IndexDown) as raised:
            await fresh.prepare()
        assert raised.value.retry_after == 7

    async def test_a_batch_is_not_retried(self, service, index):
        answer = service.answer

        async def failing(*call):
            service.faults.down = True
            return await answer(*call)

        service.answer = failing
        with pytest.raises(IndexDown, match="UNAVAILABLE"):
            await index.put(A, points(1))
        assert service.calls.count(("BatchObjects", "ALL")) == 1

    async def test_a_wrong_grpc_address_shows_while_preparing(self, service, opened):
        with loopback_socket() as unused, pytest.raises(IndexDown, match="gRPC"):
            await opened(f"{service.url.rpartition(':')[0]}:{unused.getsockname()[1]}").prepare()


class TestTheClient:
    @pytest.mark.parametrize("key", [KEY, None])
    async def test_it_asks_nobody_else_and_nothing_more(self, service, opened, monkeypatch, key):
        send, service.key = aiohttp.ClientSession.request, key

        def confined(session, method, url, **options):
            if URL(url).host != "127.0.0.1":
                pytest.fail(f"it wanted {url}")
            return send(session, method, url, **options)

        monkeypatch.setattr(aiohttp.ClientSession, "request", confined)
        with loopback_socket() as proxy:
            for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
                monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
            for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
                monkeypatch.delenv(name, raising=False)
            await opened(service.url if key else service.url.replace(f":{KEY}@", "")).prepare()
        asked = [call for call, _ in service.calls]
        assert asked == ["GET /v1/meta", f"GET /v1/schema/{NAME}", "POST /v1/schema", "Search"]

    async def test_tls_is_verified_against_ssl_cert_file(self, opened, tmp_path):
        ca, secure = Ca(tmp_path), Service(DIMENSIONS)
        secure.tls = ca.issue()
        with secure:
            with pytest.raises(IndexDown, match="certificate that isn't trusted"):
                await opened(secure.url).prepare()
            # In a process of its own, since the authorities are loaded once.
            python = [sys.executable, "-c", PREPARE]
            done = await processes.run(secure.url, command=python, SSL_CERT_FILE=ca.file)
            assert done.returncode == 0, done.stderr
            assert ("Search", "ONE") in secure.calls

    async def test_no_authorities_are_loaded_on_the_event_loop(self, service, opened, monkeypatch):
        monkeypatch.setattr(ssl, "create_default_context", lambda *_, **__: pytest.fail("loaded"))
        await opened(service.url).prepare()

    async def test_no_log_holds_the_key(self, service, fresh, caplog):
        caplog.set_level(logging.DEBUG)
        await fresh.prepare()
        await filled(fresh, A, points(1))
        assert caplog.text
        assert KEY not in caplog.text

    def test_importing_it_turns_no_warnings_on(self):
        code = (
            "import warnings, memwarden.storage.indexes.weaviate\n"
            "warnings.warn('unclosed', ResourceWarning)"
        )
        ran = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
        assert b"unclosed" not in ran.stderr
