"""check names why nodes are blocked, and the command that it prints works in a shell."""

import json
import os
import subprocess
import unittest
from pathlib import Path

from program import OPEXPAND, ProgramTest, parse


class Causes(ProgramTest):
    def check(self, model, *more, target="qnn"):
        self.write("my model.onnx", parse(model) if isinstance(model, str) else model)
        result = self.opexpand("check", "my model.onnx", "--target", target, "--json", *more)
        self.assertEqual(result.returncode, 1, result.stderr)
        report = json.loads(result.stdout)
        path = os.pathsep.join([str(Path(OPEXPAND).parent), os.environ["PATH"]])
        done = subprocess.run(report["command"], shell=True, cwd=self.folder, env={"PATH": path}, capture_output=True)
        self.assertEqual((done.returncode, b"Wrote" in done.stdout), (0, True), f"{report['command']}\n{done.stderr}")
        return report

    def test_nodes_that_only_follow_a_dynamic_shape_count_for_its_source(self):
        graph = """g (float[8] x) => (float[n] y) <float zero = {0}, int64[1] flat = {-1}> {
          t = Tanh(x)  some = Greater(t, zero)  where = NonZero(some)  at = Reshape(where, flat)
          a = Gather(t, at)  b = Exp(a)  y = Relu(b) }"""
        report = self.check(graph)
        (cause,) = report["causes"]
        self.assertTrue(cause["what"].startswith("NonZero"))
        self.assertEqual(cause["count"], report["blocked_nodes"])
        self.assertTrue(report["command"].endswith("--split"))

    def test_an_unknown_op_among_them_is_a_cause_of_its_own(self):
        graph = """g (float[8] x) => (float[1,n] y) { t = Tanh(x)  where = NonZero(t)  a = Cast<to = 1>(where)
          y = local.Unknown(a) }"""
        self.assertEqual(
            sorted(cause["what"].split()[0] for cause in self.check(graph)["causes"]), ["NonZero", "local.Unknown"]
        )

    def test_a_dim_that_is_a_sum_gets_the_sum(self):
        graph = """g (float[past] a, float[new] b, float[total] c) => (float[total] y) {
          both = Concat<axis = 0>(a, b)  y = Add(both, c) }"""
        self.assertIn("--dim total=12", self.check(graph, "--dim", "past=9", "--dim", "new=3")["command"])

    def test_only_the_dims_that_matter_are_named(self):
        graph = "g (float[batch,n,n] x) => (float[batch] y) { y = Det(x) }"
        self.write("t.toml", "extends = 'core'\nremove = ['Loop']\n")
        command = self.check(graph, target="t.toml")["command"]
        self.assertTrue("--dim n=" in command and "batch" not in command, command)

    def test_the_input_that_picks_a_branch_is_frozen(self):
        graph = """g (float[4] x, int64 rate) => (float[4] y) <int64 usual = {16000}> {
          is_usual = Equal(rate, usual)
          y = If(is_usual) <then_branch = a () => (float[4] p) { p = Relu(x) },
                            else_branch = b () => (float[4] q) { q = local.Unknown(x) }> }"""
        self.assertIn("--const rate=16000", self.check(graph)["command"])

    def test_names_stay_text_in_the_command(self):
        model = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
        for value in (*model.graph.input, *model.graph.output):
            value.type.tensor_type.shape.dim[0].dim_param = "-it's $(touch hacked) `touch hacked`; n"
        self.check(model)
        self.assertNotIn("hacked", self.files())

    def test_the_size_is_that_of_the_file(self):
        model = str(Path(__file__).resolve().parents[2] / "examples/transformer_block.onnxtxt")
        size = json.loads(self.succeed("check", model, "--target", "core", "--json"))["projected_bytes"]
        self.succeed("rewrite", model, "--target", "core", "-o", "out.onnx")
        self.assertAlmostEqual(size / len(self.files()["out.onnx"]), 1, delta=0.01)


if __name__ == "__main__":
    unittest.main()
