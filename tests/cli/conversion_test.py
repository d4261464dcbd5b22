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
        result = self.expect_same(graph, [*HALVE, "--opset", "20"], x=[[3000, -4000], [0, 0]])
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
        result = self.expect_same(graph, [*HALVE, "-i", "x=" + self.write("x.npy", x)], x=x)
        # A power of two in the weights is all that it takes.
        self.assertEqual([node.op_type for node in result.graph.node], ["MatMul", "MatMul"])

    def test_an_output_that_is_large_on_the_samples_stays_wide(self):
        graph = "g (float[1,2] x) => (float[1,1] y) <float[2,1] w = {300, 900}> { y = MatMul(x, w) }"
        x = np.array([[900, 1]], "f")
        self.expect_same(graph, [*HALVE, "-i", "x=" + self.write("x.npy", x)], x=x)
        self.assertIn("output", self.kept())

    def test_a_spelt_out_norm_becomes_the_fused_op_at_a_higher_opset(self):
        graph = """g (float[1,2] x) => (float[1,2] y) <float tiny = {1e-6}, int64[1] last = {-1}> {
            squares = Mul(x, x)  mean = ReduceMean(squares, last)
            safe = Add(mean, tiny)  root = Sqrt(safe)  y = Div(x, root) }"""
        result = self.rewritten(parse(graph), *HALVE)
        self.assertEqual([node.op_type for node in result.graph.node], ["RMSNormalization"])
        self.assertEqual(result.opset_import[0].version, 23)

    def test_a_limit_near_one_stays_below_it(self):
        graph = """g (float[2] p) => (float[2] y) <float most = {0.9999}, float one = {1}> {
            below = Min(p, most)  rest = Sub(one, below)  y = Log(rest) }"""
        self.expect_same(graph, HALVE, p=[0.5, 1])

    def test_an_index_keeps_its_digits_from_the_input_on(self):
        graph = """g (float[2] row, float[6400] image) => (float[2] y) <float width = {81}> {
            place = Mul(row, width)  index = Cast<to = 7>(place)  y = Gather(image, index) }"""
        self.expect_same(graph, HALVE, row=[61, 77], image=np.arange(6400) % 7)
        self.assertIn("input", self.kept())

    def test_a_loop_counts_past_2048(self):
        graph = """g (float start) => (float y) <int64 steps = {2100}, bool yes = {1}, float one = {1}> {
            y = Loop(steps, yes, start) <body = b (int64 i, bool go, float time) => (bool on, float next) {
                on = Identity(go)  next = Add(time, one) }> }"""
        self.expect_same(graph, HALVE, start=0)

    def test_constants_that_are_compared_keep_their_order(self):
        graph = """g (bool[2] shown, float[2] x) => (float[2] y) <float fill = {-1e9}, float edge = {-1e8}> {
            scores = Where(shown, x, fill)  hidden = Less(scores, edge)  y = Cast<to = 1>(hidden) }"""
        self.expect_same(graph, HALVE, shown=[True, False], x=[1, 2])

    def test_three_masks_add_up_to_a_finite_number(self):
        graph = """g (bool[2] a, float[2] x) => (float[2] y) <float fill = {-1e9}, float zero = {0}> {
            mask = Where(a, zero, fill)  scores = Sum(x, mask, mask, mask)  y = Softmax(scores) }"""
        self.expect_same(graph, HALVE, a=[False, False], x=[1, 1])

    def test_exponentials_stay_wide_until_their_sum_divides_them(self):
        graph = """g (float[1,2] s, float[2,1] v) => (float[1,1] y) {
            e = Exp(s)  weighted = MatMul(e, v)  total = ReduceSum(e)  y = Div(weighted, total) }"""
        result = self.expect_same(graph, HALVE, s=[[12, 13]], v=[[1], [3]])
        self.assertEqual(result.graph.output[0].type.tensor_type.elem_type, onnx.TensorProto.FLOAT16)

    def test_a_difference_that_a_run_shows_to_cancel_is_kept(self):
        graph = """g (float[64] x) => (float[64] y) <float shift = {1000.3}> {
            t = Tanh(x)  up = Add(t, shift)  y = Sub(up, shift) }"""
        self.expect_same(graph, HALVE, x=np.linspace(-2, 2, 64))
        self.assertLessEqual({"Add", "Sub"}, set(self.kept()))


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
