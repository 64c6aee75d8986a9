"""A floating-point mode that another library set changes no bit, and is that library's again."""

import contextlib
import ctypes
import ctypes.util
import platform
import subprocess
import sys
import warnings

import pytest
import torch
from typer.testing import CliRunner

import samebits
from samebits.cli import app
from support.inputs.layouts import Source, assert_same_results
from support.inputs.op_cases import CASES
from support.oracles.oracle import data

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="sets the mode through POSIX's libm"),
    pytest.mark.filterwarnings("ignore:This thread's floating-point mode"),
]

_UNIT = 0x400 if platform.machine() == "x86_64" else 0x400000
DIRECTIONS = {"one way": _UNIT, "the other way": 2 * _UNIT, "towards zero": 3 * _UNIT}
flush = torch._C.set_flush_denormal  # as native code would, unseen by samebits


@contextlib.contextmanager
def mode(name):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    assert flush(True) if name == "flushing" else libm.fesetround(DIRECTIONS[name]) == 0
    try:
        yield
        assert is_strange()
    finally:
        flush(False)
        libm.fesetround(0)


def is_strange(one=1.0, small=2.0**-60, tiny=2.0**-1022):
    return one + small != one or one - small != one or tiny / 2 == 0


class Replay(Source):
    """NumPy's arithmetic follows the mode too, so the values are kept from a first run."""

    def __init__(self, seed, kept):
        super().__init__(seed)
        self.kept, self.count = kept, 0

    def floats(self, count, dtype):
        self.count += 1
        return self.kept.setdefault(self.count, super().floats(count, dtype))


def results(case, t):
    with contextlib.suppress(IndexError, ValueError):  # an empty maximum, for one
        return case(t)


@pytest.mark.parametrize("case", CASES.values())
def test_ops_keep_their_bits(on, case):
    for seed, name in enumerate([*DIRECTIONS, "flushing"]):
        kept = {}
        want = results(case, Replay(seed, kept))
        with mode(name):
            got = results(case, Replay(seed, kept))
        assert_same_results(got, want)


@pytest.mark.parametrize("name", DIRECTIONS)
@pytest.mark.parametrize("kind", ["Adam", "RMSprop", "NAdam"])
def test_optimisers_keep_their_bits(on, name, kind):
    def train(w):
        optimiser = getattr(torch.optim, kind)([w.requires_grad_()], lr=0.1, weight_decay=0.3)
        for _ in range(3):
            w.tanh().square().sum().backward()
            optimiser.step()
        return w

    start = data(0, 50, dtype=torch.float64)
    want = train(start.clone())
    with mode(name):
        got = train(start.clone())
    assert_same_results(got, want)


def test_subnormals_are_read_by_comparisons_and_by_mpfr(on):
    tiny = torch.ones(1, dtype=torch.int64).view(torch.float64)
    many = tiny.expand(1 << 17)
    with mode("flushing"):
        got = [torch.special.bessel_j1(tiny * 4), torch.special.digamma(-tiny), many.sum() * 2**-17]
        assert (many > 0).all() and many.bool().all() and len(many.nonzero()) == len(many)
    assert [x.item() for x in got] == [2 * 5e-324, float("inf"), 5e-324]


def test_an_unusual_floating_point_environment_is_named_once():
    with warnings.catch_warnings(record=True) as caught, samebits.enabled(), mode("towards zero"):
        warnings.simplefilter("always")
        torch.ones(2).exp().sum()
    assert sum("floating-point mode" in str(warning.message) for warning in caught) == 1


WITH_CONSTANTS = """samebits.fingerprint([
    f(torch.arange(1.0, 65, dtype=torch.float64) / 128)
    for f in (torch.sinc, torch.special.ndtri, torch.fft.rfft, torch.special.i0e, torch.erf)
])"""

FROM_THE_START = f"""
import ctypes, ctypes.util, torch
torch.set_num_threads(2)
libm = ctypes.CDLL(ctypes.util.find_library("m"))
libm.fesetround({2 * _UNIT})
import samebits
with samebits.enabled():
    print({WITH_CONSTANTS})
libm.fesetround(0)

tiny, zero = torch.tensor([1e-42]).expand(1 << 18), torch.zeros(1)
torch.set_num_threads(3)
torch.set_flush_denormal(True)
assert not (tiny > zero).all()  # a worker starts in this mode
torch.set_flush_denormal(False)
assert not (tiny > zero).all()
samebits.enable()
assert (tiny > zero).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux is known to renew its workers")
def test_a_mode_from_before_the_import_and_one_in_the_workers_alone(on):
    run = subprocess.run([sys.executable, "-c", FROM_THE_START], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip() == eval(WITH_CONSTANTS)


@pytest.mark.parametrize("name", [*DIRECTIONS, "flushing"])
def test_verify_makes_its_inputs_in_the_default_mode(on, monkeypatch, name):
    monkeypatch.setattr("samebits.evidence.golden.check.select", lambda: ["amax/special", "asin"])
    with mode(name):
        result = CliRunner().invoke(app, ["verify", "--device", "cpu"])
    assert result.exit_code == 0, result.output
