"""The tokens that a client sends: given, from the environment, or from files that rotate."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from memwarden.client.errors import InvalidArgument, invalid
from memwarden.text import encoding_of

_MAX_BYTES = 1024 * 1024

FileName = str | os.PathLike[str]
Metadata = tuple[tuple[str, str], ...]


def read_small(name: str, file: Path) -> str:
    """Raises ValueError, with the setting's `name`."""
    try:
        with file.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        # A token or a key that was given in place of its file's path must not be quoted.
        is_path = not (file.name.startswith("eyJ") or "-----" in str(file))
        shown = file if is_path else "it as a path"
        raise ValueError(f"{name}: can't read {shown}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{name}: {file} is larger than 1 MiB")
    return data.decode(encoding_of(data), "replace")  # a comment in a PEM file may be in any


class Tokens:
    def __init__(
        self,
        token: str | None = None,
        token_file: FileName | None = None,
        workload_token_file: FileName | None = None,
    ) -> None:
        if token and token_file:
            raise invalid("token_file", "is another way to give token; keep one")
        if token is None and not token_file:
            token = os.environ.get("MEMWARDEN_TOKEN", "").strip() or None
        fixed = checked_token("" if token is None else token)
        own = _from_file("token_file", token_file) if token is None or token_file else None
        self._workload = _from_file("workload_token_file", workload_token_file)
        self.token = own or (lambda: fixed)
        self.rotate = bool(own or self._workload)

    def metadata(self, token: str | None = None) -> Metadata:
        """`token` replaces the client's own, but not its workload's."""
        token = self.token() if token is None else token
        headers: Metadata = (("authorization", f"Bearer {token}"),) if token else ()
        if self._workload:
            headers += (("memwarden-workload-token", self._workload()),)
        return headers + _trace()


def _trace() -> Metadata:
    """The application's current span, if it has loaded OpenTelemetry. We never load it."""
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current is None or not (span := current().get_span_context()).is_valid:
        return ()
    return (("traceparent", f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"),)


def checked_token(given: str) -> str:
    """gRPC's own complaint about a bad header would quote it."""
    token = given.strip().removeprefix("Bearer ") if isinstance(given, str) else None
    if token is None or not (token.isascii() and token.isprintable()):
        raise invalid("token", "must be one line of ASCII text")
    return token


def file_setting(name: str, given: FileName | None) -> tuple[str, Path | None]:
    """The argument or the variable that counts, and its file. `""` means none."""
    if given is None:
        name = f"MEMWARDEN_{name.upper()}"
        given = os.environ.get(name, "").strip()
    return name, Path(os.path.expanduser(given)).absolute() if given else None  # noqa: PTH111


def unusable(error: ValueError) -> InvalidArgument:
    """From an error whose text starts with the setting's name."""
    field, _, problem = str(error).partition(": ")
    return invalid(field, f"is unusable: {problem}")


def _from_file(argument: str, given: FileName | None) -> Callable[[], str] | None:
    name, file = file_setting(argument, given)
    if file is None:
        return None
    try:
        last = _read(name, file)
    except ValueError as error:
        raise unusable(error) from None

    def current() -> str:
        nonlocal last
        try:
            last = _read(name, file)
        except ValueError:
            return last  # It's being replaced. If it stays broken, this token expires.
        return last

    return current


def _read(name: str, file: Path) -> str:
    token = read_small(name, file).strip().removeprefix("Bearer ")
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError(f"{name}: {file} must hold a token, on one line")
    return token
