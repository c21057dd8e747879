"""Cuts a sentence into clauses, so that a fact can be kept without the request beside it."""

from collections.abc import Iterator
from dataclasses import dataclass

from memwarden.learning.memorize.english import rule, spelled_out, without_lead
from memwarden.learning.memorize.shapes import ClauseKind, kind_of

_OPENER = (
    r"(?:I|im|ive|we|my|our|you|it|its|s?hes?|they|the|there|that|this|now|please|pls|can|could"
    r"|what|whats|how|need|want|don'?t|never|always|stop|just|also)\b"
)
_CUT = rule(
    r"(?:[,;:](?=\s)|\s[—–-]+(?=\s)|—|\.{2,}|…)\s*(?:(?P<after_comma>and|but|so|because|since"
    r"|though|although|as(?= (?:I|we|my)\b)) )?| (?P<joint>but|because|bc|cause|cuz|although|btw"
    rf"|lol|so(?= {_OPENER})|(?<!\bam )(?<!'m )(?<!\bim )(?<!\bis )(?<!'s )(?<!\bare )(?<!'re )"
    r"(?<!just )(?<!feel )(?<!\bnot )(?<!been )(?<!\bor )so(?! (?:much|many|far|long)\b)"
    rf"|(?:and|since|plus)(?= {_OPENER})(?! I (?:are|both)\b)(?!(?<=since) I was)"
    r"|as(?= (?:I(?:'m| am| have)|we(?:'re| are))\b)|now that) | (?=(?:can|could) (?:you|u)\b"
    r"|how (?:do|can|should) (?:I|we)\b|what should\b|any (?:tip|idea))"
)
_PROTECTED = rule(
    r"\"[^\"]*\"|“[^”]*”|`[^`]*`|\([^)]*\)|\bnot (?:just |only )?(?:because|since)\b|\bjust so\b"
    r"|(?:(?:^|(?<=[,;] )|(?<=\bbut )|(?<=\bso ))(?:my (?:\w+ ){1,2}|\w+ ))and (?:I|my)\b(?!'| am)"
)
_TAIL = rule(r"(?: (?:btw|lol|haha|fyi|fwiw|tbh|though|tho|too|anyway))*\W*$")


@dataclass(frozen=True, slots=True)
class Clause:
    start: int
    end: int
    joint: str
    """The word that ties it to the clause before, if any."""
    plain: str
    """Spelled out, and without what only leads in."""
    kind: ClauseKind


def clauses(sentence: str) -> Iterator[Clause]:
    """No cut falls inside a quotation, brackets or "my wife and I"."""
    masked = _PROTECTED.sub(lambda found: "_" * len(found[0]), sentence)
    start, joint = 0, ""
    for cut in (*_CUT.finditer(masked), None):
        end = cut.start() if cut else len(sentence)
        said = without_lead(sentence[start:end] + " ").removesuffix(" ")
        if said.strip(" .!?"):
            plain = _without_tail(spelled_out(said))
            asks = said.rstrip("!").endswith("?")
            yield Clause(
                end - len(said), end, joint, plain, ClauseKind.REQUEST if asks else kind_of(plain)
            )
        if cut:
            start, joint = cut.end(), (cut["joint"] or cut["after_comma"] or "").lower()


def _without_tail(plain: str) -> str:
    tail = _TAIL.search(plain, max(0, len(plain) - 30))
    return plain[: tail.start()] if tail else plain
