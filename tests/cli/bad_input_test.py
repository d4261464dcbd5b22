"""Bad models and inputs get a refusal that names the file, the node and the cause, within bounded memory and time."""

import io
import os
import pickle
import unittest
import zipfile

import numpy as np
import onnx
from program import HEADER, SANITIZED, ProgramTest, make_external, parse, weighted_model

GOOD = "g (float[2] x) => (float[2] y) { y = Softsign(x) }"


def rewrite(model: str, *options: str) -> list[str]:
    return ["rewrite", model, "-o", "out.onnx", "--target", "core", *options]


def body(nodes: str, constants: str = "") -> str:
    """The node at fault is named 'culprit'."""
    return f"g (float[2,3] x) => (float[] y) {constants} {{ {nodes.replace('!', '[culprit]')} }}"


def function(name: str, nodes: str, attributes: str = "") -> str:
    return f' <domain: "local", opset_import: ["" : 20, "local" : 1]> {name} {attributes} (a) => (b) {{ {nodes} }}'


def call_tree(depth: int, calls: int = 2) -> str:
    """Each function calls the next, and the last is Neg."""
    nodes = "t = local.F{0}(a) b = local.F{0}(t)" if calls == 2 else "b = local.F{0}(a)"
    return "".join(function(f"F{i}", nodes.format(i + 1)) for i in range(depth)) + function(f"F{depth}", "b = Neg(a)")


def nested_ifs(depth: int) -> str:
    nodes = "v0 = Softsign(x)"
    for i in range(depth):
        otherwise = f"g () => (float[2] e{i}) {{ e{i} = Neg(x) }}"
        nodes = f"v{i + 1} = If(c) <then_branch = g () => (float[2] v{i}) {{ {nodes} }}, else_branch = {otherwise}>"
    return f"g (bool c, float[2] x) => (float[2] v{depth}) {{ {nodes} }}"


class Refusals(ProgramTest):
    def expect_all_refuse(self, model: str, *words: str) -> None:
        before = set(self.folder.iterdir())
        for command in (
            rewrite(model),
            ["check", model, "--target", "onnx"],
            ["run", model],
            ["show", model],
            ["verify", model, model],
        ):
            self.expect_refusal(command, 2, model, *words)
        self.assertEqual(set(self.folder.iterdir()), before)


class NotAModel(Refusals):
    def test_lookalikes(self) -> None:
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as checkpoint:
            checkpoint.writestr("model/data.pkl", pickle.dumps({}))
        for contents, cause in [
            (b"", "is empty"),
            ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90405214\n", "git lfs pull"),
            (archive.getvalue(), "PyTorch"),
            (pickle.dumps({"weight": 1}, protocol=2), "PyTorch"),
            (pickle.dumps({"weight": 1}, protocol=4), "PyTorch"),
            (b'\x07\0\0\0\0\0\0\0{"w":1}', "safetensors"),
            ("<!DOCTYPE html><html>Not found</html>", "web page"),
            (HEADER + GOOD, ".onnxtxt"),
            (np.random.default_rng(0).bytes(1000), "not an ONNX model"),
        ]:
            with self.subTest(cause):
                self.expect_all_refuse(self.write("bad.onnx", contents), cause)

    def test_things_that_are_no_files(self) -> None:
        (self.folder / "folder.onnx").mkdir()
        os.mkfifo(self.folder / "pipe.onnx")
        for name, cause in [("folder.onnx", "folder"), ("pipe.onnx", "not a regular file"), ("no.onnx", "No such")]:
            self.expect_refusal(rewrite(name), 2, name, cause)

    def test_truncated(self) -> None:
        for name, whole in [("cut.onnx", parse(GOOD).SerializeToString()), ("cut.onnxtxt", (HEADER + GOOD).encode())]:
            # A binary model ends with its opset imports, and this one does not need the last.
            for length in range(1, len(whole) - 11 if name == "cut.onnx" else len(whole), 7):
                with self.subTest(name, length=length):
                    self.expect_refusal(rewrite(self.write(name, whole[:length])), 2, name)


class Malformed(Refusals):
    def test_graphs(self) -> None:
        for graph, *words in [
            (body("! y = Neg(y)"), "culprit", "cycle"),
            (body("! t = Neg(y) ! y = Add(t, x)"), "culprit", "cycle"),
            (body("! y = Neg(ghost)"), "culprit", "'ghost'"),
            (body("t = Neg(x)"), "output 'y'", "nothing produces"),
            (body("y = Neg(x) ! y = Abs(x)"), "culprit", "defined twice"),
            (body("! x = Neg(x) y = Abs(x)"), "culprit", "defined twice"),
            (body("y = Add(x, w)", "<float w = {1}, float w = {2}>"), "'w'", "defined twice"),
            (body("! y = Add(x)"), "culprit", "lacks input 1"),
            (body("! y, z = Neg(x)"), "culprit", "2 outputs"),
            (body('! y = Softmax<axis = "last">(x)'), "culprit", "'axis'"),
            (body("! y = Softmax<axis = 5>(x)"), "culprit", "axis 5"),
            (body("! y = Transpose<perm = [0, 0]>(x)"), "culprit", "perm"),
            (body("! y = Cast(x)"), "culprit", "'to'"),
            (body("! y = MatMul(x, x)"), "culprit", "[2,3]"),
            (body("! y = Reshape(x, s)", "<int64[2] s = {-2, 3}>"), "culprit", "-2"),
            (body("! y = Expand(x, s)", "<int64[4] s = {4000000000, 4000000000, 2, 3}>"), "culprit", "elements"),
            ("g (float[-2,3] x) => (float[] y) { y = Neg(x) }", "input 'x'", "-2"),
            ("g (float[4294967296,4294967296] x) => (float[] y) { y = Neg(x) }", "input 'x'", "elements"),
            (body("y = Add(x, w)", "<float[-1] w = {1}>"), "initializer 'w'", "-1"),
            (body("y = Add(x, w)", "<float[3] w = {1, 2}>"), "initializer 'w'", "12 bytes, but has 8"),
            (body("y = Add(x, w)", "<float[3] w = {1, 2, 3, 4}>"), "initializer 'w'", "12 bytes, but has 16"),
            (body("! y = Constant<value = float[1000000,1000000] {1}>()"), "culprit", "but has 4"),
            (body("y = local.F(x)") + function("F", "b = local.F(a)"), "local.F", "recursive"),
            (body("y = local.F(x)") + function("F", "b = local.G(a)") + function("G", "b = local.F(a)"), "recursive"),
        ]:
            with self.subTest(graph):
                self.expect_all_refuse(self.write("bad.onnx", parse(graph)), *words)

    def test_a_cycle_through_a_subgraph(self) -> None:
        branch = "g () => (float[] b) { b = Neg(y) }"
        graph = body(f"! y = If(c) <then_branch = {branch}, else_branch = {branch}>", "<bool c = {1}>")
        self.expect_all_refuse(self.write("bad.onnx", parse(graph)), "culprit", "cycle")

    def test_external_data(self) -> None:
        self.write("private.bin", bytes(4000))
        self.write("model/short.bin", bytes(3999))
        self.write("model/pointer.bin", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 4000\n")
        os.mkfifo(self.folder / "model/pipe.bin")
        (self.folder / "model/link.bin").symlink_to("../private.bin")
        (self.folder / "model/up").symlink_to("..")
        for location, cause in [
            ("gone.bin", "No such file"),
            ("short.bin", "too short"),
            ("pointer.bin", "git lfs pull"),
            ("pipe.bin", "not a regular file"),
            ("../private.bin", "outside the model's folder"),
            (str(self.folder / "private.bin"), "outside the model's folder"),
            ("link.bin", "outside the model's folder"),
            ("up/private.bin", "outside the model's folder"),
        ]:
            with self.subTest(location):
                model = self.write("model/bad.onnx", weighted_model(1000, location))
                self.expect_all_refuse(model, "initializer 'w'", location, cause)


class Limits(Refusals):
    def test_nesting(self) -> None:
        self.succeed(*rewrite(self.write("deepest.onnxtxt", HEADER + nested_ifs(12)), "--verify"))
        self.expect_refusal(rewrite(self.write("deep.onnx", parse(nested_ifs(13)))), 2, "deep.onnx", "limit of 12")
        self.expect_refusal(rewrite(self.write("deep.onnxtxt", HEADER + nested_ifs(3000))), 2, "deep.onnxtxt", "limit")

    def test_functions_within_functions(self) -> None:
        self.succeed(*rewrite(self.write("m.onnx", parse(body("y = local.F0(x)") + call_tree(63, calls=1)))))
        model = self.write("m.onnx", parse(body("y = local.F0(x)") + call_tree(5000, calls=1)))
        self.expect_refusal(rewrite(model), 2, model, "limit of 64")

    def test_rank(self) -> None:
        def of_rank(rank: int, node: str) -> str:
            graph = f"g (float[{'1,' * (rank - 1)}3] x) => (float[] y) <int64[1] a = {{0}}> {{ [culprit] y = {node} }}"
            return self.write("m.onnx", parse(graph))

        self.succeed(*rewrite(of_rank(64, "Softmax(x)"), "--verify"))
        self.expect_all_refuse(of_rank(65, "Softmax(x)"), "input 'x'", "limit of 64")
        self.expect_all_refuse(of_rank(64, "Unsqueeze(x, a)"), "culprit", "limit of 64")
        graph = "g (float[1] x, int64[4000000000] s) => (float[] y) { [culprit] y = Reshape(x, s) }"
        self.expect_refusal(rewrite(self.write("m.onnx", parse(graph))), 2, "culprit", "4000000000 elements")

    def test_functions_that_expand_exponentially(self) -> None:
        self.succeed(*rewrite(self.write("m.onnx", parse(body("y = local.F0(x)") + call_tree(12)))))
        self.expect_all_refuse(self.write("m.onnx", parse(body("y = local.F0(x)") + call_tree(50))), "local.F", "limit")

    def test_an_attribute_that_functions_multiply(self) -> None:
        passes = "t = local.F{0}<v: floats = @v>(a) b = local.F{0}<v: floats = @v>(t)"
        functions = "".join(function(f"F{i}", passes.format(i + 1), "<v>") for i in range(15))
        functions += function("F15", "b = Constant<value_floats: floats = @v>()", "<v>")
        graph = body(f"! y = local.F0<v = [{', '.join(['1.0'] * 100000)}]>(x)") + functions
        self.expect_refusal(rewrite(self.write("m.onnx", parse(graph))), 2, "m.onnx", "culprit", "limit")

    def test_rules_that_never_end(self) -> None:
        self.memory_bytes = 1536 << 20  # It makes 400,000 nodes before it stops.
        model = self.write("m.onnx", parse("g (float[2] x) => (float[2] y) { [culprit] y = local.F0(x) }"))
        for functions, cause in [
            (function("F0", "b = local.F0(a)"), "local.F0/rules"),
            (call_tree(100, calls=1), "limit"),
            (call_tree(28), "limit of 400000"),
        ]:
            rules = self.write("rules.onnxtxt", functions)
            self.expect_refusal(rewrite(model, "--rules", rules), 1, model, "culprit", cause)

    def test_an_expansion_that_is_too_large(self) -> None:
        graph = "g (float[2] x) => (float[2] y) { [culprit] y = Sum(" + ", ".join(["x"] * 250000) + ") }"
        self.expect_refusal(rewrite(self.write("m.onnx", parse(graph))), 1, "m.onnx", "culprit", "200000")

    def test_a_huge_constant_is_not_folded(self) -> None:
        self.write("adds.toml", 'format = 1\nops = ["Add"]\n')
        for node, constants in [
            ("ConstantOfShape(s)", "<int64[2] s = {100000, 100000}>"),
            ("Expand(one, s)", "<float one = {1}, int64[1] s = {268435457}>"),
            ("Tile(one, s)", "<float[1] one = {1}, int64[1] s = {10000000000}>"),
            ("Range(one, end, one)", "<float one = {1}, float end = {1e10}>"),
        ]:
            with self.subTest(node):
                graph = f"g (float x) => (float[] y) {constants} {{ [culprit] c = {node} y = Add(x, c) }}"
                model = self.write("m.onnx", parse(graph))
                self.succeed(*rewrite(model))
                self.assertLess((self.folder / "out.onnx").stat().st_size, 2000)
                self.expect_refusal(["rewrite", model, "-o", "out.onnx", "--target", "adds.toml"], 1, model, "culprit")

    def test_a_huge_sparse_tensor(self) -> None:
        model = parse(body("y = Add(x, w)"))
        sparse = model.graph.sparse_initializer.add(dims=[100000, 100000, 1, 1])
        sparse.values.CopyFrom(onnx.numpy_helper.from_array(np.ones(1, np.float32), "w"))
        sparse.indices.CopyFrom(onnx.numpy_helper.from_array(np.zeros(1, np.int64)))
        self.expect_refusal(rewrite(self.write("m.onnx", model)), 1, "m.onnx", "initializer 'w'", "limit")

    def test_tensors_that_multiply_their_external_data(self) -> None:
        self.write("w.bin", bytes(5 << 20))
        for step in (1, 4):
            model = parse(GOOD)
            for i in range(10000):
                tensor = model.graph.initializer.add(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=[1 << 20])
                make_external(tensor, "w.bin", i * step)
            self.expect_refusal(rewrite(self.write("m.onnx", model)), 2, "m.onnx", "w.bin", "overlap")

    def test_huge_inputs_are_not_made_up(self) -> None:
        inputs = ", ".join(f"float[200000000] x{i}" for i in range(50))
        model = self.write("m.onnx", parse(f"g ({inputs}) => (float[] y) {{ y = Neg(x0) }}"))
        self.expect_refusal(["run", model], 1, model, "won't make up")
        self.expect_refusal(["verify", model, model], 3, "won't make up")
        bounded = parse('g (float["n+n"] x) => (float[] y) { y = Neg(x) }')
        bounded.metadata_props.add(key="opexpand.bounds.n", value=f"{2**63 - 1}:{2**63 - 1}")
        self.expect_refusal(["run", self.write("m.onnx", bounded)], 1, model, "dim 'n'")


class AtRunTime(ProgramTest):
    def test_faults_in_the_data(self) -> None:
        self.write("x.npy", np.array([[1, 2], [3, 4]], np.int64))
        for node, values, cause in [
            ("Gather(x, k)", [[2]], "index 2 is out of range"),
            ("Gather(x, k)", [[-3]], "index -3 is out of range"),
            ("GatherElements(x, k)", [[2**62, 0]], "out of range"),
            ("ScatterND(x, k, x)", [[0], [7]], "index 7 is out of range"),
            ("Div(x, k)", [[1, 0]], "by zero"),
            ("Mod(x, k)", [[1, 0]], "by zero"),
        ]:
            with self.subTest(node, values=values):
                graph = f"g (int64[2,2] x, int64[n,m] k) => (int64[] y) {{ [culprit] y = {node} }}"
                model = self.write("m.onnx", parse(graph))
                self.write("k.npy", np.array(values, np.int64))
                command = ["run", model, "-i", "x=x.npy", "-i", "k=k.npy", "--outputs", "results"]
                self.expect_refusal(command, 2, model, "culprit", cause)
                self.assertFalse((self.folder / "results").exists())

    def test_axes_sizes_and_lengths_that_do_not_fit(self) -> None:
        self.write("x.npy", np.ones((3, 2, 1), np.float32))
        constants = "<int64[4] pads = {1, 1, 1, 1}, float[1,1,1] w = {0.5}>"
        for node, dtype, fitting, faults in [
            ("y = ReduceSum(x, k)", "int64", [0, -1], [[0, 3], [-4, 1]]),
            ("y = Unsqueeze(x, k)", "int64", [0, 4], [[0, 5]]),
            ('y = Pad<mode = "edge">(x, pads, "", k)', "int64", [0, -1], [[0, 3]]),
            ("y, rest = Split(x, k)", "int64", [3, 0], [[1, 1], [2, 2], [4, -1], [-1, 4]]),
            ('y = RNN<hidden_size = 1>(x, w, w, "", k)', "int32", [3, 0], [[4, 1], [-1, 1]]),
        ]:
            graph = f"g (float[3,2,1] x, {dtype}[2] k) => (float[] y) {constants} {{ [culprit] {node} }}"
            command = ["run", self.write("m.onnx", parse(graph)), "-i", "x=x.npy", "-i", "k=k.npy"]
            self.write("k.npy", np.array(fitting, dtype))
            self.succeed(*command)
            for values in faults:
                with self.subTest(node, values=values):
                    self.write("k.npy", np.array(values, dtype))
                    self.expect_refusal(command, 2, "m.onnx", "culprit")

    @unittest.skipIf(SANITIZED, "it needs the cap on memory")
    def test_a_tensor_that_memory_does_not_hold(self) -> None:
        graph = "g (float x) => (float[] y) <int64[1] size = {1000000000}> { y = Expand(x, size) }"
        self.expect_refusal(["run", self.write("m.onnx", parse(graph))], 1, "m.onnx", "out of memory")

    def test_verification_outlives_a_division_by_zero(self) -> None:
        model = self.write("m.onnx", parse("g (int32[2] x, int32[2] k) => (int32[2] y) { [culprit] y = Div(x, k) }"))
        for sample, divisor in enumerate([0, 2]):
            self.write(f"data/test_data_set_{sample}/input_0.pb", np.array([6, 7], np.int32))
            self.write(f"data/test_data_set_{sample}/input_1.pb", np.array([1, divisor], np.int32))
        verify = rewrite(model, "--verify", "--inputs")
        self.expect_refusal([*verify, "data/test_data_set_0"], 3, "culprit", "by zero")
        self.assertFalse((self.folder / "out.onnx").exists())
        self.assertIn("Verified on 4 of 5 samples", self.succeed(*verify, "data"))

    def test_inputs_that_do_not_fit(self) -> None:
        self.write("free.onnx", parse("g (float[n,3] a, float[n,3] b) => (float[n,3] y) { y = Add(a, b) }"))
        self.succeed("rewrite", "free.onnx", "-o", "m.onnx", "--target", "core", "--dim", "n=2:4")
        fitting = np.zeros((2, 3), np.float32)
        for a, b, *words in [
            (fitting, fitting.astype(np.int32), "input 'b'", "int32"),
            (fitting, np.zeros((2, 4), np.float32), "input 'b'", "[2,4]"),
            (fitting, np.zeros(3, np.float32), "input 'b'", "[3]"),
            (fitting, np.zeros((3, 3), np.float32), "dim 'n'", "input 'b'"),
            (np.zeros((5, 3), np.float32), np.zeros((5, 3), np.float32), "dim 'n'", "bounds"),
            (np.zeros((1, 3), np.float32), np.zeros((1, 3), np.float32), "dim 'n'", "bounds"),
        ]:
            with self.subTest(words):
                self.write("data/input_0.pb", a)
                self.write("data/input_1.pb", b)
                self.expect_refusal(["run", "m.onnx", "--inputs", "data"], 2, "m.onnx", *words)
                self.expect_refusal(["verify", "free.onnx", "m.onnx", "--inputs", "data"], 2, "data", *words)
        self.write("a.npy", fitting)
        self.expect_refusal(["run", "m.onnx", "-i", "a=a.npy", "-i", "c=a.npy"], 2, "m.onnx", "no input 'c'", "a, b")
        self.expect_refusal(["run", "m.onnx", "-i", "a=a.npy"], 2, "m.onnx", "input 'b'", "missing")

    def test_bad_tensor_files(self) -> None:
        model = self.write("m.onnx", parse(GOOD))
        whole = (self.folder / self.write("whole.npy", np.zeros(2, np.float32))).read_bytes()
        for name, contents, cause in [
            ("x.npy", b"", "not a .npy file"),
            ("x.npy", whole[:40], "cut short"),
            ("x.npy", whole[:-1], "needs 8 bytes"),
            ("x.npy", np.array(["a", "b"]), "not a type of number"),
            ("x.npy", np.zeros(2, [("shape", "<f4")]), "not a type of number"),
            ("x.pb", b"", "not an ONNX tensor"),
            ("x.pb", whole, "not an ONNX tensor"),
        ]:
            with self.subTest(cause):
                self.expect_refusal(["run", model, "-i", "x=" + self.write(name, contents)], 2, name, cause)

    def test_bad_sizes(self) -> None:
        model = self.write("m.onnx", parse("g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }"))
        for option, value in [("--shape", "x=2,,3"), ("--shape", "x=-1,3"), ("--dim", "n=1:"), ("--dim", f"n={2**63}")]:
            self.expect_refusal(rewrite(model, option, value), 2, option, value)

    def test_bad_constants(self) -> None:
        model = self.write("m.onnx", parse("g (float x, uint8 n) => (float y, uint8 n) { y = Neg(x) }"))
        for value in ['x="a"', "x=[1,[2]]", "x=" + "[" * 60000 + "]" * 60000, "n=1.5", "n=256", "n=-1", "n=NaN"]:
            with self.subTest(value[:20]):
                self.expect_refusal(rewrite(model, "--const", value), 2, "--const " + value[:20])


if __name__ == "__main__":
    unittest.main()
