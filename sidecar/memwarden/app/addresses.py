"""The addresses that the sidecar listens on and connects to. No error repeats one."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from memwarden.domain.plaintext import is_loopback_host

_TCP = re.compile(r"(?P<host>\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+):(?P<port>[0-9]{1,5})")
_SQLITE = "sqlite:///"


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
