import math
from fractions import Fraction
from functools import partial

import gmpy2
import pytest
import torch
import torch.nn.functional as F
from torch import func, nn
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import samebits
from samebits.ops.attention import tiles
from support.oracles.accuracy import assert_near_float64, value_and_gradients
from support.oracles.oracle import (
    BF16,
    F32,
    F64,
    FLOATS,
    assert_same_bits,
    data,
    exact_sum,
    rounded,
    scattered,
)
from support.oracles.oracle import tensor as tensor_of

pytestmark = pytest.mark.usefixtures("on")
attend = F.scaled_dot_product_attention


def qkv(dtype=F32, heads=4, key_heads=4, length=7, width=9):
    shapes = (heads, length, 6), (key_heads, width, 6), (key_heads, width, 6)
    return [data(i, 2, *shape, dtype=dtype) for i, shape in enumerate(shapes)]


def seeded(*args, **options):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        return attend(*args, **options)


def assert_all_same(got, want):
    for ours, wanted in zip(got, want, strict=True):
        assert_same_bits(ours, wanted)


def cases(dtype):
    bias = data(5, 2, 4, 7, 9, dtype=dtype)
    bias = bias.masked_fill(bias > 0.6, -math.inf)
    q, k, v = qkv(dtype)
    return {
        "plain": ({}, [q, k, v]),
        "causal": ({"is_causal": True, "scale": 0.25}, [q, k, v]),
        "tall": ({"is_causal": True}, qkv(dtype, length=9, width=5)),
        "boolean": ({}, [q, k, v, bias[:, :1] > -0.5]),
        "bias": ({}, [q, k, v, bias]),
        "shared bias": ({}, [q, k, v, bias[0, 0]]),
        "key bias": ({}, [q, k, v, bias[:, :1, :1]]),
        "grouped": ({"enable_gqa": True, "is_causal": True}, qkv(dtype, key_heads=2)),
        "grouped bias": ({"enable_gqa": True}, [*qkv(dtype, key_heads=2), bias[:1]]),
        "uneven groups": ({"enable_gqa": True}, [q, k[:, :2], v[:, :1]]),
        "broadcast": ({}, [q[None], k[:1, :1], v[0, ..., :3], bias[0]]),
        "shared queries": ({"is_causal": True}, [q[:1], k, v[:1]]),
        "shared keys": ({"is_causal": True, "enable_gqa": True}, [q, k[:1, :2], v[:1, :2]]),
        "two batches": ({}, [q[:, :, None], k[:, :1, None], v[:1, :, None], bias[:1, :, None]]),
        "no heads": ({}, [q[0], k[0, :1], v[0, 0], bias[0, :, :1]]),
        "matrices": ({}, [q[0, 0], k[0, 0], v[0, 0]]),
    }


CASES = list(cases(F32))
SHARED = (9, 6), (9, 5), (1, 9)


@pytest.mark.parametrize("dtype", [F32, BF16])
def test_the_output_is_the_contracts_formula(dtype):
    q, k, v = (x[0, 0] for x in qkv(dtype))
    mask, scale = data(5, 7, 9, dtype=dtype), rounded(1 / math.sqrt(6), F32)
    want = []
    for query, biases in zip(q.tolist(), mask.tolist(), strict=True):
        s = [
            rounded(exact_sum([(b,), *((scale, *p) for p in zip(query, key, strict=True))]), F32)
            for key, b in zip(k.tolist(), biases, strict=True)
        ]
        with gmpy2.context(gmpy2.ieee(32)):
            e = [float(gmpy2.exp(gmpy2.mpfr(x) - gmpy2.mpfr(max(s)))) for x in s]
        total = Fraction(rounded(exact_sum((x,) for x in e), F32))
        sums = [rounded(exact_sum(zip(e, column, strict=True)), F32) for column in v.T.tolist()]
        want += [rounded(Fraction(x) / total, F32) for x in sums]
    assert_same_bits(attend(q, k, v, mask), tensor_of(want, dtype, (7, 6)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", CASES)
def test_accuracy(name, dtype):
    options, inputs = cases(dtype)[name]
    assert_near_float64(partial(attend, **options), *inputs)


@pytest.mark.parametrize("dropout", [0.0, 0.3])
@pytest.mark.parametrize("name", CASES)
def test_tiles_layout_backend_and_grad_mode_change_nothing(name, dropout, monkeypatch):
    options, inputs = cases(F32)[name]
    function = partial(seeded, dropout_p=dropout, **options)
    want = value_and_gradients(function, *inputs)
    with torch.inference_mode():
        assert_same_bits(function(*inputs), want[0])
    with sdpa_kernel(SDPBackend.MATH):
        other = value_and_gradients(function, *map(scattered, inputs), create_graph=True)
    assert_all_same(other, want)
    monkeypatch.setattr(tiles, "_THINNEST", 1)
    for tile, strip in (40, 2), (130, 128), (1000, 2):
        monkeypatch.setattr(tiles, "TILE", tile)
        monkeypatch.setattr(tiles, "STRIP", strip)
        assert_all_same(value_and_gradients(function, *inputs), want)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("counts", [(2, 2), (1, 1), (2, 1)])
def test_grouped_heads_are_repeated_heads(counts, dtype):
    def repeated(q, k, v):
        k, v = (x.repeat_interleave(4 // x.shape[1], 1) for x in (k, v))
        return attend(q, k, v, torch.ones(7, 9, dtype=torch.bool).tril())

    q, k, v = qkv(dtype)
    inputs = q, k[:, : counts[0]], v[:1, : counts[1]]
    want = value_and_gradients(repeated, *inputs)
    for grouped in {True, counts != (1, 1)}:
        function = partial(attend, is_causal=True, enable_gqa=grouped)
        assert_all_same(value_and_gradients(function, *inputs), want)


@pytest.mark.parametrize("dtype", [F32, BF16])
@pytest.mark.parametrize("lead", [(3,), (3, 2), (3, 2, 2)])
def test_samples_that_share_keys_are_one_long_sample(lead, dtype):
    """That one's sums run over the same terms, and have no batch to be split by."""

    def joined(q, k, v, bias):
        out = attend(q.movedim(0, -3).flatten(-3, -2), k, v, bias)
        return out.unflatten(-2, (3, 7)).movedim(-3, 0)

    q = data(1, *lead, 7, 6, dtype=dtype)
    k, v, bias = (data(i, *lead[1:], n, m, dtype=dtype) for i, (n, m) in enumerate(SHARED))
    want = value_and_gradients(joined, q, k, v, bias)
    for function in attend, func.vmap(attend, (0, None, None, None)):
        assert_all_same(value_and_gradients(function, q, k, v, bias), want)


def test_the_gradient_of_shared_queries_is_one_exact_sum():
    """The gradient of a bias that nothing shares is that of the scores."""
    q, k, v = qkv()
    function = partial(attend, scale=1.0)
    _, dq, _, _, ds = value_and_gradients(function, q[:1], k, v, torch.zeros(2, 4, 7, 9))
    rows, keys = ds[:, 0].transpose(0, 1).flatten(1).tolist(), k[:, 0].flatten(0, 1).T.tolist()
    want = [rounded(exact_sum(zip(r, c, strict=True)), F32) for r in rows for c in keys]
    assert_same_bits(dq[0, 0], tensor_of(want, F32, (7, 6)))


def test_a_bias_that_is_the_same_for_all_keys_gets_one_exact_sum(monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 40)
    bias = data(5, 7, 1)
    ds = value_and_gradients(attend, *qkv(), bias.expand(2, 4, 7, 9))[4]
    want = [rounded(exact_sum(zip(ds[:, :, i].flatten().tolist())), F32) for i in range(7)]
    assert_same_bits(value_and_gradients(attend, *qkv(), bias)[4], tensor_of(want, F32, (7, 1)))


def test_long_sequences_stay_in_small_tiles(monkeypatch):
    sizes, scores = [], tiles.Attention.scores

    def spy(self, tile):
        s, present = scores(self, tile)
        sizes.append(s.numel())
        return s, present

    monkeypatch.setattr(tiles.Attention, "scores", spy)
    value_and_gradients(partial(attend, is_causal=True), *[data(1, 1500, 2)] * 3)
    assert max(sizes) <= tiles.STRIP * 1500
    assert sum(sizes) < 3 * 0.55 * 1500**2


@pytest.mark.parametrize("filler", [math.nan, math.inf, 3e38])
@pytest.mark.parametrize("is_float", [False, True])
def test_masked_keys_are_left_out_whatever_they_hold(is_float, filler):
    mask = (torch.arange(14) >= 3) & (torch.arange(14) < 12)
    mask = torch.where(mask, 0.0, -math.inf) if is_float else mask

    def padded(q, k, v):
        return attend(q, *(F.pad(x, (0, 0, 3, 2), value=filler) for x in (k, v)), mask[None])

    assert_all_same(value_and_gradients(padded, *qkv()), value_and_gradients(attend, *qkv()))
    assert func.jvp(padded, tuple(qkv()), tuple(qkv()))[1].isfinite().all()


def test_the_future_is_left_out_and_decoding_agrees():
    q, k, v = qkv(length=9)
    k[:, :, 8], v[:, :, 8] = math.nan, math.inf
    whole = attend(q, k, v, is_causal=True)
    for t in range(8):
        step = attend(q[:1, :, t : t + 1], k[:1, :, : t + 1], v[:1, :, : t + 1])
        assert_same_bits(step, whole[:1, :, t : t + 1])
    dq = value_and_gradients(partial(attend, is_causal=True), q, k, v)[1]
    assert dq[:, :, :8].isfinite().all()


def test_a_row_without_keys_is_zero():
    q, k, v = qkv()
    for results in (
        value_and_gradients(attend, q, k, v, torch.zeros(7, 9, dtype=torch.bool)),
        value_and_gradients(attend, q, k, v, torch.full((7, 9), -math.inf)),
        value_and_gradients(attend, *qkv(width=0)),
        value_and_gradients(attend, *qkv(length=0)),
    ):
        assert_all_same(results, map(torch.zeros_like, results))


def test_dropout_is_dropout_of_the_weights():
    def written_out(q, k, v):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(1)
            return F.dropout((q @ k.mT / math.sqrt(6)).softmax(-1), 0.4) @ v

    got = value_and_gradients(partial(seeded, dropout_p=0.4), *qkv(F64))
    torch.testing.assert_close(got, value_and_gradients(written_out, *qkv(F64)))
    assert not attend(*qkv(), dropout_p=1.0).any()


@pytest.mark.parametrize("name", ["causal", "grouped bias", "boolean"])
def test_second_derivatives_and_forward_mode(name):
    options, inputs = cases(F64)[name]
    inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
    function = partial(seeded, dropout_p=0.2 if name == "causal" else 0.0, **options)
    batched = name != "causal"
    assert gradcheck(
        function, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=batched
    )
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


def test_transforms_keep_the_bits():
    q, k, v = qkv()

    def loss(q, k, v):
        return attend(q, k, v, is_causal=True).square().sum()

    assert_same_bits(func.vmap(attend, (0, None, None))(q, k[0], v[0]), attend(q, k[0], v[0]))
    masks = data(5, 3, 7, 9)
    by_mask = func.vmap(partial(attend, q, k, v))(masks)
    assert_all_same(by_mask, [attend(q, k, v, mask) for mask in masks])
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]
    want = torch.autograd.grad(loss(*leaves), leaves)
    assert_all_same(func.vmap(func.grad(loss, (0, 1, 2)))(q, k, v), want)
    assert_all_same(
        torch.autograd.grad(checkpoint(loss, *leaves, use_reentrant=False), leaves), want
    )
    assert_same_bits(make_fx(lambda *x: attend(*x))(q, k, v)(-q, k, v), attend(-q, k, v))


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_hessians(inner, outer):
    x = data(1, 2, 2, dtype=F64)
    got = outer(inner(lambda x: attend(x, x, x, scale=1.0).square().sum()))(x)
    with samebits.stock():
        want = func.hessian(lambda x: ((x @ x.T).softmax(1) @ x).square().sum())(x)
    torch.testing.assert_close(got, want)


def test_vmap_decides_whether_dropout_is_shared():
    q, k, v = (x[:1].expand(2, -1, -1, -1) for x in qkv())
    function = partial(attend, dropout_p=0.5)
    assert torch.equal(*func.vmap(function, randomness="same")(q, k, v))
    assert not torch.equal(*func.vmap(function, randomness="different")(q, k, v))
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(function)(q, k, v)


def test_autocast():
    want = attend(*(x.to(BF16) for x in qkv()))
    with torch.autocast("cpu"):
        assert_same_bits(attend(*qkv()), want)
        assert_same_bits(func.vmap(attend)(*qkv()), want)


def test_the_ops_behind_it_agree():
    want = value_and_gradients(partial(attend, is_causal=True), *qkv())
    for op in (
        torch._scaled_dot_product_attention_math,
        torch._scaled_dot_product_flash_attention_for_cpu,
    ):
        assert_all_same(
            value_and_gradients(lambda *x, op=op: op(*x, is_causal=True)[0], *qkv()), want
        )
        with samebits.stock():
            by_product = op(*qkv(), is_causal=True)[1]
        torch.testing.assert_close(op(*qkv(), is_causal=True)[1], by_product)


def test_the_output_is_laid_out_as_the_queries():
    q = data(1, 2, 7, 4, 6).transpose(1, 2)
    assert attend(q, q, q).transpose(1, 2).is_contiguous()


def test_a_transformer_ignores_padding_and_grad_mode():
    torch.manual_seed(0)
    model = nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)
    source, target = data(1, 2, 6, 8), data(2, 2, 3, 8)
    want = model(source[:1, :4], target[:1])
    padding = torch.arange(6) >= torch.tensor([[4], [6]])
    with torch.no_grad():
        got = model.eval()(
            source, target, src_key_padding_mask=padding, memory_key_padding_mask=padding
        )
    assert_same_bits(got[:1], want)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}])
def test_scripted_layers_keep_the_bits(options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True, **options).eval()
    scripted, x = torch.jit.script(layer), data(1, 2, 5, 8)
    future, padding = torch.ones(5, 5).triu(1).bool(), torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.no_grad():
        for masks in (), (future,), (None, padding), (future, padding):
            assert_same_bits(scripted(x, *masks), layer(x, *masks))
        attention = layer.self_attn
        fused = torch._native_multi_head_attention(x, x, x, 8, 2, *attention.parameters())
        assert_all_same(fused, attention(x, x, x))


def test_bad_input():
    q, k, v = qkv()
    for inputs in (
        (q, k.double(), v),
        (q, k[..., :5], v),
        (q, k, v[:, :, :1]),
        (q, k[:, :2], v[:, :2]),
        (q, k, v, torch.ones(7, 8)),
        (q, k, v, torch.ones(7, 9, dtype=torch.int64)),
    ):
        with pytest.raises(RuntimeError) as error:
            attend(*inputs)
        assert not isinstance(error.value, samebits.UnsupportedOpError)
