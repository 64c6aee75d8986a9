"""Convolution, cut by sample and by channel. Each result sums over one of the three."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.sharding import sums
from samebits.dispatch.sharding.calls import Call, Labels, order_like, rule
from samebits.dispatch.sharding.peers import Peers
from samebits.ops.spatial.convolution import image_of, kernel_of, plan, response_of
from samebits.ops.spatial.layout import format_of
from samebits.primitives.dtypes import FLOATS

_OPTIONS = "stride", "padding", "dilation", "output_padding"


def _dot(
    peers: Peers,
    a: Tensor,
    b: Tensor,
    dims: Sequence[int],
    *,
    present: Tensor | None,
    out: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    return out.copy_(sums.total(peers, sums.Terms(a, b, dims, present), sums.Finish(a.dtype, bias)))


class _Convolution:
    def __init__(self, call: Call) -> None:
        self.call, x, weight = call, call["input"], call["weight"]
        options = (tuple(call[name]) for name in _OPTIONS)
        shape, self.slides = plan(
            x.shape, weight.shape, call["transposed"], call["groups"], *options
        )
        self.shapes = {"input": x.shape, "weight": weight.shape, "grad_output": shape}
        ins, outs = ("in", "out") if call["groups"] == 1 else (None, None)
        places = [None] * (x.ndim - 2)
        self.labels: dict[str, Labels] = {
            "input": ["sample", ins, *places],
            "grad_output": ["sample", outs, *places],
            "weight": [ins, outs, *places] if call["transposed"] else [outs, ins, *places],
            "bias": [outs],
        }
        self.image, self.response = "input", "grad_output"
        if call["transposed"]:
            self.image, self.response = self.response, self.image

    def is_plain(self) -> bool:
        """Whatever else goes to the plain op whole, which judges it."""
        call, dtype = self.call, self.call["input"].dtype
        shapes = self.shapes | {"bias": self.shapes["grad_output"][1:2]}
        given = [(call[name], shape) for name, shape in shapes.items() if call[name] is not None]
        fits = all(x.dtype is dtype and x.shape == shape and x.numel() for x, shape in given)
        return fits and dtype in FLOATS

    def result(self, name: str) -> Tensor:
        """One of the three tensors, from the other two."""
        call, labels = self.call, self.labels[name]
        others = [other for other in self.labels if other != name]
        split = call.with_only(*others).split(**self.labels)
        sizes = zip(labels, self.shapes[name], strict=True)
        shape = [n if label is None else len(split.indices(label)) for label, n in sizes]
        out = split[others[0]].new_empty(shape)
        peers = split.peers(*{"sample", "in", "out"} - set(labels))
        last = (
            self.slides,
            call["groups"],
            out,
            *([functools.partial(_dot, peers)] if peers else []),
        )
        if out.numel() and name == "weight":
            kernel_of(split[self.image], split[self.response], *last)  # type: ignore[arg-type]
        elif out.numel() and name == self.image:
            image_of(split[self.response], split["weight"], split["bias"], *last)  # type: ignore[arg-type]
        elif out.numel():
            response_of(split[self.image], split["weight"], split["bias"], *last)  # type: ignore[arg-type]
        models = [call["weight"]] if name == "weight" else [call["input"], call["weight"]]
        whole = torch.empty(self.shapes[name], device="meta", memory_format=format_of(*models))
        return split.wrap(out, labels, order_like(whole))


@rule("convolution")
def convolution(call: Call) -> Any:
    problem = _Convolution(call)
    return problem.result("grad_output") if problem.is_plain() else call.locally()


@rule("convolution_backward")
def convolution_backward(call: Call) -> Any:
    problem, wanted, grad = _Convolution(call), call["output_mask"], call["grad_output"]
    if not problem.is_plain():
        return call.locally()
    return (
        problem.result("input") if wanted[0] else None,
        problem.result("weight") if wanted[1] else None,
        grad.sum([0, *range(2, grad.ndim)]) if wanted[2] else None,
    )
