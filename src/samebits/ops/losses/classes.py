"""Losses over scores for classes: likelihood, cross entropy and margins."""

from typing import Any

import torch
from torch import Tensor

from samebits.ops.define.declare import formula, require
from samebits.ops.define.derivatives import is_autocast
from samebits.ops.losses.regression import MEAN, NONE, reduce_values, reduced
from samebits.ops.nn.softmax import log_softmax
from samebits.primitives import sums
from samebits.primitives.backend import for_widening
from samebits.primitives.bypass import bypass
from samebits.primitives.cpu.indices import extremes
from samebits.primitives.dtypes import FLOATS, HALVES, working_dtype
from samebits.primitives.elementwise import Formula, Operand
from samebits.primitives.expression import Real, Value, maximum, row_mean, row_sum, where

_nll_of_any_rank = torch.ops.aten.nll_loss_nd.default

_picked = Formula(lambda x, weight, counts: where(counts, -x * weight, 0))
_picked_gradient = Formula(lambda g, weight, counts, total: where(counts, -g / total * weight, 0))
_itself = Formula(lambda x: x)
_kept = Formula(lambda x, counts: where(counts, x, 0))
_divide = Formula(lambda a, b: a / b)


def _check_weight(weight: Tensor | None, x: Tensor, classes: int) -> None:
    require(x.dtype in FLOATS, "a loss needs floating-point inputs")
    if weight is not None:
        require(weight.shape == (classes,), "expected one weight for each class")
        require(weight.dtype is x.dtype, "the weight must have the input's dtype")


class _Labels:
    """The checked targets of a likelihood, shaped as its input with a single class."""

    def __init__(self, x: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> None:
        self.dim = dim = min(x.ndim - 1, 1)
        self.shape = x.shape[:dim] + x.shape[dim + 1 :]
        require(target.dtype in (torch.int64, torch.uint8), "expected int64 targets")
        fits = target.shape == self.shape or (x.ndim == 1 and target.shape == (1,))
        require(fits, "expected one target for each sample")
        _check_weight(weight, x, x.shape[dim])
        target = target.unsqueeze(1) if dim else target.reshape(1)
        self.index = target = target if target.dtype is torch.int64 else target.long()
        self.count: int | Tensor = target.numel()
        self.counts: Operand = 1.0
        with bypass():  # integers and reads by index
            if target.is_cuda:  # not waited for: `gather` and `scatter_` assert the bounds there
                self.counts = counts = target != ignored
                self.index, self.count = target * counts, counts.sum()
            else:
                low, high = extremes(target)
                if low <= ignored <= high:
                    self.counts = counts = target != ignored
                    self.index, self.count = target * counts, int(counts.count_nonzero())
                    low, high = extremes(self.index)
                require(low >= 0 and high < x.shape[dim], "a target is out of bounds")
            self.weight: Operand = 1.0 if weight is None else weight[self.index]

    def total_weight(self, dtype: torch.dtype) -> Tensor:
        if not isinstance(self.weight, Tensor):
            return _itself(self.count, dtype=dtype)
        weights = _kept(self.weight, self.counts, dtype=working_dtype(dtype))
        return sums.total(weights, range(weights.ndim), dtype=dtype)


def _nll(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    labels, working = _Labels(x, target, weight, ignored), working_dtype(x.dtype)
    operands = x.gather(labels.dim, labels.index), labels.weight, labels.counts
    if reduction == NONE and x.ndim > 1:
        return _picked(*operands, dtype=x.dtype).view(labels.shape), x.new_zeros(())
    values, dims = _picked(*operands, dtype=working), range(x.ndim)
    if reduction == MEAN and weight is not None:
        loss = _divide(sums.total(values, dims), labels.total_weight(working), dtype=x.dtype)
    else:
        divisor = labels.count if reduction == MEAN else 1
        loss = sums.total(values, dims, dtype=x.dtype, divisor=divisor)
    return loss, labels.total_weight(x.dtype)


@formula("nll_loss_forward")
def nll_loss(x: Tensor, target: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """-x[target] * weight[target]. A weighted mean is the quotient of two exact sums."""
    require(x.ndim in (1, 2), "the input must have 1 or 2 dimensions")
    return _nll(x, target, *options)


@formula("nll_loss2d_forward")
def nll_loss2d(x: Tensor, target: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """-x[target] * weight[target]. A weighted mean is the quotient of two exact sums."""
    require(x.ndim == 4, "the input must have 4 dimensions")
    return _nll(x, target, *options)


def target_gradients(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each sample's class, and the gradient of its score there."""
    require(x.ndim in (1, 2, 4), "the input must have 1, 2 or 4 dimensions")
    labels = _Labels(x, target, weight, ignored)
    if reduction == NONE and x.ndim > 1:
        require(grad.shape == labels.shape, "expected one gradient for each sample")
        grad = grad.unsqueeze(1)
    else:
        require(grad.numel() == 1 == total_weight.numel(), "expected a single gradient")
    total: Operand = 1.0
    if reduction == MEAN:  # 16 bits cannot hold a count
        total = labels.total_weight(torch.float32) if x.dtype in HALVES else total_weight
    values = _picked_gradient(grad, labels.weight, labels.counts, total, dtype=x.dtype)
    return labels.index, values.expand_as(labels.index)


@formula("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(grad: Tensor, x: Tensor, *options: Any) -> Tensor:
    """-grad / total_weight * weight[target] at the target, and 0 elsewhere."""
    index, values = target_gradients(grad, x, *options)
    with bypass():  # each value is copied to a position of its own
        return x.new_zeros(x.shape).scatter_(min(x.ndim - 1, 1), index, values)


@formula("cross_entropy_loss", on="autograd")
def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Tensor:
    """With l = log_softmax(x) and s the smoothing: (1 - s) * nll_loss(l) - s / C * sum(l * weight)
    for class indices, and -sum(l * weight * ((1 - s) * target + s / C)) for probabilities.
    """
    require(x.ndim and x.dtype in FLOATS, "expected floating-point scores for classes")
    require(smoothing <= 1, "label_smoothing must be between 0 and 1")
    dim, dtype = min(x.ndim - 1, 1), working_dtype(x.dtype) if is_autocast(x) else x.dtype
    classes, soft = x.shape[dim], x.shape == target.shape
    logs = torch.log_softmax(x, dim, working_dtype(dtype))
    if weight is not None:
        require(weight.shape == (classes,), "expected one weight for each class")
        is_cast = soft or is_autocast(x)
        require(is_cast or weight.dtype is dtype, "the weight must have the input's dtype")
        dtype, weight = torch.promote_types(dtype, weight.dtype), _wide(weight)
    if not soft and smoothing <= 0:
        loss: Tensor = _nll_of_any_rank(logs, target, weight, reduction, ignored)
        return loss if loss.dtype is dtype else loss.to(dtype)

    weighted = logs if weight is None else logs * weight.view(classes, *[1] * (x.ndim - 2))
    share = smoothing / max(classes, 1)
    if soft:
        require(target.is_floating_point(), "class probabilities must be floating point")
        require(ignored < 0, "ignore_index is not supported for class probabilities")
        dtype, target = torch.promote_types(dtype, target.dtype), _wide(target)
        target = target * (1 - smoothing) + share if smoothing > 0 else target
        return reduce_values(-(weighted * target).sum(dim), reduction).to(dtype)

    values = _nll_of_any_rank(logs, target, weight, NONE, ignored) * (1 - smoothing)
    counts = (target.long() != ignored).reshape(values.shape)
    values = torch.where(counts, values.sub(weighted.sum(dim), alpha=share), 0.0)
    if reduction != MEAN:
        return reduce_values(values, reduction).to(dtype)
    if weight is None:  # float64 holds any count, and a second rounding of the quotient is harmless
        values, counts = for_widening(values, counts)
        return (values.sum(dtype=torch.float64) / counts.sum()).to(x.device, dtype)
    weights = weight.gather(0, (target.long() * counts).flatten()) * counts.flatten()
    return (values.sum() / weights.sum()).to(dtype)


@formula("cross_entropy_loss")
def cross_entropy_without_graph(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
    ignored: int = -100,
    smoothing: float = 0.0,
) -> Tensor:
    """With l = log_softmax(x) and s the smoothing: (1 - s) * nll_loss(l) - s / C * sum(l * weight)
    for class indices, and -sum(l * weight * ((1 - s) * target + s / C)) for probabilities.
    """
    is_usual = x.ndim == 2 and target.ndim == 1 and weight is None and smoothing == 0
    if not (is_usual and x.is_cpu and target.is_cpu and x.dtype in (torch.float32, torch.float64)):
        raise NotImplementedError
    return _nll(log_softmax(x, 1, False), target, None, reduction, ignored)[0]


def _wide(x: Tensor) -> Tensor:
    return x.to(working_dtype(x.dtype))


def _as_batch(x: Tensor) -> Tensor:
    require(x.ndim <= 2 and x.dtype in FLOATS, "expected floating-point scores for classes")
    x = torch.atleast_2d(x)
    require(x.shape[1], "expected at least one class")
    return x


def _sample_gradient(grad: Tensor, x: Tensor, reduction: int) -> tuple[Tensor, int]:
    """The gradient as a column, and the count of the terms that were averaged."""
    samples = len(x) if reduction == NONE else 1
    return grad.reshape(samples, 1), x.numel() if reduction == MEAN else x.shape[1]


def _margin_operands(
    x: Tensor, target: Tensor, p: float, margin: float, weight: Tensor | None
) -> tuple[Operand, ...]:
    require(p in (1, 2), "p must be 1 or 2")
    require(target.dtype is torch.int64 and target.ndim <= 1, "expected int64 targets")
    _check_weight(weight, x, x.shape[1])
    index = target.reshape(len(x), 1)
    own = x.gather(1, index)
    is_target = torch.arange(x.shape[1], device=x.device) == index
    return x, own, is_target, margin, 1.0 if weight is None else weight[index]


def _violation(x: Value, own: Value, is_target: Value, margin: Real) -> Value:
    return where(is_target, 0, maximum(x - own + margin, 0))


@Formula
def _multi_margin(*operands: Value, squared: bool) -> Value:
    z, weight = _violation(*operands[:-1]), operands[-1]
    return row_mean(z * z if squared else z, weight)


@Formula
def _multi_margin_gradient(grad: Value, count: Value, *operands: Value, squared: bool) -> Value:
    z, is_target, weight = _violation(*operands[:-1]), operands[2], operands[-1]
    slope = 2 * z if squared else z > 0
    return where(is_target, -row_sum(slope), slope) * weight * grad / count


@formula("multi_margin_loss")
def multi_margin_loss(
    x: Tensor,
    target: Tensor,
    p: float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """The mean over classes of max(x - x[target] + margin, 0)^p * weight[target], the target's own
    term being 0.
    """
    operands = _margin_operands(_as_batch(x), target, p, margin, weight)
    values = _multi_margin.given(squared=p == 2)(*operands, dtype=working_dtype(x.dtype), dim=1)
    return reduced(_itself, values.view(target.shape), reduction=reduction, dtype=x.dtype)


@formula("multi_margin_loss_backward")
def multi_margin_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """slope * weight[target] * grad / count; the target's slope is minus the sum of the others."""
    batch = _as_batch(x)
    operands = _margin_operands(batch, target, p, margin, weight)
    kernel = _multi_margin_gradient.given(squared=p == 2)
    scale = _sample_gradient(grad, batch, reduction)
    return kernel(*scale, *operands, dtype=x.dtype, dim=1).view(x.shape)


_PAIRS = 1 << 20  # how many pairs of a label and a class are held at once


@Formula
def _pair_violation(x: Value, own: Value, is_target: Value, counts: Value) -> Value:
    return where(counts, _violation(x, own, is_target, 1), 0)


class _LabelSets:
    """Each sample's labels, which end at the first negative entry of its row."""

    def __init__(self, x: Tensor, target: Tensor) -> None:
        self.x = _as_batch(x)
        require(target.dtype is torch.int64, "expected int64 targets")
        require(target.ndim <= 1 if x.ndim <= 1 else target.ndim == 2, "bad target dimensions")
        target = torch.atleast_2d(target)
        require(target.shape == self.x.shape, "the target must have the input's shape")
        require(((target >= -1) & (target < target.shape[1])).all(), "a target is out of range")
        with bypass():  # integers
            counts = (target < 0).cumsum(1) == 0
            longest = int(counts.any(0).sum())
            self.counts = counts[:, :longest]
            self.index = target[:, :longest] * self.counts
            self.is_target = self.tally(self.counts.long()) > 0

    def tally(self, numbers: Tensor) -> Tensor:
        """Adds an integer for each label to that label's class."""
        with bypass():
            return numbers.new_zeros(self.x.shape).scatter_add_(1, self.index, numbers)

    def violations(self) -> Any:
        """max(x[class] - x[label] + 1, 0) as (sample, label, class), a few samples at a time."""
        own = self.x.gather(1, self.index)
        operands = self.x[:, None], own[..., None], self.is_target[:, None], self.counts[..., None]
        step = max(_PAIRS // max(own.shape[1] * self.x.shape[1], 1), 1)
        for part in zip(*(operand.split(step) for operand in operands), strict=True):
            yield _pair_violation(*part, dtype=working_dtype(self.x.dtype))


@formula("multilabel_margin_loss_forward")
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The sum of max(x[other] - x[label] + 1, 0) over labels and other classes, divided by C."""
    labels = _LabelSets(x, target)
    values = torch.cat([sums.total(z, (1, 2), divisor=z.shape[2]) for z in labels.violations()])
    loss = reduced(_itself, values.view(x.shape[:-1]), reduction=reduction, dtype=x.dtype)
    return loss, labels.is_target.to(x.dtype).view(target.shape)


_scaled = Formula(lambda slope, grad, count: slope * grad / count)


@formula("multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    """n * grad / count, where n counts a class's violated margins, negatively for a label."""
    labels = _LabelSets(x, target)
    tallies = [(hit.sum(1), hit.sum(2)) for hit in (z > 0 for z in labels.violations())]
    by_class, by_label = map(torch.cat, zip(*tallies, strict=True))
    scale = _sample_gradient(grad, labels.x, reduction)
    return _scaled(by_class - labels.tally(by_label), *scale, dtype=x.dtype).view(x.shape)
