"""The last tier of the elementary functions."""


def evaluate(name: str, x: float, y: float, dtype_code: int) -> float:
    raise NotImplementedError(name)
