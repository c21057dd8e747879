"""Runs scenarios through the gate, and compares what happened with what was expected."""

import json
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from memwarden.app.config import Config
from memwarden.app.documents import Mistake
from memwarden.app.scenario_files import NEVER, Expectation, ExpectedItem, Suite
from memwarden.app.workbench import Setup, open_gates
from memwarden.domain.cards.anchors import Vocabulary
from memwarden.domain.decision import Denied, Verdict
from memwarden.domain.errors import Refusal
from memwarden.domain.items import Item
from memwarden.domain.values import SECOND, Micros
from memwarden.gate.gate import Gate
from memwarden.service.dry_run import Explanation, dry_run

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


@dataclass(frozen=True, slots=True)
class Result:
    """Of a scenario or a Rego test. It passed if there are no `problems`."""

    place: str
    name: str
    problems: Sequence[str] = ()


async def run_suites(
    suites: Sequence[Suite], config: Config, environ: Mapping[str, str], opa_url: str | None
) -> list[Result]:
    """With no suite, the policies are still loaded as strictly as `serve` would."""
    setups = [Setup(each.spec.policies, each.spec.memories) for each in suites]
    for suite, setup in zip(suites, setups, strict=True):
        if not (setup.always or setup.memories or config.policy.always or config.memories):
            place = suite.document.place_of(())
            logging.getLogger(__name__).warning(
                "%s: only baseline applies; name the others under `policies`", place
            )
    vocabulary = config.cards.build_vocabulary()
    async with open_gates(config, environ, setups or [Setup()], opa_url) as gates:
        return [
            await _run(gate, suite, index, vocabulary)
            for gate, suite in zip(gates, suites, strict=False)
            for index in range(len(suite.spec.scenarios))
        ]


async def _run(gate: Gate, suite: Suite, index: int, vocabulary: Vocabulary) -> Result:
    scenario, document = suite.spec.scenarios[index], suite.document
    place = str(document.place_of(("scenarios", index)))
    try:
        actual = await dry_run(gate, suite.trial(scenario, gate.clock()), vocabulary)
    except Refusal as refusal:
        field = refusal.metadata.get("field", "memory")
        steps = (int(step) if step.isdecimal() else step for step in re.findall(r"\w+", field))
        at = document.place_of(("scenarios", index, "call", *steps))
        return Result(place, scenario.name, [str(Mistake(at, (), refusal.message))])
    problems = list(_differences(scenario.expect, actual))
    if problems:
        problems += (
            f"{each.source} said {each.code}{': ' * bool(each.message)}{each.message}"
            for each in actual.outcome.reasons
        )
        problems += (f"result {i} was withheld by {by}" for i, by in sorted(actual.dropped.items()))
    return Result(place, scenario.name, problems)


def _differences(expected: Expectation, actual: Explanation) -> Iterator[str]:
    verdict, reasons, refusal = actual.outcome.verdict, actual.outcome.reasons, actual.refusal
    if verdict is not expected.verdict:
        yield f"verdict: expected {expected.verdict}, got {verdict}"
        if verdict is Verdict.DENY:
            return  # nothing came out to compare
    elif refusal and not isinstance(refusal, Denied) and not expected.code:
        # Or a policy that crashes, or a call that never reaches it, would pass for a denial.
        yield (
            f"verdict: expected a policy or guardian to deny, got {refusal.status}; "
            f"if that is right, expect `code: {reasons[0].code}`"
        )
    if expected.source:
        source = expected.source.replace("_", "-")
        if not (own := tuple(each for each in reasons if each.source.replace("_", "-") == source)):
            yield _differs("source", expected.source, sorted({each.source for each in reasons}))
        reasons = own or reasons
    if expected.code and expected.code not in (codes := [each.code for each in reasons]):
        yield _differs("code", expected.code, codes)
    if expected.dropped is not None and set(expected.dropped) != set(actual.dropped):
        yield _differs("dropped", sorted(expected.dropped), sorted(actual.dropped))
    yield from _item_differences(expected, actual)


def _item_differences(expected: Expectation, actual: Explanation) -> Iterator[str]:
    items = actual.items
    if expected.results is not None and len(expected.results) != len(items):
        yield f"results: expected {len(expected.results)}, got {len(items)}"
    elif expected.results:
        for index, (wanted, item) in enumerate(zip(expected.results, items, strict=True)):
            yield from _text_differences(wanted, item, f"results[{index}].")
    if (expected.content, expected.fields, expected.ttl) == (None, None, None):
        return
    if len(items) != 1:
        yield f"content, fields and ttl: expected one item to come out, got {len(items)}"
        return
    yield from _text_differences(expected, items[0], "")
    life = items[0].expire_time - actual.time if items[0].expire_time else 0
    if expected.ttl not in (None, life):
        yield f"ttl: expected {_duration(expected.ttl or 0)}, got {_duration(life)}"


def _text_differences(expected: ExpectedItem, item: Item, prefix: str) -> Iterator[str]:
    for name in ("content", "fields"):
        wanted, got = getattr(expected, name), getattr(item, name)
        if wanted is not None and _json(wanted) != _json(got):
            yield _differs(prefix + name, wanted, got)


def _differs(name: str, expected: object, actual: object) -> str:
    return f"{name}: expected {_json(expected)}, got {_json(actual)}"


def _json(value: object) -> str:
    """In which `true` isn't 1, and 1.0 is."""
    whole = json.loads(json.dumps(value), parse_float=_number)
    return json.dumps(whole, sort_keys=True, ensure_ascii=False)


def _number(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _duration(life: Micros) -> str:
    for unit, seconds in _UNITS:
        if life % (seconds * SECOND) == 0:
            return f"{life // (seconds * SECOND)}{unit}" if life else NEVER
    return f"{life / SECOND:.15g}s"
