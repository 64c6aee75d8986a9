"""The routes that PyTorch chooses by device all end on the CPU's bits."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint

import samebits
from samebits.ops.attention import tiles
from samebits.ops.nn import normalization
from samebits.ops.random import cuda_generators
from support.cuda.on_both import assert_same_on_both, with_gradients
from support.oracles.oracle import BF16, F16, FLOATS, assert_same_bits, data, special_values

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]


def variable(*shape, seed=0, **options):
    return data(seed, *shape, **options).requires_grad_()


def _ctc(x):
    targets = torch.tensor([1, 2, 2, 3], dtype=torch.int32, device="cpu")
    lengths = [torch.tensor(n, dtype=torch.int32, device="cpu") for n in ([6, 6], [3, 1])]
    return F.ctc_loss(x.log_softmax(2), targets, *lengths)


def _recurrent(kind):
    return lambda x: kind(4, 4, 2, dropout=0.5).to(x.device)(x)[0]


def _sampled(x):
    return F.grid_sample(x, F.affine_grid(x[:, 0, :2, :3], x.shape, True), align_corners=True)


ROUTES = {
    "convolution": (lambda x: nn.Conv2d(4, 2, 3, padding=1)(x), (2, 4, 5, 5)),
    "depthwise": (lambda x: nn.Conv2d(4, 4, 3, groups=4)(x), (2, 4, 5, 5)),
    "transposed": (lambda x: nn.ConvTranspose1d(4, 2, 3, 2)(x), (2, 4, 5)),
    "batch norm": (lambda x: nn.BatchNorm2d(2)(torch.cat([x, x + 99], 1)), (3, 1, 4, 4)),
    "rms norm": (lambda x: F.rms_norm(x, (8,)), (3, 8)),
    "weight norm": (lambda x: torch._weight_norm(x, x[:, :1]), (3, 8)),
    "grid sampler": (_sampled, (2, 2, 4, 4)),
    "ctc": (_ctc, (6, 2, 4)),
    "lstm": (_recurrent(nn.LSTM), (3, 2, 4)),
    "gru": (_recurrent(nn.GRU), (3, 2, 4)),
    "lstm cell": (lambda x: nn.LSTMCell(4, 4)(x)[0], (2, 4)),
    "dropout": (lambda x: F.dropout(x, 0.3), (5, 8)),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x, None, 0.2, True), (1, 2, 8, 8)),
    "causal bias": (
        lambda x: F.scaled_dot_product_attention(x[:, :, :3], x, x, causal_lower_right(3, 8)),
        (1, 2, 8, 8),
    ),
    "softmax of half": (lambda x: x.half().softmax(1, torch.float32), (40, 50)),
    "log_softmax of half": (lambda x: x.half().log_softmax(1, torch.float32), (40, 50)),
    "maximum": (lambda x: x.round().max() - 9, (9,)),
    "renorm": (lambda x: x.renorm(2, 0, 0.5) + x.clone().renorm_(1, 1, 0.5), (5, 7)),
    "product": (lambda x: x.prod(1) + x.cumprod(0)[:, 0], (3, 9)),
}


@pytest.mark.filterwarnings("ignore:.*(cuDNN|kernel)")
@pytest.mark.parametrize("name", ROUTES)
def test_route(name):
    function, shape = ROUTES[name]
    assert_same_on_both(with_gradients(function), variable(*shape))


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x[0], (7, 5), mode="bilinear"),
        lambda x: F.interpolate(x, (4, 7, 5), mode="trilinear"),
        lambda x: F.pad(x[0], (2, 3, 3, 2), "replicate"),
        lambda x: F.max_pool3d(x, 2, 1, return_indices=True)[0],
        lambda x: x.median(2).values + x.kthvalue(2, 2).values,
    ],
)
def test_asking_for_deterministic_algorithms_changes_nothing(function):
    assert_same_on_both(with_gradients(function), variable(1, 2, 3, 4, 4))


def test_gradients_add_in_the_cpus_order():
    """A gradient penalty makes nodes during a backward pass, and they meet the forward pass's."""

    def program(x, w):
        h = (x @ w).tanh()
        y = (h * h.sin() + h.exp()).sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return torch.autograd.grad(y + slope.square().sum(), (x, w))

    assert_same_on_both(program, variable(9, 9), variable(9, 9, seed=1))


def test_a_graph_may_span_both_devices():
    def gradient(device):
        x = variable(50)
        y = x.to(device, copy=True)  # a node of the graph on either device
        back = [z.to("cpu", copy=True) for z in (y.sin(), y, y.exp())]
        return torch.autograd.grad((x.cos() * back[0] + x * back[1] + back[2]).sum(), x)[0]

    assert_same_bits(gradient("cuda"), gradient("cpu"))


def test_transforms_and_modes():
    def f(x):
        y = F.scaled_dot_product_attention(x[None], x[None], x[None])[0].half()
        return F.linear(F.rms_norm(y.softmax(-1, torch.float32), (4,)), x, x[:, 0]).sum(0)

    def program(x):
        with torch.inference_mode():
            plain = f(x)
        batched = torch.func.vmap(torch.func.grad(lambda y: f(y).sum()))(torch.stack([x, -x]))
        return plain, batched, torch.func.jacfwd(f)(x), torch.func.jacrev(f)(x)

    assert_same_on_both(program, data(0, 3, 4))


@pytest.mark.parametrize("dtype", [BF16, F16])
def test_autocast_has_one_table(dtype):
    def program(x):
        with torch.autocast(x.device.type, dtype):
            y = F.linear(x, x)
            z = torch.addcmul(y, y, torch.tensor(0.3, device="cpu"))
            results = y, z, y.exp(), y.sum(), y.trace(), y.softmax(0), F.layer_norm(y, (4,))
        assert [r.dtype is dtype for r in results] == [1, 0, 0, 0, 1, 0, 0]
        return results, torch.autograd.grad(sum(r.sum() for r in results), x)

    assert_same_on_both(program, variable(4, 4))


OPTIMIZERS = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD NAdam RAdam RMSprop Rprop SGD"


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in OPTIMIZERS.split()] + [(n, {"fused": True}) for n in ("AdamW", "SGD")],
)
def test_optimisers_with_loss_scaling(name, options):
    def program(*parameters):
        optimizer = getattr(torch.optim, name)(parameters, lr=0.01, **options)
        scaler = torch.amp.GradScaler(parameters[0].device.type, 3.0, growth_interval=2)
        for step in range(4):
            optimizer.zero_grad()
            loss = sum(p.sin().sum() for p in parameters) * (math.inf if step == 1 else 1)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return parameters, scaler.scale(torch.ones(()))

    assert_same_on_both(program, variable(3, 4), variable(5))


def test_weights_are_averaged_by_the_cpus_formula():
    def program(steps):
        model = nn.Linear(50, 1, bias=False)
        averaged = torch.optim.swa_utils.AveragedModel(model)
        for weight in steps:
            model.weight.data = weight
            averaged.update_parameters(model)
        return averaged.module.weight

    assert_same_on_both(program, data(0, 7, 1, 50))


@pytest.mark.parametrize("home", [0, 1])
def test_data_parallel_gives_the_whole_batchs_bits(home):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")

    def step(model, x):
        torch.manual_seed(0)
        y = model(x)
        return y, *torch.autograd.grad(y.square().sum(), list(model.parameters()))

    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()), data(0, 10, 4)
    parallel = nn.DataParallel(copy.deepcopy(model).cuda(), [0, 1], home)
    with pytest.warns(UserWarning, match="whole batch on its first GPU"):
        got = step(parallel, x.cuda())
    assert (got[0].device.index, parallel.device_ids) == (home, [0, 1])
    assert samebits.fingerprint([got, parallel.module]) == samebits.fingerprint(
        [step(model, x), model]
    )


def test_equal_seeds_give_one_stream():
    def draws(generator, device):
        options = {"generator": generator, "device": device}
        found = torch.randn(3, **options), torch.randperm(5, **options), torch.rand(2, **options)
        return samebits.fingerprint(found)

    torch.manual_seed(7)
    want = draws(None, "cpu")
    torch.manual_seed(7)
    assert draws(None, "cuda") == want
    for home in ("cpu", "cuda"):
        for device in ("cpu", "cuda"):
            assert draws(torch.Generator(home).manual_seed(7), device) == want


def test_a_cuda_generator_is_restored_with_its_waiting_normal():
    here, there = (torch.Generator(device).manual_seed(77) for device in ("cpu", "cuda"))
    for count in (700, 1 << 22):
        for generator in (here, there):
            torch.randn(3, generator=generator)
            torch.rand(count, generator=generator)
        state, want = there.get_state(), torch.randn(3, generator=here)
        assert_same_bits(torch.randn(3, generator=there), want)
        there.set_state(state)
        cuda_generators._snapshots.clear()  # as in another process
        if count == 700:
            assert_same_bits(torch.randn(3, generator=there), want)
    with pytest.raises(samebits.UnsupportedOpError, match="seed it anew"):
        torch.randn(3, generator=there)


def test_each_sample_draws_what_it_does_on_the_cpu():
    def draws(device):
        x = data(0, 3, 2, 9, 4).to(device)
        with samebits.per_sample([5, 6, 7]):
            found = torch.randn_like(x), F.dropout(x), torch.multinomial(x.flatten(1).abs(), 2)
            return samebits.fingerprint((found, F.scaled_dot_product_attention(x, x, x, None, 0.3)))

    assert draws("cuda") == draws("cpu")


def test_a_cuda_generator_keeps_its_place():
    here, there = (torch.Generator(device).manual_seed(2**63 + 5) for device in ("cpu", "cuda"))
    start, skipped = there.get_state(), 2 * 4096 - 1
    want = [torch.rand(1, generator=here).item() for _ in range(skipped + 3)]
    there.set_offset(4 * skipped)
    assert [torch.rand(1, generator=there).item() for _ in range(3)] == want[skipped:]
    there.set_state(start)
    assert torch.rand(1, generator=there, device="cuda").item() == want[0]
    there.set_offset(2**40)
    with pytest.raises(samebits.UnsupportedOpError, match="seed it anew"):
        torch.rand(1, generator=there, device="cuda")


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_and_forks_repeat_the_draws(reentrant):
    def gradient(run):
        x = data(0, 20).cuda().requires_grad_()
        torch.manual_seed(0)
        with torch.random.fork_rng(devices=[0]):
            torch.rand(3, device="cuda")
        run(lambda y: F.dropout(y.sin(), 0.5), x).square().sum().backward()
        return x.grad.cpu()

    plain = gradient(lambda f, x: f(x))
    assert_same_bits(gradient(lambda f, x: checkpoint(f, x, use_reentrant=reentrant)), plain)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ties_zeros_and_nans(dtype):
    odd = torch.cat([special_values(dtype), -special_values(dtype)])
    picks = torch.randint(len(odd), (5, 60), generator=torch.Generator().manual_seed(0))
    x = torch.cat([odd[picks], odd[picks].nan_to_num(0), odd[picks].sign() * 0])
    x[4], x[5, :30] = math.nan, -math.inf

    def program(x, index):
        found = [x.sort(1, descending=down) for down in (False, True)]
        found += [x.topk(k, 1, largest) for k in (1, 7, 40) for largest in (False, True)]
        found += [x.kthvalue(9), x.median(1), x.nanmedian(1), x.mode(1), x.median(), x.nanmedian()]
        found += [x.max(1), x.min(0), x.argmax(1), x.argmin(), x.amax(1), x[10:].amin()]
        found += [x.cummax(1), x.cummin(0), x.unique(return_inverse=True, return_counts=True)]
        for layout in (torch.contiguous_format, torch.channels_last):
            planes = x.view(1, 15, 6, 10).contiguous(memory_format=layout)
            found += [F.max_pool2d(planes, 3, 2, 1, return_indices=True)]
            found += [F.adaptive_max_pool2d(planes, 4, return_indices=True)]
        found += [F.max_pool3d(x.view(1, 15, 6, 10), 2, return_indices=True)]
        found += [x.scatter_reduce(1, index, x[10:], kind) for kind in ("amax", "amin")]
        return [tuple(y) if isinstance(y, tuple) else y for y in found]

    assert_same_on_both(program, x, picks)


@pytest.mark.parametrize("rows", [6, 1 << 15])
def test_the_last_write_wins_and_additions_are_exact(rows):
    def program(x, index, values):
        spread = index[:, None].expand(-1, 2)
        return (
            x.index_put((index - rows,), values),
            x.index_copy(0, index, values),
            x.scatter(0, spread, values),
            x.put(index, values[:, 0]),
            x.index_put((index,), values, accumulate=True),
            x.clone().index_add_(0, index, values),
            x.clone().index_add_(0, index[:1], values[:1]),
            (x > 0).index_put((index,), values > 0.9, accumulate=True),
        )

    index = (data(1, 300).abs() * 5).long()
    assert_same_on_both(program, data(0, rows, 2), index, data(2, 300, 2, spread=20))


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("targets", [[0, 2, 1], [0, -100, 1], [-100] * 3])
def test_ignored_targets_are_counted_on_the_device(targets, reduction):
    for dtype in FLOATS:
        for weight in (None, data(1, 3, dtype=dtype).abs()):
            loss = with_gradients(lambda *args: F.nll_loss(*args, reduction=reduction))
            assert_same_on_both(loss, variable(3, 3, dtype=dtype), torch.tensor(targets), weight)


def test_correcting_blindly_changes_no_row(monkeypatch):
    monkeypatch.setattr(normalization, "_SMALL", 0)
    for offset in (0, 99):
        x = (data(0, 3, 16) + torch.tensor([[0], [offset], [0]])).requires_grad_()
        assert_same_on_both(with_gradients(lambda x: F.layer_norm(x, (16,))), x)


def test_attention_in_other_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "GPU_TILE", 400)
    monkeypatch.setattr(tiles, "GPU_STRIP", 4)

    def attend(q, mask):
        return F.scaled_dot_product_attention(q, q.flip(2), q, mask, 0.2, mask is None)

    for mask in (None, data(1, 20, 20) > -0.5, variable(20, 20, seed=2)):
        assert_same_on_both(with_gradients(attend), variable(2, 2, 20, 4), mask)


def test_sparse_tensors():
    def program(table, index):
        F.embedding(index, table, sparse=True).square().sum().backward()
        summed, after = table.grad.coalesce(), copy.deepcopy(table.detach())
        product = torch.sparse.mm(after.relu().to_sparse_csr(), after.T)
        return summed, after.add_(table.grad, alpha=0.3), product, summed.sparse_mask(summed) / 3

    assert_same_on_both(program, variable(4, 3), torch.tensor([1, 3, 1, 1]))
