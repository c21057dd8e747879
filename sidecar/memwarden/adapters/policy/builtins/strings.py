"""Small builtins on strings."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote_plus

from memwarden.adapters.policy.builtins.values import Object, Set, Undefined, string


def any_match(test: Callable[[str, tuple[str, ...]], bool], texts: Any, affixes: Any) -> bool:
    wanted = _strings(affixes)
    return any(test(text, wanted) for text in _strings(texts))


def _strings(value: Any) -> tuple[str, ...]:
    members = value.members if isinstance(value, Set) else value
    return tuple(map(string, members if isinstance(members, list) else [members]))


def count(text: Any, part: Any) -> int:
    return string(text).count(string(part))


def indexof_n(text: Any, part: Any) -> list[int]:
    if not string(part):
        raise Undefined
    found: list[int] = []
    position = string(text).find(part)
    while position >= 0:
        found.append(position)
        position = text.find(part, position + 1)
    return found


def replace(text: Any, old: Any, new: Any) -> str:
    return string(text).encode().replace(string(old).encode(), string(new).encode()).decode()


def replace_n(replacements: Any, text: Any) -> str:
    if not isinstance(replacements, Object):
        raise Undefined
    new = {string(key).encode(): string(value).encode() for key, value in replacements.pairs}
    encoded = string(text).encode()
    if b"" in new and len(new) > 1:
        raise NotImplementedError
    pattern = b"|".join(map(re.escape, sorted(new))) if new else b"(?!)"
    # An empty key matches inside a character too, and what is then no text gives no answer.
    return re.sub(pattern, lambda match: new[match[0]], encoded).decode()


def hex_encode(text: Any) -> str:
    return string(text).encode().hex()


def urlquery_encode(text: Any) -> str:
    return quote_plus(string(text))


def base64url_encode_no_pad(text: Any) -> str:
    return base64.urlsafe_b64encode(string(text).encode()).decode().rstrip("=")


def digest(algorithm: str, text: Any) -> str:
    return hashlib.new(algorithm, string(text).encode(), usedforsecurity=False).hexdigest()


def keyed_digest(algorithm: str, text: Any, key: Any) -> str:
    return hmac.digest(string(key).encode(), string(text).encode(), algorithm).hex()
