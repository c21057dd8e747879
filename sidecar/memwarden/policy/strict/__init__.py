"""Strict loading. Rego skips a rule that has a mistake in it, so mistakes must not load."""

from collections.abc import Iterator, Sequence
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.policy import opa
from memwarden.policy.modules import Module, references
from memwarden.policy.strict.flow import Flow
from memwarden.policy.strict.mistakes import clashes, package_mistakes, unused

_SHOWN = 10
_CONNECTS = "can reach the network, which a policy may not; put what it needs in data.json"
_VARIES = "would make the same call get different answers; decide from the input and data"
_FORBIDDEN = {
    "http.send": _CONNECTS,
    "net.lookup_ip_addr": _CONNECTS,
    "json.match_schema": _CONNECTS,
    "json.verify_schema": _CONNECTS,
    "opa.runtime": _VARIES,
    "rand.intn": _VARIES,
    "uuid.rfc4122": _VARIES,
}


def inspect(
    own: Sequence[Module],
    shipped: Sequence[Module],
    data_files: Sequence[tuple[str, Any]],
    data: dict[str, Any],
    schema: dict[str, Any],
    *,
    types: bool = True,
) -> list[str]:
    """Raise a SetupError for the mistakes in `own`, or return its warnings.

    `types` adds OPA's own compiler and type checker, which needs the `opa` program.
    """
    modules = [*shipped, *own]
    refuse([*package_mistakes(own, shipped), *clashes(data_files, modules)])
    flow = Flow(modules, data, schema)
    errors, warnings = unused(own, flow.used)
    refuse([*errors, *flow.mistakes, *_forbidden(own)])
    if own and types:
        opa.check(modules, schema)
    return warnings + flow.missing_keys.warnings(own)


def _forbidden(modules: Sequence[Module]) -> Iterator[str]:
    for module in modules:
        for ref, node in references(module.rules):
            if why := _FORBIDDEN.get(name := ".".join(ref)):
                yield f"{module.at(node)}: the builtin {name} {why}"


def refuse(mistakes: list[str]) -> None:
    if mistakes := list(dict.fromkeys(mistakes)):
        more = [f"and {len(mistakes) - _SHOWN} more"] if len(mistakes) > _SHOWN else []
        raise SetupError("\n".join(mistakes[:_SHOWN] + more))
