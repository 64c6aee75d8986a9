"""Ops whose every result reads one element of each input."""
