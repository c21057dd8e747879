"""What every record store must do, checked against plain models."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest

from memwarden.core.embedding import EmbeddingModel
from memwarden.core.filters import Condition, Filter, Operator
from memwarden.core.items import Author, Lineage, Source
from memwarden.core.records import RequestReceipt, WriteConflict
from memwarden.core.scopes import Tier
from memwarden.storage.ports import OpenStore
from memwarden.storage.sql.database import ModelChanged, ModelState
from tests.support.records import MODEL, NOW, Driver, unit

with_vectors = pytest.mark.parametrize(
    "store", ["sqlite", "postgres", "postgres-uncached"], indirect=True
)


async def test_a_conflict_writes_nothing_of_its_commit(driver):
    [keyed, marked] = await driver.put([driver.item(key="k"), driver.item(fingerprint="f")])
    receipt = RequestReceipt("r", "digest", [{"id": keyed.id}], NOW + 1)
    await driver.commit([], receipt=receipt)
    innocent = driver.change(driver.item("innocent", scope=driver.org))
    for clash in (
        driver.item(key="k"),
        driver.item(fingerprint="f"),
        replace(keyed, version=marked.version),
        driver.item(version=1),
    ):
        with pytest.raises(WriteConflict):
            await driver.commit([innocent, driver.change(clash)])
    with pytest.raises(WriteConflict):
        await driver.commit([innocent], receipt=receipt)
    assert {item.id for item in await driver.page()} == {keyed.id, marked.id}
    assert await driver.by_keyword(["innocent"]) == []
    assert await driver.records.receipt(driver.permit, "r") == receipt


async def test_a_change_with_since_conflicts_with_a_later_card_in_its_scope(driver):
    def since(clock):
        change, index = driver.change(driver.item(lineage=Lineage(card=True)))
        return replace(change, since=clock), index

    async def clock():
        return await driver.records.clock(driver.permit, driver.personal)

    empty = await clock()
    # The commit's own changes, in this scope and between them in another, aren't later writes.
    await driver.commit([since(empty), driver.change(driver.item(scope=driver.org)), since(empty)])
    with pytest.raises(WriteConflict):
        await driver.commit([driver.change(driver.item(scope=driver.org)), since(empty)])
    read = await clock()
    await driver.put([driver.item(scope=driver.org, lineage=Lineage(card=True)), driver.item()])
    await driver.commit([driver.change(driver.item()), since(read), since(read)])
    with pytest.raises(WriteConflict):
        await driver.commit([since(read)])
    assert len(await driver.page()) == 8


async def test_a_lineage_is_kept_and_replaced_and_kind_filters_by_it(driver):
    authors = (Author("acme", user="u"), Author("acme", user="v"))
    source = Source("s", 3, Tier.TEAM, "a", authors[1], NOW)
    lineage = Lineage(True, (source,), authors, {"mark": (0, 1), "nobody's": ()})
    stored = await driver.put(
        [driver.item(lineage=each) for each in (lineage, Lineage(sources=(source,)), None)]
    )

    async def kinds(kind):
        conditions = [Condition("$kind", Operator.EQ, kind)]
        found = {item.id for item in await driver.page(conditions)}
        assert {each.item.id for each in await driver.by_keyword(["text"], 9, conditions)} == found
        return found

    assert {i.id: i.lineage for i in await driver.page()} == {i.id: i.lineage for i in stored}
    assert await kinds("card") == {stored[0].id}
    assert await kinds("note") == {stored[1].id, stored[2].id}
    change, _ = driver.change(replace(stored[0], lineage=None))
    await driver.commit([(change, None)])
    assert await kinds("card") == set()


def plain_bm25(items, terms):
    texts = {item.id: item.content.split() for item in items}
    average = sum(map(len, texts.values())) / len(texts)
    scores = {}
    for term in terms:
        holding = {i: words for i, words in texts.items() if term in words}
        rarity = math.log(1 + (len(texts) - len(holding) + 0.5) / (len(holding) + 0.5))
        for i, words in holding.items():
            norm = 0.9 * (0.6 + 0.4 * min(len(words) / average, 4))
            scores[i] = scores.get(i, 0) + rarity * words.count(term) * 1.9 / (
                words.count(term) + norm
            )
    return scores


def best_by_tier(pairs, depth):
    """The scores of each tier's best, from (item, score) pairs."""
    tiers = {}
    for item, score in pairs:
        tiers.setdefault(item.scope.tier, []).append(score)
    return {tier: sorted(scores, reverse=True)[:depth] for tier, scores in tiers.items()}


async def test_keyword_scores_follow_writes_replacements_and_deletes(driver, store):
    rng = random.Random(7)
    words = [f"w{n}" for n in range(60)]

    def text():
        return " ".join(rng.choices(words, [1 / (n + 1) for n in range(60)], k=rng.randint(1, 30)))

    def new():
        scope = rng.choices(driver.scopes, [1, 1, 1, 6])[0]
        return driver.item(text(), scope=scope, fields={"n": rng.randrange(50)})

    stranger = Driver(store, org="rival")
    await stranger.put([stranger.item(text()) for _ in range(50)])
    live = {}
    for _ in range(6):
        live |= {item.id: item for item in await driver.put([new() for _ in range(250)])}
        touched = rng.sample(list(live.values()), 120)
        await driver.remove([live.pop(item.id) for item in touched[:60]])
        live |= {
            i.id: i for i in await driver.put([replace(i, content=text()) for i in touched[60:]])
        }
        for conditions in ([], [Condition("n", Operator.EQ, 7)]):
            terms = ["w0", *rng.sample(words[1:], 2)]
            expected = plain_bm25(live.values(), terms)
            matches = await driver.by_keyword(terms, 20, conditions)
            assert {m.item.id: m.score for m in matches} == pytest.approx(
                {m.item.id: expected[m.item.id] for m in matches}
            )
            passing = [
                (live[i], s) for i, s in expected.items() if Filter(conditions).holds(live[i])
            ]
            got = best_by_tier([(m.item, m.score) for m in matches], 99)
            assert got == {t: pytest.approx(s) for t, s in best_by_tier(passing, 20).items()}
    await driver.remove(list(live.values()))
    assert await driver.by_keyword(words) == []


@with_vectors
async def test_an_item_is_as_near_as_its_nearest_passage(driver):
    passages = [unit([[1, 0, 0], [0, 1, 0]]), unit([[1, 1, 0]]), unit([[0, -1, 0]])]
    both, between, _ = await driver.put([driver.item() for _ in range(3)], passages)
    matches = await driver.by_vector(unit([0, 1, 0]), floor=0.5)
    assert [(m.item, round(m.score, 3)) for m in matches] == [(both, 1), (between, 0.707)]
    assert len(await driver.by_vector(unit([0, 1, 0]))) == 3
    [moved] = await driver.put([both], [unit([[0, 0, 1]])])
    assert [m.item for m in await driver.by_vector(unit([0, 1, 0]), floor=0.5)] == [between]
    assert [m.item for m in await driver.by_vector(unit([0, 0, 1]), depth=1)] == [moved]


def clustered(rng, count, centres):
    return unit(centres[rng.integers(len(centres), size=count)] + rng.normal(size=(count, 48)))


@with_vectors
async def test_small_and_large_scopes_of_a_large_table_get_full_pages_and_recall(store):
    rng = np.random.default_rng(3)
    centres = rng.normal(size=(20, 48))
    tenants = []
    for org, count in (("small", 120), ("large", 5880)):
        driver, vectors = Driver(store, org), clustered(rng, count, centres)
        items = [driver.item(f"n{n}", fields={"n": n % 100}) for n in range(count)]
        tenants.append((driver, await driver.put(items, vectors[:, None]), vectors))
    await store.upkeep.tune()
    for driver, items, vectors in tenants:
        await driver.remove(items[:10])
        for kept in (100, 50, 1):  # per cent that the filter keeps
            conditions = [Condition("n", Operator.GTE, 100 - kept)] if kept < 100 else []
            rows = [n for n in range(10, len(items)) if n % 100 >= 100 - kept]
            recalls = []
            for query in clustered(rng, 50, centres):
                exact = {items[rows[n]].id for n in np.argsort(-vectors[rows] @ query)[:20]}
                matches = await driver.by_vector(query, 20, conditions)
                assert len(matches) == len(exact)
                recalls.append(len(exact & {m.item.id for m in matches}) / len(exact))
            assert np.mean(recalls) >= 0.95


SCALARS = [
    *(
        None,
        True,
        False,
        0,
        1,
        -1,
        9,
        10,
        2.5,
        1e300,
        1.7666606001234568e18,
        "",
        "9",
        "10",
        "a",
        "B",
        "é",
        "𐍈",
        "\uffff",
    ),
    *("2026-01-01T00:00:00Z", "2026-01-01T02:00:00+02:00", "2025-12-31t23:59:59.5z", "2026"),
    *('"', "\\", "$v0", "2026-13-01T00:00:00Z"),
]
NAMES = ["a", "b", '"', "é \\", "$x", "0", "*"]


async def test_filters_agree_with_their_definition(driver):
    rng = random.Random(11)

    def value(depth):
        roll = rng.random()
        if depth and roll < 0.2:
            return [value(depth - 1) for _ in range(rng.randrange(4))]
        if depth and roll < 0.45:
            return {name: value(depth - 1) for name in rng.sample(NAMES, 4)}
        return rng.choice(SCALARS)

    items = [driver.item(fields={n: value(2) for n in rng.sample(NAMES, 5)}) for _ in range(150)]
    has_vectors = isinstance(driver.store, OpenStore)
    items = await driver.put(items, unit(np.ones((150, 1, 3))) if has_vectors else None)
    telling = 0
    for _ in range(300):
        operator = rng.choice(list(Operator))
        operand = rng.choice(SCALARS[3:] if operator in ("lt", "lte", "gt", "gte") else SCALARS)
        if operator is Operator.IN:
            operand = rng.sample(SCALARS, rng.randrange(5))
        path = [rng.choice(NAMES[:4]), *rng.sample(NAMES, rng.choice([0, 0, 1]))]
        conditions = [Condition(".".join(path), operator, operand)]
        expected = {item.id for item in items if Filter(conditions).holds(item)}
        telling += bool(expected)
        assert {item.id for item in await driver.page(conditions)} == expected, conditions
        legs = [await driver.by_keyword(["text"], 200, conditions)]
        if has_vectors:
            legs.append(await driver.by_vector(unit([1, 1, 1]), 200, conditions))
        for matches in legs:
            assert {match.item.id for match in matches} == expected, conditions
    assert telling > 150


async def test_the_sweep_is_bounded_and_spares_the_living(driver, store):
    items = [driver.item(expire_time=NOW + n, scope=driver.scopes[n % 4]) for n in range(-9, 3)]
    await driver.put(items)
    assert len(await driver.page()) == len(await driver.by_keyword(["text"])) == 2
    assert [await store.upkeep.sweep(NOW, 6) for _ in range(3)] == [6, 4, 0]
    assert len(await driver.by_keyword(["text"])) == 2


@with_vectors
async def test_a_change_of_model_shuts_out_the_old_one_and_resumes(driver, store):
    upkeep, new = store.upkeep, EmbeddingModel("new")
    items = await driver.put([driver.item(f"n{n}") for n in range(5)], unit(np.ones((5, 1, 3))))
    await driver.put([driver.item("of a type without vectors")])
    assert await upkeep.claim_model(new) == ModelState(str(MODEL))
    assert await upkeep.begin_reembed(new) == 5
    for attempt in (
        driver.by_vector(unit([1, 1, 1])),
        driver.put([driver.item()], [unit([[1, 1, 1]])]),
    ):
        with pytest.raises(ModelChanged):
            await attempt
    first = await anext(upkeep.stale_items(new, 2))
    await driver.remove([first[0]])
    await upkeep.put_vectors(new, [(item, unit([[1, 0]])) for item in first])
    assert await upkeep.claim_model(new) == ModelState("new", str(MODEL))
    assert await upkeep.begin_reembed(new) == 3
    assert [i async for batch in upkeep.stale_items(new, 2) for i in batch] == items[2:]
    await upkeep.finish_reembed(new)
    assert await upkeep.claim_model(new) == ModelState("new")
