"""Threads that compute at once, while the switch is toggled, and across `fork`."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import sys
import threading

import pytest
import torch

import samebits
from samebits.dispatch.core import schemas
from support.inputs.layouts import Source, assert_same_results
from support.inputs.op_cases import CASES, with_gradients
from support.oracles.oracle import data

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def small_work():
    return [with_gradients(case, Source(0, ordinary=True)) for case in CASES.values()]


def large_work():
    """Enough for each kernel to give up the GIL and use its threads."""
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(300, 300, generator=generator)
    index = torch.randint(9, [300], generator=generator)
    sums = x @ x, x[:2] @ x, x.sum(), x.var(0), x.cumsum(1), x.index_add(0, index, x)
    by_mpfr = torch.special.bessel_j0(x[0].repeat(30) / 0)
    return sums, x.softmax(0), x.T.contiguous(), by_mpfr, x.bfloat16().tanh()


@pytest.fixture
def restless():
    """Python switches threads as often as it can."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_concurrent_callers_get_the_bits_of_a_lone_one(on, restless):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        jobs = [small_work, large_work, small_work, large_work, large_work]
        got = [pool.submit(job) for job in jobs]
    want = {job: job() for job in set(jobs)}
    for job, future in zip(jobs, got, strict=True):
        assert_same_results(future.result(), want[job])


def has_kernels():
    return schemas.has_kernel("aten::mm", "BackendSelect")


@contextlib.contextmanager
def running(target):
    stop = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        future = pool.submit(target, stop)
        try:
            yield
        finally:
            stop.set()
        future.result()


def test_kernels_stay_for_a_thread_that_has_not_called_yet_and_give_stock_bits():
    def busy(stop):
        started.set()
        while not stop.is_set():
            os.sched_yield() if hasattr(os, "sched_yield") else None

    want, started = [small_work(), large_work()], threading.Event()
    samebits.enable()
    with running(busy):
        started.wait()
        samebits.disable()
    assert has_kernels()
    assert_same_results([small_work(), large_work()], want)


def test_new_threads_make_their_first_call_while_the_switch_is_toggled(restless):
    x, errors = data(0, 8, 8), []

    def first_call():
        try:
            torch.nn.functional.linear(x, x).softmax(0).sum().item()
        except Exception as error:
            errors.append(error)

    def spawn(stop):
        while not stop.wait(0.002):
            thread = threading.Thread(target=first_call)
            thread.start()
            thread.join()

    with running(spawn):
        for _ in range(10):
            with samebits.enabled():
                first_call()
    assert errors == []


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, _):
        return samebits.fingerprint(large_work())


@needs_fork
def test_data_loader_workers_after_openmp_has_started(on):
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    want = Rows()[0]
    assert list(torch.utils.data.DataLoader(Rows(), None, **options)) == [want, want]
    assert Rows()[0] == want


def toggle_and_work(connection):
    samebits.disable()
    with samebits.enabled():
        connection.send(samebits.fingerprint(large_work()))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is known to renew its workers")
def test_a_child_forked_while_another_thread_toggles_can_use_the_switch_and_threads():
    def toggle(stop):
        while not stop.is_set():
            with samebits.enabled(), samebits.stock():
                pass

    with samebits.enabled():
        want = samebits.fingerprint(large_work())
    reading, writing = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=toggle_and_work, args=[writing])
    with running(toggle):
        child.start()
    try:
        assert reading.poll(120) and reading.recv() == want
    finally:
        child.kill()
        child.join()
    with samebits.enabled():
        pass
