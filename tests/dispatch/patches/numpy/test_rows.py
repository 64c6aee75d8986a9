"""NumPy follows the switch, thread by thread."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import samebits
from samebits.dispatch.patches.numpy import rows
from samebits.primitives import cpu
from samebits.primitives.cpu import mpfr
from support.oracles.arrays import numbers
from support.processes.alone import run_python

X = numbers(1, 64, 64, dtype=np.float32)
BOUND = X.dot


def results():
    """Arrays that are large enough for NumPy to let go of the GIL."""
    arrays = np.logaddexp(X, X.T), np.logaddexp.reduce(X), X @ X, BOUND(X), np.inner(X, X)
    arrays += np.linalg.norm(X, axis=0), np.einsum("ij,jk", X, X), np.round(X).argpartition(3)
    return [x.tobytes() for x in arrays]


def test_stock_and_disable_give_the_originals_back():
    before, ufunc, function = results(), np.exp, np.dot
    samebits.enable()
    ours = results()
    assert all(x != y for x, y in zip(before, ours, strict=True))
    assert np.exp is ufunc and np.dot is function
    with samebits.stock():
        assert results() == before
        with samebits.enabled():
            assert results() == ours
    samebits.disable()
    assert results() == before


def test_each_thread_has_its_own_choice(on):
    def work(is_stock):
        with samebits.stock() if is_stock else threading.Lock():
            together.wait()
            found = [results() for _ in range(3)]
            together.wait()
        return found

    together, ours = threading.Barrier(4, timeout=60), results()
    with samebits.stock():
        theirs = results()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [True, False] * 2)) == [[theirs] * 3, [ours] * 3] * 2


def test_the_switch_may_turn_under_a_running_loop():
    def work():
        while not done.is_set():
            assert np.allclose(np.sin(x) @ np.cos(x), want)

    x, done = numbers(1, 99, 99), threading.Event()
    want = np.sin(x) @ np.cos(x)
    samebits.enable()
    loops = [rows.Loops(f"{rows.CORE}:{name}", "", name, "d") for name in ("sin", "cos")]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        for _ in range(2000):
            for row in loops:
                row.apply(), row.restore()
        done.set()
        running.result()
    samebits.disable()


def test_the_loops_of_one_call_ask_once_for_the_choice(on, monkeypatch):
    asked, x = [], X.copy()
    monkeypatch.setattr(rows.stock.choices, "wants_stock", lambda: bool(asked.append(None)))
    with samebits.stock():
        np.exp(X, out=x, where=X > 0), np.maximum.reduce(X, 1), np.sin.at(x, [0, 1, 2])
    assert len(asked) == 3


@pytest.mark.parametrize("method", ["__call__", "outer"])
def test_an_error_in_a_loop_reaches_the_caller(on, method):
    def interrupted(*_):
        signal.raise_signal(signal.SIGINT)

    cpu.native.set_last_resort(interrupted)
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(np.logaddexp, method)(np.zeros(900), np.full(900, -700.0))
    finally:
        cpu.native.set_last_resort(mpfr.evaluate)
    assert np.logaddexp(0, -700) == np.exp(-700)


def test_exit_is_silent_while_daemon_threads_multiply():
    code = """if 1:
        import threading, time, numpy as np, samebits
        samebits.enable()
        def work(product, x):
            while True: product(x, x)
        for product, size in (np.matmul, 900), (np.dot, 700), (np.power, 99):
            x = np.ones((size, size))
            threading.Thread(target=work, args=(product, x), daemon=True).start()
        time.sleep(0.1)"""
    run = run_python(code)
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    "call",
    [
        "sum_array_products(X, b'ij', X[:9], b'jk', b'', False)",
        "sum_array_products(X, b'ij', X.astype('d'), b'jk', b'', False)",
        "sum_array_products(X, b'i', X, b'jk', b'', False)",
        "sum_array_products(X, b'ij', X, b'jk', b'ii', False)",
        "sum_array_products(X, b'ij', [1.0], b'j', b'', False)",
        "sum_array_products(ALL, b'i', ALL, b'j', b'', False)",
        "sum_array_powers(X.astype('>f'), b'ij', b'', 2)",
        "sum_array_powers(X.astype('F'), b'ij', b'', 2)",
        "sum_array_powers(X.astype(int), b'ij', b'', 2)",
        "sum_array_powers(X, b'ij', bytes(range(99)), 2)",
        "sliding_products(X[0], X[0, :3], 3, 0)",
        "sliding_products(X[0, :3], X[0], 0, 0)",
        "sliding_products(X[0], X[0, :0], 0, 0)",
        "sliding_products(X[:, 0], X[0], 0, 0)",
        "declare_loop(len, 'exp', 11)",
        "declare_loop(np.add, 'exp', 11)",
        "declare_loop(np.add, 'ij,jk,ik', 11)",
        "declare_loop(np.sqrt, 'exp', 7)",
        "switch_loop(159, True)",
        "switch_call(np.exp, None, True)",
    ],
)
def test_the_extension_refuses_what_it_cannot_read(call):
    names = {"np": np, "X": X, "ALL": np.broadcast_to(X[0, 0], 2**40), "native": rows.native()}
    with pytest.raises((RuntimeError, ValueError)):
        eval(f"native.{call}", names)
