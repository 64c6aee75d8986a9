"""The loops of a call, from the native `plan_` functions, which have checked it as for the CPU."""

from typing import Any, NamedTuple

import torch

ROLES = A, B, PRESENT, OUT, BIAS, DIVISOR, LIST = range(7)
"""The tensors of a call, as in csrc/cuda/sums/contraction.h."""

Sizes = tuple[int, ...]
Layout = tuple[Sizes, Sizes, torch.dtype]
"""A tensor's sizes, strides and dtype."""

Layouts = tuple[Layout | None, ...]
"""One for each role but LIST."""

Described = tuple[int, Sizes]
"""An axis as the native code gives it, without the LIST step."""


class Axis(NamedTuple):
    size: int
    steps: Sizes  # for each role, in elements


class Sums(NamedTuple):
    """Sums along `terms`, one for each index in `outputs`. Both have their innermost axis last."""

    layouts: dict[int, Layout]
    outputs: list[Axis]
    terms: list[Axis]


def _axis(described: Described) -> Axis:
    size, steps = described
    return Axis(size, (*steps, 0))


def _axes(described: list[Described]) -> list[Axis]:
    return [_axis(axis) for axis in reversed(described)]


def _with_result(
    layouts: Layouts, sizes: Sizes, strides: Sizes, dtype: torch.dtype
) -> dict[int, Layout]:
    given = {role: layout for role, layout in enumerate(layouts) if layout}
    return {OUT: (sizes, strides, dtype)} | given


def contraction(layouts: Layouts, dtype: torch.dtype, plan: Any) -> Sums:
    """From the native plan of a reduction or of a matrix product."""
    sizes, strides, outputs, terms = plan
    return Sums(_with_result(layouts, sizes, strides, dtype), _axes(outputs), _axes(terms))


def scan(layouts: Layouts, dtype: torch.dtype, plan: Any) -> Sums:
    sizes, strides, lines, along = plan
    return Sums(_with_result(layouts, sizes, strides, dtype), _axes(lines), [_axis(along)])


def scatter(
    layouts: Layouts, dtype: torch.dtype, plan: Any, source_rows: int, entries: int, row_step: int
) -> Sums:
    """The source is A, the weights B, and the base BIAS. The terms are the source's rows, and then
    the entries, whose LIST step is that of `rows`.
    """
    sizes, strides, within_slice, (destinations, steps) = plan
    # The steps of A and B come first, and belong to the terms.
    outputs = [Axis(destinations, (0, 0, *steps[B + 1 :], 1)), *_axes(within_slice)]
    terms = [
        Axis(source_rows, (*steps[: B + 1], *(0,) * (LIST - B))),
        Axis(entries, (*(0,) * LIST, row_step)),
    ]
    return Sums(_with_result(layouts, sizes, strides, dtype), outputs, terms)
