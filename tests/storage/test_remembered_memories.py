"""Items outlast a change of their manifest: still governed, reported, swept and erased."""

import asyncio
import json

import pytest

from memwarden import Denied, NotFound
from memwarden.cli.admin import commands
from memwarden.cli.admin.scan import scanner_for
from memwarden.cli.doctor.runner import diagnose
from memwarden.config.config import load_config
from memwarden.core.errors import SetupError
from memwarden.v1 import audit_pb2, audit_pb2_grpc
from tests.support.raw_calls import LEAD, MATE, Raw, card
from tests.support.sidecars import eventually, manifest

HOLD = {
    "rego": {"hold": 'deny contains "held" if input.existing.fields.hold'},
    "policy": {"always": []},
}
HELD = manifest("cases", policies=["hold"])
OTHER = manifest("other")


def backend(kind="sqlite", secret="db"):
    return {"type": kind, "connectionSecretRef": {"name": secret}}


async def erase(served):
    receipt = await served.caller(user="u").erase(user="u")
    return receipt.complete, receipt.erased, sum(each.retained for each in receipt.stores)


async def stranded(served, org="acme"):
    listed = await served.caller(org=org, user="u").list_memories()
    return [(m.name, each.cause, each.item_count) for m in listed for each in m.stranded]


async def doctor(site, **settings):
    notes, file = [], site.configure(**settings)
    await asyncio.to_thread(diagnose, file, {}, site.environ, lambda *note: notes.append(note))
    return [f"{note.outcome} {note.text}" for name, note in notes if name == "items"]


async def seed(site, memory, **settings):
    """Leaves one held item and one other, and no sidecar running."""
    served = await site.start(memories=[memory], **settings)
    caller = served.caller(user="u", memory=memory["metadata"]["name"])
    stored = await caller.store("evidence", fields={"hold": True})
    await caller.store("chatter")
    await served.stop()
    return stored


@pytest.fixture
def file(sqlite_site):
    """A SQLite backend, behind the secret `db`."""
    sqlite_site.environ["MEMWARDEN_SECRET_DB"] = f"sqlite:///{sqlite_site.folder}/backend.db"
    return sqlite_site.folder / "backend.db"


async def test_a_renamed_memory_keeps_its_hold_and_is_shown_to_its_org_alone(site):
    await seed(site, HELD, **HOLD)
    served = await site.start(memories=[manifest("renamed")], **HOLD)
    assert await stranded(served) == [("cases", "name", 2)]
    assert (await served.caller(user="u").get_memory(memory="cases")).phase == "failed"
    assert await stranded(served, org="rival") == []
    with pytest.raises(NotFound):
        await served.caller(org="rival").get_memory(memory="cases")
    [note] = await doctor(site, memories=[manifest("renamed")], **HOLD)
    assert note.startswith("warn default/cases: 2 items stranded by a changed or removed name")
    assert await erase(served) == (False, 1, 1)


async def test_a_remembered_policy_that_is_gone_keeps_every_item(sqlite_site):
    await seed(sqlite_site, HELD, **HOLD)
    served = await sqlite_site.start()
    receipt = await served.caller(user="u").erase(user="u")
    assert not receipt.complete
    assert "hold governs some of the items" in receipt.stores[0].pending
    assert await sqlite_site.count("items") == 2


async def test_the_last_manifest_counts_and_an_emptied_memory_is_forgotten(site):
    await seed(site, HELD, **HOLD)
    await (await site.start(memories=[manifest("cases")])).stop()
    served = await site.start()
    assert await erase(served) == (True, 2, 0)
    assert await stranded(served) == []
    await served.stop()
    assert (await site.count("memories"), await site.count("memory_leases")) == (0, 0)


async def test_the_built_in_memory_keeps_the_hold_of_the_manifest_that_it_replaces(sqlite_site):
    stored = await seed(sqlite_site, manifest("default", policies=["hold"]), **HOLD)
    served = await sqlite_site.start(memories=[OTHER], **HOLD)
    with pytest.raises(Denied):
        await served.caller(user="u").delete(stored.item.id)
    assert await stranded(served) == [("default", "name", 2)]
    assert await erase(served) == (False, 1, 1)


async def test_sidecars_with_different_manifests_honour_each_others(site):
    ours = await site.start(memories=[OTHER], **HOLD)
    (site.folder / "theirs").mkdir()
    (site.folder / "theirs/cases.json").write_text(json.dumps(HELD))
    theirs = await site.start(paths={"memories": ["theirs"]}, **HOLD)
    await theirs.caller(user="u").store("evidence", fields={"hold": True}, memory="cases")
    assert await erase(ours) == (False, 0, 1)
    assert await stranded(ours) == []
    await theirs.stop()
    await eventually(lambda: stranded(ours))


async def test_items_of_a_memory_that_nobody_remembered_are_reported_and_erased(site):
    await seed(site, manifest("old"))
    await site.query("DELETE FROM memories")
    served = await site.start()
    assert await stranded(served) == [("old", "name", 2)]
    assert await erase(served) == (True, 2, 0)


async def test_a_lost_tier_and_a_changed_type_are_counted_swept_and_erased(placed):
    tiers = ["personal", "execution"]
    served = await placed.start(memories=[manifest("notes", type="working", tiers=tiers)])
    caller = served.caller(user="u", memory="notes")
    await caller.store("mine", tier="personal")
    await caller.store("for the run", execution_id="r")
    await caller.store("brief", execution_id="r", ttl=3600)
    await served.stop()
    changed = [manifest("notes", type="blackboard", tiers=["personal"])]
    served = await placed.start(memories=changed)
    assert await stranded(served) == [("notes", "tier", 2), ("notes", "type", 1)]
    assert len(await doctor(placed, memories=changed)) == 2
    placed.advance(7200)
    await served.sweep()
    assert await erase(served) == (True, 2, 0)


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "redis"])
async def test_a_former_backend_is_reached_after_a_restart(sqlite_site, file, kind, request):
    site = sqlite_site
    if kind != "sqlite":
        server = request.getfixturevalue(kind)
        url = server.url() if kind == "redis" else server.create_database()
        site.environ["MEMWARDEN_SECRET_DB"] = url
    await seed(site, manifest("cases", backend=backend(kind), policies=["hold"]), **HOLD)
    assert site.environ["MEMWARDEN_SECRET_DB"].lower().encode() not in site.dump()
    served = await site.start(memories=[manifest("cases")], **HOLD)
    await served.caller(user="u").store("new", fields={"hold": True}, memory="cases")
    assert await stranded(served) == [("cases", "backend", 2)]
    assert await erase(served) == (False, 2, 1)


async def test_a_former_backend_out_of_reach_is_pending_until_it_is_forgotten(sqlite_site, file):
    site = sqlite_site
    await seed(site, manifest("cases", backend=backend(), orgs=["acme"]))
    file.rename(file.with_suffix(".away"))
    served = await site.start()
    assert await erase(served) == (False, 0, 0)
    assert await stranded(served) == [("cases", "name", None)]
    assert await stranded(served, org="rival") == []
    assert (await served.caller(org="rival", user="u").erase(user="u")).complete
    assert "forget-backend sqlite:db" in (await doctor(site))[-1]
    assert not file.exists()

    config, asked = load_config(site.configure(), {}, {}), []
    with pytest.raises(SetupError, match="those are sqlite:db"):
        await commands.forget_backend(config, "sqlite:typo", asked.append)
    await commands.forget_backend(config, "sqlite:db", asked.append)
    assert asked == [["default/cases"]]
    assert await erase(served) == (True, 0, 0)


async def test_a_renamed_secret_is_the_same_backend_and_a_repointed_one_is_not(sqlite_site, file):
    site = sqlite_site
    await seed(site, manifest("cases", backend=backend()))
    site.environ = {"MEMWARDEN_SECRET_NEW": f"sqlite:///{file}"}
    memories = [manifest("cases", backend=backend(secret="new"))]
    served = await site.start(memories=memories)
    assert await stranded(served) == []
    await served.stop()
    site.environ["MEMWARDEN_SECRET_NEW"] += ".empty"
    served = await site.start(memories=memories)
    assert await stranded(served) == [("cases", "backend", None)]
    assert await erase(served) == (False, 0, 0)


async def test_a_database_that_a_secret_left_empty_is_forgotten(sqlite_site, file):
    site, memories = sqlite_site, [manifest("cases", backend=backend())]
    served = await site.start(memories=memories)
    sql = "SELECT database_id FROM memories WHERE backend_secret = 'db'"
    [mistaken] = await site.query(sql)
    site.environ["MEMWARDEN_SECRET_DB"] += ".meant"

    async def forgotten():
        return mistaken not in await site.query(sql)

    await eventually(forgotten)
    assert await erase(served) == (True, 0, 0)


@pytest.mark.parametrize("remembered", [True, False])
async def test_a_shared_card_without_a_manifest_is_rewritten_encrypted(sqlite_site, remembered):
    site = sqlite_site
    served = await site.start(memories=[manifest("cases", privacy={"encryption": "required"})])
    people = (Raw(served, each, memory="cases") for each in (MATE | {"user": "u"}, MATE, LEAD))
    *authors, lead = people
    into = ""
    for author, step in zip(authors, ("Feed the wombat", "Page the numbat"), strict=True):
        shared = await author.publish(await author.store(card=card(step)))
        into = (await lead.promote(shared.item, merge_into=into)).item.id
    await served.stop()
    if not remembered:
        await site.query("DELETE FROM memories")
    served = await site.start()
    assert (await served.caller(user="u").erase(user="u", include_authored=True)).complete
    assert b"numbat" not in site.dump()
    await served.stop()
    served = await site.start(memories=[manifest("cases", privacy={"encryption": "required"})])
    left = (await served.caller(user="v").get(into, memory="cases")).item.content
    assert ("wombat" in left, "numbat" in left) == (False, True)


async def test_an_emptied_former_backends_audit_records_are_still_read(sqlite_site, file):
    site = sqlite_site
    stored = await seed(site, manifest("cases", backend=backend()))
    served = await site.start()
    assert await erase(served) == (True, 2, 0)
    await served.stop()

    async def listed():
        served = await site.start()
        stub = audit_pb2_grpc.AuditServiceStub(served.channel)
        metadata = served.metadata(user="a", roles=["auditor"])
        reply = await stub.ListAuditRecords(audit_pb2.ListAuditRecordsRequest(), metadata=metadata)
        assert (await erase(served))[0]
        await served.stop()
        return stored.decision.id in [each.decision_id for each in reply.records], len(reply.gaps)

    assert await listed() == (True, 0)
    del site.environ["MEMWARDEN_SECRET_DB"]
    assert await listed() == (False, 1)


async def test_a_scan_reaches_a_former_backend_and_remembers_nothing(
    sqlite_site, file, monkeypatch
):
    site = sqlite_site
    monkeypatch.setenv("MEMWARDEN_SECRET_DB", f"sqlite:///{file}")
    await seed(site, manifest("cases", backend=backend(), privacy={"encryption": "required"}))
    before = await site.query("SELECT * FROM memories")
    rules = {"rego": {"quiet": 'deny contains "no" if input.item.content == "chatter"'}}
    config = load_config(site.configure(memories=[OTHER], policy={"always": []}, **rules), {}, {})
    async with scanner_for(config, "quiet", [], applying=True) as scanner:
        done = await scanner.apply(await scanner.survey([], lambda *_: None), lambda *_: None)
    assert [(each.memory, each.outcome) for each in done.violations] == [
        ("default/cases", "deleted")
    ]
    assert await site.query("SELECT * FROM memories") == before
