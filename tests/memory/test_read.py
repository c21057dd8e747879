import pytest

from memwarden import Conflict, Draft, Field, InvalidArgument, NotFound

ADMIN = {"user": "u", "teams": ["a", "b"], "roles": ["org-admin"]}


async def test_get_by_key_takes_the_narrowest_tier(served):
    caller = served.caller(**ADMIN)
    await caller.store("org", key="k", tier="org")
    for team in "ab":
        await caller.store(team, key="k", tier="team", owner=team)
    await caller.store("personal", key="k")
    assert (await caller.get(key="k")).item.content == "personal"
    assert (await caller.get(key="k", tier="org")).item.content == "org"
    assert (await caller.get(key="k", owner="a")).item.content == "a"
    assert len((await caller.list()).items) == 4
    await caller.delete(key="k")
    with pytest.raises(InvalidArgument, match="owner"):
        await caller.get(key="k")
    assert (await caller.get(key="k", owner="b")).item.content == "b"


async def test_neighbours_share_the_scope_and_the_session(served):
    caller = served.caller(**ADMIN)
    turns = []
    for number in range(6):
        turns.append((await caller.store(f"turn {number}", session_id="s")).item)
        await caller.store(f"other session {number}", session_id="t")
        await caller.store(f"other scope {number}", session_id="s", tier="org")
    found = await caller.get(turns[4].id, neighbors=3)
    assert (list(found.before), list(found.after)) == (turns[1:4], turns[5:])


@pytest.mark.parametrize("oldest_first", [False, True])
async def test_items_of_one_timestamp_each_appear_once(served, oldest_first):
    caller = served.caller(**ADMIN)
    drafts = [Draft(f"item {n}", tier=("personal", "org")[n % 2]) for n in range(250)]
    stored = [each.item for each in (await caller.store_batch(drafts)).stored]
    assert len({item.create_time for item in stored}) == 1
    listed = [item async for item in caller.list_all(page_size=17, oldest_first=oldest_first)]
    assert listed == (stored if oldest_first else stored[::-1])


async def test_the_last_page_has_no_token(served):
    caller = served.caller(user="u")
    await caller.store_batch(["a", "b"])
    assert (await caller.list(page_size=2)).next_page_token == ""


async def test_a_page_token_serves_its_own_listing_on_any_sidecar(site):
    first, second = await site.start(), await site.start()
    caller = first.caller(user="u")
    await caller.store_batch(["a", "b"])
    token = (await caller.list(page_size=1)).next_page_token
    assert (await second.caller(user="u").list(page_token=token)).items[0].content == "a"
    for attempt in (
        first.caller(user="other").list(page_token=token),
        caller.list(page_token=token, oldest_first=True),
        caller.list(page_token=token, filter={"a": 1}),
        caller.list(page_token=token[:-3]),
        caller.list(page_token="é"),
    ):
        with pytest.raises(InvalidArgument, match="page_token"):
            await attempt


async def test_large_items_end_a_page_early_and_cut_a_search(served):
    caller = served.caller(user="u")
    zeros = {"zeros": [0] * 16_000}  # far larger as a Struct than as JSON
    for number in range(22):
        await caller.store(f"big {number} " + "é" * 60_000, fields=zeros)
    page = await caller.list(page_size=200)
    assert 0 < len(page.items) < 22
    assert len([item async for item in caller.list_all(page_size=200)]) == 22
    hits = await caller.search("big", limit=22)
    assert hits.truncated
    assert 0 < len(list(hits)) < 22
    assert (await caller.get(page.items[-1].id, neighbors=10)).truncated


async def test_a_filter_is_typed_in_a_list_and_in_both_legs(site, endpoint):
    caller = (await site.start(memory=endpoint.settings())).caller(user="u")
    await caller.store_batch([Draft(f"note {n}", fields={"n": n}) for n in (9, 10, 100, "x")])
    await caller.store("note without")
    over_nine = Field("n") > 9
    assert {item.fields["n"] for item in (await caller.list(filter=over_nine)).items} == {10, 100}
    for mode in ("vector", "keyword"):
        hits = await caller.search("note", mode=mode, filter=over_nine)
        assert {hit.item.fields["n"] for hit in hits} == {10, 100}


async def test_a_filter_reads_attributes(served):
    first = (await served.caller(user="u").store("one", session_id="s")).item
    served.site.advance(10)
    caller = served.caller(user="u", agent="a")
    await caller.store("two", origin="tool_output")
    for wanted, content in (
        (Field("$create_time") > first.create_time, "two"),
        (Field("$update_time") <= first.create_time, "one"),
        ({"$session_id": "s"}, "one"),
        ({"$origin": "ORIGIN_TOOL_OUTPUT"}, "two"),
        (Field("$author_agent") != "a", "one"),
    ):
        assert [item.content for item in (await caller.list(filter=wanted)).items] == [content]


async def test_an_update_keeps_what_is_unset(served):
    caller = served.caller(user="u")
    item = (await caller.store("text", key="k", fields={"a": 1}, ttl=100, origin="external")).item
    changed = (await caller.update(item.id, fields={"b": 2})).item
    assert (changed.content, changed.fields, changed.key) == ("text", {"b": 2}, "k")
    assert (changed.expire_time, changed.origin) == (item.expire_time, "external")
    assert [hit.item for hit in await caller.search("text")] == [changed]
    with pytest.raises(Conflict):
        await caller.update(item.id, content="late", if_version=item.version)
    changed = (await caller.update(item.id, content="words", if_version=changed.version)).item
    assert (changed.fields, changed.create_time) == ({"b": 2}, item.create_time)
    assert (await caller.get(key="k")).item == changed
    assert list(await caller.search("text")) == []


async def test_a_delete_is_seen_at_once_through_another_sidecar(site, endpoint):
    one, other = [(await site.start(memory=endpoint.settings())).caller(user="u") for _ in "12"]
    item = (await one.store("ephemeral")).item
    assert len(list(await other.search("ephemeral"))) == 1
    with pytest.raises(Conflict):
        await one.delete(item.id, if_version=item.version + 1)
    await one.delete(item.id, if_version=item.version)
    assert list(await other.search("ephemeral")) == []
    for attempt in (other.get(item.id), other.delete(item.id), other.get("not-an-id")):
        with pytest.raises(NotFound):
            await attempt
    assert [await site.count(table) for table in ("items", "postings", "vectors")] == [0, 0, 0]
