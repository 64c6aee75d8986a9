"""The values and derivatives of composites, which PyTorch's C++ and Python build from other ops."""

import functools
import math

import torch
from torch.nn import functional

from samebits.evidence.golden import derivative_case
from samebits.evidence.golden.cases import layers  # noqa: F401  its calls are used again
from samebits.evidence.golden.derivative_case import FIRST_ORDER, derivatives_of
from samebits.evidence.golden.recipes import (
    FEW,
    PAIRS,
    TIED,
    blank,
    chances,
    integers,
    listed,
    positive,
    signs,
    spiked,
    uniform,
)

# Higher derivatives follow from those of the parts.
derivatives = functools.partial(derivative_case.derivatives, labels=FIRST_ORDER)
_M, _V, _A, _SQUARE = TIED, uniform(4), uniform(3, 3), uniform(4, 4)
_SLOW, _INSIDE = uniform(9, low=1.1, high=1.9), uniform(9, low=0.1, high=0.9)

derivatives(
    """absolute arccos arcsin arcsinh arctan arctanh fix negative positive square special_erf
    special_erfc special_erfinv special_exp2 special_expit special_expm1 special_i0 special_log1p
    special_logit special_round special_sinc special_ndtr""",
    _INSIDE,
)
derivatives("arccosh special_digamma special_psi special_gammaln", _SLOW)
derivatives("special_multigammaln", _SLOW, 2)
derivatives("special_polygamma", 1, _SLOW)
derivatives("special_gammainc special_gammaincc", _SLOW.constant(), _SLOW)
derivatives("selu log_sigmoid rrelu", FEW)
derivatives("relu6", listed([-1, 0, 1, 6, 7], None).variable())
derivatives("prelu", _M, _V)
derivatives(
    """arctan2 divide.Tensor true_divide.Tensor multiply.Tensor subtract.Tensor special_xlogy
    float_power.Tensor_Tensor""",
    *(_SLOW, _SLOW),
)
derivatives("clip clip_", FEW, 0, 1)
derivatives("clip.Tensor max.other min.other", PAIRS, PAIRS)

derivatives(
    """adjoint atleast_1d atleast_2d atleast_3d conj contiguous diag diagflat flatten.using_ints
    fliplr flipud linalg_diagonal mH mT matrix_H numpy_T ravel real imag resolve_conj resolve_neg
    msort fft_fftshift fft_ifftshift to_dense to_sparse to_sparse_csr to_sparse_csc
    norm_except_dim diff gradient.scalarint trapezoid.dx trapz.dx cumulative_trapezoid.dx""",
    _M,
)
derivatives("to_sparse_bsr to_sparse_bsc", _SQUARE, [2, 2])
derivatives("coalesce", _M, call=lambda x: (x.to_sparse() + x.to_sparse()).coalesce())
derivatives("to.dtype", _M, torch.float16)
derivatives("type_as view_as reshape_as trapezoid.x cumulative_trapezoid.x", _M, _M)
derivatives("expand_as", _V, _M)
derivatives("broadcast_to", _V, [5, 4])
derivatives("sum_to_size", _M, [1, 4])
derivatives("reshape tile", _M, [2, 10])
derivatives("unflatten.int", _M, 1, [2, 2])
derivatives("moveaxis.int movedim.int swapaxes swapdims", _M, 0, 1)
derivatives("narrow", _M, 0, 1, 3)
derivatives("chunk unsafe_chunk tensor_split.sections repeat_interleave.self_int", _M, 3)
derivatives("hsplit.int vsplit.int dsplit.int", uniform(2, 2, 2), 2)
derivatives("fill_diagonal_", _M, 0.3)
derivatives("take_along_dim", _M, integers(5, 9, high=4), 1)
derivatives(
    """broadcast_tensors cartesian_prod column_stack concat concatenate dstack hstack vstack
    row_stack pad_sequence flatten_dense_tensors""",
    [_V, _V],
)
derivatives("unflatten_dense_tensors", uniform(8), [blank(4), blank(2, 2)])
derivatives("combinations", uniform(7))
derivatives("combinations/repeated", uniform(5), 3, True)
derivatives("pad", uniform(1, 4, 5), [2, 3], "circular")

derivatives("linalg_vander", _V)
derivatives("nanmean", spiked(3, 4), [1])
derivatives("special_logsumexp", _M, [1])
derivatives("softmax.int log_softmax.int special_softmax special_log_softmax", _M, 1)
derivatives("quantile.scalar", _M, 0.4, 1)
derivatives("nanquantile", spiked(3, 4), chances(2), 1)
for _way in "lower", "higher", "nearest", "midpoint":
    derivatives(f"quantile/{_way}", _M, chances(3), 0, True, interpolation=_way)
derivatives("quantile.scalar/special nanquantile.scalar", spiked(3, 4), 0.7, None, True)
derivatives("cov corrcoef", _M)
derivatives("cov/reliability", _M, aweights=positive(4))
derivatives("cov/one-variable", _V)
derivatives("cov/one-observation", uniform(3, 1), correction=0)
derivatives("cov/counted", _M, fweights=integers(4, low=1, high=4))
derivatives("cov/weighted", _M, fweights=integers(4, low=1, high=4), aweights=positive(4))
derivatives("cosine_similarity pairwise_distance cdist inner kron linalg_vecdot", _M, _M)
derivatives("cosine_similarity/zero", _M.then(torch.Tensor.triu), _M)
derivatives("pdist", _M)
derivatives("outer ger", _V, _V)
derivatives("cross", _A, _A, 1)
derivatives("linalg_matmul", _M, _SQUARE)
derivatives("tensordot", _M, _SQUARE, [1], [0])
derivatives("einsum", "ij,jk->ik", [_M, _SQUARE])
derivatives("linalg_multi_dot", [_A, _A, _A])
derivatives("bilinear", uniform(4, 3), uniform(4, 5), uniform(2, 3, 5), uniform(2))
derivatives("_sparse_mm", _M, _SQUARE, call=lambda a, b: torch.sparse.mm(a.to_sparse(), b))

_TWO = uniform(2, 2)
_DEFINITE = _A.then(lambda a: a.masked_fill(torch.eye(3, dtype=torch.bool), 9))
derivatives(
    """det logdet slogdet linalg_det linalg_slogdet inverse linalg_inv linalg_lu_factor
    linalg_cholesky linalg_norm linalg_matrix_norm.str_ord""",
    _DEFINITE,
)
derivatives("linalg_det/batch linalg_slogdet/batch", uniform(2, 3, 3))
derivatives("linalg_det/singular", _A.then(lambda a: a[[0, 1, 0]]))
derivatives("linalg_det/number", uniform(2, 1, 1))
derivatives(
    """linalg_eigh linalg_eigvalsh linalg_eigvals linalg_svd linalg_svdvals svd pinverse
    linalg_cond matrix_exp""",
    _TWO,
)
derivatives("linalg_matrix_norm", _M, math.inf)
derivatives("linalg_matrix_power matrix_power", _A, 5)
derivatives("linalg_tensorinv", _A, 1)
derivatives("linalg_solve linalg_solve_ex linalg_tensorsolve", _A, uniform(3))
derivatives("linalg_solve/broadcast", uniform(2, 3, 3), uniform(3))
derivatives("linalg_solve/right", _A, uniform(2, 3), left=False)
derivatives("orgqr", uniform(3, 2), uniform(2))

derivatives(
    " ".join(
        f"fft_{kind}{dims}"
        for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for dims in ("", "2", "n")
    ),
    uniform(2, 4),
)
derivatives("stft", uniform(12), 4, 2, 4, positive(4), return_complex=True)
derivatives(
    "istft",
    *(uniform(12), positive(4)),
    call=lambda x, w: torch.istft(x.stft(4, 2, window=w, return_complex=True), 4, 2, window=w),
)

# These warn, and only PyTorch's Python functions let a warning be ignored.
derivatives("chalf", _M, call=torch.Tensor.chalf)
derivatives("meshgrid", [_V, _V], call=torch.meshgrid)
derivatives("frobenius_norm.dim", _M, [1], call=torch.frobenius_norm)
derivatives("chain_matmul", _A, _A, _A, call=torch.chain_matmul)
derivatives("qr", _TWO, call=torch.qr)
derivatives("nuclear_norm", _TWO, call=torch.nuclear_norm)
derivatives("lu_solve", _A, _DEFINITE, listed([2, 2, 3], torch.int32), call=torch.lu_solve)

_PLANES = uniform(2, 4, 3, 2)
_BATCH = _PLANES, _V, _V, _V.constant(), positive(4).constant(), True, 0.1, 1e-5, False
derivatives("batch_norm instance_norm", *_BATCH)
derivatives("layer_norm rms_norm", _M, [4], _V)
derivatives("group_norm", _PLANES, 2, _V, _V)
derivatives("_weight_norm", _M, uniform(5, 1))
derivatives("scaled_dot_product_attention", *[uniform(1, 2, 3, 4)] * 3)
derivatives("dropout feature_dropout alpha_dropout feature_alpha_dropout", _PLANES, 0.3, True)
derivatives("embedding_bag", _M, integers(9, high=5), listed([0, 3, 3]), False, 1)
derivatives("fake_quantize_per_tensor_affine", FEW, 0.25, 0, -4, 4)
derivatives(
    "fake_quantize_per_channel_affine",
    *(_M, positive(4).of(torch.float32).constant(), listed([0] * 4, torch.int32), 1, -1, 1),
)
derivatives_of("rnn_tanh_cell rnn_relu_cell gru_cell lstm_cell")
for _dims in 1, 2, 3:
    _x, _filters = uniform(1, 2, *[3] * _dims), uniform(2, 2, *[2] * _dims)
    _transposed = f"conv_transpose{_dims}d{'.input' * (_dims > 1)}"
    derivatives(f"conv{_dims}d {_transposed}", _x, _filters, uniform(2))
    derivatives(f"adaptive_avg_pool{_dims}d", _x, [1] * _dims)
derivatives("avg_pool1d adaptive_max_pool1d max_pool1d max_pool1d_with_indices", *(_M, [2]))
derivatives("max_pool3d", uniform(1, 2, 4, 4), [2] * 3)
derivatives("grid_sampler", _PLANES, uniform(2, 2, 2, 2), 0, 0, False)

_CLASSES, _CHANCES = integers(5, high=4), chances(5, 4)
derivatives("l1_loss kl_div", _M, _CHANCES)
derivatives("l1_loss/tied", PAIRS, PAIRS, 0)
derivatives("poisson_nll_loss", _M, positive(5, 4), True, True, 1e-8, 1)
derivatives("hinge_embedding_loss", FEW, signs(48).constant(), 1, 0)
derivatives("margin_ranking_loss", PAIRS, PAIRS, signs(181).constant(), 0, 0)
derivatives("cosine_embedding_loss", _M, _M, signs(5).constant())
derivatives("triplet_margin_loss", _M, _M, call=lambda x, y: torch.triplet_margin_loss(x, y, y, 0))
derivatives("nll_loss nll_loss_nd cross_entropy_loss", _M, _CLASSES)
derivatives("cross_entropy_loss/chances", _M, _CHANCES, None, 1, -100, 0.1)
derivatives("nll_loss2d", _PLANES, integers(2, 3, 2, high=4))
derivatives("multilabel_margin_loss", _M, listed([[1, 3, -1, 0]] * 5))
derivatives("ctc_loss.IntList", uniform(4, 2, 3, high=0), listed([[1, 2], [2, 2]]), [4, 4], [2, 1])

# PyTorch's Python, under the name of the op that decides its derivative at a bound.
derivatives(
    "clamp_min/normalize",
    listed([[0, 0], [0, 0.5], [3, 4]], None).variable(),
    call=lambda x: functional.normalize(x, eps=0.5),
)
derivatives("clamp_/gaussian", _M, _M, _CHANCES, call=functional.gaussian_nll_loss)
derivatives("relu/lp_pool", _PLANES, call=lambda x: functional.lp_pool2d(x, 2, 2))
derivatives(
    "avg_pool3d/response_norm", _PLANES, call=lambda x: functional.local_response_norm(x, 2)
)
derivatives("abs/softsign", FEW, call=functional.softsign)
