"""What every caller of the HTTP client can rely on."""

import gzip
import traceback

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from memwarden.http_client import (
    BadStatus,
    Disconnected,
    HttpClient,
    HttpError,
    Oversized,
    Unreachable,
)
from tests.support.index_service import loopback_socket

PACKED = gzip.compress(bytes(10_000))


@pytest.fixture
async def server():
    async def answer(request):
        server.requests.append(request)
        match request.path:
            case "/moved":
                return web.Response(status=307, headers={"Location": "/", "Retry-After": "3"})
            case "/packed":
                return web.Response(body=PACKED, headers={"Content-Encoding": "gzip"})
            case "/cut":
                request.transport.abort()
            case "/garbled":
                request.transport.write(b"sesame\r\n\r\n")
        return web.Response(text=str(request.content_length), headers={"Set-Cookie": "a=b"})

    async with RawTestServer(answer, host="127.0.0.1") as server:
        server.requests = []
        server.url = f"http://localhost:{server.port}"  # a cookie jar would ignore an address
        yield server


@pytest.fixture
async def http():
    async with HttpClient({}) as client:
        yield client


async def test_it_uses_no_proxy_or_cookie(server, http, monkeypatch):
    with loopback_socket() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        for _ in range(2):
            await http.send("GET", server.url, limit=10)
    assert [each.headers.get("Cookie") for each in server.requests] == [None, None]


async def test_it_follows_no_redirect(server, http):
    with pytest.raises(BadStatus) as raised:
        await http.send("GET", f"{server.url}/moved", limit=10)
    assert (raised.value.status, raised.value.retry_after, len(server.requests)) == (307, 3, 1)


async def test_it_unpacks_only_when_asked_and_then_within_the_limit(server, http):
    url = f"{server.url}/packed"
    assert (await http.send("GET", url, limit=len(PACKED))).body == PACKED
    assert server.requests[0].headers["Accept-Encoding"] == "identity"
    async with HttpClient({}, compressed=True) as unpacking:
        assert (await unpacking.send("GET", url, limit=10_000)).body == bytes(10_000)
        with pytest.raises(Oversized):
            await unpacking.send("GET", url, limit=9_999)


async def test_a_large_body_keeps_its_length(server, http):
    assert (await http.send("POST", server.url, bytes(600_000), limit=10)).body == b"600000"


@pytest.mark.parametrize(("path", "error"), [("cut", Disconnected), ("garbled", HttpError)])
async def test_an_error_quotes_nothing(server, http, path, error):
    url = f"{server.url}/{path}?key=sesame"
    with pytest.raises(error) as raised:
        await http.send("POST", url, limit=10)
    assert "sesame" not in "".join(traceback.format_exception(raised.value))


async def test_nobody_listening_is_unreachable(http):
    with loopback_socket() as unused, pytest.raises(Unreachable) as raised:
        await http.send("GET", f"http://127.0.0.1:{unused.getsockname()[1]}", limit=10)
    assert raised.value.cause == "Connection refused"


async def test_a_closed_client_does_not_connect_again(server, http):
    await http.send("GET", server.url, limit=10)
    await http.close()
    with pytest.raises(HttpError, match="no longer connected"):
        await http.send("GET", server.url, limit=10)
