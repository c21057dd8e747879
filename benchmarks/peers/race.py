"""Times contenders side by side: each round gives them all the same calls, in a turning order."""

import os
import random
from collections.abc import Sequence
from statistics import mean, quantiles
from typing import Any

from benchmarks.peers.workloads import ITEM_WORDS, QUERY_WORDS, Workload
from benchmarks.texts import Texts
from memwarden.inference.embedder import OnnxEmbedder

_ROUND, _CROWD_ROUND, _WARM_UP = 10, 80, 50


class Race:
    def __init__(
        self, workload: Workload, contenders: Sequence[Any], embedder: OnnxEmbedder
    ) -> None:
        self._workload, self._contenders, self._embedder = workload, list(contenders), embedder
        # Never the same twice, since a kept database holds what earlier runs stored.
        self._texts = Texts(1, drawing=int.from_bytes(os.urandom(8)))
        self.figures: dict[str, dict[str, float]] = {each.name: {} for each in contenders}

    def jobs(self, order: str, count: int) -> list[tuple[int, str]]:
        """Stores go to users of their own, so that they don't change what is searched."""
        words, users = (ITEM_WORDS if order == "store" else QUERY_WORDS), self._workload.users
        first = users if order == "store" else 0
        return [
            (first + random.randrange(users), self._texts.sentence(*words)) for _ in range(count)
        ]

    async def latency(self, order: str, calls: int, *, embedding: bool = True) -> None:
        jobs = self.jobs(order, _WARM_UP + calls)
        if not embedding:
            texts = [text for _, text in jobs]
            vectors = await self._embedder.embed(texts)
            for each in self._contenders:
                await each.know(texts, vectors)
        label = order if embedding else f"{order} without embedding"
        for name, rounds in (await self._rounds(order, jobs, _ROUND)).items():
            results = [each for some in rounds for each in some][_WARM_UP:]
            cuts = quantiles((time for time, _ in results), n=100)
            self.figures[name] |= {f"{label} p50": cuts[49], f"{label} p99": cuts[98]}
            if order == "search":
                self.figures[name]["hits a search"] = mean(len(hits) for _, hits in results)

    async def throughput(self, calls: int) -> None:
        jobs = self.jobs("search", (1 + calls // _CROWD_ROUND) * _CROWD_ROUND)
        for name, (_, *seconds) in (await self._rounds("together", jobs, _CROWD_ROUND)).items():
            self.figures[name]["searches a second"] = _CROWD_ROUND * len(seconds) / sum(seconds)

    async def _rounds(self, order: str, jobs: list[tuple[int, str]], size: int) -> dict[str, list]:
        answers: dict[str, list] = {name: [] for name in self.figures}
        for start in range(0, len(jobs), size):
            self._contenders.append(self._contenders.pop(0))
            for each in self._contenders:
                answers[each.name].append(await each.ask(order, jobs[start : start + size]))
        return answers
