from pathlib import Path

import pytest

from memwarden.inference import hub
from memwarden.inference.embedder import DEFAULT_MODEL
from memwarden.inference.kinds import EMBEDDING


@pytest.fixture(scope="session")
def model_files():
    return hub.fetch(DEFAULT_MODEL, EMBEDDING)


@pytest.fixture
def folder(model_files, tmp_path):
    """The default model as a folder of one's own. Its weights are a link: unlink to change them."""
    target = Path(tmp_path, "my model")
    (target / "onnx").mkdir(parents=True)
    for settings in model_files.glob("*.json"):
        (target / settings.name).write_bytes(settings.read_bytes())
    (target / "onnx/model_quantized.onnx").symlink_to(model_files / "onnx/model_quantized.onnx")
    return target
