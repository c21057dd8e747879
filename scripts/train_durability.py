"""Fits the weights by which auto-memorize tells a lasting clause from a passing one.

It learns from `durability_turns.txt`: model-written turns of users, one a line, in which a model
has put [[brackets]] around what lasts. Run it after changing them, the features or the cuts.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from memwarden.learning.memorize import durability
from memwarden.learning.memorize.clauses import Phrase, mentions, phrases
from memwarden.learning.memorize.own_words import sentences

TURNS = Path(__file__).with_name("durability_turns.txt")
_PENALTY = 2.0
_ROUNDS = 400
_LEAST_WEIGHT = 0.04

Example = tuple[dict[str, float], bool]


def examples(line: str) -> Iterator[Example]:
    pieces = re.split(r"\[\[|\]\]", line)
    turn, end = "".join(pieces), 0
    is_marked = [bool(at % 2) for at, piece in enumerate(pieces) for _ in piece]

    def lasts(phrase: Phrase, start: int) -> bool:
        return 2 * sum(is_marked[start + phrase.start : start + phrase.end]) > (
            phrase.end - phrase.start
        )

    for sentence in sentences(turn):
        start = turn.find(sentence, end)
        end = start + len(sentence)
        for clause in phrases(sentence):
            yield clause.features, lasts(clause, start)
            if not lasts(clause, start):
                yield from ((m.features, lasts(m, start)) for m in mentions(sentence, clause))


def fit(seen: list[Example]) -> dict[str, float]:
    """By gradient descent with AdaGrad's step sizes. A feature that occurs once is left out."""
    counts = Counter(name for features, _ in seen for name in features)
    places = {name: at for at, name in enumerate(sorted(n for n in counts if counts[n] > 1))}
    cells = [
        (row, places[name], value)
        for row, (features, _) in enumerate(seen)
        for name, value in sorted(features.items())
        if name in places
    ]
    rows, columns, values = map(np.array, zip(*cells, strict=True))
    labels = np.array([label for _, label in seen])
    weights, squares = np.zeros(len(places)), np.ones(len(places))
    for _ in range(_ROUNDS):
        totals = np.bincount(rows, weights[columns] * values, len(seen))
        errors = (1 + np.tanh(totals / 2)) / 2 - labels
        slope = np.bincount(columns, errors[rows] * values, len(places)) + _PENALTY * weights
        squares += slope**2
        weights -= 0.5 * slope / np.sqrt(squares)
    return dict(zip(places, weights.tolist(), strict=True))


def main() -> None:
    seen = [each for line in TURNS.read_text("utf-8").splitlines() for each in examples(line)]
    lines = [f"{w:.2f}\t{name}\n" for name, w in fit(seen).items() if abs(w) >= _LEAST_WEIGHT]
    Path(durability.__file__).with_name(durability.WEIGHTS).write_text("".join(lines), "utf-8")
    print(f"{len(lines)} weights from {len(seen)} phrases")


if __name__ == "__main__":
    main()
