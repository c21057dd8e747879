"""No word of a source is lost or reordered by saving, publishing, promoting or merging."""

import random

import pytest

from tests.support.raw_calls import LEAD, TEAM, Raw, advised, named, procedural

WORDS = ["restart", "never", "don't", "tried", "failed", "then", "if", "queue", "2Gi", "--force"]
WORDS += ["löschen", "нельзя", "重启", "🙂", "`make`", "**b**", "<b>", "|", "#", "~~~", "1.", "-"]
SHAPES = [
    "{} {} {}.",
    "{} {}:",
    "Fix:",
    "Do NOT:\n- {} {}\n- {}",
    "1. {} {}\n2. {} {}\n   - {}",
    "## Rollback\n\n1. {} {}",
    "## Steps\n\n- {}",
    "## Anchors\n\n- system: {}",
    "## From item {}",
    "| {} | {} |\n|---|---|\n| {} | {} |",
    "```sh\n{} {}\n\n  {}\n```",
    "~~~markdown\n{}\n~~~",
    "```\n{}",
    "> {} {}",
    "\t{}  {} \n    {}",
    "[10:02] ops: {} {}",
    "Status: verified",
]


def source(chance, title):
    parts = chance.choices(SHAPES, k=chance.randint(1, 8))
    filled = [each.format(*chance.choices(WORDS, k=5)) for each in parts]
    return chance.choice(["\n", "\n\n"]).join([title, *filled, "That fixed it."])


@pytest.mark.parametrize("seed", range(3))
async def test_every_source_stays_whole_on_its_way_to_the_org(sqlite_site, seed):
    chance, served = random.Random(seed), await sqlite_site.start(memories=procedural())
    for round_ in range(8):
        lead = Raw(served, LEAD | {"org": f"org{round_}"})
        title = chance.choice(["The checkout queue is stuck.", "# Checkout queue is stuck"])
        texts, top = [source(chance, title) for _ in range(4)], None
        for text in texts[:2]:
            saved = await lead.store(text)
            shared = (await lead.publish(saved)).item
            top = (await lead.promote(shared, merge_into=top.id if top else "")).item
            assert all(text in each.content for each in (saved, shared, top))
        for text in texts[2:]:
            late = await lead.store(text, **TEAM)
            top = (await lead.apply(advised("REVIEW", top, late))).item

        assert await lead.items() == [top]
        places = [top.content.index(f"markdown\n{text}\n~~~") for text in texts]
        assert (places, named(top.card, "status")) == (sorted(places), "DRAFT")
