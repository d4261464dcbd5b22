"""ONNX Runtime's WebGPU provider, with its default options: on a GPU, or else on a software Vulkan driver."""
# pip install onnxruntime onnxruntime-ep-webgpu

from __future__ import annotations

import ctypes
import importlib.metadata
import os
import sys
from typing import Any

import onnxruntime
import onnxruntime_ep_webgpu

onnxruntime.disable_telemetry_events()
PROVIDER = onnxruntime_ep_webgpu.get_ep_name()


def load_vulkan() -> None:
    """The provider seeks the loader only among the system's libraries. A conda environment may have its own."""
    try:
        ctypes.CDLL("libvulkan.so.1")
    except OSError:
        ctypes.CDLL(os.path.join(sys.prefix, "lib", "libvulkan.so.1"))


load_vulkan()
# This only lets the provider be chosen where no GPU is found.
os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
onnxruntime.register_execution_provider_library(PROVIDER, onnxruntime_ep_webgpu.get_library_path())
DEVICES = [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER][:1]
if not DEVICES:
    raise OSError("the WebGPU provider finds no device")
HARDWARE = DEVICES[0].device

VERSION = (
    f"{importlib.metadata.version('onnxruntime-ep-webgpu')} in ONNX Runtime {onnxruntime.__version__}, "
    f"on {HARDWARE.type.name} {HARDWARE.vendor_id:04x}:{HARDWARE.device_id:04x}"
)
TARGET = "webgpu"
PARALLEL = True
REPORTS_PLACEMENT = True


def ask(question: Any) -> list[Any]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings.add_provider_for_devices(DEVICES, {})
    session = onnxruntime.InferenceSession(question.model, settings, enable_fallback=False)
    for partition in session.get_provider_graph_assignment_info():
        if partition.ep_name != PROVIDER:
            question.on_cpu += [(node.op_type, node.name) for node in partition.get_nodes()]
    return [session.run(None, sample) for sample in question.samples]
