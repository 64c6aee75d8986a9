"""Jagged tensors, which PyTorch implements in Python by ops on their dense values."""
