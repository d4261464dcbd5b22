"""Output appears whole or not at all, and never at the cost of an input."""

import os
import resource
import signal
import subprocess
import time
import unittest

import numpy as np
import onnx
from program import OPEXPAND, PATIENCE_SECONDS, ProgramTest, make_external, parse, weighted_model

WEIGHTS = np.arange(1000, dtype=np.float32)


def rewrite(model: str, output: str, *options: str) -> list[str]:
    return ["rewrite", model, "-o", output, "--target", "core", *options]


class WholeOutput(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        model = weighted_model(1000, "m.onnx.data", offset=8)
        model.doc_string = "d" * 8000
        self.write("m.onnx", model)
        self.write("m.onnx.data", bytes(8) + WEIGHTS.tobytes())
        self.write("x.npy", np.array(0, np.float32))

    def expect_working(self, model: str) -> None:
        np.testing.assert_allclose(self.results(model, "-i", "x=x.npy")[0], WEIGHTS / (1 + WEIGHTS), rtol=1e-6)

    def interrupted(self, command: list[str], size: int, killed: bool) -> None:
        """A write past the limit on a file's size fails as on a full disk, or kills the process with no clean-up."""

        def limit_files() -> None:
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

        result = self.opexpand(*command, set_up=limit_files)
        self.assertEqual(result.returncode, -signal.SIGXFSZ if killed else 1, result.stderr)
        if not killed:
            self.assertIn("can't write", result.stderr)

    def test_a_write_that_stops_leaves_all_as_it_was(self) -> None:
        self.write("old.onnx", "old")
        self.write("old.json", "old")
        before = self.files()
        for command, size in [
            (rewrite("m.onnx", "new.onnx", "--report", "old.json"), 2000),  # In the data.
            (rewrite("m.onnx", "old.onnx", "--report", "new.json"), 6000),  # In the model, after the data.
            (rewrite("m.onnx", "m.onnx"), 2000),
            (rewrite("m.onnx", "m.onnx"), 6000),
            (rewrite("m.onnx", "m.onnx", "--report", "old.json"), 10),
            (rewrite("m.onnx", "new.onnxtxt"), 2000),
            (["run", "m.onnx", "--outputs", "."], 2000),
            (["show", "m.onnx", "-o", "new.dot"], 100),
        ]:
            for killed in (False, True):
                with self.subTest(command, killed=killed):
                    self.interrupted(command, size, killed)
                    self.assertEqual(sorted(self.files()), sorted(before))
                    self.assertEqual(self.files(), before)

    def test_files_that_belong_together_change_together(self) -> None:
        graph = "g (float[2] x) => (float[2] y, float[?] z) <int64[1] r = {{{}}}> {{ y = Neg(x) z = Tile(x, r) }}"
        self.succeed("run", self.write("two.onnx", parse(graph.format(2))), "--outputs", "results")
        self.write("two.onnx", parse(graph.format(5000).replace("Neg", "Exp")))
        self.succeed(*rewrite("two.onnx", "parts", "--split"))
        before = self.files()
        for command in (["run", "two.onnx", "--outputs", "results"], rewrite("m.onnx", "parts", "--split")):
            for killed in (False, True):
                with self.subTest(command, killed=killed):
                    self.interrupted(command, 6000, killed)
                    self.assertEqual(self.files(), before)

    def test_a_step_that_fails_undoes_those_before_it(self) -> None:
        self.succeed(*rewrite("m.onnx", "parts", "--split"))
        manifest = (self.folder / "parts/parts.json").read_text()
        self.write("parts/parts.json", manifest.replace("0-target", "0-cpu").replace('"target",', '"cpu",'))
        (self.folder / "parts/0-cpu.onnx").mkdir()
        self.write("parts/0-target.onnx", "old")
        self.write("m.onnx.data", bytes(8) + (2 * WEIGHTS).tobytes())
        before = self.files()
        self.expect_refusal(rewrite("m.onnx", "parts", "--split"), 2, "0-cpu.onnx")
        self.assertEqual(self.files(), before)

    def test_a_run_leaves_no_outputs_of_an_earlier_one(self) -> None:
        count = 300
        outputs = ", ".join(f"float y{i}" for i in range(count))
        many = parse(f"g (float x) => ({outputs}) {{ {' '.join(f'y{i} = Neg(x)' for i in range(count))} }}")
        command = ["run", self.write("many.onnx", many), "--outputs", "results"]
        done = self.opexpand(*command, set_up=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
        self.assertEqual((done.returncode, len(os.listdir(self.folder / "results"))), (0, count), done.stderr)
        self.succeed("run", "m.onnx", "--outputs", "results")
        self.assertEqual(os.listdir(self.folder / "results"), ["output_0.pb"])

    def test_a_summary_that_cannot_be_printed_leaves_all_as_it_was(self) -> None:
        self.write("old.onnx", "old")
        self.write("output_0.pb", "old")
        before = self.files()
        for command in (rewrite("m.onnx", "old.onnx"), ["run", "m.onnx", "--outputs", "."]):
            done = self.opexpand(*command, set_up=lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1))
            self.assertEqual((done.returncode, self.files()), (1, before))

    def test_a_data_file_that_nothing_uses_is_named(self) -> None:
        self.assertNotIn(".data", self.opexpand(*rewrite("m.onnx", "out.onnx")).stderr)
        self.write("m.onnx.data", bytes(8) + (2 * WEIGHTS).tobytes())
        warning = self.opexpand(*rewrite("m.onnx", "out.onnx")).stderr
        self.assertIn("does not use out.onnx.data;", warning)
        self.write("small.onnx", parse("g (float x) => (float y) { y = Neg(x) }"))
        self.assertIn("out.onnx.1.data, out.onnx.data", self.opexpand(*rewrite("small.onnx", "out.onnx")).stderr)

    def test_weights_that_all_change_stay_external(self) -> None:
        self.succeed(*rewrite("m.onnx", "out.onnx", "--convert", "float32=float64"))
        self.assertEqual((self.folder / "out.onnx.data").read_bytes(), WEIGHTS.astype(np.float64).tobytes())

    def test_weights_that_change_twice_are_not_held_in_memory(self) -> None:
        count, size = 32, 1024
        step = "u{0} = Transpose(w{0}) m{0} = MatMul(x{0}, u{0}) "
        step += "s{0} = Mul(m{0}, k) t{0} = Mul(s{0}, k) x{1} = Relu(t{0}) "
        layers = "".join(step.format(i, i + 1) for i in range(count))
        model = parse(f"g (float[1,{size}] x0) => (float[1,{size}] x{count}) <float k = {{2}}> {{ {layers} }}")
        weights = np.arange(count * size * size, dtype=np.float32).reshape(count, size, size)
        for i in range(count):
            tensor = model.graph.initializer.add(name=f"w{i}", data_type=onnx.TensorProto.FLOAT, dims=(size, size))
            make_external(tensor, "w.bin", i * weights[0].nbytes)
        self.write("w.bin", weights.tobytes())
        self.memory_bytes = weights.nbytes * 3 // 2
        self.succeed("rewrite", self.write("m.onnx", model), "-o", "out.onnx", "--target", "onnx", "--simplify")
        written = onnx.load(self.folder / "out.onnx").graph.initializer
        np.testing.assert_array_equal([onnx.numpy_helper.to_array(each) for each in written], 4 * weights.mT)

    def test_a_signal_leaves_no_temporary_files(self) -> None:
        body = "b (int64 i, bool c, float v) => (bool d, float w) { d = Identity(c) w = Softsign(v) }"
        endless = f"g (float x) => (float y) <bool yes = {{1}}> {{ y = Loop(, yes, x) <body = {body}> }}"
        command = [OPEXPAND, *rewrite(self.write("endless.onnx", parse(endless)), "out.onnx", "--verify")]
        temporary = self.folder / "temporary"
        temporary.mkdir()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            with subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(temporary)},
                preexec_fn=lambda number=number: signal.signal(number, signal.SIG_DFL),
            ) as process:
                while process.poll() is None and not any(temporary.rglob("*.onnx")):
                    time.sleep(0.01)
                process.send_signal(number)
                self.assertEqual(process.wait(PATIENCE_SECONDS), -number)
            self.assertEqual(os.listdir(temporary), [])

    def test_the_output_may_be_the_input(self) -> None:
        self.write("backup.onnx", (self.folder / "m.onnx").read_bytes())
        for _ in range(2):
            self.succeed(*rewrite("m.onnx", "./m.onnx", "--verify"))
            self.expect_working("m.onnx")
        self.assertNotIn("Softsign", [node.op_type for node in onnx.load(self.folder / "m.onnx").graph.node])
        self.expect_working("backup.onnx")

    def test_no_other_output_replaces_an_input(self) -> None:
        (self.folder / "link").symlink_to("m.onnx.data")
        self.write("odd.onnx", weighted_model(1000, "m.onnx.data", offset=1))
        before = self.files()
        for command, cause in [
            (rewrite("m.onnx", "m.onnx.data"), "weights"),
            (rewrite("odd.onnx", "m.onnx.data"), "weights"),
            (rewrite("m.onnx", "link"), "weights"),
            (rewrite("m.onnx", "out.onnx", "--report", "m.onnx.data"), "weights"),
            (rewrite("m.onnx", "out.onnx", "--report", "./m.onnx"), "--report"),
            (rewrite("m.onnx", "out.onnx", "--report", "./out.onnx"), "--report"),
            (rewrite("m.onnx", "out.onnx", "--report", "out.onnx.data"), "--report"),
            (rewrite("m.onnx", "nowhere/out.onnx", "--report", "r.json"), "nowhere/out.onnx"),
            (rewrite("m.onnx", "."), "can't write ."),
        ]:
            with self.subTest(command):
                self.expect_refusal(command, 2, cause)
                self.assertEqual(self.files(), before)

    def test_a_link_is_written_through(self) -> None:
        self.write("real/small.onnx", parse("g (float x) => (float y) { y = Softsign(x) }"))
        (self.folder / "small.onnx").symlink_to("real/small.onnx")
        self.succeed(*rewrite("small.onnx", "small.onnx"))
        self.assertEqual(len(onnx.load(self.folder / "real/small.onnx").graph.node), 3)

    def test_a_link_is_replaced_where_its_target_would_lack_the_data(self) -> None:
        (self.folder / "snapshot").mkdir()
        for name in ("m.onnx", "m.onnx.data"):
            (self.folder / "snapshot" / name).symlink_to(f"../{name}")
        blob = (self.folder / "m.onnx").read_bytes()
        self.succeed(*rewrite("snapshot/m.onnx", "snapshot/m.onnx"))
        self.assertEqual((self.folder / "m.onnx").read_bytes(), blob)
        self.assertNotIn("Softsign", [node.op_type for node in onnx.load(self.folder / "snapshot/m.onnx").graph.node])
        self.expect_working("snapshot/m.onnx")


if __name__ == "__main__":
    unittest.main()
