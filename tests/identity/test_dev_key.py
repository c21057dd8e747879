import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
import typer
from typer.testing import CliRunner

from memwarden.cli.tokens import token as token_command
from memwarden.config.config import load_config
from memwarden.config.secrets import Secrets
from memwarden.core.errors import SetupError, Unauthenticated
from memwarden.core.principal import Principal
from memwarden.identity.dev_key import load_key, mint
from memwarden.identity.setup import build_verifier

USER = Principal("acme", "u1")


def serving(state_dir, **flags):
    return build_verifier(load_config(None, {"state_dir": state_dir, **flags}, {}), Secrets({}))


def run(*arguments, **environ):
    app = typer.Typer()
    app.command()(token_command)
    unset = dict.fromkeys(["MEMWARDEN_STATE_DIR", "MEMWARDEN_CONFIG"])
    return CliRunner().invoke(app, arguments, env=unset | environ)


async def test_the_command_prints_only_a_token_that_serve_accepts(tmp_path):
    flags = "--org o --user Zoë --agent a --client c --instance i --team t1 --team t2 --role staff"
    result = run("--state-dir", str(tmp_path), "--subagent", "--ttl", "30m", *flags.split())
    (token,) = result.output.splitlines()
    principal = await serving(tmp_path).verify(token)
    assert principal == Principal("o", "Zoë", "a", "c", "i", ("t1", "t2"), ("staff",), True)
    claims = jwt.decode(token, load_key(tmp_path), ["HS256"], audience="memwarden")
    assert claims["exp"] - claims["iat"] in (1800, 1801)


def test_the_command_finds_the_state_directory_as_serve_does(tmp_path):
    (tmp_path / "c.yaml").write_text("state_dir: from-file")
    environ = {}
    for name, value, folder in [
        ("XDG_STATE_HOME", "xdg", "xdg/memwarden"),
        ("MEMWARDEN_CONFIG", "c.yaml", "from-file"),
        ("MEMWARDEN_STATE_DIR", "from-variable", "from-variable"),
    ]:
        environ[name] = str(tmp_path / value)
        assert run("--org", "o", **environ).exit_code == 0
        assert (tmp_path / folder / "dev.key").exists()


@pytest.mark.parametrize(
    "bad",
    [("--agent", ""), ("--team", ""), ("--user", "\udcff"), ("--user", "u" * 513), ("--ttl", "5"),
     ("--ttl", "0s")],
)  # fmt: skip
def test_the_command_refuses_what_would_make_a_wrong_token(tmp_path, bad):
    result = run("--state-dir", str(tmp_path), "--org", "o", *bad)
    assert (result.exit_code, result.stdout) == (2, "")


def test_minting_imports_nothing_heavy():
    script = "import sys, memwarden.cli.tokens, memwarden.identity.dev_key; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"jwt", "cryptography", "pydantic", "yaml", "aiohttp", "asyncio"} & set(loaded)


def test_racing_first_uses_agree_on_one_private_key(tmp_path):
    state, barrier = tmp_path / "a/state", threading.Barrier(8)

    def first_use(_):
        barrier.wait()
        return load_key(state)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(first_use, range(8)))) == 1
    (file,) = state.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (state, file)] == [0o700, 0o600]


def test_a_damaged_or_exposed_key_is_refused(tmp_path):
    load_key(tmp_path)
    (tmp_path / "dev.key").write_text("")
    with pytest.raises(SetupError, match="damaged"):
        load_key(tmp_path)
    (tmp_path / "dev.key").chmod(0o644)
    with pytest.raises(SetupError, match="chmod 600"):
        load_key(tmp_path)


def test_a_state_directory_that_cannot_be_made_says_what_to_do(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="--state-dir"):
        load_key(tmp_path / "file/state")


async def test_another_directorys_token_and_an_expired_one_are_refused(tmp_path):
    verifier = serving(tmp_path)
    for token in (mint(tmp_path / "other", USER), mint(tmp_path, USER, ttl=-1)):
        with pytest.raises(Unauthenticated):
            await verifier.verify(token)


async def test_a_configured_issuer_ends_trust_in_the_development_key(trusting, tmp_path):
    (tmp_path / "shared").write_text("s" * 32)
    with pytest.raises(Unauthenticated, match="issuer"):
        await trusting({"key_secret": "shared"}).verify(mint(tmp_path / "state", USER))


async def test_the_development_key_stays_on_loopback_unless_allowed(tmp_path):
    listen = ["127.0.0.1:0", "0.0.0.0:0"]
    with pytest.raises(SetupError, match="allow_dev_key_off_loopback"):
        serving(tmp_path, listen=listen)
    allowed = serving(tmp_path, listen=listen, allow_dev_key_off_loopback=True)
    assert await allowed.verify(mint(tmp_path, USER)) == USER
