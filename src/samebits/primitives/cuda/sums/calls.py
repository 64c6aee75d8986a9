"""The functions of primitives/sums.py. None waits for the device, or copies anything to it.

So what only the device can see, an index out of bounds or a negative divisor in a tensor, is an
error of the device, as it is in PyTorch's own kernels.
"""

import dataclasses
import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.primitives.bypass import bypass
from samebits.primitives.cuda import runtime
from samebits.primitives.cuda.sums import plan, shapes
from samebits.primitives.cuda.sums.plan import MODULES, THREADS, Plan, Term
from samebits.primitives.cuda.sums.shapes import BIAS, DIVISOR, OUT, A, B, Layout, require

Tensors = Sequence[Tensor | None]
"""One for each role but LIST."""

Layouts = tuple[Layout | None, ...]


@dataclasses.dataclass
class _Tiers:
    """Lets tests force a tier, and count the outputs taken one by one into tiers 2 and 3."""

    first: int = 1
    tally: int = 0  # the address of two int64 counters


tiers = _Tiers()

_pack_call = struct.Struct("7Q3dq4QqQ").pack  # the fields of a Contraction before `pass`
_pack_lists = struct.Struct("3Q4q").pack
_NO_LISTS = (0, 0, 0)

_remembered = functools.lru_cache(maxsize=2048)


def _layouts(tensors: Tensors) -> Layouts:
    return tuple([None if x is None else (x.shape, x.stride(), x.dtype) for x in tensors])


def _by_role(layouts: Layouts) -> dict[int, Layout]:
    return {role: layout for role, layout in enumerate(layouts) if layout}


def _processors(x: Tensor) -> int:
    return runtime.properties(x.device).processors


@_remembered
def _contraction_plan(
    layouts: Layouts,
    dims: tuple[int, ...] | None,
    keepdim: bool,
    dtype: torch.dtype | None,
    term: Term,
    root: bool,
    processors: int,
) -> Plan:
    """Without `dims`, it is a matrix product."""
    known = _by_role(layouts)
    if dims is None:
        sums = shapes.product(known, dtype)
    else:
        sums = shapes.reduction(known, dims, keepdim, dtype)
    in_tiles = term == Term.PRODUCT and DIVISOR not in known
    return plan.contraction(sums, term, root, processors, in_tiles)


@_remembered
def _scan_plan(x: Layout, dim: int, dtype: torch.dtype | None, processors: int) -> Plan:
    return plan.scan(shapes.scan(x, dim, dtype), processors)


@_remembered
def _scatter_plan(
    layouts: Layouts,
    dim: int,
    index: Layout,
    rows: Layout | None,
    dtype: torch.dtype | None,
    processors: int,
) -> Plan:
    return plan.scatter(shapes.scatter(_by_role(layouts), dim, index, rows, dtype), processors)


def _address(x: Tensor) -> int:
    address = x.data_ptr()
    if x.is_neg():
        raise RuntimeError("expected a tensor without a lazy sign")
    if not address and x.numel():
        raise RuntimeError("expected a tensor that has memory")
    return address


def _run(
    chosen: Plan,
    tensors: Tensors,
    device: torch.device,
    alpha: float = 1.0,
    beta: float = 0.0,
    divisor: int = 1,
    correction: float = 0.0,
    lists: tuple[int, int, int] = _NO_LISTS,
) -> Tensor:
    addresses = [0 if x is None else _address(x) for x in tensors]
    out = tensors[OUT]
    if out is None:
        out = runtime.empty(chosen.result[0], chosen.result[2], device)
        addresses[OUT] = out.data_ptr()
    elif chosen.launches:
        start, end = addresses[OUT], addresses[OUT] + chosen.spans[OUT]
        for role, (address, span) in enumerate(zip(addresses, chosen.spans, strict=True)):
            if span and role != OUT and address < end and start < address + span:
                raise RuntimeError("`out` may share memory with an input")
    if chosen.swaps:
        addresses[A], addresses[B] = addresses[B], addresses[A]
    partials = listed = 0
    if chosen.partial_words:
        # PyTorch's allocator hands this memory out again only to later work on the same stream.
        scratch = runtime.empty((chosen.partial_words + chosen.listed_words,), torch.int64, device)
        partials = scratch.data_ptr()
        listed = partials + 8 * chosen.partial_words if chosen.listed_words else 0
    starts, entries, rows = lists
    numbers = alpha, beta, correction, divisor
    call = _pack_call(
        *addresses, starts, *numbers, partials, listed, entries, rows, tiers.first, tiers.tally
    )
    for kernel, blocks, constants in chosen.launches:
        MODULES[kernel].launch(kernel, device, blocks, THREADS, call + constants)
    return out


def _contract(
    term: Term,
    a: Tensor,
    dims: Sequence[int] | None,
    keepdim: bool,
    dtype: torch.dtype | None,
    *,
    b: Tensor | None = None,
    present: Tensor | None = None,
    out: Tensor | None = None,
    bias: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    divisor: int | Tensor = 1,
    correction: float = 0.0,
    root: bool = False,
) -> Any:
    divisors = None
    if isinstance(divisor, Tensor):
        divisors, divisor = divisor, 1
    require(divisor >= 0, "a divisor is negative")
    tensors = a, b, present, out, bias, divisors
    key = None if dims is None else tuple(dims)
    try:
        chosen = _contraction_plan(
            _layouts(tensors), key, keepdim, dtype, term, root, _processors(a)
        )
    except plan.TooManyAxes:
        return runtime.NO_KERNEL
    return _run(chosen, tensors, a.device, alpha, 0 if bias is None else beta, divisor, correction)


def total(
    x: Tensor, dims: Sequence[int], keepdim: bool, dtype: torch.dtype | None, divisor: int | Tensor
) -> Any:
    return _contract(Term.VALUE, x, dims, keepdim, dtype, divisor=divisor)


def dot(
    a: Tensor,
    b: Tensor,
    dims: Sequence[int] | None,
    keepdim: bool,
    dtype: torch.dtype | None,
    bias: Tensor | None,
    alpha: float,
    beta: float,
    divisor: int | Tensor,
    present: Tensor | None,
    out: Tensor | None,
) -> Any:
    is_square = a is b and dims is not None and present is None and bias is None
    return _contract(
        Term.SQUARE if is_square else Term.PRODUCT,
        a,
        dims,
        keepdim,
        dtype,
        b=b,
        present=present,
        out=out,
        bias=bias,
        alpha=alpha,
        beta=beta,
        divisor=divisor,
    )


def matmul(
    a: Tensor,
    b: Tensor,
    dtype: torch.dtype | None,
    bias: Tensor | None,
    alpha: float,
    beta: float,
    present: Tensor | None,
    out: Tensor | None,
) -> Any:
    return dot(a, b, None, False, dtype, bias, alpha, beta, 1, present, out)


def norm(
    x: Tensor, dims: Sequence[int], order: float, keepdim: bool, dtype: torch.dtype | None
) -> Any:
    require(order in (1, 2), "only norms of order 1 and 2 are exact sums")
    term = Term.MAGNITUDE if order == 1 else Term.SQUARE
    return _contract(term, x, dims, keepdim, dtype, root=order == 2)


def variance(
    x: Tensor,
    dims: Sequence[int],
    correction: float,
    root: bool,
    keepdim: bool,
    dtype: torch.dtype | None,
) -> Any:
    require(correction > -math.inf, "the correction is NaN or minus infinity")
    correction = min(correction, 2.0**64)  # above any count
    return _contract(Term.VARIANCE, x, dims, keepdim, dtype, correction=correction, root=root)


def running_total(x: Tensor, dim: int, dtype: torch.dtype | None) -> Any:
    try:
        chosen = _scan_plan((x.shape, x.stride(), x.dtype), dim, dtype, _processors(x))
    except plan.TooManyAxes:
        return runtime.NO_KERNEL
    return _run(chosen, (x, None, None, None, None, None), x.device)


def scatter_total(
    base: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    rows: Tensor | None,
    weights: Tensor | None,
    alpha: float,
    divisor: Tensor | None,
    dtype: torch.dtype | None,
) -> Any:
    tensors: list[Tensor | None] = [source, weights, None, None, None, None]
    tensors[BIAS], tensors[DIVISOR] = base, divisor
    device = base.device
    try:
        indices = _layouts((index, rows))
        chosen = _scatter_plan(_layouts(tensors), dim, *indices, dtype, _processors(base))
    except plan.TooManyAxes:
        return runtime.NO_KERNEL
    if not chosen.launches and not len(index):
        return _run(chosen, tensors, device)
    with bypass():
        ordered, entries = torch.sort(index.contiguous())
    (destinations, source_rows), count = chosen.extents, len(index)
    starts = runtime.empty((destinations + 1,), torch.int64, device)
    rows_at, row_step = (0, 0) if rows is None else (_address(rows), rows.stride(0))
    addresses = ordered.data_ptr(), rows_at, starts.data_ptr()
    lists = _pack_lists(*addresses, count, destinations, source_rows, row_step)
    blocks = min(max(destinations, count) // THREADS + 1, plan.MOST_BLOCKS)
    MODULES["reduce"].launch("find_lists", device, blocks, THREADS, lists)
    return _run(
        chosen, tensors, device, alpha, 1.0, lists=(starts.data_ptr(), entries.data_ptr(), rows_at)
    )
