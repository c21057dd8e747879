"""Secrets, known by their name, their place (a URL, a header or a command) or their form."""

import re
from collections.abc import Iterator

from memwarden.pii.passage import MASK, UNSPACED, Passage, Rule, Span, vocabulary, words
from memwarden.pii.patterns import Pattern

_QUOTED = re.compile(
    r"""[bru]?(?:(\\{1,3}["'])(?P<nested>(?:(?!\1).){1,4096}+)\1"""
    r"""|(["'`])(?P<plain>(?:\\.|\3\3|(?!\3).){1,4096}+)\3|[“‘](?P<curly>[^“”‘’\n]{1,256}+)[”’])"""
)
_BARE = re.compile(
    rf"""["']?((?:(?!\\[nrt"]|[&;,][\w .-]{{1,32}}=|["'`](?![A-Za-z0-9])|</)"""
    rf"[^\s{UNSPACED}])++)"
)
_STAND_IN = re.compile(
    rf"""
      \$[{{(].* | \$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|[0-9]|env:\w+) | \{{\{{.* | \#?\{{[\w.\[\]'"]*\}}
    | %\w+% | %(?:\(\w+\))?[sv] | <[-A-Za-z_ ]*>? | <%.* | \[[-A-Za-z_ ]*\]? | [*•xX.…#_{MASK}-]+
    | (?i: (?:your|insert|enter)[-_ ][-a-z_ ]* ) | [A-Z_]+_(?:TOKEN|KEY)
    | [-\w]{{1,12}}(?:\.\.\.|…|\*{{3,}})
    | (?: os\.(?:environ|getenv|Getenv) | process\.env | import\.meta\.env | ENV\[ | System\.getenv
        | (?:env|vault|file|secretref|ssm):[A-Za-z/] | op:// | arn:aws:
        | ENC\[ | !(?:Ref|Sub|vault)\b
      ) .*
    | ~?(?:\.{{0,2}}/[a-z._][-a-z0-9._]*){{2,}}/? | /(?:tmp|app|root|home) | https?://[^@?]*
    | [|>][-+]? | [{{\[(?:=]+
    """,
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = vocabulary("""
    none null nil undefined true false yes no on off n/a na tbd todo empty unset blank required
    optional missing invalid expired hidden redacted masked removed omitted unchanged changed
    rotated reset enabled disabled str string secretstr bytes text varchar int bool any password
    passwd pass pwd ok unknown incorrect
""")
_CODE = re.compile(
    r"""
      \(? (?:[A-Za-z_]\w*+\.)*+ (?:[A-Za-z_:]++|b64[a-z]+)
        [(\[] (?: [A-Za-z_"'*$].* | [0-9]*[)\]]+ | )
    | \(? (?:[A-Z][a-z]+[0-9]*)+ (?:Key|Str|String|Bytes|Type|Types) | None\):? | lambda:?
    | (?: self|this|cls|config|cfg|conf|settings|args|opts|options|env|var|local|data|secrets
        | req|request|form|params|props|user|creds|credentials|module ) (?:\.[A-Za-z_]\w*)+
    | (?=.*(?i:pass|pwd|secret|token|key))
        (?: [A-Za-z]+(?:[_.][A-Za-z]+)+ | [a-z]+(?:[A-Z][a-z]+)+ | OAuth2[A-Za-z]+ )
    | await | new
    """,
    re.VERBOSE,
)
_DIGIT_OR_SYMBOL = re.compile(r"[0-9@#$%^&*+]|!.")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_IDENTIFIER = re.compile(
    r"[a-z]+(?:[-_.:/ ]+(?:[a-z]+[0-9]{0,2}|[0-9]+))+|[A-Z]+(?:_[A-Z]+[0-9]?)+"
)

_PASSWORD = (
    "pass(?:word|wd|phrase|code|wort)|pwd|kennwort|contraseña|senha|mot de passe|пароль"
    "|密码|密碼|パスワード|비밀번호"
)
_KEY = (
    "(?:api|access|secret|private|account|signing|encryption|master|license|subscription|auth|app)"
    "[-_ .]?key(?:[-_]base|[-_]data)?|client-key-data"
    "|(?:client|app|api|consumer|webhook|jwt)[-_ .]?secret"
    "|(?:access|refresh|auth|api|bearer)[-_ .]?token"
)
# These have other meanings too, so their value must look the part.
_LOOSE = "secret|token|credentials?|authorization|auth|pass|pw|sig|signature|sessionid|cookie|_key"
_NAMES = f"(?P<password>{_PASSWORD})|(?P<key>{_KEY})|(?P<loose>{_LOOSE})"
_ANY_NAME = f"{_PASSWORD}|{_KEY}|{_LOOSE}"
_SUFFIX = "(?:[-_]?(?:[0-9]|confirm(?:ation)?|value))?"
_NAME = re.compile(f"(?:{_NAMES}){_SUFFIX}(?![a-z])", re.IGNORECASE)
# RE2 finds the names many times faster than `re`, which then takes each apart.
_NAME_STARTS = Pattern(f"(?i:{_ANY_NAME})")
_LINK = re.compile(
    r"""
      (?P<assigned> (?:\\{0,3}["'`]|\*\*)? \]? (?:[ ]?:[ ]?(?:str|string|String)[ ](?==))?
        [ \t]{0,40} (?: :=|=>|=(?!=)|:(?!:)(?:\*\*(?=[ ]))? )
        (?: \r?\n (?=[ \t]{0,40}[^\s:=]{1,128}+(?:\r?\n|\Z)) )? [ \t]{0,40} )
    | (?P<element> > (?=[^<\n]{1,256}</) )
    | (?P<listed> ["']? ,? \s{1,40} ["']? value ["']? : [ ]? )
    | (?P<said> (?:[ ](?:for|of|to|on)(?:[ ][^\s:]{1,40}){1,4}?)?
        (?: [ ](?:is|was|(?:(?:is|was|has[ ]been)[ ])?(?:set|reset|changed)[ ]to|to)(?:[ ]now)?:?
          | : ) [ ] | [是为は] )
    | (?P<spaced> [ ] )
    """,
    re.VERBOSE,
)
_FLAG = re.compile(r"(?:\A|\s)--[-a-z]*\Z")
_WORDS = re.compile(r"[a-z]+(?:[- ][a-z]+)+")
_PATH = re.compile(r"[-a-z_]+(?::[-\w]+)*")
_TERM = re.compile(
    r"[0-9]+-[a-z]+|[0-9]{4}-[0-9]{2}-[0-9]{2}|"
    r"(?i:sha|aes|rsa|md|base|utf|argon|pbkdf|ed|id_ed)-?[0-9][-\w]*"
)
_MORE_WORDS = re.compile(r" +[A-Za-z0-9]+(?![\w=:])")
_NOT_SECRET = vocabulary("""
    page next continuation pagination cursor sync idempotency cancellation csrf public primary
    foreign partition sort cache object routing dedup shard row method function commit
""")

_IN_URL = re.compile(
    r"://[^\s/:\"'<>\[]{0,128}+:(?![0-9]{1,5}(?:[/?#,\"']|\s|$))"
    r"((?:(?:(?!://)[^\s@\"])*+@(?=[^\s/@?\"',;]*+@))*+(?:(?!://)[^\s@\"])*+)@(?=[\w\[/$\{<\ufffc])"
)
_IN_HEADER = re.compile(
    r"(?:(?P<header>authorization\\?[\"']?\]?[ ]?[:=,][ ]?\\?[\"']?"
    r"(?:bearer|basic|token|apikey|bot))"
    r"|(?<![a-z])bearer)[ ]{1,8}(?P<value>[-\w.~+/]{6,}+=*+)",
    re.IGNORECASE | re.ASCII,
)
_IN_COMMAND = re.compile(
    r"(?:\bcurl\b[^\n]{0,160}? (?:-u|--user) ?[\"']?[^\s:]{1,64}+:"
    r"|\b(?:mysql|mysqldump|mariadb)\b[^\n]{0,160}? -p"
    r"|\b(?:sshpass|docker login\b[^\n]{0,160}?) -p ?|\bredis-cli\b[^\n]{0,160}? -a "
    r"|(?i:\bidentified by )(?=[\"'])|(?<![\w:/])[\w.-]{1,32}+:(?=[^\s@:]{1,128}+@(?:tcp|unix)\())"
)
_GO_ADDRESS = r"@(?:tcp|unix)\("

# Each is a prefix, which the prefilter looks for too, and what follows it.
_FORMATS = (
    (r"(?:AKIA|ASIA|ABIA|ACCA)", r"[A-Z0-9]{16}(?![A-Za-z0-9])"),  # AWS
    (r"(?:AIza|GOCSPX-|ya29\.|1//0)", r"[-\w]{24,}+(?:\.[-\w]{16,}+)*+"),  # Google
    (r"(?:gh[pousr]_|github_pat_)", r"\w{20,}+"),
    (r"gl(?:pat|rt|dt|ptt|cbt|oas|soat)-", r"[-\w]{20,}+(?:\.\w++)*+"),  # GitLab
    (r"(?:xox[a-z]|xapp)-", r"[0-9][-\w]{10,}+"),  # Slack
    (r"[sr]k_(?:live|test|prod)_", r"\w{10,}+"),  # Stripe
    (r"sk-(?:proj|ant|svcacct|admin|or|lf)-", r"[-\w]{20,}+"),  # OpenAI, Anthropic and others
    (r"sk-", r"[A-Za-z0-9]{20,}+[-\w]*+"),
    (
        r"(?:hf|npm|gsk|r8|whsec|ntn|lin_api|sbp|do[opr]_v1|shp(?:at|ss|ca|pa))_",
        r"[A-Za-z0-9]{24,}+",
    ),
    (r"(?:xai|pplx|tvly|pul|key)-", r"[A-Za-z0-9]{32,}+"),
    (
        r"(?:dckr_pat_|glsa_|glc_|pcsk_|lsv2_[ps][tk]_|sq0(?:atp|csp)-|PMAK-|NRAK-)",
        r"[-\w]{22,}+=*+",
    ),
    (r"(?:pypi-Ag|hv[sbr]\.|ATATT3|sntry[su]_|tskey-|AGE-SECRET-KEY-1)", r"[-\w=]{24,}+"),
    (r"SG\.", r"[-\w]{16,64}+\.[-\w]{16,}+"),  # SendGrid
    (r"(?:SK|dapi)", r"[0-9a-f]{32}(?![A-Za-z0-9])"),  # Twilio, Databricks
    (r"[0-9]{8}:AA", r"[-\w]{30,}+"),  # Telegram
    (r"[0-9]{9}:AA", r"[-\w]{30,}+"),
    (r"[0-9]{10}:AA", r"[-\w]{30,}+"),
    (r"\$(?:2[aby]|argon2(?:id|i|d)|[56y])\$", r"[\w./+$=,]{30,}+"),  # password hashes
)
_TOKEN = re.compile(
    "(?<![A-Za-z0-9])(?:" + "|".join(prefix + rest for prefix, rest in _FORMATS) + ")", re.ASCII
)
_JWT = re.compile(r"(?<![A-Za-z0-9])eyJ[-\w]{8,}+={0,2}((?:\.[-\w]*+={0,2}){2,4})?", re.ASCII)
_WEBHOOK_HOSTS = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/|discord(?:app)?\.com/api/webhooks/"
)
_WEBHOOK = re.compile(rf"(?:{_WEBHOOK_HOSTS})([-\w/]{{24,}}+)", re.ASCII)
_KEY_KIND = r"[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?"
# A key that was cut short has no END line, and is still a secret.
_PRIVATE_KEY = re.compile(
    rf"-{{4,5}} ?BEGIN {_KEY_KIND} ?-{{4,5}}(?:"
    rf"(?P<body>(?:[^-]++|-(?!---))*+)-{{4,5}} ?END {_KEY_KIND} ?-{{4,5}}"
    r"|(?P<cut>(?:\s++(?:Proc-Type|DEK-Info|Version|Comment):[^\n]{0,80}+)*+"
    r"(?:[\s>\"',]*+[A-Za-z0-9+/=]{16,}+)++(?:\r?\n[A-Za-z0-9+/=]++(?![^\r\n]))?))"
)
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{8}")

_PREFIXES = "|".join(prefix for prefix, _ in _FORMATS)


def _value_at(text: str, position: int, limit: int | None = None) -> tuple[int, int, bool]:
    """Its span, and whether it is in quotes."""
    limit = len(text) if limit is None else limit
    if quoted := _QUOTED.match(text, position, limit):
        return (*quoted.span(quoted.lastgroup or 0), True)
    if not (bare := _BARE.match(text, position, limit)):
        return position, position, False
    value = bare[1].rstrip(".,;")
    for opening, closing in ("()", "[]", "{}"):
        if opening not in value:
            value = value.rstrip(closing)
    return bare.start(1), bare.start(1) + len(value), False


def _is_literal(value: str) -> bool:
    return bool(value) and value.lower() not in _KEYWORDS and not _STAND_IN.fullmatch(value)


def _is_variable(value: str) -> bool:
    """Whether text with no quotes around it is code that yields the secret."""
    return len(value) <= 128 and bool(_CODE.fullmatch(value))


def _is_mixed(value: str) -> bool:
    """Whether it has the digits or symbols that set a password apart from a word."""
    return len(value) >= 6 and bool(_DIGIT_OR_SYMBOL.search(value))


def _is_generated(value: str, shortest: int = 8) -> bool:
    """Whether it looks like a credential, and not like a word, a number or a resource's name."""
    if len(value) < shortest or " " in value or _IDENTIFIER.fullmatch(value):
        return False
    pieces = _PIECE.findall(value[:256])
    if any(map(str.isdigit, pieces)):
        return any(map(str.isalpha, pieces))
    return len(value) >= 16 and len(pieces) * 3 > len(value[:256])


def _field(passage: Passage) -> Iterator[Span]:
    """The whole of a field that is named for a secret, spaces and all."""
    value = passage.text.strip()
    for name in _NAME.finditer(passage.label):
        if name.end() < len(passage.label) or not _is_name(passage.label, name):
            continue
        if _is_literal(value) and (not name["loose"] or _is_generated(value.rpartition(" ")[2])):
            start = passage.text.index(value)
            yield start, start + len(value)


def _named(passage: Passage) -> Iterator[Span]:
    """Secrets known by their name: in a field, an assignment, a flag or a sentence."""
    text, position, rejected = passage.text, 0, 0
    for name_start, _ in _NAME_STARTS.overlapping_spans(passage):
        if name_start < position or not (name := _NAME.match(text, name_start)):
            continue
        position = name.end()
        link = _LINK.match(text, position)
        if not link or not _is_name(text, name):
            continue
        # Inside a value that was turned down, read only so far, or each name would read the rest.
        limit = link.end() + 128 if link.end() < rejected else len(text)
        start, end, quoted = _value_at(text, link.end(), limit)
        if _is_secret(text, name, link, (start, end), quoted):
            start, position, _ = _value_at(text, link.end())
            yield start, position
        else:
            rejected = max(rejected, end)


def _is_name(text: str, name: re.Match[str]) -> bool:
    if name["password"]:
        return True
    before = text[max(0, name.start() - 24) : name.start()]
    in_a_word = before[-1:].isalpha() and before[-1:].isascii() and name[0].islower()
    if name["loose"] and in_a_word and name[0] in ("pass", "pw", "sig", "auth"):
        return False
    return _NOT_SECRET.isdisjoint(words(before.rpartition(" ")[2])[-1:])


def _is_secret(
    text: str, name: re.Match[str], link: re.Match[str], span: Span, quoted: bool
) -> bool:
    value = text[span[0] : span[1]]
    if not _is_literal(value) or (not quoted and _is_variable(value)):
        return False
    before = text[max(0, name.start() - 24) : name.start()]
    in_prose = link["said"] or (link["spaced"] and not _FLAG.search(before))
    if name["loose"]:
        word = name[0].lower()
        if in_prose:
            return word in ("token", "secret") and _is_generated(value, 20)
        if word in ("pass", "pw") and before.endswith("_") and link[0] == "=":
            return not value.isdigit()
        return _is_generated(value, 16 if word in ("_key", "sig", "signature") else 8)
    if in_prose:
        if quoted and name["password"] and (link["said"] or name[0].isupper()):
            return True
        if link["spaced"] or name["key"]:
            return _is_generated(value) and not _TERM.fullmatch(value)
        return _is_mixed(value) and not _TERM.fullmatch(value)
    if link["spaced"]:
        return value[0] != "-"
    if link[0] == ":" and not quoted and _is_part_of_a_key(text, before, name, value):
        return False
    if _is_mixed(value):
        return True
    if name["key"] and (len(value) < 8 or _WORDS.fullmatch(value)):
        return False
    # "Password: must be long" is a sentence.
    return quoted or link[0] == "=" or not _MORE_WORDS.match(text, span[1])


def _is_part_of_a_key(text: str, before: str, name: re.Match[str], value: str) -> bool:
    """Such as `user:password:reset`."""
    alone = name.end() + 1 + len(value) == len(text) and " " not in before
    return (before.endswith(":") and value.isdigit()) or (alone and bool(_PATH.fullmatch(value)))


BY_NAME = (
    Rule("SECRET", rf"(?i:(?:{_ANY_NAME}){_SUFFIX}:$)", _field),
    # A loose name counts only before a sign, as a flag, or near a long value.
    Rule(
        "SECRET",
        rf"(?i:{_PASSWORD}|{_KEY}|(?:{_LOOSE}){_SUFFIX}"
        r"(?:[^a-z]*(?:[:=>]|value)|[是为は]| (?:\S+ )*\S{20})"
        rf"|--[-a-z]*(?:{_LOOSE}))",
        _named,
    ),
)


def _in_urls(passage: Passage) -> Iterator[Span]:
    for match in _IN_URL.finditer(passage.text):
        if _is_literal(match[1]):
            yield match.span(1)


def _in_headers(passage: Passage) -> Iterator[Span]:
    for match in _IN_HEADER.finditer(passage.text):
        value = match["value"].rstrip(".")
        is_word = value.isalpha() and value.islower()
        if _is_generated(value) or (match["header"] and _is_literal(value) and not is_word):
            yield match.start("value"), match.start("value") + len(value)


def _in_commands(passage: Passage) -> Iterator[Span]:
    text, position = passage.text, 0
    while command := _IN_COMMAND.search(text, position):
        start, position, _ = _value_at(text, command.end())
        value = re.split(_GO_ADDRESS, text[start:position])[0]
        if _is_literal(value):
            yield start, start + len(value)


BY_PLACE = (
    Rule("SECRET", r"://[^ /]*:[^ ]*@", _in_urls),
    Rule("SECRET", "(?i:bearer |authorization[^a-z]+(?:basic|token|apikey|bot) )", _in_headers),
    Rule(
        "SECRET",
        rf"(?:curl|mysql|mariadb|sshpass|docker login|redis-cli).* -"
        rf"|(?i:identified by )|{_GO_ADDRESS}",
        _in_commands,
    ),
)


def _by_form(passage: Passage) -> Iterator[Span]:
    """Secrets that show what they are: providers' keys, JWTs and private keys."""
    text = passage.text
    for match in _TOKEN.finditer(text):
        if len(set(match[0][-16:])) > 1 or match[0][-1] not in "xX_":  # not `ghp_xxxx…`
            yield match.span()
    for match in _JWT.finditer(text):
        if match[1]:
            yield match.start(), match.start() + len(match[0].rstrip("."))
    for match in _WEBHOOK.finditer(text):
        yield match.span(1)
    for match in _PRIVATE_KEY.finditer(text):
        if _KEY_MATERIAL.search(match["body"] or match["cut"] or ""):
            yield match.span()


BY_FORM = Rule(
    "SECRET", rf"(?:^|[^A-Za-z0-9])(?:{_PREFIXES}|eyJ)|{_WEBHOOK_HOSTS}|PRIVATE KEY", _by_form
)
