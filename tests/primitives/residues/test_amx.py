"""The kernel with AMX's own instructions, which a handler of traps runs where they are missing."""

import ctypes
import functools
import os
import platform
import struct
import sys
import warnings
from pathlib import Path

import pytest
import torch

import samebits
from samebits.primitives import cpu, sums
from support.cuda import cuda_host
from support.oracles import oracle
from support.processes.alone import run_alone


def traps_tiles():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return False
    try:
        cpu.load("baseline").use_matrix_unit("amx", False)
    except RuntimeError:  # the assembler did not know it
        return False
    finally:
        cpu.load("baseline").use_matrix_unit("", False)
    return "amx_tile" not in Path("/proc/cpuinfo").read_text()


@functools.cache
def traps():
    source = Path(__file__).with_name("amx_traps.cpp").read_text()
    return ctypes.CDLL(cuda_host.build(source, "-O3"))


def pretend():
    traps().install()
    cpu._has_amx = lambda: True
    cpu._amx_is_right.cache_clear()
    return [ctypes.c_int64.in_dll(traps(), x) for x in ("products", "configured", "first_fault")]


def multiply():
    """Gives the outputs that the tier took."""
    a, b = oracle.data(0, 30, 100, exp=14).long(), oracle.data(1, 100, 90, exp=14).long()
    cpu.select()
    if cpu.kernels == "amx":
        cpu.native.use_matrix_unit("amx", True)
    cpu.native.take_residue_counts()
    got = sums.matmul(a.float(), b.float()), sums.matmul(b.T.float(), a.T.float())
    assert torch.equal(got[0], (a @ b).float()) and torch.equal(got[1], got[0].T)
    return cpu.native.take_residue_counts()[0]


def on_threads_and_in_a_child():
    products, configured, _ = pretend()
    torch.set_num_threads(3)
    assert cpu.requested() == cpu.available()[-1] == "amx"
    after_self_test = products.value
    assert multiply() == 2 * 30 * 90
    assert products.value > after_self_test > 0 == configured.value
    if (child := os.fork()) == 0:
        os._exit(multiply() != 2 * 30 * 90)
    assert os.waitpid(child, 0)[1] == 0


def beside_a_library_that_configures_once():
    pretend()
    torch.set_num_threads(1)
    theirs = struct.pack("2B14x16H16B", 1, 0, 64, 32, *[0] * 14, 8, 16, *[0] * 14)
    traps().load_configuration(theirs)
    assert multiply() == 2 * 30 * 90
    traps().store_configuration(left := ctypes.create_string_buffer(64))
    assert left.raw == theirs


def with_a_fault_that_only_whole_products_show():
    products, _, first_fault = pretend()
    first_fault.value = products.value + 200  # the comparison with the model takes 192
    assert not cpu.load(cpu.runnable()[-1]).passes_self_test("amx")


def with_faulty_tiles():
    products, _, first_fault = pretend()
    first_fault.value = 0
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert "amx" not in cpu.available()
        after_self_test = products.value
        for name in "", "amx":
            os.environ["SAMEBITS_KERNELS"] = name
            assert multiply() == 0
    assert products.value == after_self_test
    assert ["failed samebits' self-test" in str(x.message) for x in caught] == [True]


@pytest.mark.skipif(not traps_tiles(), reason="AMX's instructions do not trap here")
def test_the_instructions_and_the_self_test():
    run_alone(
        on_threads_and_in_a_child,
        beside_a_library_that_configures_once,
        with_a_fault_that_only_whole_products_show,
        with_faulty_tiles,
        SAMEBITS_KERNELS="",
    )


def test_the_model_passes_the_self_test(kernels):
    assert cpu.native.passes_self_test("model")


@pytest.mark.skipif("amx" in cpu.available(), reason="this machine has AMX")
def test_amx_is_refused_where_it_is_missing(monkeypatch):
    monkeypatch.setenv("SAMEBITS_KERNELS", "amx")
    with pytest.raises(RuntimeError, match=r"'amx' is not supported.*amx-model"):
        samebits.enable()
