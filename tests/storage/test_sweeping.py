from tests.support.records import NOW, Driver


async def test_a_backlog_goes_in_small_steps_and_holds_up_no_other_org(store, monkeypatch):
    monkeypatch.setattr("memwarden.storage.sweeping._BATCH_TERMS", 50)
    monkeypatch.setattr("memwarden.storage.sweeping._ORG_TERMS", 200)
    heavy, quiet = Driver(store), Driver(store, org="quiet")
    texts = [" ".join(f"t{item}x{n}" for n in range(40)) for item in range(12)]
    await heavy.put([heavy.item(text, expire_time=NOW + 1) for text in texts])
    await quiet.put([quiet.item(expire_time=NOW + 2)])
    assert await store.upkeep.sweep(NOW + 2, 1000) == 5 + 1
    assert (len(await heavy.page()), await quiet.page()) == (7, [])
    assert [await store.upkeep.sweep(NOW + 2, 1000) for _ in range(3)] == [5, 2, 0]
