"""The kernel with AMX's own instructions, which a handler of traps runs where they are missing."""

import ctypes
import os
import platform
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


def pretend():
    source = Path(__file__).with_name("amx_traps.cpp").read_text()
    library = ctypes.CDLL(cuda_host.build(source, "-O3"))
    library.install()
    cpu._has_amx = lambda: True
    cpu._amx_is_right.cache_clear()
    return [ctypes.c_int.in_dll(library, x) for x in ("products", "configured", "is_faulty")]


def multiply():
    """Gives the outputs that the tier took."""
    a, b = oracle.data(0, 30, 100, exp=14).long(), oracle.data(1, 100, 90, exp=14).long()
    cpu.select()
    if cpu.kernels == "amx":
        cpu.native.use_matrix_unit("amx", True)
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


def with_faulty_tiles():
    products, _, is_faulty = pretend()
    is_faulty.value = 1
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
    run_alone(on_threads_and_in_a_child, with_faulty_tiles, SAMEBITS_KERNELS="")


@pytest.mark.skipif("amx" in cpu.available(), reason="this machine has AMX")
def test_amx_is_refused_where_it_is_missing(monkeypatch):
    monkeypatch.setenv("SAMEBITS_KERNELS", "amx")
    with pytest.raises(RuntimeError, match=r"'amx' is not supported.*amx-model"):
        samebits.enable()
