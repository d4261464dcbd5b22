"""Runs the collective ops, their rules and their faults under real mpiexec, on loopback, against NumPy."""

import os
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Results = list[dict[str, Array]]

OPEXPAND = os.environ["OPEXPAND"]
MPIEXEC = [os.environ["MPIEXEC"], "-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1"]
LOOPBACK = {"UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo"}
# Ranks treat each other as on other hosts, and so talk through TCP and not shared memory.
THROUGH_TCP = {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "tcp,self"}
# Only so that a hang fails the test.
PATIENCE_SECONDS = 300

HEADER = '<ir_version: 10, opset_import: ["" : 21, "opexpand" : 1, "com.microsoft" : 1]> g '
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float", "double"]
REDUCTIONS: dict[str, Callable[..., Array]] = {"sum": np.sum, "max": np.max, "min": np.min}


def numpy_type(name: str) -> np.dtype[Any]:
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name.upper()))


def random_tensors(name: str, shape: Sequence[int], ranks: int) -> list[Array]:
    """One for each rank. Sums of these overflow the 8-bit integers, and are inexact in the 16-bit floats."""
    low, high = {"bool": (0, 2), "float16": (-2000, 2000), "bfloat16": (-250, 250)}.get(name, (-120, 120))
    return list(np.random.default_rng(len(name)).integers(low, high, (ranks, *shape)).astype(numpy_type(name)))


def reduced(reduction: str, tensors: Sequence[Array]) -> Array:
    stack = np.stack(tensors)
    wide = stack if stack.dtype.kind in "iub" else stack.astype(np.float64)
    return np.asarray(REDUCTIONS[reduction](wide, axis=0)).astype(stack.dtype)


class Job(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def write(self, graphs: Sequence[str], inputs: Sequence[Sequence[Array]] = ()) -> None:
        """Takes a graph for each rank, and for each input a tensor for each rank."""
        for rank, graph in enumerate(graphs):
            onnx.save(onnx.parser.parse_model(HEADER + graph), self.folder / f"m{rank}.onnx")
            (self.folder / f"in{rank}").mkdir(exist_ok=True)
            for index, tensors in enumerate(inputs):
                tensor = onnx.numpy_helper.from_array(np.asarray(tensors[rank]))
                onnx.save_tensor(tensor, self.folder / f"in{rank}/input_{index}.pb")

    def start(self, ranks: int, *arguments: str, tcp: bool = False) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*MPIEXEC, "-n", str(ranks), *arguments],
            cwd=self.folder,
            env=os.environ | LOOPBACK | (THROUGH_TCP if tcp else {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, job: subprocess.Popen[str]) -> tuple[int, str]:
        try:
            output, _ = job.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            job.terminate()
            self.fail(f"the job hangs: {job.communicate()[0]}")
        return job.returncode, output

    def run_job(self, ranks: int, *options: str, tcp: bool = False) -> tuple[int, str]:
        arguments = ["run", "m{rank}.onnx", "--inputs", "in{rank}", "--outputs", "out{rank}", *options]
        return self.finish(self.start(ranks, OPEXPAND, *arguments, tcp=tcp))

    def results(self, ranks: int, *options: str, tcp: bool = False) -> Results:
        status, output = self.run_job(ranks, *options, tcp=tcp)
        self.assertEqual(status, 0, output)
        files = [[onnx.load_tensor(path) for path in self.folder.glob(f"out{rank}/*.pb")] for rank in range(ranks)]
        return [{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors} for tensors in files]

    def expect(self, results: Results, name: str, expected: Array | list[Array]) -> None:
        """Compares with one tensor for all ranks, or a list with one for each, down to the sign of a zero."""
        for rank, result in enumerate(results):
            wanted = np.asarray(expected[rank] if isinstance(expected, list) else expected)
            message = f"{name} on rank {rank}"
            self.assertEqual((result[name].dtype, result[name].shape), (wanted.dtype, wanted.shape), message)
            if wanted.dtype.kind in "iub":
                np.testing.assert_array_equal(result[name], wanted, message)
            else:
                actual, wanted = result[name].astype(np.float64), wanted.astype(np.float64)
                np.testing.assert_array_equal(actual, wanted, message)
                np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(wanted[actual == 0]), message)

    def rewrite(self, ranks: int, kept: Sequence[str]) -> None:
        """Leaves only these collective ops in the models, which must all be the same."""
        options = [f"--keep=opexpand.{op}" for op in (*kept, "Rank", "GroupSize")]
        command = [OPEXPAND, "rewrite", "m0.onnx", "-o", "m0.onnx", "--target", "core", *options]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 0, done.stderr)
        model = onnx.load(self.folder / "m0.onnx")
        self.assertEqual({node.op_type for node in model.graph.node if node.domain} - {"Rank", "GroupSize"}, set(kept))
        for rank in range(1, ranks):
            onnx.save(model, self.folder / f"m{rank}.onnx")


class Ops(Job):
    def check_every_type(self, ranks: int, kept: Sequence[str] = (), tcp: bool = False) -> None:
        inputs = [random_tensors(name, (5, 12), ranks) for name in TYPES]
        nodes = [f"{', '.join(f'b_{t}' for t in TYPES)} = opexpand.Broadcast<root_rank = 1>(x_{', x_'.join(TYPES)})"]
        expected: dict[str, Array | list[Array]] = {}
        for name, tensors in zip(TYPES, inputs, strict=True):
            expected[f"b_{name}"] = tensors[1]
            for axis in (0, 1):
                nodes.append(f"g{axis}_{name} = opexpand.AllGather<axis = {axis}>(x_{name})")
                expected[f"g{axis}_{name}"] = np.concatenate(tensors, axis)
            for how in REDUCTIONS:
                nodes.append(f'a{how}_{name} = opexpand.AllReduce<reduction = "{how}">(x_{name})')
                nodes.append(f's{how}_{name} = opexpand.ReduceScatter<reduction = "{how}", axis = -1>(x_{name})')
                expected[f"a{how}_{name}"] = reduced(how, tensors)
                expected[f"s{how}_{name}"] = np.split(reduced(how, tensors), ranks, axis=1)
        signature = f"({', '.join(f'{name}[n,12] x_{name}' for name in TYPES)}) => ({', '.join(expected)})"
        self.write([f"{signature} {{ {' '.join(nodes)} }}"] * ranks, inputs)
        if kept:
            self.rewrite(ranks, kept)
        results = self.results(ranks, tcp=tcp)
        for name, value in expected.items():
            self.expect(results, name, value)

    def test_every_type(self) -> None:
        self.check_every_type(4)

    def test_every_type_through_tcp(self) -> None:
        self.check_every_type(3, tcp=True)

    def test_rules_for_a_target_with_only_all_reduce(self) -> None:
        self.check_every_type(3, ["AllReduce"])

    def test_rules_for_a_target_without_all_reduce(self) -> None:
        self.check_every_type(2, ["ReduceScatter", "AllGather"])

    def test_nan_infinity_and_zeros_in_sizes_that_do_not_divide(self) -> None:
        nan, inf = np.nan, np.inf
        x = list(np.array([[nan, inf, 1, 2, nan], [-0.0, 0, 5, nan, 3], [-inf, nan, 2, 1, 0]], np.float32))
        graph = """(float[n] x, float[m] empty, float one) => (b, sum, max, min, still_empty, total) {
            b = opexpand.Broadcast<root_rank = 1>(x)
            sum = opexpand.AllReduce(x)
            max = opexpand.AllReduce<reduction = "max">(x)
            min = opexpand.AllReduce<reduction = "min">(x)
            still_empty = opexpand.AllReduce(empty)
            total = opexpand.AllReduce(one)
        }"""
        empty = np.zeros(0, np.float32)
        for kept in ([], ["AllReduce"], ["ReduceScatter", "AllGather"]):
            with self.subTest(kept=kept):
                self.write([graph] * 3, [x, [empty] * 3, [np.array(1, np.float32)] * 3])
                if kept:
                    self.rewrite(3, kept)
                results = self.results(3)
                self.expect(results, "b", x[1])
                self.expect(results, "still_empty", empty)
                self.expect(results, "total", np.array(3, np.float32))
                for how in REDUCTIONS:
                    self.expect(results, how, reduced(how, x))

    def test_broadcast_through_all_gather(self) -> None:
        x = [np.array([np.nan, 1], np.float32), np.array([-0.0, 2], np.float32)]
        self.write(["(float[2] x) => (y) { y = opexpand.Broadcast<root_rank = 1>(x) }"] * 2, [x])
        self.rewrite(2, ["AllGather"])
        self.expect(self.results(2), "y", x[1])

    def test_groups_count_their_own_ranks(self) -> None:
        graph = """(int64[1] x) => (b, g, rank, size, all) {
            b = opexpand.Broadcast<root_rank = 0, group = "tp">(x)
            g = opexpand.AllGather<group = "tp">(x)
            rank = opexpand.Rank<group = "tp">()
            size = opexpand.GroupSize<group = "tp">()
            all = opexpand.AllReduce<group = "hccl_world_group">(b)
        }"""
        self.write([graph] * 4, [[np.array([10 + rank]) for rank in range(4)]])
        results = self.results(4, "--group", "tp=3,0,1", "--group", "tp=2")
        self.expect(results, "b", [np.array([value]) for value in (13, 13, 12, 13)])
        self.expect(results, "g", [np.array([12] if rank == 2 else [13, 10, 11]) for rank in range(4)])
        self.expect(results, "rank", [np.array(rank) for rank in (1, 2, 0, 0)])
        self.expect(results, "size", [np.array(size) for size in (3, 3, 1, 3)])
        self.expect(results, "all", np.array([51]))

    def test_onnx_runtime_ops(self) -> None:
        x = random_tensors("float", (2, 3), 2)
        graph = """(float[2,3] x) => (a, b, g) {
            minus = Neg(x)
            a, b = com.microsoft.AllReduce(x, minus)
            g = com.microsoft.AllGather<group_size = 2>(x)
        }"""
        self.write([graph] * 2, [x])
        results = self.results(2)
        self.expect(results, "a", x[0] + x[1])
        self.expect(results, "b", -x[0] + -x[1])
        self.expect(results, "g", np.concatenate(x, axis=1))

    def test_order_holds_for_constant_unused_and_repeated_ops(self) -> None:
        # The ranks differ in which op waits for slow work, and in which results they use.
        graph = """(float[300,300] x) => ({outputs}) <float one = {{1}}> {{
            slow = MatMul(x, x)
            first = opexpand.AllReduce({first})
            second = opexpand.AllReduce({second})
            count = opexpand.AllReduce(one)
            again = opexpand.AllReduce(one)
        }}"""
        x = np.full((300, 300), 2, np.float32)
        graphs = [
            graph.format(outputs="second, first, count", first="slow", second="x"),
            graph.format(outputs="first, again", first="x", second="x"),
        ]
        self.write(graphs, [[x, x]])
        results = self.results(2)
        self.expect(results, "first", x @ x + x)
        self.expect(results[:1], "second", x + x)
        self.expect(results[:1], "count", np.array(2, np.float32))

    def test_in_a_loop(self) -> None:
        graph = """(float[1] x) => (y) <int64 trips = {3}> {
            y = Loop<body = body (int64 i, bool go, float[1] v) => (bool on, float[1] w) {
                on = Identity(go)
                w = opexpand.AllReduce(v)
            }>(trips, , x)
        }"""
        self.write([graph] * 2, [[np.array([1], np.float32), np.array([2], np.float32)]])
        self.expect(self.results(2), "y", np.array([12], np.float32))

    def test_bench_runs_as_often_on_each_rank(self) -> None:
        self.write(["(float[4] x) => (y) { y = opexpand.AllReduce(x) }"])
        status, output = self.finish(self.start(2, OPEXPAND, "bench", "m0.onnx", "--seconds", "0.05"))
        self.assertEqual((status, output.count("Median")), (0, 2), output)

    @unittest.skipUnless(os.environ.get("OPEXPAND_LARGE_TESTS"), "takes 10 GB of memory")
    def test_tensors_over_2_gib(self) -> None:
        size = 2**31 + 6
        for node, ends in [
            ("Broadcast<root_rank = 1>", [[3, 4], [3, 4]]),
            ("AllReduce", [[4, 6], [4, 6]]),
            ("ReduceScatter", [[4, 0], [0, 6]]),
            ("AllGather", [[1, 4], [1, 4]]),
        ]:
            # Two values at the ends of a run of zeros. AllGather's result is twice its input.
            zeros = (size // 2 if node == "AllGather" else size) - 2
            graph = f"""(uint8[1] head, uint8[1] tail) => (y)
            <int64[2] pads = {{0, {zeros}}}, int64[2] at = {{0, -1}}> {{
                padded = Pad(head, pads)
                x = Concat<axis = 0>(padded, tail)
                large = opexpand.{node}(x)
                y = Gather(large, at)
            }}"""
            self.write([graph] * 2, [list(each) for each in np.array([[[1], [3]], [[2], [4]]], np.uint8)])
            self.expect(self.results(2), "y", list(np.array(ends, np.uint8)))


def one_node(node: str, dtype: str = "float") -> str:
    return f'({dtype}[n] x) => (y) {{ ["exchange"] y = opexpand.{node}(x) }}'


class Faults(Job):
    X = (np.ones(2, np.float32),) * 2

    def expect_fault(self, status: int, *words: str, options: Sequence[str] = ()) -> None:
        actual, output = self.run_job(2, *options)
        self.assertEqual(actual, status, output)
        self.assertRegex(output, r"rank \d: ")
        for word in words:
            self.assertIn(word, output)
        self.assertEqual([path for path in self.folder.glob("out*") if path.is_dir()], [])

    def test_unknown_group(self) -> None:
        self.write([one_node('AllReduce<group = "tp">')] * 2, [self.X])
        self.expect_fault(2, "exchange", "unknown group 'tp'")
        self.expect_fault(2, "exchange", "rank 1 is not in group 'tp'", options=["--group", "tp=0"])
        self.expect_fault(2, "has rank 2, but the world has size 2", options=["--group", "tp=0,2"])
        self.expect_fault(2, "--group takes", options=["--group", "tp=0,"])

    def test_root_out_of_range(self) -> None:
        for kept in ([], ["AllReduce"], ["AllGather"]):
            self.write([one_node("Broadcast<root_rank = 2>")] * 2, [self.X])
            if kept:
                self.rewrite(2, kept)
            self.expect_fault(2, "exchange", "out of range" if kept else "root_rank is 2")

    def test_wrong_group_size(self) -> None:
        self.write([one_node("AllGather<group_size = 4>")] * 2, [self.X])
        self.expect_fault(2, "exchange", "group_size is 4")
        self.write([one_node("ReduceScatter")] * 2, [[np.ones(3, np.float32)] * 2])
        self.expect_fault(2, "exchange", "2 equal parts")

    def test_ranks_disagree_on_shape(self) -> None:
        self.write([one_node("AllReduce")] * 2, [[np.ones(0, np.float32), np.ones(3, np.float32)]])
        self.expect_fault(2, "exchange", "float32[0]", "float32[3]")

    def test_ranks_disagree_on_dtype(self) -> None:
        self.write([one_node("AllGather"), one_node("AllGather", "int32")], [[self.X[0], np.ones(2, np.int32)]])
        self.expect_fault(2, "exchange", "float32[2]", "int32[2]")

    def test_ranks_disagree_on_root_or_group(self) -> None:
        self.write([one_node(f"Broadcast<root_rank = {rank}>") for rank in range(2)], [self.X])
        self.expect_fault(2, "exchange", "root_rank=0", "root_rank=1")
        self.write([one_node("AllReduce"), one_node('AllReduce<group = "tp">')], [self.X])
        self.expect_fault(2, "exchange", "'tp'", "'world'", options=["--group", "tp=0,1"])

    def test_a_rank_has_fewer_ops(self) -> None:
        self.write([one_node("AllReduce"), "(float[n] x) => (y) { y = Neg(x) }"], [self.X])
        self.expect_fault(2, "AllReduce", "the end of the model")

    def test_a_rank_fails_after_the_last_exchange(self) -> None:
        graph = '(float[2] x, int64 i) => (y) { all = opexpand.AllReduce(x) ["pick"] y = Gather(all, i) }'
        self.write([graph] * 2, [self.X, [np.array(0), np.array(9)]])
        self.expect_fault(2, "rank 1: ", "pick", "9")

    def test_a_rank_lacks_its_model(self) -> None:
        self.write([one_node("AllReduce")], [self.X])
        self.expect_fault(2, "rank 1: ", "m1.onnx")

    def test_a_rank_has_bad_arguments(self) -> None:
        self.write([one_node("AllReduce")])
        job = self.start(1, OPEXPAND, "run", "m0.onnx", ":", "-n", "1", OPEXPAND, "run")
        status, output = self.finish(job)
        self.assertEqual(status, 2, output)
        self.assertIn("rank 1: model is required", output)

    def test_a_rank_is_killed(self) -> None:
        """Kills rank 1 of an endless job, once it has mapped its weights, and so has joined."""
        self.write(["(float[2] x) => (y) { a = Add(x, w) y = opexpand.AllReduce(a) }"])
        model = onnx.load(self.folder / "m0.onnx")
        model.graph.initializer.append(onnx.numpy_helper.from_array(self.X[0], "w"))
        onnx.save(model, self.folder / "m0.onnx", save_as_external_data=True, location="weights", size_threshold=0)
        pid_file = self.folder / "pid1"
        pid_file.touch()
        script = 'echo $$ > pid$PMI_RANK; exec "$0" bench m0.onnx --seconds 100000 --timeout 5'
        job = self.start(2, "sh", "-c", script, OPEXPAND)
        for _ in range(PATIENCE_SECONDS * 10):
            pid = pid_file.read_text().strip()
            if pid and "weights" in Path(f"/proc/{pid}/maps").read_text():
                os.kill(int(pid), signal.SIGKILL)
                break
            time.sleep(0.1)
        self.assertNotEqual(self.finish(job)[0], 0)

    def test_a_rank_never_arrives(self) -> None:
        endless = """(float[2] x) => (y) <bool yes = {1}> {
            z = Loop("", yes, x) <body = step (int64 i, bool c, float[2] a) => (bool c, float[2] b) { b = Neg(a) }>
            y = opexpand.AllReduce(z) }"""
        self.write([one_node("AllReduce"), endless], [self.X])
        status, output = self.run_job(2, "--timeout", "2")
        self.assertEqual(status, 1, output)
        self.assertIn("rank 0 has waited 2 s for rank 1", output)


if __name__ == "__main__":
    unittest.main()
