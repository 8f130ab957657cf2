"""Choosing the TFDS splits that stand for ours."""

from typing import Any

from keras_sparse import _validation
from keras_sparse.datasets._choice import Choice, means_unlabelled
from keras_sparse.datasets._data import UNLABELLED

# In order of preference.
_TESTS = ("test", "validation", "val", "valid", "dev")


def choose_splits(
    builder: Any, label_key: str | None, choice: Choice
) -> tuple[dict[str, str], list[str]]:
    """Return what TFDS calls each of our splits, and those of ours that have labels."""
    info = builder.info
    names = sorted(info.splits)
    for name in choice.splits:
        _validation.one_of("splits", name, names)
    _validation.one_of("unlabelled", choice.unlabelled, [None, False, *names])
    aside = [n for n in names if means_unlabelled(n) or n == choice.unlabelled]
    rest = [n for n in names if n not in aside] or names
    bare = [n for n in rest if label_key and not _has_labels(builder, n, label_key)]
    pool = [n for n in names if n in aside + bare]

    full = [n for n in rest if n not in bare] or rest
    train, *tests = choice.splits or (
        full[0] if len(full) == 1 and "train" not in rest else "train",
        *sorted((n for n in _TESTS if n in rest), key=bare.__contains__),
    )
    if train not in names:
        raise ValueError(
            f"{info.name!r} has no train split, only {names}. Choose with "
            "`splits=(train, test)`."
        )
    test = next((name for name in tests if name != train), None)
    given = {"train": train, "test": test or train}
    labelled = [ours for ours, name in given.items() if label_key and name not in pool]
    splits = given if test else _hold_out(info, train, choice.test_fraction)
    others = [name for name in pool if name != train]
    if others and choice.unlabelled is not False:
        splits[UNLABELLED] = "+".join(others)
    return splits, labelled


def _has_labels(builder: Any, split: str, key: str) -> bool:
    """Look for one label other than -1, by which TFDS marks a missing one."""
    import tensorflow_datasets as tfds

    rows = builder.as_dataset(split=split, decoders=tfds.decode.PartialDecoding({key}))
    return any((b[key] >= 0).any() for b in rows.batch(256).as_numpy_iterator())


def _hold_out(info: Any, train: str, fraction: float) -> dict[str, str]:
    # TFDS shuffles when it prepares, so the last rows are a fair sample.
    total = info.splits[train].num_examples
    cut = max(total - round(fraction * total), 1)
    if cut == total:
        return {"train": train}
    return {"train": f"{train}[:{cut}]", "test": f"{train}[{cut}:]"}
