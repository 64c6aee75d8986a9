"""The host's model of a GPU, on which the kernels' tests rely, notices what a GPU would punish."""

import struct

import pytest
import torch

from samebits.primitives.cuda.runtime import Module

MODULE = Module("""
#include "cuda/thread.h"
using namespace samebits;
struct Job { int64_t* out; int64_t mode; };

SB_KERNEL(block_sums, Job, job) {
  SB_SHARED int64_t parts[8];
  int64_t x = block_index() * block_size() + thread_index();
  if (job.mode == 2 && thread_index() == 5) return;
  for (int mask = 16; mask; mask /= 2) x += shuffle_xor(x, mask);
  parts[thread_index() / 32] = x;
  if (job.mode == 3 && thread_index() == 5) return;
  if (job.mode == 4) trap();
  if (job.mode != 1) sync_block();
  if (thread_index() < 32) return;
  for (int i = 0; i < block_size() / 32; ++i) atomic_add(job.out + block_index(), parts[i]);
}

SB_KERNEL(neighbours, Job, job) {
  job.out[thread_index()] = 100 * shuffle_up(thread_index(), 3) + shuffle_from(thread_index(), 7);
}
""")


def launch(name, mode=0, blocks=3, threads=96, extra=b""):
    out = torch.zeros(64, dtype=torch.int64)
    MODULE.launch(
        name, out.device, blocks, threads, struct.pack("Pq", out.data_ptr(), mode) + extra
    )
    return out.tolist()


SUMS = [64 * sum(range(96 * block, 96 * block + 96)) for block in range(3)]


def test_barriers_and_shuffles_work_in_both_orders(host_driver):
    for _ in range(3):
        assert launch("block_sums")[:3] == SUMS
    wanted = [100 * (i - 3 * (i % 32 >= 3)) + i // 32 * 32 + 7 for i in range(64)]
    assert launch("neighbours", blocks=1, threads=64) == wanted


def test_a_missing_barrier_gives_a_wrong_result(host_driver):
    assert launch("block_sums", mode=1)[:3] != SUMS


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mode": 2}, "part of a warp"),
        ({"mode": 3}, "part of a block"),
        ({"mode": 4}, "trapped"),
        ({"threads": 512}, "blocks of this size"),
        ({"extra": bytes(8)}, "wrong size"),
    ],
)
def test_misuse_is_reported(host_driver, options, cause):
    with pytest.raises(RuntimeError, match=cause):
        launch("block_sums", **options)
    assert launch("block_sums")[:3] == SUMS
