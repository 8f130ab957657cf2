"""Reads and varies a coder's settings, a stack's by names like `stage_2.units`."""

import contextlib
from typing import Any

from keras_sparse import _validation
from keras_sparse.models import Coder

NOT_SETTINGS = ("name", "trainable", "dtype", "kept_units", "coders")


def parts(coder: Coder) -> dict[str, Coder]:
    """Return the coder and any stages that it has, by the prefix of their settings."""
    if not isinstance(coder, Coder):
        raise _validation.refuse("coder", "a coder from keras_sparse.models", coder)
    stages = enumerate(coder.stages, start=1)
    return {"": coder} | {f"stage_{n}.": s for n, s in stages if s is not coder}


def settings(coder: Coder) -> dict[str, Any]:
    """Return the values of all that a space may name."""
    found = {}
    for prefix, part in parts(coder).items():
        # An optimizer that was given has a rate of its own.
        config = part.get_config() | {"learning_rate": part.learning_rate}
        for name, value in config.items():
            # The config holds objects, such as a rule, in serialized form.
            own = getattr(part, name, value) if isinstance(value, dict) else value
            if name not in NOT_SETTINGS:
                found[prefix + name] = own
    return found


def share_of(prefix: str, named: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of one part, without their prefix."""
    split = ((name.rpartition("."), value) for name, value in named.items())
    return {name: value for (stage, dot, name), value in split if stage + dot == prefix}


def variant(coder: Coder, changes: dict[str, Any], shift: int = 0) -> Coder:
    """Return a clone with these changes, and with `shift` added to every seed."""

    def clone(prefix: str, part: Coder, **own: Any) -> Coder:
        own |= share_of(prefix, changes)
        if (seed := own.get("seed", part.seed)) is not None and shift:
            own["seed"] = seed + shift
        return part.clone(**own)

    stages = [clone(prefix, part) for prefix, part in parts(coder).items() if prefix]
    return clone("", coder, **({"coders": stages} if stages else {}))


def is_scheduled(coder: Coder, name: str) -> bool:
    """Tell whether `name` is a learning rate that a schedule keeps from being set."""
    stage, dot, own = name.rpartition(".")
    stages = parts(coder)[stage + dot].stages if own == "learning_rate" else []
    return any(part.compiled and part.optimizer.is_scheduled() for part in stages)


def at_default(coder: Coder) -> set[str]:
    """Return the settings that would be the same if they had been left out."""
    found = set()
    for prefix, part in parts(coder.clone()).items():
        config = part.get_config()
        stages: dict[str, Any] = {"coders": list(part.stages)}
        given = config | stages if "coders" in config else config
        # A signature would not do: `rule="threshold"` is an object in the config.
        for name in config:
            with contextlib.suppress(TypeError, ValueError):
                without = type(part)(**{k: v for k, v in given.items() if k != name})
                if without.get_config().get(name) == config[name]:
                    found.add(prefix + name)
    return found
