"""Draws. Each rank gets its part of the plain tensor's, and its generator moves on as far."""

from typing import Any

import torch
from torch import Generator, Tensor

from samebits.dispatch.sharding import layouts, parts
from samebits.dispatch.sharding.calls import Call, order_like, rule
from samebits.ops.random import generators, samples
from samebits.ops.random.keys import next_key
from samebits.primitives import random
from samebits.primitives.bypass import bypass

_BLOCK = 16  # normals that are drawn together
_FEWEST, _MOST = 16, 1 << 12  # blocks in a chunk


def _agree(call: Call) -> tuple[Generator, ...]:
    """Checks that all ranks would draw the same. Gives the samples' generators, if it has them."""
    source = call["generator"] or samples.current()
    keys = [
        next_key(own.clone_state()) for own in (source if isinstance(source, tuple) else [source])
    ]
    call.note = (
        f" with a generator whose next bits are {hash(tuple(keys)):x} (seed all ranks alike)"
    )
    call.peers(range(call.mesh.ndim)).agree(lambda: None)
    return source if isinstance(source, tuple) else ()


def whole(call: Call) -> Any:
    _agree(call)
    return call.locally()


def _is_by_parts(call: Call) -> bool:
    x = call.first
    has_samples = bool(_agree(call))
    is_plain = not any(parts.layout_of(x)) and parts.local_of(x).stride() == x.stride()
    return not (has_samples or is_plain or parts.is_partial(x)) and x.numel() > 0


@rule(
    "uniform_ normal_ exponential_ cauchy_ log_normal_ geometric_ random_ random_.to random_.from"
)
def in_order_of_memory(call: Call) -> Any:
    """The Mersenne Twister is serial, so each rank draws all chunks and keeps what is its own."""
    if not _is_by_parts(call):
        return call.locally()
    x = call.first
    generators.require_distinct(x)
    parts.refresh(x)
    layout, local, count = parts.layout_of(x), parts.local_of(x), x.numel()
    order = sorted(range(x.ndim), key=x.stride, reverse=True)
    starts, length = layouts.runs([x.shape[d] for d in order], tuple(layout[d] for d in order))
    target = local.permute(order)
    is_plain = generators.is_plain(target)
    own = target if is_plain else torch.empty(target.shape, dtype=x.dtype, device="cpu")
    step = 1 if x.is_contiguous() else 2  # `normal_` has another method for what is not contiguous
    size = _BLOCK * min(max(count // (16 * _BLOCK), _FEWEST), _MOST)
    room = torch.empty(min(count, size + _BLOCK) * step, dtype=x.dtype, device="cpu")
    first = done = 0
    while first < count:
        # The last chunk has a whole block, since `normal_` draws the last 16 anew.
        end = count if count - first < size + _BLOCK else first + size
        chunk = call.run(self=room[: (end - first) * step : step])
        with bypass():  # integers and copies
            begun = int(torch.searchsorted(starts, end))
            due = begun and begun * length - max(int(starts[begun - 1]) + length - end, 0)
            if due > done:
                places = torch.arange(done, due, device="cpu")
                own.view(-1)[done:due] = chunk[starts[places // length] + (places % length - first)]
        first, done = end, due
    if not is_plain:
        target.copy_(own)
    parts.write(x, local, layout, call.mesh)
    return x


def _coins(out: Tensor, like: Tensor, p: float, generator: Generator | None) -> Tensor:
    starts, _ = layouts.runs(like.shape, parts.layout_of(like))
    key = next_key(generator)
    if out.numel():
        random.fill(out, key, random.Distribution.BERNOULLI, p, starts=starts.to(out.device))
    return out


@rule("bernoulli_.float")
def coins(call: Call) -> Any:
    x, p = call.first, call["p"]
    if not _is_by_parts(call) or x.is_complex() or not 0 <= p <= 1:
        return call.locally()
    generators.require_distinct(x)
    parts.refresh(x)
    local = _coins(parts.local_of(x), x, p, call["generator"])
    parts.write(x, local, parts.layout_of(x), call.mesh)
    return x


@rule("bernoulli.p")
def new_coins(call: Call) -> Any:
    x = call.first
    return x.new_empty(x.shape).bernoulli_(call["p"], generator=call["generator"])


@rule("native_dropout")
def dropout(call: Call) -> Any:
    x, p, dims = call.first, call["p"], range(call.first.ndim)
    if call["train"] is False:
        return call.locally([dims], input=dims)
    if not _is_by_parts(call) or not x.is_floating_point() or not 0 <= p <= 1:
        return call.locally()
    split = call.split(input=dims)
    own = split["input"]
    mask = _coins(own.new_empty(own.shape, dtype=torch.bool), x, 1 - p, None)
    y = torch.ops.aten.native_dropout_backward(own, mask, 0.0 if p == 1 else 1 / (1 - p))
    return split.wrap(y, dims, order_like(x)), split.wrap(mask, dims)
