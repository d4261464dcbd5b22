"""show's pictures of large models, and their marks on the CPU's nodes."""

import json
import os
import re
import sys
import unittest
from pathlib import Path
from unittest import mock

from program import ProgramTest, parse

SCRIPTED = [
    "--backend",
    str(Path(__file__).resolve().with_name("scripted_adapter.py")),
    "--backend-python",
    sys.executable,
]
LAYER = ["Sin", "Abs", "Sqrt", "Neg", "Tanh", "Exp", "Relu", "Cos", "Erf", "Sigmoid"]


def chain(ops):
    nodes = " ".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    return parse(f"g (float[2,8] v0) => (float[2,8] v{len(ops)}) {{ {nodes} }}")


class Pictures(ProgramTest):
    memory_bytes = 4 << 30

    def labels(self, *arguments):
        self.succeed("show", *arguments, "-o", "g.dot")
        text = (self.folder / "g.dot").read_text()
        return re.findall(r'^\d+ \[label="(.*?)"', text, re.M), re.findall(r'cluster_\d+ \{ label="(.*?)"', text)

    def test_the_layers_of_a_large_model_are_drawn_once(self):
        self.write("m.onnx", chain(["Floor", *LAYER * 20, "Ceil"]))
        boxes, frames = self.labels("m.onnx")
        self.assertEqual(frames, ["20 times"])
        self.assertEqual([box.split("\\n")[0] for box in boxes], ["v1", "10 nodes, up to v11", "v202", "v0", "v202"])
        self.assertEqual(
            sorted(re.findall(r"(\d+)->(\d+)", (self.folder / "g.dot").read_text())),
            [("0", "1"), ("1", "2"), ("2", "4"), ("3", "0")],
        )
        self.assertEqual(len(self.labels("m.onnx", "--all-nodes")[0]), 204)

    def test_blocks_hold_every_node_of_a_model_without_repeats(self):
        ops = [LAYER[bin(i * i * 7919).count("1") * i % 10] for i in range(400)]
        self.write("m.onnx", chain(ops))
        boxes, frames = self.labels("m.onnx")
        self.assertEqual(frames, [])
        self.assertEqual(sum(int(box.split()[0]) for box in boxes[:-2]), 400)
        self.assertLess(len(boxes), 60)

    def test_a_backends_fallbacks_are_marked_in_every_layer(self):
        self.write("m.onnx", chain(LAYER * 20))
        self.enterContext(mock.patch.dict(os.environ, FAULTS=json.dumps({"Tanh": "cpu"}), OPEXPAND_CACHE=""))
        boxes, frames = self.labels("m.onnx", *SCRIPTED)
        self.assertEqual((frames, [box for box in boxes if "CPU" in box]), (["20 times"], ["CPU: v5\\nTanh"]))
        self.expect_refusal(["show", "m.onnx", *SCRIPTED], 2, "need -o")

    def test_the_cpus_parts_of_a_split_model_are_marked(self):
        self.write("m.onnx", chain(["Relu", "Atan", "Relu"]))
        self.write("t.toml", 'format = 1\nops = ["Relu"]\n')
        self.succeed("rewrite", "m.onnx", "-o", "parts", "--target", "t.toml", "--split")
        self.assertEqual(self.labels("parts")[0][:3], ["Relu", "CPU: Atan", "Relu"])


if __name__ == "__main__":
    unittest.main()
