"""The program leaves its inputs alone, and behaves the same whatever started it."""

import fcntl
import os
import signal
import subprocess
import time
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
from program import OPEXPAND, PATIENCE_SECONDS, ProgramTest, parse, weighted_model

SOFTSIGN = "g (float[n,3] x) => (float[n,3] y) { y = Softsign(x) }"
RULES = '<domain: "local", opset_import: ["" : 20]> Twice (x) => (y) { y = Add(x, x) }'


def wait_for(find):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := find()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found


def read_if_alive(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


class Inputs(ProgramTest):
    def test_no_output_replaces_one(self):
        self.write("m.onnx", parse(SOFTSIGN))
        self.write("t.toml", "extends = 'core'\n")
        self.write("r.onnxtxt", RULES)
        self.write("x.npy", np.ones((1, 3), "f"))
        (self.folder / "link.json").symlink_to("t.toml")
        before = self.files()
        rewrite = ["rewrite", "m.onnx", "--target", "t.toml", "--rules", "r.onnxtxt", "--verify", "-i", "x=x.npy"]
        for name in ("t.toml", "./r.onnxtxt", "x.npy", "link.json"):
            with self.subTest(name):
                self.expect_refusal([*rewrite, "-o", "out.onnx", "--report", name], 2, name)
                self.expect_refusal([*rewrite, "-o", name], 2, name)
                self.assertEqual(self.files(), before)
        self.succeed(*rewrite, "-o", "m.onnx")

    def test_an_empty_target_file_is_an_error(self):
        for text in ("", "# To do.\n"):
            command = [
                "rewrite",
                self.write("m.onnx", parse(SOFTSIGN)),
                "-o",
                "out.onnx",
                "--target",
                self.write("t.toml", text),
            ]
            self.expect_refusal(command, 2, "t.toml", "empty")


class Environment(ProgramTest):
    memory_bytes = 4 << 30

    def start(self, *arguments, **variables):
        process = subprocess.Popen(
            [OPEXPAND, *arguments],
            cwd=self.folder,
            env=os.environ | variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def test_a_launchers_variables_do_not_start_mpi(self):
        with mock.patch.dict(os.environ, {"PMI_RANK": "1", "PMI_SIZE": "2", "PMI_FD": "99"}):
            [y] = self.results(
                self.write("m.onnx", parse(SOFTSIGN)), "-i", "x=" + self.write("x.npy", np.ones((1, 3), "f"))
            )
        self.assertEqual(y.tolist(), [[0.5] * 3])

    def test_weights_that_are_cut_short_during_a_rewrite_get_a_message(self):
        self.write("w.bin", bytes(4000))
        model = self.write("m.onnx", weighted_model(1000, "w.bin"))
        # With a full pipe, it waits at the first line of its trace.
        reading, writing = os.pipe()
        os.write(writing, b" " * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
        command = [OPEXPAND, "rewrite", model, "-o", "out.onnxtxt", "--target", "core", "-v"]
        with subprocess.Popen(command, cwd=self.folder, stderr=writing) as process, open(reading) as trace:
            os.close(writing)
            wait_for(lambda: "w.bin" in read_if_alive(process.pid, "maps") or process.poll())
            os.truncate(self.folder / "w.bin", 0)
            self.assertIn("cut short", trace.read())
        self.assertEqual(process.returncode, 2)

    def test_the_runtimes_process_ends_with_its_parent(self):
        endless = """g (float x) => (float y) <int64 steps = {1000000000000}, bool go = {1}> {
            y = Loop(steps, go, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
                d = Identity(c)  w = Neg(v) }> }"""
        process = self.start("verify", self.write("m.onnx", parse(endless)), "m.onnx")
        [worker] = wait_for(lambda: read_if_alive(process.pid, f"task/{process.pid}/children").split())
        self.assertTrue(wait_for(lambda: "onnxruntime" in read_if_alive(worker, "maps")))
        self.assertNotIn("onnxruntime", read_if_alive(process.pid, "maps"))
        process.send_signal(signal.SIGKILL)
        self.assertTrue(wait_for(lambda: not read_if_alive(worker, "maps")))

    def test_another_runtime_can_be_named(self):
        verify = ["verify", self.write("m.onnx", parse(SOFTSIGN)), "m.onnx", "--ort"]
        [library] = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
        self.assertIn(f"ONNX Runtime {onnxruntime.__version__}", self.succeed(*verify, str(library)))
        self.expect_refusal([*verify, self.write("other.so", "no library")], 2, "other.so")


if __name__ == "__main__":
    unittest.main()
