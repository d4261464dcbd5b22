"""The tutorial on quantising, and samples that come one by one."""

import contextlib
import os
import re
import tempfile
import unittest
import weakref
from pathlib import Path

import numpy as np
import onnx

import opexpand

TUTORIAL = Path(__file__).parents[2] / "docs/quantising.md"
RANDOM = np.random.default_rng(0)


def classifier():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[batch,3,16,16] input) => (float[batch,10] logits) {
            c = Conv(input, w)  r = Relu(c)  p = GlobalAveragePool(r)  logits = Flatten(p) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(RANDOM.normal(0, 1, (10, 3, 3, 3)).astype("f"), "w"))
    return model


class Quantising(unittest.TestCase):
    def setUp(self):
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)

    def test_the_tutorial_runs(self):
        onnx.save(classifier(), "classifier.onnx")
        scope = {"images": RANDOM.standard_normal((40, 3, 16, 16)).astype("f")}
        for code in re.findall(r"```python\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
            exec(code, scope)
        self.assertIn("QuantizeLinear", {node.op_type for node in onnx.load("classifier.qnn.onnx").graph.node})
        self.assertGreater(scope["accuracy"].data["outputs"][0]["snr_db"], 30)

    def test_samples_are_read_once_and_most_are_let_go(self):
        alive, most = weakref.WeakValueDictionary(), 0

        def samples():
            nonlocal most
            for index in range(600):
                alive[index] = array = RANDOM.standard_normal((1, 3, 16, 16), np.float32)
                most = max(most, len(alive))
                yield {"input": array}

        opexpand.rewrite(classifier(), "onnx", quantize="int8", inputs=samples(), report="report.json")
        self.assertIn('"given_samples": 600', Path("report.json").read_text())
        self.assertLess(most, 140)

    def test_an_error_of_the_iterable_reaches_the_caller(self):
        def samples():
            yield {"input": np.zeros((1, 3, 16, 16), "f")}
            raise KeyError("no such image")

        with self.assertRaisesRegex(KeyError, "no such image"):
            opexpand.rewrite(classifier(), "onnx", quantize="int8", inputs=samples())

    def test_too_little_accuracy_is_an_error(self):
        samples = [{"input": RANDOM.standard_normal((1, 3, 16, 16))} for _ in range(8)]
        with self.assertRaisesRegex(opexpand.UnsupportedError, "below 99 dB"):
            opexpand.rewrite(classifier(), "onnx", quantize="int8", inputs=samples, min_snr=99)
