"""Writes the benchmark's results into docs/performance.md, and draws their charts."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- measured -->", "<!-- end of measured -->"


def markdown(columns, rows):
    lines = columns, ["---"] + ["---:"] * (len(columns) - 1), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def save(figure, name):
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "samebits"}):
        figure.savefig(DOCS / name, metadata={"Date": None, "Creator": None})


def draw(timings):
    rows = [row for row in reversed(timings) if row.target and row.target <= 3]
    figure = Figure(figsize=(8, 0.27 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    names = [row.work for row in rows]
    axes.barh(names, [row.ratio for row in rows], color="#3b6ea5", label="measured")
    axes.scatter([row.target for row in rows], names, color="black", marker="|", label="target")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("time over stock PyTorch's")
    axes.margins(y=0.01)
    axes.legend(loc="center right")
    save(figure, "performance.svg")


def draw_families(sweep):
    figure = Figure(figsize=(8, 0.27 * len(sweep) + 0.8), layout="constrained")
    axes = figure.subplots()
    points = [(x, family) for family in reversed(sweep) for x in sweep[family].values()]
    axes.scatter(*zip(*points, strict=True), color="#3b6ea5", alpha=0.7)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("time over stock PyTorch's, a point for each workload")
    save(figure, "families.svg")


def publish(timings, sweep, paragraphs):
    draw(timings)
    draw_families(sweep)
    page = DOCS / "performance.md"
    measured = "\n\n".join([START, *paragraphs, END])
    page.write_text(re.sub(f"{START}.*{END}", lambda _: measured, page.read_text(), flags=re.S))
