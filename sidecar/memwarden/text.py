"""Bytes as text. It imports nothing of memwarden's, so every layer and the client can use it."""

import json


def encoding_of(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, by the first four bytes. Never a legacy code page."""
    return json.detect_encoding(data)


def decode(data: bytes) -> str:
    """The text without its byte order mark, and with its line endings as they are.

    What isn't text is a ValueError that quotes none of the data.
    """
    try:
        text = data.decode(encoding := encoding_of(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        name = encoding.upper()[:6].rstrip("-")
        raise ValueError(f"line {line} is not valid {name}; save the file as UTF-8") from None
    if "\0" in text:
        raise ValueError("it holds NUL bytes, so it is not text; save the file as UTF-8")
    return text


def text_if_any(data: bytes) -> str | None:
    try:
        return decode(data)
    except ValueError:
        return None


def normalised(text: str) -> str:
    """Without a byte order mark, and with \\n ending its lines."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
