"""Connectionist temporal classification: the likelihood of all alignments of a label sequence."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import between_devices, formula, require, require_safe, untouched
from samebits.primitives import sums
from samebits.primitives.bypass import bypass
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import Real, Value, exp, log1p, maximum, minimum, where

Lengths = Sequence[int] | Tensor

between_devices("_ctc_loss _ctc_loss_backward _use_cudnn_ctc_loss _use_miopen_ctc_loss")


def _log_sum(a: Value, b: Value, c: Real, factor: Real = 0) -> Value:
    """log(exp(a) + exp(b) + exp(c)) + factor. The largest term is added last, and rounds once."""
    high = maximum(a, b)
    top = maximum(high, c)
    rest = exp(minimum(a, b) - top) + exp(minimum(high, c) - top)
    return where(top == -math.inf, top, top + (log1p(rest) + factor))


@Formula
def _advance(stay: Value, step: Value, skip: Value, may_skip: Value, emit: Value) -> Value:
    return _log_sum(stay, step, where(may_skip, skip, -math.inf), emit)


@Formula
def _retreat(
    stay: Value, step: Value, skip: Value, may_skip: Value, emit: Value, ends: Value, last: Value
) -> tuple[Value, Value]:
    """The log probability of the frames after this one, and of those with this one."""
    after = _log_sum(stay, step, where(may_skip, skip, -math.inf))
    after = where(last, where(ends, 0, -math.inf), after)
    return after, after + emit


_loss = Formula(lambda blank, label: 0 - _log_sum(blank, label, -math.inf))
_occupancy = Formula(lambda alpha, beta, loss, used: where(used, exp(alpha + loss + beta), 0))


@Formula
def _gradient(
    grad: Value, log_p: Value, occupancy: Value, loss: Value, used: Value, zero_infinity: Value
) -> Value:
    slope = where(
        loss == math.inf, where(zero_infinity, 0, math.nan), (exp(log_p) - occupancy) * grad
    )
    return where(used, slope, 0)


def _as_list(lengths: Lengths) -> list[int]:
    if not isinstance(lengths, Tensor):
        return list(lengths)
    require(not (lengths.is_floating_point() or lengths.is_complex()), "lengths must be integers")
    return lengths.flatten().tolist()


class _Lattice:
    """Each sample's states, its labels with blanks around them, against the frames."""

    def __init__(
        self, log_p: Tensor, targets: Tensor, frames: Lengths, labels: Lengths, blank: int
    ) -> None:
        frames, labels = _as_list(frames), _as_list(labels)
        require(log_p.ndim == 3 and log_p.numel(), "expected (frames, batch, classes) inputs")
        require(log_p.dtype in (torch.float32, torch.float64), "expected float32 or float64")
        require(targets.dtype in (torch.int64, torch.int32), "expected integer targets")
        steps, batch, classes = log_p.shape
        require(0 <= blank < classes, "the blank must be a class")
        require(len(frames) == len(labels) == batch, "expected two lengths for each sample")
        require(min(frames + labels) >= 0 and max(frames) <= steps, "a length is out of range")
        longest, device = max(labels), log_p.device
        if targets.ndim == 1:
            require(len(targets) == sum(labels), "the target lengths do not add up")
        else:
            fits = targets.ndim == 2 and len(targets) == batch and targets.shape[1] >= longest
            require(fits, "expected a row of targets for each sample")
        self.steps = max(frames)
        with bypass():  # integers, and reads by index
            self.frames, counts = torch.tensor([frames, labels], device=device)[..., None]
            is_label = torch.arange(longest, device=device) < counts
            targets = targets.to(device, torch.int64)
            self.states = counts.new_full((batch, 2 * longest + 1), blank)
            self.states[:, 1::2][is_label] = (
                targets if targets.ndim == 1 else targets[:, :longest][is_label]
            )
            known = (self.states >= 0) & (self.states < classes)
            require_safe(known.all(), f"ctc_loss: a target is not one of the {classes} classes")
            self.last_state = 2 * counts
            self.state = torch.arange(2 * longest + 1, device=device)
            self.may_skip = self.states.new_zeros((batch, 2 * longest + 3), dtype=torch.bool)
            self.may_skip[:, 2:-2] = self.states[:, 2:] != self.states[:, :-2]
            self.frame = torch.arange(steps, device=device)[:, None, None]
            self.used = (self.frame < self.frames) & (self.state <= self.last_state)
            emit = log_p.gather(2, self.states.expand(steps, -1, -1))
            self.emit = emit.masked_fill_(~self.used, -math.inf)

    def impossible(self, steps: int) -> Tensor:
        """Log probabilities of -inf, with two spare states so that neighbours are views."""
        return self.emit.new_full((steps, *self.may_skip.shape), -math.inf)


@formula("_ctc_loss", "_ctc_loss.Tensor")
def ctc_loss(
    log_p: Tensor,
    targets: Tensor,
    frames: Lengths,
    labels: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """The forward recursion in logarithms. A state gets m + (log1p(exp(a - m) + exp(b - m)) +
    log_p), where m is the largest of its three predecessors, and a and b are the others.
    """
    lattice = _Lattice(log_p, targets, frames, labels, blank)
    alpha = lattice.impossible(len(log_p) + 1)
    alpha[0, :, 2] = 0  # before the first frame, every path is in the first blank
    stay, step, skip = (
        alpha[..., 2:].unbind(),
        alpha[..., 1:-1].unbind(),
        alpha[..., :-2].unbind(),
    )
    may_skip = lattice.may_skip[:, :-2]
    for t, emit in enumerate(lattice.emit[: lattice.steps]):
        _advance(stay[t], step[t], skip[t], may_skip, emit, out=stay[t + 1])
    ends = alpha.gather(0, lattice.frames.expand(1, *alpha.shape[1:]))[0]
    loss = _loss(
        ends[:, 2:].gather(1, lattice.last_state), ends[:, 1:].gather(1, lattice.last_state)
    )
    return loss.squeeze(1), alpha[1:, :, 2:].transpose(0, 1).contiguous()


@formula("_ctc_loss_backward", "_ctc_loss_backward.Tensor")
def ctc_loss_backward(
    grad: Tensor,
    log_p: Tensor,
    targets: Tensor,
    frames: Lengths,
    labels: Lengths,
    loss: Tensor,
    alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """(exp(log_p) - sum(exp(alpha + loss + beta))) * grad, the sum being over the class's states,
    and beta the backward recursion from the next frame on.
    """
    lattice = _Lattice(log_p, targets, frames, labels, blank)
    steps, batch, classes = log_p.shape
    fits = alpha.shape == (batch, steps, len(lattice.state)) and grad.numel() == batch
    require_safe(
        fits and loss.numel() == batch, "ctc_loss: the saved tensors do not match the inputs"
    )
    beta, onward = torch.full_like(lattice.emit, -math.inf), lattice.impossible(2)
    stay, step, skip = (
        onward[..., :-2].unbind(),
        onward[..., 1:-1].unbind(),
        onward[..., 2:].unbind(),
    )
    may_skip, is_last = lattice.may_skip[:, 2:], lattice.frame == lattice.frames - 1
    ends = (lattice.state == lattice.last_state) | (lattice.state == lattice.last_state - 1)
    for t in reversed(range(lattice.steps)):
        later = stay[t % 2], step[t % 2], skip[t % 2]
        _retreat(
            *later, may_skip, lattice.emit[t], ends, is_last[t], out=(beta[t], stay[1 - t % 2])
        )
    loss = loss.reshape(batch, 1)
    occupancy = _occupancy(alpha.transpose(0, 1), beta, loss, lattice.used, out=beta)
    index = lattice.states + classes * torch.arange(batch, device=log_p.device)[:, None]
    zeros = log_p.new_zeros(()).expand(steps, batch * classes)
    by_class = sums.scatter_total(zeros, 1, index.flatten(), occupancy.flatten(1)).view(log_p.shape)
    operands = grad.reshape(batch, 1), log_p, by_class, loss, lattice.frame < lattice.frames
    return _gradient(*operands, zero_infinity, dtype=log_p.dtype, out=by_class)


@untouched("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor")
@untouched("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def use_cudnn_ctc_loss(*_: Any) -> bool:
    """False, so that every device takes one route."""
    return False
