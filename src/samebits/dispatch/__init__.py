"""Installs the ops in PyTorch and refuses the rest. The only home of private PyTorch APIs."""

# Under `samebits run`, importing PyTorch imports the modules here. It has to come first, or the
# one that imported PyTorch would be found half made.
import torch  # noqa: F401
