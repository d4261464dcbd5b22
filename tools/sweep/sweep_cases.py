"""The cases of a sweep: ONNX's node tests, the rules' samples, and the grids of forms.toml. All have fixed shapes."""

import itertools
import json
import random
import re
import string
import subprocess
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Array = numpy.typing.NDArray[Any]

onnxruntime.set_default_logger_severity(4)

# Random ops, and the twins that ONNX expands itself.
LEFT_OUT = re.compile(r"_expanded|bernoulli|training_dropout|random|multinomial", re.I)
# The types that exported models have.
USUAL_TYPES = {"float32", "float16", "int64", "int32", "int8", "uint8", "bool"}
# Inputs that say how to compute, by their names in ONNX's schemas. Its tests feed them; exporters write constants.
PARAMETERS = {
    *("axes", "axis", "shape", "pads", "starts", "ends", "steps", "split", "repeats", "K", "k", "depth", "values"),
    *("roi", "scales", "sizes", "size", "ratio", "dft_length", "frame_step", "frame_length", "output_shape"),
    *("image_shape", "block_shape", "max_output_boxes_per_class", "iou_threshold", "score_threshold"),
}


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: dict[str, Array]
    outputs: list[Array]


# A name, and what makes the case, or None if it is out of scope. So those that are filtered out cost nothing.
Source = tuple[str, Callable[[], Case | None]]


def run_reference(model: onnx.ModelProto, inputs: dict[str, Array]) -> list[Array] | None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
        return list(session.run(None, inputs))
    except Exception:  # Its errors have no other common base.
        return None


def value_info(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def usual_case(model: onnx.ModelProto, inputs: dict[str, Array], outputs: list[Array], frozen: set[str]) -> Case | None:
    """The model with the arrays' shapes, and with constants for the frozen inputs."""
    arrays = (*inputs.values(), *outputs)
    if not all(isinstance(array, np.ndarray) and array.size and array.dtype.name in USUAL_TYPES for array in arrays):
        return None
    graph = model.graph
    graph.initializer.extend(numpy_helper.from_array(inputs[name], name) for name in inputs if name in frozen)
    inputs = {name: array for name, array in inputs.items() if name not in frozen}
    output_names = [value.name for value in graph.output]
    del graph.input[:], graph.output[:]
    graph.input.extend(map(value_info, inputs, inputs.values()))
    graph.output.extend(map(value_info, output_names, outputs))
    model.ir_version = max(model.ir_version, 4)
    return Case(model, inputs, outputs) if inputs else None


def parameters_of(model: onnx.ModelProto) -> set[str]:
    return {
        name
        for node in model.graph.node
        if onnx.defs.has(node.op_type, node.domain)
        for name, formal in zip(node.input, onnx.defs.get_schema(node.op_type, node.domain).inputs, strict=False)
        if formal.name in PARAMETERS
    }


def node_test(folder: Path) -> Case | None:
    model = onnx.load(folder / "model.onnx")
    if any(node.domain for node in model.graph.node):
        return None

    def read(kind: str, index: int) -> Array:
        return numpy_helper.to_array(onnx.load_tensor(folder / f"test_data_set_0/{kind}_{index}.pb"))

    inputs = {value.name: read("input", index) for index, value in enumerate(model.graph.input)}
    outputs = [read("output", index) for index in range(len(model.graph.output))]
    return usual_case(model, inputs, outputs, parameters_of(model))


def node_tests(folder: Path) -> Iterator[Source]:
    for test in sorted(folder.iterdir()):
        if not LEFT_OUT.search(test.name):
            yield test.name, partial(node_test, test)


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def rule_sample(text: str) -> Case | None:
    stated = {name: json.loads(value) for name, value in re.findall(r"^# (\w+) = (.*)$", text, re.M)}
    if any(isinstance(value, dict) for value in stated.values()):  # An empty tensor.
        return None
    model = onnx.parser.parse_model(text)
    inputs = {value.name: np.array(stated[value.name], dtype_of(value)) for value in model.graph.input}
    outputs = run_reference(model, inputs)
    return usual_case(model, inputs, outputs, parameters_of(model)) if outputs else None


def rule_samples(program: Path) -> Iterator[Source]:
    """The program prints each case after its op's name, and ends it with a zero byte."""
    counts: Counter[str] = Counter()
    for printed in subprocess.check_output([program], text=True).split("\0")[:-1]:
        op, text = printed.split("\n", 1)
        counts[op] += 1
        if not LEFT_OUT.search(op):
            yield f"sample {op} {counts[op]}", partial(rule_sample, text)


def draw(value: onnx.ValueInfoProto, generator: np.random.Generator) -> Array:
    """forms.toml says what the names mean."""
    shape, dtype = [dim.dim_value for dim in value.type.tensor_type.shape.dim], dtype_of(value)
    name = value.name.lower()
    drawn: Array
    if dtype.kind == "f":
        drawn = generator.standard_normal(shape)
    elif dtype.kind == "b" or name.startswith("i"):
        drawn = generator.integers(-2 if name == "ineg" else 0, 2, shape)
    else:
        drawn = generator.integers(1, 10, shape) * generator.choice([1, -1 if dtype.kind == "i" else 11], shape)
    return np.array(np.abs(drawn) + 0.5 if name.startswith("p") else drawn).astype(dtype)


def form(graph: str, opset: int) -> Case | None:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\nform {graph}')
    generator = np.random.default_rng(0)
    inputs = {value.name: draw(value, generator) for value in model.graph.input}
    outputs = run_reference(model, inputs)
    used = {name: inputs[name] for name in inputs if any(name in node.input for node in model.graph.node)}
    return usual_case(model, used, outputs, {name for name in used if name.isupper()}) if outputs else None


def forms(most: int | None) -> Iterator[Source]:
    """Of each grid, a seeded choice of at most that many."""
    for name, grid in tomllib.loads(Path(__file__).with_name("forms.toml").read_text()).items():
        template, opset = string.Template(grid.pop("graph")), grid.pop("opset", 20)
        choices = list(itertools.product(*grid.values()))
        for choice in sorted(random.Random(0).sample(choices, len(choices))[:most], key=choices.index):
            words: dict[str, str] = {}
            for key, value in zip(grid, choice, strict=True):
                words |= dict(zip(key.split("-"), value.split(";"), strict=True))
            yield f"form {name} {' / '.join(choice)}", partial(form, template.substitute(words), opset)


def form_text(node: onnx.NodeProto, values: dict[str, Array], constants: set[str]) -> str:
    def operand(name: str) -> str:
        if not name:
            return "none"
        array = values[name]
        text = f"{array.dtype}[{','.join(map(str, array.shape))}]"
        shown = f" {array.ravel().tolist()}" if array.size <= 8 and array.dtype.kind != "f" else ""
        return f"const {text}{shown}" if name in constants else text

    attributes = ", ".join(str(helper.printable_attribute(attribute)) for attribute in node.attribute)
    return f"{node.op_type}<{attributes}>({', '.join(map(operand, node.input))})"


def single_nodes(case: Case) -> dict[str, Case]:
    """A case for each distinct form among the model's nodes, on the values that it meets there."""
    graph = case.model.graph
    whole = onnx.ModelProto()
    whole.CopyFrom(case.model)
    names = [name for node in graph.node for name in node.output if name]
    del whole.graph.output[:]
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    results = run_reference(whole, case.inputs)
    if results is None:
        return {}
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = constants | case.inputs | dict(zip(names, results, strict=True))
    singles: dict[str, Case] = {}
    for node in graph.node:
        text = form_text(node, values, set(constants))
        if text in singles or any(attribute.HasField("g") for attribute in node.attribute):
            continue
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        model = helper.make_model(
            helper.make_graph([node], "single", [], outputs),
            opset_imports=whole.opset_import,
            ir_version=whole.ir_version,
        )
        inputs = {name: values[name] for name in node.input if name}
        if single := usual_case(model, inputs, [values[value.name] for value in outputs], set(constants)):
            singles[text] = single
    return singles
