"""Arguments whose results lie on a rounding boundary, or far closer to one than chance brings them.

Each kind of case is a function of a name, a dtype and a count, which gives rows of arguments.
Shares no code with samebits.
"""

import itertools
import math
import random
from fractions import Fraction

import gmpy2
import numpy as np
import torch

import samebits
from support.oracles.float32_sweep import SWEPT
from support.oracles.function_oracle import BINARY, arguments, as_called, precise
from support.oracles.oracle import F32, F64, FLOATS, FORMATS, assert_same_bits, rounded

_AROUND_A_ZERO = (0, *(sign * 4**k for k in range(9) for sign in (1, -1)))  # in ulps


def _exponent_of_ulp(value, dtype):
    precision, tiniest, _ = FORMATS[dtype]
    return max(math.frexp(value)[1] - precision, tiniest) if value else tiniest


def _in_ulps(name, row, dtype):
    """The result and the size of its ulp, unless it is zero or out of range."""
    value = precise(name, *row)
    if not isinstance(value, Fraction) or abs(value) >= 2 ** (FORMATS[dtype][2] - 1):
        return None
    return value, Fraction(2) ** _exponent_of_ulp(float(value), dtype)


def _convergents(value):
    """The best approximations (p, q) of a fraction, by its continued fraction."""
    (p, q), (next_p, next_q) = (0, 1), (1, 0)
    top, bottom = value.as_integer_ratio()
    while bottom:
        whole, top, bottom = top // bottom, bottom, top % bottom
        p, q, next_p, next_q = next_p, next_q, p + whole * next_p, q + whole * next_q
        yield next_p, next_q


def _last_convergent(value, limit):
    best = 1, 1
    for pair in _convergents(value):
        if max(pair) >= limit:
            break
        best = pair
    return best


def _steps_to_an_integer(start, slope, most):
    """A j of at most `most` in size that takes start + j * slope close to an integer.

    q steps move it by q * slope - p, which shrinks with each convergent p / q (Ostrowski).
    """
    one = 2**128
    gap, slope, steps = round((start - round(start)) * one), round(slope * one), 0
    for p, q in _convergents(Fraction(slope, one)):
        if (move := q * slope - p * one) == 0 or q > most:
            break
        times = (move - 2 * gap) // (2 * move)
        if abs(steps + times * q) > most:
            break
        steps, gap = steps + times * q, gap + times * move
    return steps


def _toward_a_tie(name, row, place, dtype):
    """Moves one argument so that the result is next to a tie.

    In ulps, a function is a line to within 2^-p j^2 over j steps, so p/3 bits can be chosen by
    Diophantine approximation. A function flatter than that is inverted by Newton's method, which
    comes within one step's worth of the tie.
    """
    precision, row = FORMATS[dtype][0], list(row)
    reach = 2 ** (precision // 3)
    for _ in range(4):
        if not math.isfinite(x := row[place]) or not (here := _in_ulps(name, row, dtype)):
            break
        step, (value, ulp) = 2.0 ** _exponent_of_ulp(x, dtype), here
        beside = precise(name, *row[:place], x + step, *row[place + 1 :])
        if not isinstance(beside, Fraction):
            break
        slope = (beside - value) / ulp
        is_flat = abs(slope) * reach < 1
        most = 2 ** (precision - 2) if is_flat else reach
        steps = _steps_to_an_integer(value / ulp - Fraction(1, 2), slope, most)
        row[place] = rounded(x + steps * step, dtype)
        if not (is_flat and steps):
            break
    return row


def ordinary(name, dtype, count):
    """Random arguments of every size, special values and the thresholds of the methods."""
    return list(zip(*(t.tolist() for t in arguments(name, dtype, count // 7, 2)), strict=True))


def near_ties(name, dtype, count):
    rng = random.Random(0)
    starts = ordinary(name, dtype, 3 * count)
    rng.shuffle(starts)
    starts = itertools.islice((row for row in starts if _in_ulps(name, row, dtype)), count)
    return [_toward_a_tie(name, row, rng.randrange(len(row)), dtype) for row in starts]


def short_offsets(name, dtype, count):
    """Numbers of a few bits, alone or added to 1 or 2. A series' first terms then sum to a tie."""
    rng, precision = random.Random(1), FORMATS[dtype][0]

    def draw():
        offset = rng.choice([-1, 1]) * rng.randrange(1, 2 ** rng.randint(1, 9))
        centre = rng.choice([0, 0, 0, 1, 1, -1, 2])
        return rounded(centre + math.ldexp(offset, -rng.randint(0, precision + 9)), dtype)

    return [[draw() for _ in range(1 + (name in BINARY))] for _ in range(count)]


def small_arguments(name, dtype, count):
    """Through the binades where the second term of a series stops mattering to a double."""
    rng = random.Random(6)
    sizes = [math.ldexp(rng.uniform(1, 2), -22 - i % 35) for i in range(count)]
    return [[rounded(sign * size, dtype)] for size in sizes for sign in (1, -1)]


def worst_angles(name, dtype, count):
    """In each binade, about the closest number to a multiple of pi/2."""
    precision, _, overflow = FORMATS[dtype]
    exponents = range(1 - precision, overflow - precision + 1)
    with gmpy2.context(precision=1400):
        turns = Fraction(*map(int, (2 / gmpy2.const_pi()).as_integer_ratio()))
    return [
        [math.ldexp(_last_convergent(turns * Fraction(2) ** e % 1, 2**precision)[1], e)]
        for e in exponents[:: max(1, len(exponents) // count)]
    ]


def beside_zeros(name, dtype, count):
    """The numbers around the zeros of lgamma and digamma, found by bisection."""
    if name == "lgamma":
        brackets = [(0.5, 1.5), (1.5, 2.5)]
        brackets += [(-n - 0.5, -n - 0.5 + side * 0.5) for n in range(2, 9) for side in (1, -1)]
    else:
        brackets = [(1.0, 2.0), *((-n - 0.5, -n - 1.0) for n in range(20))]
    rows = []
    for inner, outer in brackets[: 1 + count // 20]:
        is_positive = precise(name, inner) > 0
        while (middle := rounded((inner + outer) / 2, dtype)) not in (inner, outer):
            is_same = (precise(name, middle) > 0) == is_positive
            inner, outer = (middle, outer) if is_same else (inner, middle)
        step = outer - inner
        rows += [[rounded(inner + k * step, dtype)] for k in _AROUND_A_ZERO]
    return rows


def _with_neighbours(x, y, dtype):
    step = 2.0 ** _exponent_of_ulp(x, dtype)
    return [[rounded(x + k * step, dtype), rounded(y, dtype)] for k in (-1, 0, 1)]


def exact_powers(name, dtype, count):
    """(m 2^e)^n, as the power n / 2^j of the base squared j times, where m^n has p + 1 bits at
    most. So the result is a number or a tie, or its exponent makes it one among the subnormals.
    """
    rng, (precision, tiniest, overflow) = random.Random(2), FORMATS[dtype]
    rows = []
    while len(rows) < count:
        n, roots = rng.randint(2, rng.choice([5, precision * 2 // 3])), 2 ** rng.randint(0, 3)
        m = int(2 ** ((precision + 1 - rng.choice([1, 1, 9]) * rng.random()) / n)) - 1 | 1
        e = rng.choice([(tiniest - 1) // n, rng.randint(tiniest, overflow - precision) // n])
        base = (m * Fraction(2) ** e) ** roots * rng.choice([1, 1, -1])
        if rounded(base, dtype) == base:
            rows += _with_neighbours(float(base), rng.choice([n, n, n, -n]) / roots, dtype)
    return rows


def exact_hypotenuses(name, dtype, count):
    """Euclid's triples whose hypotenuse, which is odd, has p or p + 1 bits."""
    rng, (precision, tiniest, overflow) = random.Random(3), FORMATS[dtype]
    rows = []
    while len(rows) < count:
        p, q = (rng.randrange(math.isqrt(2 ** (precision + 1))) for _ in range(2))
        if (p + q) % 2 and 0 < p * p - q * q < 2**precision <= 2 * (p * p + q * q):
            e = rng.choice([tiniest, rng.randint(tiniest, overflow - precision - 2)])
            rows += _with_neighbours(math.ldexp(p * p - q * q, e), math.ldexp(2 * p * q, e), dtype)
    return rows


def best_slopes(name, dtype, count):
    """The best fraction for the tangent of a tie, which misses it by about 2^-2p."""
    rng, precision = random.Random(4), FORMATS[dtype][0]
    rows = []
    for _ in range(count):
        tie = rng.randrange(2**precision, 2 ** (precision + 1)) | 1
        with gmpy2.context(precision=300):
            angle = gmpy2.mpfr(tie) / 2 ** (precision + rng.choice([-1, 0, rng.randint(1, 70)]))
            slope = Fraction(*map(int, gmpy2.tan(angle).as_integer_ratio()))
        scale = Fraction(2) ** math.frexp(slope)[1]
        rise, run = _last_convergent(abs(slope) / scale, 2**precision)
        shrink = Fraction(rng.choice([-1, 1]), 2**precision)
        x = run * abs(shrink) * (1 if slope > 0 else -1)
        rows.append([rounded(rise * scale * shrink, dtype), rounded(x, dtype)])
    return rows


def screened_pairs(name, dtype, count):
    """Of 2^12 random pairs for each one kept, those that NumPy in float64 puts closest to a tie."""
    rng, precision, rows = np.random.default_rng(5), FORMATS[dtype][0], []
    while len(rows) < count:
        x, y = torch.from_numpy(rng.uniform(-4, 4, (2, 2**16))).to(dtype).double().numpy()
        if name == "pow":  # the wider the range of the results, the larger the error of log
            x, y = abs(x), y * 2.0 ** rng.integers(0, 5)
        with samebits.stock(), np.errstate(all="ignore"):
            value = {"pow": np.power, "atan2": np.arctan2, "hypot": np.hypot}[name](x, y)
            distance = abs(np.ldexp(np.frexp(value)[0], precision) % 1 - 0.5)
        rows += [[x[i].item(), y[i].item()] for i in np.argpartition(distance, 16)[:16]]
    return rows


# What the sweep of every float32 and 16-bit input cannot reach.
BEYOND_THE_SWEEP = [(name, F64) for name in SWEPT] + list(itertools.product(BINARY, FLOATS))

_SPECIAL_KINDS = {
    **dict.fromkeys(["sin", "cos", "tan"], worst_angles),
    **dict.fromkeys(["lgamma", "digamma"], beside_zeros),
    "pow": exact_powers,
    "hypot": exact_hypotenuses,
    "atan2": best_slopes,
}


def weak_spots(name, dtype, count):
    """Where this function's methods change, or lose the most."""
    kinds = [] if name in BINARY else [small_arguments]
    kinds += [_SPECIAL_KINDS[name]] if name in _SPECIAL_KINDS else []
    return [row for kind in kinds for row in kind(name, dtype, count)]


def hard_cases(name, dtype, count):
    """About `count` cases of each kind: the arguments and the results as tensors, and the
    distance of each true value from a tie, in ulps.
    """
    kinds = [ordinary, near_ties, short_offsets, weak_spots]
    kinds += [screened_pairs] if name in BINARY and dtype == F32 else []
    rows = [row for kind in kinds for row in kind(name, dtype, count)]
    results, distances = [], []
    for row in rows:
        value = precise(name, *row)
        results.append(rounded(value, dtype))
        if isinstance(value, Fraction) and math.isfinite(results[-1]):
            ulp = Fraction(2) ** _exponent_of_ulp(float(value), dtype)
            distances.append(float(abs(value / ulp % 1 - Fraction(1, 2))))
    columns = torch.tensor(rows, dtype=F64).to(dtype).T.contiguous()
    return tuple(columns), torch.tensor(results, dtype=dtype), np.array(distances)


def assert_right(name, columns, want):
    """Calls the function as users do, and names the arguments of a wrong result."""
    got = as_called(name)(*columns)
    try:
        assert_same_bits(got, want)
    except AssertionError as error:
        same = (got == want) & (got.signbit() == want.signbit()) | (got.isnan() & want.isnan())
        row = ", ".join(column[~same][0].item().hex() for column in columns)
        raise AssertionError(f"{name}({row}) in {want.dtype}: {error}") from None
