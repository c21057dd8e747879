"""Gives each part of a text its role in a card."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from memwarden.domain.cards import cues
from memwarden.domain.cards.labels import Role
from memwarden.domain.cards.layout import Piece, Shape, masked, pieces
from memwarden.domain.cards.prose import Part, parts, says_fixed
from memwarden.domain.cards.verbs import is_action, is_command
from memwarden.domain.heavy_work import stop_if_cancelled

_ASIDES = (Role.CONDITION, Role.CAUTION, Role.VERIFICATION, Role.TITLE)
_SHELL = re.compile(r"(?:`{3,}+|~{3,}+) ?(?:(?:ba|z)?sh|shell|console|sql|powershell|cmd)\b")
_REFUSED = re.compile(r"(?im)^.{0,60}?\b(?:error|fatal|err!|denied|not found|failed|refused)")
_ONLY_LEADS_IN = re.compile(r"(?i)(?:do|try|follow) (?:this|these(?: steps)?|the following):")
_STATES = re.compile(r"(?i)(?:\S{1,40} ){1,4}(?:is|are|was|were|has|have)\b")


@dataclass(frozen=True, slots=True)
class Reading:
    parts: tuple[Part, ...]
    is_procedure: bool
    """Whether its steps solve something, unlike those of a list of chores."""


def read(texts: Sequence[str], *, verbatim: bool = False, expected: bool = False) -> Reading:
    """`verbatim` keeps sentences whole. `expected` says that the problem is named elsewhere."""
    reader = _Reader(verbatim, opened=expected, problem=expected)
    for text in texts:
        reader.last = None
        for shape, run in groupby(pieces(text), lambda piece: piece.shape):
            if shape in (Shape.NUMBERED, Shape.BULLET):
                for _, items in groupby(run, lambda item: None if item.label else item.section):
                    reader.listed(list(items))
            else:
                for piece in run:
                    reader.take(piece)
    found = tuple((entry.role, "".join(entry.texts)) for entry in reader.entries)
    return Reading(found, reader.is_procedure())


@dataclass(slots=True)
class _Entry:
    role: Role
    texts: list[str]


@dataclass(slots=True)
class _Reader:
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

    def take(self, piece: Piece) -> None:
        if piece.shape is Shape.SENTENCE:
            self._sentence(piece)
        elif piece.shape is Shape.HEADING:
            self._add(Role.FACT if self.opened else Role.TITLE, self._said(piece))
        else:
            self._code(piece)

    def listed(self, items: Sequence[Piece]) -> None:
        hidden = [masked(item.text.partition("\n")[0]) for item in items]
        acts = sum(map(is_action, hidden))
        numbered = items[0].shape is Shape.NUMBERED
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

    def _item(self, item: Piece, hidden: str, *, are_steps: bool, has_orders: bool) -> None:
        section, bullet = item.section, item.shape is Shape.BULLET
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

    def _sentence(self, piece: Piece) -> None:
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
            self.announced |= piece.section is Role.STEP or says_fixed(text)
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
        return bool(pending and cues.WORKED.search(hidden[:30]) and not says_fixed(hidden))

    def _code(self, piece: Piece) -> None:
        text, last = piece.text, self.last
        first, _, printed = text.partition("\n")
        if piece.shape is Shape.COMMAND and _REFUSED.search(printed) and not piece.section:
            self._add(Role.CAUTION if self.problem else Role.PROBLEM, text)
            return
        runs = piece.shape is Shape.COMMAND or bool(_SHELL.match(first))
        runs = runs or is_command(printed if first[:3] in ("```", "~~~") else first)
        runs = (runs or piece.section is Role.STEP) and piece.section is not Role.PROBLEM
        introduced = last is not None and len(last.texts) == 1 and last.texts[0].endswith(":")
        takers = [Role.STEP] * (introduced or piece.shape is Shape.CODE)
        takers += [Role.CAUTION, Role.VERIFICATION, Role.CONDITION] * introduced
        if last and last.role in takers:
            last.texts += ["\n", text]
        elif piece.section in _ASIDES:
            self._add(piece.section, text)
        else:
            self._add(Role.STEP if runs and self.opened else Role.FACT, text)

    def _said(self, piece: Piece) -> str:
        return piece.label * self.verbatim + piece.text

    def _add_parts(self, piece: Piece, found: Sequence[Part]) -> None:
        for role, text in self._whole(piece, found) if self.verbatim else found:
            self._add(role, text)

    def _whole(self, piece: Piece, found: Sequence[Part]) -> Iterator[Part]:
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
