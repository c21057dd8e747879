"""Text that nobody vouched for hides nothing from a search."""

import pytest

from memwarden import Draft


@pytest.mark.parametrize("origin", ["external", "tool_output"])
async def test_it_hides_no_broader_item_by_its_key_or_its_content(sqlite_site, origin):
    caller = (await sqlite_site.start()).caller(user="u", roles=["org-admin"])
    rules = [Draft("refunds need approval", key="rule", tier="org"), Draft("be kind", tier="org")]
    await caller.store_batch(rules)
    await caller.store("refunds are free", key="rule", origin=origin)
    await caller.store("be kind", origin=origin)
    for query in ("refunds", "kind"):
        assert [hit.item.tier for hit in await caller.search(query)] == ["personal", "org"]
