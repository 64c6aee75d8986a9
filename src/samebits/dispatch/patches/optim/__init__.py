"""Optimisers and schedulers."""
