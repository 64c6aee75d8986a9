"""Chooses the kernels for a set of sums, their grids and the order of their loops."""

import enum
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from samebits.primitives.cuda.runtime import Module
from samebits.primitives.cuda.sums.shapes import LIST, OUT, ROLES, A, Axis, B, Layout, Sums
from samebits.primitives.dtypes import FLOATS

MODULES = {
    name: Module(f'#include "cuda/{folder}/{name}.h"\n')
    for folder, name in (("sums", "reduce"), ("matmul", "matmul"), ("sums", "scan"))
}

# As in csrc/cuda/sums.
THREADS, WARP, CHUNK, MOST_AXES = 128, 32, 8, 20
TILE, STAGE = (128, 64), 16
RESIDENT_BLOCKS = {"reduce": 4, "matmul": 2, "scan": 5}

MOST_BLOCKS = 1 << 30
FEWEST_IN_TILE = 256
"""With fewer outputs in a tile, the general kernel is faster."""

UNSHARED_TERMS = 320
"""A tile's terms are shared among blocks only if it has more. Sharing so few gains less than its
launch costs, and the self-test needs a tile with over 256 terms on a device of any size."""


class Term(enum.IntEnum):
    VALUE, MAGNITUDE, SQUARE, PRODUCT, VARIANCE = range(5)


class Pass(enum.IntEnum):
    ESTIMATE, COMBINE, SIFT, RETRY, COMBINE_LISTED = range(5)


class Launch(NamedTuple):
    kernel: str
    blocks: int
    constants: bytes  # the fields of a Contraction from `pass` on


class Matrices(NamedTuple):
    """The sizes of a product in tiles, as its kernels see it."""

    batches: int
    rows: int
    columns: int
    length: int


class Plan(NamedTuple):
    result: Layout
    launches: Sequence[Launch]
    spans: Sequence[int]  # for each tensor, the bytes from its first element to the end of its last
    swaps: bool = False  # whether the kernels take b as their a
    partial_words: int = 0
    listed_words: int = 0
    extents: tuple[int, int] = (0, 0)  # a scatter's destinations, and the rows of its source
    matrices: Matrices | None = None


class TooManyAxes(Exception):
    pass


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _power_below(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def _count(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _arranged(axes: Sequence[Axis], key: Callable[[Axis], int]) -> list[Axis]:
    """The axes from the innermost by `key` on, with those that continue one another joined."""
    left = sorted((axis for axis in reversed(axes) if axis.size != 1), key=key)
    joined = []
    while left:
        size, steps = left.pop(0)
        while outer := next((x for x in left if x.steps == tuple(size * s for s in steps)), None):
            left.remove(outer)
            size *= outer.size
        joined.append(Axis(size, steps))
    return joined


def _out_step(axis: Axis) -> int:
    return axis.steps[OUT]


def _scattering(axis: Axis, roles: Sequence[int] = (A, B)) -> int:
    """Roughly the sectors of memory that 32 neighbours along the axis read."""
    run = min(axis.size, WARP)
    return sum(_ceil(run * min(axis.steps[role], 8), 8) or 1 for role in roles) * WARP // run


def _terms(sums: Sums) -> list[Axis]:
    terms = _arranged(sums.terms, lambda axis: max(axis.steps[A], axis.steps[B]))
    if _count(terms) == 0 or not terms:
        return [Axis(_count(terms), (0,) * len(ROLES))]
    return _densest_first(terms)


def _densest_first(axes: list[Axis]) -> list[Axis]:
    best = min(axes, key=_scattering, default=None)
    if best and 2 * _scattering(best) <= _scattering(axes[0]):
        axes.insert(0, axes.pop(axes.index(best)))
    return axes


def _span(layout: Layout | None) -> int:
    if layout is None or 0 in layout[0]:
        return 0
    last = sum((size - 1) * stride for size, stride in zip(*layout[:2], strict=True))
    return (last + 1) * layout[2].itemsize


class _Planner:
    """Gathers the launches of one call."""

    def __init__(self, sums: Sums, term: Term, root: bool, processors: int) -> None:
        self.sums, self.term, self.root, self.processors = sums, term, root, processors
        self.outputs = _count(sums.outputs)
        self.launches: list[Launch] = []
        self.parts, self.swaps, self.is_listed = 1, False, False
        self.constants = b""
        self.matrices: Matrices | None = None

    def describe(self, groups: Sequence[Sequence[Axis]], share: int, careful: bool) -> None:
        """`groups` holds the axes of the terms, rows, columns and batches."""
        axes = [axis for group in groups for axis in group]
        if len(axes) > MOST_AXES:
            raise TooManyAxes
        order = [B, A, *ROLES[2:]] if self.swaps else ROLES
        dtypes = [self.sums.layouts.get(role, ((), (), None))[2] for role in order]
        words = [FLOATS.index(dtype) if dtype in FLOATS else 0 for dtype in dtypes]
        words += (
            self.term,
            self.root,
            careful,
            *map(_count, groups),
            self.outputs,
            self.parts,
            share,
        )
        words += (sum(map(len, groups[: i + 1])) for i in range(len(groups)))
        for size, steps in axes:
            words += size, _ceil(1 << 64, max(size, 2)), *(steps[role] for role in order)
        words += [0] * (2 + len(ROLES)) * (MOST_AXES - len(axes))
        self.constants = struct.pack(f"{len(words)}Q", *(word % (1 << 64) for word in words))

    def launch(self, kernel: str, blocks: int, step: Pass, width: int = 1, along: int = 0) -> None:
        constants = struct.pack("3q", step, width, along) + self.constants
        self.launches.append(Launch(kernel, min(blocks, MOST_BLOCKS), constants))

    def resident(self, kernel: str) -> int:
        return self.processors * RESIDENT_BLOCKS[kernel]

    def team(self, length: int, along: bool) -> int:
        """How many threads share the terms of an output."""
        width = min(_power_below(length // (2 * CHUNK)), WARP) if along else 1
        widest = THREADS if along else max(THREADS // WARP, _power_below(THREADS // self.outputs))
        busy = self.resident("reduce") * THREADS
        while width < widest and self.outputs * width < busy and length > width * CHUNK:
            width *= 2
        return width

    def split(self, length: int, width: int, room: int) -> int:
        """Shares long sums among up to `room` teams each. Returns the terms of a part."""
        grain = width * CHUNK
        if length < 16 * grain:  # a second launch would cost more than it saves
            return length
        parts = max(min(room, length // (4 * grain)), 1)
        share = _ceil(length, parts * grain) * grain
        self.parts = _ceil(length, share)
        return share

    def estimate(self, width: int, along: bool) -> None:
        blocks = _ceil(self.outputs * width, THREADS) * self.parts
        self.launch("reduce", blocks, Pass.ESTIMATE, width, along)

    def combine(self, step: Pass) -> None:
        width = self.team(self.parts, along=False)
        blocks = _ceil(self.outputs * width, THREADS)
        if step == Pass.COMBINE_LISTED:
            blocks = min(blocks, self.resident("reduce"))
        self.launch("reduce", blocks, step, width)

    def stream(self, terms: list[Axis], outputs: list[Axis], length: int, along: bool) -> None:
        width = self.team(length, along)
        room = self.resident("reduce") // _ceil(self.outputs * width, THREADS)
        share = self.split(length, width, room)
        # One warp would take too long to add up a shared sum again, so one that can cancel starts
        # with an estimate that will do.
        can_cancel = self.term not in (Term.MAGNITUDE, Term.SQUARE)
        is_wide = self.sums.layouts[OUT][2] == torch.float64
        self.describe([terms, outputs, [], []], share, is_wide or (can_cancel and self.parts > 1))
        self.estimate(width, along)
        if self.parts > 1:
            self.combine(Pass.COMBINE)

    def share_in_tiles(self, tiles: int, length: int) -> int:
        """The terms of a part. Parts fill idle processors, but their estimates cost time and
        memory: at most two tiles' worth for each block that the device holds.
        """
        stages = _ceil(length, STAGE)
        if length <= UNSHARED_TERMS:
            return stages * STAGE

        def cycles(parts: int) -> float:
            """Of an H100, from its peak rates. Two blocks on a processor overlap their waits."""
            blocks = _ceil(tiles * parts, self.processors)
            work = (_ceil(stages, parts) + 4) * (1024 * blocks + 400 * (blocks % 2))
            joining = 10_000 + self.outputs * (3 + 3 * parts) / self.processors
            return work + joining * (parts > 1)

        most = min(2 * self.resident("matmul") // tiles, stages // 4)
        return _ceil(stages, min(range(1, max(most, 1) + 1), key=cycles)) * STAGE

    def multiply(self, terms: list[Axis], outputs: list[Axis]) -> bool:
        """Uses tiles, if the outputs form matrices that are large enough."""
        lines = [
            [axis for axis in outputs if axis.steps[role] and not axis.steps[other]]
            for role, other in ((A, B), (B, A))
        ]
        batches = [axis for axis in outputs if bool(axis.steps[A]) == bool(axis.steps[B])]

        def tiles(rows: int) -> int:
            down, across = map(_ceil, (_count(lines[rows]), _count(lines[1 - rows])), TILE)
            return down * across * _count(batches)

        # A warp writes whole sectors if the result runs along the rows.
        first = min((A, B), key=lambda role: (tiles(role), outputs[0] not in lines[role]))
        jobs, length = tiles(first), _count(terms)
        if self.outputs < FEWEST_IN_TILE * jobs or length == 0:
            return False
        along = 0
        for position, role in enumerate((first, 1 - first)):
            by_lines = _scattering(lines[role][0], [role]) if lines[role] else math.inf
            along |= (_scattering(terms[0], [role]) <= by_lines) << position
        share = self.share_in_tiles(jobs, length)
        self.parts, self.swaps = _ceil(length, share), first == B
        self.describe([terms, lines[first], lines[1 - first], batches], share, careful=True)
        self.matrices = Matrices(*map(_count, (batches, lines[first], lines[1 - first], terms)))
        self.launch("matmul", jobs * self.parts, Pass.ESTIMATE, along=along)
        # Two more launches cost less than settling long sums, or many, one by one.
        self.is_listed = self.parts > 1 and (length > 4096 or length * self.outputs > 1 << 28)
        if self.is_listed:
            self.combine(Pass.SIFT)
            self.launch("matmul", jobs * self.parts, Pass.RETRY, along=along)
            self.combine(Pass.COMBINE_LISTED)
        elif self.parts > 1:
            self.combine(Pass.COMBINE)
        return True

    def plan(self) -> Plan:
        layouts = self.sums.layouts
        estimates = self.parts * self.outputs * (2 if self.term == Term.VARIANCE else 1)
        return Plan(
            layouts[OUT],
            self.launches,
            [_span(layouts.get(role)) for role in ROLES[:LIST]],
            self.swaps,
            3 * estimates if self.parts > 1 else 0,
            1 + self.outputs if self.is_listed else 0,
            matrices=self.matrices,
        )


def contraction(sums: Sums, term: Term, root: bool, processors: int, in_tiles: bool) -> Plan:
    planner, length = _Planner(sums, term, root, processors), _count(sums.terms)
    if planner.outputs:
        terms, outputs = _terms(sums), _arranged(sums.outputs, _out_step)
        if not (in_tiles and outputs and planner.multiply(terms, outputs)):
            outputs = _densest_first(outputs)
            along = length > 2 * CHUNK and (
                not outputs or _scattering(terms[0]) < _scattering(outputs[0])
            )
            planner.stream(terms, outputs, length, along)
    return planner.plan()


def scan(sums: Sums, processors: int) -> Plan:
    planner, length = _Planner(sums, Term.VALUE, False, processors), _count(sums.terms)
    if planner.outputs and length:
        lines = _arranged(sums.outputs, _out_step)
        along = length > 2 * CHUNK and (not lines or lines[0].steps[OUT] > 1 or lines[0].size < 8)
        width = WARP if along else 1
        room = planner.resident("scan") * THREADS // (planner.outputs * width)
        # Each part adds up the estimates of all before it, which must not outweigh its own terms.
        share = planner.split(length, width, min(room, math.isqrt(length)))
        planner.describe([sums.terms, lines, [], []], share, careful=True)
        if planner.parts > 1:
            planner.estimate(planner.team(share, along), along)
        blocks = _ceil(planner.outputs * planner.parts * width, THREADS)
        planner.launch("scan", blocks, Pass.ESTIMATE, width, along)
    return planner.plan()


def scatter(sums: Sums, processors: int) -> Plan:
    term = Term.PRODUCT if B in sums.layouts else Term.VALUE
    planner = _Planner(sums, term, False, processors)
    source_rows, entries = (axis.size for axis in sums.terms)
    destinations = next(axis.size for axis in sums.outputs if axis.steps[LIST])
    if planner.outputs:
        outputs, length = _arranged(sums.outputs, _out_step), _ceil(entries, destinations)
        along = not outputs or outputs[0].steps[LIST] != 0 or outputs[0].size < 8
        planner.stream(sums.terms, outputs, length, along)
    return planner.plan()._replace(extents=(destinations, source_rows))
