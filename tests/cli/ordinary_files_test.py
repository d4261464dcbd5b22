"""Files as exporters, editors and NumPy write them work, and any name stays text wherever it is written."""

import json
import shutil
import subprocess
import unittest
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
from program import HEADER, OPEXPAND, ProgramTest, parse, weighted_model

X = np.array([[-3, 0, 1], [4, -1, 9]], np.float32)
SOFTSIGN = X / (1 + abs(X))
PLAIN = "g (float[2,3] x) => (float[2,3] y) { y = Softsign(x) }"
NAMES = [
    'a "b" c',
    "d\\",
    "重み/שלום 🙂",
    "../../e",
    "<b>&lt;</b>",
    "f=g,h:i",
    "{rank}%s{}",
    "float",
    "1",
    "j\nk",
    "\\N",
]


class Models(ProgramTest):
    def expect_softsign(self, model: str) -> None:
        self.write("x.npy", X)
        np.testing.assert_allclose(self.results(model, "-i", "x=x.npy")[0], SOFTSIGN, rtol=1e-6)
        self.succeed("show", model)
        self.succeed("rewrite", model, "-o", "out.onnx", "--target", "core", "--verify")
        onnx.checker.check_model(self.folder / "out.onnx", full_check=True)
        session = onnxruntime.InferenceSession(self.folder / "out.onnx")
        np.testing.assert_allclose(session.run(None, {"x": X})[0], SOFTSIGN, rtol=1e-6)

    def test_habits_of_exporters(self) -> None:
        twice_negated = "{ t = Neg(x) u = Neg(t) y = Softsign(u) }"
        with_weight = "g (float[2,3] x, float w = {1}) => (float[2,3] y) { t = Mul(x, w) y = Softsign(t) }"
        for habit, text in {
            "unsorted": HEADER + "g (float[2,3] x) => (float[2,3] y) { y = Softsign(u) u = Neg(t) t = Neg(x) }",
            "initializer as input": HEADER + with_weight,
            "initializer as input, IR 3": '<ir_version: 3, opset_import: ["" : 8]>' + with_weight,
            "stale shapes": HEADER + "g (float[2,3] x) => (float[2,3] y) <float[7] t, float[9,3] u> " + twice_negated,
            "value_info of nothing": HEADER + "g (float[2,3] x) => (float[2,3] y) <int64[1] gone> " + twice_negated,
            "stale output": HEADER + "g (float[n,3] x) => (float[1,3] y) { y = Softsign(x) }",
            "-1": HEADER + "g (float[-1,-1] x) => (float[-1,-1] y) { y = Softsign(x) }",
            "unused imports": '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3, "com.microsoft" : 1, "a" : 9]>'
            + PLAIN,
            "input as output": HEADER + "g (float[2,3] x) => (float[2,3] y, float[2,3] x) { y = Softsign(x) }",
        }.items():
            with self.subTest(habit):
                self.expect_softsign(self.write("m.onnx", onnx.parser.parse_model(text)))

    def test_a_stale_type_is_inferred_afresh(self) -> None:
        graph = "g (float[2,3] x) => (float[2,3] y) <int64[2,3] t> { t = Softsign(x) y = Identity(t) }"
        # ONNX Runtime refuses the original, so there is nothing to verify against.
        self.succeed("rewrite", self.write("m.onnx", parse(graph)), "-o", "mended.onnx", "--target", "core")
        self.expect_softsign("mended.onnx")

    def test_text_from_windows(self) -> None:
        def saved(name: str, *lines: str) -> str:
            return self.write(name, "\ufeff# é\r\n" + "\r\n".join(lines))

        self.expect_softsign(saved("M.ONNXTXT", HEADER, *PLAIN.split(" ")))
        target = saved("t.toml", "format = 1", 'extends = "core"', 'remove = ["Abs"]')
        rules = saved("r.onnxtxt", "Softsign (x) => (y) {", "y = Sin(x)", "}")
        self.succeed("rewrite", "M.ONNXTXT", "-o", "ruled.onnx", "--target", target, "--rules", rules)
        self.assertEqual([node.op_type for node in onnx.load(self.folder / "ruled.onnx").graph.node], ["Sin"])
        self.succeed("rewrite", "M.ONNXTXT", "-o", "out.onnx", "--target", target)
        self.assertNotIn("Abs", [node.op_type for node in onnx.load(self.folder / "out.onnx").graph.node])

    def test_lines_that_end_in_cr(self) -> None:
        self.expect_softsign(self.write("m.onnxtxt", "\r".join(["# A comment.", HEADER, PLAIN])))

    def test_a_hugging_face_cache_with_shared_blobs(self) -> None:
        weights = np.arange(1000, dtype=np.float32)
        files = {"m.onnx": weighted_model(1000, "m.data").SerializeToString(), "m.data": weights.tobytes()}
        self.write("x.npy", np.array(0, np.float32))
        for cache, shared in {"a": ["m.onnx"], "b": ["m.data"], "c": files}.items():
            self.write(f"{cache}/blobs/.huggingface-shared-blobs", "1")
            repository = self.folder / cache / "models--a--b"
            for folder in ("blobs", "snapshots/main"):
                (repository / folder).mkdir(parents=True)
            for index, (name, contents) in enumerate(files.items()):
                (repository / "snapshots/main" / name).symlink_to(f"../../blobs/{index}")
                if name in shared:
                    (repository / f"blobs/{index}").symlink_to(f"../../blobs/0{index}/{index}")
                self.write(
                    f"{cache}/blobs/0{index}/{index}" if name in shared else f"{repository}/blobs/{index}", contents
                )
            model = str(repository / "snapshots/main/m.onnx")
            self.succeed("rewrite", model, "-o", "out.onnx", "--target", "core", "--verify")
            np.testing.assert_allclose(self.results(model, "-i", "x=x.npy")[0], weights / (1 + weights), rtol=1e-6)
        # The store serves only the models of its own cache, and only with its mark.
        self.write("other/m.onnx", files["m.onnx"])
        (self.folder / "other/m.data").symlink_to("../c/blobs/01/1")
        self.expect_refusal(["show", "other/m.onnx"], 2, "outside the model's folder")
        (self.folder / "c/blobs/.huggingface-shared-blobs").unlink()
        self.expect_refusal(["show", model], 2, "outside the model's folder")

    def test_a_hugging_face_cache(self) -> None:
        weights = np.arange(1000, dtype=np.float32)
        self.write("blobs/1", weighted_model(1000, "model.onnx_data"))
        self.write("blobs/2", weights.tobytes())
        snapshot = self.folder / "snapshots/main/onnx"
        snapshot.mkdir(parents=True)
        (snapshot / "model.onnx").symlink_to("../../../blobs/1")
        (snapshot / "model.onnx_data").symlink_to("../../../blobs/2")
        self.succeed("rewrite", str(snapshot / "model.onnx"), "-o", "out.onnx", "--target", "core", "--verify")
        result = onnxruntime.InferenceSession(self.folder / "out.onnx").run(None, {"x": np.array(0, np.float32)})
        np.testing.assert_allclose(result[0], weights / (1 + weights), rtol=1e-6)

    def test_arrays_as_numpy_makes_them(self) -> None:
        graph = "g (float[4] x, int32[2] i, bool k) => (float[2] y) { g = Gather(x, i) n = Neg(g) y = Where(k, g, n) }"
        model = self.write("m.onnx", parse(graph))
        arrays = {"x": np.arange(4) / 10, "i": np.array([1, 3]), "k": np.array(1), "label": np.array("cat")}
        np.savez(self.folder / "s.npz", **arrays, notes=np.array({}, object))
        files = {name: self.write(f"s/{name}.npy", array) for name, array in arrays.items()}
        for options in (["--inputs", "s.npz"], ["--inputs", "s"], [f"--input={name}={files[name]}" for name in "xik"]):
            np.testing.assert_array_equal(self.results(model, *options)[0], np.float32([0.1, 0.3]))
            self.succeed("rewrite", model, "-o", "out.onnx", "--target", "core", "--verify", *options)
        self.assertIn("without label, notes", self.succeed("run", model, "--inputs", "s.npz"))
        self.succeed(
            "rewrite", model, "-o", "out.onnx", "--target", "core", *(f"--const={n}={files[n]}" for n in "xik")
        )
        np.testing.assert_array_equal(self.results("out.onnx")[0], np.float32([0.1, 0.3]))
        for name, array in {"x": np.full(4, 1e39), "i": np.array([1, 2**32 + 1]), "k": np.array(2)}.items():
            np.savez(self.folder / "s.npz", **arrays | {name: array})
            self.expect_refusal(["run", model, "--inputs", "s.npz"], 2, f"input '{name}'", "can't hold")
        np.savez(self.folder / "s.npz", X=arrays["x"], i=arrays["i"], k=arrays["k"])
        self.expect_refusal(["run", model, "--inputs", "s.npz"], 2, "lacks input 'x'; it has X")

    def test_npz_of_any_size_compressed_or_not(self) -> None:
        model = self.write("m.onnx", parse("g (int32[n] x) => (int32[n] y) { y = Identity(x) }"))
        for save in (np.savez, np.savez_compressed):
            # Deflate's window is 32 KiB, and the header has 128 bytes.
            for count in (0, 1, 8160, 100_000):
                save(self.folder / "x.npz", x=(x := np.arange(count, dtype=np.int32)))
                np.testing.assert_array_equal(self.results(model, "--inputs", "x.npz")[0], x)
            damaged = bytearray((self.folder / "x.npz").read_bytes())
            damaged[len(damaged) // 2] ^= 1
            self.expect_refusal(["run", model, "--inputs", self.write("x.npz", bytes(damaged))], 2, "damaged")

    def test_npy_in_any_order(self) -> None:
        for name, code in [("float16", "f2"), ("double", "f8"), ("int32", "i4"), ("uint8", "u1"), ("bool", "b1")]:
            model = self.write("m.onnx", parse(f"g ({name}[2,3,4] x) => ({name}[2,3,4] y) {{ y = Identity(x) }}"))
            values = (np.arange(24) % 23).reshape(2, 3, 4).astype(code)
            for order, endian, version in [("F", "<", 1), ("C", ">", 2), ("F", ">", 3)]:
                with open(self.folder / "x.npy", "wb") as file:
                    np.lib.format.write_array(file, values.astype(endian + code, order=order), (version, 0))
                np.testing.assert_array_equal(self.results(model, "-i", "x=x.npy")[0], values)


class Names(ProgramTest):
    def named(self, names: list[str]) -> onnx.ModelProto:
        """For each name an input, a dim, a node and an output that have it."""
        model = parse("g () => () {}")
        for name in names:
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [name, 3]))
            model.graph.output.append(onnx.helper.make_tensor_value_info(name + "'", onnx.TensorProto.FLOAT, [name, 3]))
            model.graph.node.append(onnx.helper.make_node("Softsign", [name], [name + "'"], name))
        return model

    def test_in_text_and_json(self) -> None:
        model = self.write("a 'model' 名.onnx", self.named(NAMES))
        self.succeed("rewrite", model, "-o", 'b "c".onnxtxt', "--target", "core", "--verify", "--report", "r.json")
        text = onnx.parser.parse_model((self.folder / 'b "c".onnxtxt').read_text())
        self.assertEqual([value.name for value in text.graph.input], NAMES)
        self.assertEqual([value.type.tensor_type.shape.dim[0].dim_param for value in text.graph.input], NAMES)
        self.assertEqual([node["name"] for node in json.loads((self.folder / "r.json").read_text())["nodes"]], NAMES)
        self.assertEqual(
            json.loads(self.succeed("check", model, "--target", "core", "--json"))["findings"][0]["nodes"], NAMES
        )

    def test_in_arguments_and_output_files(self) -> None:
        model = self.write("m.onnx", self.named(NAMES))
        file = self.write("rate=0.1/x.npy", X)
        before = set(self.files())
        self.succeed("run", model, "--outputs", "results", *(f"--input={name}={file}" for name in NAMES))
        self.assertEqual(set(self.files()) - before, {f"results/output_{i}.pb" for i in range(len(NAMES))})
        for index, name in enumerate(NAMES):
            self.assertEqual(onnx.load_tensor(self.folder / f"results/output_{index}.pb").name, name + "'")
        self.succeed("rewrite", model, "-o", "out.onnx", "--target", "core", *(f"--const={n}={file}" for n in NAMES))
        for result in self.results("out.onnx"):
            np.testing.assert_allclose(result, SOFTSIGN, rtol=1e-6)

    @unittest.skipUnless(shutil.which("dot"), "needs Graphviz")
    def test_in_pictures(self) -> None:
        model = self.named([*NAMES, "bell\a\0", "long" * 10000, "Latin??"]).SerializeToString()
        self.write("m.onnx", model.replace(b"Latin??", b"Latin\xe9\xff"))
        self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--target", "core", "--report", "r.json")
        json.loads((self.folder / "r.json").read_text())
        self.succeed("show", "out.onnx", "-o", "picture.svg")
        texts = [element.text for element in ElementTree.parse(self.folder / "picture.svg").iterfind(".//{*}text")]
        for line in "\n".join(NAMES).split("\n"):
            self.assertIn(line, texts)

    def test_in_a_printed_command(self) -> None:
        model = self.write("m.onnx", self.named([*NAMES, "m\r", "n\x1b'"]))
        printed = self.opexpand("check", model, "--target", "qnn").stdout
        arguments = next(line for line in printed.split("\n") if "opexpand rewrite" in line).split("opexpand", 1)[1]
        subprocess.run(["bash", "-c", '"$0"' + arguments, OPEXPAND], cwd=self.folder, check=True, capture_output=True)

    def test_on_the_terminal(self) -> None:
        model = self.named(["a\x1b[2Jb\0c"])
        self.assertIn(r"a\x1b[2Jb\x00c", self.succeed("show", self.write("m.onnx", model)))
        model = self.named(["a\x1b[2Jb"])
        model.graph.node[0].input[0] = "ghost"
        self.expect_refusal(["show", self.write("m.onnx", model)], 2, r"node 'a\x1b[2Jb'", "ghost")


class StoredByVersion01(ProgramTest):
    """These files stay as they are: every later version must open them."""

    STORED = Path(__file__).parent / "stored/0.1"

    def test_target(self) -> None:
        model = self.write("m.onnx", parse("g (float[2,3] x) => (float[2,3] y) { t = Softmax(x) y = Softsign(t) }"))
        self.succeed("rewrite", model, "-o", "out.onnx", "--target", str(self.STORED / "target.toml"), "--verify")
        result = onnx.load(self.folder / "out.onnx")
        self.assertEqual(result.opset_import[0].version, 17)
        self.assertEqual({node.op_type for node in result.graph.node}, {"Softmax", "Reshape", "Softsign"})
        softsign = next(node for node in result.graph.node if node.op_type == "Softsign")
        operand = next(value for value in result.graph.value_info if value.name == softsign.input[0])
        self.assertEqual(len(operand.type.tensor_type.shape.dim), 4)
        notes = self.succeed("check", model, "--target", str(self.STORED / "target.toml"))
        self.assertIn("a note on the target", notes)
        self.assertIn("a note on Softmax", notes)

    def test_rules(self) -> None:
        graph = "g (float[2,3] x) => (float[2,3] y) { t = local.Snake(x) y = local.Snake<alpha = 2.0>(t) }"
        options = ["--rules", str(self.STORED / "rules.onnxtxt"), "-i", "x=" + self.write("x.npy", X)]
        once = X + np.sin(X) ** 2
        result = self.results(self.write("m.onnx", parse(graph)), *options)[0]
        np.testing.assert_allclose(result, once + np.sin(2 * once) ** 2 / 2, rtol=1e-5)

    def test_model(self) -> None:
        model = str(self.STORED / "collectives.onnx")
        results = self.results(model, "-i", "x=" + self.write("x.npy", X))
        np.testing.assert_allclose(results[0], SOFTSIGN, rtol=1e-6)
        self.assertEqual(results[1:], [0, 1])
        self.expect_refusal(["run", model, "--dim", "n=9"], 2, "n{1..4}")
        self.succeed("show", model, "-o", "graph.dot")
        self.assertIn("Softsign: act", (self.folder / "graph.dot").read_text())


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)  # Errors only.
    unittest.main()
