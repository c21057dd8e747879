import json
import os

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from memwarden.config.config import load_config
from memwarden.config.secrets import Secrets
from memwarden.identity.setup import build_verifier
from tests.identity.issuers import Cluster, Login
from tests.identity.signing import ISSUER, JwksServer
from tests.support.certificates import Ca


@pytest.fixture
async def jwks():
    issuer = JwksServer()
    app = web.Application()
    app.router.add_get("/{path}", issuer.handle)
    async with TestServer(app, host="127.0.0.1") as server:
        issuer.url = str(server.make_url("/keys"))
        yield issuer
        issuer.open.set()


@pytest.fixture
async def trusting(tmp_path):
    """Builds a verifier from a configuration file with the given issuer entries."""
    built = []

    def trusting(*entries):
        issuers = [{"issuer": ISSUER, "audience": "mw", "orgs": ["acme"]} | e for e in entries]
        file = tmp_path / "config.json"
        file.write_text(json.dumps({"state_dir": "state", "auth": {"issuers": issuers}}))
        built.append(build_verifier(load_config(file, {}, {}), Secrets({}, tmp_path)))
        return built[-1]

    yield trusting
    for verifier in built:
        await verifier.close()


@pytest.fixture
def ca(tmp_path):
    return Ca(tmp_path)


@pytest.fixture
def login(tmp_path):
    return Login(tmp_path)


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.fixture(autouse=True)
def _no_client_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MEMWARDEN_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def site(sqlite_site):
    """No store has a part in these tests."""
    return sqlite_site
