"""The compose file, as Compose reads it. No engine runs it: its programs are started by hand."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import pytest

from memwarden import AsyncClient
from memwarden.config.config import load_config
from tests.support import processes
from tests.support.programs import program, system_program
from tests.support.sidecars import eventually

FILE = Path(__file__).parents[2] / "deploy/compose.yaml"
SECRETS = {"MASTER_KEY": "k" * 64, "OPA_TOKEN": "for-the-sidecar", "POSTGRES_PASSWORD": "p@ss/#1"}


def compose_config(variables):
    command = [system_program("docker-compose"), "--env-file", os.devnull, "--file", FILE]
    return subprocess.run(
        [*command, "config", "--format=json"], env=variables, capture_output=True, text=True
    )


def model(**variables):
    done = compose_config(SECRETS | variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def mounted(service, target):
    [source] = [each["source"] for each in service["volumes"] if each["target"] == target]
    return source


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(missing):
    done = compose_config(SECRETS | {missing: ""})
    assert done.returncode != 0
    assert missing in done.stderr


def test_agents_reach_only_the_sidecar_and_its_configuration_names_the_rest():
    project = model()
    sidecar, postgres, opa = (project["services"][n] for n in ("memwarden", "postgres", "opa"))
    assert project["networks"]["private"]["internal"]
    for hidden in (postgres, opa):
        assert (list(hidden["networks"]), hidden.get("ports")) == (["private"], None)
    assert [port["host_ip"] for port in sidecar["ports"]] == ["127.0.0.1"]
    assert (Path(sidecar["build"]["context"]) / "Dockerfile").exists()

    variables = sidecar["environment"]
    config = load_config(Path(mounted(sidecar, variables["MEMWARDEN_CONFIG"])), {}, variables)
    database = urlsplit(config.database)
    assert (database.hostname, database.path[1:], variables["PGPASSWORD"]) == (
        "postgres",
        postgres["environment"]["POSTGRES_DB"],
        postgres["environment"]["POSTGRES_PASSWORD"],
    )
    assert config.policy.opa_url == "http://opa:8181"
    assert "--addr=0.0.0.0:8181" in opa["command"]


@contextlib.asynccontextmanager
async def opa_of(service):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    *flags, policy = (word.replace("0.0.0.0:8181", address) for word in service["command"])
    process = await asyncio.create_subprocess_exec(
        program("opa"), *flags, mounted(service, policy), env=service["environment"]
    )
    try:
        yield f"http://{address}"
    finally:
        process.kill()
        await process.wait()


async def test_its_sidecar_works_with_its_opa_which_obeys_nobody_else(postgres, tmp_path):
    database = urlsplit(postgres.create_database())
    services = model(POSTGRES_PASSWORD=database.password)["services"]
    async with opa_of(services["opa"]) as url, aiohttp.ClientSession() as http:

        async def upload(token):
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with http.put(f"{url}/v1/policies/x", data="package x", headers=headers) as r:
                    return r.status

        assert await eventually(lambda: upload(None)) == 401
        assert await upload("a-guess") == 401
        assert await upload(SECRETS["OPA_TOKEN"]) == 200

        variables = dict(services["memwarden"]["environment"])
        variables["MEMWARDEN_CONFIG"] = mounted(
            services["memwarden"], variables["MEMWARDEN_CONFIG"]
        )
        variables |= {
            "MEMWARDEN_LISTEN": "127.0.0.1:0",
            "MEMWARDEN_STATE_DIR": str(tmp_path / "state"),
            "MEMWARDEN_DATABASE": f"postgresql://postgres@127.0.0.1:{database.port}{database.path}",
            "MEMWARDEN_POLICY_OPA_URL": url,
        }
        async with processes.serving(tmp_path / "log", **variables) as (_, [address]):
            minted = await processes.run("token", "--org=acme", "--user=ann", **variables)
            async with AsyncClient(address, token=minted.stdout.strip()) as memory:
                await memory.store("The release is on Thursday")
                [hit] = await memory.search("when do we ship?")
    assert hit.item.content == "The release is on Thursday"
