"""Follows the input and data through variables, imports, rules and function calls.

OPA's type checker loses track of the input at a function's argument, and accepts any path under
`data`. Whatever can't be followed here counts as correct.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from memwarden.policy.modules import Module, Node, Ref, ground, name_of, nodes, overlap, references
from memwarden.policy.strict import mistakes, shapes
from memwarden.policy.strict.mistakes import MissingKeys, UnknownOperations, literal_mistakes
from memwarden.policy.strict.shapes import UNKNOWN, CollectionShape, MissingKey, Shape, Shapes

_MOST_CALLS = 20_000
# Each is undefined without its first argument, and gives much the same text or number.
_CONVERSIONS = {"lower", "upper", "trim", "trim_space", "to_number", "count"}


class Flow:
    def __init__(self, modules: Sequence[Module], data: Any, schema: dict[str, Any]) -> None:
        self.used: set[Ref] = set()
        """The rules that some other rule reads."""
        self.rules: dict[Ref, list[tuple[Module, Node]]] = {}
        self.children: dict[Ref, set[str]] = {}
        self.locals: dict[Ref, set[str]] = {}
        """The names that each package's rules define."""
        self.mocked: set[Ref] = set()
        operation = shapes.Input("", schema["properties"]["operation"], {})
        self.operations = UnknownOperations(operation.words)
        self.missing_keys = MissingKeys()
        self.roots: dict[str, Shapes] = {
            "input": frozenset([shapes.Input("input", schema, schema["definitions"])]),
            "data": frozenset([_Document((), data, self)]),
        }
        self._values: dict[tuple[Ref, tuple[Shapes, ...]], Shapes] = {}
        self._verdicts: dict[tuple[int, str], str | None] = {}
        for module in modules:
            self._index(module)
        functions = {path for path, rules in self.rules.items() if "args" in rules[0][1]["head"]}
        for path in self.rules.keys() - functions:
            self.value(path)
        for path in functions - self.used:
            self.value(path)

    @property
    def mistakes(self) -> list[str]:
        return sorted(filter(None, self._verdicts.values())) + self.operations.mistakes

    def judge(self, module: Module, node: Node, about: str, mistake: str | None) -> None:
        """A function is followed once for each caller, and is right if it suits one of them."""
        if mistake is None:
            self._verdicts[id(node), about] = None
        else:
            self._verdicts.setdefault((id(node), about), f"{module.at(node)}: {mistake}")

    def value(self, path: Ref, arguments: tuple[Shapes, ...] = ()) -> Shapes:
        if len(self._values) > _MOST_CALLS:
            arguments = ()
        if (path, arguments) not in self._values:
            # Recursion ends here. The compiler reports it.
            self._values[path, arguments] = UNKNOWN
            self._values[path, arguments] = shapes.union(
                _Scope(self, module, path, {}).rule(rule, arguments)
                for module, rule in self.rules[path]
            )
        return self._values[path, arguments]

    def _index(self, module: Module) -> None:
        paths = [module.package]
        self.locals.setdefault(module.package, set()).update(name_of(r)[0] for r in module.rules)
        for rule in module.rules:
            paths.append(module.package + name_of(rule))
            self.rules.setdefault(paths[-1], []).append((module, rule))
        for path in paths:
            for depth, name in enumerate(path):
                self.children.setdefault(path[:depth], set()).add(name)
        for node in nodes(module.rules):
            for modifier in node.get("with", ()):
                self.mocked |= {r[1:] for r, _ in references(modifier["target"]) if r[0] == "data"}


@dataclass(frozen=True)
class _Document(Shape):
    """A part of `data`, where data files and packages meet."""

    path: Ref
    value: Any = field(compare=False)
    flow: Flow = field(compare=False)

    def key(self, name: str) -> Shapes:
        flow, path = self.flow, (*self.path, name)
        stored = self.value if isinstance(self.value, dict) else {}
        if path in flow.rules:
            _Document(path, None, flow).use()
            plain = path not in flow.children and "args" not in flow.rules[path][0][1]["head"]
            return flow.value(path) if plain else UNKNOWN
        if any(overlap(path, mocked) for mocked in flow.mocked):
            _Document(path, None, flow).use()
            return UNKNOWN
        if isinstance(stored.get(name), str):
            return shapes.literals([stored[name]])
        packaged = flow.children.get(self.path, set())
        if name in stored or name in packaged:
            return frozenset([_Document(path, stored.get(name), flow)])
        hint = shapes.suggestion(name, packaged.union(stored))
        raise MissingKey(f"no data file or rule defines data.{'.'.join(path)}; {hint}")

    def members(self) -> Shapes:
        self.use()
        if isinstance(self.value, dict) and self.path not in self.flow.children:
            return shapes.table(list(self.value.values()))
        return shapes.literals(self.value) if isinstance(self.value, list) else UNKNOWN

    def keys(self) -> Shapes:
        stored = self.value if isinstance(self.value, dict) else ()
        is_package = self.path in self.flow.locals
        return shapes.table(
            [*stored, *(() if is_package else self.flow.children.get(self.path, ()))]
        )

    def optional(self, name: str) -> Shape:
        """As an object that has at most this key."""
        stored = self.value if isinstance(self.value, dict) else {}
        return shapes.ObjectShape(((name, shapes.literals([stored.get(name)])),))

    def use(self) -> None:
        """It is read as a whole, and so is every rule in it."""
        if self.path in self.flow.rules:
            self.flow.used.add(self.path)
        for name in self.flow.children.get(self.path, ()):
            _Document((*self.path, name), None, self.flow).use()


@dataclass
class _Scope:
    flow: Flow
    module: Module
    path: Ref
    """Of the rule."""
    variables: dict[str, Shapes]
    negated: bool = False
    hoisting: bool = False
    """Under a `not` whose arguments OPA reads first: if one is missing, the whole is undefined."""

    def rule(self, rule: Node, arguments: Sequence[Shapes]) -> Shapes:
        head, scope = rule["head"], self._inner()
        for i, parameter in enumerate(head.get("args", ())):
            argument = arguments[i] if i < len(arguments) else UNKNOWN
            if parameter["type"] != "var":
                scope._compare(parameter, scope._term(parameter), argument)
            scope._bind(parameter, argument)
        scope._body(rule["body"])
        for term in head["ref"][1:]:
            scope._term(term)
        if "value" in head:
            value = scope._term(head["value"])
        else:
            value = frozenset([shapes.SetShape(scope._term(head["key"]))])
        if len(name_of(rule)) < len(head["ref"]):
            value = frozenset([CollectionShape(value)]) if len(head["ref"]) == 2 else UNKNOWN
        return value | self.rule(rule["else"], arguments) if "else" in rule else value

    def _inner(self) -> "_Scope":
        return replace(self, variables=dict(self.variables), hoisting=False)

    def _negation(self, *, hoisting: bool) -> "_Scope":
        return replace(self._inner(), negated=not self.negated, hoisting=hoisting)

    def _compare(self, node: Node, one: Shapes, other: Shapes) -> None:
        self.flow.operations.compared(self.module.at(node), one, other)

    def _needs(self, node: Node, value: Shapes) -> None:
        self.flow.missing_keys.note_needed(self.path, self.module, node, value)

    def _bind(self, pattern: Node | None, value: Shapes) -> None:
        if pattern and pattern.get("type") == "array":
            for i, element in enumerate(pattern["value"]):
                self._bind(element, shapes.at(value, i))
            return
        for node in nodes(pattern):
            if node.get("type") == "var":
                self.variables[node["value"]] = value if node is pattern else UNKNOWN

    def _body(self, body: Sequence[Node]) -> None:
        for expression in body:
            for modifier in expression.get("with", ()):
                self._term(modifier["value"])
            scope = self._negation(hoisting=not self.negated) if expression.get("negated") else self
            scope._expression(expression["terms"])

    def _expression(self, terms: Any) -> None:
        if isinstance(terms, list):
            self._call(terms)
        elif "symbols" in terms:
            for symbol in terms["symbols"]:
                self._declare(symbol)
        elif "domain" in terms:
            scope, domain = self._inner(), self._term(terms["domain"])
            scope._bind(terms["key"], shapes.keys(domain))
            scope._bind(terms["value"], shapes.members(domain))
            scope._body(terms["body"])
        elif "body" in terms:  # `not`, as future.keywords has it
            self._negation(hoisting=False)._body(terms["body"])
        else:
            self.flow.missing_keys.note_presence_test(self.module, self._term(terms))

    def _declare(self, symbol: Node) -> None:
        if symbol["type"] != "call":
            self._bind(symbol, UNKNOWN)
            return
        _, *keys, value, domain = symbol["value"]
        collection = self._term(domain)
        for key in keys:
            self._bind(key, shapes.keys(collection))
        self._bind(value, shapes.members(collection))

    def _term(self, term: Node) -> Shapes:
        value: Any = term.get("value")
        match term.get("type"):
            case "string":
                return shapes.literals([value])
            case "var":
                return self._reference([term])
            case "ref":
                return self._reference(value)
            case "call":
                return self._call(value)
            case "array":
                return frozenset([shapes.Array(tuple(map(self._term, value)))])
            case "set":
                return frozenset([shapes.SetShape(shapes.union(map(self._term, value)))])
            case "object":
                pairs = [(key, self._term(key), self._term(member)) for key, member in value]
                if all(key["type"] == "string" for key, _, _ in pairs):
                    entries = tuple((key["value"], member) for key, _, member in pairs)
                    return frozenset([shapes.ObjectShape(entries)])
            case "arraycomprehension" | "setcomprehension" | "objectcomprehension":
                scope = self._inner()
                scope._body(value["body"])
                parts = [scope._term(value[k]) for k in ("key", "value", "term") if k in value]
                kind = shapes.SetShape if term["type"] == "setcomprehension" else CollectionShape
                return frozenset([kind(parts[-1])])
            case "templatestring":
                self._body([p if "terms" in p else {"terms": p} for p in value["parts"] or ()])
        return UNKNOWN

    def _global(self, name: str) -> Ref | None:
        """The whole path, from `input` or `data`, that a name stands for."""
        if name in self.variables:
            return None
        for imported in self.module.tree.get("imports", ()):
            path = ground(imported["path"]["value"])
            if path[0] in self.flow.roots and imported.get("alias", path[-1]) == name:
                return path
        if name in self.flow.roots:
            return (name,)
        package = self.module.package
        return ("data", *package, name) if name in self.flow.locals[package] else None

    def _reference(self, terms: Sequence[Node]) -> Shapes:
        head = terms[0]
        if head["type"] != "var":
            value = self._term(head)
        elif path := self._global(head["value"]):
            self._note_use((*path, *ground(list(terms))[1:]))
            value = self.flow.roots[path[0]]
            for name in path[1:]:
                value = self._key(value, name, head)
        else:
            value = self.variables.get(head["value"], UNKNOWN)
        for term in terms[1:]:
            value = self._step(value, term)
        for shape in value:
            if isinstance(shape, _Document):
                shape.use()
        return value

    def _note_use(self, path: Ref) -> None:
        for length in range(len(path), 1, -1):
            if path[0] == "data" and path[1:length] in self.flow.rules:
                self.flow.missing_keys.note_use(self.path, path[1:length], negated=self.negated)

    def _step(self, value: Shapes, term: Node) -> Shapes:
        """`value[term]`."""
        key, keys = self._term(term), shapes.keys(value)
        self._compare(term, key, keys)
        if term["type"] == "string":
            return self._key(value, term["value"], term)
        if self.hoisting:
            self._needs(term, key)
        if self._is_free(term):
            self._bind(term, keys)
        index = term.get("value")
        return shapes.at(value, index) if isinstance(index, int) else shapes.members(value)

    def _is_free(self, term: Node) -> bool:
        """Whether it is a variable of which nothing is known."""
        local = term["type"] == "var" and self._global(term["value"]) is None
        return local and self.variables.get(term["value"], UNKNOWN) == UNKNOWN

    def _key(self, value: Shapes, name: str, node: Node) -> Shapes:
        found, missing = [], []
        for shape in value:
            try:
                found.append(shape.key(name))
            except MissingKey as error:
                missing.append(str(error))
        self.flow.judge(self.module, node, name, None if found else min(missing))
        return shapes.union(found)

    def _call(self, terms: Sequence[Node]) -> Shapes:
        operator, *operands = terms
        name = ground(operator["value"])
        if name == ("assign",):
            self._bind(operands[0], self._term(operands[1]))
            return UNKNOWN
        arguments = tuple(map(self._term, operands))
        if self.hoisting:
            for operand, argument in zip(operands, arguments, strict=True):
                if name not in (("equal",), ("eq",)) or operand["type"] != "ref":
                    self._needs(operator, argument)
        start = self._global(name[0]) if name else None
        if start and (path := (*start, *name[1:])[1:]) in self.flow.rules:
            self.flow.used.add(path)
            self._note_use(("data", *path))
            return self.flow.value(path, arguments)
        return self._builtin(".".join(name), operator, operands, arguments)

    def _builtin(
        self, name: str, operator: Node, operands: Sequence[Node], arguments: Sequence[Shapes]
    ) -> Shapes:
        if not (name.startswith("regex.") and "regex.is_valid" in self.module.text):
            mistake = next(literal_mistakes(name, operands, arguments), None)
            self.flow.judge(self.module, operator, name, mistake)
        self.flow.operations.called(self.module.at(operator), name, arguments)
        if not self.negated:
            for argument in mistakes.needed(name, operands, arguments):
                self._needs(operator, argument)
        if name == "eq" and len(operands) == 2:
            for side, value in zip(operands, reversed(arguments), strict=True):
                if self._is_free(side):
                    self._bind(side, value)
        elif name == "object.get" and len(operands) > 2:
            value = self._object_get(arguments[0], operands[1])
            return value | arguments[2] if operands[2].get("value") else value
        return _result(name, arguments)

    def _object_get(self, value: Shapes, path: Node) -> Shapes:
        """With a default, absent data is expected. A key that the input never has is not."""
        for key in path["value"] if path["type"] == "array" else [path]:
            self._compare(key, self._term(key), shapes.keys(value))
            if key["type"] != "string":
                value = UNKNOWN
                continue
            name = key["value"]
            value = frozenset(s.optional(name) if isinstance(s, _Document) else s for s in value)
            value = self._key(value, name, key)
        return frozenset(Shape() if isinstance(s, shapes.Open) else s for s in value)


def _result(builtin: str, arguments: Sequence[Shapes]) -> Shapes:
    match builtin, arguments:
        case "or" | "array.concat", [one, other]:
            return frozenset([shapes.SetShape(shapes.members(one) | shapes.members(other))])
        case "object.keys", [value]:
            return frozenset([shapes.SetShape(shapes.keys(value))])
        case _, [value, *_] if builtin in _CONVERSIONS:
            kept = (shapes.Open, shapes.Input) if builtin == "lower" else (shapes.Open,)
            return frozenset(shape if isinstance(shape, kept) else Shape() for shape in value)
    return UNKNOWN
