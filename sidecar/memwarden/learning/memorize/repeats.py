"""When two statements say the same, and when a later one replaces an earlier one."""

import re
import unicodedata

from memwarden.learning.memorize.english import without_lead
from memwarden.learning.memorize.transcript import STATEMENT_CHARACTERS

_EDGES = ",;:!?\"'`()“”‘*"
_IDLE = frozenset(
    {"a", "an", "the", "please", "really", "just", "also", "actually", "currently", "do", "does"}
)
_SPELLED_OUT = (
    ("’", "'"),
    ("can't", "can not"),
    ("cannot", "can not"),
    ("won't", "will not"),
    ("n't", " not"),
    ("i'm", "i am"),
    ("'re", " are"),
    ("'ve", " have"),
    ("i'd", "i would"),
)
_ALIKE = {"on": "in", "at": "in", "reply": "answer", "respond": "answer", "replies": "answers"}
_ALIKE |= {"responses": "answers"}

_LEAD = r"(?:from now in |going forward |in future |always |i (?:would )?prefer |you can )*"
_END = r"(?: from now in| going forward| instead| now)?"
_LANGUAGES = (
    "english|french|german|spanish|italian|portuguese|dutch|polish|swedish|danish|norwegian|finnish"
    "|czech|greek|turkish|russian|ukrainian|arabic|hebrew|hindi|chinese|japanese|korean|vietnamese"
)

_CHOICE = re.compile(r"(i|we) (?:now )?prefer (\S+) (?:over|to|not|rather than) (\S+)(.*)")

# Each has one value at a time. A statement with any further condition matches none.
_TOPICS = {
    topic: re.compile(f"{_LEAD}(?:{pattern}){_END}")
    for topic, pattern in {
        "language": rf"answers? (?:to )?(?:me )?in (?:\w+ )?(?:{_LANGUAGES})(?: not \S+)?",
        "name": r"(?:call me|address me as|i go by) \S+(?: not \S+)?",
        "length": r"(?:keep (?:your )?answers (?:short|brief|concise|detailed)"
        r"|(?:give )?(?:me )?(?:short|brief|concise|long|detailed) answers)",
        "units": r"(?:use )?(?:metric|imperial)(?: units)?",
        "theme": r"(?:use )?(?:dark|light) (?:mode|theme)",
        "time-zone": r"my time ?zone is (?:now )?\S+(?: not \S+)?",
    }.items()
}


def wording(text: str) -> str:
    """The same for near-identical texts. Every value and negation stays, and so does the order."""
    if len(text) <= 2 * STATEMENT_CHARACTERS:
        text = without_lead(text.strip())
    text = unicodedata.normalize("NFKC", text).casefold()
    for short, full in _SPELLED_OUT:
        text = text.replace(short, full)
    words = (word.lstrip(_EDGES.replace("!", "")).rstrip(_EDGES + ".") for word in text.split())
    return " ".join(_ALIKE.get(word, word) for word in words if word and word not in _IDLE)


def topic(text: str) -> str:
    """What a statement settles, if only one statement about that can hold. Else empty."""
    said = wording(text)
    if name := next((name for name, rule in _TOPICS.items() if rule.fullmatch(said)), ""):
        return name
    if choice := _CHOICE.fullmatch(said):
        rest = choice[4].removesuffix(" now")
        return " ".join([choice[1], *sorted([choice[2], choice[3]]), rest])
    return ""
