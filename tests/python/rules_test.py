"""Rules and patterns in Python, and their misuse."""

import contextlib
import gc
import io
import threading
import weakref

import numpy as np
import onnx
from support import Test, normal, on_ort, ops_of, parse

import opexpand

SNAKE = parse("g (float[n,8] x) => (float[n,8] y) { [wavy] y = com.example.Snake<alpha = 2.0>(x) }")
RULES = """
import numpy as np
import opexpand

toolkit = opexpand.Toolkit()

@toolkit.rule("com.example.Snake", attributes={"alpha": 1.0},
              reference=lambda x, *, alpha: x + np.sin(alpha * x) ** 2 / alpha)
def snake(e, x, *, alpha):
    wave = e.Sin(alpha * x)
    return x + wave * wave / alpha
"""


def snake_in_numpy(x, *, alpha):
    return x + np.sin(alpha * x) ** 2 / alpha


def with_snake(body=lambda e, x, *, alpha: x + e.Sin(alpha * x) ** 2 / alpha, **settings):
    toolkit = opexpand.Toolkit()
    toolkit.rule("com.example.Snake", attributes={"alpha": 1.0}, name="mine", **settings)(body)
    return toolkit


class Rules(Test):
    def test_a_rule_lowers_verifies_and_runs_fused(self):
        toolkit, x = with_snake(), normal(3, 8)
        y = snake_in_numpy(x, alpha=2)
        model = toolkit.rewrite(SNAKE, "core", verify=True, inputs={"x": x}, outputs={"y": y})
        np.testing.assert_allclose(on_ort(model, {"x": x})[0], y, atol=1e-6)
        self.assertFalse(toolkit.verify(SNAKE, model, inputs={"x": x}, outputs={"y": y + 0.1}))
        executor = toolkit.compile(SNAKE)
        np.testing.assert_allclose(executor.run({"x": x})[0], y, atol=1e-6)
        self.assertEqual([step.kernel.partition("(")[0] for step in executor.profile({"x": x})], ["region"])
        self.assertRaises(opexpand.UnsupportedError, opexpand.rewrite, SNAKE, "core")

    def test_the_generated_test_needs_a_reference_and_can_fail(self):
        op = "com.example.Snake"
        self.assertTrue(report := with_snake().test(op, snake_in_numpy), report)
        self.assertEqual(with_snake().test(op).outcome, "not verified")
        self.assertEqual(with_snake().test(op, lambda x, *, alpha: x + np.cos(alpha * x) ** 2).outcome, "failed")
        self.assertTrue(with_snake(lambda e, x, *, alpha: e.Tanh(x)).test(op, np.tanh))

    def test_a_rule_of_a_standard_op_goes_first_and_may_decline(self):
        toolkit = opexpand.Toolkit()

        @toolkit.rule("Softsign")
        def by_reciprocal(e, x):
            if x.static_size(0) != 2:
                opexpand.decline("it has not two rows")
            return x * e.Reciprocal(1 + abs(x))

        for rows, rule in ((2, "Softsign/by_reciprocal"), (3, "Softsign/"), ("n", "Softsign/")):
            model = parse(f"g (float[{rows}] x) => (float[{rows}] y) {{ y = Softsign(x) }}")
            used = toolkit.check(model, "core").findings[0].rules[0]
            self.assertEqual((used.startswith(rule), "reciprocal" in used), (True, rows == 2))
        self.assertFalse(toolkit.test("Softsign"), "it declines the op's samples, so nothing has been shown of it")

    def test_inputs_outputs_attributes_and_casts(self):
        toolkit = opexpand.Toolkit()

        @toolkit.rule("com.example.Heads", attributes={"heads": int}, outputs=2)
        def heads(e, x, picks, bias=None, *, heads, scale=0.5):
            split = e.Transpose(e.Reshape(x, [x.size(0), heads, x.size(1) / heads]), [1, 0, 2])
            mean = e.ReduceMean(split, [-1], keepdims=False) * scale + picks
            return np.float32([1, 2]).reshape(2, 1) * mean if bias is None else mean + bias, e.Gather(x, picks, 1) > 0

        model = parse(
            "g (float[n,6] x, int64 at) => (float[2,n] y, bool[n] z) { y, z = com.example.Heads<heads = 2>(x, at) }"
        )
        x = normal(4, 6)
        y, z = on_ort(toolkit.rewrite(model, "core"), {"x": x, "at": np.array(3)})
        np.testing.assert_allclose(y, (x.reshape(4, 2, 3).mean(-1).T / 2 + 3) * [[1], [2]], rtol=1e-6)
        np.testing.assert_array_equal(z, x[:, 3] > 0)
        del model.graph.node[0].attribute[:]
        self.assertRaisesRegex(opexpand.InvalidError, "heads", toolkit.rewrite, model, "core")

    def test_halves_are_widened_on_request(self):
        model = parse("g (float16[2] x) => (float16[2] y) { y = com.example.Snake(x) }")
        executor = with_snake(lambda e, x, *, alpha: x * x / x, compute_in_float32=True)
        result = executor.rewrite(model, "core")
        self.assertEqual(ops_of(result), ["Cast", "Mul", "Div", "Cast"])

    def test_a_loop_and_a_branch(self):
        def doubled(e, x, *, alpha):
            (y,) = e.Loop(3, None, [x], lambda step, carried: opexpand.LoopStep([carried[0] * alpha]))
            return e.If(e.ReduceSum(x, [0, 1], False) > 0, lambda: y, lambda: -y)

        for x in (normal(2, 8) + 5, normal(2, 8) - 5):
            np.testing.assert_array_equal(with_snake(doubled).compile(SNAKE).run({"x": x})[0], 8 * x * np.sign(x.sum()))

    def test_a_pattern_fuses_and_tells_its_nearest_miss(self):
        toolkit = with_snake()

        @toolkit.pattern(lambda e, x, alpha: x + e.Sin(alpha * x) ** 2 / alpha)
        def snake(e, x, alpha):
            return e.Emit("com.example.Snake", [x], alpha=alpha.number())

        text = (
            "g (float[4] x) => (float[4] y) <float a = {2}, float b = {%d}> { s = Mul(x, a)  w = Sin(s)  "
            "q = Mul(w, w)  d = Div(q, b)  y = Add(d, x) }"
        )
        self.assertEqual(ops_of(toolkit.rewrite(parse(text % 2), "core", keep="com.example.Snake")), ["Snake"])
        with contextlib.redirect_stderr(io.StringIO()) as trace:
            self.assertNotIn(
                "Snake", ops_of(toolkit.rewrite(parse(text % 3), "core", keep="com.example.Snake", verbose=True))
            )
        self.assertRegex(trace.getvalue(), "pattern snake is not fused.*both '[ab]' and '[ab]'")


class Files(Test):
    def setUp(self):
        super().setUp()
        onnx.save(SNAKE, self.folder / "m.onnx")
        self.rewrite = ("rewrite", "m.onnx", "-o", "out.onnx", "--target", "core", "--rules", "mine.py")

    def test_the_command_line_and_the_keyword_load_them(self):
        (self.folder / "mine.py").write_text(RULES)
        self.assertIn("com.example.Snake/snake", self.command(*self.rewrite).stdout)
        self.assertIn(
            "1 rule passed", self.command("rules", "--test", "com.example.Snake", "--rules", "mine.py").stdout
        )
        self.assertIn("region(", self.command("run", "m.onnx", "--profile", "--rules", "mine.py").stdout)
        self.assertEqual(
            opexpand.rewrite(SNAKE, "core", rules=self.folder / "mine.py"), onnx.load(self.folder / "out.onnx")
        )

    def test_a_fault_shows_its_line(self):
        faults = {
            RULES.replace("/ alpha\n", "/ (1 / 0)\n"): (1, "node 'wavy'", "line 11", "ZeroDivisionError"),
            "def (": (2, "SyntaxError"),
            "": (2, "no opexpand.Toolkit"),
        }
        for text, (code, *words) in faults.items():
            (self.folder / "mine.py").write_text(text)
            done = self.command(*self.rewrite)
            self.assertEqual(
                (done.returncode, [word for word in words if word not in done.stderr]), (code, []), done.stderr
            )
        self.assertFalse((self.folder / "out.onnx").exists())


class Misuse(Test):
    def fault_of(self, body):
        with self.assertRaises(opexpand.RuleError) as caught:
            with_snake(body).rewrite(SNAKE, "core")
        self.assertIn("'wavy'", caught.exception.node)
        return caught.exception

    def test_an_exception_keeps_its_traceback(self):
        def faulty(e, x, *, alpha):
            return {}["missing"]

        error = self.fault_of(faulty)
        self.assertIsInstance(error.__cause__, KeyError)
        self.assertRegex(str(error), "(?s)rule com.example.Snake/mine .* at node 'wavy'.*in faulty.*KeyError")

    def test_mistakes_are_exceptions(self):
        mistakes = {
            TypeError: [
                lambda e, x: 1.0,
                lambda e, x: None,
                lambda e, x: x if x > 0 else -x,
                lambda e, x: x + "1",
                lambda e, x: e.Reshape(x, 3),
                lambda e, x: e.Softmax(2.0),
                lambda e, x: e.Elu(x, alpha={}),
            ],
            AttributeError: [lambda e, x: e.Sinn(x), lambda e, x: e.sin(x)],
            OverflowError: [lambda e, x: x + 2**70],
            RecursionError: [lambda e, x: (again := lambda: again())()],
        }
        for kind, bodies in mistakes.items():
            for body in bodies:
                self.assertIsInstance(self.fault_of(body).__cause__, kind)

    def test_a_graph_that_makes_no_sense_is_refused(self):
        bodies = [
            lambda e, x: e.Softmax(None),
            lambda e, x: e.Transpose(x, [5]),
            lambda e, x: [x, x],
            lambda e, x: [],
            lambda e, x: e.Emit("com.example.Snake", [x]),
            lambda e, x: e.Cast(x, "nope"),
            lambda e, x: e.Concat([], 0),
            lambda e, x: e.EmitMany("Split", [x], {}, -1),
        ]
        for body in bodies:
            self.assertRaises(opexpand.Error, with_snake(body).rewrite, SNAKE, "core")

    def test_a_value_is_of_no_use_outside_its_call(self):
        kept = []
        with_snake(lambda e, x: kept.extend([e, x]) or -x).rewrite(SNAKE, "core")
        e, x = kept[:2]
        for use in (lambda: x + 1, x.rank, lambda: e.Sin(x), lambda: e.Constant(1.0)):
            self.assertRaisesRegex(RuntimeError, "only by the call", use)
        self.assertIsInstance(self.fault_of(lambda e, other: other + x).__cause__, RuntimeError)
        with self.assertRaises(Exception) as caught:
            with_snake(lambda e, other: x).rewrite(SNAKE, "core")
        self.assertIn("only by the call", str(caught.exception))

    def test_nor_on_another_thread_or_after_its_branch(self):
        faults = []

        def threaded(e, x):
            thread = threading.Thread(target=lambda: faults.append(self.assertRaises(RuntimeError, x.rank)))
            thread.start()
            thread.join()
            return -x

        with_snake(threaded).rewrite(SNAKE, "core")
        self.assertTrue(faults)

        def leaky(e, x):
            inner = []
            e.If(e.ReduceSum(x, [0, 1], False) > 0, lambda: inner.append(-x) or inner, lambda: x)
            return inner[0] + 1

        self.assertRaises(opexpand.Error, with_snake(leaky).rewrite, SNAKE, "core")

    def test_ctrl_c_in_a_rule_ends_the_command(self):
        def interrupted(e, x):
            raise KeyboardInterrupt

        self.assertRaises(KeyboardInterrupt, with_snake(interrupted).check, SNAKE, "core")

    def test_a_rule_cannot_change_its_toolkit(self):
        toolkit = with_snake(lambda e, x: toolkit.rule("Relu", name="late")(lambda e, x: x))
        self.assertRegex(str(toolkit.check(SNAKE, "core")), "while it is in use")

    def test_bad_registrations_leave_the_toolkit_usable(self):
        toolkit = with_snake()
        self.assertRaisesRegex(
            opexpand.InvalidError, "twice", toolkit.rule("com.example.Snake", name="mine"), lambda e, x: x
        )
        self.assertRaisesRegex(
            opexpand.InvalidError, "'beta'", toolkit.rule("com.example.Snake"), lambda e, x, *, beta: x
        )
        self.assertRaisesRegex(
            opexpand.InvalidError, "none of", toolkit.rule("com.example.New", traits=["odd"]), lambda e, x: x
        )
        self.assertRaises(TypeError, toolkit.rule, lambda e, x: x)
        self.assertRaises(opexpand.InvalidError, toolkit.pattern(lambda e, x: x), lambda e, x: x)
        self.assertTrue(toolkit.check(SNAKE, "core"))

    def test_a_toolkit_lives_as_long_as_its_executors_and_no_longer(self):
        def make():
            toolkit = with_snake(lambda e, x: toolkit and -x)
            return toolkit.compile(SNAKE), weakref.ref(toolkit)

        executor, toolkit = make()
        gc.collect()
        np.testing.assert_array_equal(executor.run({"x": normal(5, 8)})[0], -normal(5, 8))
        del executor
        gc.collect()
        self.assertIsNone(toolkit())
