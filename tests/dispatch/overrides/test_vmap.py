"""Under torch.func, each sample has the value and the gradients that it has alone."""

import pytest
import torch
import torch.nn.functional as F
from torch import func, nn

import samebits
from support.oracles.oracle import assert_same_bits, data

pytestmark = pytest.mark.usefixtures("on")

LABELS = torch.tensor([2, 0, 5, 1])
WEIGHT = torch.tensor([0.3, 0.7, 1.1, 1.3, 0.9, 1.7])


class Attention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, need_weights=False)[0]


class Embedding(nn.Embedding):
    def forward(self, x):
        return super().forward((x > 0).long())


class NativeGroupNorm(nn.GroupNorm):
    def forward(self, x):
        return torch.native_group_norm(x, self.weight, self.bias, 3, 4, 6, 2, 1e-5)[0]


class Loss(nn.Linear):
    def __init__(self, loss):
        super().__init__(6, 6)
        self.loss = loss

    def forward(self, x):
        return self.loss(super().forward(x[0]), x[1].sigmoid())


def logistic(y, target):
    return F.binary_cross_entropy_with_logits(y, target, WEIGHT.to(y), pos_weight=WEIGHT.to(y))


LAYERS = {
    "linear": lambda: nn.Linear(6, 5),
    "convolution": lambda: nn.Conv1d(4, 6, 3, padding=1, groups=2),
    "transposed": lambda: nn.ConvTranspose1d(4, 3, 3, stride=2),
    "layer_norm": lambda: nn.LayerNorm(6),
    "plain_layer_norm": lambda: nn.LayerNorm(6, elementwise_affine=False),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "native_group_norm": lambda: NativeGroupNorm(2, 4),
    "batch_norm": lambda: nn.BatchNorm1d(4, track_running_stats=False),
    "evaluated_batch_norm": lambda: nn.BatchNorm1d(4).eval(),
    "instance_norm": lambda: nn.InstanceNorm1d(4, affine=True),
    "embedding": lambda: Embedding(2, 5),
    "attention": lambda: Attention(6, 2),
    "mse": lambda: Loss(F.mse_loss),
    "huber": lambda: Loss(F.huber_loss),
    "smooth_l1": lambda: Loss(F.smooth_l1_loss),
    "binary": lambda: Loss(lambda y, target: F.binary_cross_entropy(y.sigmoid(), target)),
    "logistic": lambda: Loss(logistic),
    "cross_entropy": lambda: Loss(lambda y, _: F.cross_entropy(y, LABELS, WEIGHT.to(y))),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("ensemble", [False, True])
def test_per_sample_gradients(name, dtype, ensemble):
    layer, batch = LAYERS[name]().to(dtype), data(0, 2, 3, 4, 6).to(dtype)
    stacked = {key: data(1, 2, *p.shape).to(dtype) for key, p in layer.named_parameters()}

    def loss(parameters, x):
        y = func.functional_call(layer, parameters, x)
        return y.float().sin().sum() + x.sum(), y

    def member(i):
        return {key: p[i if ensemble else 0].clone() for key, p in stacked.items()}

    both = func.vmap(func.grad(loss, (0, 1), has_aux=True), (0 if ensemble else None, 0))
    (of_parameters, of_x), values = both(stacked if ensemble else member(0), batch)
    for i, x in enumerate(batch):
        parameters = member(i)
        leaves = [t.requires_grad_() for t in (*parameters.values(), x.clone())]
        total, y = loss(parameters, leaves[-1])
        want = [*torch.autograd.grad(total, leaves), y.detach()]
        for got, alone in zip([*of_parameters.values(), of_x, values], want, strict=True):
            assert_same_bits(got[i], alone)


def test_shared_running_statistics():
    x, weights = data(0, 5, 4), data(1, 3, 4)

    def train(x, weight, statistics):
        return F.batch_norm(x, *statistics, weight, training=True)

    shared, alone = ([torch.zeros(4), torch.ones(4)] for _ in range(2))
    with pytest.raises(RuntimeError, match="were not batched"):
        func.vmap(train, (0, None, None))(x[None], None, shared)
    got = func.vmap(train, (None, 0, None))(x, weights, shared)
    assert_same_bits(got[2], train(x, weights[2], alone))
    assert_same_bits(torch.stack(shared), torch.stack(alone))

    own = [torch.zeros(3, 4), torch.ones(3, 4)]
    func.vmap(train, (None, 0, 0))(x, weights, own)
    assert_same_bits(torch.stack(own)[:, 1], torch.stack(alone))


def test_the_logistic_loss_keeps_the_derivatives_that_only_transforms_have():
    inputs = tuple(data(i, 4, 6).double().sigmoid() for i in range(4))

    def loss(x, target, weight, positive):
        return F.binary_cross_entropy_with_logits(x, target, weight, pos_weight=positive)

    def derivatives():
        return func.grad(loss, (0, 1, 2, 3))(*inputs), func.jvp(loss, inputs, inputs)

    with samebits.stock():
        want = derivatives()
    torch.testing.assert_close(derivatives(), want)


@pytest.mark.parametrize("space", [torch.linspace, torch.logspace])
def test_ranges(space):
    starts = data(0, 3)
    want = torch.stack([space(start, 2, 50) for start in starts])
    assert_same_bits(func.vmap(lambda start: space(start, 2, 50))(starts), want)


def test_native_group_norm_keeps_the_derivatives_of_its_statistics():
    x = data(0, 3, 4, 6).double().requires_grad_()

    def gradient():
        results = torch.native_group_norm(x, None, None, 3, 4, 6, 2, 1e-5)
        return torch.autograd.grad(sum(r.sin().sum() for r in results), x)

    with samebits.stock():
        want = gradient()
    torch.testing.assert_close(gradient(), want)
