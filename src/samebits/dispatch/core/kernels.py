"""The Python kernels that PyTorch's dispatcher calls below autograd."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.dispatch.core import (
    capture,
    devices,
    fenv,
    foreign,
    overlap,
    refusal,
    schemas,
    stock,
    stock_errors,
    storages,
)
from samebits.dispatch.core.carrier import Carrier
from samebits.dispatch.core.catalogue import Entry
from samebits.dispatch.core.devices import ArgumentKey
from samebits.dispatch.core.stock import Call, is_active
from samebits.dispatch.core.variants import IrregularOutput, variant_of
from samebits.errors import UnsupportedOpError
from samebits.ops import cuda
from samebits.ops.define.declare import BETWEEN_DEVICES, FAST_PATHS, Defer, DeferToCpu, Inputs
from samebits.ops.untouched import touches_memory
from samebits.primitives import cpu
from samebits.primitives.bypass import thread
from samebits.primitives.cpu.modes import is_default as _has_default_mode
from samebits.primitives.nests import leaves, tensors_in

Kernel = Callable[..., Any]

_autocast_is_on = torch._C._is_any_autocast_enabled
_is_tracing = capture.is_tracing
_INTEGERS = cpu.Declined.INTEGERS
_VALUES = frozenset((bool, int, float, type(None)))
_COEFFICIENTS = ("alpha", "beta", "value")
_input_kinds = devices.input_kinds
_overlaps_itself = overlap.overlaps_itself


def _is_complex(values: Any) -> bool:
    return any(
        isinstance(x, complex) or getattr(getattr(x, "dtype", x), "is_complex", None) is True
        for x in leaves(values)
    )


def is_random(name: str) -> bool:
    op, _, overload = name.partition(".")
    tags = torch._C._get_operation_overload(op, overload)[2]
    types = [kind for _, kind in schemas.signature(name).inputs]
    return torch.Tag.nondeterministic_seeded in tags or "Optional[Generator]" in types


class Operator:
    """One overload below autograd: runs our implementation, or else refuses."""

    def __init__(self, name: str, entry: Entry, below: stock.StockKernel | None = None) -> None:
        self.name, self.entry = name, entry
        self.stock = below or stock.below(name)

    @functools.cached_property
    def on_cuda(self) -> "CudaOperator":
        return CudaOperator(self.name, self.entry, self.stock)

    @functools.cached_property
    def carrier(self) -> Carrier:
        return Carrier(self.name, self.entry, self.stock, self.written)

    def implementation(self, on: Inputs) -> Kernel | None:
        declaration = self.entry.declarations.get(on)
        if declaration is None:
            return None
        if declaration.implementation is None:
            return lambda *args, **kwargs: Defer()
        return variant_of(declaration.implementation, self.name, self.entry.origins.get(on))

    @functools.cached_property
    def implementations(self) -> dict[str, Kernel | None]:
        return {on: self.implementation(on) for on in ("dense", "complex", "sparse")}

    @functools.cached_property
    def integers_pass(self) -> bool:
        return not (is_random(self.name) or refusal.is_of_vendor_library(self.name))

    @functools.cached_property
    def touches_memory(self) -> bool:
        return self.name.startswith("aten::") and touches_memory(schemas.family(self.name))

    @functools.cached_property
    def written(self) -> list[ArgumentKey]:
        """The positions, or keywords, of the arguments that the op writes."""
        return [
            argument.name if argument.kwarg_only else i
            for i, argument in enumerate(schemas.handle(self.name).schema().arguments)
            if argument.alias_info and argument.alias_info.is_write
        ]

    @functools.cached_property
    def destinations(self) -> list[ArgumentKey]:
        """Those for which it matters whether they overlap themselves."""
        return self.written if overlap.depends_on_order(self.name) else []

    @functools.cached_property
    def scalars(self) -> list[tuple[ArgumentKey, bool]]:
        return stock_errors.scalar_arguments(self.name)

    @functools.cached_property
    def first_scalar(self) -> float:
        return min((key for key, _ in self.scalars if isinstance(key, int)), default=math.inf)

    @functools.cached_property
    def recipes(self) -> tuple[tuple[Any, ...], ...]:
        """Those of the dense implementation's fast paths."""
        dense, signature = self.entry.declarations.get("dense"), schemas.signature(self.name)
        if not (dense and dense.implementation) or signature.outs:
            return ()
        in_place = signature.mutates_first
        return tuple(
            path.recipe(in_place=in_place, has_scalars=bool(self.scalars))
            for path in FAST_PATHS.get(dense.implementation, ())
        )

    def kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if thread.is_bypassed() or (stock.open_blocks and stock.is_chosen()):
            return self.stock(keys, args, kwargs)
        if not _has_default_mode():
            return fenv.call_in_default(self.kernel, keys, *args, **kwargs)
        inputs, is_traced, result = _input_kinds.get(keys.raw_repr()), _is_tracing(), None
        if (recipes := self.recipes) and inputs in ("dense", "factory") and not is_traced:
            result = cpu.native.run_fast_path(recipes, args, kwargs)
            if result is not None and result is not _INTEGERS:
                return result
        if storages.shrunken and self.touches_memory:
            storages.require_whole((*args, *kwargs.values()))
        if is_traced and any(d.implementation for d in self.entry.declarations.values()):
            return self.unnoted((keys, args, kwargs))
        if _autocast_is_on() and self.entry.declarations:  # our own nested ops must not be cast
            with torch._C._DisableAutocast():
                return self.kernel(keys, *args, **kwargs)
        if inputs != "dense" or "device" in kwargs:
            inputs = devices.input_kind(keys, kwargs)
            if inputs.startswith("carried "):
                return self.carried((keys, args, kwargs), inputs.removeprefix("carried "))
        for key in self.destinations:
            if _overlaps_itself(kwargs[key] if isinstance(key, str) else args[key]):
                return self.write_apart(self.kernel, (keys, args, kwargs), key)
        if result is _INTEGERS:
            return self.for_integers((keys, args, kwargs))
        if inputs != "dense" and inputs.startswith("cuda "):
            return self.on_cuda.run(keys, args, kwargs, inputs.removeprefix("cuda "))
        return self.run(keys, args, kwargs, inputs)

    def unnoted(self, call: Call) -> Any:
        """For a call with the tracer still on, which cannot see what our primitives compute."""
        keys, args, kwargs = call
        results = schemas.handle(self.name).schema().returns
        if capture.tracer_awaits_ops() and any("Tensor" in str(x.type) for x in results):
            return self.stock(*call)  # it only calls an op that is noted, and is ours in turn
        with capture.tracer_paused():
            return self.kernel(keys, *args, **kwargs)

    def carried(self, call: Call, inputs: str) -> Any:
        """For a device without kernels of ours."""
        if self.carrier.stays:
            return self.run(*call, inputs)
        if self.carrier.is_refused(call):
            return self.undeclared(call, "other")
        return self.carrier.run(self.kernel, call)

    def run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: str) -> Any:
        function = self.implementations.get(inputs)
        if function is None:
            return self.undeclared((keys, args, kwargs), inputs)
        if (kwargs or len(args) > self.first_scalar) and stock_errors.has_huge_scalar(
            self.scalars, args, kwargs
        ):
            self.raise_as_stock((keys, args, kwargs))
        try:
            result = function(*args, **kwargs)
        except NotImplementedError as error:
            reason = str(error)
        except Exception as error:
            return self.recover((keys, args, kwargs), error)
        else:
            return result if type(result) is Tensor else self.finish((keys, args, kwargs), result)
        return self.undeclared((keys, args, kwargs), inputs, reason)

    def untouched_kernel(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        """PyTorch's kernel, for any tensors, but in a fixed order of reads and writes."""
        if not is_active():
            return self.stock(keys, args, kwargs)
        if not _has_default_mode():
            return fenv.call_in_default(self.untouched_kernel, keys, *args, **kwargs)
        if storages.shrunken and self.touches_memory:
            storages.require_whole((*args, *kwargs.values()))
        is_on_cpu = _input_kinds.get(keys.raw_repr()) == "dense" and "device" not in kwargs
        if not is_on_cpu and devices.input_kind(keys, kwargs).startswith("carried "):
            return self.carrier.run(self.untouched_kernel, (keys, args, kwargs))
        for key in self.destinations:
            if _overlaps_itself(kwargs[key] if isinstance(key, str) else args[key]):
                return self.write_apart(self.untouched_kernel, (keys, args, kwargs), key)
        return self.stock(keys, self.read_first(args, kwargs), kwargs)

    def write_apart(self, kernel: Kernel, call: Call, key: ArgumentKey) -> Any:
        """Runs a kernel whose destination at `key` overlaps itself."""
        keys, args, kwargs = call
        out = kwargs[key] if isinstance(key, str) else args[key]
        stock_errors.require_memory(out)
        if overlap.is_expanded(out):  # most ops do not allow it
            (self.on_cuda if out.is_cuda else self).raise_as_stock(call)

        def run(apart: Tensor) -> Any:
            if isinstance(key, str):
                return kernel(keys, *args, **kwargs | {key: apart})
            return kernel(keys, *args[:key], apart, *args[key + 1 :], **kwargs)

        return overlap.write(self.name, out, run)

    def finish(self, call: Call, result: Any) -> Any:
        if isinstance(result, Defer):
            keys, args, kwargs = call
            args, kwargs = result.arguments(args, kwargs)
            return self.deferred((keys, self.read_first(args, kwargs), kwargs), result)
        return result

    def deferred(self, call: Call, defer: Defer | None = None) -> Any:
        """PyTorch's kernel, to which an implementation deferred, or else for integers alone."""
        return self.stock(*call)

    def read_first(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Copies the inputs that share memory with an output in a way that PyTorch cannot judge.

        It raises for dense tensors that overlap in part; others it would read while it writes.
        """
        for key in self.written:
            out = kwargs[key] if isinstance(key, str) else args[key]
            if isinstance(out, Tensor):
                args = tuple(
                    [x if x is out or type(x) in _VALUES else _apart(x, out) for x in args]
                )
        return args

    def recover(self, call: Call, error: Exception) -> Any:
        if isinstance(error, IrregularOutput):
            self.raise_as_stock(call)
            return error.store()
        if isinstance(error, UnsupportedOpError):
            raise UnsupportedOpError(f"{self.name} cannot run, because {error}") from None
        keys, args, kwargs = call
        if args and isinstance(args[0], Tensor) and args[0]._is_zerotensor() and not self.written:
            # PyTorch gives such zeros memory before any op but add.Scalar, mul.Scalar and a few.
            return self.kernel(keys, torch.zeros_like(args[0]), *args[1:], **kwargs)
        if stock_errors.may_be_bad_input(error):
            self.raise_as_stock(call)
        raise error

    def raise_as_stock(self, call: Call) -> None:
        stock_errors.raise_as_stock(self.stock, devices.with_cpu_generators(call), self.written)

    def undeclared(self, call: Call, inputs: str, reason: str = "") -> Any:
        keys, args, kwargs = call
        if inputs == "meta":
            return self.stock(*call)
        if self.is_allowed():
            with foreign.inside_allowed():
                return self.stock(*call)
        values = (*args, *kwargs.values())
        # Beside integer tensors, PyTorch converts a real coefficient to their dtype.
        others = (x for k, x in kwargs.items() if k not in _COEFFICIENTS or type(x) is not float)
        has_floats = refusal.touches_floats((*args, *others) if self.entry.declarations else values)
        may_be_complex = inputs == "dense" and self.implementations["complex"]
        if may_be_complex and (has_floats or kwargs) and _is_complex(values):
            return Operator.run(self, keys, args, kwargs, "complex")
        if self.integers_pass and not (has_floats or reason):
            return self.for_integers(call)
        if inputs in ("dense", "complex") and self.entry.declarations and not refusal.warn_only:
            self.raise_as_stock(call)  # bad input is not a matter of reproducibility
        return refusal.refuse_or_run(self.name, self.stock, call, reason)

    def for_integers(self, call: Call) -> Any:
        """They are the same everywhere. The result is judged too: erf(1) is a float."""
        keys, args, kwargs = call
        result = self.deferred((keys, self.read_first(args, kwargs), kwargs))
        if refusal.touches_floats((result,)) and not isinstance(result, float):
            refusal.refuse(self.name, (*args, *kwargs.values(), result))
        return result

    def is_allowed(self) -> bool:
        if self.name.startswith("aten::"):
            return False
        is_judged_above = schemas.is_composite(self.name) and not self.entry.declarations
        return is_judged_above or foreign.is_allowed(self.name)


class CudaOperator(Operator):
    """The same overload for a call with a CUDA tensor, device or generator."""

    def __init__(self, name: str, entry: Entry, below: stock.StockKernel | None = None) -> None:
        super().__init__(name, entry, below)
        self.family = schemas.family(name)
        self.is_ours = any(d.implementation for d in entry.declarations.values())
        dense = entry.declarations.get("dense")
        # The kernel that calls other ops is found under the CPU's key: CUDA may have a fused one.
        self.composite = stock.displaced(name, "CPU") if dense and dense.composed else None

    def run(self, keys: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: str) -> Any:
        if self.composite and inputs == "dense" and schemas.has_kernel(self.name, "CUDA"):
            return self.composite(keys, args, kwargs)
        if self.is_ours and self.family not in BETWEEN_DEVICES:
            keys, args, kwargs = devices.on_one_device((keys, args, kwargs), self.written)
        return super().run(keys, args, kwargs, inputs)

    def deferred(self, call: Call, defer: Defer | None = None) -> Any:
        _, args, kwargs = call
        if type(defer) is not DeferToCpu and (
            not self.is_ours
            or (defer and refusal.touches_floats(tensors_in((*args, *kwargs.values()))))
            or cuda.takes_integers(self.family, args, kwargs)
        ):
            return self.stock(*call)
        return devices.through_cpu(self.stock, call, self.written)

    def raise_as_stock(self, call: Call) -> None:
        """The CPU's kernel is the judge: CUDA's would find a bad value by killing the context."""
        super().raise_as_stock(devices.copy_on_cpu(call))


def _apart(x: Any, out: Tensor) -> Any:
    if isinstance(x, list):
        return [_apart(item, out) for item in x]
    if stock_errors.shares_memory(x, out) and not (
        stock_errors.is_dense(x) and stock_errors.is_dense(out)
    ):
        return x.clone()
    return x


def cuda_kernel(name: str, entry: Entry, on: Inputs, key: str) -> Kernel:
    """Takes the place of a CUDA kernel that differs from the CPU's, which is left alone."""
    implementation = entry.declarations[on].implementation
    assert implementation
    function = variant_of(implementation, name, entry.origins.get(on))
    own, operator = stock.displaced(name, key), Operator(name, entry)
    positions = stock.tensor_positions(name)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        # Our own implementations, which bypass the other kernels, rely on this one too.
        defer = Defer() if stock.open_blocks and stock.is_chosen() else function(*args, **kwargs)
        if not isinstance(defer, Defer):
            return defer
        args, kwargs = defer.arguments(args, kwargs)
        call = keys, stock.with_tensors(args, positions), kwargs
        if type(defer) is DeferToCpu:
            return devices.through_cpu(operator.stock, call, operator.written)
        return own(*call)

    return kernel
