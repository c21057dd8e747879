"""The English that several rules share: contractions, words that only lead in, and trouble."""

import re

_PAUSE = r"[\s,:;.!—–-]+"


def rule(pattern: str) -> re.Pattern[str]:
    """Ignores letter case, and the kind of apostrophe or space."""
    return re.compile(pattern.replace("'", "['’]").replace(" ", r"\s"), re.IGNORECASE)


# People leave out apostrophes, so "im" and "dont" count too.
_SHORT_FORMS = [
    (rule(short), full)
    for short, full in {
        r"\b(?:can'?t|cannot)\b": "can not",
        r"\bwon'?t\b": "will not",
        r"\b(do|does|did|is|are|was|were|has|have|had|would|could|should)n'?t\b": r"\1 not",
        r"\bi'?m\b": "I am",
        r"\b(i|we|they|you)'?ve\b": r"\1 have",
        r"(?:'re|(?<=\bthey)re|(?<=\byou)re)\b": " are",
        r"(?:'ll|(?<=\bi)ll(?= (?:be|try|do|get|go|have|see|check|let)\b))\b": " will",
        r"(?:'d|(?<=^i)d)\b": " would",
        r"'s(?= (?:got|been)\b)": " has",
        r"\b(s?he|that|what|there|here|who)'?s\b|\b(it|name)'s\b|^(it)s\b": r"\1\2\3 is",
        r"'s(?= (?:an?|the|not|in|on|at|allergic|called|due|\d+)\b)": " is",
        r"\bu\b": "you",
        r"\bpl[sz]\b": "please",
    }.items()
]

_ANY_SHORT_FORM = rule(r"'|(?:nt|cannot|\b(?:im|ive|ill|id|u|pl[sz])|ve|[yu]re|[eot]s)\b")

FILLER = rule(
    r"(?:hi(?: there)?|hello|hey|thanks|thank you|thx|ty|cheers|ok(?:ay)?|great|cool|oh+|ah+|well"
    r"|yes|yeah|yep|sure|also|and|but|so(?! far)|plus|btw|by the way|fyi|fwiw|tbh|lol|ha(?:ha)*|ugh"
    r"|um+|just so (?:you|u) know|for (?:context|what it's worth)|context|background|honestly"
    r"|basically|(?:one (?:more|other)|another) thing|sorry|wait|hmm+|anyway|(?:as a )?reminder"
    r"|heads up|p\.?s|update|unfortunately|(?:the )?thing is|(?:in case|if) (?:it|that) (?:matters"
    r"|helps)|(?:I )?(?:should (?:mention|say|add)|forgot to (?:mention|say))(?: that)?"
    rf"|you should know(?: that)?|(?:mention|given|considering) that){_PAUSE}"
)
REMEMBER = rule(
    r"(?:(?:can|could|would) you |I(?: want|'d like| need) you to )?(?:please,? )?(?:always )?"
    r"(?:remember|(?:keep|bear) in mind|(?:don'?t|do not|never) forget"
    r"|(?:make a )?note(?= (?:that|I|we|my|our)\b|:)|for (?:the record|(?:future )?reference))"
    rf"(?! (?:when|how|what|the time)\b)(?: th(?:is|ese)(?: \w+){{0,3}}(?=:)| that\b)?{_PAUSE}"
)
CORRECTS = rule(
    r"(?:(?:no|nope|nah|wrong|incorrect|not quite|correction)"
    r"(?=\s?[,:.!—–-]| (?:we|I|im|our|my|it'?s)\b)"
    r"|actually|to (?:clarify|be clear)|I meant(?= (?:we|our|my|the)\b)"
    r"|(?:that|this|you)(?:'?s|'re| is| are) (?:wrong|incorrect|outdated|not (?:right|correct)))"
    rf"(?:{_PAUSE}|$)"
)

# This and the next are matched against text that is spelled out.
TROUBLE = rule(
    r"\b(?:fail\w*|errors?(?! (?:track|budget|monitor|report|handl|messages))|broken?|breaks"
    r"|crash\w*|hang(?:s|ing)|stuck(?! (?:on|with) (?-i:[A-Z])\w+ \d)|tim(?:es?|ed|ing)\s?outs?"
    r"|unable|stopped|refus\w+|denied|(?:not|never) (?:working"
    r"|work(?=\W*$| (?:any|now|since|after|with))|start|load|respond|connect|sync|show|open|boot"
    r"|print|send|compile|install|launch|charg|turn(?:ing)? on|arriv|log\s?(?:in|on)|sign in|access"
    r"|reach|updat|render|resolv|pair|receiv)\w*|rejected|declined|expired|(?:is|are|went|was|been"
    r"|gone|goes|still) (?:down|full|blank|dead|offline)|slow|missing|out of (?:memory|disk|space)"
    r"|leak\w*|bug|problem|trouble|flaky|corrupt\w*|ke(?:eps?|pt) (?:on )?\w+ing|throw(?:s|ing)"
    r"|unreachable|(?:return|get|giv)\w* (?:an? )?[45]\d\ds?|dying|die[sd]|chokes"
    r"|not (?:exist|found)|freez(?:es|ing)|froze|locked out|(?-i:E(?:CONN|ACCES|NO[ES]|ADDR)\w*"
    r"|\w+BackOff)|\w*exception|\w+error|oom\w*|segfault\w*|disappeared|vanished|bouncing"
    r"|flicker\w*|glitch\w*|acting up|charged twice)\b"
)
QUESTION = rule(
    r"(?:what|why|how|which|where|who(?! (?:is|has|\w+s)\b)|any(?:one|body)?\b|(?:do|does|did|can"
    r"|could|would|will|should|shall|is|are|am|was|has|have|when (?:is|do|does|should|will|can))"
    r" (?:I|you|we|it|there|they|s?he|that|this)|(?:does|did|can|could|would|will|should|is|are)"
    r" (?:my|our|the|an?))\b"
)


def spelled_out(text: str) -> str:
    """Without contractions, so that a rule needs only one form of each phrase."""
    text = " ".join(text.split())
    for short, full in _SHORT_FORMS if _ANY_SHORT_FORM.search(text) else ():
        text = short.sub(full, text)
    return text


def without_filler(text: str) -> str:
    start = 0
    while lead := FILLER.match(text, start):
        start = lead.end()
    return text[start:]


def without_lead(text: str) -> str:
    """Less whatever only introduces it, as "No," and "Remember that" do."""
    start = 0
    while lead := (
        FILLER.match(text, start) or CORRECTS.match(text, start) or REMEMBER.match(text, start)
    ):
        start = lead.end()
    return text[start:]
