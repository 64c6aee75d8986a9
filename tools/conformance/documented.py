"""The error that the documentation allows a computation, from the ATen ops that it calls."""

import functools
import math
import re
from pathlib import Path
from typing import NamedTuple

import torch
from tensors import tensors_in
from torch.utils._python_dispatch import TorchDispatchMode

from samebits.dispatch.listing import listed_ops

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"

ONE_ROUNDING = 0.5  # epsilons, at most
# The page has root mean squares, of which one rounding gives 0.2. Over the few thousand elements of
# a sample, the largest error of a formula is taken to be at most this many times its own.
PEAK = 8
TYPICAL = 0.2  # for a formula that no sample measures, or that its samples leave unrounded
LAPACK_SVD = 100  # in float64, it ends its iteration at about this many epsilons


class Allowance(NamedTuple):
    """In epsilons of the largest value."""

    ours: float
    stock: float
    steps: int
    is_rounded_once: bool  # then each element has to be the nearest to its exact value


def kind_of(inputs):
    tensors = tensors_in(inputs)
    if any(x.layout != torch.strided for x in tensors):
        return "sparse"
    return "complex" if any(x.is_complex() for x in tensors) else ""


@functools.cache
def _rows():
    return {(name, row.inputs): row for row in listed_ops() for name in row.overloads}


def row_of(name, kind):
    return _rows().get((name, kind)) or _rows().get((name, ""))


@functools.cache
def _errors():
    """Ours and stock's, for each formula that has been measured."""
    row = r"^\| (`\S+`(?: \(\w+\))?) \|.* \| ([\d.]+) \| ([\d.]+) \|$"
    found = re.findall(row, PAGE.read_text("utf-8"), re.M)
    return {label.replace("`", ""): (float(ours), float(stock)) for label, ours, stock in found}


class Calls(TorchDispatchMode):
    """Lists the ops on floats below autograd, each with the kind of its inputs."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        results = op(*args, **kwargs or {})
        tensors = tensors_in((args, kwargs, results))
        if any(x.is_floating_point() or x.is_complex() for x in tensors):
            name, kind = op.name().removeprefix("aten::"), kind_of(tensors)
            if name.partition(".")[0] in ("norm", "linalg_vector_norm"):
                order = args[1] if len(args) > 1 and args[1] is not None else 2
                if order not in ((2,) if kind == "complex" else (0, 1, 2, math.inf, -math.inf)):
                    name = "a norm whose order makes it a formula"
            if kind == "sparse" and any(x.is_complex() for x in tensors):
                name = "a formula over the parts of complex numbers"
            self.found.append((name, kind))
        return results


def _is_exact(row):
    return row is not None and row.kind == "exact"


def allowance(calls):
    """The errors of the steps add up. An op without a row counts as a formula."""
    rows = [row for call in calls if not (row := row_of(*call)) or row.kind != "untouched"]
    ours = stock = 0
    for row in rows:
        errors = [PEAK * max(TYPICAL, x) for x in _errors().get(row and row.label, (0, 0))]
        ours += ONE_ROUNDING if _is_exact(row) else errors[0]
        stock += LAPACK_SVD if row and row.op == "_linalg_svd" else errors[1]
    return Allowance(ours, stock, len(rows), len(rows) == 1 and _is_exact(rows[0]))
