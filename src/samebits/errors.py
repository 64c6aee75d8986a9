"""The one exception of our own."""


class UnsupportedOpError(RuntimeError):
    """An op has no reproducible kernel for its inputs, so samebits will not run it."""
