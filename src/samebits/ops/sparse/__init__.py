"""Sparse tensors. One that stores an index several times stands for the exact sum there."""
