"""Factorisations, and Fourier transforms."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import case
from samebits.evidence.golden.recipes import Recipe, listed, spiked, uniform


def _dominant(*shape: int) -> Recipe:
    """Each triangle, mirrored, is positive definite."""
    n = shape[-1]
    return uniform(*shape).then(lambda a: a.masked_fill(torch.eye(n, dtype=torch.bool), 3 * n))


def _into_complex(op: Any) -> Callable[[Tensor], Tensor]:
    return lambda x: op(x, out=x.new_empty(0, dtype=x.dtype.to_complex()))


_A, _B, _TALL, _SMALL = uniform(2, 4, 4), uniform(2, 4, 3), uniform(5, 3), uniform(3, 3)
_PANELS = uniform(35, 34)  # more than one panel of columns
_DEFINITE = _dominant(2, 4, 4)

case("linalg_solve_triangular", _DEFINITE, _B, upper=True)
case("triangular_solve", _B, _DEFINITE, False, True, True)
case("linalg_cholesky_ex", _DEFINITE)
case("linalg_cholesky_ex/indefinite", _A, upper=True)
case("_linalg_check_errors", _DEFINITE, call=torch.linalg.cholesky, dtypes=["float32"])
case("cholesky", _DEFINITE, True)
case("cholesky_solve", _B, _DEFINITE)
case("_cholesky_solve_helper", _B, _DEFINITE, True)
case("cholesky_inverse", _DEFINITE)

case("linalg_lu_factor_ex", _A)
case("linalg_lu_factor_ex/panels", _PANELS, dtypes=["float32", "float64"])
case("linalg_lu_factor_ex/singular", listed([[1, 2, 3], [4, 5, 6], [7, 8, 9]], None))
case("linalg_lu", _TALL)
_PIVOTS = listed([[3, 2, 4, 4], [1, 4, 3, 4]], torch.int32)
case("lu_unpack", _A, _PIVOTS)
case("linalg_lu_solve", _A, _PIVOTS, _B, adjoint=True)
case("linalg_solve_ex", _A, _B, grad=True)
case("linalg_solve_ex/right", _SMALL, _TALL, left=False)
case("linalg_inv_ex", _A)
case("linalg_det", _A, grad=True)
case("linalg_det/singular", _SMALL.then(lambda a: a[[0, 1, 0]]), grad=True)
case("linalg_slogdet", _A, grad=True)
case("linalg_ldl_factor_ex", uniform(6, 6), hermitian=True)
case("linalg_ldl_factor_ex/symmetric", uniform(9, 9), dtypes=["float64", "complex64"])
case("linalg_ldl_solve", uniform(4, 4), listed([-3, -3, 4, 4], torch.int32), uniform(4, 2))

case("linalg_qr", _TALL, "complete")
case("linalg_qr/panels", _PANELS, dtypes=["float64"])
case("geqrf", _TALL)
case("linalg_householder_product", _TALL, uniform(3))
case("ormqr", _TALL, uniform(3), uniform(5, 2), True, True)
case("linalg_lstsq", _TALL, uniform(5, 2), driver="gelsd")
case("linalg_lstsq/gels", _TALL, uniform(5, 2), driver="gels")
case("linalg_lstsq/wide", uniform(2, 4), uniform(2, 2), driver="gels")
case("linalg_pinv.atol_rtol_tensor", uniform(3, 2))
case("_linalg_eigh", _A)
case("_linalg_eigh/panels", uniform(35, 35), "U", False, dtypes=["float64"])
case("_linalg_svd", uniform(3, 4), True)
case("_linalg_svd/tall", uniform(7, 3))
case("linalg_eig", uniform(4, 4))
case("linalg_eig/cycle", listed([[0, 1, 0], [0, 0, 1], [1, 0, 0]], None), dtypes=["float64"])
case("linalg_eig/unbalanced", listed([[1, 2**20, 3], [2**-20, 2, 1], [0, 0, 5]], None))
case("_linalg_eigvals", _SMALL)
case("linalg_eigvals.out", _SMALL, call=_into_complex(torch.linalg.eigvals))
case("linalg_matrix_exp", _A)

# Sums that span several blocks of the kernels, and the other routes.
_BLOCKS = _dominant(21, 21)
case("linalg_solve_triangular/blocks", _BLOCKS, uniform(21, 9), upper=False)
case("linalg_cholesky_ex/blocks", _BLOCKS)
case("_linalg_svd/panels", _PANELS, dtypes=["float32", "float64", "complex128"])
case("linalg_lstsq/deficient", _TALL.then(lambda a: a[:, [0, 1, 0]]), uniform(5, 2))
case("linalg_inv_ex/special", spiked(3, 3, 3))
case("linalg_qr/special", spiked(3, 5, 4))

for _n in 64, 30, 77, 67:  # radix 4; 2, 3 and 5; larger primes; Bluestein's method
    case(f"_fft_c2c/{_n}", uniform(2, _n), [1], 0, True)
case("_fft_c2c/planes", uniform(6, 10), [0, 1], 1, False)
case("_fft_c2c/special", spiked(3, 8), [1], 2, False)
for _n in 24, 15:
    case(f"_fft_r2c/{_n}", uniform(3, _n), [0, 1], 0, _n == 24)
    case(f"_fft_c2r/{_n}", uniform(3, 13), [0, 1], 2, _n)
case("fft_ihfftn.out", uniform(4, 6), call=_into_complex(torch.fft.ihfftn))
case("fft_ihfft2.out", uniform(4, 6), call=_into_complex(torch.fft.ihfft2))
