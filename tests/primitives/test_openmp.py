"""The kernels run on the threads of the OpenMP runtime that the process already has."""

import concurrent.futures
import ctypes
import ctypes.util
import os
import sys

import pytest
import torch

from samebits.primitives import cpu, sums
from samebits.primitives.cpu import libraries, openmp
from support.oracles.oracle import assert_same_bits, data

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")

THREADS = 3


def threads_started_by(*jobs):
    """A new thread calls the jobs, since each caller gets a team of its own."""

    def count():
        torch.set_num_threads(THREADS)
        started = []
        for job in jobs:
            before = set(os.listdir("/proc/self/task"))
            job()
            started.append(len(set(os.listdir("/proc/self/task")) - before))
        return started

    before = torch.get_num_threads()
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(count).result()
    finally:
        torch.set_num_threads(before)


def test_pytorch_and_the_kernels_share_one_team(kernels):
    x = data(1, 64, 4096)
    assert threads_started_by(lambda: sums.total(x, [1]), x.neg) == [THREADS - 1, 0]


def test_without_a_runtime_one_thread_does_the_work(kernels):
    x = data(1, 64, 4096)
    expected, results = sums.total(x, [1]), []
    cpu.native.use_llvm_openmp(0, 0, 0)
    try:
        assert threads_started_by(lambda: results.append(sums.total(x, [1]))) == [0]
    finally:
        assert openmp.connect(cpu.native)
    assert_same_bits(results[0], expected)


@pytest.mark.skipif(not ctypes.util.find_library("omp"), reason="needs LLVM's OpenMP runtime")
def test_the_interface_of_macos_and_windows():
    x = data(1, 64, 4096)
    expected, results = sums.total(x, [1]), []
    runtime = ctypes.CDLL(ctypes.util.find_library("omp"))
    cpu.native.use_llvm_openmp(*libraries.addresses(runtime, openmp.LLVM_CALLS))
    try:
        assert threads_started_by(lambda: results.append(sums.total(x, [1]))) == [THREADS - 1]
    finally:
        assert openmp.connect(cpu.native)
    assert_same_bits(results[0], expected)
