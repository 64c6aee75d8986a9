"""Tensors that are computed from numbers alone."""
