"""Deformable convolution: a product of the weights with columns of bilinear samples."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require_safe
from samebits.ops.reductions.quotients import zeros_along
from samebits.ops.spatial.links import counting
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import FLOATS, working_dtype
from samebits.primitives.elementwise import Formula, cast
from samebits.primitives.expression import Value, floor, isnan, where

F64 = torch.float64
_VALUES_AT_ONCE = 2**22
_FEW_CHANNELS = 8  # below this, vectors are better filled with samples than with channels


class Layer(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]
    kernel: torch.Size
    groups: int
    offset_groups: int
    has_mask: bool


def _layer(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Layer:
    layer = Layer(options[:2], options[2:4], options[4:6], weight.shape[2:], *options[6:])
    require_safe(x.ndim == weight.ndim == 4, "input and weight must have 4 dimensions")
    dtypes = {t.dtype for t in (x, weight, offset, bias, mask if layer.has_mask else x)}
    require_safe(x.dtype in FLOATS and len(dtypes) == 1, "all tensors need one float dtype")
    require_safe(
        min(*layer.stride, *layer.dilation, *layer.kernel, layer.groups, layer.offset_groups) > 0,
        "strides, dilations, the kernel's size and the numbers of groups must be positive",
    )
    require_safe(min(layer.padding) >= 0, "padding must not be negative")
    require_safe(
        x.shape[1] == weight.shape[1] * layer.groups
        and len(weight) % layer.groups == x.shape[1] % layer.offset_groups == 0,
        "the channels do not divide into the groups",
    )
    sizes = [
        (size + 2 * padding - gap * (taps - 1) - 1) // stride + 1
        for size, stride, padding, gap, taps in zip(x.shape[2:], *layer[:4], strict=True)
    ]
    require_safe(min(sizes) > 0, "the kernel is larger than the padded input")
    taps = layer.offset_groups * math.prod(layer.kernel)
    wanted = (len(x), 2 * taps, *sizes)
    require_safe(offset.shape == wanted, f"offset must have the shape {wanted}")
    wanted = (len(x), taps, *sizes)
    require_safe(not layer.has_mask or mask.shape == wanted, f"mask must have the shape {wanted}")
    require_safe(bias.shape == weight.shape[:1], "there must be one bias for each output channel")
    return layer


@Formula
def _neighbour(base: Value, offset: Value, size: Value, *, side: int) -> tuple[Value, Value]:
    """The pixel below or above a position (-inf outside the image), and its weight.

    A NaN reads the first pixel, so that it reaches the result.
    """
    position = base + offset
    above = position - floor(position)
    pixel = where(isnan(position), 0, floor(position) + side)
    return where((pixel >= 0) & (pixel < size), pixel, -math.inf), above if side else 1 - above


@Formula
def _corner(
    y: Value, down: Value, x: Value, across: Value, mask: Value, plane: Value, *sizes: Value
) -> tuple[Value, Value]:
    """The corner's place and its weight. One that gives no term reads the zero after the last."""
    width, count = sizes
    place = plane + y * width + x
    is_term = (place >= 0) & (down != 0) & (across != 0)
    return where(is_term, place, count), where(is_term, down * across * mask, 0)


class Terms(NamedTuple):
    """(4, samples)."""

    places: Tensor
    weights: Tensor


class Samples:
    """Those of some images, in the order (image, output row, output column, tap, offset group)."""

    def __init__(self, x: Tensor, offset: Tensor, mask: Tensor | None, layer: Layer) -> None:
        groups, (height, self._width) = layer.offset_groups, x.shape[2:]
        planes = x.unflatten(1, (groups, -1)).movedim(2, -1)
        self.pixels = x.new_zeros(math.prod(planes.shape[:-1]) + 1, planes.shape[-1])
        self.pixels[:-1].view(planes.shape).copy_(planes)
        self.dtype, self.channels = working_dtype(x.dtype), x.shape[1]
        offset = offset.unflatten(1, (groups, *layer.kernel, 2)).permute(4, 0, 5, 6, 2, 3, 1)
        self.shape, self._axes = offset.shape[1:], []
        self.mask: Tensor | float = 1.0
        if mask is not None:
            mask = mask.unflatten(1, (groups, *layer.kernel)).permute(0, 4, 5, 2, 3, 1)
            self.mask = mask.reshape(-1)
        planes = counting(len(x) * groups, x).view(len(x), 1, 1, 1, 1, groups)
        self._planes = (planes * (height * self._width)).expand(self.shape).reshape(-1)
        for d, (stride, padding, gap, taps) in enumerate(zip(*layer[:4], strict=True)):
            outputs = counting(self.shape[1 + d], x).view(-1, *[1] * (4 - d)) * stride - padding
            base = outputs + counting(taps, x).view(-1, *[1] * (2 - d)) * gap
            operands = base.expand(self.shape).reshape(-1), offset[d].reshape(-1), x.shape[2 + d]
            sides = (_neighbour.given(side=side) for side in (0, 1))
            self._axes.append([side(*operands, dtype=(F64, F64)) for side in sides])

    def terms(self, *, masked: bool = True, by: int | None = None) -> Terms:
        """Those of the samples, or of their derivatives by the offset along one axis."""
        down, across = (
            [(sides[0][0], -1.0), (sides[1][0], 1.0)] if d == by else sides
            for d, sides in enumerate(self._axes)
        )
        mask = self.mask if masked else 1.0
        operands = mask, self._planes, self._width, len(self.pixels) - 1
        places, weights = self.pixels.new_empty(2, 4, len(self._planes), dtype=F64)
        for i, (y, x) in enumerate(itertools.product(down, across)):
            _corner(*y, *x, *operands, dtype=(F64, F64), out=(places[i], weights[i]))
        return Terms(cast(places, torch.int64), weights)

    @functools.cached_property
    def numbers(self) -> Tensor:
        """Each term's sample."""
        return torch.arange(len(self._planes), device=self.pixels.device).repeat(4)

    def values(self, terms: Terms) -> Tensor:
        """(samples, channels of an offset group), in the working precision."""
        places, weights = terms.places.view(-1), terms.weights.view(-1)
        if self.pixels.shape[1] < _FEW_CHANNELS:
            planes = self.pixels.T.contiguous()
            values = planes.gather(1, places.expand(len(planes), -1)).unflatten(1, (4, -1))
            return sums.dot(values, terms.weights, (1,), dtype=self.dtype).T.contiguous()
        base = zeros_along(self.pixels, 0, len(self._planes))
        return sums.scatter_total(
            base, 0, self.numbers, self.pixels, rows=places, weights=weights, dtype=self.dtype
        )

    def columns(self, terms: Terms, groups: int) -> Tensor:
        """(groups, images * outputs, taps * channels of a group)."""
        values = self.values(terms)
        values = values.view(math.prod(self.shape[:3]), -1, groups, self.channels // groups)
        return values.movedim(2, 0).flatten(2)


def _by_images(x: Tensor, offset: Tensor, mask: Tensor, layer: Layer) -> Iterator[Any]:
    """Runs of images whose columns take little memory, each with its samples."""
    per_image = math.prod(offset.shape[1:]) // 2 * (x.shape[1] // layer.offset_groups + 64)
    step = max(_VALUES_AT_ONCE // per_image, 1)
    for start in range(0, len(x), step):
        run = slice(start, start + step)
        yield run, Samples(x[run], offset[run], mask[run] if layer.has_mask else None, layer)


def _filters(weight: Tensor, groups: int) -> Tensor:
    """(groups, outputs of a group, taps * channels of a group)."""
    return weight.movedim(1, -1).flatten(1).unflatten(0, (groups, -1))


@formula("torchvision::deform_conv2d")
def deform_conv2d(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Tensor:
    """The exact sum of weight * sample, bias included. A sample is the exact sum of four pixels
    times their bilinear weights and the mask, multiplied in float64, and is rounded to the working
    precision. Pixels outside the image, or without weight, give no terms.
    """
    layer = _layer(x, weight, offset, mask, bias, *options)
    result = x.new_empty(len(x), len(weight), *offset.shape[2:])
    with bypass():  # integers and copies
        if not (x.numel() and weight.numel()):
            return result.copy_(_plus_zero(bias)[:, None, None])
        filters, bias = _filters(weight, layer.groups), bias.view(layer.groups, -1, 1)
        for run, samples in _by_images(x, offset, mask, layer):
            columns = samples.columns(samples.terms(), layer.groups)
            columns = columns.unflatten(1, (samples.shape[0], -1))
            out = result[run].flatten(2).unflatten(1, (layer.groups, -1))
            sums.matmul(filters, columns.permute(1, 0, 3, 2), bias=bias, dtype=x.dtype, out=out)
    return result


_plus_zero = Formula(lambda x: x + 0.0)


def _through_samples(
    samples: Samples, terms: Terms, flowing: Tensor, outs: list[Tensor], layer: Layer
) -> None:
    """Writes the gradients of the input, the offset and the mask, given those of the samples."""
    of_x, of_offset, of_mask = outs
    places, weights = (part.view(-1) for part in terms)
    shape = layer.offset_groups, *layer.kernel
    base = zeros_along(flowing, 0, len(samples.pixels))
    totals = sums.scatter_total(
        base, 0, places, flowing, rows=samples.numbers, weights=weights, dtype=of_x.dtype
    )
    planes = of_x.unflatten(1, (layer.offset_groups, -1)).movedim(2, -1)
    planes.copy_(totals[:-1].view(planes.shape))
    axes = of_offset.unflatten(1, (*shape, 2)).unbind(4)
    wanted = [(out, samples.terms(by=d)) for d, out in enumerate(axes)]
    if layer.has_mask:
        wanted.append((of_mask.unflatten(1, shape), samples.terms(masked=False)))
    for out, factors in wanted:
        totals = sums.dot(flowing, samples.values(factors), (1,), dtype=out.dtype)
        out.permute(0, 4, 5, 2, 3, 1).copy_(totals.view(samples.shape))


@formula("torchvision::_deform_conv2d_backward")
def deform_conv2d_backward(
    grad: Tensor, x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    """Each is an exact sum. That of a sample is rounded to the working precision, and multiplies
    the sample's weights for the input, its slope from above for the offset, and its value without
    the mask for the mask. A slope is an exact sum of four terms, rounded as a sample is.
    """
    layer = _layer(x, weight, offset, mask, bias, *rest)
    wanted = (len(x), len(weight), *offset.shape[2:])
    require_safe(grad.shape == wanted, f"the gradient must have the shape {wanted}")
    require_safe(grad.dtype is x.dtype, "the gradient must have the input's dtype")
    outs = [t.new_zeros(t.shape) for t in (x, offset, mask)]
    of_weight, of_bias = weight.new_zeros(weight.shape), sums.total(grad, (0, 2, 3))
    if x.numel() and weight.numel():
        with bypass():  # integers and copies
            filters, taps = _filters(weight, layer.groups), math.prod(layer.kernel)
            grads = grad.transpose(0, 1).unflatten(0, (layer.groups, -1))
            columns = []
            for run, samples in _by_images(x, offset, mask, layer):
                terms = samples.terms()
                columns.append(samples.columns(terms, layer.groups))
                flowing = sums.matmul(grads[:, :, run].flatten(2).mT, filters, dtype=samples.dtype)
                flowing = flowing.unflatten(2, (taps, -1)).movedim(0, 2)
                flowing = flowing.reshape(math.prod(samples.shape), -1)
                _through_samples(samples, terms, flowing, [out[run] for out in outs], layer)
            joined = torch.cat(columns, 1) if len(columns) > 1 else columns[0]
            totals = sums.matmul(grads.flatten(2), joined, dtype=x.dtype)
            of_weight.movedim(1, -1).copy_(totals.view(len(weight), *layer.kernel, -1))
    return outs[0], of_weight, outs[1], outs[2], of_bias
