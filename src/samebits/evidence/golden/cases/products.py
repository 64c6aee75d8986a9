"""Matrix products, and convolution."""

from typing import Any

import torch
from torch import Tensor

from samebits.evidence.golden.case import case
from samebits.evidence.golden.recipes import integers, listed, rows, spiked, ties, uniform
from samebits.primitives.dtypes import working_dtype

_A, _B = uniform(7, 33), uniform(33, 5)
_BATCH_A, _BATCH_B = uniform(3, 7, 33), uniform(3, 33, 5)
_SCALED: dict[str, Any] = {"beta": 0.3, "alpha": -1.7}

case("mm", uniform(37, 300), uniform(300, 29))  # whole and partial tiles, and two blocks of K
case("mm/transposed", uniform(70, 19).then(Tensor.t), uniform(23, 70).then(Tensor.t))
case("mm/row", uniform(1, 300), uniform(300, 67))
case("mm/special", rows(77), rows(77).then(Tensor.t))
case("mm/ties", ties(19, 3), uniform(3, 21))
case("mm/large", uniform(130, 520), uniform(520, 140), dtypes=["float32", "bfloat16"])
_BYTES = [integers(*n, low=-128, high=128).then(Tensor.char) for n in ((19, 600), (600, 8))]
case("_int_mm", *_BYTES, dtypes=["int8"])
case("bmm", _BATCH_A, _BATCH_B)
case("mv", rows(77), uniform(77))
case("dot", uniform(3001), uniform(3001))
case("vdot", uniform(77), uniform(77))
case("addmm", uniform(5), _A, _B, **_SCALED)
case("addmm/no-bias", spiked(7, 5), _A, _B, beta=0)
case(
    "addmm/complex", uniform(5), _A, _B, beta=0.3j, alpha=1 + 2j, dtypes=["complex64", "complex128"]
)
case("baddbmm", uniform(7, 5), _BATCH_A, _BATCH_B, **_SCALED)


def _widened(name: str, *args: Any, **options: Any) -> None:
    """A product with `out_dtype`, which is float32 for 16-bit factors and else their own."""

    def call(*tensors: Tensor, **scalars: float) -> Tensor:
        dtype = working_dtype(tensors[0].dtype)
        return getattr(torch.ops.aten, name).dtype(*tensors, dtype, **scalars)

    case(f"{name}.dtype", *args, call=call, **options)


_widened("mm", _A, _B)
_widened("bmm", _BATCH_A, _BATCH_B)
_widened("addmm", uniform(5), _A, _B, **_SCALED)
_widened("baddbmm", uniform(7, 5), _BATCH_A, _BATCH_B, **_SCALED)
case("addbmm", uniform(7, 5), _BATCH_A, _BATCH_B, **_SCALED)
case("addmv", uniform(7), _A, uniform(33), **_SCALED)
case("addr", uniform(7, 5), uniform(7), uniform(5), **_SCALED)
case("linalg_cross", uniform(9, 3), uniform(9, 3))

case("matmul", _BATCH_A, _B, grad=True)
case("matmul/left", _A, _BATCH_B, grad=True)
case("matmul/broadcast", uniform(2, 1, 7, 33), _BATCH_B, grad=True)
case("matmul/no-gradient", _BATCH_A, _B)
case("matmul/shared", uniform(2, 3, 7, 33), uniform(2, 1, 33, 5), grad=True)
case("linalg_multi_dot", [_A, _B, uniform(5, 4), uniform(4)], grad=True)
case("chain_matmul", [_A, _B, uniform(5, 2)], grad=True)
case("linear", _BATCH_A, uniform(5, 33), uniform(5))
case("linear/gradient", _BATCH_A, uniform(5, 33), uniform(5), grad=True)
case("linalg_vecdot", _A, _A, grad=True)
case("linalg_vecdot/broadcast", _BATCH_A, uniform(7, 33), grad=True)
case("tensordot", _BATCH_A, _BATCH_B, [0, 2], [0, 1], grad=True)
case("einsum", "bij,bjk->bik", [_BATCH_A, _BATCH_B], grad=True)
case("einsum/one-term", "ij,jk->ik", [ties(9, 1), ties(1, 9)])
case("einsum/three", "ij,jk,kl->il", [_A, _B, uniform(5, 4)])
case("_trilinear", uniform(4, 3), uniform(2, 3, 5), uniform(4, 5), [1, 3], [0], [1, 2], [2, 3])
case("_grouped_mm", uniform(16, 16), uniform(2, 16, 8), listed([8, 16], torch.int32))
_ENDS = listed([2, 2, 4], torch.int32)
case("_grouped_mm/rows", _A, _BATCH_B, _ENDS, grad=True)
case("_grouped_mm/columns", _BATCH_A, _B, _ENDS, grad=True)
case("_grouped_mm/terms", _A, _B, _ENDS, grad=True)
case("_grouped_mm/batch", _BATCH_A, _BATCH_B, grad=True)


def _convolution(
    variant: str, x: tuple[int, ...], weight: tuple[int, ...], *options: int, transposed: bool
) -> None:
    stride, padding, dilation, groups = options
    dims, channels = len(x) - 2, weight[1] * groups if transposed else weight[0]
    settings = [[n] * dims for n in (stride, padding, dilation)]
    tensors = uniform(*x), uniform(*weight), uniform(channels)
    extra = [int(transposed and stride > 1)] * dims
    case(f"convolution/{variant}", *tensors, *settings, transposed, extra, groups, grad=True)


_convolution("1d", (2, 4, 19), (6, 2, 3), 2, 2, 2, 2, transposed=False)
_convolution("2d", (2, 8, 9, 10), (16, 8, 3, 3), 1, 1, 1, 1, transposed=False)
_convolution("strided", (2, 3, 11, 9), (4, 3, 5, 3), 2, 2, 1, 1, transposed=False)
_convolution("depthwise", (2, 4, 7, 7), (4, 1, 3, 3), 1, 1, 1, 4, transposed=False)
_convolution("3d", (1, 2, 4, 5, 4), (3, 2, 2, 3, 2), 1, 1, 1, 1, transposed=False)
_convolution("transposed", (2, 4, 5, 4), (4, 3, 3, 3), 2, 1, 1, 2, transposed=True)
_convolution("deep", (1, 16, 2, 2), (16, 16, 3, 3), 1, 1, 1, 1, transposed=False)
_PLAIN = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
case("convolution/special", spiked(2, 2, 5, 5), spiked(3, 2, 3, 3), None, *_PLAIN)
_LAST = uniform(2, 5, 6, 8).then(lambda x: x.permute(0, 3, 1, 2))
case("convolution/channels-last", _LAST, uniform(4, 8, 3, 3), None, *_PLAIN, grad=True)
case("_convolution", uniform(1, 2, 5, 5), uniform(3, 2, 3, 3), uniform(3), *_PLAIN, *[False] * 4)
case("_convolution_mode", uniform(1, 2, 9), uniform(3, 2, 4), uniform(3), [1], "same", [1], 1)
case("conv_tbc", uniform(7, 2, 3), uniform(3, 3, 4), uniform(4), 1, grad=True)
