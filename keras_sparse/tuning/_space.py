"""The values that one setting can take, and how KerasTuner is told of them.

KerasTuner holds only numbers and strings. Such a stand-in for a value is its token.
"""

import math
from numbers import Integral, Real
from typing import Any, TypeAlias

import keras
import keras_tuner
import numpy as np

from keras_sparse import _validation

Token: TypeAlias = int | float | str


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _side(value: Any) -> Any:
    """Return a size that is the same on every axis as the number that stands for it."""
    sides = keras.tree.flatten(value)
    is_square = sides and all(is_number(n) and n == sides[0] for n in sides)
    return sides[0] if is_square else value


def plain(value: Any) -> Any:
    """Return a value as it appears in a table: itself if simple, or else a label."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if not hasattr(value, "get_config"):
        return getattr(value, "__qualname__", repr(value))
    arguments = (f"{name}={item!r}" for name, item in value.get_config().items())
    return f"{type(value).__name__}({', '.join(arguments)})"


class Options:
    """A list of values of any kind. The first trial takes the one nearest `own`."""

    def __init__(self, name: str, values: list, own: Any) -> None:
        if not values:
            raise _validation.refuse(name, "a list of one or more values", values)
        values = [v.item() if isinstance(v, np.generic) else v for v in values]
        self.name = name
        self.values: dict[Any, Any]
        if all(map(is_number, values)):
            kind = int if all(isinstance(v, Integral) for v in values) else float
            # In order, so that the Bayesian oracle sees near values as near.
            self.values = {kind(value): value for value in sorted(values)}
        else:
            self.values = {str(plain(value)): value for value in values}
        self.tokens = list(self.values)
        self.first = self.tokens[0]
        labels = (str(plain(value)) for value in (own, _side(own)))
        if listed := [label for label in labels if label in self.values]:
            self.first = listed[0]
        elif is_number(own := _side(own)) and is_number(self.first):
            self.first = min(self.tokens, key=lambda token: abs(token - own))

    def declare(self, hp: keras_tuner.HyperParameters) -> Token:
        if len(self.tokens) == 1:
            return hp.Fixed(self.name, self.first)
        return hp.Choice(self.name, self.tokens, default=self.first)

    def value(self, token: Token) -> Any:
        # A tuner's own `hyperparameters` may hold values that are not listed here.
        return self.values.get(token, token)

    def tidy(self, token: Token) -> Token:
        return token


class LogRange:
    """All numbers between two ends, evenly by ratio; whole ones if `own` is whole."""

    def __init__(self, name: str, ends: tuple, own: Any) -> None:
        is_pair = len(ends) == 2 and all(map(is_number, ends))
        if not (is_pair and 0 < ends[0] < ends[1] < math.inf):
            rule = "a range (low, high) with 0 < low < high, or a list of values"
            raise _validation.refuse(name, rule, ends)
        self.name, own = name, _side(own)
        self.whole = all(isinstance(n, Integral) for n in keras.tree.flatten(own))
        self.tokens = [
            _validation.integer(name, end) if self.whole else float(end) for end in ends
        ]
        self.start = self._clip(own if is_number(own) else self.tokens[own is None])
        self.first: Token = self.start

    def _clip(self, number: float) -> float:
        low, high = self.tokens
        return (int if self.whole else float)(min(max(number, low), high))

    def declare(self, hp: keras_tuner.HyperParameters) -> Token:
        # KerasTuner's default must be a number, and `first` may be a word.
        hp.values.setdefault(self.name, self.first)
        declare = hp.Int if self.whole else hp.Float
        return declare(self.name, *self.tokens, sampling="log", default=self.start)

    def value(self, token: Token) -> Any:
        return token

    def tidy(self, token: Any) -> Token:
        """Round a proposal, so that the table shows exactly what was tried."""
        return self._clip(token if self.whole else float(f"{token:.3g}"))


Dimension: TypeAlias = Options | LogRange
Space: TypeAlias = dict[str, Dimension]


def dimension(name: str, given: Any, own: Any) -> Dimension:
    """Read a tuple as a range, a list as options, and anything else as fixed."""
    if isinstance(given, tuple):
        return LogRange(name, given, own)
    is_list = isinstance(given, list | range | np.ndarray)
    return Options(name, list(given) if is_list else [given], own)


def holding(name: str, default: Any, own: Any) -> Dimension:
    """Widen a default range or list until it holds the template's own value."""
    if isinstance(default, list):
        return Options(name, [*default, own], own)
    if is_number(own):
        return LogRange(name, (min(default[0], own), max(default[1], own)), own)
    # A word such as "auto" lies in no range, and is tried in the first trial alone.
    beside = LogRange(name, default, default[0])
    beside.first = own
    return beside


def hyperparameters(space: Space, tokens: Any = ()) -> keras_tuner.HyperParameters:
    """Return the declared space, set to `tokens` or else to the template's values."""
    hp = keras_tuner.HyperParameters()
    for each in space.values():
        each.declare(hp)
    hp.values.update(tokens)
    return hp
