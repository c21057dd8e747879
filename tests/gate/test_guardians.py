import pytest

from memwarden import Denied, Draft, Unavailable
from memwarden.core.errors import SetupError
from memwarden.v1 import memory_pb2 as pb
from tests.support import processes
from tests.support.sidecars import manifest

STORE, READ = "memoryStore", "memoryContextRetrieval"


def guardian(attribute, name="g", timeout="20s", **options):
    path = f"tests.support.sample_guardians:{attribute}"
    return {"type": "python", "name": name, "import": path, "timeout": timeout, "options": options}


def swap(old, new, hook=STORE):
    return guardian("Swap", f"swap-{old[:3]}", old=old, new=new, hook=hook)


async def test_each_sees_the_last_ones_output_and_the_result_is_scanned(sqlite_site):
    served = await sqlite_site.start(guardians=[swap("one", "two"), swap("two", "b@example.com")])
    stored = await served.caller(user="u").store("one")
    assert (stored.item.content, stored.decision.verdict) == ("<EMAIL_ADDRESS>", "modify")
    assert [reason.source for reason in stored.decision.reasons] == ["swap-one", "swap-two", "pii"]


async def test_the_first_denial_ends_the_chain_but_never_blocks_a_delete(sqlite_site):
    item = (await (await sqlite_site.start()).caller(user="u").store("old gossip")).item
    chain = [guardian("refuse_gossip"), guardian("Faulty", "later", fault="raises")]
    caller = (await sqlite_site.start(guardians=chain)).caller(user="u")
    for attempt in (caller.store("old gossip"), caller.get(item.id)):
        with pytest.raises(Denied) as refusal:
            await attempt
        assert (refusal.value.reason, refusal.value.metadata["code"]) == (
            "GUARDIAN_DENIED",
            "gossip",
        )
        assert refusal.value.reasons[0].message.endswith("ask <EMAIL_ADDRESS>")
    await caller.delete(item.id)
    assert await sqlite_site.count("items") == 0


async def test_the_deny_rules_judge_what_a_guardian_wrote(sqlite_site):
    rego = {"p": 'deny contains "no" if input.item.content == "two"'}
    served = await sqlite_site.start(guardians=[swap("one", "two")], rego=rego)
    with pytest.raises(Denied):
        await served.caller(user="u").store("one")


async def test_a_blanked_result_is_nowhere_in_the_reply(sqlite_site):
    served = await sqlite_site.start(guardians=[swap("narwhal", "", READ)])
    await served.caller(user="u").store("narwhal", key="whale")
    request = pb.MemoryContextRetrievalRequest(query="whale")
    reply = await served.stub.MemoryContextRetrieval(request, metadata=served.metadata(user="u"))
    assert len(reply.hits) == 1
    assert b"narwhal" not in reply.SerializeToString()


async def test_leaving_an_entry_out_drops_a_result_and_denies_a_write(sqlite_site):
    drafts = [Draft(f"note n{n}", fields={"odd": bool(n % 2)}) for n in range(20)]
    await (await sqlite_site.start()).caller(user="u").store_batch(drafts)
    caller = (await sqlite_site.start(guardians=[guardian("hide_odd")])).caller(user="u")
    assert [hit.item.fields["odd"] for hit in await caller.search("note")] == [False] * 10
    assert [item.fields["odd"] for item in (await caller.list(page_size=7)).items] == [False] * 7
    with pytest.raises(Denied):
        await caller.store("x", fields={"odd": True})


async def test_changing_an_entry_in_place_changes_nothing(sqlite_site):
    served = await sqlite_site.start(guardians=[guardian("tamper_in_place")])
    assert (await served.caller(user="u").store("x", fields={"a": 1})).item.fields == {"a": 1}


FAULTS = "raises,exits,hangs,blocks,moves,renames,adds,doubles,nul,oversize,not json,bad denial"


@pytest.mark.parametrize("fault", [*FAULTS.split(","), "says true", "says nothing", "thread"])
async def test_a_failing_guardian_refuses_the_call(sqlite_site, fault, caplog):
    await (await sqlite_site.start()).caller(user="u").store("kept capybara")
    faulty = guardian("Faulty", timeout="200ms", fault=fault)
    if fault == "thread":
        faulty = guardian("hang_in_a_thread", timeout="200ms")
    caller = (await sqlite_site.start(guardians=[faulty])).caller(user="u")
    for attempt in (caller.store("new capybara"), caller.store_batch(["capybara"]), caller.list()):
        with pytest.raises(Unavailable, match="guardian g ") as refusal:
            await attempt
        assert "capybara" not in refusal.value.message + caplog.text
    assert await sqlite_site.count("items") == 1


async def test_a_module_beside_the_configuration_loads(sqlite_site):
    (sqlite_site.folder / "my_own_guardian.py").write_text(
        "from memwarden.guardian import Deny\ndef review(review): return Deny('mine')"
    )
    entry = {"type": "python", "name": "own", "import": "my_own_guardian:review"}
    with pytest.raises(Denied, match="mine"):
        await (await sqlite_site.start(guardians=[entry])).caller(user="u").store("x")


def package_beside(site):
    """A guardian in a package, which imports a sibling only when it's asked."""
    (site.folder / "own_package").mkdir()
    (site.folder / "own_package/rules.py").write_text(
        "from memwarden.guardian import Deny\n"
        "def review(review):\n"
        "    import own_words\n"
        "    return Deny(own_words.CODE)"
    )
    (site.folder / "own_words.py").write_text("CODE = 'sibling'")
    return [
        {"type": "python", "name": "own", "import": "own_package.rules:review", "timeout": "20s"}
    ]


@pytest.mark.parametrize("workers", [1, 2])
async def test_serve_finds_a_package_beside_the_configuration(sqlite_site, tmp_path, workers):
    config = sqlite_site.configure(guardians=package_beside(sqlite_site), workers=workers)
    async with processes.serving(tmp_path / "log", "--config", config) as (_, [address]):
        with pytest.raises(Denied, match="sibling"):
            await (await sqlite_site.connect(address)).caller(user="u").store("x")


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("doctor", "own loads"),
        ("policy explain store x --org acme --user u", "sibling"),
        ("policy test {}", "1 scenario: all passed"),
    ],
)
async def test_the_offline_commands_find_it_too(sqlite_site, tmp_path, command, shown):
    config = sqlite_site.configure(guardians=package_beside(sqlite_site))
    (scenarios := tmp_path / "own.scenarios.yaml").write_text(
        "policies: []\nprincipal: {org: acme, user: u}\nscenarios:\n"
        "  - {name: s, call: {operation: store, draft: {content: x}}, expect: {verdict: deny}}"
    )
    done = await processes.run(*command.format(scenarios).split(), "--config", config)
    assert shown in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        (guardian("absent"), "can't import"),
        (guardian("Swap", wrong=1), "Check its `options`"),
        (guardian("hide_odd", any=1), "takes no `options`"),
        (guardian("__doc__"), "needs a method"),
    ],
)
async def test_a_guardian_that_cannot_load_stops_the_start(sqlite_site, entry, advice):
    with pytest.raises(SetupError, match=rf"memwarden-0.yaml: guardians\[0\].*{advice}"):
        await sqlite_site.start(guardians=[entry])


async def test_what_a_guardian_drops_is_like_what_was_never_stored(sqlite_site):
    caller = (await sqlite_site.start()).caller(user="u", teams=["t"])
    await caller.store_batch([Draft(f"note note n{n}", fields={"odd": True}) for n in range(60)])
    await caller.store("note", key="k", fields={"odd": True})
    await caller.store("a longer clean note", key="k", tier="team")
    served = await sqlite_site.start(guardians=[guardian("hide_odd")])
    caller = served.caller(user="u", teams=["t"])
    [hit] = await caller.search("note")
    assert (hit.item.tier, hit.score) == ("team", pytest.approx(1.5 / 6))
    assert (await caller.get(key="k")).item == hit.item


async def test_a_guardian_is_asked_only_about_its_memories_and_hooks(sqlite_site, caplog):
    entry = guardian("refuse_gossip") | {"memories": ["notes", "other/nots"], "hooks": READ}
    served = await sqlite_site.start(guardians=[entry], memories=[manifest("notes")])
    default, notes = served.caller(user="u"), served.caller("notes", user="u")
    for caller in (default, notes):
        await caller.store("gossip")
    assert len((await default.list()).items) == 1
    with pytest.raises(Denied):
        await notes.list()
    assert "is to guard other/nots, but there is no such Memory" in caplog.text
    assert "default/notes" not in caplog.text


async def test_a_python_guardian_can_fail_open(sqlite_site):
    entry = guardian("Faulty", fault="raises") | {"on_failure": "allow"}
    served = await sqlite_site.start(guardians=[entry, swap("one", "two")])
    stored = await served.caller(user="u").store("one")
    assert stored.item.content == "two"
    assert ("g", "failed_open") in [(each.source, each.code) for each in stored.decision.reasons]
    assert (await served.audit())[stored.decision.id]["failed_open"] == ["g"]
