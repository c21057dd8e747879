"""The log, as text or JSON on standard error. In neither is an exception's own text shown."""

import logging
import logging.handlers
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

import orjson

from memwarden.config.config import Config
from memwarden.core.stages import followed

# asyncio goes on to describe the task or the callback, with its arguments and its exception.
_DESCRIPTION = re.compile(r"[\n(<].*", re.DOTALL)


class _TextFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {_message(record)}"
        return "\n".join(filter(None, (line, _exception(record))))


class _JsonFormat(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _message(record),
            "exception": _exception(record),
        }
        if call := followed():
            entry |= {"method": call.method, "trace_id": call.trace_id, "span_id": call.span_id}
        # A path that isn't UTF-8 brings lone surrogates, which JSON can't hold.
        shown = {k: v.encode(errors="backslashreplace").decode() for k, v in entry.items() if v}
        return orjson.dumps({**shown, "pid": record.process}).decode()


def set_up_from(read: Callable[[], Config], environ: Mapping[str, str]) -> Config:
    """What reading the configuration logs is held back until it's known how to write it."""
    root, holder = logging.getLogger(), logging.handlers.BufferingHandler(sys.maxsize)
    root.addHandler(holder)
    as_json = environ.get("MEMWARDEN_LOG_FORMAT") == "json"
    try:
        config = read()
        as_json = config.log_format == "json"
    finally:
        root.removeHandler(holder)
        handler = logging.StreamHandler()
        handler.setFormatter(_JsonFormat() if as_json else _TextFormat())
        logging.basicConfig(level=logging.WARNING, handlers=[handler])
        logging.captureWarnings(as_json)
        for record in holder.buffer:
            handler.handle(record)
    # Only our own loggers: a library's debug lines can quote what it was given.
    logging.getLogger("memwarden").setLevel(config.log_level.upper())
    return config


def is_json() -> bool:
    return any(isinstance(each.formatter, _JsonFormat) for each in logging.getLogger().handlers)


def _message(record: logging.LogRecord) -> str:
    message = record.getMessage()
    return _DESCRIPTION.sub("", message) if record.name == "asyncio" else message


def _exception(record: logging.LogRecord) -> str:
    """Its class and place alone, since its text can quote an item."""
    kind, _, place = record.exc_info or (None, None, None)
    return "".join([*traceback.format_tb(place), kind.__name__]) if kind else ""
