"""Pseudonyms and encryption."""

import contextlib
import json
import random
import re

import pytest

from memwarden import Draft, FailedPrecondition, Field
from tests.support.processes import run
from tests.support.sidecars import Site, eventually, manifest

ENCRYPTED = {"encryption": "required"}
PSEUDONYMS = [manifest("default", privacy={"piiHandling": "pseudonymize"})]
ADMIN = {"user": "u", "teams": ["t"], "roles": ["org-admin"]}
OLD, NEW = "0123456789abcdef" * 2, "fedcba9876543210" * 2


async def test_a_search_for_an_address_finds_it_though_it_was_never_stored(site, endpoint):
    served = await site.start(memories=PSEUDONYMS, memory=endpoint.settings())
    caller = served.caller(**ADMIN)
    fields = {"to": "ivo.brandt@example.net"}
    text = "Ivo.Brandt@example.net, on +44 20 7946 0958, wants a refund"
    item = (await caller.store(text, fields=fields, tier="org")).item
    await caller.store("other@example.net wants a refund", fields={"to": "other@example.net"})
    assert re.fullmatch(r"<EMAIL_ADDRESS_\w+>, on <PHONE_NUMBER_\w+>, wants a refund", item.content)
    for query in ("ivo.brandt@example.net", "IVO.BRANDT@EXAMPLE.NET?", "+442079460958"):
        assert [hit.item for hit in await caller.search(query)] == [item]
    assert list((await caller.list(filter=fields)).items) == [item]
    assert list(await caller.search("nobody@example.net")) == []
    assert (await caller.update(item.id, ttl=60)).item.content == item.content
    await served.audit()
    assert b"brandt" not in site.dump() + repr(endpoint.texts).lower().encode()

    again = (await site.start(memories=PSEUDONYMS, memory=endpoint.settings())).caller(user="v")
    assert (await again.store(text)).item.content == item.content
    rival = (await served.caller(org="rival", user="u").store(text)).item
    assert rival.content.split()[0] != item.content.split()[0]


async def test_a_policy_that_redacts_takes_pseudonyms_too(sqlite_site):
    await (await sqlite_site.start(memories=PSEUDONYMS)).caller(user="u").store("a@example.com")
    served = await sqlite_site.start(
        memories=PSEUDONYMS, rego={"p": 'redact contains "EMAIL_ADDRESS"'}
    )
    caller = served.caller(user="u")
    await caller.store("b@example.com")
    assert [item.content for item in (await caller.list()).items] == ["<EMAIL_ADDRESS>"] * 2


async def test_a_dump_of_an_encrypted_memory_holds_no_stored_word(placed):
    placed.encrypted = True
    served = await placed.start(memories=[manifest("default")])
    caller = served.caller(user="u")
    fields = {"pangolin": {"tamarin": ["meerkat", 987654321]}}
    item = (await caller.store("wolverine chinchilla", key="armadillo", fields=fields)).item
    assert (await caller.get(key="armadillo")).item == item
    assert [hit.item for hit in await caller.search("wolverines")] == [item]
    assert list(
        (await caller.list(filter=Field("pangolin.tamarin").contains("meerkat"))).items
    ) == [item]
    assert len({(await caller.store("ocelot")).item.id for _ in range(2)}) == 1
    audit = await served.audit()
    dump = placed.dump().decode("latin1")
    assert item.id in dump
    words = [
        "pangolin",
        "tamarin",
        "meerkat",
        "987654321",
        "wolverin",
        "chinchill",
        "armadillo",
        "ocelot",
    ]
    assert [w for w in words if w in dump or w.encode().hex() in dump] == []
    assert not any("query" in record for record in audit.values())


async def test_recall_with_encryption_equals_recall_without(site, endpoint):
    memories = [manifest("plain"), manifest("sealed", privacy=ENCRYPTED)]
    caller = (await site.start(memories=memories, memory=endpoint.settings())).caller(**ADMIN)
    rng, words = random.Random(4), [f"word{n}" for n in range(80)]
    drafts = [
        Draft(
            " ".join(rng.choices(words, k=rng.randint(4, 20))),
            fields={"n": n % 100, "at": f"2030-01-{n % 28 + 1:02}T00:00:00Z"},
            tier=rng.choice(["personal", "team", "org"]),
        )
        for n in range(500)
    ]
    for memory in ("plain", "sealed"):
        await caller.store_batch(drafts, memory=memory)
    filters = [
        None,
        Field("n") == 7,
        [Field("at") > "2030-01-20T00:00:00Z", Field("$origin") != "external"],
    ]
    for number in range(12):
        query, wanted = " ".join(rng.sample(words, 3)), filters[number % 3]
        plain, sealed = [
            [
                (hit.item.content, hit.score)
                for hit in await caller.search(query, filter=wanted, memory=m)
            ]
            for m in ("plain", "sealed")
        ]
        assert sealed == plain != []
    listed = [
        item.fields["n"]
        async for item in caller.list_all(filter=filters[1], page_size=2, memory="sealed")
    ]
    assert listed == [7] * 5


async def test_the_master_key_rotates_without_rewriting_an_item(site):
    memories = [manifest("default", privacy=ENCRYPTED), manifest("open")]
    site.environ["MEMWARDEN_SECRET_MASTER_KEY"] = OLD
    before = await site.start(memories=memories)
    item = (await before.caller(user="u").store("secret plan")).item
    rows = await site.query("SELECT * FROM items")
    await before.stop()

    site.environ["MEMWARDEN_SECRET_MASTER_KEY"] = NEW
    caller = (await site.start(memories=memories)).caller(user="u")
    stranger = (await site.start(memories=memories)).caller(org="new", user="u")
    for attempt in (caller.get(item.id), caller.search("plan"), stranger.store("x")):
        with pytest.raises(FailedPrecondition, match="wrong master key"):
            await attempt
    assert (await caller.get_memory()).phase == "failed"
    await caller.list(memory="open")

    keys = {"MEMWARDEN_SECRET_MASTER_KEY": NEW, "MEMWARDEN_SECRET_OLD_KEY": OLD}
    assert (
        "other_key_secrets"
        in (await run("rotate-key", "--config", site.configure(), **keys)).stderr
    )
    config = site.configure(encryption={"other_key_secrets": ["old-key"]})
    assert "Wrapped 2 keys" in (await run("rotate-key", "--config", config, **keys)).stdout

    async def ready():
        return (await caller.get_memory()).phase == "ready"

    await eventually(ready)
    assert (await caller.get(item.id)).item == item
    assert await site.query("SELECT * FROM items") == rows
    assert OLD.encode() not in site.dump()


async def test_the_development_master_key_is_made_once_and_must_not_be_lost(sqlite_site):
    memories = [manifest("default", privacy=ENCRYPTED)]
    await (await sqlite_site.start(memories=memories)).caller(user="u").store("kept")
    caller = (await sqlite_site.start(memories=memories)).caller(user="u")
    assert (await caller.list()).items[0].content == "kept"
    (sqlite_site.state / "master.key").unlink()
    with pytest.raises(FailedPrecondition, match="master key"):
        await (await sqlite_site.start(memories=memories)).caller(user="u").list()
    sqlite_site.environ["MEMWARDEN_SECRET_MASTER_KEY"] = "short"
    with pytest.raises(FailedPrecondition, match="at least 32"):
        await (await sqlite_site.start(memories=memories)).caller(user="u").store("x")


async def test_a_sealed_text_opens_only_in_its_own_item(site):
    caller = (await site.start(memories=[manifest("default", privacy=ENCRYPTED)])).caller(user="u")
    one, other = [each.item.id for each in (await caller.store_batch(["one", "two"])).stored]
    await site.query(f"UPDATE items SET content = (SELECT content FROM items WHERE id = '{one}')")
    with pytest.raises(FailedPrecondition, match="decrypted"):
        await caller.get(other)


@pytest.mark.parametrize("was_encrypted", [False, True])
async def test_switching_encryption_over_stored_items_is_refused(placed, was_encrypted):
    placed.encrypted = was_encrypted
    first = await placed.start(memories=[manifest("default")])
    await first.caller(user="u").store("x", key="k")
    await first.stop()
    placed.encrypted = not was_encrypted
    caller = (await placed.start(memories=[manifest("default")])).caller(user="u")
    for attempt in (caller.list(), caller.store("y", key="k")):
        with pytest.raises(FailedPrecondition, match="encryption was changed"):
            await attempt


async def test_a_sidecar_with_another_manifest_never_answers_with_ciphertext(site):
    served = []
    for name, privacy in (("plain", {}), ("encrypted", ENCRYPTED)):
        (site.folder / f"{name}.json").write_text(json.dumps(manifest("default", privacy=privacy)))
        served.append(await site.start(paths={"memories": [f"{name}.json"]}))
    unaware, aware = (each.caller(user="u") for each in served)
    item = (await aware.store("the plan")).item
    for call in (
        unaware.list,
        lambda: unaware.get(item.id),
        lambda: unaware.update(item.id, fields={"a": 1}),
    ):
        with pytest.raises(FailedPrecondition) as raised:
            await call()
        assert raised.value.reason == "UNDECRYPTABLE"


async def test_reembed_opens_encrypted_items_in_every_database(postgres_site, postgres, endpoint):
    site, elsewhere = postgres_site, {"type": "pgvector", "connectionSecretRef": {"name": "db"}}
    site.environ["MEMWARDEN_SECRET_DB"] = postgres.create_database()
    memories = [manifest("default", privacy=ENCRYPTED, backend=elsewhere)]
    old = await site.start(memories=memories, memory=endpoint.settings("model-a"))
    await old.caller(user="u").store("plain words")
    await old.stop()
    settings = {"memories": memories, "memory": endpoint.settings("model-b")}
    early = await site.start(**settings)
    assert "reembed" in (await early.caller(user="u").get_memory()).reason
    await early.stop()
    assert (
        await run("reembed", "--config", site.configure(**settings), **site.environ)
    ).returncode == 0
    caller = (await site.start(**settings)).caller(user="u")
    assert len(list(await caller.search("plain words", mode="vector", min_similarity=0.99))) == 1


@pytest.mark.parametrize("kind", ["postgres", "redis"])
async def test_a_backend_refuses_the_keys_of_another_home(tmp_path, postgres, redis, kind):
    url = redis.url() if kind == "redis" else postgres.create_database()
    backend = {"type": kind, "connectionSecretRef": {"name": "db"}}
    callers = []
    async with contextlib.AsyncExitStack() as stack:
        for name in ("one", "other"):
            (tmp_path / name).mkdir()
            stack.push_async_callback((site := Site(tmp_path / name)).close)
            site.environ = {"MEMWARDEN_SECRET_DB": url, "MEMWARDEN_SECRET_MASTER_KEY": OLD}
            served = await site.start(
                memories=[manifest("default", privacy=ENCRYPTED, backend=backend)]
            )
            callers.append(served.caller(user="u"))
        await callers[0].store("mine", key="lock", if_version=0)
        with pytest.raises(FailedPrecondition, match="another home database"):
            await callers[1].store("mine too", key="lock", if_version=0)


async def test_a_sidecar_with_another_master_key_cannot_lock_the_rest_out(sqlite_site):
    memories, sidecars = [manifest("default", privacy=ENCRYPTED)], []
    for key in (OLD, NEW):
        sqlite_site.environ = {"MEMWARDEN_SECRET_MASTER_KEY": key}
        sidecars.append(await sqlite_site.start(memories=memories))
    await sidecars[0].caller(user="u").store("x")
    with pytest.raises(FailedPrecondition, match="wrong master key"):
        await sidecars[1].caller(org="new", user="u").store("y")
    await sidecars[0].caller(org="new", user="u").store("y")


async def test_rotating_the_wrong_database_says_to_keep_the_old_key(sqlite_site):
    refused = await run("rotate-key", "--config", sqlite_site.configure())
    assert (refused.returncode, "Keep the old master key" in refused.stderr) == (1, True)
