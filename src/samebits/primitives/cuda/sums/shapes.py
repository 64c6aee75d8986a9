"""Checks the shapes of a call as the CPU does, and turns them into axes. No tensor is touched."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from samebits.primitives.dtypes import FLOATS

ROLES = A, B, PRESENT, OUT, BIAS, DIVISOR, LIST = range(7)
"""The tensors of a call, as in csrc/cuda/sums/contraction.h."""

Sizes = tuple[int, ...]
Layout = tuple[Sizes, Sizes, torch.dtype]
"""A tensor's sizes, strides and dtype."""


class Axis(NamedTuple):
    size: int
    steps: Sizes  # for each role, in elements


class Sums(NamedTuple):
    """Sums along `terms`, one for each index in `outputs`. Both have their innermost axis last."""

    layouts: dict[int, Layout]
    outputs: list[Axis]
    terms: list[Axis]


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


def _require_shapes(condition: bool, problem: str, a: Sizes, b: Sizes) -> None:
    require(condition, f"{problem}: {list(a)} and {list(b)}")


def _require_float(dtype: torch.dtype) -> None:
    if dtype.is_complex or (dtype.is_floating_point and dtype not in FLOATS):
        raise NotImplementedError(str(dtype))
    require(dtype in FLOATS, "expected a floating-point tensor")


def _wrapped(dim: int, ndim: int) -> int:
    dim, count = operator.index(dim), max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"Dimension out of range (expected to be in range of [{-count}, {count - 1}], "
            f"but got {dim})"
        )
    return dim % count


def _padded(sizes: Sizes, ndim: int) -> Sizes:
    return (1,) * (ndim - len(sizes)) + tuple(sizes)


def _steps(layout: Layout | None, ndim: int) -> list[int]:
    """The strides of a tensor that is broadcast to `ndim` dimensions."""
    sizes, strides = layout[:2] if layout else ((), ())
    own = [stride if size != 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
    return [0] * (ndim - len(own)) + own


def _axes(sizes: Sizes, steps: dict[int, list[int]]) -> list[Axis]:
    return [
        Axis(size, tuple(steps[role][d] if role in steps else 0 for role in ROLES))
        for d, size in enumerate(sizes)
    ]


def _joined(a: Sizes, b: Sizes, kept: int = 0) -> Sizes:
    """What the sizes broadcast to, without their last `kept`."""
    ndim = max(len(a), len(b))
    pairs = list(zip(_padded(a, ndim), _padded(b, ndim), strict=True))[: ndim - kept]
    fits = all(x == y or 1 in (x, y) for x, y in pairs)
    _require_shapes(fits, "the shapes do not broadcast", a, b)
    return tuple(y if x == 1 else x for x, y in pairs)


def _require_broadcast(layout: Layout, to: Sizes, problem: str) -> None:
    sizes = layout[0]
    fits = len(sizes) <= len(to) and all(
        x in (1, y) for x, y in zip(_padded(sizes, len(to)), to, strict=True)
    )
    _require_shapes(fits, problem, sizes, to)


def _result(sizes: Sizes, dtype: torch.dtype) -> Layout:
    _require_float(dtype)
    strides, stride = [], 1
    for size in reversed(sizes):
        strides.append(stride)
        stride *= max(size, 1)
    require(stride < 1 << 63, "the result has too many elements")
    return tuple(sizes), tuple(reversed(strides)), dtype


def _complete(
    layouts: dict[int, Layout], sizes: Sizes, terms: Sizes, dtype: torch.dtype | None
) -> None:
    """Checks the tensors beside the factors, and adds the result unless it was given."""
    if bias := layouts.get(BIAS):
        _require_float(bias[2])
        _require_broadcast(bias, sizes, "the bias does not broadcast to the result")
    if divisor := layouts.get(DIVISOR):
        require(divisor[2] == torch.int64, "expected an int or int64 divisor")
        _require_broadcast(divisor, sizes, "the divisor does not broadcast to the result")
    if present := layouts.get(PRESENT):
        require(present[2] == torch.bool, "expected a bool tensor for `present`")
        _require_broadcast(present, terms, "`present` does not broadcast to the terms")
    if out := layouts.get(OUT):
        _require_float(out[2])
        _require_shapes(out[0] == sizes, "`out` does not have the result's shape", out[0], sizes)
        require(dtype in (None, out[2]), "`out` has another dtype")
        repeats = any(size > 1 and stride == 0 for size, stride in zip(*out[:2], strict=True))
        require(0 in sizes or not repeats, "several elements of `out` share one memory location")
    else:
        layouts[OUT] = _result(sizes, dtype or layouts[A][2])


def reduction(
    layouts: dict[int, Layout], dims: Sequence[int], keepdim: bool, dtype: torch.dtype | None
) -> Sums:
    a, b = layouts[A], layouts.get(B, layouts[A])
    _require_float(a[2])
    _require_float(b[2])
    joint = _joined(a[0], b[0])
    reduced: set[int] = set()
    for dim in (_wrapped(d, len(joint)) for d in dims):
        require(dim not in reduced, f"dim {dim} appears multiple times in the list of dims")
        reduced.add(dim)
    kept = [d for d in range(len(joint)) if keepdim or d not in reduced]
    _complete(layouts, tuple(1 if d in reduced else joint[d] for d in kept), joint, dtype)
    steps = {role: _steps(layouts.get(role), len(joint)) for role in (A, B, PRESENT)}
    for role in OUT, BIAS, DIVISOR:
        own = dict(zip(kept, _steps(layouts.get(role), len(kept)), strict=True))
        steps[role] = [own.get(d, 0) for d in range(len(joint))]
    axes = list(enumerate(_axes(joint, steps)))
    outputs = [axis for d, axis in axes if d not in reduced]
    return Sums(layouts, outputs, [axis for d, axis in axes if d in reduced])


def product(layouts: dict[int, Layout], dtype: torch.dtype | None) -> Sums:
    (a, _, a_dtype), (b, _, b_dtype) = layouts[A], layouts[B]
    _require_float(a_dtype)
    _require_float(b_dtype)
    fits = min(len(a), len(b)) >= 2 and a[-1] == b[-2]
    _require_shapes(fits, "the shapes cannot be multiplied", a, b)
    sizes = (*_joined(a, b, kept=2), a[-2], b[-1])
    _complete(layouts, sizes, a, dtype)
    # The last three axes are the rows, the columns and the terms.
    steps = {role: _steps(layouts.get(role), len(sizes)) for role in layouts}
    for role, own in steps.items():
        if role == B:
            own[-2:] = 0, own[-1], own[-2]
        else:
            own.insert(-1 if role in (A, PRESENT) else len(own), 0)
    *outputs, terms = _axes((*sizes, a[-1]), steps)
    return Sums(layouts, outputs, [terms])


def scan(x: Layout, dim: int, dtype: torch.dtype | None) -> Sums:
    _require_float(x[2])
    dim, sizes = _wrapped(dim, len(x[0])), _padded(x[0], 1)
    layouts = {A: x, OUT: _result(x[0], dtype or x[2])}
    lines = _axes(sizes, {role: _steps(layout, len(sizes)) for role, layout in layouts.items()})
    along = lines.pop(dim)
    return Sums(layouts, lines, [along])


def scatter(
    layouts: dict[int, Layout],
    dim: int,
    index: Layout,
    rows: Layout | None,
    dtype: torch.dtype | None,
) -> Sums:
    """The source is A, the weights B, and the base BIAS. The terms are the source's rows, and then
    the entries, whose LIST step is that of `rows`.
    """
    source, base = layouts[A], layouts[BIAS]
    _require_float(base[2])
    _require_float(source[2])
    dim, sizes, source_sizes = (
        _wrapped(dim, len(base[0])),
        _padded(base[0], 1),
        _padded(source[0], 1),
    )
    fits = len(source[0]) == len(base[0]) and all(
        d == dim or x == y for d, (x, y) in enumerate(zip(source_sizes, sizes, strict=True))
    )
    _require_shapes(fits, "the source's slices do not match the base's", source[0], base[0])
    for indices in index, rows or index:
        fits = indices[2] == torch.int64 and len(indices[0]) == 1
        require(fits, "expected a 1-D int64 tensor of indices")
    (entries,) = index[0]
    if entries and (sizes[dim] == 0 or (rows and source_sizes[dim] == 0)):
        raise IndexError("an index is out of bounds for a dimension with size 0")
    row_count = rows[0][0] if rows else source_sizes[dim]
    require(row_count == entries, "expected one index for each row of the source")
    if weights := layouts.get(B):
        _require_float(weights[2])
        require(weights[0] == (entries,), "expected one weight for each index")
    if divisor := layouts.get(DIVISOR):
        require(divisor[2] == torch.int64, "expected an int or int64 divisor")
        require(divisor[0] == (sizes[dim],), "expected one divisor for each slice of the base")
    layouts[OUT] = _result(base[0], dtype or base[2])

    steps = {role: _steps(layouts[role], len(sizes)) for role in (A, OUT, BIAS)}
    row_step, steps[A][dim] = steps[A][dim], 0
    for role, step in (DIVISOR, _steps(divisor, 1)[0]), (LIST, 1):
        steps[role] = [step if d == dim else 0 for d in range(len(sizes))]
    listed = {A: [row_step, 0], B: [*_steps(weights, 1), 0], LIST: [0, *_steps(rows, 1)]}
    return Sums(layouts, _axes(sizes, steps), _axes((source_sizes[dim], entries), listed))
