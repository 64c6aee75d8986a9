"""Sums, extremes, scans and sorting along dimensions."""
