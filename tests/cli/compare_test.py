"""`compare`, against figures that NumPy computes."""

import json
import sys
import unittest
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import onnx
from program import ProgramTest, parse

RANDOM = np.random.default_rng(0)
WEIGHTS = np.float32(RANDOM.normal(0, 0.25, (4, 16, 16)))
NOISY = np.float32(WEIGHTS + RANDOM.normal(0, 1, WEIGHTS.shape) * np.reshape([1e-3, 1e-3, 5e-2, 1e-3], (4, 1, 1)))
SAMPLES = np.float32(RANDOM.standard_normal((5, 32, 16)))


def layers(weights, names="0123", step="[layer{0}] p{0} = MatMul({1}, w{0}) {2} = Tanh(p{0}) "):
    values = ["x", *(f"v{name}" for name in names[:3]), "y"]
    body = "".join(step.format(name, values[i], values[i + 1]) for i, name in enumerate(names))
    model = parse(f"g (float[32,16] x) => (float[32,16] y) <float s = {{0.01}}, int8 z = {{0}}> {{ {body} }}")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, (f"w{name}" for name in names)))
    return model


def forward(weights, x):
    for matrix in weights:
        x = np.tanh(np.float64(x) @ matrix)
    return x


def decibels(actual, expected):
    return 10 * np.log10(np.sum(expected**2) / np.sum((actual - expected) ** 2))


class Compare(ProgramTest):
    memory_bytes = 4 << 30

    def setUp(self):
        super().setUp()
        self.write("a.onnx", layers(WEIGHTS))
        for index, sample in enumerate(SAMPLES):
            self.write(f"samples/{index}.npy", sample)

    def compare(self, other, *flags):
        self.write("b.onnx", other)
        return json.loads(self.succeed("compare", "a.onnx", "b.onnx", "--inputs", "samples", "--json", *flags))

    def test_the_figures_of_an_output(self):
        (output,) = self.compare(layers(NOISY))["outputs"]
        actual, expected = forward(NOISY, SAMPLES), forward(WEIGHTS, SAMPLES)
        self.assertAlmostEqual(output["snr_db"], decibels(actual, expected), 3)
        cosine = np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
        self.assertAlmostEqual(output["cosine"], cosine, 5)
        self.assertAlmostEqual(output["agreement"], np.mean(actual.argmax(-1) == expected.argmax(-1)))

    def test_a_layer_is_measured_apart_from_what_it_inherits_whatever_its_names(self):
        for names in ("0123", "3210", "abcd"):
            ranked = self.compare(layers(NOISY, names))["layers"]
            self.assertEqual(ranked[0]["name"], "layer2")
            last = next(layer for layer in ranked if layer["name"] == "layer3")
            x = forward(WEIGHTS[:3], SAMPLES)
            self.assertAlmostEqual(last["own_snr_db"], decibels(x @ NOISY[3], x @ WEIGHTS[3]), 2)
            inherited = forward(NOISY[:3], SAMPLES) @ NOISY[3]
            self.assertAlmostEqual(last["total_snr_db"], decibels(inherited, x @ WEIGHTS[3]), 2)

    def test_a_rounding_belongs_to_the_layer_that_gives_the_value(self):
        step = "p{0} = MatMul({1}, w{0}) t{0} = Tanh(p{0}) q{0} = QuantizeLinear(t{0}, s, z) "
        ranked = self.compare(layers(WEIGHTS, step=step + "{2} = DequantizeLinear(q{0}, s, z) "))["layers"]
        self.assertEqual([layer["op"] for layer in ranked], ["Tanh"] * 4 + ["MatMul"] * 4)
        first = forward(WEIGHTS[:1], SAMPLES)
        own = next(layer["own_snr_db"] for layer in ranked if layer["name"] == "v0")
        self.assertAlmostEqual(own, decibels(np.round(first * 100) / 100, first), 1)

    def test_an_overflow_of_float16_is_seen_and_placed(self):
        body = "{{ [square] s = Mul(x, x) [root] y = Sqrt(s) }}"
        self.write("a.onnx", parse(("g ({0}[4] x) => ({0}[4] y) " + body).format("float")))
        self.write("b.onnx", parse(("g ({0}[4] x) => ({0}[4] y) " + body).format("float16")))
        x = self.write("x.npy", np.float32([1, 2, 300, 4]))
        report = json.loads(self.succeed("compare", "a.onnx", "b.onnx", "-i", f"x={x}", "--json"))
        self.assertEqual((report["outputs"][0]["snr_db"], report["layers"][0]["name"]), (-200, "square"))

    def test_an_overflow_between_casts_is_seen(self):
        signature = "g (float[4] x) => (float[4] y)"
        self.write("a.onnx", parse(signature + " { s = Mul(x, x) y = Sqrt(s) }"))
        self.write(
            "b.onnx", parse(signature + " { h = Cast<to = 10>(x) s = Mul(h, h) r = Sqrt(s) y = Cast<to = 1>(r) }")
        )
        x = self.write("x.npy", np.float32([1, 2, 300, 4]))
        report = json.loads(self.succeed("compare", "a.onnx", "b.onnx", "-i", f"x={x}", "--json"))
        self.assertEqual(report["outputs"][0]["snr_db"], -200)

    def test_the_least_ratio_decides_the_exit_code(self):
        snr = self.compare(layers(NOISY))["outputs"][0]["snr_db"]
        command = ["compare", "a.onnx", "b.onnx", "--inputs", "samples", "--min-snr"]
        self.succeed(*command, str(snr - 1))
        self.expect_refusal([*command, str(snr + 1)], 1, "An output is below")

    def test_a_backend_runs_the_other_model(self):
        adapter = str(Path(__file__).resolve().parent / "scripted_adapter.py")
        self.enterContext(mock.patch.dict("os.environ", {"OPEXPAND_CACHE": "", "FAULTS": '{"Tanh": "lie"}'}))
        report = self.compare(layers(WEIGHTS), "--backend", adapter, "--backend-python", sys.executable)
        self.assertAlmostEqual(report["outputs"][0]["snr_db"], 40, 1)
        self.assertAlmostEqual(report["layers"][0]["own_snr_db"], 40, 1)

    def test_names_stay_text_in_the_chart(self):
        model = layers(WEIGHTS)
        model.graph.node[4].name = '<script>&"\x01'
        self.write("a.onnx", model)
        self.compare(layers(NOISY), "-o", "chart.svg")
        self.assertIn('1. <script>&"?', "".join(ElementTree.parse(self.folder / "chart.svg").getroot().itertext()))
        self.expect_refusal(["compare", "a.onnx", "b.onnx", "-o", "a.onnx"], 2, "a.onnx")


if __name__ == "__main__":
    unittest.main()
