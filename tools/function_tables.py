"""Prints csrc/arithmetic/functions/tables.h: constants, and polynomials with their error bounds.

A polynomial interpolates its function at Chebyshev nodes, at the lowest degree that meets the
bound asked for. That bound counts the rounded coefficients and the worst rounding errors of the
evaluation. The approximation error is measured at GRID + 1 Chebyshev extrema, and MARGIN covers
the points between them: by Ehlich and Zeller, a polynomial of degree n exceeds its maximum on that
grid by at most 1 / cos(n pi / (2 GRID)), which is 1.02 for n = DENSE, and `Samples` checks that
each function is such a polynomial to within 2^-16 of the bound.
"""

import functools
import itertools
import math
import statistics
import textwrap

import gmpy2
from gmpy2 import mpfr

GRID, DENSE, MARGIN = 512, 64, 1.0625
U = 2.0**-53
ERFC_SHIFT, ERFC_CENTRE = 3.0, 0.2
FINE_ERFC_SHIFT, FINE_ERFC_CENTRE = 4.0, 0.140625


@functools.cache
def cosine(numerator, denominator):
    return gmpy2.cos(gmpy2.const_pi() * numerator / denominator)


def horner(coefficients, x):
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients), 0)


def interpolate(function, lower, upper, degree):
    """Monomial coefficients, from Newton's divided differences."""
    count = degree + 1
    nodes = [
        (lower + upper + (upper - lower) * cosine(2 * i + 1, 2 * count)) / 2 for i in range(count)
    ]
    differences = [function(x) for x in nodes]
    for order in range(1, count):
        for i in reversed(range(order, count)):
            differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - order])
    result = []
    for node, difference in zip(reversed(nodes), reversed(differences), strict=True):
        result = [a - node * b for a, b in zip([difference, *result], [*result, 0], strict=True)]
    return result


class Samples:
    """A function on the grid, with a bound on its slope."""

    def __init__(self, function, lower, upper, bits):
        self.function, self.lower, self.upper = function, mpfr(lower), mpfr(upper)
        middle, half = (self.lower + self.upper) / 2, (self.upper - self.lower) / 2
        self.points = [
            (x, function(x)) for x in (middle + half * cosine(i, GRID) for i in range(GRID + 1))
        ]
        self.reach = max(abs(lower), abs(upper))
        dense = self.fit(DENSE)
        if max(abs(horner(dense, x) - y) for x, y in self.points) > 2.0 ** -(bits + 16):
            raise ValueError(f"{function} is not smooth enough for the grid")
        derivative = [i * c for i, c in enumerate(dense)][1:]
        self.slope = MARGIN * max(abs(horner(derivative, x)) for x, _ in self.points)

    def fit(self, degree):
        return interpolate(self.function, self.lower, self.upper, degree)


def horner_error(coefficients, x, roundings):
    """Term i of Horner's rule passes i steps of `roundings` errors each, and one more sum."""
    return U * horner([(roundings * i + 1) * abs(c) for i, c in enumerate(coefficients)], abs(x))


def split(value, count):
    """`count` doubles, each nearest to what the ones before it leave of the value."""
    parts = []
    for _ in range(count):
        parts.append(float(value))
        value -= parts[-1]
    return parts


def literal(value):
    significand, exponent = float(value).hex().split("p")
    return f"{significand.rstrip('0').rstrip('.')}p{exponent}"


def braced(values, indent=4):
    text = ", ".join(map(literal, values))
    return "{" + f"\n{' ' * (indent + 1)}".join(textwrap.wrap(text, 96 - indent)) + "}"


def rounded_up(bound):
    significand, exponent = math.frexp(bound)
    return math.ldexp(math.floor(significand * 32) + 1, exponent - 5)


def plain(name, meaning, function, lower, upper, bits):
    """For `horner`: relative error 2^-bits, even if the argument is off by 2^-50 of its reach."""
    samples = Samples(function, lower, upper, bits)
    drift = samples.slope * samples.reach * 2.0**-50
    for degree in range(1, DENSE):
        c = [float(a) for a in samples.fit(degree)]
        errors = (
            (abs(horner(c, x) - y) + horner_error(c, x, 2) + drift) / abs(y)
            for x, y in samples.points
        )
        if all(MARGIN * error <= 2.0**-bits for error in errors):
            return (
                f"// {meaning}, on [{lower:.6g}, {upper:.6g}], to a relative 2^-{bits}.\n"
                f"SB_TABLE double {name}[] =\n    {braced(c)};\n"
            )
    raise ValueError(f"no polynomial for {name}")


def fine(name, meaning, function, lower, upper, bits):
    """For `polynomial` in ball.h, which derives the two rounding terms: absolute error 2^-bits."""
    samples = Samples(function, lower, upper, bits)
    reach, target = samples.reach, 2.0**-bits
    for degree in range(1, DENSE):
        exact = samples.fit(degree)
        if any(abs(horner(exact, x) - y) > target / 2 for x, y in samples.points):
            continue
        for head in range(1, degree + 1):
            tail_error = horner_error(exact[head:], reach, 3) * reach**head
            if tail_error > target:
                continue
            hi, lo = zip(*(split(a, 2) for a in exact), strict=True)
            c = [mpfr(a) + b for a, b in itertools.zip_longest(hi, lo[:head], fillvalue=0)]
            head_error = 32 * (head * U) ** 2 * horner([abs(a) for a in c], reach)
            error = max(abs(horner(c, x) - y) for x, y in samples.points)
            error = rounded_up(MARGIN * (error + tail_error + head_error))
            if error <= target:
                facts = ", ".join(map(literal, (lower, upper, error, rounded_up(samples.slope))))
                return (
                    f"// {meaning}\n"
                    f"SB_TABLE FinePolynomial<{degree + 1}, {head}> {name} = {{\n"
                    f"    {facts},\n    {braced(hi)},\n    {braced(lo[:head])}}};\n"
                )
    raise ValueError(f"no polynomial for {name}")


def over_argument(function):
    """function(x) / x, for a function that is zero at zero."""
    return lambda x: function(x or mpfr(2) ** -300) / (x or mpfr(2) ** -300)


def of_square(function):
    return lambda w: function(gmpy2.sqrt(w))


def odd(function):
    return of_square(over_argument(function))


def scaled_erfc(shift, centre):
    def function(s):
        t = 1 / (s + centre) - shift
        return gmpy2.erfc(t) * gmpy2.exp(t * t) * (t + shift)

    return function


def erfinv_ratio(w):
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = gmpy2.sqrt(-gmpy2.expm1(-max(w, mpfr(2) ** -300)))
    y = mpfr(-statistics.NormalDist().inv_cdf(float(1 - x) / 2) * math.sqrt(0.5))
    for _ in range(4):
        y += (x - gmpy2.erf(y)) * gmpy2.exp(y * y) * gmpy2.sqrt(gmpy2.const_pi()) / 2
    return y / x


def lgamma_rest(w):
    z = 1 / gmpy2.sqrt(w or mpfr(2) ** -140)
    return z * (
        gmpy2.lngamma(z) - (z - 0.5) * gmpy2.log(z) + z - gmpy2.log(2 * gmpy2.const_pi()) / 2
    )


def digamma_rest(w):
    z = 1 / gmpy2.sqrt(w or mpfr(2) ** -140)
    return z * z * (gmpy2.log(z) - 0.5 / z - gmpy2.digamma(z))


def constants():
    pi, ln2 = gmpy2.const_pi(), gmpy2.const_log2()
    pairs = {
        "kPi": pi,
        "kInversePi": 1 / pi,
        "kHalfRootPi": gmpy2.sqrt(pi) / 2,
        "kLogRootTwoPi": gmpy2.log(2 * pi) / 2,
        "kRootHalf": gmpy2.sqrt(0.5),
        "kLn2": ln2,
        "kLog2E": 1 / ln2,
        "kLog10E": 1 / gmpy2.log(10),
        "kGeluLinear": gmpy2.sqrt(8 / pi),
        "kGeluCubic": gmpy2.sqrt(8 / pi) * 44715 / 1000000,
    }
    yield "// hi is the nearest double, and lo the nearest to the rest."
    for name, value in pairs.items():
        yield f"SB_TABLE DoubleDouble<double> {name} = {braced(split(value, 2))};"
    head = gmpy2.floor(pi * 2**21) / 2**21
    yield "\n// The first 23 bits of pi, and the rest, which is positive and below 2^-22."
    yield f"constexpr double kPiHead = {literal(head)}, kPiTail = {literal(pi - head)};"
    yield "\n// The polynomials for erfc take s = 1 / (t + shift) - centre."
    yield f"constexpr double kErfcShift = {ERFC_SHIFT}, kErfcCentre = {ERFC_CENTRE};"
    yield f"constexpr double kFineErfcShift = {FINE_ERFC_SHIFT};"
    yield f"constexpr double kFineErfcCentre = {FINE_ERFC_CENTRE};"
    yield "\n// Row b is 2^(32 b) 2/pi modulo 4, as four doubles whose sum is within 2^-210 of it."
    with gmpy2.context(precision=1400):
        rows = [split(gmpy2.fmod(2 ** (32 * b + 1) / gmpy2.const_pi(), 4), 4) for b in range(31)]
    yield f"SB_TABLE double kQuarterTurns[] =\n    {braced(itertools.chain(*rows))};\n"


def polynomials():
    exp2m1 = over_argument(lambda f: gmpy2.expm1(f * gmpy2.const_log2()))
    log = "log((1 + z) / (1 - z)) / z, of z^2", odd(lambda z: 2 * gmpy2.atanh(z)), 0, 0.0295
    atan = "atan(z) / z, of z^2", odd(gmpy2.atan), 0, 0.172
    erf = "erf(x) / x, of x^2", odd(gmpy2.erf), 0, 1
    lgamma = "z (lgamma(z) - (z - 1/2) log z + z - log(2 pi) / 2), of z^-2", lgamma_rest, 0, 0.0157
    digamma = "z^2 (log z - 1 / (2 z) - digamma(z)), of z^-2", digamma_rest, 0, 0.0157
    erfc = "erfc(t) exp(t^2) (t + shift), of s"
    erfinv = "erfinv(x) / x, of {}, where w = -log(1 - x^2)".format

    yield plain("kExp2", "(2^f - 1) / f", exp2m1, -0.5001, 0.5001, 37)
    yield plain("kLog", *log, 44)
    yield plain("kSin", "sin(r) / r, of r^2", odd(gmpy2.sin), 0, 2.468, 39)
    yield plain("kAtan", *atan, 37)
    yield plain("kErf", *erf, 37)
    ends = (1 / (t + ERFC_SHIFT) - ERFC_CENTRE for t in (10.51, -0.001))
    yield plain("kErfc", erfc, scaled_erfc(ERFC_SHIFT, ERFC_CENTRE), *ends, 37)
    yield plain("kErfinv", erfinv("w - 2"), lambda s: erfinv_ratio(s + 2), -2, 2, 37)
    yield plain(
        "kErfinvTail",
        erfinv("1/sqrt(w) - 1/4"),
        lambda s: erfinv_ratio((s + 0.25) ** -2),
        -0.084,
        0.25,
        37,
    )
    yield plain("kLgamma", *lgamma, 40)
    yield plain("kDigamma", *digamma, 40)

    yield fine("kFineExp", "expm1(r) / r", over_argument(gmpy2.expm1), -0.3466, 0.3466, 73)
    yield fine("kFineLog", *log, 80)
    yield fine("kFineSin", "sin(r) / r, of r^2", odd(gmpy2.sin), 0, 0.617, 73)
    yield fine("kFineCos", "cos(r), of r^2", of_square(gmpy2.cos), 0, 0.617, 73)
    yield fine("kFineAtan", *atan, 73)
    yield fine("kFineErf", *erf, 73)
    ends = (1 / (t + FINE_ERFC_SHIFT) - FINE_ERFC_CENTRE for t in (27.7, -0.001))
    yield fine("kFineErfc", erfc, scaled_erfc(FINE_ERFC_SHIFT, FINE_ERFC_CENTRE), *ends, 73)
    yield fine("kFineLgamma", *lgamma, 76)
    yield fine("kFineDigamma", *digamma, 73)


PREAMBLE = """\
// Printed by tools/function_tables.py. Coefficients start with the constant term.
// clang-format off
#pragma once

#include "arithmetic/error_free.h"

namespace samebits {

// kCount coefficients, of which the first kHead are double-doubles.
template <int kCount, int kHead>
struct FinePolynomial {
  double lower, upper;  // the domain
  double error;         // absolute, of the approximation and its evaluation together
  double slope;         // bounds the function's derivative in and just around the domain
  double hi[kCount], lo[kHead];
};
"""

if __name__ == "__main__":
    with gmpy2.context(precision=400):
        print(PREAMBLE, *constants(), *polynomials(), "}  // namespace samebits", sep="\n")
