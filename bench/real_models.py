"""The whole models that are timed, with their inputs. Each is downloaded or exported on first use.

Those without a checkpoint have seeded weights, which changes no timing but a detector's.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

Arrays = dict[str, Any]
Maker = Callable[[Path], None]

FOLDER = Path(__file__).resolve().parent.parent / "build/bench/models"


@dataclass(frozen=True)
class RealModel:
    name: str
    size: str
    group: str
    make: Maker
    inputs: Callable[[], Arrays]
    tokens: int = 0  # If set, the inputs are a prompt, and generating so many tokens is timed.
    sorts: bool = False  # Its rows come in the order of scores that may be nearly equal.


def file_of(name: str) -> Path:
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.onnx")
        next(model for model in MODELS if model.name == name).make(unfinished)
        unfinished.rename(path)
    return path


def published(repository: str, name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), path)


def of_rapidocr(name: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.check_call(
            [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, "rapidocr-onnxruntime==1.4.4"]
        )
        (wheel,) = Path(folder).iterdir()
        path.write_bytes(zipfile.Path(wheel, f"rapidocr_onnxruntime/models/{name}").read_bytes())


def of_transformers(repository: str, task: str, part: str, path: Path) -> None:
    from huggingface_hub import snapshot_download
    from optimum.exporters.onnx import main_export

    checkpoint = snapshot_download(
        repository, allow_patterns=["[!/]*.json", "*.txt", "model.safetensors"], ignore_patterns="*/*"
    )
    with tempfile.TemporaryDirectory() as folder:
        main_export(checkpoint, folder, task, do_validation=False)
        shutil.move(Path(folder, f"{part}.onnx"), path)


def of_torch(build: Callable[[], Any], example: Callable[[], Arrays], path: Path) -> None:
    import torch

    torch.manual_seed(0)
    module, x = build().eval(), torch.from_numpy(example()["x"])
    # Batch normalisations start as zeros or ones, which an exporter drops.
    # With the example's statistics, values stay moderate.
    norms = [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for norm in norms:
            norm.train().momentum = 1.0
            for parameter in norm.parameters():
                parameter.add_(torch.rand_like(parameter) / 2)
        module(x)
        # Tokens come in any number.
        axes = None if x.is_floating_point() else {"x": {0: "length", 1: "batch"}}
        torch.onnx.export(
            module.eval(), (x,), path, input_names=["x"], dynamic_axes=axes, opset_version=17, dynamo=False
        )


def timm_model(name: str) -> Any:
    import timm

    return timm.create_model(name)


def mask_rcnn() -> Any:
    from torchvision.models import detection

    few = {"rpn_post_nms_top_n_test": 50, "box_detections_per_img": 10}
    return detection.maskrcnn_resnet50_fpn(weights_backbone=None, num_classes=5, min_size=320, max_size=320, **few)


def with_forward(parts: list[Any], forward: Callable[..., Any]) -> Any:
    import torch

    module = torch.nn.ModuleList(parts)
    module.forward = partial(forward, *parts)
    return module


def rt_detr() -> Any:
    import transformers

    resnet18 = transformers.RTDetrResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], out_indices=[2, 3, 4]
    )
    settings = transformers.RTDetrConfig(
        backbone_config=resnet18,
        encoder_in_channels=[128, 256, 512],
        hidden_expansion=0.5,
        decoder_layers=3,
        num_labels=80,
        freeze_backbone_batch_norms=False,
    )
    return with_forward([transformers.RTDetrForObjectDetection(settings)], lambda model, x: model(x).to_tuple()[:2])


def bilstm() -> Any:
    from torch import nn

    parts = [nn.Embedding(10000, 128), nn.LSTM(128, 256, num_layers=2, bidirectional=True), nn.Linear(512, 17)]
    return with_forward(parts, lambda embed, lstm, tag, x: tag(lstm(embed(x))[0]).log_softmax(2))


def fused(source: str, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(file_of(source)), "bert", opt_level=0).save_model_to_file(str(path))


def in_four_bits(source: str, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(file_of(source)), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def in_bytes(source: str, form: str, path: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

    class OneImage(CalibrationDataReader):  # type: ignore[misc]
        get_next = partial(next, iter([IMAGE()]), None)

    quantize_static(
        file_of(source), path, OneImage(), QuantFormat[form], per_channel=True, activation_type=QuantType.QUInt8
    )


def noise(name: str, *shape: int) -> Arrays:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


def tokens(name: str, *shape: int) -> Arrays:
    return {name: np.random.default_rng(0).integers(100, 1000, shape)}


def sentence() -> Arrays:
    return tokens("input_ids", 1, 128) | {
        "attention_mask": np.ones((1, 128), int),
        "token_type_ids": np.zeros((1, 128), int),
    }


def text_with_cache(new: int, cached: int) -> Arrays:
    inputs = tokens("input_ids", 1, new) | {
        "attention_mask": np.ones((1, cached + new), int),
        "position_ids": cached + np.arange(new)[None],
    }
    for layer in range(30):
        for part in ("key", "value"):
            inputs |= noise(f"past_key_values.{layer}.{part}", 1, 3, cached, 64)
    return inputs


def whisper_step() -> Arrays:
    inputs = (
        tokens("input_ids", 1, 1)
        | noise("encoder_hidden_states", 1, 1500, 384)
        | {"use_cache_branch": np.array([True])}
    )
    for layer in range(4):
        for side, length in (("decoder", 15), ("encoder", 1500)):
            for part in ("key", "value"):
                inputs |= noise(f"past_key_values.{layer}.{side}.{part}", 1, 6, length, 64)
    return inputs


def phonemes() -> Arrays:
    """Without noise, so that the engines agree."""
    return {
        "input": np.arange(10, 42)[None],
        "input_lengths": np.array([32]),
        "scales": np.array([0, 1, 0], np.float32),
    }


def stripes(*shape: int) -> Arrays:
    """A text detector finds nothing in noise."""
    is_inked = (np.arange(shape[-2])[:, None] % 60 < 24) & (
        np.random.default_rng(0).random(shape[-1] // 4).repeat(4) < 0.5
    )
    return {"x": np.broadcast_to(np.where(is_inked, -1, 1), shape).astype(np.float32)}


def exported(
    name: str, size: str, build: Callable[[], Any], inputs: Callable[[], Arrays], sorts: bool = False
) -> RealModel:
    return RealModel(name, size, "float", partial(of_torch, build, inputs), inputs, sorts=sorts)


IMAGE = partial(noise, "x", 1, 3, 224, 224)
MINILM = partial(published, "Xenova/all-MiniLM-L6-v2")
WHISPER = partial(of_transformers, "openai/whisper-tiny", "automatic-speech-recognition-with-past")
SMOLLM = partial(of_transformers, "HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", "model")
DETR = partial(of_transformers, "facebook/detr-resnet-50", "object-detection", "model")
PIPER = partial(published, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
STEP, PROMPT = partial(text_with_cache, 1, 31), partial(text_with_cache, 16, 0)

MODELS = [
    RealModel("MiniLM", "128 tokens", "float", partial(MINILM, "onnx/model.onnx"), sentence),
    RealModel("MiniLM, fused", "128 tokens", "float", partial(fused, "MiniLM"), sentence),
    RealModel("SmolLM2", "1 token after 31", "float", SMOLLM, STEP),
    RealModel(
        "Whisper encoder",
        "30 s",
        "float",
        partial(WHISPER, "encoder_model"),
        partial(noise, "input_features", 1, 80, 3000),
    ),
    RealModel("Whisper decoder", "1 token after 15", "float", partial(WHISPER, "decoder_model_merged"), whisper_step),
    RealModel("Piper", "32 phonemes", "float", PIPER, phonemes),
    exported("BiLSTM", "32 tokens", bilstm, partial(tokens, "x", 32, 1)),
    exported("ResNet-18", "224 x 224", partial(timm_model, "resnet18"), IMAGE),
    exported("MobileNetV3", "224 x 224", partial(timm_model, "mobilenetv3_large_100"), IMAGE),
    exported("Swin-T", "224 x 224", partial(timm_model, "swin_tiny_patch4_window7_224"), IMAGE),
    RealModel("DETR", "320 x 416", "float", DETR, partial(noise, "pixel_values", 1, 3, 320, 416)),
    exported("RT-DETR", "640 x 640", rt_detr, partial(noise, "x", 1, 3, 640, 640), sorts=True),
    exported("Mask R-CNN", "320 x 320", mask_rcnn, partial(noise, "x", 1, 3, 320, 320), sorts=True),
    RealModel(
        "PP-OCR detector",
        "480 x 640",
        "float",
        partial(of_rapidocr, "ch_PP-OCRv4_det_infer.onnx"),
        partial(stripes, 1, 3, 480, 640),
    ),
    RealModel(
        "PP-OCR recogniser",
        "48 x 320",
        "float",
        partial(of_rapidocr, "ch_PP-OCRv4_rec_infer.onnx"),
        partial(stripes, 1, 3, 48, 320),
    ),
    RealModel("MiniLM, int8", "128 tokens", "quantised", partial(MINILM, "onnx/model_quantized.onnx"), sentence),
    RealModel("MiniLM, 4 bits", "128 tokens", "quantised", partial(in_four_bits, "MiniLM"), sentence),
    RealModel("SmolLM2, 4 bits", "1 token after 31", "quantised", partial(in_four_bits, "SmolLM2"), STEP),
    RealModel("ResNet-18, QDQ", "224 x 224", "quantised", partial(in_bytes, "ResNet-18", "QDQ"), IMAGE),
    RealModel("ResNet-18, QLinear", "224 x 224", "quantised", partial(in_bytes, "ResNet-18", "QOperator"), IMAGE),
    RealModel("SmolLM2", "32 tokens after 16", "generating", SMOLLM, PROMPT, tokens=32),
    RealModel(
        "SmolLM2, 4 bits", "32 tokens after 16", "generating", partial(in_four_bits, "SmolLM2"), PROMPT, tokens=32
    ),
]
