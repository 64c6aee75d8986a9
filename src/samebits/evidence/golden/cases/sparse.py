"""Sparse tensors."""

from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import case, names
from samebits.evidence.golden.recipes import sparse, uniform

aten = torch.ops.aten
_COO, _CSR, _DENSE = sparse(5, 7), sparse(5, 7, layout=torch.sparse_csr), uniform(5, 7)
_RIGHT, _SCALED = uniform(7, 3), {"beta": 0.3, "alpha": -1.7}


def _sparse(op: str, *args: Any, **options: Any) -> None:
    name, _, variant = op.partition("/")
    case(f"{name}/sparse{'-' * bool(variant)}{variant}", *args, **options)


for _op in names(
    """abs angle asin asinh atan atanh ceil deg2rad erf erfinv expm1 floor frac log1p nan_to_num neg
    rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh trunc"""
):
    _sparse(_op, _CSR if _op == "angle" else _COO)
for _op in "pow.Tensor_Scalar", "mul.Scalar", "div.Scalar", "floor_divide.Scalar":
    _sparse(_op, _COO, 0.3)
_sparse("div.Tensor", _COO, uniform())
_sparse("floor_divide", _COO, uniform(low=0.1, high=0.3))
_sparse("div.Tensor_mode", _COO, uniform(), rounding_mode=None)
_sparse("div.Scalar_mode", _COO, 0.3, rounding_mode=None)
_sparse("div.Scalar_mode/trunc", _COO, 0.3, rounding_mode="trunc")
_sparse("threshold_backward", _COO, call=lambda x: aten.threshold_backward(x, x, 0.1))
_sparse("add.Tensor", _COO, _COO, alpha=0.3)
_sparse("add.Tensor/dense", _DENSE, _COO, alpha=0.3)
_sparse("add.Tensor/csr", _CSR, _CSR)
_sparse("sub.Tensor", _COO, _COO)
_sparse("mul.Tensor", _COO, _COO)
_sparse("mul.Tensor/dense", _COO, _DENSE)
_sparse("sum", _COO)
_sparse("sum.dim_IntList", _COO, [0])
_sparse("_sparse_sum.dim", _COO, [1])
_sparse("_sparse_sum_backward", sparse(5), _COO, [1])
_sparse("index_select", _COO, call=lambda x: x.index_select(1, x._indices()[0, :4]))
_sparse("_sparse_csr_sum.dim_dtype", _CSR, [1], True)
for _op in "native_norm", "norm.Scalar":
    _sparse(_op, _COO)
_sparse("native_norm.ScalarOpt_dim_dtype", _COO, 1, [], False, None)
_sparse("norm.ScalarOpt_dim", _COO, 2, [])

_sparse("copy_", _COO, sparse(5, 7).of(torch.float64))
_sparse("fill_.Scalar", _CSR, 0.1)
_sparse("_to_dense", _COO)
_sparse("_coalesce", _COO)
_sparse("sparse_mask", _COO, _COO, call=lambda x, mask: x.sparse_mask(mask.coalesce()))
_sparse(
    "_sparse_mask_projection",
    _COO,
    _COO,
    call=lambda x, mask: x._sparse_mask_projection(mask.coalesce()),
)

_sparse("mm", _COO, _RIGHT)
_sparse("mm/right", uniform(3, 5), _CSR)
_sparse("addmm", uniform(5, 3), _CSR, _RIGHT, **_SCALED)
_sparse("addmm/all", _COO, sparse(5, 4), sparse(4, 7), **_SCALED)
_sparse("addmm/complex", uniform(5, 3), _COO, _RIGHT, alpha=0.3j, dtypes=["complex64"])
_sparse("_sparse_addmm", uniform(5, 3), _COO, _RIGHT, **_SCALED)
_sparse("_sparse_sparse_matmul", _COO, sparse(7, 4))
_sparse("mv", _COO, uniform(7))
_sparse("addmv", uniform(5), _CSR, uniform(7), **_SCALED)
_sparse("bmm", sparse(2, 5, 7), uniform(2, 7, 3))
_sparse("hspmm", _COO, _RIGHT)
_sparse("sspaddmm.out", sparse(5, 3), _COO, _RIGHT, call=torch.sspaddmm, **_SCALED)
_sparse("sparse_sampled_addmm", _CSR, uniform(5, 9), uniform(9, 7), **_SCALED)


def _reduced(a: Tensor, b: Tensor, grad: Tensor, reduce: str) -> Any:
    result, chosen = aten._sparse_mm_reduce_impl(a, b, reduce)
    return result, aten._sparse_mm_reduce_impl_backward(a, grad, b, reduce, chosen, [True] * 2)


for _reduce in "mean", "amax":
    _sparse(
        f"_sparse_mm_reduce_impl/{_reduce}", _CSR, _RIGHT, uniform(5, 3), _reduce, call=_reduced
    )
for _op in "_sparse_softmax", "_sparse_log_softmax":
    _sparse(_op, _COO, 1, False)
    _sparse(f"{_op}_backward_data", _COO, _COO, 1, _COO)
