"""Times an expression in PyTorch, eager and compiled. Runs under any Python that has torch; see run.py --torch.

torch_peer.py EXPRESSION SHAPES_AS_JSON SECONDS THREADS...
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch


def measure(function: Callable[..., object], arguments: list[object], seconds: float) -> dict[str, float]:
    for _ in range(3):
        function(*arguments)
    times: list[float] = []
    while len(times) < 6 or sum(times) < seconds * 1e6:
        start = time.perf_counter()
        function(*arguments)
        times.append((time.perf_counter() - start) * 1e6)
    return {"median": statistics.median(times), "minimum": min(times)}


def main() -> None:
    expression, shapes, seconds = sys.argv[1], json.loads(sys.argv[2]), float(sys.argv[3])
    eager = eval(f"lambda {', '.join(shapes)}: {expression}", {"torch": torch, "F": torch.nn.functional})
    arguments = [torch.randn(shape) for shape in shapes.values()]
    results = []
    for threads in map(int, sys.argv[4:]):
        torch.set_num_threads(threads)
        torch.compiler.reset()
        with torch.inference_mode():
            peers = {"PyTorch": eager, "torch.compile": torch.compile(eager)}
            results.append({name: measure(function, arguments, seconds) for name, function in peers.items()})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
