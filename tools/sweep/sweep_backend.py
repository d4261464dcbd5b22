"""Puts models to a real backend through opexpand's own worker and adapters, and judges the answers."""

import hashlib
import json
import shutil
import socket
import subprocess
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sweep_cases import Array, Case, run_reference

BACKENDS = Path(__file__).resolve().parents[2] / "opexpand/backends"
TIMEOUT_SECONDS = 60
LARGEST_HALF = 6e4
# A case is imprecise if rounding its inputs to the backend's float16 is enough to make it wrong.
KINDS = ("passed", "refused", "imprecise", "fallback", "rejected", "wrong")


@dataclass
class Finding:
    kind: str  # One of KINDS.
    words: str = ""


def difference(actual: Array, expected: Array, is_half: bool) -> str:
    """Backends have ranks and types of their own, so only the elements count, and of those only the finite ones."""
    if actual.size != expected.size:
        return f"shape {actual.shape}, not {expected.shape}"
    if actual.dtype == np.float32 and np.array_equal(actual.ravel().view(np.int32), expected.ravel()):
        return ""  # A backend with no types hands integers on as they are.
    got, wanted = (array.astype(np.float64).ravel() for array in (actual, expected))
    is_exact = expected.dtype.kind in "biu"
    compared = np.abs(wanted) < (LARGEST_HALF if is_half and not is_exact else np.inf)
    got, wanted = got[compared], wanted[compared]
    scale = np.abs(wanted[np.abs(wanted) < 1e30]).max(initial=0.1)
    relative, absolute = (0, 0) if is_exact else (2e-2, 2e-2 * scale) if is_half else (2e-3, 1e-3 * scale)
    off = ~np.isclose(got, wanted, relative, absolute)
    return f"{off.sum()} of {off.size} are off: {got[off][:3]}, not {wanted[off][:3]}" if off.any() else ""


def needs_float32(case: Case) -> bool:
    with np.errstate(over="ignore"):
        rounded = {
            k: a.astype(np.float16).astype(a.dtype) if a.dtype.kind == "f" else a for k, a in case.inputs.items()
        }
    outputs = run_reference(case.model, rounded) or case.outputs
    return any(difference(got, wanted, True) for got, wanted in zip(outputs, case.outputs, strict=True))


class Backend:
    """One worker for the whole sweep. It forks for each model, so it outlives crashes.

    Findings are kept in a file, by all that decides them, so a second sweep asks only about what has changed.
    """

    def __init__(self, name: str, python: str, cache: Path) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = subprocess.Popen([python, "-B", "-I", str(BACKENDS / "worker.py")], stdin=theirs.fileno())
            self.channel = ours.makefile("rw")
        self.source = (BACKENDS / f"adapters/{name}.py").read_text()
        greeting = self.exchange({"name": name, "path": "", "source": self.source, "cache": ""})
        self.folder = Path(greeting["folder"]) / "question"
        self.version: str = greeting["version"]
        self.target: str = greeting["target"]
        self.precision: str = greeting["precision"]
        self.questions = 0
        self.seconds = 0.0
        self.cache = cache
        self.known: dict[str, Any] = json.loads(cache.read_text()) if cache.exists() else {}

    def close(self) -> None:
        self.cache.write_text(json.dumps(self.known))
        self.channel.close()
        self.process.wait()

    def exchange(self, message: object) -> dict[str, Any]:
        print(json.dumps(message), file=self.channel, flush=True)
        answer: dict[str, Any] = json.loads(self.channel.readline())
        if "error" in answer:
            raise SystemExit(f"the backend's worker failed: {answer['error']}")
        return answer

    def ask(self, case: Case) -> dict[str, Any]:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        (self.folder / "model.onnx").write_bytes(case.model.SerializeToString())
        for index, array in enumerate(case.inputs.values()):
            np.save(self.folder / f"in_0_{index}.npy", array)
        question = {"folder": str(self.folder), "samples": 1, "timeout": TIMEOUT_SECONDS, "unused": []}
        names = {"inputs": list(case.inputs), "outputs": [value.name for value in case.model.graph.output]}
        answer = self.exchange({"questions": [question | names], "seconds": 2 * TIMEOUT_SECONDS})
        self.questions += 1
        self.seconds += answer["seconds"]
        return answer

    def judge(self, case: Case) -> Finding:
        digest = hashlib.sha256((self.version + self.source).encode() + case.model.SerializeToString())
        for array in (*case.inputs.values(), *case.outputs):
            digest.update(array.tobytes())
        key = digest.hexdigest()
        if key not in self.known:
            self.known[key] = astuple(self.judge_anew(case))
        found = Finding(*self.known[key])
        is_imprecise = found.kind == "wrong" and self.precision == "float16" and needs_float32(case)
        return Finding("imprecise", found.words) if is_imprecise else found

    def judge_anew(self, case: Case) -> Finding:
        answer = self.ask(case)
        if answer["outcome"] != "taken":
            return Finding("rejected", answer["words"])
        if self.precision != "none":
            if answer["counts"] != [len(case.outputs)]:
                return Finding("wrong", f"it gave {answer['counts']} outputs, not {len(case.outputs)}")
            is_half = self.precision == "float16" or any(a.dtype == np.float16 for a in case.inputs.values())
            for index, expected in enumerate(case.outputs):
                actual = np.load(self.folder / f"answer/out_0_{index}.npy")
                if fault := difference(actual, expected, is_half or expected.dtype == np.float16):
                    return Finding("wrong", f"output {index}: {fault}")
        on_cpu = sorted({op for op, _ in answer["on_cpu"] or []})
        return Finding("fallback", " ".join(on_cpu)) if on_cpu else Finding("passed")
