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
    return {"learning_rate": coder.learning_rate} | {
        # The config holds objects, such as a rule, in serialized form.
        prefix + name: getattr(part, name, value) if isinstance(value, dict) else value
        for prefix, part in parts(coder).items()
        for name, value in part.get_config().items()
        if name not in NOT_SETTINGS
    }


def variant(coder: Coder, changes: dict[str, Any], shift: int = 0) -> Coder:
    """Return a clone with these changes, and with `shift` added to every seed."""

    def clone(prefix: str, part: Coder, **own: Any) -> Coder:
        named = ((name.rpartition("."), value) for name, value in changes.items())
        own |= {name: v for (stage, dot, name), v in named if stage + dot == prefix}
        if (seed := own.get("seed", part.seed)) is not None and shift:
            own["seed"] = seed + shift
        return part.clone(**own)

    stages = [clone(prefix, part) for prefix, part in parts(coder).items() if prefix]
    return clone("", coder, **({"coders": stages} if stages else {}))


def is_scheduled(coder: Coder, name: str) -> bool:
    """Tell whether `name` is a learning rate that a schedule keeps from being set."""
    try:
        if name.endswith("learning_rate"):
            variant(coder, {name: 1.0})
    except ValueError:
        return True
    return False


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
