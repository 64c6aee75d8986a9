"""Prints, as JSON, the declared ops and the dtypes that no golden case with a fingerprint reaches.

It is a script because it has to wrap the implementations before samebits is first switched on.
"""

import collections
import contextlib
import dataclasses
import inspect
import json
import sys

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from samebits.dispatch.core import catalogue, schemas
from samebits.evidence.golden import check, records
from samebits.evidence.golden.case import DTYPES, is_float
from samebits.evidence.golden.cases import op_cases
from samebits.evidence.golden.derivative_case import DerivativeCase
from samebits.ops.define.declare import Defer, Kind
from samebits.primitives.nests import leaves

calls, depth = [], 0


def dtype_of(args, kwargs, result):
    values = list(leaves([*args, *kwargs.values()]))
    floats = [x.dtype for x in values if is_float(x)]
    told = kwargs.get("dtype")
    if floats and not (told and "device" in kwargs):
        return max(floats, key=lambda dtype: dtype.is_complex)
    if told is not None and (told.is_floating_point or told.is_complex):
        return told
    has_integers = any(getattr(x, "dtype", None) is torch.int64 for x in values)
    return torch.int64 if has_integers and any(map(is_float, leaves(result))) else None


def watched(key, function):
    """What an implementation below autograd calls for its own purposes does not count."""

    def implementation(*args, **kwargs):
        global depth
        hides = key[1] != "autograd"
        depth += hides
        try:
            result = function(*args, **kwargs)
        finally:
            depth -= hides
        if not (depth or (isinstance(result, Defer) and not hides)):
            calls.append((key, dtype_of(args, kwargs, result), args, kwargs))
        return result

    implementation.__signature__ = inspect.signature(function)
    return implementation


def is_passed_on(name):
    """Whether the op is composed, or has an implementation that only a GPU would reach."""
    declared = getattr(catalogue.aten().get(name), "declarations", {})
    is_composed = "dense" in declared and declared["dense"].composed
    return is_composed or not declared.keys().isdisjoint(("cuda", "cuda sparse"))


class PassedOnCalls(TorchDispatchMode):
    """Sees the ops that have no implementation to wrap."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result, kwargs = op(*args, **kwargs or {}), kwargs or {}
        if is_passed_on(op.name()):
            calls.append(((op.name(), "dense"), dtype_of(args, kwargs, result), args, kwargs))
        return result


def watching(name):
    """A mode would keep other ops from their shortcuts."""
    calls.clear()
    return PassedOnCalls() if is_passed_on(name) else contextlib.nullcontext()


def watch_all():
    """The overloads that need a case, but for the spellings that derive from another."""
    wanted = set()
    for name, entry in catalogue.aten().items():
        for on, declared in entry.declarations.items():
            key = entry.origins.get(on, name), on
            if on.startswith("cuda"):  # a GPU has to give the fingerprints of the CPU's route
                wanted.add((entry.origins.get("dense", key[0]), "dense"))
            elif declared.implementation and declared.kind is not Kind.REFUSED:
                function = watched(key, declared.implementation)
                entry.declarations[on] = dataclasses.replace(declared, implementation=function)
                wanted.add(key)
            elif declared.composed:
                wanted.add(key)
    return wanted


def converted(x, old, new):
    if isinstance(x, (list, tuple)):
        return [converted(item, old, new) for item in x]
    if isinstance(x, torch.Tensor) and x.dtype is old:
        y = x.detach().to(new, copy=True)
        return y.requires_grad_(x.requires_grad and is_float(y))
    return new if x is old else x


def takes(key, sample, dtype):
    """Whether a call that some case made reaches the same implementation with another dtype."""
    old, args, kwargs = sample
    if not schemas.signature(key[0]).outs:
        kwargs = {name: x for name, x in kwargs.items() if name != "out"}
    with contextlib.suppress(RuntimeError, TypeError, ValueError):
        args = converted(args, old, dtype)
        kwargs = {name: converted(x, old, dtype) for name, x in kwargs.items()}
        with watching(key[0]), torch.set_grad_enabled(key[1] == "autograd"):
            schemas.overload(key[0])(*args, **kwargs)
        return any(call[:2] == (key, dtype) for call in calls)
    return False


def is_spelling(name, reached):
    relatives = (other for other, _ in reached if schemas.family(other) == schemas.family(name))
    return is_passed_on(name) and any(schemas.is_variant_of(name, other) for other in relatives)


def _counts(case):
    """Those of derivatives have a test of their own, and fewer dtypes."""
    return not isinstance(case, DerivativeCase)


def gaps(recorded):
    wanted, reached = watch_all(), collections.defaultdict(dict)
    with check.running():
        for case in (c for c in op_cases().values() if c.is_available and _counts(c)):
            for label in recorded.get(case.name, {}):
                with watching(f"aten::{case.op}"):
                    case.result(label, torch.device("cpu"))
                for key, dtype, *call in calls:
                    reached[key].setdefault(dtype, (dtype, *call))
        found = [" ".join(key) for key in wanted - set(reached) if not is_spelling(key[0], reached)]
        for key, samples in reached.items():
            sample = samples.get(torch.float32) or next(iter(samples.values()))
            for name in DTYPES:
                dtype = getattr(torch, name)
                if dtype not in samples and takes(key, sample, dtype):
                    found.append(" ".join((*key, name)))
    return sorted(found)


if __name__ == "__main__":
    recorded = records.read()
    for forgotten in sys.argv[1:]:  # "case" or "case:dtype"
        name, _, label = forgotten.partition(":")
        recorded[name] = {k: v for k, v in recorded[name].items() if label and k != label}
    print(json.dumps(gaps(recorded)))
