"""Calls of public ops on the tensors of a `layouts.Source`, for the tests that vary all else."""

import torch
import torch.nn.functional as F

from support.inputs.layouts import listed
from support.oracles.oracle import F32, F64

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def named(t, namespace, names):
    return getattr(namespace, t.pick(*names.split()))


UNARY = """abs neg sqrt rsqrt reciprocal exp expm1 log log1p sin tan tanh erf sigmoid floor round
    frac sign relu square nan_to_num logit sinc lgamma i0 clone half double long bool signbit"""
BINARY = """add sub mul div pow atan2 hypot maximum fmin fmod remainder floor_divide copysign xlogy
    logaddexp nextafter lt eq"""


@case
def unary(t):
    return named(t, torch.Tensor, UNARY)(t(*t.shape(room=300)))


@case
def binary(t):
    shape = t.shape(room=600)
    other = t(*t.part_of(shape), dtype=t.maybe(F32))
    return named(t, torch, BINARY)(t(*shape), other)


@case
def with_scalars(t):
    x = t(*(shape := t.shape()))
    y = t(*t.part_of(shape))
    sums = x * 0.1 + 1 / y - 0.7, torch.add(x, y, alpha=0.3), torch.addcmul(x, y, y, value=0.1)
    return sums, x.lerp(y, 0.3), x.clamp(-0.1, 0.7), x.masked_fill(y > 0.1, 0.1), x**3


@case
def activation(t):
    names = "gelu silu mish softplus elu selu leaky_relu hardswish hardtanh logsigmoid softsign"
    return named(t, F, names)(t(*t.shape(room=600)))


@case
def reduction(t):
    names = "sum mean nansum var std amax amin prod logsumexp argmax max median cumsum cumprod sort"
    x = t(*(shape := t.shape()))
    return named(t, torch, names + " cummax logcumsumexp var_mean")(x, t.dim(shape))


@case
def norms(t):
    x = t(*(shape := t.shape(1)))
    return torch.linalg.vector_norm(x, t.pick(1, 2, 3), t.dims(shape) or None), x.sum()


@case
def softmax(t):
    x = t(*(shape := t.shape()))
    return named(t, torch, "softmax log_softmax")(x, t.dim(shape))


@case
def products(t):
    batch, m, n, k = t.shape(0, 2, room=4), t.size(), t.size(), t.size(130)
    a, b = t(*batch, m, k), t(*t.part_of(batch), k, n)
    affine = F.linear(a, t(n, k), t.maybe(t(n)))
    return a @ b, affine, torch.addmm(t(n), t(m, k), t(k, n), alpha=0.1), t(m, k) @ t(k)


@case
def convolution(t):
    dims, groups = t.pick(1, 2, 2, 3), t.pick(1, 1, 2)
    inner, outer, kernel = t.size(4, 1), t.size(9, 1), [t.pick(1, 2, 3) for _ in range(dims)]
    x = t(t.size(3), inner * groups, *(t.size(17 // dims, 5) for _ in range(dims)))
    options = {"stride": t.pick(1, 2), "padding": t.pick(0, 1), "dilation": t.pick(1, 2)}
    if t.chance(0.3):
        weight, name = t(inner * groups, outer, *kernel), f"conv_transpose{dims}d"
    else:
        weight, name = t(outer * groups, inner, *kernel), f"conv{dims}d"
    return getattr(F, name)(x, weight, t.maybe(t(outer * groups)), groups=groups, **options)


def image(t):
    return t(t.size(3), t.size(5, 1), t.size(9, 3), t.size(17, 3))


@case
def pooling(t):
    x, size = image(t), (t.size(5, 1), t.size(5, 1))
    windows = named(t, F, "avg_pool2d max_pool2d")(x, t.pick(2, 3), t.pick(1, 2), t.pick(0, 1))
    return windows, named(t, F, "adaptive_avg_pool2d adaptive_max_pool2d")(x, size)


@case
def resampling(t):
    x, size = image(t), (t.size(9, 1), t.size(9, 1))
    resized = F.interpolate(x, size, mode=t.pick("nearest", "bilinear", "bicubic"))
    grid, padding = t(len(x), *size, 2), t.pick("zeros", "border", "reflection")
    padded = F.pad(x, (1, 2, 2, 0), t.pick("reflect", "replicate", "circular"))
    return resized, F.grid_sample(x, grid, padding_mode=padding, align_corners=True), padded


@case
def normalisation(t):
    x = image(t)
    channels, width = x.shape[1], x.shape[-1]
    mean, variance = t(channels, distinct=True), t(channels, distinct=True)
    batch = F.batch_norm(x, mean, variance, t(channels), t(channels), training=t.chance(0.7))
    layer = F.layer_norm(x, [width], t.maybe(t(width)), t.maybe(t(width)))
    return batch, mean, variance, layer, F.group_norm(x, 1), F.rms_norm(x, [width], t(width))


@case
def attention(t):
    batch, queries, keys, depth = t.shape(1, 2, room=3), t.size(), t.size(), t.size(17, 1)
    q, k, v = t(*batch, queries, depth), t(*batch, keys, depth), t(*batch, keys, t.size(9, 1))
    mask = t.pick(None, None, t.mask(queries, keys), t(queries, keys))
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None and t.chance(0.5))


@case
def losses(t):
    count, classes, reduction = t.size(), t.size(least=1), t.pick("mean", "sum", "none")
    x, options = t(count, classes), {"reduction": reduction, "label_smoothing": t.pick(0.0, 0.1)}
    names = "mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits"
    plain = named(t, F, names)(x, t(count, classes), reduction=reduction)
    return plain, F.cross_entropy(x, t.index(classes, count), **options)


@case
def scatter(t):
    places, count, width = t.size(least=1), t.size(), t.size()
    base, source, index = t(places, width), t(count, width), t.index(places, count)
    each = t.index(places, count, width)
    reduced = base.scatter_reduce(0, each, source, t.pick("mean", "amax", "sum"))
    added = base.index_add(0, index, source, alpha=0.3), base.scatter_add(0, each, source)
    return reduced, added, base.index_put((index,), source, t.chance(0.5)), base.gather(0, each)


@case
def embedding(t):
    rows, bags, length = t.size(least=1), t.size(5, 1), t.size(9, 1)
    table, index = t(rows, t.size(least=1)), t.index(rows, bags, length)
    return F.embedding(index, table), F.embedding_bag(index, table, mode=t.pick("sum", "mean"))


@case
def selection(t):
    x = t(*(shape := t.shape(1, 3, room=600)))
    return x.topk(min(shape[-1], 3)), x.argsort(descending=True), x.detach().unique()


@case
def draws(t):
    generator = torch.Generator().manual_seed(t.random.getrandbits(32))
    out = t(*t.shape(), distinct=True)
    coins = out.bernoulli_(generator=generator).clone()
    # These follow the order of memory, as in stock. `normal_` also chooses its method by layout.
    named(t, out, "uniform_ exponential_ cauchy_ log_normal_ random_")(generator=generator)
    in_memory_order = out.permute(sorted(range(out.ndim), key=out.stride, reverse=True)).flatten()
    return coins, in_memory_order, torch.randperm(t.size(), generator=generator)


@case
def ranges(t):
    count, options = t.size(130), {"dtype": t.dtype}
    out = t(count, distinct=True)
    steps = torch.arange(0.1, 9, 0.7, **options), torch.full([2], 0.1, **options)
    out[::3] = 0.1
    return steps, out.clone(), torch.linspace(0.1, 7, count, out=out), torch.hann_window(count)


@case
def linear_algebra(t):
    n, dtype = t.size(5), t.pick(F32, F64)
    a, b = t(n, n, dtype=dtype), t(n, 2, dtype=dtype)
    solved = torch.linalg.solve_ex(a, b).result
    return solved, torch.linalg.qr(a), torch.cdist(a, a), torch.linalg.det(a)


@case
def fourier(t):
    x = t(t.size(3, 1), t.size(33, 2), dtype=t.pick(F32, F64))
    spectrum = torch.fft.rfft(x)
    return torch.view_as_real(spectrum * spectrum), torch.fft.irfft(spectrum), spectrum.abs()


@case
def recurrent(t):
    batch, width = t.size(3, 1), t.size(9, 1)
    state = t(batch, width), t(batch, width)
    return torch.lstm_cell(t(batch, 3), state, t(4 * width, 3), t(4 * width, width))


def with_gradients(function, t):
    """The results of a case, and then the gradients of its inputs."""
    t.is_tracked = True
    results = listed(function(t))
    t.is_tracked = False
    ends = [x for x in results if x.requires_grad]
    cotangents = [t(*x.shape, dtype=x.dtype) for x in ends]
    return results, ends and torch.autograd.grad(ends, t.leaves, cotangents, allow_unused=True)
