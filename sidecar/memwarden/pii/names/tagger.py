"""Runs a token classifier over one short text."""

import contextlib
import hashlib
import json
import logging
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import constants
from numpy.typing import NDArray
from tokenizers import Encoding

from memwarden.config.files import replace_file
from memwarden.core.errors import SetupError
from memwarden.inference.kinds import CONFIG, NAMES
from memwarden.inference.model_files import MOST_TOKENS, ModelFiles, first_file
from memwarden.inference.runtime import OnnxSession
from memwarden.pii.names.tags import Tag

log = logging.getLogger(__name__)

_GRAPH_FORMAT = 1  # raise it when graph.py changes what it builds
_ENTITIES = {
    "PER": "PERSON",
    "PERSON": "PERSON",
    "LOC": "LOCATION",
    "LOCATION": "LOCATION",
    "GPE": "LOCATION",
    "ORG": "ORGANIZATION",
    "ORGANIZATION": "ORGANIZATION",
}
_POSITION = re.compile(r"^[BIESLU]-")


class Tagger:
    """Safe to call from several threads. Each call uses one core."""

    def __init__(self, name_or_folder: str) -> None:
        files = ModelFiles.find(name_or_folder, NAMES)
        config = files.settings(first_file(files.folder, NAMES, [CONFIG]).name)
        labels = {
            int(number): _ENTITIES.get(_POSITION.sub("", label.upper()))
            for number, label in config.get("id2label", {}).items()
        }
        self.entities = sorted({entity for entity in labels.values() if entity})
        if not self.entities:
            raise SetupError(
                f"{files.weights} doesn't label names: id2label in its config.json has none of "
                "PER, LOC and ORG. Choose another pii.names_model."
            )
        self._labels = np.array(
            [[labels[n] == entity for entity in self.entities] for n in range(len(labels))],
            np.float32,
        )
        self._tokenizer = files.tokenizer()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text
        limit = min(MOST_TOKENS, config.get("max_position_embeddings", MOST_TOKENS))
        self._tokenizer.enable_truncation(limit, stride=limit // 8)
        self._session = OnnxSession(_as_onnx(files.weights, config))
        list(self.words("Does it run?"))

    def knows(self, word: str) -> bool:
        """Whether it's common enough, as it is written, to be one token."""
        return len(self._tokenizer.encode(word, add_special_tokens=False)) == 1

    def words(self, text: str) -> Iterator[Tag]:
        """Each word that is more likely part of a name than not. Its pieces stay together."""
        first = self._tokenizer.encode(text)
        for encoding in (first, *first.overflowing):
            chances, offsets, words = self._chances(encoding), encoding.offsets, encoding.word_ids
            for word, group in groupby(range(len(words)), words.__getitem__):
                pieces = list(group)
                # Models learn from a word's first piece, and not always from the others.
                chance = chances[pieces[0]]
                if word is not None and chance.sum() >= 0.5:
                    start, end = offsets[pieces[0]][0], offsets[pieces[-1]][1]
                    yield Tag(start, end, dict(zip(self.entities, chance.tolist(), strict=True)))

    def _chances(self, encoding: Encoding) -> NDArray[np.float32]:
        logits = self._session.run(encoding.ids, encoding.type_ids)[0]
        if not np.isfinite(logits).all():
            raise ValueError("the model's answer is not a number")
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances: NDArray[np.float32] = odds / odds.sum(axis=1, keepdims=True) @ self._labels
        return chances


def _as_onnx(weights: Path, config: dict[str, Any]) -> Path | bytes:
    """A graph that has to be built is kept, where the cache can be written."""
    if weights.suffix == ".onnx":
        return weights
    with weights.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(json.dumps([_GRAPH_FORMAT, config]).encode())
    kept = Path(constants.HF_ASSETS_CACHE, "memwarden", f"{digest.hexdigest()[:32]}.onnx")
    with contextlib.suppress(OSError):
        if kept.is_file():
            return kept
    from memwarden.inference.graph import build_tagger_graph

    built = build_tagger_graph(weights, config)
    try:
        kept.parent.mkdir(parents=True, exist_ok=True)
        replace_file(kept, built)  # other sidecars may share the cache
    except OSError as error:
        log.warning("can't keep the converted model in %s: %s", kept.parent, error.strerror)
        return built
    return kept
