"""Faults that show only on some sizes, values or parts of an output, and what a verdict says that it has not seen."""

import json
import os
import sys
import unittest
from unittest import mock

import numpy as np
import onnx
from program import ProgramTest, parse

ADAPTER = """
import os, time
import numpy as np, onnx, onnxruntime
VERSION = "1"
PRECISION = "{precision}"
def answer(session, sample, ops):
    (y,) = session.run(None, sample)
    {fault}
    return [y]
def ask(question):
    {before}
    ops = [node.op_type for node in onnx.load(question.model).graph.node]
    session = onnxruntime.InferenceSession(question.model)
    return [answer(session, sample, ops) for sample in question.samples]
"""


class Verify(ProgramTest):
    memory_bytes = 4 << 30

    def verify(self, signature, right, other, *flags):
        self.write("a.onnx", parse(f"g {signature} {{ {right} }}"))
        self.write("b.onnx", parse(f"g {signature} {{ {other} }}"))
        return json.loads(self.opexpand("verify", "a.onnx", "b.onnx", "--json", *flags).stdout)

    def test_an_image_of_odd_size_is_tried(self):
        pool = "y = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = {}>(x)".format
        self.assertEqual(self.verify("(float[1,3,h,w] x) => (float[1,3,?,?] y)", pool(1), pool(0))["verdict"], "failed")

    def test_a_name_does_not_make_a_mask(self):
        signature = "(float[2,8] mask) => (float[2,8] y)"
        self.assertEqual(self.verify(signature, "y = Abs(mask)", "y = Mul(mask, mask)")["verdict"], "failed")

    def test_a_mask_in_use_keeps_its_zeros_and_ones(self):
        signature = "(float[2,8] x, float[2,8] mask) => (float[2,8] y) <float one = {1}, float fill = {-1e9}>"
        added = "h = Sub(one, mask) b = Mul(h, fill) s = Add(x, b) y = Softmax(s)"
        picked = "k = Cast<to = 9>(mask) t = Where(k, x, fill) y = Softmax(t)"
        self.assertEqual(self.verify(signature, added, picked)["verdict"], "passed")

    def test_integers_must_keep_their_width(self):
        for narrow in (onnx.TensorProto.INT8, onnx.TensorProto.INT16):
            cut = f"t = Cast<to = {narrow}>(x) u = Cast<to = 7>(t) y = Neg(u)"
            self.assertEqual(self.verify("(int64[6] x) => (int64[6] y)", "y = Neg(x)", cut)["verdict"], "failed")

    def test_an_output_that_is_not_given_is_not_verified(self):
        np.savez(self.folder / "s.npz", x=np.float32([1, 2]), y=np.float32([2, 4]))
        pair = "y = local.Twice(x) z = Exp(x)", "y = Add(x, x) z = Exp(x)"
        report = self.verify("(float[2] x) => (float[2] y, float[2] z)", *pair, "--inputs", "s.npz")
        self.assertEqual(report["verdict"], "not verified")
        self.assertIn("'z'", report["gaps"][0])

    def test_a_fill_hides_no_fault_in_given_outputs(self):
        np.savez(self.folder / "s.npz", x=np.float32([1, 2, 3]), y=np.float32([2, 4, -1e4]))
        signature = "(float[3] x) => (float[3] y) <bool[3] keep = {1, 1, 0}, float fill = {-1e4}, float k = {%g}>"
        pair = "t = local.Twice(x) y = Where(keep, t, fill)", "t = Mul(x, k) y = Where(keep, t, fill)"
        self.assertEqual(self.verify(signature % 2, *pair, "--inputs", "s.npz")["verdict"], "passed")
        self.assertEqual(self.verify(signature % 2.02, *pair, "--inputs", "s.npz")["verdict"], "failed")

    def test_a_dim_that_has_one_size_is_named(self):
        signature = "(float[n,2,3] x) => (float[n,3,3] y) <float[1,1,3] token = {1, 2, 3}>"
        pair = ["y = Concat<axis = 1>(token, x)"] * 2
        report = self.verify(signature, *pair)
        self.assertEqual(report["notes"], ["Dim 'n' is dynamic, but the original ran only at size 1."])
        self.assertEqual(self.verify(signature, *pair, "--dim", "n=1:8")["verdict"], "not verified")
        self.assertEqual(self.verify(signature, *pair, "--dim", "n=1")["notes"], [])


class Backend(ProgramTest):
    memory_bytes = 4 << 30

    def setUp(self):
        super().setUp()
        self.enterContext(mock.patch.dict(os.environ, {"OPEXPAND_CACHE": ""}))

    def ask(self, model, *flags, fault="pass", before="pass", precision="float32"):
        if isinstance(model, str):
            self.write("m.onnx", parse(f"g {model}"))
        self.write("adapter.py", ADAPTER.format(precision=precision, fault=fault, before=before))
        backend = ["--backend", "adapter.py", "--backend-python", sys.executable]
        result = self.opexpand("rewrite", "m.onnx", "-o", "out.onnx", "--json", *backend, *flags)
        self.assertTrue(result.stdout, result.stderr)
        return json.loads(result.stdout)["backend"]

    def expect_only_the_fault_to_fail(self, model, fault, precision="float32"):
        self.assertEqual(self.ask(model, precision=precision)["outcome"], "right")
        self.assertEqual(self.ask(model, "--backend-budget=1", fault=fault, precision=precision)["outcome"], "wrong")

    def test_boxes_do_not_hide_scores(self):
        model = "(float[20,6] x) => (float[20,6] y) <float[6] k = {640, 640, 640, 640, 1, 1}>"
        model += " { s = Sigmoid(x) y = Mul(s, k) }"
        self.expect_only_the_fault_to_fail(model, "y[..., 4:] *= y.max() < 10", "float16")

    def test_codes_may_be_a_step_off_but_labels_may_not(self):
        codes = "(float[8,10] x) => (uint8[?,?] y) <float s = {0.05}, uint8 z = {128}> { %s }"
        up = "y = y + (y < 255).astype(y.dtype) if y.dtype == np.uint8 else y"
        self.assertEqual(self.ask(codes % "y = QuantizeLinear(x, s, z)", fault=up)["outcome"], "right")
        labels = "q = QuantizeLinear(x, s, z) l = ArgMax<axis = 1>(q) y = Cast<to = 2>(l)"
        self.expect_only_the_fault_to_fail(codes % labels, up)

    def test_codes_that_tip_in_several_layers_are_noise(self):
        step = "q{0} = QuantizeLinear(x{0}, s, z) d{0} = DequantizeLinear(q{0}, s, z) x{1} = Neg(d{0}) ".format
        model = "(float[256] x0) => (float[256] x3) <float s = {0.05}, uint8 z = {128}>"
        model += f" {{ {step(0, 1)} {step(1, 2)} {step(2, 3)} }}"
        self.assertEqual(self.ask(model, fault="y[::16] += 0.06 * np.abs(y).max()")["outcome"], "right")
        for fault in ("y = y * 1.2", "y[0] += 0.2 * np.abs(y).max()"):
            self.expect_only_the_fault_to_fail(model, fault)

    def test_a_random_output_must_have_its_distribution(self):
        model = "(float[256] x) => (float[256] y) { y = RandomNormalLike(x) }"
        for fault in ("y = y * 0", "y = y + 2", "y = y * np.nan"):
            self.expect_only_the_fault_to_fail(model, fault)

    def test_a_random_output_may_have_a_random_size(self):
        model = "(float[512] x) => (float[?] y) <float half = {0.5}> {"
        model += " r = RandomUniformLike(x) k = Less(r, half) y = Compress(r, k) }"
        for fault in ("y = y[:2]", "y = y + 1"):
            self.expect_only_the_fault_to_fail(model, fault)

    def test_length_one_is_asked_about(self):
        self.expect_only_the_fault_to_fail("(float[2,n] x) => (float[2,n] y) { y = Exp(x) }", "y *= y.shape[1] > 1")

    def test_placement_is_not_guessed(self):
        self.assertFalse(self.ask("(float[4] x) => (float[4] y) { y = Neg(x) }")["knows_placement"])

    def test_a_broken_installation_is_not_remembered(self):
        os.environ["OPEXPAND_CACHE"] = str(self.folder / "cache")
        broken = self.folder / self.write("broken", "")
        model, before = "(float[4] x) => (float[4] y) { y = Neg(x) }", f"assert not os.path.exists({str(broken)!r})"
        with self.assertRaisesRegex(AssertionError, "fails even on a single Relu"):
            self.ask(model, before=before)
        broken.unlink()
        self.assertEqual(self.ask(model, before=before)["outcome"], "right")

    def test_a_partial_result_is_the_closest_draft(self):
        fault = "y = y * (1.01 if 'Softsign' in ops else -1) if len(ops) > 1 or 'Softsign' in ops else y"
        report = self.ask("(float[8] x) => (float[8] y) { y = Softsign(x) }", "--partial", fault=fault)
        self.assertEqual(report["outcome"], "wrong")
        self.assertGreater(report["questions"], 1)
        self.assertEqual([node.op_type for node in onnx.load(self.folder / "out.onnx").graph.node], ["Softsign"])

    def test_the_budget_ends_a_question_on_a_part(self):
        model = "(float[8] x) => (float[8] y) { a = Sin(x) y = Cos(a) }"
        hang = "len(onnx.load(question.model).graph.node) > 1 or time.sleep(1e5)"
        report = self.ask(model, "--backend-budget=2", "--backend-timeout=1e5", fault="y = y + 1", before=hang)
        self.assertEqual((report["outcome"], report["lessons"]), ("wrong", []))
        self.assertIn("ran out of time", report["notes"][0])

    def test_weights_go_inside_for_a_backend_that_reads_no_external_data(self):
        model = parse("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32), "w"))
        onnx.save(model, self.folder / "m.onnx", save_as_external_data=True, location="m.onnx.data")
        before = "assert not [name for name in os.listdir(os.path.dirname(question.model)) if name.endswith('.data')]"
        self.assertEqual(self.ask(model, before=before)["lessons"], ["external_data = false"])
        self.assertNotIn("out.onnx.data", self.files())

    def test_quantised_weights_stay_on_a_runtime_that_rounds_activations(self):
        model = parse("g (float[4,64] x) => (float[4,64] y) { w = DequantizeLinear(codes, s) y = MatMul(x, w) }")
        codes = np.random.default_rng(0).integers(-127, 128, (64, 64), np.int8)
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (codes, np.float32(0.01)), ("codes", "s")))
        self.write("m.onnx", model)
        rounding = "step = np.abs(sample['x']).max() / 127 + 1e-30"
        rounding += "; (y,) = session.run(None, {'x': np.float32(np.round(sample['x'] / step) * step)})"
        report = self.ask(model, fault=rounding)
        self.assertEqual((report["outcome"], report["lessons"]), ("right", []))

    def test_bfloat16_reaches_onnx_runtime_and_comes_back(self):
        self.write("m.onnx", parse("g (bfloat16[2,3] x) => (bfloat16[3,2] y) { y = Transpose(x) }"))
        said = self.succeed("check", "m.onnx", "--backend", "onnxruntime", "--backend-python", sys.executable, "--json")
        report = json.loads(said)["backend"]
        self.assertEqual((report["outcome"], report["largest_error"]), ("right", 0))


if __name__ == "__main__":
    unittest.main()
