"""Reads a Jupyter notebook, and runs it as a program. Both need the extra `notebook`."""
