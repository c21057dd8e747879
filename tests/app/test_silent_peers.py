"""What is asked at start or on a reload, and never answers, is given up on with the cause."""

import pytest

from memwarden.core.errors import SetupError
from memwarden.policy import opa
from memwarden.policy.source import PolicyFile
from tests.inference.test_hub import Hub
from tests.support.relay import Relay


@pytest.fixture
async def silent():
    async with Relay("http://127.0.0.1") as relay:
        relay.stall()
        yield relay.url


async def test_a_silent_hub(silent, tmp_path):
    hub = Hub(tmp_path, tmp_path / "home")
    hub.url = silent
    assert "refused Can't download the embedding model" in await hub.load()


def test_an_opa_program_that_hangs(tmp_path, monkeypatch):
    (program := tmp_path / "opa").write_text("#!/bin/sh\nexec /bin/sleep 60\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(opa, "_TIMEOUT", 0.2)
    with pytest.raises(SetupError, match="`opa parse` took more than"):
        opa.parse(PolicyFile("a.rego", "package a"))
