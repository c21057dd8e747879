"""Rewrites what `opa build` compiled, wherever it would answer otherwise than OPA itself.

It is done as a module is loaded, so it holds for a bundle that any version compiled. Only calls in
the policies' own functions are redirected, each to a function of `replacements.py`.
"""

import re
from collections.abc import Iterator

from memwarden.adapters.policy.wasm.binary import (
    CALL,
    I32_LOAD,
    LOCAL_GET,
    LOCAL_SET,
    LOCAL_TEE,
    Binary,
    Function,
    Instruction,
)
from memwarden.adapters.policy.wasm.replacements import FUNCTIONS, REPLACED

_FROM_REGO = re.compile(r"g\d+\.")
_CALLED = re.compile(r"\(call \$([\w.]+)")
_DATA = 1
"""The parameter by which every rule and function is given `data`."""


def corrected(wasm: bytes) -> bytes:
    binary = Binary(wasm)
    names = {index: name for name, index in binary.indexes.items()}
    functions = {index: binary.read(index) for index in names if _FROM_REGO.match(names[index])}
    if not functions:
        raise LookupError("it has no rules")
    replaces_data = any(
        opcode in (LOCAL_SET, LOCAL_TEE) and operands[0] == _DATA
        for function in functions.values()
        for opcode, operands in function.code
    )
    for index, function in functions.items():
        calls = {at: names[i.target] for at, i in enumerate(function.code) if i.opcode == CALL}
        changes = {at: REPLACED[name] for at, name in calls.items() if name in REPLACED}
        lookup = "uncertain_data_get" if replaces_data else "data_get"
        changes |= _data_lookups(function, calls, lookup)
        for at in _in_array_comprehensions(function, calls):
            if calls[at] == "opa_value_iter":
                changes[at] = "advance"
            elif calls[at] == "opa_value_transitive_closure":
                changes[at] = "sorted_walk"
        if changes:
            _redirect(binary, function, changes)
            binary.write(index, function)
    return binary.encode()


def _data_lookups(function: Function, calls: dict[int, str], stored: str) -> dict[int, str]:
    """The steps of each reference that starts at `data`, with the function that takes each.

    OPA reads those as a path in its store, where 3 and "3" are one key. A part of `data` that was
    first put in a variable is an ordinary value, and the compiler copies it to another local.
    A key that is looked up in a rule's value may or may not reach the store, through the rule.
    """
    found: dict[int, str] = {}
    lookups = {_DATA: stored}
    for at, instruction in enumerate(function.code):
        if instruction.opcode not in (LOCAL_SET, LOCAL_TEE) or instruction.target == _DATA:
            continue
        called = calls.get(at - 1, "")
        source = function.code[at - 3] if called == "opa_value_get" else None
        if source and source.opcode == LOCAL_GET and source.target in lookups:
            found[at - 1] = lookups[instruction.target] = lookups[source.target]
        elif _FROM_REGO.match(called):
            lookups[instruction.target] = "uncertain_data_get"
        else:
            lookups.pop(instruction.target, None)  # a function's rules reuse each other's locals
    return found


def _in_array_comprehensions(function: Function, calls: dict[int, str]) -> Iterator[int]:
    """The calls between the making of an array and an append to it: only there does order show."""
    made: dict[int, int] = {}
    for at, name in calls.items():
        if name == "opa_array_with_cap":
            made[function.code[at + 1].target] = at
        elif name == "opa_array_append":
            start = made.get(function.code[at - 2].target, at)
            yield from (inner for inner in range(start, at) if inner in calls)


def _redirect(binary: Binary, function: Function, changes: dict[int, str]) -> None:
    for at, name in sorted(changes.items(), reverse=True):
        code = [Instruction.of(CALL, _linked(binary, name))]
        if name == "advance":
            cursor = function.new_local()
            code.insert(0, Instruction.of(LOCAL_GET, cursor))
            code += Instruction.of(LOCAL_TEE, cursor), Instruction.of(I32_LOAD, 0, 0)
        function.code[at : at + 1] = code


def _linked(binary: Binary, name: str) -> int:
    """A function's index. One of ours is added first, with those that it calls."""
    if name not in binary.indexes:
        text = _CALLED.sub(lambda call: f"(call {_linked(binary, call[1])}", FUNCTIONS[name])
        binary.append(name, text)
    return binary.indexes[name]
