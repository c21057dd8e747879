import asyncio
import inspect
from contextlib import ExitStack

import pytest

from memwarden import AsyncClient, Client
from tests.support.scripted_sidecar import ScriptedSidecar


class Waited:
    """An AsyncClient behind blocking methods, so that every test runs on both clients."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        async def call(args, kwargs):
            result = getattr(self._client, name)(*args, **kwargs)
            return [each async for each in result] if inspect.isasyncgen(result) else await result

        return lambda *args, **kwargs: self._runner.run(call(args, kwargs))


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    monkeypatch.delenv("MEMWARDEN_ADDR", raising=False)
    monkeypatch.delenv("MEMWARDEN_TOKEN", raising=False)


@pytest.fixture
def sidecar():
    with ScriptedSidecar().serving() as sidecar:
        yield sidecar


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))

        def connect(*args, **kwargs):
            if request.param == "blocking":
                return stack.enter_context(Client(*args, **kwargs))
            client = Waited(runner, AsyncClient(*args, **kwargs))
            stack.callback(client.close)
            return client

        yield connect


@pytest.fixture
def client(connect, sidecar):
    return connect(sidecar.address, token="own")


@pytest.fixture
def site(sqlite_site):
    """No store has a part in these tests."""
    return sqlite_site
