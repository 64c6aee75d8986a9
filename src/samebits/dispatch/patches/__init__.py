"""Every attribute of PyTorch's Python layer that is replaced."""
