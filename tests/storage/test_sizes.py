"""Every store can say how large a Memory is, for a resource's status."""

from dataclasses import replace

from tests.support.records import MEMORY, Driver


async def test_a_size_spans_orgs_and_scopes_but_not_memories(store, driver):
    rival, other = Driver(store, org="rival"), Driver(store, memory=replace(MEMORY, name="other"))
    stored = await driver.put([driver.item(), driver.item(), driver.item(scope=driver.org)])
    await rival.put([rival.item()])
    await other.put([other.item()])
    await driver.remove(stored[:1])
    asked = [MEMORY.id, "default/empty", "default/other"]
    assert await store.upkeep.sizes(asked) == dict(zip(asked, [3, 0, 1], strict=True))
