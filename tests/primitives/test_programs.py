"""However the interpreter joins, skips or places steps, they give what they give one at a time."""

import random

import numpy as np
import torch

from samebits.primitives import expression as e
from samebits.primitives.elementwise import Formula
from support.inputs.layouts import batches
from support.oracles.oracle import F32, F64, assert_same_bits

ROUNDS = 200


def steps(seed, by_rows, maximum, row_max):
    """A random formula, for symbols and for arrays alike."""

    def formula(*operands):
        pick, values = random.Random(seed), list(operands)
        for _ in range(pick.randint(1, 8)):
            t, x = pick.choice(values[:1] + values[len(operands) :]), pick.choice(values)
            match pick.randrange(7 if by_rows else 5):
                case 0:
                    for _ in range(pick.randint(1, 4)):
                        t = (t + pick.choice([0.25, -0.5, operands[-1]])) * pick.choice(
                            [x, x, x, t]
                        )
                case 1:
                    for _ in range(pick.randint(1, 3)):
                        t = (pick.choice([0.25, -0.5]) + t) * t
                case 2:
                    t = t * x - pick.choice(values)
                case 3:
                    t = x / (abs(t) + 1)
                case 4:
                    t = maximum(t, x)
                case 5:
                    t = pick.choice([t.__sub__, t.__mul__, t.__truediv__, t.__rsub__])(row_max(t))
                case 6:
                    top = row_max(t * x)
                    t = (t - top) * x + top
            values.append(t)
        return tuple(pick.choice(values[len(operands) :]) + i for i in range(1, pick.randint(2, 4)))

    return formula


@batches
def test_random_formulas(kernels, batch):
    for seed in range(batch * 1000, batch * 1000 + ROUNDS):
        pick, values = random.Random(seed), np.random.default_rng(seed)
        dtype, by_rows = pick.choice([F32, F64]), pick.random() < 0.5
        shape = [
            pick.choice([1, 2, 5]),
            pick.choice([1, 3, 17]),
            pick.choice([1, 5, 16, 33, 201, 1100, 2500]),
        ]

        def operand(sizes, pick=pick, values=values, dtype=dtype):
            x = torch.from_numpy(
                values.uniform(0.1, 1, sizes[::-1] if (turn := pick.random() < 0.2) else sizes)
            ).to(dtype)
            return x.permute(*range(x.ndim - 1, -1, -1)) if turn else x

        others = [operand([n if pick.random() < 0.6 else 1 for n in shape]) for _ in range(2)]
        operands = [operand(shape), *others, 0.75]
        arrays = [np.broadcast_to(x.numpy(), shape).copy() for x in operands[:-1]]
        with np.errstate(all="ignore"):
            want = steps(seed, by_rows, np.maximum, lambda x: x.max(-1, keepdims=True))(
                *arrays, arrays[0].dtype.type(0.75)
            )
        outs = (operands[0], *(torch.empty(shape, dtype=dtype) for _ in want[1:]))
        got = Formula(steps(seed, by_rows, e.maximum, e.row_max))(
            *operands,
            dtype=(dtype,) * len(want),
            dim=-1 if by_rows else None,
            out=pick.choice([None, outs, outs[::-1]]),
        )
        for ours, theirs in zip(got if len(want) > 1 else [got], want, strict=True):
            assert_same_bits(ours, torch.from_numpy(theirs))
