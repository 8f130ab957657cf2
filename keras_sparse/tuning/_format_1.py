"""Reads the record of a search that version 0.1.0 made."""

from typing import Any

DENSE = ("SparseAutoAssociator", "EnergyBasedCoder")
OWN = (*DENSE, "ConvAutoAssociator", "PrototypeCoder", "Stack", "Coder")


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Return the record in format 2. It does not say what was chosen, so nothing is."""
    old = record["fingerprint"]
    kind, config = old["template"]
    template, kinds = dict(config), [kind]
    for number, stage in enumerate(template.pop("coders", []), start=1):
        template |= {f"stage_{number}.{k}": v for k, v in stage["config"].items()}
        kinds.append(stage["class_name"])
    # The classifier's filters were stored divided by its default `encoder_rate`. A
    # subclass has a name of its own, and is known by a setting.
    unit = 1.0 if kind in DENSE or "kept_units" in config else 0.1
    if "PrototypeCoder" in kinds or any(k.endswith("whitening") for k in template):
        unit = 0.003
    options = {
        "method": old["method"],
        "max_trials": 8 if old["method"] == "bayesian" else None,
        "validation_split": 0.2,
        "epochs": old["epochs"][0],
        "fine_tune_epochs": old["epochs"][1] or 20,
        "max_active_fraction": old["max_active_fraction"] or 1.0,
        "seed": old["seed"],
    }
    own = old["hypermodel"].removesuffix("HyperModel") in OWN
    settings = old | {"template": template | {"classes": kinds}, "options": options}
    settings["hypermodel"] = None if own else old["hypermodel"]
    return record | {"settings": settings, "chosen": [], "filters_unit": unit}
