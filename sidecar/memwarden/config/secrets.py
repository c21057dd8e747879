"""Secrets by name, from the environment or from mounted files."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from memwarden.core.errors import SetupError
from memwarden.text import decode

SECRET_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
SECRET_NAME_RULE = "must be a secret's name (letters, digits, '.', '_' and '-'), not its value"

# People paste a secret where its name belongs, so messages repeat only names made of words.
_WORDS = re.compile(r"[a-z]{1,16}\d{0,2}([._-]([a-z]{1,16}\d{0,2}|\d{1,4})){0,5}")


class Secrets:
    def __init__(self, environ: Mapping[str, str], directory: Path | None = None) -> None:
        self._environ = environ
        self._directory = directory

    def read(self, name: str, key: str = "") -> str:
        """The secret's present value. `key` is the setting that named it, for the SetupError."""
        prefix = f"{key}: " if key else ""
        if not SECRET_NAME.fullmatch(name):
            raise SetupError(f"{key or 'a secret reference'} {SECRET_NAME_RULE}")
        shown = name if _WORDS.fullmatch(name) else "<name>"
        try:
            value = self._environ.get(_variable(name)) or self._from_file(name)
        except OSError as error:
            raise SetupError(f"{prefix}can't read the secret {shown}: {error.strerror}") from None
        except ValueError as error:
            raise SetupError(f"{prefix}can't read the secret {shown}: {error}") from None
        if value := value.rstrip("\r\n"):
            return value
        raise SetupError(
            f"{prefix}the secret {shown} is missing or empty; set {_variable(shown)}, "
            f"or put a file of that name in {self._directory or 'a folder named by secrets_dir'}"
        )

    def is_set(self, name: str) -> bool:
        return _variable(name) in self._environ or bool(
            self._directory and os.path.lexists(self._directory / name)
        )

    def _from_file(self, name: str) -> str:
        if self._directory is None:
            return ""
        try:
            return decode((self._directory / name).read_bytes())
        except FileNotFoundError:
            return ""


def _variable(name: str) -> str:
    return "MEMWARDEN_SECRET_" + re.sub(r"[.-]", "_", name).upper()
