import hashlib
import math
import struct

import numpy as np
import pytest
import torch

from samebits import fingerprint
from support.oracles.oracle import BF16, FLOATS, data, scattered


def test_the_encoding_is_the_documented_one():
    encoded = b"map:1:1str:1:alist:1:2tensor:12:float32[1,2]"
    encoded += struct.pack("<f", -0.0) + b"\xff" * 4 + b"int:2:ff"
    value = {"a": [torch.tensor([[-0.0, math.nan]]), 255]}
    assert fingerprint(value) == hashlib.sha256(encoded).hexdigest()


@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7), (3, 300, 700), (1, 1, 300_000)])
@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_layout_does_not_count(shape, dtype):
    x = data(0, *shape, dtype=dtype)
    assert fingerprint(scattered(x)) == fingerprint(x) == fingerprint(torch.nn.Parameter(x))


def test_lazy_views_count_as_their_values():
    z = torch.complex(data(0, 4), data(1, 4))
    assert fingerprint(z.conj()) == fingerprint(z.conj().resolve_conj()) != fingerprint(z)
    assert fingerprint(z.conj().imag) == fingerprint(-z.imag)
    assert fingerprint(torch.ones(1).expand(3)) == fingerprint(torch.ones(3))
    assert fingerprint(np.arange(6).reshape(2, 3).T) == fingerprint(torch.arange(6).view(2, 3).T)


@pytest.mark.parametrize("dtype", FLOATS)
def test_all_nans_are_one_value(dtype):
    nan = torch.tensor([math.nan], dtype=dtype)
    assert fingerprint(nan) == fingerprint(-nan)


def test_different_things_differ():
    zeros = torch.zeros(2)
    things = [zeros, -zeros, zeros.int(), zeros.view(1, 2), [zeros], [[zeros]], list(zeros), []]
    things += [
        {},
        set(),
        None,
        0,
        0.0,
        -0.0,
        False,
        "",
        b"",
        ["a", "b"],
        ["ab"],
        {"a": 1},
        {"b": 1},
    ]
    things += [zeros.to_sparse(), torch.ones(2).to_sparse(), torch.zeros(0, 1), torch.zeros(1, 0)]
    assert len({fingerprint(x) for x in things}) == len(things)
    assert fingerprint({"a": 1, 2: "b"}) == fingerprint({2: "b", "a": 1})


def test_modules_and_optimisers_count_all_their_state():
    model = torch.nn.BatchNorm1d(3)
    optimizer = torch.optim.Adam(model.parameters())
    before = fingerprint(model), fingerprint(optimizer)
    model(data(0, 4, 3)).sum().backward()
    assert fingerprint(model) != before[0] and fingerprint(optimizer) == before[1]
    optimizer.step()
    assert fingerprint(optimizer) != before[1]


def test_what_has_no_value_is_an_error():
    loop = []
    loop.append(loop)
    for thing, error in [
        (object(), TypeError),
        (torch.ones(1, device="meta"), ValueError),
        (loop, ValueError),
    ]:
        with pytest.raises(error, match="cannot fingerprint"):
            fingerprint(thing)
