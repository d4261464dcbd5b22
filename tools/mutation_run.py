"""Counts how many faults `opexpand verify` catches, among mutants that a brute-force search shows to differ.

The search owes nothing to opexpand: it runs both models on ONNX Runtime, on many random inputs.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from enum import IntEnum
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from mutants import Mutator
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

# Twice the verifier's own, so that no mutant counts for a difference that is allowed.
RTOL = 2e-3
MOST_ROWS = 1 << 18


class Outcome(IntEnum):
    ALIKE = 0
    DIFFER = 1
    INVALID = 2  # It does not run at all, which is too easy to count.


def start(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options)


def try_run(session: ort.InferenceSession, feeds: Feeds) -> list[NDArray[Any]] | None:
    try:
        return list(session.run(None, feeds))
    except Exception:  # ONNX Runtime's exceptions share no other base.
        return None


def is_apart(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    if actual.shape != expected.shape or expected.dtype.kind != "f":
        return not np.array_equal(actual, expected)
    sizes = np.abs(expected[np.isfinite(expected)])
    typical = float(np.median(sizes)) if sizes.size else 0.0
    return not np.allclose(actual, expected, rtol=RTOL, atol=RTOL * typical, equal_nan=True)


class Search:
    """Random inputs that the original takes, with its outputs."""

    def __init__(self, model: onnx.ModelProto, sizes: dict[str, int], count: int) -> None:
        self.model = model
        self.sizes = sizes
        self.session = start(model)
        self.random = np.random.default_rng(0)
        self.dtypes = {
            v.name: onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type) for v in model.graph.input
        }
        self.limits = {value.name: 1 for value in self.session.get_inputs() if self.dtypes[value.name].kind != "f"}
        self.limits = {name: 2 if "mask" in name else self.count_rows(name) for name in self.limits}
        drawn = ((feeds, try_run(self.session, feeds)) for feeds in (self.draw() for _ in range(count)))
        self.samples = [(feeds, outputs) for feeds, outputs in drawn if outputs is not None]

    def draw(self) -> Feeds:
        sizes = dict(self.sizes)
        feeds = {}
        for value in self.session.get_inputs():
            shape = [
                dim if isinstance(dim, int) else sizes.setdefault(dim, int(self.random.integers(1, 33 if axis else 3)))
                for axis, dim in enumerate(value.shape)
            ]
            numbers: NDArray[Any]
            if value.name not in self.limits:
                numbers = self.random.normal(self.random.choice([0, 0, 1]), self.random.choice([0.01, 1, 1, 10]), shape)
            elif "mask" in value.name:
                numbers = self.random.random(shape) < self.random.choice([0.5, 0.9, 1])
                numbers[..., 0] = True
            else:
                numbers = self.random.integers(self.limits[value.name], size=shape)
            feeds[value.name] = np.asarray(numbers, self.dtypes[value.name])
        return feeds

    def count_rows(self, name: str) -> int:
        """How many values from 0 on the model takes for an integer input."""
        feeds = self.draw()
        taken, refused = 1, MOST_ROWS
        while refused - taken > 1:
            middle = (taken + refused) // 2
            runs = try_run(self.session, feeds | {name: np.full_like(feeds[name], middle - 1)}) is not None
            taken, refused = (middle, refused) if runs else (taken, middle)
        return taken

    def types(self) -> dict[str, object]:
        """The dtype and shape of each value, on one sample."""
        exposed = onnx.ModelProto()
        exposed.CopyFrom(self.model)
        del exposed.graph.output[:]
        names = [output for node in exposed.graph.node for output in node.output if output]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        feeds = self.samples[0][0]
        values = feeds | dict(zip(names, start(exposed).run(None, feeds), strict=True))
        values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in exposed.graph.initializer}
        return {name: (value.dtype, value.shape) for name, value in values.items()}

    def compare(self, mutant: onnx.ModelProto) -> Outcome:
        session = start(mutant)
        for index, (feeds, expected) in enumerate(self.samples):
            actual = try_run(session, feeds)
            if actual is None:
                return Outcome.DIFFER if index else Outcome.INVALID
            if any(map(is_apart, actual, expected)):
                return Outcome.DIFFER
        return Outcome.ALIKE

    def judge(self, mutant: onnx.ModelProto) -> Outcome:
        """In a process of its own, since ONNX Runtime aborts on some invalid models."""
        if (child := os.fork()) == 0:
            outcome = Outcome.INVALID
            try:
                outcome = self.compare(mutant)
            finally:
                os._exit(outcome)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return Outcome(code) if code >= 0 else Outcome.INVALID


def mutate(path: Path, options: argparse.Namespace, scratch: Path) -> Counter[str]:
    with warnings.catch_warnings(action="ignore"):  # ONNX calls its text format experimental.
        model = onnx.load(path)
    sizes = {name: int(size) for name, size in (dim.split("=") for dim in options.dim)}
    search = Search(model, sizes, options.samples)
    mutator = Mutator(model, search.types(), options.seed)
    onnx.save(model, scratch / "original.onnx")
    tally: Counter[str] = Counter()
    seen = set()
    for kind in islice(cycle(mutator.kinds), 20 * options.mutants):
        mutant = mutator.draw(kind) if tally["differ"] < options.mutants else None
        if mutant is None or mutant.change in seen:
            continue
        seen.add(mutant.change)
        outcome = search.judge(mutant.model)
        tally[outcome.name.lower()] += 1
        if outcome != Outcome.DIFFER:
            continue
        onnx.save(mutant.model, scratch / "mutant.onnx")
        command = [options.tool, "verify", scratch / "original.onnx", scratch / "mutant.onnx"]
        code = subprocess.run(command, capture_output=True, check=False).returncode
        tally[kind] += 1
        tally["caught"] += code == 1
        if code != 1:
            print(f"missed, with exit code {code}: {path}: {mutant.change}", flush=True)
            if options.keep:
                onnx.save(mutant.model, options.keep / f"{path.parent.name}.{path.stem}.{tally['differ']}.onnx")
    return tally


def describe(tally: Counter[str]) -> str:
    kinds = ", ".join(f"{tally[kind]} {kind}s" for kind in ("op", "attribute", "constant", "edge"))
    return (
        f"caught {tally['caught']} of {tally['differ']} ({kinds}); {tally['alike']} alike, {tally['invalid']} invalid"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--tool", default="build/bin/opexpand")
    parser.add_argument("--mutants", type=int, default=100, help="that differ, of each model")
    parser.add_argument("--samples", type=int, default=200, help="on which the search runs a mutant")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE", help="for the search alone")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the mutants that are missed")
    parser.add_argument("--at-least", type=float, default=0.99, help="the share that must be caught")
    options = parser.parse_args()
    ort.set_default_logger_severity(4)
    total: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for path in options.models:
            tally = mutate(path, options, Path(scratch))
            print(f"{path}: {describe(tally)}", flush=True)
            total += tally
    print(f"In all: {describe(total)}")
    return int(total["differ"] == 0 or total["caught"] < options.at_least * total["differ"])


if __name__ == "__main__":
    sys.exit(main())
