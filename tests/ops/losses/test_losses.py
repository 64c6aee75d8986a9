import math
from fractions import Fraction
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import gradgradcheck

from support.oracles.accuracy import assert_near_float64, value_and_gradients
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    fractions,
    scattered,
    tensor,
)

pytestmark = pytest.mark.usefixtures("on")
LABELS = torch.tensor([3, 0, 4, 4, 1, 2])
SOME_IGNORED = torch.tensor([3, -100, 4, 4, -100, 2])
LABEL_SETS = torch.tensor([[3, 0, -1, 1, 1], [2, 2, 4, -1, 0], [-1, 0, 0, 0, 0]] * 2)


def constant(seed, x, *shape):
    """Positive values that every dtype holds."""
    return ((data(seed, *(shape or x.shape)) * 31).round().abs() / 32 + 1 / 64).to(x.dtype)


def signs(x):
    return (constant(5, x) - 0.5).sign()


def weights(x):
    return constant(6, x, 5)


# Each takes (6, 5) inputs and a reduction. Their means divide by the number of values.
PLAIN = {
    "mse": lambda x, **r: F.mse_loss(x, constant(2, x), **r),
    "l1": lambda x, **r: F.l1_loss(x, constant(2, x), **r),
    "smooth_l1": lambda x, **r: F.smooth_l1_loss(x, constant(2, x), beta=0.75, **r),
    "huber": lambda x, **r: F.huber_loss(x, constant(2, x), delta=0.75, **r),
    "bce": lambda x, **r: F.binary_cross_entropy(x.abs() / 4, constant(2, x), weights(x), **r),
    "logits": lambda x, **r: F.binary_cross_entropy_with_logits(
        x, constant(2, x), weights(x), pos_weight=constant(3, x, 5), **r
    ),
    "soft_margin": lambda x, **r: F.soft_margin_loss(x, signs(x), **r),
    "poisson": lambda x, **r: F.poisson_nll_loss(x, constant(2, x), **r),
    "hinge": lambda x, **r: F.hinge_embedding_loss(x, signs(x), **r),
    "ranking": lambda x, **r: F.margin_ranking_loss(x, constant(2, x), signs(x), **r),
    "cosine": lambda x, **r: F.cosine_embedding_loss(x, constant(2, x), signs(x)[:, 0], **r),
    "triplet": lambda x, **r: F.triplet_margin_loss(x, constant(2, x), constant(3, x), **r),
    "nll": lambda x, **r: F.nll_loss(x, LABELS, **r),
    "nll2d": lambda x, **r: F.nll_loss(x.view(2, 3, 5).mT, LABELS.view(2, 3), **r),
    "entropy": lambda x, **r: F.cross_entropy(x, LABELS, **r),
    "smoothed": lambda x, **r: F.cross_entropy(x, LABELS, label_smoothing=0.25, **r),
    "soft": lambda x, **r: F.cross_entropy(
        x, constant(2, x), weights(x), label_smoothing=0.25, **r
    ),
    "margin": lambda x, **r: F.multi_margin_loss(x, LABELS, weight=weights(x), **r),
    "squared_margin": lambda x, **r: F.multi_margin_loss(x, LABELS, p=2, margin=0.5, **r),
    "multilabel": lambda x, **r: F.multilabel_margin_loss(x, LABEL_SETS, **r),
}
LOSSES = PLAIN | {
    "kl": lambda x, **r: torch.kl_div(x, constant(2, x), 0 if r["reduction"] == "none" else 2),
    "ignoring": lambda x, **r: F.cross_entropy(x, SOME_IGNORED, label_smoothing=0.25, **r),
    "weighted": lambda x, **r: F.cross_entropy(x, SOME_IGNORED, weights(x), **r),
    "everything": lambda x, **r: F.cross_entropy(
        x, SOME_IGNORED, weights(x), label_smoothing=0.25, **r
    ),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", LOSSES)
def test_accuracy(name, dtype):
    for reduction in ("none", "mean", "sum"):
        x = data(1, 6, 5, exp=1, dtype=BF16).to(dtype)
        assert_near_float64(partial(LOSSES[name], reduction=reduction), x)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("name", PLAIN)
def test_reductions_are_exact(name, dtype):
    x = data(7, 6, 5, exp=1, spread=12, dtype=dtype)
    values = fractions(PLAIN[name](x, reduction="none"))
    for reduction, count in ("sum", 1), ("mean", len(values)):
        want = tensor([sum(values) / count], dtype, ())
        assert_same_bits(PLAIN[name](x, reduction=reduction), want)


@pytest.mark.parametrize("name", sorted(LOSSES.keys() - {"nll2d"}))
def test_layout_and_grad_mode_change_nothing(name):
    x, loss = data(8, 6, 5, exp=1), partial(LOSSES[name], reduction="mean")
    other = value_and_gradients(loss, scattered(x), create_graph=True)
    for got, want in zip(other, value_and_gradients(loss, x), strict=True):
        assert_same_bits(got, want)


@pytest.mark.parametrize("name", ["mse", "huber", "bce", "logits", "weighted", "everything"])
def test_second_derivatives(name):
    x = data(9, 6, 5, exp=1, dtype=F64).requires_grad_()
    assert gradgradcheck(partial(LOSSES[name], reduction="mean"), [x], fast_mode=True)


def test_ignored_samples_are_left_out_whatever_they_hold():
    x, counts = data(10, 6, 5), SOME_IGNORED >= 0
    spoilt = x.masked_fill(~counts[:, None], math.nan)
    for smoothing in (0, 0.1):
        loss = partial(F.cross_entropy, label_smoothing=smoothing)
        assert_same_bits(loss(spoilt, SOME_IGNORED), loss(x[counts], SOME_IGNORED[counts]))
    y, grad = value_and_gradients(F.nll_loss, x, torch.full((6,), -100))
    assert y.isnan()
    assert not grad.any()


def test_more_samples_than_float16_can_count():
    x = torch.full((70000, 1), -2.0, dtype=torch.float16, requires_grad=True)
    loss = F.nll_loss(x, torch.zeros(70000, dtype=torch.int64))
    assert loss == 2
    assert_same_bits(torch.autograd.grad(loss, x)[0][0], tensor([-1 / 70000], torch.float16))


def test_a_count_beyond_float32_is_used_exactly():
    count = 2**24 + 1
    x = torch.ones(()).expand(count)
    grad = torch.ops.aten.mse_loss_backward(torch.ones(()), x, torch.zeros(()).expand(count), 1)
    assert_same_bits(grad[:1], tensor([Fraction(2, count)], F32))


def test_confident_logits_keep_their_small_loss():
    loss = F.binary_cross_entropy_with_logits(torch.tensor(-40.0), torch.tensor(0.0))
    assert loss.item() == pytest.approx(math.exp(-40), rel=1e-6, abs=0)
    assert F.soft_margin_loss(torch.tensor([-200.0]), torch.ones(1)) == 200


def test_autocast_gives_a_float32_cross_entropy():
    x = data(11, 6, 5, dtype=BF16)
    with torch.autocast("cpu"):
        got = F.cross_entropy(x, LABELS)
    assert_same_bits(got, F.cross_entropy(x.float(), LABELS))


@pytest.mark.parametrize("label", [5, -2])
def test_targets_out_of_range(label):
    x, target = data(12, 2, 5), torch.tensor([0, label])
    for loss in (F.nll_loss, F.cross_entropy, partial(F.cross_entropy, label_smoothing=0.1)):
        with pytest.raises(IndexError, match="out of bounds"):
            loss(x, target)
    with pytest.raises(RuntimeError, match="out of range"):
        F.multi_margin_loss(x, target)
    with pytest.raises(RuntimeError, match="out of range"):
        F.multilabel_margin_loss(x, target[:, None].expand(2, 5))
    with pytest.raises(RuntimeError, match="between 0 and 1"):
        F.binary_cross_entropy(target.float(), torch.zeros(2))


@pytest.mark.parametrize("scale", [1, 2.0**60])
def test_a_cosine_loss_keeps_its_digits_near_zero(scale):
    x, y = torch.tensor([[1, 0]]) * float(scale), torch.tensor([[1, 2.0**-10]]) * scale
    loss = F.cosine_embedding_loss(x, y, torch.ones(1))
    assert loss.dtype is F32
    assert loss.item() == pytest.approx(1 - 1 / math.sqrt(1 + 2.0**-20), rel=1e-5, abs=0)


def test_the_gradient_of_a_loss_of_integers_is_an_error():
    x = torch.ones(3, dtype=torch.int64)
    with pytest.raises(RuntimeError, match="floating-point"):
        torch.ops.aten.smooth_l1_loss_backward(x, x, x, 0, 0.5)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_cross_entropy_has_the_same_bits_without_a_graph(dtype, reduction):
    x = data(1, 6, 5, dtype=dtype)
    for labels in LABELS, SOME_IGNORED:
        want = F.cross_entropy(x.clone().requires_grad_(), labels, reduction=reduction)
        assert_same_bits(F.cross_entropy(scattered(x), labels, reduction=reduction), want.detach())
    with pytest.raises(IndexError, match="out of bounds"):
        F.cross_entropy(x, LABELS + 1, reduction=reduction)
