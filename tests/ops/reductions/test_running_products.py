import math

import pytest
import torch

from support.oracles.oracle import F32, assert_same_bits, data, rounded

pytestmark = pytest.mark.usefixtures("on")


def assert_left_to_right(x):
    assert_same_bits(x.prod(), torch.tensor(math.prod(x.tolist()), dtype=torch.float64).float())


@pytest.mark.parametrize("odd", [1, -1.5, 0, 1e30, math.inf, math.nan])
def test_long_products_go_from_left_to_right(kernels, odd):
    for position in (0, 500, -1):
        x = 1 + data(0, 1000) / 64
        x[position] = odd
        assert_left_to_right(x)
    assert_left_to_right(torch.tensor([4.0] * 600 + [0.25] * 600))
    assert_left_to_right(torch.tensor([0.25] * 600 + [4.0] * 600))


@pytest.mark.parametrize("odd", [1, -1.5, -0.0, -1e38, math.inf, math.nan])
def test_a_product_that_has_underflowed_keeps_its_sign(kernels, odd):
    for position in (2100, 2105, -1):
        x = data(0, 2507) / 1024
        x[position] = odd
        assert_left_to_right(x)


def test_a_long_product_whose_order_decides_its_rounding(kernels):
    """Each step loses almost half a unit, and two last factors end it just below a tie."""
    x = [1 + 987653 * 2.0**-23, 1 + 123457 * 2.0**-23, 1 + 765433 * 2.0**-23]
    product = math.prod(x)
    for _ in range(8000):
        whole = int(product * 2**52)
        x.append(1 + max(range(1, 12), key=lambda k: (whole * k + 2**22) % 2**23) * 2.0**-23)
        product *= x[-1]
    steps = torch.arange(1, 1 << 20, dtype=torch.float64)
    first, second = 1 + steps * 2.0**-23, 1 - (steps * 7919 % 65521) * 2.0**-24
    gaps = (2**28 - 1 - (product * first * second).view(torch.int64)) % 2**29
    for i in gaps.topk(3, largest=False).indices.tolist():
        factors = [*x, first[i].item(), second[i].item()]
        assert torch.tensor(factors).prod().item() == rounded(math.prod(factors), F32)
