"""Running sums lose nothing on the device's kernel either."""

from fractions import Fraction

import pytest
import torch

from samebits.primitives import cpu
from samebits.primitives.accumulator import Accumulator
from samebits.primitives.cuda.accumulator import accumulate
from samebits.primitives.cuda.gate import Primitive
from support.oracles import oracle

pytestmark = pytest.mark.usefixtures("host_driver")


def test_the_self_test_passes():
    assert Primitive("accumulator", "accumulate").obstacle(torch.device("cpu")) is None


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
@pytest.mark.parametrize("spread", [0, 70, 3000])
def test_nothing_is_lost(dtype, spread, monkeypatch, host_driver):
    monkeypatch.setattr(cpu.native, "accumulate", accumulate)
    rows = oracle.data(1, 300, 9, dtype=dtype, exp=oracle.FORMATS[dtype][2], spread=spread).T
    accumulator = Accumulator(303)
    for row in rows:
        accumulator.add(row, 3)
    totals = [sum(map(Fraction, column)) for column in torch.stack(accumulator.planes).T.tolist()]
    for place, value in zip(*(x.tolist() for x in accumulator.leftovers()), strict=True):
        totals[place] += Fraction(value)
    assert totals == [0] * 3 + [sum(oracle.fractions(column)) for column in rows.T]
    assert host_driver.launches[-1] == "accumulate"


@pytest.mark.parametrize("where", [2, -1, torch.tensor([0, 4, 1]), torch.tensor([0, 1])], ids=str)
def test_terms_must_fit(where):
    plane = torch.zeros(4, dtype=torch.float64)
    with pytest.raises(RuntimeError, match=r"outside|position for each"):
        accumulate([plane], 4, torch.ones(3), where)
    assert not plane.any()
