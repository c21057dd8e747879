"""The configured vocabulary reaches saved cards."""

from tests.support.raw_calls import MEMBER, Raw, procedural


async def test_a_saved_card_is_anchored_by_the_configured_synonyms(sqlite_site):
    vocabulary = {"systems": {"ledger": ["books"]}, "environments": {"production": "live"}}
    served = await sqlite_site.start(memories=procedural(), cards={"vocabulary": vocabulary})
    item = await Raw(served, MEMBER).store("Restart books on live\n1. Drain it\n2. Start it again")
    assert "- system: ledger" in item.content
    assert "- environment: production" in item.content
