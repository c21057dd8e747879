"""ONNX Runtime, as every model here is run.

It starts its telemetry as it is imported, unless ORT_DISABLE_TELEMETRY is 1. Its API turns off only
later events, so the commands set that variable, and so must any other program that runs a model.
"""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from memwarden.core.fairness import FairThreads, give_way_if_heavy

T = TypeVar("T")

# A sidecar shares its machine, whose size says nothing about the container's quota.
_MOST_DEFAULT_THREADS = 4
_FATAL_ONLY = 4


class OnnxSession:
    """A run takes one core, and one text."""

    def __init__(self, graph: Path | bytes) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        # A second thread shortens a query only if it spins, on the core that the database needs.
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        # Its log of a failed run can quote token ids.
        options.log_severity_level = _FATAL_ONLY
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs = [each.name for each in self._session.get_outputs()]

    def run(self, ids: list[int], type_ids: list[int], output: str = "") -> NDArray[np.float32]:
        """By default it gives the graph's first output."""
        offered = {
            "input_ids": ids,
            "attention_mask": [1] * len(ids),
            "token_type_ids": type_ids,
            "position_ids": range(len(ids)),
        }
        feed = {n: np.array([offered[n]], np.int64) for n in self._inputs if n in offered}
        result: NDArray[np.float32] = self._session.run([output or self.outputs[0]], feed)[0]
        return result


class ModelThreads:
    """Each model has its own, so that writes needn't wait behind a reranker."""

    def __init__(self, name: str, count: int | None) -> None:
        self._count = count or min(_cores(), _MOST_DEFAULT_THREADS)
        self._pool = FairThreads(self._count, name, short_jobs=True)

    async def map(self, job: Callable[[str], T], texts: Sequence[str]) -> list[T]:
        results: list[Any] = [None] * len(texts)
        waiting = enumerate(texts)
        run = asyncio.get_running_loop().run_in_executor

        # Texts join the pool's queue one by one, so other calls get a turn between any two.
        # They are never batched, because an int8 result depends on what shares its batch.
        async def work() -> None:
            for row, text in waiting:
                await give_way_if_heavy()
                results[row] = await run(self._pool, job, text)

        if len(texts) == 1:
            await work()
        else:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._count):
                    tasks.create_task(work())
        return results

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
