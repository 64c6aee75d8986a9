"""Where PyTorch's CUDA kernels give what its CPU kernels give, and what is done where they do not.

tests/support/cuda/simulated_cuda/reviewed.py lists the CUDA kernels that may see floats, and why.
"""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, DeferToCpu, leave_alone, untouched
from samebits.ops.define.derivatives import is_differentiated
from samebits.primitives.dtypes import HALVES, is_integral, result_type, round_number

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
