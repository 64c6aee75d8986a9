"""Runs out of memory, and presses Ctrl-C, in a process of its own. It prints what happened."""

import ctypes
import json
import mmap
import signal
import sys
import time

import torch

import samebits
from samebits.primitives import accumulator, cpu, sums, twister
from samebits.primitives.elementwise import Formula
from samebits.primitives.expression import exp, row_sum


def limited(call, room):
    """The call's result or error, with so many more bytes of address space at most."""
    import resource  # not on Windows

    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * mmap.PAGESIZE
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + room, before[1]))
    try:
        return call()
    except (MemoryError, RuntimeError) as error:
        return type(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def starve():
    """Each call gets ever more room until it succeeds, so its allocations fail one by one."""
    x = torch.randn(1 << 17, dtype=torch.float64)
    index, m = torch.randint(20000, x.shape), x.float().view(256, 512)
    undecided = torch.cat([x * 1e100, x * 1e-100, x, x * -1e100, -x])
    totals, long_rows = Formula(lambda v: row_sum(exp(v))), x.float().repeat(2).view(8, -1)

    def leftovers():
        planes = [x * 1e100]
        return planes, cpu.native.accumulate(planes, len(x), x, 0)[1].sort().values

    calls = {
        "tiles": lambda: sums.matmul(m[:64], m.T[:, :64]),
        "few rows": lambda: sums.matmul(long_rows, wide),
        "row formula": lambda: totals(x.view(2, -1), dim=1),
        "scatter of elements": lambda: sums.scatter_total(x[:20000], 0, index, x),
        "undecided scatter": lambda: sums.scatter_total(x[:2], 0, zeros, undecided),
        "scatter of slices": lambda: sums.scatter_total(m[:1, :8], 0, zeros, m[:1, :8], rows=zeros),
        "ranking": lambda: twister.ranking(x, len(x)),
        "leftovers": leftovers,
        "undecided columns": lambda: accumulator.column_totals(unequal, 1, torch.float32),
        "attention": lambda: torch.nn.functional.scaled_dot_product_attention(
            m[None], m[None], m[None]
        ),
        "convolution": lambda: torch.conv2d(m.view(2, 16, 64, 64), m[:9].view(32, 16, 3, 3)),
    }
    wide, zeros = m.flatten().as_strided((1 << 15, 128), (1, 1)), index.new_zeros(len(undecided))
    unequal = undecided.view(5, -1)
    for name, call in calls.items():
        if name == "attention":
            call()  # it imports modules; any earlier, it would leave the tiles their workspace
        errors, room = [], 1 << 16
        while isinstance(result := limited(call, room), type) and room < 1 << 30:
            errors.append(result.__name__)
            room += room // 2
        yield name, [errors, samebits.fingerprint(result) == samebits.fingerprint(call())]


def from_mpfr(function, x):
    cpu.native.set_first_tier(3)
    try:
        return function(x)
    finally:
        cpu.native.set_first_tier(1)


def interrupt():
    """None of these would end within minutes."""
    hard = torch.tensor([1e300, 1.0, 1e-300, -1e300, -1.0], dtype=torch.float64)
    x = torch.rand(1 << 21, dtype=torch.float64) * 900 + 100
    last_is_slow = torch.cat([torch.zeros(7 << 16), -1e4 * x[: 1 << 16].float()])
    window = torch.randn(1 << 22).as_strided((1000, 1 << 21), (1, 1))
    ones = hard.new_ones(6 << 16).as_strided((5 << 16, 999), (1, 1))
    index = torch.zeros(1, dtype=torch.int64).expand(1 << 18)
    calls = {
        "exact sums": lambda: hard.expand(64, 1 << 36, 5).sum((1, 2)),
        "exact variances": lambda: hard.expand(64, 1 << 36, 5).var((1, 2)),
        "exact products": lambda: hard.repeat(1 << 17).as_strided((9999, 5 << 16), (5, 1)) @ ones,
        "tiles": lambda: window @ window.T,
        "scatter": lambda: sums.scatter_total(
            hard.new_zeros(1, 1 << 16), 0, index, hard[:, None].expand(5, 1 << 16),
            rows=torch.arange(len(index)) % 5),
        "formula": lambda: Formula(lambda v: row_sum(exp(v)))(x[:4096].expand(1 << 22, -1), dim=1),
        "MPFR": lambda: from_mpfr(torch.special.bessel_y1, x),
        "MPFR in one thread's share": lambda: torch.special.airy_ai(last_is_slow),
        "MPFR series": lambda: from_mpfr(torch.special.modified_bessel_k0, x / 25),
        "eigenvalues": lambda: torch.linalg.eigvals(x[: 1200**2].view(1200, 1200)),
        "singular values": lambda: torch.linalg.svdvals(x.as_strided((2000, 2000), (999, 1))),
        "a batch of factorisations": lambda: torch.linalg.eigvalsh(
            x[:64].view(8, 8).expand(1 << 22, 8, 8)),
    }  # fmt: skip
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for name, call in calls.items():
        print(name, time.process_time(), file=sys.stderr, flush=True)  # tells which one hangs
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            call()
        except KeyboardInterrupt:
            yield name, hard.repeat(1 << 14).sum().item() == 1e-300 * (1 << 14)
        else:
            yield name, False


if __name__ == "__main__":
    torch.set_num_threads(2)
    samebits.enable()
    torch.ones(1 << 17).exp()  # OpenMP ends the process if it cannot start a thread
    print(json.dumps(dict({"starve": starve, "interrupt": interrupt}[sys.argv[1]]())))
