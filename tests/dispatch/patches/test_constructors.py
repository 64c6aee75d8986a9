"""Numbers that reach a tensor without an op are rounded once."""

import array
import collections
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import tensor as imported_earlier

import samebits
from support.oracles.oracle import BF16, F16, F32, F64, FORMATS, assert_same_bits, data, rounded
from support.processes.alone import run_alone

pytestmark = [pytest.mark.usefixtures("on"), pytest.mark.filterwarnings("ignore::UserWarning")]
LEGACY = {F16: torch.HalfTensor, BF16: torch.BFloat16Tensor, F32: torch.FloatTensor}


def beside_ties(dtype):
    """Floats a little off the ties of ordinary, subnormal and the largest numbers."""
    bits, tiniest, overflow = FORMATS[dtype]
    ties = [1 + 2.0**-bits, 1 + 3 * 2.0**-bits, 2.0 ** (tiniest - 1), 3 * 2.0 ** (tiniest - 1)]
    ties.append((2 - 2.0**-bits) * 2.0 ** (overflow - 1))
    return [s * t * (1 + d) for t in ties for d in (-(2.0**-40), 0, 2.0**-40) for s in (1, -1)]


def long_integers(dtype):
    ties = [(1 << 62) + (k << 62 - FORMATS[dtype][0]) for k in (1, 3)]
    return [s * (t + d) for t in ties for d in (-1, 0, 1) for s in (1, -1)]


def with_default(dtype, construct, numbers):
    torch.set_default_dtype(dtype)
    try:
        return construct(numbers)
    finally:
        torch.set_default_dtype(F32)


class Subclass(torch.Tensor):
    pass


class Labelled(Subclass):
    def __new__(cls, numbers, label):
        return super().__new__(cls, numbers)

    def __init__(self, numbers, label):
        self.label = label


def indices(numbers, dtype):
    return torch.arange(len(numbers)).to(dtype)


SPELLINGS = {
    "tensor": lambda x, dtype: imported_earlier(x, dtype=dtype),
    "keyword": lambda x, dtype: torch.tensor(data=(tuple(x),), dtype=dtype, requires_grad=True)[0],
    "scalars": lambda x, dtype: torch.stack([torch.tensor(v, dtype=dtype) for v in x]),
    "as_tensor": lambda x, dtype: torch.as_tensor(x, dtype=dtype),
    "asarray": lambda x, dtype: torch.asarray(x, dtype=dtype),
    "new_tensor": lambda x, dtype: torch.zeros(1, dtype=dtype).new_tensor(x),
    "new": lambda x, dtype: torch.zeros(1, dtype=dtype).new(x),
    "legacy": lambda x, dtype: LEGACY[dtype](x),
    "class": lambda x, dtype: with_default(dtype, torch.Tensor, x),
    "subclass": lambda x, dtype: with_default(dtype, Subclass, x),
    "super": lambda x, dtype: with_default(dtype, lambda x: Labelled(x, "mine"), x),
    "apply_": lambda x, dtype: indices(x, dtype).apply_(lambda i: x[int(i)]),
    "map_": lambda x, dtype: torch.zeros(len(x), dtype=dtype).map_(
        indices(x, dtype), callable=lambda _, i: x[int(i)]
    ),
    "inferred": lambda x, dtype: with_default(dtype, torch.tensor, [0.5, *x])[1:],
    "array": lambda x, dtype: torch.tensor(np.array(x), dtype=dtype),
    "arrays": lambda x, dtype: torch.tensor([np.array(x)], dtype=dtype)[0],
    "NumPy scalars": lambda x, dtype: torch.tensor(list(np.array(x)), dtype=dtype),
    "NumPy scalar": lambda x, dtype: torch.stack(
        [torch.asarray(v, dtype=dtype) for v in np.array(x)]
    ),
    "tensors": lambda x, dtype: torch.tensor(list(torch.from_numpy(np.array(x))), dtype=dtype),
    "deque": lambda x, dtype: torch.tensor(collections.deque(x), dtype=dtype),
    "coo": lambda x, dtype: torch.sparse_coo_tensor([range(len(x))], x, dtype=dtype)._values(),
    "csr": lambda x, dtype: torch.sparse_csr_tensor(
        [0, len(x)], range(len(x)), x, dtype=dtype
    ).values(),
}


@pytest.mark.parametrize("dtype", [F16, BF16, F32])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_constructors_round_once(spelling, dtype):
    for numbers in beside_ties(dtype), long_integers(dtype):
        got = SPELLINGS[spelling](numbers, dtype)
        assert got.dtype is dtype
        assert list(map(repr, got.tolist())) == [repr(rounded(x, dtype)) for x in numbers]


def test_other_dtypes_and_longer_integers():
    x, n = 1 + 2.0**-11 + 2.0**-40, 2**100 + 2**76 + 1
    assert torch.tensor([n, math.inf]).tolist() == [2.0**100 + 2.0**77, math.inf]
    assert torch.tensor([n], dtype=torch.complex64).item() == 2.0**100 + 2.0**77
    assert torch.tensor([x * 1j], dtype=torch.complex32).item() == (1 + 2.0**-10) * 1j
    assert torch.tensor([1 + 2.0**-4 + 2.0**-40], dtype=torch.float8_e4m3fn).item() == 1.125
    assert torch.tensor([x, 2**62 + 1], dtype=F64).tolist() == [x, 2.0**62]
    assert torch.tensor([2**62 + 1]).item() == 2**62 + 1
    assert torch.HalfTensor(torch.Size([2, 3])).shape == torch.HalfTensor(2, 3).shape == (2, 3)


def test_a_subclass_keeps_its_type_and_follows_the_switch():
    n = 2**60 + 2**36 + 1
    made_while_on = type("Late", (torch.Tensor,), {})
    x = Labelled([n], "mine")
    assert type(x) is Labelled and x.label == "mine"
    assert x.item() == made_while_on([n]).item() == 2**60 + 2**37
    samebits.disable()
    assert made_while_on([n]).item() == Labelled([n], "").item() == torch.tensor([n, 0.5])[0].item()


def wrapped_before_the_first_enable():
    built_in, lgamma = torch.tensor, math.lgamma
    torch.tensor = lambda *args, **kwargs: built_in(*args, **kwargs)
    torch.cuda.HalfTensor = torch.HalfTensor
    math.lgamma = lambda x: lgamma(x)
    x, points = 1 + 2.0**-11 + 2.0**-40, [i / 8 for i in range(1, 200)]
    before = list(map(math.lgamma, points))
    with samebits.enabled():
        assert torch.tensor(x, dtype=F16) == torch.cuda.HalfTensor([x]) == 1 + 2.0**-10
        assert list(map(math.lgamma, points)) != before
        math.cos = None
    assert list(map(math.lgamma, points)) == before


def test_a_librarys_wrapper_around_a_built_in_function_is_no_obstacle():
    run_alone(wrapped_before_the_first_enable)


def test_a_buffer_is_not_read_as_numbers():
    buffer = array.array("d", beside_ties(F16))
    assert torch.asarray(buffer, dtype=F16).numpy().tobytes() == buffer.tobytes()
    assert torch.tensor(buffer, dtype=F16).tolist() == [rounded(x, F16) for x in buffer]


def test_a_float_just_too_large_for_int64_saturates():
    try:
        assert torch.tensor([2.0**63], dtype=torch.int64).item() == 2**63 - 1
    except RuntimeError as error:
        pytest.skip(f"this PyTorch rejects it: {error}")


def test_the_list_is_left_as_it_was_and_stock_is_stock():
    numbers = [beside_ties(BF16)]
    torch.tensor(numbers, dtype=BF16)
    assert numbers == [beside_ties(BF16)]
    with samebits.stock():
        inside = torch.tensor(numbers, dtype=BF16)
    samebits.disable()
    assert_same_bits(inside, torch.tensor(numbers, dtype=BF16))


def test_warnings_name_the_programs_line():
    torch.set_warn_always(True)
    try:
        with pytest.warns(UserWarning, match="copy construct") as caught:
            torch.tensor(torch.ones(1))
    finally:
        torch.set_warn_always(False)
    assert caught[0].filename == __file__


def scaled(x):
    return x * torch.tensor([2.0, 3.0]) + x.new_tensor([1.0, 1.0]) * math.cos(0.0)


def scriptable(x):
    return x * torch.tensor([2.0, 3.0]) + torch.as_tensor([1.0, 1.0]) * math.cos(0.0)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore")
def test_torchscript_still_knows_them():
    assert torch.jit.script(scriptable)(torch.ones(2)).tolist() == [3, 4]


@pytest.mark.filterwarnings("ignore")
def test_dynamo_and_modes_still_know_them():
    assert torch.compile(scaled, fullgraph=True)(torch.ones(2)).tolist() == [3, 4]
    with torch.device("meta"):
        assert imported_earlier(beside_ties(F16), dtype=F16).is_meta


@pytest.mark.parametrize("kind", [float, np.float64, int, np.int64])
def test_assignment_rounds_once(kind):
    x = torch.zeros(2, dtype=BF16)
    for number in beside_ties(BF16)[:24] if issubclass(kind, float) else long_integers(BF16):
        x[0] = x[1:] = kind(number)
        assert x.tolist() == [rounded(number, BF16)] * 2


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, np.longdouble, np.int8])
@pytest.mark.parametrize("dtype", [F32, F64])
def test_a_numpy_scalar_counts_as_pythons(kind, dtype):
    x = data(0, 99, dtype=dtype)
    assert (kind(3) / x).tolist() == [rounded(3 / Fraction(v), dtype) for v in x.tolist()]
    for name in "add", "sub", "mul", "floordiv", "mod", "pow":
        op = getattr(operator, name)
        assert_same_bits(op(kind(3), x), op(3, x))
        assert_same_bits(op(x, kind(3)), op(x, 3))


@pytest.mark.filterwarnings("ignore:__array_wrap__")
@pytest.mark.parametrize("shape", [(), (99,)])
def test_an_array_over_a_tensor_rounds_once(shape):
    x = data(0, 99)
    assert_same_bits(np.full(shape, 3, np.float32) / x, 3 / x)
    assert_same_bits(np.full(shape, 3, np.float32) / torch.arange(99), 3 / torch.arange(99))
