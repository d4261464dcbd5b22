"""What the extension calls to convert values. Only this module needs NumPy and onnx to be imported."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from opexpand._emitter import Value
from opexpand._errors import InvalidError, RuleError, UnsupportedError

__all__ = ["InvalidError", "UnsupportedError", "Value"]


def dtype_number_or_name(dtype: Any) -> int | str:
    if isinstance(dtype, (int, str)):
        return dtype
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def describe_array(value: Any) -> tuple[NDArray[Any], int, tuple[int, ...], int, int]:
    """The array, which is a copy only if the original's elements are not dense, and where those are."""
    array = np.asarray(value)
    if array.dtype.kind in "OSUMm":
        raise InvalidError(f"opexpand takes arrays of numbers, not of {array.dtype}")
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    try:
        number = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    except (KeyError, ValueError):
        raise InvalidError(f"ONNX has no type for {array.dtype}") from None
    return array, int(number), array.shape, array.__array_interface__["data"][0], array.nbytes


class _Memory:
    def __init__(self, owner: object, address: int, size: int) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}


def view_array(owner: object, dtype: int, shape: list[int], address: int, size: int, is_shared: bool) -> NDArray[Any]:
    elements = np.asarray(_Memory(owner, address, size)) if size else np.empty(0, np.uint8)
    array: NDArray[Any] = elements.view(onnx.helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)
    return array.copy() if is_shared else array


def number_or_array(value: Any) -> Any:
    """A constant of the graph must not change afterwards, so an array is copied."""
    if isinstance(value, (bool, int, float)):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, (np.ndarray, list, tuple)):
        raise TypeError(f"expected a Value, a number or an array, not {value!r:.80}")
    return np.array(value)


def describe_attribute(value: Any) -> tuple[str, Any]:
    kinds = {"int": (int, np.integer), "float": (int, float, np.integer, np.floating), "string": (str,)}
    for kind, types in kinds.items():
        if isinstance(value, types):
            return kind, value
        if isinstance(value, (list, tuple, range)) and all(isinstance(each, types) for each in value):
            return kind + "s", value
    if not isinstance(value, np.ndarray):
        raise TypeError(f"an attribute is a number, a text, a list of those or an array, not {value!r:.80}")
    return "tensor", value.copy()


def note_node(error: BaseException, node: str) -> None:
    if isinstance(error, RuleError):
        error.node = node


def trace(line: str) -> None:
    print(line, file=sys.stderr)
