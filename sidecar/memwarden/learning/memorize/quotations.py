"""Checks what a model quotes against the transcript.

A quotation only points at a passage, and the whole passage is saved, in the transcript's own
words. So no cut can lose a negation or a condition, in whatever language it's written.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from memwarden.cards import layout
from memwarden.cards.evidence import path_of
from memwarden.cards.language import is_foreign
from memwarden.core.fairness import stop_if_cancelled
from memwarden.learning.memorize.own_words import own_sentences
from memwarden.learning.memorize.repeats import wording
from memwarden.learning.memorize.transcript import STATEMENT_CHARACTERS, Turn

# A passage can be this many times as long as its quotation.
_WIDENING = 4

# These three read a text's `_key`.
_NEGATION = re.compile(
    r"\b(?:no|nope|not|never|nothing|neither|nor|cannot|without|avoid|stop"
    r"|(?:do|does|did|is|are|was|were|has|have|ca|wo|could|would|should|must)nt)\b"
)
_CONDITION = re.compile(r"\b(?:if|unless|when|whenever|only|except|until|in case|but)\b")
_NOT_MEANT = re.compile(
    r"\b(?:says?|said|told|wrote|claims?|translat\w+|imagine|pretend|suppose|would|wish|maybe"
    r"|used to|kidding|joking|false|untrue|wrong|mistakes?)\b"
)

_CITED = re.compile(r"\"[^\"]*+\"|“[^”]*+”|«[^»]*+»|(?<!\w)['‘].*?['’](?!\w)")
_OPENS_A_CITATION = re.compile(r"[„‚「『]|»\w")
_COLON = re.compile(r":(?:\s|$)|：")
# `own_sentences` knows such requests only in English.
_TRANSLATE = re.compile(r"(?i)\b(?:übersetze|traduce|traduis|traduza|traduci|переведи)|訳して|翻译")
_QUALIFIES_THE_LAST = re.compile(
    r"(?:but|unless|except|only (?:if|when|on|in|for)|just kidding|not really)\b", re.IGNORECASE
)
_CLOSING_REQUEST = re.compile(r", (?:so |and )?(?:can|could) you\b.*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?:。！？])|(?<=[.!?][\"”’')])|(?<![,;])[ \t]*+(?:[\r\n]|$)")
_CONTRAST = re.compile(r", not \S+$")


@dataclass(frozen=True, slots=True)
class Quotable:
    """A passage: a sentence, an item of a list, a block of code or a tool call."""

    text: str
    key: str
    is_code: bool = False


def passages(turns: Sequence[Turn]) -> list[list[Quotable]]:
    """Each turn's. Never what the user pasted, what a tool put out, or a call that failed."""
    own = dict(own_sentences(turns))
    return [
        _passages(turn, _whole_sentences(turn.text, own[at]) if at in own else _parts(turn.text))
        for at, turn in enumerate(turns)
    ]


def _passages(turn: Turn, texts: Iterable[str]) -> list[Quotable]:
    found = [
        Quotable(text, _key(text), _is_code(text))
        for text in _standing_alone(texts, foreign=_has_foreign(turn.text))
        if len(text) <= STATEMENT_CHARACTERS
    ]
    for call in turn.calls:
        if call.succeeded is not False:
            steps = path_of([replace(call, succeeded=True)]).steps
            found += (Quotable(s.text, f"{_key(s.text)} {_key(call.input)}", True) for s in steps)
    return found


def quoted(quotation: str, among: Iterable[Quotable]) -> list[str]:
    """The passage that it's from, or one for each of its sentences. Empty if any isn't there."""
    among = list(among)
    if whole := _widened(quotation, among):
        return [whole]
    found = [_widened(each, among) for each in layout.sentences(quotation)]
    return found if all(found) else []


def _widened(quotation: str, among: list[Quotable]) -> str:
    stop_if_cancelled()
    words = _key(quotation)
    holding = (each for each in among if words and words in each.key)
    for passage in sorted(holding, key=lambda each: len(each.text)):
        if len(words) * _WIDENING < len(_key(passage.text)):
            break
        if passage.is_code:
            return passage.text
        text = _trimmed(passage.text, quotation)
        if not _is_misread(text, words):
            return text
    return ""


def _trimmed(sentence: str, quotation: str) -> str:
    """Less a "By the way," or a ", can you help?" that the quotation leaves out too."""
    if (request := _CLOSING_REQUEST.search(sentence)) and not _is_qualified(sentence):
        head = sentence[: request.start()]
        sentence = head if _key(quotation) in _key(head) else sentence
    start = max(0, sentence.lower().find(quotation.lower().rstrip(".!")))
    return sentence[start:] if wording(sentence[start:]) == wording(sentence) else sentence


def _is_misread(sentence: str, words: str) -> bool:
    """The rest of the sentence denies the quoted words, or shows that they aren't the speaker's."""
    if any(words in _key(each) for each in _CITED.findall(sentence)):
        return True
    if words in _key(shorter := _CONTRAST.sub("", sentence)):
        sentence = shorter
    rest = _key(sentence).replace(words, " ", 1)
    return bool(_NEGATION.search(rest) or _NOT_MEANT.search(rest))


def _key(text: str) -> str:
    """The words alone. Models are careless with letter case and punctuation."""
    return " ".join(re.findall(r"\w+", re.sub(r"['’]", "", text.casefold())))


def _is_qualified(text: str) -> bool:
    return any(rule.search(_key(text)) for rule in (_NEGATION, _CONDITION, _NOT_MEANT))


def _has_foreign(text: str) -> bool:
    return any(is_foreign(each) for line in text.splitlines() for each in layout.sentences(line))


def _standing_alone(texts: Iterable[str], *, foreign: bool) -> Iterator[str]:
    """Less what stands under "Never do these:", or under a lead-in that can't be read."""
    governed, previous = False, ""
    for text in texts:
        if _OPENS_A_CITATION.search(text) or (foreign and _COLON.search(layout.without_code(text))):
            return
        if text.startswith("#"):
            governed = foreign or _is_qualified(text)
        elif text.rstrip("*_").endswith(":") and _is_qualified(text):
            governed = True
        elif not (governed or (_is_code(text) and (foreign or _is_qualified(previous)))):
            yield text
        previous = text


def _is_code(text: str) -> bool:
    return layout.is_fence(text.partition("\n")[0])


def _whole_sentences(text: str, said: Sequence[str]) -> list[str]:
    own = _rejoined(text, (part for each in said for part in layout.sentences(each)))
    for at, sentence in enumerate(own):
        if _TRANSLATE.search(sentence):
            # With nothing after it, "Translate that." is about what came before.
            is_last = text.rstrip().endswith(sentence) and not _COLON.search(sentence)
            return [] if is_last else own[:at]
    return own


def _parts(text: str) -> Iterator[str]:
    """Of an assistant's Markdown."""
    lines: list[str] = []
    for block in layout.blocks(text):
        if isinstance(block, layout.Line):
            lines.append(block.text)
            continue
        yield from _prose(lines)
        yield from block.items if isinstance(block, layout.ItemList) else [block.text]
        lines = []
    yield from _prose(lines)


def _prose(lines: list[str]) -> list[str]:
    return _rejoined("\n".join(lines), (each for line in lines for each in layout.sentences(line)))


def _rejoined(text: str, pieces: Iterable[str]) -> list[str]:
    """Puts together the pieces that a semicolon, a wrapped line or a "But only if" parted."""
    spans: list[tuple[int, int]] = []
    end, previous = 0, ""
    for piece in pieces:
        start = text.index(piece, end)
        is_next = bool(previous) and not text[end:start].strip()
        end = start + len(piece)
        spans.append((spans.pop()[0] if is_next and _goes_on(previous, piece) else start, end))
        previous = piece
    return [text[start:end] for start, end in spans if _SENTENCE_END.match(text, end)]


def _goes_on(before: str, after: str) -> bool:
    if before.endswith((";", ",")) or _QUALIFIES_THE_LAST.match(after):
        return True
    unfinished = before[-1].isalnum() and not before.startswith("#")
    return unfinished and (
        after[0].islower() or bool(_NEGATION.fullmatch(_key(before.split()[-1])))
    )
