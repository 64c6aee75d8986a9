"""Ops over the trailing, spatial dimensions of signals, images and volumes."""
