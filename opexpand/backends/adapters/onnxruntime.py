"""ONNX Runtime's CPU provider, of whatever version is installed."""
# pip install onnxruntime

from __future__ import annotations

from typing import Any

import onnxruntime

onnxruntime.disable_telemetry_events()
VERSION = onnxruntime.__version__
PARALLEL = True


def ask(question: Any) -> list[Any]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(question.model, settings, providers=["CPUExecutionProvider"])
    return [session.run(None, sample) for sample in question.samples]
