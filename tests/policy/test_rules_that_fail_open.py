"""A rule about no operation is refused, and one that a missing key would skip is warned of."""

import json
import re

import pytest

from memwarden.core.errors import SetupError
from memwarden.policy.engine import read_sources
from memwarden.policy.program import Assembler, read_shipped
from memwarden.policy.source import PolicyFile
from tests.policy.documents import SHIPPED, policy

DATA = {
    "list": ["store", "write"],
    "limits": {"store": 1, "write": 2},
    "roles": {"editor": ["get", "write"]},
    "rules": [{"operation": "write"}],
    "open": ["*", "get"],
    "fallback": {"default": 1, "store": 2},
}
UNKNOWN_OPERATION = """input.operation == "write"
    "write" != input.operation
    input.operation = "write"
    not input.operation in ["store", "write"]
    input.operation in {"a": "write"}
    "write" in {input.operation}
    0, input.operation in ["write"]
    input.operation, 2 in data.limits
    {"store", "write"}[input.operation]
    {"write": true}[input.operation]
    ["write"][_] == input.operation
    {input.operation} & {"write"} != set()
    input.operation in ({"get"} | {"write"})
    some o in {"write"}; o == input.operation
    some o, _ in data.limits; o == input.operation
    some o; data.limits[o]; o == input.operation
    every o in ["write"] { o != input.operation }
    o := input.operation; o == "write"
    [o, _] := [input.operation, 1]; o == "write"
    lower(input.operation) == "write"
    object.get(input, "operation", "none") == "write"
    [input.hook, input.operation] == ["memoryStore", "write"]
    [input.operation, input.item.tier] in {["store", "org"], ["write", "team"]}
    {"o": input.operation} == {"o": "write"}
    c := {"ops": ["write"]}; input.operation in c.ops
    input.operation in data.list
    input.operation in object.get(data, "list", [])
    input.operation in object.keys(data.limits)
    input.operation in data.roles[input.principal.user]
    data.limits[input.operation] > 1
    object.get(data.limits, input.operation, 0) > 1
    some r in data.rules; r.operation == input.operation
    input.operation in writes
    writes[input.operation]
    weight[input.operation]
    is("get"); is("write")
    named(input.operation)
    startswith(input.operation, "write.")
    regex.match("^write$", input.operation)
    glob.match("*write", [], input.operation)"""
HELPERS = {
    "writes": 'writes contains "write"',
    "weight": 'weight["write"] := 1',
    "is(": "is(name) if input.operation == name",
    "named(": 'named("write")',
    "allowed": 'allowed if input.principal.claims.x != "y"',
    "differs(": "differs(one, other) if one != other",
    "trusted(": 'trusted(claim) if claim == "y"',
}
KNOWN_OPERATION = """input.operation in {"store", "write_files"}
    input.operation != ""
    pair := ["store", "org"]; input.operation == pair[0]; input.item.tier == pair[1]
    some [o, tier] in [["store", "org"]]; input.operation == o; input.item.tier == tier
    input.operation in data.open; not "*" in data.open
    object.get(data.fallback, input.operation, data.fallback["default"]) > 1
    object.get(input, "operation", "none") == "none"
    input.item.fields.operation == "write"
    startswith(input.operation, "audit_")
    input.memory.labels[input.operation] == "write\""""
FAILS_OPEN = """input.principal.claims.x != "y"
    input.principal.user != input.item.fields.owner
    input.memory.labels["env"] != "prod"
    some r in input.results; r.fields.a.b != 1
    x := input.principal.claims.x; x != "y"
    lower(input.principal.claims.x) != "y"
    not input.principal.claims.x in {"y"}
    not "y" in input.principal.claims.groups
    not startswith(input.item.fields.x, "y")
    not lower(input.principal.claims.x) == "y"
    not data.limits[input.principal.claims.x]
    not trusted(input.principal.claims.x)
    input.principal.claims.clearance < 3
    differs(input.principal.claims.x, "y")
    allowed"""
FAILS_CLOSED = """not input.principal.claims.x == "y"
    not input.principal.claims.x
    object.get(input.principal.claims, "x", "") != "y"
    object.get(input, ["principal", "claims", "x"], "") != "y"
    input.item.fields.x; input.item.fields.x != "y"
    input.item.fields.x == "y"
    input.item.fields.x != ""
    input.item.fields.amount > 3
    input.principal.user != "y"
    not allowed"""


def assemble(body):
    helpers = [text for name, text in HELPERS.items() if name in body]
    rego = policy("\n".join([f'deny contains "no" if {{ {body} }}', *helpers]))
    sources = [PolicyFile("a.rego", rego), PolicyFile("data.json", json.dumps(DATA), ())]
    return Assembler(read_shipped()).assemble(sources)


def lines(text):
    return [line.strip() for line in text.splitlines()]


@pytest.mark.parametrize("body", lines(UNKNOWN_OPERATION))
def test_an_operation_that_does_not_exist_is_refused(body):
    said = r"""a\.rego:[23]: (input.operation is never "write"|no operation matches '\S*write)"""
    with pytest.raises(SetupError, match=said):
        assemble(body)


@pytest.mark.parametrize("body", lines(FAILS_OPEN))
def test_a_test_that_a_missing_key_would_skip_is_warned_of(body):
    [warning] = assemble(body).warnings
    assert re.match(r"a\.rego:[23]: this FAILS OPEN when input\.\S+ is missing", warning)


@pytest.mark.parametrize("body", lines(KNOWN_OPERATION) + lines(FAILS_CLOSED))
def test_a_sound_rule_loads_with_no_warning(body):
    assert assemble(body).warnings == ()


def test_the_cookbook_loads_with_no_warning():
    sources = read_sources([SHIPPED.parent / "examples/cookbook"])
    assert Assembler(read_shipped()).assemble(sources).warnings == ()
