"""Quantiles, covariances and combinations. The data are small integers, so that stock is exact."""

import itertools
import math

import pytest
import torch

import samebits

pytestmark = pytest.mark.usefixtures("on")
X = torch.tensor([[[3.0, 1, 8, 1, 6], [2, 7, math.nan, 0, 4]], [[5, 9, 2, 2, 4], [0, 8, 8, 3, 1]]])


def assert_as_stock(call):
    with samebits.stock():
        want = call()
    torch.testing.assert_close(call(), want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("op", [torch.quantile, torch.nanquantile])
@pytest.mark.parametrize("way", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_quantiles_have_stocks_shapes_and_values(op, way):
    shares = 0.375, torch.tensor(0.5), torch.tensor([0, 0.125, 1])
    for x, q, keepdim in itertools.product((X, X[0, 0, 0]), shares, (False, True)):
        for dim in None, 0, -1, *[1] * bool(x.ndim):
            assert_as_stock(lambda: op(x, q, dim, keepdim, interpolation=way))  # noqa: B023


def test_a_quantile_s_rank_has_the_input_s_precision():
    q = torch.tensor(0.4)
    assert torch.arange(0.0, 4).quantile(q) == q * 3
    assert torch.tensor([-1.0, 0, 1024, 2048]).quantile(q) == (q * 3 - 1) * 1024


def test_of_equal_values_a_quantile_takes_them_in_order():
    x = torch.ones(5, requires_grad=True)
    assert torch.autograd.grad(x.quantile(0.375), x)[0].tolist() == [0, 0.5, 0.5, 0, 0]


@pytest.mark.parametrize(
    "call",
    [
        lambda: X.quantile(1.5),
        lambda: X.quantile(torch.tensor([-0.5])),
        lambda: X.quantile(torch.tensor(0.5, dtype=torch.float64)),
        lambda: X.quantile(0.5, 3),
        lambda: X.quantile(0.5, interpolation="cubic"),
        lambda: X[:0].quantile(0.5),
        lambda: X.long().quantile(0.5),
        lambda: torch.cov(X),
        lambda: torch.cov(X[1], fweights=torch.ones(5)),
        lambda: torch.cov(X[1], fweights=torch.zeros(5, dtype=torch.int64)),
        lambda: torch.cov(X[1], aweights=-torch.ones(5)),
        lambda: torch.cov(X[1], aweights=torch.ones(4)),
        lambda: torch.combinations(X),
        lambda: torch.combinations(X[0, 0], -1),
    ],
)
def test_bad_input_gets_stocks_error(call):
    with samebits.stock(), pytest.raises((RuntimeError, IndexError)) as want:
        call()
    with pytest.raises(want.type) as found:
        call()
    assert str(found.value) == str(want.value)


@pytest.mark.parametrize("r", range(1, 6))
def test_combinations(r):
    x = torch.tensor([5, 3, 8, 1])
    for repeats, choose in enumerate(
        (itertools.combinations, itertools.combinations_with_replacement)
    ):
        found = torch.combinations(x, r, bool(repeats))
        assert found.shape[1] == r and found.tolist() == list(map(list, choose(x.tolist(), r)))


def test_covariances():
    x, counts = torch.tensor([[1.0, 3, 8, 4], [2, 2, 0, 4]]), torch.tensor([1, 3, 2, 2])
    for rows, correction in itertools.product((x, x[0], x.long(), x * (1 + 2j)), (0, 2)):
        for weights in {}, {"fweights": counts}, {"aweights": counts / 2}:
            with samebits.stock():
                want = torch.cov(rows, correction=correction, **weights)
            torch.testing.assert_close(torch.cov(rows, correction=correction, **weights), want)


def test_one_observation_has_no_spread_and_is_left_alone():
    x = torch.tensor([[0.1], [0.7]])
    assert not torch.cov(x, correction=0, aweights=torch.tensor([0.3])).any()
    assert torch.equal(x, torch.tensor([[0.1], [0.7]]))
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert torch.cov(x).isnan().all()
