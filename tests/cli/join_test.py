"""--then and --connect, and the detector's tail among the examples."""

import json
import unittest
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from program import ProgramTest, on_ort, parse

RNG = np.random.default_rng(0)
TAIL = str(Path(__file__).resolve().parents[2] / "examples/detector_tail.onnxtxt")
TWO_OUTPUTS = parse("g (float[n,2] x) => (float[n,2] a, float[n,2] b) { a = Neg(x)  b = Abs(x) }")
X = np.array([[1, -2]], np.float32)


def at_opset(opset: int, graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : {opset}]> g {graph}')


def names(values: Any) -> list[str]:
    return [each.name for each in values]


def overlap(a: NDArray[Any], b: NDArray[Any]) -> float:
    common = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return float(common / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - common))


class Join(ProgramTest):
    def command(self, first: onnx.ModelProto, second: onnx.ModelProto | str, options: str) -> list[str]:
        other = second if isinstance(second, str) else self.write("second.onnx", second)
        target = [] if "--target" in options else ["--target", "onnx"]
        return [
            "rewrite",
            self.write("first.onnx", first),
            "-o",
            "out.onnx",
            "--then",
            other,
            *target,
            *options.split(),
        ]

    def joined(self, first: onnx.ModelProto, second: onnx.ModelProto | str, options: str = "") -> onnx.ModelProto:
        self.succeed(*self.command(first, second, options), "--verify")
        onnx.checker.check_model(self.folder / "out.onnx", full_check=True)
        return onnx.load(self.folder / "out.onnx")

    def test_each_model_keeps_the_meaning_of_its_opset_and_its_names(self) -> None:
        graph = "(float[2,2,3] x) => (float[2,2,3] y) <float k = {%d}> { [n] t = Mul(x, k)  y = Softmax<axis = 1>(t) }"
        old, new = at_opset(9, graph % 2), at_opset(18, graph % 5)
        x = RNG.standard_normal((2, 2, 3), np.float32)
        for first, second, options in ((old, new, ""), (new, old, ""), (old, new, "--target onnx --opset 11")):
            expected = on_ort(second, {"x": on_ort(first, {"x": x})[0]})
            np.testing.assert_allclose(on_ort(self.joined(first, second, options), {"x": x}), expected, atol=1e-6)

    def test_tensors_meet_as_told_or_by_name_or_by_position(self) -> None:
        def minus(p: str, q: str) -> onnx.ModelProto:
            return parse(f"g (float[m,2] {p}, float[m,2] {q}) => (float[m,2] y) {{ y = Sub({p}, {q}) }}")

        for second, options, outputs, expected in (
            (minus("p", "q"), "", ["y"], -X - abs(X)),
            (minus("b", "a"), "", ["y"], abs(X) + X),
            (minus("p", "q"), "--connect b=p --connect a=q", ["y"], abs(X) + X),
            (minus("p", "q"), "--connect b=p --connect b=q", ["a", "y"], 0 * X),
            (minus("b", "x"), "", ["a", "y"], abs(X) - X),
        ):
            result = self.joined(TWO_OUTPUTS, second, options)
            self.assertEqual((names(result.graph.input), names(result.graph.output)), (["x"], outputs))
            np.testing.assert_array_equal(on_ort(result, {"x": X})[-1], expected)

    def test_names_that_only_happen_to_be_equal_stay_apart(self) -> None:
        second = parse("""g (float[m,2] p, float[m,2] q, float[n,2] r) => (float[k,2] b) {
            s = Add(p, q)  b = Concat<axis = 0>(s, r) }""")
        result = self.joined(TWO_OUTPUTS, second, "--connect a=p")
        self.assertEqual(
            [each.type.tensor_type.shape.dim[0].dim_param for each in result.graph.input], ["n", "n", "n_2"]
        )
        self.assertEqual(names(result.graph.output), ["b", "b_2"])
        more = np.ones((3, 2), np.float32)
        np.testing.assert_array_equal(on_ort(result, {"x": X, "q": X, "r": more})[1], np.concatenate([0 * X, more]))

    def test_options_reach_both_models(self) -> None:
        first = parse("g (float[1,2] x) => (float[1,2] y) { a = Neg(x)  y = Exp(a) }")
        second = parse("""g (float[1,2] p, float k, float[1,w] q) => (float[1,v] y) {
            m = ReduceMax(p)  s = Mul(m, k)  y = Add(s, q) }""")
        result = self.joined(first, second, "--target qnn --to a --const k=3 --dim w=1 --batch 2")
        x, q = np.array([[1, -2], [-5, 0]], np.float32), np.array([[10], [20]], np.float32)
        np.testing.assert_array_equal(on_ort(result, {"x": x, "q": q})[0], [[16], [35]])

    def test_refusals(self) -> None:
        for kind, options, words in (
            ("float[m,3]", "", "output 'a' is float32[n,2], but its input 'p' is float32[m,3]"),
            ("double[m,2]", "", "float64[m,2]"),
            ("float[1,2]", "", "--dim"),
            ("float[m,2]", "--connect c=p", "no output 'c'; it has: a, b"),
            ("float[m,2]", "--connect a=z", "no input 'z'"),
            ("float[m,2]", "--connect a=p --connect b=p", "twice"),
            ("float[m,2]", "--connect a", "OUTPUT=INPUT"),
            ("float[m,2]", "--report second.onnx", "won't be replaced"),
        ):
            second = parse(f"g ({kind} p) => ({kind} y) {{ y = Abs(p) }}")
            self.expect_refusal(self.command(TWO_OUTPUTS, second, options), 2, words)
        self.expect_refusal(self.command(TWO_OUTPUTS, "missing.onnx", ""), 2, "--then", "missing.onnx")
        self.expect_refusal(["check", "first.onnx", "--target", "onnx", "--connect", "a=p"], 2, "needs --then")

    def test_the_detectors_tail_keeps_what_a_plain_suppression_keeps(self) -> None:
        predictions = RNG.random((2, 7, 60), np.float32) * np.array([40, 40, 60, 60, 1, 1, 1], np.float32)[:, None]
        expected = []
        for image, columns in enumerate(predictions.transpose(0, 2, 1)):
            kept: list[tuple[NDArray[Any], float, int, int]] = []
            for column in sorted(columns, key=lambda each: -each[4:].max()):
                box = np.concatenate([column[:2] - column[2:4] / 2, column[:2] + column[2:4] / 2])
                score, label = column[4:].max(), column[4:].argmax()
                if score > 0.7 and all(label != other or overlap(box, each) <= 0.45 for each, _, other, _ in kept):
                    kept.append((box, score, label, image))
            self.assertLess(len(kept), (columns[:, 4:].max(1) > 0.7).sum())
            expected += kept
        head = at_opset(12, "(float[2,7,60] x) => (float[2,7,60] output0) { output0 = Abs(x) }")
        result = self.joined(head, TAIL, "--const least_score=0.7 --const-defaults")
        for actual, wanted in zip(on_ort(result, {"x": predictions}), zip(*expected, strict=True), strict=True):
            np.testing.assert_allclose(actual, wanted, atol=1e-5)

    def test_the_command_that_check_suggests_has_the_surgery_too(self) -> None:
        head = self.write("head.onnx", at_opset(12, "(float[1,6,9] x) => (float[1,6,9] y) { y = Sigmoid(x) }"))
        options = ["--target", "qnn", "--then", TAIL, "--connect", "y=predictions", "--pixels", "x", "--std", "255"]
        words = json.loads(self.opexpand("check", head, "--json", *options).stdout)["command"].split()
        self.assertLessEqual(set(options), set(words))
        self.succeed(*words[1:], "--verify")


if __name__ == "__main__":
    unittest.main()
