"""Ops whose PyTorch kernels are the same everywhere: they neither round, nor break ties, nor add.

Where one of them converts between dtypes, it does so by calling `copy_`, which is ours.
"""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, fast_paths, leave_alone, untouched
from samebits.ops.define.partials import derivative
from samebits.primitives.fast_paths import INTEGERS, NEGATE

_VIEWS = """alias as_strided detach diagonal expand permute select slice slice_inverse split
    split_with_sizes squeeze t transpose unbind unfold unsafe_split unsafe_split_with_sizes
    unsqueeze view view_as_complex view_as_real _unsafe_view _reshape_alias _conj _neg_view
    _fw_primal _make_dual lift lift_fresh"""
leave_alone(_VIEWS, "A view: no value is read.")
leave_alone(
    """alias_copy as_strided_copy detach_copy diagonal_copy expand_copy narrow_copy permute_copy
    select_copy slice_copy split_copy split_with_sizes_copy squeeze_copy t_copy transpose_copy
    unbind_copy unfold_copy unsqueeze_copy view_copy view_as_complex_copy view_as_real_copy
    _reshape_alias_copy _reshape_copy _conj_copy _neg_view_copy _fw_primal_copy _make_dual_copy
    lift_fresh_copy clone _lazy_clone _pin_memory cat stack _stack _chunk_cat repeat flip roll
    rot90 tril triu diag_embed block_diag pixel_shuffle pixel_unshuffle channel_shuffle
    native_channel_shuffle im2col select_scatter slice_scatter diagonal_scatter select_backward
    slice_backward diagonal_backward complex _pack_padded_sequence reflection_pad1d
    reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d""",
    "Copies values, each to a position of its own.",
)
leave_alone(
    """index _unsafe_index index_select gather take embedding masked_select masked_scatter
    masked_scatter_backward where nonzero nonzero_static _local_scalar_dense""",
    "Reads values by index or by mask.",
)
_ALLOCATIONS = """empty empty_like empty_strided empty_permuted new_empty new_empty_strided
    resize resize_as _resize_output set zero zeros zeros_like new_zeros _efficientzerotensor
    _new_zeros_with_same_feature_meta ones ones_like new_ones eye tril_indices triu_indices
    from_file"""
leave_alone(_ALLOCATIONS, "Allocates, or writes zeros and ones.")
_COMPARISONS = """eq ne lt le gt ge equal isnan isinf isposinf isneginf any all count_nonzero
    logical_and logical_or logical_xor logical_not _is_all_true _is_any_true"""
leave_alone(
    _COMPARISONS, "Compares, as IEEE 754 defines it, after rounding a scalar to the tensor's dtype."
)
COMPARING = frozenset((*_COMPARISONS.split(), "nonzero", "nonzero_static", "_local_scalar_dense"))
"""The untouched ops that put a value through the floating-point unit."""

leave_alone("conj_physical _conj_physical", "Flips a sign bit.")
leave_alone(
    """bitwise_and bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift
    __lshift__ __rshift__ __ilshift__ __irshift__ gcd lcm repeat_interleave""",
    "Integer arithmetic.",
)
_METADATA = """is_same_size is_set_to is_pinned record_stream _has_same_storage_numel dense_dim
    sparse_dim _assert_async _assert_scalar _assert_tensor_metadata _functional_assert_async
    _functional_assert_scalar _make_dep_token _print sym_constrain_range
    sym_constrain_range_for_size _functional_sym_constrain_range
    _functional_sym_constrain_range_for_size"""
leave_alone(_METADATA, "Reads or checks metadata.")
_IGNORING_VALUES = frozenset(f"{_VIEWS} {_ALLOCATIONS} {_METADATA}".split()) - {"zero"}


def touches_memory(family: str) -> bool:
    """Whether an op reads or writes the values of the tensors that it is given."""
    return not (family in _IGNORING_VALUES or family.endswith("_like") or family == "new_full")


untouched.composed(
    "full full_like new_full fill constant_pad_nd", "Fills, with the scalar rounded once."
)


def _narrow_gradient(grad: Tensor, shape: torch.Size, dim: int, start: int, length: int) -> Tensor:
    start = start + shape[dim] if start < 0 else start
    return torch.ops.aten.slice_backward(grad, shape, dim, start, start + length, 1)


derivative(
    "narrow_copy",
    "x; dim start length",
    _narrow_gradient,
    lambda dx, dim, start, length: dx.narrow_copy(dim, start, length),
)


@untouched("neg")
@fast_paths(NEGATE, INTEGERS)
def neg(x: Tensor) -> Any:
    """Flips a sign bit."""
    # PyTorch's vector kernel subtracts a complex number from zero, which leaves +0 as it is.
    return torch.complex(-x.real, -x.imag) if x.is_complex() else Defer()


@untouched("neg", on="sparse")
def neg_sparse(x: Tensor) -> Defer:
    """Flips the sign bit of each stored value."""
    return Defer()
