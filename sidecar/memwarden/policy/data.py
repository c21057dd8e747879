"""Merges data files into the `data` document, nested by folder as in an OPA bundle."""

import json
import math
from collections.abc import Iterable
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.policy import opa
from memwarden.policy.modules import Ref
from memwarden.policy.source import PolicyFile


def parse_data(source: PolicyFile) -> Any:
    try:
        if source.path.endswith(".json"):
            value = json.loads(source.text, parse_float=_finite, parse_constant=_finite)
        else:
            value = json.loads(opa.yaml_as_json(source))[0]
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise SetupError(f"{source.path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        raise SetupError(
            f"{source.path}: holds NaN, an endless number, half a surrogate pair, or is nested "
            "too deeply; keep to plain JSON values"
        ) from None
    if not source.mount and not isinstance(value, dict):
        raise SetupError(
            f"{source.path}:1: must hold an object; put the value under a key, "
            "or the file in a folder that names it"
        )
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def nested(path: Ref, value: Any) -> Any:
    for key in reversed(path):
        value = {key: value}
    return value


def merge(documents: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """One document from several, each with the name of its file."""
    merged: dict[str, Any] = {}
    for file, document in documents:
        merged = _merge(merged, document, file, "data")
    return merged


def _merge(old: Any, new: Any, file: str, path: str) -> dict[str, Any]:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        raise SetupError(f"{file}: {path} is set by another data file too; keep one of them")
    both = {key: _merge(old[key], new[key], file, f"{path}.{key}") for key in new if key in old}
    return old | new | both
