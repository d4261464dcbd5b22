"""ncnn on the CPU in float32, through its converter pnnx."""
# pip install --no-deps ncnn pnnx numpy

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import ncnn
import numpy

# Only its program is needed, and importing the package would need PyTorch.
PNNX_PACKAGE = importlib.util.find_spec("pnnx")
if PNNX_PACKAGE is None:
    raise ModuleNotFoundError("No module named 'pnnx'", name="pnnx")
PNNX = Path(str(PNNX_PACKAGE.origin)).with_name("pnnx")

RECORDS = PNNX.parents[1].glob("pnnx-*.dist-info")
VERSION = "".join(f"{ncnn.__version__} with pnnx {record.stem.split('-')[1]}" for record in RECORDS)
TARGET = "ncnn"
PARALLEL = True


def number_after(word: str, text: str) -> int | None:
    found = re.search(re.escape(word) + r"(\d+)", text)
    return int(found[1]) if found else None


def run(net: Any, usage: list[str], sample: dict[str, Any], unused: list[str]) -> list[Any]:
    """`usage` has the lines of pnnx's example script, the only place that says which axis it took for the batch."""
    extractor = net.create_extractor()
    for index, (name, array) in enumerate(sample.items()):
        if name in unused:
            continue
        lines = [line for line in usage if f'.input("in{index}"' in line]
        if not lines:
            raise RuntimeError(f"pnnx dropped input {index}")
        dropped, batch = number_after("squeeze(", lines[0]), number_after("batch_index=", lines[0])
        array = array if dropped is None else array.squeeze(dropped)
        array = numpy.ascontiguousarray(array, "float32" if array.dtype.kind == "f" else "int32")
        mat = ncnn.Mat(array) if batch is None else ncnn.Mat(array, batch_index=batch)
        extractor.input(f"in{index}", mat.clone())
    outputs = []
    script = "\n".join(usage)
    for name in re.findall(r'\.extract\("(\w+)"', script):
        status, mat = extractor.extract(name)
        if status != 0:
            raise RuntimeError(f"computing {name} failed with {status}")
        batch = number_after(f"{name}.numpy(batch_index=", script)
        outputs.append(numpy.array(mat if batch is None else mat.numpy(batch_index=batch)))
    return outputs


def ask(question: Any) -> list[Any]:
    for path in Path(question.model).parent.glob("model.onnx*"):
        os.symlink(path, path.name)
    status = subprocess.call([str(PNNX), "model.onnx", "fp16=0"])
    if status != 0 or not os.path.isfile("model.ncnn.param"):
        raise RuntimeError(f"pnnx ended with {status}")
    net = ncnn.Net()
    net.opt.num_threads = 1
    for option in ("use_vulkan_compute", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage"):
        setattr(net.opt, option, False)
    if net.load_param("model.ncnn.param") != 0 or net.load_model("model.ncnn.bin") != 0:
        raise RuntimeError("ncnn can't load what pnnx wrote")
    question.compiled += ["model.ncnn.param", "model.ncnn.bin"]
    usage = Path("model_ncnn.py").read_text().splitlines()
    return [run(net, usage, sample, question.unused_inputs) for sample in question.samples]
