"""A primitive that cannot be trusted on a device goes through the CPU, with one warning."""

import sys
import types
import warnings

import pytest
import torch

from samebits.primitives import cpu, cuda
from samebits.primitives.cuda import comparison, gate, runtime
from samebits.primitives.via_cpu import carried, transfer

A, B = torch.tensor([[1.0, 2.0], [0.0, 0.0]]), torch.tensor([[3.0, 0.5], [4.0, 0.25]]).T
PRODUCT = [[4.0, 4.5], [0.0, 0.0]]
HERE = torch.device("cpu")  # stands for the device
DRIVER = runtime.driver


def arguments(out=None):
    return A, B, None, None, 1.0, 1.0, None, out


@pytest.fixture
def matmul(monkeypatch):
    """Makes a gated matmul whose device kernel is the given function."""
    monkeypatch.setattr(carried, "_announced", set())
    monkeypatch.setattr(runtime, "driver", lambda: None)

    def make(kernel, trials=1):
        family = types.ModuleType("family")
        family.matmul, family.trials = kernel, lambda: [("matmul", arguments())] * trials
        monkeypatch.setitem(sys.modules, f"{cuda.__name__}.family", family)
        primitive = gate.Primitive("family", "matmul")
        monkeypatch.setattr(cuda, "PRIMITIVES", [primitive])
        return primitive

    return make


def right(*args):
    return cpu.native.matmul(*args)


def failing(error):
    def kernel(*args):
        raise error

    return kernel


def test_a_kernel_that_passes_is_tested_once_and_used(matmul):
    calls = []
    primitive = matmul(lambda *args: calls.append(args[0]) or right(*args))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [primitive(*arguments()).tolist() for _ in range(2)] == [PRODUCT] * 2
    assert [x is A for x in calls] == [False, True, True]
    assert cuda.report() == {"cpu": {"matmul": "on the device"}}


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (lambda *args: right(*args).nextafter(torch.tensor(0.0)), "failed its self-test"),
        (lambda *args: -(0 - right(*args)), "failed its self-test"),  # only the sign of zero
        (lambda *args: right(*args).double(), "failed its self-test"),
        (lambda *args: [right(*args), args[0].zero_()][0], "failed its self-test"),
        (lambda *args: runtime.NO_KERNEL, "failed its self-test"),
        (failing(RuntimeError("no such luck")), "self-test with RuntimeError: no such luck"),
        (failing(runtime.Unavailable("no compiler")), "no compiler"),
    ],
)
def test_a_kernel_that_fails_is_never_used(matmul, kernel, cause):
    primitive, out = matmul(kernel), torch.empty(2, 4)[:, ::2]
    with pytest.warns(UserWarning, match=f"through the CPU.*{cause}") as warned:
        assert primitive(*arguments()).tolist() == PRODUCT
        assert primitive(*arguments(out)) is out
    assert len(warned) == 1
    assert out.tolist() == PRODUCT
    assert cause in cuda.report()["cpu"]["matmul"]


def test_a_kernel_without_trials_is_never_used(matmul):
    assert matmul(right, trials=0).obstacle(HERE) == "matmul failed its self-test"


def test_a_call_without_a_kernel_goes_through_the_cpu(matmul):
    primitive = matmul(lambda *args: runtime.NO_KERNEL if args[0] is A else right(*args))
    with pytest.warns(UserWarning, match="no kernel for some inputs"):
        assert primitive(*arguments()).tolist() == PRODUCT


def test_running_out_of_memory_in_the_self_test_is_raised_and_forgotten(matmul):
    kernels = iter([failing(torch.OutOfMemoryError()), right, right])
    primitive = matmul(lambda *args: next(kernels)(*args))
    with pytest.raises(torch.OutOfMemoryError):
        primitive(*arguments())
    assert primitive(*arguments()).tolist() == PRODUCT
    assert primitive.obstacle(HERE) is None


def test_a_device_that_cannot_be_reached_just_now_is_tried_again(matmul, monkeypatch):
    primitive = matmul(right)
    with monkeypatch.context() as patch:
        patch.setattr(comparison, "copied", failing(RuntimeError("a synchronizing operation")))
        with pytest.raises(RuntimeError, match="synchronizing"):
            primitive(*arguments())
    assert primitive.obstacle(HERE) is None


def test_a_missing_extra_is_named(matmul, monkeypatch):
    primitive = matmul(right)
    monkeypatch.setattr(runtime, "driver", DRIVER.__wrapped__)
    monkeypatch.delitem(sys.modules, f"{cuda.__name__}.nvidia", raising=False)
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.warns(UserWarning, match=r"samebits\[cuda\]"):
        assert primitive(*arguments()).tolist() == PRODUCT


def test_mixed_devices_are_named(matmul):
    with pytest.raises(RuntimeError, match=r"same device.*cpu and meta"):
        matmul(right)(A, B.to("meta"), *arguments()[2:])


def test_a_copy_of_a_window_is_as_small_as_the_original():
    window = torch.arange(100.0)[10:30].unfold(0, 10, 1).expand(1000, -1, -1)
    copy = transfer.copied(window, HERE)
    assert torch.equal(copy, window)
    assert (copy.stride(), copy.untyped_storage().nbytes()) == (window.stride(), 80)
