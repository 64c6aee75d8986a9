"""Small, ordinary workloads by family of ops, which show speed cliffs that whole models hide."""

import functools

import torch
import torch.nn.functional as F
from torch import fft, linalg, nn, optim, rand, randint, randn, special

DOUBLE, BRAIN, COMPLEX = torch.float64, torch.bfloat16, torch.complex64
attention = F.scaled_dot_product_attention


def value(function, *inputs, **options):
    return functools.partial(function, *inputs, **options)


def inference(module, *inputs):
    return functools.partial(module.eval().requires_grad_(False), *inputs)


def gradients(function, *inputs, **options):
    """The first result, and its gradients by the float inputs and any parameters."""

    def result():
        found = function(*inputs, **options)
        return found[0] if isinstance(found, tuple) else found

    leaves = [x.requires_grad_() for x in inputs if torch.is_tensor(x) and x.is_floating_point()]
    leaves += function.parameters() if isinstance(function, nn.Module) else ()
    upstream = torch.randn_like(result())
    return lambda: torch.autograd.grad(result(), leaves, upstream)


def step(optimizer, side, count, **options):
    parameters = [nn.Parameter(randn(side, side)) for _ in range(count)]
    for parameter in parameters:
        parameter.grad = randn(side, side)
    return optimizer(parameters, lr=1e-5, **options).step


def definite(*shape):
    a = randn(shape)
    return a @ a.mT + torch.eye(shape[-1])


def products():
    yield "linear and gradients", gradients(nn.Linear(384, 640), randn(192, 384))
    yield "batch of small matrices", value(torch.bmm, randn(200, 24, 24), randn(200, 24, 24))
    yield "narrow result", value(torch.mm, randn(12, 9000), randn(9000, 20))
    yield "float64", value(torch.mm, randn(200, 300).double(), randn(300, 200).double())
    yield "einsum", value(torch.einsum, "bhid,bhjd->bhij", *randn(2, 4, 6, 100, 48))


def attending():
    yield "causal", value(attention, *randn(3, 3, 6, 192, 48), is_causal=True)
    yield "gradients", gradients(attention, *(randn(4, 4, 160, 32) for _ in range(3)))
    yield "one query", value(attention, randn(2, 8, 1, 64), *randn(2, 2, 8, 700, 64))
    yield "layer", inference(nn.MultiheadAttention(96, 4), *[randn(80, 6, 96)] * 3)


def convolution():
    yield "3x3 and gradients", gradients(nn.Conv2d(24, 48, 3, 1, 1), randn(6, 24, 24, 24))
    yield "depthwise 5x5", inference(nn.Conv2d(64, 64, 5, 1, 2, groups=64), randn(4, 64, 32, 32))
    yield "3-D", inference(nn.Conv3d(8, 16, 3), randn(2, 8, 16, 16, 16))
    yield "max pooling and gradients", gradients(F.max_pool2d, randn(8, 24, 48, 48), 2)
    yield "bicubic", value(F.interpolate, randn(2, 8, 48, 48), (80, 80), mode="bicubic")


def normalisation():
    yield "layer norm and gradients", gradients(nn.LayerNorm(512), randn(900, 512))
    yield "batch norm and gradients", gradients(nn.BatchNorm1d(200), randn(2000, 200))
    yield "instance norm", value(F.instance_norm, randn(6, 32, 40, 40))
    yield "log_softmax over channels", value(torch.log_softmax, randn(4, 12, 80, 80), 1)


def recurrent():
    yield "small GRU", inference(nn.GRU(6, 24), randn(80, 2, 6))
    yield "LSTM and gradients", gradients(nn.LSTM(24, 96), randn(25, 12, 24))
    yield "bidirectional RNN", inference(nn.RNN(64, 128, bidirectional=True), randn(40, 16, 64))


def elementwise():
    yield "silu and gradient", gradients(F.silu, randn(400_000))
    yield "cast to float16", value(torch.Tensor.half, randn(400_000))
    yield "bfloat16 tanh", value(torch.tanh, randn(400_000, dtype=BRAIN))
    yield "float64 log", value(torch.log, rand(150_000, dtype=DOUBLE))
    yield "complex division", value(torch.div, *randn(2, 100_000, dtype=COMPLEX))
    yield "bessel_y1", value(special.bessel_y1, 30 * rand(5000))


def reductions():
    yield "mean of columns", value(torch.mean, randn(1500, 600), 0)
    yield "variance and gradient", gradients(torch.var, randn(1000, 400), 1)
    yield "norm of rows", value(linalg.vector_norm, randn(6000, 96), dim=1)
    yield "running sum", value(torch.cumsum, randn(700, 600), 0)
    yield "product of columns", value(torch.prod, 0.95 + rand(100, 3000) / 10, 0)


def indexing():
    rows, source = randint(30_000, (2000,)), randn(2000, 48)
    yield "embedding and gradient", gradients(nn.Embedding(6000, 96), randint(6000, (24, 100)))
    yield "few rows added", value(randn(30_000, 48).index_add_, 0, rows, source)
    yield "gather and gradient", gradients(torch.gather, randn(700, 300), 1, randint(300, (700, 9)))
    yield "weighted counts", value(torch.bincount, randint(500, (150_000,)), rand(150_000))


def sorting():
    yield "argsort", value(torch.argsort, randn(100_000))
    yield "top 10", value(torch.topk, randn(16, 20_000), 10)
    yield "median of rows", value(torch.median, randn(400, 300), 1)


def losses():
    yield "cross entropy", gradients(F.cross_entropy, randn(300, 5000), randint(5000, (300,)))
    yield "smooth L1", gradients(F.smooth_l1_loss, randn(200_000), randn(200_000))
    yield "triplet margin", gradients(F.triplet_margin_loss, *(randn(600, 128) for _ in range(3)))


def draws():
    yield "rand", value(rand, 300_000)
    yield "randn", value(randn, 300_000)
    yield "randint", value(randint, 1000, (200_000,))
    yield "dropout", value(F.dropout, randn(300_000), 0.2)
    yield "gamma", torch.distributions.Gamma(1 + rand(20_000), 1.0).sample


def linear_algebra():
    yield "solve of many", value(linalg.solve, randn(400, 6, 6), randn(400, 6, 2))
    yield "cholesky", value(linalg.cholesky, definite(200, 200))
    yield "least squares", value(linalg.lstsq, randn(300, 40), randn(300, 3))
    yield "singular values", value(linalg.svdvals, randn(90, 50))
    yield "eigh of many", value(linalg.eigh, definite(100, 8, 8))


def fourier():
    yield "rows of 2048", value(fft.fft, randn(24, 2048, dtype=COMPLEX))
    yield "rows of 1000", value(fft.rfft, randn(50, 1000))
    yield "planes and gradient", gradients(lambda x: fft.rfft2(x).real, randn(12, 96, 96))


def optimisers():
    yield "Adam", step(optim.Adam, 200, 10)
    yield "Nesterov", step(optim.SGD, 200, 10, momentum=0.9, nesterov=True)
    yield "Adagrad, small tensors", step(optim.Adagrad, 16, 30)


def tiny():
    x, matrix = randn(6), randn(6, 6)
    yield "arithmetic", lambda: (2 * x + 1) * x - x / 3
    yield "softmax and argmax", lambda: x.softmax(0).argmax()
    yield "matrix times vector", value(torch.mv, matrix, x)
    yield "a draw", value(rand, 6)
    yield "clamp and gradient", gradients(torch.clamp, randn(6), -1, 1)


FAMILIES = {
    "products": products,
    "attention": attending,
    "convolution and pooling": convolution,
    "normalisation": normalisation,
    "recurrent layers": recurrent,
    "elementwise": elementwise,
    "reductions": reductions,
    "indexing": indexing,
    "sorting": sorting,
    "losses": losses,
    "draws": draws,
    "linear algebra": linear_algebra,
    "FFT": fourier,
    "optimisers": optimisers,
    "tiny tensors": tiny,
}
"""Each gives its workloads: a name, and the call to time."""
