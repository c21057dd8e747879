"""How likely a clause is to hold in later sessions, by a logistic regression on its words.

`scripts/train_durability.py` fits the weights. A word that it never saw counts by its ending and
its neighbours, so an unknown trade or illness needs no entry.
"""

import math
import re
from functools import cache
from importlib.resources import files
from itertools import pairwise

from memwarden.learning.memorize import marks
from memwarden.learning.memorize.english import TROUBLE, rule

WEIGHTS = "durability.tsv"

_WORD = re.compile(r"[^\W\d_]+|\d+")
_YEAR = re.compile(r"(?:19|20)\d\d")
_HAS_A_NAME = re.compile(r" [A-Z][a-z]")
_PERSON = rule(marks.PERSON)
_MARKS = {
    "now": marks.FOR_NOW,
    "unsure": marks.UNSURE,
    "habit": marks.HABIT,
    "dependent": marks.DEPENDENT,
    "trouble": TROUBLE,
}
_BESIDE = 0.3
_STEM = 5
_LONG = 8


def features(plain: str, joint: str = "", beside: str = "") -> dict[str, float]:
    """Of a clause that is spelled out. `beside` is the clauses before and after it."""
    words = _words(plain)
    edged = ["^", *("PERSON" if _PERSON.fullmatch(each) else each for each in words), "$"]
    found = {"", *words, f"joint={joint}", f"length={min(len(words), _LONG)}", " ".join(edged[:4])}
    found.update(f"{one} {other}" for one, other in pairwise(edged))
    found.update(f"{one} -{other[-2:]}" for one, other in pairwise(edged) if len(other) > 3)
    found.update(f"-{each[-3:]}" for each in words if len(each) >= _STEM)
    found.update(f"{each[:_STEM]}-" for each in words if len(each) > _STEM)
    found.update(f"mark={name}" for name, mark in _MARKS.items() if mark.search(plain))
    if _HAS_A_NAME.search(plain):
        found.add("mark=name")
    return {f"beside={each}": _BESIDE for each in _words(beside)} | dict.fromkeys(found, 1.0)


def chance(of: dict[str, float]) -> float:
    weights = _weights()
    total = math.fsum(weights.get(name, 0) * value for name, value in of.items())
    return (1 + math.tanh(total / 2)) / 2


def _words(text: str) -> list[str]:
    found = _WORD.findall(text.lower())
    return ["YEAR" if _YEAR.fullmatch(e) else "0" if e.isdigit() else e for e in found]


@cache
def _weights() -> dict[str, float]:
    lines = files(__package__).joinpath(WEIGHTS).read_text("utf-8").splitlines()
    return {name: float(weight) for weight, _, name in (line.partition("\t") for line in lines)}
