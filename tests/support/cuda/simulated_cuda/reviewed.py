"""PyTorch's CUDA kernels that may see floats while samebits is on, and why each is the CPU's.

The simulated device fails any other, and tests/end_to_end/device/test_tables.py checks that no
other op is left alone. Names are families: they cover the overloads and the in-place spelling.
Files are named from PyTorch's aten/src/ATen/native/cuda.
"""

_REASONS = {
    "No value is read.": """as_strided view view_as_complex view_as_real unfold _reshape_alias
        empty empty_strided _efficientzerotensor resize set is_set_to record_stream
        _fused_sdp_choice select permute unsqueeze empty_like zeros _indices _values indices values
        crow_indices col_indices ccol_indices row_indices _nnz _dimI _dimV dense_dim sparse_dim
        is_coalesced _coalesced sparse_resize sparse_resize_and_clear resize_as_sparse""",
    "Each value is copied to a place of its own (Shape.cu, TriangularOps.cu, IndexKernel.cu, "
    "IndexKernel.cpp, Indexing.cu, ScatterGatherKernel.cu, im2col.cuh, ComplexKernel.cu).": """
        copy clone cat flip tril triu im2col complex index index_select gather take masked_select
        masked_scatter _local_scalar_dense narrow_copy select_copy _cudnn_rnn_flatten_weight""",
    "A plain select (TensorCompare.cu).": "where",
    "Copies, in the layouts that ops/cuda.py lets through (TensorShape.cu, ReflectionPad.cu, "
    "ReplicationPadding.cu, TensorTransformations.cu, ../ChanelShuffle.cpp).": """
        _chunk_cat split_with_sizes_copy roll channel_shuffle reflection_pad1d reflection_pad2d
        reflection_pad3d replication_pad1d replication_pad2d replication_pad3d pixel_shuffle
        pixel_unshuffle""",
    "ops/cuda.py takes it to the CPU (../sparse/cuda/SparseCUDATensorMath.cu).": """
        _sparse_sum_backward""",
    "The host converts the scalar, as for the CPU (FillKernel.cu, IndexKernel.cu, "
    "Indexing.cu).": "zero eye fill masked_fill index_fill",
    "Writes that meet are equal, or integers (IndexKernel.cu, ScatterGatherKernel.cu). "
    "ops/cuda.py takes complex ones apart.": "scatter index_copy _index_put_impl put",
    "IEEE comparisons, of operands that ops/cuda.py has rounded and set apart.": """eq ne lt le gt
        ge equal isnan isinf isposinf isneginf isin any all count_nonzero nonzero nonzero_static
        logical_and logical_or logical_xor logical_not _assert_async nextafter""",
    "The unary minus, which is exact (UnarySignKernels.cu), or a "
    "conjugate.": "neg conj_physical _conj_physical",
    "Exact but for the exponent of an infinity or a NaN, which is replaced "
    "(UnaryOpsKernel.cu).": "frexp",
    "The same binary search, probe for probe (Bucketization.cu).": """
        searchsorted bucketize""",
    "By NaN, value, then index (../SharedReduceOps.h, ScanUtils.cuh).": """
        max min argmax argmin _cummax_helper _cummin_helper""",
    "Windows are read in index order (DilatedMaxPool2d.cu, AdaptiveMaxPooling2d.cu, and those for "
    "3d). NaN and -inf are settled by pooling a mask.": """
        max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""",
    "Its atomics (../../cuda/Atomic.cuh) propagate NaN, and a zero's sign is settled afterwards. "
    "16 bits may take others (ScatterGatherKernel.cu), and so are widened.": "scatter_reduce",
    "Reached only with no element, or one.": """amax amin topk kthvalue median nanmedian mode prod
        _unique2 unique_dim unique_consecutive unique_dim_consecutive bincount""",
    "Shares its code with the CPU (../native_functions.yaml), and moves values or calls dense "
    "ops.": """_to_sparse
        _to_sparse_bsc _to_sparse_bsr _to_sparse_csc _to_sparse_csr _to_dense _sparse_broadcast_to
        _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors
        copy_sparse_to_sparse""",
    "Takes only integers, and guards shifts beyond the width as the CPU does "
    "(BinaryShiftOpsKernels.cu, Math.cuh, Repeat.cu, TensorFactories.cu, "
    "../sparse/cuda/SparseCsrTensorMath.cu).": """bitwise_and
        bitwise_or bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift __lshift__
        __rshift__ __ilshift__ __irshift__ gcd lcm repeat_interleave tril_indices triu_indices
        _convert_indices_from_coo_to_csr _convert_indices_from_csr_to_coo
        _validate_compressed_sparse_indices""",
}
REVIEWED = frozenset(" ".join(_REASONS.values()).split())

ON_SPARSE_VALUES = frozenset(
    """abs angle asin asinh atan atanh ceil deg2rad erf erfinv expm1 floor frac log1p nan_to_num
    rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh trunc pow threshold_backward mul div
    floor_divide norm native_norm sparse_mask""".split()  # noqa: SIM905
)
"""Their sparse kernels are the CPU's very code (../native_functions.yaml), which calls dense ops on
the stored values. `mul` has its own, but with a dense factor only calls that code."""

CONVERT_BY_COPYING = frozenset(("where", "searchsorted", "bucketize", "fill", "masked_fill"))
"""Given several dtypes, these call `copy_` or convert on the host. Other kernels round by
themselves, twice on the way to 16 bits, and do not saturate."""
