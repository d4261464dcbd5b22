"""Writes ONNX's node tests into FOLDER, in their usual layout. The onnx package has only the code that makes them.

usage: node_tests.py FOLDER
"""

import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test.case.node
import onnx.numpy_helper


def as_tensor(value: object) -> onnx.TensorProto | None:
    if isinstance(value, np.ndarray | np.generic):
        return onnx.numpy_helper.from_array(np.asarray(value))
    return value if isinstance(value, onnx.TensorProto) else None


def write_node_tests(folder: Path) -> None:
    """Leaves out those on sequences and optionals. Does nothing if the folder has this version's."""
    stamp = folder.with_suffix(".version")
    if stamp.exists() and stamp.read_text() == onnx.__version__:
        return
    shutil.rmtree(folder, ignore_errors=True)
    with warnings.catch_warnings(action="ignore"):
        tests = onnx.backend.test.case.node.collect_testcases()
    for test in tests:
        if test.model is None or not test.data_sets:
            continue
        inputs, outputs = test.data_sets[0]
        tensors = {f"input_{i}.pb": as_tensor(value) for i, value in enumerate(inputs)}
        tensors |= {f"output_{i}.pb": as_tensor(value) for i, value in enumerate(outputs)}
        files = {name: tensor.SerializeToString() for name, tensor in tensors.items() if tensor is not None}
        if len(files) < len(tensors):
            continue
        data = folder / test.name / "test_data_set_0"
        data.mkdir(parents=True, exist_ok=True)
        (data.parent / "model.onnx").write_bytes(test.model.SerializeToString())
        for name, contents in files.items():
            (data / name).write_bytes(contents)
    stamp.write_text(onnx.__version__)


if __name__ == "__main__":
    write_node_tests(Path(sys.argv[1]))
