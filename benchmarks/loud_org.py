"""The loud org of `benchmarks.fairness`. It prints each call's status, and stops by itself."""

import asyncio
import contextlib
import itertools
import random
import sys

import grpc
import uvloop

from benchmarks.texts import Texts
from memwarden.core.validation import Limits
from memwarden.v1 import memory_pb2 as pb

_CLIENTS = 16
_LIMITS = Limits()
_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_RANDOM, _TEXTS = random.Random(), Texts(1, random.getrandbits(32))
_SENTENCES = [_TEXTS.sentence(8, 16) for _ in range(1000)]


def _distinct_terms(size: int) -> str:
    """With an address, so that the PII guardian has work too."""
    words = _RANDOM.randbytes(size // 2).hex(" ", 3).translate(_LETTERS)
    return f"{_RANDOM.choice(_SENTENCES)} ana@example.com {words}"[: size - 8]


def _batch() -> tuple[str, pb.BatchMemoryStoreRequest]:
    texts = (f"{each} {_RANDOM.getrandbits(24):x}" for each in _SENTENCES[: _LIMITS.batch_drafts])
    drafts = [{"content": each} for each in texts]
    return "BatchMemoryStore", pb.BatchMemoryStoreRequest(drafts=drafts)


def _full_batch() -> tuple[str, pb.BatchMemoryStoreRequest]:
    size = _LIMITS.request_bytes // _LIMITS.batch_drafts
    drafts = [{"content": _distinct_terms(size)} for _ in range(_LIMITS.batch_drafts)]
    return "BatchMemoryStore", pb.BatchMemoryStoreRequest(drafts=drafts)


def _large_item() -> tuple[str, pb.MemoryStoreRequest]:
    draft = {"content": _distinct_terms(_LIMITS.content_bytes)}
    return "MemoryStore", pb.MemoryStoreRequest(draft=draft)


def _long_query() -> tuple[str, pb.MemoryContextRetrievalRequest]:
    known = " ".join(_RANDOM.sample(_SENTENCES, 50))
    query = f"{known} {_distinct_terms(_LIMITS.query_bytes)}"[: _LIMITS.query_bytes]
    request = pb.MemoryContextRetrievalRequest(query=query, limit=_LIMITS.page_size)
    return "MemoryContextRetrieval", request


LOADS = {
    "batches": [_batch],
    "long-queries": [_long_query],
    "large-items": [_large_item],
    "8-MiB-batches": [_full_batch],
    "mixed": [_batch, _long_query, _large_item],
}


async def _send(address: str, load: str, seconds: float, tokens: list[str]) -> None:
    channel = grpc.aio.insecure_channel(address, [("grpc.max_receive_message_length", -1)])

    async def client(token: str, make) -> None:
        while True:
            method, request = make()
            send = channel.unary_unary(f"/memwarden.v1.MemoryService/{method}")
            data, status = request.SerializeToString(), grpc.StatusCode.RESOURCE_EXHAUSTED
            while status is grpc.StatusCode.RESOURCE_EXHAUSTED:
                call = send(data, metadata=[("authorization", f"Bearer {token}")])
                print((status := await call.code()).name, flush=True)
                if status is not grpc.StatusCode.OK:
                    await asyncio.sleep(0.5)  # as its RetryInfo asks

    print("started", flush=True)
    turns = zip(itertools.cycle(tokens), itertools.cycle(LOADS[load]))
    clients = itertools.starmap(client, itertools.islice(turns, _CLIENTS))
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*clients), seconds)


if __name__ == "__main__":
    address, load, seconds, *tokens = sys.argv[1:]
    uvloop.run(_send(address, load, float(seconds), tokens))
