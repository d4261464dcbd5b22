"""Qualcomm's HTP through ONNX Runtime's QNN provider; on x86, its emulator.

OPEXPAND_QNN_SOC and OPEXPAND_QNN_HTP choose the provider's soc_model and htp_arch.
"""
# pip install onnxruntime onnxruntime-qnn

from __future__ import annotations

import glob
import os
from typing import Any

import onnxruntime
import onnxruntime_qnn

onnxruntime.disable_telemetry_events()
PROVIDER = onnxruntime_qnn.EP_NAME
onnxruntime.register_execution_provider_library(PROVIDER, onnxruntime_qnn.get_library_path())
SOC = os.environ.get("OPEXPAND_QNN_SOC", "57")
HTP = os.environ.get("OPEXPAND_QNN_HTP", "75")

VERSION = f"{onnxruntime_qnn.__version__} in ONNX Runtime {onnxruntime.__version__}, SoC {SOC}, HTP v{HTP}"
TARGET = "qnn"
PRECISION = "float16"
PARALLEL = True
REPORTS_PLACEMENT = True


def ask(question: Any) -> list[Any]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if question.wants_compiled:
        os.mkdir("context")
        settings.add_session_config_entry("ep.context_enable", "1")
        settings.add_session_config_entry("ep.context_file_path", "context/model_ctx.onnx")
    settings.add_provider_for_devices(
        [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDER],
        {
            "backend_path": onnxruntime_qnn.get_qnn_htp_path(),
            "soc_model": SOC,
            "htp_arch": HTP,
            "offload_graph_io_quantization": "0",
        },
    )
    session = onnxruntime.InferenceSession(question.model, settings, enable_fallback=False)
    for partition in session.get_provider_graph_assignment_info():
        if partition.ep_name != PROVIDER:
            question.on_cpu += [(node.op_type, node.name) for node in partition.get_nodes()]
    question.compiled += sorted(glob.glob("context/*"))
    return [session.run(None, sample) for sample in question.samples]
