"""Starts opexpand as a user does, in a folder of the test's own, under caps on memory and time."""

import os
import resource
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

OPEXPAND = os.environ["OPEXPAND"]
# The tools' environment has Graphviz beside Python.
os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
# A sanitizer reserves terabytes for itself, and is many times slower.
SANITIZED = os.environ.get("OPEXPAND_SANITIZED") == "1"
# Only so that a hang fails the test.
CPU_SECONDS = 900 if SANITIZED else 60
PATIENCE_SECONDS = 1800

HEADER = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]> '


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(HEADER + graph)


def on_ort(model: onnx.ModelProto, inputs: dict[str, NDArray[Any]]) -> list[NDArray[Any]]:
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    return list(onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, inputs))


def make_external(tensor: onnx.TensorProto, location: str, offset: int = 0) -> None:
    tensor.ClearField("raw_data")
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))


def weighted_model(count: int, location: str, offset: int = 0) -> onnx.ModelProto:
    """y = Softsign(x + w), where x is a scalar and w is external."""
    model = parse(f"g (float x) => (float[{count}] y) <float[{count}] w = {{}}> {{ s = Add(x, w) y = Softsign(s) }}")
    make_external(model.graph.initializer[0], location, offset)
    return model


class ProgramTest(unittest.TestCase):
    memory_bytes = 512 << 20

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, name: str, contents: bytes | str | onnx.ModelProto | NDArray[Any]) -> str:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, np.ndarray) and name.endswith(".npy"):
            np.save(path, contents)
        elif isinstance(contents, np.ndarray):
            onnx.save_tensor(onnx.numpy_helper.from_array(contents), path)
        elif isinstance(contents, onnx.ModelProto):
            path.write_bytes(contents.SerializeToString())
        else:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return name

    def files(self) -> dict[str, bytes]:
        return {str(p.relative_to(self.folder)): p.read_bytes() for p in self.folder.rglob("*") if p.is_file()}

    def opexpand(self, *arguments: str, set_up: Callable[[], None] = lambda: None) -> subprocess.CompletedProcess[str]:
        def confine() -> None:
            # Each thread's stack counts as memory.
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:4])
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
            if not SANITIZED:
                resource.setrlimit(resource.RLIMIT_DATA, (self.memory_bytes, self.memory_bytes))
            set_up()

        return subprocess.run(
            [OPEXPAND, *arguments],
            cwd=self.folder,
            preexec_fn=confine,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )

    def succeed(self, *arguments: str) -> str:
        result = self.opexpand(*arguments)
        self.assertEqual(result.returncode, 0, f"{arguments}\n{result.stdout}{result.stderr}")
        return result.stdout

    def expect_refusal(self, arguments: list[str], code: int, *words: str) -> None:
        result = self.opexpand(*arguments)
        report = f"{arguments}\n{result.stdout}{result.stderr}"[:2000]
        self.assertEqual(result.returncode, code, report)
        for word in words:
            self.assertTrue(word in result.stdout + result.stderr, f"no '{word}' in {report}")

    def results(self, model: str, *options: str) -> list[NDArray[Any]]:
        with tempfile.TemporaryDirectory() as outputs:
            self.succeed("run", model, "--outputs", outputs, *options)
            return [onnx.numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(Path(outputs).iterdir())]
