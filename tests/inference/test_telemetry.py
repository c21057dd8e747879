"""The libraries that run and download models send no telemetry."""

import os
import subprocess
import sys

import pytest

# The command shows its help, and the worker fails for want of a supervisor.
ENTER = """
import contextlib, os, sys
from memwarden.cli.{} import main
assert "onnxruntime" not in sys.modules
with contextlib.suppress(SystemExit, OSError):
    main()
print("disabled:", os.environ.get("ORT_DISABLE_TELEMETRY"))
"""
FETCH = """
import os, sys
from huggingface_hub.utils import _xet
from memwarden.inference import hub, kinds
import hf_xet

hf_xet.XetSession = lambda config: print("enabled:", config.get("telemetry.enabled"))
before = dict(os.environ)
hub.fetch("Xenova/all-MiniLM-L6-v2", kinds.EMBEDDING)
_xet.get_xet_session()
assert os.environ == before
"""


def last_line(code, *arguments):
    env = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", code, *arguments]
    output = subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL, text=True)
    return output.splitlines()[-1]


@pytest.mark.parametrize("module", ["main", "worker"])
def test_an_entry_point_turns_off_that_of_onnx_runtime_before_it_is_imported(module):
    assert last_line(ENTER.format(module), "token", "--help") == "disabled: 1"


def test_the_hubs_native_downloader_is_told_without_a_variable(model_files):
    assert last_line(FETCH) == "enabled: False"
