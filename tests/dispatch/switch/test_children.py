"""Pools follow the switch, whenever they started."""

import concurrent.futures
import multiprocessing
import os

import pytest

import samebits
from support.inputs.probes import is_exact

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork"),
]


def test_pools_that_started_earlier_or_are_left_over():
    fork = multiprocessing.get_context("fork")
    with fork.Pool(1) as pool, concurrent.futures.ProcessPoolExecutor(1, fork) as executor:

        def answers():
            return {
                pool.apply(func=is_exact),
                *pool.map(is_exact, [0]),
                *pool.starmap(is_exact, [(0, 1)]),
                *pool.imap(is_exact, [0]),
                *pool.imap_unordered(is_exact, [0, 1], 2),
                *executor.map(is_exact, [0]),
            }

        assert answers() == {False}
        with samebits.enabled():
            assert answers() == {True}
            with samebits.stock():
                assert answers() == {False}
            assert answers() == {True}
        assert answers() == {False}


def test_a_worker_keeps_what_it_chose_itself():
    fork = multiprocessing.get_context("fork")
    with samebits.enabled():
        own, inherited = fork.Pool(1, samebits.enable), fork.Pool(1)
    with own, inherited:
        assert own.apply(is_exact) and not inherited.apply(is_exact)
