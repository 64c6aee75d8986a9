"""Makes an op of an elementwise formula: defaults, type promotion and broadcasting."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import torch
from torch import Tensor

from samebits.ops.define.declare import fast_paths
from samebits.primitives.cpu import Declined
from samebits.primitives.dtypes import is_integral, result_type
from samebits.primitives.elementwise import Formula, promoted
from samebits.primitives.expression import Value
from samebits.primitives.fast_paths import INTEGERS, of_formula

Coefficient = Annotated[Any, "a Value that takes no part in type promotion"]


def pointwise(
    formula: Callable[..., Any], *, wide: bool = False, integers: bool = False
) -> Callable[..., Any]:
    """The op of a formula whose parameters are the schema's, in order and with their defaults.

    Those annotated `Value` or `Coefficient` vary; the formula is traced anew for each setting of
    the others. Integer inputs give the default float dtype if `integers`, and else are left to
    PyTorch. A `wide` formula works in float64.
    """
    parameters = inspect.signature(formula).parameters.values()
    names = [p.name for p in parameters]
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    varying = [p for p in parameters if p.annotation in (Value, Coefficient)]
    varying_names = [p.name for p in varying]
    promotes = [p.annotation is Value for p in varying]
    plain_count = len(names) if len(names) == len(varying) else -1

    def traced(*values: Value, **options: Any) -> Any:
        return formula(**dict(zip(varying_names, values, strict=True)), **options)

    kernel = Formula(traced, wide=wide)

    @functools.wraps(formula)
    def op(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        chosen = kernel
        if kwargs or len(args) != plain_count:
            options = defaults | dict(zip(names, args, strict=False)) | kwargs
            args = tuple(options.pop(name) for name in varying_names)
            chosen = kernel.given(**options) if options else kernel
        result = chosen.without_promotion(args, out)
        if type(result) is not Declined:
            return result
        if result is Declined.INTEGERS and not integers:
            raise NotImplementedError
        dtype = result_type(x for x, counts in zip(args, promotes, strict=True) if counts)
        if is_integral(dtype):
            if not integers:
                raise NotImplementedError
            dtype = torch.get_default_dtype()
        return chosen(*promoted(args, dtype), dtype=dtype, out=out)

    del op.__wrapped__  # the dispatcher looks for `out` in the signature
    op.formula = formula  # type: ignore[attr-defined]
    fixed = names[len(varying) :]
    if names[: len(varying)] != varying_names or not defaults.keys() >= set(fixed):
        return op
    usual = kernel.given(**{name: defaults[name] for name in fixed}) if fixed else kernel
    paths = of_formula(usual, varying_names, defaults), *[INTEGERS] * (not integers)
    return fast_paths(*paths)(op)


def wide_pointwise(formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return pointwise(formula, wide=True)


def real_function(formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return pointwise(formula, integers=True)


def wide_real_function(formula: Callable[..., Any]) -> Callable[..., Tensor]:
    return pointwise(formula, wide=True, integers=True)
