"""Embeds in this process, with ONNX Runtime."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from memwarden.core.embedding import EmbeddingModel, Vectors, unit_vector
from memwarden.core.errors import SetupError, Unavailable
from memwarden.core.fairness import FairThreads, give_way_if_heavy
from memwarden.inference.model_folder import ModelFolder, local_folder
from memwarden.inference.runtime import default_threads, open_session
from memwarden.text import decode

# Turns one text into one vector: tokenize, run the graph, pool.

_POOLED_OUTPUT = "sentence_embedding"


class Encoder:
    """Safe to call from several threads."""

    def __init__(self, folder: ModelFolder) -> None:
        self._pooling = folder.pooling
        reading = folder.tokenizer
        try:
            self._tokenizer = Tokenizer.from_str(decode(reading.read_bytes()))
            # Exports often pad and cut every text to 128 tokens.
            self._tokenizer.no_padding()
            self._tokenizer.no_truncation()
            self._window = folder.token_limit - self._tokenizer.num_special_tokens_to_add(False)
            reading = folder.weights
            self._session = open_session(folder.weights)
            self._inputs = [each.name for each in self._session.get_inputs()]
            outputs = [each.name for each in self._session.get_outputs()]
            self._output = _POOLED_OUTPUT if _POOLED_OUTPUT in outputs else outputs[0]
            self.dimensions = len(self.encode("Does it run?"))
        except Exception as error:  # Neither library has a base class for its errors.
            raise SetupError(
                f"Can't use {reading} for embeddings: {' '.join(str(error).split())[:300]}. Copy "
                "it again (with Git LFS, if cloned), choose another embedding_model, or `none`."
            ) from None
        if folder.extra_layers and self._output != _POOLED_OUTPUT:
            raise SetupError(
                f"{folder.weights} leaves out the model's {folder.extra_layers[0]} layer. "
                f"Export it with a {_POOLED_OUTPUT} output, or choose another embedding_model."
            )

    def encode(self, text: str) -> Vectors:
        """A text past the model's token limit is read in windows, so none of it is lost."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        tokens.truncate(self._window)
        first = self._tokenizer.post_process(tokens)
        windows = [window.ids for window in (first, *first.overflowing)]
        return unit_vector([self._run(ids) for ids in windows], [len(ids) for ids in windows])

    def _run(self, tokens: list[int]) -> Vectors:
        ids = np.array([tokens], dtype=np.int64)
        offered = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(len(tokens), dtype=np.int64)[np.newaxis],
        }
        feed = {name: offered[name] for name in self._inputs if name in offered}
        states: Vectors = self._session.run([self._output], feed)[0][0]
        match self._pooling:
            case _ if states.ndim == 1:
                pass  # The graph has pooled them.
            case "cls":
                states = states[0]
            case "lasttoken":
                states = states[-1]
            case "max":
                states = states.max(axis=0)
            case _:
                states = states.mean(axis=0)
        return states


DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class OnnxEmbedder:
    passage_bytes = 500

    def __init__(self, model: EmbeddingModel, encoder: Encoder, threads: int) -> None:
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
            return cls(EmbeddingModel(name, folder.digest()), Encoder(folder), threads)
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
    from memwarden.inference import hub  # A folder needs none of the hub's libraries.

    return name_or_folder, hub.fetch(name_or_folder)
