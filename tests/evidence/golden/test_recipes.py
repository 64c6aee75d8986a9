import hashlib
import itertools
import struct

import pytest
import torch

from samebits.evidence.golden.recipes import ELEMENTS, prepare, uniform

CPU = torch.device("cpu")


@pytest.mark.parametrize(("dtype", "kept"), [(torch.float64, 52), (torch.bfloat16, 7)])
def test_numbers_need_only_a_hash_and_ieee_arithmetic(dtype, kept):
    def truncated(x):
        bits = struct.unpack("<Q", struct.pack("<d", x))[0] >> 52 - kept << 52 - kept
        return struct.unpack("<d", struct.pack("<Q", bits))[0]

    words = struct.unpack("<99Q", hashlib.shake_128(b"between -1.5 3 2").digest(8 * 99))
    want = [truncated(word % 2**53 * (4.5 / 2**53) - 1.5) for word in words]
    assert prepare(uniform(99, low=-1.5, high=3), dtype, 2, CPU).tolist() == want


def test_any_two_operands_meet_in_all_pairs_of_special_values():
    operands = [prepare(ELEMENTS, torch.float16, i, CPU)[:169].tolist() for i in range(3)]
    assert {"nan", "-inf", "-0.0", "65504.0"} < set(map(repr, operands[0]))
    for pair in itertools.combinations(operands, 2):
        assert len(set(map(repr, zip(*pair, strict=True)))) == 169


def test_a_case_cannot_spoil_the_inputs_of_the_next():
    prepare(uniform(3), torch.float32, 0, CPU).zero_()
    assert prepare(uniform(3), torch.float32, 0, CPU).all()
