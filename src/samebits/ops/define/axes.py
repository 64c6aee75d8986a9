"""The dimensions and the dtype over which a reduction or a scan works."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from samebits.ops.define.declare import Defer, require
from samebits.primitives.dtypes import FLOATS, is_integral

Dims = list[int] | None


def wrap_dim(dim: int, ndim: int) -> int:
    count = max(ndim, 1)
    if not -count <= dim < count:
        raise IndexError(f"dimension {dim} is out of range for a tensor with {ndim} dimensions")
    return dim % count


def reduced_dims(x: Tensor, dim: Dims) -> list[int]:
    """The dimensions named, in increasing order. Naming none means all."""
    if not dim:
        return list(range(x.ndim))
    dims = sorted(wrap_dim(d, x.ndim) for d in dim)
    require(len(set(dims)) == len(dims), "a dimension appears multiple times in the list of dims")
    return dims if x.ndim else []


def reduced_shape(x: Tensor, dims: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]


def blank(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An empty tensor to go with x: a DTensor if x is one, but one that `vmap` does not batch."""
    if is_traceable_wrapper_subclass(x):
        return x.new_empty(shape, dtype=dtype)
    return torch.empty(shape, dtype=dtype, device=x.device)


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """`torch.broadcast_shapes` would import sympy, which takes up to a second."""
    joint = [1] * max(map(len, shapes))
    for shape in shapes:
        for d, size in enumerate(shape, len(joint) - len(shape)):
            if size != 1:
                require(joint[d] == 1 or joint[d] == size, "the shapes cannot be broadcast")
                joint[d] = size
    return tuple(joint)


def count(x: Tensor, dims: Sequence[int]) -> int:
    """How many elements each result of a reduction reads."""
    shape, terms = x.shape, 1
    for d in dims:
        terms *= shape[d]
    return terms


def as_rows(x: Tensor, dims: Sequence[int]) -> tuple[Tensor, int]:
    """x with the sorted `dims` merged in logical order, and the dimension that they became."""
    if len(dims) == 1:
        return x, dims[0]
    kept = [d for d in range(x.ndim) if d not in dims]
    return x.permute([*kept, *dims]).reshape(*reduced_shape(x, dims, False), count(x, dims)), -1


def from_rows(result: Tensor, x: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    """One result for each row of `as_rows`, in the reduction's shape."""
    return result.contiguous().view(reduced_shape(x, dims, keepdim))


def along(values: Tensor, dim: int, ndim: int) -> Tensor:
    """A vector as a view that broadcasts against dimension `dim` of `ndim`."""
    return values.view(-1, *[1] * (ndim - 1 - dim % ndim))


def index_along(x: Tensor, dim: int) -> Tensor:
    """Each element's index along `dim`, to be broadcast against x."""
    return along(torch.arange(x.shape[dim], device=x.device), dim, x.ndim)


def is_integer_work(x: Tensor, dtype: torch.dtype | None) -> bool:
    return is_integral(x.dtype) and (dtype is None or is_integral(dtype))


def read_as(x: Tensor, dtype: torch.dtype) -> Tensor:
    """x cast to `dtype`, or x itself if the cast would change no value."""
    if not (dtype in FLOATS or dtype.is_complex or is_integral(dtype)):
        raise NotImplementedError(f"sums in {dtype}")
    widens = x.dtype in FLOATS and dtype in FLOATS and dtype.itemsize > x.dtype.itemsize
    return x if widens or x.dtype is dtype else x.to(dtype)


def scan(
    op: Callable[..., Tensor],
    of_floats: Callable[[Tensor, int, torch.dtype], Tensor],
    x: Tensor,
    dim: int,
    dtype: torch.dtype | None,
    out: Tensor | None,
) -> Any:
    """A running sum or product, whose terms are cast to `dtype`. Integers go to the op itself."""
    if is_integer_work(x, dtype):
        return Defer()
    dtype, dim = dtype or x.dtype, wrap_dim(dim, x.ndim)
    require(out is None or out.dtype is dtype, f"expected an output of {dtype}")
    if is_integral(dtype):
        return op(x.to(dtype), dim, dtype=dtype)
    return of_floats(read_as(x, dtype), dim, dtype)


def by_parts(linear: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """A real linear map applied to complex operands, whose parts lie along a last dimension."""
    if not operands[0].is_complex():
        return linear(*operands)
    parts = linear(*(torch.view_as_real(x.resolve_conj()) for x in operands))
    return torch.view_as_complex(parts.contiguous())
