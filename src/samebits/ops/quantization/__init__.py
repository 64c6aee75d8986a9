"""Training for few bits, and products of 8-bit floats."""
