"""Every change to PyTorch's Python layer: `table` holds the rows that the other modules declare."""
