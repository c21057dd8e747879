"""Saves what is durable in a transcript to the caller's personal tier."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from memwarden.domain.cards.card import Card, ToolCall
from memwarden.domain.cards.distil import distil
from memwarden.domain.cards.items import card_of
from memwarden.domain.cards.limits import CALLS
from memwarden.domain.decision import Decision
from memwarden.domain.errors import Invalid
from memwarden.domain.heavy_work import HeavyWork
from memwarden.domain.items import Draft, Item
from memwarden.domain.memorize import model, rules
from memwarden.domain.memorize.repeats import topic, wording
from memwarden.domain.memorize.transcript import LESSONS, Kind, Lesson, Turn, check_transcript
from memwarden.domain.memory import MemoryType
from memwarden.domain.records import Keywords, Probe, RecordStore
from memwarden.domain.scope import Scope, Tier
from memwarden.gate.call import Call, Docket
from memwarden.gate.gate import Gate
from memwarden.gate.memorizing import Screening
from memwarden.service.indexer import Indexer
from memwarden.service.replies import Refused, Written
from memwarden.service.store import Store

_CANDIDATES = 20
# Letters alone, so that no scan takes a key for a number.
_HEX_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


@dataclass(frozen=True, slots=True)
class Memorizing:
    enabled: bool
    chat: model.ChatModel | None = None


@dataclass(frozen=True, slots=True)
class Memorized:
    enabled: bool
    decision: Decision
    saved: Sequence[tuple[Kind, Written]] = ()
    repeats: int = 0
    refused: int = 0


@dataclass(frozen=True, slots=True)
class _Screened:
    """A lesson as it was found, and what it says once redacted. Only that is compared or hashed."""

    lesson: Lesson
    text: str
    card: Card | None

    @property
    def gist(self) -> str:
        steps = self.card.steps if self.card else ()
        return "\n".join([wording(self.text), *(step.text for step in steps)])

    def is_in(self, item: Item) -> bool:
        if self.card is None:
            return wording(item.content) == wording(self.text)
        if (card := card_of(item)) is None:
            return False
        proven = bool(self.lesson.calls)
        steps = {step.text for step in card.steps if step.verified or not proven}
        titles = map(wording, (card.title, *card.aliases))
        return wording(self.card.title) in titles and all(s.text in steps for s in self.card.steps)


class Memorize:
    def __init__(
        self, gate: Gate, records: RecordStore, indexer: Indexer, store: Store, settings: Memorizing
    ) -> None:
        self._gate = gate
        self._records = records
        self._indexer = indexer
        self._store = store
        self._settings = settings
        self._heavy = HeavyWork("memorize")

    async def run(self, call: Call, turns: Sequence[Turn]) -> Memorized:
        check_transcript(turns)
        async with self._gate.deciding(call) as docket:
            await self._gate.writing(call).admit_request(docket)
            if not self._settings.enabled:
                await self._gate.steps.audit.record_read(docket.record())
                return Memorized(False, docket.decision())
            scope = call.reach.target(Tier.PERSONAL, "")
            screening = Screening(self._gate.steps, call, scope, turns)
            found, unfounded = await self._find(docket, screening, turns)
            screened, unsafe = await self._screen(scope.org, screening, found)
            new = await self._unknown(call, scope, _latest(screened))
            await self._gate.steps.audit.record_read(docket.record())
        outcomes = await self._save(call, new)
        refused = sum(isinstance(each, Refused) for each in outcomes)
        saved = [
            (each.lesson.kind, outcome)
            for each, outcome in zip(new, outcomes, strict=True)
            if isinstance(outcome, Written) and not _was_there(outcome)
        ]
        repeats = len(screened) - len(saved) - refused
        return Memorized(True, docket.decision(), saved, repeats, unfounded + unsafe + refused)

    async def _find(
        self, docket: Docket, screening: Screening, turns: Sequence[Turn]
    ) -> tuple[list[Lesson], int]:
        """Also how many of a model's statements the user never made."""
        chat, org = self._settings.chat, docket.call.principal.org
        if chat and turns and (text := await screening.for_model(docket)):
            answer = await chat.answer(model.INSTRUCTIONS, text)
            offered = await self._heavy.run(org, model.read_answer, answer, turns)
            found = await self._heavy.run(org, model.grounded, offered, turns)
            return found, len(offered) - len(found)
        return await self._heavy.run(org, list, rules.lessons(turns)), 0

    async def _screen(
        self, org: str, screening: Screening, found: Sequence[Lesson]
    ) -> tuple[list[_Screened], int]:
        """Also how many can't be saved safely."""
        seen: dict[Lesson | int, _Screened | None] = {}
        names = [
            index if each.kind is Kind.CARD else replace(each, turn=None)
            for index, each in enumerate(found)
        ]
        if len(set(names)) > LESSONS:
            problem = f"hold over the limit of {LESSONS} things to save; send them in parts"
            raise Invalid("turns", problem, limit=LESSONS)
        for name, lesson in zip(names, found, strict=True):
            if name not in seen:
                calls = _fitting(lesson.calls, self._gate.limits.content_bytes)
                seen[name] = await self._screened(org, screening, replace(lesson, calls=calls))
        screened = [each for name in names if (each := seen[name])]
        return screened, len(found) - len(screened)

    async def _screened(self, org: str, screening: Screening, lesson: Lesson) -> _Screened | None:
        if (clean := await screening.as_stored(lesson)) is None:
            return None
        if lesson.kind is not Kind.CARD:
            return _Screened(lesson, clean.text, None)
        card = await self._heavy.run(org, distil, clean.text, clean.calls, clean.card)
        return _Screened(lesson, clean.text, card) if card else None

    async def _unknown(
        self, call: Call, scope: Scope, screened: Sequence[_Screened]
    ) -> list[_Screened]:
        """Those that the caller can't already read in their personal tier."""
        writing, probe = self._gate.writing(call), Probe([scope], _CANDIDATES)
        twins: dict[str, Item] = {}
        for each in screened if call.reach.may_read(scope) else ():
            if terms := self._indexer.query_terms(each.card.title if each.card else each.text):
                matches = await self._records.by_keyword(writing.permit, probe, Keywords(terms))
                items = [match.item for match in matches]
                twins |= await self._heavy.run(scope.org, _holding, each, items)
        shown = list((await writing.readable(list(twins.values()))).values())
        return await self._heavy.run(
            scope.org, lambda: [each for each in screened if not _holding(each, shown)]
        )

    async def _save(self, call: Call, new: Sequence[_Screened]) -> list[Written | Refused]:
        drafts, size = [self._draft(call, each) for each in new], self._gate.limits.batch_drafts
        storing = replace(call, operation="store")
        outcomes: list[Written | Refused] = []
        for start in range(0, len(drafts), size):
            outcomes += await self._store.batch(storing, drafts[start : start + size], "")
        return outcomes

    def _draft(self, call: Call, screened: _Screened) -> Draft:
        lesson, kind = screened.lesson, call.memory.type
        digest = self._gate.keys.hash("memorize", screened.gist)
        name = ""
        if not screened.card and kind is not MemoryType.EPISODIC and (said := topic(screened.text)):
            name = self._gate.keys.hash("memorize topic", said)
        # An episodic Memory merges no cards, so there only a key keeps two racing calls to one.
        elif kind is MemoryType.PREFERENCE or (screened.card and kind is MemoryType.EPISODIC):
            name = digest
        return Draft(
            lesson.text,
            lesson.fields,
            key=name and f"memorized/{name[:16].translate(_HEX_AS_LETTERS)}",
            tier=Tier.PERSONAL,
            origin=lesson.origin,
            import_id=digest,
            card=lesson.card,
            evidence=lesson.calls,
        )


def _latest(screened: Sequence[_Screened]) -> list[_Screened]:
    """One of each wording, and the last word on each topic."""
    names = ((not each.card and topic(each.text)) or each.gist for each in screened)
    return list(dict(zip(names, screened, strict=True)).values())


def _holding(screened: _Screened, items: Iterable[Item]) -> dict[str, Item]:
    return {item.id: item for item in items if screened.is_in(item)}


def _fitting(calls: Sequence[ToolCall], limit: int) -> tuple[ToolCall, ...]:
    """Within the limits of evidence. A long output goes whole: a cut could hide PII from a scan."""
    calls = calls[-CALLS:]
    room = limit - sum(len(each.input.encode()) for each in calls)
    if sum(len(each.output.encode()) for each in calls) <= room:
        return tuple(calls)
    share = room // max(len(calls), 1)
    return tuple(c if len(c.output.encode()) <= share else replace(c, output="") for c in calls)


def _was_there(written: Written) -> bool:
    return any(
        (reason.source, reason.code) == ("memwarden", "already_stored")
        for reason in written.decision.reasons
    )
