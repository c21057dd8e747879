"""Writes a release's databases. In its checkout: python -m tests.releases.write FOLDER"""

import asyncio
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tests.conftest  # noqa: F401 - for the programs on its PATH
from memwarden import Card, ToolCall
from tests.releases.contents import (
    ADMIN,
    COPY,
    MATE,
    NAMESPACES,
    RUN,
    WRITER,
    everything,
    start,
)
from tests.support.embedding_endpoint import embedding_endpoint
from tests.support.index_service import service_of
from tests.support.indexed import DIMENSIONS
from tests.support.postgres import Postgres
from tests.support.programs import program
from tests.support.sidecars import Site, manifest

DECADES = 90 * 365 * 86400
FIELDS = {"level": 3, "tags": ["a", "ü"], "nested": {"when": "2026-01-02T03:04:05Z"}, "none": None}
SKILL = "---\nname: refund\ndescription: Refunds an order.\n---\n# Refund\nAsk for the receipt.\n"


def card(step):
    anchors = {"system": ["kubernetes"], "operation": ["restart"], "environment": ["production"]}
    steps = ["Raise the memory limit of checkout", "Restart the checkout deployment", step]
    return Card("Checkout pods are OOMKilled", steps, key="checkout-oom", anchors=anchors)


async def write_items(writer, mate, admin, copy):
    await writer.store("Prefers oolong tea", key="drink", tier="personal", fields=FIELDS)
    await writer.store("Mail ana@example.com in Zürich", tier="personal", ttl=DECADES)
    await writer.store("Imported row", tier="personal", import_id="row-1", session_id="s1")
    await writer.store("A page that was read", tier="personal", origin="external")
    await writer.store("Long gone", tier="personal", ttl=0.001)
    for tier in ("execution", "instance", "client", "worker"):
        await copy.store(f"A note in the {tier} tier", tier=tier, **RUN)
    for tier in ("org", "system"):
        await admin.store(f"A standard of the {tier} tier", key="standard", tier=tier)
    edited = await writer.store("Deploys freze on Fridays", tier="team")
    await admin.update(edited.item.id, "Deploys freeze on Fridays")
    published = await writer.publish((await writer.store("Pagr", tier="personal")).item.id)
    await admin.update(published.item.id, "The pager rotates on Mondays")

    ran = [ToolCall("bash", "kubectl get pods", "Running", succeeded=True)]
    for author, step in ((writer, "Watch the pods"), (mate, "Tell the payments team")):
        saved = await author.store(card=card(step), evidence=ran, memory="fixes")
        shared = await author.publish(saved.item.id, memory="fixes")
        await admin.promote(shared.item.id, memory="fixes")

    await writer.store("Wrote to bo@example.com about the invoice", memory="events")
    await writer.store("Taken by the writer", key="lock", memory="board")
    await mate.store("Taken by the mate", key="lock", memory="board")
    await mate.delete((await mate.store("Withdrawn", memory="board")).item.id, memory="board")
    await writer.store("Found through the index", memory="indexed")


async def write_files(admin, copy):
    files = {
        "always/tone.md": "Answer in two sentences.\n",
        "skills/refund/SKILL.md": SKILL,
        "skills/refund/run.ps1": "Write-Host 'Grüße'\r\n".encode("utf-16"),
        "skills/refund/logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff\xfe",
        "leak.md": "To be purged\n",
        "old.md": "To be deleted\n",
    }
    await admin.write_files(files, tier="org", message="Start", executable="skills/refund/run.ps1")
    await admin.purge_path("leak.md", tier="org")
    await admin.delete_file("old.md", tier="org")
    await admin.write_files({"shipping.md": "# Shipping\nParcels leave daily.\n"}, tier="org")
    await copy.write_files({"notes.md": "Globex pays late.\n"}, tier="client")


async def fill(site, endpoint, index):
    seen = {}
    for namespace in NAMESPACES:
        served = await start(site, endpoint, index, namespace)
        writer, mate, admin, copy = (served.caller(**each) for each in (WRITER, MATE, ADMIN, COPY))
        await write_items(writer, mate, admin, copy)
        await write_files(admin, copy)
        seen[namespace] = await everything(served)
        await served.stop()
    # A broken manifest leaves an erasure unfinished.
    served = await start(site, endpoint, index, "default", manifest("broken", type="none"))
    assert not (await served.caller(**ADMIN).erase(user="leaver")).complete
    await served.stop()
    return seen


async def main(folder):
    with Postgres(durable=False) as postgres:
        for name, url in {"sqlite": None, "postgres": postgres.create_database()}.items():
            with (
                tempfile.TemporaryDirectory() as scratch,
                service_of("qdrant", DIMENSIONS) as index,
            ):
                site = Site(Path(scratch), url)
                async with embedding_endpoint() as endpoint:
                    seen = await fill(site, endpoint, index)
                await site.close()
                save(folder, name, site, seen)


def save(folder, name, site, seen):
    if site.database:
        command = [program("pg_dump"), "--no-owner", site.database]
        data, file = subprocess.run(command, capture_output=True, check=True).stdout, "postgres.sql"
    else:
        data, file = (site.state / "memory.db").read_bytes(), "sqlite.db"
    (folder / f"{file}.gz").write_bytes(gzip.compress(data, mtime=0))
    (folder / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(seen).encode(), mtime=0))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
