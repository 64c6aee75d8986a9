"""Elementwise ops on complex numbers, as formulas over their real and imaginary parts."""
