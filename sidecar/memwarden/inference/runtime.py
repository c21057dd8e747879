"""ONNX Runtime, as every model here is run."""

import os
from pathlib import Path

import onnxruntime

# ONNX Runtime reads this once, as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# A sidecar shares its machine, whose size says nothing about the container's quota.
_MOST_DEFAULT_THREADS = 4
_FATAL_ONLY = 4


def open_session(graph: Path | bytes) -> onnxruntime.InferenceSession:
    """A run takes one core."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # A second thread shortens a query only if it spins, on the core that the database needs.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    # Its log of a failed run can quote token ids.
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def default_threads() -> int:
    """How many runs to have at once."""
    affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _MOST_DEFAULT_THREADS)
