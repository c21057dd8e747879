"""The Memory `knowledge` is a resource like any other."""

import os

import pytest

from memwarden import FailedPrecondition
from memwarden.cli.admin.scan import scanner_for
from memwarden.config.config import load_config
from memwarden.core.reach import Reach
from tests.support import processes
from tests.support.file_writes import (
    ADMIN,
    COPY,
    PERSON,
    Files,
    everything,
    knowledge,
    refused,
    tables,
)
from tests.support.sidecars import manifest

ENCRYPTED = knowledge(privacy={"encryption": "required"})
TEXT = "Mail dingo@example.com"


async def test_its_access_orgs_tiers_and_policies_hold(sqlite_site):
    memories = knowledge(
        access={"readableBy": ["helper", "reader"], "writableBy": ["helper"]},
        orgs=["acme"],
        tiers=["client", "org"],
        policies=[{"name": "paths"}],
    )
    rules = {"paths": 'deny contains "not there" if startswith(input.item.key, "always/")'}
    served = await sqlite_site.start(memories=memories, rego=rules, policy={"always": []})
    files, reader = Files(served, COPY), Files(served, {**COPY, "agent": "reader"})
    await files.put("a.md", "text")
    assert await reader.read("a.md") == "text"
    for call, cause in (
        (reader.put("a.md", "mine"), "access.writableBy"),
        (Files(served, ADMIN, "org").put("a.md", "mine"), "access.writableBy"),
        (Files(served, {**COPY, "agent": "third"}).read("a.md"), "NOT_FOUND"),
        (Files(served, {**COPY, "org": "globex"}).put("a.md", "mine"), "no such Memory"),
        (Files(served, COPY, "worker").put("a.md", "mine"), "has no worker tier"),
        (files.put("always/a.md", "mine"), "not there"),
    ):
        assert cause in await refused(call)
    caller = served.caller(memory="knowledge", **COPY)
    for call in (caller.list(), caller.search("text"), caller.store("text")):
        with pytest.raises(FailedPrecondition, match="holds files"):
            await call


@pytest.mark.parametrize("handling", ["redact", "pseudonymize", "deny", "allow"])
async def test_pii_in_a_file_fares_as_it_does_in_an_item(sqlite_site, handling):
    privacy = {"piiHandling": handling}
    memories = [*knowledge(privacy=privacy), manifest("default", privacy=privacy)]
    served = await sqlite_site.start(memories=memories)
    files = Files(served, COPY)
    if handling == "deny":
        for call in (files.put("a.md", TEXT), files.put("a.md", "text", message=TEXT)):
            assert "refuses personal data; found EMAIL_ADDRESS" in await refused(call)
    else:
        await files.write({"a.md": TEXT, "b.md": TEXT, "c.md": "Mail emu@example.com"})
        a, b, c = [await files.read(f"{name}.md") for name in "abc"]
        assert (a == b, a == c, a == TEXT) == (True, handling == "redact", handling == "allow")
    assert (b"dingo" in await everything(sqlite_site)) == (handling == "allow")


async def test_encrypted_it_leaves_no_word_or_path_in_the_database(site):
    files = Files(await site.start(memories=ENCRYPTED), COPY)
    await files.put("quokka/numbat.md", "# Bilby\nwombat", message="potoroo")
    fresh = Files(await site.start(memories=ENCRYPTED), COPY)
    assert await fresh.found("wombat") == ["quokka/numbat.md"]
    held = await everything(site)
    words = (b"quokka", b"numbat", b"bilby", b"wombat", b"potoroo")
    assert [word for word in words if word in held] == []


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (knowledge(), ENCRYPTED, "while it holds unencrypted files"),
        (ENCRYPTED, knowledge(), "while it holds encrypted files"),
        (knowledge(), [manifest("knowledge")], "spec.type was changed while it holds files"),
    ],
)
async def test_it_fails_if_its_manifest_no_longer_fits_its_files(site, before, after, cause):
    await Files(await site.start(memories=before), COPY).put("always/a.md", "text")
    assert await site.count("items") == 0
    changed = await site.start(memories=after)
    status = await changed.caller(user="u").get_memory(memory="knowledge")
    assert (status.phase, cause in status.reason) == ("failed", True)
    elsewhere = Files(changed, {**COPY, "org": "globex"})
    for call in (elsewhere.paths(), elsewhere.put("a.md", "text")):
        assert (await refused(call)).startswith("FAILED_PRECONDITION")
    await Files(await site.start(memories=before), PERSON).purge("always")
    emptied = await site.start(memories=after)
    assert (await emptied.caller(user="u").get_memory(memory="knowledge")).phase == "ready"


async def test_items_that_an_earlier_memory_of_its_name_left_are_no_sections(sqlite_site):
    old = await sqlite_site.start(memories=[manifest("knowledge", tiers=["client"])])
    for number, fields in enumerate(({}, {"path": "a.md"}, {"path": ["a.md"]})):
        await old.caller(memory="knowledge", **COPY).store(f"wombat {number}", fields=fields)
    await old.stop()
    served = await sqlite_site.start()
    files = Files(served, COPY)
    await files.put("a.md", "wombat 1")
    assert await files.found("wombat") == ["a.md"]
    await Files(served, PERSON).purge("a.md")
    assert await sqlite_site.count("items") == 3
    await files.put("a.md", "wombat 1")
    assert (await Files(served, ADMIN).erase(client="north")).complete
    assert await sqlite_site.count("items") == 0


async def test_a_scan_reports_files_and_changes_none(site):
    served = await site.start()
    await Files(served, COPY).write(
        {"a.md": "# A\nwalrus\n# B\nwalrus", "b.md": "walrus", "c.md": "x"}
    )
    await Files(served, COPY).delete("b.md")
    await Files(served, {**COPY, "org": "globex"}, "instance").put("always/a.md", "walrus")
    await Files(served, {"user": "u", "roles": ["platform"]}, "system").put("a.md", "walrus")
    before = await tables(site)
    site.write_policy("zoo", 'deny contains "no" if contains(input.item.content, "walrus")')
    config, file = load_config(site.configure(), {}, {}), site.folder / "policies/zoo.rego"
    async with scanner_for(config, os.fspath(file), [], applying=True) as scanner:
        survey = await scanner.apply(await scanner.survey([], lambda *_: None), lambda *_: None)
    assert (survey.scanned, survey.unreached) == (4, {})
    assert [(each.org, each.tier, each.outcome) for each in survey.violations] == [
        ("", "system", "left"),
        ("acme", "client", "left"),
        ("globex", "instance", "left"),
    ]
    assert await tables(site) == before


async def test_reembed_covers_sections(site, endpoint):
    old = await site.start(memories=ENCRYPTED, memory=endpoint.settings("model-a"))
    await Files(old, COPY).write({"a.md": "wombat burrows", "b.md": "emu runs"})
    await old.stop()
    settings = {"memories": ENCRYPTED, "memory": endpoint.settings("model-b")}
    done = await processes.run("reembed", "--config", site.configure(**settings))
    assert "Embedded 2 items" in done.stdout
    files = Files(await site.start(**settings), COPY)
    assert (await files.found("emu runs", mode="MODE_VECTOR"))[0] == "b.md"


async def test_row_level_security_walls_repositories_with_the_python_check_removed(
    postgres_site, monkeypatch
):
    served, scopes, real = await postgres_site.start(), {}, Reach.target

    def noting(self, *arguments):
        scope = real(self, *arguments)
        return scopes.setdefault(scope.tier, scope)

    monkeypatch.setattr(Reach, "target", noting)
    for tier in ("instance", "client", "worker"):
        await Files(served, COPY, tier).put("always/a.md", "ours")  # which has no sections
    monkeypatch.setattr(Reach, "target", lambda self, tier, *_: scopes[tier])
    monkeypatch.setattr(Reach, "readable", lambda self, tiers=(), *_: [scopes[t] for t in tiers])
    before = await tables(postgres_site)
    strangers = [
        {"agent": "other", "client": "south", "instance": "one"},
        {**COPY, "org": "globex"},
    ]
    for files in (Files(served, claims, tier) for claims in strangers for tier in scopes):
        for call in (files.read("always/a.md"), files.delete("always")):
            assert (await refused(call)).startswith("NOT_FOUND")
        assert (await refused(files.put("always/a.md", "x"))).startswith("PERMISSION_DENIED")
    assert await tables(postgres_site) == before

    await postgres_site.query("ALTER TABLE repositories DISABLE ROW LEVEL SECURITY")
    assert await Files(served, strangers[0]).read("always/a.md") == "ours"
