"""A transcript's turns, and how OpenAI's and Anthropic's message lists become them.

Neither SDK is imported: a message is read by its keys if it's a dict, and else by its attributes.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from memwarden.client.errors import invalid
from memwarden.client.model import ToolCall

Role: TypeAlias = Literal["user", "assistant"]

_TEXTS = ("text", "input_text", "output_text")
_INPUTS = ("arguments", "input", "action", "actions", "operation", "code", "queries")
# What a user attaches is not in their words.
_ATTACHMENTS = ("image", "audio", "video", "file", "document", "search_result", "container_upload")


@dataclass(frozen=True, slots=True)
class Turn:
    role: Role
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    """Those that the assistant made in this turn, in order."""


class _Unreadable(Exception):
    """Says what is wrong with a message, and quotes none of it."""


def turns_of(messages: Iterable[object]) -> list[Turn]:
    """Of `Turn`s, and of messages of Chat Completions, Responses and Anthropic's Messages."""
    if not _is_list(messages):
        raise invalid("turns", "must be a list of Turn, or of OpenAI's or Anthropic's messages")
    reading = _Reading()
    for index, message in enumerate(messages):
        try:
            reading.add(message)
        except _Unreadable as problem:
            raise invalid("turns", f"has at index {index} {problem}") from None
    return reading.turns


class _Reading:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._calls: list[ToolCall] | None = None
        """Those of the last turn, if that is an assistant's message."""
        self._places: dict[str, tuple[list[ToolCall], int]] = {}
        """Where each call is, by its id."""

    def add(self, message: object) -> None:
        role, kind = _string(message, "role"), _string(message, "type")
        if isinstance(message, Turn):
            self.turns.append(message)
            self._calls = None
        elif role in ("system", "developer") or kind == "reasoning":
            pass
        elif role == "user":
            self._user(message)
        elif role == "assistant":
            self._assistant(message)
        elif role in ("tool", "function"):
            if not (id := _string(message, "tool_call_id" if role == "tool" else "name")):
                raise _Unreadable("a tool's message that doesn't say which call it answers")
            self._result(id, message)
        elif role:
            raise _Unreadable("a role other than user, assistant, tool, system or developer")
        elif kind.endswith("_call"):
            self._call(message)
        elif kind.endswith("_call_output"):
            self._result(_string(message, "call_id", "id"), message)
        # Responses has many more types of item, in which nobody says anything.
        elif not kind or _get(message, "content") is not None or _string(message, "text"):
            raise _Unreadable("something that is neither a Turn nor a message with a role")

    def _user(self, message: object) -> None:
        if (content := _get(message, "content")) is None:
            raise _Unreadable("a user's message with no content")
        texts, spoke = [], False
        for part in _parts(content):
            kind = _string(part, "type")
            if kind.endswith("tool_result"):
                self._result(_string(part, "tool_use_id"), part)
                continue
            if kind in _TEXTS:
                texts.append(_text(part))
            elif not any(each in kind for each in _ATTACHMENTS):
                raise _Unreadable("a user's message with a part of an unknown type")
            spoke = True
        if spoke:
            self.turns.append(Turn("user", "\n".join(texts)))
            self._calls = None

    def _assistant(self, message: object) -> None:
        parts = _parts(_get(message, "content") or ())
        if not all(_string(each, "type") for each in parts):
            raise _Unreadable("an assistant's message with a part that has no type")
        self._open("\n".join(_text(each) for each in parts if _string(each, "type") in _TEXTS))
        for part in parts:
            if (kind := _string(part, "type")).endswith("tool_use"):
                self._call(part)
            elif kind.endswith("tool_result"):
                self._result(_string(part, "tool_use_id"), part)
        if not _is_list(calls := _get(message, "tool_calls") or ()):
            raise _Unreadable("tool_calls that are not a list")
        for call in calls:
            self._call(_get(call, "function", "custom"), _string(call, "id"))
        if call := _get(message, "function_call"):
            self._call(call)

    def _open(self, text: str) -> list[ToolCall]:
        self._calls = []
        self.turns.append(Turn("assistant", text, self._calls))
        return self._calls

    def _call(self, call: object, id: str = "") -> None:
        # The provider's own tools, such as `web_search_call`, have only a type.
        if not (tool := _string(call, "name") or _string(call, "type").removesuffix("_call")):
            raise _Unreadable("a tool call with no name")
        calls = self._open("") if self._calls is None else self._calls
        self._places[id or _string(call, "call_id", "id") or tool] = (calls, len(calls))
        # Those that the provider runs, such as `mcp_call`, hold their own result.
        output = _output(_result_parts(call))
        calls.append(ToolCall(tool, _json(_get(call, *_INPUTS)), output, succeeded=_outcome(call)))

    def _result(self, id: str, result: object) -> None:
        """One whose call was trimmed from the list is left out. A running call has several."""
        if id in self._places:
            calls, at = self._places[id]
            output = "\n".join(filter(None, [calls[at].output, _output(_result_parts(result))]))
            calls[at] = replace(calls[at], output=output, succeeded=_outcome(result))


def _outcome(result: object) -> bool | None:
    """Only what the format states. A status of "completed" says no more than that it returned."""
    endings = [_get(part, "outcome") or part for part in _result_parts(result)]
    # A dict with no type is a tool's own data.
    codes = [_get(each, "exit_code", "return_code") for each in endings if _string(each, "type")]
    if (
        _get(result, "is_error") is True
        or _get(result, "error")
        or _string(result, "status") == "failed"
        or any(_string(each, "type").endswith(("_error", "timeout")) for each in endings)
        or any(codes)
    ):
        return False
    if _get(result, "is_error") is False or (codes and all(code == 0 for code in codes)):
        return True
    return None


def _result_parts(result: object) -> list[object]:
    if (content := _get(result, "content", "output")) is None:
        return []
    return _parts(content) if isinstance(content, str | list | tuple) else [content]


def _get(holder: object, *names: str) -> Any:
    """The first of these that it has."""
    for name in names:
        value = holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
        if value is not None:
            return value
    return None


def _string(holder: object, *names: str) -> str:
    value = _get(holder, *names)
    return value if isinstance(value, str) else ""


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _parts(content: Any) -> list[object]:
    if isinstance(content, str):
        content = [content]
    elif not _is_list(content):
        raise _Unreadable("content that is neither a string nor a list of parts")
    return [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]


def _text(part: object) -> str:
    if not isinstance(text := _get(part, "text"), str):
        raise _Unreadable("a text part with no text")
    return text


def _output(parts: Sequence[object]) -> str:
    """Their text, without images and the like."""
    texts = (_string(part, name) for part in parts for name in ("text", "stdout", "stderr"))
    return "\n".join(filter(None, texts))


def _json(given: object) -> str:
    if given is None or isinstance(given, str):
        return given or ""
    try:
        return json.dumps(given, ensure_ascii=False, default=lambda each: each.to_dict(mode="json"))
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise _Unreadable("a tool call whose input isn't JSON") from None
