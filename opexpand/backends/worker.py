"""Puts opexpand's questions to one adapter, on the user's interpreter. It needs only Python 3.7 and NumPy.

Standard input is a socket that carries a line of JSON for each message. There are three kinds of process:
the supervisor, which cleans up once the socket closes; the server, which imports the adapter once; and a child of
the server for each question, since backends crash.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import json
import os
import re
import resource
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
import types
import zipfile
from pathlib import Path
from typing import Any, Iterator, NoReturn

KEPT_LOG_BYTES = 1 << 16
FLOOD_BYTES = 1 << 28
LARGEST_CACHED_BYTES = 1 << 23
CACHE_BYTES = 1 << 28
CACHE_FORMAT = 2
LEAST_COUNTED_BYTES = 1 << 15
MOST_JOBS = 8
ANSWER = "answer.json"


class Question:
    """What an adapter's `ask` is given."""

    def __init__(self, folder: Path, request: dict[str, Any]) -> None:
        import numpy

        self.model = str(folder / "model.onnx")
        self.samples = [
            {name: numpy.load(folder / f"in_{sample}_{index}.npy") for index, name in enumerate(request["inputs"])}
            for sample in range(request["samples"])
        ]
        self.unused_inputs: list[str] = request["unused"]
        self.output_names: list[str] = request["outputs"]
        self.on_cpu: list[tuple[str, str]] = []
        self.wants_compiled: bool = request.get("wants_compiled", False)
        self.compiled: list[str] = []


def last_words(log: bytes) -> str:
    text = re.sub(r"\x1b\[[0-9;]*m", "", log.decode(errors="replace"))
    lines = [line for line in text.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"(?i)error|fail|not support|unsupport|not exist", line)]
    return " ".join(" ".join(errors[-2:] or lines[-1:]).split())[:400]


def ending(status: int) -> str:
    if os.WIFSIGNALED(status):
        return f"it crashed with {signal.Signals(os.WTERMSIG(status)).name}"
    return f"it exited with code {os.WEXITSTATUS(status)}"


def described(error: BaseException) -> str:
    lines = [line for line in str(error).splitlines() if not line.startswith(("Traceback", "  File"))]
    return " ".join((" ".join(lines) or type(error).__name__).split())[:800]


def hand_over(paths: list[str], folder: Path) -> list[str]:
    names = [os.path.basename(path) for path in paths]
    if len(set(names)) < len(names):
        raise RuntimeError("two of its compiled files have the same name")
    folder.mkdir()
    for path, name in zip(paths, names):
        shutil.copyfile(path, folder / name)
    return names


def answer_here(adapter: types.ModuleType, folder: Path, request: dict[str, Any]) -> None:
    import numpy

    answer: dict[str, Any]
    try:
        question = Question(folder, request)
        runs = adapter.ask(question) or []
        for sample, outputs in enumerate(runs):
            for index, output in enumerate(outputs):
                array = numpy.asarray(output)
                plain = array.astype("float32") if array.dtype.name == "bfloat16" else array
                numpy.save(folder / "answer" / f"out_{sample}_{index}.npy", plain, allow_pickle=False)
        answer = {
            "outcome": "taken",
            "counts": [len(outputs) for outputs in runs],
            "on_cpu": [[str(op), str(name)] for op, name in question.on_cpu],
        }
        if question.wants_compiled:
            answer["compiled"] = hand_over(question.compiled, folder / "answer" / "compiled")
    except (Exception, SystemExit) as error:
        is_passing = isinstance(error, (ImportError, MemoryError, OSError))
        answer = {"outcome": "failed" if is_passing else "rejected", "words": described(error)}
    (folder / "answer" / ANSWER).write_text(json.dumps(answer))


class Child:
    """One question, in a process group and a working folder of its own."""

    def __init__(self, adapter: types.ModuleType, request: dict[str, Any]) -> None:
        self.request = request
        self.folder = Path(request["folder"])
        self.log = b""
        self.printed = 0
        self.start = time.monotonic()
        for name in ("answer", "work"):
            (self.folder / name).mkdir(exist_ok=True)
        self.pipe, writing_end = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            self.become(adapter, writing_end)
        os.close(writing_end)
        os.set_blocking(self.pipe, False)

    def become(self, adapter: types.ModuleType, log: int) -> NoReturn:
        try:
            os.setpgid(0, 0)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.chdir(self.folder / "work")
            os.environ["TMPDIR"] = tempfile.tempdir = os.getcwd()
            answer_here(adapter, self.folder, self.request)
            sys.stdout.flush()
        finally:
            os._exit(0)

    def read(self) -> bool:
        """Returns whether the child still holds its output open."""
        try:
            chunk = os.read(self.pipe, KEPT_LOG_BYTES)
        except BlockingIOError:
            return True
        self.printed += len(chunk)
        self.log = (self.log + chunk)[-KEPT_LOG_BYTES:]
        return bool(chunk)

    def poll(self, is_late: bool) -> dict[str, Any] | None:
        """Its answer, once it has ended or had to be stopped."""
        if not self.read():
            time.sleep(0.001)
        seconds = time.monotonic() - self.start
        ended, status = os.waitpid(self.pid, os.WNOHANG)
        if not ended and not is_late and seconds < self.request["timeout"] and self.printed < FLOOD_BYTES:
            return None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        if not ended:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self.read()
        os.close(self.pipe)
        if not ended:
            flooded = self.printed >= FLOOD_BYTES
            words = "it flooded its output" if flooded else f"it gave no answer in {self.request['timeout']:.0f} s"
            return {"outcome": "late" if is_late else "stopped", "words": words, "seconds": seconds}
        try:
            answer: dict[str, Any] = json.loads((self.folder / "answer" / ANSWER).read_text())
        except (OSError, ValueError):
            answer = {"outcome": "crashed", "words": ending(status)}
        if answer["outcome"] != "taken" and len(answer["words"]) < 80 and last_words(self.log):
            answer["words"] += f" ({last_words(self.log)})"
        return {**answer, "seconds": seconds}


class Cache:
    """Answers, by all that decides them. It is only a saving, so a disk that fails it is overlooked."""

    def __init__(self, folder: str, identity: str) -> None:
        self.folder = Path(folder) if folder else None
        self.identity = identity
        self.doubtful: list[tuple[Path, dict[str, Any]]] = []
        with contextlib.suppress(OSError):
            self.trim()

    def trim(self) -> None:
        if self.folder is None:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = [(path.stat(), path) for path in self.folder.glob("*.answer")]
        total = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += max(status.st_size, LEAST_COUNTED_BYTES)
            if total > CACHE_BYTES:
                path.unlink()

    def entry(self, question: Path) -> Path | None:
        if self.folder is None:
            return None
        digest = hashlib.sha256(self.identity.encode())
        for path in sorted(filter(Path.is_file, question.iterdir())):
            digest.update(f"{path.name} {path.stat().st_size}".encode())
            with path.open("rb") as file:
                for block in iter(functools.partial(file.read, 1 << 20), b""):
                    digest.update(block)
        return self.folder / f"{digest.hexdigest()}.answer"

    @staticmethod
    def recall(entry: Path, question: Path) -> dict[str, Any] | None:
        try:
            with zipfile.ZipFile(entry) as archive:
                answer = json.loads(archive.comment)
                archive.extractall(question / "answer")
        except (OSError, ValueError, zipfile.BadZipFile):
            return None
        return {**answer, "cached": True}

    def keep(self, entry: Path, question: Path, answer: dict[str, Any]) -> None:
        """A backend that crashed or was stopped may only have lacked memory or time, so that is asked again.

        A broken installation rejects everything, so a rejection counts only once the backend takes another model.
        """
        if answer["outcome"] == "rejected":
            self.doubtful.append((entry, answer))
        elif answer["outcome"] == "taken":
            self.write(entry, answer, list((question / "answer").glob("*.npy")))
            while self.doubtful:
                self.write(*self.doubtful.pop(), [])

    @staticmethod
    def write(entry: Path, answer: dict[str, Any], outputs: list[Path]) -> None:
        text = json.dumps(answer).encode()
        if sum(path.stat().st_size for path in outputs) <= LARGEST_CACHED_BYTES and len(text) < 1 << 16:
            with contextlib.suppress(OSError), zipfile.ZipFile(entry, "w") as archive:
                archive.comment = text
                for path in outputs:
                    archive.write(path, path.name)


def answer_all(adapter: types.ModuleType, batch: dict[str, Any], jobs: int, cache: Cache) -> Iterator[Any]:
    waiting = list(enumerate(batch["questions"]))
    running: dict[int, tuple[Child, Path | None]] = {}
    deadline = time.monotonic() + batch["seconds"]
    while waiting or running:
        is_late = time.monotonic() > deadline
        if waiting and len(running) < jobs:
            index, request = waiting.pop(0)
            entry = None if request.get("wants_compiled", False) else cache.entry(Path(request["folder"]))
            answer = cache.recall(entry, Path(request["folder"])) if entry else None
            if answer or is_late:
                yield {**(answer or {"outcome": "late", "words": "", "seconds": 0}), "index": index}
            else:
                running[index] = Child(adapter, request), entry
            continue
        select.select([child.pipe for child, _ in running.values()], [], [], 0.05)
        for index, (child, entry) in list(running.items()):
            answer = child.poll(is_late)
            if answer:
                del running[index]
                if entry:
                    cache.keep(entry, child.folder, answer)
                yield {**answer, "index": index}


def import_adapter(settings: dict[str, Any]) -> types.ModuleType:
    adapter = sys.modules["opexpand_adapter"] = types.ModuleType("opexpand_adapter")
    if settings["path"]:
        adapter.__file__ = settings["path"]
        sys.path.insert(0, os.path.dirname(settings["path"]))
        source = Path(settings["path"]).read_bytes()
    else:
        source = settings["source"].encode()
    vars(adapter)["SOURCE"] = source
    try:
        exec(compile(source, settings["name"], "exec"), vars(adapter))
        importlib.import_module("numpy")
    except ModuleNotFoundError as error:
        stated = re.search(rb"^# pip install (.+?)\s*$", source, re.M)
        packages = stated[1].decode() if stated and error.name != "numpy" else str(error.name).split(".")[0]
        raise SystemExit(f"{error}; install it with: {sys.executable} -m pip install {packages}") from None
    if not callable(getattr(adapter, "ask", None)):
        raise SystemExit("it defines no function ask(question)")
    return adapter


def send(channel: int, message: dict[str, Any]) -> None:
    with open(channel, "w", closefd=False) as file:
        print(json.dumps(message), file=file)


def serve(channel: int, folder: str) -> None:
    with open(channel, "rb", closefd=False) as messages:
        settings = json.loads(messages.readline())
        try:
            adapter = import_adapter(settings)
        except (Exception, SystemExit) as error:
            send(channel, {"error": str(error) if isinstance(error, SystemExit) else described(error)})
            return
        version = str(getattr(adapter, "VERSION", ""))
        jobs = min(len(os.sched_getaffinity(0)), MOST_JOBS) if getattr(adapter, "PARALLEL", False) else 1
        cache = Cache(
            settings["cache"] if version else "", repr((CACHE_FORMAT, sys.executable, version, adapter.SOURCE))
        )
        traits = {"precision": getattr(adapter, "PRECISION", "float32"), "target": getattr(adapter, "TARGET", "onnx")}
        hello = {"folder": folder, "version": version, "jobs": jobs, **{k: str(v) for k, v in traits.items()}}
        send(channel, {**hello, "placement": bool(getattr(adapter, "REPORTS_PLACEMENT", False))})
        for line in messages:
            for answer in answer_all(adapter, json.loads(line), jobs, cache):
                send(channel, answer)


def kill_session(session: int) -> None:
    def members() -> Iterator[int]:
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, ValueError):
                state, _, _, its_session = stat.read_bytes().rpartition(b")")[2].split()[:4]
                if int(its_session) == session and state != b"Z":
                    yield int(stat.parent.name)

    # One may fork while the others are killed.
    for _ in range(100):
        found = list(members())
        if not found:
            return
        for pid in found:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def supervise(channel: int, server: int, output: int) -> None:
    watched = select.poll()
    watched.register(channel, 0)
    watched.register(output, select.POLLIN)
    log = b""
    while True:
        ready = dict(watched.poll(200))
        if channel in ready:
            return
        if output in ready:
            log = (log + os.read(output, KEPT_LOG_BYTES))[-KEPT_LOG_BYTES:]
        ended, status = os.waitpid(server, os.WNOHANG)
        if ended:
            with contextlib.suppress(OSError):
                send(channel, {"error": f"{ending(status)}: {last_words(log)}"})
            return


def main() -> None:
    # Threads don't survive a fork.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = "1"
    # Several vendors' tools have ONNX Runtime inside.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    channel = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output, writing_end = os.pipe()
    folder = tempfile.mkdtemp(prefix="opexpand-")
    server = os.fork()
    if server == 0:
        try:
            os.setsid()
            os.dup2(writing_end, 1)
            os.dup2(writing_end, 2)
            os.environ["TMPDIR"] = tempfile.tempdir = folder
            serve(channel, folder)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
    try:
        supervise(channel, server, output)
    finally:
        with contextlib.suppress(OSError):
            if os.waitpid(server, os.WNOHANG)[0] == 0:
                os.kill(server, signal.SIGKILL)
        kill_session(server)
        with contextlib.suppress(OSError):
            os.waitpid(server, 0)
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
