"""Scaled dot-product attention: `operators` declares it, and `tiles` computes it."""
