"""Times calls whose shapes keep changing, from Python: a server's requests, and a decoder beside llama.cpp."""

import argparse
import os
import statistics
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import llama_cpp_peer
import numpy as np
import onnx
import onnxruntime
from real_models import Arrays, file_of, text_with_cache
from report import table
from run import WORK, processor

Run = Callable[[Arrays], Any]
Row = dict[str, str]

THREADS, REQUESTS, TOKENS, ROUNDS = 2, 50, 32, 2
RANDOM = np.random.default_rng(0)


def sentences() -> Arrays:
    ids = RANDOM.integers(100, 1000, (RANDOM.integers(1, 4), RANDOM.integers(3, 80)))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def picture(height: int, width: int) -> Arrays:
    return {"x": RANDOM.random((1, 3, height, width), np.float32)}


SERVED: dict[str, Callable[[], Arrays]] = {
    "MiniLM": sentences,
    "MiniLM, int8": sentences,
    "BiLSTM": lambda: {"x": np.ascontiguousarray(sentences()["input_ids"].T)},
    "PP-OCR recogniser": lambda: picture(48, int(RANDOM.integers(32, 640))),
    "PP-OCR detector": lambda: picture(*(32 * RANDOM.integers(3, 20, 2))),
}


def session_of(runtime: Any, path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    return partial(runtime.InferenceSession(path, options).run, None)


def openvino_of(path: Path) -> Run:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    run: Run = openvino.Core().compile_model(path, "CPU", settings).create_infer_request().infer
    return run


# A name, our model, and llama.cpp's type of weights.
DECODERS = [("float", "float", "F32"), ("float, against bfloat16", "float", "BF16"), ("4 bits", "4 bits", "Q4_0")]


def timed(run: Run, inputs: Arrays) -> tuple[float, Any]:
    """In milliseconds."""
    start = time.perf_counter()
    outputs = run(inputs)
    return (time.perf_counter() - start) * 1e3, outputs


def row_of(work: str, times: dict[str, float]) -> Row:
    ours, *peers = times.values()
    return {"work": work, **{name: f"{ms:.1f}" for name, ms in times.items()}, "ratio": f"{min(peers) / ours:.2f}"}


def of_new_shapes(request: Callable[[], Arrays]) -> list[Arrays]:
    by_shapes = {tuple(value.shape for value in each.values()): each for each in (request() for _ in range(REQUESTS))}
    return list(by_shapes.values())


def serving(opexpand: Any) -> Iterator[Row]:
    loaders: dict[str, Callable[[Path], Run]] = {
        "opexpand": partial(session_of, opexpand),
        "ONNX Runtime": partial(session_of, onnxruntime),
        "OpenVINO": openvino_of,
    }
    for name, request in SERVED.items():
        warm_up, *requests = (request() for _ in range(REQUESTS + 1))
        times: dict[str, float] = {}
        for engine, load in list(loaders.items()) * ROUNDS:
            run = load(file_of(name))
            run(warm_up)
            times[engine] = min(times.get(engine, np.inf), statistics.mean(timed(run, each)[0] for each in requests))
        run = loaders["opexpand"](file_of(name))
        run(warm_up)
        calls = [(timed(run, each)[0], timed(run, each)[0]) for each in of_new_shapes(request)]
        yield row_of(name, times) | {
            "first call / second": f"{statistics.median(first / second for first, second in calls):.2f}",
            "first call - second": f"{statistics.median(first - second for first, second in calls):.2f}",
            "all first calls / all second": f"{np.divide(*np.sum(calls, axis=0)):.2f}",
        }


def decoder_files() -> dict[str, Path]:
    """SmolLM2 with logits for the last token alone, as llama.cpp computes them."""
    files = {kind: WORK / f"SmolLM2, last token, {kind}.onnx" for kind in ("float", "4 bits")}
    for kind, path in files.items():
        if path.exists():
            continue
        model = onnx.load(file_of("SmolLM2" if kind == "float" else "SmolLM2, 4 bits"))
        (head,) = (node for node in model.graph.node if node.output[0] == "logits")
        rows = {"from": -1, "to": np.iinfo(np.int64).max, "axis": 1}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array([v]), key) for key, v in rows.items())
        last = onnx.helper.make_node("Slice", [head.input[0], *rows], ["last"])
        head.input[0] = "last"
        model.graph.node.insert(list(model.graph.node).index(head), last)
        model.graph.output[0].type.tensor_type.ClearField("shape")
        onnx.save(model, path)
    return files


def generating(run: Run, prompt: int) -> tuple[float, float]:
    """The times of the prompt, and of a token after it."""
    inputs = text_with_cache(prompt, 0)
    caches = [name for name in inputs if name.startswith("past")]
    times = []
    for length in range(prompt, prompt + TOKENS + 1):
        ms, (logits, *presents) = timed(run, inputs)
        times.append(ms)
        inputs = dict(zip(caches, presents, strict=True)) | {
            "input_ids": logits.argmax(-1),
            "position_ids": np.array([[length]]),
            "attention_mask": np.ones((1, length + 1), int),
        }
    return times[0], statistics.median(times[1:])


def held_bytes(tensor: onnx.TensorProto) -> int:
    values = onnx.numpy_helper.to_array(tensor)
    is_bfloat16 = values.dtype == np.float32 and not (values.view(np.uint32) & 0xFFFF).any()
    return int(values.nbytes // (2 if is_bfloat16 else 1))


def bytes_of_token(path: Path, prompt: int) -> int:
    """The weights that are multiplied, as they are held, and the cache."""
    graph = onnx.load(path).graph
    tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    tables -= {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    cache = sum(array.nbytes for array in text_with_cache(1, prompt + TOKENS // 2).values())
    return int(cache + sum(held_bytes(tensor) for tensor in graph.initializer if tensor.name not in tables))


def read_bandwidth() -> float:
    """In bytes a millisecond: the best of sums over 1 GiB, by PyTorch."""
    import torch

    torch.set_num_threads(THREADS)
    ones = torch.ones(1 << 28)
    return (1 << 30) / min(timed(lambda _: ones.sum(), {})[0] for _ in range(5))


def decoding(opexpand: Any, llama_cpp: Path) -> Iterator[Row]:
    bandwidth = read_bandwidth()
    files = decoder_files()
    for kind, file, peer_type in DECODERS:
        path, gguf = files[file], llama_cpp_peer.model_file(llama_cpp, peer_type)
        engines: dict[str, Callable[[int], tuple[float, float]]] = {
            "opexpand": partial(generating, session_of(opexpand, path)),
            "ONNX Runtime": partial(generating, session_of(onnxruntime, path)),
            "llama.cpp": partial(llama_cpp_peer.generating, llama_cpp, gguf, THREADS, TOKENS),
        }
        for engine in engines.values():
            engine(5)
        for prompt in (64, 1024):
            runs = {name: np.min([run(prompt + i) for i in range(ROUNDS)], 0) for name, run in engines.items()}
            prompts, tokens = ({name: float(times[phase]) for name, times in runs.items()} for phase in (0, 1))
            share = bytes_of_token(path, prompt) / tokens["opexpand"] / bandwidth
            yield row_of(f"{kind}, a prompt of {prompt}", prompts) | {"share of the bandwidth": ""}
            yield row_of(f"{kind}, a token after {prompt}", tokens) | {"share of the bandwidth": f"{share:.0%}"}


def with_progress(rows: Iterator[Row]) -> str:
    done = []
    for row in rows:
        print(" | ".join(row.values()), flush=True)
        done.append(row)
    return table(done)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench streams", description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument(
        "--llama-cpp", type=Path, help="a folder with llama-bench and llama-quantize; else they are built"
    )
    parser.add_argument("--output", type=Path, default=WORK, help="the folder for stream-benchmarks.md")
    options = parser.parse_args()
    os.environ["CI"] = "true"  # Turns OpenVINO's telemetry off.
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(options.wheel).extractall(folder)
        sys.path.insert(0, folder)
        opexpand = __import__("opexpand")
        requests = with_progress(serving(opexpand))
        decoder = with_progress(decoding(opexpand, options.llama_cpp or llama_cpp_peer.built()))
    (options.output / "stream-benchmarks.md").write_text(
        f"# Results on changing shapes\n\nWritten by `./dev bench streams` on {processor()}; "
        "[performance.md](performance.md#changing-shapes) has the method.\n"
        "Times are in milliseconds. A ratio is the faster peer's time over ours.\n\n"
        f"## Requests\n\n{requests}\n## SmolLM2\n\n{decoder}"
    )


if __name__ == "__main__":
    main()
