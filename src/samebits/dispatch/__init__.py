"""Installs the ops in PyTorch and refuses the rest. The only home of private PyTorch APIs."""
