"""A fast path does what the implementation does, or leaves the call to it."""

import math

import numpy as np
import pytest
import torch

from samebits.dispatch.core import schemas
from samebits.dispatch.core.kernels import Operator
from samebits.dispatch.overrides.registration import _aten_registrations
from samebits.primitives import cpu, sums
from samebits.primitives.cpu import libraries
from support.inputs.layouts import Source, batches
from support.oracles.oracle import F32, F64, FLOATS

OTHERS = (torch.int64, torch.int64, torch.bool, torch.int32, torch.uint8, torch.complex64)
USUAL = (0, 1, 1, 2, 3, -1, 7, 0.0, -0.0, 0.1, 1.0, -2.5, 6.0)
RARE = (True, False, 300, 70000, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 1e-46, 65520.0,
        3.5e38, 1e300, math.inf, math.nan, 1 + 2**-24, 1j)  # fmt: skip
CPU, UNDEFINED = (
    torch._C.DispatchKeySet(key)
    for key in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.Undefined)
)


def with_fast_paths():
    """The registered operators that have any."""
    owners = [getattr(kernel, "__self__", None) for _, _, kernel in _aten_registrations()]
    return {x.name: x for x in owners if isinstance(x, Operator) and x.recipes}


def tensor(t, shape, dtype):
    if dtype in FLOATS:
        return t(*shape, dtype=dtype)
    if dtype is torch.bool:
        return t.mask(*shape)
    limit = t.pick(5, 2**63)
    if dtype is torch.complex64:
        return t.tensor(shape, dtype, lambda n: t.values.standard_normal(2 * n).astype(np.float32))
    kind = torch.empty(0, dtype=dtype).numpy().dtype
    return t.tensor(shape, dtype, lambda n: t.values.integers(-limit, limit, n).astype(kind))


def call_of(name, seed):
    """Arguments as the dispatcher gives them. Half of the seeds give only ordinary ones."""
    is_odd = seed % 2
    t = Source(seed, plain=not is_odd, ordinary=not is_odd)
    shape, dtype = t.shape(room=t.pick(40, 40, 40, 2500)), t.pick(t.dtype, t.dtype, t.pick(*OTHERS))
    args, kwargs, tensors = [], {}, []

    origin = t.pick(0, 0, 2**24 - 4, -(2**24)) if is_odd and name != "aten::arange" else 0

    def number():
        if "arange" in name:  # whose memory follows its bounds
            bound = t.pick(*USUAL, True, math.nan, 300)
            return bound + origin if origin and len(args) < 2 else bound
        return t.pick(*(RARE if is_odd and t.chance(0.4) else USUAL))

    def operand():
        if tensors and t.chance(0.2) and not (name == "aten::copy_" and shape):
            return number()
        if tensors and is_odd and t.chance(0.2):  # shares memory with the first
            x = tensors[0]
            return t.pick(x, x.as_strided(x.shape[::-1], x.stride()[::-1]), x[(slice(1),) * x.ndim])
        own = t.pick(*FLOATS, *OTHERS) if tensors and t.chance(0.3) else dtype
        sizes = shape if not tensors or t.chance(0.6) else t.pick(t.part_of(shape), [2, *shape])
        x = tensor(t, sizes, own)
        tensors.append(
            x._neg_view() if name == "aten::copy_" and own in FLOATS and t.chance(0.05) else x
        )
        return tensors[-1]

    makers = {
        "Tensor": operand,
        "number": number,
        "float": lambda: t.pick(0.25, 1.0),
        "bool": lambda: t.chance(0.3),
        "int": lambda: t.pick(t.dim(shape), t.dim(shape), 30),
        "List[int]": lambda: t.dims(shape),
        "str": lambda: t.pick("none", "tanh"),
        "Device": lambda: torch.device("cpu"),
    }
    options = {"layout": lambda: torch.strided, "pin_memory": lambda: False}
    options["dtype"] = lambda: t.pick(F32, F64, *FLOATS, *OTHERS)
    is_cut = False
    for argument in schemas.handle(name).schema().arguments:
        kind = str(argument.type)
        if argument.has_default_value() and (t.chance(0.5) or (is_cut and not argument.kwarg_only)):
            is_cut = True
            continue
        make = (
            options.get(argument.name)
            or makers[
                kind.removeprefix("Optional[").removesuffix("]" * kind.startswith("Optional["))
            ]
        )
        value = None if kind.startswith("Optional") and t.chance(0.15) else make()
        if argument.kwarg_only:
            kwargs[argument.name] = value
        else:
            args.append(value)
    return args, kwargs, tensors


def bits(x):
    """All that a program can see of a tensor. NaNs count as one."""
    if isinstance(x, tuple):
        return [bits(item) for item in x]
    values = x.resolve_neg().flatten().tolist()
    return x.dtype, x.shape, x.stride(), repr(values)


def outcome(operator, seed):
    args, kwargs, tensors = call_of(operator.name, seed)
    try:
        result = operator.kernel(CPU if tensors else UNDEFINED, *args, **kwargs)
    except Exception as error:
        return type(error), str(error), bits(tuple(tensors))
    return bits(result), [result is x for x in tensors], bits(tuple(tensors))


@batches
def test_each_gives_what_its_implementation_gives(on, batch, monkeypatch):
    for name, operator in with_fast_paths().items():
        is_pointwise = all(recipe[0].name in ("FORMULA", "INTEGERS") for recipe in operator.recipes)
        seeds = range(batch * 1000, batch * 1000 + (8 if is_pointwise else 100))
        got = [outcome(operator, seed) for seed in seeds]
        with monkeypatch.context() as patch:
            patch.setattr(cpu.native, "run_fast_path", lambda *call: None)
            for seed, fast in zip(seeds, got, strict=True):
                assert fast == outcome(operator, seed), (name, seed)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("alpha", [1, 1.0])
def test_an_alpha_of_one_is_a_plain_sum(on, dtype, alpha):
    """float32 rounds this sum to a tie, which an fma would not meet."""
    x, number = torch.ones(2, dtype=dtype), torch.finfo(dtype).eps / 2 + 2**-30
    assert x.add(number, alpha=alpha).tolist() == [1, 1]
    assert torch.ops.aten.add.Scalar(x, number, alpha).tolist() == [1, 1]
    assert x.add_(number, alpha=alpha).tolist() == [1, 1]


def test_each_takes_some_ordinary_call(on):
    def is_taken(operator, seed):
        args, kwargs, _ = call_of(operator.name, seed)
        return cpu.native.run_fast_path(operator.recipes, tuple(args), kwargs) is not None

    operators = with_fast_paths().values()
    assert not [x.name for x in operators if not any(is_taken(x, 2 * i) for i in range(200))]


def test_the_commonest_ops_have_one(on):
    names = """add.Tensor add_.Tensor sub.Tensor mul.Tensor div.Tensor exp tanh relu gelu silu neg
        copy_ fill_.Scalar arange clamp _softmax tanh_backward max"""
    assert {f"aten::{name}" for name in names.split()} <= with_fast_paths().keys()


@pytest.mark.parametrize("seed", range(20))
def test_tensors_read_alike_without_the_stable_abi(kernels, seed):
    t = Source(seed)
    x = t(*t.shape())
    try:
        assert not cpu.native.use_stable_abi(lambda name: 0)
        through_python = sums.running_total(x, 0)
    finally:
        assert cpu.native.use_stable_abi(libraries.stable_function)
    assert bits(sums.running_total(x, 0)) == bits(through_python)
