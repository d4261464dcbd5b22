"""Runs in a process that ends, forks, gets Ctrl-C, or exports its model anew."""

import unittest

import numpy as np
import onnx
from support import Test, normal, on_ort, parse

import opexpand

HEAD = "import os, signal, threading, time, numpy as np, opexpand\n"
ATTENTION = """g (float[b,s,64] x) => (float[b,s,64] y) {
  k = Transpose<perm = [0,2,1]>(x)  a = MatMul(x, k)  p = Softmax(a)  y = MatMul(p, x) }"""
IDLE = """g (float[b,s,64] x) => (float[b,s,64] y) <bool yes = {1}> { y = Loop("", yes, x) <body =
  step (int64 i, bool c, float[b,s,64] v) => (bool d, float[b,s,64] w) { d = Identity(c)  w = Identity(v) }> }"""
# Attention over so many tokens is one kernel, which would take many minutes.
LONG = "{'x': np.ones((1, 1_000_000, 64), np.float32)}"


def with_weights(graph, **weights):
    model = parse(graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


class Processes(Test):
    def on_model(self, graph, *lines):
        onnx.save(parse(graph), self.folder / "m.onnx")
        return self.python(HEAD + "\n".join(lines))

    def test_ctrl_c_ends_a_long_kernel_and_an_idle_loop(self):
        for graph, threads in [(ATTENTION, 1), (ATTENTION, 2), (IDLE, 1)]:
            printed = self.on_model(
                graph,
                f"executor, inputs = opexpand.compile('m.onnx', threads={threads}), {LONG}",
                "signal.signal(signal.SIGINT, signal.default_int_handler)",
                "signal.setitimer(signal.ITIMER_PROF, 60)",  # Only so that a hang fails the test.
                "threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()",
                "try: executor.run(inputs)",
                "except KeyboardInterrupt: print('ended')",
            )
            self.assertEqual(printed, "ended\n")

    def test_a_daemon_thread_may_be_in_a_run_at_exit(self):
        for graph, inputs in [(ATTENTION, LONG.replace("1_000_000", "99")), (ATTENTION, LONG), (IDLE, LONG)]:
            self.on_model(
                graph,
                f"executor, inputs = opexpand.compile('m.onnx'), {inputs}",
                "def serve():",
                "    while True: executor.run(inputs)",
                "threading.Thread(target=serve, daemon=True).start()",
                "time.sleep(0.3)",
            )

    def test_a_child_that_is_forked_during_a_run_can_run(self):
        self.on_model(
            ATTENTION,
            "executor, inputs = opexpand.compile('m.onnx'), {'x': np.ones((4, 200, 64), np.float32)}",
            "def serve():",
            "    for i in range(10**9): executor.run({'x': np.zeros((4, 20 + i % 100, 64), np.float32)})",
            "threading.Thread(target=serve, daemon=True).start()",
            "for _ in range(100):",
            "    time.sleep(0.002)",
            "    if (child := os.fork()) == 0:",
            "        signal.alarm(60)",
            "        os._exit(0 if np.allclose(executor.run(inputs)[0], 1) else 1)",
            "    assert os.waitpid(child, 0)[1] == 0",
        )

    def test_an_executor_does_not_follow_its_data_file(self):
        graph = """g (int64[n] i) => (float[1,4,n,62] y) <int64[4] sizes = {1, 1, -1, 64}> {
          rows = Gather(table, i)  mixed = MatMul(rows, w)  image = Reshape(mixed, sizes)  y = Conv(image, filters) }"""
        model = with_weights(graph, table=normal(900, 64), w=normal(64, 64), filters=normal(4, 1, 1, 3))
        inputs = {"i": np.arange(5)}
        expected = on_ort(model, inputs)
        onnx.save(model, self.folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=40)
        executor = opexpand.compile(self.folder / "m.onnx")
        (self.folder / "m.data").write_bytes(b"")
        np.testing.assert_allclose(executor.run(inputs), expected, atol=1e-3)

    def test_new_lengths_add_few_copies_of_a_filter(self):
        graph = "g (float[1,256,t] x) => (float[1,256,?] y) { y = Conv<group = 4, pads = [64, 64]>(x, w) }"
        onnx.save(with_weights(graph, w=normal(256, 64, 128)), self.folder / "m.onnx")
        grown = self.python("""
            import os, pathlib, numpy as np, opexpand
            executor = opexpand.compile("m.onnx", threads=1)
            def bytes_after(lengths):
                for length in lengths:
                    executor.run({"x": np.ones((1, 256, length), np.float32)})
                return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
            print(-bytes_after([200]) + bytes_after(range(1, 64)))
        """)
        self.assertLess(int(grown), 8 * 256 * 64 * 128 * 4)


if __name__ == "__main__":
    unittest.main()
