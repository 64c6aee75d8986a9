"""Where PyTorch's CUDA kernels give what its CPU kernels give, and what is done where they do not.

tests/support/cuda/simulated_cuda/reviewed.py lists the CUDA kernels that may see floats, and why.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import (
    Defer,
    DeferToCpu,
    exact,
    leave_alone,
    require_safe,
    untouched,
)
from samebits.ops.define.derivatives import is_differentiated
from samebits.ops.scatter.indices import MASK_DTYPES, Indices
from samebits.ops.spatial.layout import format_of, in_format
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import (
    FLOATS,
    HALVES,
    is_integral,
    result_type,
    round_number,
    scalar,
)
from samebits.primitives.nests import tensors_in

_DIVISIONS = frozenset(("div", "floor_divide", "fmod", "remainder"))
_SAME_FOR_INTEGERS = frozenset(
    """abs add amax amin aminmax arange as_strided_scatter bincount ceil clamp clamp_max clamp_min
    copy cumprod cumsum fill floor gather index_copy index_fill index_select masked_fill
    masked_scatter max maximum min minimum mul neg pow prod relu round rsub scalar_tensor sgn sign
    sub sum take trunc unique_consecutive unique_dim unique_dim_consecutive _unique2 _to_dense
    gcd lcm _int_mm
    """.split()  # noqa: SIM905
)


def takes_integers(family: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call without floats may run in PyTorch's CUDA kernel. The others go to the CPU.

    CUDA has no integer products of matrices, for example, and divides by zero without a word.
    """
    if family in _DIVISIONS:
        dtype, divisor = result_type(args[:2]), args[1]
        if isinstance(divisor, Tensor):
            return bool(divisor.to(dtype).all())
        return divisor % (1 << 8 * dtype.itemsize) != 0
    if family in ("_index_put_impl", "put", "scatter", "scatter_add", "index_add"):
        adds = family.endswith("add") or "reduce" in kwargs or (len(args) > 3 and args[3] is True)
        return not (adds and args[0].dtype is torch.bool)  # its atomic sum has not always been "or"
    return family in _SAME_FOR_INTEGERS


_COMPARISONS = [
    f"{op}.{kind}" for op in ("eq", "ne", "lt", "le", "gt", "ge") for kind in ("Tensor", "Scalar")
]


@untouched(*_COMPARISONS, "nextafter", on="cuda")
@untouched("logical_and", "logical_or", "logical_xor", on="cuda")
def of_rounded_operands(x: Any, y: Any, *, out: Tensor | None = None) -> Defer:
    """A CUDA kernel converts its operands by itself, and reaches 16 bits through float32."""
    kinds = getattr(x, "dtype", None), getattr(y, "dtype", None)
    if kinds[0] is not kinds[1] and torch.complex32 in kinds:
        return DeferToCpu()
    if kinds[0] is kinds[1] or not (kinds[0] in HALVES or kinds[1] in HALVES):
        return Defer()
    dtype = result_type((x, y))
    if dtype not in HALVES:
        return Defer()
    if out is x and kinds[0] is not dtype:
        return DeferToCpu()
    return Defer(
        *(v.to(dtype) if isinstance(v, Tensor) else round_number(v, dtype) for v in (x, y))
    )


@untouched("equal", on="cuda")
def equal(x: Tensor, y: Tensor) -> Defer:
    """The CUDA kernel takes a tensor to equal itself, without looking for a NaN."""
    if x.dtype is y.dtype and x.data_ptr() == y.data_ptr() and not is_integral(x.dtype):
        return Defer(x, y.clone())
    return of_rounded_operands(x, y)


@untouched("isin.Tensor_Tensor", "isin.Scalar_Tensor", on="cuda")
def isin(x: Any, known: Tensor, **options: Any) -> Defer:
    """The CUDA kernel promotes a 0-dim operand as if it had dimensions."""
    return Defer() if isinstance(x, Tensor) and x.dtype is known.dtype else DeferToCpu()


@untouched("cat", on="cuda")
def cat(tensors: list[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Defer:
    """The CUDA kernel converts by itself, without the `copy_` that is ours."""
    dtypes = {x.dtype for x in tensors}
    promoted = functools.reduce(torch.promote_types, dtypes) if dtypes else None
    dtype = promoted if out is None else out.dtype
    if dtypes <= {dtype} or not (promoted and dtype and torch.can_cast(promoted, dtype)):
        return Defer()
    return Defer([x.to(dtype) for x in tensors], dim)


@untouched("split_with_sizes_copy.out", "_chunk_cat.out", on="cuda")
def of_contiguous_tensors(*args: Any, **options: Any) -> Defer:
    """The CUDA kernel takes a transposed tensor for a contiguous one."""
    is_plain = all(x.is_contiguous() for x in tensors_in((*args, *options.values())))
    return Defer() if is_plain else DeferToCpu()


def _keeping_channels_last(mover: Any) -> Callable[..., Any]:
    def op(x: Tensor, *options: Any, out: Tensor | None = None) -> Any:
        """The CUDA kernel's result is contiguous, so a draw would fill its like in another order.
        Some write even a given `out` as if it were.
        """
        layout = format_of(x)
        if layout is torch.contiguous_format and (out is None or out.is_contiguous()):
            return Defer()
        if out is not None:
            return DeferToCpu()
        with bypass():
            return in_format(mover(in_format(x, torch.contiguous_format), *options), layout)

    return op


_PADS = [f"{kind}_pad{dims}d" for kind in ("reflection", "replication") for dims in (1, 2, 3)]
for _name in (*_PADS, "channel_shuffle", "pixel_shuffle", "pixel_unshuffle"):
    untouched(_name, on="cuda")(_keeping_channels_last(getattr(torch.ops.aten, _name).default))


@untouched("roll", on="cuda")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor | Defer:
    """The CUDA kernel's result is contiguous. The CPU's is laid out by `cat`."""
    if format_of(x) is torch.contiguous_format:
        return Defer()
    with bypass():
        if not dims or len(dims) != len(shifts):
            return Defer(in_format(x, torch.contiguous_format), shifts, dims)
        for shift, dim in zip(shifts, dims, strict=True):
            start = -shift % x.size(dim)
            x = torch.cat(x.split([start, x.size(dim) - start], dim)[::-1], dim)
        return x


@untouched("index_select", "_sparse_sum_backward", on="cuda sparse")
def of_sparse_entries(*args: Any) -> Defer:
    """CUDA's `index_select` lists entries in an order of its own, and the gradient of its sum may
    read beyond the last index.
    """
    return DeferToCpu()


@untouched("_index_put_impl_", on="cuda")
def index_put_(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor | Defer:
    """Under `use_deterministic_algorithms` the CUDA kernel multiplies what it writes by 1, which
    spoils the infinities and zeros of a complex number. `scatter` and `index_copy` then call it.
    """
    if not (x.is_complex() and values.dtype is x.dtype):
        return Defer()
    dims = sum(i.ndim if i is not None and i.dtype in MASK_DTYPES else 1 for i in indices)
    if dims > x.ndim or not torch.are_deterministic_algorithms_enabled():
        return Defer()
    parts = [torch.view_as_real(z) for z in (x, values if values.ndim else values.to(x.device))]
    with bypass():
        torch.ops.aten._index_put_impl_(parts[0], indices, parts[1], accumulate, unsafe)
    return x


def _into_dtype(dims: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    """Products with an `out_dtype`. PyTorch has them only for GPUs, so no kernel can judge them."""

    def product(a: Tensor, b: Tensor, out_dtype: torch.dtype) -> Tensor:
        """a @ b, rounded once to `out_dtype`."""
        return with_bias(None, a, b, out_dtype)

    def with_bias(
        bias: Any, a: Tensor, b: Tensor, out_dtype: torch.dtype, *, beta: Any = 1, alpha: Any = 1
    ) -> Tensor:
        """beta * bias + alpha * a @ b, rounded once to `out_dtype`."""
        require_safe(a.dtype is b.dtype, "input dtypes must be the same")
        require_safe(
            out_dtype is a.dtype or (out_dtype is torch.float32 and a.dtype in HALVES),
            "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs",
        )
        require_safe(
            a.ndim == b.ndim == dims and a.shape[:-2] + a.shape[-1:] == b.shape[:-1],
            f"the shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied",
        )
        if bias is not None:
            require_safe(bias.dtype in (a.dtype, out_dtype), "the bias has a third dtype")
            sizes = zip(bias.shape[::-1], (b.shape[-1], *a.shape[-2::-1]), strict=False)
            fits = bias.ndim <= dims and all(own in (1, wanted) for own, wanted in sizes)
            require_safe(fits, f"a bias of shape {list(bias.shape)} does not fit the result")
        if a.dtype in FLOATS:
            alpha, beta = scalar(alpha, out_dtype), scalar(beta, out_dtype)
            return sums.matmul(a, b, dtype=out_dtype, bias=bias, alpha=alpha, beta=beta)
        add = torch.addmm if dims == 2 else torch.baddbmm
        return a @ b if bias is None else add(bias, a, b, beta=beta, alpha=alpha)

    return product, with_bias


for _dims, _names in ((2, ("mm", "addmm")), (3, ("bmm", "baddbmm"))):
    for _name, _function in zip(_names, _into_dtype(_dims), strict=True):
        exact(f"{_name}.dtype")(_function)


def _widening_first(softmax: Any) -> Any:
    def op(x: Tensor, dim: int, half_to_float: bool) -> Any:
        """Only on CUDA is the cast part of the op, and so of its derivatives."""
        return softmax(x.float(), dim, False) if half_to_float else Defer()

    return op


for _name in ("_softmax", "_log_softmax"):
    untouched(_name, on="cuda autograd")(_widening_first(getattr(torch.ops.aten, _name).default))


@untouched("renorm", on="cuda autograd")
def renorm(x: Tensor, *options: Any) -> Any:
    """PyTorch's derivatives work in float64 on the CPU, and in float32 on CUDA."""
    if not is_differentiated(x):
        return Defer()
    # `to` would name the dtype, and so round a tangent that PyTorch leaves wider than its primal.
    return torch.ops.aten._to_copy.default(x.cpu().renorm(*options), device=x.device)


@untouched("renorm_", on="cuda autograd")
def renorm_(x: Tensor, *options: Any) -> Any:
    """As `renorm`."""
    return x.copy_(renorm(x, *options)) if is_differentiated(x) else Defer()


leave_alone("_cudnn_rnn_flatten_weight", "Moves a layer's weights into one block of memory.")
