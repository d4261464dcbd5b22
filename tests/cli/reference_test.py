"""Right rewrites that `--verify` must pass, although ONNX Runtime needs help to be their reference."""

import unittest

import numpy as np
import onnx
from program import ProgramTest


def model_of(graph, opset=21, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]> g {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


class Reference(ProgramTest):
    memory_bytes = 4 << 30

    def test_experts_of_two_bits(self):
        random = np.random.default_rng(0)
        shapes = {"up": (2, 128, 8), "down": (2, 32, 16), "z": (2, 128, 1), "u": (2, 32, 1)}
        weights = {name: random.integers(0, 256, shape, np.uint8) for name, shape in shapes.items()}
        weights |= {"s": np.float32(random.uniform(0.05, 0.2, (2, 128, 1)))}
        weights |= {"t": np.float32(random.uniform(0.05, 0.2, (2, 32, 2)))}
        node = 'QMoE<k = 1, activation_type = "swiglu", swiglu_fusion = 1, expert_weight_bits = 2, block_size = 32>'
        for zero_points in ("", ', "", "", "", "", z, u'):
            body = f'y = com.microsoft.{node}(x, p, up, s, "", down, t{zero_points})'
            self.write("m.onnx", model_of(f"(float[5,32] x, float[5,2] p) => (float[5,32] y) {{ {body} }}", **weights))
            self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "onnx", "--verify")

    def test_two_bit_tensors_reach_it_with_their_sign(self):
        for name, number, y in (("uint2", 25, [0, 1, 2, 3]), ("int2", 26, [0, 1, -2, -1])):
            graph = f"({name}[4] x) => (float[4] y) <float s = {{1}}> {{ y = DequantizeLinear(x, s) }}"
            self.write("m.onnx", model_of(graph, 25))
            codes = onnx.TensorProto(name="x", data_type=number, dims=[4], raw_data=bytes([0b11100100]))
            self.write("sample/input_0.pb", codes.SerializeToString())
            self.write("sample/output_0.pb", np.float32(y))
            self.succeed("verify", "m.onnx", "m.onnx", "--inputs", "sample")

    def test_a_long_model_of_halves_is_judged_to_its_end(self):
        def chain(last):
            steps = " ".join(f"x{i + 1} = Neg(x{i})" for i in range(4100))
            return model_of(f"(float16[4] x0) => (float16[4] y) {{ {steps} s = Add(x4100, x7) y = {last}(s, x0) }}")

        self.write("m.onnx", chain("Add"))
        self.write("other.onnx", chain("Sub"))
        self.write("sample/input_0.pb", np.float16([1, 2, 3, 4]))
        self.write("sample/output_0.pb", np.float16([1, 2, 3, 4]))
        self.succeed("verify", "m.onnx", "m.onnx", "--inputs", "sample")
        self.expect_refusal(["verify", "m.onnx", "other.onnx"], 1, "first part at 'y'")


if __name__ == "__main__":
    unittest.main()
