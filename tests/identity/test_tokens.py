import base64
import hmac
import json
import time

import jwt
import orjson
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from memwarden.core.errors import SetupError, Unauthenticated
from memwarden.core.principal import Principal
from memwarden.identity.claims import ClaimRules
from memwarden.identity.keys import FixedKeys, keys_from_pem
from memwarden.identity.verifier import Issuer, TokenVerifier
from tests.identity.signing import ABSENT, ISSUER, Signer, claims

SIGNER = Signer()
RSA = rsa.generate_private_key(65537, 2048)


@pytest.fixture
def verifier(trusting, tmp_path):
    (tmp_path / "key.pem").write_bytes(SIGNER.pem)
    return lambda **entry: trusting({"public_key_file": "key.pem"} | entry)


def segment(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


async def test_claims_become_the_principal(verifier):
    stated = {"agent": "a", "client": "c", "instance": "i", "subagent": True}
    token = SIGNER.token(**stated, teams=["t", "*", "t"], aud=["other", "mw"], level=3)
    principal = await verifier().verify(token)
    assert principal == Principal("acme", "u1", teams=("t", "*"), **stated)
    assert orjson.loads(orjson.dumps(principal.claims))["level"] == 3


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [("RS256", RSA), ("PS384", RSA), ("ES384", ec.generate_private_key(ec.SECP384R1())),
     ("EdDSA", ed25519.Ed25519PrivateKey.generate())],
)  # fmt: skip
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_each_kind_of_key_verifies_from_a_file(trusting, tmp_path, algorithm, key, encoding):
    signer = Signer("k", algorithm, key)
    (tmp_path / "pem").write_text((SIGNER.pem + signer.pem).decode(), encoding, newline="\r\n")
    (tmp_path / "jwks").write_text(json.dumps({"keys": [signer.jwk]}), encoding)
    for source in ({"public_key_file": "pem"}, {"jwks_file": "jwks"}):
        assert (await trusting(source).verify(signer.token())).user == "u1"


async def test_a_shared_secret_verifies(trusting, tmp_path):
    (tmp_path / "shared").write_text("s" * 32 + "\n")
    token = jwt.encode(claims(), "s" * 32, "HS256")
    assert (await trusting({"key_secret": "shared"}).verify(token)).user == "u1"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"iss": "other"}, "issuer"), ({"iss": [ISSUER]}, "issuer"), ({"iss": ABSENT}, "issuer"),
        ({"aud": "mw2"}, "audience"), ({"aud": ABSENT}, "audience"), ({"aud": {"mw": 1}}, "aud"),
        ({"exp": ABSENT}, "no exp"), ({"exp": 1}, "expired"), ({"exp": "9999999999"}, "number"),
        ({"exp": None}, "number"), ({"nbf": 9e9}, "not valid yet"), ({"iat": 9e9}, "not valid yet"),
        ({"org": ABSENT}, "org claim is missing"), ({"org": "Acme"}, "may not assert"),
        ({"org": ["acme"]}, "text"), ({"sub": 7}, "text"), ({"sub": "é" * 257}, "512 bytes"),
        ({"sub": "a\0b"}, "NUL"), ({"extra": [{"\0": 1}]}, "NUL"), ({"x": "x" * 16384}, "longer"),
        ({"extra": json.loads("[" * 20 + "]" * 20)}, "nested"), ({"teams": ["t", 1]}, "text"),
        ({"teams": [""]}, "text"), ({"teams": list(map(str, range(257)))}, "more than 256"),
        ({"subagent": "false"}, "true or"), ({"agent": "a", "act": {"sub": "b"}}, "disagrees"),
    ],
)  # fmt: skip
async def test_a_bad_claim_is_refused_by_name(verifier, changes, message):
    with pytest.raises(Unauthenticated, match=message):
        await verifier().verify(SIGNER.token(**changes))


@pytest.mark.parametrize(
    "value", [None, "", 0, [], {}, ["a"], {"sub": ""}, {"sub": None}, {"sub": 1}]
)
@pytest.mark.parametrize("claim", ["act", "agent", "client", "subagent"])
async def test_a_malformed_restriction_never_reads_as_no_restriction(verifier, claim, value):
    with pytest.raises(Unauthenticated):
        await verifier().verify(SIGNER.token(**{claim: value}))


@pytest.mark.parametrize("extra", [rb'"\ud800"', b"NaN", b"1e999", b'"\xff"'])
async def test_claims_that_cannot_be_serialised_are_refused(verifier, extra):
    payload = orjson.dumps(claims())[:-1] + b',"extra":' + extra + b"}"
    with pytest.raises(Unauthenticated, match="well-formed"):
        await verifier().verify(SIGNER.sign(payload))


async def test_the_outermost_actor_is_the_agent(verifier):
    token = SIGNER.token(act={"sub": "now", "client_id": "app", "act": {"sub": "earlier"}})
    principal = await verifier().verify(token)
    assert (principal.user, principal.agent, principal.in_person) == ("u1", "now", False)
    by_client_id = verifier(claims={"agent": "act.client_id"})
    assert (await by_client_id.verify(token)).agent == "app"
    with pytest.raises(Unauthenticated):
        await by_client_id.verify(SIGNER.token(act={"sub": "now"}))


async def test_an_agent_claim_with_a_dot_in_its_name_is_not_overlooked(verifier):
    token = SIGNER.token(**{"ext.agent": "a"})
    with pytest.raises(Unauthenticated, match="dot in its name"):
        await verifier(claims={"agent": "ext.agent"}).verify(token)
    assert (await verifier(claims={"agent": ["ext.agent"]}).verify(token)).agent == "a"


async def test_claims_can_be_renamed_nested_or_left_out(verifier):
    names = {"org": None, "user": None, "agent": "sub", "teams": "https://a.test/groups",
             "roles": "realm.roles", "instance": ["k8s.io", "pod"]}  # fmt: skip
    stated = {"https://a.test/groups": "t", "realm": {"roles": ["staff"]}, "k8s.io": {"pod": "p"}}
    found = await verifier(claims=names, roles=["staff"]).verify(SIGNER.token(org="x", **stated))
    assert found == Principal("acme", agent="u1", instance="p", teams=("t",), roles=("staff",))


@pytest.mark.parametrize(
    ("entry", "kept"),
    [
        ({}, ()),
        ({"roles": ["*", "team-admin:*"]}, ()),
        ({"roles": ["staff", "team-admin:b"]}, ("staff", "team-admin:b")),
        ({"any_team_admin": True}, ("team-admin:a", "team-admin:b")),
    ],
)
async def test_only_roles_that_the_issuer_may_assert_count(verifier, entry, kept):
    token = SIGNER.token(roles=["platform", "staff", "team-admin:a", "team-admin:b"])
    assert (await verifier(**entry).verify(token)).roles == kept


async def test_a_star_is_an_ordinary_org_name(verifier):
    with pytest.raises(Unauthenticated):
        await verifier(orgs=["*"]).verify(SIGNER.token())
    assert (await verifier(orgs=[], any_org=True).verify(SIGNER.token(org="x"))).org == "x"


async def test_required_claims(verifier):
    needs = ["act", {"claim": "verified", "value": True}, {"claim": "amr", "value": "mfa"}]
    good = {"act": {"sub": "a"}, "verified": True, "amr": ["pwd", "mfa"]}
    strict = verifier(required_claims=needs)
    assert (await strict.verify(SIGNER.token(**good))).agent == "a"
    for change in ({"act": ABSENT}, {"verified": 1}, {"verified": False}, {"amr": "no-mfa"}):
        with pytest.raises(Unauthenticated, match="required"):
            await strict.verify(SIGNER.token(**good | change))


async def test_leeway_forgives_clock_skew(verifier):
    token = SIGNER.token(exp=time.time() - 5)
    assert (await verifier(leeway="5m").verify(token)).user == "u1"
    with pytest.raises(Unauthenticated, match="expired"):
        await verifier(leeway="0s").verify(token)


async def test_the_audience_picks_between_entries_of_one_issuer(trusting, tmp_path):
    (tmp_path / "pem").write_bytes(SIGNER.pem)
    machines = {"audience": "m2m", "claims": {"user": None, "agent": "sub"}}
    both = trusting({"public_key_file": "pem"}, {"public_key_file": "pem"} | machines)
    assert (await both.verify(SIGNER.token())).in_person
    assert await both.verify(SIGNER.token(aud="m2m")) == Principal("acme", agent="u1")
    with pytest.raises(Unauthenticated, match="more than one"):
        await both.verify(SIGNER.token(aud=["mw", "m2m"]))


async def test_one_issuers_key_cannot_sign_for_another(trusting, tmp_path):
    (tmp_path / "ours").write_bytes(SIGNER.pem)
    (tmp_path / "theirs").write_bytes((theirs := Signer()).pem)
    both = trusting({"public_key_file": "ours"}, {"public_key_file": "theirs", "issuer": "b"})
    with pytest.raises(Unauthenticated, match="signature"):
        await both.verify(theirs.token())


async def test_only_a_true_signature_by_an_allowed_algorithm_passes(verifier):
    body = segment(claims())
    confused = f"{segment({'alg': 'HS256'})}.{body}"
    header, _, signature = SIGNER.token().split(".")
    stranger = Signer()
    for token in [
        *(f"{segment({'alg': alg})}.{body}." for alg in ("none", "None", "", None, ["ES256"])),
        f"{confused}.{segment(hmac.digest(SIGNER.pem, confused.encode(), 'sha256'))}",
        f"{header}.{segment(claims(sub='other'))}.{signature}",
        jwt.encode(claims(), stranger.key, "ES256", {"jwk": stranger.jwk}),
        jwt.encode(claims(), SIGNER.key, "ES256", {"crit": ["exotic"]}),
        f"{segment({'alg': 'ES256', 'kid': 1})}.{body}.{signature}",
        f"{segment(b'[' * 5000)}.{body}.",
        SIGNER.sign(b"[]"),
        *("", ".", "..", "a.b.c", "é", "\ud800"),
    ]:
        with pytest.raises(Unauthenticated) as caught:
            await verifier().verify(token)
        assert body not in caught.value.message


async def test_algorithms_narrows_what_a_key_may_sign_with(trusting, tmp_path):
    signer = Signer("k", "PS256", RSA)
    (tmp_path / "pem").write_bytes(signer.pem)
    with pytest.raises(Unauthenticated, match="algorithm"):
        await trusting({"public_key_file": "pem", "algorithms": "RS256"}).verify(signer.token())


PRIVATE = SIGNER.key.private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)


@pytest.mark.parametrize(
    ("entry", "content", "message"),
    [
        ({"public_key_file": "absent"}, b"", "absent: can't read the file"),
        ({"public_key_file": "k"}, PRIVATE, "holds a private key"),
        ({"public_key_file": "k"}, Signer(key=rsa.generate_private_key(65537, 1024)).pem, "2048"),
        ({"public_key_file": "k", "algorithms": "RS256"}, SIGNER.pem, "set algorithms to ES256"),
        ({"jwks_file": "k"}, SIGNER.pem, "not a JWK set"),
        ({"jwks_file": "k"}, b'{"keys": []}', "add a public key"),
        ({"key_secret": "k"}, b"short", "at least 32 bytes"),
        ({"key_secret": "k"}, SIGNER.pem, "not a shared secret"),
        ({"key_secret": "absent"}, b"", "MEMWARDEN_SECRET_ABSENT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_unusable_key_stops_the_start(trusting, tmp_path, entry, content, message):
    (tmp_path / "k").write_bytes(content)
    with pytest.raises(SetupError, match=rf"^auth.issuers\[0\]: .*{message}"):
        trusting(entry)


def caching(**options):
    keys = FixedKeys(keys_from_pem(SIGNER.pem.decode()))
    return TokenVerifier([Issuer(ISSUER, ("mw",), keys, ClaimRules(None, None))], **options)


async def test_a_cached_token_still_expires():
    now = [99.0]
    verifier, token = caching(clock=lambda: now[0]), SIGNER.token(exp=100)
    assert await verifier.verify(token) is await verifier.verify(token)
    now[0] = 100.0
    with pytest.raises(Unauthenticated, match="expired"):
        await verifier.verify(token)


async def test_the_cache_forgets_the_least_recently_used_token():
    a, b, c = (SIGNER.token(sub=name, exp=9_000_000_000) for name in "abc")
    verifier = caching(cache_bytes=2 * len(a))
    first = {token: await verifier.verify(token) for token in (a, b, a, c)}
    assert await verifier.verify(a) is first[a]
    assert await verifier.verify(b) is not first[b]
