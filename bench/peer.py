"""Times a whole model on ONNX Runtime or OpenVINO, as measure_model.cc does on opexpand, and prints the same JSON.

peer.py ENGINE MODEL INPUTS.npz RESULTS_FOLDER THREADS SECONDS TOKENS_TO_GENERATE
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, Any]
Run = Callable[[Arrays], Arrays]


def onnxruntime_loader() -> Callable[[str, Arrays, int], Run]:
    import onnxruntime

    def load(model: str, _inputs: Arrays, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = onnxruntime.InferenceSession(model, options)
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))

    return load


def openvino_loader() -> Callable[[str, Arrays, int], Run]:
    import openvino

    def load(model: str, inputs: Arrays, threads: int) -> Run:
        core = openvino.Core()
        network = core.read_model(model)
        # It is fastest at fixed shapes, and would otherwise compute in 16 bits where the processor can.
        network.reshape({name: list(array.shape) for name, array in inputs.items()})
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(network, "CPU", settings).create_infer_request()
        return lambda given: dict(enumerate(request.infer(given, share_inputs=True).values()))  # type: ignore[arg-type]

    return load


def median_of_runs(run: Run, inputs: Arrays, seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        before = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def generate(run: Run, length: int, results: Arrays, count: int) -> float:
    """Greedily, from the results of a prompt of that length. Returns the time for one token."""
    start = time.perf_counter()
    for position in range(length, length + count):
        inputs = {name.replace("present", "past_key_values"): array for name, array in results.items()}
        inputs["input_ids"] = inputs.pop("logits")[:, -1:].argmax(-1)
        results = run(
            inputs | {"position_ids": np.array([[position]]), "attention_mask": np.ones((1, position + 1), int)}
        )
    return (time.perf_counter() - start) / count


def main(engine: str, model: str, sample: str, folder: str, threads: str, seconds: str, tokens: str) -> None:
    load = {"ONNX Runtime": onnxruntime_loader, "OpenVINO": openvino_loader}[engine]()
    inputs = dict(np.load(sample))
    start = time.perf_counter()
    run = load(model, inputs, int(threads))
    results = run(inputs)
    figures = {"load": time.perf_counter() - start}
    for index, array in enumerate(results.values()):
        np.save(f"{folder}/{index}.npy", array)
    if int(tokens) > 0:
        figures["run"] = generate(run, inputs["attention_mask"].size, results, int(tokens))
    else:
        run(inputs)
        figures["run"] = median_of_runs(run, inputs, float(seconds))
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
