import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from memwarden.core.errors import Refusal
from memwarden.core.memory import Memory
from memwarden.core.principal import Context, Principal
from memwarden.core.reach import Reach
from memwarden.core.scopes import Scope, Tier

NAME = st.sampled_from(["a", "b", "a/b", "*", "%", 'a","b'])
CLAIM = st.just("") | NAME
ROLES = st.sampled_from(["org-admin", "team-admin:a", "team-admin:*", "staff", "platform"])
PRINCIPALS = st.builds(
    Principal,
    NAME,
    CLAIM,
    CLAIM,
    CLAIM,
    CLAIM,
    st.lists(NAME, max_size=2).map(tuple),
    st.lists(ROLES, max_size=3).map(tuple),
    st.booleans(),
)
ACCESS = st.none() | st.frozensets(NAME, max_size=3)
MEMORIES = st.builds(
    Memory,
    st.just("m"),
    tiers=st.sampled_from([tuple(Tier), (Tier.TEAM,), (Tier.ORG,), (Tier.CLIENT,)]),
    owner_agent=CLAIM,
    readable_by=ACCESS,
    writable_by=ACCESS,
)
REACHES = st.builds(Reach, PRINCIPALS, MEMORIES, st.builds(Context, CLAIM))
many = settings(max_examples=500)


@many
@given(REACHES, st.lists(NAME, max_size=3))
def test_no_role_or_owner_reads_another_org_or_another_persons_tier(reach, owners):
    caller = reach.principal
    for scope in reach.readable(owners=owners):
        assert scope.tier in reach.memory.tiers
        assert scope.org == ("" if scope.tier is Tier.SYSTEM else caller.org)
        if scope.tier in (Tier.PERSONAL, Tier.EXECUTION):
            assert (scope.client, scope.user) == (caller.client, caller.user)
        if scope.tier is Tier.TEAM and not caller.in_person:
            assert scope.name in caller.teams
        assert reach.may_read(scope)


@many
@given(REACHES, st.sampled_from(list(Tier)), CLAIM)
def test_a_write_lands_where_it_was_sent_or_nowhere(reach, tier, owner):
    caller, allowed = reach.principal, reach.memory.writable_by
    with contextlib.suppress(Refusal):
        scope = reach.target(tier, owner)
        assert scope.tier is tier
        assert owner in ("", scope.owner)
        assert not caller.subagent
        assert not (caller.client and tier in (Tier.TEAM, Tier.ORG, Tier.SYSTEM))
        assert allowed is None or caller.agent in allowed or tier is Tier.PERSONAL
        assert reach.may_find(scope)


PARTS = st.tuples(*[st.text('ab/",\\', max_size=2)] * 6)


@many
@given(PARTS, PARTS)
def test_scopes_are_joined_injectively(one, other):
    first, second = (
        Scope(parts[0], parts[1], Tier.EXECUTION, *parts[2:]) for parts in (one, other)
    )
    assert (first.id == second.id) == (one == other)
