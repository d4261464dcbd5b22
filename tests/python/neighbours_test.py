"""The package lives beside libraries that bring their own copies of what it is built on, and the tutorial runs."""

import re
from pathlib import Path

from support import ROOT, Test

import opexpand

WORK = """
import numpy as np
model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 20]>'
  'g (float[1,8,32,32] x, float[8,8,3,3] w) => (float[1,8,30,30] y) { c = Conv(x, w)  y = Gelu(c) }')
x, w = torch.randn(1, 8, 32, 32), torch.randn(8, 8, 3, 3)
inputs = {"x": x.numpy(), "w": w.numpy()}
result = opexpand.rewrite(model, "core", verify=True)
network = openvino.Core().read_model(result.SerializeToString())
answers = [
    opexpand.compile(model).run(inputs)[0],
    onnxruntime.InferenceSession(result.SerializeToString()).run(None, inputs)[0],
    openvino.compile_model(network, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs)[0],
]
for answer in answers:
    np.testing.assert_allclose(answer, torch.nn.functional.gelu(torch.conv2d(x, w)).numpy(), atol=1e-3)
assert opexpand.Toolkit().test("Softsign")
"""


class Neighbours(Test):
    def test_any_order_of_imports_works(self):
        others = ["torch", "onnx", "openvino", "onnxruntime"]
        for order in (["opexpand", *others], [*others, "opexpand"], ["torch", "opexpand", *others[:0:-1]]):
            with self.subTest(order):
                self.python(f"import {', '.join(order)}\n{WORK}")

    def test_it_loads_nothing_of_the_checkout_or_of_other_packages(self):
        maps = "{line.split()[-1] for line in open('/proc/self/maps') if '.so' in line}"
        loaded = self.python(
            f"import sys, json, html, tempfile, inspect; old = {maps}; import opexpand; "
            f"print(*({maps} - old)); assert 'numpy' not in sys.modules"
        ).split()
        foreign = [path for path in loaded if not Path(path).is_relative_to(Path(opexpand.__file__).resolve().parent)]
        self.assertGreater(len(loaded), 5)
        self.assertEqual(
            [path for path in foreign if not re.search(r"lib-dynload|/lib(gcc_s|dl|rt|m|pthread)[.-]", path)], []
        )


class Manual(Test):
    def test_the_tutorial_runs(self):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
        self.assertGreater(len(blocks), 3)
        self.python("\n".join(blocks))

    def test_the_readmes_example_runs(self):
        (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
        text = (ROOT / "examples/transformer_block.onnxtxt").read_text()
        self.python(f"import onnx\nonnx.save(onnx.parser.parse_model({text!r}), 'model.onnx')\n{example}")
