"""What the program writes means the same to other tools: ONNX Runtime and onnx.reference."""

import re
import unittest

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator
from program import ProgramTest, parse


def with_header(header, graph):
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{header}]> {graph}")


class WrittenModels(ProgramTest):
    def rewrite(self, model, *flags):
        self.succeed("rewrite", self.write("m.onnx", model), "-o", "out.onnx", *flags)
        return self.folder / "out.onnx"

    def test_the_real_tokens_of_a_padded_chunk_attend_as_in_onnx_runtime(self):
        model = with_header(
            '"" : 17, "com.microsoft" : 1',
            """g (float[2,3,32] q, float[2,3,16] k, float[2,2,8,8] past) => (float[2,3,32] y, float[2,2,8,8] keys)
            <int32[2] last = {4, 2}, int32 total = {8}, int32[2] real = {2, 1}> {
              y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
                q, k, k, past, past, last, total, "", "", "", "", "", "", "", "", "", real) }""",
        )
        original = ort.InferenceSession(model.SerializeToString())
        random = np.random.default_rng(0)
        inputs = {each.name: random.normal(size=each.shape).astype("f") for each in original.get_inputs()}
        y, keys = ort.InferenceSession(self.rewrite(model, "--target", "onnx")).run(None, inputs)
        wanted_y, wanted_keys = original.run(None, inputs)
        for row, (real, cached) in enumerate([(2, 5), (1, 3)]):
            np.testing.assert_allclose(y[row, :real], wanted_y[row, :real], atol=1e-5)
            np.testing.assert_array_equal(keys[row, :, :cached], wanted_keys[row, :, :cached])

    def test_zero_states_are_simplified_away_and_others_stay(self):
        for fill, count in ((0.0, 3), (0.5, 6)):
            model = parse(f"""g (float[2,n,3] x, float[1,4,3] w, float[1,4,4] r, int64[3] sizes)
              => (float[2,1,n,4] y) {{
              state = ConstantOfShape<value = float[1] {{{fill}}}>(sizes)
              y = RNN<hidden_size = 4>(x, w, r, "", "", state) }}""")
            self.assertEqual(
                len(onnx.load(self.rewrite(model, "--target", "onnx", "--simplify")).graph.node[-1].input), count
            )

    def test_a_dynamically_quantised_product_becomes_one_in_floats(self):
        model = parse("""g (uint8[2,3] a, float s) => (float[2,2] y)
          <uint8 z = {7}, uint8[3,2] w = {1, 200, 30, 4, 255, 0}, uint8[2] u = {100, 3}, float[2] t = {0.01, 0.03}> {
          sums = MatMulInteger(a, w, z, u)  real = Cast<to = 1>(sums)  scale = Mul(s, t)  y = Mul(real, scale) }""")
        result = onnx.shape_inference.infer_shapes(onnx.load(self.rewrite(model, "--target", "rknn-2.3", "--verify")))
        self.assertNotIn(onnx.TensorProto.INT32, [each.type.tensor_type.elem_type for each in result.graph.value_info])

    def test_a_where_that_is_expanded_still_stops_nan(self):
        model = parse(
            "g (float[3] x) => (float[3] y) <float zero = {0}> "
            "{ ok = Greater(x, zero)  log = Log(x)  y = Where(ok, log, zero) }"
        )
        path = self.rewrite(model, "--target", "onnx", "--expand", "Where")
        self.assertNotIn("Where", [node.op_type for node in onnx.load(path).graph.node])
        [y] = ort.InferenceSession(path).run(None, {"x": np.array([-1, 0, np.e], "f")})
        np.testing.assert_allclose(y, [0, 0, 1], rtol=1e-6)

    def test_a_small_model_does_not_become_a_large_table(self):
        graphs = [
            "g (float[2,2] x) => (float[2048,2048] y) <int64[2] times = {1024, 1024}> { y = Tile(x, times) }",
            "g (float[2048,2048] x) => (float[2048,2048] y) { y = Trilu(x) }",
            "g (float[2048,2048] x) => (float[2048,2048] y) { eye = EyeLike(x)  y = Add(x, eye) }",
        ]
        for graph in graphs:
            with self.subTest(graph):
                self.assertLess(self.rewrite(parse(graph), "--target", "core").stat().st_size, 100_000)

    def test_sizes_of_a_split_stay_in_the_model_when_weights_move_out(self):
        parts = 300
        outputs = [f"y{i}" for i in range(parts)]
        model = parse(
            f"g (float[{parts}] x) => (float[1] y7) {{ s = Add(x, w)  {', '.join(outputs)} = Split(s, sizes) }}"
        )
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(parts, np.int64), "sizes"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(parts, dtype="f"), "w"))
        onnx.save(model, self.folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
        self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "onnx")
        self.assertTrue(any(name.startswith("out.onnx.") for name in self.files()), list(self.files()))
        self.assertEqual(ort.InferenceSession(self.folder / "out.onnx").run(None, {"x": np.ones(parts, "f")})[0], [8])

    def test_a_newer_attribute_blocks_only_its_node(self):
        graph = (
            "g (float[2] x) => (float[2] y) { a = com.microsoft.Gelu(x)  [odd] y = com.microsoft.Gelu<novelty = 1>(a) }"
        )
        model = with_header('"" : 17, "com.microsoft" : 1', graph)
        self.expect_refusal(
            ["rewrite", self.write("m.onnx", model), "-o", "o.onnx", "--target", "core"], 1, "odd", "novelty"
        )
        self.opexpand("rewrite", "m.onnx", "-o", "out.onnx", "--target", "core", "--partial")
        left = [node for node in onnx.load(self.folder / "out.onnx").graph.node if node.domain]
        self.assertEqual([(node.name, node.attribute[0].name) for node in left], [("odd", "novelty")])

    def test_a_later_opset_is_refused_as_such(self):
        model = with_header(
            f'"" : {onnx.defs.onnx_opset_version() + 1}', "g (float[2] x) => (float[2] y) { y = Neg(x) }"
        )
        self.expect_refusal(["run", self.write("m.onnx", model)], 1, "is newer than")

    def test_packed_formats_decode_as_in_the_reference(self):
        table = re.findall(
            r"^\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc, re.M
        )
        self.assertEqual(len(table), 27)
        for name, elements, size in table:
            node = f'DequantizePacked<format = "{name}", shape = [8, {elements}]>(x)'
            model = with_header('"" : 29', f"g (uint8[{8 * int(size)}] x) => (float[8,{elements}] y) {{ y = {node} }}")
            flags = ["--target", "onnx", "--opset", "13"]
            with self.subTest(name), np.errstate(all="ignore"):
                if re.match("gguf:iq[123]", name):
                    self.expect_refusal(["rewrite", self.write("m.onnx", model), "-o", "o.onnx", *flags], 1, name)
                    continue
                feeds = {"x": np.random.default_rng(0).integers(256, size=8 * int(size), dtype=np.uint8)}
                [expected] = ReferenceEvaluator(model).run(None, feeds)
                self.assertGreater(np.isfinite(expected).mean(), 0.5)
                np.testing.assert_allclose(
                    ort.InferenceSession(self.rewrite(model, *flags)).run(None, feeds)[0], expected, rtol=1e-6
                )


if __name__ == "__main__":
    unittest.main()
