"""The headings and words that are known to say what a list is. Any other leaves a doubt."""

import re


def _names(listed: str) -> frozenset[str]:
    return frozenset(map(str.strip, listed.split("|")))


FIX = _names(
    """fix|fixes|solution|resolution|workaround|remedy|remediation|mitigation|recovery|answer
    |step|procedure|instruction|fix step|resolution step|recovery step|remediation step
    |steps to fix|steps to resolve|to fix|to fix it|to fix this|to resolve|how to fix|how to fix it
    |how i fixed it|how we fixed it|fixed by|fixed it by|what fixed it|what worked|what to do
    |what actually worked|what finally worked|here's the fix|do this|do this instead
    |method|what helped|steps taken|что помогло|对策|対処手順
    |lösung|behebung|abhilfe|schritte|vorgehen|solución|pasos|procedimiento|correctif|résolution
    |étapes|procédure|solução|correção|passos|soluzione|passaggi|oplossing|stappen|lösning|løsning
    |rozwiązanie|kroki|řešení|çözüm|adımlar|решение|шаги|рішення|解决|解决方法|解决方案|解决办法
    |解决步骤|步骤|解決策|解決方法|対処|対処法|対処方法|手順|해결|해결 방법"""
)
TITLE = _names(
    """title|subject|summary|scenario|runbook|problem|issue|symptom|error|bug|incident|ticket|goal
    |task|question|q|what happened|problema|problème|probleem|fehler|erreur|síntoma|sorun|проблема
    |问题|問題|症状|현상|문제"""
)
CAUSE = frozenset(
    {"cause", "root cause", "why", "context", "background", "ursache", "causa", "причина", "原因"}
)
# What follows a fix, or stands beside it, without being part of it.
ASIDE = _names(
    """verify|verification|validation|to verify|result|expected result|note|warning|caution|caveat
    |rollback|roll back|to roll back|undo|to undo|follow-up|follow up|todo|prevention|see also
    |reference|link|impact|affected|status|tried|alternative|condition|fact|also known as"""
)


def _words(pattern: str, unspaced: str = "(?!)") -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})\b|{unspaced}".replace("'", "['’]?"), re.IGNORECASE)


FORBIDS = _words(
    r"do not(?! forget)|don't(?! forget)|don'ts|never|avoid|(?:must|should)(?: not|n't)|not to"
    r"|no need|nie(?:mals)?|keinesfalls|auf keinen fall|nunca|jamais|[eé]vit\w+|nooit|nigdy|asla"
    r"|никогда|нельзя",
    "不要|禁止|切勿|不能|しないで|いけない|금지|❌|🚫|⛔",
)
FAILED = _words(
    r"tried|attempted|attempts|(?:did|does)(?:n't| not) (?:\w+ )?(?:help|work|fix)\w*"
    r"|no (?:luck|effect|change|difference)|(?:did|changed) nothing|made (?:it|things) worse"
    r"|without (?:luck|success)|dead ends?|(?:first|second|last) attempt"
)
# They deny a verb in these languages, but whether as an order or a report can't be told.
NEGATES = _words(
    r"nicht|kein\w*|ne|pas de|n'\w+ pas|não|niet|inte|ikke|non \w+re|не|^no|sakın|\w+m[ae]y[ıi]n",
    "ない|不|하지 마",
)
# With one of these, a sentence may be about the list that follows it.
LEADS_IN = _words(
    r"these|those|following|below|here|list\w*|repro\w*|symptoms?|signs?|options?|either|ideas?"
    r"|suggest\w+|roll ?back|revert|undo|affected|causes|reasons|ways|things|timeline|to-?do"
    r"|mistakes|pitfalls|gotchas|already|versucht|intent\w+|essay[eé]\w*"
)
GOES_ON = _words(
    r"^(?:and |but )?(?:then|next|finally|lastly|after (?:that|this)|afterwards|or|once"
    r"|(?:on|for) each)"
)
TAKES_BACK = _words(
    r"^(?:but |sadly,? |unfortunately,? )?(?:none of|neither|nothing|no luck|still|edit|update"
    r"|(?:that|this|it|these|they) (?:all )?(?:did(?:n't| not)|failed|made))"
)
IT_WORKED = _words(r"^(?:and )?(?:that|this|it) (?:\w+ )?(?:fix|solve|resolve|work)\w*")
REPORTS = _words(r"^(?:\S+ ){1,2}(?:was|were)|(?<!that )(?<!it )failed(?=\W*$)|same \w+$")
IN_VAIN = _words(r"no|not|nope|nothing|same|still|useless|worse")
UNDOES = _words(r"^(?:to|if .{1,200}|in case .{1,200}) (?:undo|roll ?back|revert|restore)")
REPRODUCES = _words(r"^(?:actual|observed)(?: \w+)?(?=\W*:|$)")
ABOUT_THE_STEPS = _words(r"steps? \d+|(?:the|these|those) (?:above|steps)")
WARNS = _words(r"careful\w*|beware|danger\w*", "⚠|❗|❌|🚫|⛔|✗")
ALTERNATIVE = _words(r"^(?:or|either|option \w+|alternatively|otherwise|instead)")
ENGLISH = _words(r"the|and|with|after|from|it|this|that|not|our|you|when|because|every|since")
MAY_BE_ENGLISH = _words(rf"{ENGLISH.pattern}|of|to|is|are|was|has|on|for|we|my")

# Enough to tell a fix from a plain statement, where the text has no steps.
TROUBLE = _words(
    r"fail\w*|\w*errors?|\w*exception|crash\w*|broken?|breaks?|hangs?|hung|stuck|stall\w*|slow"
    r"|tim(?:es?|ed|ing) ?outs?|denied|refus\w+|reject\w+|expired|invalid|missing|unable|cannot"
    r"|(?:ca|wo|does|did|is|are|was|were|could)n't|(?:does|will|could) not|not \w+ing|wrong|oom\w*"
    r"|problems?|issues?|bug|down|full|out of|leak\w*|offline|flaky|stale|locked|keeps \w+ing"
    r"|[45]\d\ds?|stopped|blank|lag"
)
DOING = _words(r"then|steps?|how to|restart\w*|reboot\w*|reset|run|ran")
CURED = _words(
    r"fix(?:e[ds])?|(?:re)?solved|solution|workaround|worked|did the trick|sorted it"
    r"|^(?:if|when(?:ever)?|to) (?!(?:i|we)\b|\w+ing\b).{1,300}(?:[,:]| you) \w+"
)


def name_of(line: str) -> str:
    """A heading or a label as the sets above spell it."""
    name = re.sub(r"^[\W\d_]+|[\s*_#:：?.!]+$", "", line[:80]).casefold().replace("’", "'")
    name = name.removeprefix("the ")
    return name[:-1] if name.endswith("s") and name[:-1] in KNOWN else name


KNOWN = FIX | TITLE | CAUSE | ASIDE
