"""Tiny models of transformers, and inputs for them."""
