"""MNN's converter and its CPU backend."""
# pip install MNN

from __future__ import annotations

import os
from typing import Any

# The converter itself. MNN's `mnnconvert` command wraps it in code that installs a logging client and reports each use.
import _tools
import MNN
import numpy
from MNN import expr

VERSION = MNN.version()
TARGET = "mnn-3.6"
PARALLEL = True


def to_mnn(array: Any) -> Any:
    if array.dtype.kind == "f":
        numpy_type, mnn_type = "float32", expr.float
    elif array.dtype.name == "uint8":
        numpy_type, mnn_type = "uint8", expr.uint8
    else:
        numpy_type, mnn_type = "int32", expr.int
    return expr.const(numpy.ascontiguousarray(array, numpy_type), list(array.shape), expr.NCHW, mnn_type)


def ask(question: Any) -> list[Any]:
    _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", question.model, "--MNNModel", "model.mnn", "--bizCode", "none"])
    if not os.path.isfile("model.mnn"):
        raise RuntimeError("the converter wrote nothing")
    question.compiled.append("model.mnn")
    module = MNN.nn.load_module_from_file("model.mnn", list(question.samples[0]), question.output_names, thread_num=1)
    runs = []
    for sample in question.samples:
        results = module.forward([to_mnn(array) for array in sample.values()])
        if not results:
            raise RuntimeError("the run gave nothing")
        # An array from read() borrows the memory of its variable.
        plain = [expr.convert(result, expr.NCHW) for result in results]
        runs.append([numpy.array(result.read()) for result in plain])
    return runs
