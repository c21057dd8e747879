"""Finds the stretches of a user's turn that are worth saving, each clear on its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from memwarden.core.fairness import stop_if_cancelled
from memwarden.learning.memorize.clauses import LASTS, SURE, Clause, ClauseKind, clauses, mentions
from memwarden.learning.memorize.durability import chance
from memwarden.learning.memorize.english import (
    CORRECTS,
    QUESTION,
    REMEMBER,
    TROUBLE,
    rule,
    spelled_out,
    without_filler,
    without_lead,
)
from memwarden.learning.memorize.marks import DEPENDENT, FOR_GOOD, FOR_NOW, PERSON, UNSURE
from memwarden.learning.memorize.transcript import STATEMENT_CHARACTERS, LessonKind

_Stretch = tuple[LessonKind, int, int]
"""A statement's kind, start and end."""

_LASTING = (ClauseKind.FACT, ClauseKind.PREFERENCE)

# From one of these to the end of the sentence, the user isn't stating anything.
_NOT_STATED = rule(
    r"^(?:if|unless|once|in case)\b(?! (?:I (?:ever|ask|say)|you)\b)|(?<!\bI )\b(?:said|says|told"
    r"|tells|wrote|thinks|thought|claims?|assumes|texted|e-?mailed|swears|(?:was|is|on) like"
    r"|going to say|dreamt?|dreamed)\b|\b(?:story|poem|song|scene|joke|sentence|game|novel)"
    r" (?:where|in which|that starts|like)\b|^in (?:my|the|this|our) (?:\w+ )?(?:story|novel|game"
    r"|dream|campaign|scenario|example)\b|^(?:my|the) (?:character|protagonist|narrator)\b"
    r"|^(?:tell|say|write|reply) (?:\w+ ){0,2}(?:that|I|we)\b|\bsaying\b|\bnot because\b"
    r"|\w [\"“](?:I|we|my)\b|\bso far I have\b"
)
_TAKEN_BACK = rule(
    r"\b(?:kidding|jk|joking|yeah,? right|said no one|scratch that|as if|in my dreams)\b|\s/s\b"
    r"|^(?:lol,? |haha,? |ok,? )?(?:not really|I wish|not)\W*$"
)
_SETS_A_TIME = rule(
    r"(?:just |only )?(?:for )?(?:today|tonight|tomorrow|now$|right now|th(?:is|e) (?:week"
    r"|time)\w*)"
)
_FRAMES = rule(
    r"(?:when\w*|if|unless|while|at|in|for|on|with|during|after|before|as|from|going|by|every"
    r"|outside|except|apart)\b"
)
_WHEN_I = rule(r"when(?:ever)? (?:I|we) ")
_ORDERS_THEN = rule(r"(?:please |just )?(?:give|use|show|keep|assume|answer|explain|skip|do not) ")
_IS_A_SCRAP = rule(r"(?:my |our |every )?\S+")
_IT = rule(r"(?:it|that)\b")
_HERE = rule(r"(?:I |we )?(?:have )?(?:lived|worked|been|moved) t?here\b")
_HAS_A_VERB = rule(r"^(?!which|who)(?:\S+ ){1,4}(?:is|are|was|were|has|have|had|will)\b")
_DESCRIBES = rule(r"it is (?:called \w|an? (?:\d|(?-i:[A-Z])))")
_LIMITS = rule(r"(?:if|unless|when\w*|except|only|not|until|provided|as long as|apart|at least)\b")
_STATES = rule(r"(?:\S+ ){1,6}(?:is|are|has|must|go|use|[a-z]{2,}[^su\W]s) \S")
_ON_SCREEN = rule(
    r"^I\b|\b(?:answer|result|total|output|button|screen|page|line|light|\w+ing|\w+ed out|wrong)$"
    r"|^(?:the|your) (?:\w+ )?(?:answer|result|total|output|button|screen|page|light|issue)\b"
)
_CONTRAST = rule(r",\s*not \S|\b(?:instead of|rather than|no longer|any\s?more)\b")
_NAMES_SOMEONE = rule(
    rf"\b(?:my|our|an?|two|three) (?:\S+ ){{0,2}}?{PERSON}\b|^{PERSON}\b"
    r"|^(?:my|our) \w+ is (?-i:[A-Z][a-z]+)"
)
_SUBJECT = rule(rf"\b(?:I|we|my|our|us|{PERSON})\b")
_NOT_THEIRS = rule(r"\b(?:friends?|colleague|co-?worker|neighbou?r|client|patient|guest|someone)\b")
_ANOTHER = rule(rf"{_NOT_THEIRS.pattern}|\b(?:{PERSON}|s?he|for (?-i:[A-Z][a-z]+)$)\b")
_SPELLS_A_NAME = rule(
    r"it is (?:spel\w+ \w+|(?-i:[A-Z])[a-z]+(?<!day)(?:,? not (?-i:[A-Z])| with an?))"
)


def statements(turn: str, said: Sequence[str]) -> Iterator[tuple[LessonKind, str]]:
    """`said` is the turn's own sentences. Each text is a stretch of `turn`, letter for letter."""
    held: list[_Stretch] = []
    objected, about_another, end = False, False, 0
    someone: int | None = None  # where the words start that a "he" or "she" would mean
    for sentence, following in zip(said, [*said[1:], ""], strict=False):
        stop_if_cancelled()
        start = turn.find(sentence, end)
        if turn[end:start].strip():
            someone = None
        end = start + len(sentence)
        if _TAKEN_BACK.search(sentence) or _TAKEN_BACK.search(following[:30]):
            continue
        parts = _stated(sentence)
        for at, part in enumerate(parts):
            # After "A gift for my friend", a bare "vegan" isn't about the user.
            if about_another and part.kind is ClauseKind.FACT and _is_bare(part):
                parts[at] = replace(part, kind=ClauseKind.FACT_ABOUT_PRONOUN)
            elif _ANOTHER.search(part.plain) or _SUBJECT.search(part.plain):
                about_another = bool(_ANOTHER.search(part.plain))
        found = [
            (k, start + a, start + b) for k, a, b in _found(sentence, parts, objected=objected)
        ]
        for at, part in enumerate(parts):
            if part.kind is ClauseKind.FACT_ABOUT_PRONOUN and someone is not None:
                found.append((LessonKind.FACT, someone, start + parts[_last(parts, at)].end))
            elif FOR_NOW.search(part.plain):
                someone = None  # the stretch would hold what is true only now
            elif _NAMES_SOMEONE.search(part.plain):
                someone = start + parts[_first(parts, at)].start
        held += found
        objected = bool(CORRECTS.match(without_filler(sentence))) and not without_lead(sentence)
    for kind, start, end in _joined(held):
        yield kind, turn[start:end].rstrip(" ,;?")


def _joined(found: list[_Stretch]) -> list[_Stretch]:
    """Stretches that overlap become one, if it fits a statement."""
    joined: list[_Stretch] = []
    for kind, start, end in sorted(found, key=lambda each: each[1:]):
        if joined and start < joined[-1][2]:
            if end - joined[-1][1] <= STATEMENT_CHARACTERS:
                joined[-1] = (*joined[-1][:2], max(end, joined[-1][2]))
        elif end - start <= STATEMENT_CHARACTERS:
            joined.append((kind, start, end))
    return joined


def _stated(sentence: str) -> list[Clause]:
    """Its clauses, up to one that makes the rest a supposition, a report or true only now."""
    parts: list[Clause] = []
    for part in clauses(sentence):
        only_a_time = not parts and _SETS_A_TIME.match(part.plain)
        if part.kind is not ClauseKind.PREFERENCE and _NOT_STATED.search(part.plain):
            if not (parts and _LIMITS.match(part.plain)):
                break
        elif only_a_time:
            break
        parts.append(part)
    return parts


def _found(sentence: str, parts: Sequence[Clause], *, objected: bool) -> Iterator[_Stretch]:
    text = without_lead(sentence)
    start = len(sentence) - len(text)
    corrects = objected or bool(CORRECTS.match(without_filler(sentence)))
    if REMEMBER.search(sentence[:start] + "x") and len(text.split()) > 2:
        yield from _asked_to_remember(sentence, start, corrects=corrects)
        return
    if parts and (_SPELLS_A_NAME.match(spelled_out(text)) or _sets_right(parts)):
        yield LessonKind.CORRECTION, start, parts[_last(parts, 0)].end
        return
    done = -1
    for at, part in enumerate(parts):
        if at <= done:
            continue
        follows_it = part.kind is ClauseKind.FACT_ABOUT_PRONOUN and _leans_back(parts, at)
        if (
            part.kind in _LASTING
            or follows_it
            or (corrects and not at and _is_plain_statement(part))
        ):
            first, last = _first(parts, at), _last(parts, at)
            stretch = sentence[parts[first].start : parts[last].end]
            if not _is_clear(stretch, parts[first : last + 1]):
                continue
            done = last
            if part.kind is ClauseKind.PREFERENCE:
                kind = LessonKind.PREFERENCE
            elif corrects or _CONTRAST.search(stretch):
                kind = LessonKind.CORRECTION
            else:
                kind = LessonKind.FACT
            yield kind, parts[first].start, parts[last].end
        elif at and part.kind is not ClauseKind.PASSING and _WHEN_I.match(parts[at - 1].plain):
            if _ORDERS_THEN.match(part.plain) and not FOR_NOW.search(part.plain):
                done = _last(parts, at)
                yield LessonKind.PREFERENCE, parts[at - 1].start, parts[done].end
        elif mention := _mention(sentence, part):
            yield LessonKind.FACT, *mention


def _mention(sentence: str, part: Clause) -> tuple[int, int] | None:
    if UNSURE.search(part.plain) or '"' in sentence or "“" in sentence:
        return None
    lasting = (each for each in mentions(sentence, part) if chance(each.features) >= LASTS)
    return next(((e.start, e.end) for e in lasting if e.plain.count(" ") > 1), None)


def _asked_to_remember(sentence: str, start: int, *, corrects: bool) -> Iterator[_Stretch]:
    """The user's wish stands in for the shape, so all that is clear and lasting is kept."""
    is_errand = sentence[start:].lower().startswith("to ")
    start += 3 * is_errand
    parts = list(clauses(sentence[start:].removesuffix("?")))
    asks = (at for at, part in enumerate(parts) if at and QUESTION.match(part.plain))
    parts = parts[: next(asks, len(parts))]
    if not parts or sentence.endswith(":"):
        return
    plain = spelled_out(sentence[start : start + parts[-1].end]).rstrip(".!")
    if FOR_NOW.search(plain) or UNSURE.search(plain) or DEPENDENT.search(plain):
        return
    if parts[0].kind is ClauseKind.PREFERENCE:
        yield LessonKind.PREFERENCE, start, start + parts[-1].end
    elif not is_errand:
        yield LessonKind.CORRECTION if corrects else LessonKind.FACT, start, start + parts[-1].end


def _sets_right(parts: Sequence[Clause]) -> bool:
    """As "The port is 5433, not 5432" does."""
    contrasts = len(parts) > 1 and not parts[1].joint and parts[1].plain.startswith("not ")
    return contrasts and _is_plain_statement(parts[0])


def _is_plain_statement(part: Clause) -> bool:
    """About anything at all, which is worth keeping only as a correction."""
    states = _STATES.match(part.plain) and not DEPENDENT.search(part.plain)
    return part.kind is ClauseKind.OTHER and bool(states) and not _ON_SCREEN.search(part.plain)


def _first(parts: Sequence[Clause], at: int) -> int:
    """A clause needs the conditions before it, and a subject that a comma cut off."""
    if _leans_back(parts, at):
        return _first(parts, at - 1)
    while at and not parts[at].joint and _is_frame(parts[at - 1]):
        at -= 1
    return at


def _leans_back(parts: Sequence[Clause], at: int) -> bool:
    """Whether it needs the clause before it, which is neither a request nor true only now."""
    if not at or FOR_NOW.search(parts[at - 1].plain) or parts[at - 1].kind is ClauseKind.REQUEST:
        return False
    part = parts[at]
    leans = part.kind is ClauseKind.FACT_ABOUT_PRONOUN or _only_says_when(part)
    if _NOT_THEIRS.search(parts[at - 1].plain):
        return False
    return bool(leans or _HERE.match(part.plain) or _IT.match(part.plain) or _is_bare(part))


def _has_subject(part: Clause) -> bool:
    return part.kind is ClauseKind.PREFERENCE or bool(_SUBJECT.search(part.plain))


def _is_bare(part: Clause) -> bool:
    return not (_has_subject(part) or _HAS_A_VERB.search(part.plain))


def _is_frame(part: Clause) -> bool:
    return bool(_FRAMES.match(part.plain))


def _last(parts: Sequence[Clause], at: int) -> int:
    """A clause takes along what limits or adds to it, up to a request or something passing."""
    # An order may go on with further orders: "From now on, use metric".
    is_order = parts[at].kind is ClauseKind.PREFERENCE
    for part in parts[at + 1 :]:
        if QUESTION.match(part.plain):
            break
        limits = _LIMITS.match(part.plain) or (part.joint == "but" and _takes_exception(part))
        shares_the_subject = part.joint == "and" and part.plain.startswith("do not")
        goes_on = (is_order or shares_the_subject) and part.kind is ClauseKind.REQUEST
        goes_on = goes_on and not FOR_NOW.search(part.plain)
        # A new fact is a new item, so that each can be found, repeated or deleted alone.
        is_new = part.kind in _LASTING and part.joint in ("", "and") and _is_whole(part, parts[at])
        if (
            part.kind is ClauseKind.OTHER
        ):  # a phrase describes the clause, and a further clause may not
            adds = not _HAS_A_VERB.search(part.plain) or _only_says_when(parts[at])
        else:
            adds = part.kind not in (ClauseKind.REQUEST, ClauseKind.PASSING)
        adds = adds or bool(_DESCRIBES.match(part.plain))
        if is_new or not (limits or goes_on or adds):
            break
        at += 1
    return at


def _takes_exception(part: Clause) -> bool:
    """Whether a clause after "but" may narrow the one before it."""
    if part.kind is ClauseKind.REQUEST or TROUBLE.search(part.plain):
        return False
    is_mood = part.plain.startswith("I am ") and " not " not in part.plain
    return part.kind is not ClauseKind.PASSING or not is_mood or bool(FOR_NOW.search(part.plain))


def _is_whole(part: Clause, before: Clause) -> bool:
    starts_anew = part.plain.lower().startswith(("i ", "we ", "my ", "our "))
    are_sure = min(part.chance, before.chance) >= SURE
    return starts_anew and are_sure and not _is_frame(before)


def _is_clear(stretch: str, parts: Sequence[Clause]) -> bool:
    if stretch.endswith(":") or stretch[0] in '"“' or _IS_A_SCRAP.fullmatch(stretch):
        return False
    if all(map(_only_says_when, parts)):
        return False
    return not (FOR_NOW.search(parts[0].plain) and parts[0].kind not in _LASTING)


def _only_says_when(part: Clause) -> bool:
    said = part.plain.lower()
    return said == "always" or (bool(FOR_GOOD.fullmatch(said)) and not said.endswith(" ever"))
