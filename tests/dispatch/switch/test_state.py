import concurrent.futures
import contextlib
import functools
import itertools
import multiprocessing
import signal
import sys
import threading
import warnings

import pytest
import torch

import samebits
from samebits.dispatch import switch
from samebits.dispatch.core import schemas, stock
from samebits.primitives import cpu
from support.inputs.probes import is_exact
from support.oracles.oracle import assert_same_bits, data
from support.processes.alone import run_alone, run_python


def refused_op():
    return torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)


@pytest.fixture(autouse=True)
def off_afterwards():
    yield
    samebits.disable()


def test_enable_is_a_switch_not_a_counter():
    assert not samebits.is_enabled() and not is_exact()
    samebits.enable()
    samebits.enable()
    assert samebits.is_enabled() and is_exact()
    samebits.disable()
    assert not samebits.is_enabled() and not is_exact()
    samebits.disable()


def disable_leaves_pytorch_as_it_was():
    def state():
        names = ["aten::add.Tensor", "aten::linear", "aten::arange.start_step", "aten::exp"]
        patched = [
            torch.Tensor.__rtruediv__,
            torch.library.Library.define,
            torch.set_flush_denormal,
        ]
        tables = [torch._C._dispatch_dump_table(name) for name in names]
        return tables, patched, torch.backends.mha.get_fastpath_enabled(), list(sys.meta_path)

    before = state()
    with samebits.enabled():
        assert state() != before
    assert state() == before


def a_failed_enable_leaves_no_kernel():
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RuntimeError, match="cannot hook"):
        patch.delattr(torch._tensor_str, "_str")
        samebits.enable()
    assert not samebits.is_enabled() and not is_exact()
    assert not schemas.has_kernel("aten::mm", "BackendSelect")


def kernels_stay_only_beside_another_thread():
    stop = threading.Event()
    with samebits.enabled():
        (thread := threading.Thread(target=stop.wait, daemon=True)).start()
    assert schemas.has_kernel("aten::mm", "BackendSelect") and switch.has_kernels()
    assert not is_exact()
    stop.set()
    thread.join()
    with samebits.enabled():
        pass
    assert not schemas.has_kernel("aten::mm", "BackendSelect") and not switch.has_kernels()


def interrupted(function, after):
    """Presses Ctrl-C at that call inside the function, and gives the number of calls."""
    calls = itertools.count()

    def trace(*_):
        if next(calls) == after:
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.settrace(trace)
            function()
        finally:
            sys.settrace(None)
    return next(calls)


def an_interrupted_switch_tells_the_truth():
    def agrees():
        x = torch.tensor(3.0)
        return samebits.is_enabled() == is_exact() == bool(5 / x != x.reciprocal() * 5)

    for turn, back in itertools.permutations((samebits.enable, samebits.disable)):
        back()
        calls = interrupted(turn, None)
        for after in (*range(0, calls, calls // 6), *range(calls - 12, calls, 3)):
            back()
            interrupted(turn, after)
            assert agrees(), (turn, after)
            assert samebits.is_enabled() != torch.backends.mha.get_fastpath_enabled(), (turn, after)
            turn()
            assert agrees() and samebits.is_enabled() == (turn is samebits.enable), (turn, after)


def an_interrupted_block_ends():
    def use(block):
        with block():
            pass

    threading.Thread(target=threading.Event().wait, daemon=True).start()  # so the kernels stay
    samebits.enable()
    for block in samebits.stock, samebits.enabled:
        run = functools.partial(use, block)
        for after in range(interrupted(run, None)):
            interrupted(run, after)
            assert is_exact() and not stock.open_blocks, (block, after)
    samebits.disable()
    calls = interrupted(run, None)
    for after in (*range(0, 40, 3), *range(calls - 400, calls, 13)):
        interrupted(run, after)
        assert not samebits.is_enabled() and not is_exact(), after
        assert torch.backends.mha.get_fastpath_enabled(), after


def test_the_first_enable_can_be_interrupted_while_it_imports():
    code = """
import signal, sys, threading, torch, samebits
def press(event, args):
    if event == "import" and args[0].startswith("samebits.ops.") and next(presses, False):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
presses = iter([False] * 10 + [True])
sys.addaudithook(press)
try:
    samebits.enable()
except KeyboardInterrupt:
    assert not samebits.is_enabled()
    samebits.enable()
    print(torch.tensor([2.0**100, 1.0, -(2.0**100)]).sum().item())
"""
    if not hasattr(signal, "pthread_kill"):
        pytest.skip("needs POSIX signals")
    result = run_python(code)
    assert result.stdout.strip() == "1.0", result.stderr


def test_a_program_with_one_thread():
    run_alone(
        disable_leaves_pytorch_as_it_was,
        a_failed_enable_leaves_no_kernel,
        kernels_stay_only_beside_another_thread,
        an_interrupted_switch_tells_the_truth,
        an_interrupted_block_ends,
    )


def test_blocks_nest_and_restore_the_mode():
    with samebits.enabled():
        with samebits.enabled(on_unsupported="warn"), pytest.warns(UserWarning, match="quantize"):
            refused_op()
        with pytest.raises(samebits.UnsupportedOpError):
            refused_op()
    assert not samebits.is_enabled()


def test_decorator_switches_off_after_an_exception():
    @samebits.enabled()
    def fail():
        raise KeyError(is_exact())

    for _ in range(2):
        with pytest.raises(KeyError, match="True"):
            fail()
        assert not samebits.is_enabled()


def test_unknown_mode_changes_nothing():
    with pytest.raises(ValueError, match="on_unsupported"):
        samebits.enable(on_unsupported="ignore")
    assert not samebits.is_enabled()


def test_warn_mode_warns_once_for_each_op():
    samebits.enable(on_unsupported="warn")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        refused_op(), refused_op()
    assert sum("no reproducible kernel" in str(w.message) for w in caught) == 1


def test_stock_holds_for_its_thread_alone():
    samebits.enable()
    with samebits.stock(), concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert not is_exact()
        assert pool.submit(is_exact).result()
        with samebits.enabled():
            assert is_exact()
        assert not is_exact()
    assert is_exact()


def test_stock_gives_pytorchs_bits_forward_and_backward():
    def run():
        x, w = data(0, 3, 9, 300).requires_grad_(), data(1, 7, 300)
        y = torch.nn.functional.linear(x, w, w[:, 0]).tanh() % 0.3 + 11 / x.sum() + torch.arange(7)
        halves = x.half() % 0.3, x.half() * 0.7, x.half() < 0.3
        return [y, *halves, *torch.autograd.grad(y.square().sum(), x)]

    want = run()
    with samebits.enabled(), samebits.stock():
        got = run()
    for pair in zip(got, want, strict=True):
        assert_same_bits(*pair)


def test_threads_compute_while_the_switch_is_toggled():
    stop, started, x = threading.Event(), threading.Semaphore(0), torch.ones(64, 64)

    def work():
        count = int(is_exact())
        started.release()
        while not stop.is_set():
            assert (x @ x * 2)[0, 0] == 128
            count += 1
        return count

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        samebits.enable()
        workers = [pool.submit(work) for _ in range(2)]
        try:
            assert all(started.acquire(timeout=60) for _ in workers)
            for _ in range(10):
                samebits.disable()
                assert not is_exact()
                samebits.enable()
                assert is_exact()
        finally:
            stop.set()
        assert all(worker.result() for worker in workers)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_worker_processes_are_exact(method):
    samebits.enable()
    torch.ones(600, 600) @ torch.ones(600, 600)  # the thread pool exists before a fork
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(samebits.is_enabled)
        terms = torch.tensor([2.0**100, 1.0, -(2.0**100)]).repeat(100_000)
        assert pool.apply_async(eval, ("float(t.sum())", {"t": terms})).get(60) == 100_000


def test_compiled_code_runs_eagerly():
    code = """
import sys, torch, samebits
samebits.enable()
assert "torch._dynamo" not in sys.modules
calls = []
def backend(graph, inputs):
    calls.append(graph)
    return graph
x = torch.tensor([2.0**100, 1.0, -(2.0**100)])
f = torch.compile(lambda t: t.sum() * 2, backend=backend, fullgraph=True)
assert f(x) == 2
with torch.compiler.set_stance("default"):
    assert f(x) == 2 and not calls
samebits.disable()
f(x)
samebits.enable()
assert f(x) == 2 and len(calls) == 1
"""
    result = run_python(code)
    assert result.returncode == 0, result.stderr


def test_subnormals_are_kept():
    tiny = torch.tensor([1e-42])
    torch.set_flush_denormal(True)
    try:
        with samebits.enabled():
            torch.set_flush_denormal(True)
            assert (tiny * 2 > tiny).item()
        assert (tiny * 2).view(torch.int32).item() == 0
    finally:
        torch.set_flush_denormal(False)
        cpu.native.share_mode()


def test_subnormals_are_kept_by_threads_that_started_without_them():
    code = """
import torch, samebits
torch.set_num_threads(2)
tiny = torch.tensor([1e-42]).expand(1 << 20)
torch.set_flush_denormal(True)
assert not (tiny > 0).any()
samebits.enable()
assert (tiny > 0).all()
"""
    result = run_python(code)
    assert result.returncode == 0, result.stderr


def test_a_number_over_a_tensor_is_one_division(on):
    x = data(0, 500, exp=6)
    assert_same_bits(11 / x, torch.full_like(x, 11) / x)


def test_printing_is_never_refused(on):
    with samebits.stock():
        quantised = refused_op()
    assert "1." in repr(quantised)


@pytest.mark.parametrize(("name", "message"), [("sse9", "is unknown"), ("other", "not supported")])
def test_bad_kernels_are_a_clear_error(monkeypatch, name, message):
    if name == "other":
        name = "avx2" if "neon" in samebits.info()["available_kernels"] else "neon"
    monkeypatch.setenv("SAMEBITS_KERNELS", name)
    with pytest.raises(RuntimeError, match=f"SAMEBITS_KERNELS='{name}' .*{message}"):
        samebits.enable()
    assert not samebits.is_enabled() and not is_exact()


def test_info_tells_the_state(kernels):
    with samebits.enabled(on_unsupported="warn"):
        info = samebits.info()
    assert (info["kernels"], info["on_unsupported"], info["contract"]) == (kernels, "warn", 2)
    assert not samebits.info()["enabled"]
