"""Finds a card's anchors.

An anchor comes from the first place that gives it: the caller, the title, the steps, the calls,
the rest of the text.
A wrong one vetoes a true duplicate, so where a place gives several answers it often gives none.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from memwarden.cards import lexicon, traits
from memwarden.cards.traits import is_trouble, main_clause, resource_types
from memwarden.cards.vocabulary import Vocabulary, writes
from memwarden.cards.words import Phrases, Reader, without_placeholders
from memwarden.core.card import Anchor, Card, ToolCall

_METHODS = "GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS"
_ADDRESS = re.compile(
    rf"(?:\b({_METHODS}) (?:to )?`?(?=/|https?://)|(?=https?://))([^\s\"'`|)\]]+)"
)
_CURL_METHOD = re.compile(rf"(?:-X ?|--request[ =]|method\W{{1,5}})[\"']?({_METHODS})\b", re.I)
_CURL_BODY = re.compile(r" (?:-d|-F|--data|--json|--form)\b")
_PARTS = re.compile(r"(?:[a-z]+://([^/?#]*))?([^?#]*)", re.I)
_HOST = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_VERSION = re.compile(r"v\d{1,3}(?:(?:alpha|beta)\d?|\.\d)?")
_WORDLIKE = re.compile(r"[A-Za-z_.-]{1,40}|[a-z]{1,12}\d[a-z]{0,3}")
_SECOND_LEVELS = frozenset({"co", "com", "org", "net", "ac", "gov"})
_PREFIXES = frozenset({"api", "apis", "rest", "{id}"})
_SEGMENTS = 8

_PROGRAM = "|".join(lexicon.PROGRAMS.split())
_COMMAND = re.compile(rf"(?<![\w/.-])(?:{_PROGRAM}) ([^\n`|;&]{{1,300}})")
_SQL = re.compile(r"\b((?:CREATE|DROP|ALTER|TRUNCATE|GRANT|REVOKE|DELETE|UPDATE) [A-Z ]{0,30})")
_SETTING = re.compile(
    r"(?:(?<!\S)(?:-n|-h|--(?:namespace|context|kube-context|profile|env|environment|stage"
    r"|project|host|cluster))[ =]|\b(?:use-context|workspace select) |(?:ENV|PROFILE)=)"
    r"[\"']?([\w.-]{1,100})"
)
_VALUED_FLAG = re.compile(r"(?<!\S)(?:-[nhUd]|--(?:namespace|context|profile|region)) \S+")
_SHORT = {"mb": "create bucket", "rb": "delete bucket", "rm": "delete", "ls": "list"}
_SHORT_KINDS = {"deploy": "deployment", "po": "pod", "ns": "namespace", "sts": "statefulset"}
_ARGUMENTS = 4

_Found = dict[Anchor, Sequence[str]]

_EXTRACTED = 4
_VALUE_CHARACTERS = 200
_READ_CHARACTERS = 16_384
_VARIABLE = re.compile(r"(?<![\w<])[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_SECRET_ENDINGS = ("_TOKEN", "_KEY", "_KEY_ID", "_SECRET", "_PASSWORD", "_PASS", "_CREDENTIALS")
_SECRET_NAMED = re.compile(r"(?:--secret-(?:id|name)[ =]|\bsecret/|secret generic )([\w./-]+)")
_CREDENTIAL = re.compile(r"[A-Za-z][\w ./-]{1,79}")
_PIECE_OF_NAME = re.compile(
    r"(?:[A-Z]{0,20}|[A-Z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20})*)\d?|[a-z]\d\d?[a-z]?", re.A
)
_ISSUED = re.compile(
    r"(?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox.-|AKIA|ASIA|eyJ|hf_|Bearer )"
)
_STAND_INS = frozenset(
    {"redacted", "changeme", "none", "null", "todo", "xxx", "password", "secret"}
)
_URL_SECRETS = re.compile(r"(?<=://)[^\s/]*@|\?\S+")
_ASIDE = re.compile(r"\b(?:first|before|not|never|don't|unlike|same as|like)\b", re.I)
_PLACE = re.compile(r"\b(?:in|on|to|against|for) (?:the )?([\w-]+(?: env\w*)?)", re.I)
_BY_METHOD = {"POST": "create", "PUT": "update", "PATCH": "update", "DELETE": "delete"}


@dataclass(frozen=True, slots=True)
class _UrlParts:
    host: str
    path: str
    method: str

    @property
    def api_family(self) -> str:
        """The first segment that names something: /api/v2/orders/{id} is of orders."""
        names = (each for each in self.path.split("/") if each and each not in _PREFIXES)
        return next((each.lower() for each in names if not _VERSION.fullmatch(each)), "")


def _endpoints(text: str) -> Iterator[_UrlParts]:
    """A URL's query, fragment and userinfo are never read."""
    for line in text.replace("\\\n", " ").splitlines():
        if found := _ADDRESS.findall(line):
            implied = _method(line)
            for method, address in found:
                yield _UrlParts(_host_of(address), _generic_path(address), method or implied)


def _host_of(address: str) -> str:
    host = _split(address)[0].rpartition("@")[2].partition(":")[0].lower().rstrip(".,;")
    return host if len(host) < 254 and _HOST.fullmatch(host) else ""


def host_family(host: str) -> str:
    """The domain that its owner registered. A number or the local machine has none."""
    labels = host.split(".")
    if labels[-1].isdigit() or host == "localhost":
        return ""
    under_country = len(labels) > 2 and len(labels[-1]) == 2 and labels[-2] in _SECOND_LEVELS
    return ".".join(labels[-3 if under_country else -2 :])


def _generic_path(address: str) -> str:
    segments = [each for each in _split(address)[1].rstrip(".,;:").split("/") if each]
    return "".join(f"/{'{id}' if _is_id(each) else each}" for each in segments[:_SEGMENTS])


def _is_id(segment: str) -> bool:
    if _VERSION.fullmatch(segment):
        return False
    capitals = sum(map(str.isupper, segment[:64]))
    return not _WORDLIKE.fullmatch(segment) or capitals > 3 or segment.isupper()


def _split(address: str) -> tuple[str, str]:
    found = _PARTS.match(address.strip())
    return (found[1] or "", found[2]) if found else ("", "")


def _method(line: str) -> str:
    if named := _CURL_METHOD.search(line):
        return named[1].upper()
    if "curl " in line:
        return "POST" if _CURL_BODY.search(line) else "GET"
    return ""


@dataclass(frozen=True, slots=True)
class _CommandAction:
    operation: str
    resource_type: str = ""


def _command_actions(text: str, vocabulary: Vocabulary, reader: Reader) -> Iterator[_CommandAction]:
    for arguments in (*_COMMAND.findall(text), *_SQL.findall(text)):
        first = _VALUED_FLAG.sub("", arguments).split()[:_ARGUMENTS]
        stems = reader.stems(" ".join(_spelled_out(each) for each in first))
        if verb := next(vocabulary.operations.find(stems), None):
            start, end, operation = verb
            # The kind follows the verb (kubectl delete pod) or precedes it (docker volume rm).
            kinds = vocabulary.resource_types.find(stems[end : end + 2] + stems[:start])
            yield _CommandAction(operation, next((name for _, _, name in kinds), ""))


def _settings(text: str) -> list[str]:
    """The values of the flags and variables that say where a command runs."""
    return _SETTING.findall(text)


def _spelled_out(argument: str) -> str:
    kind, slash, _ = argument.partition("/")
    return _SHORT_KINDS.get(kind, kind) if slash else _SHORT.get(argument, argument)


def anchored(card: Card, vocabulary: Vocabulary, calls: Sequence[ToolCall] = ()) -> Card:
    reader = Reader()
    anchors = {
        anchor: values
        for anchor, given in card.anchors.items()
        if (values := _distinct(_supplied(anchor, each, vocabulary, reader) for each in given))
    }
    title = card.title[:_READ_CHARACTERS]
    words = reader.words(_URL_SECRETS.sub("", title))
    clause = main_clause(words)
    places = [
        _in_text(title, vocabulary, reader)
        | {
            Anchor.OPERATION: traits.operations(clause, vocabulary),
            Anchor.RESOURCE_TYPE: resource_types(clause, vocabulary),
            Anchor.ENVIRONMENT: _named(vocabulary.environments, title, reader),
        }
    ]
    for texts in ([s.text for s in card.steps], [f"{each.tool} {each.input}" for each in calls]):
        text = "\n".join(texts)[:_READ_CHARACTERS]
        places.append(_in_text(text, vocabulary, reader))
        # One problem has many cures, so the commands of a cure don't say which problem it is.
        if not is_trouble(words):
            places[-1] |= _done(text, vocabulary, reader)
    places.append(_in_text("\n".join(card.texts)[:_READ_CHARACTERS], vocabulary, reader))
    for found in places:
        for anchor, some in found.items():
            if values := _distinct(each for each in some if len(each) <= _VALUE_CHARACTERS):
                anchors.setdefault(anchor, values[:_EXTRACTED])
    if families := _distinct(map(vocabulary.family_of, anchors.get(Anchor.SYSTEM, ()))):
        anchors.setdefault(Anchor.SERVICE_FAMILY, families)
    return replace(card, anchors={each: anchors[each] for each in Anchor if each in anchors})


def _supplied(anchor: Anchor, value: str, vocabulary: Vocabulary, reader: Reader) -> str:
    value = " ".join(value.split())
    if anchor is Anchor.URL_PATH:
        return _generic_path(value)
    if without_placeholders(value) != value:
        return ""
    if anchor is Anchor.CREDENTIAL:
        name = value.removeprefix("$").strip("{}")
        return name if _is_credential_name(name) else ""
    if anchor is Anchor.HTTP_METHOD:
        return value.upper()
    if anchor is Anchor.HOST_FAMILY:
        host = _host_of(value if "://" in value else f"https://{value.removeprefix('*.')}")
        return host_family(host) or host
    return vocabulary.normalised(anchor, value, reader)


def _is_credential_name(text: str) -> bool:
    """A name is made of words. Anything else might be the secret itself."""
    if not _CREDENTIAL.fullmatch(text) or _ISSUED.match(text) or text.lower() in _STAND_INS:
        return False
    pieces = re.split(r"[ _./-]", text)
    if len(pieces) == 1 and not text.isalpha():
        return False
    return all(_PIECE_OF_NAME.fullmatch(each) for each in pieces)


def _in_text(text: str, vocabulary: Vocabulary, reader: Reader) -> _Found:
    text = _URL_SECRETS.sub("", text)
    urls = list(_endpoints(text))
    systems = _named(vocabulary.systems, text, reader)
    families = {family for each in systems if (family := vocabulary.family_of(each)) != each}
    variables = [each for each in _VARIABLE.findall(text) if each.endswith(_SECRET_ENDINGS)]
    secrets = [each.rstrip(".") for each in _SECRET_NAMED.findall(text)]
    return {
        Anchor.SYSTEM: [each for each in systems if each not in families],
        Anchor.ENVIRONMENT: _environment(text, urls, vocabulary, reader),
        Anchor.CREDENTIAL: list(filter(_is_credential_name, variables + secrets)),
        Anchor.HOST_FAMILY: [host_family(each.host) for each in urls],
        Anchor.API_FAMILY: [each.api_family for each in urls],
        Anchor.HTTP_METHOD: [each.method for each in urls],
        Anchor.URL_PATH: [each.path for each in urls],
    }


def _environment(
    text: str, urls: Sequence[_UrlParts], vocabulary: Vocabulary, reader: Reader
) -> Sequence[str]:
    hosts = [each.host.rpartition(".")[0] for each in urls]  # .dev is anyone's domain
    aimed = " , ".join([*_settings(text), *hosts])
    if found := _named(vocabulary.environments, aimed, reader):
        return found
    lines = (line for line in text.splitlines() if not _ASIDE.search(line))
    said = " , ".join(place for line in lines for place in _PLACE.findall(line))
    found = _named(vocabulary.environments, said, reader)
    return found if len(found) == 1 else ()


def _done(text: str, vocabulary: Vocabulary, reader: Reader) -> _Found:
    """By the one thing that the commands change, or if they change nothing, that they read."""
    actions = set(_command_actions(text, vocabulary, reader))
    methods = {each.method for each in _endpoints(text) if each.method}
    actions |= {_CommandAction(_BY_METHOD.get(each, "read")) for each in methods}
    main = {each for each in actions if writes(each.operation)} or actions
    if len(main) != 1:
        return {}
    (action,) = main
    return {Anchor.OPERATION: [action.operation], Anchor.RESOURCE_TYPE: [action.resource_type]}


def _named(phrases: Phrases, text: str, reader: Reader) -> tuple[str, ...]:
    return _distinct(name for _, _, name in phrases.find(reader.stems(text)))


def _distinct(values: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, values)))
