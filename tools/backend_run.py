"""Has a real backend run the rewritten models of tools/backends/models, with an empty cache.

usage: backend_run.py BACKEND PYTHON

A model's line "# foreseen: NAME..." lists the backends whose built-in target must suffice, with no node on the CPU.
Its line "# fails: NAME..." lists those that are known not to take it.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def is_listed(backend: str, key: str, model: Path) -> bool:
    return re.search(rf"^# {key}:.*\b{backend}\b", model.read_text(), re.M) is not None


def try_model(model: Path, backend: str, python: str) -> tuple[bool, str]:
    command = [ROOT / "build/bin/opexpand", "check", model, "--backend", backend, "--backend-python", python, "--json"]
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | {"OPEXPAND_CACHE": ""}
    )
    if is_listed(backend, "fails", model):
        return done.returncode == 1, "is known to fail"
    if not done.stdout:
        return False, done.stderr.strip()
    report = json.loads(done.stdout)["backend"]
    needed_help = bool(report["lessons"] or report["on_cpu"])
    tally = f"{report['questions']} questions, {len(report['lessons'])} lessons, {len(report['on_cpu'])} on the CPU"
    holds = done.returncode == 0 and not (needed_help and is_listed(backend, "foreseen", model))
    return holds, f"{report['outcome']}; {tally} {report['fault']}"


def main(backend: str, python: str) -> int:
    failures = 0
    for model in sorted((ROOT / "tools/backends/models").glob("*.onnxtxt")):
        holds, words = try_model(model, backend, python)
        print(f"{'ok' if holds else 'FAILED':7}{backend:12}{model.stem}: {words}", flush=True)
        failures += not holds
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
