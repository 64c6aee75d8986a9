"""torchvision's compiled ops. Nothing here imports it: its ops get these when it is loaded.

Its kernels check little, and read out of bounds, so bad input is never shown to them.
"""
