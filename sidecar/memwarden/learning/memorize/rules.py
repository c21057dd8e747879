"""Finds lessons without a model: statements in the user's turns, and problems that got solved.

The rules are for English. They read one sentence at a time, and a sentence is short, which keeps
their cost linear in the transcript.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from memwarden.cards.evidence import proves_success
from memwarden.cards.language import is_foreign
from memwarden.learning.memorize.marks import THE_USER
from memwarden.learning.memorize.own_words import own_sentences, sentences
from memwarden.learning.memorize.problems import problems
from memwarden.learning.memorize.statements import statements
from memwarden.learning.memorize.transcript import Lesson, LessonKind, Speaker, Turn

_OPENING = 200
_REPLY_CHARACTERS = 4000


def lessons(turns: Sequence[Turn]) -> Iterator[Lesson]:
    for index, said in own_sentences(turns):
        # Words that aren't read may hand a text over, and a reply in them may be its translation.
        if any(map(is_foreign, said)):
            continue
        replies = (each for each in turns[index + 1 : index + 2] if each.role is Speaker.ASSISTANT)
        reply = "".join(each.text[:_REPLY_CHARACTERS] for each in replies)
        is_translated, echoed = is_foreign(reply[:_OPENING]), _word_pairs(reply)
        for kind, text in statements(turns[index].text, said):
            if (kind is LessonKind.PREFERENCE or not is_translated) and not _is_echoed(
                text, echoed
            ):
                yield Lesson(kind, text, index)
    if any(turn.calls for turn in turns):
        yield from (each for each in problems(turns) if proves_success(each.calls))


def is_not_read(turns: Sequence[Turn]) -> bool:
    """One of the user's own sentences is in another language."""
    # These scripts' full stops need no space, so a paragraph would be one overlong sentence.
    texts = (turn.text.replace("。", ". ") for turn in turns if turn.role is Speaker.USER)
    return any(is_foreign(each) for text in texts for each in sentences(text))


def _is_echoed(text: str, in_reply: set[tuple[str, str]]) -> bool:
    """An assistant says "you". If it gives the text back with its "I", it was editing that text."""
    pairs = _word_pairs(text)
    echoed = pairs & in_reply
    is_first_person = any(THE_USER.fullmatch(first) for first, _ in echoed)
    return is_first_person and 3 * len(echoed) >= 2 * len(pairs)


def _word_pairs(text: str) -> set[tuple[str, str]]:
    return set(pairwise(re.findall(r"\w+", text.lower())))
