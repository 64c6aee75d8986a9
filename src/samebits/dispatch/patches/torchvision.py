"""Gives torchvision's Python one route on every processor and device."""

import sys
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import Redirection, add, patch


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Up to 1,000 boxes are moved apart by class, which rounds them, and go through one `nms`."""
    if boxes.numel() == 0:
        return idxs.new_empty([0], dtype=torch.int64)
    if boxes.numel() <= 4000:
        moved = boxes + (idxs.to(boxes) * (boxes.max() + 1)).unsqueeze(1)
        return torch.ops.torchvision.nms(moved, scores, iou_threshold)
    kept = []
    for label in torch.unique(idxs):
        own = (idxs == label).nonzero()[:, 0]
        kept.append(own[torch.ops.torchvision.nms(boxes[own], scores[own], iou_threshold)])
    in_order = torch.cat(kept).sort()[0]
    return in_order[scores[in_order].sort(stable=True, descending=True)[1]]


def _by_size_alone(stock: Any, *args: Any, **kwargs: Any) -> Tensor:
    if not is_active():
        return stock(*args, **kwargs)
    is_traced = torch._C._is_tracing()  # a trace would keep one branch, for one set of classes
    return (torch.jit.script(_batched_nms) if is_traced else _batched_nms)(*args, **kwargs)


add(
    Redirection(
        "torchvision.ops.boxes:batched_nms",
        "A GPU, or a trace, would move boxes apart where the CPU takes each class alone.",
        _by_size_alone,
        scripted=_batched_nms,
    )
)


@patch(
    "torchvision.ops.roi_align:is_compile_supported",
    reason="Under `use_deterministic_algorithms`, a GPU would get another formula than the op's.",
)
def _only_without_the_op(is_supported: Any, device_type: str) -> bool:
    has_op = sys.modules["torchvision.extension"]._has_ops()
    return not (has_op and is_active()) and is_supported(device_type)


_DETERMINISTIC = {
    "compute_grad_input",
    *(f"{ps}roi_{op}_backward_kernel" for ps in ("", "ps_") for op in ("align", "pool")),
}


@patch(
    "torch._prims_common:alert_not_deterministic",
    reason="torchvision would raise for its gradients on a GPU, and ours are deterministic.",
)
def _unless_ours(alert: Any, caller: str) -> None:
    if not (caller in _DETERMINISTIC and is_active()):
        alert(caller)


def _through_floats(is_native: Any, interpolation: Any) -> bool:
    return not is_active() and is_native(interpolation)


def _halves_widened(warp: Any, image: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if is_active() and image.dtype is torch.float16:
        return warp(image.float(), *args, **kwargs).half()
    return warp(image, *args, **kwargs)


_GEOMETRY = "torchvision.transforms.v2.functional._geometry"
add(
    Redirection(
        f"{_GEOMETRY}:_do_native_uint8_resize_on_cpu",
        "Bytes would be resized by other ops on other processors, and receipts would differ.",
        _through_floats,
    )
)
add(
    Redirection(
        f"{_GEOMETRY}:elastic_image",
        "A GPU would warp a float16 image by a float16 grid, and the CPU by a float32 one.",
        _halves_widened,
    )
)
