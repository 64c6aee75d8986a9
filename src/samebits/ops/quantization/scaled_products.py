"""Products of 8-bit float matrices, which have a scale for the whole or for each line."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from samebits.ops.define.declare import exact, require
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS
from samebits.primitives.elementwise import Formula
from samebits.primitives.float8 import SIGNED_FLOAT8S

_WHOLE, _BY_LINE = 0, 1  # PyTorch's ScalingType.TensorWise and RowWise
_BY_BLOCK = "only a scale for each matrix, or for each row and column, is supported"
_DIVIDED = (torch.float8_e4m3fn, torch.float8_e5m2)  # PyTorch's CPU ignores `scale_result` else
_GATHERED = 1 << 20  # terms at a time

_times = Formula(lambda x, scale: x * scale)


def _decoded(x: Tensor) -> Tensor:
    """A matrix in float32. On the CPU, a table is thrice as fast as PyTorch's conversion."""
    if not x.is_cpu:
        return x.float()
    if not x.is_contiguous() and x.t().is_contiguous():
        return _decoded(x.t()).t()
    table = torch.arange(256, dtype=torch.uint8, device="cpu").view(x.dtype).float()
    return table.index_select(0, x.view(torch.uint8).int().flatten()).view(x.shape)


def _factors(
    a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor
) -> tuple[Tensor, Tensor, float]:
    """Two matrices and a number, whose product is the scaled one.

    An element times both scales has 52 bits at most, so float64 holds every partial product.
    """
    a, b = _decoded(a), _decoded(b)
    if scale_a.numel() == 1 == scale_b.numel():
        alpha = scale_a.item() * scale_b.item()
        if 0 < abs(alpha) < math.inf:
            return a, b, alpha
    lines = (a, scale_a.reshape(-1, 1)), (b, scale_b.reshape(1, -1))
    return _times(*lines[0], dtype=torch.float64), _times(*lines[1], dtype=torch.float64), 1.0


def _in_8_bits(
    a: Tensor, b: Tensor, alpha: float, bias: Tensor, divisor: Tensor, dtype: torch.dtype
) -> Tensor:
    """(alpha * a @ b + bias) / divisor, rounded once."""
    fraction, exponent = math.frexp(divisor.item())
    gain = math.ldexp(1, -exponent)  # exact, and keeps what 8 bits can hold within float32's range
    estimate = sums.matmul(a, b, dtype=torch.float32, bias=bias, alpha=gain * alpha, beta=gain)
    estimate /= fraction
    # Those two roundings, and that of each product below, move it by 2^-24 of its size each.
    low, high = ((estimate * (1 + side * 2.0**-22)).to(dtype) for side in (-1, 1))
    undecided = (low.view(torch.uint8) != high.view(torch.uint8)).nonzero()
    if not len(undecided):
        return low
    for part in undecided.split(max(_GATHERED // (len(b) + 2), 1)):
        i, j = part.unbind(1)
        midpoint = estimate[i, j].bfloat16().double()  # a midpoint has 5 bits at most
        left = torch.column_stack([a[i].double() * alpha, bias[j].double(), -midpoint])
        last = torch.ones_like(midpoint), divisor.double().expand(len(j))
        side = sums.dot(left, torch.column_stack([b.t()[j], *last]), (1,)).sign() * divisor.sign()
        beside = midpoint + side * midpoint.abs() * 2.0**-10
        low.view(torch.uint8)[i, j] = beside.to(dtype).view(torch.uint8)
    return low


@exact("_scaled_mm")
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """(a * scale_a) @ (b * scale_b) + bias, over `scale_result` if `out_dtype` is float8_e4m3fn
    or float8_e5m2. `use_fast_accum` changes nothing.
    """
    require(a.ndim == 2 == b.ndim and a.shape[1] == len(b), "the shapes do not multiply")
    if not {a.dtype, b.dtype} <= SIGNED_FLOAT8S:
        raise NotImplementedError("the factors must be 8-bit floats")
    is_whole = scale_a.numel() == 1 == scale_b.numel()
    is_by_line = (scale_a.shape, scale_b.shape) == ((len(a), 1), (1, b.shape[1]))
    if not ((is_whole or is_by_line) and scale_a.dtype is torch.float32 is scale_b.dtype):
        raise NotImplementedError(_BY_BLOCK)
    if bias is not None:
        require(bias.numel() == b.shape[1], "expected a bias for each column")
        require(bias.dtype in FLOATS, "the bias must have 16 bits or more")
        bias = bias.reshape(-1)
    if scale_result is not None:
        is_number = scale_result.numel() == 1 and scale_result.dtype is torch.float32
        require(is_number, "scale_result must be a float scalar")
    require(out is None or dtype in (None, out.dtype), "out_dtype must be the output's dtype")
    scale_result = scale_result if dtype in _DIVIDED else None
    dtype = dtype or (a if out is None else out).dtype
    a, b, alpha = _factors(a, b, scale_a, scale_b)
    if dtype in FLOATS:
        return sums.matmul(a, b, dtype=dtype, bias=bias, alpha=alpha)
    if dtype not in SIGNED_FLOAT8S:
        raise NotImplementedError(f"a result in {dtype}")
    if scale_result is None:
        scale_result = a.new_ones(())
    bias = a.new_zeros(b.shape[1]) if bias is None else bias
    return _in_8_bits(a, b, alpha, bias, scale_result.reshape(()), dtype)


@exact("_scaled_mm_v2")
def scaled_mm_by_recipe(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipe_a: list[int],
    swizzle_a: list[int],
    scales_b: Sequence[Tensor],
    recipe_b: list[int],
    swizzle_b: list[int],
    bias: Tensor | None,
    dtype: torch.dtype | None,
    contraction: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """As `_scaled_mm`, with the recipes TensorWise and RowWise."""
    if recipe_a != recipe_b or recipe_a not in ([_WHOLE], [_BY_LINE]) or any(swizzle_a + swizzle_b):
        raise NotImplementedError(_BY_BLOCK)
    if [dim % 2 for dim in contraction] not in ([], [1, 0]):
        raise NotImplementedError("only a's columns can be contracted with b's rows")
    require(len(scales_a) == 1 == len(scales_b), "expected one scale for each factor")
    counts = (1, 1) if recipe_a == [_WHOLE] else (len(a), b.shape[-1])
    require((scales_a[0].numel(), scales_b[0].numel()) == counts, "the scales defy the recipe")
    scales = scales_a[0].reshape(counts[0], 1), scales_b[0].reshape(1, counts[1])
    return scaled_mm(a, b, *scales, bias, None, dtype, out=out)
