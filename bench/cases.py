"""The work that is timed: single ops, their function bodies, broadcasts, and whole models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import models
import numpy as np
import onnx
import onnx.inliner
import onnx.parser

WIDTH = 768
ROW_COUNTS = (128, 2048, 16384)
IN_CACHE_BYTES = 1 << 20
BEYOND_CACHE_BYTES = 48 << 20


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    size: str
    build: Callable[[], onnx.ModelProto | Path]
    dims: dict[str, int] = field(default_factory=dict)
    torch: str | None = None  # The same work, as a Python expression of the model's inputs and weights.

    @property
    def label(self) -> str:
        return f"{self.group}/{self.name}/{self.size}"


@dataclass(frozen=True)
class Formula:
    """The body of a graph in ONNX text. Tensors are called x and z, weights g and b, and the result y."""

    text: str
    torch: str
    standard: str | None = None  # The same in standard ops, where `text` has one of ONNX Runtime's.
    images: bool = False  # Each row is a channel of 24 x 32 pixels.


OPS = {
    "LayerNormalization": Formula("y = LayerNormalization(x, g, b)", "F.layer_norm(x, g.shape, g, b)"),
    "RMSNormalization": Formula("y = RMSNormalization(x, g)", "F.rms_norm(x, g.shape, g, 1e-5)"),
    "SkipLayerNormalization": Formula(
        "y = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(x, z, g, b)",
        "F.layer_norm(x + z, g.shape, g, b)",
        standard="s = Add(x, z) y = LayerNormalization(s, g, b)",
    ),
    "GroupNormalization": Formula(
        "y = GroupNormalization<num_groups = 32>(x, g, b)", "F.group_norm(x, 32, g, b)", images=True
    ),
    "Softmax": Formula("y = Softmax(x)", "F.softmax(x, -1)"),
    "LogSoftmax": Formula("y = LogSoftmax(x)", "F.log_softmax(x, -1)"),
    "Gelu (erf)": Formula("y = Gelu(x)", "F.gelu(x)"),
    "Gelu (tanh)": Formula('y = Gelu<approximate = "tanh">(x)', "F.gelu(x, approximate='tanh')"),
    "BiasGelu": Formula("y = com.microsoft.BiasGelu(x, b)", "F.gelu(x + b)", standard="s = Add(x, b) y = Gelu(s)"),
    "SwiGLU": Formula(
        "s = com.microsoft.QuickGelu<alpha = 1.0>(x) y = Mul(s, z)",
        "F.silu(x) * z",
        standard="s = Swish<alpha = 1.0>(x) y = Mul(s, z)",
    ),
}

# No built-in rule has these. They are spelt as a user's rule would emit them.
OWN_FORMULAS = {
    "Snake": Formula(
        "t = Mul(x, g) s = Sin(t) q = Mul(s, s) r = Div(q, g) y = Add(x, r)", "x + torch.sin(x * g) ** 2 / g"
    ),
    "mean-deviation norm": Formula(
        "last = Constant<value_ints = [-1]>() m = ReduceMean(x, last) c = Sub(x, m) a = Abs(c) "
        "d = ReduceMean(a, last) n = Div(c, d) y = Mul(n, g)",
        "(c := x - x.mean(-1, True)) / c.abs().mean(-1, True) * g",
    ),
}


def parse(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 24, "com.microsoft": 1]> bench {graph}')


def dims_text(shape: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, shape))}]" if shape else ""


def row_model(text: str, rows: int, images: bool) -> onnx.ModelProto:
    shape = (rows // 128, 128, 24, 32) if images else (rows // 128, 128, WIDTH)
    tensor = f"float{dims_text(shape)}"
    model = parse(f"({tensor} x, {tensor} z) => ({tensor} y) {{ {text} }}")
    used = {name for node in model.graph.node for name in node.input}
    if "z" not in used:
        del model.graph.input[1]
    random = np.random.default_rng(0)
    for name in sorted(used & {"g", "b"}):
        weights = random.uniform(0.5, 1.5, 128 if images else WIDTH).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def function_body_model(formula: Formula, rows: int) -> onnx.ModelProto:
    model = row_model(formula.standard or formula.text, rows, formula.images)
    # The inliner looks types up in value_info only.
    for weights in model.graph.initializer:
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(weights.name, weights.data_type, weights.dims))
    composites = {
        "LayerNormalization",
        "RMSNormalization",
        "GroupNormalization",
        "Softmax",
        "LogSoftmax",
        "Gelu",
        "Swish",
    }
    return onnx.inliner.inline_selected_functions(
        onnx.shape_inference.infer_shapes(model), [("", op) for op in composites], inline_schema_functions=True
    )


def row_cases() -> Iterator[Case]:
    for group, formulas in (("ops", OPS), ("own", OWN_FORMULAS)):
        for name, formula in formulas.items():
            for rows in ROW_COUNTS:
                build = partial(row_model, formula.text, rows, formula.images)
                yield Case(group, name, f"{rows} rows", build, torch=formula.torch)
    for name, formula in OPS.items():
        for rows in ROW_COUNTS:
            yield Case("bodies", name, f"{rows} rows", partial(function_body_model, formula, rows))


def attention_model(scores_to_weights: str, tokens: int) -> onnx.ModelProto:
    tensor = f"float[1,8,{tokens},64]"
    own = f"t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) {scores_to_weights} y = MatMul(p, v)"
    body = own if scores_to_weights else "y = Attention(q, k, v)"
    return parse(f"({tensor} q, {tensor} k, {tensor} v) => ({tensor} y) {{ {body} }}")


def coded_model(is_own: bool, rows: int) -> onnx.ModelProto:
    """Weights of 2,048 x 2,048 in blocks of 32. The own format has two codes from 0 to 14 in a byte, in base 15."""
    size, random = 2048, np.random.default_rng(0)
    own = (
        "base = Constant<value = uint8 {15}>() seven = Constant<value_float = 7.0>() "
        f"square = Constant<value_ints = [{size}, {size}]>() high = Div(q, base) low = Mod(q, base) "
        "codes = Concat<axis = 2>(low, high) real = Cast<to = 1>(codes) centred = Sub(real, seven) "
        "scaled = Mul(centred, s) matrix = Reshape(scaled, square) w = Transpose(matrix) y = MatMul(x, w)"
    )
    body = own if is_own else f"y = com.microsoft.MatMulNBits<K = {size}, N = {size}, block_size = 32>(x, q, s)"
    model = parse(f"(float[{rows},{size}] x) => (float[{rows},{size}] y) {{ {body} }}")
    scales = random.uniform(0.002, 0.004, (size, size // 32, 1) if is_own else (size, size // 32)).astype(np.float32)
    for name, weights in (("q", random.integers(0, 225, (size, size // 32, 16), np.uint8)), ("s", scales)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def product_cases() -> Iterator[Case]:
    squared = (
        "last = Constant<value_ints = [-1]>() r = Relu(s) u = Mul(r, r) total = ReduceSum(u, last) p = Div(u, total)"
    )
    for tokens in (512, 2048):
        for name, formula in (("Attention", ""), ("own: squared-Relu attention", squared)):
            yield Case("products", name, f"8 heads, {tokens} tokens", partial(attention_model, formula, tokens))
    for rows in (1, 128):
        for name, is_own in (("MatMulNBits", False), ("own: weights in base 15", True)):
            yield Case("products", name, f"{rows} x 2048 x 2048", partial(coded_model, is_own, rows))


def broadcast_model(op: str, pattern: str, dtype: str, inner: int, size: int) -> onnx.ModelProto:
    """The result has about `size` bytes, and shape [outer, 8, inner]."""
    outer = max(1, size // np.dtype(dtype).itemsize // (8 * inner))
    full = (outer, 8, inner)
    shapes: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
        "scalar": (full, ()),
        "row": (full, (inner,)),
        "column": (full, (outer, 8, 1)),
        "outer": ((outer, 8, 1), (inner,)),
        "middle": (full, (outer, 1, inner)),
    }
    large, small = shapes[pattern]
    element = dtype.removesuffix("32") if dtype == "float32" else dtype
    result = f"({element}{dims_text(full)} y)"
    if op == "Add":
        return parse(f"({element}{dims_text(large)} x, {element}{dims_text(small)} z) => {result} {{ y = Add(x, z) }}")
    # In the outer pattern, Expand broadcasts both ways.
    source, target = ((outer, 8, 1), (1, 1, inner)) if pattern == "outer" else (small, full)
    shape = f"<int64[3] shape = {{{dims_text(target)[1:-1]}}}>"
    return parse(f"({element}{dims_text(source)} x) => {result} {shape} {{ y = Expand(x, shape) }}")


def broadcast_cases() -> Iterator[Case]:
    for op in ("Add", "Expand"):
        for pattern in ("scalar", "row", "column", "outer", "middle"):
            for dtype in ("float32", "float16", "int32"):
                for inner in (3, 64, 4096):
                    build = partial(broadcast_model, op, pattern, dtype, inner, IN_CACHE_BYTES)
                    yield Case("broadcasts", f"{op} {pattern}", f"{dtype}, inner {inner}", build)
            for dtype, inner in (("float32", 3), ("float16", 3), ("float16", 64), ("int32", 4096)):
                build = partial(broadcast_model, op, pattern, dtype, inner, BEYOND_CACHE_BYTES)
                yield Case("large broadcasts", f"{op} {pattern}", f"{dtype}, inner {inner}", build)


def all_cases(minilm: Path) -> Iterator[Case]:
    yield from row_cases()
    yield from product_cases()
    yield from broadcast_cases()
    for batch in (1, 8):
        dims = {"batch_size": batch, "sequence_length": 128}
        yield Case("models", "all-MiniLM-L6-v2", f"batch {batch}, 128 tokens", partial(models.minilm, minilm), dims)
    yield Case("models", "BERT-base", "batch 1, 128 tokens", models.bert_base)
    yield Case("models", "ViT-base", "batch 1, 224 x 224", models.vit_base)
    yield Case("models", "ResNet-50", "batch 1, 224 x 224", models.resnet50)
