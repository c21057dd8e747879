"""Turns one text into one vector: tokenize, run the graph, pool."""

import numpy as np
from tokenizers import Tokenizer

from memwarden.adapters.embedding.model_folder import ModelFolder
from memwarden.adapters.embedding.runtime import open_session
from memwarden.adapters.embedding.vectors import unit_vector
from memwarden.domain.embedding import Vectors
from memwarden.domain.errors import SetupError
from memwarden.text import decode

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
