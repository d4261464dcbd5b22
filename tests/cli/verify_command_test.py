"""What `verify` takes and gives: samples as people have them, JSON, and the piece that differs."""

import json
import unittest

import numpy as np
import onnx
import onnxruntime as ort
from program import ProgramTest, parse

REMAINDER = "g (int64[2] a, int64[2] b) => (int64[2] y) { y = Mod(a, b) }"
A, B = np.array([7, 8]), np.array([3, 5])


class Verify(ProgramTest):
    memory_bytes = 4 << 30

    def verdict(self, *arguments, code=0):
        result = self.opexpand("verify", *arguments, "--json")
        self.assertEqual(result.returncode, code, result.stdout + result.stderr)
        return json.loads(result.stdout)

    def test_given_samples_are_checked_beside_seeded_ones(self):
        self.write("m.onnx", parse(REMAINDER))
        np.savez(self.folder / "plain.npz", a=A, b=B)
        (self.folder / "many").mkdir()
        np.savez_compressed(self.folder / "many/first.npz", a=A, b=B)
        np.savez(self.folder / "many/second.npz", a=B, b=A)
        single = ["-i", "a=" + self.write("one/a.npy", A), "-i", "b=" + self.write("one/b.npy", B)]
        seeded = len(self.verdict("m.onnx", "m.onnx")["samples"])
        for flags, count in [
            (single, 1),
            (["--inputs", "plain.npz"], 1),
            (["--inputs", "one"], 1),
            (["--inputs", "many"], 2),
        ]:
            with self.subTest(flags):
                samples = self.verdict("m.onnx", "m.onnx", *flags)["samples"]
                self.assertEqual([sample["verdict"] for sample in samples], ["passed"] * (seeded + count))

    def test_an_archive_may_hold_the_outputs(self):
        self.write("m.onnx", parse(REMAINDER))
        for y, code in [([1, 3], 0), ([1, 4], 1)]:
            np.savez(self.folder / "s.npz", a=A, b=B, y=y)
            self.assertEqual(
                self.verdict("m.onnx", "m.onnx", "--inputs", "s.npz", code=code)["samples"][0]["reference"],
                "the given outputs",
            )

    def test_bad_samples_get_a_message(self):
        verify = ["verify", self.write("m.onnx", parse(REMAINDER)), "m.onnx", "--inputs", "s.npz"]
        np.savez(self.folder / "s.npz", a=A, c=B)
        self.expect_refusal(verify, 2, "s.npz", "lacks input 'b'; it has c")
        self.write("s.npz", (self.folder / "s.npz").read_bytes()[:100])
        self.expect_refusal(verify, 2, "s.npz")

    def test_the_piece_that_differs_is_named_and_saved(self):
        graph = "g (float[4] x) => (float[4] y) { a = Neg(x)  [act] b = Relu(a)  y = Sigmoid(b) }"
        self.write("m.onnx", parse(graph))
        self.write("other.onnx", parse(graph.replace("Relu", "Abs")))
        report = self.verdict("m.onnx", "other.onnx", "--save-failure", "piece", code=1)
        self.assertEqual((report["verdict"], report["divergence"]["value"]), ("failed", "b"))
        self.assertIn("act", report["divergence"]["node"])
        feeds = {"a": onnx.numpy_helper.to_array(onnx.load_tensor(self.folder / "piece/test_data_set_0/input_0.pb"))}
        first, second = (
            ort.InferenceSession(self.folder / f"piece/{name}.onnx").run(["b"], feeds)
            for name in ("original", "rewritten")
        )
        self.assertFalse(np.allclose(first, second))
        self.verdict("piece/original.onnx", "piece/rewritten.onnx", "--inputs", "piece", code=1)

    def test_rewrite_gives_the_same_to_scripts(self):
        self.write("m.onnx", parse("g (float[4] x) => (float[4] y) { a = Neg(x)  y = Softsign(a) }"))
        report = json.loads(
            self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "core", "--verify", "--json")
        )
        self.assertEqual(report["verification"], self.verdict("m.onnx", "out.onnx"))
        self.assertEqual(
            report["verification"]["coverage"], {"pieces": 2, "identical": 1, "agreeing": 1, "branches": 0}
        )


if __name__ == "__main__":
    unittest.main()
