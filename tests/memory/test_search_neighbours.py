import pytest

from memwarden import Draft

TURNS = ["kiln one two three", "kiln glaze", "kiln one", "kiln one two"]
HIDE = "drop contains i if { some i, r in input.results; r.fields.hidden }"


async def scores(caller):
    hits = await caller.search("kiln glaze")
    assert [hit.score for hit in hits] == sorted((hit.score for hit in hits), reverse=True)
    return {hit.item.content: hit.score for hit in hits}


async def test_a_hit_gains_a_quarter_of_its_better_neighbour_in_the_session(sqlite_site):
    served = await sqlite_site.start()
    loose, talking = served.caller(user="a"), served.caller(user="b")
    await loose.store_batch(TURNS)
    await talking.store_batch(TURNS, session_id="s")
    plain = await scores(loose)
    first, best, third, last = (plain[turn] for turn in TURNS)
    expected = [first + best / 4, best + third / 4, third + best / 4, last + third / 4]
    assert await scores(talking) == pytest.approx(dict(zip(TURNS, expected, strict=True)))


async def test_other_sessions_and_scopes_hold_no_neighbours(sqlite_site):
    caller = (await sqlite_site.start()).caller(user="u", teams=["t"])
    await caller.store("kiln glaze", session_id="s")
    await caller.store("kiln one", session_id="other")
    await caller.store("kiln one two", session_id="s", tier="team")
    assert await scores(caller) == pytest.approx(
        {"kiln glaze": 1.2 * 1.5 / 6, "kiln one": 1.2 * 1.5 / 7, "kiln one two": 1.5 / 8}
    )


async def test_a_dropped_item_neither_lifts_nor_parts_its_neighbours(sqlite_site):
    served = await sqlite_site.start(rego={"p": HIDE}, policy={"timeout": "20s"})
    with_it, without = served.caller(user="a"), served.caller(user="b")
    drafts = [Draft(turn, fields={"hidden": turn == "kiln glaze"}) for turn in TURNS]
    await with_it.store_batch(drafts, session_id="s")
    await without.store_batch([drafts[0], *drafts[2:]], session_id="s")
    assert await scores(with_it) == await scores(without)
