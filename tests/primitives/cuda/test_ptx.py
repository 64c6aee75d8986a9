"""What NVRTC makes of the real kernels."""

import functools
import re

import pytest
import torch

pytest.importorskip("cuda.bindings", reason="the extra samebits[cuda] is not installed")

from samebits.primitives import cuda
from samebits.primitives import expression as e
from samebits.primitives.cuda import compiler, runtime
from samebits.primitives.cuda.formulas import launch
from samebits.primitives.cuda.sums.plan import MODULES
from support.cuda.cuda_formulas import force, on_device
from support.cuda.cuda_host import ptx
from support.cuda.ptx_machine import PtxDriver


@pytest.mark.parametrize("architecture", ptx.ARCHITECTURES)
def test_the_matrix_product_has_no_inexact_instruction(architecture):
    """Its machine code takes long to make, and is left to `make test-cuda`."""
    text = compiler.compile_for(MODULES["matmul"].source, f"compute_{architecture}").decode()
    assert ptx.faults(text) == set()
    assert re.search(r"mma\.sync\S*(\.f64){4}", text)


@pytest.mark.parametrize("architecture", ptx.ARCHITECTURES)
def test_a_compiled_formula_has_no_inexact_instruction(architecture, monkeypatch):
    sources = []
    force(monkeypatch, "compiled")
    monkeypatch.setattr(launch, "_self_test", lambda *_: None)
    monkeypatch.setattr(runtime.Module, "launch", lambda module, *_: sources.append(module.source))
    on_device(lambda x, y: e.exp(x * y + x) / e.sqrt(y), torch.ones(8), torch.ones(8))
    with compiler.compiled(*sources, f"sm_{architecture}") as fetch:
        assert fetch("CUBIN").startswith(b"\x7fELF")
        text = fetch("PTX").decode()
    assert ptx.faults(text) == set()
    assert all(f"{step}.rn.f32" in text for step in ("mul", "add", "div", "sqrt"))
    assert "fma.rn.f32" not in text
    assert re.search(r"ld\S*\.v4\.", text) and re.search(r"st\S*\.v4\.", text)


@pytest.fixture
def ptx_driver(monkeypatch):
    """Modules keep their launchers, so here they do without."""
    driver = PtxDriver()
    kernel = functools.cache(driver.kernel)

    def uncached(module, name, device, blocks, threads, parameters):
        if blocks:
            kernel(module.source, name, device)(blocks, threads, parameters)

    monkeypatch.setattr(runtime, "driver", lambda: driver)
    monkeypatch.setattr(runtime.Module, "launch", uncached)
    monkeypatch.setattr(launch, "_obstacles", {})
    return driver


@pytest.mark.cuda_host
@pytest.mark.parametrize("primitive", cuda.PRIMITIVES, ids=lambda x: x.name)
def test_the_ptx_passes_the_self_test(primitive, ptx_driver, monkeypatch):
    monkeypatch.setattr(primitive, "obstacles", {})
    monkeypatch.setattr(primitive, "_kernels", {})
    assert primitive.obstacle(torch.device("cpu")) is None
    assert ptx_driver.launches
