"""Checks on arguments, worded as Keras words its own."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

Choice = TypeVar("Choice")


def refuse(name: str, rule: str, value: Any) -> ValueError:
    """Return the error for an argument that breaks a rule."""
    shown = (
        f"an array of shape {value.shape}" if getattr(value, "ndim", 0) else repr(value)
    )
    return ValueError(f"`{name}` must be {rule}. Received: {name}={shown}")


def integer(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` as an int, if it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise refuse(name, f"an integer of at least {minimum}", value)
    return int(value)


def sizes(name: str, value: Any, rank: int, minimum: int = 1) -> tuple[int, ...]:
    """Return one integer for each of `rank` axes, from one for all or one each."""
    values: Any = value if np.iterable(value) else [value] * rank
    if len(values) != rank:
        raise refuse(name, f"an integer, or {rank}: one per axis", value)
    return tuple(integer(name, size, minimum) for size in values)


def number(name: str, value: object, interval: str = "(-inf, inf)") -> float:
    """Return `value` as a float, if it is in an interval written like "[0, 1)"."""
    low, high = map(float, interval[1:-1].split(","))
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    result = float(value) if is_real else math.nan  # type: ignore[arg-type]
    above = result >= low if interval[0] == "[" else result > low
    below = result <= high if interval[-1] == "]" else result < high
    if not (above and below):
        raise refuse(name, f"a number in {interval}", value)
    return result


def one_of(name: str, value: Choice, choices: Collection[Choice]) -> Choice:
    """Return `value`, if it is among `choices`."""
    if value not in list(choices):
        raise refuse(name, f"one of {', '.join(map(repr, choices))}", value)
    return value
