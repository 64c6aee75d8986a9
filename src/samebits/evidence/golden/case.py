"""What a case is, and how one that calls an op is written and run."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.evidence.fingerprint import fingerprint
from samebits.evidence.golden.recipes import Recipe, prepare, uniform
from samebits.ops.random.keys import next_key
from samebits.primitives.nests import leaves

REALS = ("float32", "float64", "bfloat16", "float16")
DTYPES = (*REALS, "complex64", "complex128", "int64")
DIGITS = 12  # of each fingerprint that is kept


def short_fingerprint(result: Any) -> str:
    return fingerprint(result)[:DIGITS]


def is_float(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def find_op(name: str) -> Any:
    """The ATen overload, or None if this PyTorch lacks it."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


class Inputs:
    """Follows recipes, each of which gets numbers of its own."""

    def __init__(self, dtype: torch.dtype, device: torch.device, differentiated: bool) -> None:
        self.dtype, self.device, self.differentiated = dtype, device, differentiated
        self.positions, self.variables = itertools.count(), list[Tensor]()

    def __call__(self, value: Any, dtype: torch.dtype | None = None) -> Any:
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, Recipe):
            return value
        x = prepare(value, dtype or self.dtype, next(self.positions), self.device)
        if self.differentiated and is_float(x) and not (value.is_constant or dtype):
            return self.variable(x)
        return x

    def variable(self, x: Tensor) -> Tensor:
        self.variables.append(x.requires_grad_())
        return x


@dataclasses.dataclass(frozen=True)
class OpCase:
    """One call, which has a fingerprint for each dtype that it takes."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]
    call: Callable[..., Any] | None
    differentiated: bool
    writes: bool
    dtypes: Sequence[str] | None

    @property
    def op(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_available(self) -> bool:
        is_no_aten_op = self.op in ("optim", "numpy", "math") or "::" in self.op
        return is_no_aten_op or find_op(self.op) is not None

    def run(self, inputs: Inputs) -> tuple[list[Any], list[Any]]:
        """The arguments, and the results."""
        args = [inputs(x) for x in self.args]
        kwargs = {key: inputs(x) for key, x in self.kwargs.items()}
        torch.default_generator.manual_seed(1)
        return args, list(leaves((self.call or find_op(self.op))(*args, **kwargs)))

    def result(self, dtype: str, device: torch.device) -> list[Any]:
        inputs = Inputs(getattr(torch, dtype), device, self.differentiated)
        args, results = self.run(inputs)
        if outputs := [y for y in results if is_float(y) and y.requires_grad]:
            grads = [gradient_for(y, inputs) for y in outputs]
            results += torch.autograd.grad(outputs, inputs.variables, grads, allow_unused=True)
        if self.writes:
            results += [x for x in leaves(args) if isinstance(x, Tensor)]
        # PyTorch chooses which entries of a sparse result are stored.
        dense = [y.detach().to_dense() if isinstance(y, Tensor) else y for y in results]
        return [*dense, next_key()]  # the key shows how far the call has moved the generator


def gradient_for(y: Tensor, inputs: Inputs) -> Tensor:
    grad = inputs(uniform(*y.shape), y.dtype)
    return grad if y.layout is torch.strided else grad.sparse_mask(y.detach())


OP_CASES: dict[str, OpCase] = {}


def names(text: str) -> list[str]:
    return text.split()


def case(
    name: str,
    /,
    *args: Any,
    call: Callable[..., Any] | None = None,
    grad: bool = False,
    writes: bool = False,
    dtypes: Sequence[str] | None = None,
    **kwargs: Any,
) -> None:
    """Adds a case named "overload" or "overload/variant", whose arguments may be recipes.

    It calls the overload, or else `call`. With `grad` it also takes the inputs' gradients, and with
    `writes` it also reads the inputs afterwards. Without `dtypes` it is for all that the op takes,
    but for int64 only if that gives floats.
    """
    add(OpCase(name, args, kwargs, call, grad, writes, dtypes))


def add(new: OpCase) -> None:
    if OP_CASES.setdefault(new.name, new) is not new:
        raise AssertionError(f"two cases are named {new.name}")
