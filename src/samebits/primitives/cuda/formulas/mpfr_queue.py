"""Evaluates with MPFR what a kernel left in the MpfrQueue of csrc/cuda/formulas/functions.h."""

import itertools
import struct
from collections.abc import Callable

import torch

from samebits.primitives import cpu
from samebits.primitives.bypass import bypass
from samebits.primitives.cuda.formulas.stages import BINARY
from samebits.primitives.dtypes import FLOATS

_QUEUE = struct.Struct("Pii")
CLOSED = _QUEUE.pack(0, 0, 0)
"""For a kernel that has no questions."""

_FIRST_ROOM, _MOST_ROOM = 1 << 10, 1 << 22

Question = tuple[int, int, int]


def _answers(questions: list[Question]) -> list[int]:
    """The bits of the results, for questions in rising order."""
    found = []
    for topic, group in itertools.groupby(questions, key=lambda question: question[0]):
        function, dtype = divmod(topic, 256)
        name = cpu.native.functions[function]
        words = torch.tensor(list(group), dtype=torch.int64, device="cpu")
        x, y = (words[:, i].contiguous().view(torch.float64) for i in (1, 2))
        second = y if name in BINARY else None
        results = cpu.native.evaluate_function(name, FLOATS[dtype], x, second)
        found += results.view(torch.int64).tolist()
    return found


def run_until_answered(launch: Callable[[bytes], None], device: torch.device) -> None:
    """Launches a kernel that leaves its operands as they are, until it has guessed no value.

    Each round answers at least one new question. A guess can only raise needless ones in the steps
    that depend on it, and those are asked again, rightly, in the next round.
    """
    known: dict[Question, int] = {}
    room = _FIRST_ROOM
    with bypass():
        while True:
            start = 1 + 3 * room
            words = torch.zeros(start + 4 * len(known), dtype=torch.int64, device=device)
            if known:
                table = [(*question, answer) for question, answer in sorted(known.items())]
                words[start:].copy_(torch.tensor(table, dtype=torch.int64, device="cpu").view(-1))
            launch(_QUEUE.pack(words.data_ptr(), room, len(known)))
            asked = int(words[0])
            if not asked:
                return
            written = words[1 : 1 + 3 * min(asked, room)].view(-1, 3).tolist()
            questions = sorted(set(map(tuple, written)))
            known.update(zip(questions, _answers(questions), strict=True))
            room = min(asked, 16 * room, _MOST_ROOM)
