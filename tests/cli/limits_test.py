"""What a backend's limits ask of the command line: padded NMS, simplifying that loses nothing, and custom ops."""

import unittest

import numpy as np
import onnx
import onnxruntime
from program import HEADER, ProgramTest, parse

MMDEPLOY = HEADER.replace('"local"', '"mmdeploy"')
DETECTOR = """g (float[2,20,4] boxes, float[2,3,20] scores) => (int64[n,3] picks, float[n] kept)
<int64[1] limit = {9223372036854775807}, float[1] overlap = {0.3}, float[1] least = {0.6}> {
  picks = NonMaxSuppression<center_point_box = 1>(boxes, scores, limit, overlap, least)
  kept = GatherND(scores, picks)
}"""


class Limits(ProgramTest):
    memory_bytes = 4 << 30

    def outputs(self, name, feeds):
        session = onnxruntime.InferenceSession(self.folder / name)
        return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))

    def test_padded_nms_gives_the_same_rows_and_then_zeros(self):
        self.write("m.onnx", parse(DETECTOR))
        self.write("four.onnx", parse(DETECTOR.replace("9223372036854775807", "4")))
        random = np.random.default_rng(0)
        boxes = random.uniform(100, 600, (2, 20, 4)).astype("float32")
        for target in ("qnn", "rknn-2.3", "tensorrt-10.15", "core"):
            self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", target, "--pad-nms", "4", "--verify")
            for highest in (0.5, 0.65, 1):
                with self.subTest(target=target, highest=highest):
                    feeds = {"boxes": boxes, "scores": random.uniform(0, highest, (2, 3, 20)).astype("float32")}
                    wanted, got = self.outputs("four.onnx", feeds), self.outputs("out.onnx", feeds)
                    count = len(wanted["picks"])
                    self.assertEqual(got["picks_count"].tolist(), [count])
                    self.assertEqual(got["picks"].tolist(), wanted["picks"].tolist() + [[0, 0, 0]] * (24 - count))
                    self.assertEqual(got["kept"][:count].tolist(), wanted["kept"].tolist())

    def test_padding_is_suggested_and_never_done_unasked(self):
        self.write("m.onnx", parse(DETECTOR))
        self.expect_refusal(["check", "m.onnx", "--target", "qnn"], 1, "--pad-nms")
        self.expect_refusal(["check", "m.onnx", "--target", "qnn", "--pad-nms", "0"], 2, "--pad-nms")
        self.write("plain.onnx", parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
        self.expect_refusal(["check", "plain.onnx", "--target", "qnn", "--pad-nms", "5"], 2, "no NonMaxSuppression")

    def test_simplifying_keeps_what_makes_a_loop_legal(self):
        text = """g (float[3] x, int64[n,1] at, float[n] u) => (float[3] y) {
            y = ScatterND<reduction = "add">(x, at, u) }"""
        self.write("m.onnx", parse(text))
        self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "tensorrt-10.15", "--simplify")
        feeds = {"x": np.ones(3, "float32"), "at": np.array([[2], [0], [2]]), "u": np.array([1, 2, 4], "float32")}
        self.assertEqual(self.outputs("out.onnx", feeds)["y"].tolist(), [3, 1, 6])

    def test_layouts_are_pinned_once_and_not_where_an_output_is_read(self):
        text = "g (float[2,3,4] x) => (float[2,4,3] t, float[2,4,3] y) { t = Transpose<perm = [0,2,1]>(x) y = Sin(t) }"
        self.write("m.onnx", parse(text))
        for source in ("m.onnx", "out.onnx"):
            self.succeed("rewrite", source, "-o", "out.onnx", "--target", "litert", "--verify")
            nodes = onnx.load(self.folder / "out.onnx").graph.node
            self.assertEqual([node.op_type for node in nodes], ["Identity", "Transpose", "Sin", "Identity"])

    def test_deformable_attention_sums_what_each_point_samples(self):
        text = """g (float[n,14,2,3] v, int64[2,2] sizes, int64[2] starts, float[n,4,2,2,3,2] at, float[n,4,2,2,3] w)
            => (float[n,4,6] y) { y = mmdeploy.MMCVMultiScaleDeformableAttention(v, sizes, starts, at, w) }"""
        self.write("m.onnx", onnx.parser.parse_model(MMDEPLOY + text))
        self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "tensorrt-10.15")
        random = np.random.default_rng(0)
        v, at, w = (
            random.uniform(-0.2, 1.2, shape).astype("float32")
            for shape in ((2, 14, 2, 3), (2, 4, 2, 2, 3, 2), (2, 4, 2, 2, 3))
        )
        sizes, starts = np.array([[3, 4], [1, 2]]), np.array([0, 12])
        wanted = np.zeros((2, 4, 2, 3))
        for point in np.ndindex(w.shape):
            image, query, head, level, _ = point
            height, width = sizes[level]
            x, y = at[point] * (width, height) - 0.5
            for row, column in np.ndindex(height, width):
                share = max(1 - abs(x - column), 0) * max(1 - abs(y - row), 0)
                wanted[image, query, head] += w[point] * share * v[image, starts[level] + row * width + column, head]
        got = self.outputs("out.onnx", {"v": v, "sizes": sizes, "starts": starts, "at": at, "w": w})["y"]
        np.testing.assert_allclose(got, wanted.reshape(2, 4, 6), atol=1e-5)

    def test_a_users_rule_for_an_op_of_mmdeploy_wins(self):
        model = MMDEPLOY + "g (float[2] x) => (float[2] y) { y = mmdeploy.grid_sampler(x, x) }"
        self.write("m.onnx", onnx.parser.parse_model(model))
        self.write(
            "rules.onnxtxt",
            '<domain: "mmdeploy", opset_import: ["" : 18]> grid_sampler (x, grid) => (y) { y = Neg(x) }',
        )
        self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "onnx", "--rules", "rules.onnxtxt")
        self.assertEqual(self.outputs("out.onnx", {"x": np.array([1, 2], "float32")})["y"].tolist(), [-1, -2])


if __name__ == "__main__":
    unittest.main()
