"""The gate alone, in process: the token, PII, three policies and making the audit record."""

import asyncio
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from uuid import uuid4

from benchmarks.texts import Texts
from memwarden.app.assembly import assembled
from memwarden.config.config import load_config
from memwarden.config.secrets import Secrets
from memwarden.core.items import Author, Item, Origin
from memwarden.core.principal import Context
from memwarden.gate.call import Call, DecisionBuilder
from memwarden.gate.policy_input import ReadRequest
from memwarden.identity.setup import build_verifier
from tests.support.sidecars import Site

POLICIES = ["tenant-scoped-results", "no-customer-data-long-term"]
_CALLS, _CHARACTERS, _RESULTS = 2000, 200, 20


async def report() -> None:
    texts = Texts(1)

    def text() -> str:
        return texts.sentence(60, 60)[:_CHARACTERS]

    with tempfile.TemporaryDirectory(prefix="memwarden-bench-") as folder:
        site = Site(Path(folder))
        config = load_config(site.configure(policy={"always": POLICIES}), {}, {})
        verifier, token = build_verifier(config, Secrets({}, None)), site.token(user="u", agent="a")
        async with assembled(config, {}) as parts:
            gate = parts.gate

            async def call(operation: str) -> Call:
                return gate.call(await verifier.verify(token), "", Context(), operation)

            async def write(items: list[Item]) -> None:
                writing = gate.writing(await call("store"))
                builder = DecisionBuilder(writing.call)
                await writing.admit(builder, await writing.screen(items[0], ""), None, (), "")
                builder.record()

            async def read(items: list[Item]) -> None:
                async with gate.deciding(await call("search")) as builder:
                    reading = await gate.reading(builder, ReadRequest(items[0].content[:50]))
                    shown = await reading.review(await reading.sift(items))
                    await reading.release(((), each) for each in shown)

            first = await call("store")
            scope, author = first.reach.target(None, ""), Author.of(first.principal)
            blank = Item("", scope, "", "", {}, Origin.USER_INPUT, author, (), 1, 0, 0, None, "")
            for name, step, count, tail in (
                ("a write of 200 characters", write, 1, ""),
                ("the same with an address to redact", write, 1, " oncall@example.com"),
                ("a read with 20 such results", read, _RESULTS, ""),
            ):
                times = []
                for _ in range(_CALLS):
                    items = [
                        replace(blank, id=str(uuid4()), content=text() + tail) for _ in range(count)
                    ]
                    start = time.perf_counter()
                    await step(items)
                    times.append(time.perf_counter() - start)
                print(f"The gate alone, {name}: p50 {median(times) * 1000:.2f} ms")


if __name__ == "__main__":
    asyncio.run(report())
