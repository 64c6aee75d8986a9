"""What each rank does in tests/dispatch/sharding."""

import contextlib
import copy
import functools
import os
import warnings
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist
import torch.distributed.tensor as dtensor
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import context_parallel
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils._python_dispatch import TorchDispatchMode

import samebits
from samebits.dispatch.sharding.rules import draws
from samebits.primitives.exchange import Exchange
from samebits.primitives.nests import tensors_in
from support.oracles import exact_sums, oracle
from support.processes.dtensor import ops
from support.processes.dtensor.compare import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same,
    data,
    grid,
    is_sharded,
    line,
    numbers,
    spread,
    sweep,
)


def _meshes():
    """Each with the ways to cut one dimension over all its ranks."""
    return [(line(), 1), (grid(), 2)]


def _hard_factors(dtype):
    """Spread out, cancelling between the ends, beside ties, and at the ends of the range."""
    info = torch.finfo(dtype)
    a = oracle.data(1, 12, 14, dtype=dtype, spread=4 if dtype is torch.float16 else 50)
    b = oracle.data(2, 14, 10, dtype=dtype, spread=3)
    b[:, 0], b[-3:] = 1, b[:3]
    a[:4, -3:] = -a[:4, :3]
    a[4:8] = 0
    for row, sign in (4, 1), (5, -1), (6, 0):
        a[row, 0], a[row, 7], a[row, 13] = 1, sign * info.smallest_normal * info.eps, info.eps / 2
    yield a.clone(), b
    a[7, 0], a[7, 1], a[7, 13] = info.max, info.max, -info.max
    a[8] = oracle.data(3, 14, dtype=dtype) * info.smallest_normal
    yield a, b * 2.0**-4


def sums_are_those_of_fractions(rank, size):
    for dtype in FLOATS:
        for a, b in _hard_factors(dtype):
            bias = oracle.data(4, 10, dtype=dtype)
            product = exact_sums.matmul(a, b, bias=bias, alpha=0.75, beta=-3.0)
            squares = [sum(Fraction(x) ** 2 for x in row) for row in a.tolist()]
            norms = torch.tensor([oracle.rounded_root(s, dtype) for s in squares], dtype=dtype)
            want = exact_sums.matmul(a, b), product, exact_sums.total(a, [1], divisor=14), norms
            for mesh, count in _meshes():
                x, w = spread(a, mesh, *[1] * count), spread(b, mesh, *[0] * count)
                scaled = torch.addmm(spread(bias, mesh, *[None] * count), x, w, alpha=0.75, beta=-3)
                assert_same((x @ w, scaled, x.mean(1), torch.linalg.vector_norm(x, dim=1)), want)


def radii_cover_errors_that_all_point_one_way(rank, size):
    """After 1, a plain sum loses each small term. Together they carry the result over a tie."""
    a, b = torch.zeros(9, 512 * size), torch.ones(512 * size, 9)
    a[:, 0], a[:, 1:512], b[1:512] = 1, 0.99 * 2.0**-27, 2.0**-26
    a[:, 512], a[:, 513] = 2.0**-24, -torch.arange(1.0, 10) * 50 * 2.0**-53
    got = spread(a, line(), 1) @ spread(b, line(), 0)
    assert_same(got, torch.full((9, 9), 1 + 2.0**-23))


@contextlib.contextmanager
def _traffic():
    """The bytes that this rank sends to others."""
    sent, start = [], Exchange._start

    def counted(exchange, into, counts_in, x, counts_out):
        sent.append((sum(counts_out) - counts_out[exchange.rank]) * x.element_size())
        return start(exchange, into, counts_in, x, counts_out)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Exchange, "_start", counted)
        yield sent


def weights_stay_where_they_are(rank, size):
    for dtype in F32, BF16, F64:
        rows = RowwiseParallel(input_layouts=Replicate())
        for style, ins, outs in (rows, 1200, 48), (ColwiseParallel(), 48, 1200):
            layer = parallelize_module(nn.Linear(ins, outs).to(dtype), line(), style)
            x = data(2, 12, ins, dtype=dtype).requires_grad_(ins == 48)
            with _traffic() as sent:
                y = layer(x)
                y.backward(data(3, *y.shape, dtype=dtype))
            assert 0 < sum(sent) < 10 * 12 * 48 * x.element_size(), (dtype, sent)
            assert is_sharded(layer.weight.grad)
    kernel, image = (
        spread(data(1, 4, 240, 3, 3), line(), 1),
        spread(data(2, 1, 240, 4, 4), line(), 1),
    )
    with _traffic() as sent:
        y = F.conv2d(image, kernel.requires_grad_())
        y.sum().backward()
    assert sum(sent) < 1000 and is_sharded(kernel.grad)


class _Largest(TorchDispatchMode):
    """The most bytes in a plain tensor that any op has made."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        result = op(*args, **kwargs or {})
        sizes = [x.untyped_storage().nbytes() for x in tensors_in(result) if not x.is_meta]
        self.count = max([self.count, *sizes])
        return result


def long_draws_go_chunk_by_chunk(rank, size):
    """Lengths on each side of a chunk's end, where the last block of normals is drawn anew."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws, "_FEWEST", 2)
        for shape in (5, 19), (3, 37), (8, 12), (113,):
            cases = {
                "normal_": (
                    lambda x, y: (x.normal_(), y.normal_()),
                    data(1, *shape),
                    data(1, *shape[::-1]).t(),
                )
            }
            assert not sweep(cases, 2, (F32, BF16))
        x, results = spread(torch.empty(48, 48), line(), 1), []
        with _Largest() as largest, _traffic() as sent:
            results += nn.init.trunc_normal_(x), F.dropout(x), F.dropout(x.bfloat16())
            results += torch.rand_like(x), torch.randn_like(x), torch.randint_like(x, 5)
        assert largest.count < 48 * 48 * 4, largest.count
        assert sum(sent) < 1000 and all(map(is_sharded, results)), sent
    for placement in Replicate(), Shard(0):  # whose local tensor is contiguous, though it is not
        x = distribute_tensor(ops.X.T.clone(), line(), [placement])
        torch.manual_seed(1)
        got = torch.randn_like(x), x.normal_()
        torch.manual_seed(1)
        assert_same(got, (torch.randn_like(ops.X.T), ops.X.T.clone().normal_()))
    for name in "rand", "randn":
        torch.manual_seed(1)
        got = getattr(dtensor, name)(5, 7, device_mesh=line(), placements=[Shard(1)]), torch.rand(2)
        torch.manual_seed(1)
        assert_same(got, (getattr(torch, name)(5, 7), torch.rand(2)))
    with samebits.per_sample([4, 5, 6, 7, 8]):
        got = F.dropout(spread(ops.X, line(), 0))
    with samebits.per_sample([4, 5, 6, 7, 8]):
        assert_same(got, F.dropout(ops.X))


def the_parallel_loss_is_the_plain_one(rank, size):
    for dtype, classes, options in (
        (F32, 600, {}),
        (BF16, 5, {"reduction": "none"}),
        (F64, 2, {"reduction": "sum", "weight": data(1, 2, dtype=F64).abs()}),
        (F32, 7, {"label_smoothing": 0.2}),
    ):
        plain, target = data(2, 6, classes, dtype=dtype).requires_grad_(), numbers(3, classes, 6)
        target[1] = -100
        want = F.cross_entropy(plain, target, **options)
        want.sum().backward()
        for x in spread(plain, line(), 1), spread(plain, grid(), 0, 1):
            whole = spread(target, x.device_mesh, *[None] * x.device_mesh.ndim)
            with loss_parallel(), _traffic() as sent:
                given = whole if "label_smoothing" in options else target
                got = F.cross_entropy(x.requires_grad_(), given, **options)
                got.sum().backward()
            assert_same((got, x.grad), (want, plain.grad))
            assert x.grad.placements[-1] == Shard(1) and sum(sent) < 2000


def a_partial_is_its_exact_sum(rank, size):
    rows = torch.stack([oracle.data(r, 5, 4, spread=12) for r in range(size)])
    for (mesh, count), name in zip(_meshes() * 2, ("sum", "sum", "avg", "avg"), strict=True):
        value = exact_sums.total(rows, [0], divisor=size if name == "avg" else 1)
        x = DTensor.from_local(rows[rank].clone(), mesh, [Partial(name)] * count)
        got = x.full_tensor(), x * 0.3, x + x, x.sum(1), x.T @ x, x.bfloat16(), x[1].full_tensor()
        assert_same(
            got[:6],
            (value, value * 0.3, value * 2, value.sum(1), value.T @ value, value.bfloat16()),
        )
        assert_same((got[6], x.redistribute(placements=[Shard(0)] * count)), (value[1], value))
        assert_same(x.mul_(0.7).full_tensor(), value * 0.7)
    assert_same(distribute_tensor(ops.X.clone(), line(), [Partial()]).full_tensor(), ops.X)
    x = spread(ops.X, line(), 1).requires_grad_()
    y = x.sum(1).redistribute(placements=[Partial()]).full_tensor()
    y.backward(ops.B[:5])
    assert_same((y, x.grad), (ops.X.sum(1), ops.B[:5, None].expand(5, 12)))


class _Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(13, 12), nn.LayerNorm(12)
        self.up, self.down, self.head = nn.Linear(12, 24), nn.Linear(24, 12), nn.Linear(12, 13)
        self.drop = nn.Dropout(0.2)

    def forward(self, tokens):
        x = self.table(tokens)
        return self.head(x + self.drop(self.down(F.gelu(self.up(self.norm(x))))))


def _by_sequence(model, mesh):
    plan = {
        "table": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "norm": SequenceParallel(),
        "up": ColwiseParallel(input_layouts=Shard(1)),
        "down": RowwiseParallel(output_layouts=Shard(1)),
        "drop": SequenceParallel(use_local_output=True),
        "head": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
    }
    return parallelize_module(model, mesh, plan)


def _trained(model, make_optimizer):
    optimizer, results = make_optimizer(model.parameters()), []
    torch.manual_seed(2)
    for step in range(2):
        tokens = numbers(step, 13, 2, 13)
        optimizer.zero_grad()
        with loss_parallel():
            loss = F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
            loss.backward()
        results += loss, nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=bool(step))
        optimizer.step()
    return results, list(model.parameters())


def _compare_trainings(split, optimizers, dtype=F32):
    for make_optimizer in optimizers:
        torch.manual_seed(1)
        plain = _Network().to(dtype)
        model = split(copy.deepcopy(plain))
        assert_same(_trained(model, make_optimizer), _trained(plain, make_optimizer))
        assert samebits.fingerprint(model) == samebits.fingerprint(plain)
        assert is_sharded(model.up.weight) and is_sharded(model.table.weight)


def training_by_sequence_gives_the_plain_model(rank, size):
    adam = functools.partial(torch.optim.AdamW, lr=0.01, fused=True)
    _compare_trainings(lambda model: _by_sequence(model, line()), [adam])


def every_optimizer_gives_the_plain_model(rank, size):
    names = "Adadelta Adafactor Adagrad Adam Adamax ASGD NAdam RAdam RMSprop Rprop SGD"
    optimizers = [functools.partial(getattr(torch.optim, n), foreach=True) for n in names.split()]
    _compare_trainings(lambda model: _by_sequence(model, line()), optimizers)
    _compare_trainings(lambda model: _by_sequence(model, line()), optimizers[3:4], BF16)


def fsdp_over_tensor_parallelism_gives_the_plain_model(rank, size):
    """Each replica has the whole batch, so their mean gradient is the plain one."""

    def split(model):
        return fully_shard(_by_sequence(model, grid()["tp"]), mesh=grid()["dp"])

    _compare_trainings(split, [torch.optim.AdamW])


def a_model_is_initialised_in_shards(rank, size):
    def initialised(model):
        torch.manual_seed(3)
        for layer in model.modules():
            getattr(layer, "reset_parameters", bool)()
        return list(model.parameters()), torch.rand(2)

    with torch.device("meta"):
        model = nn.Sequential(
            nn.Embedding(7, 6, padding_idx=5), nn.Linear(6, 9), nn.Conv1d(2, 5, 3)
        )
    plain = copy.deepcopy(model).to_empty(device="cpu")
    model = fully_shard(model, mesh=line()).to_empty(device="cpu")
    assert_same(initialised(model), initialised(plain))


def a_norm_beside_a_sharded_residual_gives_the_plain_gradients(rank, size):
    def gradients(norm, x):
        (x.requires_grad_() + norm(x)).square().sum().backward()
        return x.grad, norm.weight.grad

    sharded = parallelize_module(nn.RMSNorm(4), line(), SequenceParallel())
    got = gradients(sharded, spread(ops.CUBE, line(), 1))
    assert_same(got, gradients(nn.RMSNorm(4), ops.CUBE.clone()))


def graphs_and_context_parallelism_are_refused(rank, size):
    layer = parallelize_module(nn.Linear(12, 6), line(), ColwiseParallel())
    assert_same(torch.compile(layer)(ops.X), layer(ops.X))
    with pytest.raises(samebits.UnsupportedOpError, match="a graph of DTensor's ops"):
        torch.export.export(layer, (ops.X,))
    q = data(1, 1, 2, 24, 4)
    with (
        context_parallel(line(), buffers=[q], buffer_seq_dims=[2]),
        pytest.raises(samebits.UnsupportedOpError, match="context parallelism"),
    ):
        F.scaled_dot_product_attention(q, q, q, is_causal=True)


def a_sum_waits_for_reductions_in_the_background(rank, size):
    x, rows = spread(ops.X, line(), 1), torch.ones(3, 1000)
    x.sum()
    works = [dist.all_reduce(row, async_op=True) for row in rows]
    got = x.sum(1)
    for work in works:
        work.wait()
    assert_same((got, rows), (ops.X.sum(1), torch.full_like(rows, size)))


def stock_is_stock_again(rank, size):
    x = spread(ops.X, line(), 1)
    for _ in range(2):
        assert x.sum(1).placements == (Replicate(),)
        with samebits.stock():
            assert x.sum(1).placements == (Partial(),)
    # As context parallelism does it.
    dispatcher = DTensor._op_dispatcher
    copied = dict(dispatcher._custom_op_handlers)
    samebits.disable()
    dispatcher._custom_op_handlers = copied
    assert x.sum(1).placements == (Partial(),) and x.neg().placements == (Shard(1),)
    samebits.enable()
    assert x.sum(1).placements == (Replicate(),)


def bad_input_is_named(rank, size):
    x = spread(ops.X, line(), 1)

    def past_the_handlers():
        DTensor._op_dispatcher.unwrap_to_op_info(torch.ops.aten.sum.default, (x,), {})

    for error, words, call in (
        (RuntimeError, "mixed torch.Tensor and DTensor", lambda: x + ops.X),
        (RuntimeError, "shapes do not match in aten::mm", lambda: x @ x),
        (RuntimeError, "two meshes", lambda: x + spread(ops.X, grid(), None, 1)),
        (RuntimeError, "invalid for input", lambda: x.view(7, -1)),
        (IndexError, "out of range", lambda: x.sum(2)),
        (samebits.UnsupportedOpError, "does not ask its handlers", past_the_handlers),
        (samebits.UnsupportedOpError, "add.out.*resizing", lambda: torch.add(x, x, out=x[:0] * 1)),
    ):
        with pytest.raises(error, match=words), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call()


def a_rank_that_fails_or_disagrees_is_an_error_on_all(rank, size):
    is_odd, x = rank == size - 1, spread(ops.X, line(), 1)
    with pytest.raises(
        RuntimeError, match=f"rank 0 is at aten::sum.*rank {size - 1} is at aten::mean"
    ):
        x.mean(1) if is_odd else x.sum(1)
    with pytest.raises(RuntimeError, match="disagree"):  # inside a composite
        F.linear(x[: 2 + is_odd], x)
    with pytest.raises(RuntimeError, match="disagree"):
        x.full_tensor() if is_odd else x.sum()
    with pytest.raises(RuntimeError, match="disagree"):
        DTensor.from_local(torch.ones(2, 3 + is_odd), grid(), [Shard(1), Shard(1)]).sum()
    wrong = DTensor.from_local(
        torch.ones(2 + is_odd), line(), [Shard(0)], shape=(2 * size,), stride=(1,)
    )
    for use in wrong.sum, wrong.full_tensor, wrong.normal_:
        with pytest.raises(RuntimeError, match=r"should have the shape \[2\], but has \[3\]"):
            use()
    index = DTensor.from_local(torch.tensor([5 * is_odd]), line(), [Replicate()])
    with pytest.raises(IndexError, match="out of range"):
        F.embedding(index, spread(ops.X, line(), 0))
    heads = spread(ops.Q, line(), 1)
    for draw in x.normal_, lambda: F.dropout(x), lambda: ops.attend(heads, heads, heads, None, 0.5):
        torch.manual_seed(is_odd)
        with pytest.raises(RuntimeError, match=r"disagree.*seed all ranks alike"):
            draw()
    assert_same(x.sum(1), ops.X.sum(1))  # and the group is still in step


def lose_a_rank(rank, size):
    x = spread(ops.X, line(), 1)
    x.sum()
    dist.barrier()
    if rank == 1:
        os._exit(1)
    with pytest.raises(RuntimeError):
        x.sum()
    return "raised"


def _sweeping(name, most, dtypes):
    def check(rank, size):
        assert not (failures := sweep(getattr(ops, name), most, dtypes)), "\n".join(failures)

    check.__name__ = check.__qualname__ = f"{name.lower()}_in_{most}_splits"
    globals()[check.__name__] = check  # where pickle looks for it
    return check


_FAMILIES = "PRODUCTS", "REDUCTIONS", "LAYERS", "COPIES", "DRAWS"
_ALWAYS = [
    sums_are_those_of_fractions,
    radii_cover_errors_that_all_point_one_way,
    weights_stay_where_they_are,
    long_draws_go_chunk_by_chunk,
    the_parallel_loss_is_the_plain_one,
    a_partial_is_its_exact_sum,
    training_by_sequence_gives_the_plain_model,
    a_norm_beside_a_sharded_residual_gives_the_plain_gradients,
    a_model_is_initialised_in_shards,
    bad_input_is_named,
    a_rank_that_fails_or_disagrees_is_an_error_on_all,
    a_sum_waits_for_reductions_in_the_background,
    stock_is_stock_again,
]
QUICK = [*(_sweeping(name, 1, [F32]) for name in _FAMILIES), *_ALWAYS]
LONG = [
    *(_sweeping(name, 2, FLOATS) for name in _FAMILIES),
    every_optimizer_gives_the_plain_model,
    fsdp_over_tensor_parallelism_gives_the_plain_model,
    graphs_and_context_parallelism_are_refused,
    *_ALWAYS,
]
