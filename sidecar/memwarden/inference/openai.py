"""Embeddings and chat completions from an endpoint that speaks OpenAI's API."""

import asyncio
import itertools
import random
from collections.abc import Iterator, Sequence
from http import HTTPStatus

import aiohttp
import numpy as np
import orjson
from yarl import URL

from memwarden.core.embedding import EmbeddingModel, Vectors, unit_vector
from memwarden.core.errors import SetupError, Unavailable
from memwarden.core.validation import MIB

# Posts to one path of an OpenAI-compatible API. It follows no redirect and uses no proxy.

_ATTEMPTS = 3
_FIRST_PAUSE_SECONDS = 0.2
_HINTS = {401: "; check the API key", 403: "; check the API key", 404: "; check its URL and model"}


class _Transient(Exception):
    """A failure that another attempt may not meet."""

    def __init__(self, problem: str, pause: float = 0) -> None:
        self.problem = problem
        self.pause = pause


class OpenAiEndpoint:
    def __init__(
        self,
        name: str,
        base: str,
        path: str,
        api_key: str | None,
        timeout: float,
        answer_bytes: int,
    ) -> None:
        """`name` is what errors call it. `timeout` covers one request, with its retries."""
        self._name = name
        self._url = _url(name, base, path)
        self._headers = {"Content-Type": "application/json", **_authorization(name, api_key)}
        self._timeout = timeout
        self._answer_bytes = answer_bytes
        self._session: aiohttp.ClientSession | None = None

    def failure(self, problem: str) -> Unavailable:
        return Unavailable(f"the {self._name} endpoint {problem}")

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def ask(self, body: bytes) -> bytes:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout
        for attempt in range(_ATTEMPTS):
            try:
                async with asyncio.timeout_at(deadline):
                    return await self._post(body)
            except TimeoutError:
                raise self.failure(f"didn't answer within {self._timeout:g} s") from None
            except _Transient as failure:
                problem = failure.problem
                backoff = _FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1)
                pause = max(backoff, failure.pause)
            if attempt == _ATTEMPTS - 1 or loop.time() + pause >= deadline:
                break
            await asyncio.sleep(pause)
        raise self.failure(problem)

    async def _post(self, body: bytes) -> bytes:
        if self._session is None:  # Made here, because it belongs to the running loop.
            self._session = aiohttp.ClientSession(
                headers=self._headers, cookie_jar=aiohttp.DummyCookieJar()
            )
        try:
            async with self._session.post(self._url, data=body, allow_redirects=False) as response:
                self._check_status(response)
                answer = bytearray()
                async for chunk in response.content.iter_any():
                    answer += chunk
                    if len(answer) > self._answer_bytes:
                        raise self.failure("gave an oversized answer")
                return bytes(answer)
        except aiohttp.ClientError as error:
            raise _Transient(f"can't be reached ({type(error).__name__})") from None

    def _check_status(self, response: aiohttp.ClientResponse) -> None:
        """An error's body is never read: it may quote the input or the key."""
        problem = f"answered HTTP {response.status}{_HINTS.get(response.status, '')}"
        if response.status == HTTPStatus.TOO_MANY_REQUESTS or response.status >= 500:
            wait = response.headers.get("Retry-After", "")
            raise _Transient(problem, float(wait) if wait.isdecimal() else 0)
        if response.status != HTTPStatus.OK:
            raise self.failure(problem)


def _url(name: str, endpoint: str, path: str) -> URL:
    try:
        url = URL(endpoint.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password:
        raise SetupError(
            f"The {name} endpoint must be a base URL such as https://host/v1, "
            "with no user or password in it."
        )
    base = url.path.rstrip("/").removesuffix(f"/{path}")
    return url.with_path(f"{base}/{path}").with_query(url.query)


def _authorization(name: str, api_key: str | None) -> dict[str, str]:
    key = (api_key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"The {name} endpoint's API key must be one line of ASCII.")
    return {"Authorization": f"Bearer {key}"} if key else {}


# Embeds through an endpoint that speaks OpenAI's embeddings API.

# The API takes 8,192 tokens an input, and 2,048 inputs or 300,000 tokens a request.
# A token is at least one byte, so counting bytes stays within that for any tokenizer.
_INPUT_BYTES = 8000
_BATCH_BYTES = 256_000
_BATCH_INPUTS = 256

_ANSWER_BYTES = 64 * 1024 * 1024


class OpenAiEmbedder:
    passage_bytes = 1500

    def __init__(
        self,
        model: str,
        endpoint: str,
        api_key: str | None,
        *,
        timeout: float = 10.0,
        dimensions: int | None = None,
    ) -> None:
        """`endpoint` is a base URL. `timeout` covers one batch, with its retries."""
        if timeout <= 0 or (dimensions is not None and dimensions < 1):
            raise SetupError("The embedding endpoint's timeout and dimensions must be above 0.")
        self.model = EmbeddingModel(model, f"{dimensions}d" if dimensions else "")
        self._endpoint = OpenAiEndpoint(
            "embedding", endpoint, "embeddings", api_key, timeout, _ANSWER_BYTES
        )
        self._options: dict[str, object] = {"model": model, "encoding_format": "float"}
        if dimensions:
            self._options["dimensions"] = dimensions
        self._dimensions = dimensions

    async def embed(self, texts: Sequence[str]) -> Vectors:
        if not texts:
            return np.empty((0, self._dimensions or 0), dtype=np.float32)
        parted = [list(_parts(text)) for text in texts]
        answers: list[Vectors] = []
        try:
            for batch in _batches(itertools.chain.from_iterable(parted)):
                answers += self._parse(await self._ask(batch), len(batch))
            rows = iter(answers)
            return np.stack(
                [unit_vector([next(rows) for _ in parts], [*map(len, parts)]) for parts in parted]
            )
        except (ValueError, LookupError, TypeError):
            raise self._endpoint.failure("gave a malformed answer") from None

    async def close(self) -> None:
        await self._endpoint.close()

    async def _ask(self, batch: list[bytes]) -> bytes:
        body = orjson.dumps({**self._options, "input": [part.decode() for part in batch]})
        return await self._endpoint.ask(body)

    def _parse(self, answer: bytes, count: int) -> list[Vectors]:
        entries = sorted(orjson.loads(answer)["data"], key=lambda entry: entry["index"])
        if [entry["index"] for entry in entries] != list(range(count)):
            raise ValueError("not one vector for each input")
        rows = np.array([entry["embedding"] for entry in entries])
        if rows.ndim != 2 or rows.dtype.kind not in "if" or not (np.abs(rows) < 1e30).all():
            raise ValueError("not vectors")
        if self._dimensions not in (None, rows.shape[1]):
            raise self._endpoint.failure(
                f"gave {rows.shape[1]} dimensions in place of {self._dimensions}"
            )
        self._dimensions = rows.shape[1] or None
        return list(rows.astype(np.float32))


def _parts(text: str) -> Iterator[bytes]:
    """Cuts a text between characters. The API refuses an empty input."""
    data = text.encode(errors="replace") or b" "
    start = 0
    while start < len(data):
        part = data[start : start + _INPUT_BYTES].decode(errors="ignore").encode()
        yield part
        start += len(part)


def _batches(parts: Iterator[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for part in parts:
        if len(batch) == _BATCH_INPUTS or size + len(part) > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(part)
        size += len(part)
    yield batch


# Asks a model for JSON through an endpoint that speaks OpenAI's chat completions API.


class OpenAiChat:
    def __init__(self, model: str, endpoint: str, api_key: str | None, timeout: float) -> None:
        self._model = model
        self._endpoint = OpenAiEndpoint(
            "memorize", endpoint, "chat/completions", api_key, timeout, MIB
        )

    async def answer(self, instructions: str, text: str) -> str:
        # No temperature or token limit: models differ in which of those they accept.
        request = {
            "model": self._model,
            "messages": [
                {"role": "system", "content": instructions},
                {"role": "user", "content": text},
            ],
            "response_format": {"type": "json_object"},
        }
        reply = await self._endpoint.ask(orjson.dumps(request))
        try:
            document = orjson.loads(reply)
        except ValueError:
            document = None
        match document:
            case {"choices": [{"finish_reason": "length" | "content_filter"}, *_]}:
                raise self._endpoint.failure("cut its answer short")
            case {"choices": [{"message": {"content": str(content)}}, *_]}:
                return content
        raise self._endpoint.failure("gave a malformed answer")

    async def close(self) -> None:
        await self._endpoint.close()
