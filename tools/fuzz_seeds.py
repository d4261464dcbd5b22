"""Writes the fuzzers' first inputs into FOLDER/NAME/seeds, and their dictionaries to FOLDER/NAME/words.

usage: fuzz_print_samples | fuzz_seeds.py FOLDER
"""

import contextlib
import hashlib
import io
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnx.printer
from node_tests import write_node_tests

ROOT = Path(__file__).parent.parent
NODE_TESTS = ROOT / "build/onnx_node_tests"
LARGEST_SEED = 4096
NUMBERS = [str(n).encode() for n in (-1, 0, 65, 2**31, 2**32, 2**47, 2**62, 2**63 - 1, -(2**63), "1e39", "nan", "inf")]


def files(*patterns: str) -> list[bytes]:
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def node_tests() -> Iterator[onnx.ModelProto]:
    """Each of ONNX's node tests with its small inputs as constants: all of them, and all but the first."""
    write_node_tests(NODE_TESTS)
    for path in sorted(NODE_TESTS.glob("*/model.onnx")):
        if "_expanded" in path.parent.name:
            continue
        model = onnx.load(path)
        for index, value in reversed(list(enumerate(model.graph.input))):
            if index == 0:
                yield onnx.load_from_string(model.SerializeToString())
            data = path.parent / f"test_data_set_0/input_{index}.pb"
            if value.type.HasField("tensor_type") and data.stat().st_size < LARGEST_SEED // 8:
                model.graph.initializer.append(onnx.load_tensor(data))
                model.graph.initializer[-1].name = value.name
                del model.graph.input[index]
        yield model


def binary_models(texts: Iterable[bytes]) -> Iterator[bytes]:
    for text in texts:
        # Some findings are not ONNX text.
        with contextlib.suppress(ValueError, onnx.parser.ParseError):
            yield onnx.parser.parse_model(text.decode()).SerializeToString()


def npy_files() -> Iterator[bytes]:
    for dtype in ("?", "i1", "<u2", ">i4", "<i8", "<f2", "<f4", ">f8", ">c8", "<c16", "U2"):
        for array in (np.ones((), dtype), np.ones((0, 3), dtype), np.ones((2, 3, 2), dtype, order="F")):
            for version in (1, 2, 3):
                file = io.BytesIO()
                np.lib.format.write_array(file, array, version=(version, 0))
                yield file.getvalue()


def target_files() -> Iterator[bytes]:
    """Each target, and each of its paragraphs as a change to another target."""
    for target in files("targets/*.toml", "examples/*/*.toml"):
        yield target
        for paragraph in target.split(b"\n\n"):
            yield b'format = 1\nextends = "core"\n' + paragraph
    yield from re.findall(rb"```toml\n(.*?)```", b"".join(files("docs/*.md")), re.DOTALL)


def equations(texts: Iterable[bytes]) -> Iterator[bytes]:
    """The equations of these models, on static and on dynamic shapes."""
    for equation in re.findall(rb'equation[^"\n]*"([^"]*)"', b"".join(texts)):
        terms = equation.split(b"->")[0].replace(b" ", b"").replace(b"...", b"zy").split(b",")
        yield b"\n".join([equation, *terms, b""])
        yield b"\n".join([equation, *(b"2" * len(term) for term in terms), b""])


def write(folder: Path, seeds: list[bytes], largest: int = LARGEST_SEED) -> None:
    (folder / "seeds").mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        if len(seed) <= largest:
            (folder / "seeds" / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    uncommented = re.sub(rb"#.*", b"", b"\n".join(seeds))
    words = {*NUMBERS, *re.findall(rb"\b[A-Za-z]\w{2,30}\b", uncommented)}
    (folder / "words").write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words)))


def main() -> None:
    folder = Path(sys.argv[1])
    texts = files("tests/**/*.onnxtxt", "examples/**/*.onnxtxt") + sys.stdin.buffer.read().split(b"\0")[:-1]
    nodes = list(node_tests())
    models = [*binary_models(texts), *(model.SerializeToString() for model in nodes)]
    write(folder / "model", models)
    write(folder / "run", models)
    one_of_each_op = {model.graph.node[0].op_type: model for model in nodes}
    texts += [onnx.printer.to_text(model).encode() for model in one_of_each_op.values()]
    write(folder / "text", [re.sub(rb"(?m)^#.*\n", b"", text) for text in texts])
    write(folder / "npy", list(npy_files()))
    write(folder / "target", list(target_files()), largest=4 * LARGEST_SEED)
    write(folder / "einsum", list(equations(texts)))


if __name__ == "__main__":
    main()
