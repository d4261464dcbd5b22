"""Rewrites many small models for a backend's target alone, and tells which the backend gets wrong, rejects, or leaves
on the CPU. It exits with 1 if any is wrong.
"""

import argparse
import contextlib
import itertools
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import onnx
from sweep_backend import KINDS, Backend, Finding
from sweep_cases import Case, forms, node_tests, rule_samples, single_nodes

FAULTS = ("fallback", "rejected", "wrong")


class Sweep:
    def __init__(self, backend: Backend, options: argparse.Namespace) -> None:
        self.backend = backend
        self.options = options
        self.singles: dict[str, Finding] = {}

    def rewritten(self, case: Case, *flags: str) -> Case | Finding:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "source.onnx"), Path(folder, "result.onnx")
            onnx.save(case.model, source)
            target = self.options.target or self.backend.target
            command = [self.options.tool, "rewrite", source, "-o", result, "--target", target, *flags]
            done = subprocess.run(command, capture_output=True, text=True)
            return Finding("refused", done.stderr) if done.returncode else replace(case, model=onnx.load(result))

    def culprit(self, case: Case, kind: str) -> str:
        """A node that fails alone. Those that are known to go first, since they cost no question."""
        # A backend may take no bool as an input, and yet compute with it.
        singles = {
            text: single
            for text, single in single_nodes(case).items()
            if all(array.dtype != bool for array in single.inputs.values())
        }
        for text in sorted(singles, key=lambda text: text not in self.singles):
            if text not in self.singles:
                self.singles[text] = self.backend.judge(singles[text])
            found = self.singles[text]
            if found.kind in ("rejected", "wrong", kind):
                return f"alone, {text} is {found.kind}"
        return "no node fails alone"

    def try_rewritten(self, case: Case) -> Finding:
        result = self.rewritten(case)
        if isinstance(result, Finding):
            return result
        found = self.backend.judge(result)
        nodes = result.model.graph.node
        if found.kind in self.options.blame and len(nodes) > 1:
            return Finding(found.kind, f"{self.culprit(result, found.kind)}; {found.words}")
        ops = " ".join(sorted({node.op_type for node in nodes}))
        return Finding(found.kind, f"as {ops}; {found.words}")

    def try_kept(self, case: Case) -> Finding | None:
        """None if the target has the case's nodes already."""
        ops = [node.op_type for node in case.model.graph.node]
        usual, kept = self.rewritten(case), self.rewritten(case, *(f"--keep={op}" for op in ops))
        if isinstance(kept, Finding):
            return kept
        return None if isinstance(usual, Case) and usual.model == kept.model else self.backend.judge(kept)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev sweep", description=__doc__)
    parser.add_argument("backend", help="the name of an adapter")
    parser.add_argument("--python", required=True, help="the interpreter that has the backend")
    parser.add_argument("--tool", default="build/bin/opexpand")
    parser.add_argument("--samples", type=Path, default="build/bin/print_rule_cases", help="prints the rules' samples")
    parser.add_argument("--folder", type=Path, default="build/sweep", help="keeps the answers and findings")
    parser.add_argument("--node-tests", type=Path, default="build/onnx_node_tests")
    parser.add_argument("--target", help="a file to try in the place of the backend's built-in target")
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases; any case")
    parser.add_argument(
        "--suites", nargs="+", choices=("nodes", "samples", "forms"), default=("nodes", "samples", "forms")
    )
    parser.add_argument("--most", type=int, help="cases from each grid of forms.toml")
    parser.add_argument("--again", nargs="+", choices=KINDS, help="only the cases that ended in these ways last time")
    parser.add_argument("--blame", nargs="*", choices=FAULTS, default=["wrong"], help="look for the node at fault")
    parser.add_argument("--show", nargs="+", choices=KINDS, default=FAULTS)
    parser.add_argument("--keep", action="store_true", help="try what the target lacks, as it is")
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    suites = {
        "nodes": node_tests(options.node_tests),
        "samples": rule_samples(options.samples),
        "forms": forms(options.most),
    }
    record = options.folder / f"{options.backend}{'.kept' if options.keep else ''}.json"
    last: dict[str, str] = json.loads(record.read_text()) if record.exists() else {}
    tally: Counter[str] = Counter()
    options.folder.mkdir(parents=True, exist_ok=True)
    cache = options.folder / f"{options.backend}.answers.json"
    with contextlib.ExitStack() as ending:
        ending.callback(lambda: record.write_text(json.dumps(last, indent=0)))
        backend = ending.enter_context(contextlib.closing(Backend(options.backend, options.python, cache)))
        sweep = Sweep(backend, options)
        for name, make in itertools.chain(*(suites[suite] for suite in options.suites)):
            is_chosen = re.search(options.only, name, re.I) and (not options.again or last.get(name) in options.again)
            case = make() if is_chosen else None
            found = case and (sweep.try_kept(case) if options.keep else sweep.try_rewritten(case))
            if not found:
                continue
            tally[found.kind] += 1
            if found.kind in options.show or (last.get(name), found.kind) == ("passed", "refused"):
                print(f"{found.kind:9}{name}: {' '.join(found.words.split())[:400]}", flush=True)
            last[name] = found.kind
    print(f"{options.backend} {backend.version}: {', '.join(f'{tally[kind]} {kind}' for kind in KINDS)}", end="; ")
    print(f"{backend.questions} new questions in {backend.seconds:.0f} s")
    return int(tally["wrong"] > 0 and not options.keep)


if __name__ == "__main__":
    sys.exit(main())
