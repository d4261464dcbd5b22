"""Whole models: two published files, and BERT-base and ViT-base with random weights, as PyTorch exports them."""

import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MINILM_URL = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/model.onnx"
LAYERS, WIDTH, HEADS, HIDDEN = 12, 768, 12, 3072


def minilm(path: Path) -> Path:
    if not path.exists():
        partial, _ = urllib.request.urlretrieve(MINILM_URL, path.with_suffix(".part"))
        Path(partial).rename(path)
    return path


def resnet50() -> Path:
    return Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def weight(self, *shape: int) -> str:
        return self.constant((self.random.random(shape, np.float32) - 0.5) * 0.07)

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def linear(self, x: str, rows: int, columns: int) -> str:
        return self.op("Add", self.op("MatMul", x, self.weight(rows, columns)), self.weight(columns))

    def norm(self, x: str) -> str:
        return self.op("LayerNormalization", x, self.constant(np.ones(WIDTH)), self.weight(WIDTH), axis=-1)

    def attention(self, x: str, tokens: int, mask: str | None) -> str:
        def heads(*order: int) -> str:
            split = self.reshape(self.linear(x, WIDTH, WIDTH), 1, tokens, HEADS, WIDTH // HEADS)
            return self.op("Transpose", split, perm=order)

        scores = self.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
        scores = self.op("Div", scores, self.constant((WIDTH // HEADS) ** 0.5))
        weights = self.op("Softmax", self.op("Add", scores, mask) if mask else scores, axis=-1)
        mixed = self.op("Transpose", self.op("MatMul", weights, heads(0, 2, 1, 3)), perm=(0, 2, 1, 3))
        return self.linear(self.reshape(mixed, 1, tokens, WIDTH), WIDTH, WIDTH)

    def mlp(self, x: str) -> str:
        return self.linear(self.op("Gelu", self.linear(x, WIDTH, HIDDEN)), HIDDEN, WIDTH)

    def finish(self, inputs: list[onnx.ValueInfoProto], result: str, tokens: int) -> onnx.ModelProto:
        output = helper.make_tensor_value_info(result, TensorProto.FLOAT, (1, tokens, WIDTH))
        graph = helper.make_graph(self.nodes, "bench", inputs, [output], self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


def bert_base(tokens: int = 128) -> onnx.ModelProto:
    b = Builder()
    x = b.norm(b.op("Add", b.op("Gather", b.weight(30522, WIDTH), "input_ids"), b.weight(1, tokens, WIDTH)))
    seen = b.op("Cast", b.op("Unsqueeze", "attention_mask", b.constant((1, 2), np.int64)), to=TensorProto.FLOAT)
    mask = b.op("Mul", b.op("Sub", b.constant(1), seen), b.constant(-10000))
    for _ in range(LAYERS):
        x = b.norm(b.op("Add", b.attention(x, tokens, mask), x))
        x = b.norm(b.op("Add", b.mlp(x), x))
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, (1, tokens)) for name in ("input_ids", "attention_mask")
    ]
    return b.finish(inputs, x, tokens)


def vit_base() -> onnx.ModelProto:
    b, tokens = Builder(), 197
    patches = b.op("Conv", "pixels", b.weight(WIDTH, 3, 16, 16), b.weight(WIDTH), strides=(16, 16))
    patches = b.op("Transpose", b.reshape(patches, 1, WIDTH, tokens - 1), perm=(0, 2, 1))
    x = b.op("Add", b.op("Concat", b.weight(1, 1, WIDTH), patches, axis=1), b.weight(1, tokens, WIDTH))
    for _ in range(LAYERS):
        x = b.op("Add", b.attention(b.norm(x), tokens, None), x)
        x = b.op("Add", b.mlp(b.norm(x)), x)
    return b.finish([helper.make_tensor_value_info("pixels", TensorProto.FLOAT, (1, 3, 224, 224))], b.norm(x), tokens)
