"""Makes models that differ from a given one in one op, attribute, constant or edge."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

# Ops that take the same inputs, and that a faulty rule might confuse.
FAMILIES = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min"],
    ["Relu", "Sigmoid", "Tanh", "Erf", "Abs", "Neg", "Softplus", "Softsign", "Gelu", "HardSwish", "HardSigmoid"],
    ["Sqrt", "Reciprocal", "Exp", "Sin", "Cos", "Identity"],
    ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"],
    ["And", "Or", "Xor"],
    ["Softmax", "LogSoftmax", "Hardmax"],
    ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"],
    ["MaxPool", "AveragePool", "LpPool"],
    ["GlobalAveragePool", "GlobalMaxPool"],
    ["LayerNormalization", "RMSNormalization"],
]
OTHER_WORDS = {b"tanh": b"none", b"none": b"tanh", b"constant": b"edge", b"nearest": b"linear", b"linear": b"nearest"}


@dataclass
class Mutant:
    kind: str
    change: str
    model: onnx.ModelProto


class Mutator:
    def __init__(self, model: onnx.ModelProto, types: dict[str, object], seed: int) -> None:
        """Values with equal `types` can stand in for each other."""
        self.model = model
        self.types = types
        self.random = np.random.default_rng(seed)
        self.kinds: dict[str, Callable[[onnx.GraphProto, int], str | None]] = {
            "op": self.change_op,
            "attribute": self.change_attribute,
            "constant": self.change_constant,
            "edge": self.change_edge,
        }

    def draw(self, kind: str) -> Mutant | None:
        """None if the model offers no such change. A mutant need not be valid."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.value_info[:]
        for index in self.random.permutation(len(model.graph.node)):
            node = model.graph.node[index]
            label = f"{node.op_type} that gives '{node.output[0]}'"
            if change := self.kinds[kind](model.graph, index):
                return Mutant(kind, f"{label}: {change}", model)
        return None

    def pick(self, count: int) -> int:
        return int(self.random.integers(count))

    def change_op(self, graph: onnx.GraphProto, index: int) -> str | None:
        node = graph.node[index]
        others = [op for family in FAMILIES if node.op_type in family for op in family if op != node.op_type]
        if not others:
            return None
        node.op_type = others[self.pick(len(others))]
        return f"becomes {node.op_type}"

    def change_attribute(self, graph: onnx.GraphProto, index: int) -> str | None:
        attributes = graph.node[index].attribute
        if not attributes:
            return None
        attribute = attributes[self.pick(len(attributes))]
        if attribute.type == AttributeProto.INT:
            attribute.i = 1 - attribute.i if attribute.i in (0, 1) else attribute.i + (-1, 1)[self.pick(2)]
        elif attribute.type == AttributeProto.FLOAT:
            attribute.f = (attribute.f or 0.1) * (0.0, 0.5, 1.1, 100.0)[self.pick(4)]
        elif attribute.type == AttributeProto.INTS and len(set(attribute.ints)) > 1:
            attribute.ints[:] = self.random.permutation(attribute.ints).tolist()
        elif attribute.type == AttributeProto.INTS and len(attribute.ints) > 1:
            attribute.ints[0] += 1
            attribute.ints[len(attribute.ints) // 2] -= 1
        elif attribute.type == AttributeProto.STRING and attribute.s in OTHER_WORDS:
            attribute.s = OTHER_WORDS[attribute.s]
        else:
            return None
        return f"{attribute.name} becomes {onnx.helper.get_attribute_value(attribute)}"

    def change_constant(self, graph: onnx.GraphProto, index: int) -> str | None:
        node = graph.node[index]
        tensors = [tensor for tensor in graph.initializer if tensor.name in node.input]
        tensors += [attribute.t for attribute in node.attribute if attribute.HasField("t")]
        if not tensors:
            return None
        tensor = tensors[self.pick(len(tensors))]
        values = numpy_helper.to_array(tensor).copy()
        if values.size == 0 or values.dtype.kind not in "fiub":
            return None
        flat = values.reshape(-1)
        place = self.pick(flat.size)
        old = flat[place : place + 1].copy()
        with np.errstate(all="ignore"):
            if values.dtype.kind == "f":
                flat[place] = (old[0] or np.abs(flat).max() or 1) * (0.0, -1.0, 1.1, 4.0)[self.pick(4)]
            else:
                flat[place : place + 1] = old == 0 if values.dtype.kind == "b" else old + 1
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        return f"element {place} of {flat.size} in '{tensor.name}' becomes {flat[place]}, from {old[0]}"

    def change_edge(self, graph: onnx.GraphProto, index: int) -> str | None:
        node = graph.node[index]
        if not node.input:
            return None
        slot = self.pick(len(node.input))
        old = node.input[slot]
        earlier = [value.name for value in (*graph.input, *graph.initializer)]
        earlier += [output for other in graph.node[:index] for output in other.output]
        twins = [
            name for name in earlier if name != old and name in self.types and self.types[name] == self.types.get(old)
        ]
        if not twins:
            return None
        node.input[slot] = twins[self.pick(len(twins))]
        return f"reads '{node.input[slot]}' for '{old}'"
