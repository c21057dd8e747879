"""A cross-encoder that reranks in this process."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from memwarden.core.errors import SetupError, Unavailable
from memwarden.core.fairness import FairThreads, give_way_if_heavy
from memwarden.core.ranking import both_ends, worth_reading
from memwarden.inference import hub
from memwarden.inference.model_folder import (
    SETTINGS,
    TOKENIZER,
    WEIGHTS,
    local_folder,
    read_settings,
    stated_token_limit,
)
from memwarden.inference.runtime import default_threads, open_session
from memwarden.text import decode

# The files of a cross-encoder, in a folder or from the hub.

_KIND = hub.ModelKind(
    noun="rerank model",
    weights=(*WEIGHTS, "model.safetensors"),
    formats="ONNX or safetensors",
    tokenizers=(TOKENIZER,),
    settings=SETTINGS,
    example="a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2",
    otherwise="Or set memory.rerank_model to a folder with the model, or leave it out.",
)


@dataclass(frozen=True, slots=True)
class RerankerFiles:
    weights: Path
    tokenizer: Path
    token_limit: int

    @classmethod
    def find(cls, name_or_folder: str) -> "RerankerFiles":
        advice = f"Set memory.rerank_model to a folder with {TOKENIZER}, or to a name on the hub."
        folder = local_folder(name_or_folder, _KIND.noun, advice)
        folder = folder or hub.fetch(name_or_folder, _KIND)
        weights = next((folder / name for name in _KIND.weights if (folder / name).is_file()), None)
        if weights is None or not (folder / TOKENIZER).is_file():
            missing = TOKENIZER if weights else "model.onnx or model.safetensors"
            raise SetupError(
                f"The rerank model's folder {folder} has no {missing}. "
                f"Set memory.rerank_model to {_KIND.example}."
            )
        return cls(weights, folder / TOKENIZER, stated_token_limit(folder))

    def graph(self) -> Path | bytes:
        """As ONNX: a path, or the graph itself."""
        if self.weights.suffix == ".onnx":
            return self.weights
        if not (find_spec("onnx") and find_spec("safetensors")):
            raise SetupError(
                f"{self.weights} has to be converted to ONNX, which needs the sidecar's `names` "
                "extra: pip install 'memwarden[names]'. Or set memory.rerank_model to an export."
            )
        from memwarden.inference.graph import build_reranker_graph

        return build_reranker_graph(
            self.weights, read_settings(self.weights.with_name("config.json"), {})
        )


# Turns a query and one passage into one score.


class CrossEncoder:
    """Safe to call from several threads."""

    def __init__(self, files: RerankerFiles) -> None:
        reading = files.tokenizer
        try:
            self._tokenizer = Tokenizer.from_str(decode(reading.read_bytes()))
            self._tokenizer.no_padding()
            self._tokenizer.enable_truncation(files.token_limit)
            self._tokenizer.encode_special_tokens = True  # "[SEP]" in an item is only text
            reading = files.weights
            self._session = open_session(files.graph())
            self._inputs = [each.name for each in self._session.get_inputs()]
            self.score("Does it run?", "It does.")
        except SetupError:
            raise
        except Exception as error:  # None of the libraries has a base class for its errors.
            raise SetupError(
                f"Can't use {reading} to rerank: {' '.join(str(error).split())[:300]}. Copy it "
                "again (with Git LFS, if cloned), or choose another memory.rerank_model."
            ) from None

    def score(self, query: str, passage: str) -> float:
        pair = self._tokenizer.encode(query, passage)
        offered = {
            "input_ids": pair.ids,
            "attention_mask": pair.attention_mask,
            "token_type_ids": pair.type_ids,
        }
        feed = {n: np.array([offered[n]], dtype=np.int64) for n in self._inputs if n in offered}
        logits = self._session.run(None, feed)[0]
        if logits.size != 1:
            raise ValueError(f"it gives {logits.size} numbers, where a cross-encoder gives one")
        if not math.isfinite(score := float(logits.item())):
            raise ValueError("its score isn't a number")
        return score


# Reranks off the event loop, in a pool of its own so that writes needn't wait behind it.


class OnnxReranker:
    def __init__(self, encoder: CrossEncoder, threads: int) -> None:
        self._encoder = encoder
        self._threads = threads
        self._pool = FairThreads(threads, "rerank", short_jobs=True)

    @classmethod
    def load(cls, name_or_folder: str, *, threads: int | None = None) -> "OnnxReranker":
        """Blocks. `threads` is how many texts are scored at once, each on one core."""
        try:
            encoder = CrossEncoder(RerankerFiles.find(name_or_folder))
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
