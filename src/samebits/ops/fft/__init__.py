"""Fourier transforms of any length. docs/linear-algebra.md states their rules."""
