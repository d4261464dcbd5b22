"""What a rule is written with: the `Emitter` and its `Value`s. The names are those of the C++ classes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from opexpand import _native
from opexpand._errors import InvalidError

if TYPE_CHECKING:
    from typing import TypeAlias

    from numpy.typing import ArrayLike, DTypeLike, NDArray

    Operand: TypeAlias = "Value | ArrayLike | None"
    IntList: TypeAlias = "Value | Sequence[Value | int]"
    Values: TypeAlias = "Value | Sequence[Value]"
    DType: TypeAlias = DTypeLike | int

END = 2**63 - 1


class Value:
    """A tensor of the graph that a rule builds. Each operator emits ONNX's op, so `/` truncates on integers.

    Mixed types are cast, and a number becomes a constant. A method that needs what is not known declines the rule.
    """

    __slots__ = ("_frame", "_handle")
    # So that NumPy leaves `array * value` to this class.
    __array_ufunc__ = None

    def __init__(self, handle: object, frame: int) -> None:
        self._handle = handle
        self._frame = frame

    def dtype(self) -> str:
        """Its name, such as "float32"."""
        return _native.dtype(self)

    def rank(self) -> int:
        return _native.rank(self)

    def shape(self) -> list[int | str | None]:
        """For each axis a size, or a formula such as "2*seq", or None."""
        return _native.shape(self)

    def size(self, axis: int) -> Value:
        """An int64 scalar: a constant if the size is fixed, and otherwise computed at run time."""
        return _native.size(self, axis)

    def static_size(self, axis: int) -> int:
        return _native.static_size(self, axis)

    def is_constant(self) -> bool:
        return _native.is_constant(self)

    def constant(self) -> NDArray[Any]:
        return _native.constant(self)

    def ints(self) -> list[int]:
        """The contents of an integer constant, such as axes."""
        return _native.ints(self)

    def number(self) -> float:
        """The only element of a constant."""
        return _native.number(self)

    def _emit(self, op: str, *inputs: Operand) -> Value:
        return _native.emit(self._frame, op, inputs, {}, 1)[0]

    def __bool__(self) -> NoReturn:
        raise TypeError("a Value is not known until the model runs: use e.Where, & and |; test an input with `is None`")

    def __neg__(self) -> Value:
        return self._emit("Neg", self)

    def __abs__(self) -> Value:
        return self._emit("Abs", self)

    def __invert__(self) -> Value:
        return self._emit("Not", self)

    def __add__(self, other: Operand) -> Value:
        return self._emit("Add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return self._emit("Add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return self._emit("Sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return self._emit("Sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self._emit("Mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return self._emit("Mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return self._emit("Div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._emit("Div", other, self)

    def __mod__(self, other: Operand) -> Value:
        return self._emit("Mod", self, other)

    def __rmod__(self, other: Operand) -> Value:
        return self._emit("Mod", other, self)

    def __matmul__(self, other: Operand) -> Value:
        return self._emit("MatMul", self, other)

    def __rmatmul__(self, other: Operand) -> Value:
        return self._emit("MatMul", other, self)

    def __and__(self, other: Operand) -> Value:
        return self._emit("And", self, other)

    def __rand__(self, other: Operand) -> Value:
        return self._emit("And", other, self)

    def __or__(self, other: Operand) -> Value:
        return self._emit("Or", self, other)

    def __ror__(self, other: Operand) -> Value:
        return self._emit("Or", other, self)

    def __pow__(self, other: Operand) -> Value:
        return self._emit("Pow", self, other)

    def __lt__(self, other: Operand) -> Value:
        return self._emit("Less", self, other)

    def __le__(self, other: Operand) -> Value:
        return self._emit("LessOrEqual", self, other)

    def __rpow__(self, other: Operand) -> Value:
        return self._emit("Pow", _native.CastLike(self._frame, other, self), self)

    def __gt__(self, other: Operand) -> Value:
        return self._emit("Less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return self._emit("LessOrEqual", other, self)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._emit("Equal", self, other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return ~(self == other)


class LoopStep(NamedTuple):
    """What the body of `Emitter.Loop` returns."""

    carried: Sequence[Value]
    scanned: Sequence[Value] = ()
    go_on: Value | None = None


class Emitter:
    """Builds a rule's graph, inferring, casting and simplifying each node. Axes may be negative.

    Any op of ONNX's that has no method here is one all the same, as the newest opset spells it: `e.Sin(x)`,
    `e.Gelu(x, approximate="tanh")`.
    """

    __slots__ = ("_frame",)

    def __init__(self, frame: int) -> None:
        self._frame = frame

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[:1].isupper():
            raise AttributeError(f"Emitter has no '{op}'; ops have ONNX's names, such as Sin")
        try:
            _native.require_op(self._frame, op)
        except InvalidError as error:
            raise AttributeError(str(error)) from None
        return lambda *inputs, **attributes: self.Emit(op, inputs, attributes)

    def Emit(
        self, op: str, inputs: Sequence[Operand], attributes: Mapping[str, Any] | None = None, **more: Any
    ) -> Value:
        """Any op, of any domain. None is an absent input."""
        return self.EmitMany(op, inputs, {**(attributes or {}), **more}, 1)[0]

    def EmitMany(self, op: str, inputs: Sequence[Operand], attributes: Mapping[str, Any], outputs: int) -> list[Value]:
        stated = {name: value for name, value in attributes.items() if value is not None}
        return _native.emit(self._frame, op, inputs, stated, outputs)

    def Constant(self, array: ArrayLike) -> Value:
        import numpy as np

        return _native.Constant(self._frame, np.array(array))

    def Range(self, start: Operand, limit: Operand, delta: Operand = 1) -> Value:
        return self.Emit("Range", [start, limit, delta])

    def Cast(self, x: Operand, dtype: DType) -> Value:
        """A number becomes a constant of that type."""
        return _native.Cast(self._frame, x, dtype)

    def CastLike(self, x: Operand, like: Value) -> Value:
        return _native.CastLike(self._frame, x, like)

    def List(self, items: IntList) -> Value:
        """An int64 vector of integers, scalar Values and vector Values."""
        return _native.List(self._frame, items)

    def ShapeOf(self, x: Value, begin: int = 0, end: int = END) -> Value:
        """The sizes of those axes, as a vector."""
        return _native.ShapeOf(self._frame, x, begin, end)

    def SizeOf(self, x: Value, begin: int = 0, end: int = END) -> Value:
        """The product of the sizes of those axes."""
        return _native.SizeOf(self._frame, x, begin, end)

    def Full(self, shape: IntList, value: Operand, dtype: DType) -> Value:
        return _native.Full(self._frame, shape, value, dtype)

    def Softmax(self, x: Value, axis: int = -1) -> Value:
        return _native.Softmax(self._frame, x, axis)

    def ArgMax(self, x: Value, axis: int, keepdims: bool = True) -> Value:
        return _native.ArgMax(self._frame, x, axis, keepdims)

    def CumSum(self, x: Value, axis: int, exclusive: bool = False, reverse: bool = False) -> Value:
        return _native.CumSum(self._frame, x, axis, exclusive, reverse)

    def Reshape(self, x: Value, shape: IntList) -> Value:
        """A 0 is a size. Prefer sizes to a -1, which has no answer when the tensor is empty."""
        return _native.Reshape(self._frame, x, shape)

    def ReshapeAxes(self, x: Value, begin: int, end: int, sizes: IntList) -> Value:
        """Reshapes the axes from `begin` up to `end`, and leaves the others."""
        return _native.ReshapeAxes(self._frame, x, begin, end, sizes)

    def MergeAxes(self, x: Value, begin: int, end: int = END) -> Value:
        return _native.MergeAxes(self._frame, x, begin, end)

    def Squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        return _native.Squeeze(self._frame, x, axes)

    def Unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        return _native.Unsqueeze(self._frame, x, axes)

    def Transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return _native.Transpose(self._frame, x, perm)

    def SwapAxes(self, x: Value, a: int, b: int) -> Value:
        return _native.SwapAxes(self._frame, x, a, b)

    def MoveAxis(self, x: Value, source: int, destination: int) -> Value:
        return _native.MoveAxis(self._frame, x, source, destination)

    def Expand(self, x: Value, shape: IntList) -> Value:
        return _native.Expand(self._frame, x, shape)

    def Slice(self, x: Value, axis: int, begin: Operand, end: Operand = END, step: int = 1) -> Value:
        """Along one axis."""
        return _native.Slice(self._frame, x, axis, begin, end, step)

    def Concat(self, parts: Sequence[Value], axis: int) -> Value:
        return _native.Concat(self._frame, parts, axis)

    def Pad(self, x: Value, axis: int, before: Operand, after: Operand, fill: Operand = 0) -> Value:
        """Pads one axis with a constant."""
        return _native.Pad(self._frame, x, axis, before, after, fill)

    def Gather(self, x: Value, indices: Operand, axis: int = 0) -> Value:
        return _native.Gather(self._frame, x, indices, axis)

    def GatherElements(self, x: Value, indices: Value, axis: int) -> Value:
        return _native.GatherElements(self._frame, x, indices, axis)

    def Reduce(self, op: str, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        """With no axes, nothing is reduced."""
        return _native.Reduce(self._frame, op, x, axes, keepdims)

    def ReduceMax(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.Reduce("ReduceMax", x, axes, keepdims)

    def ReduceMean(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.Reduce("ReduceMean", x, axes, keepdims)

    def ReduceMin(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.Reduce("ReduceMin", x, axes, keepdims)

    def ReduceProd(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.Reduce("ReduceProd", x, axes, keepdims)

    def ReduceSum(self, x: Value, axes: Sequence[int], keepdims: bool = True) -> Value:
        return self.Reduce("ReduceSum", x, axes, keepdims)

    def If(self, condition: Value, then_branch: Callable[[], Values], else_branch: Callable[[], Values]) -> list[Value]:
        """What a branch emits goes into it, and can't be used after it."""
        return _native.If(self._frame, condition, then_branch, else_branch)

    def Loop(
        self,
        trip_count: Operand,
        condition: Value | None,
        initial: Sequence[Value],
        body: Callable[[Value, list[Value]], LoopStep],
    ) -> list[Value]:
        """Returns the final carried values, then the scanned ones. `body(iteration, carried)` may be called twice."""
        return _native.Loop(self._frame, trip_count, condition, initial, body)
