"""What the commands find. A report prints as on the command line, and `data` is what its `--json` gives."""

from __future__ import annotations

import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Finding:
    """The illegal nodes of one op that meet the same fate: "expanded", "folded" or "blocked"."""

    op: str
    outcome: str
    count: int
    why_illegal: str
    rules: list[str]
    nodes: list[str]
    advice: list[str]


@dataclass(frozen=True)
class Cause:
    """Why some nodes are blocked."""

    what: str
    count: int
    nodes: list[str]
    advice: list[str]


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return (
            "<tr>"
            + "".join(f'<{tag} style="text-align:left">{html.escape(str(cell))}</{tag}>' for cell in cells)
            + "</tr>"
        )

    body = "".join(row("td", cells) for cells in rows)
    return body and f"<table>{row('th', header)}{body}</table>"


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{html.escape(line)}</p>" for line in lines if line)


class _Report:
    """It is true if all went well."""

    def __init__(self, text: str, passed: bool) -> None:
        self._text = text
        self._passed = passed

    def __bool__(self) -> bool:
        return self._passed

    def __repr__(self) -> str:
        return self._text


class CheckReport(_Report):
    """How a model stands with a target. It is true if `rewrite` would succeed."""

    def __init__(self, text: str, data: str, accepted: bool) -> None:
        super().__init__(text, accepted)
        self.data: dict[str, Any] = json.loads(data)
        self.illegal_nodes: int = self.data["illegal_nodes"]
        self.blocked_nodes: int = self.data["blocked_nodes"]
        self.findings = [Finding(*(each[field.name] for field in fields(Finding))) for each in self.data["findings"]]
        self.causes = [Cause(**each) for each in self.data["causes"]]

    def _repr_html_(self) -> str:
        causes = ((each.what, each.count, "; ".join(each.advice)) for each in self.causes)
        findings = (
            (each.op, each.count, each.why_illegal, " > ".join(each.rules) or each.outcome) for each in self.findings
        )
        backend = self.data.get("backend")
        outcome = f"Backend {backend['name']}: {backend['outcome']}. {backend['fault']}" if backend else ""
        return (
            _paragraphs(self._text.splitlines()[:1])
            + _table(("cause", "nodes", "try"), causes)
            + _table(("op", "nodes", "why", "becomes"), findings)
            + _paragraphs([*self.data["warnings"], *self.data["notes"], outcome])
        )


class Verdict(_Report):
    """The comparison of two models. `outcome` is "passed", "failed" or "not verified"; only the first is true."""

    def __init__(self, text: str, data: str) -> None:
        self.data: dict[str, Any] = json.loads(data)
        self.outcome: str = self.data["verdict"]
        super().__init__(text, self.outcome == "passed")

    def _repr_html_(self) -> str:
        samples = ((each["label"], each["reference"], each["verdict"]) for each in self.data["samples"])
        return _table(("sample", "reference", "verdict"), samples) + _paragraphs(self._text.splitlines())


class Accuracy(_Report):
    """How near one model is to another. It is true unless an output is below `min_snr`."""

    def __init__(self, text: str, data: str, svg: str) -> None:
        self.data: dict[str, Any] = json.loads(data)
        self.outputs: list[dict[str, Any]] = self.data["outputs"]
        self.layers: list[dict[str, Any]] = self.data["layers"]
        self.svg = svg
        super().__init__(text, self.data["accepted"])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._text)}</pre>{self.svg if self.layers else ''}"


class TestReport(_Report):
    """The generated tests of an op's rules. `outcome` is as a verdict's: it takes an independent reference to pass."""

    # It is no test case, whatever pytest makes of its name.
    __test__ = False

    def __init__(self, text: str, verdict: int) -> None:
        self.outcome = ("passed", "failed", "not verified")[verdict]
        super().__init__(text, self.outcome == "passed")

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._text)}</pre>"
