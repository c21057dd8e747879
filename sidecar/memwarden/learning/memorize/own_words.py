"""Tells the user's own sentences from text that is quoted, pasted, supposed or played."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from memwarden.learning.memorize.english import QUESTION, TROUBLE, rule, spelled_out, without_filler
from memwarden.learning.memorize.transcript import STATEMENT_CHARACTERS, Speaker, Turn

# Stands in a turn's pieces for a quotation or a block, whose end is known.
_QUOTED = '""'
_FENCES = ("```", "~~~", '"""')
_BULLET = re.compile(r"(?:[-*•]|\d{1,2}[.)]) +")
_TAG = re.compile(r"<([a-z][\w-]{0,40})(?: [^>]{0,200})?>")
_LETTER = re.compile(
    r"(?:from|to|subject|cc):|(?:dear|-+ ?(?:forwarded|original))\b|(?:hi|hello) (?!there)\w+,$",
    re.IGNORECASE,
)
_MARKS = re.compile(r"[\"“”«»`]|(?<!\w)['‘](?=\w)|(?<=[\w.!?])['’](?!\w)|[.!?](?=\s)|:(?=\s|$)")
_CLOSERS = {'"': '"', "“": "”", "«": "»", "`": "`", "'": "'", "‘": "’"}
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|vs|mrs?|ms|dr|prof|st|approx|incl)\.$", re.IGNORECASE)
_HOLDS_A_QUOTATION = re.compile(r"[\"“«]\S+ \S|(?<!\w)['‘]\w+\S* \S")

_WRITING = (
    r"(?:e-?mail|message|letter|ticket|text|transcript|readme|article|post|bio|comment|draft|essay"
    r"|paragraph|sentence|line|passage|excerpt|blurb|caption|review|note|speech|poem|story|lyric"
    r"|profile|statement|intro|summary|reply|template|phrase|cv|resume|homework|dialogue|toast"
    r"|opening|chapter|scene|section|abstract|description|listing|verse)s?"
)
_LANGUAGE = r"(?:\w{2,}(?:ish|ese|ian)|french|german|dutch|greek|arabic|hindi|korean|thai|hebrew)"
# These three are matched against what stands before a colon.
_INTRODUCES = rule(
    rf"\b(?:{_WRITING}|wr[io]tes?|sa(?:ys?|id)|sent|texted|reads|replied|paste[ds]?|forward\w*"
    r"|quot\w+|edit|logs?|output|error|file|page|doc\w*|example|following|below|this|these|next"
    rf"|another|one more|opening|version|{_LANGUAGE}|here(?:'?s| is| are))\b"
)
# After any other lead, such as "Make it funnier:", a text is taken to follow.
_GOES_ON = rule(r"^(?:\w+,? )?(?:I|im|we|my|our|always|never|when\w*|no|actually)\b")
_OWN_LABEL = rule(
    r"\b(?:about (?:me|us)|remember|my (?:preferences|setup|situation)|in mind|context|background"
    r"|question|things?|stuff|info|details|facts|constraints|diet\w*|correction|rules?|from now on"
    r"|going forward|reference|record)\b|^(?:fyi|btw|ps|also|note|update|edit|reminder|important"
    r"|problem|issue|actually|q|setup):"
)
_TEXT_JOB = rule(
    r"(?:^|(?<=[,;(—–-])\s*|\b(?:please|pls|you|u|me|to|now|and|then|just|also|ok|so"
    r"|help) )(?:translate|summari[sz]e|proof-?read|re-?(?:write|phrase|word)|paraphrase|polish"
    r"|shorten|tighten|critique|spell-?check|transcribe|tl;?dr|(?:edit|correct|check|fix|improve"
    r"|review|(?:clean|tidy|punch) up|read|look over|grade|rate|reply to"
    r"|respond to) (?:(?:th(?:is|ese)|the following)(?=\W*$| for\b)"
    rf"|(?:my|this|the) (?:\S+ ){{0,2}}(?:{_WRITING}|grammar|spelling|english|wording|typos))"
    r"|make (?:this|the following) (?:sound|more|less|\w+er)|(?:put|say|write|turn) (?:th(?:is|at)"
    rf"|it|the (?:following|above)) in(?:to)? {_LANGUAGE})\b|\bhow (?:(?:do|would|can) (?:you|u|I)"
    r"|to) (?:say|spell|pronounce)\b|^(?:is this (?:correct|right|ok\w*)|what does this (?:mean"
    r"|say))\W*$|\b(?:is|does) th(?:is|at) (?:\w+ )?(?:grammatical\w*|sound|read)\b"
    rf"|\bis th(?:is|at) (?:{_WRITING} )?(?:correct|good|natural) (?:english|grammar)"
    r"|\b(?:need|want) (?:\S+ ){1,4}(?:translated|proofread|rewritten|reworded|edited)\b"
    r"|\b(?:a translation|translation (?:of|please)|(?<!\w )(?:in|into"
    rf"|to) {_LANGUAGE},? please(?=:))|^(?:in(?:to)? )?{_LANGUAGE}(?: version)?,? please\b"
    r"|^[a-z]{2}\s?(?:->|→)\s?[a-z]{2}\b"
)
_HANDS_OVER = rule(
    rf"\b(?:here(?:'?s| is| are)|below is|this is (?=from|what)) ?(?:\S+ ){{0,3}}{_WRITING}\b"
    r"|\b(?:sent|texted|wrote|posted|forwarded|got|received|found) (?:me |us )?(?:this"
    rf"|the following)(?: {_WRITING})?(?=\W*$| (?:from|on|in|to)\b)|\bhere(?:'?s| is) what (?!I\b"
    r"|we\b)|\bI(?:'ll| will|'?m going to|'?m gonna) (?:paste|send you|dictate)\b"
    rf"|\b(?:that|this|the above)(?:'?s| is| was) (?:what|from) (?:\S+ ){{1,3}}(?:{_WRITING}|wrote"
    rf"|said|says|sent)\b|\b(?:does|is) this {_WRITING} [^?]{{1,40}}\?"
)
_NOT_A_TEXT = rule(
    r"\b(?:always|never|whenever|every time|when(?: I| you)|don'?t|do not|for a living|function"
    r"|query|script|code|class|tests?|sql|regex|module|config)\b"
)
_NAMES_A_WORK = rule(r"\bsummari[sz]e (?!I\b)(?-i:[A-Z])[^:]*$")  # "Summarise Hamlet"
_TEXT_ITSELF = rule(r" I (?:never|always|do).*")
_POINTS_BACK = rule(r"\b(?:that|it|above)\b|<-|\^")
_POINTS = rule(r"\b(?:this|these)\b")
_NAMES_A_TEXT = rule(rf"\b(?:{_WRITING}|some\w*|this|these|following)\b")
_TEXT_COMES = rule(
    r"\bnext (?:message|one|turn)|\b(?:will|'ll|going to|gonna|about to) (?:pas|sen)"
)
_TEXTS_COME = rule(
    r"\b(?:every|any)thing I\b|\bwhatever I\b|\b(?:each|every) (?:\w+ )?(?:message|line|sentence)"
    r"|\b(?:one (?:at a time|by one)|in (?:\w+ )?(?:parts|pieces|chunks)|next (?:few|\w+ messages))"
    r"|\b(?:some|few|several) (?:\w+ )?(?:sentences|lines|phrases|messages|paragraphs)"
)
# Matched against the assistant's reply.
_INVITES = rule(
    r"\bpaste (?:it|them|away|in|the|your)\b|\b(?:send|share|drop) (?:it|them)(?: (?:over|here"
    r"|through|along|when\w*)\b|\W*$)|\bgo ahead\W*$|\bready when|\bfire away"
    rf"|\b(?:send|share|what(?:'s| is)) (?:me )?(?:the|your) (?:{_WRITING}|first|next|rest)\W*$"
)
_ENGLISH = rule(r"\b(?:the|you|your|is|are|it|that|to|and|of|for|I|got|noted|will|good)\b")

_PLAYS = rule(
    r"\b(?:(?<!n't )pretend(?:ing)?(?= (?:that|you|u|I|im|we|to be)\b)|role[\s-]?play|in character"
    r"|let'?s (?:play|act|do a (?:scene|mock))|I(?:'ll| will) (?:play an?|(?:play|be) (?:the|your))"
    r"(?! (?:one|only|first|last))"
    r"|you (?:be|play) (?:the|an?|my)|mock interview|make up an?\b"
    r"|(?:practi[cs]e|rehearse) (?:\w+ ){1,3}(?:interview|conversation|call)"
    r"|text adventure|(?:play|act) the (?:part|role)"
    r"|you(?:'re| are) (?:an?|the|my) (?!best|star|life)[^.]{1,60}\bI(?:'m| am) (?:an?|the|your)"
    r"|(?:act as|be) (?:an?|the|my) [^.]{1,60}\b(?:(?:question|interview|grill) me|practi[cs]e)"
    r"|you(?:'re| are) (?-i:[A-Z])\w+,? and I(?:'m| am)"
    r"|I(?:'m| am) your|my character(?:'s name)? is|two truths|I(?:'m| am) playing as)\b"
)
_SUPPOSES = rule(
    r"(?:^|[,;] |\b(?:and|now|so|ok|but|just|let'?s) )(?:imagine|suppos(?:e|ing)|assum(?:e|ing)"
    r"|say(?=,? (?:I|im|we|my|our|that|the)\b)|picture this|what if)\b|\b(?:hypothetical\w*"
    r"|thought experiment|for the sake of argument|made[\s-]up(?! (?:my|of|with))|word problem"
    r"|riddle(?=:)|(?:in|the) first[\s-]person|in the voice of)\b"
)
_FOR_REAL = rule(
    r"\b(?:(?:out of|break(?:ing)?) character|ooc|irl|real life|in reality|for real"
    r"|real (?:talk|question|me)|(?:stop|end|done|enough|drop|quit|exit"
    r"|paus)\w*(?: \w+){0,2} (?:role[\s-]?play\w*|game|scene|act|pretending|translat\w+"
    r"|practi[cs]\w+)|game over|really(?=,? I\b)"
    r"|(?:ok(?:ay)?,?|let'?s) stop|back to (?:real\w*|normal|work|me)"
    r"|that was (?:fun|great|helpful)|that'?s (?:all(?! (?:I|we)\b)|enough|the last)"
    r"|seriously though|unrelated)\b[\s,:;.!)—–-]*"
)
_ADDS = rule(r"(?:and|also|plus|now|then)\b")
_ONE_MORE = rule(r"(?:ok,? |and |now )?(?:another(?: one)?|one more|next(?: one)?|this one)[,.:!]")
_ASIDE = rule(r"(?:btw|by the way|for context|fyi|unrelated)\b")


class _Expected(Enum):
    """What the user's next turn holds."""

    OWN_WORDS = auto()
    ONE_TEXT = auto()
    MAYBE_A_TRANSLATION = auto()
    MAYBE_MORE_SUPPOSING = auto()
    TEXTS_OR_PLAY = auto()


def own_sentences(turns: Sequence[Turn]) -> Iterator[tuple[int, list[str]]]:
    """Each user's turn by its index, with the stretches of it that the user says for themselves."""
    expected = _Expected.OWN_WORDS
    for index, turn in enumerate(turns):
        if turn.role is not Speaker.USER:
            continue
        after = turns[index + 1 : index + 2]
        reply = "".join(e.text[:STATEMENT_CHARACTERS] for e in after if e.role is not Speaker.USER)
        pieces, own = list(_pieces(turn.text)), list[str]()
        if expected is _Expected.TEXTS_OR_PLAY:
            if (real := _from_the_end_of_play(pieces)) is not None:
                own, expected = _read(real, reply)
        elif expected is _Expected.ONE_TEXT:
            expected = (
                _Expected.ONE_TEXT if _INVITES.search(reply) else _Expected.MAYBE_A_TRANSLATION
            )
        elif not _carries_on(expected, turn.text, reply):
            own, expected = _read(pieces, reply)
        yield index, own


def sentences(text: str) -> list[str]:
    """The user's own in one turn, as far as that turn alone shows."""
    return _read(list(_pieces(text)), "")[0]


def _carries_on(expected: _Expected, text: str, reply: str) -> bool:
    """Whether a turn with no announcement adds to a supposition, or was translated as well."""
    if expected is _Expected.MAYBE_MORE_SUPPOSING:
        return bool(_ADDS.match(text))
    if expected is _Expected.MAYBE_A_TRANSLATION and _ONE_MORE.match(text):
        return True
    is_foreign = len(reply.split()) > 2 and not _ENGLISH.search(reply)
    return expected is _Expected.MAYBE_A_TRANSLATION and is_foreign


def _from_the_end_of_play(pieces: Sequence[str]) -> list[str] | None:
    for at, piece in enumerate(pieces):
        if end := _FOR_REAL.search(piece):
            return [piece[end.end() :], *pieces[at + 1 :]]
    return None


def _read(pieces: Sequence[str], reply: str) -> tuple[list[str], _Expected]:
    own: list[str] = []
    invited = bool(_INVITES.search(reply))
    expected = _Expected.ONE_TEXT if invited else _Expected.OWN_WORDS
    resumes: re.Pattern[str] | None = None  # while set, the pieces aren't the user's own
    # Text follows an announcement only if something but questions and courtesies does.
    last_text = max((at for at, piece in enumerate(pieces) if _may_be_text(piece)), default=-1)
    for at, piece in enumerate(pieces):
        if piece == _QUOTED or (resumes and not resumes.match(piece)):
            continue
        resumes = None
        delimited = _QUOTED in pieces[at + 1 : at + 2]
        if play := _PLAYS.search(piece):
            return [*own, piece[: play.start()]], _Expected.TEXTS_OR_PLAY
        if supposed := _SUPPOSES.search(piece):
            own.append(piece[: supposed.start()])
            resumes, expected = _FOR_REAL, _Expected.MAYBE_MORE_SUPPOSING
        elif job := _announcement(piece):
            before, request = piece[: job.start()], piece[job.start() :]
            if _TEXTS_COME.search(piece):
                return own, _Expected.TEXTS_OR_PLAY
            if _TEXT_COMES.search(piece) and at >= last_text:
                expected = _Expected.ONE_TEXT
            elif not invited:
                expected = _Expected.MAYBE_A_TRANSLATION
            if delimited or _HOLDS_A_QUOTATION.search(piece):
                own.append(before)
            elif piece.endswith(":") or (at < last_text and not _POINTS_BACK.search(request)):
                own.append(before)
                resumes = _ASIDE
            elif expected is _Expected.ONE_TEXT:
                own.append(before)
            elif (own or _may_be_text(before)) and _means_what_came_before(request):
                own.clear()
            else:
                own.append(before)
                # A reply that is too short to be the work, such as "Sure.", waits for the text.
                short = 20 if _POINTS.search(request) else 5
                if len(reply.split()) < short and _NAMES_A_TEXT.search(request):
                    expected = _Expected.ONE_TEXT
        else:
            own.append(piece)
            resumes = (
                _ASIDE if piece.endswith(":") and _introduces(piece) and not delimited else None
            )
    return [piece for piece in map(str.strip, own) if piece], expected


def _announcement(piece: str) -> re.Match[str] | None:
    """Where it asks for work on a text, or says that a text is someone else's."""
    found = _TEXT_JOB.search(piece) or _HANDS_OVER.search(piece)
    if _NAMES_A_WORK.search(piece):
        return None
    # What the text itself says, as in "translate I never drink", makes no difference.
    near = piece[: found.end() + 24] if found and not piece.endswith(":") else ""
    return None if _NOT_A_TEXT.search(_TEXT_ITSELF.sub("", near)) else found


def _means_what_came_before(request: str) -> bool:
    names_nothing = not _NAMES_A_TEXT.search(request) and len(request.split()) <= 5
    return names_nothing or bool(_POINTS_BACK.search(request) or _POINTS.search(request))


def _may_be_text(piece: str) -> bool:
    said = without_filler(piece)
    return len(said.split()) > 2 and not QUESTION.match(spelled_out(said))


def _introduces(lead: str) -> bool:
    if _TEXT_JOB.search(lead):
        return True
    if _OWN_LABEL.search(lead):
        return False
    return bool(_INTRODUCES.search(lead)) or not (_GOES_ON.search(lead) or TROUBLE.search(lead))


def _pieces(text: str) -> Iterator[str]:
    """Its sentences, with a lead such as "He wrote:" as one. Too long a sentence is left out."""
    closer = ""
    for line in _lines(text):
        if line == _QUOTED:
            yield line
            continue
        start = bullet.end() if (bullet := _BULLET.match(line)) else 0
        quoted = bool(closer)  # the line starts inside a quotation
        colon_seen = False
        for mark in _MARKS.finditer(line):
            sign, end = mark[0], mark.end()
            if closer:
                closer = "" if sign == closer else closer
                if closer or line[end - 2 : end - 1] not in (".", "!", "?"):
                    continue
            elif sign in _CLOSERS:
                opens = sign not in "'\"" or end == 1 or not line[end - 2].isalnum()
                closer = _CLOSERS[sign] if opens else ""
                continue
            elif sign not in ".!?:" or _ABBREVIATION.search(line, max(0, end - 8), end):
                continue
            if sign == ":":
                lead = line[max(start, end - STATEMENT_CHARACTERS) : end].strip()
                # Reading only a sentence's first colon, and the line's last, keeps the cost linear.
                if (colon_seen and end < len(line)) or not _introduces(lead):
                    colon_seen = True
                    continue
                yield lead if end - start <= STATEMENT_CHARACTERS else "this:"
            else:
                yield from _piece(line[start:end], quoted=quoted)
            start, quoted, colon_seen = end, False, False
        if closer in ("'", "’", "`"):
            closer = ""
        yield from _piece(line[start:], quoted=quoted or bool(closer))


def _piece(text: str, *, quoted: bool) -> Iterator[str]:
    if text := text.strip():
        if quoted or text[0] in "\"“'‘«":
            yield _QUOTED
        elif len(text) <= STATEMENT_CHARACTERS:
            yield text


def _lines(text: str) -> Iterator[str]:
    """Up to where a letter starts. Code, quoted lines and tagged blocks only leave a mark."""
    until = ""
    for raw in text.removeprefix("\ufeff").splitlines():
        line = raw.strip()
        if until:
            until = "" if until in line else until
            continue
        if fence := next((each for each in _FENCES if each in line), ""):
            before, _, after = line.partition(fence)
            yield before.strip()
            until = "" if fence in after else fence
        elif (tag := _TAG.match(line)) and (end := f"</{tag[1]}>"):
            until = "" if end in line else end
        elif _LETTER.match(line):
            yield _QUOTED
            return
        elif line.startswith("---"):
            until = "---"
        elif not line.startswith((">", "|", "$ ", "#", "//")) and not raw.startswith(
            ("    ", "\t")
        ):
            yield line
            continue
        yield _QUOTED
