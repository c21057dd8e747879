"""Where OPA's compiler differs from OPA itself, the embedded engine agrees with OPA or refuses."""

import itertools
import json
import re

import pytest

from memwarden.core.policy import NoAnswer
from tests.policy.documents import ordered, policy, write

DATA = {
    "levels": {"3": "restricted", "1.5": "half", "-1": "below", "true": "yes", "null": "none"},
    "list": ["zero", {"3": "inner"}],
    "deep": {"3": {"3": "twice"}, "a": {"3": "once"}},
    "lib": {"3": "beside rules"},
}
LIBRARY = """package lib
made := {"x": "by a rule", 7: "a number"}
keyed[k] := v if some k, v in data.levels
restricted contains k if data.levels[k] == "restricted"
by_key(_, k) := data.levels[k] # OPA's cache would answer for 3.0 as it did for 3
from(table, k) := table[k]"""
LOOKUPS = """data.levels[a]; levels[a]; data.levels[3]; data.levels[3.0]; data.levels[a * 1]
    data.levels[a + 0.0]; data.levels[abs(a)]; data.levels[to_number(a)]; data.levels[a / 2]
    data.list[a]; data.list[lower("1")][a]; data.list[1][a]; data.deep[a][a]; data.deep[_][a]
    data.deep[{"a", "3"}[_]][a]; data.lib[a]; count(data.levels[a]); [1 | not data.levels[a]]
    data.lib.by_key(j, a); [v | t := data.levels; v := t[a]]; [v | some t in data.deep; v := t[a]]
    data.lib.from(data.levels, a); data.lib.made[a]; (a in data.lib.restricted)
    object.get(data.levels, a, 0); object.get(data.deep, ["a", a], 0); (a, "half" in data.levels)
    input.item.fields.levels[a]; [k | data.levels[k]]; [1 | every k in [a] { data.levels[k] }]
    [1 | some k; [a][_] = k; data.levels[k]]; [v | count(data.list); v := data.list[a]]"""
KEYS = [3, 3.0, 1.5, -1, 1, 1.0, 7, "3", "1", "+1", "01", "-1", "1.0", "", True, None, [3], {}]

NUMBERS = [0, 3, -7, 5000, 2**31, 2**53 + 1, 2**62 - 1, 10**19 - 1, 0.1, 0.2, -0.5, 2.5, 3.0, 1e-7]
ADDRESSES = """10.1.2.3 ::ffff:10.1.2.3 ::ffff:a01:203 10.0.0.0/8 10.1.2.3/08 ::ffff:10.0.0.0/104
    ::ffff:0:0/96 ::ffff:0:0/95 ::/80 ::/0 0.0.0.0/0 2001:db8::/32 2001:DB8::1 ::10.1.2.3 010.1.2.3
    10.1.2.3/33 10.1.2 fe80::1%eth0 10.0.0.0/255.0.0.0 10.0.0.0/ 1:2:3:4:5:6:7::"""
ENCODED = ["", "YQ", "YQ=", "YQ==", "YR==", "YW\nJj", "YW Jj", "Pz8/", "Pz8-", "YQ==YQ==", "Y", 1]
JSON = ["1 x", " [1] ", "[1,]", "01", "1.50", "set()", "NaN", '"\\ud83d"', '{"a":1,"a":2}', "", 1]
VALUES = [{"z": "<é>", "a": [1.5, None], "1": {"y": "\u2028\b", "b": 2}}, ["b", "a"], "a\n", 3, {}]

# Each expression is tried with every `a` and `b` among the values.
GROUPS = {
    "data": (LOOKUPS, KEYS),
    "numbers": (
        """a + b; a - b; a * b; a / b; a % b; abs(a); round(a); floor(a); ceil(a); sum([a, 0.5, b])
        product([a, b]); a / b * b == a; format_int(a, 16); bits.and(a, b); bits.or(a, b)
        bits.xor(a, b); bits.negate(a); bits.lsh(a, 3.0); bits.rsh(a, 2); {a, b} - {b}""",
        NUMBERS,
    ),
    "to_number": (
        "to_number(a) + 1",
        ["+1", "007", ".5", "5.", "1e3", "-1.50", " 1", "1e999", "Inf", "0x1", ".", "", True, None],
    ),
    "networks": ("net.cidr_contains(a, b); net.cidr_intersects(a, b)", [*ADDRESSES.split(), "", 1]),
    "base64": ("base64.decode(a); base64url.decode(a); base64.is_valid(a)", ENCODED),
    "json": ("json.unmarshal(a); json.is_valid(a)", JSON),
    "order": (
        """json.marshal(a); json.marshal({"x": {a, b}, 1: 2}); $"{a} {a.absent} {{a, b}}"
        [k | some k, _ in a]; [p | walk(a, [p, _])]; concat(",", object.keys(a))
        [[k, j] | some k in object.keys(a); some j, _ in a[k]]; [v | some v in {a} | {b}]""",
        VALUES,
    ),
    "patterns": (
        """regex.match(a, b); regex.is_valid(a); regex.find_all_string_submatch_n(a, b, -2)
        strings.replace_n({"a": "é", "aé": "b", "é": a}, b)""",
        ["", "aéa", "a*", "(a)|(é)", "(?<n>a)", r"\B", r"\C", r"\\C", "^a", "(", 1],
    ),
    "globs": (
        'glob.match(a, ["/", "-", "."], b)',
        ["(a)", "a", "a$", "$*", "*", "a-b", "a.b", r"\(a\)", "[(]a)", "{(a),b}", "[a", "{a", "[]"],
    ),
}


@pytest.mark.parametrize("group", GROUPS)
async def test_the_engines_give_one_answer(start, opa, group):
    listed, values = GROUPS[group]
    expressions = split(listed)
    rules = "\n".join(
        f"deny contains [{i}, j, y] if {{ some j, pair in input.item.fields.pairs; [a, b] := pair\n"
        f'x := {expression}; y := $"{{[x]}}" }}'
        for i, expression in enumerate(expressions)
    )
    files = {
        "a.rego": policy(f"import data.levels\n{rules}"),
        "lib.rego": LIBRARY,
        "data.json": json.dumps(DATA),
    }
    others = values if any("b" in words(each) for each in expressions) else [None]
    pairs = list(itertools.product(values, others))
    call = write(item={"fields": {"pairs": pairs, "levels": DATA["levels"]}})
    found = []
    for url in (None, opa.url):
        policies = await start(files, opa_url=url)
        answer = ordered((await policies.current.evaluate(["mine"], call))["mine"])
        found.append({(expressions[i], repr(pairs[j]), text) for i, j, text in answer["deny"]})
    embedded, real = found
    assert real
    assert (sorted(embedded - real), sorted(real - embedded)) == ([], [])


def split(listed):
    """At line ends, and at the semicolons outside brackets."""
    expressions = [""]
    for piece in listed.replace("\n", ";").split(";"):
        unclosed = expressions[-1].count("[") > expressions[-1].count("]")
        expressions.append(f"{expressions.pop()};{piece}" if unclosed else piece.strip())
    return expressions[1:]


def words(expression):
    return re.findall(r"\w+", expression)


@pytest.mark.parametrize(
    "body",
    [
        'x := base64.decode("/w==")',
        'x := to_number("1_000")',
        "x := data.lib.keyed[3]",
        "x := data.lib.restricted[3]",
        'x := replace("é", "", "-")',
        'x := strings.replace_n({"": "-"}, "é")',
        "x := sum([9223372036854775807, 1])",
        'x := to_number("1e-999999999") + 1',
        "x := regex.is_valid(`\\p{Letter}`)",
        'x := data.levels[3] with data.levels as {"3": "replaced"}',
    ],
)
async def test_what_cannot_be_matched_gives_no_answer(start, body):
    rego = policy(f"deny contains x if {body}")
    policies = await start({"a.rego": rego, "lib.rego": LIBRARY, "data.json": json.dumps(DATA)})
    answer = (await policies.current.evaluate(["mine"], write()))["mine"]
    assert isinstance(answer, NoAnswer)
    assert "can't compute" in answer.cause
