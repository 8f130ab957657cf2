"""Reads and writes the sparse autoencoders of SAELens and of EleutherAI's sparsify.

Both keep a `cfg.json` beside one safetensors file. Nothing is unpickled.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from keras_sparse import _steps, _validation, rules
from keras_sparse.models import Coder, SparseAutoencoder

__all__ = ["load_sae", "save_sae"]

CONFIG = "cfg.json"
WEIGHTS = {"saelens": "sae_weights.safetensors", "sparsify": "sae.safetensors"}
# The options that would change the function, and the values with which they do not.
SUPPORTED: dict[str, dict[str, tuple]] = {
    "saelens": {
        "architecture": ("standard", "topk", "jumprelu"),
        "normalize_activations": ("none", False, None),
        "reshape_activations": ("none",),
        "activation_fn_str": ("relu", "topk"),
        "activation_fn": ("relu", "topk"),
        "finetuning_scaling_factor": (False,),
        "signed": (False,),
    },
    "sparsify": {
        "activation": ("topk",),
        "transcode": (False,),
        "skip_connection": (False,),
        "signed": (False,),
    },
}


def _read(folder: Path) -> tuple[str, dict, dict[str, np.ndarray]]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    kinds = [kind for kind, name in WEIGHTS.items() if (folder / name).is_file()]
    if len(kinds) != 1 or not (folder / CONFIG).is_file():
        raise FileNotFoundError(
            f"{folder} must be a folder with {CONFIG} and one of {[*WEIGHTS.values()]}."
        )
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        config |= config.get("activation_fn_kwargs") or {}
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{folder / CONFIG} holds no JSON object: {error}") from None
    for name, values in SUPPORTED[kinds[0]].items():
        _validation.one_of(name, config.get(name, values[0]), values)
    try:
        return kinds[0], config, load_file(path := folder / WEIGHTS[kinds[0]])
    except SafetensorError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


def _checked(tensors: dict, shapes: dict[str, tuple]) -> list[np.ndarray]:
    """Return exactly the tensors that `shapes` names, in its order, as float32."""
    if others := sorted(set(tensors) - set(shapes)):
        raise ValueError(f"The tensors {others} belong to no supported architecture.")
    for name, shape in shapes.items():
        if name not in tensors:
            raise ValueError(f"The tensor {name!r} is missing.")
        if tensors[name].shape != shape:
            raise ValueError(
                f"By {CONFIG}, the tensor {name!r} has shape {shape}. "
                f"Received: {tensors[name].shape}"
            )
        tensors[name] = tensors[name].astype("float32", copy=False)
        if not np.isfinite(tensors[name]).all():
            raise ValueError(f"The tensor {name!r} holds NaN or infinite values.")
    return [tensors[name] for name in shapes]


def load_sae(path: str | os.PathLike) -> SparseAutoencoder:
    """Return the sparse autoencoder in a folder of SAELens or of sparsify.

    It gives that library's codes and outputs, in float32 whatever the file's dtype. A
    missing tensor, a wrong shape or an unsupported option gets an error that names it.

    Args:
        path: The folder, such as one that `huggingface_hub` has downloaded.

    Example:

    >>> coder = ks.models.SparseAutoencoder(16, ks.rules.TopK(2))
    >>> coder.adapt(np.random.default_rng(0).random((64, 6)))
    >>> ks.interop.save_sae(coder, "sae")
    >>> ks.interop.load_sae("sae").rule
    TopK(k=2)
    """
    kind, config, tensors = _read(Path(path).expanduser())

    def size(name: str) -> int:
        return _validation.integer(name, config.get(name))

    width = size("d_in")
    rule: rules.Rule | None = None
    if kind == "sparsify":
        units = (
            size("num_latents")
            if config.get("num_latents")
            else width * size("expansion_factor")
        )
        shapes: dict = {"encoder.weight": (units, width), "encoder.bias": (units,)}
    else:
        units = size("d_sae")
        shapes = {"W_enc": (width, units), "b_enc": (units,)}
    shapes |= {"W_dec": (units, width), "b_dec": (width,)}
    names = ("architecture", "activation_fn_str", "activation_fn")
    if config.get("architecture") == "jumprelu":
        # Only further training needs a `k`.
        usual = (config.get("metadata") or {}).get("l0") or 32
        rule, shapes["threshold"] = (
            rules.JumpReLU(max(1, round(usual))).within(units),
            (units,),
        )
    elif kind == "sparsify" or "topk" in map(config.get, names):
        rule = rules.TopK(size("k"))
    kernel, bias, atoms, centre, *thresholds = _checked(tensors, shapes)
    kernel = kernel.T if kind == "sparsify" else kernel
    if config.get("rescale_acts_by_decoder_norm"):
        norms = np.linalg.norm(atoms, axis=1)
        kernel, bias = kernel * norms, bias * norms
        atoms = atoms / np.where(norms > 0, norms, 1)[:, None]

    coder = SparseAutoencoder(units, rule, max_norm=None, scaling=None)
    coder.build((None, width))
    scaling = coder.encoder.get_layer("scaling")
    scaling.offset.assign(centre * bool(config.get("apply_b_dec_to_input", True)))
    scaling.adapted.assign(1.0)
    coder.projection.set_weights([kernel, bias])
    coder.readout.set_weights([atoms, centre])
    for values in thresholds:
        coder.sparsify.offsets.assign(values)
    return coder


def _parts(coder: Any) -> tuple[list[np.ndarray], Any]:
    """Return both halves' weights, for raw input less `b_dec`, and any last step."""
    steps: list = coder.encoder_steps() if isinstance(coder, Coder) else []
    match steps:
        case [
            _steps.Scale() as scale,
            _steps.Affine(padding=None) as filters,
            _steps.Activation("relu", 1.0),
            *last,
        ] if (
            len(last) < 2
            and len(coder.stages) == 1
            and coder.output_activation == "linear"
        ):
            raw = filters.after(scale)
        case _:
            rule = "one ReLU layer with a linear decoder, such as a SparseAutoencoder"
            raise _validation.refuse("coder", rule, coder)
    kernel = raw.kernel.reshape(-1, coder.units)
    centre = coder.decode(np.zeros((1, coder.units))).ravel()
    atoms = coder.get_filters(decoder=True) * scale.scale
    return [
        kernel,
        raw.bias + centre @ kernel,
        atoms.reshape(coder.units, -1),
        centre,
    ], last and last[0]


def save_sae(coder: Coder, path: str | os.PathLike, format: str = "saelens") -> None:
    """Write a folder that the other library loads, with our input scaling folded in.

    `BatchTopK` is written as JumpReLU, as SAELens does. sparsify has only `TopK`.

    Args:
        coder: A fitted `SparseAutoencoder`, or a ReLU `SparseAutoAssociator`.
        path: The folder. An autoencoder of this format in it is replaced.
        format: `"saelens"` or `"sparsify"`.

    Example:

    >>> coder = ks.models.SparseAutoencoder(16, ks.rules.TopK(2))
    >>> coder.adapt(np.random.default_rng(0).random((64, 6)))
    >>> ks.interop.save_sae(coder, "sae", "sparsify")
    """
    from safetensors.numpy import save_file

    folder = Path(path).expanduser()
    weights = folder / WEIGHTS[_validation.one_of("format", format, WEIGHTS)]
    (kernel, bias, atoms, centre), last = _parts(coder)
    tensors, config = (
        {"W_dec": atoms, "b_dec": centre},
        dict[str, Any](d_in=len(centre)),
    )
    metadata: dict[str, Any] = {"sae_lens_version": "6.0.0"}
    if isinstance(last, _steps.Gate):
        architecture, metadata["l0"] = "jumprelu", coder.rule.k
        tensors["threshold"] = np.broadcast_to(last.thresholds, coder.units)
    elif not last:
        architecture = "standard"
    elif type(getattr(last, "rule", None)) is rules.TopK:
        architecture, config["k"] = "topk", last.rule.k
    else:
        raise _validation.refuse("rule", "TopK, BatchTopK, JumpReLU or None", last[0])

    if format == "saelens":
        tensors |= {"W_enc": kernel, "b_enc": bias}
        config |= {
            "architecture": architecture,
            "d_sae": coder.units,
            "dtype": "float32",
        }
        config |= {"apply_b_dec_to_input": True, "metadata": metadata}
    elif architecture == "topk":
        tensors |= {"encoder.weight": kernel.T, "encoder.bias": bias}
        config |= {"num_latents": coder.units, "normalize_decoder": False}
    else:
        raise _validation.refuse("format", "'saelens' unless the rule is TopK", format)
    if (folder / CONFIG).exists() and not weights.exists():
        raise FileExistsError(f"{folder / CONFIG} belongs to something else.")
    folder.mkdir(parents=True, exist_ok=True)
    save_file(
        {k: np.ascontiguousarray(v, "float32") for k, v in tensors.items()}, weights
    )
    (folder / CONFIG).write_text(json.dumps(config, indent=2), "utf-8")
