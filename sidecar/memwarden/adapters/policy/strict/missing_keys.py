"""Tests such as `claims.x != "y"`, which are undefined without the key, and so deny nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memwarden.adapters.policy.modules import EFFECTS, POLICIES, Module, Node, Ref
from memwarden.adapters.policy.strict.shapes import Open, Shapes

_CLAIMS = "input.principal.claims"
_SMALLER_ARGUMENT = {"lt": 0, "lte": 0, "gt": 1, "gte": 1}


class _Test(NamedTuple):
    rule: Ref
    module: Module
    at: str
    path: str


class MissingKeys:
    """Is shown the policies' tests, and which rule uses which."""

    def __init__(self) -> None:
        self._tests: list[_Test] = []
        self._uses: dict[Ref, set[tuple[Ref, bool]]] = {}
        self._expected: set[tuple[Ref, str]] = set()
        """The keys whose presence a package tests, so that their absence is no surprise to it."""

    def note_use(self, rule: Ref, used: Ref, *, negated: bool) -> None:
        self._uses.setdefault(rule, set()).add((used, negated))

    def note_presence_test(self, module: Module, value: Shapes) -> None:
        self._expected |= {(module.package, path) for path in _paths(value)}

    def note_needed(self, rule: Ref, module: Module, node: Node, value: Shapes) -> None:
        """The rule says that the value is not as it should be, and can't if there is none."""
        self._tests += (_Test(rule, module, module.at(node), path) for path in _paths(value))

    def warnings(self, own: Sequence[Module]) -> list[str]:
        restricting = self._restricting()
        found = {
            f"{test.at}: this FAILS OPEN when {test.path} is missing, because the rule is then "
            "skipped; write what is allowed as a rule of its own and negate that, or give a "
            "default with object.get"
            for test in self._tests
            if test.module in own
            and test.rule in restricting
            and (test.module.package, test.path) not in self._expected
        }
        return sorted(found)

    def _restricting(self) -> set[Ref]:
        """The rules that bring an effect about by holding, unlike `allowed` in `not allowed`."""
        rules = {*self._uses, *(test.rule for test in self._tests)}
        pending = [(rule, True) for rule in rules if rule[:-2] == POLICIES and rule[-1] in EFFECTS]
        seen = set(pending)
        while pending:
            rule, restricts = pending.pop()
            reached = {(used, restricts != negated) for used, negated in self._uses.get(rule, ())}
            pending += reached - seen
            seen |= reached
        return {rule for rule, restricts in seen if restricts}


def needed(builtin: str, terms: Sequence[Node], arguments: Sequence[Shapes]) -> Iterator[Shapes]:
    """The arguments of a comparison that says "isn't" or, of a claim, "is less than"."""
    if builtin == "neq":
        if not any(term["type"] == "null" or term.get("value") == "" for term in terms):
            yield from arguments
    elif len(arguments) > (smaller := _SMALLER_ARGUMENT.get(builtin, len(arguments))) and any(
        path.startswith(_CLAIMS) for path in _paths(arguments[smaller])
    ):
        yield arguments[smaller]


def _paths(value: Shapes) -> list[str]:
    return [shape.path for shape in value if isinstance(shape, Open)]
