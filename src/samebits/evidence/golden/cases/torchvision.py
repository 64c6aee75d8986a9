"""torchvision's ops. The cases call their declared functions, so they run without it."""

from typing import Any

import torch
from torch import Tensor

from samebits import ops
from samebits.evidence.golden.case import REALS, case
from samebits.evidence.golden.recipes import integers, listed, spiked, ties, uniform
from samebits.primitives.backend import working_device


def _case(name: str, *args: Any) -> None:
    name = f"torchvision::{name}"

    def call(*args: Any) -> Any:
        function = ops.declarations()[name.partition("/")[0], "dense"].implementation
        assert function
        # The dispatcher too would move the tensors of a device without our kernels.
        return function(*[x.to(working_device(x.device)) if type(x) is Tensor else x for x in args])

    case(name, *args, call=call, dtypes=REALS)


_BOXES = uniform(300, 2, 2, low=0, high=9).then(lambda x: x.sort(1)[0].flatten(1))
_case("nms", _BOXES, ties(300), 0.3)
_case("nms/tied", ties(40, 2, 2).then(lambda x: x.abs().sort(1)[0].flatten(1)), ties(40), 0.25)
_ROTATED = uniform(9, 5, low=1, high=90)
_case("box_iou_rotated", _ROTATED, _ROTATED.then(lambda x: torch.cat([x[:, :4], -x[:, 4:]], 1)))

_ROIS = listed(
    [
        [1, 0.375, 1.75, 9.125, 6.5],
        [0, -4.25, -3, 20, 15.25],
        [1, 5, 5, 5, 5],
        [1, 8, 7, 2, 1],
        [0, 40, 40, 50, 50],
        [1, 3.5, 0, 12.25, 9.875],
    ],
    None,
)
_BINS, _SHAPE, _GRAD = (0.7, 2, 3), (2, 12, 7, 9), uniform(6, 12, 2, 3)
_FEW, _UNREAD = uniform(6, 2, 2, 3), integers(6, 2, 2, 3, high=1)
for _variant, _ratio in ("", 2), ("/adaptive", -1):
    _case(f"roi_align{_variant}", spiked(*_SHAPE), _ROIS, *_BINS, _ratio, _ratio < 0)
    _case(f"_roi_align_backward{_variant}", _GRAD, _ROIS, *_BINS, *_SHAPE, _ratio, _ratio < 0)
    _case(f"ps_roi_align{_variant}", spiked(*_SHAPE), _ROIS, *_BINS, _ratio)
    _case(f"_ps_roi_align_backward{_variant}", _FEW, _ROIS, _UNREAD, *_BINS, _ratio, *_SHAPE)
_case("ps_roi_pool", spiked(*_SHAPE), _ROIS, *_BINS)
_case("_ps_roi_pool_backward", _FEW, _ROIS, _UNREAD, *_BINS, *_SHAPE)
_case("roi_pool", ties(*_SHAPE), _ROIS, *_BINS)
_case("roi_pool/special", spiked(*_SHAPE), _ROIS, *_BINS)
_PLACES = integers(6, 12, 2, 3, low=-1, high=9).then(Tensor.int)
_case("_roi_pool_backward", _GRAD, _ROIS, _PLACES, *_BINS, *_SHAPE)

for _variant, _offsets, _has_mask in ("", uniform, True), ("/tied", ties, False):
    _tensors = uniform(2, 6, 5, 6), uniform(4, 3, 2, 3), _offsets(2, 36, 3, 2), uniform(2, 18, 3, 2)
    _arguments = *_tensors, uniform(4), 2, 1, 1, 0, 1, 2, 2, 3, _has_mask
    _case(f"deform_conv2d{_variant}", *_arguments)
    _case(f"_deform_conv2d_backward{_variant}", uniform(2, 4, 3, 2), *_arguments)
