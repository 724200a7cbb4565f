"""Opens ONNX Runtime sessions, all with the same settings."""

import os
from typing import Any

import onnx

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

__all__ = ["onnxruntime", "open_session", "session_options"]


def session_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Failures come back as exceptions.
    # A memory plan is kept for every input shape ever seen, and segments have thousands.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def open_session(model: onnx.ModelProto) -> Any:
    """A session that runs on its caller's thread, and which several threads may share."""
    options = session_options()
    # Without this, uint8 × int8 products saturate on AVX2 CPUs that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
