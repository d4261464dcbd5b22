"""rewrite and check with --backend: on a scripted backend that misbehaves, and on OpenCV."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from program import OPEXPAND, ProgramTest, parse

HERE = Path(__file__).resolve().parent
SCRIPTED = ["--backend", str(HERE / "scripted_adapter.py"), "--backend-python", sys.executable]
CHAIN = "g (float[2,8] x) => (float[2,8] y) { a = Tanh(x) b = Softsign(a) c = Neg(b) d = Abs(c) y = Sin(d) }"


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class BackendTest(ProgramTest):
    memory_bytes = 4 << 30

    def setUp(self):
        super().setUp()
        self.outside = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.outside / "tmp").mkdir()
        places = {"TMPDIR": "tmp", "OPEXPAND_CACHE": "cache", "PIDS": "pids"}
        self.enterContext(mock.patch.dict(os.environ, {key: str(self.outside / name) for key, name in places.items()}))
        self.model = self.write("m.onnx", parse(CHAIN))

    def tearDown(self):
        self.assertEqual(list((self.outside / "tmp").iterdir()), [])

    def ops(self, name="out.onnx"):
        return [node.op_type for node in onnx.load(self.folder / name).graph.node]


class Scripted(BackendTest):
    def arguments(self, faults, *more):
        os.environ["FAULTS"] = json.dumps(faults)
        return ["rewrite", self.model, "-o", "out.onnx", *SCRIPTED, *more]

    def rewrite(self, faults, *more):
        return json.loads(self.succeed(*self.arguments(faults, "--json", *more)))["backend"]

    def pids(self):
        path = self.outside / "pids"
        return path.read_text().split() if path.exists() else []

    def test_a_sound_backend_takes_one_question_and_then_the_cache_answers(self):
        first, second = self.rewrite({}), self.rewrite({})
        self.assertEqual((first["outcome"], first["questions"], first["cached_questions"]), ("right", 1, 0))
        self.assertEqual((second["outcome"], second["cached_questions"]), ("right", 1))
        self.assertEqual(self.ops(), ["Tanh", "Softsign", "Neg", "Abs", "Sin"])
        self.assertEqual(self.rewrite({"Erf": "lie"})["cached_questions"], 0)

    def test_the_compiled_file_is_that_of_the_written_model_also_with_a_warm_cache(self):
        os.environ["COMPILES"] = "soundly"
        for folder in ("cold", "warm/inner"):
            self.assertEqual(self.rewrite({"Softsign": "lie"}, "--save-compiled", folder)["compiled"], ["model.ops"])
            self.assertEqual((self.folder / folder / "model.ops").read_text().split(), self.ops())
        self.assertNotIn("Softsign", self.ops())

    def test_each_part_of_a_split_has_its_compiled_file(self):
        os.environ.update(COMPILES="soundly", FAULTS=json.dumps({"Atan": "reject"}))
        self.write("three.onnx", parse("g (float[8] x) => (float[8] y) { a = Relu(x) b = Atan(a) y = Neg(b) }"))
        target = self.write("t.toml", 'format = 1\nops = ["Relu", "Neg"]\n')
        self.succeed(
            "rewrite", "three.onnx", "-o", "parts", "--split", "--target", target, *SCRIPTED, "--save-compiled", "built"
        )
        built = {name: text for name, text in self.files().items() if name.startswith("built")}
        self.assertEqual(built, {"built/0-target/model.ops": b"Relu", "built/2-target/model.ops": b"Neg"})

    def test_nothing_is_written_without_a_compiled_file_that_is_right(self):
        before = self.files()
        self.expect_refusal(self.arguments({}, "--save-compiled", "built"), 2, "builds no file")
        os.environ["COMPILES"] = "lie"
        self.expect_refusal(self.arguments({}, "--save-compiled", "built"), 1, "as backend", "wrong values")
        os.environ["COMPILES"] = "soundly"
        self.expect_refusal(self.arguments({}, "--save-compiled", self.model), 2, "names a folder")
        self.expect_refusal(self.arguments({}, "--save-compiled", ".", "--report", "model.ops"), 2, "would write")
        self.expect_refusal(
            ["rewrite", self.model, "-o", "o.onnx", "--target", "core", "--save-compiled", "b"], 2, "needs --backend"
        )
        self.assertEqual(self.files(), before)

    def test_an_unlisted_op_on_the_cpu_gets_a_note(self):
        self.write(self.model, parse("g (float[8] x) => (float[8] y) { y = Atan(x) }"))
        for listed, notes in (("Relu", 1), ("Atan", 0)):
            target = self.write("t.toml", f'format = 1\nops = ["{listed}"]\n')
            report = self.rewrite({"Atan": "cpu"}, "--target", target)
            self.assertEqual(sum("does not list Atan" in note for note in report["notes"]), notes)

    def test_an_op_that_fails_in_any_way_is_expanded(self):
        for fault, words in {"lie": "wrong", "reject": "no kernel", "crash": "SIGABRT", "flood": "flooded"}.items():
            with self.subTest(fault):
                self.assertIn(words, self.rewrite({"Softsign": fault})["lessons"][0])
                self.assertNotIn("Softsign", self.ops())
                self.succeed("verify", self.model, "out.onnx")

    def test_a_backend_that_gives_no_outputs_is_not_right(self):
        self.expect_refusal(self.arguments({"Sin": "silence"}), 1, "it answers 0 of")

    def test_a_hang_costs_a_question_and_leaves_no_process(self):
        self.model = self.write("m.onnx", parse("g (float[2,8] x) => (float[2,8] y) { y = Softsign(x) }"))
        self.assertIn("no answer", self.rewrite({"Softsign": "hang"}, "--backend-timeout", "3")["lessons"][0])
        self.assertEqual([is_alive(pid) for pid in self.pids()], [False] * 3)

    def test_an_interrupt_or_a_kill_leaves_nothing(self):
        for ending in (signal.SIGINT, signal.SIGKILL):
            before = len(self.pids())
            with subprocess.Popen(
                [OPEXPAND, *self.arguments({"Sin": "hang"})],
                cwd=self.folder,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            ) as process:
                while len(self.pids()) == before and process.poll() is None:
                    time.sleep(0.02)
                os.killpg(process.pid, ending)
                self.assertEqual(process.communicate()[1], b"")
            self.assertEqual([is_alive(pid) for pid in self.pids()[before:]], [False] * 3)
            self.assertEqual(list(self.files()), ["m.onnx"])

    def test_a_replacement_in_a_large_model_must_stand_larger_values(self):
        model = parse("g (float[1,8] x) => (float[1,8] y) { a = MatMul(x, w) b = MatMul(a, v) y = Sigmoid(b) }")
        wide = np.eye(8, 1 << 17, dtype=np.float32)
        model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (wide, wide.T), "wv"))
        self.model = self.write("m.onnx", model)
        os.environ["PRECISION"] = "float16"
        # Only the usual rule for Sigmoid negates its input itself.
        report = self.rewrite({"Sigmoid": "reject", "None>Neg": "wrap"})
        self.assertIn("Sigmoid/bounded-exp", " ".join(report["lessons"]))
        self.assertEqual(report["notes"], [])
        report = self.rewrite({"Sigmoid": "reject", "Exp": "wrap"})
        self.assertIn("On larger values than those of the samples, it is wrong", report["notes"][0])

    def test_an_output_that_shows_little_is_named(self):
        self.model = self.write(
            "m.onnx", parse("g (float[2,8] x) => (float[2,8] y) <float k = {1e-6}> { a = Tanh(x) y = Mul(a, k) }")
        )
        self.assertIn("'y' stayed under 0.01", self.rewrite({})["notes"][0])

    def test_a_fault_of_two_neighbours_is_found_and_mended(self):
        self.assertIn("beside its neighbours", " ".join(self.rewrite({"Neg>Abs": "lie"})["lessons"]))
        self.assertNotIn("Neg Abs", " ".join(self.ops()))
        self.succeed("verify", self.model, "out.onnx")

    def test_a_node_leaves_the_cpu_only_if_its_expansion_does_better(self):
        report = self.rewrite({"Softsign": "cpu", "Sin": "cpu"})
        self.assertEqual([node["op"] for node in report["on_cpu"]], ["Sin"])
        self.assertIn("1 node on the CPU: 1 Softsign", self.succeed(*self.arguments({"Softsign": "cpu", "Div": "lie"})))
        self.assertEqual(self.ops(), ["Tanh", "Softsign", "Neg", "Abs", "Sin"])

    def test_the_backend_outranks_the_target_but_not_the_user(self):
        target = self.write("t.toml", 'extends = "onnx"\nremove = ["Sin"]')
        self.rewrite({}, "--target", target)
        self.assertIn("Sin", self.ops())
        self.expect_refusal(self.arguments({}, "--expand", "Sin"), 1, "can't be lowered")

    def test_a_learnt_target_gives_the_same_bytes(self):
        os.environ["NEWEST_OPSET"] = "12"
        base = self.write("bases/t.toml", 'extends = "onnx"\nremove = ["Sin"]')
        (self.folder / "learnt").mkdir()
        self.rewrite({"Softsign": "crash", "Neg>Abs": "lie"}, "--target", base, "--learn", "learnt/t.toml")
        self.succeed("rewrite", self.model, "-o", "again.onnx", "--target", "learnt/t.toml")
        self.assertEqual(self.files()["again.onnx"], self.files()["out.onnx"])
        self.assertEqual(onnx.load(self.folder / "out.onnx").opset_import[0].version, 12)

    def test_what_cannot_be_mended_is_shown_alone_and_nothing_is_written(self):
        arguments = self.arguments({"Sin": "lie"}, "--learn", "t.toml")
        self.expect_refusal(arguments, 1, "not those of the original", "smallest part", "was not written")
        self.assertEqual(list(self.files()), ["m.onnx"])
        self.expect_refusal([*arguments, "--save-failure", "bug"], 1, "saved in bug")
        self.assertEqual(self.ops("bug/model.onnx"), ["Sin"])
        data = self.folder / "bug/test_data_set_0"
        x, y = (onnx.numpy_helper.to_array(onnx.load_tensor(data / f"{kind}_0.pb")) for kind in ("input", "output"))
        np.testing.assert_allclose(y, np.sin(x), rtol=1e-5)
        self.expect_refusal([*arguments, "--partial"], 1, "Wrote out.onnx")
        self.assertIn("Sin", self.ops())

    def test_a_failure_within_an_expansion_is_shown_alone(self):
        self.model = self.write("m.onnx", parse("g (float[8] x) => (float[8] y) { y = Mish(x) }"))
        self.expect_refusal(self.arguments({"Tanh": "reject"}, "--opset", "13", "--save-failure", "bug"), 1, "Tanh")
        self.assertEqual(self.ops("bug/model.onnx"), ["Tanh"])

    def test_a_given_sample_is_asked_about_too(self):
        self.model = self.write("m.onnx", parse("g (float[2] x) => (float[2] y) { y = Atan(x) }"))
        usual = self.rewrite({})["samples"]
        self.assertEqual(self.rewrite({}, "-i", "x=" + self.write("x.npy", np.float32([7, 9])))["samples"], usual + 1)

    def test_an_overflow_of_16_bits_is_told_but_is_no_failure(self):
        os.environ["PRECISION"] = "float16"
        self.model = self.write("m.onnx", parse("g (float[9] a, float[9] b) => (float[9] y) { y = Add(a, b) }"))
        self.assertIn("On inputs as large as 255, it is wrong", self.succeed(*self.arguments({"Add": "overflow"})))

    def test_a_compiler_is_not_said_to_be_right(self):
        os.environ["PRECISION"] = "none"
        self.assertIn("no values were compared", self.succeed(*self.arguments({"Softsign": "reject"})))
        self.assertNotIn("Softsign", self.ops())

    def test_with_no_reference_there_is_no_verdict(self):
        self.model = self.write("m.onnx", parse("g (float[2] x) => (float[2] y) { y = local.Unknown(x) }"))
        self.expect_refusal(self.arguments({}), 1, "nothing says what the backend must compute")

    def test_check_asks_too_and_writes_only_what_it_learnt(self):
        os.environ["FAULTS"] = '{"Softsign": "reject"}'
        report = json.loads(self.succeed("check", self.model, *SCRIPTED, "--json", "--learn", "t.toml"))
        self.assertEqual((report["backend"]["outcome"], report["findings"][0]["op"]), ("right", "Softsign"))
        self.assertEqual(sorted(self.files()), ["m.onnx", "t.toml"])
        os.environ["FAULTS"] = '{"Sin": "reject"}'
        self.expect_refusal(["check", self.model, *SCRIPTED], 1, "no kernel for Sin")

    def test_names_stay_text(self):
        model = parse("g (float[n,8] x) => (float[n,8] y) { y = Softsign(x) }")
        model.graph.input[0].name = model.graph.node[0].input[0] = "../x\"'; $(touch a)\né"
        model.graph.output[0].name = model.graph.node[0].output[0] = '"""\\ [[form]]'
        self.model = self.write("m.onnx", model)
        self.write("numpy.py", "raise SystemExit('the current folder was imported from')")
        self.rewrite({"Softsign": "lie"}, "--learn", "t.toml")
        self.succeed("rewrite", self.model, "-o", "again.onnx", "--target", "t.toml")
        self.assertEqual(self.files()["again.onnx"], self.files()["out.onnx"])

    def test_bad_usage_and_broken_adapters(self):
        def expect(backend, *words, more=(), python=sys.executable):
            arguments = ["rewrite", self.model, "-o", "out.onnx", "--backend", backend, "--backend-python", python]
            self.expect_refusal([*arguments, *more], 2, *words)

        expect("rknn", "-m pip install rknn-toolkit2")
        expect("qnm", "unknown backend 'qnm'", "qnn")
        expect("absent.py", "there is no adapter")
        expect("qnn", "can't start no-python", python="no-python")
        expect(self.write("empty.py", ""), "defines no function ask")
        expect(self.write("syntax.py", "def ask(:"), "line 1")
        expect(self.write("abort.py", "import os; os.abort()"), "SIGABRT")
        expect("onnxruntime", ".toml", more=["--learn", self.model])
        target = self.write("t.toml", 'extends = "onnx"')
        expect("onnxruntime", "won't be replaced", more=["--target", target, "--learn", target])
        self.expect_refusal(["check", self.model], 2, "--target is required")
        self.expect_refusal(["check", self.model, "--target", "core", "--learn", "t.toml"], 2, "need --backend")

    def test_the_manuals_adapter_works(self):
        page = (HERE.parents[1] / "docs/backends.md").read_text()
        adapter = self.write("mine.py", re.search(r"```python\n(.*?)```", page, re.S)[1])
        for backend in (adapter, "onnxruntime"):
            summary = self.succeed("check", self.model, "--backend", backend, "--backend-python", sys.executable)
            self.assertIn("gives the values of the original", summary)


@unittest.skipUnless("OPENCV_PYTHON" in os.environ, "./dev test installs OpenCV, and names its interpreter")
class OpenCv(BackendTest):
    RUN = """
import sys, cv2, numpy
net = cv2.dnn.readNetFromONNX(sys.argv[1])
net.setInput(cv2.Mat(numpy.load("x.npy"), wrap_channels=False))
numpy.save("y.npy", net.forward())
"""

    def run_on_opencv(self, model):
        done = subprocess.run(
            [os.environ["OPENCV_PYTHON"], "-c", self.RUN, model], cwd=self.folder, capture_output=True
        )
        return np.load(self.folder / "y.npy") if done.returncode == 0 else None

    def test_what_it_rejects_or_gets_wrong_is_mended_from_any_target(self):
        x = np.random.default_rng(1).standard_normal((2, 3, 4, 6), np.float32)
        self.write("x.npy", x)
        for body in ("y = Hardmax(x)", "y = MaxPool<kernel_shape = [2, 2], dilations = [2, 2]>(x)"):
            with self.subTest(body):
                model = onnx.shape_inference.infer_shapes(parse(f"g (float[2,3,4,6] x) => (y) {{ {body} }}"))
                self.write("m.onnx", model)
                expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]
                self.assertFalse(np.array_equal(self.run_on_opencv("m.onnx"), expected))
                for target in ([], ["--target", "onnx", "--opset", "13"]):
                    python = ["--backend-python", os.environ["OPENCV_PYTHON"]]
                    self.succeed("rewrite", "m.onnx", "-o", "out.onnx", "--backend", "opencv", *python, *target)
                    np.testing.assert_allclose(self.run_on_opencv("out.onnx"), expected, atol=1e-6)


if __name__ == "__main__":
    unittest.main()
