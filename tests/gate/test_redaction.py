import logging

import pytest

from memwarden import Denied, Draft, Field, InvalidArgument, Unavailable
from memwarden.pii.scanner import PresidioScanner
from tests.support.sidecars import manifest

ADDRESS = "ivo.brandt@example.net"
NESTED = {"a/b": [{"to": ADDRESS}], "card": 4111111111111111}
SEES_IT = {
    "p": """deny contains "saw it" if {
        walk(input, [_, value])
        contains(value, "brandt")
    }"""
}


async def test_an_address_reaches_nothing_by_any_way_of_writing(site, endpoint, caplog):
    caplog.set_level(logging.DEBUG, "memwarden")
    served = await site.start(memory=endpoint.settings(), rego=SEES_IT)
    caller = served.caller(user="u")
    text = f"mail {ADDRESS}"
    item = (await caller.store("plain", key="k")).item
    replies = [
        await caller.store(text, fields=NESTED),
        await caller.store(text, fields=NESTED, key="k"),
        await caller.store_batch([Draft(text, fields=NESTED)]),
        await caller.update(item.id, content=f"again {text}"),
        await caller.update(item.id, fields=NESTED),
        await caller.search(text),
        await caller.list(filter=Field("to").is_in([ADDRESS])),
    ]
    await served.audit()
    everything = repr(replies) + repr(endpoint.texts) + caplog.text + site.dump().decode("latin1")
    assert "<EMAIL_ADDRESS>" in repr(endpoint.texts)
    assert "brandt" not in everything
    assert "4111111111111111" not in everything


async def test_a_decision_says_where_in_code_points(sqlite_site):
    caller = (await sqlite_site.start()).caller(user="u")
    stored = await caller.store(f"🎉 {ADDRESS}!", fields=NESTED)
    assert stored.item.content == "🎉 <EMAIL_ADDRESS>!"
    assert stored.item.fields == {"a/b": [{"to": "<EMAIL_ADDRESS>"}], "card": "<CREDIT_CARD>"}
    assert [(r.entity, r.path, r.start, r.end) for r in stored.decision.redactions] == [
        ("EMAIL_ADDRESS", "/draft/content", 2, 24),
        ("EMAIL_ADDRESS", "/draft/fields/a~1b/0/to", 0, 22),
        ("CREDIT_CARD", "/draft/fields/card", 0, 16),
    ]
    batch = await caller.store_batch(["clean", ADDRESS])
    assert batch.results[1].decision.redactions[0].path == "/drafts/1/content"
    assert (await caller.search(ADDRESS)).decision.redactions[0].path == "/query"


async def test_a_fields_name_is_context_and_ordinary_numbers_stay(sqlite_site):
    caller = (await sqlite_site.start()).caller(user="u")
    plain = {"max_tokens": 4096, "token": 12, "tokens": 1500000, "at": 1761204487132, "phone": 2}
    assert (await caller.store("x", fields=plain)).item.fields == plain
    telling = {"phone": "555 0164 221", "password": "hunter2!x"}
    assert (await caller.store("y", fields=telling)).item.fields == {
        "phone": "<PHONE_NUMBER>",
        "password": "<SECRET>",
    }


async def test_a_redacted_value_finds_nobody_elses(site, endpoint):
    caller = (await site.start(memory=endpoint.settings())).caller(user="u")
    await caller.store("other@example.com", fields={"to": "other@example.com"})
    assert list(await caller.search(ADDRESS)) == list(await caller.search(f"{ADDRESS}?")) == []
    assert list(await caller.search("email address", mode="keyword")) == []
    assert list((await caller.list(filter={"to": ADDRESS})).items) == []


async def test_pii_in_a_name_is_refused_even_where_it_is_allowed(sqlite_site):
    served = await sqlite_site.start(
        memories=[manifest("default", privacy={"piiHandling": "allow"})]
    )
    caller = served.caller(user="u")
    item = (await caller.store(ADDRESS)).item
    assert item.content == ADDRESS
    for field, attempt in (
        ("draft.key", caller.store("x", key=ADDRESS)),
        ("draft.fields", caller.store("x", fields={"a": [{ADDRESS: 1}]})),
        ("fields", caller.update(item.id, fields={ADDRESS: 1})),
        ("key", caller.get(key=ADDRESS)),
        ("key", caller.delete(key=ADDRESS)),
    ):
        with pytest.raises(InvalidArgument) as refusal:
            await attempt
        assert refusal.value.field == field
        assert "brandt" not in refusal.value.message


async def test_what_was_stored_while_allowed_is_redacted_once_it_is_not(sqlite_site):
    lenient = await sqlite_site.start(
        memories=[manifest("default", privacy={"piiHandling": "allow"})]
    )
    await lenient.caller(user="u").store(ADDRESS)
    page = await (await sqlite_site.start(rego=SEES_IT)).caller(user="u").list()
    assert page.items[0].content == "<EMAIL_ADDRESS>"


async def test_entities_are_chosen_by_memory(sqlite_site):
    custom = {"entity": "BADGE", "patterns": [r"B-\d{4}"]}
    memories = [manifest("default", privacy={"entities": ["BADGE"], "piiHandling": "deny"})]
    served = await sqlite_site.start(memories=memories, pii={"recognizers": [custom]})
    assert (await served.caller(user="u").store(ADDRESS)).item.content == ADDRESS
    with pytest.raises(Denied):
        await served.caller(user="u").store("badge B-1234")


async def test_thousands_of_redactions_fit_in_a_reply(sqlite_site):
    caller = (await sqlite_site.start(pii={"timeout": "60s"})).caller(user="u")
    stored = await caller.store("a@b.co " * 18_000, fields={"n" * 16_000: ["a@b.co"] * 1500})
    assert stored.item.content == "<EMAIL_ADDRESS> " * 18_000
    assert stored.decision.reasons[-1].code == "truncated"


@pytest.mark.parametrize("size", [10, 10_000])
async def test_a_failing_scanner_refuses_the_call(sqlite_site, monkeypatch, size):
    caller = (await sqlite_site.start()).caller(user="u")
    monkeypatch.setattr(PresidioScanner, "scan", lambda *_: 1 / 0)
    with pytest.raises(Unavailable, match="PII"):
        await caller.store("x" * size)
    assert await sqlite_site.count("items") == 0


async def test_a_parents_name_and_a_preferences_key_are_context(sqlite_site):
    served = await sqlite_site.start(memories=[manifest("likes", type="preference")])
    caller = served.caller(user="u")
    fields = {"password": {"old": ["Tr0ub4dor&3x"], "policy": "strict"}}
    stored = await caller.store("555 0164", key="phone", fields=fields, memory="likes")
    assert stored.item.content == "<PHONE_NUMBER>"
    assert stored.item.fields == {"password": {"old": ["<SECRET>"], "policy": "strict"}}


async def test_a_receipt_covers_a_redacted_value_only_under_an_unguessable_id(sqlite_site):
    caller = (await sqlite_site.start()).caller(user="u")
    first = await caller.store(ADDRESS, request_id="1")
    again = await caller.store("other@example.com", request_id="1")
    assert (again.item, again.decision.verdict) == (first.item, "modify")
    await caller.store(ADDRESS, request_id="f" * 32)
    with pytest.raises(InvalidArgument, match="request_id"):
        await caller.store("other@example.com", request_id="f" * 32)
