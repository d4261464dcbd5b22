"""rewrite, check, verify and compile."""

import json
import os
import pydoc
import signal
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx
from support import ROOT, Test, normal, on_ort, ops_of, parse

import opexpand

GELU = parse("g (float[batch,8] x) => (float[batch,8] y) { a = Gelu(x)  y = Softmax(a) }")
ENDLESS = parse("""g (float[64] x, int64 steps) => (float[64] y) {
  y = Loop(steps, "", x) <body = b (int64 i, bool c, float[64] a) => (bool d, float[64] n) { d = Identity(c)
  n = Sin(a) }> }""")


class Rewrite(Test):
    def test_a_message_and_a_path_give_the_command_lines_model(self):
        onnx.save(GELU, self.folder / "m.onnx")
        done = self.command("rewrite", "m.onnx", "-o", "out.onnx", "--target", "core", "--dim", "batch=2", "--verify")
        self.assertEqual(done.returncode, 0, done.stderr)
        for source in (GELU, self.folder / "m.onnx"):
            model = opexpand.rewrite(source, target="core", dims={"batch": 2}, verify=True)
            self.assertEqual(model, onnx.load(self.folder / "out.onnx"))
        self.assertNotIn("Gelu", ops_of(model))
        np.testing.assert_allclose(on_ort(model, {"x": normal(2, 8)}), on_ort(GELU, {"x": normal(2, 8)}), atol=1e-6)

    def test_every_flag_is_a_keyword(self):
        calls = {"rewrite": (opexpand.rewrite, 1), "check": (opexpand.check, 1), "verify": (opexpand.verify, 2)}
        for name, (function, models) in calls.items():
            words = self.command(name, "--help").stdout.replace(",", " ").split()
            flags = {word[2:].replace("-", "_") for word in words if word.startswith("--") and word[-1].isalpha()}
            self.assertGreater(len(flags), 8)
            target = {"target": "core"} if models == 1 else {}
            function(*[GELU] * models, **target, **dict.fromkeys(flags - {"help", "json", "target"}))
        with self.assertRaisesRegex(TypeError, "did you mean 'simplify'"):
            opexpand.rewrite(GELU, "core", simplfy=True)

    def test_a_model_is_joined_batched_and_takes_frames(self):
        first = parse("g (float[1,3,2,2] x) => (float[1,3,2,2] y) { m = ReduceMean(x)  y = Sub(x, m) }")
        second = parse("g (float[1,3,2,2] a) => (float[1,3,2,2] b) { b = Relu(a) }")
        mean = np.array([0.5, 0.4, 0.3]) * 255
        options = {"connect": {"y": "a"}, "batch": 2, "pixels": "x", "mean": mean, "std": 64, "bgr": True}
        result = opexpand.rewrite(first, "onnx", then=second, verify=True, **options)
        frames = np.random.default_rng(0).integers(0, 256, (2, 2, 2, 3), np.uint8)
        x = ((frames[..., ::-1] - mean) / 64).transpose(0, 3, 1, 2)
        expected = np.maximum(x - x.mean((1, 2, 3), keepdims=True), 0)
        np.testing.assert_allclose(on_ort(result, {"x": frames})[0], expected, atol=1e-6)
        onnx.save(second, self.folder / "second.onnx")
        self.assertTrue(opexpand.check(first, "qnn", then=self.folder / "second.onnx", **options))

    def test_nms_can_be_padded(self):
        model = parse(
            "g (float[1,5,4] b, float[1,2,5] s, int64 k) => (int64[n,3] y) { y = NonMaxSuppression(b, s, k) }"
        )
        padded = opexpand.rewrite(model, "qnn", pad_nms=3, const={"k": 9}, verify=True)
        self.assertEqual([output.name for output in padded.graph.output], ["y", "y_count"])
        with self.assertRaisesRegex(TypeError, "needs a backend"):
            opexpand.rewrite(GELU, "core", save_compiled=self.folder)

    def test_the_interface_can_be_changed(self):
        model = parse(
            "g (float[n,4] x, float k, int64[1] at) => (float[n,1] y) { a = Mul(x, k)  "
            "b = Gather<axis = 1>(a, at)  y = Neg(b) }"
        )
        result = opexpand.rewrite(
            model,
            "onnx",
            shapes={"x": (2, 4)},
            const={"k": 3, "at": np.array([2])},
            to="b",
            convert={np.float32: "float16"},
            opset=13,
        )
        x = normal(2, 4).astype(np.float16)
        self.assertEqual(result.opset_import[0].version, 13)
        np.testing.assert_allclose(on_ort(result, {"x": x})[0], 3 * x[:, 2:3], rtol=2e-3)

    def test_external_data_stays_in_files(self):
        model = parse("g (float[4096] x) => (float[4096] y) { a = Add(x, w)  y = Softsign(a) }")
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(4096), "w"))
        onnx.save(model, self.folder / "m.onnx", save_as_external_data=True)
        result = opexpand.rewrite(self.folder / "m.onnx", "core", output=self.folder / "out.onnx")
        self.assertEqual(result.graph.initializer[0].data_location, onnx.TensorProto.EXTERNAL)
        self.assertTrue(opexpand.verify(self.folder / "m.onnx", self.folder / "out.onnx"))

    def test_a_split_is_a_folder_that_compiles(self):
        model = parse(
            "g (float[8] x) => (float[n] y) <int64[1] flat = {-1}> { t = Relu(x)  a = NonZero(t)  "
            "b = Reshape(a, flat)  y = Gather(t, b) }"
        )
        self.assertIn("Relu", ops_of(opexpand.rewrite(model, "qnn", split=True, output=self.folder / "parts")))
        np.testing.assert_array_equal(
            opexpand.compile(self.folder / "parts").run({"x": normal(8)})[0], normal(8)[normal(8) > 0]
        )

    def test_a_backend_runs_on_this_interpreter(self):
        with mock.patch.dict(os.environ, OPEXPAND_CACHE=""):
            opexpand.rewrite(GELU, backend="openvino", dims={"batch": 1}, report=self.folder / "report.json")
            self.assertEqual(json.loads((self.folder / "report.json").read_text())["backend"]["outcome"], "right")
            with (
                mock.patch.dict(os.environ, FAULTS='{"Sin": "reject", "Cos": "reject"}'),
                self.assertRaisesRegex(opexpand.BackendError, "no kernel"),
            ):
                opexpand.rewrite(
                    parse("g (float[2] x) => (float[2] y) { y = Sin(x) }"),
                    backend=ROOT / "tests/cli/scripted_adapter.py",
                )

    def test_faults_have_their_classes(self):
        unknown = parse("g (float[2] x) => (float[2] y) { y = com.example.Unknown(x) }")
        with self.assertRaisesRegex(opexpand.UnsupportedError, "com.example.Unknown"):
            opexpand.rewrite(unknown, "core", verify=True)
        for call in (
            lambda: opexpand.rewrite(GELU, "nope"),
            lambda: opexpand.check("missing.onnx", "core"),
            lambda: opexpand.rewrite(GELU),
            lambda: opexpand.rewrite(GELU, "core", dims={"batch": -1}),
        ):
            self.assertRaises(opexpand.InvalidError, call)
        self.assertRaises(TypeError, opexpand.rewrite, 3, "core")
        self.assertRaises(TypeError, opexpand.rewrite, GELU, "core", opset="13")
        with self.assertRaises(opexpand.VerificationError) as caught:
            opexpand.rewrite(unknown, "core", keep="com.example.Unknown", verify=True)
        self.assertEqual(caught.exception.verdict.outcome, "not verified")


class Compare(Test):
    def test_it_gives_the_figures_and_a_chart(self):
        exact, off = (
            parse(f"g (float[4] x) => (float[4] y) <float k = {{{k}}}> {{ [scale] y = Mul(x, k) }}") for k in (1, 1.1)
        )
        report = opexpand.compare(exact, off, inputs=[{"x": normal(4)}], min_snr=19, output=self.folder / "c.svg")
        self.assertTrue(report)
        self.assertAlmostEqual(report.outputs[0]["snr_db"], 20, 3)
        self.assertEqual(report.layers[0]["name"], "scale")
        self.assertIn((self.folder / "c.svg").read_text(), report._repr_html_())
        self.assertFalse(opexpand.compare(exact, off, min_snr=21))


class Reports(Test):
    def test_check_prints_as_the_command_does(self):
        onnx.save(GELU, self.folder / "m.onnx")
        report = opexpand.check(self.folder / "m.onnx", target="core")
        self.assertEqual(f"{report}\n", self.command("check", self.folder / "m.onnx", "--target", "core").stdout)
        self.assertEqual(
            (bool(report), report.blocked_nodes, sorted(each.op for each in report.findings)),
            (True, 0, ["Gelu", "Softmax"]),
        )

    def test_names_stay_text_in_a_notebook(self):
        model = parse("g (float[2] x) => (float[2] y) { y = com.example.Unknown(x) }")
        model.graph.node[0].name = "<script>"
        report = opexpand.check(model, "core")
        self.assertEqual((bool(report), report.blocked_nodes), (False, 1))
        self.assertTrue("<table>" in report._repr_html_() and "&lt;script&gt;" in report._repr_html_())
        self.assertNotIn("<script>", report._repr_html_())

    def test_a_verdict_is_true_only_if_the_models_agree(self):
        other = parse("g (float[batch,8] x) => (float[batch,8] y) { a = Relu(x)  y = Softmax(a) }")
        self.assertTrue(opexpand.verify(GELU, opexpand.rewrite(GELU, "core"), inputs={"x": normal(3, 8)}))
        verdict = opexpand.verify(GELU, other)
        self.assertEqual((bool(verdict), verdict.outcome), (False, "failed"))
        self.assertIn('<td style="text-align:left">failed', verdict._repr_html_())

    def test_help_has_the_keywords_meaning(self):
        self.assertIn("compute_in_float32", pydoc.render_doc(opexpand.Toolkit))


class Running(Test):
    def test_any_array_is_taken(self):
        executor = opexpand.compile(GELU, threads=1)
        x = normal(6, 8)
        unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(6, 8)
        for given in (x, x[::2], np.asfortranarray(x), x.astype(">f4"), unaligned):
            np.testing.assert_allclose(
                executor.run({"x": given}), on_ort(GELU, {"x": np.array(given, np.float32)}), atol=1e-6
            )
        self.assertEqual(executor.run({"x": x[:0]})[0].shape, (0, 8))
        for bad in ({}, {"x": x.T}, {"x": x.astype(np.int8)}, {"x": "text"}, {"x": None}, {"x": x, "z": x}):
            self.assertRaises(opexpand.InvalidError, executor.run, bad)

    def test_a_contiguous_input_is_not_copied_or_kept(self):
        executor = opexpand.compile(parse("g (float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"))
        x = np.ones(1 << 22, np.float32)
        executor.run({"x": x})
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        self.assertEqual(executor.run({"x": x})[0], x.size)
        self.assertLess(tracemalloc.get_traced_memory()[1], x.nbytes // 8)
        alive = weakref.ref(x)
        del x
        self.assertIsNone(alive())

    def test_outputs_are_the_callers_own(self):
        executor = opexpand.compile(
            parse("g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {1, 2}> { y = Identity(x) }")
        )
        x = normal(2)
        for output in executor.run({"x": x}):
            output[:] = 7
        np.testing.assert_array_equal(executor.run({"x": x}), [normal(2), [1, 2]])

    def test_threads_share_an_executor(self):
        executor = opexpand.compile(GELU)
        samples = [{"x": normal(batch, 8)} for batch in range(1, 40)]
        with ThreadPoolExecutor(4) as pool:
            for sample, outputs in zip(samples, pool.map(executor.run, samples), strict=True):
                np.testing.assert_allclose(outputs, on_ort(GELU, sample), atol=1e-6)

    def test_another_thread_runs_meanwhile_and_ctrl_c_stops_it(self):
        executor = opexpand.compile(ENDLESS)
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        # It needs the lock to send the signal, and the run has no other end.
        threading.Thread(target=lambda: (time.sleep(0.3), os.kill(os.getpid(), signal.SIGINT))).start()
        with self.assertRaises(KeyboardInterrupt):
            executor.run({"x": normal(64), "steps": np.int64(2**62)})
        np.testing.assert_allclose(
            executor.run({"x": normal(64), "steps": np.int64(1)})[0], np.sin(normal(64)), atol=1e-6
        )
