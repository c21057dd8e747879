import asyncio

import jwt
import pytest
from aiohttp import web

from memwarden.core.errors import Refusal, Unauthenticated, Unavailable
from tests.identity.signing import Signer, claims

OLD, NEW = Signer("old"), Signer("new")


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():  # noqa: ASYNC110 - the verifier has no event to wait for
            await asyncio.sleep(0.01)


async def eventually(verifier, token, outcome):
    """Waits until the token is refused with that error, or accepted if `outcome` is None."""

    async def reached():
        try:
            await verifier.verify(token)
        except Refusal as refusal:
            return type(refusal) is outcome
        return outcome is None

    await until(reached)


@pytest.fixture
def verifier(trusting, jwks):
    jwks.keys = [OLD.jwk]
    return lambda **entry: trusting({"jwks_url": jwks.url} | entry)


async def test_concurrent_calls_share_one_fetch_and_a_new_key_works_at_once(verifier, jwks):
    verifier = verifier()
    for fetches, signer in enumerate([OLD, NEW], start=1):
        jwks.keys = [signer.jwk]
        found = await asyncio.gather(*(verifier.verify(signer.token(sub=s)) for s in "abcdef"))
        assert [principal.user for principal in found] == list("abcdef")
        assert len(jwks.requests) == fetches


async def test_made_up_key_ids_do_not_each_cause_a_fetch(verifier, jwks):
    verifier = verifier()
    await verifier.verify(OLD.token())
    for number in range(20):
        with pytest.raises(Unauthenticated):
            await verifier.verify(Signer(str(number), key=OLD.key).token())
    assert len(jwks.requests) == 2


@pytest.mark.parametrize("remaining", [[NEW.jwk], [], [Signer("old").jwk]])
async def test_a_removed_key_stops_even_a_cached_token(verifier, jwks, remaining):
    verifier, token = verifier(keys_refresh="20ms"), OLD.token()
    assert (await verifier.verify(token)).user == "u1"
    jwks.keys = remaining
    await eventually(verifier, token, Unauthenticated)


async def test_a_replaced_key_file_is_picked_up(trusting, tmp_path):
    (tmp_path / "pem").write_bytes(OLD.pem)
    verifier, token = trusting({"public_key_file": "pem", "keys_refresh": "20ms"}), OLD.token()
    await verifier.verify(token)
    (tmp_path / "pem").write_bytes(NEW.pem)
    await eventually(verifier, token, Unauthenticated)
    assert (await verifier.verify(NEW.token())).user == "u1"


async def test_known_keys_outlast_an_outage_and_unknown_ones_are_retryable(verifier, jwks):
    verifier = verifier()
    await verifier.verify(OLD.token())
    jwks.fault = lambda: web.Response(status=503)
    with pytest.raises(Unavailable):
        await verifier.verify(NEW.token())
    assert (await verifier.verify(OLD.token(sub="later"))).user == "later"


async def test_a_long_outage_ends_trust_and_recovery_needs_no_help(verifier, jwks):
    verifier, token = verifier(keys_refresh="20ms", keys_max_age="300ms"), OLD.token()
    await eventually(verifier, token, None)
    jwks.fault = lambda: web.Response(status=503)
    await eventually(verifier, token, Unavailable)
    jwks.fault = None
    await eventually(verifier, token, None)
    assert set(jwks.requests) == {"/keys"}


@pytest.mark.parametrize(
    ("fault", "logged"),
    [
        (lambda: web.Response(status=302, headers={"Location": "/elsewhere"}), "status 302"),
        (lambda: web.Response(text="<html>"), "not a JWK set"),
        (lambda: web.json_response({"keys": {}}), "not a JWK set"),
        (lambda: web.json_response({"keys": [OLD.jwk], "pad": "x" * 2**20}), "larger than"),
    ],
)
async def test_a_bad_answer_is_unavailable_and_logged(verifier, jwks, caplog, fault, logged):
    jwks.fault = fault
    with pytest.raises(Unavailable):
        await verifier().verify(OLD.token())
    assert logged in caplog.text
    assert "/elsewhere" not in jwks.requests


async def test_a_stalled_issuer_times_out(verifier, jwks):
    jwks.open.clear()
    with pytest.raises(Unavailable):
        await verifier(keys_timeout="50ms").verify(OLD.token())


async def test_a_caller_that_gives_up_leaves_the_fetch_to_the_others(verifier, jwks):
    verifier = verifier()
    jwks.open.clear()
    first, second = (asyncio.create_task(verifier.verify(OLD.token())) for _ in range(2))
    await until(lambda: asyncio.sleep(0, jwks.requests))
    first.cancel()
    jwks.open.set()
    assert (await second).user == "u1"
    assert len(jwks.requests) == 1


async def test_keys_unfit_for_verifying_are_ignored(verifier, jwks):
    unfit = {name: Signer(name) for name in ("enc", "ops", "alg", "private")}
    jwks.keys += [
        unfit["enc"].jwk | {"use": "enc"},
        unfit["ops"].jwk | {"key_ops": ["encrypt"]},
        unfit["alg"].jwk | {"alg": "ES384"},
        jwt.get_algorithm_by_name("ES256").to_jwk(unfit["private"].key, as_dict=True),
        {"kty": "oct", "kid": "oct", "k": jwt.utils.base64url_encode(b"s" * 32).decode()},
        *(None, {}, {"kty": "RSA", "n": 1, "e": []}, {"kty": "oct"}, NEW.jwk | {"alg": "none"}),
    ]
    verifier = verifier()
    assert (await verifier.verify(OLD.token())).user == "u1"
    shared = jwt.encode(claims(), b"s" * 32, "HS256", {"kid": "oct"})
    for token in (shared, *(signer.token() for signer in unfit.values())):
        with pytest.raises(Unauthenticated):
            await verifier.verify(token)
