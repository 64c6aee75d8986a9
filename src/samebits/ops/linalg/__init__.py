"""Factorisations and what rests on them. docs/linear-algebra.md states their rules."""
