"""Walks the dispatcher's tables. A PyTorch built with CUDA has them even where there is no GPU."""

import pytest
import torch

from samebits.dispatch.core import catalogue, schemas
from support.cuda.simulated_cuda.reviewed import REVIEWED

KEYS = ("CUDA", "SparseCUDA", "SparseCsrCUDA")

pytestmark = [
    pytest.mark.usefixtures("on"),
    pytest.mark.skipif(
        not schemas.has_kernel("aten::mm", "CUDA"), reason="this PyTorch has no CUDA kernels"
    ),
]


def with_cuda_kernels():
    names = [name for name in schemas.all_names() if name.startswith("aten::")]
    return [name for name in names if any(schemas.has_kernel(name, key) for key in KEYS)]


def is_intercepted(name):
    """Ours is registered from Python, and so is the only kernel there that cannot be unboxed."""
    table = torch._C._dispatch_dump(name).splitlines()
    return any(line.startswith("BackendSelect:") and "[ boxed ]" in line for line in table)


def test_each_cuda_kernel_is_intercepted_or_reviewed():
    names = with_cuda_kernels()
    assert len(names) > 1000
    assert {schemas.family(n) for n in names if not is_intercepted(n)} <= REVIEWED


def test_each_op_that_is_left_alone_is_reviewed():
    left_alone = {
        schemas.family(name)
        for name in with_cuda_kernels()
        if (dense := catalogue.aten()[name].declarations.get("dense"))
        and not (dense.implementation or dense.composed)
    }
    assert "gather" in left_alone
    assert left_alone <= REVIEWED


def test_a_fused_kernel_has_plain_calls_to_fall_back_on():
    for name in with_cuda_kernels():
        dense = catalogue.aten()[name].declarations.get("dense")
        if dense and dense.composed:
            assert not schemas.has_kernel(name, "CPU")
            assert schemas.has_kernel(name, "CompositeExplicitAutograd"), name


def test_a_cuda_kernel_takes_no_composite_from_the_cpu():
    """Where such an op is no composite any more, the CPU would be left with a refusal."""
    for name in with_cuda_kernels():
        if schemas.has_kernel(name, schemas.COMPOSITE):
            assert "dense" in catalogue.aten()[name].declarations, name
    x = torch.ones(2, 2)
    with torch.inference_mode():
        assert torch.ops.aten._fused_rms_norm(x, [2], None, 0.0)[0].equal(x)


@pytest.mark.parametrize(
    "name",
    """cudnn_convolution cudnn_convolution_transpose cudnn_batch_norm cudnn_grid_sampler _cudnn_rnn
    _cudnn_ctc_loss _fused_dropout _thnn_fused_lstm_cell _thnn_fused_gru_cell _fused_adam_
    _fused_sgd_ _flash_attention_forward _efficient_attention_forward batch_norm_stats
    _scaled_dot_product_cudnn_attention _conv_depthwise2d""".split(),  # noqa: SIM905
)
def test_vendor_kernels_are_refused(name):
    assert is_intercepted(f"aten::{name}")
    assert not catalogue.aten()[f"aten::{name}"].declarations
