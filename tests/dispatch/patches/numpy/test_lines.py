"""The rows for a build that fuses, on any build."""

import functools

import numpy as np
import pytest

from samebits.dispatch.patches import table
from samebits.dispatch.patches.numpy import lines
from samebits.evidence.golden import check
from support.oracles.arrays import assert_like_stock, assert_same_bytes, numbers


@pytest.fixture
def rows(on):
    added = [row for row in lines.ROWS if row not in table.ROWS.values()]
    for row in added:
        row.apply()
    yield
    for row in added:
        row.restore()


def test_a_fused_range_is_mended(on):
    want = [0.1 + i * ((0.1 + 0.013) - 0.1) for i in range(99)]
    fused = np.concatenate([want[:2], np.nextafter(want[2:], 9)])
    assert_same_bytes(lines._arange(fused), want)


def test_a_fused_interpolation_is_mended(on):
    def fused(*args):
        return np.nextafter(np.interp(*args), 9)

    x = abs(numbers(1, 99)) / 2
    assert_same_bytes(lines._interp(fused, x, [0, 1.5], [0.3, 1.4]), (1.4 - 0.3) / 1.5 * x + 0.3)


def test_the_rows_give_the_golden_fingerprints(rows):
    report = check.check(["numpy/arange", "numpy/interp"])
    assert report.matches == 10 and not report.failures


CALLS = """arange(5) arange(2.0) arange(1,9,0.5,dtype='>d') arange(start=1,stop=3.5) arange(1,2,0)
    interp(0.5,[0,1],[2,3]) interp([],[0,1],[2,3]) interp([[-1,9]],[0,1],[2,3],7,right=8)
    interp([1,np.nan],[0],[2]) interp([1],[],[]) interp([0.5,2],[3,0,1],[1,2,3])
    interp(1,[0,2],[1j,3]) interp([1,3],[0,2,4],[np.inf,np.inf,0])
    interp([9],[0,1],[2,3],period=2.5) interp(1,[0],[1,2])
    interp(np.arange(6).reshape(2,3).T,[0,1,1,9],[5,1,2,3])"""


def test_errors_and_shapes_are_numpys(rows):
    for call in CALLS.split():
        assert_like_stock(functools.partial(eval, f"np.{call}", globals()))
