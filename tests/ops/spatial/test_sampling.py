import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import samebits
from samebits.primitives.cpu import geometry
from support.oracles.oracle import F32, F64, FLOATS, assert_same_bits, data, scattered

RESIZES = [
    {"mode": "linear", "size": (11,)},
    {"mode": "linear", "size": (1,), "align_corners": True},
    {"mode": "bilinear", "scale_factor": (2, 2)},
    {"mode": "bilinear", "size": (4, 13), "align_corners": True},
    {"mode": "trilinear", "scale_factor": (1.7, 0.6, 1.0)},
    {"mode": "bicubic", "size": (10, 5)},
    {"mode": "bicubic", "size": (7, 20), "align_corners": True},
    {"mode": "bilinear", "size": (2, 11), "antialias": True},
    {"mode": "bilinear", "size": (3, 4), "antialias": True, "align_corners": True},
    {"mode": "bicubic", "scale_factor": (0.45, 1.3), "antialias": True},
    pytest.param(
        {"mode": "lanczos", "size": (3, 14), "antialias": True},
        marks=pytest.mark.skipif(
            not hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"), reason="this PyTorch lacks it"
        ),
    ),
]
SAMPLERS = [
    (dims, {"mode": mode, "padding_mode": padding, "align_corners": aligned})
    for (dims, mode), padding, aligned in itertools.product(
        [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")],
        ["zeros", "border", "reflection"],
        [False, True],
    )
]


def shape_for(options):
    return (2, 9, *(7, 9, 4)[: len(options.get("size") or options["scale_factor"])])


def with_gradients(op, tensors, dtype, layout=torch.clone, batch=slice(None)):
    leaves = [layout(t[batch].to(dtype)).requires_grad_() for t in tensors]
    y = op(*leaves)
    grad = data(9, len(tensors[0]), *y.shape[1:], dtype=tensors[0].dtype)[batch].to(dtype)
    return [y.detach(), *torch.autograd.grad(y, leaves, layout(grad))]


def check_formula(op, tensors):
    """Close to float64, and the same for a sample alone and in other layouts."""
    dtype, want = tensors[0].dtype, with_gradients(op, tensors, F64)
    tolerance = torch.finfo(dtype).eps * (64 if dtype is F64 else 2)  # there, stock errs too

    def channels_last(x):
        return x.movedim(1, -1).contiguous().movedim(-1, 1)

    with samebits.enabled():
        got = with_gradients(op, tensors, dtype)
        alone = with_gradients(op, tensors, dtype, scattered, slice(1, 2))
        last = with_gradients(op, tensors, dtype, channels_last)
    for ours, theirs, one, other in zip(got, want, alone, last, strict=True):
        assert (ours.double() - theirs).abs().max() <= tolerance * theirs.abs().max()
        assert_same_bits(one, ours[1:2])
        assert_same_bits(other, ours)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("options", RESIZES)
def test_interpolation(beside_stock, options, dtype):
    x = data(0, *shape_for(options), dtype=dtype)
    check_formula(lambda x: F.interpolate(x, **options), [x])
    flat = x.flatten(2)[..., 0].view(2, 9, *[1] * (x.ndim - 2))
    with samebits.enabled():
        y = F.interpolate(flat.expand(x.shape), **options)
    assert_same_bits(y, flat.expand(y.shape))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("options", [RESIZES[2], RESIZES[5], RESIZES[7], RESIZES[9]])
def test_bytes_are_the_float_result_rounded_to_even_and_clamped(on, options, layout):
    x = (data(0, 2, 3, 7, 9) * 400).clamp(0, 255).to(torch.uint8, memory_format=layout)
    floats = F.interpolate(x.float(), **options)
    want = [min(max(round(value), 0), 255) for value in floats.flatten().tolist()]
    got = F.interpolate(x, **options)
    assert_same_bits(got, torch.tensor(want, dtype=torch.uint8).view(floats.shape))
    assert got.is_contiguous(memory_format=layout)
    assert_same_bits(F.interpolate(scattered(x), **options), got)


@pytest.mark.parametrize(("corner", "want"), [(1, 0), (2, 0), (3, 1), (6, 2), (10, 2)])
def test_bytes_are_rounded_only_once(on, corner, want):
    x = torch.tensor([[[[0, 0], [0, corner]]]], dtype=torch.uint8)
    assert F.interpolate(x, (1, 1), mode="bilinear").item() == want


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_what_stock_picks(beside_stock, mode):
    x = torch.arange(60.0).view(1, 1, 60)
    pairs = list(itertools.product([1, 7, 14, 26, 60], [1, 3, 22, 46, 82]))
    want = [F.interpolate(x[..., :n], m, mode=mode) for n, m in pairs]
    with samebits.enabled():
        for (n, m), wanted in zip(pairs, want, strict=True):
            assert_same_bits(F.interpolate(x[..., :n], m, mode=mode), wanted)


def test_a_neighbour_without_weight_contributes_no_term(on):
    x = torch.tensor([[[1.0, math.inf, 3.0]]])
    got = F.interpolate(x, 5, mode="linear", align_corners=True)
    assert got.tolist() == [[[1, math.inf, math.inf, math.inf, 3]]]
    grid = torch.tensor([[[[-1.0, 0], [9, 0], [math.inf, 0], [math.nan, 0]]]])
    assert F.grid_sample(x[None], grid, align_corners=True).tolist() == [[[[1, 0, 0, 1]]]]


@pytest.mark.parametrize(("dims", "options"), SAMPLERS)
def test_grid_sample(beside_stock, dims, options):
    for dtype in FLOATS if options["align_corners"] else [F32]:
        x = data(0, 2, 3, *(4, 6, 1)[:dims], dtype=dtype)
        grid = data(1, 2, *(3, 5, 2)[:dims], dims, dtype=dtype, exp=2, spread=3)
        check_formula(lambda x, grid: F.grid_sample(x, grid, **options), [x, grid])
        if options["padding_mode"] != "zeros":
            with samebits.enabled():
                y = F.grid_sample(torch.full_like(x, 0.7), grid, **options)
            assert_same_bits(y, torch.full_like(y, 0.7))


def sampled_with_gradients(x, grid, **options):
    x, grid = x.detach().requires_grad_(), grid.detach().requires_grad_()
    y = F.grid_sample(x, grid, **options)
    return y, *torch.autograd.grad(y, (x, grid), data(2, *y.shape))


@pytest.mark.parametrize(("dims", "options"), SAMPLERS)
def test_the_kernels_for_grids_have_the_bits_of_the_definition(on, kernels, dims, options):
    x = data(0, 2, 19, *(4, 9, 1)[:dims])
    grid = data(1, 2, *(7, 11, 1)[:dims], dims, exp=2, spread=3)
    special = grid.clone()
    special.view(-1)[:21:3] = torch.tensor([math.nan, math.inf, -3e38, 1, -1, -0.0, 1e-30])
    holes = x.where(x.abs() < 0.9, x * math.inf)
    cases = [(x, grid), (scattered(x), (grid * 8).round() / 8), (holes, special)]
    mode = ("bilinear", "nearest", "bicubic").index(options["mode"]), 0, True
    assert geometry.sample(x, grid.flatten(1, -2), mode) is not None
    found = [sampled_with_gradients(*case, **options) for case in cases]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometry, "has_kernels", lambda x: False)
        for case, results in zip(cases, found, strict=True):
            for got, want in zip(results, sampled_with_gradients(*case, **options), strict=True):
                assert_same_bits(got, want)


def test_a_neighbour_that_float64_drops_breaks_a_tie(on, kernels):
    for tiny in (2.0**-90, 2.0**-149):
        x = torch.tensor([[[[1, 2.0**-24], [tiny, 0]]]])
        y = F.grid_sample(x, torch.zeros(1, 1, 1, 2), align_corners=True)
        assert y.item() == (1 + 2.0**-23) / 4
    x = torch.tensor([2.0**20, *[0.99 * 2.0**-33] * 5, -(2.0**20), 1.5 * 2.0**-8])
    y = F.grid_sample(x.view(1, 1, 2, 2, 2), torch.zeros(1, 1, 1, 1, 3), align_corners=True)
    assert y.item() == (1.5 * 2.0**-8 + 2.0**-31) / 8


def test_a_large_grid_is_sampled_in_parts(on):
    x, grid = data(0, 2, 500, 3, 3, dtype=F64), data(1, 2, 20, 15, 2, dtype=F64)
    assert_same_bits(
        F.grid_sample(x, grid, align_corners=True)[:, :2],
        F.grid_sample(x[:, :2], grid, align_corners=True),
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("sizes", "aligned"), [((5, 7), True), ((1, 6), False), ((2, 3, 5), False)]
)
def test_affine_grid(beside_stock, sizes, aligned, dtype):
    theta = data(0, 2, len(sizes), len(sizes) + 1, dtype=dtype)
    check_formula(lambda t: F.affine_grid(t, [len(t), 1, *sizes], aligned), [theta])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.interpolate(x, (0, 2), mode="bilinear"),
        lambda x: F.interpolate(x.long(), (3, 3), mode="bilinear"),
        lambda x: F.interpolate(x[:, :0], (3, 3)),
        lambda x: F.grid_sample(x, x, align_corners=True),
        lambda x: F.grid_sample(x, x[..., :2].double(), align_corners=True),
    ],
)
def test_bad_input(on, call):
    with pytest.raises(RuntimeError) as caught:
        call(torch.ones(1, 2, 4, 4))
    assert not isinstance(caught.value, samebits.UnsupportedOpError)
