"""Nothing crosses a network unencrypted unless the operator asks for that."""

import pytest

from memwarden.config.addresses import postgres_url
from memwarden.config.secrets import Secrets
from memwarden.core.errors import SetupError
from memwarden.core.memory import Backend
from memwarden.storage.indexes.connection import IndexAddress
from memwarden.storage.opening import backend_url


@pytest.mark.parametrize(
    ("url", "environ", "added"),
    [
        ("postgresql://u:p@db.example/m", {}, "?sslmode=require"),
        ("postgresql://u@10.0.0.5:5432/m?application_name=a", {}, "&sslmode=require"),
        ("postgresql://u@[2001:db8::1]:5432/m", {}, "?sslmode=require"),
        ("postgresql://u@localhost:5432,standby:5432/m", {}, "?sslmode=require"),
        ("postgresql://localhost@db.example/m", {}, "?sslmode=require"),
        ("postgresql:///m?host=db.example", {}, "&sslmode=require"),
        ("postgresql:///m?service=far", {}, "&sslmode=require"),
        ("postgresql:///m", {"PGHOST": "db.example"}, "?sslmode=require"),
        ("postgresql://u@db.example/m?sslmode=disable", {}, ""),
        ("postgresql://u@db.example/m", {"PGSSLMODE": "verify-full"}, ""),
        ("postgresql://u@127.0.0.1,[::1]:5432/m", {}, ""),
        ("postgresql://%2Frun%2Fpostgresql/m", {}, ""),
        ("postgresql:///m?host=/run/postgresql", {}, ""),
    ],
)
def test_postgresql_on_another_machine_needs_tls(url, environ, added):
    assert postgres_url(url, environ) == url + added


def test_redis_and_indexes_on_another_machine_need_tls():
    def redis(url):
        return backend_url(Backend("redis", "s"), Secrets({"MEMWARDEN_SECRET_S": url}))

    for read, url in (
        (redis, "redis://:hunter2@far:1/0"),
        (IndexAddress.parsed, "http://:hunter2@far"),
    ):
        with pytest.raises(SetupError, match="unencrypted") as caught:
            read(url)
        assert "hunter2" not in str(caught.value)
    assert redis("redis://far/0?sslmode=disable") == "redis://far/0"
    assert redis("rediss://far/0") == "rediss://far/0"
    assert IndexAddress.parsed("http://far?sslmode=disable&a=b", ["a"]).options == {"a": "b"}


async def test_a_database_without_tls_is_refused_with_the_way_out(sqlite_site, postgres):
    """The test's own server, by an address that leads to loopback but doesn't say so."""
    sqlite_site.database = postgres.create_database().replace("127.0.0.1", "127.1")
    with pytest.raises(SetupError, match="sslmode=disable"):
        await sqlite_site.start()
    sqlite_site.database += "?sslmode=disable"
    assert (await (await sqlite_site.start()).caller(user="u1").store("Stored")).item.version


async def test_listening_off_loopback_without_tls_is_refused(sqlite_site):
    with pytest.raises(SetupError, match="--allow-plaintext"):
        await sqlite_site.start(listen="0.0.0.0:0", auth={"allow_dev_key_off_loopback": True})
