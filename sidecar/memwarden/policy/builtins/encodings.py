"""Base64, JSON and IP networks. They read as strictly as OPA, and write as it does."""

import base64
import json
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any, NoReturn

from memwarden.policy.builtins import values
from memwarden.policy.builtins.values import Number, RegoObject, RegoSet, Undefined, order, string

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_FROM_URL = str.maketrans("-_+/", "+/-_")
_ESCAPED = re.compile("[<>&\u2028\u2029]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_CIDR = re.compile(r"[0-9A-Fa-f:.]+/[0-9]+")
_MAPPED_BITS = 96


def base64_decode(text: Any) -> str:
    """Bytes that aren't UTF-8 give no answer: the engine's strings can't hold them."""
    return _decoded(text).decode()


def base64url_decode(text: Any) -> str:
    padding = "" if string(text).endswith("=") else "=" * (-len(text) % 4)
    return base64_decode(text.translate(_FROM_URL) + padding)


def base64_is_valid(text: Any) -> bool:
    return values.succeeds(_decoded, text)


def _decoded(text: Any) -> bytes:
    joined = string(text).replace("\n", "").replace("\r", "")
    if not _BASE64.fullmatch(joined):
        raise Undefined
    return base64.b64decode(joined)


def json_unmarshal(text: Any) -> Any:
    return _value(_parsed(text))


def json_is_valid(text: Any) -> bool:
    return values.succeeds(_parsed, text)


def _parsed(text: Any) -> Any:
    try:
        return json.loads(string(text), parse_int=Number, parse_float=Number, parse_constant=_never)
    except ValueError:
        raise Undefined from None


def _never(_constant: str) -> NoReturn:
    raise Undefined


def _value(parsed: Any) -> Any:
    match parsed:
        case str():
            return _SURROGATE.sub("\ufffd", parsed)
        case list():
            return [_value(member) for member in parsed]
        case dict():
            return RegoObject(list({_value(k): _value(v) for k, v in parsed.items()}.items()))
    return parsed


def json_marshal(value: Any) -> str:
    match value:
        case Number(text):
            return text
        case list():
            return f"[{','.join(map(json_marshal, value))}]"
        case RegoSet(members):
            return json_marshal(sorted(members, key=order))
        case RegoObject(pairs):
            named = {k if isinstance(k, str) else json_marshal(k): v for k, v in pairs}
            if len(named) < len(pairs):
                raise NotImplementedError
            written = (f"{json_marshal(key)}:{json_marshal(named[key])}" for key in sorted(named))
            return f"{{{','.join(written)}}}"
    text = json.dumps(value, ensure_ascii=False)
    return _ESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def contains(cidr: Any, inner: Any) -> bool:
    outer = _network(string(cidr))
    if "/" not in string(inner):
        inner += "/128" if ":" in inner else "/32"
    network = _network(inner)
    if network.network_address not in outer:
        return False
    # OPA asks the same of the last address, which is in the IPv4 range for some IPv6 networks.
    return _unmapped(ip_network(network.broadcast_address)).network_address in outer


def intersects(one: Any, other: Any) -> bool:
    first, second = _network(string(one)), _network(string(other))
    return first.network_address in second or second.network_address in first


def _network(text: str) -> IPv4Network | IPv6Network:
    if not _CIDR.fullmatch(text):
        raise Undefined
    try:
        return _unmapped(ip_network(text, strict=False))
    except ValueError:
        raise Undefined from None


def _unmapped(network: IPv4Network | IPv6Network) -> IPv4Network | IPv6Network:
    """To OPA, ::ffff:10.1.2.3 is the IPv4 address 10.1.2.3."""
    if isinstance(network, IPv6Network) and (address := network.network_address.ipv4_mapped):
        return IPv4Network((address, network.prefixlen - _MAPPED_BITS))
    return network
