"""Words that mark a clause as true only now, unsure, a request, or a standing order."""

from memwarden.learning.memorize.english import QUESTION, TROUBLE, rule

_DAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
PERSON = (
    r"(?:wife|husband|hubby|partner|spouse|(?:girl|boy)friend|fianc\w+|(?:grand|step)?(?:son"
    r"|daughter|kid|child|children|mother|father|parent|ma|pa|mum|mom|dad)|baby|toddler|twin"
    r"|teen(?:ager)?|youngest|[eo]ldest|brother|sister|aunt|uncle|missus|other half|ex|niece|nephew"
    r"|cousin|in-law|family|(?:room|flat|house)mate|dog|cat|puppy|kitten|boss|manager"
    r"|\w+[\s-]year[\s-]old)s?"
)

THE_USER = rule(r"\b(?:I|we|my|our|us|me)\b")
FOR_NOW = rule(
    r"\b(?:today|tonight|tomorrow|tmrw?|yesterday|right now|rn|atm|for now|at the moment|just now"
    r"|for once|lately|(?:this|(?<!for )next|last) (?:time|once|one|morning|afternoon|evening|night"
    rf"|week|weekend|sprint|{_DAY})|this month|for (?:the|a(?: few| couple of)?) (?:day|night|week"
    r"|weekend|moment)s?|(?:for|in|on) this (?:task|chat|session|conversation|case|answer|reply"
    r"|question|trip)|temporarily|(?:minutes?|hours?|days?) ago|later|earlier|again"
    rf"|in (?:an?|\d+|ten|five) (?:min\w*|hours?|bit|sec\w*)|(?:until|till?|since) (?:{_DAY}|noon"
    r"|lunch)|all morning|so far)\b"
)
UNSURE = rule(
    r"\b(?:maybe|perhaps|might|probably|wish|wonder\w*|not sure|I (?:think|guess|hope|bet)|someday"
    r"|would(?! (?:\w+ )?(?:prefer|rather|like|appreciate))|could(?= \w))\b"
)
# The commonest ways to state a fact or a taste.
STATES_A_FACT = rule(
    r"(?:I|we) (?:\w+ly |also |only |do not )?(?:am an?(?! (?:bit|little|mess|idiot)\b)|work|live"
    r"|use|own|manage|speak|teach|study|prefer|love|hate|drive|deploy|eat|drink|lead|maintain"
    r"|commute|report to) "
)
REQUEST = rule(
    r"(?:please|just )?(?:please|show|give|tell|make|try|run|do|go|let|skip|cancel|stop|help|write"
    r"|find|list|explain|put|add|send|check|fix|need|want|looking|suggest|recommend|draft|plan|keep"
    r"|use|get|look|book|remind|leave|restart)\b"
    r"|(?:I|we) (?:just |really |also |still )?(?:need|want|wanna|would (?:like|love)|am (?:looking"
    r"|trying|after)|are (?:looking|trying))\b"
)
HABIT = rule(
    r"\b(?:always|never|usually|normally|typically|easily|most (?:days|nights|mornings|weeks)"
    r"|(?:per|\d+ a) (?:week|month|year)|(?<=/)(?:month|year)|daily|quarterly|weekly|monthly"
    r"|nightly|for a living|(?:every|each) (?:other |\w+ )?(?:day|night|morning|evening|week"
    rf"|weekend|month|quarter|term|year|spring|summer|autumn|fall|winter|{_DAY})s?|{_DAY}s"
    r"|week(?:end|day)s|(?:times|once|twice|days|hours) a (?:day|week|month|year))\b"
)
# Its subject or object is somewhere else in the conversation.
DEPENDENT = rule(
    r"^(?:it|that|this|these|those|they|he|she|there)\b|^(?:\S+ ){1,3}(?:it|them"
    r"|that(?! (?:you|we|I)\b)|this|these|those|him)\b|\b(?:th(?:is|at|ese|ose)|the (?:first|second"
    r"|third|last|other|same)) (?:ones?|option|way)\b|\b(?:the (?:former|latter|above)"
    r"|your (?:answer|idea|suggestion|version|help|approach))\b"
    r"|\bthe (?:\w+ one|(?:next|other|previous) \w+)$|\b(?:this|that|these|those|new here|on it"
    r"|yours|this \w+)$|^(?:I|we) (?:\w+ ){1,2}(?:my life|myself|mondays|your|you|one|both|how|what"
    r"|where|option|the (?:idea|sound|look|first|second|last|new))\b"
)

FOR_GOOD = rule(
    r"\b(?:from now on|going forward|in (?:the )?future|by default|for good|for next time"
    r"|(?:every|each) time$|from here on|as a (?:general )?rule|in general"
    r"|(?:whenever|(?:every|any)\s?time|when) (?:you|I (?:ask|say|paste|send|share))"
    r"|if I (?:ever|ask|say)|(?:all|every|any) (?:of )?(?:your )?(?:future )?(?:answer|repl"
    r"|response|example|recipe)\w*|(?:any|every)thing you)\b|^(?:please )?(?:do not|no) .*\bever\b"
    r"|\S (?:always|ever)$"
)
_ORDERS = rule(
    r"(?:please |you (?:should|must) |I (?:want|would like|need) you to "
    r"|(?:make sure|be sure) (?:to|you) |(?:can|could) you (?:please )?)?(?:always|never"
    r"|do not ever) (?!mind|the\b|an?\b|seen|heard|been|had|happy|good|nice|thought|knew|got|done"
    r"|again|gonna|\w+[^e]ed\b|\w+[^su]s\b|\w{3,}ing\b|(?:\w+ )?(?:it|that|this|them)$)\w"
)
TASTE = rule(
    r"^(?:I|we)(?: would)? (?:\w+ ){0,2}(?:prefer|favou?r|rather|go by|like|love|hate|dislike|enjoy"
    r"|avoid|want|not stand)\b|\b(?:favou?rite|preferred|please|call me)\b|^(?:always|never|stop"
    r"|do not|no|keep|use|give|skip|drop)\b|\balways$"
)


def is_standing_order(plain: str) -> bool:
    """The user says outright that it's to hold from now on."""
    if FOR_NOW.search(plain.removesuffix(" again")):
        return False
    if _ORDERS.match(plain) or plain.lower() == "always":
        return True
    if QUESTION.match(plain) and not plain.lower().startswith(("can you", "could you")):
        return False
    if not (for_good := FOR_GOOD.search(plain)) or plain.lower().startswith(("i ", "we ")):
        return False
    return for_good[0].lower().startswith(("from", "going")) or not TROUBLE.search(plain)
