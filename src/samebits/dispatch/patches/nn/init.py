"""`nn.init.trunc_normal_`, by the method of PyTorch 2.13 in every version."""

import math
import warnings
from typing import Any

import gmpy2
import torch
from torch import Generator, Tensor

from samebits.dispatch.core.stock import is_active
from samebits.dispatch.patches.table import patch
from samebits.ops.random import samples

_FLOAT64 = gmpy2.ieee(64)
_LEAST_MASS = 0.3  # between the bounds, above which proposals are normal and not uniform


def _normal_cdf(z: float) -> float:
    return (1 + float(_FLOAT64.erf(z / math.sqrt(2)))) / 2


def _from_normals(x: Tensor, mean: float, std: float, a: float, b: float, generator: Any) -> Tensor:
    low, high = x.new_tensor([a, b], device="cpu").tolist()
    values = x.normal_(mean, std, generator=generator)
    while (outside := (values < low) | (values > high)).any():
        proposals = torch.empty_like(values).normal_(mean, std, generator=generator)
        values = proposals.where(outside, values)
    return values


def _from_uniforms(
    x: Tensor, mean: float, std: float, a: float, b: float, generator: Any
) -> Tensor:
    nearest = (max(a, min(mean, b)) - mean) / std
    log_peak = -0.5 * (nearest * nearest)

    def is_rejected(proposals: Tensor) -> Tensor:
        z = (proposals - mean) / std
        return torch.empty_like(x).uniform_(generator=generator).log() > z * z * -0.5 - log_peak

    values = x.uniform_(a, b, generator=generator)
    pending = is_rejected(values)
    while pending.any():
        proposals = torch.empty_like(x).uniform_(a, b, generator=generator)
        values = proposals.where(pending, values)
        pending = pending & is_rejected(proposals)
    return values


@patch(
    "torch.nn.init:_no_grad_trunc_normal_",
    reason="Before 2.12 it inverts the distribution function. Since then it draws by rejection, "
    "and the C library's erf chooses from what.",
)
def _trunc_normal(
    stock: Any,
    tensor: Tensor,
    mean: float,
    std: float,
    a: float,
    b: float,
    generator: Generator | None = None,
) -> Tensor:
    if not is_active():
        return stock(tensor, mean, std, a, b, generator=generator)
    if tensor.is_meta:
        return tensor
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(
            "mean is more than 2 std from [a, b] in nn.init.trunc_normal_, so nearly all of the "
            "normal distribution is cut off.",
            stacklevel=4,
        )
    mass = _normal_cdf(float((b - mean) / std)) - _normal_cdf(float((a - mean) / std))
    draw = _from_normals if mass > _LEAST_MASS else _from_uniforms
    source = samples.source_of(tensor.shape, generator)
    with torch.no_grad():
        # Rounds go on until every element is accepted, so each sample needs rounds of its own.
        for own, (x,) in samples.parts(source, tensor):
            given = own if isinstance(source, tuple) else generator
            values = draw(x, mean, std, a, b, given)
            if values is not x:
                x.copy_(values)
    return tensor
