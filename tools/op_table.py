"""Writes docs/ops.md from the declarations. It keeps the measured errors unless told to measure."""

import argparse
import collections
import json
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

from samebits.dispatch.listing import listed_ops

PAGE = Path(__file__).parents[1] / "docs" / "ops.md"

INTRODUCTION = """# Ops

`tools/op_table.py` writes this page from the declarations, for PyTorch {version}; `samebits ops`
prints the same list for the PyTorch that you have. The names are ATen's. An in-place or `out=`
spelling has the row of its op. A composite that PyTorch takes apart by itself, such as
`cross_entropy`, has none: its parts do. [The contract](contract.md) defines the classes.
"""
FORMULAS = """Every step of a formula is exact, and is rounded to the working precision: float32, or
float64 for float64 results, unless the definition names another. The errors are those of float32
(or complex64) results against stock's float64 ones, in units of 2^-23: the root mean square of the
error over that of the values, and of that the median over the calls that PyTorch's OpInfo samples
make. Rounding once gives about 0.2. Most samples are small, so a difference of 0.1 can be chance.
An op with several results shows the one on which samebits compares worst, and a dash means that no
sample measures it. `make op-table` measures them again; stock's are from an x86-64 with AVX-512."""
REFUSED = """These raise `UnsupportedOpError` on floating-point inputs, as do other libraries' ops,
and dtypes and layouts that no row above names. Most are the private kernels of one
backend, which ordinary code does not reach."""


def cell(text):
    return re.sub(r"([|*<])", r"\\\1", text) if "`" not in text else escape_outside_code(text)


def escape_outside_code(text):
    parts = text.split("`")
    return "`".join(
        part.replace("|", r"\|") if i % 2 else cell(part) for i, part in enumerate(parts)
    )


def names(rows):
    return ", ".join(f"`{row.op}`" + f" ({row.inputs})" * bool(row.inputs) for row in rows)


def table(header, lines):
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def by_definition(rows):
    groups = collections.defaultdict(list)
    for row in rows:
        groups[row.definition].append(row)
    return table(("Ops", "Definition"), [(names(group), cell(d)) for d, group in groups.items()])


def page(errors):
    rows = collections.defaultdict(list)
    for row in listed_ops():
        rows[row.kind].append(row)
    formulas = [
        (names([row]), cell(row.definition), *errors.get(row.label, ("-", "-")))
        for row in rows["formula"]
    ]
    sections = [
        INTRODUCTION.format(version=".".join(torch.__version__.split(".")[:2])).rstrip(),
        *("## Exact", by_definition(rows["exact"])),
        *("## Formula", FORMULAS, table(("Op", "Definition", "Error", "Stock's"), formulas)),
        *("## Random", by_definition(rows["random"])),
        *("## Untouched", by_definition(rows["untouched"])),
        *("## Refused", REFUSED, textwrap.fill(names(rows["refused"]), 100)),
    ]
    return "\n\n".join(sections) + "\n"


def recorded_errors():
    found = re.findall(
        r"^\| (`\S+`(?: \(\w+\))?) \|.* \| ([\d.]+) \| ([\d.]+) \|$", PAGE.read_text("utf-8"), re.M
    )
    return {label.replace("`", ""): pair for label, *pair in found}


def measured_errors():
    command = [sys.executable, Path(__file__).parent / "conformance", "--errors"]
    errors = json.loads(subprocess.check_output(command))
    return {op: [f"{value:.2f}" for value in found[:2]] for op, found in errors.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", action="store_true")
    measure = parser.parse_args().measure
    PAGE.write_text(page(measured_errors() if measure else recorded_errors()), "utf-8")
