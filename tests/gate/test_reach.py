"""Reach as a whole matrix. A cell that isn't listed is a refusal."""

import pytest

from memwarden import Draft, FailedPrecondition, Field, InvalidArgument, NotFound, PermissionDenied
from tests.support.sidecars import EVERY_TIER, manifest

# Who writes the one item of each tier, and its owner.
SEEDS = {
    "execution": ({"user": "u", "agent": "a"}, ""),
    "instance": ({"agent": "a", "instance": "i"}, ""),
    "personal": ({"user": "u"}, ""),
    "client": ({"agent": "a", "client": "c"}, "c"),
    "worker": ({"agent": "a"}, "a"),
    "team": ({"user": "u", "teams": ["t"]}, "t"),
    "org": ({"user": "boss", "roles": ["org-admin"]}, ""),
    "system": ({"org": "ops", "agent": "p", "roles": ["platform"]}, ""),
}

# r reads that item, a adds another to its scope, c changes or deletes it. All read system.
MATRIX = {
    "the user": ({"user": "u", "teams": ["t"]}, "personal:rac team:rac org:r"),
    "their agent": (
        {"user": "u", "agent": "a", "instance": "i", "teams": ["t"]},
        "execution:rac instance:rac personal:rac worker:rac team:r org:r",
    ),
    "their sub-agent": (
        {"user": "u", "agent": "a", "instance": "i", "teams": ["t"], "subagent": True},
        "execution:r instance:r personal:r worker:r team:r org:r",
    ),
    "their other agent": ({"user": "u", "agent": "b", "instance": "i"}, "personal:rac org:r"),
    "another copy": ({"agent": "a", "instance": "j"}, "worker:rac org:r"),
    "a teammate": ({"user": "v", "teams": ["t"]}, "team:ra org:r"),
    "a stranger": ({"user": "v", "teams": ["x"], "roles": ["auditor", "team-admin:x"]}, "org:r"),
    "the team's admin": ({"user": "v", "roles": ["team-admin:t"]}, "team:rc org:r"),
    "an org admin": (
        {"user": "v", "roles": ["org-admin"]},
        "client:rac worker:rac team:rc org:rac",
    ),
    "an admin's agent": (
        {"user": "v", "agent": "b", "roles": ["org-admin", "team-admin:t"]},
        "org:r",
    ),
    "staff": ({"agent": "b", "roles": ["staff"]}, "client:rac org:r"),
    "the client's copy": (
        {"user": "u", "agent": "a", "instance": "i", "client": "c"},
        "client:rac worker:rac org:r",
    ),
    "the client's user": (
        {"user": "u", "client": "c", "teams": ["t"], "roles": ["platform"]},
        "client:rac team:r org:r",
    ),
    "another client's copy": ({"agent": "a", "client": "d"}, "worker:rac org:r"),
    "the platform": ({"agent": "b", "roles": ["platform"]}, "org:r system:rac"),
    "only an org": ({}, "org:r"),
    "another org": (
        {"org": "rival", "user": "u", "teams": ["t"], "roles": ["org-admin", "staff"]},
        "",
    ),
}
RUN = {"execution_id": "run"}


async def works(attempt):
    try:
        return await attempt
    except (NotFound, PermissionDenied):
        return None


async def rights(served, claims, tier):
    author, owner = SEEDS[tier]
    author, caller = served.caller(**author), served.caller(**claims)
    place = {"tier": tier, "owner": owner, **RUN}
    named = {"owners": [owner] if owner else [], **RUN}

    async def seed():
        return (await author.store(f"seed {tier}", key=tier, **place)).item.id

    async def holds(item_id):
        found = await works(author.get(item_id, **RUN))
        return found and found.item.content

    item_id = await seed()
    by_key = await works(caller.get(key=tier, **place))
    reads = {
        bool(await works(caller.get(item_id, **RUN))),
        bool(by_key) and by_key.item.id == item_id,
        item_id in [item.id for item in (await caller.list(**named)).items],
        item_id in [hit.item.id for hit in await caller.search(tier, **named)],
    }
    added = await works(caller.store("added", **place))
    adds = bool(added and await holds(added.item.id))
    if added:
        await caller.delete(added.item.id, **RUN)
    changes = set()
    for change in (
        lambda item_id: caller.update(item_id, content="changed", **RUN),
        lambda item_id: caller.store("changed", key=tier, **place),
        lambda item_id: caller.delete(item_id, **RUN),
        lambda item_id: caller.delete(key=tier, **place),
    ):
        await works(change(item_id))
        changes.add(await holds(item_id) != f"seed {tier}")
        await works(caller.delete(key=tier, **place))
        item_id = await seed()
    assert len(reads) == len(changes) == 1, f"the ways to read or change {tier} disagree"
    return "r" * reads.pop() + "a" * adds + "c" * changes.pop()


@pytest.mark.parametrize("who", MATRIX)
async def test_reach(placed, who):
    served = await placed.start(memories=[manifest("default", tiers=EVERY_TIER)])
    claims, cells = MATRIX[who]
    expected = {"system": "r", **dict(cell.split(":") for cell in cells.split())}
    actual = {tier: await rights(served, claims, tier) for tier in EVERY_TIER}
    assert actual == {tier: expected.get(tier, "") for tier in EVERY_TIER}


async def test_look_alike_names_share_nothing(served):
    names = ["john", "john-doe", "john_doe", "John", "%", "*", "a.b@example.com", 'a","b', "a/b"]
    callers = [served.caller(user=name) for name in names]
    callers += [served.caller(client="a", user="b"), served.caller(org="acme/a", user="b")]
    items = [(await each.store(f"note {n}", key="k")).item for n, each in enumerate(callers)]
    for caller, item in zip(callers, items, strict=True):
        assert [hit.item for hit in await caller.search("note")] == [item]
        await caller.delete(key="k")
        assert list((await caller.list()).items) == []


async def test_fields_named_like_claims_are_plain_data(served):
    fields = {"user": "v", "org": "rival", "owner": "t", "tier": "org"}
    item = (await served.caller(user="u").store("mine", fields=fields)).item
    assert (item.tier, item.owner, item.author_user, item.fields) == ("personal", "", "u", fields)
    for claims in ({"user": "v", "teams": ["t"]}, {"org": "rival", "user": "v"}):
        assert list((await served.caller(**claims).list()).items) == []


async def test_a_write_never_falls_back_to_a_broader_tier(served):
    with pytest.raises(PermissionDenied, match="`user`"):
        await served.caller(agent="a").store("x")
    caller = served.caller(user="u", teams=["a", "b"])
    with pytest.raises(InvalidArgument, match="owner"):
        await caller.store("x", tier="team")
    with pytest.raises(InvalidArgument, match="owner"):
        await caller.store("x", owner="a")
    with pytest.raises(FailedPrecondition, match="personal, team, org"):
        await caller.store("x", tier="worker")
    assert await served.site.count("items") == 0


async def test_admins_and_staff_reach_only_whom_they_name(site):
    served = await site.start(memories=[manifest("default", tiers=["client", "worker", "team"])])
    await served.caller(agent="a", client="c").store_batch(["c", Draft("a", tier="worker")])
    await served.caller(user="u", teams=["t"]).store("t", tier="team")
    admin = served.caller(user="v", roles=["org-admin", "staff"])
    page = await admin.list()
    assert (list(page.items), page.decision.reasons[0].code) == ([], "out_of_reach")
    assert {item.content for item in (await admin.list(owners=["a", "t"])).items} == {"a", "t"}


async def test_an_author_is_hidden_from_another_client_and_from_its_filters(site):
    served = await site.start(memories=[manifest("default", tiers=["worker"])])
    await served.caller(user="u", agent="a", client="c").store("lesson")
    assert (await served.caller(agent="a", client="c").list()).items[0].author_user == "u"
    other = served.caller(agent="a", client="d")
    [item] = (await other.list()).items
    assert (item.content, item.author_user, item.author_agent) == ("lesson", "", "")
    for probe in (Field("$author_user") == "u", Field("$author_user") != "v"):
        assert list((await other.list(filter=probe)).items) == []
        assert list(await other.search("lesson", filter=probe)) == []


async def test_access_lists_and_an_owning_agent(site):
    owner = {"ownerKind": "Agent", "ownerName": "billing"}
    access = {"readableBy": ["billing", "review"], "writableBy": ["billing", "intake"]}
    tiers = ["execution", "personal", "worker"]
    served = await site.start(
        memories=[manifest("default", scope=owner, access=access, tiers=tiers, orgs=["acme"])]
    )
    billing, review, intake = (served.caller(agent=a) for a in ("billing", "review", "intake"))
    note = (await billing.store("note", **RUN)).item
    await intake.store("lead", tier="worker")
    assert {item.content for item in (await review.list(**RUN)).items} == {"note", "lead"}
    assert list((await intake.list(**RUN)).items) == []
    assert (await intake.update(note.id, fields={"seen": True}, **RUN)).item.content == ""
    with pytest.raises(PermissionDenied):
        await review.delete(note.id, **RUN)
    with pytest.raises(NotFound):
        await served.caller(agent="outsider").delete(note.id, **RUN)
    person = served.caller(user="u", roles=["org-admin"])
    await person.store("mine", tier="personal")
    assert [item.content for item in (await person.list(owners=["billing"])).items] == ["mine"]
    with pytest.raises(NotFound):
        await served.caller(org="rival", agent="billing").list()


async def test_a_shared_space_is_open_to_its_writers(site):
    served = await site.start(memories=[manifest("default", type="blackboard")])
    await served.caller(agent="a").store("1", key="n")
    await served.caller(agent="b").store("2", key="n")
    for claims in ({"agent": "a", "subagent": True}, {"agent": "a", "client": "c"}):
        with pytest.raises(PermissionDenied):
            await served.caller(**claims).store("3", key="n")
    await served.caller(user="u").delete(key="n")
    assert await site.count("items") == 0
