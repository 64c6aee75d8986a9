import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from support.oracles.accuracy import assert_near_float64, value_and_gradients
from support.oracles.oracle import F32, F64, assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")
TARGETS = torch.tensor([[1, 1, 2, 3], [3, 2, 77, 77], [77] * 4])
FRAMES, LABELS = [9, 6, 4], [4, 2, 0]


def test_the_loss_counts_every_alignment():
    log_p = data(1, 5, 1, 3, dtype=F64).log_softmax(2)
    rows = log_p[:, 0].tolist()
    likelihood = math.fsum(
        math.exp(math.fsum(row[c] for row, c in zip(rows, path, strict=True)))
        for path in itertools.product(range(3), repeat=5)
        if [c for c, _ in itertools.groupby(path) if c] == [1, 1, 2]
    )
    loss = F.ctc_loss(log_p, torch.tensor([1, 1, 2]), [5], [3], reduction="sum")
    assert loss.item() == pytest.approx(-math.log(likelihood), rel=1e-14)


@pytest.mark.parametrize("dtype", [F32, F64])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_accuracy(reduction, dtype):
    def loss(x):
        lengths = torch.tensor(FRAMES), torch.tensor(LABELS)
        return F.ctc_loss(x.log_softmax(2), TARGETS, *lengths, reduction=reduction)

    assert_near_float64(loss, data(2, 10, 3, 4, dtype=dtype), epsilons=16)


def test_a_sample_ignores_its_batch_and_padding():
    log_p = data(3, 10, 3, 4).log_softmax(2)
    log_p[6:, 1] = math.nan
    together = value_and_gradients(
        lambda x: F.ctc_loss(x, TARGETS, FRAMES, LABELS, reduction="none")[1], log_p
    )
    alone = value_and_gradients(
        lambda x: F.ctc_loss(x, TARGETS[1, :2], [6], [2], reduction="none")[0], log_p[:6, 1:2]
    )
    assert_same_bits(together[0], alone[0])
    assert_same_bits(together[1][:, 1:2], F.pad(alone[1], (0, 0, 0, 0, 0, 4)))


def test_too_few_frames():
    log_p, target = data(4, 2, 1, 3).log_softmax(2), torch.tensor([1, 1])
    assert F.ctc_loss(log_p, target, [2], [2]) == math.inf
    results = value_and_gradients(
        lambda x: F.ctc_loss(x, target, [2], [2], zero_infinity=True), log_p
    )
    assert not any(x.any() for x in results)


def test_bad_input():
    log_p = torch.zeros(4, 1, 3)
    with pytest.raises(RuntimeError, match="input_lengths"):
        F.ctc_loss(log_p, torch.tensor([1]), [5], [1])
    with pytest.raises(RuntimeError, match="not one of the 3 classes"):
        F.ctc_loss(log_p, torch.tensor([10**12]), [4], [1])
