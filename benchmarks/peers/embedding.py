"""The one embedder of all three contenders, with a table of texts that cost it nothing.

The table is how items are loaded, and how a call is timed without embedding.
"""

import pickle
from pathlib import Path

import numpy as np

from memwarden.inference.embedder import Encoder

_TABLE: dict[str, np.ndarray] = {}
_encode = Encoder.encode


def install() -> None:
    def encode(self: Encoder, text: str) -> np.ndarray:
        return _TABLE[text].astype(np.float32) if text in _TABLE else _encode(self, text)

    Encoder.encode = encode


def write_table(file: Path, texts: list[str], vectors: np.ndarray) -> None:
    file.write_bytes(pickle.dumps((texts, vectors.astype(np.float16))))


def read_table(file: Path) -> None:
    _TABLE.clear()
    _TABLE.update(zip(*pickle.loads(file.read_bytes()), strict=True))
