"""TLS and mTLS between the real clients and a real listener."""

import asyncio
import logging
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from memwarden import AsyncClient, Client, InvalidArgument, Unauthenticated, Unavailable
from memwarden.client.pem import PemFiles
from memwarden.core.errors import SetupError
from memwarden.server import listeners
from tests.support import processes
from tests.support.certificates import PEM, Ca, project
from tests.support.sidecars import manifest
from tests.support.workloads import (
    BILLING,
    BY_PATH,
    NOTES,
    STRANGER,
    SUPPORT,
    agent,
    caller_of,
    seen_as,
)

MAPPED = {"workloads": {"rules": [BY_PATH]}, **NOTES}


async def fails(served, address=None, **arguments):
    with pytest.raises(Unavailable) as failure:
        await seen_as(served, address, **arguments)
    return str(failure.value)


async def test_tcp_has_tls_and_a_socket_stays_plain(site, ca, tmp_path):
    socket = f"unix:{tmp_path}/s"
    served = await site.start(listen=["127.0.0.1:0", socket], tls=ca.issue())
    token, user = site.token(user="u1"), {"org": "acme", "user": "u1"}
    assert await seen_as(served, token=token, ca_file=ca.file) == user
    assert await seen_as(served, socket, token=token, ca_file=ca.file) == user
    assert "If it has TLS, set MEMWARDEN_CA_FILE" in await fails(served, token=token)
    assert "isn't trusted" in await fails(served, token=token, ca_file=Ca(tmp_path).file)


async def test_the_servers_name_is_checked(site, ca):
    served = await site.start(tls=ca.issue(host="memwarden.test"))
    given = {"token": site.token(user="u1"), "ca_file": ca.file}
    assert "MEMWARDEN_SERVER_NAME" in await fails(served, **given)
    assert (await seen_as(served, server_name="memwarden.test", **given))["user"] == "u1"


async def test_a_certificate_alone_identifies_a_mapped_workload(site, ca, tmp_path):
    served = await site.start(tls=ca.server(), **MAPPED)
    assert await seen_as(served, **ca.client(SUPPORT)) == agent("support", SUPPORT)
    below = Ca(tmp_path, parent=ca).issue(BILLING)
    assert await seen_as(served, ca_file=ca.file, **below) == agent("billing", BILLING)
    assert await seen_as(served, **ca.client(STRANGER)) == "UNMAPPED_WORKLOAD"
    assert await seen_as(served, **ca.client(SUPPORT, BILLING)) == "BAD_WORKLOAD_ID"
    assert await seen_as(served, **ca.client(f"{STRANGER}/../x")) == "BAD_WORKLOAD_ID"
    assert await seen_as(served, **ca.client(subject=f"CN={SUPPORT}")) == "NO_TOKEN"
    assert await seen_as(served, token=site.token(user="u1"), **ca.client()) == "UNAUTHENTICATED"
    await fails(served, ca_file=ca.file)
    await fails(served, ca_file=ca.file, **Ca(tmp_path).issue(SUPPORT))


async def test_with_no_rules_a_certificate_only_admits_the_connection(site, ca):
    served = await site.start(tls=ca.server())
    assert await seen_as(served, **ca.client(SUPPORT)) == "NO_TOKEN"
    seen = await seen_as(served, token=site.token(user="u1"), **ca.client(SUPPORT))
    assert seen == {"org": "acme", "user": "u1"}


async def test_an_open_connection_does_not_outlive_its_certificate(site, ca, monkeypatch):
    served = await site.start(tls=ca.server(), **MAPPED)
    async with AsyncClient(served.address, **ca.client(SUPPORT, seconds=3600)) as client:
        await client.list()
        monkeypatch.setattr(listeners, "time", SimpleNamespace(time=lambda: time.time() + 3700))
        with pytest.raises(Unauthenticated, match="certificate has expired"):
            await client.list()


async def test_swapped_files_are_served_on_every_address(site, ca, tmp_path, caplog):
    volume, new = tmp_path / "volume", Ca(tmp_path)
    tls = project(volume, ca.server())
    served = await site.start(listen=["127.0.0.1:0", "127.0.0.1:00"], tls=tls, **MAPPED)
    old_client, new_client = ca.client(SUPPORT), new.client(SUPPORT)

    async def serves(good, bad):
        for address in served.sidecar.addresses:
            assert await seen_as(served, address, **good) == agent("support", SUPPORT)
            await fails(served, address, **bad)
            await fails(served, address, **bad | {"ca_file": good["ca_file"]})

    await serves(old_client, new_client)
    project(volume, new.server() | {"key_file": new.issue()["key_file"]})
    await serves(old_client, new_client)
    assert caplog.text.count("doesn't hold the key of the first certificate") == 1
    (volume / "..data").unlink()
    await serves(old_client, new_client)
    project(volume, new.server())
    await serves(new_client, old_client)


async def test_both_clients_take_up_a_renewed_certificate(site, ca, tmp_path):
    served = await site.start(tls=ca.server(), **MAPPED)
    files = project(tmp_path / "volume", ca.client(SUPPORT))
    with Client(served.address, **files) as blocking:
        async with AsyncClient(served.address, **files) as client:
            for workload in (SUPPORT, BILLING) * 3:
                project(tmp_path / "volume", ca.client(workload))
                for page in (await client.list(), await asyncio.to_thread(blocking.list)):
                    assert (await caller_of(served, page.decision.id))["workload"] == workload
            assert len(client._channels.opened()) == len(blocking._channels.opened()) == 1


async def test_a_watch_stays_open_while_the_certificate_is_renewed(site, ca, tmp_path):
    board = {"memories": [manifest("default", type="blackboard")]}
    served = await site.start(tls=ca.server(), **MAPPED | board)
    files = project(tmp_path / "volume", ca.client(SUPPORT))
    async with AsyncClient(served.address, retries=0, **files) as client:
        await client.store("first", key="a")
        events = client.watch()
        assert (await anext(events)).item.content == "first"
        for _ in range(3):
            project(tmp_path / "volume", ca.client(SUPPORT))
            await client.list()
        await client.store("second", key="b")
        while (event := await anext(events)).item is None:
            pass
        assert event.item.content == "second"
        await events.aclose()


async def test_each_worker_checks_certificates_and_reloads(site, ca, tmp_path):
    volume, new = tmp_path / "volume", Ca(tmp_path)
    config = site.configure(workers=2, tls=project(volume, ca.server()), **MAPPED)

    async def works(files):
        async with AsyncClient(address, retries=0, **files) as client:
            try:
                return (await client.store("a note")).item.author_agent == "support"
            except (Unavailable, Unauthenticated):
                return False

    async with processes.serving(tmp_path / "log", "--config", config) as (process, [address]):
        assert [await works(ca.client(SUPPORT)) for _ in range(4)] == [True] * 4
        assert not await works(ca.client(STRANGER))
        project(volume, new.server())
        stale = ca.issue(SUPPORT) | {"ca_file": new.file}
        assert [await works(new.client(SUPPORT)) for _ in range(4)] == [True] * 4
        assert [await works(stale) for _ in range(4)] == [False] * 4
        process.terminate()
        await process.wait()


async def test_the_command_line_needs_only_variables(site, ca):
    served = await site.start(tls=ca.server(), **MAPPED)
    variables = {f"MEMWARDEN_{name.upper()}": file for name, file in ca.client(SUPPORT).items()}
    variables["MEMWARDEN_ADDR"] = served.address
    done = await processes.run("store", "the queue drains at noon", **variables)
    assert done.returncode == 0, done.stderr
    async with AsyncClient(served.address, **ca.client(SUPPORT)) as client:
        assert [item.content for item in (await client.list()).items] == [
            "the queue drains at noon"
        ]
    done = await processes.run("list", **variables | {"MEMWARDEN_KEY_FILE": ca.file})
    assert done.returncode == 2
    assert "MEMWARDEN_KEY_FILE is unusable" in done.stderr


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"# Émis à Zürich\nBag Attributes\n{text}".rstrip().encode(),
        lambda text: "".join(f"    {line}  \n" for line in text.splitlines()).encode(),
    ],
    ids=["bom-crlf", "utf-16", "comments", "indented"],
)
async def test_files_work_as_people_save_them(site, ca, save):
    tls, client = ca.server(), ca.client(SUPPORT)
    for file in map(Path, {*tls.values(), *client.values()}):
        file.write_bytes(save(file.read_text()))
    served = await site.start(tls=tls, **MAPPED)
    assert await seen_as(served, **client) == agent("support", SUPPORT)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rsa.generate_private_key(65537, 2048),
        lambda: ec.generate_private_key(ec.SECP384R1()),
    ],
    ids=["rsa", "p-384"],
)
async def test_one_file_may_hold_the_key_and_the_certificate(site, ca, make):
    def joined(files):
        key, cert = Path(files.pop("key_file")), Path(files["cert_file"])
        cert.write_bytes(key.read_bytes() + cert.read_bytes())
        return files

    served = await site.start(tls=joined(ca.server(key=make())), **MAPPED)
    seen = await seen_as(served, **joined(ca.client(SUPPORT, key=make())))
    assert seen == agent("support", SUPPORT)


def test_blocks_may_be_run_together_among_others(ca):
    files = ca.client()
    parameters = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----"
    texts = [Path(files[name]).read_text().strip() for name in ("cert_file", "key_file", "ca_file")]
    (file := Path(files["cert_file"])).write_text("".join([parameters, *texts]))
    pem = PemFiles(file, file, None, names=("ca", "cert", "key"), log=logging.getLogger()).current()
    assert len(x509.load_pem_x509_certificates(pem.chain)) == 2
    assert "PRIVATE" not in repr(pem)


def _rewritten(name, change):
    def spoil(ca):
        files = ca.server()
        Path(files[name]).write_bytes(change(Path(files[name]).read_bytes()))
        return files

    return spoil


def _locked(pem):
    lock = serialization.BestAvailableEncryption(b"secret")
    key = serialization.load_pem_private_key(pem, None)
    return key.private_bytes(PEM, serialization.PrivateFormat.TraditionalOpenSSL, lock)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda ca: ca.server() | {"cert_file": "gone"}, "cert_file: can't read .*gone: No such"),
        (lambda ca: ca.server(seconds=-60), "cert_file: .* expired at"),
        (lambda ca: ca.server() | {"key_file": ca.file}, "key_file: .* no -----BEGIN PRIVATE"),
        (lambda ca: ca.server(key=ed25519.Ed25519PrivateKey.generate()), "key_file: .* RSA, P-256"),
        (_rewritten("key_file", _locked), "key_file: .* has a passphrase"),
        (_rewritten("key_file", lambda pem: pem[:40] + pem[90:]), "key_file: .* damaged key"),
        (_rewritten("cert_file", lambda pem: pem + pem[:200]), "cert_file: .* is cut short"),
        (_rewritten("cert_file", lambda pem: pem[:40] + pem[90:]), "cert_file: .* damaged"),
        (_rewritten("client_ca_file", lambda _: b""), "client_ca_file: .* holds no"),
        (_rewritten("client_ca_file", lambda pem: pem[:40] + pem[90:]), "client_ca_file: .* dama"),
    ],
)
async def test_a_bad_file_stops_the_start(site, ca, spoil, problem):
    with pytest.raises(SetupError, match=f"^tls.{problem}"):
        await site.start(tls=spoil(ca))


def test_a_secret_given_as_a_path_is_not_quoted(ca, login):
    files, token = ca.client(), login.token()
    key = Path(files["key_file"]).read_text()
    for wrong, secret in (({"key_file": key}, key[30:60]), ({"token_file": token}, token[-20:])):
        with pytest.raises(InvalidArgument, match="can't read it as a path") as failure:
            Client("127.0.0.1:1", **files | wrong)
        assert secret not in str(failure.value)
