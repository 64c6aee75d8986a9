"""Writes the benchmark's results into docs/performance.md, and draws their chart."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- measured -->", "<!-- end of measured -->"


def markdown(columns, rows):
    lines = columns, ["---"] + ["---:"] * (len(columns) - 1), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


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
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "samebits"}):
        figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


def publish(timings, paragraphs):
    draw(timings)
    page = DOCS / "performance.md"
    measured = "\n\n".join([START, *paragraphs, END])
    page.write_text(re.sub(f"{START}.*{END}", lambda _: measured, page.read_text(), flags=re.S))
