"""Building, converting and coalescing sparse tensors."""

from typing import Any

from torch import Tensor

from samebits.ops.define.declare import Defer, DeferToCpu, exact, leave_alone, require, untouched
from samebits.ops.sparse.entries import entries_of, is_sparse

leave_alone(
    """_indices _values indices values crow_indices col_indices ccol_indices row_indices
    _indices_copy _values_copy indices_copy values_copy crow_indices_copy col_indices_copy
    ccol_indices_copy row_indices_copy _nnz _dimI _dimV is_coalesced _coalesced
    _validate_compressed_sparse_indices""",
    "Reads or marks the parts of a sparse tensor.",
)
leave_alone(
    """sparse_coo_tensor sparse_compressed_tensor _sparse_coo_tensor_with_dims
    _sparse_coo_tensor_with_dims_and_tensors _sparse_compressed_tensor_with_dims sparse_resize
    sparse_resize_and_clear resize_as_sparse copy_sparse_to_sparse _sparse_broadcast_to
    _sparse_broadcast_to_copy _sparse_sum_backward _spdiags""",
    "Builds a sparse tensor of copied values.",
)
leave_alone(
    """_to_sparse _to_sparse_csr _to_sparse_csc _to_sparse_bsr _to_sparse_bsc
    _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo""",
    "Moves values to another layout, after `coalesce`.",
)


@exact("copy_", "_to_dense", "fill_.Scalar", on="sparse")
def through_values(*args: Any, **kwargs: Any) -> Defer:
    """A cast or a fill of the stored values, or their sum with a dense tensor of zeros."""
    return Defer()


@exact("_coalesce", on="sparse")
def coalesce(x: Tensor) -> Tensor:
    """The sum of the values stored at each index."""
    return entries_of(x).summed().tensor(coalesced=True)


@exact("sparse_mask", on="sparse")
def sparse_mask(x: Tensor, mask: Tensor) -> Defer:
    """The value at each of the mask's indices, after `coalesce`."""
    require(is_sparse(mask), "the mask must be sparse")
    if not is_sparse(x):
        return Defer()
    return DeferToCpu(x.coalesce(), mask) if x.is_sparse else DeferToCpu()


@untouched("_sparse_mask_projection", on="sparse")
def project(x: Tensor, mask: Tensor, accumulate_matches: bool = False) -> Defer:
    """Each value whose index the mask has, added to itself once for each further match."""
    return DeferToCpu()
