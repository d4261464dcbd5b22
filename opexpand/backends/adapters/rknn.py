"""RKNN-Toolkit2: builds and exports in float16, then runs its simulator.

OPEXPAND_RKNN_PLATFORM chooses the chip.
"""
# pip install rknn-toolkit2

from __future__ import annotations

import os
import re
import sys
from pathlib import Path
from typing import Any

import rknn.api

PLATFORM = os.environ.get("OPEXPAND_RKNN_PLATFORM", "rk3588")

RECORDS = Path(rknn.api.__file__).parents[2].glob("rknn_toolkit2-*.dist-info")
VERSION = "".join(f"{record.stem.split('-')[1]} for {PLATFORM}" for record in RECORDS)
TARGET = "rknn-2.3"
PRECISION = "float16"
PARALLEL = True
REPORTS_PLACEMENT = True


def read_log() -> str:
    sys.stdout.flush()
    return re.sub(r"\x1b\[[0-9;]*m", "", Path("log").read_text(errors="replace"))


def require(step: str, status: int) -> None:
    # Some errors are only logged, and leave a file that fails on the chip. This one is logged for sound models too.
    errors = [line for line in re.findall(r"^E .*", read_log(), re.M) if "Unkown op target" not in line]
    if status != 0 or errors:
        raise RuntimeError(f"{step} failed: {' '.join(errors[:2])}")


def ask(question: Any) -> list[Any]:
    # Where each node runs is told only in the verbose log, which native code prints.
    log = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    toolkit = rknn.api.RKNN(verbose=True)
    require("config", toolkit.config(target_platform=PLATFORM))
    require("load_onnx", toolkit.load_onnx(question.model))
    require("build", toolkit.build(do_quantization=False))
    require("export_rknn", toolkit.export_rknn("model.rknn"))
    question.compiled.append("model.rknn")
    for op, name in re.findall(r"\] \d+ +(\w+) +\w+ +CPU .* \w+:(\S*) *$", read_log(), re.M):
        if op not in ("InputOperator", "OutputOperator"):
            question.on_cpu.append((op, name))
    require("init_runtime", toolkit.init_runtime())
    # It drops an input that no node reads, and takes the others by position.
    lists = [[each[name] for name in each if name not in question.unused_inputs] for each in question.samples]
    runs = [toolkit.inference(arrays, data_format=["nchw"] * len(arrays)) for arrays in lists]
    require("inference", 0)
    return runs
