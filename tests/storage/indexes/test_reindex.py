"""`memwarden reindex`, run beside a sidecar as an operator would."""

import pytest

from memwarden.cli.admin import commands
from memwarden.config.config import load_config
from tests.support.index_service import service_of
from tests.support.indexed import DIMENSIONS, Indexed, backend, notes
from tests.support.processes import run
from tests.support.sidecars import eventually, manifest


@pytest.fixture
async def indexed(site, endpoint):
    with service_of("qdrant", DIMENSIONS) as service:
        yield Indexed(site, endpoint, "qdrant", service)
        await site.close()


async def reindex(indexed, *arguments, **changes):
    config = indexed.site.configure(**indexed.settings(**changes))
    return await run("reindex", *arguments, "--config", config, **indexed.site.environ)


async def filled(indexed, count=30):
    served = await indexed.start()
    await served.caller(user="u").store_batch(notes(count))
    await indexed.holds(count)
    return served


async def test_it_rebuilds_an_index_while_searches_go_on(indexed):
    served = await filled(indexed)
    before = set(indexed.service.points())
    done = await reindex(indexed)
    assert (done.returncode, done.stdout) == (
        0,
        "default/default: 30 items are in qdrant:vectors.\n",
    )
    assert ("30/30" in done.stderr, "word" in done.stderr) == (True, False)
    assert (indexed.held(), before & set(indexed.service.points())) == (30, set())
    [hit] = await served.caller(user="u").search(notes(30)[3], mode="vector", limit=1)
    assert hit.item.content == notes(30)[3]
    records = [each for each in (await served.audit()).values() if each["operation"] == "reindex"]
    assert [(each["stage"], each.get("count")) for each in records] == [
        ("start", None),
        ("end", 30),
    ]


async def test_the_sidecars_finish_a_rebuild_that_was_interrupted(indexed):
    served = await filled(indexed)
    before = set(indexed.service.points())
    await served.sidecar.backends.indexes.begin("default/default", anew=True)

    async def replaced():
        return indexed.held() == 30 and before.isdisjoint(indexed.service.points())

    await eventually(replaced)
    await indexed.phase(served, "ready", "")
    assert await indexed.site.count("feeds") == 1


async def test_it_leaves_the_copy_that_a_later_command_has_begun(indexed, monkeypatch):
    await (await filled(indexed)).stop()
    fill, later = commands._Reindex._fill, []

    async def overtaken(job, name):
        kept = await fill(job, name)
        await job.indexes.begin(name, anew=True)
        await job.indexes.poll()
        later.append(job.indexes.of(name)[-1])
        return kept

    monkeypatch.setattr(commands._Reindex, "_fill", overtaken)
    monkeypatch.setenv("MEMWARDEN_SECRET_VECTORS", indexed.service.url)
    config = load_config(indexed.site.configure(**indexed.settings()), {}, {})
    await commands.reindex(config, [], lambda *_: None, lambda _: None, abandon=False)
    assert later[0].wanted


async def test_it_moves_a_memory_from_one_index_to_another_and_home_again(indexed):
    await (await filled(indexed)).stop()
    with service_of("pinecone", DIMENSIONS) as second:
        indexed.site.environ["MEMWARDEN_SECRET_SECOND"] = second.url
        moved = {"backend": backend("pinecone", "second")}
        served = await indexed.site.start(**indexed.settings(**moved))
        caller = served.caller(user="u")
        await indexed.holds(30, second)
        await indexed.phase(
            served, "ready", "a former index still holds its vectors; run `memwarden reindex`"
        )
        await caller.store("only for the new index")
        await caller.delete((await caller.search(notes(30)[0]))[0].item.id)
        await indexed.holds(29)
        done = await reindex(indexed, "default", **moved)
        assert done.stdout.splitlines() == [
            "default/default: 30 items are in pinecone:second.",
            "default/default: cleared from qdrant:vectors.",
        ]
        assert (indexed.service.points(), indexed.held(second)) == ({}, 30)
        await indexed.phase(served, "ready", "")
        await served.stop()
        assert "it has no index" in (await reindex(indexed, backend=None)).stdout
        assert second.namespaces == {}
    assert (await indexed.site.count("feeds"), await indexed.site.count("outbox")) == (0, 0)
    caller = (await indexed.start(backend=None)).caller(user="u")
    assert (await caller.search(notes(30)[3], mode="vector"))[0].item.content == notes(30)[3]


async def test_a_former_index_that_is_out_of_reach_is_forgotten_only_when_told(indexed):
    await (await filled(indexed)).stop()
    del indexed.site.environ["MEMWARDEN_SECRET_VECTORS"]
    refused = await reindex(indexed, backend=None)
    assert (refused.returncode, "--abandon" in refused.stderr) == (1, True)
    served = await indexed.site.start(**indexed.settings(backend=None))
    assert not (await served.caller(user="u").erase(user="u")).complete
    done = await reindex(indexed, "--abandon", backend=None)
    assert "its vectors may still be in qdrant:vectors" in done.stdout
    assert (await served.caller(user="u").erase(user="u")).complete


async def test_a_failed_rebuild_leaves_the_index_in_use(indexed):
    served = await filled(indexed)
    config = indexed.site.configure(**indexed.settings())
    failed = await run("reindex", "--config", config)
    assert (failed.returncode, "MEMWARDEN_SECRET_VECTORS" in failed.stderr) == (1, True)
    assert not (await served.caller(user="u").search("word1")).degraded
    assert (await reindex(indexed)).returncode == 0
    assert indexed.held() == 30


async def test_with_the_wrong_manifests_it_clears_nothing(indexed):
    settings = indexed.settings() | {"memories": [manifest("notes", backend=backend("qdrant"))]}
    served = await indexed.site.start(**settings)
    await served.caller("notes", user="u").store("kept")
    await indexed.holds(1)
    await served.stop()
    for arguments, problem in [([], "no manifest here declares it"), (["nots"], "is no Memory")]:
        refused = await reindex(indexed, *arguments, backend=None)
        assert (refused.returncode, problem in refused.stderr, indexed.held()) == (1, True, 1)
    assert (await reindex(indexed, "notes", backend=None)).returncode == 0
    assert indexed.service.points() == {}


async def test_after_reembed_the_old_models_vectors_are_replaced(indexed):
    await (await filled(indexed)).stop()
    before = set(indexed.service.points())
    config = indexed.site.configure(**indexed.settings("model-b"))
    assert (await run("reembed", "--config", config, **indexed.site.environ)).returncode == 0
    served = await indexed.start(model="model-b")

    async def replaced():
        return indexed.held() == 30 and before.isdisjoint(indexed.service.points())

    await eventually(replaced)
    [hit] = await served.caller(user="u").search(notes(30)[3], mode="vector", limit=1)
    assert hit.similarity > 0.99
