"""The self-test of each sum notices the faults that only a real device or its compiler could have.

The kernels are built once, with all the faults behind a switch.
"""

import functools
import re
import struct

import pytest
import torch

from samebits.primitives.cuda import headers, runtime
from samebits.primitives.cuda import sums as device_sums
from samebits.primitives.cuda.gate import Primitive
from samebits.primitives.cuda.sums import plan

pytestmark = pytest.mark.cuda_host

CPU = torch.device("cpu")
SUMS = [name for name in device_sums.__all__ if name != "trials"]
PRODUCTS = ["dot", "matmul"]

# For each fault: a text in the headers, what takes its place, and the sums that must fail.
FAULTS = {
    "no directed rounding": (
        "const double width = upper - lower;",
        "if (FAULT) { lower = 0; for (double x : terms) lower += x; upper = lower; } &",
        SUMS,
    ),
    "an fma that rounds twice": (
        "return SB_BUILTIN(fma)(a, b, c);",
        "if (FAULT) return a * b + c; &",
        [*PRODUCTS, "norm", "variance", "scatter_total"],
    ),
    "flushed subnormals": (
        "to[i] = reinterpret_cast<const float*>(data(i))[at(i)];",
        "{ & if (FAULT && abs(to[i]) < 0x1p-126) to[i] = 0; }",
        SUMS,
    ),
    "low words lost between threads": ("add_low(other.lo);", "if (!FAULT) &", SUMS),
    "slack lost between threads": ("slack += other.slack;", "if (!FAULT) &", SUMS),
    "slack lost between blocks": (
        "if (leads) partial(p, output, part, false) = moments.sum;",
        "if (FAULT) moments.sum.slack = moments.squares.slack = 0; &",
        SUMS,
    ),
    "a wrong load of 16 bits in the common loop": (
        "x[i] = both[i], y[i] = both[kChunk + i];",
        "x[i] = both[FAULT && p.dtype(kA) >= Dtype::bfloat16 ? 0 : i], y[i] = both[kChunk + i];",
        [*PRODUCTS, "total", "norm", "variance"],
    ),
    "another layout of fragments": (
        "multiply_fragments(block[1][j], x[2], x[3], y);",
        "multiply_fragments(block[1][j], x[2 + FAULT], x[3 - FAULT], y);",
        PRODUCTS,
    ),
    "tensor cores that truncate": (
        "multiply_fragments(block[0][j], x[0], x[1], y);",
        "if (FAULT) fesetround(FE_TOWARDZERO); & if (FAULT) fesetround(FE_TONEAREST);",
        PRODUCTS,
    ),
    "a lost block of terms": (
        "is_first = first == tile.begin;",
        "is_first = FAULT || first == tile.begin;",
        PRODUCTS,
    ),
    "a lost block of terms in tier 2": (
        "const int terms = start_block(p, first);\n#pragma unroll 1",
        "if (FAULT && first > tile.begin) break; &",
        PRODUCTS,
    ),
    "slack lost between tiles": (
        "output_of(p, slot)] = estimate;",
        "output_of(p, slot)] = {estimate.hi, estimate.lo, FAULT ? 0 : estimate.slack};",
        PRODUCTS,
    ),
    "a wrong retry": (
        "if (lane_index() == 0) p.partials[",
        "if (FAULT) p.partials[part * p.outputs + output] = {}; else &",
        PRODUCTS,
    ),
    "an ignored mask": ("if (present && !present[", "if (!FAULT) &", PRODUCTS),
}

SWITCH = """
#include <fenv.h>
static int64_t fault;
SB_KERNEL_OF(1, 1, choose, int64_t, chosen) { fault = chosen; }
"""


def expanded(source, seen):
    def text_of(match):
        if match[1] in seen:
            return ""
        seen.add(match[1])
        return expanded((headers.FOLDER / match[1]).read_text(), seen)

    return re.sub(r'#include "(.+)"', text_of, source.replace("#pragma once", ""))


@functools.cache
def faulty_module():
    source = expanded("".join(module.source for module in plan.MODULES.values()), set())
    for number, (name, (text, change, _)) in enumerate(FAULTS.items(), 1):
        assert source.count(text) == 1, name
        change = re.sub(r"(?<!&)&(?!&)", text, change).replace("FAULT", f"(fault == {number})")
        source = source.replace(text, change)
    return runtime.Module(SWITCH + source)


@pytest.fixture
def failures(host_driver, monkeypatch):
    """Which sums fail under a fault. The plans are those of a large device, which splits most."""
    monkeypatch.delenv("CHECK_PTX", raising=False)
    monkeypatch.setattr(runtime, "properties", lambda _: runtime.Properties(132, (9, 0)))
    for kernel in plan.MODULES:
        monkeypatch.setitem(plan.MODULES, kernel, faulty_module())

    def under(number, names):
        faulty_module().launch("choose", CPU, 1, 1, struct.pack("q", number))
        return [name for name in names if Primitive("sums", name).obstacle(CPU)]

    return under


def test_all_pass_without_a_fault(failures):
    assert failures(0, SUMS) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_noticed(failures, fault):
    names = FAULTS[fault][2]
    assert failures(1 + list(FAULTS).index(fault), names) == names
