"""However PyTorch is asked to run a model, its results and gradients are those of eager mode."""

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from samebits import fingerprint
from support.oracles.oracle import data

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore")]


class Subclass(torch.Tensor):
    pass


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = nn.Linear(16, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 8), nn.SiLU()
    return nn.Sequential(*layers, nn.Softmax(-1))


def bits(model, call, **options):
    y = call(data(0, 3, 5, 16))
    gradients = torch.autograd.grad(y, list(model.parameters()), data(1, 3, 5, 8), **options)
    return fingerprint([y, gradients])


@pytest.mark.parametrize(
    "wrap",
    [
        torch.jit.script,
        lambda m: torch.jit.trace(m, data(2, 3, 5, 16)),
        torch.fx.symbolic_trace,
        lambda m: lambda x: m(x.as_subclass(Subclass)),
        lambda m: lambda x: checkpoint(m, x, use_reentrant=False),
    ],
)
def test_wrapped_models(model, wrap):
    call = wrap(model)
    assert {bits(model, call) for _ in range(4)} == {bits(model, model)}


@pytest.mark.parametrize(
    "context",
    [
        lambda: torch.device("meta"),
        Watching,
        torch.autograd.detect_anomaly,
        torch.autograd.graph.save_on_cpu,
    ],
)
def test_modes(model, context):
    x, want = data(0, 3, 5, 16), bits(model, model)
    upstream = data(1, 3, 5, 8)
    with context():
        y = model(x)
        y.backward(upstream)
    assert fingerprint([y, [p.grad for p in model.parameters()]]) == want


def test_a_graph_of_the_gradient(model):
    assert bits(model, model, create_graph=True) == bits(model, model)


def test_function_transforms(model):
    x, upstream = data(0, 3, 5, 16), data(1, 3, 5, 8)
    parameters = dict(model.named_parameters())
    _, pull_back = torch.func.vjp(lambda p: torch.func.functional_call(model, p, x), parameters)
    got = [torch.func.vmap(model)(x), list(pull_back(upstream)[0].values())]
    assert fingerprint(got) == bits(model, model)


def test_einsum_ignores_opt_einsum(monkeypatch):
    a, b, c = data(0, 9, 2), data(1, 2, 9), data(2, 9, 1)
    monkeypatch.setattr(torch.backends.opt_einsum.m, "_opt_einsum", object())
    assert not torch.backends.opt_einsum.is_available()
    assert fingerprint(torch.einsum("ij,jk,kl->il", a, b, c)) == fingerprint((a @ b) @ c)


@pytest.mark.skipif(not hasattr(nn, "LinearCrossEntropyOptions"), reason="a newer PyTorch has it")
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_ignores_its_chunks(reduction):
    x, weight, target = data(0, 7, 4), data(1, 5, 4).requires_grad_(), torch.arange(7) % 5

    def bits_with(options):
        function = nn.functional.linear_cross_entropy
        loss = function(x, weight, target, reduction=reduction, options=options)
        return fingerprint([loss, torch.autograd.grad(loss.sum(), weight)])

    assert bits_with(nn.LinearCrossEntropyOptions(batch_chunk_size=2)) == bits_with(None)


def test_attention_with_dropout_runs_on_fake_tensors_and_draws_nothing():
    before = torch.get_rng_state()
    with FakeTensorMode():
        x = torch.empty(1, 2, 4, 8, requires_grad=True)
        y = nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        assert torch.autograd.grad(slope.sum(), x)[0].shape == y.shape == x.shape
    assert torch.get_rng_state().equal(before)
