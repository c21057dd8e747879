"""Fails the Nth of the outside calls that a request makes, at the libraries that make them."""

import contextlib
import contextvars
import sqlite3

import asyncpg
import redis

from memwarden.core import background_tasks
from memwarden.gate.call import Call
from memwarden.gate.guardians import aos
from memwarden.http_client import HttpError
from memwarden.inference import openai
from memwarden.policy import opa_server
from memwarden.storage.postgres import database as postgres
from memwarden.storage.redis import server
from memwarden.storage.sqlite import database

_counted = contextvars.ContextVar("counted")


class Outside:
    """Make it before the sidecar starts.

    A call to a store is two moments: before it, and after it. The other peers keep nothing, so a
    lost reply is the same to them as a lost request.
    """

    def __init__(self, monkeypatch):
        self._left, self.failed, self.peers = 0, None, set()
        monkeypatch.setattr(Call, "__init__", _marking(Call.__init__))
        monkeypatch.setattr(background_tasks, "every", _apart(background_tasks.every))
        connect = postgres.PostgresDatabase._connect_for_calls
        monkeypatch.setattr(postgres.PostgresDatabase, "_connect_for_calls", _uncounted(connect))
        statements = ("execute", "executemany", "fetch", "fetchval")
        for peer, owner, names, error in (
            ("postgres", asyncpg.Connection, statements, _lost_connection),
            ("redis", server.RedisServer, ["evaluate"], lambda _: redis.ConnectionError()),
            (
                "opa",
                opa_server.OpaClient,
                ["decide"],
                lambda _: opa_server.ServerError("can't be reached"),
            ),
            ("guardian", aos.JsonRpcEndpoint, ["_post"], lambda _: HttpError("is gone")),
            ("model", openai.OpenAiEndpoint, ["_post"], lambda it: it.failure("is gone")),
        ):
            for name in names:
                monkeypatch.setattr(owner, name, self._failing(peer, getattr(owner, name), error))
        monkeypatch.setattr(
            database.SqliteDatabase, "_submit", self._sqlite(database.SqliteDatabase._submit)
        )

    @contextlib.contextmanager
    def failing(self, moment):
        """Afterwards `failed` names the peer, or is None if the request had fewer moments."""
        self._left, self.failed = moment, None
        try:
            yield
        finally:
            self._left = 0

    def _is_due(self, peer):
        if not _counted.get(False) or self._left <= 0:
            return False
        self._left -= 1
        if self._left == 0:
            self.failed = peer
            self.peers.add(peer)
        return self._left == 0

    def _failing(self, peer, method, error):
        async def call(it, *arguments, **options):
            if self._is_due(peer):
                raise error(it)
            answer = await method(it, *arguments, **options)
            if peer in ("postgres", "redis") and self._is_due(peer):
                raise error(it)
            return answer

        return call

    def _sqlite(self, submit):
        async def call(it, threads, job, **options):
            before, after = self._is_due("sqlite"), self._is_due("sqlite")

            def failing():
                answer = None if before else job()
                if before or after:
                    raise sqlite3.OperationalError("disk I/O error")
                return answer

            return await submit(it, threads, failing, **options)

        return call


def _lost_connection(connection):
    connection.terminate()
    return asyncpg.ConnectionDoesNotExistError("connection was closed")


def _marking(make_call):
    """A task that has made a Call is serving a request, and so are the tasks that it starts."""

    def make(*arguments, **options):
        _counted.set(_counted.get(True))
        make_call(*arguments, **options)

    return make


def _apart(chore):
    """A chore can make a Call too, as when it resumes an erasure."""

    async def run(*arguments, **options):
        _counted.set(False)
        await chore(*arguments, **options)

    return run


def _uncounted(connect):
    """Whether a request finds an idle connection is chance, and mustn't renumber its moments."""

    async def run(database):
        counted = _counted.set(False)
        try:
            return await connect(database)
        finally:
            _counted.reset(counted)

    return run
