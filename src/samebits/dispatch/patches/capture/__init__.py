"""Compilers, tracers and exporters."""
