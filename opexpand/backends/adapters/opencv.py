"""OpenCV's dnn module, on the CPU."""
# pip install opencv-python-headless

from __future__ import annotations

from typing import Any

import cv2

VERSION = cv2.__version__
TARGET = "opencv-4.14"
PARALLEL = True


def ask(question: Any) -> list[Any]:
    cv2.setNumThreads(0)
    net = cv2.dnn.readNetFromONNX(question.model)
    runs = []
    for sample in question.samples:
        for name, array in sample.items():
            # A plain array of rank 3 would be taken for an image with channels.
            net.setInput(cv2.Mat(array, wrap_channels=False), name)
        runs.append([output.copy() for output in net.forward(question.output_names)])
    return runs
