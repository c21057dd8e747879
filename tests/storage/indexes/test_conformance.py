"""What every vector index does. MEMWARDEN_TEST_<KIND> holds the secret of a real one to try.

That index must take vectors of 384 dimensions. Each test uses a new space, and clears it.
"""

import asyncio
import os
import secrets
from uuid import UUID

import numpy as np
import pytest

from memwarden.storage.indexes.connection import opener_of
from memwarden.vector_index import MOST_HITS, IndexDown, Point, Unsuitable
from tests.storage.indexes.conftest import DIMENSIONS
from tests.support.index_service import KEY, KINDS, loopback_socket

PREFIX = "MEMWARDEN_TEST_"
REAL = {
    name.removeprefix(PREFIX).lower().replace("__", "."): secret
    for name, secret in os.environ.items()
    if name.startswith(PREFIX) and (name.removeprefix(PREFIX).lower() in KINDS or "__" in name)
}
A, B, C = "a" * 32, "b" * 32, "c" * 32


def points(count, scope=A, seed=0):
    rows = np.random.default_rng(seed).normal(size=(count, DIMENSIONS)).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return [Point(UUID(bytes=secrets.token_bytes(16)), scope, row) for row in rows]


def ids(some):
    return [each.id for each in some]


async def shown(index, space, asked, expected):
    """Waits for a service whose writes show late."""
    for _ in range(240):
        if (seen := set(await index.visible(space, ids(asked)))) == set(ids(expected)):
            return
        await asyncio.sleep(0.25)
    assert seen == set(ids(expected))


async def patiently(method, *arguments):
    """A real service may throttle."""
    for _ in range(10):
        try:
            return await method(*arguments)
        except IndexDown as outage:
            await asyncio.sleep(outage.retry_after or 1)
    return await method(*arguments)


async def filled(index, space, some):
    assert not await patiently(index.put, space, some)
    await shown(index, space, some, some)
    return some


@pytest.fixture
def secret(request, kind):
    return REAL.get(kind) or request.getfixturevalue("service").url


@pytest.fixture
async def opened(kind):
    made = []

    def opened(secret, dimensions=DIMENSIONS):
        made.append(opener_of(kind)(secret, dimensions))
        return made[-1]

    yield opened
    for each in made:
        await each.close()


@pytest.fixture
async def index(opened, secret):
    index = opened(secret)
    await index.prepare()
    return index


@pytest.fixture
async def spaces(index):
    made = secrets.token_hex(16), secrets.token_hex(16)
    yield made
    for each in made:
        await index.clear(each)


@pytest.fixture
def space(spaces):
    return spaces[0]


@pytest.mark.parametrize("kind", dict.fromkeys([*KINDS, *REAL]))
class TestAnyService:
    async def test_the_nearest_come_first_with_their_cosines(self, index, space):
        some = await filled(index, space, points(30))
        query = -some[0].vector  # so that cosines of both signs are among them
        found = await index.nearest(space, [A], query, 40)
        expected = sorted(some, key=lambda each: -float(each.vector @ query))
        assert ids(found) == ids(expected)
        cosines = [float(each.vector @ query) for each in expected]
        assert [each.similarity for each in found] == pytest.approx(cosines, abs=2e-3)
        assert ids(await index.nearest(space, [A], query, 3)) == ids(expected[:3])

    async def test_a_small_scope_beside_a_large_one_fills_its_page(self, index, space):
        crowd = await filled(index, space, points(300, B))
        few = await filled(index, space, points(5, A, seed=1) + points(4, C, seed=2))
        assert set(ids(await index.nearest(space, [A], crowd[0].vector, 5))) == set(ids(few[:5]))
        assert set(ids(await index.nearest(space, [A, C], crowd[0].vector, 20))) == set(ids(few))

    async def test_a_caller_in_hundreds_of_teams_searches_them_at_once(self, index, space):
        [point] = await filled(index, space, points(1))
        scopes = [secrets.token_hex(16) for _ in range(1000)] + [A]
        assert ids(await index.nearest(space, scopes, point.vector, 5)) == [point.id]

    async def test_spaces_never_mix(self, index, spaces):
        one, other = spaces
        ours, theirs = await filled(index, one, points(3)), await filled(index, other, points(3))
        assert set(ids(await index.nearest(one, [A], ours[0].vector, 10))) == set(ids(ours))
        await index.clear(one)
        await shown(index, one, ours, [])
        await shown(index, other, theirs, theirs)

    async def test_a_space_never_used_is_empty(self, index, space):
        [point] = points(1)
        await index.remove(space, [point.id])
        await index.clear(space)
        assert not await index.visible(space, [point.id])
        assert not await index.nearest(space, [A], point.vector, 5)

    async def test_no_points_is_nothing_to_do(self, index, space):
        await index.remove(space, [])
        assert not await index.put(space, [])
        assert not await index.visible(space, [])

    async def test_writes_can_be_repeated(self, index, space):
        some = await filled(index, space, points(4))
        await filled(index, space, some)
        for _ in range(2):
            await index.remove(space, ids(some[:2]))
        await shown(index, space, some, some[2:])
        assert set(ids(await index.nearest(space, [A], some[0].vector, 10))) == set(ids(some[2:]))

    async def test_thousands_of_points_are_split_to_fit_the_limits(self, index, space):
        some = await filled(index, space, points(2500))
        assert len(await index.nearest(space, [A], some[0].vector, MOST_HITS)) == MOST_HITS
        await patiently(index.remove, space, ids(some[1:]) + ids(points(3000)))
        await shown(index, space, some + points(9000), some[:1])

    async def test_several_sidecars_prepare_at_once(self, opened, secret):
        several = [opened(secret) for _ in range(4)]
        await asyncio.gather(*(each.prepare() for each in several))
        assert not await several[0].nearest(A, [A], points(1)[0].vector, 1)

    async def test_removing_needs_no_preparing(self, opened, secret):
        index, space, some = opened(secret), secrets.token_hex(16), ids(points(1))
        await index.remove(space, some)
        await index.clear(space)
        assert not await index.visible(space, some)


class TestFaults:
    @pytest.fixture
    def secret(self, service):
        return service.url

    @pytest.fixture(params=["put", "remove", "visible", "nearest", "clear", "prepare"])
    def call(self, request, index):
        [point] = points(1)
        arguments = {
            "put": (A, [point]),
            "remove": (A, [point.id]),
            "visible": (A, [point.id]),
            "nearest": (A, [A], point.vector, 5),
            "clear": (A,),
            "prepare": (),
        }
        return lambda: getattr(index, request.param)(*arguments[request.param])

    @pytest.mark.parametrize(("fault", "amount"), [("down", True), ("throttled", 1000)])
    async def test_a_failure_is_raised_without_retrying_and_then_passes(
        self, service, call, fault, amount
    ):
        before = len(service.requests)
        setattr(service.faults, fault, amount)
        with pytest.raises(IndexDown) as raised:
            await call()
        assert len(service.requests) - before == 1
        assert KEY not in str(raised.value)
        setattr(service.faults, fault, 0)
        await call()

    async def test_a_call_to_a_silent_service_can_be_cancelled(self, service, call):
        service.faults.silent = True
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call(), 0.1)
        service.faults.silent = False
        await call()

    async def test_a_lagging_write_is_not_called_visible(self, service, index):
        old, new = await filled(index, A, points(2)), points(2)
        service.faults.lagging = True
        await index.put(A, new)
        await index.remove(A, ids(old))
        assert set(await index.visible(A, ids(old + new))) == set(ids(old))
        service.faults.lagging = False
        await shown(index, A, old + new, new)

    async def test_a_partial_failure_never_passes_for_success(self, service, index):
        some = points(6)
        service.faults.refused = 2
        try:
            failed = set(await index.put(A, some))
        except IndexDown:
            failed = set(ids(some))
        missing = set(ids(some)) - set(service.points())
        assert len(missing) == 2
        assert missing <= failed

    async def test_it_holds_only_the_id_the_scope_and_the_space(self, service, index):
        [point] = await filled(index, B, points(1))
        assert {k: sorted(v.values()) for k, v in service.points().items()} == {point.id: [A, B]}

    async def test_a_wrong_key_is_for_the_operator(self, service, opened):
        with pytest.raises(Unsuitable, match="key") as raised:
            await opened(service.url.replace(KEY, "wrong-sesame")).prepare()
        assert "sesame" not in str(raised.value)

    async def test_nobody_listening_is_an_outage(self, opened):
        with loopback_socket() as unused, pytest.raises(IndexDown):
            await opened(f"http://:{KEY}@127.0.0.1:{unused.getsockname()[1]}").prepare()

    async def test_after_losing_everything_it_is_prepared_again(self, service, index):
        some = await filled(index, A, points(2))
        service.wipe()
        assert not await index.visible(A, ids(some))
        await index.prepare()
        await filled(index, A, some)

    @pytest.mark.parametrize("text", ["", KEY, f"ftp://{KEY}", f"http://h:1/?{KEY}=1", "http://:x"])
    async def test_a_secret_that_makes_no_sense_is_not_quoted(self, opened, text):
        with pytest.raises(Unsuitable, match="secret") as raised:
            opened(text)
        assert KEY not in str(raised.value)
