"""TensorRT's parser and builder. Nothing is run. TensorRT for RTX builds without a GPU."""
# pip install tensorrt-rtx

from __future__ import annotations

import importlib
import importlib.util
from pathlib import Path
from typing import Any

PACKAGES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
PACKAGE = next((name for name in PACKAGES if importlib.util.find_spec(name)), "tensorrt_rtx")
if PACKAGE == "tensorrt_rtx_bindings":
    importlib.import_module("tensorrt_rtx_libs")
trt = importlib.import_module(PACKAGE)

VERSION = trt.__version__ + ("" if PACKAGE == "tensorrt" else " for RTX")
TARGET = "tensorrt-10.15"
PRECISION = "none"
PARALLEL = PACKAGE != "tensorrt"


def cover_samples(builder: Any, network: Any, config: Any, samples: list[dict[str, Any]]) -> None:
    """Dynamic inputs need a profile, which gets the range of the samples."""
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    dynamic = [tensor for tensor in inputs if -1 in tuple(tensor.shape) or tensor.is_shape_tensor]
    if not dynamic:
        return
    profile = builder.create_optimization_profile()
    for tensor in dynamic:
        arrays = [sample[tensor.name] for sample in samples]
        seen = [array.ravel().tolist() if tensor.is_shape_tensor else list(array.shape) for array in arrays]
        least, most = ([bound(axis) for axis in zip(*seen)] for bound in (min, max))
        (profile.set_shape_input if tensor.is_shape_tensor else profile.set_shape)(tensor.name, least, seen[0], most)
    config.add_optimization_profile(profile)


def ask(question: Any) -> None:
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(question.model):
        raise RuntimeError("; ".join(parser.get_error(index).desc() for index in range(parser.num_errors)))
    config = builder.create_builder_config()
    cover_samples(builder, network, config, question.samples)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise RuntimeError("no engine was built")
    if question.wants_compiled:
        Path("model.engine").write_bytes(engine)
        question.compiled.append("model.engine")
