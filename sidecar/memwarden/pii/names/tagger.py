"""Runs a token classifier over one short text, and gathers its words into names."""

import contextlib
import hashlib
import json
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import constants
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from memwarden.core.errors import SetupError
from memwarden.core.pii import DEFAULT_MODEL
from memwarden.inference import hub
from memwarden.inference.model_folder import TOKENIZER, WEIGHTS, local_folder
from memwarden.inference.runtime import open_session
from memwarden.pii.names.tags import Tag
from memwarden.text import decode

log = logging.getLogger(__name__)

# The files of a token classifier, in a folder or from the hub.

_CONFIG, _TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
_KIND = hub.ModelKind(
    noun="names model",
    weights=(*WEIGHTS, "model.safetensors"),
    formats="ONNX or safetensors",
    tokenizers=(TOKENIZER, "vocab.txt"),
    settings=(_CONFIG, _TOKENIZER_CONFIG),
    example=f"a token classifier, such as {DEFAULT_MODEL}",
    otherwise="Or set pii.names_model to a folder with the model.",
)
_GRAPH_FORMAT = 1  # raise it when graph.py changes what it builds


@dataclass(frozen=True, slots=True)
class TaggerFiles:
    weights: Path
    vocabulary: Path
    config: dict[str, Any]

    @classmethod
    def find(cls, name_or_folder: str) -> "TaggerFiles":
        advice = f"Set pii.names_model to the folder that holds {_CONFIG}, or to a name on the hub."
        folder = local_folder(name_or_folder, _KIND.noun, advice)
        folder = folder or hub.fetch(name_or_folder, _KIND)
        return cls(
            _first(folder, _KIND.weights, "model.onnx or model.safetensors"),
            _first(folder, _KIND.tokenizers, " or ".join(_KIND.tokenizers)),
            _settings(_first(folder, (_CONFIG,), _CONFIG)),
        )

    def tokenizer(self) -> Tokenizer:
        text = decode(self.vocabulary.read_bytes())
        if self.vocabulary.name == TOKENIZER:
            return Tokenizer.from_str(text)
        settings = self.vocabulary.with_name(_TOKENIZER_CONFIG)
        lower = _settings(settings).get("do_lower_case", True) if settings.is_file() else True
        pieces = {line.removesuffix("\r"): number for number, line in enumerate(text.split("\n"))}
        pieces.pop("", None)
        return Tokenizer.from_str(BertWordPieceTokenizer(pieces, lowercase=lower).to_str())

    def graph(self) -> Path | bytes:
        """As ONNX. One that has to be built is kept, where the cache can be written."""
        if self.weights.suffix == ".onnx":
            return self.weights
        with self.weights.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([_GRAPH_FORMAT, self.config]).encode())
        kept = Path(constants.HF_ASSETS_CACHE, "memwarden", f"{digest.hexdigest()[:32]}.onnx")
        with contextlib.suppress(OSError):
            if kept.is_file():
                return kept
        from memwarden.inference.graph import build_tagger_graph

        built = build_tagger_graph(self.weights, self.config)
        try:
            _write_whole(kept, built)
        except OSError as error:
            log.warning("can't keep the converted model in %s: %s", kept.parent, error.strerror)
            return built
        return kept


def _first(folder: Path, names: tuple[str, ...], what: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise SetupError(
        f"The names model's folder {folder} has no {what}. Set pii.names_model to {_KIND.example}."
    )


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(decode(path.read_bytes())))
    except (ValueError, TypeError) as error:
        raise SetupError(f"{path} is not a JSON object ({error}). Copy the model again.") from None


def _write_whole(path: Path, data: bytes) -> None:
    """Other sidecars may share the cache, and must never see a part of the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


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
_MOST_TOKENS = 512


class Tagger:
    """Safe to call from several threads. Each call uses one core."""

    def __init__(self, files: TaggerFiles) -> None:
        labels = {
            int(number): _ENTITIES.get(_POSITION.sub("", label.upper()))
            for number, label in files.config.get("id2label", {}).items()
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
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a text is only text
        limit = min(_MOST_TOKENS, files.config.get("max_position_embeddings", _MOST_TOKENS))
        self._tokenizer.enable_truncation(limit, stride=limit // 8)
        self._session = open_session(files.graph())
        self._inputs = [each.name for each in self._session.get_inputs()]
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
        given = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        inputs = {name: np.array([given[name]], np.int64) for name in self._inputs}
        logits = self._session.run(None, inputs)[0][0]
        if not np.isfinite(logits).all():
            raise ValueError("the model's answer is not a number")
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances: NDArray[np.float32] = odds / odds.sum(axis=1, keepdims=True) @ self._labels
        return chances
