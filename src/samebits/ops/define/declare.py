"""How an op is declared. CONTRIBUTING.md lists the choices."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import torch

from samebits.primitives.fast_paths import FastPath

F = TypeVar("F", bound=Callable[..., Any])

Inputs = Literal["dense", "complex", "sparse", "autograd", "cuda", "cuda sparse", "cuda autograd"]
"""What an implementation is for.

dense    Strided tensors, below autograd.
complex  Calls with a complex argument that the dense implementation passed up.
sparse   Calls with a sparse argument, below autograd.
autograd Any tensors, above autograd, which differentiates the ops that it calls. It takes the
         place of PyTorch's composite or derivative. A dense implementation of the same composite
         is a shortcut, tried first if no graph is needed.
cuda     Strided CUDA tensors, in place of PyTorch's CUDA kernel, even inside `bypass()`.
cuda sparse    The same for CUDA tensors in the COO layout.
cuda autograd  As autograd, but for CUDA tensors alone, and not for a composite.

Any of them declines in the same way. It returns a `Defer` to have PyTorch's kernel run, and raises
NotImplementedError for inputs that it has no kernel for. Then the next implementation that fits is
tried; without one the call is refused, unless it is all integers and no reason was given.
"""


class Kind(enum.Enum):
    EXACT = "exact"
    FORMULA = "formula"
    RANDOM = "random"
    UNTOUCHED = "untouched"
    REFUSED = "refused"


@dataclasses.dataclass(frozen=True)
class Declaration:
    kind: Kind
    definition: str
    implementation: Callable[..., Any] | None = None
    composed: bool = False


DECLARED: dict[tuple[str, Inputs], Declaration] = {}


def _add(name: str, on: Inputs, declaration: Declaration) -> None:
    if DECLARED.setdefault((name, on), declaration) is not declaration:
        raise AssertionError(f"{name} is declared twice for {on} inputs")


class _Declarer:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def __call__(self, *overloads: str, on: Inputs = "dense") -> Callable[[F], F]:
        """Declares a function as the overloads named, such as "add.Tensor" or "mm".

        Another library's has its namespace, as in "torchvision::nms", and is for dense inputs.
        It gets the schema's arguments, less those left at their defaults, and its docstring is
        the op's definition. In-place and out= overloads derive from it; if it has a keyword `out`,
        it is offered their destination, and may write and return that.
        """

        def declare(function: F) -> F:
            definition = " ".join((function.__doc__ or "").split("\n\n")[0].split())
            for name in overloads:
                _add(name, on, Declaration(self._kind, definition, function))
            return function

        return declare

    def composed(self, names: str, definition: str) -> None:
        """Declares ops whose PyTorch kernel computes nothing itself, but only calls other ops.

        Each name covers the overloads, in-place ones too, that have no CPU kernel of their own.
        """
        for name in names.split():
            _add(f"{name}.*", "dense", Declaration(self._kind, definition, composed=True))


exact, formula, random = _Declarer(Kind.EXACT), _Declarer(Kind.FORMULA), _Declarer(Kind.RANDOM)
untouched = _Declarer(Kind.UNTOUCHED)


def leave_alone(names: str, reason: str) -> None:
    """Declares ops whose PyTorch kernels give the same bits everywhere, in all their overloads."""
    for name in names.split():
        _add(f"{name}.*", "dense", Declaration(Kind.UNTOUCHED, reason))


FAST_PATHS: dict[Callable[..., Any], tuple[FastPath, ...]] = {}


def fast_paths(*paths: FastPath) -> Callable[[F], F]:
    """Gives a dense implementation native routines, which are tried first, in this order.

    They belong to that very function: one that wraps it has none.
    """

    def declare(function: F) -> F:
        FAST_PATHS[function] = paths + FAST_PATHS.get(function, ())
        return function

    return declare


ABOVE_TRANSFORMS: set[str] = set()


def above_transforms(names: str) -> None:
    """Makes ops above autograd run before torch.func sees them, as a `Rule` needs."""
    ABOVE_TRANSFORMS.update(f"aten::{name}" for name in names.split())


def refuse(overloads: str, reason: str, on: Inputs = "dense") -> None:
    """Refuses ops whatever their inputs, and says why."""

    def decline(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(reason)

    for name in overloads.split():
        _add(name, on, Declaration(Kind.REFUSED, reason, decline))


def refuse_composites(overloads: str, reason: str) -> None:
    """Refuses composites that compute by themselves, where no kernel of ours would see it."""
    refuse(overloads, reason, on="autograd")


class Defer:
    """Returned by an implementation that trusts PyTorch's kernel on these arguments.

    Without any, the call's own are used. In-place and out= spellings run their own kernel.
    """

    __slots__ = ("args", "kwargs")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def arguments(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What PyTorch's kernel gets, given the call's own."""
        return (self.args, self.kwargs) if self.args else (args, kwargs)


class DeferToCpu(Defer):
    """Trusts only PyTorch's CPU kernel, which then runs on copies of a GPU's tensors."""

    __slots__ = ()


BETWEEN_DEVICES: set[str] = set()


def between_devices(families: str) -> None:
    """Names ops whose tensors may lie on several devices. Any other gets them all on one."""
    BETWEEN_DEVICES.update(families.split())


def unchecked(message: str) -> RuntimeError:
    """Bad input that PyTorch's kernel must not be shown, because it would read out of bounds."""
    error = RuntimeError(message)  # no subclass: where PyTorch does check, this is its type
    mark_unchecked(error)
    return error


def mark_unchecked(error: Exception) -> None:
    vars(error)["unchecked"] = True


def is_unchecked(error: Exception) -> bool:
    return "unchecked" in vars(error)


def require_safe(condition: object, message: str) -> None:
    """Rejects bad input that PyTorch does not check for, in these very words."""
    if not condition:
        raise unchecked(message)


def require(condition: object, message: str) -> None:
    """Rejects bad input. The caller sees the error that PyTorch raises for it, if there is one."""
    if not condition:
        raise RuntimeError(message)


def require_all(conditions: torch.Tensor, message: str) -> None:
    """Rejects bad values. A GPU is not waited for: it stops, as on PyTorch's own assertions."""
    if conditions.is_cuda:
        torch.ops.aten._assert_async.msg(conditions.all(), message)
    else:
        require(conditions.all(), message)
