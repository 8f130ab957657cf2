"""The parts of a source that the caller asks for."""

import os
from collections.abc import Sequence
from typing import Any, Literal, TypeGuard

from keras_sparse import _validation

Source = str | os.PathLike[str]


def means_unlabelled(name: str) -> bool:
    """Tell whether a folder or a TFDS split says of itself that it has no labels."""
    return name.lower().startswith(("unlabelled", "unlabeled"))


class Choice:
    """The arguments of `load`, checked. The reader settles what is not given."""

    def __init__(
        self,
        splits: Source | Sequence[Source] | None,
        unlabelled: Source | Literal[False] | None,
        label: str | None,
        test_fraction: float,
        seed: int,
        data_dir: Source | None,
        download: bool,
    ) -> None:
        given = splits if isinstance(splits, list | tuple) else [splits]
        self.splits = tuple(os.fspath(name) for name in given if is_name(name))
        if splits is not None and not 0 < len(given) == len(set(self.splits)) <= 2:
            rule = "one name, or two different ones as (train, test)"
            raise _validation.refuse("splits", rule, splits)
        if not (is_name(unlabelled) or unlabelled is None or unlabelled is False):
            rule = "a name, a path or False"
            raise _validation.refuse("unlabelled", rule, unlabelled)
        self.unlabelled: Any = os.fspath(unlabelled) if unlabelled else unlabelled
        self.held_out = _validation.number("test_fraction", test_fraction, "[0, 1)")
        self.seed = _validation.integer("seed", seed, 0)
        self.label, self.data_dir, self.download = label, data_dir, download

    def refuse(self, names: Sequence[str], source: str) -> None:
        """Refuse the arguments that a kind of source has no use for."""
        for name in names:
            if value := getattr(self, name):
                raise _validation.refuse(name, f"None for {source}", value)


def is_name(value: object) -> TypeGuard[Source]:
    return isinstance(value, str | os.PathLike) and value != ""
