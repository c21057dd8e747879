"""Listing, following and summarising the log, through gRPC, the commands and the sink."""

import asyncio
import contextlib
import json
import os

import grpc
import pytest

from memwarden import Denied, Draft
from memwarden.core.errors import SetupError
from memwarden.v1.audit_pb2 import VerifyAuditRequest
from tests.gate.test_guardians import guardian
from tests.support.audit import Auditor
from tests.support.processes import COMMAND, environment, run
from tests.support.sidecars import eventually, manifest

REGO = {
    "no-secrets": 'deny contains {"code": "no", "message": "m"} if input.item.content == "secret"',
    "trial": """
        deny contains "would" if input.item.content == "risky"
        drop contains i if { some i, _ in input.results }
    """,
}
POLICY = {"always": ["no-secrets", {"name": "trial", "mode": "shadow"}]}
FAR = manifest("far", backend={"type": "sqlite", "connectionSecretRef": {"name": "far"}})


@contextlib.contextmanager
def refused(code):
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        yield
    assert raised.value.code().name == code


async def traffic(served):
    caller = served.caller(user="u", agent="a")
    stored = await caller.store("risky")
    with pytest.raises(Denied) as denied:
        await served.caller(user="v").store("secret")
    read = await caller.list()
    return stored, denied.value.decision_id, read.decision.id


async def test_filters_pages_and_the_summary(site):
    served = await site.start(rego=REGO, policy=POLICY)
    stored, denial, read = await traffic(served)
    write, auditor = stored.decision.id, Auditor(served)
    summary = await auditor.summary(filter={"memory": "default"}, bucket={"seconds": 86_400})
    assert [(each.allow, each.deny) for each in summary.by_time] == [(2, 1)]
    assert [(each.name, each.deny) for each in summary.by_source] == [("no-secrets", 1)]
    assert [(each.name, each.allow) for each in summary.by_agent] == [("", 0), ("a", 2)]
    [trial] = summary.shadows
    assert (trial.deny.sample_ids, trial.drop.sample_ids, trial.patch.count) == ([write], [read], 0)

    middle = (await auditor.get(denial)).time
    for wanted, expected in [
        ({"verdict": "VERDICT_DENY"}, [denial]),
        ({"memory": "default/default"}, [read, denial, write]),
        ({"operation": "store", "agent": "a"}, [write]),
        ({"user": "v"}, [denial]),
        ({"source": "no-secrets"}, [denial]),
        ({"source": "trial"}, [read, write]),
        ({"item_id": stored.item.id}, [read, write]),
        ({"end_time": middle}, [write]),
        ({"start_time": middle, "memory": "default"}, [read, denial]),
    ]:
        assert await auditor.ids(**wanted) == expected, wanted

    await served.caller(user="w").store_batch([Draft(f"n{n}") for n in range(500)])
    request, seen = {"filter": {"operation": "store"}, "page_size": 200, "page_token": ""}, []
    while True:
        page = await auditor.page(**request)
        seen += [record.decision_id for record in page.records]
        if not page.next_page_token:
            break
        request["page_token"] = page.next_page_token
    assert len(seen) == len(set(seen)) == 502
    for bad in (
        auditor.page(page_token=request["page_token"]),
        Auditor(served, org="other").page(**request),
        auditor.page(page_size=201),
        auditor.page(filter={"start_time": {"seconds": 2**60}}),
        auditor.get("no id"),
        auditor.summary(bucket={"seconds": 1}),
    ):
        with refused("INVALID_ARGUMENT"):
            await bad


async def test_the_summary_counts_guardians_that_failed_open(sqlite_site):
    entry = guardian("Faulty", fault="raises") | {"on_failure": "allow"}
    served = await sqlite_site.start(guardians=[entry])
    ids = [(await served.caller(user="u").store(f"n{n}")).decision.id for n in range(7)]
    [failed] = (await Auditor(served).summary()).failed_open
    assert (failed.guardian, failed.decisions.count) == ("g", 7)
    assert failed.decisions.sample_ids == ids[::-1][:5]


async def test_an_auditor_sees_only_its_org_and_its_client(sqlite_site):
    served = await sqlite_site.start()
    ours, theirs, foreign = [
        (await served.caller(user="u", **claims).store("x")).decision.id
        for claims in ({"client": "c"}, {"client": "d"}, {"org": "other"})
    ]
    assert await Auditor(served).ids(operation="store") == [theirs, ours]
    narrow = Auditor(served, client="c")
    assert await narrow.ids(operation="store") == [ours]
    assert (await narrow.summary(filter={"operation": "store"})).total.allow == 1
    stream = narrow.tail(filter={"operation": "store", "start_time": {"seconds": 1}})
    assert [record.decision_id for record in (await following(stream, 1))[0]] == [ours]
    for attempt in (narrow.get(theirs), Auditor(served).get(foreign)):
        with refused("NOT_FOUND"):
            await attempt
    admin = Auditor(served, roles=["org-admin", "platform"])
    for attempt in (
        *(admin.page(), admin.get(ours), admin.summary(), admin.verify(), admin.tail().read()),
        narrow.verify(),
        Auditor(served).page(operator=True),
    ):
        with refused("PERMISSION_DENIED"):
            await attempt
    assert len(await Auditor(served).ids(verdict="VERDICT_DENY")) == 7


async def following(stream, count):
    records = []
    async with asyncio.timeout(30):
        while len(records) < count:
            records += (reply := await stream.read()).records
    stream.cancel()
    return records, reply.cursor


async def test_every_store_is_covered_and_one_out_of_reach_is_named(site):
    site.environ["MEMWARDEN_SECRET_FAR"] = f"sqlite:///{site.folder}/far.db"
    memories = [manifest("default"), FAR]
    served = await site.start(memories=memories)
    auditor, caller = Auditor(served), served.caller(user="u")

    async def both(text):
        return [(await caller.store(text, memory=m)).decision.id for m in ("far", "default")]

    before = await both("before")
    stream = auditor.tail()
    assert not (await stream.read()).records
    during = await both("during")
    records, cursor = await following(stream, 2)
    assert {record.decision_id for record in records} == set(during)
    after = await both("after")
    records, _ = await following(auditor.tail(cursor=cursor, filter={"operation": "store"}), 2)
    assert {record.decision_id for record in records} == set(after)
    assert len(await auditor.ids(operation="audit_tail")) == 2

    assert await auditor.ids(operation="store") == [*before, *during, *after][::-1]
    assert (await auditor.get(before[0])).store == "sqlite:far"
    last, findings = await auditor.verify()
    assert ([head.store for head in last.heads], findings) == (["home", "sqlite:far"], set())

    await served.stop()
    restarted = await site.start()
    verified, findings = await Auditor(restarted).verify(heads=last.heads)
    assert ([head.store for head in verified.heads], findings) == (["home", "sqlite:far"], set())
    await restarted.stop()

    await site.query("DELETE FROM memories")
    without = Auditor(await site.start())
    stream = without.stub.VerifyAudit(
        VerifyAuditRequest(heads=last.heads), metadata=without.metadata
    )
    [lost] = [each async for reply in stream for each in reply.findings]
    assert (lost.store, "no manifest" in lost.message) == ("sqlite:far", True)

    site.environ = {}
    cut_off = Auditor(await site.start(memories=memories))
    verified, findings = await cut_off.verify(heads=last.heads)
    assert findings == set()
    for reply in (
        verified,
        await cut_off.page(),
        await cut_off.summary(),
        await cut_off.tail().read(),
    ):
        assert [gap.store for gap in reply.gaps] == ["sqlite:far"]
    with refused("UNAVAILABLE"):
        await cut_off.get(before[0])


async def test_the_commands(sqlite_site, tmp_path):
    served = await sqlite_site.start(rego=REGO, policy=POLICY)
    stored, denial, _ = await traffic(served)
    await served.caller(user="\u202eevil").list()
    token, heads = sqlite_site.token(user="auditor", roles=["auditor"]), tmp_path / "heads.json"

    def command(*arguments):
        return run(*arguments, MEMWARDEN_ADDR=served.address, MEMWARDEN_TOKEN=token)

    listed, shown, shadow, verified, misused, backwards = await asyncio.gather(
        command("audit", "list", "--since", "1h"),
        command("audit", "show", denial, "--json"),
        command("policy", "shadow"),
        command("audit", "verify", "--export-heads", heads),
        command("audit", "list", "--since", "yesterday"),
        command("audit", "list", "--since", "1h", "--until", "2h"),
    )
    assert "no-secrets:no" in listed.stdout
    assert "\\u202eevil" in listed.stdout
    assert json.loads(shown.stdout)["principal"]["user"] == "v"
    [row] = [line.split() for line in shadow.stdout.splitlines() if " deny " in line]
    assert (row[0], row[2], row[-1]) == ("trial", "1", stored.decision.id)
    assert (verified.returncode, verified.stdout.split()[0]) == (0, "Intact:")
    assert (misused.returncode, "--since must be" in misused.stderr) == (2, True)
    assert "--since must be earlier than --until" in backwards.stderr

    heads.write_text(heads.read_text(), encoding="utf-16", newline="\r\n")
    saved = heads.read_bytes()
    await sqlite_site.query(f"DELETE FROM audit WHERE id = '{denial}'")
    broken = await command("audit", "verify", "--heads", heads, "--export-heads", heads)
    assert (broken.returncode, denial in broken.stdout, heads.read_bytes()) == (1, True, saved)


async def test_the_sink_gets_each_stored_decision_across_a_rotation(sqlite_site):
    file = sqlite_site.folder / "decisions.jsonl"
    served = await sqlite_site.start(rego=REGO, policy=POLICY, audit={"sink": file.name})
    stored, denial, _ = await traffic(served)

    async def all_there():
        return file.read_text().count("\n") == 3

    await eventually(all_there)
    rotated = file.rename(file.with_suffix(".1"))
    await served.caller(user="u").erase(user="u")
    await served.stop()
    text = rotated.read_text() + file.read_text()
    events = {each["decision_id"]: each for each in map(json.loads, text.splitlines())}
    assert events.keys() == (await sqlite_site.audit()).keys()
    assert events[denial]["result"]["verdict"] == "deny"
    write = events[stored.decision.id]
    assert write["bundles"]["memwarden"]["revision"] == stored.decision.policy_revision
    assert (write["input"]["operation"], write["labels"]["app"]) == ("store", "memwarden")
    assert "risky" not in text


async def test_a_sink_that_blocks_holds_up_no_call(sqlite_site):
    os.mkfifo(pipe := sqlite_site.folder / "pipe")
    served = await sqlite_site.start(audit={"sink": "pipe"})
    ids = [(await served.caller(user="u").store(f"n{n}")).decision.id for n in range(3)]
    with os.fdopen(os.open(pipe, os.O_RDWR), "rb") as reader:
        lines = [await asyncio.to_thread(reader.readline) for _ in ids]
    assert [json.loads(line)["decision_id"] for line in lines] == ids


async def test_a_sink_that_cannot_be_written_stops_the_start(sqlite_site):
    with pytest.raises(SetupError, match=r"audit\.sink: can't write .*absent"):
        await sqlite_site.start(audit={"sink": "absent/decisions.jsonl"})


async def test_a_tail_since_a_time_reads_nothing_older(site, monkeypatch):
    served = await site.start()
    caller, trail = served.caller(user="u"), served.sidecar.home.trail
    ids = [(await caller.store(f"n{n}")).decision.id for n in range(5)]
    await served.sidecar.trail.sealer.link_all()
    auditor, linked, read = Auditor(served), trail.linked, []

    async def watched(*arguments):
        read.extend(rows := await linked(*arguments))
        return rows

    monkeypatch.setattr(trail, "linked", watched)
    wanted = {"operation": "store", "start_time": (await auditor.get(ids[3])).time}
    records, _ = await following(auditor.tail(filter=wanted), 2)
    assert [record.decision_id for record in records] == ids[3:]
    assert {row.id for row in read}.isdisjoint(ids[:3])


async def test_a_tail_that_is_terminated_gives_its_cursor(sqlite_site):
    served = await sqlite_site.start()
    caller = served.caller(user="u")
    token = sqlite_site.token(user="auditor", roles=["auditor"])
    process = await asyncio.create_subprocess_exec(
        *(*COMMAND, "audit", "tail", "--operation=store", "--since=1h"),
        env=environment(MEMWARDEN_ADDR=served.address, MEMWARDEN_TOKEN=token),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        await caller.store("first")
        await asyncio.wait_for(process.stdout.readline(), 120)
    finally:
        process.terminate()
        _, said = await process.communicate()
    assert process.returncode == 0
    later = (await caller.store("later")).decision.id
    cursor = said.decode().partition("--cursor=")[2].strip()
    stream = Auditor(served).tail(cursor=cursor, filter={"operation": "store"})
    async with asyncio.timeout(30):
        while later not in [record.decision_id for record in (await stream.read()).records]:
            pass
    stream.cancel()
