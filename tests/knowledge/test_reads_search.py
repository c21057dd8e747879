"""Which sections a search finds, and where it says that they stand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memwarden.knowledge.index import Outline, sections
from tests.support.file_readers import COPY, STAFF, Reader, readers, skill, tier_of

MODES = ("MODE_KEYWORD", "MODE_VECTOR", "MODE_HYBRID")
GUIDE = """# Café guide

Opening words.

## Refunds
Refunds take nine days.

```sh
# not a heading
```

Shipping
--------
Parcels leave at noon.
"""


@pytest.fixture
async def embedding(site, endpoint):
    return await site.start(memory=endpoint.settings())


async def test_each_leg_gives_the_path_the_tier_the_headings_and_the_lines(embedding):
    copy, staff = readers(embedding, COPY, STAFF)
    await staff.write("org", {"docs/guide.md": GUIDE})
    await staff.write("org", {"other.md": "Nothing of note."})
    for mode in MODES:
        for query, heading, lines in (
            ("refunds take nine days.", "Refunds", (5, 10)),
            ("parcels leave at noon.", "Shipping", (12, 14)),
        ):
            hit = (await copy.hits(query, mode=mode))[0]
            assert (hit.path, tier_of(hit)) == ("docs/guide.md", "org")
            assert (hit.headings, (hit.start_line, hit.end_line)) == (
                ["Café guide", heading],
                lines,
            )
            assert hit.content.split("\n") == GUIDE.split("\n")[lines[0] - 1 : lines[1]]

    await staff.write("org", {"docs/guide.md": "A new first line.\n\n" + GUIDE})
    assert (await copy.hits("parcels leave at noon."))[0].start_line == 14


async def test_shadowed_deleted_and_replaced_text_and_always_files_are_never_found(embedding):
    copy, staff = readers(embedding, COPY, STAFF)
    names = ("shadowed", "deleted", "replaced", "always/rule")
    await staff.write("org", {f"{name}.md": f"beacon {name}" for name in names})
    await staff.write("org", {"deleted.md": None, "replaced.md": "new words"})
    await copy.write("client", {"shadowed.md": "narrow words"})
    for mode in MODES:
        for tiers in ([], ["TIER_ORG"]):
            hits = await copy.hits("beacon", mode=mode, tiers=tiers)
            assert {hit.content for hit in hits} <= {"new words", "narrow words"}
        assert "beacon shadowed" in [hit.content for hit in await staff.hits("beacon", mode=mode)]


async def test_many_shadowed_matches_do_not_crowd_out_one_that_stands(sqlite_site):
    copy, staff = readers(await sqlite_site.start(), COPY, STAFF)
    hidden = {f"{n}.md": f"beacon beacon {n}" for n in range(80)}
    await staff.write("org", hidden | {"kept.md": "A beacon among many other words here."})
    await copy.write("client", dict.fromkeys(hidden, "Narrow."))
    assert [hit.path for hit in await copy.hits("beacon")] == ["kept.md"]


async def test_a_fact_at_the_end_of_a_large_file_is_found(embedding):
    copy, fact = Reader(embedding, COPY), "the vault opens with a zither"
    await copy.write("client", {"big.md": "filler words go on\n" * 20_000 + f"\n# End\n{fact}\n"})
    for mode in MODES:
        hit = (await copy.hits(fact, mode=mode))[0]
        assert (hit.start_line, hit.end_line) == (20_002, 20_003)
    for name, filler in (("flat", "more and more\n"), ("wide", "more and more ")):
        await copy.write("client", {f"{name}.md": filler * 20_000 + f"oboe{name}"})
        [hit] = await copy.hits(f"oboe{name}", mode="MODE_KEYWORD")
        assert hit.content.endswith(f"oboe{name}")
        assert hit.end_line == filler.count("\n") * 20_000 + 1


async def test_a_reply_that_would_be_too_large_says_that_it_was_cut(sqlite_site):
    copy = Reader(await sqlite_site.start(), COPY)
    await copy.write("client", {f"{n}.md": f"beacon {n}" + " " * 900_000 + "." for n in "abcde"})
    reply = await copy.call("SearchFiles", query="beacon")
    assert (len(reply.hits), reply.truncated) == (3, True)
    assert not (await copy.call("SearchFiles", query="beacon", limit=2)).truncated


async def test_markdown_reads_alike_however_it_was_saved(sqlite_site):
    served = await sqlite_site.start()
    files = {"a.md": GUIDE, "always/a.md": GUIDE, "skills/pay/SKILL.md": skill("pay", "Café.")}
    for number, (encoding, ending) in enumerate(
        [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n")]
    ):
        copy = Reader(served, COPY | {"client": f"c{number}"})
        saved = {path: text.replace("\n", ending).encode(encoding) for path, text in files.items()}
        await copy.write("client", saved)
        file, turn, [hit] = await copy.read("a.md"), await copy.turn(), await copy.hits("parcels")
        assert (file.content, file.size) == (GUIDE, len(GUIDE.encode()))
        assert (turn.documents[0].content, turn.skills[0].description) == (GUIDE, "Café.")
        assert (hit.headings, hit.start_line) == (["Café guide", "Shipping"], 12)


def test_a_section_is_not_mistaken_for_a_quotation_of_it():
    text = "# How\n```\n## Fee\nTen.\n```\n## Fee\nTen.\n"
    assert Outline(text).lines_of(("How", "Fee"), "## Fee\nTen.") == (6, 7)


@given(st.lists(st.sampled_from(["# A", "## B", "text", "", "```", "---", "===", "x" * 3000])))
def test_sections_hold_every_line_that_is_not_blank_once_and_say_where(lines):
    found = sections("\n".join(lines))
    placed = [pair for s in found for pair in enumerate(s.text.split("\n"), s.line) if pair[1]]
    assert placed == [pair for pair in enumerate(lines, 1) if pair[1]]
