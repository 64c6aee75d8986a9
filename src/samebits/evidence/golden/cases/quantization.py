"""Training for few bits, and 8-bit floats."""

import math
from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import REALS, case, find_op
from samebits.evidence.golden.derivative_case import derivatives
from samebits.evidence.golden.recipes import ELEMENTS, Recipe, listed, ties, uniform

_X, _SCALES, _ZEROS = uniform(5, 33), uniform(5, low=0.05, high=0.3), uniform(5, low=-4, high=4)
_SINGLES = _SCALES.of(torch.float32), _ZEROS.of(torch.float32)
_ON = listed([1])
_FIRST_ORDER = "float32", "bfloat16"

case("fake_quantize_per_channel_affine_cachemask/float-zero", _X, *_SINGLES, 0, -8, 7)

_FIRSTS = [x.then(lambda x: x[:1]) for x in _SINGLES]
for _op, _grid in ("tensor", _FIRSTS), ("channel", [*_SINGLES, 0]):
    _name = f"_fake_quantize_learnable_per_{_op}_affine"
    case(_name, _X, *_grid, -8, 7, 0.3, dtypes=REALS)
    case(f"{_name}_backward", _X, _X, *_grid, -8, 7, 0.3, dtypes=REALS)
    derivatives(_name, _X, *_grid, -8, 7, 0.3, labels=_FIRST_ORDER)


def _observer(least: list[float], most: list[float]) -> list[Recipe]:
    """Its switches and its state."""
    ranges = [listed(values, torch.float32) for values in (least, most, [1] * len(least))]
    return [_ON, _ON, *ranges, listed([0] * len(least), torch.int32)]


_FUSED = "_fused_moving_avg_obs_fq_helper"
_WHOLE = *_observer([-0.5], [3]), 0.1, 0, 15, -1
_BY_ROW = _observer([math.inf, -1, 0, -(2**-20), -9], [-math.inf, 1, 0.25, 2**-19, 0])
case(_FUSED, _X, *_WHOLE, writes=True, dtypes=REALS)
case(f"{_FUSED}/channels", _X, *_BY_ROW, 1e-5, -8, 7, 0, True, writes=True, dtypes=REALS)
case(f"{_FUSED}/symmetric", _X, *_BY_ROW, 1e-5, -8, 7, 0, True, True, writes=True, dtypes=REALS)
case(f"{_FUSED}_functional", _X, *_WHOLE, dtypes=REALS)
derivatives(f"{_FUSED} fused_moving_avg_obs_fake_quant", _X, *_WHOLE, labels=_FIRST_ORDER)

_FLOAT8S = [f"float8_{name}" for name in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")]


def _there_and_back(x: Tensor) -> list[Tensor]:
    return [x.to(getattr(torch, name)).to(x.dtype) for name in _FLOAT8S]


case("copy_/float8", ELEMENTS, call=_there_and_back, dtypes=[*REALS, "int64"])
case("copy_/float8-ties", ties(99), call=_there_and_back, dtypes=["float32"])


def _scaled(name: str, scales: tuple[Recipe, Recipe], *options: Any) -> None:
    """The bias is there for its dtype, which the result gets; another result has 8 bits."""

    def call(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor) -> list[Tensor]:
        factors = a.to(torch.float8_e4m3fn), b.to(torch.float8_e5m2)
        given = ([scale_a], *options, [scale_b], *options) if options else (scale_a, scale_b)
        rest = [bias] if options else [bias, scale_a.flatten()[0]]
        op = find_op(name.partition("/")[0])
        return [
            op(*factors, *given, *rest, to).to(bias.dtype) for to in (bias.dtype, factors[0].dtype)
        ]

    singles = [x.of(torch.float32) for x in scales]
    case(name, uniform(7, 48), uniform(48, 16), *singles, uniform(16), call=call, dtypes=REALS)


_BY_LINE = uniform(7, 1), uniform(1, 16)
_scaled("_scaled_mm", (uniform(1), uniform(1)))
_scaled("_scaled_mm/lines", _BY_LINE)
_scaled("_scaled_mm_v2", _BY_LINE, [1], [0])
