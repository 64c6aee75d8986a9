"""Samplers and dropout. docs/random.md defines their streams."""
