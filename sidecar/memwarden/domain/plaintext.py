"""A store on another machine is reached over TLS, unless its URL asks for plaintext."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import parse_qs, unquote

from memwarden.domain.errors import Unsuitable

_OPT_OUT = "sslmode=disable"
_SECURE_SCHEMES = {"redis": "rediss", "http": "https"}


def is_loopback_host(host: str) -> bool:
    """No name is looked up: what one resolves to can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def postgres_url(url: str, environ: Mapping[str, str]) -> str:
    """With `sslmode=require` where the default, `prefer`, could cross a network in the clear."""
    base, _, query = url.partition("?")
    options = parse_qs(query)
    if "sslmode" in options or environ.get("PGSSLMODE"):
        return url
    hosts = _authority(base) or ",".join(options.get("host", [])) or environ.get("PGHOST", "")
    names_service = "service" in options or "PGSERVICE" in environ
    if all(map(_is_local, hosts.split(","))) and not names_service:
        return url
    return f"{base}?{query}{'&' if query else ''}sslmode=require"


def checked_url(url: str) -> str:
    """For Redis and the vector indexes: without the opt-out, which is memwarden's own option."""
    base, _, query = url.partition("?")
    options = query.split("&")
    if (secure := _SECURE_SCHEMES.get(scheme := base.partition("://")[0].lower())) is None:
        return url
    if _OPT_OUT in options:
        rest = "&".join(each for each in options if each != _OPT_OUT)
        return f"{base}?{rest}" if rest else base
    if not _is_local(_authority(base)):
        raise Unsuitable(
            f"the secret's {scheme}:// URL would cross the network unencrypted; use {secure}://, "
            f"or add the option {_OPT_OUT} if a mesh or a private network protects it"
        )
    return url


def _authority(base: str) -> str:
    """Its hosts and ports."""
    return base.partition("://")[2].partition("/")[0].rpartition("@")[2]


def _is_local(address: str) -> bool:
    host = address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]
    host = unquote(host)
    return not host or host.startswith("/") or is_loopback_host(host)
