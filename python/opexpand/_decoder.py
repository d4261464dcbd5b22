"""The host's loop for a decoder with a cache of fixed size. It reads nothing but the manifest; see docs/decoders.md."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from opexpand._errors import CacheFullError, InvalidError
from opexpand._executor import Executor
from opexpand._toolkit import Toolkit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from opexpand._options import Feeds

_FORMAT = 1
_GRAPHS = ("prefill", "decode")


class Session(Protocol):
    """As ONNX Runtime's InferenceSession."""

    def run(self, output_names: list[str], input_feed: dict[str, Any], /) -> Sequence[Any]: ...


def _read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / "decoder.json"
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        version = manifest["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InvalidError(f"{path} is not the manifest that a rewrite with `cache` writes: {error}") from error
    if version != _FORMAT:
        raise InvalidError(f"{path} has format {version}, but this opexpand reads {_FORMAT}")
    return manifest


def _rows(axis: int, start: int, count: int) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, start + count),)


class Decoder:
    """Runs the folder that a rewrite with `cache` has written: it takes tokens, and gives logits.

    `session` makes a session from a graph's path, as `onnxruntime.InferenceSession` does, or is the two sessions, for
    prefill and decode. Without it, the graphs run on opexpand's executor. `inputs` is as for `reset`.

    It holds one sequence, or one batch of them, so only one thread may use it at a time.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        session: Callable[[str], Session | Executor] | tuple[Session | Executor, Session | Executor] | None = None,
        inputs: Feeds | None = None,
    ) -> None:
        self.manifest = _read_manifest(Path(folder))
        self.length: int = self.manifest["length"]
        self._ports = {port["name"]: port for port in self.manifest["inputs"]}
        self._types = {each["name"]: each for graph in _GRAPHS for each in self.manifest[graph]["inputs"]}
        if session is None or callable(session):
            load = session or Toolkit().compile
            session = (load(self._path(folder, "prefill")), load(self._path(folder, "decode")))
        self._sessions = dict(zip(_GRAPHS, session, strict=True))
        self._values: dict[str, NDArray[Any]] = {}
        self.reset(inputs)

    def _path(self, folder: str | os.PathLike[str], graph: str) -> str:
        return os.fspath(Path(folder, self.manifest[graph]["file"]))

    def reset(self, inputs: Feeds | None = None) -> None:
        """Starts a new sequence. `inputs` are those that stay the same in it, such as an encoder's result.

        One that is left out keeps the value that it was last given.
        """
        import numpy as np

        given = {}
        for name, value in (inputs or {}).items():
            if self._ports.get(name, {}).get("role") != "given":
                raise InvalidError(f"'{name}' is none of the inputs that stay the same: {self._named('given')}")
            given[name] = np.array(value, self._types[name]["dtype"])
            if list(given[name].shape) != self._types[name]["shape"]:
                raise InvalidError(f"'{name}' has shape {list(given[name].shape)}, not {self._types[name]['shape']}")
        self._values |= given
        for name in self._named("cache") + self._named("state"):
            self._values[name] = np.zeros(self._types[name]["shape"], self._types[name]["dtype"])
        self.filled = 0
        self.results: dict[str, NDArray[Any]] = {}

    def feed(self, tokens: ArrayLike) -> NDArray[Any]:
        """Appends the tokens to the sequence, and gives their logits, [batch, tokens, vocabulary].

        They are [batch, tokens] or, for a batch of one, a list or one number. `results` then has all the model's
        results. Raises `CacheFullError`, and feeds none of them, if they don't all fit.
        """
        import numpy as np

        rest = self._checked(tokens)
        steps = []
        while rest.shape[1] > 0:
            graph = "prefill" if self._prefills(rest.shape[1]) else "decode"
            count = self.manifest[graph]["tokens"]
            steps.append(self._step(graph, rest[:, :count]))
            rest = rest[:, count:]
        self.results = {}
        for result in self.manifest["results"]:
            name, axis = result["name"], result["axis"]
            if parts := [step[name] for step in steps if name in step]:
                self.results[name] = parts[-1] if axis is None else np.concatenate(parts, axis)
        return self.results["logits"] if "logits" in self.results else next(iter(self.results.values()))

    __call__ = feed

    def _named(self, role: str) -> list[str]:
        return [name for name, port in self._ports.items() if port["role"] == role]

    def _checked(self, tokens: ArrayLike) -> NDArray[Any]:
        import numpy as np

        taken = self._types[self._named("tokens")[0]]
        array = np.asarray(tokens)
        if len(taken["shape"]) == 2:
            array = np.atleast_2d(array)
        batch, _, *inner = taken["shape"]
        if array.size == 0 or array.ndim < 2 or [array.shape[0], *array.shape[2:]] != [batch, *inner]:
            raise InvalidError(f"the tokens have shape {list(array.shape)}, not {[batch, 'tokens', *inner]}")
        if not np.can_cast(array.dtype, taken["dtype"], "same_kind"):
            raise InvalidError(f"the tokens are {array.dtype}, not {taken['dtype']}")
        if missing := [name for name in self._named("given") if name not in self._values]:
            raise InvalidError(f"the decoder needs {missing}; give them to reset()")
        if self.filled + array.shape[1] > self.length:
            raise CacheFullError(
                f"the cache is full: {self.filled} of its {self.length} rows are filled, and {array.shape[1]} more "
                "don't fit. Start anew with reset(), or rewrite the model with a longer cache"
            )
        return array

    def _prefills(self, tokens_left: int) -> bool:
        if self.manifest["prefills_once"]:
            return self.filled == 0
        return tokens_left > 1 and self.filled + int(self.manifest["chunk"]) <= self.length

    def _input(self, name: str, shape: list[int], tokens: NDArray[Any]) -> NDArray[Any]:
        import numpy as np

        count = tokens.shape[1]
        match self._ports[name]["role"]:
            case "tokens":
                padded = np.zeros(shape, tokens.dtype)
                padded[:, :count] = tokens
                return padded
            case "positions":
                return np.broadcast_to(self.filled + np.arange(shape[-1]), shape)
            case "mask":
                rows, new = np.arange(self.length) < self.filled, np.arange(shape[1] - self.length) < count
                return np.broadcast_to(np.concatenate([rows, new]), shape)
            case "cache_length":
                return np.array([self.filled])
        return self._values[name]

    def _step(self, graph: str, tokens: NDArray[Any]) -> dict[str, NDArray[Any]]:
        import numpy as np

        feeds = {
            each["name"]: np.ascontiguousarray(self._input(each["name"], each["shape"], tokens), each["dtype"]).reshape(
                each["shape"]
            )
            for each in self.manifest[graph]["inputs"]
        }
        names = [each["name"] for each in self.manifest[graph]["outputs"]]
        session = self._sessions[graph]
        arrays = session.run(feeds) if isinstance(session, Executor) else session.run(names, feeds)
        outputs = dict(zip(names, arrays, strict=True))
        count = tokens.shape[1]
        for name, port in self._ports.items():
            if port.get("output") not in outputs:
                continue
            output = outputs[port["output"]]
            if port["role"] == "cache":
                self._values[name][_rows(port["axis"], self.filled, count)] = output[_rows(port["axis"], 0, count)]
            else:
                self._values[name] = np.array(output)
        self.filled += count
        # A session may write its next results into the same arrays.
        return {
            each["name"]: np.array(outputs[each["name"]][() if each["axis"] is None else _rows(each["axis"], 0, count)])
            for each in self.manifest["results"]
            if each["name"] in outputs
        }
