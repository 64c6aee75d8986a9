"""The derivatives of each op for which PyTorch has a formula."""

import math

import torch
from torch import Tensor

from samebits.evidence.golden.cases import (  # noqa: F401  their calls are used again
    indexing,
    layers,
    linalg,
    losses,
    products,
    sparse,
    spatial,
)
from samebits.evidence.golden.derivative_case import derivatives, derivatives_of
from samebits.evidence.golden.recipes import (
    DTYPE,
    FEW,
    PAIRS,
    TIED,
    blank,
    chances,
    integers,
    listed,
    mask,
    positive,
    signs,
    spiked,
    uniform,
)

aten = torch.ops.aten
_M, _V, _SQUARE, _NUMBER = TIED, uniform(4), uniform(4, 4), uniform()
_SLOW = uniform(9, low=0.1, high=0.9)  # for functions that take long

derivatives(
    """abs acos acosh angle asin asinh atan atanh ceil cos cosh deg2rad erf erfc erfinv exp exp2
    expm1 floor frac frexp.Tensor log log10 log1p log2 nan_to_num neg rad2deg reciprocal round rsqrt
    sgn sigmoid sign sin sinc sinh sqrt tan tanh trunc i0 special_i0e special_i1 special_i1e
    special_entr special_erfcx special_log_ndtr special_ndtri logit relu hardtanh leaky_relu
    hardshrink softshrink hardsigmoid hardswish gelu elu celu softplus silu mish
    log_sigmoid_forward elu_ celu_ leaky_relu_ log10_ erfinv_ zero_ conj_physical_""",
    FEW,
)
derivatives("digamma lgamma", _SLOW)
derivatives("polygamma", 1, _SLOW)
derivatives("polygamma_ mvlgamma", _SLOW, 1)
derivatives("igamma igammac special_zeta", uniform(9, low=1.5, high=3).constant(), _SLOW)
derivatives("special_zeta.self_scalar", 3, _SLOW)
derivatives("round.decimals", FEW, decimals=1)
derivatives("gelu/tanh", FEW, approximate="tanh")
derivatives("logit/clamped", FEW, 0.25)
derivatives("threshold threshold_", FEW, 1, -1.7)
derivatives("hardshrink/bound softshrink/bound", FEW, 1)
derivatives(
    "hardsigmoid/bound hardswish/bound softplus/bound", listed([-3, 3, 20], None).variable()
)
derivatives("glu", _M, 1)

derivatives(
    """add.Tensor sub.Tensor rsub.Tensor mul.Tensor div.Tensor fmod.Tensor remainder.Tensor atan2
    hypot copysign.Tensor maximum minimum fmax fmin clamp_min.Tensor clamp_max.Tensor clamp.Tensor
    clamp_min_.Tensor clamp_max_.Tensor logaddexp logaddexp2 xlogy.Tensor special_xlog1py polar
    complex pow.Tensor_Tensor ldexp.Tensor nextafter nextafter_ _prelu_kernel""",
    *(PAIRS, PAIRS),
)
derivatives("eq_.Tensor ne_.Tensor lt_.Tensor le_.Tensor gt_.Tensor ge_.Tensor", _V, _V)
derivatives("eq_.Scalar ne_.Scalar lt_.Scalar le_.Scalar gt_.Scalar ge_.Scalar", _V, 1)
derivatives("maximum/broadcast fmin/broadcast clamp_min.Tensor/broadcast", _M, _V)
derivatives(
    "maximum/promoted fmin/promoted clamp_max.Tensor/promoted", PAIRS, PAIRS.of(torch.float32)
)
derivatives("maximum/constant minimum/constant fmax/constant", PAIRS, PAIRS.constant())
derivatives(
    """add.Scalar sub.Scalar rsub.Scalar mul.Scalar div.Scalar fmod.Scalar remainder.Scalar
    copysign.Scalar xlogy.Scalar_Other special_xlog1py.other_scalar pow.Tensor_Scalar""",
    *(FEW, 0.7),
)
derivatives("xlogy.Scalar_Self special_xlog1py.self_scalar pow.Scalar", 1.7, FEW)
derivatives("pow.Tensor_Scalar/common", FEW, call=lambda x: [x**y for y in (0, 1, 2, 3, -1, 0.5)])
derivatives("div.Tensor_mode", PAIRS, PAIRS, rounding_mode=None)
derivatives("div.Scalar_mode", FEW, 0.7, rounding_mode="floor")
derivatives("clamp_min clamp_max clamp_min_ clamp_max_ clamp/low", FEW, 1)
derivatives("clamp clamp_", FEW, 0, 1)
derivatives("clamp/high", FEW, None, 1)
derivatives("clamp/crossed", FEW, 1, 0)
derivatives("clamp/closed", FEW, 1, 1)
derivatives("clamp.Tensor/both clamp_.Tensor lerp.Tensor addcmul addcdiv", PAIRS, PAIRS, PAIRS)
derivatives("clamp.Tensor/high", PAIRS, None, PAIRS)
derivatives("clamp.Tensor/closed", PAIRS, PAIRS, call=lambda x, y: x.clamp(y, y))
derivatives("lerp.Scalar", FEW, FEW, 0.7)
derivatives("where.self", mask(5, 4), _M, _V)
derivatives("_to_copy", _M, dtype=torch.float16)
derivatives("fake_quantize_per_tensor_affine_cachemask", FEW, 0.25, 0, -4, 4)
_SCALE, _ZERO = listed([0.25], torch.float32), listed([1], torch.int32)
derivatives(
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", FEW, _SCALE, _ZERO, _ZERO, -4, 4
)
derivatives("fake_quantize_per_channel_affine_cachemask", uniform(1, 9), _SCALE, _ZERO, 0, -4, 4)

_LIST = [FEW, _V]
for _op in "maximum", "minimum", "clamp_min", "clamp_max":
    for _end in "", "_":
        derivatives(f"_foreach_{_op}{_end}.List", [PAIRS, _V], [PAIRS, _V])
        if not _end or _op.startswith("clamp"):  # the others have no derivative
            derivatives(f"_foreach_{_op}{_end}.Scalar", _LIST, 1)
            derivatives(f"_foreach_{_op}{_end}.ScalarList", _LIST, [1, 0.5])
derivatives(
    "_foreach_log10 _foreach_log10_ _foreach_norm.Scalar _foreach_erf _foreach_erfc", [_M, _V]
)
derivatives("_foreach_div.List _foreach_pow.List", [positive(4)], [_V])
derivatives("_foreach_pow.ScalarList", [positive(4)], [0.7])
derivatives("_foreach_pow.ScalarAndTensor", 1.7, [_V])
derivatives("_foreach_mm", [_M], [_SQUARE])

derivatives(
    "bernoulli poisson bernoulli_.float cauchy_ exponential_ log_normal_ normal_ uniform_ random_",
    chances(4),
)
derivatives("geometric_ normal.Tensor_float", _V, 0.5)
derivatives("normal.float_Tensor", 0.5, positive(4))
derivatives("normal.Tensor_Tensor bernoulli_.Tensor", _V, chances(4))
derivatives("random_.to", _V, 5)
derivatives("random_.from", _V, 1, 5)
derivatives("_standard_gamma", positive(4))
derivatives("native_dropout", _M, 0.3, True)
derivatives(
    "rrelu_with_noise rrelu_with_noise_ rrelu_with_noise_functional", *(_M, blank(5, 4), 0.1, 0.3)
)

derivatives(
    """sum mean nansum prod max min median nanmedian aminmax trace norm.Scalar linalg_vector_norm
    var.correction std.correction var_mean.correction std_mean.correction""",
    _M,
)
derivatives("trace/tall", uniform(7, 2))
derivatives("trace/wide", uniform(2, 7))
derivatives("mean/widened sum/widened", _M, dtype=torch.float64)
derivatives("mean/empty", _M, call=lambda x: x[:0].mean())
derivatives("nansum/special nanmedian/special max/special amax/special", spiked(3, 4))
derivatives("aminmax/special", spiked(3, 4))
derivatives("aminmax/rows", _M, dim=1)
derivatives(
    """sum.dim_IntList mean.dim amax amin logsumexp var.correction/rows std.correction/rows
    std_mean.correction/rows""",
    *(_M, [1]),
)
derivatives(
    """mean.dim/columns amax/columns logsumexp/columns var.correction/columns std.correction/columns
    var_mean.correction/columns std_mean.correction/columns""",
    *(_M, [0]),
)
derivatives("mean.dim/kept", uniform(3, 4, 5), [0, -1], True)
derivatives(
    """prod.dim_int max.dim min.dim median.dim nanmedian.dim mode sort cummax cummin cumsum cumprod
    logcumsumexp _safe_softmax""",
    *(_M, 1),
)
derivatives("_softmax _log_softmax", _M, 1, False)
derivatives("_masked_softmax", _M, mask(5, 4), 1, 2)
derivatives("sort.stable", _M, stable=True, descending=True)
derivatives("topk kthvalue", _M, 2)
for _p in 0, 1, 2, 3, 0.5, 1.5, -1, math.inf, -math.inf:
    derivatives(f"linalg_vector_norm/{_p}", _M, _p, [1])
derivatives("norm.ScalarOpt_dim", _M, 3, [1])
derivatives("norm.ScalarOpt_dtype", _M, 1, dtype=DTYPE)
derivatives("norm.ScalarOpt_dim_dtype", _M, 2, [0], True, dtype=DTYPE)
derivatives("renorm", _M, 2, 0, 1.9)
derivatives("dist _euclidean_dist", _M, _M)
derivatives("_cdist_forward", _M, _SQUARE, 3, None)
derivatives("_pdist_forward", _M)

derivatives(
    """alias clone _lazy_clone _conj _neg_view _conj_physical lift lift_fresh t t_ squeeze squeeze_
    diag_embed diagonal tril triu rot90 unbind.int view_as_real""",
    _M,
)
derivatives("view_as_complex", uniform(3, 2))
derivatives(
    "squeeze.dim squeeze_.dim unsqueeze unsqueeze_ split.Tensor unsafe_split.Tensor", *(_M, 1)
)
derivatives("squeeze.dims squeeze_.dims flip roll", _M, [1])
derivatives("split_with_sizes unsafe_split_with_sizes repeat", _M, [2, 3])
derivatives("view _unsafe_view _reshape_copy", _M, [2, 10])
derivatives("permute", _M, [1, 0])
derivatives("expand", _V, [5, 4])
derivatives("as_strided as_strided_", _M, [4, 3], [1, 1])
derivatives("_reshape_alias", _M, [20], [1])
derivatives("select.int transpose.int transpose_ slice.Tensor", _M, 0, 1)
derivatives("narrow_copy unfold", _M, 0, 3, 1)
derivatives("narrow_copy/from-end", _M, -1, -3, 2)
derivatives("cat stack block_diag", [_M, _M])
derivatives("constant_pad_nd", _M, [1, -1], 0.3)
derivatives("slice_scatter", _M, _SQUARE, 0, 1)
derivatives("slice_inverse", _M, call=lambda x: aten.slice_inverse(x[1:], x, 0, 1))
derivatives("select_scatter", _M, _V, 0, 1)
derivatives("diagonal_scatter", _M, _V)
derivatives("as_strided_scatter", uniform(9), uniform(2, 2), [2, 2], [3, 1])
derivatives("_pack_padded_sequence", uniform(3, 2, 4), listed([3, 2]).on_cpu(), False)

_INDEX, _EACH, _MASK = integers(9, high=4), integers(5, 9, high=4), mask(5, 4)
_SOURCE = uniform(5, 9).then(lambda x: x.triu(-2))  # a product meets zeros
derivatives("index.Tensor _unsafe_index.Tensor", _M, [None, _INDEX])
derivatives("index_select", _M, 1, _INDEX)
derivatives("gather", _M, 1, _EACH)
derivatives("take", _M, _INDEX)
derivatives("masked_select", _M, _MASK)
derivatives("masked_scatter", _M, _MASK, _M)
derivatives("masked_fill.Scalar", _M, _MASK, 0.3)
derivatives("masked_fill.Tensor", _M, _MASK, _NUMBER)
derivatives("fill.Scalar fill_.Scalar", _M, 0.3)
derivatives("fill.Tensor fill_.Tensor", _M, _NUMBER)
derivatives("index_fill.int_Scalar", _M, 1, _INDEX, 0.3)
derivatives("index_fill.int_Tensor", _M, 1, _INDEX, _NUMBER)
derivatives("index_add", _M, 1, _INDEX, _SOURCE, alpha=0.3)
derivatives("index_copy", _M, 1, _INDEX, _SOURCE)
derivatives("scatter.src scatter_add", _M, 1, _EACH, _SOURCE)
derivatives("scatter.value", _M, 1, _EACH, 0.3)
derivatives("index_put _unsafe_index_put _index_put_impl_", _M, [None, _INDEX], _SOURCE)
derivatives("index_put/accumulate", _M, [None, _INDEX], _SOURCE, True)
derivatives("put", _M, _INDEX, uniform(9), True)
for _reduce in "sum", "mean", "prod", "amax", "amin":
    derivatives(f"scatter_reduce.two/{_reduce}", _M, 1, _EACH, _SOURCE, _reduce)
    if _reduce != "sum":
        derivatives(f"index_reduce/{_reduce}", _M, 1, _INDEX, _SOURCE, _reduce, include_self=False)
derivatives_of(
    """_unsafe_masked_index _unsafe_masked_index_put_accumulate embedding segment_reduce/max
    _embedding_bag/weighted"""
)

derivatives("mm matmul linear", _M, _SQUARE)
derivatives("bmm", uniform(2, 3, 4), uniform(2, 4, 3))
derivatives("mv", _M, _V)
derivatives("dot vdot", _V, _V)
derivatives("addmm", _V, _M, _SQUARE, beta=0.3, alpha=-1.7)
derivatives("addbmm baddbmm", _V, uniform(2, 3, 5), uniform(2, 5, 4), beta=0.3, alpha=-1.7)
derivatives("addmv", _V, _SQUARE, _V, beta=0.3, alpha=-1.7)
derivatives("addr", _SQUARE, _V, _V, beta=0.3, alpha=-1.7)
derivatives_of(
    """linalg_cross _trilinear _grouped_mm conv_tbc _convolution convolution/1d
    convolution/transposed"""
)

_A = uniform(3, 3)
derivatives("_linalg_det _linalg_slogdet linalg_inv_ex linalg_lu_factor_ex linalg_matrix_exp", _A)
derivatives("_linalg_solve_ex", _A, uniform(3, 2))
derivatives("cholesky_solve/upper triangular_solve/upper", uniform(2, 3, 2), _A, True)
derivatives("_linalg_eigh", uniform(2, 2))
derivatives("linalg_eig", uniform(2, 2), call=lambda a: [x.abs() for x in torch.linalg.eig(a)])
derivatives("_linalg_svd linalg_qr", uniform(3, 2))
derivatives("_linalg_svd/wide linalg_qr/wide linalg_lu/wide", uniform(2, 3))
derivatives("linalg_lstsq", uniform(3, 2), uniform(3, 1), driver="gels")
derivatives_of(
    """linalg_solve_triangular triangular_solve linalg_cholesky_ex cholesky cholesky_solve
    cholesky_inverse linalg_lu lu_unpack linalg_lu_solve linalg_householder_product ormqr
    linalg_pinv.atol_rtol_tensor _fft_c2c/planes _fft_r2c/24"""
)
derivatives("_fft_c2r", uniform(3, 8), [0, 1], 2, 15)

_PLANES, _GAIN = uniform(2, 4, 3, 2), uniform(4)
_BATCH = _PLANES, _GAIN, _GAIN, _GAIN.constant(), positive(4).constant()
derivatives("native_layer_norm", _M, [4], _GAIN, _GAIN, 1e-5)
derivatives("_fused_rms_norm", _M, [4], _GAIN, None)
derivatives("native_group_norm", _PLANES, _GAIN, _GAIN, 2, 4, 6, 2, 1e-5)
derivatives("native_batch_norm _native_batch_norm_legit", *_BATCH, True, 0.1, 1e-5)
derivatives("native_batch_norm/evaluation", *_BATCH, False, 0.1, 1e-5)
derivatives("_native_batch_norm_legit.no_stats", *_BATCH[:3], True, 0.1, 1e-5)
derivatives(
    "_native_batch_norm_legit_no_training _batch_norm_with_update _batch_norm_no_update",
    *(*_BATCH, 0.1, 1e-5),
)
derivatives("_weight_norm_interface", _M, uniform(5, 1))
derivatives("_scaled_dot_product_flash_attention_for_cpu", *[uniform(1, 2, 3, 4)] * 3)

_TARGET, _CLASSES, _WEIGHT = chances(5, 4), integers(5, high=4), positive(4).constant()
derivatives("mse_loss smooth_l1_loss huber_loss", _M, _M)
derivatives("smooth_l1_loss/bound huber_loss/bound", FEW, blank(48), 0)
derivatives("soft_margin_loss", _M, signs(5, 4).constant())
derivatives("binary_cross_entropy", _TARGET, _TARGET, _WEIGHT)
derivatives("binary_cross_entropy_with_logits", _M, _TARGET, _WEIGHT, _WEIGHT)
derivatives("binary_cross_entropy_with_logits/plain", FEW, chances(48), None, None, 0)
derivatives("binary_cross_entropy_with_logits/labels", _M, _TARGET.of(torch.float64).constant())
derivatives("nll_loss_forward", _M, _CLASSES, _WEIGHT, 1, 3)
derivatives("nll_loss2d_forward", _PLANES, integers(2, 3, 2, high=4), _WEIGHT, 1, 3)
derivatives("multi_margin_loss", _M, _CLASSES)
derivatives_of("multilabel_margin_loss_forward _ctc_loss _ctc_loss.Tensor")

for _dims in 1, 2, 3:
    _x, _two = uniform(1, 2, *(3, 4, 5)[-_dims:]), [2] * _dims
    derivatives(f"reflection_pad{_dims}d replication_pad{_dims}d", _x, [1, 2] * _dims)
    derivatives(f"upsample_nearest{_dims}d _upsample_nearest_exact{_dims}d", _x, [7] * _dims)
    _op = f"upsample_{('linear', 'bilinear', 'trilinear')[_dims - 1]}{_dims}d"
    derivatives(_op, _x, [3] * _dims, False)
    if _dims > 1:
        derivatives(f"avg_pool{_dims}d _adaptive_avg_pool{_dims}d", _x, _two)
        _x = _x.then(Tensor.relu if _dims == 2 else Tensor.clone)
        derivatives(f"max_pool{_dims}d_with_indices adaptive_max_pool{_dims}d", _x, _two)
        derivatives_of(f"fractional_max_pool{_dims}d max_unpool{_dims}d")
_IMAGE = uniform(1, 4, 4, 6)
derivatives("max_pool2d", _IMAGE, [2, 2])
derivatives(
    "upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa _upsample_lanczos2d_aa",
    *(_IMAGE, [5, 3], False),
)
derivatives("pixel_shuffle pixel_unshuffle channel_shuffle", _IMAGE, 2)
derivatives("im2col", _IMAGE, [2, 2], [1, 1], [1, 1], [1, 2])
derivatives_of(
    """col2im affine_grid_generator grid_sampler_2d/linear-zeros grid_sampler_2d/cubic-border
    grid_sampler_3d"""
)

derivatives("_to_sparse _to_sparse_csr _to_sparse_csc", _M)
derivatives("_to_sparse.sparse_dim", _M, 1)
derivatives("_to_sparse_bsr _to_sparse_bsc", _SQUARE, [2, 2])
derivatives("values", _M, call=lambda x: x.to_sparse().values())
derivatives(
    "_sparse_coo_tensor_with_dims_and_tensors",
    *(integers(2, 4, high=2), _V),
    call=lambda indices, x: torch.sparse_coo_tensor(indices, x, (2, 2)).to_dense(),
)
derivatives(
    "sparse_compressed_tensor.comp_plain_value_size",
    *(listed([0, 1, 4]), listed([1, 0, 1, 2]), _V),
    call=lambda rows, columns, x: torch.sparse_csr_tensor(rows, columns, x, (2, 3)).to_dense(),
)
derivatives(
    "_sparse_mm_reduce_impl",
    _M,
    _SQUARE,
    call=lambda a, b: torch.sparse.mm(a.to_sparse_csr(), b, "sum"),
)
derivatives_of(
    """_to_dense/sparse _coalesce/sparse sparse_mask/sparse _sparse_sum.dim/sparse
    _sparse_addmm/sparse _sparse_sparse_matmul/sparse sparse_sampled_addmm/sparse
    _sparse_softmax/sparse _sparse_log_softmax/sparse"""
)
