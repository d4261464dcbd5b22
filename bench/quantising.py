"""Accuracy of quantised classifiers, beside ONNX Runtime's quantiser and NNCF. Prints a table for the manual.

The samples are crops of the photos that scikit-image ships. All tools calibrate on the same ones, and are judged on
others by ONNX Runtime with its optimiser off, so that it rounds just where a file says.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from real_models import FOLDER

PROGRAM = Path(__file__).resolve().parent.parent / "build/bin/opexpand"
MODELS = {
    "ResNet-18": "resnet18.a1_in1k",
    "MobileNetV3": "mobilenetv3_large_100.ra_in1k",
    "ViT-tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
PHOTOS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry", "retina")
SAMPLES, SIZE = 64, 224

Samples = list[dict[str, Any]]
Quantiser = Callable[[Path, Samples, Path], None]


def export(name: str) -> tuple[Path, dict[str, Any]]:
    import timm
    import torch

    model, path = timm.create_model(name, pretrained=True).eval(), FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        example = (torch.zeros(1, 3, SIZE, SIZE),)
        torch.onnx.export(model, example, path, input_names=["x"], opset_version=17, dynamo=False)
    return path, model.pretrained_cfg


def crops(settings: dict[str, Any], seed: int) -> Samples:
    from skimage import data, transform

    random, samples = np.random.default_rng(seed), []
    for index in range(SAMPLES):
        photo = getattr(data, PHOTOS[index % len(PHOTOS)])()
        side = int(min(photo.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(size - side + 1) for size in photo.shape[:2])
        pixels = transform.resize(photo[top : top + side, left : left + side], (SIZE, SIZE))
        samples.append({"x": ((pixels - settings["mean"]) / settings["std"]).transpose(2, 0, 1)[None].astype("f")})
    return samples


def ours(target: str, mode: str) -> Quantiser:
    def quantise(model: Path, samples: Samples, result: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            for index, sample in enumerate(samples):
                np.savez(Path(folder, f"{index}.npz"), **sample)
            flags = ["--target", target, "--quantize", mode, "--inputs", folder, "--min-snr=-99"]
            subprocess.run([PROGRAM, "rewrite", model, "-o", result, *flags], check=True, stdout=subprocess.DEVNULL)

    return quantise


def of_onnxruntime(activations: str) -> Quantiser:
    def quantise(model: Path, samples: Samples, result: Path) -> None:
        from onnxruntime.quantization import QuantType, quantize
        from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

        prepared, rest = result.with_name("prepared.onnx"), iter(samples)
        source = prepared if qnn_preprocess_model(model, prepared, fuse_layernorm=True) else model
        reader = type("Reader", (), {"get_next": lambda _: next(rest, None)})()
        types = {"activation_type": QuantType[activations], "weight_type": QuantType.QInt8}
        quantize(source, result, get_qnn_qdq_config(source, reader, per_channel=True, **types))

    return quantise


def of_nncf(model: Path, samples: Samples, result: Path) -> None:
    import nncf

    source = onnx.load(model)
    has_attention = any(node.op_type == "Softmax" for node in source.graph.node)
    kind = nncf.ModelType.TRANSFORMER if has_attention else None
    onnx.save(nncf.quantize(source, nncf.Dataset(samples), model_type=kind, subset_size=len(samples)), result)


COLUMNS: dict[str, Quantiser] = {
    "`qnn` int8": ours("qnn", "int8"),
    "ONNX Runtime, 8 bits": of_onnxruntime("QUInt8"),
    "`qnn` int16": ours("qnn", "int16"),
    "ONNX Runtime, 16 bits": of_onnxruntime("QUInt16"),
    "`onnx` int8": ours("onnx", "int8"),
    "NNCF": of_nncf,
}


def results(model: Path, samples: Samples) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return np.array([session.run(None, sample)[0] for sample in samples], np.float64)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MODELS, action="append", help="these models")
    print("| model | " + " | ".join(COLUMNS) + " |\n|" + " --- |" * (len(COLUMNS) + 1), flush=True)
    for title in parser.parse_args().only or MODELS:
        model, settings = export(MODELS[title])
        calibration, unseen = crops(settings, seed=0), crops(settings, seed=1)
        expected, figures = results(model, unseen), []
        for quantise in COLUMNS.values():
            with tempfile.TemporaryDirectory() as folder:
                quantise(model, calibration, Path(folder, "result.onnx"))
                errors = results(Path(folder, "result.onnx"), unseen) - expected
            figures.append(f"{10 * np.log10(np.sum(expected**2) / np.sum(errors**2)):.1f}")
        print(f"| {title} | " + " | ".join(figures) + " |", flush=True)


if __name__ == "__main__":
    main()
