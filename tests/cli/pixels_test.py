"""--pixels: the result on a frame must give what the original gives on what NumPy makes of that frame."""

import unittest
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from program import ProgramTest, on_ort, parse

RNG = np.random.default_rng(0)
MEAN, STD = [120.5, 110, 100], [60, 55.5, 50]
NORMALISE = "--pixels x --mean 120.5,110,100 --std 60,55.5,50"


def convolving(graph: str) -> onnx.ModelProto:
    model = parse("g " + graph)
    for name, shape in {"w": (2, 3, 3, 3), "b": (2,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(RNG.standard_normal(shape, np.float32), name))
    return model


def frames(*shape: int) -> NDArray[Any]:
    return RNG.integers(0, 256, shape, np.uint8)


def planes(frame: NDArray[Any], mean: Any = MEAN, std: Any = STD) -> NDArray[Any]:
    return np.moveaxis((frame - np.array(mean)) / std, -1, -3).astype(np.float32)


class Pixels(ProgramTest):
    def rewritten(self, model: onnx.ModelProto, options: str, target: str = "onnx") -> onnx.ModelProto:
        source = self.write("in.onnx", model)
        self.succeed("rewrite", source, "-o", "out.onnx", "--verify", "--target", target, *options.split())
        onnx.checker.check_model(self.folder / "out.onnx", full_check=True)
        return onnx.load(self.folder / "out.onnx")

    def expect(self, result: onnx.ModelProto, frame: NDArray[Any], expected: list[NDArray[Any]], ops: str) -> None:
        self.assertEqual(" ".join(node.op_type for node in result.graph.node), ops)
        np.testing.assert_allclose(on_ort(result, {"x": frame})[0], expected[0], atol=2e-5, rtol=1e-5)

    def test_a_convolution_takes_over_all_but_a_mean_that_its_padding_would_spoil(self) -> None:
        frame = frames(1, 5, 7, 3)
        for attributes, left in {"": "", "<pads = [0,1,0,0]>": "Sub ", '<auto_pad = "SAME_UPPER">': "Sub "}.items():
            for inputs in ("x, w", "x, w, b"):
                model = convolving(f"(float[1,3,5,7] x) => (float[1,2,h,v] y) {{ y = Conv{attributes}({inputs}) }}")
                expected, ops = on_ort(model, {"x": planes(frame)}), f"Cast Transpose {left}Conv"
                self.expect(self.rewritten(model, NORMALISE), frame, expected, ops)
                self.expect(self.rewritten(model, NORMALISE + " --bgr"), frame[..., ::-1], expected, ops)

    def test_nothing_is_folded_that_another_node_reads(self) -> None:
        frame = frames(1, 5, 5, 3)
        image = convolving("""(float[1,3,5,5] x) => (float[1,2,3,3] y) {
            c = Conv(x, w)  m = ReduceMax(x)  y = Add(c, m) }""")
        result = self.rewritten(image, NORMALISE + " --bgr")
        ops = "Cast Transpose Gather Sub Div Conv ReduceMax Add"
        self.expect(result, frame[..., ::-1], on_ort(image, {"x": planes(frame)}), ops)
        weights = convolving("""(float[1,3,5,5] x) => (float[1,2,3,3] y) <int64[4] size = {1,3,3,3}> {
            ones = ConstantOfShape<value = float[1] {1}>(size)  c = Conv(x, w)  d = Conv(ones, w)  y = Add(c, d) }""")
        self.expect(
            self.rewritten(weights, NORMALISE), frame, on_ort(weights, {"x": planes(frame)}), "Cast Transpose Conv Add"
        )

    def test_other_layouts(self) -> None:
        last = convolving("""(float[1,3,3,3] x) => (float[1,2,1,1] y) {
            t = Transpose<perm = [0,3,1,2]>(x)  y = Conv(t, w, b) }""")
        frame = frames(1, 3, 3, 3)
        expected = on_ort(last, {"x": np.moveaxis(planes(frame), 1, -1)})
        self.expect(self.rewritten(last, NORMALISE), frame, expected, "Cast Transpose Conv")

        dynamic = convolving("(float[n,c,h,v] x) => (float[n,2,i,j] y) { y = Conv(x, w, b) }")
        frame = frames(2, 6, 4, 3)
        expected = on_ort(dynamic, {"x": planes(frame, 0, 255)})
        self.expect(self.rewritten(dynamic, "--pixels x --std 255"), frame, expected, "Cast Transpose Conv")

        grey = parse("g (float16[1,2,5] x) => (float16[1,2,5] y) { y = Neg(x) }")
        frame = frames(2, 5, 1)
        expected = [-planes(frame, 128, 64).astype(np.float16)]
        self.expect(
            self.rewritten(grey, "--pixels x --mean 128 --std 64"), frame, expected, "Cast Transpose Sub Div Cast Neg"
        )

    def test_with_a_batch_and_on_other_targets(self) -> None:
        model = convolving("""(float[1,3,4,4] x) => (float[1,2,4,4] y) {
            c = Conv<pads = [1,1,1,1]>(x, w, b)  m = ReduceMean(c)  y = Sub(c, m) }""")
        frame = frames(2, 4, 4, 3)
        expected = np.concatenate([on_ort(model, {"x": planes(each[None])})[0] for each in frame])
        types = dict.fromkeys(("core", "qnn", "rknn-2.3", "tensorrt-10.15"), np.uint8)
        for target, dtype in (types | dict.fromkeys(("tensorrt-8.4", "ncnn", "coreml"), np.float32)).items():
            with self.subTest(target):
                result = self.rewritten(model, NORMALISE + " --bgr --batch 2", target)
                report = self.opexpand("check", "in.onnx", "--target", target, "--pixels", "x").stdout
                self.assertEqual("floats from 0 to 255" in report, dtype == np.float32)
                np.testing.assert_allclose(
                    on_ort(result, {"x": frame[..., ::-1].astype(dtype)})[0], expected, atol=2e-5
                )

    def test_the_bytes_are_the_first_codes_where_that_is_exact(self) -> None:
        frame = np.arange(258).astype(np.uint8).reshape(1, 2, 43, 3)
        for zero, mean, is_exact in (
            ("uint8 z = {0}", 0, True),
            ("int8 z = {0}", 128, True),
            ("uint8 z = {9}", 0, False),
        ):
            model = parse(f"""g (float[1,3,2,43] x) => (float[1,3,2,43] y) <float s = {{0.003921569}}, {zero}> {{
                q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }}""")
            result = self.rewritten(model, f"--pixels x --mean {mean} --std 255 --bgr")
            self.assertEqual("Div" not in {node.op_type for node in result.graph.node}, is_exact)
            expected = on_ort(model, {"x": planes(frame, mean, 255)})
            np.testing.assert_array_equal(on_ort(result, {"x": frame[..., ::-1]}), expected)

    def test_quantising_starts_from_the_bytes(self) -> None:
        model = convolving("""(float[1,3,8,8] x) => (float[1,2,8,8] y) {
            c = Conv<pads = [1,1,1,1]>(x, w, b)  y = Relu(c) }""")
        for index in range(16):
            self.write(f"samples/{index}.npy", frames(2, 8, 8, 3))
        frame = frames(2, 8, 8, 3)
        expected = np.concatenate([on_ort(model, {"x": planes(each[None])})[0] for each in frame])
        for target in ("onnx", "tensorrt-10.15", "rknn-2.3", "qnn"):
            result = self.rewritten(model, NORMALISE + " --batch 2 --quantize int8 --inputs samples", target)
            error = on_ort(result, {"x": frame})[0] - expected
            self.assertLess(np.linalg.norm(error), 0.1 * np.linalg.norm(expected), target)
        (first,) = (node for node in result.graph.node if "x" in node.input)
        (second,) = (node for node in result.graph.node if first.output[0] in node.input)
        self.assertEqual((first.op_type, second.op_type), ("DequantizeLinear", "Transpose"))

    def test_refusals(self) -> None:
        for shape, options, words in (
            ("float[1,3,4,4]", "--mean 1", "need --pixels"),
            ("float[1,3,4,4]", "--pixels y", "no input 'y'"),
            ("float[1,3,4,4]", "--pixels x --pixels x", "twice"),
            ("float[1,3,4,4]", "--pixels x --mean 1,2", "2 numbers, for 3 channels"),
            ("float[1,3,4,4]", "--pixels x --mean 1;2;3", "A,B,C"),
            ("float[1,3,4,4]", "--pixels x --mean nan", "finite"),
            ("float[1,3,4,4]", "--pixels x --std 1,0,1", "above 0"),
            ("float[1,1,5,5]", "--pixels x --bgr", "3 channels"),
            ("float[1,8]", "--pixels x", "3 or 4 axes"),
            ("float[n,c,h,w]", "--pixels x", "--shape"),
            ("float[1,5,5]", "--pixels x --batch 3", "no axis for --batch"),
            ("uint8[1,3,5,5]", "--pixels x --std 255", "bytes already"),
        ):
            model = self.write("in.onnx", parse(f"g ({shape} x) => ({shape} y) {{ y = Abs(x) }}"))
            self.expect_refusal(["rewrite", model, "-o", "out.onnx", "--target", "onnx", *options.split()], 2, words)


if __name__ == "__main__":
    unittest.main()
