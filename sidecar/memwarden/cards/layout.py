"""Cuts a text along its layout: headings, list items, sentences and code."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

# Without these the rest would say less, or the opposite.
_TELLING = re.compile(r"cause|work$|tried|fail|dead|avoid|reproduce|impact|applies|error$|before")
_LABEL = re.compile(
    r"[*_⚠\ufe0f ]{0,6}+([^\W\d][\w'’ ]{0,30}+)[*_]{0,2}(?::[*_]{0,2}(?!\S)|：|[-–—] )\s*+"
)

_FENCE = re.compile(r"`{3,}+(?=[^`]*+$)|~{3,}+")
_HEADING = re.compile(r"(#{1,6}) ++(.+)|(?:\*\*|__)([^*_]{1,100})(?:\*\*|__):?$")
_STEP = r"(?i:step|schritt|paso|passo|[ée]tape|stap|krok|шаг|步骤|ステップ|手順) ?"
_NUMBER = re.compile(
    rf"(?:\*\*)?(?:{_STEP}#?(?:\d{{1,3}}|(?i:one|two|three|four|five|six))\b"
    r"(?: ?[:.)：、–—-]|(?=[ *]|$))"
    r"|[(（]?\d{1,4}(?:[.):]\*{0,2}(?=\s)|[、．）]|\.(?=[^\W\d]{2})|\)| -(?= ))"
    r"|\(?(?:[a-h]|i{1,3}|iv|vi{0,3})[.)](?= )|[①-⑳]|\d\ufe0f?\u20e3"
    r"|第?[一二三四五六七八九十]步?[、：，])(?:\*\*(?=\s))?\s*+"
)
_BULLET = re.compile(r"(?:(?:[-*+–—]|->|→)\s++|[•◦▪‣・·●]\s*+)(?:\[[ xX]\] )?")
_INLINE = re.compile(
    rf"(?:(?<![^\s:：。；，])(?:{_STEP}(\d{{1,3}})(?: ?[:.),：–—-])?\s|\(?(\d{{1,3}})[.)]\s)"
    r"|(?<![\d.])（?(\d{1,2})[、）])"
)
_PROMPT = re.compile(r"(?:[$%❯]|PS[^>\n]{0,80}>|[\w.-]{1,40}@[\w.-]{1,60}:\S{0,80}[$#]) (?=\D)")
_PROSE = re.compile(r"[A-Z][a-z']*+,? .*[.:!]$")
_QUOTED = re.compile(r"`[^`]{1,2000}+`|(?<!\w)\"[^\"]{1,300}+\"|“[^”]{1,300}+”|\([^()]{1,200}+\)")
_END = re.compile(r"(?<=[^\s.][.!?])\s++|(?<=[。！？])\s*+")
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|vs|cf|approx|incl|Mrs?|Ms|Dr|Prof|St|No|z\.B|[A-Z])\.$")
_BEFORE_LABEL = re.compile(
    r"(?<=\S) (?=(?:Fix|Solution|Steps|Resolution|Workaround|Verify|Cause): )"
    r"|(?<=[,;]) (?=(?:fix|solution|steps|workaround): )"
)


class Role(Enum):
    """What a part of a text is. Writers say so by headings and labels."""

    TITLE = auto()
    PROBLEM = auto()
    STEP = auto()
    CONDITION = auto()
    CAUTION = auto()
    VERIFICATION = auto()
    FACT = auto()


_NAMES = {
    Role.TITLE: "title|subject|scenario|runbook|playbook",
    Role.PROBLEM: "problem|issue|symptom|error|bug|incident|goal|task|question|q|situation"
    "|what happened|problem statement|problema|problème|probleem|fehler|erreur|síntoma"
    "|проблема|问题|問題|문제",
    Role.STEP: "step|fix|fixes|solution|resolution|workaround|procedure|remedy|remediation|answer"
    "|mitigation|instruction|how to fix|how to fix it|to fix|to fix it|to fix this|what worked"
    "|steps to fix|steps to resolve|steps taken|fix steps|resolution steps|action|actions taken"
    "|what to do|what fixed it|how i fixed it|how we fixed it|command|recovery|method|solución"
    "|pasos|lösung|schritte|étapes|solução|passos|soluzione|oplossing|решение|шаги|解决|解决方法"
    "|解决方案|步骤|解決策|手順|対処|해결",
    Role.CONDITION: "condition|precondition|prerequisite|prereq|requirement|applies to"
    "|applies when|when to use|before you start|before you begin|assumption|voraussetzungen"
    "|requisitos|prérequis",
    Role.CAUTION: "caution|warning|caveat|gotcha|pitfall|important|danger|careful|beware|watch out"
    "|what didn't work|what did not work|didn't work|did not work|failed attempt|dead end"
    "|what i tried|what we tried|things tried|already tried|tried|avoid|achtung|warnung"
    "|attention|advertencia|cuidado|внимание|注意",
    Role.VERIFICATION: "verify|verification|validation|validate|check|confirm|confirmation"
    "|to verify|to confirm|how to verify|expected result|result|outcome|success criteria"
    "|verified|verificación|vérification|prüfung|проверка|验证|確認",
    Role.FACT: "fact|note|cause|root cause|background|context|why|reference|see also|detail"
    "|summary|explanation|impact|steps to reproduce|ursache|causa|原因",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split("|")}


def _role_of_heading(text: str) -> Role | None:
    name = text.strip("*_#:：? ").lower().replace("’", "'").removeprefix("the ")
    return _ROLES.get(name) or _ROLES.get(name.removesuffix("s"))


def _labelled(text: str) -> tuple[str, Role | None, str]:
    """The label that can be left off a text, the role that it gives, and the rest."""
    found = _LABEL.match(text)
    if not found or not (role := _role_of_heading(found[1])):
        return "", None, text
    rest = text[found.end() :]
    if rest and role is not Role.STEP and _TELLING.search(found[1].lower()):
        return "", role, text
    return found[0], role, rest


class BlockKind(Enum):
    HEADING = auto()
    NUMBERED = auto()
    STEP = auto()
    """A numbered item that calls itself a step. It leaves this module as `NUMBERED`."""
    BULLET = auto()
    SENTENCE = auto()
    CODE = auto()
    COMMAND = auto()
    """A line of a shell transcript, with what it printed."""


@dataclass(frozen=True, slots=True)
class TextBlock:
    shape: BlockKind
    text: str
    section: Role | None = None
    """What its heading or label says that it is."""
    label: str = ""
    """As written, if one stood right before it."""


_LASTING = (Role.PROBLEM, Role.STEP)


def pieces(text: str) -> list[TextBlock]:
    found: list[TextBlock] = []
    section: Role | None = None
    depth = 0
    for shape, block, level in _blocks(text.removeprefix("\ufeff").splitlines()):
        if shape is BlockKind.HEADING:
            if role := _role_of_heading(block):
                section, depth = role, level
                continue
            if section is Role.STEP and level > depth > 0:
                found.append(TextBlock(BlockKind.NUMBERED, block, section))
                continue
            section = None
            label, _, rest = _labelled(block)
            found.append(TextBlock(shape, rest or block, label=label))
        elif shape is BlockKind.STEP:
            found.append(TextBlock(BlockKind.NUMBERED, block, Role.STEP))
        elif shape is BlockKind.SENTENCE:
            # Under a label, unlike a heading, a list ends its section.
            if not depth and found and found[-1].shape in (BlockKind.NUMBERED, BlockKind.BULLET):
                section = None if found[-1].section is section else section
            for piece in _paragraph(block, section):
                if piece.label and (piece.section in _LASTING or not piece.text):
                    section, depth = piece.section, 0
                found += [piece] * bool(piece.text)
        else:
            label, role, rest = _labelled(block)
            if role and rest and shape is not BlockKind.COMMAND:
                found.append(TextBlock(shape, rest, role, label))
            elif role and shape is BlockKind.BULLET:
                section, depth = role, 0
            else:
                found.append(TextBlock(shape, block, section))
    return found


def masked(text: str) -> str:
    """Of the same length, with code, quotations and asides blanked so that no rule reads them."""
    return _QUOTED.sub(lambda found: "`" + "_" * (len(found[0]) - 2) + "`", text)


def _blocks(lines: list[str]) -> Iterator[tuple[BlockKind, str, int]]:
    at = 0
    while at < len(lines):
        start, line = at, lines[at].strip()
        at += 1
        if not line.strip("-=*_ "):
            continue
        heading = _HEADING.match(line)
        inner = (heading[2] or heading[3]) if heading else line
        if _FENCE.match(line):
            at = _fence_end(lines, start)
            yield BlockKind.CODE, _dedented(lines[start:at]), 0
        elif _PROMPT.match(line):
            while at < len(lines) and _is_output(lines[at].strip()):
                at += 1
            yield BlockKind.COMMAND, _dedented(lines[start:at]), 0
        elif marker := _NUMBER.match(inner) or (None if heading else _BULLET.match(line)):
            first = inner[marker.end() :]
            if marker[0].count("**") == 1:
                first = first.replace("**", "", 1)
            at = _item_end(lines, start, titled=bool(heading) or not first)
            if at == start + 1 and len(_enumerated(inner)) > 1:
                yield BlockKind.SENTENCE, inner, 0
                continue
            shape = BlockKind.NUMBERED if marker.re is _NUMBER else BlockKind.BULLET
            shape = BlockKind.STEP if re.search(_STEP, marker[0]) else shape
            yield shape, f"{first}\n{_dedented(lines[start + 1 : at])}".strip(), 0
        elif heading or (line[0].isupper() and line[-1].isalpha() and _role_of_heading(line)):
            yield BlockKind.HEADING, inner, len((heading and heading[1]) or "#######")
        elif (
            _indent(lines[start]) >= _indent(lines[0]) + 4 and lines[start - 1].strip()[-1:] in ":"
        ):
            while at < len(lines) and _indent(lines[at]) >= _indent(lines[start]):
                at += 1
            yield BlockKind.CODE, _dedented(lines[start:at]), 0
        else:
            while at < len(lines) and _wraps(lines[at - 1], lines[at]):
                at += 1
            sentence = " ".join(map(str.strip, lines[start:at])).removeprefix("> ")
            yield BlockKind.SENTENCE, sentence, 0


def _indent(line: str) -> int:
    line = line.expandtabs(4)
    return len(line) - len(line.lstrip())


def _dedented(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n")


def _fence_end(lines: list[str], start: int) -> int:
    opening = lines[start].strip()
    fence = opening[: len(opening) - len(opening.lstrip(opening[0]))]
    closing = (n for n in range(start + 1, len(lines)) if lines[n].lstrip().startswith(fence))
    return next(closing, len(lines) - 1) + 1


def _starts_block(line: str) -> bool:
    return any(each.match(line) for each in (_FENCE, _HEADING, _NUMBER, _BULLET, _PROMPT))


def _is_output(line: str) -> bool:
    if _labelled(line)[1] not in (None, Role.PROBLEM):
        return False
    return bool(line) and not (_starts_block(line) or (_PROSE.match(line) and ": " not in line))


def _wraps(before: str, line: str) -> bool:
    """Whether a line goes on with a sentence that was wrapped at a margin."""
    before, line = before.strip(), line.strip()
    if len(before) < 60 or before[-1] in ".:!?" or not line[:1].islower():
        return False
    return not (_starts_block(line) or _labelled(line)[1])


def _item_end(lines: list[str], start: int, *, titled: bool) -> int:
    """An item takes what is indented under it. One that is a heading takes its paragraphs."""
    at, margin = start + 1, _indent(lines[start])
    while at < len(lines):
        line = lines[at].strip()
        if _FENCE.match(line):
            at = _fence_end(lines, at)
            continue
        under = _indent(lines[at]) > margin + 1 or _wraps(lines[at - 1], line)
        own = titled and not (_HEADING.match(line) or _NUMBER.match(line) or _labelled(line)[1])
        if line and not under and not own:
            break
        at += 1
    return at


def _enumerated(text: str) -> list[re.Match[str]]:
    """The markers of a list inside a line. They count up from 1, unlike other numbers."""
    markers: list[re.Match[str]] = []
    hidden = re.sub(r"`[^`]++`", lambda code: "_" * len(code[0]), text)
    for each in _INLINE.finditer(hidden):
        if int(each[1] or each[2] or each[3]) == len(markers) + 1:
            markers.append(each)
        elif len(markers) == 1 and int(each[1] or each[2] or each[3]) == 1:
            markers = [each]
    return markers


def _paragraph(text: str, section: Role | None) -> Iterator[TextBlock]:
    for piece in _inline(text):
        label, role, rest = _labelled(piece.text)
        if role is None and piece.shape is BlockKind.SENTENCE and rest.endswith(":"):
            role = _role_of_heading(rest)
            label, rest = (rest, "") if role else ("", rest)
        if role in _LASTING or (role and not rest):
            section = role
        yield replace(piece, text=rest, section=role or section, label=label)


def _inline(text: str) -> Iterator[TextBlock]:
    markers = _enumerated(text)
    # One item makes a list only where it's announced, as by "Steps:".
    lead = _sentences(text[: markers[0].start()]) if markers else []
    if len(markers) < 2 and not (lead and _role_of_heading(lead[-1]) is Role.STEP):
        yield from (TextBlock(BlockKind.SENTENCE, each) for each in _sentences(text))
        return
    yield from (TextBlock(BlockKind.SENTENCE, each) for each in lead)
    for marker, following in pairwise(markers):
        item = text[marker.end() : following.start()].strip()
        for joint in (" then", " and"):
            item = item.removesuffix(joint)
        yield TextBlock(BlockKind.NUMBERED, item.rstrip(",;，；"))
    for place, each in enumerate(_sentences(text[markers[-1].end() :])):
        yield TextBlock(BlockKind.SENTENCE if place else BlockKind.NUMBERED, each)


def _sentences(text: str) -> list[str]:
    hidden = masked(text)
    cuts = {0, len(text), *(each.end() for each in _BEFORE_LABEL.finditer(hidden))}
    for end in _END.finditer(hidden):
        if not _ABBREVIATION.search(hidden, max(0, end.start() - 8), end.start()):
            cuts.add(end.end())
    return [said for start, stop in pairwise(sorted(cuts)) if (said := text[start:stop].strip())]
