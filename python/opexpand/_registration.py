"""Reads an op's declaration from a Python function, and wraps the function for the extension to call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opexpand._emitter import Emitter, Value
from opexpand._errors import InvalidError, RuleError, UnsupportedError

_REQUIRED, _OPTIONAL, _VARIADIC = range(3)
_EXAMPLES = {int: 0, float: 0.0, str: "", list[int]: [0], list[float]: [0.0], list[str]: [""]}


class Parameter(NamedTuple):
    name: str
    group: str
    arity: int


class Declaration(NamedTuple):
    inputs: list[Parameter]
    outputs: list[Parameter]
    types: list[Any]
    defaults: dict[str, Any]
    required: dict[str, Any]
    traits: list[str]
    random: bool


@dataclass(frozen=True)
class Settings:
    name: str
    location: str
    provider: str
    samples: list[str]
    approximate: str
    compute_in_float32: bool
    preferred: bool
    opset: int | None


def source_of(function: Callable[..., Any]) -> tuple[str, int]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code else ("<python>", 0)


class UserFunction:
    """Its positional parameters are an op's inputs, after `skipped` others; the keyword-only ones are attributes."""

    def __init__(self, function: Callable[..., Any], role: str, skipped: int) -> None:
        self._function = function
        self._role = role
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # As for NumPy's functions that are written in C.
            parameters = [inspect.Parameter("inputs", inspect.Parameter.VAR_POSITIONAL)]
        positional = [each for each in parameters if each.kind <= each.VAR_POSITIONAL]
        if len(positional) < skipped or any(each.kind == each.VAR_POSITIONAL for each in positional[:skipped]):
            raise TypeError(f"{role} must take an Emitter first")
        self.inputs = positional[skipped:]
        self.attributes = {each.name: each for each in parameters if each.kind == each.KEYWORD_ONLY}
        self._takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters)

    def require_attributes(self, known: Iterable[str]) -> None:
        if unknown := self.attributes.keys() - set(known):
            raise InvalidError(f"{self._role} takes the attribute '{min(unknown)}', which its op lacks")

    def __call__(self, leading: Sequence[Any], inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
        while inputs and inputs[-1] is None:
            inputs.pop()
        if len(inputs) > len(self.inputs) and not any(each.kind == each.VAR_POSITIONAL for each in self.inputs):
            raise UnsupportedError(f"it takes {len(self.inputs)} inputs, but the node has {len(inputs)}")
        inputs += [
            None
            for each in self.inputs[len(inputs) :]
            if each.default is each.empty and each.kind != each.VAR_POSITIONAL
        ]
        taken = {name: value for name, value in attributes.items() if self._takes_all or name in self.attributes}
        try:
            return self._function(*leading, *inputs, **taken)
        except (UnsupportedError, InvalidError, RuleError):
            raise
        except Exception as error:
            raise RuleError(self._role) from error

    def as_rule(self, frame: int, inputs: list[Value | None], attributes: Mapping[str, Any]) -> Any:
        result = self([Emitter(frame)], inputs, attributes)
        results = result if isinstance(result, (list, tuple)) else [result]
        if result is None or not all(each is None or isinstance(each, Value) for each in results):
            raise RuleError(self._role) from TypeError(f"it must return a Value or a list of them, not {result!r:.80}")
        return result

    def as_reference(self, inputs: list[Any], attributes: Mapping[str, Any]) -> list[Any]:
        result = self([], inputs, attributes)
        return list(result) if isinstance(result, (list, tuple)) else [result]


def declaration_of(
    rule: UserFunction,
    attributes: Mapping[str, Any],
    outputs: int,
    types: list[Any],
    ties_first_input: bool,
    traits: list[str],
    random: bool,
) -> Declaration:
    """Without `types`, no input is cast on the way in, and the rule alone decides the outputs' types."""

    def arity(parameter: inspect.Parameter) -> int:
        if parameter.kind == parameter.VAR_POSITIONAL:
            return _VARIADIC
        return _REQUIRED if parameter.default is parameter.empty else _OPTIONAL

    shared = "T" if types or ties_first_input else ""
    stated = {name: each.default for name, each in rule.attributes.items() if each.default is not each.empty} | dict(
        attributes
    )
    required = {
        name: example
        for name, value in stated.items()
        for kind, example in _EXAMPLES.items()
        if isinstance(value, type(kind)) and value == kind
    }
    rule.require_attributes(stated)
    return Declaration(
        [
            Parameter(each.name, shared if types or index == 0 else "", arity(each))
            for index, each in enumerate(rule.inputs)
        ],
        [Parameter(f"y{index or ''}", shared, _OPTIONAL if index else _REQUIRED) for index in range(outputs)],
        types,
        {name: value for name, value in stated.items() if name not in required},
        required,
        traits,
        random,
    )
