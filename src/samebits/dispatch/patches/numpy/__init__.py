"""What NumPy computes differently from one machine to the next. docs/numpy.md lists it."""
