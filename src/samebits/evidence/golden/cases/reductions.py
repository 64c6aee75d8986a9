"""Sums, scans, norms, distances, order and histograms."""

import math

import torch

from samebits.evidence.golden.case import REALS, case, names
from samebits.evidence.golden.recipes import (
    DTYPE,
    blank,
    integers,
    listed,
    rows,
    spiked,
    ties,
    uniform,
)

aten = torch.ops.aten
_ROWS, _SHORT = rows(77), rows(9)
_COLUMNS = _ROWS.then(lambda x: x.repeat(3, 1).t().contiguous())
_LONG, _SOME = uniform(70_001), uniform(7, 33)

for _op in "sum", "mean":
    case(_op, _LONG)
    case(f"{_op}/widened", _SOME, dtype=torch.float64, dtypes=REALS)
case("mean/integers", _SOME, dtype=torch.float32, dtypes=["int64"])
case("sum/integers", _SOME, dtype=torch.float32, dtypes=["int64"])
for _op in names("sum.dim_IntList mean.dim var.correction std.correction logsumexp"):
    case(_op, _ROWS, [1])
    case(f"{_op}/columns", _COLUMNS, [0])
case("sum.dim_IntList/several", uniform(5, 6, 7, 3), [0, 2], True)
case("var.correction/all", _LONG, correction=0)
case("var_mean.correction", _ROWS, [1], correction=0.5)
case("std_mean.correction", _ROWS, [1], correction=0)
for _op in "var_mean", "std_mean":
    case(f"{_op}.correction/gradient", _SOME, [1], grad=True)
case("cov", _SOME)
case("cov/counted", _SOME, fweights=integers(33, high=4))
case("combinations", uniform(5), 3)
for _op in "quantile", "nanquantile":
    case(_op, _ROWS, uniform(3, low=0, high=1), 1)
    case(f"{_op}.scalar", _ROWS, 0.3, 1)
case("nansum", _ROWS, [1])
case("nanmean", _ROWS, [1], grad=True)
case("trace", uniform(19, 19))

case("cumsum", _ROWS, 1)
case("cumsum/columns", _COLUMNS, 0)
case("cumsum/long", uniform(9001), 0)
for _op in "cumprod", "logcumsumexp", "_logcumsumexp", "prod.dim_int":
    case(_op, _SHORT, 1)
case("logcumsumexp/long", uniform(300, low=-9, high=9), 0)
case("prod", uniform(70, low=0.5, high=1.55))
case("prod/gradient", uniform(9), grad=True)
case("prod.dim_int/gradient", ties(5, 7), 1, grad=True)
case("cumprod/gradient", _SHORT, 1, grad=True)
case("cumprod_backward", _SHORT, _SHORT, 1, _SHORT.constant(), grad=True)

_ORDERS = 0, 1, 2, 3, 0.5, -1.5, math.inf, -math.inf
case(
    "linalg_vector_norm",
    rows(21),
    call=lambda x: [aten.linalg_vector_norm(x, p, 1) for p in _ORDERS],
)
case("linalg_vector_norm/all", _LONG)
case("linalg__powsum", _SHORT, call=lambda x: [aten.linalg__powsum(x, p, [1]) for p in (1, 2, 2.5)])
case("norm.Scalar", _SOME)
case("norm.ScalarOpt_dtype", _SOME, 1, dtype=DTYPE)
case("norm.ScalarOpt_dim", _SOME, 3, [1])
case("norm.ScalarOpt_dim_dtype", _SOME, None, [0], True, dtype=DTYPE)
case("renorm", _SHORT, 2, 0, 1.3)
case("renorm/gradient", _SOME, 2, 0, 6.6, grad=True)
case("dist", _SOME, _SOME)

for _p in 2, 1, 2.5, math.inf:
    case(f"cdist/{_p}", uniform(2, 5, 6), uniform(4, 6), _p, grad=True)
case("cdist/large", uniform(40, 24), uniform(37, 24), grad=True)
case("cdist/special", _SHORT, _SHORT)
case("_euclidean_dist", uniform(5, 6), uniform(4, 6), grad=True)
case(
    "_euclidean_dist/inference",
    *(uniform(5, 6), uniform(4, 6)),
    call=torch.inference_mode()(aten._euclidean_dist.default.__call__),
)
case("_pdist_forward", uniform(7, 6), grad=True)
case(
    "_cdist_backward/gradient",
    *(uniform(5, 4), uniform(5, 6), uniform(4, 6), 2, uniform(5, 4, low=1, high=3)),
    grad=True,
)

_TIED = ties(9, 41)
_ORDERED = _TIED.then(lambda x: torch.cat([x, -x.abs(), x.abs()]))  # zeros are extremes too
for _op in "max", "min", "median", "nanmedian":
    case(_op, _TIED, grad=True)
    case(f"{_op}/special", spiked(9))
    case(f"{_op}.dim", _ORDERED, 1)
    case(f"{_op}.dim/special", _SHORT, 1)
for _op in "amax", "amin":
    case(_op, _ORDERED, [1])
    case(f"{_op}/special", rows(400), [1])
for _op in "argmax", "argmin":
    case(_op, _ROWS, 1, dtypes=REALS)
case("aminmax", _ORDERED, dim=1)
case("_aminmax", _TIED, call=torch._aminmax)
case("_aminmax.dim", _ROWS, 1, call=torch._aminmax)
for _op in "cummax", "cummin", "mode", "sort":
    case(_op, _ROWS, 1)
case("sort.stable", _ROWS, stable=False, dim=1, descending=True)
case(
    "topk",
    _ROWS,
    call=lambda x: [x.topk(k, 1, largest) for k in (5, 50) for largest in (True, False)],
)
case("kthvalue", _ROWS, 30, 1)
case("sort.values", _SHORT, values=blank(12, 9), indices=integers(12, 9, high=1))
case("searchsorted.Tensor", listed([-1, 0, 0, 2], None), ties(31), dtypes=REALS)

_REPEATS = ties(40).then(lambda x: x.repeat_interleave(2).view(40, 2))
case("_unique2", _ROWS.then(lambda x: x[[4, 6, 11]]), False, True, True)
case("_unique", _TIED, True, True)
case("unique_dim", _REPEATS, 0, True, True, True)
case("unique_consecutive", _REPEATS, True, True)
case("unique_dim_consecutive", _REPEATS, 1, True, True)

_POINTS, _WEIGHTS = uniform(300, 2), uniform(300, low=0, high=1)
_EDGES = listed([-2, -0.5, 0, 0.25, 1.5], None)
case("bincount", integers(300, high=7), _WEIGHTS)
case("histc", _POINTS, 7)
case("histc/range", ties(300), 12, -3, 3)
case("histogram.bin_ct", uniform(300), 7, weight=_WEIGHTS, density=True)
case("histogram.bins_tensor", ties(300), _EDGES, weight=_WEIGHTS)
case("_histogramdd_bin_edges", _POINTS, [3, 7])
case("_histogramdd_from_bin_cts", _POINTS, [3, 7], range=[-1.1, 1.3, -2, 2], density=True)
case("_histogramdd_from_bin_tensors", _POINTS, [_EDGES, _EDGES], weight=_WEIGHTS)
