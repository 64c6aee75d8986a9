"""Unmodified PyTorch gives the exact result, rounded once: the same bits everywhere."""
