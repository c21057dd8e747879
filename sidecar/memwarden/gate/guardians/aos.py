"""A remote guardian that speaks AOS 0.1."""

import asyncio
import re
import ssl
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias
from urllib.parse import quote
from uuid import uuid4

import aiohttp
import orjson

from memwarden.core import values
from memwarden.core.decision import Hook
from memwarden.core.errors import SetupError
from memwarden.core.validation import MIB
from memwarden.core.values import Fields, Json
from memwarden.gate.guardian import (
    METHOD_NOT_FOUND,
    METHODS,
    PING,
    Allow,
    Deny,
    Entry,
    Modify,
    NoRuling,
    Review,
    Ruling,
)

# JSON-RPC 2.0 to one URL: no redirect, proxy, cookie or compression, and a bounded reply.

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "application/json",
    "Accept-Encoding": "identity",
    "User-Agent": "memwarden",
}
# A reply can repeat the request, with a letter of two bytes escaped as six.
_GROWTH = 4


class RpcError(NoRuling):
    def __init__(self, code: int) -> None:
        super().__init__(f"answered with the JSON-RPC error {code}")
        self.code = code


class JsonRpcEndpoint:
    """`token` and `tls` are asked at each request, so that a rotation takes effect at once."""

    def __init__(
        self, url: str, token: Callable[[], str] | None, tls: Callable[[], ssl.SSLContext] | None
    ) -> None:
        self._url = url
        self._token = token
        self._tls = tls
        self._session = aiohttp.ClientSession(
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),  # the chain holds the deadline
            auto_decompress=False,
            trust_env=False,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def call(self, request: Fields) -> dict[str, Any]:
        """The reply's `result`. Raises NoRuling."""
        request_id = str(uuid4())
        body = orjson.dumps({"jsonrpc": "2.0", "id": request_id, **request})
        try:
            try:
                reply = await self._post(body)
            except aiohttp.ClientConnectorError:
                raise
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                reply = await self._post(body)  # it may just have closed an idle connection
        except aiohttp.ClientConnectorCertificateError:
            raise NoRuling("showed a certificate that isn't trusted for its name") from None
        except aiohttp.ClientSSLError:
            raise NoRuling("failed the TLS handshake") from None
        except aiohttp.ClientConnectorError:
            raise NoRuling("can't be reached") from None
        except (aiohttp.ClientError, OSError):
            raise NoRuling("broke off the connection, or doesn't speak HTTP") from None
        return _result(reply, request_id)

    async def _post(self, body: bytes) -> bytearray:
        try:
            headers = {"Authorization": f"Bearer {self._token()}"} if self._token else {}
        except SetupError:
            raise NoRuling("can't be asked: its token_secret is missing or unusable") from None
        tls = self._tls() if self._tls else True
        limit = MIB + _GROWTH * len(body)
        async with self._session.post(
            self._url, data=body, headers=headers, ssl=tls, allow_redirects=False
        ) as response:
            if response.status != 200:
                raise NoRuling(f"answered with the HTTP status {response.status}")
            reply = bytearray()
            async for chunk in response.content.iter_any():
                reply += chunk
                if len(reply) > limit:
                    raise NoRuling("answered with far more than it was sent")
            return reply


def _result(body: bytearray, request_id: str) -> dict[str, Any]:
    try:
        reply = orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError:
        raise NoRuling("answered with something that isn't JSON") from None
    match reply:
        case {"error": {"code": int(code)}} if abs(code) < 2**16:
            raise RpcError(code)
        case {"jsonrpc": "2.0", "result": dict(result)} if reply.get("error") is None:
            if reply.get("id") != request_id:
                raise NoRuling("answered with another request's id")
            return result
    raise NoRuling("answered with something that isn't a JSON-RPC result")


# Entries as the list of strings that AOS calls `memory`, and what a changed list says of them.

Fates: TypeAlias = Sequence[str | None]
"""What became of each string that was sent. None is removed."""

MOVED = "moved text from one place to another"
_CONTRADICTED = "contradicted itself when it was asked about fewer strings"


@dataclass(frozen=True, slots=True)
class Slot:
    text: str
    entry: int
    """The position of the entry that it belongs to."""


def slots_of(entries: Sequence[Entry]) -> list[Slot]:
    """Each entry's content, and then the strings in its fields, depth first."""
    return [
        Slot(text, position)
        for position, entry in enumerate(entries)
        for text in (entry.content, *_strings(entry.fields))
    ]


def entries_after(entries: Sequence[Entry], fates: Fates) -> list[Entry]:
    waiting, kept = iter(fates), []
    for entry in entries:
        content = next(waiting)
        fields = {name: _refilled(value, waiting) for name, value in entry.fields.items()}
        if content is not None:
            kept.append(replace(entry, content=content, fields=fields))
    return kept


def align(sent: Sequence[Slot], returned: Sequence[str]) -> Fates | None:
    """None if the list can be read in more than one way, which one string's never can."""
    texts = [slot.text for slot in sent]
    if len(returned) > len(sent):
        raise NoRuling("returned more strings than it was sent")
    if len(returned) == len(sent):
        if not _borrows(texts, returned):
            return returned
        if sorted(returned) == sorted(texts):
            raise NoRuling(MOVED)
        return None  # it may be chance, as when two texts are masked alike
    # If the earliest and the latest way to find them agree, there is no other.
    first = _survivors(texts, returned)
    last = _survivors(texts[::-1], returned[::-1])
    return first if first is not None and last is not None and first == last[::-1] else None


def halves(slots: Sequence[Slot]) -> tuple[Sequence[Slot], Sequence[Slot]]:
    """An entry's strings stay together for as long as there are several entries."""
    middle = len(slots) // 2
    borders = (i for i in range(1, len(slots)) if slots[i].entry != slots[i - 1].entry)
    cut = min(borders, key=lambda border: abs(border - middle), default=middle)
    return slots[:cut], slots[cut:]


def reconcile(sent: Sequence[Slot], returned: Sequence[str], fates: Fates) -> Fates:
    """Asking again may only explain the first answer, never let through what that held back."""
    if len(returned) == len(sent) and list(fates) != list(returned):
        raise NoRuling(MOVED)
    if sum(fate is not None for fate in fates) > len(returned):
        # It judges the list as a whole, as one does that removes repeats or keeps the first few.
        if (fewer := _survivors(fates, returned)) is None:
            raise NoRuling(_CONTRADICTED)
        return fewer
    if ({slot.text for slot in sent} - set(returned)).intersection(fates):
        raise NoRuling(_CONTRADICTED)
    return fates


def _borrows(texts: Sequence[str], returned: Sequence[str]) -> bool:
    """Whether a string has become one that stood elsewhere, even in the same entry."""
    known = set(texts)
    return any(
        new and new != old and new in known for old, new in zip(texts, returned, strict=True)
    )


def _survivors(texts: Fates, returned: Sequence[str]) -> Fates | None:
    fates: list[str | None] = []
    found = 0
    for text in texts:
        survives = found < len(returned) and returned[found] == text
        fates.append(text if survives else None)
        found += survives
    return fates if found == len(returned) else None


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | Sequence):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)


def _refilled(value: Json, fates: Iterator[str | None]) -> Json:
    if isinstance(value, str):
        return next(fates) or ""
    if isinstance(value, Mapping):
        return {name: _refilled(each, fates) for name, each in value.items()}
    if isinstance(value, Sequence):
        return [_refilled(each, fates) for each in value]
    return value


# The requests of AOS 0.1. The standard requires much that a caller may not have.

_SELF = "memwarden"


def ping(seconds: float) -> Fields:
    # The standard describes `timestamp` in `params`, but its schema requires it beside them.
    now = values.rfc3339(values.now())
    params: Fields = {"timestamp": now, "timeout": max(1, round(seconds * 1000))}
    return {"method": PING, "timestamp": now, "params": params}


def step_context(review: Review, version: str) -> Fields:
    caller, ids = review.principal, review.context
    agent, org, fresh = caller.agent or _SELF, {"id": caller.org}, str(uuid4())
    context: dict[str, Json] = {
        "agent": {
            "id": agent,
            "name": agent,
            "url": f"urn:{_SELF}:agent:{quote(agent, safe='')}",
            "instructions": "",
            "version": version,
            "provider": {"name": _SELF, "url": f"urn:{_SELF}:sidecar"},
            "organization": org,
        },
        "session": {"id": ids.session_id or ids.execution_id or fresh},
        "turnId": ids.turn_id or fresh,
        "stepId": ids.step_id or fresh,
        "timestamp": values.rfc3339(values.now()),
    }
    if caller.user:
        context["user"] = {"id": caller.user, "organization": org}
    return context


def step(review: Review, context: Fields, slots: Sequence[Slot]) -> Fields:
    caller, counts = review.principal, Counter(slot.entry for slot in slots)
    ours: Fields = {
        "memory": review.memory,
        "operation": review.operation,
        "query": review.query,
        "executionId": review.context.execution_id,
        "principal": {
            "org": caller.org,
            "user": caller.user,
            "agent": caller.agent,
            "client": caller.client,
            "instance": caller.instance,
            "teams": caller.teams,
            "roles": caller.roles,
            "subagent": caller.subagent,
            "workload": caller.workload,
        },
        "entries": [_entry(review.entries[index], count) for index, count in counts.items()],
    }
    params: Fields = {"context": {**context, _SELF: ours}, "memory": [slot.text for slot in slots]}
    return {"method": METHODS[review.hook], "params": params}


def _entry(entry: Entry, strings: int) -> Fields:
    return {
        "id": entry.id,
        "key": entry.key,
        "tier": entry.tier.value,
        "owner": entry.owner,
        "origin": entry.origin.value,
        "fields": entry.fields,
        "pii": entry.pii,
        "strings": strings,
    }


_REQUESTS_AT_ONCE = 8  # for one review, so that asking again can't take every connection
_MESSAGE_CHARACTERS = 1024
_QUOTE_SHORTEST, _QUOTE_LONGEST = 4, 32
_WORD = re.compile(rf"[^\W_]{{{_QUOTE_SHORTEST},}}")


@dataclass(frozen=True, slots=True)
class _Answer:
    decision: str
    code: str
    message: str
    memory: Sequence[str] = ()


class _Denial(Exception):
    def __init__(self, answer: _Answer) -> None:
        self.answer = answer


class AosGuardian:
    def __init__(self, endpoint: JsonRpcEndpoint, version: str) -> None:
        self._endpoint = endpoint
        self._version = version

    async def ping(self, seconds: float) -> bool:
        """False if it has no such method, which says nothing of its health. Raises NoRuling."""
        try:
            result = await self._endpoint.call(ping(seconds))
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND:
                return False
            raise
        if result.get("status") != "connected":
            raise NoRuling("didn't answer with the status `connected`")
        return True

    async def review(self, review: Review) -> Ruling:
        slots = slots_of(review.entries)
        hearing = _RemoteReview(self._endpoint, review, step_context(review, self._version))
        # A writer already has the text.
        reads = review.hook is Hook.RETRIEVAL
        try:
            answer, fates = await hearing.ask(slots)
        except _Denial as denial:
            hidden = [slot.text for slot in slots] if reads else []
            return Deny(denial.answer.code or "denied", _unquoting(denial.answer.message, hidden))
        if answer.decision == "allow":
            return Allow()
        code, message = answer.code, answer.message
        if reads and (code or message):
            changes = [(s.text, f) for s, f in zip(slots, fates, strict=True) if f != s.text]
            message = _unquoting(message, (old for old, _ in changes))
            taken = {word for old, new in changes for word in _words(old) - _words(new or "")}
            code, message = (
                each if taken.isdisjoint(_words(each)) else "" for each in (code, message)
            )
        return Modify(entries_after(review.entries, fates), code or "modified", message)


class _RemoteReview:
    """One review. It takes several requests if an answer doesn't say which string is which."""

    def __init__(self, endpoint: JsonRpcEndpoint, review: Review, context: Fields) -> None:
        self._endpoint = endpoint
        self._review = review
        self._context = context
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def ask(self, slots: Sequence[Slot]) -> tuple[_Answer, Fates]:
        async with self._turns:
            request = step(self._review, self._context, slots)
            answer = _answer(await self._endpoint.call(request))
        if answer.decision == "deny":
            raise _Denial(answer)
        if answer.decision == "allow":
            return answer, [slot.text for slot in slots]
        if (fates := align(slots, answer.memory)) is None:
            fates = reconcile(slots, answer.memory, await self._ask_in_halves(slots))
        return answer, fates

    async def _ask_in_halves(self, slots: Sequence[Slot]) -> Fates:
        tasks = [asyncio.create_task(self.ask(half)) for half in halves(slots)]
        try:
            return [fate for _, fates in await asyncio.gather(*tasks) for fate in fates]
        finally:
            for task in tasks:
                task.cancel()


def _answer(result: dict[str, Any]) -> _Answer:
    decision, message = result.get("decision"), result.get("message")
    codes = [] if result.get("reasonCode") is None else result["reasonCode"]
    if decision not in ("allow", "deny", "modify"):
        raise NoRuling("answered with a `decision` other than allow, deny or modify")
    if not isinstance(message, str):
        raise NoRuling("answered with no string as `message`")
    if not _are_strings(codes):
        raise NoRuling("answered with a `reasonCode` that isn't a list of strings")
    code = codes[0] if codes else ""
    if decision != "modify":
        return _Answer(decision, code, message)
    match result:
        case {"modifiedRequest": {"params": {"memory": memory}}} if _are_strings(memory):
            return _Answer(decision, code, message, memory)
    raise NoRuling("answered modify with no list of strings as `modifiedRequest.params.memory`")


def _are_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _unquoting(message: str, hidden: Iterable[str]) -> str:
    """Nothing, if the message would show the caller a string that the guardian took away."""
    message = message[:_MESSAGE_CHARACTERS]
    quotes = (text[:_QUOTE_LONGEST] for text in hidden if len(text) >= _QUOTE_SHORTEST)
    return "" if any(quote in message for quote in quotes) else message
