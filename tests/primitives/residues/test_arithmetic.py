"""The steps of csrc/arithmetic/residues.h, each alone, against Python's integers."""

import ctypes
import functools
import math
import random
from fractions import Fraction

import pytest

from support.cuda import cuda_host

SOURCE = """
#include "arithmetic/residues.h"
using namespace samebits;

extern "C" int modulus(int t) { return kModuli[t]; }
extern "C" double limit(int count, int length) {
  return norm_limit(product_of_moduli(count).hi, length);
}

template <class T>
int residue(T x, int t, int count) {
  const T pair = kModuli[t] * kModuli[t ^ 1];
  for (int i = reductions_for<T>(limit(count, 1)); i--;) x = reduce_by_pair(x, pair, 1 / pair);
  const float m = kModuli[t];
  return int8_t(to_bits(residue_in_low_byte(float(x), m, 1 / m, kByteShift)));
}
extern "C" int residue_of(double x, int t, int count, bool wide) {
  return wide ? residue<double>(x, t, count) : residue<float>(x, t, count);
}

template <bool kCareful>
Compensated<double> rebuilt(int count, const int* residues, double dropped) {
  Fraction<double, kCareful> fraction;
  for (int t = 0; t < count; ++t) fraction.add(residues[t], weight_of(t, count));
  const ScaledLine<double> line = {1, 1, 1, dropped, dropped};
  return rebuild(fraction, product_of_moduli(count), line, line);
}
extern "C" void rebuild_both(int count, const int* residues, double dropped,
                             Compensated<double>* out) {
  out[0] = rebuilt<false>(count, residues, dropped);
  out[1] = rebuilt<true>(count, residues, dropped);
}
"""
COUNTS = range(4, 21)


@functools.cache
def library():
    found = ctypes.CDLL(cuda_host.build(SOURCE))
    found.limit.restype = ctypes.c_double
    return found


def moduli(count):
    return [library().modulus(t) for t in range(count)]


def centred(x, modulus):
    return (x + modulus // 2) % modulus - modulus // 2


def test_the_moduli_are_coprime_bytes():
    assert math.lcm(*moduli(20)) == math.prod(moduli(20)) and max(moduli(20)) == 256


@pytest.mark.parametrize("length", [1, 4096, 2**30])
def test_rounded_lines_within_the_limit_have_a_product_below_half_of_the_moduli(length):
    for count in COUNTS:
        norm = library().limit(count, length) * (1 + 2**-22) + math.sqrt(length) / 2
        assert norm > 2**14 and Fraction(norm) ** 2 < math.prod(moduli(count)) * (0.5 - 2**-11)


@pytest.mark.parametrize("bits", [24, 53])
def test_residues_of_integers_up_to_the_limit(bits):
    rng = random.Random(bits)
    for count in COUNTS:
        limit = int(library().limit(count, 1))
        for _ in range(100):
            x = rng.randrange(limit) >> rng.choice([0, 0, 0, rng.randrange(limit.bit_length())])
            spare = max(x.bit_length() - bits, 0)
            x = (x >> spare << spare) * rng.choice([-1, 1])
            got = [
                library().residue_of(ctypes.c_double(x), t, count, bits > 24) for t in range(count)
            ]
            assert got == [centred(x, modulus) for modulus in moduli(count)]


@pytest.mark.parametrize("dropped", [0.0, 2.0**-100])
def test_rebuilt_integers_are_within_their_slack(dropped):
    rng, out = random.Random(0), (ctypes.c_double * 6)()
    for count in COUNTS:
        most = int(math.prod(moduli(count)) * (0.5 - 2**-11))
        sizes = [rng.randrange(most) >> rng.randrange(most.bit_length()) for _ in range(150)]
        for size in [0, most, *sizes, *(rng.randrange(most) for _ in range(50))]:
            x = size * rng.choice([-1, 1])
            residues = (ctypes.c_int * count)(*(centred(x, m) for m in moduli(count)))
            library().rebuild_both(count, residues, ctypes.c_double(dropped), out)
            for hi, lo, slack in out[:3], out[3:]:
                assert abs(Fraction(hi) + Fraction(lo) - x) <= slack
            assert out[5] == 0 or dropped or count > 12
