"""What each policy may go by when it hides a result, which a merge must then not change unasked.

It goes by names, so it can say too much. That only makes a merge ask a person.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from memwarden.adapters.policy.modules import EFFECTS, Module, Node, name_of, nodes
from memwarden.domain.policy import RESULT_PARTS

_READ_WHOLE = frozenset({"walk", "marshal", "marshal_with_options"})


def hiding_words(modules: Sequence[Module], data: bytes) -> dict[str, frozenset[str]]:
    """For each policy, the names and strings that its rules about results use."""
    rules = [
        (module.package, name_of(rule)[0], _words(module, rule))
        for module in modules
        for rule in module.rules
    ]
    stored = json.loads(data)
    found: dict[str, frozenset[str]] = {}
    for module in modules:
        for rule in module.rules:
            if module.policy is None or name_of(rule)[0] not in EFFECTS:
                continue
            words, before = _words(module, rule), 0
            while before < len(words):  # until it has those of every rule that it may use
                before = len(words)
                for package, name, more in rules:
                    if (name if package == module.package else package[-1]) in words:
                        words |= more
            if "results" in words:
                words |= set(_strings(stored, words)) if "data" in words else set()
                words |= RESULT_PARTS if words & _READ_WHOLE else set()
                found[module.policy] = found.get(module.policy, frozenset()) | words
    return found


def _words(module: Module, rule: Node) -> set[str]:
    """Without the keys of what the rule gives: a patch of `content` doesn't go by content."""
    given = rule["head"].get("key") or {}
    if given.get("type") == "object":
        given = [value for _, value in given["value"]]
    head = {**rule["head"], "key": given}
    terms = nodes([{**rule, "head": head}, module.tree.get("imports")])
    return {term["value"] for term in terms if term.get("type") in ("var", "string")}


def _strings(value: Any, words: set[str]) -> Iterator[str]:
    """In the documents that the words name, since one may say which part of a result counts."""
    pending = [part for name, part in value.items() if name in words]
    while pending:
        part = pending.pop()
        if isinstance(part, str):
            yield part
        elif isinstance(part, dict | list):
            pending += part.values() if isinstance(part, dict) else part
