"""Finds lessons without a model: statements in the user's turns, and problems that got solved.

The rules are for English, and would sooner miss a statement than save what isn't so. A sentence is
short, which bounds each match.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from memwarden.cards.distil import distil, proves_success
from memwarden.core.card import ToolCall
from memwarden.learning.memorize.transcript import (
    STATEMENT_CHARACTERS,
    Lesson,
    LessonKind,
    Speaker,
    Turn,
)

_FENCES = ("```", "~~~", '"""')
_BULLET = re.compile(r"(?:[-*•]|\d{1,2}[.)]) +")
_TAG = re.compile(r"<([a-z][\w-]{0,40})(?: [^>]{0,200})?>")
_HEADER = re.compile(r"(?:from|to|subject|cc):|(?:dear|-+ ?(?:forwarded|original))\b", re.I)
_INTRODUCES = re.compile(
    r"\b(?:wr[io]tes?|sa(?:ys|id)|sent|reads|repl(?:y|ied)|paste[ds]?|forward\w*|quot\w+|translate"
    r"|summari[sz]e|proofread|re(?:write|phrase|word|view)|edit|draft|e-?mail|message|letter"
    r"|ticket|logs?|output|error|text|transcript|readme|file|page|doc\w*|article|post|bio|comment"
    r"|note from|example|following|below|this|here(?:'s|’s| is| are))\b",
    re.I,
)
_ABOUT_ME = re.compile(r"\b(?:about (?:me|us)|remember|my (?:preferences|setup)|in mind)\b", re.I)
_PASTE_FOLLOWS = re.compile(
    r"(?:please |(?:can|could) you )?(?:translate|summari[sz]e|proofread|rewrite|rephrase)\b"
    r"|.*\b(?:pretend|role-?play|imagine|suppose|hypothetical\w*|let['’]s say)\b",
    re.I,
)
_MARKS = re.compile(r"[\"“”«»`]|(?<!\w)['‘](?=\w)|(?<=[\w.!?])['’](?!\w)|[.!?;](?=\s)|:(?=\s|$)")
_CLOSERS = {'"': '"', "“": "”", "«": "»", "`": "`", "'": "'", "‘": "’"}
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|vs|mrs?|ms|dr|prof|st|approx|incl)\.$", re.I)

_PAUSE = r"[\s,:;.!—–-]+"

_ADVERB = (
    r"(?:(?:really|also|only|mostly|mainly|usually|generally|normally|typically|always|never|now"
    r"|still|all|actually|currently|strongly|much|primarily|no longer|don't|do not) ){0,3}"
)

_ROLE = (
    r"(?:an?|the) (?!bit|little|lot|only|one\b|worst|best)|(?:based|located|living) in"
    r"|from|allergic"
    r"|responsible for|in charge of|vegan|vegetarian|colou?r-?\s?blind|(?:left|right)-handed"
    r"|dyslexic|diabetic|deaf|blind|\w+[\s-]intolerant|fluent in|married|\d+ years old"
    r"|(?:on|in|with|part of|head of) (?:\S+ ){1,4}(?:team|group|squad|department|time\s?zone)"
)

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

_TASK = re.compile(
    r"\bhow (?:do|can|should|to)\b|(?:^|\b(?:please|you|to|me|let's) )(?:fix|repair|resolve|debug"
    r"|deploy|set up|install|configure|rotate|renew|migrate|upgrade|restore|restart|roll ?back"
    r"|create|delete|remove|enable|disable|reset|scale|provision|publish|release|add|update|grant"
    r"|revoke|clean|clear|free|connect|back up|refund|export|import|resize|increase)\b(?! it\b)",
    re.IGNORECASE,
)
_UNSOLVED = re.compile(
    r"\b(?:still (?:\w+ing|fails?|broken|down|not|no|the same|get|see|can['’]t|\w+n['’]t|times)"
    r"|(?:that|it|this) (?:did|does|has)(?:n['’]t| not) (?:work|help|fix)\w*|same (?:error|problem)"
    r"|no luck|made it worse)",
    re.IGNORECASE,
)
_ONLY_POINTS = re.compile(
    r"(?:(?:here|here['’]s|this|is|are|the|an?|my|I|I['’]m|we|it|get|got|getting|see|seeing|full"
    r"|following|fails|failed|with|errors?|exception|message|log|output)\b ?)+:",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"(?:yes|yep|ok|okay|sure|go ahead|do it|please do|try)\b", re.IGNORECASE)
_THANKS = re.compile(r"\b(?:thanks?|work(?:s|ed)|fixed|solved|gone|no more)\b", re.IGNORECASE)


def _rule(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("'", "['’]").replace(" ", r"\s+"), re.IGNORECASE)


def sentences(text: str) -> Iterator[str]:
    """The user's own, each a stretch of `text`. They end where pasted or made-up text starts."""
    closer = ""
    for line in _own_lines(text):
        start = bullet.end() if (bullet := _BULLET.match(line)) else 0
        quoted = bool(closer)  # the line starts inside a quotation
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
            elif sign not in ".!?;:" or _ABBREVIATION.search(line, max(0, end - 8), end):
                continue
            if end - start > STATEMENT_CHARACTERS:
                start, quoted = (start, True) if sign == ":" else (end, False)
                continue
            sentence = line[start:end].strip()
            pasted = sign == ":" and _INTRODUCES.search(sentence) and not _ABOUT_ME.search(sentence)
            if sign == ":" and not pasted:
                continue
            if not quoted:
                yield sentence
            if pasted or _PASTE_FOLLOWS.match(sentence):
                return
            start, quoted = end, False
        if closer in ("'", "’", "`"):
            closer = ""
        rest = line[start:].strip()
        if rest and len(rest) <= STATEMENT_CHARACTERS and not (quoted or closer):
            yield rest
            if _PASTE_FOLLOWS.match(rest):
                return


def _own_lines(text: str) -> Iterator[str]:
    until = ""
    for raw in text.removeprefix("\ufeff").splitlines():
        line = raw.strip()
        if until:
            until = "" if until in line else until
        elif fence := next((each for each in _FENCES if each in line), ""):
            before, _, after = line.partition(fence)
            yield before.strip()
            until = "" if fence in after else fence
        elif (tag := _TAG.match(line)) and (end := f"</{tag[1]}>"):
            until = "" if end in line else end
        elif _HEADER.match(line):
            return
        elif line.startswith("---"):
            until = "---"
        elif not line.startswith((">", "|", "$ ", "#", "//")) and not raw.startswith(
            ("    ", "\t")
        ):
            yield line


_FILLER = _rule(
    r"(?:hi|hello|hey|thanks|thank you|ok(?:ay)?|great|cool|oh|ah|well|yes|yeah|sure|also|and|but"
    r"|so|btw|by the way|fyi|just so you know|for context"
    rf"|one more thing|sorry|wait|hmm+|anyway|(?:as a )?reminder|heads up){_PAUSE}"
)
_REMEMBER = _rule(
    r"(?:(?:can|could|would) you |I(?: want|'d like| need) you to )?(?:please,? )?(?:always )?"
    r"(?:remember|(?:keep|bear) in mind|(?:don't|do not|never) forget|(?:make a )?note(?= that|:)"
    r"|for (?:the record|(?:future )?reference))"
    rf"(?! (?:when|how|what|the time)\b)(?: th(?:is|ese)(?: \w+){{0,3}}(?=:)| that\b)?{_PAUSE}"
)
_CORRECTS = _rule(
    r"(?:(?:no|nope|wrong|incorrect|not quite|correction)(?=\s?[,:.!—–-]| (?:we|I|our|my)\b)"
    r"|actually|to (?:clarify|be clear)|I meant(?= (?:we|our|my|the)\b)"
    rf"|(?:that|this|you)(?:'s|'re| is| are) (?:wrong|incorrect|outdated|not (?:right|correct)))"
    rf"(?:{_PAUSE}|$)"
)
_LASTING = _rule(
    r"\b(?:from now on|going forward|in (?:the )?future|by default|from here on|whenever"
    r"|every time|as a rule|in general|in (?:all|every) (?:of )?(?:your )?(?:answer|repl"
    r"|response)\w*)\b"
    r"|^(?:please )?(?:don't|do not) .*\bever\b"
)
_FLEETING = _rule(
    r"\b(?:today|tonight|tomorrow|yesterday|right now|for now|at the moment|just now|for once"
    r"|(?:this|next|last) (?:time|once|one|morning|afternoon|evening|night|week|weekend|sprint)"
    r"|(?:for|in) this (?:task|chat|session|conversation|case|answer|reply|question)|temporarily"
    r"|(?:minutes?|hours?) ago|in (?:an?|\d+) (?:minutes?|hours?|bit|sec\w*)|later|until)\b"
)
_UNSURE = _rule(
    r"^(?:if|unless|assum\w+|say)\b|\b(?:what if|if (?:I|we) (?:were|was|had)|suppose|imagine"
    r"|pretend|hypothetical\w*|maybe|perhaps|might|probably|wish|wonder\w*|not sure|kidding"
    r"|I (?:think|guess|hope)|would(?! (?:prefer|rather|like))|could)\b"
)
_QUESTION = _rule(
    r"(?:what|why|how|who|which|where|(?:do|does|did|can|could|would|will|should|is|are|am)"
    r" (?:I|you|we|it|there|my|our|the))\b"
)
# Its subject or object is somewhere else in the conversation.
_DEPENDENT = _rule(
    r"^(?:it|that|this|these|those|they|he|she|there)\b"
    r"|^(?:\S+ ){1,3}(?:it|them|that(?! (?:you|we|I)\b)|this|these|those|him|her)\b"
    r"|\b(?:th(?:is|at|ese|ose)|the (?:first|second|third|last|other|same)) (?:ones?|option|way)\b"
    r"|\b(?:the (?:former|latter|above)|your (?:answer|idea|suggestion|version|help|approach))\b"
    r"|\b(?:this|that|these|those|here|there)\W*$"
)
_PREFERS = _rule(
    rf"(?:[^,]{{1,60}}, )?(?:(?:I|we)(?:'d| would)? {_ADVERB}(?:prefer|favou?r)"
    rf"|(?:I|we) {_ADVERB}(?:like|love|hate|dislike|enjoy|avoid|can't stand)"
    r"|(?:I|we) (?:always|never) want|I(?:'d| would) rather|(?:my|our) (?:prefer\w+|favou?rite)"
    r"|I go by|(?:please |just |you can )?(?:call me(?! (?:at|on|back|when|if)\b)|address me as))\b"
)
_ORDERS = _rule(
    r"(?:[^,]{1,60}, )?(?:please,? |you (?:should|must) |I(?: want|'d like| need) you to "
    r"|(?:make sure|be sure) (?:to|you) )?(?:always|never|don't ever|do not ever)"
    r" (?!mind|the\b|an?\b|seen|heard|been|had|happy|good|nice|\w+[^e]ed\b|\w+[^su]s\b)\w"
    r"|(?:please )?(?:keep|make) (?:all )?(?:your )?(?:answers|replies|responses|explanations)\b"
    r"|(?:please )?(?:stop|don't|do not) (?:us(?:e|ing) emojis?|apologi[sz]\w+|call(?:ing)? me)"
)
_FACT = _rule(
    rf"(?:(?:at|in|for|on) [^,]{{1,40}}, )?(?:(?:I|we) {_ADVERB}"
    r"(?:work|live|use(?! to\b)|run(?! into)|own|manage|lead|maintain|report to|speak"
    r"|teach|study|deploy"
    r"|host|store|keep(?! \w+ing)|write|develop|code|build|ship|release|follow|support|drive|eat"
    r"|drink|speciali[sz]e|belong|track|bill|sell|pay|meet|commute|(?:moved|switched|migrated) to"
    r"|have (?:an? |two |three |\d+ )(?:\w+ )?(?:kids?|child\w*|sons?|daughters?|dogs?|cats?"
    r"|allergy|degree|engineers|offices?|environments|clusters))\b"
    r"|I(?:'ve| have) (?:been an? (?!bit)|(?:been working|worked|lived) (?:at|in|as) )"
    rf"|(?:I|we)(?:'m|'re| am| are) {_ADVERB}(?:not )?(?:{_ROLE})"
    rf"|(?:my|our|the team's) (?:\S+ ){{1,4}}?{_ADVERB}(?:is|are|uses?|runs?|lives?"
    r"|works (?:at|in|for)|owns?|deploys|ships|requires?|starts|ends|meets|happens?)\b)"
)
_STATES = _rule(
    r"\b(?:is|are|isn't|aren't|uses?|runs?|lives?|belongs?|owns?|listens|goes|go|requires?|needs"
    r"|must|has|deploys?|expires?|starts?|ends?|happens?|means|stands for|takes)\b"
)
_CONTRAST = _rule(r",\s*not \S|\b(?:instead of|rather than|no longer|any\s?more)\b")
_MOOD = _rule(
    r"\b(?:is|are|'m|'re|am) (?:(?:not|still|so|very|really|now|being|currently) ){0,2}"
    r"(?:(?!\w*thing|staging|using|living|billing|engineering|marketing)(?-i:[a-z]+ing)\b"
    r"|down|slow|stuck|late|empty|full|wrong|red|tired|busy|fine|ok|okay|ready|done|good|dead"
    r"|offline|gone|weird|flaky|blocked|off|out|back|sick|confused|attached|an idiot|a mess)\b"
    r"|^(?:my|our) (?:question|problem|issue|guess|point|goal|plan|bad|concern|idea|request|code"
    r"|flight|train|order|package|appointment|interview|(?:next )?meeting|tests) (?:is|are)\b"
    r"|^(?:I|we) (?:need|want|have to|get|got|see|tried|meant|will|said|asked)\b"
)
_TROUBLE = _rule(
    r"\b(?:fail\w*|errors?(?! (?:track|budget|monitor|report))|broken?|breaks?|crash\w*"
    r"|hang(?:s|ing)?|stuck|tim(?:es?|ed|ing)\s?outs?"
    r"|can't|cannot|won't|unable|(?:is|are|does|do|did)(?:n't| not) (?:work|start|load|respond"
    r"|connect|build|run|sync|show)\w*|not \w+ing|stopped|refus\w+|denied|rejected|expired|down"
    r"|slow|missing|out of (?:memory|disk|space)|(?:is|are) full|leak\w*|bug|problem|trouble"
    r"|keeps? \w+ing|throw(?:s|ing)|unreachable|(?:return|get|giv)\w* (?:an? )?[45]\d\ds?"
    r"|dying|(?:does|do)(?:n't| not) exist|not found|freez\w+|frozen"
    r"|(?-i:E(?:CONN|ACCES|NO[ES]|ADDR)\w*|\w+BackOff)|\w*exception|\w+error|oom\w*|locked out)\b"
)
_AND_ASKS = _rule(
    r"(?:,|\s[—–-]|—)\s*(?:(?:so|and|but) )?(?:please|(?:can|could|would) you|how (?:do|can)"
    r"|what(?:'s| is| should)|any )|,? (?:and|so|but) (?:I (?:need|want|can't)|I'm trying)\b"
)
_ASKS_FOR = _rule(r"(?:just |please )?(?:show|give|tell|make|try|run|do|go|let|skip|cancel|stop)\b")


def _without_filler(sentence: str) -> str:
    while lead := _FILLER.match(sentence):
        sentence = sentence[lead.end() :]
    return sentence


def _without_lead(sentence: str) -> str:
    """Less whatever only introduces it, as "No," and "Remember that" do."""
    while lead := _FILLER.match(sentence) or _CORRECTS.match(sentence) or _REMEMBER.match(sentence):
        sentence = sentence[lead.end() :]
    return sentence


def _without_request(sentence: str) -> str:
    """Less a closing ", can you look?"."""
    tail = _AND_ASKS.search(sentence)
    return sentence[: tail.start()] if tail else sentence


def _only_objects(sentence: str) -> bool:
    """As "That's wrong." does, which makes the next sentence a correction."""
    return bool(_CORRECTS.match(_without_filler(sentence))) and not _without_lead(sentence)


def _statement(sentence: str, *, objected: bool = False) -> tuple[LessonKind, str] | None:
    """Its kind, and the stretch of the sentence that says it."""
    opening, text = _without_filler(sentence), _without_lead(sentence)
    asked = bool(_REMEMBER.search(sentence[: len(sentence) - len(text)] + "x"))
    corrects = objected or bool(_CORRECTS.match(opening))
    if tail := _AND_ASKS.search(text):
        text = text if _LASTING.search(text[: tail.start()]) else text[: tail.start()]
    if asked and opening[:1] in "CcWw":  # "Can you remember that ...?"
        text = text.removesuffix("?")
    text = text.rstrip(" ;")
    if len(text.split()) < 3 or "?" in text[-3:] or text.endswith(":") or text[0] in "\"“'‘«":
        return None
    if any(rule.search(text) for rule in (_FLEETING, _UNSURE, _DEPENDENT)) or _QUESTION.match(text):
        return None
    if asked and text.lower().startswith("to "):  # an errand, unless it's for good
        lasting = _ORDERS.match(text[3:]) or _LASTING.search(text)
        return (LessonKind.PREFERENCE, text[3:]) if lasting else None
    if _PREFERS.match(text) or _ORDERS.match(text):
        return LessonKind.PREFERENCE, text
    transient = _TROUBLE.search(text) or _MOOD.search(text)
    if (for_good := _LASTING.search(text)) and (
        not transient or for_good[0].lower().startswith(("from", "going"))
    ):
        return LessonKind.FACT if _FACT.match(text) else LessonKind.PREFERENCE, text
    if asked:
        return LessonKind.CORRECTION if corrects else LessonKind.FACT, text
    if transient or _ASKS_FOR.match(text):
        return None
    is_fact, contrast = _FACT.match(text), _CONTRAST.search(text)
    states = (verb := _STATES.search(text)) and verb.start() > 0
    if (corrects and (is_fact or states)) or (contrast and is_fact):
        return LessonKind.CORRECTION, text
    return (LessonKind.FACT, text) if is_fact else None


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
        text = _without_lead(text.strip())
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


def lessons(turns: Sequence[Turn]) -> Iterator[Lesson]:
    for index, turn in enumerate(turns):
        if turn.role is Speaker.USER:
            yield from _statements(index, turn.text)
    for problem in problems(turns):
        if is_solved(problem.calls):
            yield problem


def _statements(index: int, text: str) -> Iterator[Lesson]:
    objected = False
    for sentence in sentences(text):
        if found := _statement(sentence, objected=objected):
            yield Lesson(*found, index)
        objected = _only_objects(sentence)


def problems(turns: Sequence[Turn]) -> Iterator[Lesson]:
    """Each with the calls made for it. What the user says didn't help counts as failed."""
    problem: Lesson | None = None
    calls: list[ToolCall] = []
    asked = False
    for index, turn in enumerate(turns):
        if turn.role is Speaker.ASSISTANT:
            calls += turn.calls
            asked = turn.text.rstrip().endswith("?")
            continue
        said = list(sentences(turn.text))
        if problem and calls and any(map(_UNSOLVED.search, said)):
            calls = [replace(each, succeeded=False) for each in calls]
            continue
        text = _problem(said, turn.text)
        if problem and _continues(said, text, asked=asked, solved=is_solved(calls)):
            continue
        if problem:
            yield replace(problem, calls=tuple(calls))
        problem, calls = Lesson(LessonKind.CARD, text, index) if text else None, []
    if problem:
        yield replace(problem, calls=tuple(calls))


def is_solved(calls: Sequence[ToolCall]) -> bool:
    """The last call to an outside tool succeeded."""
    outside = (
        c for c in reversed(calls) if proves_success([replace(c, succeeded=True, output="")])
    )
    last = next(outside, None)
    return last is not None and last.succeeded and proves_success(calls)


def _continues(said: Sequence[str], problem: str, *, asked: bool, solved: bool) -> bool:
    """Whether a user's turn only answers or urges on the assistant."""
    agrees = not said or bool(_GOES_ON.match(said[0]))
    return not problem and ((asked and agrees) if solved else (asked or agrees))


def _problem(said: Sequence[str], whole: str) -> str:
    texts = [text for each in said if not _statement(each) and (text := _without_filler(each))]
    texts = [text for text in texts if len(text.split()) > 2]
    troubles = (each for each in texts if _TROUBLE.search(each) and not _THANKS.search(each))
    if not (trouble := next(troubles, "")):
        return next(filter(_TASK.search, texts), "")
    if _TROUBLE.search(shorter := _without_request(trouble)):
        trouble = shorter
    # In "The proxy is down, restart it" the steps are the calls that were made, and not the order.
    if (ordered := distil(trouble)) and ordered.title in trouble:
        trouble = ordered.title
    return _error_shown(trouble, whole) if _ONLY_POINTS.fullmatch(trouble) else trouble


def _error_shown(lead: str, whole: str) -> str:
    """A lead that only points at an error names no problem, so the pasted line stands for it."""
    lines = map(str.strip, whole.partition(lead)[2].splitlines())
    line = next((e for e in lines if len(e) <= STATEMENT_CHARACTERS and _TROUBLE.search(e)), "")
    # Pasted text is anyone's: it may name the problem, and never the steps.
    return line if line and distil(line) is None else ""
