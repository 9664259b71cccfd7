"""Sizes and times as a submit file has them: exact, and in the largest unit that leaves a whole number."""


def size_text(size_kb: int) -> str:
    return _in_largest(size_kb, {"GB": 2**20, "MB": 2**10, "KB": 1})


def time_text(seconds: int) -> str:
    return _in_largest(seconds, {"d": 86400, "h": 3600, "m": 60, "s": 1})


def _in_largest(amount: int, units: dict[str, int]) -> str:
    return next(f"{amount // size}{name}" for name, size in units.items() if amount % size == 0)
