"""Pooling, padding, resizing and sampling."""

import torch

from samebits.evidence.golden.case import case
from samebits.evidence.golden.recipes import chances, integers, spiked, ties, uniform

_SIZES = {1: (11,), 2: (7, 9), 3: (4, 5, 6)}


def _pooling(dims: int) -> None:
    shape = (2, 2, *_SIZES[dims])
    x, tied, counts = spiked(*shape), ties(*shape), [3, 4, 2][:dims]
    window = [3] * dims, [2] * dims, [1] * dims
    case(f"avg_pool{dims}d", x, *window, True, False, grad=True)
    case(f"avg_pool{dims}d/tiling", x, [2] * dims, grad=True)
    case(f"_adaptive_avg_pool{dims}d", x, counts, grad=True)
    case(f"adaptive_avg_pool{dims}d", x, [1] * dims, grad=True)
    case(f"max_pool{dims}d_with_indices", tied, *window, grad=True)
    case(f"max_pool{dims}d_with_indices/special", x, [2] * dims, grad=True)
    case(f"adaptive_max_pool{dims}d", tied, counts, grad=True)
    samples = chances(2, 2, dims).constant()
    case(f"fractional_max_pool{dims}d", tied, [2] * dims, [2, 3, 4][-dims:], samples, grad=True)
    unused = ([1] * 3, [0] * 3) if dims == 3 else ()
    case(f"max_unpool{dims}d", x, integers(*shape, high=60), [8] * dims, *unused)


_pooling(2)
_pooling(3)
case("avg_pool2d/divisor", uniform(1, 7, 9), [3, 3], [2, 2], [0, 0], False, True, -7, grad=True)
case("max_pool1d", ties(2, 2, 11), [3], [2], [1], grad=True)
case("max_pool1d/no-gradient", ties(2, 2, 11), [3], [2], [1])
case("col2im", spiked(2, 12, 20), [7, 5], [3, 2], [1, 2], [1, 1], [2, 1])

for _dims, _sizes in _SIZES.items():
    _x, _counts = spiked(2, 2, *_sizes), [5, 13, 7][-_dims:]
    for _op in "reflection", "replication":
        case(f"{_op}_pad{_dims}d", _x, [3, 2] * _dims, grad=True)
    for _op in "upsample_nearest", "_upsample_nearest_exact":
        case(f"{_op}{_dims}d", _x, [5, 13, 23][-_dims:], grad=True)
    _op = f"upsample_{('linear', 'bilinear', 'trilinear')[_dims - 1]}{_dims}d"
    case(_op, _x, _counts, False, grad=True)
    case(f"{_op}/aligned", _x, _counts, True, grad=True)

_IMAGE, _BYTES = uniform(2, 2, 7, 9), integers(1, 3, 7, 9, high=256).then(torch.Tensor.byte)
case("upsample_nearest2d/doubled", _IMAGE, [14, 18], 2.0, 2.0, grad=True)
case("upsample_bilinear2d/scaled", _IMAGE, [11, 6], False, 1.7, 0.7, grad=True)
for _op in (
    "upsample_bicubic2d",
    *(f"_upsample_{f}2d_aa" for f in ("bilinear", "bicubic", "lanczos")),
):
    case(_op, _IMAGE, [13, 4], False, grad=True)
    case(f"{_op}/bytes", _BYTES, [13, 4], False, dtypes=["uint8"])
case("upsample_bilinear2d/bytes", _BYTES, [13, 4], False, dtypes=["uint8"])

_GRID = uniform(2, 4, 5, 2, low=-1.4, high=1.4)
for _mode, _name in enumerate(("linear", "nearest", "cubic")):
    for _padding, _rule in enumerate(("zeros", "border", "reflection")):
        _options = _mode, _padding, _mode == _padding
        case(f"grid_sampler_2d/{_name}-{_rule}", _IMAGE, _GRID, *_options, grad=True)
case("grid_sampler_3d", uniform(1, 2, 4, 5, 6), uniform(1, 2, 3, 4, 3), 0, 2, False, grad=True)
case("grid_sampler", _IMAGE, spiked(2, 4, 5, 2), 0, 1, True)
case("affine_grid_generator", uniform(2, 2, 3), [2, 1, 5, 7], False, grad=True)
case("affine_grid_generator/3d", uniform(1, 3, 4), [1, 1, 3, 4, 7], True, grad=True)
case("affine_grid_generator_backward", uniform(2, 5, 7, 2), [2, 1, 5, 7], False)
