"""A file or standard input, as a stream of text."""

import io
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from memwarden.cli.item_input import BadUsage
from memwarden.domain.limits import KIB, Limits
from memwarden.text import encoding_of

ROW_CHARACTERS = Limits().request_bytes
TOO_LONG = f"is over the limit of {ROW_CHARACTERS:,} characters for a row"
BOM = "\ufeff"

_HEAD_BYTES = 64 * KIB
_UNDECODED = re.compile("[\udc80-\udcff]")
_NOT_TEXT = {
    b"PK\x03\x04": "is a workbook or a zip archive; save it as CSV",
    b"\xd0\xcf\x11\xe0": "is a workbook; save it as CSV",
    b"\x1f\x8b": "is compressed; pipe it through gunzip",
}


class Source:
    """Every line ends in \\n. A byte that can't be decoded spoils its own row only."""

    def __init__(self, name: str, stream: BinaryIO, size: int | None, encoding: str | None) -> None:
        self.name = name
        self.size = size
        head = stream.read(_HEAD_BYTES)
        for magic, problem in _NOT_TEXT.items():
            if head.startswith(magic):
                raise BadUsage(f"{name} {problem}")
        self._encoding = encoding or encoding_of(head)
        self._bytes = _Rewound(head, stream)
        try:
            self.head = head.decode(self._encoding, "replace").lstrip(BOM).lstrip()
            self._text = io.TextIOWrapper(
                io.BufferedReader(self._bytes), self._encoding, "surrogateescape"
            )
        except (LookupError, UnicodeError):
            raise BadUsage("--encoding must be a text encoding, such as cp1252") from None
        if not self.head and len(head) < _HEAD_BYTES:
            raise BadUsage(f"{name} is empty")

    @property
    def position(self) -> int:
        return self._bytes.position

    def read(self, size: int) -> str:
        with self._reading():
            return self._text.read(size)

    def lines(self) -> Iterator[str]:
        """One that is too long is cut, just past the limit."""
        with self._reading():
            while line := self._text.readline(ROW_CHARACTERS + 1):
                yield line
                while line and not line.endswith("\n"):
                    line = self._text.readline(_HEAD_BYTES)

    def fault_in(self, text: str) -> str:
        if len(text) > ROW_CHARACTERS:
            return TOO_LONG
        if not text.isascii() and _UNDECODED.search(text):
            return self._undecodable()
        return ""

    def unreadable(self, line: int, problem: str) -> BadUsage:
        return BadUsage(f"{self.name}, line {line}: {problem}")

    def _undecodable(self) -> str:
        name = self._encoding.upper().removesuffix("-SIG")
        return f"isn't valid {name}; save the file as UTF-8, or give --encoding, such as cp1252"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise BadUsage(f"{self.name} {self._undecodable()}") from None
        except OSError as error:
            raise BadUsage(f"can't read {self.name}: {error.strerror}") from None


class _Rewound(io.RawIOBase):
    """Gives the head again and then the rest, since a pipe can't seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest
        self.position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


@contextmanager
def opened(file: Path, encoding: str | None = None) -> Iterator[Source]:
    if str(file) == "-":
        yield Source("standard input", sys.stdin.buffer, None, encoding)
        return
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(file.open("rb"))
            status = os.fstat(stream.fileno())
            size = status.st_size if stat.S_ISREG(status.st_mode) else None
            source = Source(str(file), stream, size, encoding)
        except OSError as error:
            raise BadUsage(f"can't read {file}: {error.strerror}") from None
        yield source
