"""Targets that compute in float16. The judge is onnx.reference, on a copy of the result with float16 for float32."""

import json
import unittest

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from program import ProgramTest, on_ort, parse

RANDOM = np.random.default_rng(0)
NORM = """squares = Mul({0}, {0})  mean = ReduceMean(squares, last)
    safe = Add(mean, tiny)  root = Sqrt(safe)  y = Div({0}, root)"""
CONSTANTS = "float tiny = {1e-5}, int64[1] last = {-1}"
POWER = "g (float[4] x) => (float[4] y) { [grow] e = Exp(x)  y = Log(e) }"


def in_float16(model, x):
    half = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in half.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(half).run(None, {"x": x.astype(np.float16)})[0]


class InFloat16(ProgramTest):
    def command(self, graph, x=None, *flags):
        target = self.write("npu.toml", "extends = 'onnx'\ncomputes_in = 'float16'\n")
        sample = [] if x is None else ["-i", "x=" + self.write("x.npy", np.asarray(x, "f"))]
        return ["rewrite", self.write("m.onnx", parse(graph)), "-o", "out.onnx", "--target", target, *sample, *flags]

    def result(self):
        return onnx.load(self.folder / "out.onnx")

    def expect_right(self, graph, x):
        expected = on_ort(parse(graph), {"x": x})[0]
        np.testing.assert_allclose(on_ort(self.result(), {"x": x})[0], expected, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(in_float16(self.result(), x), expected, atol=0.01)

    def test_the_opset_rises_to_reach_the_fused_op(self):
        graph = f"g (float[2,8] x) => (float[2,8] y) <{CONSTANTS}> {{ {NORM.format('x')} }}"
        said = self.succeed(*self.command(graph))
        self.assertEqual([node.op_type for node in self.result().graph.node], ["RMSNormalization"])
        self.assertIn("the opset rises from 20 to 23", said)
        self.assertEqual(said.count("It is assumed that"), 1)

    def test_at_a_fixed_opset_the_spelling_cannot_overflow(self):
        graph = f"g (float[2,8] x) => (float[2,8] y) <{CONSTANTS}> {{ {NORM.format('x')} }}"
        self.succeed(*self.command(graph, None, "--opset", "18"))
        self.expect_right(graph, RANDOM.normal(0, 3000, (2, 8)).astype("f"))

    def test_a_large_stream_is_carried_at_a_fraction_of_its_size(self):
        graph = f"""g (float[1,2] x) => (float[1,2] y) <{CONSTANTS}, float[2,2] w = {{400, 9, -7, 300}}> {{
            branch = MatMul(x, w)  positive = Relu(branch)  stream = Add(x, positive)  {NORM.format("stream")} }}"""
        x = np.array([[900, 500]], "f")
        said = self.succeed(*self.command(graph, x, "--opset", "18", "--verify"))
        self.assertIn("it is carried at 1/64 of its size", said)
        self.expect_right(graph, x)

    def test_an_overflow_on_a_sample_is_refused_with_its_node(self):
        self.expect_refusal(self.command(POWER, [1, 2, 3, 12]), 1, "'grow' (Exp) overflows", "162755", "--split")
        self.assertFalse((self.folder / "out.onnx").exists())
        self.expect_refusal(self.command(POWER, [1, 2, 3, 12], "--verify"), 1, "'grow' (Exp) overflows")
        self.succeed(*self.command(POWER, [1, 2, 3, 4], "--verify"))

    def test_check_says_what_rewrite_would(self):
        _, model, _, _, *flags = self.command(POWER, [1, 2, 3, 12])
        self.expect_refusal(["check", model, *flags], 1, "'grow' (Exp) overflows")

    def test_split_leaves_an_overflow_to_the_cpu(self):
        graph = """g (float[4] x) => (float[4] y) { r = Relu(x)  e = Exp(r)  l = Log(e)  y = Tanh(l) }"""
        command = self.command(graph, [1, 2, 3, 12], "--split", "--json")
        command[3] = "parts"
        parts = json.loads(self.succeed(*command))["parts"]
        ops = {
            node.op_type: part["runs_on"]
            for part in parts
            for node in onnx.load(self.folder / "parts" / part["file"]).graph.node
        }
        self.assertEqual((ops["Exp"], ops["Log"]), ("cpu", "cpu"))
        self.assertIn("target", ops.values())

    def test_float_indices_into_a_long_table_are_refused(self):
        graph = "g (float[2] x, float[{}] table) => (float[2] y) {{ i = Cast<to = 7>(x)  y = Gather(table, i) }}"
        self.expect_refusal(self.command(graph.format(5000)), 1, "5000 rows", "2048")
        self.succeed(*self.command(graph.format(2000)))

    def test_verify_runs_a_targets_arithmetic_on_any_model(self):
        model, sample = self.write("m.onnx", parse(POWER)), self.write("x.npy", np.array([1, 2, 3, 12], "f"))
        self.succeed("verify", model, model, "-i", f"x={sample}")
        self.expect_refusal(["verify", model, model, "-i", f"x={sample}", "--target", "qnn"], 1, "(Exp) overflows")

    def test_verify_names_ids_that_another_tool_has_rounded(self):
        graph = "g ({0}[2] x, {0}[6400] table) => ({0}[2] y) {{ [round] i = Cast<to = 7>(x)  y = Gather(table, i) }}"
        models = [self.write(f"{name}.onnx", parse(graph.format(name))) for name in ("float", "float16")]
        np.savez(self.folder / "ids.npz", x=np.array([2049, 4099], "f"), table=np.arange(6400, dtype="f") % 10)
        self.expect_refusal(["verify", *models, "--inputs", "ids.npz"], 1, "'round' (Cast) needs more digits")

    def test_show_lists_intervals_and_roles(self):
        graph = "g (float[2] x) => (float[2] y) { s = Sigmoid(x)  y = Cos(s) }"
        lines = self.succeed("show", self.write("m.onnx", parse(graph)), "--ranges").splitlines()
        self.assertIn("s Sigmoid float32 [0, 1] an angle", [" ".join(line.split()) for line in lines])


if __name__ == "__main__":
    unittest.main()
