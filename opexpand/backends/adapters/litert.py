"""LiteRT's interpreter on the CPU in float32, through the converter onnx2tf."""
# pip install onnx2tf

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path
from typing import Any

import onnx2tf
from ai_edge_litert.interpreter import Interpreter

os.environ["TQDM_DISABLE"] = "1"
# The package would import these anew for each question, which takes ten times as long as a small model.
for module in ("onnx2tf.onnx2tf", "onnx2tf.tflite_builder"):
    importlib.import_module(module)

VERSION = f"{importlib.metadata.version('ai-edge-litert')} with onnx2tf {importlib.metadata.version('onnx2tf')}"
TARGET = "litert"
PARALLEL = True


def in_order(details: list[dict[str, Any]], names: list[str]) -> list[dict[str, Any]]:
    """The converter keeps the order, and most names."""
    named = {detail["name"]: detail for detail in details}
    return [named[name] for name in names] if set(named) == set(names) else details


def run(interpreter: Any, sample: dict[str, Any], question: Any) -> list[Any]:
    inputs = interpreter.get_input_details()
    names = [name for name in sample if len(inputs) == len(sample) or name not in question.unused_inputs]
    if len(names) != len(inputs):
        raise RuntimeError(f"onnx2tf left {len(inputs)} of {len(sample)} inputs")
    for detail, name in zip(in_order(inputs, names), names):
        interpreter.set_tensor(detail["index"], sample[name].astype(detail["dtype"]).reshape(detail["shape"]))
    interpreter.invoke()
    return [
        interpreter.get_tensor(each["index"])
        for each in in_order(interpreter.get_output_details(), question.output_names)
    ]


def ask(question: Any) -> list[Any]:
    # Inputs keep the model's layout; by default their channels would move to the end.
    onnx2tf.convert(
        input_onnx_file_path=question.model,
        output_folder_path="converted",
        not_use_onnxsim=True,
        verbosity="error",
        keep_shape_absolutely_input_names=list(question.samples[0]),
    )
    written = next(Path("converted").glob("*_float32.tflite"), None)
    if written is None:
        raise RuntimeError("the converter wrote nothing")
    os.rename(written, "model.tflite")
    question.compiled.append("model.tflite")
    interpreter = Interpreter("model.tflite", num_threads=1)
    interpreter.allocate_tensors()
    return [run(interpreter, sample, question) for sample in question.samples]
