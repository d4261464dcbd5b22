"""Whole graphs reach the packed, integer and chained products, and give what NumPy or ONNX Runtime gives."""

import subprocess
import sys
import unittest

import numpy as np
import onnx
import onnxruntime
from program import OPEXPAND, SANITIZED, ProgramTest

random = np.random.default_rng(0)
HEADER = '<ir_version: 10, opset_import: ["" : 23, "com.microsoft" : 1, "local" : 1]> g '


def normal(*shape, scale=1.0):
    return (scale * random.standard_normal(shape)).astype(np.float32)


def codes(dtype, *shape, least=None, most=None):
    limits = np.iinfo(dtype)
    return random.integers(
        limits.min if least is None else least, limits.max if most is None else most, shape, dtype, True
    )


def scales(*shape):
    return random.uniform(0.002, 0.004, shape).astype(np.float32)


def model_of(graph, **weights):
    model = onnx.parser.parse_model(HEADER + graph)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def nibbles(array):
    return array.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))


class Products(ProgramTest):
    def expect_peak_below(self, mebibytes, *options):
        """Of the last model. A process starts with its parent's peak, so a small one starts it."""
        parent = (
            "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        run = [OPEXPAND, "run", "m.onnx", "--inputs", "inputs.npz", "--threads", "2", *options]
        if not SANITIZED:
            printed = subprocess.check_output([sys.executable, "-S", "-c", parent, *run], cwd=self.folder)
            self.assertLess(int(printed.split()[-1]) >> 10, mebibytes)

    def run_model(self, model, inputs, *options):
        """The results, and the profile."""
        np.savez(self.folder / "inputs.npz", **inputs)
        arguments = (self.write("m.onnx", model), "--inputs", "inputs.npz", *options)
        results = self.results(*arguments, "--threads", "1")
        for alone, shared in zip(results, self.results(*arguments, "--threads", "3"), strict=True):
            np.testing.assert_array_equal(alone, shared)
        return results, self.succeed("run", *arguments, "--profile")

    def expect(self, model, inputs, kernel, tolerance=1e-5, expected=None, options=()):
        """The tolerance is relative to the largest result. Returns the profile."""
        if expected is None:
            settings = onnxruntime.SessionOptions()
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            expected = onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, inputs)
        results, profile = self.run_model(model, inputs, *options)
        for result, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())
        self.assertRegex(profile, kernel)
        return profile


class Weights(Products):
    def test_a_sum_of_a_few_slices_fuses_with_its_neighbours(self):
        graph = """(float[n,3,5,8] x) => (float[n,5,8] y, float[n,1,5,8] z) <int64[1] axes = {-3}> {
          a = Tanh(x)  sum = ReduceSum<keepdims = 0>(a, axes)  y = Relu(sum)  z = ReduceSum(x, axes) }"""
        self.expect(model_of(graph), {"x": normal(2, 3, 5, 8)}, "Add Add")

    def test_dequantised_ones_stay_codes(self):
        x = {"x": normal(2, 5, 96)}
        product = "(float[b,n,96] x) => (float[b,n,50] y) {{ w = {} y = MatMul(x, w) }}"
        blocked = product.format("DequantizeLinear<axis = 0, block_size = 32>(q, s, z)")
        four_bits = {
            "q": nibbles(codes(np.int8, 96, 50, least=-8, most=7)),
            "z": nibbles(codes(np.int8, 3, 50, least=-2, most=2)),
        }
        self.expect(model_of(blocked, s=scales(3, 50), **four_bits), x, "on 4-bit weights")
        by_column = product.format("DequantizeLinear(q, s, z)")
        self.expect(
            model_of(by_column, q=codes(np.uint8, 96, 50), s=scales(50), z=codes(np.uint8, 50)), x, "on 8-bit weights"
        )
        # A scale for each row of the depth is no such form.
        by_row = product.format("DequantizeLinear<axis = 0>(q, s)")
        self.expect(model_of(by_row, q=codes(np.int8, 96, 50), s=scales(96)), x, "MatMul\n")
        gemm = (
            "(float[n,96] x) => (float[n,50] y) { w = DequantizeLinear<axis = 0>(q, s) y = Gemm<transB = 1>(x, w, c) }"
        )
        self.expect(
            model_of(gemm, q=codes(np.int8, 50, 96), s=scales(50), c=normal(50)),
            {"x": normal(3, 96)},
            "on 8-bit weights",
        )

    def test_onnx_runtimes_formats(self):
        x = {"x": normal(7, 128)}
        weights = {"q": codes(np.uint8, 40, 4, 16), "s": scales(40, 4), "z": codes(np.uint8, 40, 2)}
        graph = (
            "(float[n,128] x) => (float[n,40] y) {{ y = com.microsoft.MatMulNBits<K = 128, N = 40, "
            "block_size = 32, accuracy_level = {}>(x, q, s, z) }}"
        )
        self.expect(model_of(graph.format(0), **weights), x, "MatMul on 4-bit weights")
        # Rounding the input is off by 3e-3, so this shows the same roundings as ONNX Runtime's.
        self.expect(model_of(graph.format(4), **weights), x, "on bytes and 4-bit weights", 3e-4)
        # The verdict on a rewrite takes no such latitude.
        loose = self.write("loose.onnx", model_of(graph.format(4), **weights))
        self.assertNotIn("Only opexpand", self.succeed("verify", loose, loose, "--rtol", "1e-4", "--atol", "1e-6"))
        bnb4 = (
            "(float[n,128] x) => (float[n,40] y) { y = com.microsoft.MatMulBnb4<K = 128, N = 40, block_size "
            "= 64, quant_type = 1>(x, q, s) }"
        )
        self.expect(model_of(bnb4, q=codes(np.uint8, 2560), s=scales(80)), x, "on 4-bit weights")

    def test_a_users_format_is_never_held_in_floats(self):
        """Three bits in two planes, with a scale and a minimum for each 64. As floats, they would take 256 MiB."""
        rule = """<domain: "local", opset_import: ["" : 23]>
        Planes (x, low, high, scale, least) => (y) {
          pairs = Constant<value = uint8[4] {0, 2, 4, 6}>()  singles = Constant<value = uint8[8]
          {0, 1, 2, 3, 4, 5, 6, 7}>()
          three = Constant<value = uint8 {3}>()  one = Constant<value = uint8 {1}>()
          four = Constant<value = float {4}>()
          blocks = Constant<value = int64[3] {0, -1, 64}>()  rows = Constant<value = int64[2] {0, -1}>()
          l1 = BitShift<direction = "RIGHT">(low, pairs)  l2 = BitwiseAnd(l1, three)  l3 = Cast<to = 1>(l2)
          l4 = Reshape(l3, blocks)
          h1 = BitShift<direction = "RIGHT">(high, singles)  h2 = BitwiseAnd(h1, one)  h3 = Cast<to = 1>(h2)
          h4 = Reshape(h3, blocks)
          top = Mul(h4, four)  code = Add(top, l4)  scaled = Mul(scale, code)  real = Sub(scaled, least)
          flat = Reshape(real, rows)  w = Transpose(flat)  y = MatMul(x, w)
        }"""
        size, layers, weights = 1024, 64, {}
        x = y = normal(2, size)
        for i in range(layers):
            code, scale = codes(np.uint8, size, size, most=7), scales(size, size // 64, 1) * 4.5
            low = ((code & 3).reshape(size, -1, 4) << np.arange(0, 8, 2)).sum(-1, keepdims=True).astype(np.uint8)
            weights |= {
                f"l{i}": low,
                f"h{i}": np.packbits(code >> 2, -1, "little")[..., None],
                f"s{i}": scale,
                f"m{i}": scale * 3.5,
            }
            y = y @ (code.reshape(size, -1, 64) * scale - scale * 3.5).reshape(size, size).T.astype(np.float64)
        nodes = " ".join(f"x{i + 1} = local.Planes(x{i}, l{i}, h{i}, s{i}, m{i})" for i in range(layers))
        model = model_of(f"(float[n,{size}] x0) => (float[n,{size}] x{layers}) {{ {nodes} }}", **weights)
        self.expect(model, {"x0": x}, "on 4-bit weights", 1e-4, [y], ("--rules", self.write("planes.onnxtxt", rule)))
        self.expect_peak_below(160, "--rules", "planes.onnxtxt")

    def test_floats_are_in_memory_once(self):
        weights = {f"w{i}": normal(1024, 1024, scale=1 / 32) for i in range(32)}
        nodes = " ".join(f"x{i + 1} = Gemm<transB = {i % 2}>(x{i}, w{i})" for i in range(32))
        self.expect(
            model_of(f"(float[1,1024] x0) => (float[1,1024] x32) {{ {nodes} }}", **weights),
            {"x0": normal(1, 1024)},
            "MatMul",
            1e-4,
        )
        self.expect_peak_below(128 + 90)

    def test_a_few_columns_are_not_filled_up_to_a_panel(self):
        depth = 1 << 20
        for columns in (3, 1):
            w, x = normal(depth, columns), normal(2, depth)
            model = model_of(f"(float[2,{depth}] x) => (float[2,{columns}] y) {{ y = MatMul(x, w) }}", w=w)
            self.expect(model, {"x": x}, "MatMul", 1e-4, [x.astype(np.float64) @ w])
        self.expect_peak_below(90)
        model = model_of(
            "(float[1,4096,5,5] x) => (float[1,4,3,3] y) { y = Conv<group = 2>(x, w) }", w=normal(4, 2048, 3, 3)
        )
        self.expect(model, {"x": normal(1, 4096, 5, 5)}, "Conv", 1e-4)

    def test_a_long_filter_on_short_inputs(self):
        model = model_of("(float[1,8,t] x) => (float[1,8,?] y) { y = Conv<pads = [8, 9]>(x, w) }", w=normal(8, 8, 16))
        for length in (1, 2, 3, 4, 7):
            self.expect(model, {"x": normal(1, 8, length)}, "Conv")

    def test_branches_loops_and_other_readers_share_them(self):
        graph = """(float[n,200] x, bool c, int64[2] i) => (float[n,200] y, float[2,200] rows, float[200,200] t)
          <int64 count = {5}> {
          t = Transpose(w)  rows = Gather(large, i)
          y = If(c) <then_branch = a () => (float[n,200] p) { p = Loop(count, "", x)
          <body = b (int64 k, bool on, float[n,200] h) => (bool still, float[n,200] next) {
                       still = Identity(on)  m = MatMul(h, t)  next = Tanh(m) }> },
                     else_branch = b () => (float[n,200] q) { q = MatMul(x, w) }> }"""
        model = model_of(graph, w=normal(200, 200, scale=0.07), large=normal(2000, 200))
        for condition in (True, False):
            self.expect(model, {"x": normal(3, 200), "c": np.array(condition), "i": np.array([199, 0])}, "MatMul")


class Integers(Products):
    """Weights are unsigned or small where ONNX Runtime is the reference, since it may saturate otherwise."""

    def test_matmul_integer_is_exact(self):
        x, w, zeros = codes(np.uint8, 2, 9, 301), codes(np.int8, 301, 45), codes(np.int8, 45)
        model = model_of(
            "(uint8[b,n,301] x, uint8 z) => (int32[b,n,45] y) { y = MatMulInteger(x, w, z, zeros) }", w=w, zeros=zeros
        )
        self.expect(model, {"x": x, "z": np.uint8(3)}, "on bytes", 0, [(x.astype(int) - 3) @ (w.astype(int) - zeros)])

    def test_dynamic_quantisation(self):
        graph = "(float[n,300] x) => (float[n,40] y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b) }"
        self.expect(
            model_of(graph, w=codes(np.uint8, 300, 40), s=scales(40), z=codes(np.uint8, 40), b=normal(40)),
            {"x": normal(70, 300)},
            "on bytes",
            1e-3,
        )

    def test_conv_integer_is_exact(self):
        for channels, filters, attributes, kernel in (
            (64, 64, "pads = [1, 1, 1, 1]", "on bytes"),
            (3, 5, "strides = [2, 1], pads = [0, 2, 1, 0]", "on bytes"),
            (6, 6, "group = 3", "Conv"),
        ):
            w = codes(np.uint8, filters, channels // (3 if "group" in attributes else 1), 3, 3)
            graph = (
                f"(uint8[n,{channels},h,v] x) => (int32[n,f,a,b] y) <uint8 c = {{7}}, uint8 d = {{250}}> "
                f"{{ y = ConvInteger<{attributes}>(x, w, c, d) }}"
            )
            self.expect(model_of(graph, w=w), {"x": codes(np.uint8, 2, channels, 11, 12)}, kernel, 0)

    def test_a_unit_multiplies_its_bytes(self):
        graph = """(int8[n,24,h,v] x) => (float[n,40,a,b] y) <float s = {0.05}, int8 z = {-9}> {
          real = DequantizeLinear(x, s, z)  w = DequantizeLinear<axis = 0>(q, t)
          y = Conv<pads = [1, 0, 1, 2]>(real, w, bias) }"""
        self.expect(
            model_of(graph, q=codes(np.int8, 40, 24, 3, 2), t=scales(40), bias=normal(40)),
            {"x": codes(np.int8, 2, 24, 6, 7)},
            "on bytes",
        )

    def test_signed_bytes_are_shifted_as_they_are_rounded(self):
        graph = """(float[n,24,h,v] x) => (float[n,40,a,b] y, int8[n,24,h,v] p) <float s = {0.01}, int8 z = {-9}> {
          p = QuantizeLinear(x, s, z)  real = DequantizeLinear(p, s, z)  w = DequantizeLinear<axis = 0>(q, t)
          y = Conv<pads = [1, 0, 1, 2]>(real, w) }"""
        model = model_of(graph, q=codes(np.int8, 40, 24, 3, 2, least=-60, most=60), t=scales(40))
        self.expect(model, {"x": normal(2, 24, 6, 7)}, r"Round Add Max Min Cast Cast Add Cast\)")

    def test_a_depthwise_unit_reads_its_bytes(self):
        """Weights with zero points are held in floats, and so are all without VNNI."""
        for groups, most_zero, kernel in ((40, 0, "o[nf] bytes"), (10, 0, "o[nf] bytes"), (40, 5, "Conv of bytes")):
            graph = f"""(int8[n,40,h,v] x) => (float[n,40,a,b] y) <float s = {{0.05}}, int8 z = {{-9}}> {{
              real = DequantizeLinear(x, s, z)  w = DequantizeLinear<axis = 0>(q, t, zeros)
              y = Conv<group = {groups}, pads = [1, 0, 1, 2]>(real, w, bias) }}"""
            zeros = codes(np.int8, 40, least=0, most=most_zero)
            model = model_of(
                graph, q=codes(np.int8, 40, 40 // groups, 3, 3), t=scales(40), zeros=zeros, bias=normal(40)
            )
            self.expect(model, {"x": codes(np.int8, 2, 40, 6, 9)}, kernel)

    def test_a_unit_is_scaled_once(self):
        """All numbers are exact in floats. A sum that is wanted itself is divided as it stands."""
        weights = {"q": codes(np.int8, 32, 24), "bias": np.round(normal(24, scale=64)) / 8}
        for outputs, kernel in (("", r"Mul Add Max Min Round"), (", float[n,24] sum", r"Mul Add Max Min Div Round")):
            graph = f"""(uint8[n,32] x) => (uint8[n,24] y{outputs})
              <float s = {{0.125}}, float t = {{0.03125}}, float u = {{0.5}}, uint8 z = {{130}},
               float low = {{-20}}, float high = {{31}}> {{
              real = DequantizeLinear(x, s, z)  w = DequantizeLinear(q, t)  sum = Gemm(real, w, bias)
              clipped = Clip(sum, low, high)  y = QuantizeLinear(clipped, u, z) }}"""
            self.expect(model_of(graph, **weights), {"x": codes(np.uint8, 50, 32, least=110, most=150)}, kernel, 0)

    def test_bytes_that_are_only_moved_stay_bytes(self):
        graph = """(uint8[n,6] a, uint8[6,n] b, int8[n,6] c, float[n,2] d) => (uint8[n,20] y)
          <float s = {0.3}, float t = {0.11}, uint8 z = {7}, uint8 other = {8}> {
          first = DequantizeLinear(a, s, other)  lying = DequantizeLinear(b, s, z)  second = Transpose(lying)
          third = DequantizeLinear(c, t)  joined = Concat<axis = 1>(first, second, third, d)
          y = QuantizeLinear(joined, s, z) }"""
        inputs = {"a": codes(np.uint8, 99, 6), "b": codes(np.uint8, 6, 99), "c": codes(np.int8, 99, 6)}
        profile = self.expect(model_of(graph), inputs | {"d": normal(99, 2, scale=9)}, r"uint8\[99,20\].*Concat", 0)
        self.assertEqual(profile.count("Round"), 3)


class Chains(Products):
    def test_attention_over_4096_tokens_stores_no_scores(self):
        """They would take 256 MiB."""
        inputs = {"q": normal(1, 4, 4096, 8), "k": normal(1, 2, 4096, 8), "v": normal(1, 2, 4096, 8)}
        for causal in (0, 1):
            graph = (
                "(float[1,4,n,8] q, float[1,2,n,8] k, float[1,2,n,8] v) => (float[1,4,n,8] y) "
                f"{{ y = Attention<is_causal = {causal}>(q, k, v) }}"
            )
            self.expect(model_of(graph), inputs, r"region\(MatMul .*ReduceSum.* MatMul")
            self.expect_peak_below(200 if causal else 100)

    def test_a_users_formula_of_the_scores_chains_too(self):
        graph = """(float[b,3,n,20] q, float[b,3,m,20] k, float[b,3,m,24] v, float[n,m] bias)
          => (float[b,3,n,24] y) <int64[1] last = {-1}> {
          t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)  a = Add(s, bias)  r = Relu(a)  p = Mul(r, r)
          total = ReduceSum(p, last)  w = Div(p, total)  o = MatMul(w, v)  y = Tanh(o) }"""
        inputs = {
            "q": normal(2, 3, 211, 20),
            "k": normal(2, 3, 333, 20),
            "v": normal(2, 3, 333, 24),
            "bias": normal(211, 333),
        }
        self.expect(model_of(graph), inputs, r"region\(MatMul .* MatMul Tanh")

    def test_an_mlp_chains_unless_its_middle_is_wanted(self):
        graph = (
            "(float[n,16] x) => (float[n,16] y{}) {{ h = MatMul(x, up)  g = Gelu(h)  d = MatMul(g, down)  "
            "y = Add(d, x) }}"
        )
        weights, x = {"up": normal(16, 130), "down": normal(130, 16)}, {"x": normal(1001, 16)}
        self.expect(model_of(graph.format(""), **weights), x, r"region\(MatMul .* MatMul Add")
        self.expect(model_of(graph.format(", float[n,130] g"), **weights), x, "2 steps")


class Images(Products):
    def test_they_stay_channels_last_between_convolutions(self):
        graph = """(float[n,3,h,v] x) => (float[n,8,1,1] y) <float[4] twice = {1, 1, 2, 2}, int64[8] pads =
          {0, 1, 2, 0, 0, 0, 0, 1}> {
          a = Conv<pads = [1, 1, 1, 1]>(x, w1)
          p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)
          r = Resize(p, "", twice)
          c = Concat<axis = 1>(r, x, a)
          d = Pad<mode = "reflect">(c, pads)
          e = Conv(d, w2)
          y = GlobalAveragePool(e) }"""
        profile = self.expect(
            model_of(graph, w1=normal(10, 3, 3, 3), w2=normal(8, 24, 1, 2)), {"x": normal(2, 3, 12, 10)}, "MaxPool"
        )
        # One copy brings the input into that order.
        self.assertEqual(sum(line.endswith("  Conv") for line in profile.splitlines()), 3, profile)


if __name__ == "__main__":
    unittest.main()
