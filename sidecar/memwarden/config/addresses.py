"""The addresses that the sidecar listens on and connects to. No error repeats one.

A store on another machine is reached over TLS, unless its URL asks for plaintext.
"""

import ipaddress
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from memwarden.core.errors import Unsuitable

_OPT_OUT = "sslmode=disable"
_SECURE_SCHEMES = {"redis": "rediss", "http": "https"}
_TCP = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):(?P<port>[0-9]{1,5})")
_SQLITE = "sqlite:///"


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
    if all(map(_is_local_server, hosts.split(","))) and not names_service:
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
    if not _is_local_server(_authority(base)):
        raise Unsuitable(
            f"the secret's {scheme}:// URL would cross the network unencrypted; use {secure}://, "
            f"or add the option {_OPT_OUT} if a mesh or a private network protects it"
        )
    return url


def _authority(base: str) -> str:
    """Its hosts and ports."""
    return base.partition("://")[2].partition("/")[0].rpartition("@")[2]


def _is_local_server(address: str) -> bool:
    host = address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]
    host = unquote(host)
    return not host or host.startswith("/") or is_loopback_host(host)


def is_local(address: str) -> bool:
    """Whether a listen address is a unix socket or on loopback."""
    return address.startswith("unix:") or is_loopback_host(address.rpartition(":")[0].strip("[]"))


def absolute(path: str, folder: Path) -> Path:
    """Symlinks are kept, since a ConfigMap is updated by swapping one."""
    try:
        return (folder / Path(path).expanduser()).absolute()
    except RuntimeError:
        raise ValueError("starts with ~, but that home directory is unknown") from None


def listen_address(text: str, folder: Path) -> str:
    if text.startswith("unix:") and (path := text.removeprefix("unix:").removeprefix("//")):
        return f"unix:{absolute(path, folder)}"
    match = _TCP.fullmatch(text)
    if not match or int(match["port"]) > 65535:
        raise ValueError("must be HOST:PORT or unix:PATH, such as 127.0.0.1:50051 or '[::1]:50051'")
    return text


def host_and_port(text: str, folder: Path) -> str:
    if text.startswith("unix:"):
        raise ValueError("must be HOST:PORT, such as 0.0.0.0:9090")
    return listen_address(text, folder)


def model_or_folder(text: str, folder: Path) -> str:
    is_path = text.startswith(("/", ".", "~")) or (folder / text).is_dir()
    return str(absolute(text, folder)) if is_path else text


def database_address(text: str, folder: Path) -> str:
    if text.startswith(("postgresql://", "postgres://")):
        return text
    if text.startswith(_SQLITE) and (path := text.removeprefix(_SQLITE)):
        if path == ":memory:":
            raise ValueError("must name a file, since an acknowledged write has to be durable")
        return f"{_SQLITE}{absolute(path, folder)}"
    raise ValueError("must be postgresql://USER@HOST/NAME or sqlite:///PATH")


def http_address(text: str) -> str:
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if not sound or re.search(r"[\s\\]", text):
        raise ValueError("must be an http:// or https:// URL")
    if "@" in url.netloc:
        raise ValueError("must not hold a user or password, which would reach the logs")
    return text
