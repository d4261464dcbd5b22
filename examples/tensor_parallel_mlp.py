"""Splits a transformer's MLP over the ranks of an MPI job on this machine, and checks it against the whole model.

Each rank holds some columns of the first weight matrix and the matching rows of the second. Rank 0 broadcasts the
input, and one AllReduce adds up the partial results.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[np.float32]
WIDTH, HIDDEN, TOKENS = 64, 256, 10

MODEL = """
<ir_version: 10, opset_import: ["" : 20, "opexpand" : 1]>
mlp (float[tokens, {width}] x) => (float[tokens, {width}] y) {{
  shared = {share}(x)
  normal = LayerNormalization(shared, gain)
  up = MatMul(normal, w_up)
  biased = Add(up, b_up)
  hidden = Gelu(biased)
  part = MatMul(hidden, w_down)
  down = {combine}(part)
  update = Add(down, b_down)
  y = Add(shared, update)
}}
"""

# Keeps the job on the loopback interface.
MPIEXEC_OPTIONS = ["-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1"]
ENVIRONMENT = os.environ | {"UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo"}


def mlp(weights: dict[str, Array], share: str, combine: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(MODEL.format(width=WIDTH, share=share, combine=combine))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def write_shards(weights: dict[str, Array], x: Array, ranks: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for rank, part in enumerate(np.array_split(np.arange(HIDDEN), ranks)):
        shard = {"w_up": weights["w_up"][:, part], "b_up": weights["b_up"][part], "w_down": weights["w_down"][part]}
        model = mlp(weights | shard, "opexpand.Broadcast<root_rank = 0>", "opexpand.AllReduce")
        onnx.save(model, folder / f"mlp{rank}.onnx")
        # The other ranks give only a shape.
        np.save(folder / f"x{rank}.npy", x if rank == 0 else np.full_like(x, np.nan))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--mpiexec", default=".env/build/bin/mpiexec")
    parser.add_argument("--opexpand", default="build/bin/opexpand")
    parser.add_argument("--folder", type=Path, default=Path("build/tensor_parallel"))
    options = parser.parse_args()

    random = np.random.default_rng(0)
    shapes = {"gain": [WIDTH], "w_up": [WIDTH, HIDDEN], "b_up": [HIDDEN], "w_down": [HIDDEN, WIDTH], "b_down": [WIDTH]}
    weights = {name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()}
    x = random.normal(size=(TOKENS, WIDTH)).astype(np.float32)
    whole = onnxruntime.InferenceSession(mlp(weights, "Identity", "Identity").SerializeToString())
    [expected] = whole.run(None, {"x": x})

    for ranks in options.ranks:
        folder = options.folder / str(ranks)
        write_shards(weights, x, ranks, folder)
        command = [options.mpiexec, *MPIEXEC_OPTIONS, "-n", str(ranks), options.opexpand, "run"]
        command += [f"{folder}/mlp{{rank}}.onnx", "-i", f"x={folder}/x{{rank}}.npy", "--outputs", f"{folder}/y{{rank}}"]
        print("$", *command, flush=True)
        subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL)
        results = [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"y{r}/output_0.pb")) for r in range(ranks)]
        error = np.abs(np.stack(results) - expected).max()
        print(f"The largest difference from the whole model on ONNX Runtime is {error:.1e}")
        if not error <= 1e-5 * np.abs(expected).max():
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
