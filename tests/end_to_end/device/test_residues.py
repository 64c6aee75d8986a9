"""Products from residues on a CUDA device, whatever its float64 rate."""

import pytest
import torch
import torch.nn.functional as F

from samebits.primitives import cuda
from samebits.primitives.cuda import runtime
from samebits.primitives.cuda.sums import calls, residues
from support.cuda.on_both import assert_same_on_both, with_gradients
from support.oracles import oracle

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]


@pytest.fixture
def attempts(monkeypatch):
    if runtime.properties(torch.device("cuda", 0)).capability < (7, 5):
        pytest.skip("the device has no products of bytes")
    for primitive in cuda.matmul, cuda.dot:  # their self-tests come first
        assert primitive.obstacle(torch.device("cuda", 0)) is None
    made, make = [], residues.Attempt
    monkeypatch.setattr(calls.tiers, "residues", residues.Steering())
    monkeypatch.setattr(residues, "Attempt", lambda *x: made.append(make(*x)) or made[-1])
    return made


@pytest.mark.parametrize("dtype", oracle.FLOATS, ids=str)
def test_a_layer_and_its_gradients(attempts, waits, dtype):
    shapes = (40, 50), (30, 50), (30,)
    inputs = [oracle.data(i, *x, dtype=dtype).requires_grad_() for i, x in enumerate(shapes)]
    assert_same_on_both(with_gradients(F.linear), *inputs)
    assert [x._memory[0].item() for x in attempts] == [0] * 3  # none was left to float64
    inputs = [x.detach().cuda() for x in inputs]
    with waits() as found:
        F.linear(*inputs)
    assert not found
