"""Exact sums whose terms lie on several ranks, and stay there.

Each output has an owner. In a first round every rank sends it a float64 part with a radius, and it
rounds both ends of the interval that they give. For the outputs that stay undecided, the ranks
then send their parts exactly, as several doubles each.

Why the first round is right, with u = 2^-53:

1. A rank's exact sum lies within its radius of its parts. Each `estimate` derives that radius.
2. A radius travels rounded up. The bits of doubles that are not negative ascend with their values.
3. The owner forms sum(parts) - sum(radii) and sum(parts) + sum(radii) inside exact sums, so the
   total lies between them however the parts cancel, and however many ranks there are.
4. Scaling, adding the bias, dividing, the root and rounding are monotonic, also from -0 to +0. So
   if both ends give the same bits, the total gives them too.

An infinite radius decides nothing. It stands for a float64 part that is not finite, which may have
overflowed where the total does not.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import torch
from torch import Tensor

from samebits.dispatch.sharding.peers import Peers
from samebits.ops.define.axes import broadcast_shape
from samebits.ops.reductions.extrema import as_words
from samebits.primitives import sums
from samebits.primitives.backend import working_device
from samebits.primitives.bypass import bypass
from samebits.primitives.dtypes import round_number
from samebits.primitives.elementwise import cast

_WIDE = torch.float64
_UNDECIDED = -1  # the bits of a NaN that no result has
_HELD = 1 << 21  # how many terms of undecided outputs are copied at once
_PANEL = 512  # how many terms PyTorch's float64 product adds in an order of its own
_THIN = 8  # up to so many rows or columns, widening the other factor costs more than it saves
_RADIUS_SHIFT = 48  # a radius travels as the first 16 bits of a double
# Between these sizes, a product of two doubles has its last bit at 2^-1004 or above, and a sum of
# 2^63 of them is finite. So whatever a rounding leaves of such a sum is again a sum of doubles.
_SMALLEST, _LARGEST = 2.0**-450, 2.0**450


class Terms:
    """A rank's terms: the products of a and b, or a alone, to be summed over `dims`."""

    def __init__(
        self, a: Tensor, b: Tensor | None, dims: Sequence[int], present: Tensor | None = None
    ) -> None:
        self.home, device = a.device, working_device(a.device)
        self.factors = [x.to(device) for x in (a, b) if x is not None]
        self.present = None if present is None else present.to(device)
        self.full_shape = broadcast_shape(*(x.shape for x in self.factors))
        self.dims = sorted(d % len(self.full_shape) for d in dims)
        self.shape = [n for d, n in enumerate(self.full_shape) if d not in self.dims]
        self.is_narrow = all(x.dtype is not _WIDE for x in self.factors)

    def nearest(self, less: Tensor | None = None) -> Tensor:
        """Each sum, less a double, rounded once to float64."""
        a, *others = self.factors
        if less is None and not others:
            return sums.total(a, self.dims, dtype=_WIDE)
        b = others[0] if others else a.new_ones(())
        return sums.dot(a, b, self.dims, dtype=_WIDE, bias=less, beta=-1.0, present=self.present)

    def estimate(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Rows of doubles whose sum lies within a radius of each exact sum, and those radii."""
        parts = [self.nearest()]
        if dtype is _WIDE:
            parts.append(self.nearest(less=parts[0]).where(parts[0].isfinite(), 0))
        with bypass():
            rows = torch.stack(parts).view(len(parts), -1)
            # The last row is the rounding of all that the others left. That errs by at most u
            # times its result, or by 2^-1075 if it is subnormal. 2^-1022 covers the latter, and an
            # underflow of this product.
            radii = rows[-1].abs() * 2.0**-52
            is_finite = rows.isfinite().all(0)
            if self.is_narrow:  # no sum overflows or underflows, so an infinity or NaN is exact
                return rows, radii.where(is_finite, 0)
            return rows.where(is_finite, 0), (radii + 2.0**-1022).where(is_finite, math.inf)

    def of(self, outputs: Tensor) -> list[Tensor]:
        """The factors of some outputs in float64, with a row for each output."""
        shape = self.shape or [1]
        count = math.prod(self.full_shape[d] for d in self.dims)
        last = list(range(-len(self.dims), 0))

        def rows(x: Tensor) -> Tensor:
            x = x.expand(self.full_shape).movedim(self.dims, last)
            return (x if self.shape else x[None])[index].reshape(len(outputs), count)

        with bypass():
            index = tuple(
                outputs // math.prod(shape[d + 1 :]) % size for d, size in enumerate(shape)
            )
            factors = [rows(x) for x in self.factors]
            if self.present is not None:
                factors = [x.where(rows(self.present), 0) for x in factors]
        return [cast(x, _WIDE) for x in factors]

    def batches(self, outputs: Tensor, count: int | None = None) -> Iterator[list[Tensor]]:
        count = math.prod(self.full_shape[d] for d in self.dims) if count is None else count
        return map(self.of, outputs.split(max(_HELD // max(count, 1), 1)))

    def expansions(self, outputs: Tensor) -> Tensor | None:
        """For each output a column of doubles with its exact sum, or None if there are none."""
        total = math.prod(self.shape)
        if not (self.is_narrow and 32 * len(outputs) > total):
            return self._expansions_one_by_one(outputs)
        # So many are ties or zeros, which one double holds. Whole passes find those soonest.
        nearest = self.nearest()
        first, rest = (x.view(-1)[outputs] for x in (nearest, self.nearest(less=nearest)))
        longer = rest.nonzero()[:, 0]
        found = self._expansions_one_by_one(outputs[longer])
        if found is None:
            return None
        rows = _padded(first[None], max(len(found), 1))
        rows[:, longer] = _padded(found, len(rows))
        return rows

    def _expansions_one_by_one(self, outputs: Tensor) -> Tensor | None:
        found = []
        for factors in self.batches(outputs):
            if not all(_is_moderate(x, _SMALLEST * (len(factors) > 1)) for x in factors):
                return None
            found.append(_expansions(*factors))
        depth = max(map(len, found))
        return torch.cat([_padded(rows, depth) for rows in found], 1)


class MatrixTerms(Terms):
    """Those of a @ b, for (..., M, K) and (..., K, N)."""

    def __init__(self, a: Tensor, b: Tensor) -> None:
        super().__init__(a.unsqueeze(-2), b.mT.unsqueeze(-3), [-1])
        self._a, self._b = a, b

    def estimate(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        a, b = self._a, self._b
        if dtype is _WIDE or not (self.is_narrow and a.is_cpu) or min(self.shape[-2:]) <= _THIN:
            return super().estimate(dtype)
        with bypass():
            part = a.new_zeros(self.shape, dtype=_WIDE)
            product = torch.empty_like(part)
            rows, columns = part.new_zeros(a.shape[:-1]), part.new_zeros(b.mT.shape[:-1])
        panels = list(zip(a.split(_PANEL, -1), b.split(_PANEL, -2), strict=True))
        for narrow in panels:
            left, right = (cast(x, _WIDE) for x in narrow)
            with bypass():
                part += torch.matmul(left, right, out=product)
                rows += torch.linalg.vector_norm(left, dim=-1).square_()
                columns += torch.linalg.vector_norm(right, dim=-2).square_()
        with bypass():
            if (rows.sum() + columns.sum()).isfinite():
                # Products of narrow floats are exact multiples of 2^-298 below 2^256, so nothing
                # here underflows or overflows. In any order each goes through at most `depth`
                # additions, so the error is at most sum(|a * b|) * depth u / (1 - depth u). That
                # sum is at most the product of the two norms (Cauchy-Schwarz), which we have to
                # within about depth u. For any depth below 2^50, 2 depth u covers both.
                depth = min(a.shape[-1], _PANEL) + len(panels)
                rows = rows.sqrt_() * (depth * 2.0**-52)
                radii = torch.mul(rows.unsqueeze(-1), columns.sqrt_().unsqueeze(-2), out=product)
                return part.view(1, -1), radii.view(-1)
        return super().estimate(dtype)


def _is_moderate(x: Tensor, smallest: float) -> bool:
    with bypass():
        size = x.abs()
        return bool(((size <= _LARGEST) & ((size >= smallest) | (size == 0))).all())


def _padded(rows: Tensor, depth: int) -> Tensor:
    return torch.cat([rows, rows.new_zeros(depth - len(rows), rows.shape[1])])


def _expansions(a: Tensor, b: Tensor | None = None) -> Tensor:
    """Each double is the rounding of what those before it left of a row's sum."""
    b, count = torch.ones_like(a) if b is None else b, a.shape[1]
    while (part := sums.dot(a, b, (1,), keepdim=True)).any():
        a, b = torch.cat([a, part], 1), torch.cat([b, torch.full_like(part, -1)], 1)
    return a[:, count:].T


@dataclasses.dataclass(frozen=True)
class Finish:
    """The result is (alpha * sum + beta * bias) / divisor, or else the root of a sum of squares."""

    dtype: torch.dtype
    bias: Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0
    divisor: int = 1
    root: bool = False

    def at(self, outputs: Tensor | range) -> "Finish":
        """For some of the outputs, given a bias that is a vector."""
        index = slice(outputs.start, outputs.stop) if isinstance(outputs, range) else outputs
        return self if self.bias is None else dataclasses.replace(self, bias=self.bias[index])

    def of_products(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        """For the terms in each column."""
        if self.root:
            return sums.norm(a, (0,), 2, dtype=self.dtype)
        return sums.dot(
            a,
            a.new_ones(()) if b is None else b,
            (0,),
            dtype=self.dtype,
            bias=self.bias,
            alpha=self.alpha,
            beta=self.beta,
            divisor=self.divisor,
        )

    def of_parts(self, parts: Tensor) -> Tensor:
        if not self.root:
            return self.of_products(parts)
        roots = [_root(sum(map(Fraction, column)), self.dtype) for column in parts.T.tolist()]
        return torch.tensor(roots, dtype=self.dtype, device=parts.device)

    def of_interval(self, parts: Tensor, radii: Tensor) -> Tensor:
        """The results that are decided. Each step is monotonic, so its ends enclose the rest."""
        terms, ends = torch.cat([parts, radii]), []
        for sign in -1, 1:
            signs = parts.new_tensor([1] * len(parts) + [sign] * len(radii))[:, None]
            if self.root:  # 8 u outweighs u for the sum, u for this product and 2 u for the root
                square = sums.dot(terms, signs, (0,)).clamp(min=0) * (1 + sign * 2.0**-50)
                ends.append(cast(square.sqrt(), self.dtype))
            else:
                ends.append(self.of_products(terms, signs))
        with bypass():
            lower, upper = (as_words(x.masked_fill_(x.isnan(), math.nan)) for x in ends)
            is_open = (lower != upper) | radii.isinf().any(0)
            return lower.masked_fill_(is_open, _UNDECIDED).view(self.dtype)


def _root(square: Fraction | int, dtype: torch.dtype) -> float:
    """The denominator is a power of two. A last bit that is set stands for all that follow."""
    scale = square.denominator.bit_length() + 64
    scaled = (square.numerator << 2 * scale) // square.denominator
    root = math.isqrt(scaled)
    odd = Fraction(2 * root + (root * root != scaled), 2 << scale)
    return round_number(odd, dtype)  # type: ignore[arg-type]


def _first_round(peers: Peers, terms: Terms, finish: Finish, count: int) -> Tensor:
    if finish.root and finish.dtype is _WIDE:  # no interval of doubles decides those
        peers.agree(lambda: None)
        return terms.factors[0].new_full((count,), _UNDECIDED, dtype=torch.int64).view(_WIDE)
    parts, radii = peers.agree(lambda: terms.estimate(finish.dtype))
    with bypass():
        rounded_up = radii.view(torch.int64).add_((1 << _RADIUS_SHIFT) - 1)
        codes = rounded_up.bitwise_right_shift_(_RADIUS_SHIFT).to(torch.int16)
        radii = (peers.scatter(codes[None]).long() << _RADIUS_SHIFT).view(_WIDE)
    results = finish.at(peers.owned(count)).of_interval(peers.scatter(parts), radii)
    return peers.collect(results, count)


def _second_round(peers: Peers, terms: Terms, finish: Finish, outputs: Tensor) -> Tensor:
    parts = peers.agree(lambda: terms.expansions(outputs))
    depths = peers.numbers(-1 if parts is None else len(parts))
    if parts is not None and min(depths) >= 0:
        parts = peers.scatter(_padded(parts, max(*depths, 1)))
        return peers.collect(finish.at(peers.owned(len(outputs))).of_parts(parts), len(outputs))
    # Some float64 terms are not finite, or near the ends of the range. So the terms travel.
    count = sum(peers.numbers(math.prod(terms.full_shape[d] for d in terms.dims)))
    results, done = [], 0
    for factors in terms.batches(outputs, count):
        some = range(done, done := done + len(factors[0]))
        results.append(finish.at(some).of_products(*(peers.joined(x.T) for x in factors)))
    return torch.cat(results)


def total(peers: Peers, terms: Terms, finish: Finish) -> Tensor:
    """The results for all ranks' terms, on every rank. They all give the same finish."""
    count, device = math.prod(terms.shape), terms.factors[0].device
    if not count:
        return torch.empty(terms.shape, dtype=finish.dtype, device=terms.home)
    if finish.bias is not None:
        bias = finish.bias.to(device).expand(terms.shape).reshape(count)
        finish = dataclasses.replace(finish, bias=bias)
    results = _first_round(peers, terms, finish, count)
    with bypass():
        outputs = (as_words(results) == _UNDECIDED).nonzero()[:, 0]
    if len(outputs):
        settled = _second_round(peers, terms, finish.at(outputs), outputs)
        with bypass():
            results[outputs] = settled
    return results.view(terms.shape).to(terms.home)


def only(peers: Peers, x: Tensor) -> Tensor:
    """The bits that are set on any rank, where at most one rank has set any in each element."""
    with bypass():
        words = as_words(x.contiguous()) if x.is_floating_point() else x
        own = peers.scatter(words.reshape(1, -1)).sum(0, dtype=words.dtype)
        return peers.collect(own, x.numel()).view(x.shape).view(x.dtype)
