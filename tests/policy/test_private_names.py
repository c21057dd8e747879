"""Private names of a library stay in one module, which is checked against each new release."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest

import memwarden

PACKAGE = Path(memwarden.__file__).parent


def test_wasmtime_is_the_release_whose_private_bindings_are_used():
    assert version("wasmtime").startswith("46."), "check policy/wasm/ffi.py against it"


@pytest.mark.parametrize(
    ("private", "module"),
    [
        (
            r"wasmtime[\w.]*\._|from wasmtime import.*\b_|\._context\(\)|\._func\b",
            "policy/wasm/ffi.py",
        ),
        (r"\bgrpc(\.aio)?\._[a-z]|from grpc(\.aio)? import.*\b_|cygrpc", "server/intake.py"),
    ],
    ids=["wasmtime", "grpcio"],
)
def test_one_module_alone_uses_private_names(private, module):
    written = (path for path in PACKAGE.rglob("*.py") if "_pb2" not in path.name)
    using = [path for path in written if re.search(private, path.read_text("utf-8"))]
    assert using == [PACKAGE / module]
