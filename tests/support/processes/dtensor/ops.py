"""Ops to be swept over placements. Sizes of 1, 2 and 5 leave some ranks less, or nothing."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from support.processes.dtensor.compare import F64, data, numbers

X, Y, CUBE, IMAGE = data(1, 5, 12), data(2, 5, 12), data(3, 2, 12, 4), data(4, 2, 4, 6, 5)
W, B, ROW = data(5, 7, 12), data(6, 7), data(7, 12)
TIES = (numbers(8, 3, 5, 12) - 2).float() * (numbers(9, 2, 5, 12) * 2 - 1).float().clamp(max=1)
ZEROS = TIES.where(TIES <= 0, -1.0)  # the largest is +0 or -0
SPECIAL = X.clone()
SPECIAL[0, 1], SPECIAL[1, 2], SPECIAL[1, 11], SPECIAL[2, 9] = (
    math.inf,
    math.inf,
    -math.inf,
    math.nan,
)
CLASSES, INDEX = torch.tensor([3, -100, 11, 0, 7]), numbers(10, 5, 3, 12)
Q, K, V = data(11, 2, 12, 5, 4), data(12, 2, 6, 5, 4), data(13, 2, 6, 5, 4)
norm, attend = torch.linalg.vector_norm, F.scaled_dot_product_attention


def _through_views(x):
    first, last = x[0], x[-1]
    first.zero_()
    last.mul_(3)
    x.add_(1)
    x.view(-1)[3:20:2].neg_()
    x.diagonal().fill_(4)
    return first * 1, last * 1


def _in_place_on_a_view(x):
    y = x * 2
    y[1:3].mul_(y[3:5].clone())
    return y


def _inferring(x, w, b):
    with torch.inference_mode():
        y = F.dropout(F.layer_norm(F.linear(x, w, b), (7,)), 0.5)
        return y.softmax(-1).reshape(-1), F.rms_norm(x, (12,)), x.sum().item()


def _twice(x, w):
    (grad,) = torch.autograd.grad(F.linear(x, w).tanh().sum(), x, create_graph=True)
    return grad.square().mean()


def _autocast(x, w, b):
    with torch.autocast("cpu", torch.bfloat16):
        return F.linear(x, w, b)


def _multi_head(x, inner, outer):
    return F.multi_head_attention_forward(
        x, x, x, 4, 2, inner, None, None, None, False, 0.0, outer, None
    )


def _drawing_like_results(x, y):
    """A draw follows the order of memory, which each of these ops chooses in its own way."""
    results = []
    for z in x.permute(3, 2, 1, 0), y.permute(0, 3, 1, 2), x[:1].expand(3, -1, -1, -1):
        index = (z[0, 0, 0] > 0).long()
        results += z.flip(1), z.sort(1)[0], F.glu(z, 2), z.masked_fill(z > 0, 1), z.roll(1, 1)
        results += z.index_fill(3, index, 1), z.slice_scatter(z[:, :2], 1, 0, 2), F.pad(z, (1, 1))
        results += torch.cat([z, z], 1), torch.stack([z, z]), F.avg_pool2d(z, 2), z.cumsum(1)
    return [torch.rand_like(z) for z in results]


def _batch_norm(x, w):
    mean, variance = torch.zeros_like(w), torch.ones_like(w)
    return F.batch_norm(x, mean, variance, w, w, True), mean, variance


PRODUCTS = {
    "linear": (F.linear, X, W, B),
    "linear of a batch": (F.linear, CUBE.mT.contiguous(), W, B),
    "wide product": (torch.mm, data(1, 10, 13), data(2, 13, 11)),
    "product of one term": (torch.mm, data(1, 10, 1), data(2, 1, 11)),
    "product of none": (torch.mm, data(1, 3, 0), data(2, 0, 4)),
    "product of ties": (torch.mm, TIES.repeat(2, 1), TIES.repeat(2, 1).T),
    "special product": (torch.mm, SPECIAL.repeat(2, 1), TIES.repeat(2, 1).T),
    "scaled": (lambda c, a, b: torch.addmm(c, a, b.T, beta=0.3, alpha=-1.7), B, X, W),
    "addmm_": (lambda c, a, b: c.addmm_(a, b.T, beta=0), data(1, 5, 7), X, W),
    "batches": (lambda a, b: a.mT @ b, CUBE, data(1, 2, 12, 9)),
    "vectors": (lambda a, v: (a @ v, v @ v, v @ a.T, torch.addmv(a[:, 0], a, v)), X, ROW),
    "einsum": (lambda a, b: torch.einsum("bkd,nk->bnd", a, b), CUBE, W),
    "second derivative": (_twice, X, W),
    "autocast": (_autocast, X, W, B),
    "inference_": (_inferring, X, W, B),
    "convolution": (
        lambda *x: F.conv2d(*x, padding=1, stride=2),
        IMAGE,
        data(1, 5, 4, 3, 3),
        data(2, 5),
    ),
    "transposed": (lambda *x: F.conv_transpose2d(*x, 2, 1), IMAGE, data(1, 4, 5, 3, 2), data(2, 5)),
    "grouped": (lambda *x: F.conv2d(*x, groups=2), IMAGE, data(1, 6, 2, 3, 3)),
}

REDUCTIONS = {
    "sums": (lambda x: (x.sum(), x.sum(1), x.mean((0, 2), True), x.sum(1, dtype=F64)), CUBE),
    "special sums": (lambda x: (x.sum(1), x.nansum(1), x.mean(0), norm(x, dim=1)), SPECIAL),
    "norms": (lambda x: [norm(x, p, d) for p in (1, 2, 3, math.inf) for d in (None, 1)], X),
    "other norms_": (
        lambda x: (norm(x, 0), norm(x, -math.inf, 0), norm(x, dtype=F64), x.norm()),
        X,
    ),
    "spreads": (lambda x: (x.var(1), x.std(), torch.var_mean(x, 0), x.logsumexp(1), x.prod(0)), X),
    "scans": (lambda x: (x.cumsum(1), x.cumprod(0), x.logcumsumexp(1)), X),
    "ties": (
        lambda x: (x.argmax(1), x.argmin(), x.max(0), x.topk(3), x.sort(0), x.median(1)),
        TIES,
    ),
    "zeros": (lambda x: (x.amax(), x.amax(1), (-x).amin(0), x.max(), x.aminmax(dim=1)), ZEROS),
    "special extremes_": (lambda x: (x.amax(1), x.amin(0), x.argmax(1)), SPECIAL),
    "truths_": (
        lambda x: (bool((x > 2).any()), (x > -1).all(1), (x > 0).sum(), x[4, 11].item()),
        X,
    ),
    "equal_": (lambda x, y: (torch.equal(x, y), torch.equal(x, x + 0), torch.allclose(x, y)), X, Y),
    "foreach_": (
        lambda x, y: (torch._foreach_norm([x, y]), torch._foreach_add_([x], [y], alpha=0.3)),
        X,
        Y,
    ),
    "complex_": (
        lambda x, y: (torch.complex(x.float(), y.float()).sum(1), torch.fft.rfft(x.float())),
        X,
        Y,
    ),
}

LAYERS = {
    "pointwise": (
        lambda x, y, r: (F.gelu(x) * r + y / 3).where(x > 0, y[:1]),
        X,
        Y.T.contiguous().T,
        ROW,
    ),
    "pointwise_": (lambda x, y: (x.lerp_(y, 0.3), torch.add(x, 2, out=y), x.double()), X, Y),
    "softmax": (lambda x: (x.softmax(1), x.log_softmax(0), F.normalize(x)), X),
    "layer norm": (lambda x, w, b: F.layer_norm(x + 9, (4,), w, b), CUBE, data(1, 4), data(2, 4)),
    "bare layer norm": (lambda x: F.layer_norm(x, (12, 4)), CUBE),
    "rms norm": (lambda x, w: F.rms_norm(x, (4,), w), CUBE, data(1, 4)),
    "group norm": (lambda x, w: F.group_norm(x, 2, w, w), IMAGE, data(1, 4)),
    "batch norm": (_batch_norm, IMAGE, data(1, 4)),
    "pooling": (
        lambda x: (
            F.max_pool2d(x, 2),
            F.avg_pool2d(x, 3),
            F.interpolate(x, (7, 7), mode="bilinear"),
        ),
        IMAGE,
    ),
    "embedding": (lambda i, w: F.embedding(i, w * 1, padding_idx=1), INDEX, ZEROS),
    "attention": (lambda *x: attend(*x, is_causal=True, enable_gqa=True), Q, K, V),
    "attention of shared keys": (attend, K, K[:1], V[:1]),
    "attention with its weights": (_multi_head, data(1, 3, 2, 4), data(2, 12, 4), data(3, 4, 4)),
    "masked attention": (attend, K, V, K, data(1, 1, 6, 5, 5)),
    "cross entropy": (
        lambda x, t: [F.cross_entropy(x, t, reduction=r) for r in ("mean", "none")],
        X,
        CLASSES,
    ),
    "weighted": (
        lambda x, t, w: F.cross_entropy(x, t, w.detach().abs(), label_smoothing=0.1),
        X,
        CLASSES,
        ROW,
    ),
    "likelihood of pixels": (F.nll_loss, IMAGE, numbers(1, 4, 2, 6, 5)),
    "regression": (
        lambda x, y: (
            F.mse_loss(x, y),
            F.l1_loss(x, y),
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
        ),
        X,
        Y,
    ),
}

COPIES = {
    "views": (
        lambda x: (
            x.view(24, 4),
            x.view(2, 3, 16),
            x.flatten(),
            x.mT.reshape(-1, 6),
            x.permute(2, 0, 1),
        ),
        CUBE,
    ),
    "more views": (
        lambda x: (
            x[None].squeeze(),
            x[:1].expand(3, 5, -1),
            x.unfold(1, 3, 2),
            x.chunk(2, 1),
            x.unbind(0),
        ),
        X,
    ),
    "through views_": (_through_views, X),
    "in place on a view": (_in_place_on_a_view, X),
    "joins": (lambda x, y: (torch.cat([x, y]), torch.stack([x, y], 1), x.repeat(2, 2, 1)), X, Y),
    "rearranged": (
        lambda x: (x.tril(), x.flip(1), x.roll(2, 0), x.roll(1), F.pad(x, (1, 0))),
        CUBE,
    ),
    "by index": (
        lambda x, i: (x.gather(0, i), x.index_select(1, i[0]), x[i[1]], x.scatter_add(0, i, x[:3])),
        X,
        INDEX,
    ),
    "factorisation": (lambda x: torch.linalg.qr(x.float().T), X),
}

DRAWS = {
    "dropout": (
        lambda x: (F.dropout(x, 0.3), F.dropout(x.mT, 0.6), F.alpha_dropout(x, 0.2, True)),
        CUBE,
    ),
    "dropout of channels": (lambda x: F.dropout2d(x, 0.5), IMAGE),
    "dropout of attention": (lambda *x: attend(*x, dropout_p=0.4, enable_gqa=True), Q, K, V),
    "dropout of shared queries": (lambda *x: attend(*x, dropout_p=0.4), K[:1], K, V),
    "normal_": (lambda x, y, z: [t.normal_(1, 2) for t in (x, y, z)], data(1, 13, 7), X.T, B),
    "others_": (
        lambda x: [
            f(x.clone())
            for f in (
                nn.init.uniform_,
                torch.Tensor.exponential_,
                torch.Tensor.bernoulli_,
                torch.Tensor.random_,
            )
        ],
        X,
    ),
    "like_": (
        lambda x: (
            torch.rand_like(x.T),
            torch.randn_like(x.T),
            torch.randint_like(x, 9),
            torch.randn_like(x),
        ),
        X,
    ),
    "like results_": (_drawing_like_results, IMAGE, data(1, 2, 4, 2, 3)),
    "truncated_": (lambda x: [nn.init.trunc_normal_(x.clone(), a=-a, b=a) for a in (1, 0.1)], X),
    "whole draws_": (
        lambda x: (x.sigmoid().bernoulli(), x.abs().multinomial(2), torch.normal(x)),
        X,
    ),
    "orthogonal_": (lambda x: nn.init.orthogonal_(x.float()), X),
}
