"""What a store deletes unasked: no more than it must, in small steps, and always audited."""

import json

from memwarden import Draft
from tests.support.audit import Auditor
from tests.support.sidecars import manifest


async def deletions(site):
    rows = await site.query("SELECT org, details FROM audit")
    found = [(org, json.loads(details)) for org, details in rows]
    return sorted(
        (org, each["operation"], item)
        for org, each in found
        if each["operation"] in ("expire", "evict")
        for item in each["items"]
    )


async def test_every_expiry_and_eviction_has_a_sealed_record_in_its_org_and_the_sink(placed):
    memories = [manifest("default", type="episodic", retention={"maxItems": 2})]
    served = await placed.start(memories=memories, audit={"sink": "sink.jsonl"})
    ours, theirs = served.caller(user="u"), served.caller(org="other", user="u")
    keyed = (await ours.store("zebrafish", key="quagga", ttl=60)).item
    crowded = (await ours.store("zebrafish", ttl=60)).item
    swept = (await theirs.store("zebrafish", ttl=60)).item
    placed.advance(61)
    oldest = (await ours.store("takes the key", key="quagga")).item
    second = (await ours.store("takes the room")).item
    evicting = [(await ours.store(f"evicts {n}")).decision.id for n in range(2)]
    await served.sweep()

    assert await deletions(placed) == sorted(
        [
            ("acme", "expire", keyed.id),
            ("acme", "expire", crowded.id),
            ("acme", "evict", oldest.id),
            ("acme", "evict", second.id),
            ("other", "expire", swept.id),
        ]
    )
    records = await placed.audit()
    causes = {r["caused_by"]: r["evicted"] for r in records.values() if "evicted" in r}
    assert causes == {evicting[0]: [oldest.id], evicting[1]: [second.id]}
    assert not [word for word in ("zebrafish", "quagga") if word in json.dumps(records)]
    assert await Auditor(served).findings() == set()
    assert await Auditor(served, org="other").findings() == set()
    await served.stop()
    lines = (placed.folder / "sink.jsonl").read_text().splitlines()
    assert set(records) <= {json.loads(line)["decision_id"] for line in lines}


async def test_after_max_items_is_lowered_a_write_evicts_no_more_than_it_adds(placed):
    def holding(most):
        return [manifest("default", type="episodic", retention={"maxItems": most})]

    served = await placed.start(memories=holding(10))
    for number in range(5):
        await served.caller(user="u").store(f"old {number}")
    await served.stop()
    caller = (await placed.start(memories=holding(1))).caller(user="u")
    await caller.store("new")
    await caller.store_batch([Draft("a"), Draft("b")])
    left = {item.content async for item in caller.list_all()}
    assert left == {"old 3", "old 4", "new", "a", "b"}
