"""Bad input raises the type that PyTorch raises, and overlaps that it allows are read first."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import samebits

pytestmark = pytest.mark.usefixtures("on")

BEYOND = torch.tensor([1, 0, 9])

REJECTED = {
    "scan into its input": lambda x: torch.cumsum(x[1:], 0, out=x[:-1]),
    "function into its input": lambda x: torch.special.i0(x[1:], out=x[:-1]),
    "topk into its input": lambda x: torch.topk(x[1:], 7, out=(x[:-1], BEYOND.new_empty(7))),
    "complex in place": lambda x: x.view(torch.cfloat)[1:].mul_(x.view(torch.cfloat)[:-1]),
    "index_select": lambda x: torch.index_select(x * 2, 0, BEYOND, out=x[:3]),
    "gather": lambda x: torch.gather(x * 2, 0, BEYOND, out=x[:3]),
    "take": lambda x: torch.take(x * 2, BEYOND, out=x[:3]),
    "short source": lambda x: x.masked_scatter_(x > 0, torch.zeros(3)),
    "half bound": lambda x: x.half().clamp(max=1e10),
    "float bound": lambda x: x.clamp_(max=1e40),
    "alpha": lambda x: x.add_(x, alpha=1e40),
    "statistics": lambda x: F.batch_norm(x.view(4, 2), x[:3], x[:3]),
    "draw into one place": lambda x: x[:1].expand(8).normal_(),
}


@pytest.mark.parametrize("call", REJECTED.values(), ids=REJECTED)
def test_bad_input_raises_as_stock_and_changes_nothing(call):
    with samebits.stock(), pytest.raises((RuntimeError, IndexError)) as expected:
        call(torch.arange(1.0, 9))
    x, state = torch.arange(1.0, 9), torch.get_rng_state()
    with pytest.raises(expected.type) as raised:
        call(x)
    assert raised.type is expected.type
    assert x.tolist() == list(range(1, 9))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
def test_the_dtype_of_a_destination_does_not_move_the_generator(dtype):
    states = []
    for out in (torch.empty(5), torch.empty(5, dtype=dtype)):
        generator = torch.Generator().manual_seed(0)
        with contextlib.suppress(RuntimeError):
            torch.normal(torch.zeros(5), 1.0, generator=generator, out=out)
        states.append(generator.get_state())
    assert torch.equal(*states)


def test_overlaps_and_scalars_that_are_allowed():
    m = torch.arange(4.0).view(2, 2)
    assert torch.sum(m, 0, out=m[0]).tolist() == [2, 4]
    half = torch.full((2,), 0.25, dtype=torch.half)
    assert half.sub(half, alpha=2**17 + 1).tolist() == [-(2**15)] * 2
    n = torch.tensor([[1, 2], [3, 4]])
    assert n.addmm(n, n, beta=2.0).tolist() == [[9, 14], [21, 30]]
    assert torch.equal(n.nan_to_num(1.0), n)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, out: torch.neg(x, out=out),
        lambda x, out: out.ne_(x),
        lambda x, out: torch.where(out > 0, x, out, out=out),
        lambda x, out: torch.cat([x], out=out),
        lambda x, out: out.view(torch.int32).bitwise_xor_(x.view(torch.int32)),
    ],
)
def test_untouched_ops_read_strided_inputs_before_they_write(call):
    x = torch.arange(8.0, 48) // 4
    expected = call(x[:-2:2].clone(), x[2::2].clone())
    assert torch.equal(call(x[:-2:2], x[2::2]), expected)
