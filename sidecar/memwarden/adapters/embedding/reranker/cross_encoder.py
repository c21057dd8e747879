"""Turns a query and one passage into one score."""

import math

import numpy as np
from tokenizers import Tokenizer

from memwarden.adapters.embedding.reranker.files import ModelFiles
from memwarden.adapters.embedding.runtime import open_session
from memwarden.domain.errors import SetupError
from memwarden.text import decode


class CrossEncoder:
    """Safe to call from several threads."""

    def __init__(self, files: ModelFiles) -> None:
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
