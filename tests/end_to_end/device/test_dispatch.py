"""Copies, mixed devices, errors, refusals and the switch."""

import math

import pytest
import torch
import torch.nn.functional as F

import samebits
from samebits.dispatch import early_draws
from samebits.dispatch.core import devices
from samebits.ops.spatial.caching import keep_small
from samebits.primitives.bypass import bypass
from support.cuda.on_both import assert_same_on_both
from support.oracles import oracle
from support.oracles.oracle import BF16, F16, F32, F64, assert_same_bits, data

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on")]

# Just above a tie of the dtype, and on that tie once it has been rounded to float32.
TWICE_ROUNDED = {F16: 1 + 2**-11 + 2**-40, BF16: 1 + 2**-8 + 2**-40}


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("ends", ["cpu cuda", "pinned cuda", "cuda cpu", "cuda cuda"])
def test_a_copy_that_converts_rounds_once(ends, non_blocking):
    start, end = ends.split()
    values = [*TWICE_ROUNDED.values(), 1e300, -1e300, math.nan, -0.0, 2.0**-134 * 1.5]
    x = torch.tensor(values, dtype=F64)
    x = x.pin_memory() if start == "pinned" else x.to(start)
    halves = {dtype: x.to(end, dtype, non_blocking) for dtype in TWICE_ROUNDED}
    whole = torch.empty(2, 7, dtype=torch.int8, device=end).copy_(x, non_blocking)
    torch.cuda.synchronize()
    for dtype, got in halves.items():
        assert got.device.type == end
        assert_same_bits(got.cpu(), oracle.tensor(values, dtype))
    assert whole.tolist() == [[1, 1, 127, -128, 0, 0, 0]] * 2


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("ends", ["cpu cuda", "cuda cpu"])
def test_conjugate_and_negative_views_cross_with_their_signs(ends, non_blocking):
    start, end = ends.split()
    z = torch.tensor([1 + 2j, 0, 3 - 4j], device=start).conj()
    target = torch.empty(3, dtype=z.dtype, device=end, pin_memory=end == "cpu").conj()
    copies = [x.to(end, non_blocking=non_blocking) for x in (z, z[::2], z.imag[::2])]
    copies.append(target.copy_(z, non_blocking))
    torch.cuda.synchronize()
    whole = [1 - 2j, 0, 3 + 4j]
    assert [x.tolist() for x in copies] == [whole, whole[::2], [-2, 4], whole]
    assert samebits.fingerprint(z.imag[::2]) == samebits.fingerprint(torch.tensor([-2.0, 4.0]))


@pytest.mark.parametrize("dtype", [F32, F16, torch.complex64])
def test_a_nan_is_unequal_to_itself(dtype):
    x = torch.tensor([1, math.nan], dtype=dtype, device="cuda")
    assert (x.equal(x), x.equal(x.detach()), x[:1].equal(x[:1])) == (False, False, True)


def test_a_copy_that_does_not_block_does_not_wait(waits):
    x = data(0, 5, dtype=F64).pin_memory()
    x.to("cuda", BF16, non_blocking=True).to("cpu", F32, non_blocking=True)
    with waits() as found:
        back = x.to("cuda", BF16, non_blocking=True).to("cpu", F32, non_blocking=True)
    assert not found
    torch.cuda.synchronize()
    assert_same_bits(back, x.to(BF16).float())


@pytest.mark.parametrize("dtype", TWICE_ROUNDED)
def test_scalars_are_rounded_once(dtype):
    value = TWICE_ROUNDED[dtype]
    on_cpu, above = torch.tensor(value, dtype=F64), oracle.rounded(value, dtype)
    x = torch.tensor([1, above], dtype=dtype, device="cuda")
    for scalar in (value, on_cpu, on_cpu.cuda()):
        assert (x == scalar).tolist() == torch.ge(x, scalar).tolist() == [False, True]
        assert x.clone().lt_(scalar).tolist() == [1, 0]
        assert x.clone().fill_(scalar).tolist() == [above] * 2
        assert x.masked_fill(x > 0, scalar).tolist() == [above] * 2
        assert torch.where(x > 5, x, scalar).tolist() == [above] * 2
        y = x.clone()
        y[0] = scalar
        assert y.tolist() == [above] * 2
    x[x > 0] = value
    assert x.tolist() == [above] * 2
    assert torch.empty(1, dtype=dtype).fill_(on_cpu.cuda()).item() == above


@pytest.mark.parametrize("dtype", TWICE_ROUNDED)
def test_joining_mixed_dtypes_rounds_once(dtype):
    value, above = TWICE_ROUNDED[dtype], oracle.rounded(TWICE_ROUNDED[dtype], dtype)
    wide = torch.tensor([value], dtype=F64, device="cuda")
    for join in (torch.cat, torch.stack, torch.hstack):
        out = wide.new_empty(0, dtype=dtype)
        assert join([wide, wide], out=out).flatten().tolist() == [above] * 2
    if dtype is BF16:
        whole = torch.tensor([int(value * 2**40)], device="cuda")
        assert torch.cat([whole, wide.to(dtype)]).tolist() == [above * 2**40, above]
    with pytest.raises(TypeError, match="can't be cast"):
        torch.cat([wide], out=wide.long())


@pytest.mark.parametrize(
    "mover",
    [
        lambda x: F.pad(x, (1,) * 2 * (x.ndim - 2), "reflect"),
        lambda x: F.pad(x, (1,) * 2 * (x.ndim - 2), "replicate"),
        lambda x: x.roll((1, -2, 0), (2, -1, 1)),
        lambda x: x.roll(5),
        lambda x: F.channel_shuffle(x, 2),
        lambda x: F.pixel_shuffle(x, 2) if x.ndim == 4 else x,
        lambda x: F.pixel_unshuffle(x, 2) if x.ndim == 4 else x,
    ],
)
def test_moved_values_are_laid_out_as_on_the_cpu(mover):
    def program(x):
        y = mover(x.movedim(-1, 1))
        return y, torch.tensor(y.stride()), F.dropout(y), torch.autograd.grad(y, x, y.detach())

    for shape in (2, 4, 6, 8), (2, 2, 3, 3, 4):
        assert_same_on_both(program, data(0, *shape).requires_grad_())


def test_transposed_tensors_are_split_joined_and_padded():
    def program(x):
        parts, joined = [x.new_empty(1, 4), x.new_empty(4, 3).T], x.new_empty(8, 2).T
        torch.split_with_sizes_copy(x.T, [1, 3], out=parts)
        torch._chunk_cat([x], 0, 2, out=joined)
        padded = torch.ops.aten.reflection_pad1d.out(x, [1, 2], out=x.new_empty(7, 4).T)
        return parts, joined, padded

    assert_same_on_both(program, data(0, 4, 4))


def test_sparse_entries_come_in_the_cpus_order():
    def program(x, index):
        chosen = x.to_sparse().index_select(1, index)
        gradient = torch.ops.aten._sparse_sum_backward(x[0].relu().to_sparse(), chosen, [0])
        return chosen._indices(), chosen._values(), gradient

    assert_same_on_both(program, data(0, 3, 4), torch.tensor([3, 0, 3, 1]))


@pytest.mark.usefixtures("deterministic")
def test_deterministic_writes_keep_complex_infinities_and_zeros():
    def program(parts):
        z, index = torch.view_as_complex(parts), torch.tensor([2, 0, 2])
        grid = z.new_ones(3, 2, 3)
        grid[index, :, index] = z[:, None]
        grid[0, 0, index] = z[0]
        return (
            grid,
            z.flip(0).index_put_((index,), z),
            z.flip(0).index_put_((index < 9,), z),
            z.index_copy(0, index, z),
            z.scatter(0, index, z),
            z.new_zeros(2**16).index_add_(0, index, z)[:3],
        )

    assert_same_on_both(program, torch.tensor([[1, math.inf], [-0.0, -2], [-math.inf, -0.0]]))


def test_arguments_that_pytorch_takes_only_on_a_gpu():
    x = data(0, 4, 4)
    for driver in ("gesvd", "gesvdj", "gesvda"):
        assert_same_bits(torch.linalg.svdvals(x.cuda(), driver=driver).cpu(), x.svd().S)
    with pytest.raises(RuntimeError, match="unknown svd driver"):
        torch.linalg.svd(x.cuda(), driver="gesdd")

    p, lower, upper = torch.linalg.lu(torch.tensor([[1.0, 2], [3, 4]]).cuda(), pivot=False)
    assert (p.numel(), lower.tolist(), upper.tolist()) == (0, [[1, 0], [3, 1]], [[1, 2], [0, -2]])

    a = x.half()
    want = (a.double() @ a.double()).float()  # few enough bits for float64 to hold each sum
    assert_same_bits(torch.mm(a.cuda(), a.cuda(), out_dtype=F32).cpu(), want)


@pytest.mark.parametrize(
    "name", ["fft", "ifft", "rfft", "irfft", "hfft", "fft2", "rfft2", "irfft2"]
)
def test_float16_transforms_round_once(name):
    def parts(y):
        return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y

    transform, x = getattr(torch.fft, name), data(0, 4, 9 if name[:2] in "ir hf" else 8, dtype=F16)
    narrow, wide = x.cuda().requires_grad_(), x.double().requires_grad_()
    got, want = parts(transform(narrow)), parts(transform(wide))
    assert_same_bits(got.detach().cpu(), want.detach().half())
    (got.float().sum() + want.sum().cuda()).backward()
    torch.testing.assert_close(narrow.grad.cpu().double(), wide.grad, atol=0.05, rtol=0.01)


def test_a_bounds_check_is_no_larger_than_the_indices(simulation):
    table, index = torch.ones(5, 300, device="cuda"), torch.tensor([1, 4], device="cuda")
    spread, out = index[:, None].expand(2, 300), table.new_empty(2, 300)
    with simulation.kernels.logged() as log:
        torch.gather(table, 0, spread, out=out)  # as CUDA's `index_select` does, for `embedding`
        table.scatter_(0, spread, 0.0)
    sizes = [call.operands[0].numel for call in log.calls if call.family in ("ge", "lt")]
    assert sizes == [2, 2]


def test_division_by_a_scalar_is_no_product():
    x = data(0, 200)
    want = oracle.tensor([v / 3 for v in oracle.fractions(x)], F32)
    for divisor in (3, torch.tensor(3.0)):
        assert_same_bits((x.cuda() / divisor).cpu(), want)
    assert_same_bits(torch._foreach_div([x.cuda()], 3)[0].cpu(), want)


@pytest.mark.parametrize(
    "op", [torch.add, torch.div, torch.pow, torch.atan2, torch.special.zeta, torch.complex]
)
def test_a_cpu_scalar_may_stand_on_either_side(op):
    x, scalar = data(0, 3).abs() + 1, torch.tensor(1.7)
    if op is torch.complex:
        x, op = op(x, x), torch.mul
    assert_same_bits(op(x.cuda(), scalar).cpu(), op(x, scalar))
    assert_same_bits(op(scalar, x.cuda()).cpu(), op(scalar, x))


@pytest.mark.parametrize(
    "call",
    [
        lambda here, there: there + here,
        lambda here, there: here @ there,
        lambda here, there: F.linear(there, here),
        lambda here, there: F.conv1d(there, here[..., None]),
        lambda here, there: F.layer_norm(there, (2,), here[0]),
        lambda here, there: torch.exp(there, out=here),
        lambda here, there: here[0, 0].add_(there[0, 0]),
        lambda here, there: F.cross_entropy(there, here[0].long()),
        lambda here, there: F.scaled_dot_product_attention(there, here, there),
    ],
)
def test_mixed_devices_are_named(call):
    with pytest.raises(RuntimeError, match="same device"):
        call(torch.ones(2, 2), torch.ones(2, 2, device="cuda"))


def test_two_gpus():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two devices")
    x = data(0, 3, 3, dtype=F64)
    second = x.cuda().to("cuda:1", BF16)
    assert (second @ second).device == second.device
    assert_same_bits((second @ second).cpu(), x.to(BF16) @ x.to(BF16))
    with pytest.raises(RuntimeError, match="cuda:1 and cuda:0"):
        second + second.to("cuda:0")


def test_indices_may_stay_on_the_cpu():
    x, index, values = data(0, 4, 2), torch.tensor([1, 3, 1]), data(1, 3, 2)
    for accumulate in (False, True):
        got = x.cuda().index_put_((index,), values.cuda(), accumulate)
        assert_same_bits(got.cpu(), x.clone().index_put_((index,), values, accumulate))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: x.sum(5),
        lambda x: x + x.T,
        lambda x: torch.add(x, x, out=x.long()),
        lambda x: x[:1].expand(2, 3).cumsum_(0),
        lambda x: F.layer_norm(x, (7,)),
        lambda x: x.uniform_(2, 1, generator=torch.Generator(x.device)),
        lambda x: x.long() // 0,
        lambda x: x.long() % (x > 9).long(),
    ],
)
def test_bad_input_gets_the_cpus_error(call):
    errors = []
    for device in ("cpu", "cuda"):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            call(torch.ones(2, 3, device=device))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_bad_input_reaches_no_cuda_kernel(simulation):
    x, index = torch.ones(3, device="cuda"), torch.tensor([0, 9], device="cuda")
    with simulation.kernels.logged() as log, pytest.raises(RuntimeError):
        x.index_add(0, index, x)
    assert not any(call.family == "index_add" for call in log.calls)


def test_running_out_of_memory_does_not_ask_stock_for_its_error(monkeypatch):
    def exhausted(*args, **kwargs):
        raise torch.OutOfMemoryError("CUDA out of memory")

    x = torch.ones(2, 2, 2, device="cuda")
    monkeypatch.setattr("samebits.primitives.sums.matmul", exhausted)
    monkeypatch.setattr(devices, "_mapped", None)
    with pytest.raises(torch.OutOfMemoryError):
        x @ x


@pytest.mark.parametrize("dtype", [torch.int64, torch.int8])
def test_integer_ops_that_cuda_lacks(dtype):
    def program(x):
        out = x.new_empty(0)
        torch.mm(x, x, out=out)
        pooled = F.max_pool2d(x[None], 2)
        return out, x[0] @ x[1], x.clone().addmm_(x, x, alpha=2), pooled, x // (x.abs() + 1), x % 3

    assert_same_on_both(program, (data(0, 4, 4) * 9).to(dtype))


def test_integer_ops_that_only_cuda_has():
    experts = torch.tensor([0, 3, 3, 1, 3], dtype=torch.int32)
    assert_same_bits(experts.cuda().histc(4, 0, 3).cpu(), experts.float().histc(4, 0, 3).int())


def test_masks_are_written_on_the_device(waits):
    mask, order = torch.tensor([True, False, False]).cuda(), torch.tensor([2, 0, 1]).cuda()
    with waits() as found:
        spread = mask.scatter(0, order, mask).index_put_((order[1:2],), mask[0])
    assert (found, spread.tolist()) == ([], [True, False, True])


def test_vendor_kernels_are_refused_by_name():
    x = torch.ones(4, device="cuda")
    with pytest.raises(samebits.UnsupportedOpError, match=r"_fused_dropout .* float32 on cuda"):
        torch._fused_dropout(x, 0.5)


@pytest.mark.parametrize("name", ["all_reduce", "reduce", "reduce_scatter"])
def test_sums_by_nccl_are_refused(name):
    tensors = [torch.ones(2, device="cuda")]
    with pytest.raises(samebits.UnsupportedOpError, match=rf"nccl\.{name} .* cuda") as caught:
        getattr(torch.cuda.nccl, name)(tensors, tensors)
    assert "allow" not in str(caught.value)  # which takes only ops


def test_earlier_draws_on_the_gpu_are_noticed(monkeypatch):
    torch.cuda.init()
    torch.manual_seed(0)
    torch.cuda.default_generators[0].set_offset(4)
    monkeypatch.setattr(early_draws, "_has_checked", False)
    with pytest.warns(UserWarning, match="drawn before"):
        early_draws.warn_once()


def test_another_stream_builds_its_own_tables():
    builds = []

    @keep_small
    def table(device):
        builds.append(device)
        return torch.ones(1, device=device)

    before, other = torch.accelerator.current_stream(), torch.Stream("cuda")
    for stream in (other, other, before, before):
        torch.accelerator.set_stream(stream)
        table(torch.device("cuda", 0))
    assert len(builds) == 2


def test_graphs_are_refused():
    for method in (torch.cuda.CUDAGraph.capture_begin, torch.cuda.CUDAGraph.replay):
        with pytest.raises(samebits.UnsupportedOpError, match=r"CUDAGraph .* random keys"):
            method(None)


def test_stock_and_disable_reach_pytorchs_kernels(simulation):
    x = torch.ones(2, 2, device="cuda", requires_grad=True)

    def kernels():
        with simulation.kernels.logged() as log:
            torch._foreach_exp([x @ x])[0].sum().backward()
            assert (x.half() == 1).all()
        return {call.family for call in log.calls}

    theirs = {"mm", "_foreach_exp", "sum", "mul"}
    assert not theirs & {family for family in kernels() if family != "sum"}
    with samebits.stock():
        assert theirs <= kernels()
    samebits.disable()
    assert theirs <= kernels()


def test_the_simulation_rejects_an_unreviewed_kernel(simulation):
    x = torch.ones(2, device="cuda")
    for call in (x.exp, x.half, lambda: x.new_ones(2, dtype=F16) == x[0]):
        with bypass(), pytest.raises(RuntimeError, match="not known to be"):
            call()
