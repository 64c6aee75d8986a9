"""Runs an optimiser's step as one formula, so that a parameter costs one call and not a dozen.

PyTorch's own single-tensor function runs once, on symbols. They note its elementwise ops, and the
formulas of those ops, in that order, are the step. So the bits are those of the ops.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from samebits.dispatch.core import above_autograd
from samebits.ops.elementwise import arithmetic, functions, selection
from samebits.primitives.elementwise import Formula, identity
from samebits.primitives.expression import Value, fma

_MOST_OPERANDS, _MOST_RESULTS = 16, 4  # of a formula
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

Step = tuple[Callable[..., Value], tuple[int, ...]]
"""A formula and its sources: tensors and then steps count from 0, and numbers from -1 down."""


def is_modest(x: Any) -> bool:
    """Whether this is a number that a formula takes, and that no op would reject."""
    return isinstance(x, (int, float)) and type(x) is not bool and abs(x) < 2**63


def is_intercepted() -> bool:
    """Whether a mode or a transform waits for the ops. A default device is only for factories."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack())
    )


def have_own_memory(*tensors: Tensor) -> bool:
    """Whether these, of one dtype and shape, can be read and written as they are, in any order.

    A gradient may be a zero tensor, which has no memory.
    """
    storages, size = set(), tensors[0].element_size()
    for x in tensors:
        if x.is_neg() or (x.is_inference() and not torch.is_inference_mode_enabled()):
            return False
        storages.add(x.data_ptr() - size * int(x.storage_offset()))
    if 0 in storages:
        return not tensors[0].numel()
    if len(storages) == len(tensors):
        return True
    starts, length = sorted(x.data_ptr() for x in tensors), tensors[0].nbytes
    are_apart = all(b - a >= length for a, b in itertools.pairwise(starts))
    return are_apart and all(x.is_contiguous() for x in tensors)


class _Symbol:
    """Stands for a tensor. What it cannot do raises AttributeError or TypeError."""

    __slots__ = ("device", "dtype", "position", "trace")
    is_sparse = False

    def __init__(self, trace: "_Trace", position: int) -> None:
        self.trace, self.position = trace, position
        self.device, self.dtype = trace.device, trace.dtype

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no value")

    def __rtruediv__(self, number: float) -> "_Symbol":
        return self.trace.apply(_DIVIDE, number, self)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any, options: Any = None) -> Any:
        if function is torch.is_complex:
            return False
        if function is not torch.maximum or not isinstance(out := (options or {}).get("out"), cls):
            return NotImplemented
        out.position = out.trace.apply(_MAXIMUM, *args).position
        return out


class _Trace:
    def __init__(self, like: Tensor, tensors: int) -> None:
        self.device, self.dtype, self.tensors = like.device, like.dtype, tensors
        self.steps: list[Step] = []
        self.numbers: list[float] = []

    def _position(self, x: Any) -> int:
        if type(x) is _Symbol:
            return x.position
        if not is_modest(x):
            raise TypeError("expected a number of modest size")
        self.numbers.append(x)
        return -len(self.numbers)

    def apply(self, formula: Callable[..., Value], *sources: Any) -> _Symbol:
        self.steps.append((formula, tuple(map(self._position, sources))))
        return _Symbol(self, self.tensors + len(self.steps) - 1)


def _define(name: str, op: Any, keyword: str = "", operator: str = "") -> Any:
    """Gives symbols a method, in place too. `keyword` names a last operand, which defaults to 1."""
    formula = getattr(op, "formula", op)

    def method(x: _Symbol, /, *others: Any, **options: Any) -> _Symbol:
        last = [options.pop(keyword, 1)] if keyword else []
        if options:
            raise TypeError("unknown option")
        return x.trace.apply(formula, x, *others, *last)

    def in_place(x: _Symbol, /, *others: Any, **options: Any) -> _Symbol:
        x.position = method(x, *others, **options).position
        return x

    methods = {name: method, f"{name}_": in_place}
    if operator:
        methods |= {f"__{operator}__": method, f"__i{operator}__": in_place}
    for attribute, function in methods.items():
        setattr(_Symbol, attribute, function)
    return formula


_define("add", lambda x, y, alpha: fma(alpha, y, x), "alpha", "add")
_define("mul", arithmetic.mul, operator="mul")
_define("neg", lambda x: -x, operator="neg")
_define("abs", abs)
_define("sqrt", functions.sqrt_)
_define("lerp", arithmetic.lerp_steps)
_define("addcmul", arithmetic.addcmul, "value")
_define("addcdiv", arithmetic.addcdiv, "value")
_DIVIDE = _define("div", arithmetic.div, operator="truediv")
_MAXIMUM = _define("maximum", selection.maximum)


@functools.lru_cache(maxsize=64)
def _compiled(tensors: int, steps: tuple[Step, ...], results: tuple[int, ...]) -> Formula:
    def step(*operands: Value) -> tuple[Value, ...]:
        values, numbers = list(operands[:tensors]), operands[tensors:]
        for formula, sources in steps:
            values.append(formula(*[values[i] if i >= 0 else numbers[~i] for i in sources]))
        return tuple(values[i] for i in results)

    return Formula(step)


class _Plan:
    """The step of all parameters that have one dtype and equal counters."""

    def __init__(
        self, single: Callable[..., None], row: Sequence[Tensor | None], options: dict[str, Any]
    ) -> None:
        tensors = [x for x in row if x is not None and x.ndim]
        trace = _Trace(tensors[0], len(tensors))
        symbols = [_Symbol(trace, i) for i in range(len(tensors))]
        self.counters = [x.clone() for x in row if x is not None and not x.ndim]
        of_symbols, of_counters = iter(symbols), iter(self.counters)
        single(
            *[[] if x is None else [next(of_symbols if x.ndim else of_counters)] for x in row],
            **options,
        )
        self.written = [i for i, symbol in enumerate(symbols) if symbol.position != i]
        self.numbers = trace.numbers
        if len(tensors) + len(self.numbers) > _MOST_OPERANDS or len(self.written) > _MOST_RESULTS:
            raise TypeError("too large for a formula")
        results = tuple(symbols[i].position for i in self.written)
        self.kernel = _compiled(len(tensors), tuple(trace.steps), results)

    def run(self, tensors: Sequence[Tensor], counters: Sequence[Tensor]) -> None:
        written = tuple([tensors[i] for i in self.written])
        self.kernel.without_promotion((*tensors, *self.numbers), written)
        for counter, value in zip(counters, self.counters, strict=True):
            identity.without_promotion((value,), counter)
        torch.autograd.graph.increment_version((*written, *counters))


def _sees_no_ops() -> bool:
    """Whether no receipt, graph, transform or mode would notice that the ops are not called."""
    return above_autograd.shortcuts_allowed and not (
        torch.compiler.is_compiling()
        or torch.is_grad_enabled()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or is_intercepted()
    )


def _split(row: Sequence[Any]) -> tuple[list[Tensor], list[Tensor]] | None:
    """The tensors of one parameter's shape, and its counters. None if any is not plain."""
    tensors, counters, dtype, shape = [], [], row[0].dtype, row[0].shape
    for x in row:
        if type(x) not in _PLAIN_TYPES or not x.is_cpu or x.layout is not torch.strided:
            return None
        if x.dtype is dtype and x.shape == shape:
            tensors.append(x)
        elif x.shape == () and x.is_floating_point() and have_own_memory(x):
            counters.append(x)
        else:
            return None
    if not shape or dtype not in (torch.float32, torch.float64):
        return None
    return (tensors, counters) if have_own_memory(*tensors) else None


def in_one_pass(single: Callable[..., None], *lists: Any, **options: Any) -> None:
    """Gives the bits of `single`, whose lists have an entry for each parameter, or are empty."""
    are_regular = all(type(x) is list and len(x) in (0, len(lists[0])) for x in lists)
    if not (_sees_no_ops() and are_regular and not options.get("differentiable")):
        return single(*lists, **options)
    plans: dict[tuple[Any, ...], _Plan | None] = {}
    for i in range(len(lists[0])):
        plan, parts = None, _split([x[i] for x in lists if x])
        if parts:
            key = parts[0][0].dtype, *[(x.dtype, x.tolist()) for x in parts[1]]
            if key not in plans:
                try:
                    plans[key] = _Plan(single, [x[i] if x else None for x in lists], options)
                except (AttributeError, TypeError):
                    plans[key] = None
            plan = plans[key]
        if plan and parts:
            plan.run(*parts)
            continue
        own = [x[i : i + 1] for x in lists]
        single(*own, **options)
        for whole, part in zip(lists, own, strict=True):
            whole[i : i + 1] = part  # SGD fills in a missing buffer
    return None
