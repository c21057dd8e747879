"""A session's turns, their limits, and the things found in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from memwarden.cards.evidence import check_tool
from memwarden.core.card import Card, ToolCall
from memwarden.core.errors import Invalid
from memwarden.core.items import Origin
from memwarden.core.validation import MIB, check_text
from memwarden.core.values import Fields

_TURNS = 1000
_TOOL_CALLS = 1000
_TRANSCRIPT_BYTES = MIB
LESSONS = 100
STATEMENT_CHARACTERS = 500


class Speaker(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"


@dataclass(frozen=True, slots=True)
class Turn:
    role: Speaker
    text: str = ""
    calls: tuple[ToolCall, ...] = ()


class LessonKind(StrEnum):
    FACT = "fact"
    PREFERENCE = "preference"
    CORRECTION = "correction"
    CARD = "card"


@dataclass(frozen=True, slots=True)
class Lesson:
    """One thing to save."""

    kind: LessonKind
    text: str
    turn: int | None = None
    """The user's turn that `text` is cut from, letter for letter. None if a model picked it."""
    calls: tuple[ToolCall, ...] = ()
    card: Card | None = None

    @property
    def fields(self) -> Fields:
        return {"memorized": self.kind.value}

    @property
    def origin(self) -> Origin:
        quoted = self.turn is not None and self.kind is not LessonKind.CARD
        return Origin.USER_INPUT if quoted else Origin.AGENT_GENERATED


def check_counts(turns: int, calls: int) -> None:
    if turns > _TURNS:
        raise Invalid("turns", f"is over the limit of {_TURNS} turns", limit=_TURNS)
    if calls > _TOOL_CALLS:
        raise Invalid("turns", f"is over the limit of {_TOOL_CALLS} tool calls", limit=_TOOL_CALLS)


def check_transcript(turns: Sequence[Turn]) -> None:
    check_counts(len(turns), sum(len(turn.calls) for turn in turns))
    size = 0
    for index, turn in enumerate(turns):
        field = f"turns[{index}]"
        if turn.calls and turn.role is Speaker.USER:
            raise Invalid(f"{field}.tool_calls", "belong in an assistant's turn")
        texts = {f"{field}.text": turn.text}
        for number, call in enumerate(turn.calls):
            name = f"{field}.tool_calls[{number}]"
            check_tool(name, call)
            texts |= {f"{name}.{part}": getattr(call, part) for part in ("tool", "input", "output")}
        size += sum(
            len(check_text(n, text, _TRANSCRIPT_BYTES).encode()) for n, text in texts.items()
        )
        if size > _TRANSCRIPT_BYTES:
            problem = f"is over the limit of {_TRANSCRIPT_BYTES} bytes"
            raise Invalid("turns", problem, limit=_TRANSCRIPT_BYTES)
