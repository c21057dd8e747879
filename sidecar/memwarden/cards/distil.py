"""Forms a card from text and evidence, and checks the cards and evidence that callers bring.

The card replaces the text, so whatever fits nowhere else becomes a fact.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from memwarden.cards.layout import Role
from memwarden.cards.markdown import one_line, parse, tidy
from memwarden.cards.merge import gist
from memwarden.cards.parsing import Part, read
from memwarden.core.card import Card, Step, ToolCall
from memwarden.core.errors import Invalid
from memwarden.core.validation import NAME_BYTES, Limits, check_text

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

CALLS = 200
_PARTS = 1000

_TITLE_BYTES = 120
_ENDINGS = ".:：;,"
_NO_TITLE = re.compile(r"(?i)(?:root )?cause\b|\W*(?:[a-z]{2,12}[- ]?#?)?\d+\W*$")
_RENDERED = re.compile(r"# [^\n]++\n\s*+Status: (?:draft|verified)\r?\n")
_TITLES_BEST_FIRST = (Role.TITLE, Role.PROBLEM, Role.FACT, Role.CAUTION, Role.CONDITION, Role.STEP)


def is_memory_tool(name: str) -> bool:
    """By its name. One that speaks of memory is taken for one, unless it means a machine's."""
    words = " ".join(_WORD.findall(name)).lower()
    if _PRODUCT.search(f"{name.lower()} {words}") or _RECALL.fullmatch(words):
        return True
    return bool(_MEMORY.search(words)) and not _HARDWARE.search(words)


def proves_success(calls: Sequence[ToolCall]) -> bool:
    """The last outside call succeeded. Saving or finding a memory says nothing of a fix."""
    return next((bool(each.succeeded) for each in reversed(calls) if _is_outside(each)), False)


def path_of(calls: Sequence[ToolCall]) -> Card:
    """The calls that worked as steps, each once, and those that didn't as cautions."""
    outside = [(_described(each), each) for each in calls if _is_outside(each)]
    worked = {said: place for place, (said, each) in enumerate(outside) if each.succeeded}
    steps = dict.fromkeys(said for said, each in outside if each.succeeded)
    cautions = dict.fromkeys(
        _caution(said, each.output, later=worked.get(said, -1) > place)
        for place, (said, each) in enumerate(outside)
        if not each.succeeded
    )
    return Card(steps=tuple(map(Step, steps)), cautions=tuple(cautions))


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
    fence = "`" * max(3, 1 + max(map(len, re.findall(r"`+", text)), default=0))
    return f":\n{fence}\n{text}\n{fence}"


def _caution(said: str, output: str, *, later: bool) -> str:
    status, lowered = _STATUS.search(output), output.lower()
    error = status[0] if status else next((each for each in _ERRORS if each in lowered), "")
    why = f" ({error})" * bool(error)
    if later:
        return f"Failed at first{why}, and worked later: {said}"
    transient = error in (*_TRANSIENT, "429", "502", "503", "504")
    return f"Failed{why}{', perhaps only for a while' * transient}: {said}"


def check_card(field: str, card: Card, limits: Limits) -> None:
    anchors = [value for values in card.anchors.values() for value in values]
    for name in (card.title, card.key, *anchors):
        check_text(field, name, NAME_BYTES)
    lists = (card.aliases, card.conditions, card.cautions, card.verification, card.facts)
    texts = [*(step.text for step in card.steps), *(each for part in lists for each in part)]
    if len(texts) + len(anchors) > _PARTS:
        raise Invalid(field, f"is over the limit of {_PARTS} entries", limit=_PARTS)
    check_text(field, "".join([*texts, *anchors]), limits.content_bytes)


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


def distil(text: str, calls: Sequence[ToolCall] = (), given: Card | None = None) -> Card | None:
    """None without steps or a title. The steps come back unverified."""
    given = _cleaned(given or Card())
    text = text.removeprefix("\ufeff")
    card = parse(text) if _RENDERED.match(text.lstrip()) else None
    if card is None:
        reading = read([text], expected=bool(given.title))
        parts = reading.parts
        if not reading.is_procedure:
            parts = tuple((Role.FACT if role is Role.STEP else role, said) for role, said in parts)
        card = _assembled(parts, titled=bool(given.title))
    if not (card.steps or given.steps):
        path = path_of(calls)
        card = replace(card, steps=path.steps, cautions=card.cautions + path.cautions)
    card = _overlaid(card, given)
    return card if card.steps and card.title else None


def gathered(notes: Sequence[str]) -> Card | None:
    """One card from notes on one scenario, oldest first, in their own sentences."""
    reading = read(notes, verbatim=True)
    if not reading.is_procedure:
        return None
    card = _assembled(reading.parts, verbatim=True)
    return _cleaned(card) if card.title else None


def _assembled(parts: Sequence[Part], *, titled: bool = False, verbatim: bool = False) -> Card:
    def of(*roles: Role) -> tuple[str, ...]:
        return tuple(said for role, text in parts if role in roles and (said := tidy(text)))

    source = "" if titled else _title_source(parts, verbatim=verbatim)
    title = _title(source)
    whole = title == (source if verbatim else source.rstrip(_ENDINGS))
    facts = of(Role.TITLE, Role.PROBLEM, Role.FACT)
    return Card(
        title,
        steps=tuple(map(Step, of(Role.STEP))),
        conditions=of(Role.CONDITION),
        cautions=of(Role.CAUTION),
        verification=of(Role.VERIFICATION),
        facts=tuple(each for each in facts if not (whole and each == source)),
    )


def _title_source(parts: Sequence[Part], *, verbatim: bool) -> str:
    said = [(role, text) for role, each in parts if (text := tidy(each))]
    said = [part for part in said if part[1][:3] not in ("```", "~~~")] or said
    if not verbatim:
        # A complaint after the steps is about them, and not the problem that they solve.
        first = next((at for at, (role, _) in enumerate(said) if role is Role.STEP), None)
        lead = [part for part in said[:first] if part[0] in _TITLES_BEST_FIRST[:3]]
        # A ticket's number and its cause don't say what happened, which its summary does.
        said = [part for part in lead if not _NO_TITLE.match(part[1])] or lead or said
    return next((text for best in _TITLES_BEST_FIRST for role, text in said if role is best), "")


def _title(source: str) -> str:
    lines = (line for line in source.split("\n") if line[:3] not in ("```", "~~~"))
    text = one_line(" ".join(lines)).rstrip(_ENDINGS)
    if len(text.encode()) <= _TITLE_BYTES:
        return text
    start = text.encode()[: _TITLE_BYTES + 1].decode(errors="ignore")
    words = start.split(" ")[:-1]
    # Half of a number or a name would no longer be recognised, and so not be redacted.
    while len(words) > 4 and not (words[-1][0].islower() and words[-1].rstrip(",;:").isalpha()):
        words.pop()
    unspaced = start.rstrip("0123456789") if not start.isascii() else "Untitled"
    return (" ".join(words) or unspaced).rstrip(",;:") + "…"


def _overlaid(card: Card, given: Card) -> Card:
    """What is given wins, and what it displaces is kept in another section."""
    title, key = given.title or card.title, given.key or card.key
    steps = given.steps or tuple(Step(step.text) for step in card.steps)
    known = {gist(title), *(gist(step.text) for step in given.steps)}
    displaced = [step.text for step in card.steps] if given.steps else []
    facts = [*card.facts, *displaced]
    if given.title or given.steps:
        facts = [each for each in facts if gist(each) not in known]
    names = [name for name in (card.title, card.key) if name not in (title, key)]
    return Card(
        title,
        key,
        _distinct([*given.aliases, *card.aliases, *names]),
        steps,
        _distinct(given.conditions + card.conditions),
        _distinct(given.cautions + card.cautions),
        _distinct(given.verification + card.verification),
        _distinct([*given.facts, *facts]),
        {**card.anchors, **given.anchors},
    )


def _cleaned(card: Card) -> Card:
    anchors = {name: _distinct(map(one_line, values)) for name, values in card.anchors.items()}
    return Card(
        one_line(card.title),
        one_line(card.key),
        _distinct(card.aliases),
        tuple(map(Step, _distinct(step.text for step in card.steps))),
        _distinct(card.conditions),
        _distinct(card.cautions),
        _distinct(card.verification),
        _distinct(card.facts),
        {name: values for name, values in anchors.items() if values},
    )


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(tidy, texts))))
