"""Gives DTensor's ops the bits of plain tensors. It is imported at a program's first such op."""
