"""What one sidecar does reaches the others, with only a pooler and the database between them."""

import pytest

from memwarden import Draft, FailedPrecondition, NotFound, PermissionDenied, Unavailable
from tests.memory.test_watch import DELETE, PUT, Stream, board
from tests.support.audit import Auditor
from tests.support.processes import run
from tests.support.sidecars import eventually, manifest

SEALED = {"encryption": "required"}
ADMIN = {"user": "boss", "roles": ["org-admin"]}


async def fleet(site, **settings):
    return [await site.start(database_timeout="60s", **settings) for _ in range(3)]


async def test_writes_deletes_and_erasures_reach_every_sidecar(postgres_site, endpoint):
    sidecars = await fleet(postgres_site, memory=endpoint.settings())
    writer, *readers = [each.caller(user="u") for each in sidecars]

    async def found():
        searches = [(each, mode) for each in readers for mode in ("vector", "keyword")]
        answers = [await each.search("note", mode=mode) for each, mode in searches]
        [texts] = {frozenset(hit.item.content for hit in hits) for hits in answers}
        return texts

    one, two, _ = (await writer.store_batch(["note one", "note two", "note three"])).stored
    assert await found() == {"note one", "note two", "note three"}
    await writer.update(one.item.id, "note first")
    await writer.delete(two.item.id)
    assert await found() == {"note first", "note three"}
    assert (await writer.erase(user="u")).complete
    assert await found() == set()
    assert await postgres_site.count("items") == 0
    assert await Auditor(sidecars[1]).findings() == set()


async def test_a_stream_follows_another_sidecar_and_resumes_on_a_third(postgres_site):
    one, other, third = await fleet(postgres_site, memories=board())
    writer, stream = one.caller(user="u"), Stream(other)
    assert await stream.events() == []
    await writer.store_batch([Draft("1", key="n"), Draft("1", key="m")])
    assert await stream.events(2) == [(PUT, "n", "1"), (PUT, "m", "1")]
    await writer.delete(key="n")
    assert await stream.events(1) == [(DELETE, "n", "")]
    await writer.store("2", key="m")
    assert await Stream(third, stream.cursor).events(1) == [(PUT, "m", "2")]


async def test_knowledge_is_written_and_purged_for_all(postgres_site):
    writer, *readers = [each.caller(**ADMIN) for each in await fleet(postgres_site)]
    for text in ("Refunds take 30 days.", "Refunds take 14 days."):
        await writer.write_files({"refunds.md": text, "always/tone.md": text}, tier="org")
        for reader in readers:
            assert (await reader.read_file("refunds.md")).file.content == text
            assert [each.content for each in (await reader.turn_context()).documents] == [text]
            assert len(await reader.search_files(text.split()[2])) == 1
    await readers[0].purge_path("refunds.md", tier="org")
    for caller in (writer, readers[1]):
        with pytest.raises(NotFound):
            await caller.read_file("refunds.md")
        assert not await caller.search_files("refunds")


async def test_policies_memories_and_the_master_key_are_reloaded(postgres_site):
    site, (old, new) = postgres_site, ("a" * 32, "b" * 32)
    (keys := site.folder / "secrets").mkdir()
    (keys / "master-key").write_text(old)
    (keys / "spare").write_text(new)
    settings = {"secrets_dir": "secrets", "encryption": {"other_key_secrets": ["spare"]}}
    rego = {"house": 'deny contains "no" if input.item.content == "never"'}
    sidecars = await fleet(site, rego=rego, memories=[manifest("default")], **settings)
    callers = [each.caller(user="u", memory="vault") for each in sidecars]

    def everywhere(attempt, error=None):
        async def holds():
            for caller in callers:
                try:
                    await attempt(caller)
                except (NotFound, PermissionDenied, FailedPrecondition, Unavailable) as refusal:
                    if not isinstance(refusal, error or ()):
                        return False
                else:
                    if error:
                        return False
            return True

        return eventually(holds)

    site.write_memories(manifest("default"), manifest("vault", privacy=SEALED))
    await everywhere(lambda caller: caller.store("a secret", key="k"))
    site.write_policy("house", 'deny contains "no" if input.item.content == "now"')
    await everywhere(lambda caller: caller.store("now"), PermissionDenied)

    rotating = site.configure(
        **settings | {"encryption": {"key_secret": "spare", "other_key_secrets": ["master-key"]}}
    )
    rotated = await run("rotate-key", "--config", rotating)
    assert rotated.returncode == 0, rotated.stderr
    (keys / "master-key").write_text(new)
    (keys / "spare").unlink()
    stranger = (await site.start(memories=[manifest("vault", privacy=SEALED)], **settings)).caller
    assert (await stranger(user="u", memory="vault").get(key="k")).item.content == "a secret"
    await everywhere(lambda caller: caller.get(key="k"))
