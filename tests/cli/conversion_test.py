"""--convert and forbidden_types keep a model's meaning. onnx.reference rounds after each node, as a backend does."""

import json
import unittest

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from program import ProgramTest, parse

HALVE = ["--target", "onnx", "--convert", "float32=float16"]
RANDOM = np.random.default_rng(0)


def evaluate(model, feeds):
    dtypes = {v.name: onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in model.graph.input}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {name: np.asarray(feeds[name], dtypes[name]) for name in dtypes})


class Converting(ProgramTest):
    def rewritten(self, model, *flags):
        self.succeed("rewrite", self.write("m.onnx", model), "-o", "out.onnx", "--report", "report.json", *flags)
        result = onnx.load(self.folder / "out.onnx")
        onnx.checker.check_model(result, full_check=True)
        return result

    def expect_same(self, graph, flags, **feeds):
        model = parse(graph)
        result = self.rewritten(model, *flags)
        for actual, expected in zip(evaluate(result, feeds), evaluate(model, feeds), strict=True):
            self.assertEqual(actual.shape, expected.shape)
            np.testing.assert_allclose(actual, expected, rtol=5e-3, atol=2e-3 * np.abs(expected).max(), equal_nan=False)
        return result

    def kept(self):
        return {
            entry["op"]: entry["why"] for entry in json.loads((self.folder / "report.json").read_text())["kept_wide"]
        }


class Float16(Converting):
    def test_plain_arithmetic_needs_no_cast(self):
        graph = "g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1, 2, 3, 4}> { p = MatMul(x, w) y = Relu(p) }"
        result = self.expect_same(graph, HALVE, x=[[1, -2], [0.5, 3]])
        self.assertEqual([node.op_type for node in result.graph.node], ["MatMul", "Relu"])
        self.assertEqual(result.graph.initializer[0].data_type, onnx.TensorProto.FLOAT16)
        self.assertEqual(self.kept(), {})

    def test_a_spelt_out_norm_keeps_its_squares_and_its_epsilon(self):
        graph = """g (float[2,2] x) => (float[2,2] y) <float tiny = {1e-12}, int64[1] last = {-1}> {
            squares = Mul(x, x)  mean = ReduceMean(squares, last)
            safe = Add(mean, tiny)  root = Sqrt(safe)  y = Div(x, root) }"""
        result = self.expect_same(graph, HALVE, x=[[3000, -4000], [0, 0]])
        self.assertEqual([node.op_type for node in result.graph.node].count("Cast"), 2)
        self.assertLessEqual({"Mul", "Add"}, set(self.kept()))

    def test_sizes_are_not_rounded(self):
        graph = """g (float[n] x) => (float[?] y) <float share = {0.5}, int64[1] zero = {0}> {
            size = Shape(x)  real = Cast<to = 1>(size)  half = Mul(real, share)  end = Cast<to = 7>(half)
            y = Slice(x, zero, end) }"""
        self.expect_same(graph, HALVE, x=np.ones(8198))

    def test_scales_of_a_resize_are_not_rounded(self):
        graph = """g (float[1,1,n] x) => (float[1,1,?] y) <float[2] ones = {1, 1}, float[1] third = {0.33334}> {
            scales = Concat<axis = 0>(ones, third)  y = Resize(x, "", scales) }"""
        self.expect_same(graph, HALVE, x=np.ones((1, 1, 300)))

    def test_angles_are_not_rounded(self):
        graph = """g (int64[3] positions) => (float[3] y) <float frequency = {0.7311}> {
            real = Cast<to = 1>(positions)  angles = Mul(real, frequency)  y = Cos(angles) }"""
        self.expect_same(graph, HALVE, positions=[1, 4099, 30001])

    def test_integer_sums_are_scaled_first(self):
        graph = """g (uint8[1,4] x) => (float[1,1] y) <uint8[4,1] w = {250, 240, 230, 220}, float scale = {0.001}> {
            sums = MatMulInteger(x, w)  real = Cast<to = 1>(sums)  y = Mul(real, scale) }"""
        self.expect_same(graph, HALVE, x=[[255, 255, 255, 255]])

    def test_a_mask_saturates_without_making_nan(self):
        graph = """g (float[2,2] x, float[2,2] hidden) => (float[2,2] y) <float lowest = {-3.4028235e38}> {
            bias = Mul(hidden, lowest)  scores = Add(x, bias)  y = Softmax(scores) }"""
        self.expect_same(graph, HALVE, x=[[1, -40], [2, 3]], hidden=[[0, 1], [0, 0]])

    def test_weights_that_branches_share_are_halved_once(self):
        model = parse("""g (float[1,256] x, bool c) => (float[1,256] y) {
            y = If(c) <then_branch = a () => (float[1,256] p) { p = MatMul(x, w) },
                       else_branch = b () => (float[1,256] q) { r = Relu(x)  q = MatMul(r, w) }> }""")
        model.graph.initializer.append(onnx.numpy_helper.from_array(RANDOM.normal(size=(256, 256)).astype("f"), "w"))
        self.assertLess(self.rewritten(model, *HALVE, "--verify").ByteSize(), 0.51 * model.ByteSize())

    def test_a_branch_that_these_shapes_rule_out_is_no_obstacle(self):
        graph = """g (float[2,3] x) => (float[?] y) <int64 six = {6}, int64[1] flat = {6}, int64[1] five = {5}> {
            size = Size(x)  fits = Equal(size, six)
            y = If(fits) <then_branch = a () => (float[?] p) { p = Reshape(x, flat) },
                          else_branch = b () => (float[?] q) { q = Reshape(x, five) }> }"""
        self.expect_same(graph, HALVE, x=np.ones((2, 3)))

    def test_ranges_on_given_samples_decide_too(self):
        graph = """g (float[1,2] x) => (float[1,2] y)
            <float[2,2] up = {300, 0, 0, 300}, float[2,2] down = {0.01, 0, 0, 0.01}> {
            large = MatMul(x, up)  y = MatMul(large, down) }"""
        x = np.array([[900, 1]], "f")
        self.assertFalse(np.isfinite(evaluate(self.rewritten(parse(graph), *HALVE), {"x": x})[0]).all())
        self.expect_same(graph, [*HALVE, "-i", "x=" + self.write("x.npy", x)], x=x)
        self.assertIn("MatMul", self.kept())


class ForbiddenTypes(Converting):
    def without(self, dtype):
        return ["--target", self.write("t.toml", f"extends = 'onnx'\nforbidden_types = ['{dtype}']\n")]

    def test_a_constant_that_would_vanish_is_refused(self):
        graph = """g (float[2] x) => (float[2] y) <double tiny = {1e-60}> {
            wide = Cast<to = 11>(x)  safe = Add(wide, tiny)  log = Log(safe)  y = Cast<to = 1>(log) }"""
        model = self.write("m.onnx", parse(graph))
        self.expect_refusal(["rewrite", model, "-o", "out.onnx", *self.without("float64")], 1, "tiny", "too small")

    def test_inputs_that_must_be_int64_stay_so(self):
        graph = """g (float[2,3] x) => (float[2,5] y, float[4,2] z)
            <int64[2] pads = {1, 1}, int64[1] axes = {1}, int64[2] size = {4, 2}> {
            y = Pad(x, pads, "", axes)  z = CenterCropPad(x, size) }"""
        self.expect_same(graph, self.without("int64"), x=np.ones((2, 3)))

    def test_a_rule_that_widens_is_not_undone(self):
        model = self.write("m.onnx", parse("g (int32[2] x) => (int32[1] y) { y = ReduceL2(x) }"))
        command = ["rewrite", model, "-o", "out.onnx", *self.without("float64"), "--expand", "ReduceL2"]
        self.expect_refusal(command, 1, "computes in float64")


if __name__ == "__main__":
    unittest.main()
