"""The files of a token classifier, in a folder or from the hub."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from tokenizers import Tokenizer
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from memwarden.adapters.embedding import hub
from memwarden.adapters.embedding.model_folder import TOKENIZER, WEIGHTS, local_folder
from memwarden.adapters.pii.names.loader import DEFAULT_MODEL
from memwarden.domain.errors import SetupError
from memwarden.text import decode

log = logging.getLogger(__name__)

_CONFIG, _TOKENIZER_CONFIG = "config.json", "tokenizer_config.json"
_KIND = hub.Kind(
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
class ModelFiles:
    weights: Path
    vocabulary: Path
    config: dict[str, Any]

    @classmethod
    def find(cls, name_or_folder: str) -> "ModelFiles":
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
        from memwarden.adapters.pii.names.graph import build_graph

        built = build_graph(self.weights, self.config)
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
