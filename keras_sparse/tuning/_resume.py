"""Decides whether a call goes on with the search in a folder, and with what settings.

What was left at its default then, and is now, takes the folder's value, so a change
of defaults does not change a search. Everything else must agree with the folder.
"""

import contextlib
import json
import math
from collections.abc import Collection
from typing import Any

import keras

from keras_sparse import _validation
from keras_sparse.models import Coder
from keras_sparse.tuning import _space, _template
from keras_sparse.tuning._folder import Folder
from keras_sparse.tuning._hypermodel import CoderHyperModel
from keras_sparse.tuning._trial_data import TrialData

OF_HYPERMODEL = ("epochs", "fine_tune_epochs", "max_active_fraction", "seed")
# These depend on how many other layers the program has made.
PASSING = ("name", "shared_object_id", "keras_history", "input_layers", "output_layers")
WORDS = {"None": None, "True": True, "False": False}


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=repr))


def _agree(old: Any, new: Any) -> bool:
    """Compare JSON values, in which a missing entry stands for None."""
    if isinstance(old, dict) and isinstance(new, dict):
        # A name on its own is a dtype's.
        keys = {*old, *new} - {*PASSING} or old.keys()
        return all(_agree(old.get(key), new.get(key)) for key in keys)
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_agree, old, new))
    if isinstance(old, float) and isinstance(new, float):
        # An optimizer holds its rate in float32.
        return math.isclose(old, new, rel_tol=1e-7)
    return old == new


def _described(coder: Coder) -> dict[str, Any]:
    parts = _template.parts(coder)
    found: dict[str, Any] = {"classes": [type(p).__qualname__ for p in parts.values()]}
    for prefix, part in parts.items():
        config = part.get_config()
        for name in ("name", "coders", "kept_units"):
            config.pop(name, None)
        # Only a default optimizer decays, and only that one follows from the config.
        if part.compiled and not part.optimizer.decay:
            config["optimizer"] = keras.optimizers.serialize(part.optimizer)
            config.pop("learning_rate", None)
        found |= {prefix + name: value for name, value in config.items()}
    return _as_json(found)


def _rebuilt(described: dict[str, Any], like: Coder) -> Coder:
    """Undo `_described`. Only `from_config` knows what an older config meant."""

    def rebuild(prefix: str, part: Coder, **more: Any) -> Coder:
        own = _template.share_of(prefix, described)
        config = {k: v for k, v in own.items() if k not in ("classes", "optimizer")}
        return type(part).from_config(config | more)

    stages = [rebuild(*pair) for pair in _template.parts(like).items() if pair[0]]
    coder = rebuild("", like, **({"coders": stages} if stages else {}))
    for prefix, part in _template.parts(coder).items():
        if optimizer := described.get(f"{prefix}optimizer"):
            part.compile(optimizer)
    return coder


def adopt(folder: Folder, coder: Coder, options: dict, left: set[str]) -> Coder:
    """Return the template with the folder's defaults, and put those in `options`.

    `left` names the options that are at their defaults.
    """
    own, usual = _described(coder), _template.at_default(coder)
    if not folder.settings:
        folder.chosen = options.keys() - left
        folder.chosen |= {f"template/{name}" for name in own.keys() - usual}
        return coder
    options |= {name: folder.settings["options"][name] for name in left - folder.chosen}
    old = folder.settings["template"]
    if old["classes"] != own["classes"]:
        return coder
    # If either coder cannot be made, `settle` judges the template as it is.
    with contextlib.suppress(TypeError, ValueError):
        old = folder.settings["template"] = _described(_rebuilt(old, coder))
        changes = {
            name: keras.saving.deserialize_keras_object(old.get(name))
            for name in usual & own.keys()
            if not _agree(old.get(name), own[name])
            and f"template/{name}" not in folder.chosen
        }
        return _template.variant(coder, changes)
    return coder


def _adopt_space(folder: Folder, made: CoderHyperModel, given: Collection) -> None:
    own, space = made.own_settings(), {}
    for name, kind, tokens in folder.settings["space"]:
        now = made.space.get(name)
        if not (name in given or f"space/{name}" in folder.chosen) and (
            not now or (type(now).__name__, now.tokens) != (kind, tokens)
        ):
            values = [WORDS.get(token, token) for token in tokens]
            ranged = kind == _space.LogRange.__name__
            start = own.get(name, tokens[0])
            now = _space.dimension(name, tuple(values) if ranged else values, start)
        if now:
            space[name] = now
    made.space = space | {name: made.space[name] for name in given}


def settle(
    folder: Folder,
    made: CoderHyperModel,
    data: TrialData,
    options: dict[str, Any],
    given: Collection[str],
) -> None:
    """Start the folder's record, or else take its space and refuse any difference.

    `given` names the settings in the caller's `space`.
    """
    if old := folder.settings:
        _adopt_space(folder, made, given)
    own = type(made).__module__.startswith(f"{__package__}.")
    new = {
        "data": data.digest(),
        "template": _described(made.template),
        "space": [[d.name, type(d).__name__, d.tokens] for d in made.space.values()],
        # The package's own hypermodels all do the same.
        "hypermodel": None if own else type(made).__qualname__,
        "options": options | {name: getattr(made, name) for name in OF_HYPERMODEL},
    }
    new = _as_json(new)
    if not old:
        folder.settings = new
        folder.chosen |= {f"space/{name}" for name in given}
        return folder.commit()
    was, now = old | old["options"], new | new["options"]
    # The split shows in the data, and `max_trials` may rise.
    topics = ["data", "template", "space", "hypermodel", "method", *OF_HYPERMODEL]
    if not made.num_classes:
        topics.remove("fine_tune_epochs")
    if changed := [topic for topic in topics if not _agree(was[topic], now[topic])]:
        raise folder.refusal(f"differs from this one in its {' and '.join(changed)}")
    if (done := len(folder.trials)) > (options["max_trials"] or done):
        rule = f"at least the {done} trials already in {folder.path}"
        raise _validation.refuse("max_trials", rule, options["max_trials"])
