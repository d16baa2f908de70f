"""Refuse arguments that several methods share, in the same words."""

from numbers import Integral


def require_count(count: object, name: str, least: int = 1) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {count!r}.")


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level is a probability between 0 and 1, not {level!r}.")
