"""Datasets that draw. A spawned worker can import them."""

import random

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from support.inputs.probes import is_exact


def draws():
    """Python and NumPy each keep the second normal of a pair for the next call."""
    return torch.rand(()).item(), random.gauss(0, 1), np.random.normal()


def collate(samples):
    return samples, draws()


class Noisy:
    def __len__(self):
        return 14

    def __getitem__(self, index):
        info = get_worker_info()
        return int(index), draws(), info.seed if info else torch.initial_seed(), is_exact()


class NoisyBatches(Noisy):
    def __getitems__(self, indices):
        return indices, draws()


class Stream(IterableDataset):
    """Shares out one shuffled order, if all workers have one seed for Python's generator."""

    def __iter__(self):
        info, order = get_worker_info(), random.sample(range(8), 8)
        return ((i, draws()) for i in (order[info.id :: info.num_workers] if info else order))
