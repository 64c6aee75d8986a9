"""Times stock NumPy and NumPy under samebits in turn, and prints the ratios."""

import argparse
import math
import re
import time
import timeit

import numpy as np
import torch
from rich.console import Console
from rich.table import Table

import samebits

TARGET = 3
ROUNDS = 3
SECONDS_A_TURN = 0.02
UNARY = """exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arctanh cbrt"""
BINARY = "power arctan2 hypot logaddexp maximum"


def statements():
    """Of the names that `operands` gives, each with the target for its ratio."""
    functions = [f"np.{name}(x)" for name in UNARY.split()] + ["np.arccosh(z)"]
    functions += [f"np.{name}(x, y)" for name in BINARY.split()]
    functions += ["x ** 3", "np.exp(c)", "c * c", "abs(c)", "x.max()"]
    small = ["np.exp(few)", "np.log(few)", "few ** 1.5", "np.exp(one)", "one ** 1.5"]
    small += ["np.maximum(few, 0)", "few.max()", "few @ few", "few.dot(few)", "tiny @ tiny"]
    small += ["np.dot(tiny, tiny)", "np.linalg.norm(few)", "np.einsum('ij,jk', tiny, tiny)"]
    products = ["x @ y", "m @ v", "v @ m", "m[:64, :64] @ m[:64, :64]", "m @ m", "np.dot(m, m.T)"]
    products += ["stack @ stack", "cm @ cm", "np.linalg.norm(x)", "np.linalg.norm(m, axis=1)"]
    products += ["np.einsum('ij,ij->i', m, m)", "np.convolve(x, y[:50])", "np.cov(m)"]
    sorts = ["np.sort(x)", "np.argsort(x)", "np.argpartition(x, 9)", "np.median(x)"]
    return [(s, TARGET) for s in functions + small + products] + [(s, None) for s in sorts]


def operands(dtype):
    rng = np.random.default_rng(0)

    def draw(*shape):
        return rng.uniform(0.01, 0.99, shape).astype(dtype)

    def centred(*shape):
        return draw(*shape) - dtype(0.5)

    x, y = draw(2, 100_000)
    vectors = {"x": x, "y": y, "z": 1 + x, "c": x + 1j * y, "v": centred(512), "few": draw(10)}
    matrices = {"m": centred(512, 512), "tiny": centred(4, 4), "stack": centred(1000, 4, 4)}
    matrices["cm"] = centred(256, 256) + 1j * centred(256, 256)
    return {"np": np, "one": x[0], **vectors, **matrices}


def best_time(statement, names, clock):
    timer = timeit.Timer(statement, timer=clock, globals=names)
    timer.timeit(1)
    count = math.ceil(SECONDS_A_TURN / 2 / max(timer.timeit(1), 1e-6))
    return min(timer.repeat(2, count)) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the work that matches")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    targets = {s: target for s, target in statements() if re.search(options.k, s)}
    names = {dtype: operands(dtype) for dtype in (np.float32, np.float64)}

    def turn():
        return {(s, d): best_time(s, names[d], clock) for s in targets for d in names}

    stock, ours = [], []
    for _ in range(ROUNDS):
        stock.append(turn())
        with samebits.enabled():
            ours.append(turn())

    def cells(statement, dtype):
        theirs, own = (min(times[statement, dtype] for times in side) for side in (stock, ours))
        is_missed = own / theirs > (targets[statement] or math.inf)
        return f"{1e6 * theirs:.2f}", f"{own / theirs:.2f}" + ", missed" * is_missed

    columns = "Work", "float32, µs", "Times stock", "float64, µs", "Times stock"
    table = Table(*columns, box=None)
    for statement in targets:
        table.add_row(statement, *(cell for dtype in names for cell in cells(statement, dtype)))
    console = Console(width=130, highlight=False, markup=False)
    kernels, threads = samebits.info()["kernels"], torch.get_num_threads()
    console.print(f"NumPy {np.__version__}, {kernels}, {threads} threads", table)


if __name__ == "__main__":
    main()
