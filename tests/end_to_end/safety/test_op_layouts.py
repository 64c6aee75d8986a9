"""Public ops and their gradients give the bits of contiguous copies, in any layout."""

import itertools

import numpy as np
import pytest
import torch

import samebits
from samebits.dispatch.core import storages
from support.inputs.layouts import Source, allocate, assert_same_results, batches
from support.inputs.op_cases import CASES, with_gradients
from support.oracles.oracle import assert_same_bits
from support.processes.alone import run_alone

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore")]


def outcome(case, t):
    try:
        return with_gradients(case, t)
    except samebits.UnsupportedOpError:
        raise
    except (RuntimeError, IndexError, ValueError) as error:  # an empty maximum, for one
        print(error)
        return type(error)


@batches
@pytest.mark.parametrize("case", CASES.values())
def test_no_layout_changes_a_bit(case, batch):
    seeds, rejected = range(100 * batch, 100 * batch + (20 if batch else 8)), 0
    for seed in seeds:
        print("seed", seed)
        want, got = outcome(case, Source(seed, plain=True)), outcome(case, Source(seed))
        if isinstance(want, type) or isinstance(got, type):
            assert got is want
            rejected += 1
        else:
            assert_same_results(got, want)
    assert rejected < len(seeds) / 2


WRITERS = {
    "add": lambda x, y, out: torch.add(x, y, alpha=3, out=out),
    "mul_": lambda x, y, out: out.mul_(x),
    "exp": lambda x, y, out: torch.exp(x, out=out),
    "addcmul_": lambda x, y, out: out.addcmul_(x, y),
    "copy_": lambda x, y, out: out.copy_(x),
    "where": lambda x, y, out: torch.where(x > 0, x, y, out=out),
    "cumsum": lambda x, y, out: torch.cumsum(x, 0, out=out),
    "softmax": lambda x, y, out: torch.softmax(x, 0, out=out),
    "sum": lambda x, y, out: torch.sum(x, 0, out=out[0]),
    "mm": lambda x, y, out: torch.mm(x, y, out=out),
    "addmm_": lambda x, y, out: out.addmm_(x, y),
    "index_add_": lambda x, y, out: out.index_add_(0, torch.arange(len(x)) // 2, x),
    "index_put_": lambda x, y, out: out.index_put_((torch.arange(len(x)) // 2,), x, True),
    "scatter_": lambda x, y, out: out.scatter_(0, (y > 0).long(), x),
    "sort": lambda x, y, out: torch.sort(x, out=(out, torch.empty(0, dtype=torch.int64))),
    "foreach": lambda x, y, out: torch._foreach_add_([out], [x]),
}


@batches
@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_an_overlap_is_rejected_untouched_or_read_before_it_is_written(write, batch):
    written = 0
    for seed in range(100 * batch, 100 * batch + (40 if batch else 15)):
        print("seed", seed)
        t = Source(seed)
        shape = [t.size(least=2)] * 2
        layouts = [(t.strides(shape, distinct=i == 0), t.pick(0, 0, 1, 7)) for i in range(3)]
        layouts[1] = t.pick(layouts[0], layouts[1], layouts[1])
        span = 1 + max(at + (shape[0] - 1) * sum(strides) for strides, at in layouts)
        memory, raw = allocate([span], [1], t.dtype, t.pick(0, 0, 0, 1))
        raw[:] = t.floats(span, t.dtype).view(np.uint8)
        out, x, y = (memory.as_strided(shape, *layout) for layout in layouts)
        want, result = memory.clone(), out.clone()
        write(x.clone(), y.clone(), result)
        try:
            write(x, y, out)
        except RuntimeError as error:
            assert "memory location" in str(error)
        else:
            want.as_strided(shape, *layouts[0]).copy_(result)
            written += 1
        assert_same_bits(memory, want)
    assert written


COMPUTING = [
    torch.sum, torch.exp, torch.Tensor.double, torch.Tensor.normal_, lambda x: x @ x,
    lambda x: x.mul_(2), lambda x: x.softmax(0), lambda x: x.cumsum(0),
]  # fmt: skip
MOVING = [
    torch.clone, torch.Tensor.zero_, torch.argmax, torch.sort, repr, lambda x: x == 0,
    lambda x: x * 2, lambda x: torch.cat([x, x]), lambda x: x.flip(0), lambda x: x.fill_(3),
    lambda x: x[torch.tensor([-1])], lambda x: x.copy_(x.new_ones(x.shape)),
    lambda x: torch.neg(torch.ones_like(x), out=x), lambda x: x.tolist(), np.asarray,
    np.from_dlpack,
]  # fmt: skip
CUTS = pytest.mark.parametrize(
    ("length", "kept"), [(9, 0), (9, 35), (4096, 64), (100_000, 399_999)]
)


def cut_short(length, kept, dtype=torch.float32):
    x = torch.ones(length, dtype=dtype)
    views = x, x[3:]
    x.untyped_storage().resize_(kept)
    return views


@CUTS
def test_the_native_kernels_measure_a_storage_that_was_cut_short_unseen(length, kept):
    views = cut_short(length, kept)
    storages.shrunken.clear()
    for call, view in itertools.product(COMPUTING, views):
        with pytest.raises(RuntimeError, match="storage"):
            call(view)


@CUTS
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_pytorchs_kernels_are_kept_from_a_storage_that_was_cut_short(length, kept, dtype):
    views = cut_short(length, kept, dtype)
    for call, view in itertools.product(MOVING, views):
        with pytest.raises(RuntimeError, match="storage"):
            call(view)
    assert torch.zeros_like(views[0]).tolist() == [0] * length
    views[0].untyped_storage().resize_(4 * length)
    assert views[0].fill_(2).clone().sum().item() == 2 * length


def cut_short_before_enable():
    views, tolist = cut_short(4096, 64), torch.Tensor.tolist
    with samebits.enabled():
        for call, view in itertools.product(MOVING, views):
            with pytest.raises(RuntimeError, match="storage"):
                call(view)
    assert torch.Tensor.tolist is tolist


def test_a_storage_that_was_cut_short_before_enable_is_found():
    run_alone(cut_short_before_enable)
