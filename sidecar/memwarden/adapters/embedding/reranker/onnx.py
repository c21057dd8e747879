"""Reranks off the event loop, in a pool of its own so that writes needn't wait behind it."""

import asyncio
from collections.abc import Sequence

from memwarden.adapters.embedding.reranker.cross_encoder import CrossEncoder
from memwarden.adapters.embedding.reranker.files import ModelFiles
from memwarden.adapters.embedding.runtime import default_threads
from memwarden.domain.errors import SetupError, Unavailable
from memwarden.domain.priority import give_way_if_heavy
from memwarden.domain.reranking import both_ends, worth_reading
from memwarden.domain.shares import FairThreads


class OnnxReranker:
    def __init__(self, encoder: CrossEncoder, threads: int) -> None:
        self._encoder = encoder
        self._threads = threads
        self._pool = FairThreads(threads, "rerank", short_jobs=True)

    @classmethod
    def load(cls, name_or_folder: str, *, threads: int | None = None) -> "OnnxReranker":
        """Blocks. `threads` is how many texts are scored at once, each on one core."""
        try:
            encoder = CrossEncoder(ModelFiles.find(name_or_folder))
        except OSError as error:
            raise SetupError(
                f"Can't read {error.filename} of the rerank model: {error.strerror}."
            ) from None
        return cls(encoder, threads or default_threads())

    async def score(self, query: str, texts: Sequence[str]) -> list[float]:
        scores = [0.0] * len(texts)
        waiting = enumerate(texts)
        run = asyncio.get_running_loop().run_in_executor

        # Texts join the pool's queue one by one, so other calls get a turn between any two.
        # They are never batched, because an int8 score depends on what shares its batch.
        async def work() -> None:
            for row, text in waiting:
                await give_way_if_heavy()
                scores[row] = await run(self._pool, self._best_passage, both_ends(query), text)

        try:
            async with asyncio.TaskGroup() as lanes:
                for _ in range(self._threads):
                    lanes.create_task(work())
        except Exception:  # The libraries' messages may quote the text or its tokens.
            raise Unavailable("the rerank model failed") from None
        return scores

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown)

    def _best_passage(self, query: str, text: str) -> float:
        return max(self._encoder.score(query, piece) for piece in worth_reading(query, text))
