"""Sorts against Python's, which is stable."""

import functools
import itertools

import numpy as np
import pytest

from support.oracles.arrays import assert_like_stock, assert_same_bytes


def tied(dtype, *shape):
    x = np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)
    if x.dtype.kind == "f":
        x[x == 1], x[x == 2], x[x == 3] = -0.0, np.nan, -np.nan
    return x


def stable_order(line):
    keys = [(x != x, x if x == x else 0) for x in line.tolist()]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)


def in_place(method, x, *args, **options):
    x = x.copy()
    getattr(x, method)(*args, **options)
    return x


@pytest.mark.parametrize("dtype", ["e", "f", "d", ">d", "i2", "i4", "i8", "u8", "?", "U2"])
@pytest.mark.parametrize("length", [40, 3000])
def test_ties_go_to_the_lowest_index(on, dtype, length):
    x = tied(dtype, length, 2)
    for axis in 0, None:
        order = stable_order(x.ravel()) if axis is None else np.apply_along_axis(stable_order, 0, x)
        values = np.take_along_axis(x, order, axis)
        for kind in None, "quicksort", "heapsort", "stable":
            assert_same_bytes(np.argsort(x, axis, kind), order)
        assert_same_bytes(np.argpartition(x, [3, 20], axis), order)
        assert np.sort(x, axis).tobytes() == np.partition(x, 9, axis).tobytes() == values.tobytes()
    line = x[:, 0].copy()
    order = stable_order(line)
    assert_same_bytes(line.argsort(), order)
    assert_same_bytes(line.argpartition(5), order)
    assert in_place("sort", line).tobytes() == line[order].tobytes()
    assert in_place("partition", line, kth=-1).tobytes() == line[order].tobytes()


def test_unique_keeps_the_first_of_equals(on):
    for first, other in itertools.permutations([0.0, -0.0]):
        x = np.array([5, first, *[other, 1] * 400])
        values, indices, inverse = np.unique(x, return_index=True, return_inverse=True)
        assert indices.tolist() == [1, 3, 0] and inverse[:4].tolist() == [2, 0, 0, 1]
        assert_same_bytes(values, [first, 1, 5])
        assert_same_bytes(np.unique(x, return_inverse=True)[0], values)


X, LONG = np.array([[3.0, 1, 2], [0, 5, 4]]), np.arange(999.0)[::-1]
RECORDS = np.array([(2, 1.0), (1, 3.0), (1, 2.0)], [("a", int), ("b", float)])
CALLS = """X.argsort(2) X.argsort(kind='no') X.argsort(kind=3) X.argsort(order='a') X.argsort(no=1)
    X.argsort(0,None,None,1) X.argsort(stable=False) X.argsort(kind='q',stable=True) X.argsort('a')
    X.argsort(descending=True) np.array(2.0).argsort() np.array(2.0).sort() X[:0].argsort(0)
    np.asmatrix(X).argsort() np.ma.array(X,mask=X>3).argsort(1) RECORDS.argsort(order='b')
    np.sort(RECORDS,order=['b']) np.sort(LONG,1) np.sort(LONG,kind='no') LONG.copy().sort(None)
    np.broadcast_to(LONG,999).sort() np.broadcast_to(LONG,999).partition(1) np.sort(X+1j)
    np.sort(np.ma.array(LONG,mask=LONG==9)) np.sort(np.array([2,'a'],object))
    np.sort(LONG,order='a') X.argpartition(3) X.argpartition(0.5) X.argpartition(1,kind='no')
    X.argpartition() np.median(X) X.argpartition([0,1,2],-1,'introselect')
    RECORDS.argpartition([0,1],order='b') np.partition(X,-4) np.partition(X,1,0)
    np.percentile(LONG,[5,50]) np.nanmedian(X,1)"""


def test_errors_and_classes_are_numpys(on):
    for call in CALLS.split():
        try:
            assert_like_stock(functools.partial(eval, call, globals()))
        except AssertionError as error:
            raise AssertionError(call) from error
