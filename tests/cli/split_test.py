"""rewrite --split. The chain is run as a user would: each part on ONNX Runtime, connected as parts.json says."""

import json
import os
import sys
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from program import ProgramTest, parse

RANDOM = np.random.default_rng(0)
TARGET = "extends = 'core'\nstatic_shapes = true\n"
WITHOUT_ACOS = ["--expand", "Atan", "--expand", "Sqrt", "--expand", "Pow"]
DETECTOR = """g (float[8,64] x) => (float[n] picked, float[8,64] features) <float zero = {0}, int64[1] flat = {-1}> {
  a = MatMul(x, w)  features = Gelu(a)  row = Reshape(features, flat)
  positive = Greater(row, zero)  where = NonZero(positive)  at = Reshape(where, flat)  picked = Gather(row, at) }"""
SANDWICH = """g (float[8,64] x) => (float[8,64] y) {
  a = MatMul(x, w)  b = Acos(a)  c = Softsign(b)  side = Tanh(x)  d = MatMul(c, w)  y = Add(d, side) }"""


class Split(ProgramTest):
    memory_bytes = 4 << 30

    def model(self, graph):
        model = parse(graph)
        weights = RANDOM.normal(size=(64, 64)).astype(np.float32) / 200
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        self.write("npu.toml", TARGET)
        return self.write("m.onnx", model)

    def split(self, graph, *more):
        self.succeed("rewrite", self.model(graph), "-o", "parts", "--target", "npu.toml", "--split", *more)
        manifest = json.loads((self.folder / "parts/parts.json").read_text())
        original = onnxruntime.InferenceSession(self.folder / "m.onnx")
        inputs = {each.name: RANDOM.normal(size=each.shape).astype(np.float32) for each in original.get_inputs()}
        results = []
        for part in manifest["parts"]:
            onnx.checker.check_model(self.folder / "parts" / part["file"], full_check=True)
            feeds = {
                each["name"]: (inputs if each["from"] is None else results[each["from"]])[each["name"]]
                for each in part["inputs"]
            }
            names = [each["name"] for each in part["outputs"]]
            session = onnxruntime.InferenceSession(self.folder / "parts" / part["file"])
            results.append(dict(zip(names, session.run(names, feeds), strict=True)))
        given = {name: value for result in results for name, value in result.items()}
        for name, expected in zip(manifest["outputs"], original.run(None, inputs), strict=True):
            np.testing.assert_allclose(given[name], expected, rtol=1e-4, atol=1e-6)
        return [(part["runs_on"], self.ops(part["file"])) for part in manifest["parts"]]

    def ops(self, file):
        return [node.op_type for node in onnx.load(self.folder / "parts" / file).graph.node]

    def test_a_tail_of_dynamic_shapes_goes_to_the_cpu(self):
        (first, head), (second, tail) = self.split(DETECTOR, "--verify")
        self.assertEqual((first, second), ("target", "cpu"))
        self.assertTrue("MatMul" in head and "Gelu" not in head)
        self.assertEqual(tail, ["NonZero", "Reshape", "Gather"])

    def test_heavy_work_after_a_blocked_node_returns_to_the_target(self):
        parts = self.split(SANDWICH, *WITHOUT_ACOS)
        self.assertEqual([place for place, _ in parts], ["target", "cpu", "target"])
        self.assertEqual(parts[1][1], ["Acos"])

    def test_light_work_is_not_worth_a_part(self):
        graph = "g (float[8,64] x) => (float[8,64] y) { a = MatMul(x, w)  b = Acos(a)  c = Neg(b)  y = Add(c, x) }"
        parts = self.split(graph, *WITHOUT_ACOS)
        self.assertEqual(parts, [("target", ["MatMul"]), ("cpu", ["Acos", "Neg", "Add"])])

    def test_a_sequence_stays_inside_a_part(self):
        graph = """g (float[8,64] x) => (float[8,n] y) <int64 one = {1}, float zero = {0}> {
          list = SequenceConstruct(x)  a = MatMul(x, w)  top = ReduceMax<keepdims = 0>(a)  some = Greater(top, zero)
          at = Cast<to = 7>(some)  longer = SequenceInsert(list, a, at)  y = ConcatFromSequence<axis = 1>(longer) }"""
        self.assertEqual([place for place, _ in self.split(graph)], ["target", "cpu"])

    def test_run_and_verify_take_the_folder(self):
        self.split(DETECTOR)
        self.write("x.npy", x := RANDOM.normal(size=(8, 64)).astype(np.float32))
        expected = onnxruntime.InferenceSession(self.folder / "m.onnx").run(None, {"x": x})
        for actual, wanted in zip(self.results("parts", "-i", "x=x.npy"), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-6)
        self.succeed("verify", "m.onnx", "parts")
        part = onnx.load(self.folder / "parts/0-target.onnx")
        next(node for node in part.graph.node if node.op_type == "Erf").op_type = "Tanh"
        self.write("parts/0-target.onnx", part)
        self.expect_refusal(["verify", "m.onnx", "parts"], 1)

    def test_a_new_split_replaces_the_old_parts_and_nothing_else(self):
        self.split(SANDWICH, *WITHOUT_ACOS)
        self.write("parts/notes.txt", "mine")
        self.split(SANDWICH)
        self.assertEqual(sorted(os.listdir(self.folder / "parts")), ["0-target.onnx", "notes.txt", "parts.json"])

    def test_any_number_of_places(self):
        step = """m{0} = MatMul(x{0}, w)  n{0} = NonZero(m{0})  t{0} = Transpose(n{0})  g{0} = GatherND(m{0}, t{0})
          s{0} = Softmax(g{0})  x{1} = ScatterND(m{0}, t{0}, s{0}) """
        layers = "".join(step.format(i, i + 1) for i in range(80))
        model = self.model(f"g (float[8,64] x0) => (float[8,64] x80) {{ {layers} }}")
        self.succeed("rewrite", model, "-o", "parts", "--target", "qnn", "--split")
        self.assertGreater(len(os.listdir(self.folder / "parts")), 128)
        inputs = {"x0": RANDOM.normal(size=(8, 64)).astype(np.float32)}
        expected = onnxruntime.InferenceSession(self.folder / model).run(None, inputs)
        np.testing.assert_allclose(
            self.results("parts", "-i", "x0=" + self.write("x.npy", inputs["x0"])), expected, rtol=1e-4
        )

    def test_an_input_with_a_default_is_marked(self):
        model = self.model("g (float[2] x, float[2] k = {1, 2}) => (float[2] y) { y = Mul(x, k) }")
        self.succeed("rewrite", model, "-o", "parts", "--target", "npu.toml", "--split")
        inputs = json.loads((self.folder / "parts/parts.json").read_text())["parts"][0]["inputs"]
        self.assertEqual({each["name"]: each.get("has_default") for each in inputs}, {"x": None, "k": True})

    def test_bad_uses_are_refused(self):
        self.split(DETECTOR)
        rewrite = ["rewrite", "m.onnx", "--target", "npu.toml", "--split"]
        self.expect_refusal([*rewrite, "-o", "npu.toml"], 2, "names a folder")
        self.expect_refusal([*rewrite, "-o", "other", "--partial"], 2, "--partial")
        self.expect_refusal(["rewrite", "parts/0-target.onnx", *rewrite[2:], "-o", "parts"], 2, "the model")
        self.write("lone.onnx", parse("g (float[2] x) => (float[2] y) { y = local.Unknown(x) }"))
        self.expect_refusal(["rewrite", "lone.onnx", *rewrite[2:], "-o", "other"], 1, "no part", "local.Unknown")
        manifest = (self.folder / "parts/parts.json").read_text()
        nested = '{"format":' + "[" * 200_000 + "]" * 200_000 + "}"
        outside = manifest.replace("1-cpu", "../1-cpu")
        for text, words in {"{": "parts.json", outside: "not in its folder", nested: "nest deeper"}.items():
            self.write("parts/parts.json", text)
            self.expect_refusal(["run", "parts"], 2, words)
        self.assertFalse((self.folder / "other").exists())

    def test_what_the_backend_fails_goes_to_the_cpu(self):
        adapter = str(Path(__file__).resolve().parent / "scripted_adapter.py")
        with mock.patch.dict(os.environ, FAULTS='{"Sin": "lie", "Cos": "lie"}', OPEXPAND_CACHE=""):
            parts = self.split(
                SANDWICH.replace("Acos", "Sin"), "--backend", adapter, "--backend-python", sys.executable
            )
        self.assertEqual([place for place, _ in parts], ["target", "cpu", "target"])
        self.assertEqual(parts[1][1], ["Sin"])


if __name__ == "__main__":
    unittest.main()
