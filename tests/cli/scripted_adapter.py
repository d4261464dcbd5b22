"""A backend that is ONNX Runtime, but for the faults that the environment variable FAULTS lists.

FAULTS maps an op, or a chain of two such as "Neg>Abs", to what happens if a model has it.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

FAULTS = json.loads(os.environ.get("FAULTS", "{}"))
VERSION = f"1.0 {FAULTS}"
PRECISION = os.environ.get("PRECISION", "float32")


def misbehave(fault, feature):
    if fault == "reject":
        raise RuntimeError(f"no kernel for {feature}")
    if fault == "crash":
        os.abort()
    while fault == "flood":
        sys.stdout.write("noise" * 20000)
    if fault == "hang":
        with open("litter", "w"), open(os.environ["PIDS"], "a") as file:
            print(os.getpid(), os.getppid(), subprocess.Popen(["sleep", "600"]).pid, file=file)
        time.sleep(600)


def ask(question):
    model = onnx.load(question.model)
    if model.opset_import[0].version > int(os.environ.get("NEWEST_OPSET", "99")):
        raise RuntimeError("the opset is too new")
    producers = {output: node.op_type for node in model.graph.node for output in node.output}
    met = set()
    for node in model.graph.node:
        for feature in [node.op_type, *(f"{producers.get(name)}>{node.op_type}" for name in node.input)]:
            misbehave(FAULTS.get(feature), feature)
            met.add(FAULTS.get(feature))
        if FAULTS.get(node.op_type) == "cpu":
            question.on_cpu.append((node.op_type, node.name))
    if "COMPILES" in os.environ:
        Path("model.ops").write_text(" ".join(node.op_type for node in model.graph.node))
        question.compiled.append("model.ops")
        met.add(os.environ["COMPILES"] if question.wants_compiled else None)
    if PRECISION == "none":
        return None
    session = onnxruntime.InferenceSession(question.model)
    runs = [session.run(None, sample) for sample in question.samples]
    if "silence" in met:
        return None
    if "lie" in met:
        return [[output * 1.01 for output in run] for run in runs]
    if "overflow" in met:
        return [[np.where(np.abs(output) > 100, 0, output) for output in run] for run in runs]
    if "wrap" in met and any(np.abs(value).max() > 5 for sample in question.samples for value in sample.values()):
        return [[output + 1 for output in run] for run in runs]
    return runs
