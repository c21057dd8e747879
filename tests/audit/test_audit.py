import asyncio
import contextlib
import itertools

import pytest

from memwarden import Draft, MemwardenError, NotFound, PermissionDenied, Unavailable
from tests.support.audit import Auditor
from tests.support.processes import serving
from tests.support.sidecars import eventually


async def test_every_decision_has_a_record_with_ids_and_no_text(served):
    caller = served.caller(user="u", agent="a")
    stored = await caller.store("axolotl a@example.com", key="tapir", session_id="s")
    assert stored.decision.id in await served.site.audit()  # with the write, not in a later batch
    item_id = stored.item.id
    decisions = {
        "store": stored.decision,
        "search": (await caller.search("axolotl")).decision,
        "get": (await caller.get(key="tapir")).decision,
        "list": (await caller.list()).decision,
        "update": (await caller.update(item_id, content="axolotl")).decision,
        "delete": await caller.delete(item_id),
    }
    audit = await served.audit()
    assert len(audit) == len(decisions)
    for operation, decision in decisions.items():
        record = audit[decision.id]
        assert (record["operation"], record["items"]) == (operation, [item_id])
        assert (record["verdict"], record["memory"]) == (decision.verdict, "default/default")
        assert (record["principal"]["user"], record["principal"]["agent"]) == ("u", "a")
        assert record["policy_revision"] == decision.policy_revision != ""
    assert audit[stored.decision.id]["redactions"] == {"EMAIL_ADDRESS": 1}
    assert not [word for word in ("axolotl", "tapir", "example") if word in repr(audit)]


async def test_refusals_have_records_too(served):
    caller = served.caller(user="u")
    with pytest.raises(PermissionDenied):
        await caller.store("x", tier="org")
    with pytest.raises(NotFound):
        await caller.get(key="absent")
    await caller.store_batch(["fine", Draft("x", tier="team")])
    errors = sorted(record["error"] for record in (await served.audit()).values())
    assert errors == ["", "NOT_FOUND", "OUT_OF_REACH", "OUT_OF_REACH"]


async def test_nothing_is_served_while_audit_cannot_be_written(site):
    served = await site.start(audit={"flush_interval": "1h", "max_backlog": 3})
    caller = served.caller(user="u")
    await caller.store("kept")
    await site.query("ALTER TABLE audit RENAME TO elsewhere")
    with pytest.raises(Unavailable):
        await caller.store("lost")
    served_reads = []
    with pytest.raises(Unavailable, match="audit"):
        for _ in range(4):
            served_reads.append((await caller.list()).decision.id)
    await site.query("ALTER TABLE elsewhere RENAME TO audit")
    assert [item.content for item in (await caller.list()).items] == ["kept"]
    assert served_reads
    assert set(served_reads) <= set(await site.audit())


async def test_shutdown_writes_the_backlog(site):
    served = await site.start(audit={"flush_interval": "1h"})
    decision = (await served.caller(user="u").list()).decision
    assert await site.audit() == {}
    await served.stop()
    assert decision.id in await site.audit()


async def test_a_killed_sidecar_leaves_no_item_without_its_record_and_a_log_that_verifies(site):
    acknowledged, numbers = [], itertools.count()

    async def write(caller):
        with contextlib.suppress(MemwardenError):
            for number in itertools.islice(numbers, 5000):
                acknowledged.append((await caller.store(f"note {number}")).item.id)

    async def under_way():
        return len(acknowledged) > 100

    async with serving(site.folder / "log", "--config", site.configure()) as (process, [address]):
        served = await site.connect(address)
        writers = asyncio.gather(*(write(served.caller(user=f"u{n}")) for n in range(8)))
        await eventually(under_way)
        process.kill()
        await writers
    stored = {str(row[0]) for row in await site.query("SELECT id FROM items")}
    audited = {item for record in (await site.audit()).values() for item in record["items"]}
    assert set(acknowledged) <= stored <= audited
    last, findings = await Auditor(await site.start()).verify()
    assert (findings, last.checked) == (set(), await site.count("audit"))
