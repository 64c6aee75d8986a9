"""With torchvision itself, for `make test-torchvision`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import samebits
from samebits.dispatch.core import catalogue, schemas
from samebits.primitives import cpu
from support.oracles import detection
from support.oracles.oracle import BF16, F32, F64, assert_same_bits, data
from support.processes.alone import run_alone

pytestmark = [pytest.mark.torchvision, pytest.mark.usefixtures("on")]

TESTS = Path(__file__).parents[1]
CALLS = {
    "roi_align": lambda ops, x, rois: ops.roi_align(x, rois, (2, 3), 0.7, 2),
    "roi_align adaptive": lambda ops, x, rois: ops.roi_align(x, rois, (2, 3), 0.7, aligned=True),
    "roi_pool": lambda ops, x, rois: ops.roi_pool(x, rois, (2, 3), 0.7),
    "ps_roi_align": lambda ops, x, rois: ops.ps_roi_align(x, rois, (2, 3), 0.7),
    # torchvision's gradient is wrong for bins that reach the last row or column.
    "ps_roi_pool": lambda ops, x, rois: ops.ps_roi_pool(x, rois.clamp(max=8), (2, 3), 0.7),
    "deform_conv2d": lambda ops, x, _: ops.deform_conv2d(
        x,
        x[:, :, 1:].repeat(1, 2, 1, 1)[:, :, :4, :5].round(decimals=1),
        x[:, :6, :2, :3],
        x[0, :2, 0, 0],
        stride=(3, 2),
        padding=1,
        mask=x[:, :, :4, :5],
    ),
}


@pytest.fixture
def ops():
    from torchvision import ops

    return ops


def boxes_of(seed, count, dtype=F32):
    corners = data(seed, count, 2, dtype=dtype, exp=2) + 2
    return torch.cat([corners, corners + data(seed + 1, count, 2, dtype=dtype, exp=3).abs() + 1], 1)


def with_gradient(call, ops, dtype, device="cpu", rois_dtype=None):
    x = data(1, 2, 12, 9, 10, dtype=dtype).to(device).requires_grad_()
    rois = torch.cat([torch.arange(20)[:, None] % 2, boxes_of(2, 20, rois_dtype or dtype)], 1)
    y = call(ops, x, rois.to(device))
    return y, torch.autograd.grad(y, x, data(4, *y.shape, dtype=y.dtype).to(device))[0]


def test_every_op_is_declared(ops):
    names = {name for name in schemas.all_names() if name.startswith(("torchvision::", "image::"))}
    without_arithmetic = {"torchvision::_cuda_version", "image::read_file", "image::write_file"}
    without_arithmetic |= {"image::_jpeg_version", "image::_is_compiled_against_turbo"}
    assert names - without_arithmetic == set(catalogue.libraries())


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_are_near_stock(ops, name):
    ours = with_gradient(CALLS[name], ops, F64)
    with samebits.stock():
        torch.testing.assert_close(ours, with_gradient(CALLS[name], ops, F64), rtol=0, atol=1e-12)


def test_boxes_agree_with_stock(ops):
    boxes, scores = boxes_of(1, 700), data(3, 700).round(decimals=1)
    rotated = torch.cat([boxes[:40].abs(), data(4, 40, 1, exp=9)], 1).double()
    ours = ops.nms(boxes, scores, 0.5), ops.box_iou(rotated, rotated.flip(0), "cxcywhr")
    with samebits.stock():
        stock = ops.nms(boxes, scores, 0.5), ops.box_iou(rotated, rotated.flip(0), "cxcywhr")
    torch.testing.assert_close(ours, stock)


@pytest.mark.parametrize("threshold", [0.2, 0.3, 1 / 3, 0.6, 0.7])
def test_nms_agrees_with_stock_on_the_threshold(ops, threshold):
    """Whole coordinates put many ratios there."""
    corners = data(1, 300, 2, exp=3).round()
    boxes, scores = (
        torch.cat([corners, corners + data(2, 300, 2, exp=2).abs().ceil()], 1),
        data(3, 300),
    )
    with samebits.stock():
        stock = ops.nms(boxes, scores, threshold)
    assert_same_bits(ops.nms(boxes, scores, threshold), stock)


@pytest.mark.parametrize("name", CALLS)
def test_autocast_computes_in_float32(ops, name):
    def widened(ops, x, rois):
        return CALLS[name](ops, x.float(), rois).bfloat16()

    def in_autocast(ops, x, rois):
        with torch.autocast("cpu"):
            return CALLS[name](ops, x, rois)

    if name == "deform_conv2d":  # its arguments are made from x, and must be the same
        x, weight, offset = (
            data(1, 1, 2, 5, 5, dtype=BF16),
            data(2, 2, 2, 2, 2),
            data(3, 1, 8, 4, 4),
        )
        with torch.autocast("cpu"):
            found = ops.deform_conv2d(x, offset, weight)
        return assert_same_bits(found, ops.deform_conv2d(x.float(), offset, weight).bfloat16())
    results = (with_gradient(call, ops, BF16, rois_dtype=F32) for call in (in_autocast, widened))
    for found, wanted in zip(*results, strict=True):
        assert_same_bits(found, wanted)


def test_batched_nms_takes_each_class_alone_even_when_traced_or_scripted(ops):
    """Moved apart by class, these boxes would lose most of their bits."""
    boxes, scores, labels = (
        boxes_of(1, 1010),
        data(3, 1010).round(),
        torch.arange(1010) % 101 * 9999,
    )
    kept = []
    for own in torch.arange(1010).view(10, 101).T:
        kept += own[detection.nms(boxes[own], scores[own], 0.3)].tolist()
    kept.sort(key=lambda i: (-scores[i].item(), i))

    def suppress(boxes, scores, labels):
        return ops.batched_nms(boxes, scores, labels, 0.3)

    traced = torch.jit.trace(suppress, (boxes[:5], scores[:5], labels[:5]))
    for function in suppress, traced, torch.jit.script(suppress):
        assert function(boxes, scores, labels).tolist() == kept
    few = boxes[:300], scores[:300], torch.arange(300) % 3
    ours = suppress(*few)
    assert_same_bits(torch.compile(suppress)(*few), ours)
    with samebits.stock():
        assert_same_bits(suppress(*few), ours)


def test_one_digest_on_every_instruction_set_and_thread_count():
    def digests(arguments, **variables):
        command = [sys.executable, TESTS / "support/processes/detection_digests.py", *arguments]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    wanted = digests(["3", "first"])
    assert len(wanted.split()) == 2
    for i, name in enumerate(cpu.runnable()):
        others = {"ATEN_CPU_CAPABILITY": name if name.startswith("avx") else "default"}
        others |= {"JSIMD_FORCENONE": "1"} if name == "baseline" else {}  # libjpeg-turbo's
        assert digests([str(1 + i % 2)], SAMEBITS_KERNELS=name, **others) == wanted


class Noted(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.append(op)
        return op(*args, **kwargs or {})


def test_bytes_are_resized_by_the_same_ops_on_every_processor(monkeypatch):
    from torchvision.transforms.v2.functional import resize

    image, seen = torch.arange(3 * 9 * 11).view(3, 9, 11).byte(), []
    for capability in "AVX2", "DEFAULT":
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda name=capability: name)
        with Noted() as noted:
            resized = resize(image, [5, 13])
        seen.append(noted.ops)
    assert seen[0] == seen[1]
    assert_same_bits(torch.jit.script(resize)(image, [5, 13]), resized)


def on_a_simulated_gpu():
    from support.cuda import simulated_cuda

    simulated_cuda.install(with_kernels=False)
    samebits.enable()
    from torchvision import io, ops
    from torchvision.transforms.v2.functional import elastic

    torch.use_deterministic_algorithms(True)
    for call in CALLS.values():
        results = (with_gradient(call, ops, F32, device) for device in ("cuda", "cpu"))
        for found, wanted in zip(*results, strict=True):
            assert_same_bits(found.cpu(), wanted)
    many = boxes_of(1, 1010), data(3, 1010), torch.arange(1010) % 3 * 999999
    found = ops.batched_nms(*(x.cuda() for x in many), 0.3)
    assert_same_bits(found.cpu(), ops.batched_nms(*many, 0.3))
    image = torch.arange(3 * 16 * 16).view(3, 16, 16).byte()
    file = io.encode_jpeg(image)
    assert_same_bits(io.encode_jpeg(image.cuda()).cpu(), file)
    assert_same_bits(io.decode_jpeg(file, device="cuda").cpu(), io.decode_jpeg(file))
    halves, shifts = data(1, 1, 9, 9, dtype=torch.float16), data(2, 1, 9, 9, 2, exp=-3)
    assert_same_bits(elastic(halves.cuda(), shifts).cpu(), elastic(halves, shifts))


def test_a_gpu_takes_the_cpus_routes_even_under_deterministic_algorithms():
    run_alone(on_a_simulated_gpu)
