"""Embeds in this process, with ONNX Runtime."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from memwarden.adapters.embedding.encoder import Encoder
from memwarden.adapters.embedding.model_folder import ModelFolder, local_folder
from memwarden.adapters.embedding.runtime import default_threads
from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.errors import SetupError, Unavailable
from memwarden.domain.priority import give_way_if_heavy
from memwarden.domain.shares import FairThreads

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class OnnxEmbedder:
    passage_bytes = 500

    def __init__(self, model: Model, encoder: Encoder, threads: int) -> None:
        self.model = model
        self._encoder = encoder
        self._threads = threads
        self._pool = FairThreads(threads, "embed", short_jobs=True)

    @classmethod
    def load(
        cls, name_or_folder: str = DEFAULT_MODEL, *, threads: int | None = None
    ) -> "OnnxEmbedder":
        """Blocks. `threads` is how many texts are embedded at once, each on one core."""
        if threads is None:
            threads = default_threads()
        if threads < 1:
            raise SetupError(f"The embedder needs at least 1 thread, not {threads}.")
        try:
            name, path = _locate(name_or_folder)
            folder = ModelFolder.read(path)
            return cls(Model(name, folder.digest()), Encoder(folder), threads)
        except OSError as error:
            raise SetupError(
                f"Can't read {error.filename} of the embedding model: {error.strerror}."
            ) from None

    async def embed(self, texts: Sequence[str]) -> Vectors:
        vectors = np.empty((len(texts), self._encoder.dimensions), dtype=np.float32)
        waiting = enumerate(texts)
        run = asyncio.get_running_loop().run_in_executor

        # Texts join the pool's queue one by one, so other calls get a turn between any two.
        # They are never batched, because an int8 vector depends on what shares its batch.
        async def work() -> None:
            for row, text in waiting:
                await give_way_if_heavy()
                vectors[row] = await run(self._pool, self._encoder.encode, text)

        try:
            if len(texts) == 1:
                await work()
            else:
                async with asyncio.TaskGroup() as lanes:
                    for _ in range(self._threads):
                        lanes.create_task(work())
        except Exception:  # The libraries' messages may quote the text or its tokens.
            raise Unavailable(f"the embedding model {self.model.name} failed") from None
        return vectors

    async def close(self) -> None:
        await asyncio.to_thread(self._pool.shutdown)


def _locate(name_or_folder: str) -> tuple[str, Path]:
    advice = (
        "Set embedding_model to the folder that holds tokenizer.json, to a name on the hub, "
        "or to `none`."
    )
    if path := local_folder(name_or_folder, "embedding model", advice):
        return Path(os.path.normpath(path.absolute())).name, path
    from memwarden.adapters.embedding import hub  # A folder needs none of the hub's libraries.

    return name_or_folder, hub.fetch(name_or_folder)
