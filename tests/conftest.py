import pytest

import samebits
from samebits.primitives import cpu
from samebits.primitives.cuda import runtime
from support.cuda import cuda_host

cpu.select()


@pytest.fixture(params=cpu.runnable())
def kernels(request):
    """Runs a test once for each instruction set that this processor has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAMEBITS_KERNELS", request.param)
        cpu.select()
        assert cpu.instruction_set == request.param
        yield request.param
    cpu.select()


@pytest.fixture(params=[1, 2, 3], ids="tier{}".format)
def tier(request, kernels):
    """Runs a test from each tier on, with each instruction set."""
    cpu.native.set_first_tier(request.param)
    yield request.param
    cpu.native.set_first_tier(1)


@pytest.fixture
def host_driver(monkeypatch):
    """CUDA kernels run on the host, on tensors in its memory."""
    monkeypatch.setattr(runtime, "driver", cuda_host.driver)
    return cuda_host.driver()


@pytest.fixture
def on():
    """samebits is on during the test."""
    samebits.enable()


@pytest.fixture(autouse=True)
def _off_unless_asked(request):
    """The switch is left on between tests that want it on: it costs more than most of them."""
    if "on" not in request.fixturenames:
        samebits.disable()
