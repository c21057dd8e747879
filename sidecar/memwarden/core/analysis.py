"""Turns text into keyword terms and passages, and holds BM25's constants."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import regex
import Stemmer

from memwarden.core.pii import PLACEHOLDER, PSEUDONYM

_FUNCTION_WORDS = """
    a an the this that these those there and or but if as of at by for with about to from in on
    be do have can could will would should what which who whom when where why how
    i me my you your he him his she her it its we us our they them their
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
"""In their base forms."""

# Forms that are more often another word (left, rose, bit) are left out.
_IRREGULAR = """
    be: am is are was were been being | become: became | begin: began begun | break: broke broken
    bring: brought | build: built | buy: bought | catch: caught | choose: chose chosen | come: came
    deal: dealt | do: did does done | draw: drew drawn | drink: drank drunk | drive: drove driven
    eat: ate eaten | fall: fell fallen | feel: felt | fight: fought | find: found | fly: flew flown
    forget: forgot forgotten | freeze: froze frozen | get: got gotten | give: gave given
    go: went gone goes | grow: grew grown | hang: hung | have: has had | hear: heard
    hide: hid hidden | hold: held | keep: kept | know: knew known | lead: led | lend: lent
    lose: lost | make: made | mean: meant | meet: met | pay: paid | rebuild: rebuilt
    rewrite: rewrote rewritten | ride: rode ridden | run: ran | say: said | see: saw seen
    sell: sold | send: sent | show: shown | sing: sang sung | sit: sat | sleep: slept
    speak: spoke spoken | spend: spent | stand: stood | steal: stole stolen | swim: swam swum
    take: took taken | teach: taught | tell: told | think: thought | throw: threw thrown
    understand: understood | wake: woke woken | wear: wore worn | win: won | write: wrote written
    child: children | foot: feet | index: indices | man: men | mouse: mice | person: people
    tooth: teeth | woman: women
"""
BASE_FORMS = {
    form: base.strip()
    for entry in _IRREGULAR.strip().replace("\n", "|").split("|")
    for base, forms in [entry.split(":")]
    for form in forms.split()
}


# Turns text into keyword terms and into passages to embed.
#
# Stored terms are made here, so a change to the rules needs a migration that makes them again.

_TERM_CHARACTERS = 64
# "When did" is common in questions and rare in notes, so by rarity alone it would count for much.
_FUNCTION_WORD_WEIGHT = 0.3

# Scripts that put no spaces between words are indexed as overlapping pairs of characters.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u30fc]"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]"
_TOKEN = regex.compile(
    rf"([{_UNSPACED}&&[\p{{L}}\p{{N}}\p{{M}}]]++)|({_LETTER}++(?:(?:_++|[-./']){_LETTER}++)*+)",
    regex.V1,
)
_JOINT = regex.compile(r"[-_./]+")
_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}{2})", regex.V1)
# Invisible characters, and the accents that people leave out when they type a query.
_IGNORED = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}\u0300-\u036f\u0591-\u05bd\u064b-\u0652]+"
)
_UNDECOMPOSED = str.maketrans("’øØłŁđĐı", "'oOlLdDi")

# Where a passage may end, best first.
_BREAKS = [
    regex.compile(pattern, regex.REVERSE) for pattern in (r"\n\s*\n", r"[.!?]\s|[。！？\n]", r"\s")
]


class Analyser:
    def __init__(self, entities: frozenset[str]) -> None:
        self._entities = entities

    def is_only_stand_ins(self, text: str) -> bool:
        """Whether it has placeholders or pseudonyms, and no word besides."""
        rest = self._without_placeholders(PSEUDONYM.sub(" ", text))
        return rest != text and not any(each.isalnum() for each in rest)

    def _without_placeholders(self, text: str) -> str:
        """A pseudonym leaves its token, which is a term. A bare placeholder leaves nothing."""
        if "<" not in text:
            return text
        text = PSEUDONYM.sub(r" \2 ", text)
        return PLACEHOLDER.sub(lambda found: " " if found[1] in self._entities else found[0], text)

    def terms(self, text: str) -> Counter[str]:
        """An item's terms, with their frequencies."""
        stem, terms = _stemmer(), Counter[str]()
        for word, count in Counter(self._words(text, single_characters=True)).items():
            terms[stem(_base_form(word))] += count
        return terms

    def query_terms(self, text: str) -> dict[str, float]:
        """A query's terms, with their weights."""
        stem, weights = _stemmer(), dict[str, float]()
        for word in self._words(text, single_characters=False):
            base = _base_form(word)
            is_acronym = len(word) > 1 and word.isupper() and not text.isupper()  # IT, US, WHO
            weight = _FUNCTION_WORD_WEIGHT if base in FUNCTION_WORDS and not is_acronym else 1.0
            term = stem(base)
            weights[term] = max(weight, weights.get(term, 0))
        return weights

    def _words(self, text: str, *, single_characters: bool) -> Iterator[str]:
        for run, word in _TOKEN.findall(_fold(self._without_placeholders(text))):
            if run:
                yield from (run[i : i + 2] for i in range(len(run) - 1))
                if single_characters or len(run) == 1:
                    yield from run
                continue
            parts = [word] if word.isalnum() else _JOINT.split(word)
            if len(parts) > 1:
                yield word
            for part in parts:
                yield part
                if not (part.islower() or part.istitle()) and len(humps := _HUMP.split(part)) > 1:
                    yield from humps


def _stemmer() -> Callable[[str], str]:
    """One isn't safe to share between threads, and is cheap to make."""
    stem: Callable[[str], str] = Stemmer.Stemmer("english", 0).stemWord
    return stem


def _base_form(word: str) -> str:
    folded = word.casefold()[:_TERM_CHARACTERS]
    return BASE_FORMS.get(folded, folded)


def _fold(text: str) -> str:
    if text.isascii():
        return text
    # Normalising is quadratic in a run of combining marks, so it's done in slices.
    slices = (text[start : start + 1024] for start in range(0, len(text), 1024))
    bare = (_IGNORED.sub("", unicodedata.normalize("NFKD", each)) for each in slices)
    return "".join(unicodedata.normalize("NFC", each) for each in bare).translate(_UNDECOMPOSED)


def passages(text: str, size: int) -> list[str]:
    """The text in distinct pieces of at most `size` bytes, cut at sentences where it can be."""
    pieces: list[str] = []
    start = 0
    while start < len(text):
        window = text[start : start + size].encode()[:size].decode(errors="ignore")
        end = len(window)
        if start + end < len(text):
            found = (each.search(window, pos=end // 3) for each in _BREAKS)
            end = next((match.end() for match in found if match), end)
        pieces.append(window[:end].strip())
        start += end
    return [piece for piece in dict.fromkeys(pieces) if piece]


K1 = 0.9
B = 0.4
# Plain BM25 scores a 100 KB item so low that any short item with "the" in it beats a rare match.
MOST_RELATIVE_LENGTH = 4.0


@dataclass(frozen=True, slots=True)
class Statistics:
    items: int
    average_length: float
    holding: Mapping[str, int]
    """How many items hold each of a query's terms."""

    def rarity(self, term: str) -> float:
        held = self.holding.get(term, 0)
        # The counts were read a moment apart, so a term can seem to be in more than all items.
        return math.log1p((max(self.items - held, 0) + 0.5) / (held + 0.5))

    def least_score(self, query: Mapping[str, float], terms: Mapping[str, int]) -> float:
        """Of an item with these terms, whatever its length."""
        damping = K1 * (1 - B + B * MOST_RELATIVE_LENGTH)
        return sum(
            weight * self.rarity(term) * (K1 + 1) * frequency / (frequency + damping)
            for term, weight in query.items()
            if (frequency := terms.get(term))
        )
