"""What the tool calls of a run show: its steps, its failures, and which steps really ran."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

import orjson

from memwarden.cards.commands import Command, deciding, is_run_by, named_in, only_looks, run_in
from memwarden.cards.layout import fenced
from memwarden.cards.markdown import tidy
from memwarden.cards.traits import Terms
from memwarden.core.card import Card, Step, ToolCall
from memwarden.core.errors import Invalid
from memwarden.core.fairness import stop_if_cancelled
from memwarden.core.validation import NAME_BYTES, Limits, check_text

CALLS = 200

_WORD = re.compile(r"[A-Z]?[a-z0-9]++|[A-Z0-9]+(?![a-z])")
_PRODUCT = re.compile(r"memwarden|mem0|memgpt|langmem|(?:super|open)memory|\b(?:letta|zep)\b")
_MEMORY = re.compile(r"\b(?:[a-z]*memor(?:y|ies)[a-z]*|mem|memori[sz]e\w*|remember)\b")
_RECALL = re.compile(
    r"(?:.* )?(?:recall|forget)(?: (?:facts?|notes?|context|search|tool|all|knowledge|user|info))*"
)
_HARDWARE = re.compile(
    r"\b(?:usage|used|util\w*|limits?|leaks?|pressure|profil\w+|dump|free|available|alloc\w*|heap"
    r"|cpu|gpu|ram|swap|size|metrics?|monitor|pod|container|process|vm|instances?|increase|resize)\b"
)
_SHELL = re.compile(r"\b(?:bash|z?sh|shell|terminal|exec|command|cmd|powershell|run)\b")
_RUNS_ITS_INPUT = re.compile(r"\b(?:ssh|cli|\w*sql\w*|query|execute|db|database|script)\b")
_OURS = re.compile(
    r"(?:(?:\w++=\S*+|sudo|env|exec|time|uvx|(?:uv|poetry|pipx) run|\S*python[\d.]* -m) ++)*+"
    r"(?:\S*/)?memwarden(?:\s|$)"
)
_PLUMBING = re.compile(r"(?:cd|export|source|echo|printf|cat|jq|grep|head|tail|wc|true)\b|$")
_STRING = re.compile(r"\"[^\"]*+\"|'[^']*+'")
_WRAPPED = re.compile(r"(?:ba|z)?sh -l?c ['\"]?")
# Output is untrusted, so a caution names one of these and never quotes it.
_TRANSIENT = (
    "timed out",
    "timeout",
    "rate limit",
    "too many requests",
    "unavailable",
    "bad gateway",
)
_ERRORS = (
    *_TRANSIENT,
    *("connection reset", "connection refused", "permission denied", "access denied", "forbidden"),
    *("unauthorized", "not found", "no such file", "already exists", "expired", "conflict"),
    *("out of memory", "no space left", "syntax error", "invalid"),
)
_STATUS = re.compile(r"(?<![\w.:/-])(?:40[0-9]|41[0-5]|42[29]|50[0-4])(?![\w/-]|\.\d)")


def check_calls(field: str, calls: Sequence[ToolCall], limits: Limits) -> None:
    if len(calls) > CALLS:
        raise Invalid(field, f"is over the limit of {CALLS} tool calls", limit=CALLS)
    for index, each in enumerate(calls):
        check_tool(f"{field}[{index}]", each)
    texts = (text for each in calls for text in (each.input, each.output))
    check_text(field, "".join(texts), limits.content_bytes)


def check_tool(field: str, call: ToolCall) -> None:
    if not check_text(f"{field}.tool", call.tool, NAME_BYTES).strip():
        raise Invalid(f"{field}.tool", "is empty")


def is_memory_tool(name: str) -> bool:
    """By its name. One that speaks of memory is taken for one, unless it means a machine's."""
    words = " ".join(_WORD.findall(name)).lower()
    if _PRODUCT.search(f"{name.lower()} {words}") or _RECALL.fullmatch(words):
        return True
    return bool(_MEMORY.search(words)) and not _HARDWARE.search(words)


def proves_success(calls: Sequence[ToolCall]) -> bool:
    """The last outside call succeeded. Saving or finding a memory says nothing of a fix."""
    return next((bool(each.succeeded) for each in reversed(calls) if _is_outside(each)), False)


def changes_nothing(call: ToolCall) -> bool:
    """It's a memory tool, or a shell that only ran the likes of `ls`."""
    script = _command(call) if _is_shell(call.tool) else ""
    is_look = bool(script) and ">" not in script and all(map(only_looks, run_in(script)))
    return is_look or not _is_outside(call)


def path_of(calls: Sequence[ToolCall]) -> Card:
    """The calls that worked as steps, and those that didn't as cautions.

    If one's outcome is unknown, the rest would be a path with a gap. So they are only facts.
    """
    outside = [(_described(each), each) for each in calls if _is_outside(each)]
    worked = {said: place for place, (said, each) in enumerate(outside) if each.succeeded}
    cautions = dict.fromkeys(
        _caution(said, each.output, later=worked.get(said, -1) > place)
        for place, (said, each) in enumerate(outside)
        if each.succeeded is False
    )
    rest = [said for said, _ in groupby(s for s, each in outside if each.succeeded is not False)]
    if any(each.succeeded is None for _, each in outside):
        facts = (f"In a run of unknown outcome: {said}" for said in rest)
        return Card(cautions=tuple(cautions), facts=tuple(facts))
    return Card(steps=tuple(map(Step, rest)), cautions=tuple(cautions))


def verified_by(card: Card, calls: Sequence[ToolCall]) -> Card:
    """With those of its steps verified that the calls show to have worked, and no others."""
    if not (card.steps and proves_success(calls)):
        return card.as_draft()
    run = _Run(calls)
    shown = [run.shows(step.text) for step in card.steps]
    # Calls that match no step speak for the card as a whole. Others speak only for their steps.
    as_a_whole = all(each is None for each in shown) and not all(map(changes_nothing, calls))
    steps = zip(card.steps, shown, strict=True)
    return replace(card, steps=tuple(Step(s.text, as_a_whole or bool(ran)) for s, ran in steps))


@dataclass(frozen=True, slots=True)
class _LastCall:
    commands: list[Command]
    deciding: list[Command]
    program: str
    """Empty if it runs any command. Else it only mentions other programs, as a search does."""
    terms: frozenset[str]
    succeeded: bool


class _Run:
    """The outside calls, latest first. Of one that was repeated, the last outcome counts."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._reader = Terms()
        self._calls: dict[str, _LastCall] = {}
        for call in filter(_is_outside, reversed(calls)):
            script = _script(call)
            last = _LastCall(
                run_in(script),
                deciding(script),
                "" if _runs_commands(call) else call.tool.lower(),
                self._terms(script),
                bool(call.succeeded),
            )
            self._calls.setdefault(tidy(_described(call)), last)

    def shows(self, step: str) -> bool | None:
        """Whether it worked. None if it's only prose, and nothing ties it to any call."""
        stop_if_cancelled()
        if own := self._calls.get(step):
            return own.succeeded
        if named := named_in(step):
            return all(map(self._worked, named, [*named[1:], None]))
        # Only its words tie a step to a call. Unless they show otherwise, a failure may be its own.
        terms, calls = self._terms(step), self._calls.values()
        failed = [len(terms & each.terms) for each in calls if not each.succeeded]
        worked = [len(terms & each.terms) for each in calls if each.succeeded]
        return (not any(failed) and any(worked)) if failed or any(worked) else None

    def _worked(self, named: Command, following: Command | None) -> bool:
        """Where the step itself goes on, as a pipe does, the command that follows decides."""
        for call in self._calls.values():
            could_run = not call.program or len(named) == 1 or named[0].lower() in call.program
            if (could_run or not call.succeeded) and is_run_by(named, call.commands):
                goes_on = following is not None and is_run_by(following, call.commands)
                return call.succeeded and (goes_on or is_run_by(named, call.deciding))
        return False

    def _terms(self, text: str) -> frozenset[str]:
        return frozenset(self._reader.of(self._reader.words(text)))


def _script(call: ToolCall) -> str:
    """What a call ran. The tool's name may be the program, as `kubectl` is."""
    if command := _command(call):
        return command if _is_shell(call.tool) else f"{call.tool} {command}"
    with suppress(orjson.JSONDecodeError):
        return " ".join([call.tool, *_values(orjson.loads(call.input))])
    return f"{call.tool} {call.input}"


def _values(given: object) -> Iterator[str]:
    pending = [given]
    while pending:
        each = pending.pop()
        if isinstance(each, dict | list):
            pending += reversed(each.values() if isinstance(each, dict) else each)
        else:
            yield str(each)


def _is_outside(call: ToolCall) -> bool:
    if is_memory_tool(call.tool):
        return False
    command = _command(call) or call.input.strip()
    if wrapped := _WRAPPED.match(command):
        command = command[wrapped.end() :]
    commands = re.split(r"&&|[|;\n]", _STRING.sub("_", command.replace("\\\n", " ")))
    work = [each for each in map(str.strip, commands) if not _PLUMBING.match(each)]
    return not (work and all(map(_OURS.match, work)))


def _command(call: ToolCall) -> str:
    """The command line, if the call ran one."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(given := orjson.loads(call.input), dict):
            command = given.get("command") or given.get("cmd") or ""
            if isinstance(command, list):
                return " ".join(map(str, command))
            return command.strip() if isinstance(command, str) else ""
    return call.input.strip() if _is_shell(call.tool) else ""


def _runs_commands(call: ToolCall) -> bool:
    words = " ".join(_WORD.findall(call.tool)).lower()
    return bool(_command(call) or _RUNS_ITS_INPUT.search(words))


def _is_shell(tool: str) -> bool:
    words = " ".join(_WORD.findall(tool)).lower()
    return bool(_SHELL.search(words.removeprefix("run ")))


def _described(call: ToolCall) -> str:
    if _is_shell(call.tool) and (command := _command(call)):
        return f"Run{_code(command)}"
    given = call.input.strip()
    return f"Call{_code(call.tool.strip())}" + f" with{_code(given)}" * (given not in ("", "{}"))


def _code(text: str) -> str:
    if "\n" not in text and "`" not in text:
        return f" `{text}`"
    return ":\n" + fenced(text, "`")


def _caution(said: str, output: str, *, later: bool) -> str:
    status, lowered = _STATUS.search(output), output.lower()
    error = status[0] if status else next((each for each in _ERRORS if each in lowered), "")
    why = f" ({error})" * bool(error)
    if later:
        return f"Failed at first{why}, and worked later: {said}"
    transient = error in (*_TRANSIENT, "429", "502", "503", "504")
    return f"Failed{why}{', perhaps only for a while' * transient}: {said}"
