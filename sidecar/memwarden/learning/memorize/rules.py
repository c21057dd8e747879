"""Finds lessons without a model: statements in the user's turns, and problems that got solved.

The rules are for English. They match one sentence at a time, and a sentence is short, which keeps
their cost linear in the transcript.
"""

from collections.abc import Iterator, Sequence

from memwarden.cards.evidence import proves_success
from memwarden.learning.memorize.own_words import own_sentences
from memwarden.learning.memorize.problems import problems
from memwarden.learning.memorize.statements import statements
from memwarden.learning.memorize.transcript import Lesson, Turn


def lessons(turns: Sequence[Turn]) -> Iterator[Lesson]:
    for index, said in own_sentences(turns):
        for kind, text in statements(turns[index].text, said):
            yield Lesson(kind, text, index)
    if any(turn.calls for turn in turns):
        yield from (each for each in problems(turns) if proves_success(each.calls))
