"""Times real models on opexpand, ONNX Runtime and OpenVINO, checks that their outputs agree, and writes tables."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from real_models import MODELS, RealModel, file_of
from report import table
from run import ROOT, WORK, processor

OURS, REFERENCE, OPENVINO = "opexpand", "ONNX Runtime", "OpenVINO"
TARGETS = {"float": "mean 1.05, lowest 0.85", "quantised": "mean 1.0, lowest 0.75", "generating": "1.0"}
# A process starts with its parent's peak memory, so a small one stands between.
WATCHER = (
    "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); "
    "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Figures:
    run: float  # In seconds.
    load: float
    peak: int  # In MiB.


Results = dict[int, dict[str, Figures]]  # By threads and engine.


def measure_once(engine: str, model: RealModel, folder: Path, threads: int, seconds: float) -> Figures:
    """Leaves the outputs in the engine's folder."""
    (folder / engine).mkdir(exist_ok=True)
    program = (
        [ROOT / "build/bin/opexpand_measure_model"]
        if engine == OURS
        else [sys.executable, ROOT / "bench/peer.py", engine]
    )
    arguments = [*program, file_of(model.name), folder / "inputs.npz", folder / engine, threads, seconds, model.tokens]
    # CI turns OpenVINO's telemetry off.
    done = subprocess.run(
        [sys.executable, "-S", "-c", WATCHER, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"CI": "true"},
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{engine}: {done.stderr[:300]}")
    figures, kibibytes = done.stdout.splitlines()[-2:]
    return Figures(**json.loads(figures), peak=int(kibibytes) >> 10)


def largest_error(model: RealModel, folder: Path) -> float:
    """Of any output, relative to its norm."""
    errors = []
    for file in (folder / REFERENCE).iterdir():
        ours, theirs = (np.load(folder / engine / file.name).astype(float) for engine in (OURS, REFERENCE))
        if ours.shape != theirs.shape:
            return np.inf
        if model.sorts:
            ours, theirs = np.sort(ours, None), np.sort(theirs, None)
        errors.append(np.linalg.norm(ours - theirs) / (np.linalg.norm(theirs) or 1))
    return float(np.nan_to_num(errors, nan=np.inf).max())


def measure(model: RealModel, options: argparse.Namespace, folder: Path) -> Results:
    np.savez(folder / "inputs.npz", **model.inputs())
    engines = [OURS, REFERENCE] if model.tokens else [OURS, REFERENCE, OPENVINO]
    results: Results = {}
    for threads in options.threads:
        rounds: dict[str, list[Figures]] = {}
        for engine in engines * options.rounds:
            try:
                if engine in engines:
                    rounds.setdefault(engine, []).append(measure_once(engine, model, folder, threads, options.seconds))
            except RuntimeError:
                if engine != OPENVINO:
                    raise
                engines.remove(engine)  # It lacks one of the model's ops.
        results[threads] = {
            name: Figures(
                min(each.run for each in all_), min(each.load for each in all_), max(each.peak for each in all_)
            )
            for name, all_ in rounds.items()
            if all_
        }
    return results


def ratio(figures: dict[str, Figures]) -> float:
    return min(each.run for engine, each in figures.items() if engine != OURS) / figures[OURS].run


def model_row(model: RealModel, results: Results, error: float) -> dict[str, str]:
    row = {"model": model.name, "size": model.size}
    for threads, figures in results.items():
        times = (
            f"{figures[engine].run * 1e3:.1f}" if engine in figures else "-" for engine in (OURS, REFERENCE, OPENVINO)
        )
        row |= {f"ms ({threads})": " / ".join(times), f"ratio ({threads})": f"{ratio(figures):.2f}"}
    ours, theirs = (results[max(results)][engine] for engine in (OURS, REFERENCE))
    return row | {
        "load ms": f"{ours.load * 1e3:.0f} / {theirs.load * 1e3:.0f}",
        "MiB: peak / file": f"{ours.peak} / {file_of(model.name).stat().st_size >> 20}",
        "error": f"{error:.0e}",
    }


def summary_row(group: str, members: list[Results]) -> dict[str, str]:
    row = {"work": f"{len(members)} {group}", "target": TARGETS[group]}
    for threads in members[0]:
        ratios = [ratio(results[threads]) for results in members]
        row[f"{threads} thread{'s' * (threads > 1)}: mean (lowest)"] = (
            f"{geometric_mean(ratios):.2f} ({min(ratios):.2f})"
        )
    return row


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench whole-models", description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression, sought in GROUP/NAME")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.5, help="the least time measured, per engine and round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--output", type=Path, default=WORK, help="the folder for model-benchmarks.md")
    options = parser.parse_args()
    groups: dict[str, list[tuple[Results, dict[str, str]]]] = {}
    failures = []
    for model in (each for each in MODELS if re.search(options.filter, f"{each.group}/{each.name}", re.IGNORECASE)):
        try:
            with tempfile.TemporaryDirectory() as folder:
                results = measure(model, options, Path(folder))
                error = largest_error(model, Path(folder))
            # Once one activation rounds the other way, the roundings after it part too.
            if error > (0.3 if model.group == "quantised" or "bits" in model.name else 1e-3):
                raise RuntimeError(f"the outputs differ by {error:.2g}")
        except RuntimeError as fault:
            failures.append(model.name)
            print(f"{model.name} FAILED: {fault}", flush=True)
            continue
        groups.setdefault(model.group, []).append((results, row := model_row(model, results, error)))
        print(" | ".join(row.values()), flush=True)
    if not groups:
        sys.exit(f"no model that matches '{options.filter}' was timed")

    summary = table([summary_row(group, [results for results, _ in members]) for group, members in groups.items()])
    text = (
        f"# Results on whole models\n\nWritten by `./dev bench whole-models` on {processor()}; "
        "[performance.md](performance.md#whole-models) has the method.\n"
        f"Times are of {OURS} / {REFERENCE} / {OPENVINO}, with the thread count in brackets. "
        "A ratio is the faster peer's time over ours.\n"
        + (f"These failed, and are left out: {'; '.join(failures)}.\n" if failures else "")
        + f"\n{summary}"
    )
    text += "".join(
        f"\n## {group.capitalize()}\n\n{table([row for _, row in members])}" for group, members in groups.items()
    )
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "model-benchmarks.md").write_text(text)
    print(f"\n{summary}\nWrote model-benchmarks.md to {options.output}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
