"""Convolution in 1 to 3 dimensions, as exact contractions over strided views.

Three contractions relate an image (N, C, *sizes), a kernel (O, C / groups, *taps) and a response
(N, O, *windows): each gives one of them from the other two. A transposed convolution is the one
that gives the image, so its gradients are the other two again.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import Defer, exact, require
from samebits.ops.spatial.layout import empty, format_of
from samebits.ops.spatial.sliding import (
    Slide,
    Slides,
    per_dimension,
    phases,
    positions,
    presence,
    windows,
)
from samebits.primitives import sums
from samebits.primitives.dtypes import FLOATS

aten = torch.ops.aten
Sizes = Sequence[int]
Dot = Callable[..., Tensor]
"""`sums.dot`, or one whose terms lie on several ranks, which must all make the same calls."""


def _grouped(x: Tensor, dim: int, groups: int, *gaps: tuple[int, int]) -> Tensor:
    """Splits `dim` into (groups, rest); each gap (index, n) then inserts n dimensions of size 1."""
    shape, strides = list(x.shape), list(x.stride())
    rest = shape[dim] // groups
    shape[dim : dim + 1] = groups, rest
    strides.insert(dim, strides[dim] * rest)
    for position, count in gaps:
        shape[position:position], strides[position:position] = [1] * count, [0] * count
    return x.as_strided(shape, strides)


def _per_channel(bias: Tensor | None, groups: int, trailing: int) -> Tensor | None:
    return None if bias is None else _grouped(bias, 0, groups, (2, trailing))


def _along_channels(kernel: Tensor, x: Tensor, groups: int) -> Tensor:
    """Lays a depthwise kernel out as x is, if its channels are last, so that vectors span them."""
    if groups > 1 and kernel.shape[:2] == (groups, 1) and x.stride(1) == 1:
        return kernel.movedim(0, -1).contiguous().movedim(-1, 0)
    return kernel


def response_of(
    image: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    slides: Slides,
    groups: int,
    out: Tensor,
    dot: Dot = sums.dot,
) -> Tensor:
    """Terms are (N, groups, O, C, *taps, *windows)."""
    dims = len(slides)
    dot(
        _grouped(windows(image, slides), 1, groups, (2, 1)),
        _grouped(_along_channels(kernel, image, groups), 0, groups, (3 + dims, dims)),
        range(3, 4 + dims),
        bias=_per_channel(bias, groups, dims),
        present=presence(image.shape[2:], slides, image.device),
        out=_grouped(out, 1, groups),
    )
    return out


def kernel_of(
    image: Tensor, response: Tensor, slides: Slides, groups: int, out: Tensor, dot: Dot = sums.dot
) -> Tensor:
    """Terms are (N, groups, O, C, *taps, *windows)."""
    dims = len(slides)
    dot(
        _grouped(windows(image, slides), 1, groups, (2, 1)),
        _grouped(response, 1, groups, (3, 1 + dims)),
        (0, *range(-dims, 0)),
        present=presence(image.shape[2:], slides, image.device),
        out=_grouped(out, 0, groups),
    )
    return out


def image_of(
    response: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    slides: Slides,
    groups: int,
    out: Tensor,
    dot: Dot = sums.dot,
) -> Tensor:
    """For each phase, terms are (N, groups, O, C, *widths, *taps, *counts).

    Later taps come from earlier windows, and a view has no negative strides. So the kernel is
    reversed, or else the response and the result, whichever is less to copy.
    """
    dims, sizes = len(slides), response.shape[2:]
    bias = _per_channel(bias, groups, 2 * dims)
    turned = [d - dims for d, s in enumerate(slides) if s.taps > 1]
    is_large = dot is sums.dot and kernel.numel() > response.numel() + 2 * out.numel()
    turns_data = bool(turned) and is_large
    if turns_data:
        response = response.flip(list(range(-dims, 0)))
    for chosen in itertools.product(*map(phases, out.shape[2:], slides)):
        target = _grouped(positions(out, chosen, slides), 1, groups)
        if not all(p.taps for p in chosen):
            target.zero_() if bias is None else target.copy_(bias + 0.0)
            continue
        taps = windows(
            kernel, tuple(Slide(p.first_tap, p.taps, p.tap_step, p.width, 1) for p in chosen)
        )
        if turns_data:
            sources = tuple(p.over_reversed_windows(n) for p, n in zip(chosen, sizes, strict=True))
        else:
            sources = tuple(p.over_windows() for p in chosen)
            if any(p.taps > 1 for p in chosen):
                taps = taps.flip(turned)
        block = dot(
            _grouped(windows(response, sources), 1, groups, (3, 1 + dims)),
            _grouped(_along_channels(taps, response, groups), 0, groups, (3 + 2 * dims, dims)),
            (2, *range(-2 * dims, -dims)),
            bias=bias,
            present=presence(sizes, sources, out.device),
            out=None if turns_data else target,
        )
        if turns_data:
            target.copy_(block.flip(list(range(-dims, 0))))
    return out


@functools.lru_cache(maxsize=1024)
def plan(
    shape: Sizes, kernel: Sizes, transposed: bool, groups: int, *options: Sizes
) -> tuple[tuple[int, ...], Slides]:
    """Checks the arguments, and gives the result's shape and the windows over the image."""
    dims = len(kernel) - 2
    require(1 <= dims <= 3, "expected a weight of 3 to 5 dimensions")
    require(len(shape) == len(kernel), f"expected a {len(kernel)}-dimensional input")
    require(
        0 < groups <= kernel[0] and kernel[0] % groups == 0, "groups must divide the weight's rows"
    )
    channels_in, channels_out = kernel[1] * groups, kernel[0]
    if transposed:
        channels_in, channels_out = channels_out, channels_in
    require(shape[1] == channels_in, f"expected {channels_in} channels, not {shape[1]}")
    require(min(kernel[2:]) > 0, "the kernel is empty")
    is_empty = 0 in shape[:2]
    require(is_empty or min(shape[2:]) > 0, "only the batch or the channels may be empty")
    names = {"stride": 1, "padding": 0, "dilation": 1, "output_padding": 0}.items()
    settings = [per_dimension(v, dims, *name) for v, name in zip(options, names, strict=True)]
    sizes, slides = [], []
    for size, taps, stride, padding, dilation, extra in zip(
        shape[2:], kernel[2:], *settings, strict=True
    ):
        span = dilation * (taps - 1) + 1
        if transposed:
            require(
                is_empty or extra < max(stride, dilation),
                "output_padding must be below stride or dilation",
            )
            sizes.append((size - 1) * stride - 2 * padding + span + extra)
        else:
            sizes.append((size + 2 * padding - span) // stride + 1)
        require(sizes[-1] > -(is_empty and transposed), "the kernel or the padding is too large")
        slides.append(Slide(-padding, size if transposed else sizes[-1], stride, taps, dilation))
    return (shape[0], channels_out if channels_in else 0, *sizes), tuple(slides)


@exact("convolution", "_convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    *backend_hints: bool,
) -> Tensor:
    """The bias plus the sum of the products. Implicit padding contributes no terms."""
    if x.dtype not in FLOATS:
        raise NotImplementedError
    options = map(tuple, (stride, padding, dilation, output_padding))
    shape, slides = plan(x.shape, weight.shape, transposed, groups, *options)
    require(weight.dtype is x.dtype, "the input and the weight have different dtypes")
    if bias is not None:
        require(bias.dtype is x.dtype, "the input and the bias have different dtypes")
        channels = weight.shape[1] * groups if transposed else weight.shape[0]
        require(bias.shape == (channels,), "expected one bias for each output channel")
    out = empty(shape, x, format_of(x, weight))
    if not out.numel():
        return out
    return (image_of if transposed else response_of)(x, weight, bias, slides, groups, out)


@exact("convolution_backward")
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    """Each gradient is a sum of products, to which implicit padding contributes no terms."""
    if x.dtype not in FLOATS:
        raise NotImplementedError
    options = map(tuple, (stride, padding, dilation, output_padding))
    shape, slides = plan(x.shape, weight.shape, transposed, groups, *options)
    require(grad.shape == shape, f"expected a gradient of shape {list(shape)}")
    require(grad.dtype is weight.dtype is x.dtype, "the tensors have different dtypes")
    if not grad.numel():
        shapes = (x.shape, weight.shape, bias_sizes or shape[1:2])
        return tuple(x.new_zeros(s) if w else None for s, w in zip(shapes, wanted, strict=True))
    of_input = of_weight = of_bias = None
    if wanted[0]:
        out = empty(x.shape, x, format_of(x, weight))
        of_input = (response_of if transposed else image_of)(
            grad, weight, None, slides, groups, out
        )
    if wanted[1]:
        image, response = (grad, x) if transposed else (x, grad)
        out = empty(weight.shape, x, format_of(weight))
        of_weight = kernel_of(image, response, slides, groups, out)
    if wanted[2]:
        of_bias = sums.total(grad, (0, *range(2, grad.ndim)))
    return of_input, of_weight, of_bias


@exact("_convolution_mode", on="autograd")
def convolution_same(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: str,
    dilation: Sizes,
    groups: int,
) -> Tensor | Defer:
    """As `convolution`. Uneven "same" padding is implicit too: a first output is dropped."""
    dims = weight.ndim - 2
    if padding != "same" or not 1 <= dims <= 3:
        return Defer()
    gaps = per_dimension(dilation, dims, "dilation", 1)
    totals = [gap * (taps - 1) for gap, taps in zip(gaps, weight.shape[2:], strict=True)]
    if not any(total % 2 for total in totals):
        return Defer()
    require(max(stride) == 1, "padding='same' is not supported for strided convolutions")
    sides = [(total + 1) // 2 for total in totals]
    result = torch.convolution(x, weight, bias, stride, sides, gaps, False, [0] * dims, groups)
    for dim, total in enumerate(totals, 2):
        result = result.narrow(dim, total % 2, x.shape[dim])
    return result.clone()


@exact("conv_tbc")
def conv_tbc(x: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Any:
    """As `convolution`, for an input laid out as (time, batch, channels)."""
    require(x.ndim == weight.ndim == 3, "expected a 3-D input and weight")
    x, weight = x.permute(1, 2, 0), weight.permute(2, 1, 0)
    result = convolution(x, weight, bias, [1], [pad], [1], False, [0], 1)
    return result.permute(2, 0, 1).contiguous()


@exact("conv_tbc_backward", on="autograd")
def conv_tbc_backward(grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor, pad: int) -> Any:
    """As `convolution_backward`."""
    tensors = grad.permute(1, 2, 0), x.permute(1, 2, 0), weight.permute(2, 1, 0)
    of_input, of_weight, of_bias = aten.convolution_backward(
        *tensors, bias.shape, [1], [pad], [1], False, [0], 1, [True] * 3
    )
    return of_input.permute(2, 0, 1), of_weight.permute(2, 1, 0), of_bias
