"""Prints csrc/cpu/functions/tables.h: what the tiers that only the CPU has look up.

function_tables.py fits the polynomials, and says how their bounds are found.
"""

import functools

import gmpy2
from function_tables import braced, fine, split
from gmpy2 import mpc, mpfr

STEPS = 128
LONGEST_SERIES = 60  # beyond it, the asymptotic series reaches exp(-120) < 2^-173


def rounded_to(value, exponent):
    return gmpy2.rint(value * 2**-exponent) * 2.0**exponent


def steps():
    ln2, turn = gmpy2.const_log2() / STEPS, gmpy2.const_pi() / STEPS
    head = rounded_to(ln2, -42)
    yield "// log(2) / 128: the nearest multiple of 2^-42, which has 35 bits, and the rest."
    yield f"SB_TABLE double kLogStep[] = {braced([head, ln2 - head])};\n"
    head = rounded_to(turn, -32)
    middle = rounded_to(turn - head, -60)
    yield "// pi / 128: the nearest multiples of 2^-32 and 2^-60, which have 27 bits, and the rest."
    yield f"SB_TABLE double kAngleStep[] = {braced([head, middle, turn - head - middle])};\n"
    powers = {j: float(gmpy2.exp(j * ln2)) for j in range(-STEPS // 2, STEPS // 2 + 1)}
    rows = [part for j, t in powers.items() for part in (t, j * ln2 - gmpy2.log(t))]
    yield "// Row j + 64 is T and tau, where T is the double nearest to 2^(j / 128) = T exp(tau)."
    yield f"SB_TABLE double kPowerSteps[] =\n    {braced(rows)};\n"
    sines = (gmpy2.sin(j * turn) if j % STEPS else mpfr(0) for j in range(2 * STEPS))
    yield "// Row j is sin(j pi / 128): the nearest double, and the nearest to the rest."
    yield f"SB_TABLE double kSineSteps[] =\n    {braced(x for s in sines for x in split(s, 2))};\n"
    nodes, height = [mpfr(j) / 64 for j in range(7 * 64 + 1)], 2 / gmpy2.sqrt(gmpy2.const_pi())
    tails = (x for a in nodes for x in split(gmpy2.erfc(a), 2))
    slopes = (x for a in nodes for x in split(-height * gmpy2.exp(-a * a), 2))
    yield "// Row j is erfc(j / 64), and its derivative, in two parts likewise."
    yield f"SB_TABLE double kErfcSteps[] =\n    {braced(tails)};"
    yield f"SB_TABLE double kErfcSlopes[] =\n    {braced(slopes)};\n"


def bessel_i(order, z):
    """By its power series (DLMF 10.25.2)."""
    square, k = z * z / 4, 0
    total = term = (z / 2) ** order / gmpy2.gamma(order + 1)
    while k < 3 or abs(term) > 2.0**-700:
        k += 1
        term *= square / (k * (k + order))
        total += term
    return total


def bessel_k(order, z):
    """DLMF 10.27.4. A whole order is a limit, for which a neighbour stands."""
    with gmpy2.context(precision=800):
        order += mpfr(2) ** -300
        pi = gmpy2.const_pi()
        return pi / 2 * (bessel_i(-order, z) - bessel_i(order, z)) / gmpy2.sin(order * pi)


@functools.cache
def hankel(order, z):
    """K(z) exp(z) sqrt(2 z / pi), which at z = -i x is P + i Q (DLMF 10.40.2 and 10.17.5)."""
    if abs(z) <= LONGEST_SERIES:
        return bessel_k(order, z) * gmpy2.exp(z) * gmpy2.sqrt(2 * z / gmpy2.const_pi())
    total = term = mpfr(1)
    for k in range(1, 2 * LONGEST_SERIES):
        term *= (4 * order * order - (2 * k - 1) ** 2) / (8 * k * z)
        total += term
    return total


def centred(name, meaning, function, power, reach, bits=72):
    """A function of x, as a polynomial in x^power - reach."""

    def shifted(s):
        return function(max(s + reach, mpfr(2) ** -120) ** (mpfr(1) / power))

    return fine(name, f"{meaning}, of x^{power} - {reach}", shifted, -reach, reach, bits)


def far_away(suffix, order, decay_reach, wave_reach):
    def waves(x):
        return hankel(order, mpc(0, -x))

    decay = "K(x) exp(x) sqrt(2 x / pi)"
    yield centred(f"kDecay{suffix}", decay, lambda x: hankel(order, x), -1, decay_reach, 68)
    yield centred(f"kP{suffix}", "Hankel's P(x)", lambda x: waves(x).real, -2, wave_reach, 70)
    yield centred(f"kQ{suffix}", "x Q(x)", lambda x: x * waves(x).imag, -2, wave_reach, 68)


def whole_order(n):
    over, order, weight = " / x" * n, mpfr(n), 2 / gmpy2.const_pi()

    def y_rest(x):
        return gmpy2.yn(n, x) - weight * (gmpy2.log(x) * gmpy2.jn(n, x) - n / x)

    def k_rest(x):
        return bessel_k(order, x) + (-1) ** n * gmpy2.log(x) * bessel_i(order, x) - n / x

    y = ("Y0 - 2/pi J0 log x", "(Y1 - 2/pi (J1 log x - 1/x))")[n]
    k = ("K0 + I0 log x", "(K1 - I1 log x - 1/x)")[n]
    yield centred(f"kJ{n}", f"J{n}{over}", lambda x: gmpy2.jn(n, x) / x**n, 2, 32, 75)
    yield centred(f"kY{n}", y + over, lambda x: y_rest(x) / x**n, 2, 32, 75)
    yield centred(f"kI{n}", f"I{n}{over}", lambda x: bessel_i(order, x) / x**n, 2, 2)
    yield centred(f"kK{n}", k + over, lambda x: k_rest(x) / x**n, 2, 2)
    yield from far_away(n, order, 1 / 4, 1 / 128)


def bessel():
    pi = gmpy2.const_pi()
    pairs = {"kInverseRootPi": 1 / gmpy2.sqrt(pi), "kRootHalfPi": gmpy2.sqrt(pi / 2)}
    for name, value in (pairs | {"kTwoThirds": mpfr(2) / 3}).items():
        yield f"SB_TABLE DoubleDouble<double> {name} = {braced(split(value, 2))};"
    yield "\n// Bessel functions of the orders 0, 1 and 1/3.\n"
    yield from whole_order(0)
    yield from whole_order(1)
    yield from far_away("Third", mpfr(1) / 3, 3 / 32, 5 / 256)
    yield fine("kAiry", "Ai(x)", gmpy2.ai, -4, 4, 76)


PREAMBLE = """\
// Printed by tools/cpu_function_tables.py. Coefficients start with the constant term.
// clang-format off
#pragma once

#include "arithmetic/functions/tables.h"

namespace samebits {
"""

if __name__ == "__main__":
    with gmpy2.context(precision=400):
        print(PREAMBLE, *steps(), *bessel(), "}  // namespace samebits", sep="\n")
