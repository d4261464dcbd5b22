"""Times opexpand against ONNX Runtime, checks that their outputs agree, and writes tables and a chart."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import onnx
import report
from cases import Case, all_cases

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build/bench"
QUICK_SIZES = ("2048 rows", "float32, inner 64", "batch 1, 128 tokens")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression, sought in GROUP/NAME/SIZE")
    parser.add_argument("--quick", action="store_true", help="only one size of each op, and the smallest model")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.04, help="the least time measured, per engine and case")
    parser.add_argument(
        "--statistic", choices=("median", "minimum"), default="median", help="minimum suits a busy machine"
    )
    parser.add_argument("--torch", metavar="PYTHON", help="also time PyTorch, under this interpreter")
    parser.add_argument("--minilm", type=Path, default=WORK / "minilm.onnx", help="downloaded if it is not there")
    parser.add_argument("--output", type=Path, default=WORK, help="the folder for benchmarks.md and benchmarks.svg")
    return parser.parse_args()


def is_chosen(case: Case, options: argparse.Namespace) -> bool:
    quick = case.size in QUICK_SIZES and case.name != "BERT-base"
    return re.search(options.filter, case.label, re.IGNORECASE) is not None and (quick or not options.quick)


def run_json(*command: object) -> Any:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip() or f"{command[0]} ended with status {result.returncode}")
    return json.loads(result.stdout)


def measure(case: Case, options: argparse.Namespace) -> list[dict[str, Any]]:
    """One result for each thread count."""
    model = case.build()
    path = model if isinstance(model, Path) else WORK / "case.onnx"
    if not isinstance(model, Path):
        onnx.save(model, path)
    tool = ROOT / "build/bin/opexpand_measure_ops"
    results: list[dict[str, Any]] = run_json(tool, path, options.seconds, json.dumps(case.dims), *options.threads)
    if options.torch and case.torch and not isinstance(model, Path):
        shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in model.graph.input}
        shapes |= {weights.name: list(weights.dims) for weights in model.graph.initializer}
        peer = ROOT / "bench/torch_peer.py"
        extras = run_json(options.torch, peer, case.torch, json.dumps(shapes), options.seconds, *options.threads)
        results = [result | extra for result, extra in zip(results, extras, strict=True)]
    if mismatch := next((result["mismatch"] for result in results if result["mismatch"]), None):
        raise RuntimeError(f"the outputs differ: {mismatch}")
    return results


def processor() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", info)
    vectors = " with AVX-512" if "avx512f" in info else " with AVX2" if "avx2" in info else ""
    return f"{os.cpu_count()} cores of {name[1] if name else platform.machine()}{vectors}"


def main() -> int:
    options = parse_arguments()
    cases = [case for case in all_cases(options.minilm) if is_chosen(case, options)]
    if not cases:
        sys.exit(f"no case matches '{options.filter}'")
    WORK.mkdir(parents=True, exist_ok=True)
    timings: list[report.Timing] = []
    failures, version = 0, ""
    for case in cases:
        try:
            results = measure(case, options)
        except (RuntimeError, OSError) as error:
            print(f"{case.label:58} FAILED: {error}", flush=True)
            failures += 1
            continue
        line = f"{case.label:58}"
        for result in results:
            times = {engine: value[options.statistic] for engine, value in result.items() if isinstance(value, dict)}
            timings.append(timing := report.Timing(case, result["threads"], times))
            line += f" | {times['opexpand']:8.0f} us {timing.ratio:5.2f}x ORT"
            line += "" if case.group in ("models", "products") else f" {timing.over_copy:5.2f} copies"
            version = result["version"]
        print(line, flush=True)

    if timings:
        peer = f"ONNX Runtime {version}"
        conditions = (
            f"Written by `./dev bench` on {processor()}, against {peer} (ORT).\n"
            f"Times are the {options.statistic} of warm runs, in microseconds, with the thread count in brackets.\n"
            "A ratio is ORT's time over ours, so higher is better. Means are geometric."
        ) + (f"\n{failures} cases failed, and are left out." if failures else "")
        options.output.mkdir(parents=True, exist_ok=True)
        (options.output / "benchmarks.md").write_text(report.markdown(timings, conditions))
        (options.output / "benchmarks.svg").write_text(report.chart(timings, f"{peer}; {processor()}"))
        print(f"\n{report.summary(timings)}\nWrote benchmarks.md and benchmarks.svg to {options.output}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
