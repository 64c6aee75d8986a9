"""The functions of primitives/sums.py. None waits for the device, or copies anything to it.

So what only the device can see, an index out of bounds or a negative divisor in a tensor, is an
error of the device, as it is in PyTorch's own kernels.
"""

import contextlib
import dataclasses
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cuda import gate, runtime
from samebits.primitives.cuda.sums import plan, residues, shapes
from samebits.primitives.cuda.sums.plan import MODULES, THREADS, Plan, Term
from samebits.primitives.cuda.sums.residues import Steering
from samebits.primitives.cuda.sums.self_test import residue_trials
from samebits.primitives.cuda.sums.shapes import BIAS, DIVISOR, OUT, A, B, Layouts

Tensors = Sequence[Tensor | None]
"""One for each role but LIST."""


@dataclasses.dataclass
class _Tiers:
    """Lets tests force a tier, and count the outputs taken one by one into tiers 2 and 3."""

    first: int = 1
    tally: int = 0  # the address of two int64 counters
    residues: Steering | None = None  # in place of the choice by device and size


tiers = _Tiers()

_pack_call = struct.Struct("7Q3dq4Qq2Q").pack  # the fields of a Contraction before `pass`
_pack_lists = struct.Struct("3Q4q").pack
_NO_LISTS = (0, 0, 0)

_MOST_PLANS = 2048
plans: dict[tuple[Any, ...], Plan] = {}
"""By all that they depend on. Shapes are checked only when a plan is made."""


def _layouts(tensors: Tensors) -> Layouts:
    return tuple([None if x is None else (x.shape, x.stride(), x.dtype) for x in tensors])


def _processors(x: Tensor) -> int:
    return runtime.properties(x.device).processors


def _remembered(key: tuple[Any, ...], make: Callable[[], Plan]) -> Plan | None:
    """None if no kernel takes so many axes."""
    found = plans.get(key)
    if found is None:
        if len(plans) >= _MOST_PLANS:
            plans.clear()
        with contextlib.suppress(plan.TooManyAxes):
            found = plans[key] = make()
    return found


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


def _address(x: Tensor) -> int:
    address = x.data_ptr()
    if x.is_neg():
        raise RuntimeError("expected a tensor without a lazy sign")
    if not address and x.numel():
        raise RuntimeError("expected a tensor that has memory")
    return address


def trusts_residues(device: torch.device) -> bool:
    def product(a: Tensor, b: Tensor, dtype: torch.dtype | None, bias: Tensor, *_: Any) -> Any:
        smallest = Steering(memory=1)
        return _contract(
            Term.PRODUCT, a, None, False, dtype, b=b, bias=bias, beta=1, steering=smallest
        )

    is_suited = residues.suits(runtime.properties(device))
    return is_suited and gate.residues_pass(device, product, residue_trials)


def _from_residues(
    chosen: Plan, device: torch.device, steering: Steering | None
) -> residues.Attempt | None:
    if tiers.first != 1:
        return None
    steering = steering or tiers.residues
    panels = residues.panels(chosen, runtime.properties(device), steering)
    if panels is None or not (steering or trusts_residues(device)):
        return None
    return residues.Attempt(panels, device)


def _run(
    chosen: Plan,
    tensors: Tensors,
    device: torch.device,
    alpha: float = 1.0,
    beta: float = 0.0,
    divisor: int = 1,
    correction: float = 0.0,
    lists: tuple[int, int, int] = _NO_LISTS,
    steering: Steering | None = None,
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
    attempt = _from_residues(chosen, device, steering) if chosen.matrices else None
    steps = tiers.first, tiers.tally, attempt.is_left if attempt else 0
    call = _pack_call(*addresses, starts, *numbers, partials, listed, entries, rows, *steps)
    if attempt:
        attempt.launch(call + chosen.launches[0].constants)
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
    steering: Steering | None = None,
) -> Any:
    divisors = None
    if isinstance(divisor, Tensor):
        divisors, divisor = divisor, 1
    _require(divisor >= 0, "a divisor is negative")
    tensors = a, b, present, out, bias, divisors
    layouts, processors = _layouts(tensors), _processors(a)

    def make() -> Plan:
        by = 1 if divisors is None else divisors
        if b is None:
            loops = cpu.native.plan_total(a, dims, keepdim, dtype, by)
        elif dims is None:
            loops = cpu.native.plan_matmul(a, b, dtype, bias, 1.0, 1.0, present, out)
        else:
            loops = cpu.native.plan_dot(
                a, b, dims, keepdim, dtype, bias, 1.0, 1.0, by, present, out
            )
        sums = shapes.contraction(layouts, dtype or a.dtype, loops)
        in_tiles = term == Term.PRODUCT and divisors is None
        return plan.contraction(sums, term, root, processors, in_tiles)

    key = layouts, None if dims is None else tuple(dims), keepdim, dtype, term, root, processors
    if (chosen := _remembered(key, make)) is None:
        return runtime.NO_KERNEL
    numbers = alpha, 0 if bias is None else beta, divisor, correction
    return _run(chosen, tensors, a.device, *numbers, steering=steering)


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
    _require(order in (1, 2), "only norms of order 1 and 2 are exact sums")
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
    _require(correction > -math.inf, "the correction is NaN or minus infinity")
    correction = min(correction, 2.0**64)  # above any count
    return _contract(Term.VARIANCE, x, dims, keepdim, dtype, correction=correction, root=root)


def running_total(x: Tensor, dim: int, dtype: torch.dtype | None) -> Any:
    layouts, processors = _layouts((x,)), _processors(x)

    def make() -> Plan:
        loops = cpu.native.plan_running_total(x, dim, dtype)
        return plan.scan(shapes.scan(layouts, dtype or x.dtype, loops), processors)

    if (chosen := _remembered(("scan", layouts, dim, dtype, processors), make)) is None:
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
    device, layouts, processors = base.device, _layouts(tensors), _processors(base)

    def make() -> Plan:
        call = base, dim, index, source, rows, weights, alpha, divisor, dtype
        loops = cpu.native.plan_scatter_total(*call)
        source_rows = source.shape[dim] if source.ndim else 1
        lists = source_rows, len(index), 0 if rows is None else rows.stride(0)
        return plan.scatter(shapes.scatter(layouts, dtype or base.dtype, loops, *lists), processors)

    key = "scatter", layouts, _layouts((index, rows)), dim, dtype, processors
    if (chosen := _remembered(key, make)) is None:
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
