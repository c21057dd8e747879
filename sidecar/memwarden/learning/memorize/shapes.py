"""Judges by its shape whether a clause will hold in later sessions.

A clause lasts if its subject is the user or something of theirs, and it tells of a state, a habit
or a life event; or if it is a standing order. So most lists here are of what does not last, and an
unknown trade, illness or hobby needs no entry.
"""

from enum import Enum, auto

from memwarden.learning.memorize.english import (
    QUESTION,
    TROUBLE,
    rule,
)


class ClauseKind(Enum):
    FACT = auto()
    PREFERENCE = auto()
    FACT_ABOUT_PRONOUN = auto()
    """Lasting, but clear only together with the words that say who is meant."""
    REQUEST = auto()
    PASSING = auto()
    OTHER = auto()


_COUPLE = rule(
    r"(?:(?:my (?:\w+ ){1,2}|\w+ )and I|me and (?:my|the) \w+|(?:both|neither|all|none) of us)\b"
)

_ADVERB = (
    r"(?:(?:(?!(?:fami|supp|app|re|f|ita|ju)ly\b)\w+ly|also|always|never|now|still|all|both|just"
    r"|often|already|much|even|sometimes|kinda|no longer|do not|does not|do(?= (?:have|like)\b)) )"
    r"{0,3}+"
)
_NUMBER = r"(?:\d+|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w{3,}ty)"
_DAY = r"(?:mon|tues|wednes|thurs|fri|satur|sun)day"
PERSON = (
    r"(?:wife|husband|hubby|partner|spouse|(?:girl|boy)friend|fianc\w+|(?:grand|step)?(?:son"
    r"|daughter|kid|child|children|mother|father|parent|ma|pa|mum|mom|dad)|baby|toddler|twin"
    r"|teen(?:ager)?|youngest|[eo]ldest|brother|sister|aunt|uncle|missus|other half|ex|niece|nephew"
    r"|cousin|in-law|family|(?:room|flat|house)mate|dog|cat|puppy|kitten|boss|manager"
    r"|\w+[\s-]year[\s-]old)s?"
)
# People say these without "my" or "our".
_OF_THE_USER = (
    rf"(?:the )?(?:{PERSON}|team|company|clients|customers|firm|employer|doc(?:tor)?|wedding|lease"
    r"|office|house|flat|apartment|landlord|thesis|rent|mortgage|commute|stack|backend|frontend"
    r"|codebase|monorepo|prod(?:uction)?|staging)"
)

_NOW_ONLY = rule(
    r"\b(?:today|tonight|tomorrow|tmrw?|yesterday|right now|rn|atm|for now|at the moment|just now"
    r"|for once|lately|(?:this|(?<!for )next|last) (?:time|once|one|morning|afternoon|evening|night"
    rf"|week|weekend|sprint|{_DAY})|this month|for (?:the|a(?: few| couple of)?) (?:day|night|week"
    r"|weekend|moment)s?|(?:for|in|on) this (?:task|chat|session|conversation|case|answer|reply"
    r"|question|trip)|temporarily|(?:minutes?|hours?|days?) ago|later|earlier|again"
    rf"|in (?:an?|\d+|ten|five) (?:min\w*|hours?|bit|sec\w*)|(?:until|till?|since) (?:{_DAY}|noon"
    r"|lunch)|all morning|so far)\b"
)
_UNSURE = rule(
    r"\b(?:maybe|perhaps|might|probably|wish|wonder\w*|not sure|I (?:think|guess|hope|bet)|someday"
    r"|would(?! (?:\w+ )?(?:prefer|rather|like|appreciate))|could(?= \w))\b"
)
_HABIT = rule(
    r"\b(?:always|never|usually|normally|typically|easily|most (?:days|nights|mornings|weeks)"
    r"|(?:per|\d+ a) (?:week|month|year)|(?<=/)(?:month|year)|daily|quarterly|weekly|monthly"
    r"|nightly|for a living|(?:every|each) (?:other |\w+ )?(?:day|night|morning|evening|week"
    rf"|weekend|month|quarter|term|year|spring|summer|autumn|fall|winter|{_DAY})s?|{_DAY}s"
    r"|week(?:end|day)s|(?:times|once|twice|days|hours) a (?:day|week|month|year))\b"
)
_LONG_TIME = rule(
    rf"\b(?:(?:{_NUMBER}|an?|many|few|for) (?:years?|yrs|decades?|months)|(?:since|in) (?:19"
    r"|20)\d\d|(?:all my|my whole) life|since (?:birth|childhood|college|I was))\b"
)

# Standing orders and tastes.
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
    r"|again|gonna|\w+[^e]ed\b|\w+[^su]s\b|\w{3,}ing\b)\w|(?:(?:can|could) you )?(?:please "
    r"|just )?(?:(?:keep|make) (?:all )?(?:your |the )?(?:answers|replies|responses|explanations"
    r"|questions)|(?:stop|quit) (?!(?:any|every)thing)\w+ing|no need to (?:apolog|expl)\w+"
    r"|do not (?:use (?:\S+ ){1,3}in|(?:open|start|end) with|bother|suggest|recommend|apologi[sz]e"
    r"|call me|sugar-?coat|lecture|assume|remind)|(?:you can )?call me(?! (?:at|on|back|when|if"
    r"|an?)\b)|(?:address|refer to) me as|be (?:blunt|direct|brief|concise) with me)\b"
)
_ONLY_A_PRONOUN_FOLLOWS = rule(r"(?:\S+ ){1,3}(?:it|that|this|them)$")
# An order about how to answer stands unless it says otherwise.
_MANNER = rule(
    r"\b(?:emojis?|bullets?|bullet points|jargon|metric|imperial|celsius|fahrenheit|km|grams"
    r"|kilomet\w+|spellings?|(?:em[\s-])?dashes|disclaimers?|preambles?|small talk|pep talks?|fluff"
    r"|exclamation \w+|oxford commas?|24[\s-]?h(?:our)?|(?:plain|british|american|uk|us) english"
    r"|they/them|she/her|he/him|(?:short|shorter|brief|concise|detailed) (?:answers|replies"
    r"|responses)|pronouns)\b"
)
_ASKS_MANNER = rule(
    r"(?:(?:can|could) you )?(?:please |just |only )?(?:use|no|do not|skip|drop|avoid|give me|stick"
    r"|cut|lose|enough|less|fewer|answer|reply|write in)\b|.*\b(?:please|only|for me)$"
)
_PREFERS = rule(
    rf"(?:I|we)(?: would)? {_ADVERB}(?:prefer|favou?r|rather|go by)\b|(?:I|we) {_ADVERB}(?:like"
    r"|love|hate|dislike|detest|enjoy|avoid|adore|can not stand)\b|(?:I|we) (?:always|never|only"
    r"|usually|generally) (?:want|need)\b|I (?:do not want|(?:want|like) (?:my|all"
    r"|your)) (?:\S+ ){0,2}?(?:answers|replies|responses)\b|(?:my|our) (?:prefer\w+"
    r"|favou?rite) .*\b(?:is|are)\b|.{3,60} works? (?:\w+ )?(?:better|best) for (?:me|us)\b"
    r"|(?:prefer|not a fan of) \w"
)
_PICKS = rule(r"I (?:really |do )?(?:like|love|prefer) the \w+(?: of|$)")  # one of those on offer
_REQUEST = rule(
    r"(?:please|just )?(?:please|show|give|tell|make|try|run|do|go|let|skip|cancel|stop|help|write"
    r"|find|list|explain|put|add|send|check|fix|need|want|looking|suggest|recommend|draft|plan|keep"
    r"|use|get|look|book|remind|leave|restart)\b"
    r"|(?:I|we) (?:just |really |also |still )?(?:need|want|wanna|would (?:like|love)|am (?:looking"
    r"|trying|after)|are (?:looking|trying))\b"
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

# What follows a subject.
_MOOD = (
    r"(?:down|slow|stuck|late|early|empty|full(?![\s-]time)|wrong|right(?!-)|red(?!-)|busy|fine|ok"
    r"|okay|alright|ready|done|good(?! at)|great|dead|offline|online|gone|weird|off|out|back|up"
    r"|over|sick|ill|unwell|sorry|sure|glad|happy|sad|angry|mad|upset|afraid(?! of)|curious|hungry"
    r"|cold|hot|thirsty|sleepy|drunk|hungover|nervous|anxious|lost|broke|free|here|there|home(?!\w)"
    r"|away|close|behind|about to|almost|nearly|serious|aware|unsure|certain|positive|clueless"
    r"|desperate|grateful|thankful|keen|open|awake|asleep|sore|furious|livid|able|unable|gonna"
    r"|supposed|due|fed up|bad(?! at)|low|high|dry|wet|loud|quiet|black|blank|nice|cute|perfect"
    r"|awful|terrible(?! (?:at|with))|useless|decent|cool|crazy|insane|stupid|dumb|lucky|confident"
    r"|proud|jealous|lazy|set|all|so|too|very|pretty|quite|the \w{3,}est person|a (?:bit|little|tad"
    r"|lot)|kind of|sort of|super|such|like|as|an? (?:\w+ )?(?:idiot|mess|wreck|disaster|nightmare"
    r"|joke|pain|fool|genius|moron|zombie|fraud|worry|star|lifesaver)|the (?:worst|best|one|same)"
    r"|no|halfway|finished|shot|toast|worse|better|torn|beat|swollen|numb|stiff|itchy|dizzy|overdue"
    r"|unhappy|ready|game|under the|a robot|in(?=$)|that|this|it|what)"
)
_STATUS = (
    r"(?:allergic|vegan|vegetarian|pesc[ae]tarian|diabetic|dyslexic|autistic|asthmatic|epileptic"
    r"|co?eliac|deaf|blind|colou?r[\s-]?blind|pregnant|sober|retired|married|divorced|widowed"
    r"|separated|engaged|disabled|unemployed|hard of hearing|\w+[\s-](?:intolerant|handed|employed"
    r"|impaired)|(?:gluten|dairy)[\s-]free|fluent|based|born|raised|located|(?:\w+ )?registered"
    r"|licen[cs]ed|certified|qualified|enrolled|adopted|named|spel(?:led|t)|called"
    r"|immunocompromised|insured|(?:hosted|written|built|stored|managed|deployed|paid|billed) (?:in"
    r"|on|with|by|\w+ly)|(?:terrified|scared) of|obsessed with|interested in \w+ing|new to"
    r"|sensitive to|prone to|originally from)"
)
_LONG_ACTIVITY = (
    r"(?:studying|learning|majoring|training (?:for|to|as)|living|renting|raising|expecting|saving"
    r"|paying off|recovering from|caring for|looking after|breastfeeding|homeschooling|teaching"
    r"|working (?:as|at|for|(?:with|in) (?-i:[A-Z])\w+|toward\w*|(?:full|part)[\s-]time|remotely"
    r"|nights|on (?:an?|my) (?:\w+ )?(?:novel|book|thesis|phd|degree|dissertation|startup|game))"
    r"|using (?!my|the|his|her|it\b|th)\w+|retiring|turning \d+|(?:moving|relocating"
    r"|emigrating) to (?-i:[A-Z])\w+|getting married|running (?:on|(?-i:[A-Z])\w+)"
    r"|taking (?!an?\b|the\b|forever|ages|too\b|so\b)\w+|(?:doing|writing|pursuing|getting"
    r"|finishing) (?:an?|my) (?:\w+ )?(?:phd|master'?s|degree|mba|residency|apprenticeship|novel"
    r"|book|thesis))"
)
_WHEREABOUTS = rule(
    r"(?:at (?!.*(?:uni|college))|near |outside|(?:in|on) (?:bed|line|hold|it\b"
    r"|my (?:way|phone|\w+(?:st|nd|rd|th) (?!year))|mobile|leave|holiday|vacation|lunch|break|pain"
    r"|trouble|traffic|transit|town|tears|step|page|level|(?:an?|the|my) (?:\w+ ){0,2}(?:hurry|rush"
    r"|meeting|call|train|bus|plane|car|way|road|middle|mood|queue|store|shop|airport|office"
    r"|kitchen|couch|sofa|fence|move|go|roll|break|deadline|hotel|cafe|room|lobby|pickle|bind|page"
    r"|screen|taxi|uber|oven|fridge|shower|bath|wash|garage|post|mail)\b))|in .* for (?:an?|the"
    r"|work)\b"
)
_IS = rule(rf"(?:am|is|are) (?:not )?{_ADVERB}(?:not )?(.+)")
_IS_MOOD = rule(
    rf"{_MOOD}(?![\w-])|(?!(?:some|any|every|no)thing|staging)(?-i:[a-z-]+(?:ing|[^e]ed))\b"
)
_ENDS_IN_MOOD = rule(r".*\b(?:than\b|(?:asleep|awake|away|late|behind|done|dead|over|ready|out)$)")
# "Very risk averse" is a trait, and "very grumpy" is a mood.
_IS_TRAIT = rule(rf"(?:very|pretty|quite) (?!{_MOOD}\b|\w+(?:y|ed|ing)\b)\w")
_IS_ARRANGED = rule(
    r"(?:fixed|stuck|hosted|kept|held|stored|insured|covered|signed up|set) (?:at|on|in|by|to)\b"
)
_IS_STATUS = rule(
    rf"(?:(?:very|super|quite|pretty|so|a bit|{_NUMBER} \w+) )?(?:{_STATUS}|{_LONG_ACTIVITY})\b"
)
_ONE_OCCASION = rule(rf"(?:am|is|are|have|has) .*\b(?:(?:on|by) {_DAY}|at \d\d?(?:\s?[ap]m|$))\b")
_HAS = rule(r"(?:ha(?:ve|s)(?: got)?|got) (?!been\b)(.+)")
_GOT = rule(rf"(?:have got|have|got) ((?:an?|{_NUMBER}) (?!\S+$).+)")
_HAS_FOR_NOW = rule(
    r"(?:to|no (?:idea|clue|time)|not|never|just|already|half|some|enough|nothing|everything|time"
    r"|plans|done|seen|read|had|made|gone|lost|left|sent|put|run|set|written|taken|found|got|heard"
    r"|been|forgotten|spent|the|it|you|\w+[^e]ed|leftover)\b|(?:\S+ ){0,3}(?:questions?|idea"
    r"|issues?|meetings?|call|interview|exam|test|quiz|appointment|deadline|headache|cold|flu|fever"
    r"|cough|hangover|feeling|minutes?|mins|hours?|left|list|file|csv|spreadsheet|function|string"
    r"|array|table|column|request|favou?r|guests|date|flight|party|presentation|typo|doubt|rash"
    r"|sore|e-?mail|message|letter|bill|charge|ticket|due|coming|draft|reservation|booking|items"
    r"|temperature|wedding|eggs|chicken|rice|fridge|warning|notification|dataframe|script|query"
    r"|spots|patches|internet|signal|bars|power|sound|connection|access|wi-?fi|apples)\b"
)
_LIFE_EVENT = rule(
    rf"{_ADVERB}(?:(?:have|has|was|were|got|have been|has been) )?{_ADVERB}(?:(?:moved|relocated"
    r"|emigrated|immigrated) (?:to|from|here|into|back|house|in\b)"
    r"|(?:switched|migrated) (?:over )?(?:to|from)|migrated \w+|retired|graduated|married|engaged"
    r"|divorced|diagnosed|promoted|laid off|born|grew up|raised in|adopted|became|founded"
    r"|passed away|(?:moved|switched|ported) (?:the|our|my|everything) (?:\w+ )?to (?-i:[A-Z])"
    r"|gave (?:birth|up \w+)|enrolled|quit \w+ing|(?:quit|lost|left) my (?:job|wife|husband)"
    rf"|learn(?:ed|t) to|turn(?:ed|s)? {_NUMBER}|went (?:vegan|vegetarian|freelance|remote)"
    r"|prescribed|stopped (?:eating|drinking|smoking)|joined (?:(?-i:[A-Z])|(?:\S+ ){1,3}(?:team"
    r"|company))|(?:started|began|got|took|accepted|landed) (?:\S+ ){0,3}?(?:job|role|position"
    r"|business|school|college|uni\w*|phd|kindergarten|career|working)\b|started (?:at|as) (?!\d)"
    r"|(?:bought|got|had|welcomed|closed on) (?:an?|our|my) (?:\w+ ){0,2}(?:house|flat|condo|home"
    r"|apartment|car|puppy|dog|kitten|cat|baby|stroke|heart attack|transplant|replacement)\b"
    r"|had (?:\S+ ){0,3}(?:surgery|replaced|removed|rebuilt)|studied|majored|served in)"
)
_HAS_BEEN = rule(r"(?:have |has )?been (.+)")
# Verbs of talk, thought and the moment; auxiliaries; and past forms that don't end in "ed".
_NO_HABIT = rule(
    r"(?:(?:think|guess|mean|know|see|hope|need|want|wanna|gotta|feel|wonder|understand|appreciate"
    r"|agree|disagree|suppose|believe|assume|bet|swear|promise"
    r"|get(?!s? (?:paid|migraines|\w+\s?sick))|remember|forget|recall|hear|notice|reali[sz]e|reckon"
    r"|doubt|suspect|expect|say|tell|ask|try|seem|look(?!s? after)|sound|care(?! for)|mind|miss"
    r"|apologi[sz]e|thank|owe you|admit|give up|take (?:it|that|back)|like|love|hate"
    r"|plan(?! to retire)|intend|hurt|click|press|type(?! on)|open|receive|find|figure|accept"
    r"|confirm|insist|leave|arrive|land|come(?! from)|go(?! (?:to|by|\w+ing))|stand|quit"
    r"|keep \w+ing|run (?:into|the (?:script|tests?|command|code))|use to|blame|deserve|follow$"
    r"|refuse|choose|pick|cry|scream)s?|am|is|are|was|were|be|been|has|have|had|did|will|would"
    r"|shall|should|can|could|may|must|not|and|or|to|in|on|at|of|for|with|the|an?|as|this|his|its"
    r"|\w+[^e]ed|\w{3,}ing|went|got|saw|said|told|made|took|gave|came|ran|ate|drank|slept|woke|left"
    r"|lost|found|thought|bought|brought|sent|spent|paid|put|set|read(?! (?:on|mostly|a lot))|wrote"
    r"|forgot|knew|meant|felt|kept|broke|fell|hit|cut|met|heard|won|built|drove|flew|threw|spoke"
    r"|began|chose|sat|sold|caught|let|hung|held|wore|burnt|shut|spilt|agreed|understood|tore|bit"
    r"|blew|stood|became|grew|taught|swam|rode|redid|reset|reran|undid)\b"
)
_OTHER_TENSE = rule(r"(?:\w+ed|was|were|had|did|will|thought|knew|said)\b")
_CAN_NOT = rule(
    r"can(?: not| only) (?:eat|drink|have|drive|swim|cook|digest|tolerate|lift|walk|stand|take|do"
    r"|use|work|read|speak|climb|swallow|afford|(?:see|hear) (?:very )?well)\b(?! (?:it"
    r"|th(?:is|at|e)|any\s?more)\b)|(?:will not|refuses? to) (?:eat|use|buy|fly|drive|touch"
    r"|wear)\b(?! (?:it|th(?:is|at|e))\b)"
)
_VERB_AND_MORE = rule(r"[a-z]+(?:-[a-z]+)? \S|(?:drive|drink|smoke|cook|swim|rent|freelance)s?$")
# "I pass the key" tells what happens in the task at hand, and "I do the books" tells of a role.
_NARRATES = rule(
    r"(?!(?:do|run|manage|lead|teach|coach|play|own|handle|use|take|head|chair|work)e?s? )\w+ the "
)
_EQUIPMENT = rule(rf"ha(?:s|ve) (?:got )?(?:an?|no|only|about|over|{_NUMBER}\w*)\b")
_LACKS = rule(r"have (?!an?\b|(?:any )?(?:kids|children|pets|\w*\s?insurance|allergies))")
# With a thing as the subject, most other verbs tell of a fault: "my car pulls to the left".
STATIVE = (
    r"(?:(?:use|run|live|work|own|require|start|end|meet|happen|deploy|ship|host|serve|sell|cover"
    r"|pay|allow|ban|follow|support|belong|close|open|renew|expire|cost|include|contain|handle"
    r"|store|manage|lead|target|prefer|speak|eat|hate|love|attend|play|block|face|bill|listen"
    r"|mandate|like|force|track|keep(?!s? \w+ing)|employ|offer|provide|accept|forbid|rent|sleep"
    r"|seat|depend|sit)s?|match(?:es)?|go(?:es)? (?:through|out|by|via)|makes us|does all"
    r"|stands for|means)"
)
_IS_STATIVE = rule(rf"{STATIVE} (?!(?:out|slow\w*|hot|fine|late|into|like|off|up|and)\b)")
_SPEAKER = rule(rf"(?:I|we) ({_ADVERB})(.+)")
_THEIRS = rule(
    rf"((?:(?:all|most|both|one|each|half) (?:of )?)?(?:my|our) (?:\S+ ){{1,5}}?|{_OF_THE_USER} "
    rf"|(?:every|no)(?:one|body) (?:\S+ ){{1,4}}?)"
    rf"{_ADVERB}((?:is|are|has|have|can not|{STATIVE})\b.*)"
)
_SOMEONE = rule(
    rf"(?:(?:my|our) (?:\S+ ){{0,2}}?|the )?{PERSON}(?: (?-i:[A-Z])\w+)?(?: \([^)]*\))? {_ADVERB}"
    r"(.+)"
)
# Without one the noun goes on, as in "my dog food order".
_VERB = rule(rf"(?:\w+s|are|have|can|will|{STATIVE})\b")
_PRONOUN = rule(
    r"(?:s?he|they|who|the (?:young|old|eld|middle|little)\w*(?: one)?"
    rf"|(?:his|her|their) \w+) {_ADVERB}(.+)"
)
_NAMED = rule(
    r"(?!(?:it|that|this|there|here|s?he|they|what|which|who|you)\b)(?:(?:\S+ ){1,3}(?:is"
    r"|are) (?:not )?(?:my|our) (?!\w*(?:guess|point|question|fault|bad|plan))\w"
    r"|(?-i:[A-Z][a-z]+) (?:(?:owns|runs|manages|leads|handles) (?:my|our)\b"
    rf"|is (?:\d\d?$|{_STATUS})|has (?:\w+ ){{0,2}}(?:disease|allergy|syndrome|diabetes|asthma)))"
)
_PASSING_THING = rule(
    r"\b(?:question|problem|issue|guess|point|goal(?= $)|(?<=my )plan|bad|concern|idea|request|code"
    r"|flight|train|order|package|parcel|appointment|interview|meeting|tests?|build|answer|mistake"
    r"|understanding|worry|fear|thought|brain|head|eyes|feet|legs|stomach|throat|battery|hands|exam"
    r"|ticket|booking|reservation|refund|delivery|pr|branch|draft|essay|homework|attempt|function"
    r"|query|script|output|input|screen|coffee|day|week|morning|hotel|deadline|presentation|budget"
    r"|balance|password|apologies|life|heart|mind|results?|file|list|friend|neighbou?r|co-?worker"
    r"|colleague|mate|buddy|character|that|which|when|if|I|we|you)\b"
)
_NO_SUBJECT = rule(
    r"(?:(?:not|also|still|recently|newly|happily|just|originally|type \w+"
    rf"|severely) )*(?:{_STATUS}(?! (?:on|in the|it|you|them|options?|recipes?|ideas?|food"
    r"|please)\b)|(?:live|living|work|working) (?:in|at|as|for|from|nights|alone|remotely|part"
    r"|full)\b|(?:lived|worked) .*\b(?:life|years)|(?:\w+|\d\w+) year (?:of|at|in) \w+"
    r"|can not (?:stand|eat|drink|have) (?!it\b|that\b)\w+|do not (?:eat|drink|drive|own)"
    r"|(?:paying off|studying|training for|saving for) \w+|(?:\w+ )?(?:mum|mom|dad|mother|father"
    rf"|parent) (?:of|to) (?:{_NUMBER}|an?|twins)|(?:(?:have|got) )?(?:{_NUMBER}|no"
    r"|an?(?= \w+$)) (?:\w+ )?(?:kids|children|dogs?|cats?)|\d\d ?(?:[mf]|yo|years old)"
    r"|(?:\w+|\d\w+)[\s-]year (?:\w+ ){0,2}(?:student|resident)|due in (?-i:[A-Z])\w+"
    r"|as someone (?:with|who)|(?:\w+ ){1,2}(?:user|owner) (?:since|for)|(?:bad|dodgy) (?:left "
    r"|right )?(?:knee|back|hip|shoulder)s?|never (?:smoked|learn(?:ed|t))"
    r"|there (?:is|are) \w+ of us|it is just me and|name is \w+|am an? \w+"
    r"|(?:have|got) an? (?:\S+ ){1,3}(?:named|called) \w+)\b|(?:as|being) an? (?!result|rule|test"
    r"|start|joke|list|table|bonus|side|first|last|quick|follow|matter|reminder|treat|gift|thank"
    r"|general|backup|work|next|bit|csv|json|pdf|temp)\w|(?!(?:\S+ )*(?:is|are|am|it|in|out|over|up"
    r"|down|from|not|same|still|right|nothing|problem|issue|question|help|stop|\w+[^e]ing|\w+ed"
    r"|\w+y) here)(?:[\w-]+ ){1,4}here$"
)
_ROUTINE = rule(rf"(?!(?:it|that|this|you|there)\b)(?:\S+ ){{1,5}}(?:is|are|{STATIVE})\b")
# The user can stand in a clause without being its subject.
_INSIDE = rule(
    r"(?:\b(?:the|an?) (?:\S+ ){1,4}(?:that |which |where )?(?:I|we) (?:run|own|manage|teach|lead"
    r"|coach|maintain|work (?:at|for|in)|live in)\b)|\b(?:has|put|started) me on (?!hold|the\b)\w"
    r"|\b(?:is|are|works?) (?:always |usually )(?:\w+ ){1,2}for (?:me|us)\b"
    r"|^(?!it|th)\w+ (?:is|are) an? (?:trigger|no-go|must|deal-?breaker) for (?:me|us)\b"
    r"|\b(?:gives?|makes?) me (?:\w+ )?(?:migraines|hives|sick|ill)|\btastes? like \w+ to me"
)
_EMBEDDED = rule(r"\b(?:I|we) (?!\w+ed\b)\w+ ")
_COMPLAINS = rule(r"\b(?:always|never)\b")  # "the build is always red"
_OURS = rule(r"\b(?:our|at work)\b")
_SETTING = rule(
    r"(?:(?:at|in|for|on|with|since|these|nowadays|most|every|now|real life)\b[^,]{0,50}?"
    r"|(?:it )?(?:does not help|helps|turns out|(?:the )?(?:trouble|catch) is)(?: that)?)"
    r" (?=(?:I|we) |(?:my|our) (?!.*\b(?:I|we) ))"
)
_MOMENT = rule(
    rf"(?:I|we|my|our|it|that|this|you|they|s?he|there)\b|{_MOOD}$|\w+ing\b"
    r"|(?:pretty|so|very|really|super|kinda|a bit|still) \w+$"
)


def is_for_now(plain: str) -> bool:
    return bool(_NOW_ONLY.search(plain))


def is_unsure(plain: str) -> bool:
    return bool(_UNSURE.search(plain))


def kind_of(plain: str) -> ClauseKind:
    """Of a clause that is spelled out. The first test that fits decides."""
    if plain.lower() == "always":
        return ClauseKind.PREFERENCE
    if " " not in plain and not _IS_STATUS.match(plain):
        return ClauseKind.OTHER
    subject_first = plain[setting.end() :] if (setting := _SETTING.match(plain)) else plain
    if couple := _COUPLE.match(subject_first):
        subject_first = "we" + subject_first[couple.end() :]
    if _is_standing_order(plain) and not is_for_now(plain.removesuffix(" again")):
        return ClauseKind.PREFERENCE
    if QUESTION.match(plain):
        return ClauseKind.REQUEST
    if is_unsure(plain):
        return ClauseKind.PASSING
    if _tells_of_a_life_event(subject_first):
        return ClauseKind.OTHER if DEPENDENT.search(subject_first) else ClauseKind.FACT
    if is_for_now(plain):
        return ClauseKind.PASSING
    if _PREFERS.match(subject_first):
        picks = _PICKS.match(subject_first) and not _MANNER.search(plain)
        is_dependent = picks or DEPENDENT.search(subject_first)
        return ClauseKind.OTHER if is_dependent else ClauseKind.PREFERENCE
    if TROUBLE.search(plain) and not _LONG_TIME.search(plain):
        return ClauseKind.PASSING
    if (pronoun := _PRONOUN.match(plain)) and _lasts(pronoun[1]):
        return ClauseKind.FACT_ABOUT_PRONOUN
    if _is_fact(subject_first):
        stands_alone = _INSIDE.search(plain) or not DEPENDENT.search(subject_first)
        return ClauseKind.FACT if stands_alone else ClauseKind.OTHER
    if _REQUEST.match(plain):
        return ClauseKind.REQUEST
    return ClauseKind.PASSING if _MOMENT.match(plain) else ClauseKind.OTHER


def _is_standing_order(plain: str) -> bool:
    if _ORDERS.match(plain):
        return not _ONLY_A_PRONOUN_FOLLOWS.match(plain)
    if QUESTION.match(plain) and not plain.lower().startswith(("can you", "could you")):
        return False
    if for_good := FOR_GOOD.search(plain):
        is_order = for_good[0].lower().startswith(("from", "going")) or not TROUBLE.search(plain)
        return is_order and not _SPEAKER.match(plain)
    return bool(_MANNER.search(plain) and _ASKS_MANNER.match(plain)) and not DEPENDENT.search(plain)


def _tells_of_a_life_event(plain: str) -> bool:
    if speaker := _SPEAKER.match(plain):
        return bool(_LIFE_EVENT.match(speaker[2]))
    if someone := _SOMEONE.match(plain):
        return bool(_LIFE_EVENT.match(someone[1])) or someone[1].startswith("died")
    return bool(_LIFE_EVENT.match(plain)) and len(plain.split()) > 2


def _is_fact(plain: str) -> bool:
    if speaker := _SPEAKER.match(plain):
        adverbs, predicate = speaker.groups()
        if "do not" in adverbs and _LACKS.match(predicate):  # "I don't have ricotta"
            return False
        if "do not" in adverbs and " " not in predicate:  # "I don't hike"
            return not _NO_HABIT.match(predicate)
        return _lasts(predicate, habitual=bool(_HABIT.search(adverbs)))
    if (someone := _SOMEONE.match(plain)) and _VERB.match(someone[1]) and _lasts(someone[1]):
        return True
    if theirs := _THEIRS.match(plain):
        subject, rest = theirs.groups()
        is_routine = bool(_HABIT.search(rest)) or rest.startswith(("is called", "is named"))
        if _HAS.match(rest) and not _EQUIPMENT.match(rest):  # "my basil has holes"
            return False
        is_state = _IS_STATIVE.match(rest) or _lasts(rest)
        return bool(is_state) and (is_routine or not _PASSING_THING.search(subject))
    if plain.lower().startswith(("my ", "our ")) and _HABIT.search(plain):
        return True
    return _is_fact_without_subject(plain)


def _is_fact_without_subject(plain: str) -> bool:
    """The user is left out, as in "Been a nurse for years", or stands later in the clause."""
    if _HAS_BEEN.match(plain) and _lasts(plain):
        return True
    if _NO_SUBJECT.match(plain) or _NAMED.match(plain) or _INSIDE.search(plain):
        return True
    if (owned := _GOT.match(plain)) and not _HAS_FOR_NOW.match(owned[1]):
        return not _IS_MOOD.match(owned[1])
    if _REQUEST.match(plain):
        return False
    if (embedded := _EMBEDDED.search(plain)) and _HABIT.search(plain, embedded.end()):
        return True
    routine = _ROUTINE.match(plain)
    if not routine or _COMPLAINS.search(plain):
        return False
    is_ours = _OURS.search(plain, routine.end()) and not _PASSING_THING.search(routine[0])
    return bool(_HABIT.search(plain, routine.end()) or (is_ours and _IS_STATIVE.search(plain)))


def _lasts(predicate: str, *, habitual: bool = False) -> bool:
    """Whether what follows a subject is a state, a habit or a life event."""
    if _LIFE_EVENT.match(predicate) or _CAN_NOT.match(predicate):
        return True
    if been := _HAS_BEEN.match(predicate):
        is_role = been[1].startswith(("a ", "an ")) and not _IS_MOOD.match(been[1])
        is_status = _IS_STATUS.match(been[1]) and not been[1].startswith("using")
        return bool(is_role or is_status or _LONG_TIME.search(predicate))
    if _ONE_OCCASION.match(predicate) and not _HABIT.search(predicate):
        return False
    if state := _IS.match(predicate):
        if _IS_STATUS.match(state[1]) or _IS_ARRANGED.match(state[1]) or _HABIT.search(predicate):
            return True
        if predicate.startswith("am") and _IS_TRAIT.match(state[1]):
            return True
        return not any(each.match(state[1]) for each in (_IS_MOOD, _ENDS_IN_MOOD, _WHEREABOUTS))
    if _LONG_TIME.search(predicate) and not predicate.startswith(("will", "need", "want")):
        return True
    if (owned := _HAS.match(predicate)) and not predicate.startswith("got"):
        return bool(_HABIT.search(predicate)) or not _HAS_FOR_NOW.match(owned[1])
    if _NO_HABIT.match(predicate):
        return not _OTHER_TENSE.match(predicate) and (habitual or bool(_HABIT.search(predicate)))
    return habitual or bool(_VERB_AND_MORE.match(predicate) and not _NARRATES.match(predicate))
