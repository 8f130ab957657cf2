"""SAELens's and sparsify's folders. On PyTorch, against the real ones."""

import json
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest
from helpers import EBC, SAA, SAE, adapted, table
from safetensors.numpy import load_file, save_file

import keras_sparse as ks
from keras_sparse.interop import load_sae, save_sae
from keras_sparse.rules import BatchTopK, JumpReLU, TopK

X = table(features=8)
OURS = [
    (lambda: SAE(16, TopK(3), scaling="feature"), "saelens"),
    (lambda: SAE(16, BatchTopK(3)), "saelens"),
    (lambda: SAE(16, JumpReLU(3)), "saelens"),
    (lambda: SAE(16, None), "saelens"),
    (lambda: SAE(16, TopK(3)), "sparsify"),
    (
        lambda: SAA(16, TopK(3), tied=True, activation="relu", sparsify="forward"),
        "sparsify",
    ),
]
ours = pytest.mark.parametrize(("make", "format"), OURS)


def assert_gives(coder, codes, outputs):
    assert 0 < np.mean(codes > 0) < 1
    np.testing.assert_allclose(coder.encode(X), codes, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(
        coder.predict(X, verbose=0), outputs, rtol=1e-5, atol=1e-5
    )


@ours
def test_a_folder_gives_the_coder_back(make, format, tmp_path):
    save_sae(coder := adapted(make(), X), tmp_path, format)
    assert_gives(load_sae(tmp_path), coder.encode(X), coder.predict(X, verbose=0))


@pytest.fixture
def folder(tmp_path):
    save_sae(adapted(SAE(16, TopK(3)), X), tmp_path)
    return tmp_path


def rewrite(folder, options=(), dtype="float32", **changed):
    path, config = folder / "sae_weights.safetensors", folder / "cfg.json"
    tensors = {
        k: v.astype(dtype)
        for k, v in (load_file(path) | changed).items()
        if v is not None
    }
    save_file(tensors, path)
    config.write_text(json.dumps(json.loads(config.read_text()) | dict(options)))
    return {name: values.astype("float64") for name, values in tensors.items()}


def test_bfloat16_and_the_options_follow_the_format(folder):
    options = {"rescale_acts_by_decoder_norm": True, "apply_b_dec_to_input": False}
    own = rewrite(folder, options, ml_dtypes.bfloat16)
    norms = np.linalg.norm(own["W_dec"], axis=1)
    scores = np.maximum((X @ own["W_enc"] + own["b_enc"]) * norms, 0)
    codes = scores * (scores >= np.sort(scores)[:, -3, None])
    assert_gives(load_sae(folder), codes, codes / norms @ own["W_dec"] + own["b_dec"])


@pytest.mark.parametrize(
    ("options", "tensors", "message"),
    [
        ({}, {"b_enc": None}, "'b_enc' is missing"),
        ({}, {"W_dec": np.ones((8, 16))}, r"'W_dec' has shape \(16, 8\)"),
        ({}, {"b_dec": np.full(8, np.nan)}, "'b_dec' holds NaN"),
        ({}, {"r_mag": np.ones(16)}, "r_mag"),
        ({"architecture": "gated"}, {}, "architecture='gated'"),
        ({"normalize_activations": "layer_norm"}, {}, "normalize_activations"),
        ({"k": None}, {}, "`k` must be"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(folder, options, tensors, message):
    rewrite(folder, options, **tensors)
    with pytest.raises(ValueError, match=message):
        load_sae(folder)


def test_what_cannot_be_saved_leaves_the_folder_alone(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(ValueError, match="`coder` must be"):
        save_sae(adapted(EBC(4), X), folder)
    with pytest.raises(ValueError, match="unless the rule is TopK"):
        save_sae(adapted(SAE(4, None), X), folder, "sparsify")
    with pytest.raises(FileExistsError):
        save_sae(load_sae(folder), folder, "sparsify")
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def real_results(folder, format):
    """Return the codes and outputs that the real library gives for a folder."""
    import torch

    with torch.no_grad():
        if format == "saelens":
            sae = import_module("sae_lens").SAE.load_from_disk(folder)
            return sae.encode(x := torch.tensor(X)).numpy(), sae(x).numpy()
        sae = import_module("sparsify").SparseCoder.load_from_disk(folder)
        found = sae(torch.tensor(X))
        codes = torch.zeros(len(X), sae.num_latents).scatter(
            1, found.latent_indices, found.latent_acts
        )
        return codes.numpy(), found.sae_out.numpy()


# Those libraries load PyTorch, which is only safe in a process without TensorFlow.
on_torch = pytest.mark.skipif(ks._backend.BACKEND != "torch", reason="needs PyTorch")
their_warnings = pytest.mark.filterwarnings("ignore")


@on_torch
@their_warnings
@ours
def test_the_real_libraries_load_ours(make, format, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    save_sae(coder := adapted(make(), X), tmp_path, format)
    assert_gives(coder, *real_results(tmp_path, format))


@on_torch
@their_warnings
@pytest.mark.parametrize(
    "kind", ["Standard", "TopK", "BatchTopK", "JumpReLU", "sparsify"]
)
def test_we_load_the_real_libraries(kind, tmp_path, monkeypatch):
    import torch

    monkeypatch.setenv("SPARSIFY_DISABLE_TRITON", "1")
    if kind == "sparsify":
        library = import_module("sparsify")
        sae = library.SparseCoder(8, library.SparseCoderConfig(expansion_factor=2, k=3))
    else:
        library, options = (
            import_module("sae_lens"),
            {"k": 3} if "TopK" in kind else {},
        )
        config = getattr(library, f"{kind}TrainingSAEConfig")(8, 16, **options)
        sae = getattr(library, f"{kind}TrainingSAE")(config)
    for weight in [*sae.parameters(), *sae.buffers()]:
        weight.data += 0.2 * torch.randn_like(weight)
    (sae.save_to_disk if kind == "sparsify" else sae.save_inference_model)(tmp_path)
    format = "sparsify" if kind == "sparsify" else "saelens"
    assert_gives(load_sae(tmp_path), *real_results(tmp_path, format))
