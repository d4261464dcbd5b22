"""Times whole `opexpand rewrite --target core` processes on large models, each beside a peer."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

BUILD = Path(__file__).resolve().parent.parent / "build"

# A residual MLP block of eight nodes, half of them composite.
BLOCK = """
normal{i} = LayerNormalization(state{i}, gain, shift)
product{i} = MatMul(normal{i}, weights{i})
hidden{i} = Add(product{i}, shift)
smooth{i} = Gelu(hidden{i})
gate{i} = Softmax(hidden{i})
gated{i} = Mul(smooth{i}, gate{i})
update{i} = HardSwish(gated{i})
state{next} = Add(update{i}, state{i})
"""

# The inliner finds the types of weights only in value_info.
COPY = 'cp "$0" "$1" && sync "$1"'
INLINE = """
import sys, onnx, onnx.inliner
from onnx.shape_inference import infer_shapes
typed = infer_shapes(onnx.load(sys.argv[1]))
for weights in typed.graph.initializer:
    typed.graph.value_info.append(onnx.helper.make_tensor_value_info(weights.name, weights.data_type, weights.dims))
chosen = [("", name) for name in "Gelu HardSwish LayerNormalization Softmax".split()]
onnx.save(infer_shapes(onnx.inliner.inline_selected_functions(typed, chosen, False, True)), sys.argv[2])
"""
RESAVE = "import sys, onnx; onnx.save(onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1])), sys.argv[2])"


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    mebibytes: float


def write_model(path: Path, blocks: int, width: int) -> None:
    """Wide models keep their weights in a data file."""
    state = f"float[batch,seq,{width}] state"
    body = "".join(BLOCK.format(i=i, next=i + 1) for i in range(blocks))
    header = f'<ir_version: 10, opset_import: ["" : 20]> stack ({state}0) => ({state}{blocks})'
    model = onnx.parser.parse_model(f"{header} {{{body}}}")
    random = np.random.default_rng(0)
    for name in ("gain", "shift"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(width, np.float32), name))
    with path.with_suffix(".data").open("wb") as data:
        for i in range(blocks):
            tensor = model.graph.initializer.add(name=f"weights{i}", data_type=onnx.TensorProto.FLOAT, dims=[width] * 2)
            values = random.random((width, width), np.float32).tobytes()
            if width < 1024:
                tensor.raw_data = values
                continue
            place = {"location": path.with_suffix(".data").name, "offset": data.tell(), "length": len(values)}
            data.write(values)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())


def best_of(runs: int, outputs: Path, *command: object) -> Cost:
    """Each run starts with `outputs` empty. Linux counts this process's own peak memory as a floor for a child's."""
    costs = []
    for _ in range(runs):
        shutil.rmtree(outputs, ignore_errors=True)
        outputs.mkdir()
        os.sync()
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{command[0]} failed")
        costs.append(Cost(time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(costs)


def main() -> None:
    print("| model | opexpand | peak memory | peer | its time | its time over ours |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        model, ours, theirs = (Path(folder, name) for name in ("in.onnx", "ours", "theirs"))
        result, other = ours / "out.onnx", theirs / "out"
        resave = ("onnx loads, infers and saves the result", sys.executable, "-c", RESAVE, result, other)
        cases = [
            ("1,600 nodes", 200, 8, ("onnx.inliner", sys.executable, "-c", INLINE, model, other)),
            ("10,000 nodes", 1250, 8, resave),
            ("100,000 nodes", 12500, 8, resave),
            ("3 GiB of weights", 48, 4096, ("`cp` and `sync`", "sh", "-c", COPY, model.with_suffix(".data"), other)),
        ]
        for label, blocks, width, (peer, *command) in cases:
            with ProcessPoolExecutor(1) as writer:
                writer.submit(write_model, model, blocks, width).result()
            cost = best_of(3, ours, BUILD / "bin/opexpand", "rewrite", model, "-o", result, "--target", "core")
            seconds = best_of(1 if peer == "onnx.inliner" else 3, theirs, *command).seconds
            figures = f"{cost.seconds:.2f} s | {cost.mebibytes:.0f} MiB | {peer} | {seconds:.2f} s"
            print(f"| {label} | {figures} | {seconds / cost.seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
