"""What the tests of the Python package share. They run on the installed wheel."""

import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
# That turns OpenVINO's telemetry off.
os.environ["CI"] = "true"


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20, "com.example" : 1]> ' + graph)


def ops_of(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def on_ort(model, inputs):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


class Test(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def start(self, *command):
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=900)

    def python(self, code):
        done = self.start(sys.executable, "-c", textwrap.dedent(code))
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def command(self, *arguments):
        return self.start(Path(sys.executable).with_name("opexpand"), *arguments)
