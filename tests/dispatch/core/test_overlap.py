"""A destination that overlaps itself gets the last value in logical order, or is left as it was."""

import pytest
import torch

from support.oracles.exact_sums import threads
from support.oracles.oracle import assert_same_bits

pytestmark = [
    pytest.mark.usefixtures("on"),
    pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors"),
]

# PyTorch walks memory in the order of the strides, which for the last two is not the logical one.
STRIDES = [(1, 1), (1, 2), (2, 3)]
SHAPE, SIZE = (5, 4), 20

WRITES = {
    "copy_": lambda out, x: out.copy_(x),
    "cast": lambda out, x: out.copy_(x.to(torch.int16)),
    "assign": lambda out, x: out.__setitem__(..., x),
    "add_": lambda out, x: out.add_(x),
    "with itself": lambda out, x: out.mul_(out),
    "neg_": lambda out, x: out.neg_(),
    "logical_not_": lambda out, x: out.logical_not_(),
    "eq_": lambda out, x: out.eq_(0),
    "cumsum_": lambda out, x: out.cumsum_(0),
    "fill_": lambda out, x: out.fill_(3),
    "random_": lambda out, x: out.random_(9, generator=torch.Generator().manual_seed(0)),
    "mul": lambda out, x: torch.mul(x, x, out=out),
    "where": lambda out, x: torch.where(x > 9, x, -x, out=out),
    "cat": lambda out, x: torch.cat(x.split(2), out=out),
    "eye": lambda out, x: torch.eye(5, 4, out=out),
    "mm": lambda out, x: torch.mm(x, x[:4], out=out),
    "matmul": lambda out, x: torch.matmul(x[None], x[:4], out=out[None]),
    "sort": lambda out, x: torch.sort(x, out=(out, torch.empty(0, dtype=torch.int64))),
    "scatter": lambda out, x: torch.scatter(x, 0, torch.ones(1, 4, dtype=torch.int64), x, out=out),
    "_foreach_add_": lambda out, x: torch._foreach_add_([out], [x]),
    "_foreach_copy_": lambda out, x: torch._foreach_copy_([out], [x]),
}


def stored(memory, strides, values, selected=lambda i, j: True):
    want = memory.tolist()
    for i, row in enumerate(values.tolist()):
        for j, value in enumerate(row):
            if selected(i, j):
                want[i * strides[0] + j * strides[1]] = value
    return torch.tensor(want, dtype=memory.dtype)


def operands(dtype):
    return torch.arange(SIZE).to(dtype), (torch.arange(SIZE) * 7 % 23).to(dtype).view(SHAPE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_the_last_element_wins(write, dtype):
    for strides in STRIDES:
        memory, x = operands(dtype)
        out = memory.as_strided(SHAPE, strides)
        apart = out.contiguous()
        write(apart, x)
        want = stored(memory, strides, apart)
        write(out, x)
        assert_same_bits(memory, want)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.complex128, torch.uint16])
def test_any_dtype(dtype):
    memory, x = operands(dtype)
    want = stored(memory, (1, 2), x)
    out = memory.as_strided(SHAPE, (1, 2))
    assert out.copy_(x) is out
    assert memory.tolist() == want.tolist()


@pytest.mark.parametrize("count", [1, 3])
def test_threads_change_nothing(count):
    source, memory = torch.arange(160_000.0).view(-1, 8), torch.zeros(20_007)
    with threads(count):
        memory.unfold(0, 8, 1).copy_(source)
    assert_same_bits(memory, torch.cat([source[:, 0], source[-1, 1:]]))


ROW = torch.tensor([1])
SELECTIVE = {
    "index_put_": lambda out, x: out.index_put_((ROW,), x[0]),
    "index_copy_": lambda out, x: out.index_copy_(0, ROW, x[:1]),
    "index_add_": lambda out, x: out.index_add_(0, ROW, x[:1]),
    "index_fill_": lambda out, x: out.index_fill_(0, ROW, 3),
    "scatter_": lambda out, x: out.scatter_(0, ROW.expand(1, 4), x),
    "put_": lambda out, x: out.put_(torch.arange(4, 8), x[0]),
    "masked_fill_": lambda out, x: out.masked_fill_(torch.arange(5)[:, None] == 1, 0),
    "masked_scatter_": lambda out, x: out.masked_scatter_(torch.arange(5)[:, None] == 1, x),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("write", SELECTIVE.values(), ids=SELECTIVE)
def test_an_element_that_is_not_written_undoes_no_write(write, dtype):
    for strides in STRIDES:
        memory, x = operands(dtype)
        out = memory.as_strided(SHAPE, strides)
        want = stored(memory, strides, write(out.contiguous(), x), lambda i, j: i == 1)
        assert write(out, x) is out
        assert_same_bits(memory, want)


def test_writes_of_one_value_may_meet():
    memory = torch.ones(4)
    memory.expand(3, 4).masked_fill_(torch.tensor([[1, 0, 0, 0], [1, 1, 0, 0], [0] * 4]) > 0, 5)
    assert memory.tolist() == [5, 5, 1, 1]
    memory.unfold(0, 2, 1).triu_()
    assert memory.tolist() == [5, 0, 0, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda m: m.unfold(0, 2, 1).index_put_((torch.tensor([1, 0]),), torch.tensor([7.0, 8.0])),
        # One of the two writes leaves its element as it was.
        lambda m: m.unfold(0, 2, 1).index_put_((torch.tensor([0, 1]),), torch.tensor([1.0, 8.0])),
        lambda m: m.unfold(0, 2, 1).index_add_(0, torch.tensor([0, 1]), torch.ones(2, 2)),
        lambda m: m.expand(2, 4).copy_(torch.ones(2, 4)),
        lambda m: m.expand(2, 4).add_(1),
    ],
)
def test_the_rest_is_rejected_untouched(write):
    memory = torch.arange(4.0)
    with pytest.raises(RuntimeError, match="memory location"):
        write(memory)
    assert memory.tolist() == [0, 1, 2, 3]
