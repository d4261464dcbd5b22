"""OpenVINO's CPU plugin, computing in float32."""
# pip install openvino

from __future__ import annotations

import importlib
import sys
from typing import Any

# With None in its place the telemetry package can't be imported, and OpenVINO does without.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
openvino = importlib.import_module("openvino")

VERSION = openvino.get_version()
PARALLEL = True


def ask(question: Any) -> list[Any]:
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    core = openvino.Core()
    if question.wants_compiled:
        openvino.save_model(core.read_model(question.model), "model.xml", compress_to_fp16=False)
        question.compiled += ["model.xml", "model.bin"]
    compiled = core.compile_model("model.xml" if question.wants_compiled else question.model, "CPU", settings)
    known = {name for port in compiled.inputs for name in port.get_names()}
    runs = []
    for sample in question.samples:
        results = compiled({name: array for name, array in sample.items() if name in known})
        runs.append([results[port].copy() for port in compiled.outputs])
    return runs
