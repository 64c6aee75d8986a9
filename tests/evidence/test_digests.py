import hashlib
import math

import pytest
import torch

from samebits.evidence import digests
from samebits.evidence.digests import LEAF, digest


def documented(x):
    raw = x.contiguous().view(-1).view(torch.uint8).numpy().tobytes()
    size = LEAF * x.element_size()
    leaves = [hashlib.sha256(raw[i : i + size]).digest() for i in range(0, len(raw), size)]
    return leaves[0] if len(leaves) == 1 else hashlib.sha256(b"".join(leaves)).digest()


@pytest.mark.parametrize("shape", [(), (5,), (LEAF,), (LEAF + 1,), (3, 301, 303), (2, 3, LEAF - 7)])
def test_the_digest_is_the_documented_one_in_any_layout_and_with_any_threads(shape, monkeypatch):
    x = torch.arange(math.prod(shape), dtype=torch.float32).reshape(shape)
    back = list(reversed(range(x.ndim)))
    layouts = x, x.permute(back).contiguous().permute(back), torch.stack([x, x], -1)[..., 1]
    for threads in (1, 3):
        monkeypatch.setattr(digests.torch, "get_num_threads", lambda threads=threads: threads)
        assert {digest(y) for y in layouts} == {documented(x)}


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e5m2]
)
def test_all_nans_are_one_value_and_nothing_else_is(dtype):
    def of(value):
        return digest(torch.tensor([1.0, value]).to(dtype))

    assert of(math.nan) == of(-math.nan)
    assert len({of(v) for v in (math.nan, math.inf, -math.inf, 0.0, -0.0)}) == 5


def test_lazy_signs_and_odd_booleans_count_by_value():
    z = torch.tensor([1 + 2j, 3 - 4j])
    assert digest(z.conj()) == digest(torch.tensor([1 - 2j, 3 + 4j])) != digest(z)
    assert digest(z.conj().imag) == digest(torch.tensor([-2.0, 4.0]))
    odd = torch.tensor([0, 7], dtype=torch.uint8).view(torch.bool)
    assert digest(odd) == digest(torch.tensor([False, True]))


def test_pieces_of_zeros_are_hashed_like_any_other():
    x = torch.zeros(3 * LEAF)
    x[LEAF + 5] = -0.0
    assert digest(x) == documented(x)


def test_a_hashed_tensor_can_still_grow():
    x = torch.ones(2)
    digest(x)
    assert x.resize_(99).numel() == 99
