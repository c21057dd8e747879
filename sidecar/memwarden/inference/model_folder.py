"""What the files of an ONNX model say, laid out as on the Hugging Face hub."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.text import decode

# In order of preference: int8 retrieves as well as float32, and sooner.
WEIGHTS = tuple(
    f"{folder}{name}.onnx"
    for name in ("model_quantized", "model_int8", "model")
    for folder in ("onnx/", "")
)
TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"
_MODULES = "modules.json"
_TOKEN_LIMITS = {
    "config.json": "max_position_embeddings",
    "tokenizer_config.json": "model_max_length",
    "sentence_bert_config.json": "max_seq_length",
}
SETTINGS = (TOKENIZER, _POOLING, _MODULES, *_TOKEN_LIMITS)

# Attention costs the square of the length, so even a model that allows more gets no more.
_MOST_TOKENS = 512
_FEWEST_TOKENS = 8
_POOLING_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_LAYERS_WE_APPLY = {"Transformer", "Pooling", "Normalize"}


def local_folder(name_or_folder: str, noun: str, advice: str) -> Path | None:
    """None for a name on the hub. A mistyped path is refused, and never sent there."""
    path = Path(os.path.expanduser(name_or_folder))  # noqa: PTH111 - Path's raises on ~unknown
    if name_or_folder and path.is_dir():
        return path
    if path.exists() or name_or_folder.startswith(("/", ".", "~")):
        raise SetupError(f"The {noun} {name_or_folder!r} is not a folder. {advice}")
    return None


@dataclass(frozen=True, slots=True)
class ModelFolder:
    weights: Path
    tokenizer: Path
    token_limit: int
    pooling: str
    extra_layers: tuple[str, ...]
    """Steps after the pooling, such as Dense, that only the ONNX graph could apply."""

    @classmethod
    def read(cls, folder: Path) -> "ModelFolder":
        weights = next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)
        if weights is None or not (folder / TOKENIZER).is_file():
            missing = "model.onnx or onnx/model.onnx" if weights is None else TOKENIZER
            raise SetupError(
                f"The embedding model's folder {folder} has no {missing}. Set embedding_model to "
                "a folder with an ONNX export and its tokenizer, or use `embedding_model: none`."
            )
        return cls(
            weights,
            folder / TOKENIZER,
            stated_token_limit(folder),
            _pooling(folder),
            _layers(folder),
        )

    def digest(self) -> str:
        """Covers the pooling too, since the same weights pooled otherwise give other vectors."""
        digest = hashlib.sha256(self.pooling.encode())
        for path in sorted(self.weights.parent.iterdir()):
            if is_part_of(path.name, self.weights.name):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()[:12]


def is_part_of(name: str, weights: str) -> bool:
    """Large models keep their tensors beside the graph."""
    return name == weights or name.startswith((f"{weights}_data", f"{weights}.data"))


def stated_token_limit(folder: Path) -> int:
    stated = (read_settings(folder / name, {}).get(key) for name, key in _TOKEN_LIMITS.items())
    usable = [limit for limit in stated if isinstance(limit, int) and limit >= _FEWEST_TOKENS]
    return min([_MOST_TOKENS, *usable])


def _pooling(folder: Path) -> str:
    settings = read_settings(folder / _POOLING, {})
    prefix = "pooling_mode_"
    flags = [key.removeprefix(prefix) for key, on in settings.items() if prefix in key and on]
    named = settings.get("pooling_mode") or [_POOLING_FLAGS.get(flag, flag) for flag in flags]
    mode = "+".join(map(str, named)) if isinstance(named, list) else str(named)
    if mode not in ("", "mean", "cls", "max", "lasttoken"):
        raise SetupError(
            f"{folder / _POOLING} asks for the pooling {mode!r}. "
            "Choose a model that pools by one of mean, cls, max and lasttoken."
        )
    return mode or "mean"


def _layers(folder: Path) -> tuple[str, ...]:
    modules = (each for each in read_settings(folder / _MODULES, []) if isinstance(each, dict))
    kinds = (str(module.get("type")).rpartition(".")[2] for module in modules)
    return tuple(kind for kind in kinds if kind not in _LAYERS_WE_APPLY)


def read_settings(path: Path, absent: dict[str, Any] | list[Any]) -> Any:
    try:
        settings = json.loads(decode(path.read_bytes()))
    except FileNotFoundError:
        return absent
    except ValueError as error:
        raise SetupError(f"{path} is not valid JSON ({error}). Copy the model again.") from None
    if not isinstance(settings, type(absent)):
        raise SetupError(f"{path} doesn't hold a model's settings. Copy the model again.")
    return settings
