"""Single ops have the CPU's bits, layouts, aliasing and errors."""

import json
import warnings

import pytest
import torch
import torch.nn.functional as F
from typer.testing import CliRunner

import samebits
from samebits.cli import app
from samebits.dispatch.core import carrier
from samebits.primitives import sums
from samebits.primitives.elementwise import Formula
from samebits.primitives.via_cpu import carried
from support.cuda.on_both import assert_same_on_both, with_gradients
from support.oracles import oracle
from support.oracles.oracle import BF16, F16, F32, assert_same_bits, data

TINY = 2.0**-140


def penalty(y, x):
    return torch.autograd.grad(y.square().sum(), x, create_graph=True)[0].square()


def test_sums_are_exact(device):
    x = torch.tensor([2.0**100, 1, -(2.0**100), TINY], device=device)
    assert (x.sum().item(), (x[::2] @ x.new_ones(2)).item(), x[3].sqrt().item()) == (1, 0, 2**-70)


def test_subnormals_are_compared_and_cast(device):
    x = torch.tensor([TINY, -TINY, 0, 2.0**-130], device=device)
    assert (x > 0).tolist() == [True, False, False, True]
    assert x.bool().tolist() == (x != 0).tolist() == [True, True, False, True]
    assert (x.argmin().item(), x[:3].argmax().item(), x.count_nonzero().item()) == (1, 0, 3)
    assert not x[:1].equal(x[2:3])
    assert x.to(BF16).float().tolist() == [0, 0, 0, 2.0**-130]


@pytest.mark.parametrize(
    ("dtype", "value"), [(F16, 1 + 2**-11 + 2**-40), (BF16, 1 + 2**-8 + 2**-40)]
)
def test_float64_is_rounded_once_on_its_way(device, dtype, value):
    wide, want = torch.tensor([value], dtype=torch.float64), oracle.rounded(value, dtype)
    x = wide.to(device, dtype)
    assert x.device == device and x.item() == want
    assert torch.zeros_like(x).copy_(wide).item() == x.new_full((1,), value).item() == want
    assert x.to("cpu", torch.float64).item() == want


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1),
        lambda x: F.cosine_embedding_loss(x, x.flip(0), x[:, 0].sign()),
        lambda x: torch.ldexp(x, x.round()),
        lambda x: torch.autograd.grad(torch.cdist(x, x * 2).sum(), x, create_graph=True)[0],
        lambda x: torch.autograd.grad(x.cumprod(0).sum(), x, create_graph=True)[0],
        lambda x: x.prod(1),
        lambda x: x.nanmean(0),
        lambda x: x.renorm(2, 0, 0.5),
        lambda x: F.rms_norm(F.mish(F.silu(x)), (4,)),
        lambda x: F.max_pool2d(F.linear(x, x)[None], 2).tanh(),
        lambda x: F.group_norm(x[None], 2),
        lambda x: x.std() + (x @ x.T).logdet(),
        lambda x: x.half().softmax(0, F32),
        lambda x: torch.linalg.pinv(x) * torch.linalg.matrix_rank(x, rtol=0.1),
        lambda x: x.quantile(0.3, 0),
        lambda x: penalty(x.pinverse(), x),
        lambda x: penalty(F.linear(x, x, x[0]) + x.T @ x, x),
        lambda x: penalty(x.prod(1) + torch.ldexp(x, x), x),
    ],
)
def test_gradients_add_in_the_cpus_order_without_float64(device, function):
    def shared(x):
        return x.sin().sum() + function(x).sum() + x.exp().sum()

    assert_same_on_both(with_gradients(shared), data(0, 4, 4).requires_grad_(), device=device)


def test_float64_stays_on_a_device_that_has_it(device):
    if device.type in ("bare", "mps"):
        pytest.skip("the device has no float64")

    def program(x):
        return x.sin().sum() + penalty(x.prod(1) + torch.ldexp(x, x), x).sum() + x.exp().sum()

    x = data(0, 4, 4, dtype=torch.float64).requires_grad_()
    assert_same_on_both(with_gradients(program), x, device=device)


def test_tangents_of_zero_have_no_memory_to_copy(strided):
    assert_same_on_both(lambda x: torch.func.jvp(torch.sgn, (x,), (x,)), data(0, 4), device=strided)


def test_writes_reach_every_view(device):
    def program(x):
        row, out = x[1], x.new_empty(0)
        assert row.mul_(3) is row
        x[:, 1:].div_(7)
        x.T[0] = 0.1
        x[x > 1] = 2.5
        assert torch.mm(x, x.T, out=out) is out
        return x, row, out

    assert_same_on_both(program, data(0, 3, 4), device=device)


def test_running_statistics_are_written_back(device):
    def program(x):
        norm = torch.nn.BatchNorm1d(4)
        (norm(x) * norm(x * x)).sum().backward()  # the second call must not spoil the first's graph
        return norm.running_mean, norm.running_var, norm.weight.grad, norm.eval()(x)

    assert_same_on_both(program, data(0, 5, 4), device=device)


def test_layouts_and_overlaps_are_the_cpus(strided):
    def program(x):
        images, out = x.view(2, 3, 2, 2).to(memory_format=torch.channels_last), x.new_empty(0)
        torch.exp(x.view(4, 6).T, out=out)
        results = [images.relu(), x.view(4, 6).T[::2] + 1, x[:3].expand(5, 3).cos(), out]
        results += [
            F.conv2d(images, images),
            torch.rand_like(images),
            x.as_strided_scatter(x[:2], [2], [3]),
        ]
        x[::2].add_(x[:12])  # inputs are read before outputs are written
        x[2::2].copy_(x[:-2:2])
        x[:1].expand(4).fill_(0.3)
        x.unfold(0, 4, 2).mul_(x[:4].clone())
        z = torch.complex(x, x.flip(0))
        z.conj()[::2].mul_(1j)
        z.conj().imag.add_(x)
        strides = torch.tensor([step for y in results for step in y.stride()])
        return results, strides, x, z, z.conj().clone()

    assert_same_on_both(program, data(0, 24), device=strided)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: x + x.T,
        lambda x: x.view(-1)[1:].add_(x.view(-1)[:-1]),
        lambda x: x[:1].expand(2, 3).cumsum_(0),
        lambda x: x[x.long() * 9],
        lambda x: x.long() // 0,
        lambda x: F.layer_norm(x, (7,)),
    ],
)
def test_bad_input_gets_the_cpus_error(strided, call):
    errors = []
    for device in ("cpu", strided):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            call(torch.ones(2, 3, device=device))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_only_scalars_and_indices_may_come_from_the_cpu(device):
    here, there = torch.ones(2), torch.ones(2, device=device)
    for y in (there * here[0], here[0] / there, there[here.long()], there.clone().fill_(here[0])):
        assert y.device == device and y.tolist() == [1, 1]
    for call in (torch.add, torch.eq, torch.dot, lambda x, y: torch.cat([x, y])):
        with pytest.raises(RuntimeError, match="same device"):
            call(there, here)
    assert [y.device for y in torch._foreach_exp([here, there])] == [here.device, device]


def test_draws_are_the_cpus(device):
    def program(x):
        seeded = torch.Generator().manual_seed(3)
        draws = torch.randn(20), torch.randperm(9), torch.rand(3, generator=seeded)
        attention = F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.5)
        second = torch.autograd.grad(attention.sum(), x, create_graph=True)[0].sum()
        return draws, F.dropout(x), x.abs().multinomial(2), torch.autograd.grad(second, x)

    assert_same_on_both(program, data(0, 3, 4).requires_grad_(), device=device)


def test_autocast_follows_the_one_table(device):
    if not torch.amp.is_autocast_available(device.type):
        pytest.skip("the device has no autocast")

    def program(x):
        with torch.autocast(x.device.type, BF16):
            y = x @ x
            return (
                y,
                y.tanh(),
                y.exp(),
                y.sum(),
                torch.linalg.pinv(x),
                F.bilinear(x, x, x.expand(2, 3, 3)),
            )

    assert_same_on_both(program, data(0, 3, 3), device=device)


def test_inference_mode(strided):
    def program(x):
        with torch.inference_mode():
            y = x.clone()
            return F.max_pool2d(F.linear(y, y)[None], 2), y.std(), y > 0

    assert_same_on_both(program, data(0, 4, 4), device=strided)


def test_the_primitives_go_through_the_cpu_too(strided):
    x = data(0, 3, 4)
    out = torch.empty(3, 3, device=strided)
    assert sums.matmul(x.to(strided), x.to(strided).T, out=out) is out
    assert_same_bits(out.cpu(), sums.matmul(x, x.T))
    assert_same_bits(Formula(lambda a: a / 3)(x.to(strided)).cpu(), x / 3)


def test_a_refusal_names_the_device(device):
    x = torch.ones(4, device=device)
    with pytest.raises(samebits.UnsupportedOpError, match=f"_fused_dropout .* on {device.type}"):
        torch._fused_dropout(x, 0.5)


def test_the_cost_is_told_once_and_listed(device, monkeypatch):
    monkeypatch.setattr(carrier, "_seen", set())
    monkeypatch.setattr(carried, "_announced", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (torch.ones(2).to(device).exp() > 0).sum()
    assert ["through the CPU" in str(w.message) for w in caught] == [True]
    assert (
        device.type in json.loads(CliRunner().invoke(app, ["info", "--json"]).stdout)["through_cpu"]
    )
    lines = CliRunner().invoke(app, ["info"]).stdout.splitlines()
    assert any(device.type in line and "through the CPU" in line for line in lines)


def test_only_what_is_read_and_written_travels(bare, device):
    x = torch.zeros(100, 100, device=device)
    for call, elements in [
        (lambda: x[:, 3].exp_(), 200),
        (lambda: x[0].expand(100, 100).sum(), 101),
        (lambda: torch.ones_like(x[0]), 100),
        (lambda: x.T.clone().view(-1, 100)[1:], 0),
    ]:
        bare.traffic.clear()
        call()
        assert sum(bare.traffic) == 4 * elements


def test_stock_reaches_the_devices_own_kernels(bare, device):
    x = torch.ones(1, 2, 2, device=device)
    for call in (x.tanh, lambda: x.gt(0), lambda: F.max_pool2d(x, 2)):
        call()
        with samebits.stock(), pytest.raises(AssertionError, match="own route"):
            call()
    with pytest.raises(TypeError, match=r"has no torch\.float64"):
        x.double()


def test_a_device_that_was_there_before_is_taken_over(device):
    samebits.disable()
    x = torch.tensor([TINY]).to(device)
    samebits.enable()
    assert x.gt(0).item() and x.tanh().item() == TINY
