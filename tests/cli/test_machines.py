import os
import platform
import subprocess
import sys

import pytest

from samebits.cli.machines import plainest_libraries

SHOW = """
import hashlib, numpy
data = numpy.random.default_rng(0).random((300, 40))
print(hashlib.sha256(numpy.linalg.svd(data)[1]).hexdigest())
from samebits.cli.machines import _numpy_features
print(_numpy_features())
"""


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="knows OpenBLAS on x86"
)
@pytest.mark.parametrize("core", ["", "NEHALEM"])
def test_numpy_and_openblas_take_other_kernels_without_complaint(monkeypatch, core):
    if core:
        monkeypatch.setenv("OPENBLAS_CORETYPE", core)
    command = [sys.executable, "-W", "error", "-c", SHOW]
    own, plain = (
        subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        for variables in ({}, plainest_libraries())
    )
    assert plain.stderr == ""
    digest, features = plain.stdout.splitlines()
    assert features == "[]" and digest != own.stdout.split()[0]


def test_the_users_tunables_are_kept(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=1")
    own, ours = plainest_libraries()["GLIBC_TUNABLES"].split(":")
    assert own == "glibc.malloc.check=1" and "-FMA" in ours.split(",")


def test_an_unknown_processor_gets_no_kernels_that_it_may_lack(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert not plainest_libraries().keys() & {"OPENBLAS_CORETYPE", "GLIBC_TUNABLES"}
