"""ONNX Runtime's CPU provider, of whatever version is installed."""
# pip install onnxruntime

from __future__ import annotations

import ctypes
from typing import Any

import numpy
import onnxruntime

onnxruntime.disable_telemetry_events()
VERSION = onnxruntime.__version__
PARALLEL = True
BFLOAT16 = "tensor(bfloat16)"
BFLOAT16_NUMBER = 16


def run_with_bfloat16(session: Any, sample: dict[str, Any]) -> list[Any]:
    """NumPy lacks the type, so it passes as the upper half of a float32."""
    types = {port.name: port.type for port in session.get_inputs()}
    arrays = {
        name: numpy.array(array.view("uint32") >> 16, "uint16") if types[name] == BFLOAT16 else array
        for name, array in sample.items()
    }
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array, BFLOAT16_NUMBER)
        if types[name] == BFLOAT16
        else onnxruntime.OrtValue.ortvalue_from_numpy(array)
        for name, array in arrays.items()
    }
    return [
        widened(value) if value.data_type() == BFLOAT16 else value.numpy()
        for value in session.run_with_ort_values(None, values)
    ]


def widened(value: Any) -> Any:
    bits = numpy.frombuffer(ctypes.string_at(value.data_ptr(), 2 * int(numpy.prod(value.shape()))), "uint16")
    return (bits.astype("uint32") << 16).view("float32").reshape(value.shape())


def ask(question: Any) -> list[Any]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(question.model, settings, providers=["CPUExecutionProvider"])
    if any(port.type == BFLOAT16 for port in [*session.get_inputs(), *session.get_outputs()]):
        return [run_with_bfloat16(session, sample) for sample in question.samples]
    return [session.run(None, sample) for sample in question.samples]
