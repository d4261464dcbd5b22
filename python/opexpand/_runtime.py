"""Finds the ONNX Runtime that `verify` takes its reference from."""

from importlib.util import find_spec
from pathlib import Path


def find_onnx_runtime() -> str:
    """The library in the user's onnxruntime package, which is not imported. Only a comparison needs it to exist."""
    spec = find_spec("onnxruntime")
    folder = Path(spec.origin if spec and spec.origin else "onnxruntime/__init__.py").with_name("capi")
    return str(next(folder.glob("libonnxruntime.so*"), folder / "libonnxruntime.so"))
