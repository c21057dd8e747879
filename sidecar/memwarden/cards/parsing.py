"""Gives each part of a text its role in a card."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from memwarden.cards import cues
from memwarden.cards.cues import bare, is_action, is_command, is_order, root
from memwarden.cards.layout import BlockKind, Role, TextBlock, masked, pieces
from memwarden.core.fairness import stop_if_cancelled

Part = tuple[Role, str]

_IT = r"(?: (?:it|this|that|them|the (?:problem|issue|error)))?"
_FIX = re.compile(
    rf"(?i)\b(?:(?:in order )?to (?:fix|solve|resolve|repair|recover|work around|get around){_IT}"
    r"(?:[,:]|(?= (?:first|you|we|i|just|run)\b))"
    r"|(?:(?:i|we|you can|it|this|that) )?(?:(?:was|is|got|can be) )?(?:finally )?"
    rf"(?:fix(?:ed)?|solved?|resolved?|worked around|mitigated){_IT} (?:by|via)"
    rf"|(?:fixed|solved|resolved){_IT}(?: with|:)"
    r"|(?:the |my |our )?(?:real |actual )?(?:fix|solution|workaround|remedy|trick) (?:is|was)"
    r"(?: to|:)?|what (?:finally )?(?:worked|fixed it|helped) (?:was|is)(?: to|:)?"
    r"|(?:it )?turn(?:s|ed) out,? (?:that )?(?:you|we|i) (?:just |only )?"
    r"(?:gotta|must|(?:ha(?:ve|d)|need(?:ed)?) to)|all (?:it took|(?:you|we|i) had to do) was) "
)
_FIXED_BY = re.compile(
    r"(?i)(?:(?:i|we) )?(?:fix(?:ed)?|solved|resolved) .{3,200}?( by )(?=\w+ing)"
)
_AND_IT_WORKED = re.compile(rf"(?i)(?:and (?:that|it|this)|which) {cues.WORKED.pattern}")
_ENDED_UP = re.compile(r"(?i)(?:(?:i|we|so|just|finally) ){0,3}ended up (?=(\w+ing)\b)")
_TURN = re.compile(r"(?i)(?:[,;]| [-–—]) (?:and |but )?(?:so|then|instead|finally|eventually)\b|; ")
_BREAK = re.compile(r"[,;:] | [-–—]{1,2} | (?:->|=>|→) | so | (?=you (?:need|have) to )")
_JOINT = re.compile(
    r"(?i)(?:[,;] (?:and )?| and )(?:then|next|finally|lastly|after that|afterwards),? "
    r"|(?<=\S) (?:then|->|→) |(?P<weak>[,;] (?:and )?)"
)
_ORDINAL = re.compile(r"(?i)(?:(?:first(?:ly)?|second(?:ly)?|then|next|finally|lastly|so),? )?")
_WAITS = re.compile(
    r"(?i)retried|waited|tried again|(?:recovered|cleared|resolved)(?: up)?(?:\W*$| on its| by its)"
)
_CLAUSES = 12

_ASIDES = (Role.CONDITION, Role.CAUTION, Role.VERIFICATION, Role.TITLE)
_SHELL = re.compile(r"(?:`{3,}+|~{3,}+) ?(?:(?:ba|z)?sh|shell|console|sql|powershell|cmd)\b")
_REFUSED = re.compile(r"(?im)^.{0,60}?\b(?:error|fatal|err!|denied|not found|failed|refused)")
_ONLY_LEADS_IN = re.compile(r"(?i)(?:do|try|follow) (?:this|these(?: steps)?|the following):")
_STATES = re.compile(r"(?i)(?:\S{1,40} ){1,4}(?:is|are|was|were|has|have)\b")


def parts(text: str, section: Role | None, *, opened: bool, after_steps: bool) -> list[Part]:
    """Of one sentence. `opened` is whether anything came before it that could be the problem."""
    hidden = masked(text)
    if fix := _fix(hidden):
        before, after = text[: fix[0]], text[fix[1] :]
        before = re.sub(r"(?:\b(?:and|but|so|which))?$", "", before.rstrip()).rstrip(" ,;-–—")
        role = Role.CAUTION if cues.went_wrong(masked(before)) else Role.PROBLEM
        return [*[(role, before)] * bool(before), *_steps(after)]
    if cues.went_wrong(hidden):
        return _attempt(text, hidden)
    if aside := cues.aside(hidden, after_steps=after_steps or section is Role.STEP):
        return [(aside, text)]
    if section is Role.PROBLEM and not opened:
        return [(Role.PROBLEM, text)]
    if is_action(hidden) and (opened or not _names_problem(hidden)):
        return list(_steps(text))
    for place, each in enumerate(_BREAK.finditer(hidden)):
        before, after = hidden[: each.start()], hidden[each.end() :]
        if place == _CLAUSES:
            break
        if not (is_order(after) or (_acts(after) and cues.PROBLEM.search(before))):
            continue
        if opened and (after_steps or section is Role.STEP or not cues.PROBLEM.search(before)):
            return [(Role.STEP, text)]
        told = not re.match(r"(?i)(?:i|we|always)\b", after)
        ordered = (
            cues.SEQUENCE.match(after)
            or (" then " in after and (told or cues.IF.match(before)))
            or (told and cues.EVENT.match(before))
        )
        if cues.PROBLEM.search(before) or cues.GOAL.match(before) or ordered:
            return [(Role.PROBLEM, text[: each.start()]), *_steps(text[each.end() :])]
    if opened and (ended := _ENDED_UP.match(hidden)) and root(ended[1]):
        return list(_steps(text))
    if _is_remedy(hidden) or (opened and cues.SEQUENCE.match(hidden) and _has_no_subject(hidden)):
        return [(Role.STEP, text)]
    if section is Role.STEP and not after_steps and not text.endswith(":"):
        return list(_steps(text))
    return [(Role.PROBLEM if cues.PROBLEM.search(hidden) else Role.FACT, text)]


def _says_fixed(text: str) -> bool:
    hidden = masked(text)
    return bool(_fix(hidden) or _is_remedy(hidden) or _AND_IT_WORKED.search(hidden))


def _fix(hidden: str) -> tuple[int, int] | None:
    """Where the words that announce a fix begin and end."""
    if found := _FIX.search(hidden):
        denied = re.search(r"(?i)(?:\bnot|n't|\bnever)(?: be)? $", hidden[: found.start()][-12:])
        useless = cues.went_wrong(hidden[found.end() :])
        return None if denied or useless else found.span()
    found = _FIXED_BY.match(hidden)
    return found.span(1) if found else None


def _acts(hidden: str) -> bool:
    return is_action(hidden) or _is_remedy(hidden)


def _is_remedy(hidden: str) -> bool:
    """As in "Raising the limit fixed it"."""
    verb = bare(hidden).partition(" ")[0].lower()
    return bool((verb.endswith("ing") or verb == "tried") and cues.WORKED.search(hidden))


def _has_no_subject(hidden: str) -> bool:
    return not re.match(
        r"(?i)(?:the|it|there|they|he|she|an?|my|our|week|year|time)\b", bare(hidden)
    )


def _names_problem(hidden: str) -> bool:
    """As in "Deploy to staging fails", or "Ran into an error"."""
    return bool(cues.PROBLEM.search(hidden)) and not cues.SEQUENCE.match(hidden)


def _attempt(text: str, hidden: str) -> list[Part]:
    """What went wrong may be followed, in the same breath, by what went right."""
    for place, turn in enumerate(_TURN.finditer(hidden)):
        if place == _CLAUSES:
            break
        start = turn.start() + len(turn[0]) - len(turn[0].lstrip(",;-–— "))
        after = hidden[start:]
        acts = _acts(after) and not cues.went_wrong(after)
        waits = _WAITS.match(bare(after))
        if acts and not waits and cues.went_wrong(hidden[: turn.start()]):
            return [(Role.CAUTION, text[: turn.start()]), *_steps(text[start:])]
    return [(Role.CAUTION, text)]


def _steps(text: str) -> Iterator[Part]:
    hidden, start = masked(text), 0
    clauses = []
    for joint in _JOINT.finditer(hidden):
        opening, following = hidden[start : joint.start()][:40], hidden[joint.end() :][:80]
        if joint.start() - start < 40 and not bare(opening + " "):
            continue
        if cues.IF.match(bare(opening)):
            break
        if joint["weak"] and not (" " in following and _is_verb(following)):
            continue
        clauses.append(text[start : joint.start()])
        start = joint.end()
    for place, clause in enumerate([*clauses, text[start:]]):
        ordinal = _ORDINAL.match(clause)
        if clause := clause[ordinal.end() if ordinal else 0 :].strip():
            yield (place and cues.aside(masked(clause), after_steps=True)) or Role.STEP, clause


def _is_verb(text: str) -> bool:
    verb, following, *_ = text.split(" ")
    gerund = verb.endswith("ing") and bool(root(verb))
    return following not in ("and", "or") and (is_action(text) or gerund)


@dataclass(frozen=True, slots=True)
class ParsedText:
    parts: tuple[Part, ...]
    is_procedure: bool
    """Whether its steps solve something, unlike those of a list of chores."""


def read(texts: Sequence[str], *, verbatim: bool = False, expected: bool = False) -> ParsedText:
    """`verbatim` keeps sentences whole. `expected` says that the problem is named elsewhere."""
    reader = _Parser(verbatim, opened=expected, problem=expected)
    for text in texts:
        reader.last = None
        for shape, run in groupby(pieces(text), lambda piece: piece.shape):
            if shape in (BlockKind.NUMBERED, BlockKind.BULLET):
                for _, items in groupby(run, lambda item: None if item.label else item.section):
                    reader.listed(list(items))
            else:
                for piece in run:
                    reader.take(piece)
    found = tuple((entry.role, "".join(entry.texts)) for entry in reader.entries)
    return ParsedText(found, reader.is_procedure())


@dataclass(slots=True)
class _Entry:
    role: Role
    texts: list[str]


@dataclass(slots=True)
class _Parser:
    verbatim: bool
    opened: bool
    problem: bool
    """A problem or a goal has been named."""
    announced: bool = False
    """The writer calls them steps, by a label, by numbers or by saying that they fixed it."""
    chores: bool = False
    in_list: bool = False
    steps: int = 0
    entries: list[_Entry] = field(default_factory=list)
    last: _Entry | None = None

    def is_procedure(self) -> bool:
        steps = sum(entry.role is Role.STEP for entry in self.entries)
        if not steps or self.problem:
            return bool(steps)
        led = self.entries[0].role is not Role.STEP
        return not self.chores and (self.announced or (led and steps > 1))

    def take(self, piece: TextBlock) -> None:
        if piece.shape is BlockKind.SENTENCE:
            self._sentence(piece)
        elif piece.shape is BlockKind.HEADING:
            self._add(Role.FACT if self.opened else Role.TITLE, self._said(piece))
        else:
            self._code(piece)

    def listed(self, items: Sequence[TextBlock]) -> None:
        hidden = [masked(item.text.partition("\n")[0]) for item in items]
        acts = sum(map(is_action, hidden))
        numbered = items[0].shape is BlockKind.NUMBERED
        lead = self.last.texts[0] if self.last else ""
        if self.last and len(self.entries) == self.steps == len(self.last.texts) == 1:
            self._name_goal(self.last)
        if items[0].section is Role.STEP or acts * 2 >= len(items):
            are_steps = True
        elif self.problem:
            stated = sum(bool(_STATES.match(each)) for each in hidden)
            are_steps = bool(acts) or stated * 2 <= len(items)
        else:
            are_steps = numbered and _foreign_steps(lead, hidden)
        self.in_list = True
        self.announced |= are_steps and numbered and len(items) > 1
        for item, text in zip(items, hidden, strict=True):
            self._item(item, text, are_steps=are_steps, has_orders=bool(acts))

    def _name_goal(self, lead: _Entry) -> None:
        """A lone order above a list, as in "Rotate the key", is what the list achieves."""
        if not (self.announced or self.problem or self.in_list):
            lead.role, self.steps = Role.TITLE, 0

    def _item(self, item: TextBlock, hidden: str, *, are_steps: bool, has_orders: bool) -> None:
        section, bullet = item.section, item.shape is BlockKind.BULLET
        self.announced |= section is Role.STEP
        aside = cues.aside(hidden, after_steps=bool(self.steps))
        if section in _ASIDES or (section and item.label and section is not Role.STEP):
            self._add(section, self._said(item))
        elif cues.went_wrong(hidden):
            self._add_parts(item, parts(item.text, None, opened=True, after_steps=True))
        elif cues.warns(hidden) or (_useless_aside(item.text) and not cues.IF.match(hidden)):
            self._add(Role.CAUTION, self._said(item))
        elif bullet and aside and section is not Role.STEP:
            self._add(aside, self._said(item))
        elif section in (Role.FACT, Role.PROBLEM) and not (has_orders and self.opened):
            self._add(section, self._said(item))
        elif bullet and not self.opened and not is_action(hidden) and section is None:
            self._add(Role.PROBLEM if cues.PROBLEM.search(hidden) else Role.FACT, item.text)
        else:
            reproduces = section is Role.FACT and bool(self.steps)
            self._add(Role.STEP if are_steps and not reproduces else Role.FACT, self._said(item))

    def _sentence(self, piece: TextBlock) -> None:
        text, last, hidden = piece.text, self.last, masked(piece.text)
        if piece.section in _ASIDES or (piece.section is Role.FACT and piece.label):
            self._add(piece.section, self._said(piece))
        elif _ONLY_LEADS_IN.fullmatch(text) and not self.verbatim:
            self.announced = True
        elif last and self._judges(last, hidden):
            last.role = Role.CAUTION if cues.THAT_WAS_USELESS.match(hidden) else Role.STEP
            last.texts += [" ", text]
            self.steps += last.role is Role.STEP
            self.announced |= last.role is Role.STEP
        else:
            found = parts(text, piece.section, opened=self.opened, after_steps=bool(self.steps))
            if piece.section is Role.STEP and piece.label and found[0][0] is Role.FACT:
                found = [(Role.STEP, text)]
            self._add_parts(piece, found)
            self.announced |= piece.section is Role.STEP or _says_fixed(text)
            self.announced |= self.steps > 1 and bool(cues.SEQUENCE.match(hidden))

    def _judges(self, last: _Entry, hidden: str) -> bool:
        """Whether a sentence gives the outcome of the one before it."""
        if cues.THAT_WAS_USELESS.match(hidden):
            alone = len(parts(hidden, None, opened=True, after_steps=True)) == 1
            if not alone and last.role is Role.STEP:
                last.role = Role.CAUTION
            return alone and last.role in (Role.STEP, Role.CAUTION, Role.FACT)
        if last.role is not Role.CAUTION or len(last.texts) > 1:
            return False
        pending = cues.TRIED.match(last.texts[0]) and not cues.USELESS.search(last.texts[0])
        return bool(pending and cues.WORKED.search(hidden[:30]) and not _says_fixed(hidden))

    def _code(self, piece: TextBlock) -> None:
        text, last = piece.text, self.last
        first, _, printed = text.partition("\n")
        if piece.shape is BlockKind.COMMAND and _REFUSED.search(printed) and not piece.section:
            self._add(Role.CAUTION if self.problem else Role.PROBLEM, text)
            return
        runs = piece.shape is BlockKind.COMMAND or bool(_SHELL.match(first))
        runs = runs or is_command(printed if first[:3] in ("```", "~~~") else first)
        runs = (runs or piece.section is Role.STEP) and piece.section is not Role.PROBLEM
        introduced = last is not None and len(last.texts) == 1 and last.texts[0].endswith(":")
        takers = [Role.STEP] * (introduced or piece.shape is BlockKind.CODE)
        takers += [Role.CAUTION, Role.VERIFICATION, Role.CONDITION] * introduced
        if last and last.role in takers:
            last.texts += ["\n", text]
        elif piece.section in _ASIDES:
            self._add(piece.section, text)
        else:
            self._add(Role.STEP if runs and self.opened else Role.FACT, text)

    def _said(self, piece: TextBlock) -> str:
        return piece.label * self.verbatim + piece.text

    def _add_parts(self, piece: TextBlock, found: Sequence[Part]) -> None:
        for role, text in self._whole(piece, found) if self.verbatim else found:
            self._add(role, text)

    def _whole(self, piece: TextBlock, found: Sequence[Part]) -> Iterator[Part]:
        roles = {role for role, _ in found}
        if len(roles) == 1:
            yield roles.pop(), self._said(piece)
        else:
            yield from (*found, (Role.FACT, self._said(piece)))

    def _add(self, role: Role, text: str) -> None:
        stop_if_cancelled()
        if role is not Role.STEP:
            hidden = masked(text)
            chores = not self.steps and bool(cues.NO_PROCEDURE.search(hidden))
            named = role is Role.PROBLEM or cues.GOAL.search(hidden) or cues.PROBLEM.search(hidden)
            liked = cues.LIKING.search(hidden)
            self.chores |= chores
            # In scattered notes the symptom may well be written down after the fix.
            self.problem |= bool(named) and not liked and (self.verbatim or not self.steps)
        self.opened = True
        self.steps += role is Role.STEP
        self.last = _Entry(role, [text])
        self.entries.append(self.last)


def _useless_aside(text: str) -> bool:
    """As in "Restart the pod (didn't help)", or "Restart the pod. No effect."."""
    return any(cues.THAT_WAS_USELESS.match(each) for each in re.split(r"\(|\. ", text)[1:])


def _foreign_steps(lead: str, items: Sequence[str]) -> bool:
    """Verbs are known in English only. Elsewhere, numbered phrases under a lead are steps."""
    if not lead or cues.ENGLISH.search(" ".join([lead, *items])):
        return False
    phrases = sum(" " in each or (len(each) > 3 and ord(each[0]) > 0x2E7F) for each in items)
    return phrases == len(items) and (len(lead.split()) > 3 or not lead.isascii())
