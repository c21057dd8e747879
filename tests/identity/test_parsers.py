"""Properties of the parsers of identity headers, workload ids and their patterns."""

import string
from urllib.parse import quote, urlsplit

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from memwarden.core.errors import Unauthenticated
from memwarden.core.principal import IdPattern, is_linkerd_name, is_service_account, is_spiffe_id
from memwarden.server.listeners import from_l5d, from_xfcc

VICTIM = "spiffe://td/victim"
labels = st.text(string.ascii_lowercase + string.digits + "-", min_size=1, max_size=8)
steps = st.text(string.ascii_letters + string.digits + "._-", min_size=1, max_size=6).filter(
    lambda step: step not in (".", "..")
)
ids = st.builds(
    lambda domain, path: f"spiffe://{domain}/{'/'.join(path)}",
    labels,
    st.lists(steps, min_size=1, max_size=4),
)
_PIECES = ['"', "\\", ",", ";", "=", " ", "\n", "x", "By=", 'Subject="', f"URI={VICTIM}", VICTIM]
hostile = st.lists(st.sampled_from(_PIECES), max_size=10).map("".join)
near_ids = st.lists(
    st.sampled_from(
        ["spiffe://", "td", "/", "/a", ".", "..", "%2e", ":1", "@", "?", "#", "A", "\n"]
    ),
    max_size=6,
).map(lambda pieces: "spiffe://" + "".join(pieces))


@st.composite
def elements(draw, uri):
    """As Envoy writes one, with an RFC 2253 subject that the caller may have chosen."""
    name = "".join("\\" * (c in ',+"\\<>;') + c for c in draw(hostile).replace("\n", "\\0A"))
    optional = [f'Subject="CN={name}"', 'Subject=""', "DNS=a.test", 'Cert="-----BEGIN%20"']
    pairs = draw(st.permutations([f"URI={uri}", *draw(st.lists(st.sampled_from(optional)))]))
    return ";".join(["By=spiffe://td/proxy", "Hash=ab12", *pairs])


def parsed(parse, value):
    try:
        return parse(value)
    except Unauthenticated as refusal:
        assert "victim" not in refusal.message
        return None


@given(ids, st.data())
def test_the_last_element_names_the_caller(caller, data):
    earlier = data.draw(st.lists(elements(VICTIM), max_size=3))
    assert from_xfcc(",".join([*earlier, data.draw(elements(caller))])) == caller


@given(hostile, ids, st.data())
def test_nothing_that_a_caller_sends_makes_it_someone_else(sent, caller, data):
    assert parsed(from_xfcc, f"{sent},{data.draw(elements(caller))}") in (caller, None)


@given(st.sampled_from(["", f"URI={VICTIM}", f'URI={VICTIM};Subject="']) | hostile, st.data())
def test_a_caller_with_no_uri_cannot_borrow_one(sent, data):
    assert parsed(from_xfcc, f"{sent},{data.draw(elements(''))}") is None


@given(hostile | st.text() | near_ids)
def test_any_header_gives_an_id_or_a_refusal(value):
    found = parsed(from_xfcc, value)
    assert found is None or (is_spiffe_id(found) and found in value)
    found = parsed(from_l5d, value)
    assert found is None or (found == value and not set(found) & set(', ;"\n'))


@pytest.mark.parametrize(
    "value",
    [
        "",
        f"URI={VICTIM},",
        f"URI={VICTIM};",
        f"URI={VICTIM};URI={VICTIM}",
        f"URI={VICTIM};uri=spiffe://td/other",
        f"URI={VICTIM},Hash=ab",
        f'Subject="open,URI={VICTIM}',
        f'Subject="a"b,URI={VICTIM}',
        f'URI={VICTIM};Subject="a\\"',
        f"URI={VICTIM}\n",
        "a=b;" * 20_000 + f"URI={VICTIM}",
    ],
    ids=lambda value: value[:60],
)
def test_a_malformed_header_is_refused(value):
    assert parsed(from_xfcc, value) is None


def test_linkerds_header_cannot_name_a_service_account():
    assert parsed(from_l5d, "system:serviceaccount:acme:support") is None


@given(near_ids | ids)
@example("spiffe://td/a/../b")
@example("spiffe://td/a/")
@example("spiffe://td/a\n")
@example("spiffe://TD/a")
@example("spiffe://td/...")
def test_a_spiffe_id_is_a_url_with_one_spelling(text):
    url = urlsplit(text)
    path = url.path.split("/")[1:]
    plain = (
        text == f"spiffe://{url.hostname}{url.path}"
        and quote(url.hostname or "") == url.hostname
        and quote(url.path) == url.path
        and bool(path)
        and not {"", ".", ".."} & set(path)
    )
    assert is_spiffe_id(text) == plain


@given(ids | near_ids | st.builds("system:serviceaccount:{}:{}".format, labels, steps))
def test_no_id_is_of_two_kinds(text):
    assert is_spiffe_id(text) + is_service_account(text) + is_linkerd_name(text) <= 1


@given(ids, ids)
def test_a_pattern_without_holes_matches_only_itself(one, other):
    pattern = IdPattern.parse(one)
    assert pattern.match(one) == {}
    for near in {other, f"{one}/x", f"{one}x", one[:-1], one.replace(".", "x")} - {one}:
        assert pattern.match(near) is None


@given(labels, labels, labels)
def test_a_hole_takes_exactly_one_part(org, agent, extra):
    for shape, joint in (
        ("spiffe://td/ns/{org}/sa/{agent}", "/"),
        ("system:serviceaccount:{org}:{agent}", ":"),
        ("{agent}.{org}.serviceaccount.identity.linkerd.cluster.local", "."),
    ):
        pattern = IdPattern.parse(shape)
        assert pattern.match(shape.format(org=org, agent=agent)) == {"org": org, "agent": agent}
        assert pattern.match(shape.format(org=org, agent=f"{agent}{joint}{extra}")) is None


@pytest.mark.parametrize("hole", ["*", "{agent}"])
@pytest.mark.parametrize("start", ["system:serviceaccount:elsewhere:", "spiffe://td/sa/"])
def test_an_account_named_like_a_linkerd_identity_does_not_match_its_rule(hole, start):
    """A service account's name may hold dots, and any namespace can make one."""
    rest = ".agents.serviceaccount.identity.linkerd.cluster.local"
    pattern = IdPattern.parse(hole + rest)
    assert pattern.match("web" + rest) is not None
    assert pattern.match(start + "web" + rest) is None
