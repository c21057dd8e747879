"""Import and export through a real sidecar's gate."""

import asyncio
import json
import re
from dataclasses import replace
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from memwarden.cli.main import build_app
from memwarden.client import Card, Draft, ToolCall
from tests.support.sidecars import manifest

ME = {"user": "u1", "teams": ["sre", "web"]}
TYPES = ["working", "episodic", "semantic", "procedural", "preference", "blackboard"]
KEPT = ("content", "fields", "key", "tier", "owner", "origin", "session_id")


async def run(served, *arguments, input=None):
    env = {"MEMWARDEN_ADDR": served.address, "MEMWARDEN_TOKEN": served.site.token(**ME)}
    arguments = [*map(str, arguments), "--execution-id", "run"]
    invoke = CliRunner(env=env).invoke
    return await asyncio.to_thread(
        invoke, build_app(), arguments, input=input, catch_exceptions=False
    )


async def listed(served, memory=None):
    pages = served.caller(memory, **ME).list_all(oldest_first=True, execution_id="run")
    return [item async for item in pages]


@pytest.mark.parametrize("name", ["items.jsonl", "items.CSV", "items.json"])
async def test_export_then_import_round_trips(site, tmp_path, name):
    memories = [manifest("old"), manifest("new")]
    served = await site.start(memories=memories, limits={"page_size": 2})
    caller = served.caller("old", **ME)
    fields = {"=n": 1, "s": "1", "f": 0.5, "b": True, "none": None, "deep": {"list": [1, "a;=b"]}}
    await caller.store("=SUM(A1)", fields=fields, key="-k", origin="external", session_id="s1")
    await caller.store(" two\r\nlines 汇率 ", tier="team", owner="web", ttl=3600)
    await caller.store_batch([Draft(fields={"only": "fields"}), "z", "a"], session_id="s1")

    exported = await run(served, "export", tmp_path / name, "-m", "old")
    assert (exported.exit_code, exported.stdout) == (0, "")
    assert "Exported 5 items." in exported.stderr
    imported = await run(served, "import", tmp_path / name, "-m", "new")
    assert (imported.exit_code, imported.stdout) == (0, "5 stored.\n")

    for old, new in zip(await listed(served, "old"), await listed(served, "new"), strict=True):
        assert [getattr(new, each) for each in KEPT] == [getattr(old, each) for each in KEPT]
        assert new.expire_time == old.expire_time or (
            timedelta(0) < new.expire_time - old.expire_time < timedelta(minutes=5)
        )


async def test_export_narrows_by_tier_owner_and_filter(site):
    served = await site.start()
    rows = "content,tier,owner,n\na,personal,,10\nb,team,sre,10\nc,team,web,10\nd,team,web,9\n"
    await run(served, "import", "-", input=rows)
    result = await run(served, "export", "--tier", "team", "--owner", "web", "--filter", "n>9")
    assert [json.loads(line)["content"] for line in result.stdout.splitlines()] == ["c"]


@pytest.mark.parametrize("type", TYPES)
async def test_a_rerun_days_later_adds_only_what_is_missing(site, type):
    served = await site.start(memories=[manifest("default", type=type)])
    is_keyed = type in ("preference", "blackboard")
    rows = [f"Mail {n} to jo@example.com,{f'k{n}' if is_keyed else ''}\n" for n in range(4)]
    await run(served, "import", "-", input="content,key\n" + "".join(rows[:2]))
    before = await listed(served)
    site.advance(3 * 86_400)
    await served.sweep()
    whole = ("content,key\n" + "".join(rows)).replace(",", ";").encode("utf-16")
    result = await run(served, "import", "-", input=whole)
    assert result.stdout == "2 stored, 2 already stored.\n"
    after = await listed(served)
    assert after[:2] == before
    assert [item.content for item in after] == [f"Mail {n} to <EMAIL_ADDRESS>" for n in range(4)]


async def test_identical_events_are_kept_and_a_mended_row_is_all_that_a_rerun_adds(site):
    served = await site.start(memories=[manifest("default", type="episodic")])
    log = "content,tier\nping,\nping,org\nping,persnal\nping,\n"
    first = await run(served, "import", "-", input=log)
    assert (first.exit_code, first.stdout) == (3, "2 stored, 2 refused.\n")
    assert re.findall(r"^line (\d+): ", first.stderr, re.MULTILINE) == ["3", "4"]
    second = await run(served, "import", "-", input=log.replace("persnal", ""))
    assert second.stdout == "1 stored, 2 already stored, 1 refused.\n"
    assert len(await listed(served)) == 3


async def test_a_full_memory_keeps_the_first_rows_and_names_the_others(site):
    served = await site.start(memories=[manifest("default", retention={"maxItems": 2})])
    result = await run(served, "import", "-", input="content\na\nb\nc\n")
    assert (result.exit_code, result.stdout) == (3, "2 stored, 1 refused.\n")
    assert "line 4: " in result.stderr


async def test_batches_shrink_to_a_sidecars_limit_on_requests(site):
    served = await site.start(limits={"request_bytes": 2000})
    texts = [f"row {number} " * 60 + "." for number in range(40)]
    result = await run(served, "import", "-", input="\n".join(["content", *texts]))
    assert (result.exit_code, result.stdout) == (0, "40 stored.\n")
    assert [item.content for item in await listed(served)] == texts


async def test_a_key_ends_at_its_last_row_on_every_run(site):
    served = await site.start()
    for _ in range(2):
        await run(served, "import", "-", input="key,content\nk,first\nk,last\n")
        assert [item.content for item in await listed(served)] == ["last"]


async def test_the_schema_types_columns_and_the_gate_refuses_by_line(site):
    fields = [{"name": "zip", "type": "string"}, {"name": "Weight", "type": "float"}]
    policies = [{"name": "no-customer-data-long-term"}]
    memory = manifest("default", schema={"fields": fields}, policies=policies)
    served = await site.start(memories=[memory], limits={"batch_drafts": 2})
    rows = (
        "Content;ZIP;weight;Classification;Expires\n"
        "a;12345;0,5;;\nsecret;;;customer;\nold;;;;2001-01-01\nb;;;;\nc;;;;\n"
    )
    result = await run(served, "import", "-", input=rows)
    assert (result.exit_code, result.stdout) == (3, "3 stored, 1 expired, 1 refused.\n")
    assert "line 3: denied by no-customer-data-long-term" in result.stderr
    assert "secret" not in result.stderr
    items = await listed(served)
    assert [item.content for item in items] == ["a", "b", "c"]
    assert items[0].fields == {"zip": "12345", "Weight": 0.5}


@pytest.mark.parametrize(
    ("options", "summary", "contents"),
    [
        ([], "1 stored, 1 refused.\n", ["of u1"]),
        (["--user", "u2"], "1 stored, 1 of other users.\n", ["of u2"]),
        (["--all-users"], "2 stored.\n", ["of u1", "of u2"]),
    ],
)
async def test_other_peoples_rows_go_in_only_when_asked_for(site, options, summary, contents):
    served = await site.start()
    rows = [{"memory": f"of {user}", "user_id": user} for user in ("u1", "u2")]
    result = await run(served, "import", "-", *options, input=json.dumps({"results": rows}))
    assert result.stdout == summary
    assert [item.content for item in await listed(served)] == contents


@pytest.mark.parametrize(
    ("name", "type"), [("a.jsonl", "semantic"), ("a.csv", "episodic"), ("a.json", "procedural")]
)
async def test_a_card_stays_a_card_but_a_file_verifies_nothing(site, tmp_path, name, type):
    served = await site.start(memories=[manifest("old"), manifest("new", type=type)])
    caller = served.caller("old", **ME)
    given = Card("Redis is full", ["Purge:\n  =it", "Check"], key="oom", facts=["It has 1 GB"])
    old = (await caller.store(card=given, evidence=[ToolCall("purge", succeeded=True)])).item
    await caller.store("# A plain note")
    await run(served, "export", tmp_path / name, "-m", "old")
    imported = await run(served, "import", tmp_path / name, "-m", "new")
    assert imported.stdout == "2 stored.\n"
    assert "1 verified card went in as draft" in imported.stderr
    again = await run(served, "import", tmp_path / name, "-m", "new")
    assert again.stdout == "0 stored, 2 already stored.\n"
    card, note = await listed(served, "new")
    assert card.card == replace(old.card, status="draft", unverified_steps=old.card.steps)
    assert (card.fields, note.fields, note.card) == ({}, {}, None)


async def test_a_kind_in_another_programs_file_is_a_field(site):
    served = await site.start()
    await run(served, "import", "-", input="content,kind\nVisa,card\n")
    assert [(item.fields, item.card) for item in await listed(served)] == [({"kind": "card"}, None)]
