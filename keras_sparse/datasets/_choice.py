"""The parts of a source that the caller asks for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeGuard

from keras_sparse import _validation

Source = str | os.PathLike[str]


def means_unlabelled(name: str) -> bool:
    """Tell whether a folder or a TFDS split says of itself that it has no labels."""
    return name.lower().startswith(("unlabelled", "unlabeled"))


@dataclass(frozen=True)
class Choice:
    """The public arguments of the same names. The reader settles what is not given."""

    splits: tuple[str, ...]
    unlabelled: str | Literal[False] | None
    label: str | None
    test_fraction: float

    @classmethod
    def checked(
        cls,
        splits: Source | Sequence[Source] | None,
        unlabelled: Source | Literal[False] | None,
        label: str | None,
        test_fraction: float,
    ) -> Self:
        """Make a choice from the public arguments."""
        names: tuple[str, ...] = ()
        if splits is not None:
            given = splits if isinstance(splits, list | tuple) else [splits]
            names = tuple(os.fspath(name) for name in given if _is_name(name))
            if len(given) not in (1, 2) or len(set(names)) < len(given):
                rule = "one name, or two different ones as (train, test)"
                raise _validation.refuse("splits", rule, splits)
        if unlabelled is not None and unlabelled is not False:
            if not _is_name(unlabelled):
                raise _validation.refuse(
                    "unlabelled", "a name, a path or False", unlabelled
                )
            unlabelled = os.fspath(unlabelled)
        test_fraction = _validation.number("test_fraction", test_fraction, "[0, 1)")
        return cls(names, unlabelled, label, test_fraction)

    def refuse(self, names: Sequence[str], source: str) -> None:
        """Refuse the arguments that a kind of source has no use for."""
        for name in names:
            if value := getattr(self, name):
                raise _validation.refuse(name, f"None for {source}", value)


def _is_name(value: object) -> TypeGuard[Source]:
    return isinstance(value, str | os.PathLike) and value != ""
