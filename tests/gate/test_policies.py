"""The policy contract from a caller's side, on both engines."""

import json
import logging
from datetime import timedelta

import jsonschema
import pytest

from memwarden import (
    Denied,
    Draft,
    FailedPrecondition,
    Field,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Unavailable,
)
from memwarden.core.memory import Memory
from memwarden.memory.manifests.catalog import load_catalog
from memwarden.policy.loaded import LoadedSet
from memwarden.policy.program import read_shipped
from tests.support.opa import OpaServer
from tests.support.sidecars import eventually, manifest

ADMIN = {"user": "u", "teams": ["t"], "roles": ["org-admin"]}
ALLOW_PII = [manifest("default", privacy={"piiHandling": "allow"})]
DROP_HIDDEN = "drop contains i if { some i, r in input.results; r.fields.hidden }"
WRITES = 'input.hook == "memoryStore"'


@pytest.fixture
def start(sqlite_site, engine):
    async def start(rules=None, always=None, **settings):
        rego = {"p": rules} if isinstance(rules, str) else rules
        policy = engine | ({} if always is None else {"always": always})
        return await sqlite_site.start(rego=rego, policy=policy, **settings)

    return start


async def test_a_denial_carries_every_reason_and_its_audit_record(start):
    served = await start(
        {
            "first-one": 'deny contains {"code": "c1", "message": "m1"}',
            "second": 'deny contains sprintf("no: %s", [input.item.content])',
        },
        memories=ALLOW_PII,
    )
    with pytest.raises(Denied) as refusal:
        await served.caller(user="u").store("wombat a@example.com")
    denial = refusal.value
    assert (denial.reason, denial.metadata["source"]) == ("POLICY_DENIED", "first-one")
    assert [(r.source, r.code, r.message) for r in denial.reasons] == [
        ("first-one", "c1", "m1"),
        ("second", "denied", "no: wombat <EMAIL_ADDRESS>"),
    ]
    assert (await served.site.audit())[denial.decision_id]["verdict"] == "deny"
    assert b"wombat" not in served.site.dump()


async def test_a_denial_of_any_length_fits_in_a_status(start):
    served = await start(
        """deny contains concat("", [format_int(n, 10), input.item.content]) if {
            some n in numbers.range(1, 100)
        }"""
    )
    with pytest.raises(Denied):
        await served.caller(user="u").store("汇" * 20_000)


async def test_every_input_fits_the_published_schema(sqlite_site, monkeypatch):
    seen, evaluate = [], LoadedSet.evaluate

    async def spy(self, names, document):
        seen.append(json.loads(json.dumps(document)))
        return await evaluate(self, names, document)

    monkeypatch.setattr(LoadedSet, "evaluate", spy)
    caller = (await sqlite_site.start()).caller(**ADMIN)
    item = (await caller.store("one", key="k", ttl=60, tier="team")).item
    await caller.store("two", key="k", ttl=60, tier="team")
    await caller.search("two", tiers=["team"], owners=["t"], filter=Field("a").is_in([1]))
    await caller.list()
    await caller.update(item.id, content="three")
    await caller.delete(item.id)
    schema = read_shipped().schema
    for document in seen:
        jsonschema.validate(
            document, json.loads(schema) if isinstance(schema, str | bytes) else schema
        )
        assert document.keys() == seen[0].keys()
        assert document["item"].keys() == document["existing"].keys() == seen[0]["item"].keys()
    replacing = seen[1]
    assert (replacing["existing"]["content"], replacing["item"]["content"]) == ("one", "two")
    assert (replacing["item"]["id"], replacing["item"]["ttl_seconds"]) == (item.id, 60)
    search = next(each for each in seen if each["operation"] == "search")
    assert search["request"]["filter"] == [{"field": "a", "operator": "in", "value": [1]}]
    assert {each["operation"] for each in seen} == {
        "store",
        "search",
        "list",
        "get",
        "update",
        "delete",
    }


async def test_a_dropped_item_is_like_one_that_was_never_stored(start):
    served = await start(DROP_HIDDEN)
    caller, twin = served.caller(**ADMIN), served.caller(org="twin", **ADMIN)
    hidden = [Draft(f"match match {n}", fields={"hidden": True}) for n in range(230)]
    shown = [
        Draft(f"match shown n{n}", key=f"k{n}", tier=("personal", "org")[n % 2]) for n in range(6)
    ]
    await caller.store_batch([*shown, *hidden])
    secret = (await caller.store("secret", key="k1", fields={"hidden": True})).item
    await twin.store_batch(shown)

    for mine, theirs in zip(await caller.search("match"), await twin.search("match"), strict=True):
        assert mine.score == theirs.score
    hits, page = await caller.search("match"), await caller.list(page_size=6)
    assert (len(list(hits)), len(page.items), page.next_page_token) == (6, 6, "")
    for decision in (hits.decision, page.decision):
        assert (decision.verdict, list(decision.reasons)) == ("allow", [])
    assert len((await served.audit())[hits.decision.id]["dropped"]) == 231
    assert (await caller.get(key="k1")).item.tier == "org"
    for attempt in (
        caller.get(secret.id),
        caller.update(secret.id, ttl=9),
        caller.delete(secret.id),
    ):
        with pytest.raises(NotFound, match=r"^no such item$"):
            await attempt
    repeated = await caller.store(hidden[0].content, fields={"hidden": True})
    assert (repeated.item.content, repeated.item.fields) == ("", {})


async def test_a_listing_goes_on_past_any_number_of_dropped_items(start):
    caller = (await start(DROP_HIDDEN)).caller(user="u")
    await caller.store("oldest")
    for batch in "ab":
        await caller.store_batch(
            [Draft(f"{batch}{n}", fields={"hidden": True}) for n in range(400)]
        )
    assert [item.content async for item in caller.list_all()] == ["oldest"]


async def test_patches_change_a_write_and_only_shorten_its_life(start):
    served = await start(
        {
            "stamp": f"""patch contains {{"fields": {{"seen": true}}, "ttl_seconds": 60}}
                if {WRITES}""",
            "shout": f"""patch contains {{
                "content": concat(" ", [upper(input.item.content), "b@example.com"]),
                "ttl_seconds": 600,
            }} if {WRITES}""",
        }
    )
    caller = served.caller(user="u")
    stored = await caller.store("hi", fields={"a": 1})
    item = stored.item
    assert (item.content, item.fields) == ("HI <EMAIL_ADDRESS>", {"a": 1, "seen": True})
    assert item.expire_time - item.create_time == timedelta(seconds=60)
    assert stored.decision.verdict == "modify"
    assert {reason.source for reason in stored.decision.reasons} == {"stamp", "shout", "pii"}
    short = (await caller.store("brief", ttl=5)).item
    assert short.expire_time - short.create_time == timedelta(seconds=5)
    await caller.delete(item.id)


@pytest.mark.parametrize("hook", ["write", "read"])
async def test_what_a_patch_made_is_judged_again(start, hook):
    rules = {
        "write": f"""patch contains {{"content": "banned"}} if {WRITES}
            deny contains "no" if input.item.content == "banned" """,
        "read": """patch contains {"index": i, "content": "banned"} if some i, _ in input.results
            deny contains "no" if input.results[_].content == "banned" """,
    }
    caller = (await start(rules[hook])).caller(user="u")
    with pytest.raises(Denied):
        await caller.store("fine")
        await caller.list()


async def test_a_masked_field_can_be_neither_read_nor_probed(start):
    served = await start(
        """patch contains {"index": i, "fields": {"pay": "masked"}} if {
            some i, r in input.results
            r.fields.pay
        }"""
    )
    caller = served.caller(user="u")
    item = (await caller.store("note", fields={"pay": "high", "open": 1}, request_id="r")).item
    masked = {"pay": "masked", "open": 1}
    assert (await caller.list(filter={"open": 1})).items[0].fields == masked
    assert (await caller.update(item.id, ttl=60)).item.fields == masked
    retry = await caller.store("note", fields={"pay": "high", "open": 1}, request_id="r")
    assert retry.item.fields == masked
    for probe in (Field("pay") == "high", Field("pay") != "low", Field("pay") > "a"):
        assert list((await caller.list(filter=probe)).items) == []
        assert list(await caller.search("note", filter=probe)) == []


async def test_redact_covers_results_and_says_where(start):
    served = await start(
        'redact contains "PHONE_NUMBER" if input.stage == "results"', memories=ALLOW_PII
    )
    caller = served.caller(user="u")
    await caller.store("ring +351912448073 or a@example.com")
    hits = await caller.search("ring")
    assert [hit.item.content for hit in hits] == ["ring <PHONE_NUMBER> or a@example.com"]
    [span] = hits.decision.redactions
    assert (span.path, span.start, span.end) == ("/hits/0/item/content", 5, 18)


@pytest.mark.parametrize(
    "rule",
    [
        "deny contains 5",
        'redact contains "NO_SUCH_ENTITY"',
        'drop contains 7 if input.stage == "results"',
        'drop contains "0"',
        'patch contains {"content": "x"}',
        'patch contains {"index": 0, "tier": "org"}',
        'patch contains {"index": 0, "content": 5}',
        'patch contains {"index": 0, "content": "nul\\u0000"}',
        'patch contains {"index": 0, "fields": {"a@example.com": 1}}',
        'patch contains {"index": 0, "ttl_seconds": 0}',
        'patch contains {"index": 0, "content": c} if some c in ["a", "b"]',
        'x := 1 if input.results[0]\nx := 2 if input.results[0]\ndeny contains "x" if x == 3',
    ],
)
async def test_nonsense_refuses_the_call_unless_it_is_in_shadow(sqlite_site, start, rule):
    await (await sqlite_site.start()).caller(user="u").store("kept")
    with pytest.raises(Unavailable, match="policy p "):
        await (await start(rule)).caller(user="u").list()
    shadowed = await start(rule, always=[{"name": "p", "mode": "shadow"}])
    assert (await shadowed.caller(user="u").list()).items[0].content == "kept"


async def test_a_shadow_policy_is_recorded_and_does_nothing(start):
    rules = f'deny contains {{"code": "would"}} if {WRITES}\n{DROP_HIDDEN}'
    served = await start(rules, always=[{"name": "p", "mode": "shadow"}])
    caller = served.caller(user="u")
    stored = await caller.store("x", fields={"hidden": True})
    page = await caller.list()
    assert (len(page.items), list(stored.decision.reasons)) == (1, [])
    audit = await served.audit()
    assert audit[stored.decision.id]["shadow"][0]["deny"] == ["would"]
    assert audit[page.decision.id]["shadow"][0]["drop"] == [stored.item.id]


async def test_existing_guards_every_way_to_change_an_item(start):
    caller = (await start('deny contains "held" if input.existing.fields.hold')).caller(user="u")
    item = (await caller.store("evidence", key="k", fields={"hold": True})).item
    for attempt in (
        caller.store("x", key="k"),
        caller.update(item.id, fields={}),
        caller.delete(item.id),
    ):
        with pytest.raises(Denied):
            await attempt


async def test_the_shipped_policies(start):
    names = ["pii-redaction-on-write", "no-customer-data-long-term", "tenant-scoped-results"]
    memories = [
        manifest(
            "default", privacy={"piiHandling": "allow"}, policies=[{"name": n} for n in names]
        ),
        manifest("strict", privacy={"piiHandling": "deny"}),
    ]
    caller = (await start(memories=memories)).caller(**ADMIN)
    assert (await caller.store("to a@example.com")).item.content == "to <EMAIL_ADDRESS>"
    await caller.store("theirs", fields={"user": "v"})
    assert [item.content for item in (await caller.list()).items] == ["to <EMAIL_ADDRESS>"]
    for source, attempt in (
        (names[1], caller.store("x", fields={"classification": "CUSTOMER"})),
        ("baseline", caller.store("x", tier="org", origin="tool_output")),
        ("baseline", caller.store("x", fields={"a": ["a@example.com"]}, memory="strict")),
    ):
        with pytest.raises(Denied) as refusal:
            await attempt
        assert refusal.value.reasons[0].source == source


async def test_a_changed_file_goes_live_and_a_broken_one_says_why(start, caplog):
    served = await start('deny contains "no" if input.item.content == "a"')
    caller = served.caller(user="u")
    first = (await caller.store("b")).decision.policy_revision

    async def revised():
        return (await caller.list()).decision.policy_revision != first

    async def complained():
        return "p.rego:3" in caplog.text

    served.site.write_policy("p", 'deny contains "no" if input.item.content == "b"')
    await eventually(revised)
    with caplog.at_level(logging.ERROR):
        served.site.write_policy("p", 'deny contains "no" if input.item.contnet == "c"')
        await eventually(complained)
    await caller.store("a")
    with pytest.raises(Denied):
        await caller.store("b")


async def test_a_reloaded_manifest_with_an_unknown_policy_fails_alone(start):
    served = await start(memories=[manifest("one")])
    caller = served.caller(user="u")
    served.site.write_memories(manifest("one", policies=[{"name": "absent"}]), manifest("two"))

    async def reloaded():
        return len(served.sidecar.rules.current.catalog.failures) == 1

    await eventually(reloaded)
    await caller.store("x", memory="two")
    with pytest.raises(FailedPrecondition, match="absent"):
        await caller.store("x", memory="one")


async def test_a_dead_opa_server_refuses_calls_until_it_is_back(sqlite_site):
    with OpaServer() as opa:
        caller = (await sqlite_site.start(policy={"opa_url": opa.url})).caller(user="u")
        await caller.store("before")
        opa.stop()
        for attempt in (caller.store("during"), caller.list()):
            with pytest.raises(Unavailable):
                await attempt
        opa.start()

        async def listed():
            try:
                return (await caller.list()).items
            except Unavailable:
                return None

        assert [item.content for item in await eventually(listed)] == ["before"]


async def test_the_key_of_a_dropped_item_cannot_be_taken(start):
    memories = [manifest("default", type="blackboard")]
    served = await start(DROP_HIDDEN, memories=memories)
    author = served.caller(user="u")
    await author.store("mine", key="k", fields={"hidden": True})
    for caller in (served.caller(user="v"), author):
        with pytest.raises(PermissionDenied):
            await caller.store("another", key="k")


async def test_an_update_is_no_way_around_the_read_policies(start):
    served = await start(
        """patch contains {"index": i, "content": "masked"} if {
            some i, r in input.results
            r.fields.mask
        }
        deny contains "no reads" if {
            input.hook == "memoryContextRetrieval"
            input.principal.agent == "blind"
        }"""
    )
    caller = served.caller(user="u")
    item = (await caller.store("takeover", key="k", fields={"mask": True})).item
    with pytest.raises(PermissionDenied, match="send both"):
        await caller.update(item.id, fields={})
    assert (await caller.update(item.id, fields={"mask": 1})).item.content == "masked"
    blind = served.caller(user="u", agent="blind")
    assert (await blind.update(item.id, content="new", fields={})).item.key == ""


async def test_an_entity_that_a_policy_redacts_is_treated_like_the_rest(start):
    served = await start(
        """redact contains "MAC_ADDRESS"
        deny contains {"code": input.item.content} if input.item.fields.refuse"""
    )
    caller, mac = served.caller(user="u"), "00:1A:2B:3C:4D:5E"
    text = f"mail ana.maria.longname@example.com then {mac}"
    spans = (await caller.store(text)).decision.redactions
    assert [text[span.start : span.end] for span in spans] == [
        "ana.maria.longname@example.com",
        mac,
    ]
    with pytest.raises(InvalidArgument):
        await caller.store("x", key=mac)
    with pytest.raises(Denied, match="<MAC_ADDRESS>"):
        await caller.store(mac, fields={"refuse": True})


async def test_a_reloaded_manifests_unknown_shadow_policy_does_nothing(start):
    served = await start(memories=[manifest("one")])
    served.site.write_memories(manifest("two", policies=[{"name": "absent", "mode": "shadow"}]))

    async def reloaded():
        return "two" in [each.name for each in await served.caller(user="u").list_memories()]

    await eventually(reloaded)
    stored = await served.caller(user="u").store("x", memory="two")
    assert "failed" in (await served.audit())[stored.decision.id]["shadow"][0]


def test_a_memory_without_a_manifest_has_every_key_of_the_spec():
    def shape(value):
        return {k: shape(v) for k, v in value.items()} if isinstance(value, dict) else type(value)

    built_in = load_catalog([], "default", frozenset()).memories
    assert [shape(each.spec) for each in built_in] == [shape(Memory("gone").spec)] * 2
