"""What the wording of a sentence says that it is. Every rule reads text that is `masked`."""

import re

from memwarden.cards.layout import Role

_VERBS = frozenset(
    re.findall(
        r"\w+",
        """accept acknowledge activate add adjust allow append apply approve archive ask assign
    attach authenticate authorize back backfill bind block boot bounce bring browse build bump
    calibrate call cancel change check checkout choose clean clear click clone close comment commit
    compare compile compress configure confirm connect contact convert copy cordon correct create
    cut deactivate declare decrease define delete deploy detach disable discard disconnect do double
    downgrade download drag drain drop dump edit email empty enable ensure enter escalate evict
    exclude execute expand export extend fetch file fill find fix flip flush follow force forget
    format forward free generate get give go grant hit hold identify import include increase index
    initialize insert inspect install invalidate issue kill launch let lift limit link list load
    locate lock log look lower make mark merge migrate modify mount move navigate notify open
    override page pass paste patch pause pick pin ping place plug point post power press promote
    provision prune publish pull purge push put query quit raise read reboot record recover reduce
    refresh refund register reject release remove renew repair repeat replace request reset resize
    resolve restore resume retry revert review revoke rinse roll rotate run save scale scan schedule
    search select send set shut sign skip sort source specify split ssh start stop submit swap
    switch sync tag take tap tell terminate test tick tighten toggle trigger truncate try tune turn
    type undo update upgrade upload use vacuum validate verify visit void wait warm watch whitelist
    wipe wrap write zip""",
    )
)
_IRREGULAR = {"ran": "run", "reran": "rerun", "built": "build", "rebuilt": "rebuild"} | {
    "made": "make", "took": "take", "went": "go", "sent": "send", "resent": "resend",
    "wrote": "write", "rewrote": "rewrite", "gave": "give", "chose": "choose", "held": "hold",
}  # fmt: skip
_COMMAND = re.compile(
    r"[`$]|\./|(?:sudo|git|kubectl|helm|docker|npm|npx|yarn|pnpm|pip3?|uv|poetry|conda|apt|apt-get"
    r"|brew|yum|dnf|cargo|mvn|gradle|terraform|ansible|aws|gcloud|az|gh|systemctl|curl|psql|rm|cd"
    r"|mv|cp|mkdir|chmod|chown|python3?|bash|openssl|certbot|redis-cli|vault) [-\w./~]"
    r"|[a-z][\w.-]{1,30}+(?: [a-z][\w./-]{0,30}+){0,2} --?[a-z]"
)
_OPENING = re.compile(
    r"(?i:(?:and|so|but|first(?:ly)?|second(?:ly)?|third(?:ly)?|then|next|finally|lastly|now|just"
    r"|also|simply|please|afterwards?|after (?:that|this)|eventually|instead|in the end|manually"
    r"|temporarily|always|i|we|you|i've|we've|(?:had|have|needs?|needed) to|must|should|can"
    r"|gotta|(?:cold|hard|soft|force)(?= (?:re)?(?:boot|set|start|fresh|load|quit|stop|push)))"
    r"[,:]? ++|\*\*){0,6}+"
)
_WORDS = re.compile(r"([A-Za-z][A-Za-z-]{0,30}+)[*:,]{0,3}(?:[.!]?$|\s++(\S{1,40}))")
_PREDICATE = re.compile(
    r"(?:\S{1,40} ){1,2}(?:is|are|was|were|has|have|had|keeps?|kept|fails?|failed|failing|hangs"
    r"|crash(?:es|ed)|returns|returned|takes|times|timed|throws|shows|gets|breaks|broke|stuck"
    r"|(?:do|does|did|is|wo|ca)n['’]t|cannot|will|expired|stopped|runs|works|errors? (?:with|on)"
    r"|lives?|belongs?|contains?|uses|needs|means|happens?|seems?|looks|says|drops|went through)\b"
)
_OBJECTS = frozenset({"the", "a", "an", "all", "your", "any", "its", "every", "it", "them"})
_NOT_VERBS = re.compile(
    r"in|on|at|for|with(?:out)?|by|from|to|of|as|if|when(?:ever)?|while|after|before|once|since"
    r"|because|until|unless|during|under|over|is|are|was|were|has|have|not|only|both|all|half|that"
    r"|this|today|yesterday|sometimes|here|there|where|why|what|how|although|though|like|love|hate"
    r"|prefer|want|think|thank|got|saw|see|found|never|avoid|for|or|maybe|about|inside|otherwise"
    r"|con|para|de|en|sin|va|il|on|elle|.*(?:[^s]s|ly|ing)|noticed|failed|received|liked|loved"
    r"|spent|wasted|lost"
)

_USELESS = (
    r"(?:did|does|do)(?:n't| not) (?:\w+ly )?(?:help|fix|solve|resolve|change anything|do anything"
    r"|make (?:a|any) difference)|did(?:n't| not) work|won't help|no (?:luck|effect|change|joy"
    r"|difference|improvement|dice)|to no avail|without success|(?:did|changed|fixed) nothing"
    r"|made (?:it|things) worse|not help\w*|dead end|red herring|was useless|wasn't enough"
    r"|(?:but|and) (?:that|it|this) (?:also |still )?failed|which (?:also )?failed"
    r"|same error|still (?:failed|failing|broken)|(?:problem|error|issue) (?:persisted|came back)"
    r"|neither (?:helped|worked)"
)


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b".replace("'", "['’]?"), re.IGNORECASE)


def root(word: str) -> str | None:
    """The known verb of which a word is the plain, the past or the -ing form."""
    word = word.lower().replace("-", "")
    word = _IRREGULAR.get(word, word)
    forms = [word]
    for ending in ("ed", "ing"):
        if word.endswith(ending):
            stem = word.removesuffix(ending)
            forms += [stem, stem + "e", stem[:-1], stem[:-1] + "y"]
    return next(
        (f for f in forms if f in _VERBS or (f[:2] in ("re", "un") and f[2:] in _VERBS)), None
    )


def bare(text: str) -> str:
    """Without the likes of "then we just" before its verb."""
    opening = _OPENING.match(text)
    return text[opening.end() :] if opening else text


def is_command(text: str) -> bool:
    return bool(_COMMAND.match(text)) and not _PREDICATE.match(text)


def is_action(text: str) -> bool:
    text = bare(text)
    if is_command(text):
        return True
    if not (words := _WORDS.match(text)):
        return False
    verb, following = words[1].lower(), (words[2] or "").lower().rstrip(",;.")
    if verb.endswith("ing") or following in ("not", "of"):
        return False
    if following in _OBJECTS:
        return not _NOT_VERBS.fullmatch(verb)
    # "Build fails on main" opens with a noun.
    noun = _PREDICATE.match(text) and following not in ("until", "that", "if", "whether")
    return bool(root(verb)) and not noun


def is_order(text: str) -> bool:
    """An action to take, and not one that was taken."""
    verb = bare(text).partition(" ")[0].lower()
    return is_action(text) and not (verb.endswith("ed") or verb in _IRREGULAR)


PROBLEM = re.compile(
    _words(
        r"fail\w*|errors?|crash\w*|broken?|breaks?|hangs?|hanging|hung|stuck|stall\w*|freez\w+"
        r"|frozen|slow\w*|tim(?:es?|ed|ing) ?outs?|denied|refus\w+|reject\w+|expire[sd]|invalid"
        r"|missing|unable|cannot|(?:ca|wo|does|did|is|are|could)n't|(?:does|will|could) not|wrong"
        r"|not (?:work|load|start|respond|found|show)\w*|problems?|issues?|bugs?|exceptions?"
        r"|(?:is|was|went|goes) (?:down|full)|out of (?:memory|space|disk|sync)|leak\w*|corrupt\w*"
        r"|unreachable|unavailable|unresponsive|offline|flaky|throws?|panics?|dies|stopp?(?:s|ed)"
        r"|blank|stale|drops|lags?|duplicated|declined|blocked|overheat\w*|no longer|(?:is|are) red"
        r"|never (?:arrive|finish|start|load|complete)s?|(?:is|are) not \w+ed"
        r"|dying|vanish\w+|disappear\w+|(?:black|white|blue) screen|(?:would|was|were)n't"
        r"|(?<!we are )(?<!we.re )(?<!i am )(?<!i.m )not (?!\w*thing)\w+ing"
        r"|(?:show|give|return)s? no \w+|(?:double|over|under)[ -]?(?:charg|bill|book)ed"
        r"|locked|deadlock\w*|conflicts?|too (?:many|long|high)|jam\w*|keeps \w+ing|bounc\w+"
        r"|(?:returns?|returned|returning|gives|got|gets?|with|http|status) (?:an? )?[45]\d\ds?"
        r"|fall[aó]|falha|fehl\w+|échou\w+|erreur|err[oe]|errore|problem[ae]|ошибк\w+"
        r"|(?-i:[A-Z]\w{1,40}(?:Error|Exception|BackOff)|OOM\w*|E(?:CONN|ACCES|NO[ES]|ADDR)\w*)"
    ).pattern
    + "|失败|错误|报错|失敗|エラー|오류|실패",
    re.IGNORECASE,
)
GOAL = _words(
    r"^(?:how (?:to|do|can|i|we)|(?:in order )?to \w+|steps (?:to|for))|runbook|procedure"
)
LIKING = _words(r"(?:i|we|she|he|user) (?:prefer|like|love)s?")
NO_PROCEDURE = _words(
    r"shopping|grocer\w+|to buy|prefer\w*|favou?rites?|(?:i|we|she|he|user) (?:like|love|hate)s?"
    r"|conventions|(?:my|our|house) (?:style|rules)|habits|chores|hobbies"
    r"|agenda|to-?dos?|wish ?list|packing|einkauf\w*|compras?|courses"
)
ENGLISH = _words(r"the|and|of|to|is|are|my|our|for|with|on|this|that|from|has|it|by|top|we")
SEQUENCE = _words(r"^(?:and )?(?:first(?:ly)?|second(?:ly)?|then|next|finally|lastly|after that)")
IF = _words(r"^(?:if|when(?:ever)?|once|after|before|in case|unless|should|while)")
# Something that happens, unlike "when I travel" and "when writing tests", which lead to habits.
EVENT = _words(r"^(?:if|when(?:ever)?|in case) (?!(?:i|we|you|in|possible|\w+ing|\w+ed)\b)\S+ \S+")
TRIED = _words(r"^(?:(?:i|we|i've|we've|first|also|then|at first|initially|already|had|have),? )"
    r"{0,4}(?:tried|attempted)|^(?:my |our |the )?first attempt")  # fmt: skip
USELESS = _words(_USELESS)
THAT_WAS_USELESS = _words(rf"^(?:but )?(?:(?:that|it|this|which) )?(?:{_USELESS}|failed\W*$)")
WORKED = _words(
    r"(?<!not )(?<!nothing )(?<!neither )(?<!never )(?:worked|helped|did the trick"
    r"|(?:fixe[sd]|solve[sd]|resolve[sd]|cure[sd]) (?:it|this|that|the \w+)|sort(?:s|ed) it)"
)
_TRANSIENT = _words(
    r"for (?:a (?:while|bit|moment|few \w+)|(?:about |around |~)?(?:\w+) (?:sec|min|hour)\w*)"
    r"|temporar\w+|briefly|momentar\w+|transient\w*|intermittently|at first"
    r"|(?:once|twice)(?=\W*$|,)"
    r"|(?:retried|tried again|retry|retrying|recovered|came back|back up)|a (?:few|couple of) times"
)
_OUTAGE = _words(
    r"(?:was|were|went|been) (?:\w+ly )?(?:down|unavailable|unreachable|offline|flaky|degraded)"
    r"|(?:returned|returning|gave|got|threw|hit|saw|answered|had)(?: \w+){0,3} (?:5\d\d|5xx|429)s?"
    r"|timed out|rate.limited|throttled"
    r"|(?:transient|temporary) (?:\w+ )?(?:error|failure|timeout)s?"
)
_SELF_HEALED = _words(
    r"blip|hiccup|(?:brief|short|temporary|transient|passing|an) (?:\w+ )?outage"
    r"|(?:went away|recovered|cleared(?: up)?|resolved|came back) (?:on its own|(?:by )?itself)"
    r"|(?:retried|tried again) (?:\w+ ){0,3}later|was (?:just )?(?:transient|temporary)"
)
_WARNING = _words(
    r"^(?:but |please |and )?(?:do not|don't|never|avoid|beware|be careful|careful|watch out"
    r"|take care|warning|caution|be aware|make sure (?:not|you don't))"
)
_RISK = _words(r"(?:must|should)(?: not|n't| never)|irreversible|(?:can't|cannot) be undone")
_CONDITION = _words(
    r"^(?:(?:this|it|that)(?: \w+)? )?(?:only (?:applies|works|happens|if|when|on|for|needed)"
    r"|(?:applies|works|happens) only|applies (?:to|when|if)|requires|assum(?:es|ing)|needs(?! to))"
    r"|^you(?:'ll| will)? (?:need(?! to)|must (?:have|be))|^before you (?:start|begin)"
    r"|(?:is|are) required"
)
_CHECK = _words(
    r"^(?:to )?(?:verify|verified|validate|confirm(?:ed)? (?:that|with|by|it|via)|confirm,"
    r"|(?:check|test) (?:that|it)|confirm(?:ed)? (?:\S+ ){1,5}(?:is|are|\w+s)(?= ))"
)
_RESULT = _words(
    r"should (?:now|then|see|return|show|print|report|be|say|get|pass|succeed)|you(?:'ll| will) see"
    r"|(?:works|working|passes|passed|succeeds|succeeded|green|healthy) (?:now|again)|is gone"
    r"|now (?:works|passes|returns|succeeds|shows)|it worked (?:when|if)|went (?:green|through)"
    r"|^(?:after (?:that|this)|afterwards),? (?:\S+ ){1,4}(?:succeeded|passed|worked|works)"
    r"|^(?:that|this|it) (?:fixed|solved|worked|resolved|did the trick)"
)


def went_wrong(text: str) -> bool:
    """A failed attempt or a brief outage, as against an order that speaks of one."""
    if (IF.match(text) and not text.lower().startswith("after")) or WORKED.match(text):
        return False
    if useless := USELESS.search(text):
        before = text[: useless.start()]
        supposed = re.search(r"(?i)\b(?:if|when|unless|until|that there)\b", before)
        told = re.search(r"[-–—,:(>] ?(?:but |it |that |which ){0,2}$", before[-20:])
        if not supposed and (told or not is_order(text)):
            return True
    if TRIED.match(text):
        return not WORKED.search(text)
    if is_order(text):
        return False
    healed = _SELF_HEALED.search(text)
    return bool(healed or (_OUTAGE.search(text) and _TRANSIENT.search(text)))


def warns(text: str) -> bool:
    return bool(_WARNING.match(text)) and not re.match(r"(?i)(?:don.?t|do not) forget", text)


def aside(text: str, *, after_steps: bool) -> Role | None:
    """The section of a sentence that is about the steps, without being one."""
    if went_wrong(text) or warns(text):
        return Role.CAUTION
    if _CONDITION.search(text) and (not is_action(text) or text.lower().startswith("you")):
        return Role.CONDITION
    if re.match(r"(?i)(?:make sure|ensure)\b", text) and not after_steps:
        return Role.CONDITION
    if after_steps and (_CHECK.match(bare(text)) or (_RESULT.search(text) and not is_action(text))):
        return Role.VERIFICATION
    return Role.CAUTION if _RISK.search(text) and not is_action(text) else None
