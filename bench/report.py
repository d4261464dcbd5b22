"""Turns timings into Markdown tables and an SVG chart."""

from dataclasses import dataclass
from html import escape
from statistics import geometric_mean

from cases import Case

# A title, and the target as ONNX Runtime's time over ours.
GROUPS = {
    "ops": ("Composite ops, against ONNX Runtime's kernels", "mean 1.5, lowest 0.9"),
    "own": ("Formulas that no built-in rule has", "none"),
    "bodies": ("ONNX's function bodies, run by both", "3"),
    "products": ("Attention and 4-bit weights, built in and as a user's rule", "the user's as fast as ours"),
    "broadcasts": ("Broadcasts, 1 MiB", "mean 1.5, lowest 0.9"),
    "large broadcasts": ("Broadcasts, 48 MiB", "the same, and within 1.3 of a copy"),
    "models": ("Large models", "1.0"),
}


@dataclass(frozen=True)
class Timing:
    case: Case
    threads: int
    microseconds: dict[str, float]  # By engine: "opexpand", "onnxruntime", "copy", and any other peer.

    @property
    def ratio(self) -> float:
        return self.microseconds["onnxruntime"] / self.microseconds["opexpand"]

    @property
    def over_copy(self) -> float:
        return self.microseconds["opexpand"] / self.microseconds["copy"]


def table(rows: list[dict[str, str]]) -> str:
    columns = list(rows[0])
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def summary_row(group: str, timings: list[Timing]) -> dict[str, str]:
    title, target = GROUPS[group]
    row = {"work": title, "target": target}
    for threads in sorted({timing.threads for timing in timings}):
        ratios = [timing.ratio for timing in timings if timing.threads == threads]
        row[f"{threads} thread{'s' * (threads > 1)}: mean (lowest)"] = (
            f"{geometric_mean(ratios):.2f} ({min(ratios):.2f})"
        )
    return row


def case_row(case: Case, timings: list[Timing]) -> dict[str, str]:
    row = {"work": case.name, "size": case.size}
    for timing in timings:
        times = timing.microseconds
        cells = {"opexpand": f"{times['opexpand']:,.0f}", "ORT": f"{times['onnxruntime']:,.0f}"}
        cells["ratio"] = f"{timing.ratio:.2f}"
        if case.group not in ("models", "products"):
            cells["ours / copy"] = f"{timing.over_copy:.2f}"
        cells |= {peer: f"{time:,.0f}" for peer, time in times.items() if "torch" in peer.lower()}
        row |= {f"{column} ({timing.threads})": cell for column, cell in cells.items()}
    return row


def by_group(timings: list[Timing]) -> dict[str, list[Timing]]:
    groups = {group: [timing for timing in timings if timing.case.group == group] for group in GROUPS}
    return {group: members for group, members in groups.items() if members}


def summary(timings: list[Timing]) -> str:
    return table([summary_row(group, members) for group, members in by_group(timings).items()])


def markdown(timings: list[Timing], conditions: str) -> str:
    text = f"# Benchmark results\n\n{conditions}\n\n{summary(timings)}"
    for group, members in by_group(timings).items():
        cases = {timing.case.label: timing.case for timing in members}.values()
        rows = [case_row(case, [timing for timing in members if timing.case is case]) for case in cases]
        text += f"\n## {GROUPS[group][0]}\n\n{table(rows)}"
    return text


def chart(timings: list[Timing], caption: str) -> str:
    """One bar for each op, formula and model: the geometric mean of its ratios over sizes and thread counts."""
    ratios: dict[str, list[float]] = {}
    for timing in timings:
        if timing.case.group in ("ops", "own", "models"):
            ratios.setdefault(timing.case.name, []).append(timing.ratio)
    bars = {name: geometric_mean(values) for name, values in ratios.items()}
    left, top, pitch, width = 190, 58, 22, 720
    scale = (width - left - 60) / max([1.0, *bars.values()])
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}" font-family="sans-serif"'
        ' font-size="13" fill="#24292f">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-size="15" font-weight="bold">Speed of opexpand, relative to ONNX Runtime</text>',
        f'<text x="12" y="42" fill="#57606a">{escape(caption)}</text>',
        f'<line x1="{left + scale:.0f}" x2="{left + scale:.0f}" y1="{top - 4}" y2="{bottom + 4}" stroke="#8c959f"/>',
        f'<text x="{left + scale:.0f}" y="{bottom + 19}" text-anchor="middle" fill="#57606a">ONNX Runtime</text>',
    ]
    for row, (name, ratio) in enumerate(bars.items()):
        y, colour = top + row * pitch, "#0969da" if ratio >= 1 else "#bc4c00"
        parts += [
            f'<text x="{left - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{ratio * scale:.0f}" height="16" fill="{colour}" opacity="0.85"/>',
            f'<text x="{left + max(ratio, 1) * scale + 6:.0f}" y="{y + 13}">{ratio:.2f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
