"""One kernel's way: look the op up, run it, and fall back or refuse."""
