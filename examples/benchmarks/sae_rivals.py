"""The PyTorch side of `sae.py`: the vectors, and the two libraries' training.

It runs in a process of its own, since PyTorch's CUDA build and TensorFlow can crash
each other. It prints its result as JSON.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1]))
from prose import paragraphs

# Its Triton decoder needs a GPU.
os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
MODEL, BATCH_SIZE = "sentence-transformers/all-MiniLM-L6-v2", 1024


def vectors(folder: str, training: int, held_out: int) -> dict:
    """Save the last layer's token vectors, with other paragraphs' held out."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(MODEL),
        AutoModel.from_pretrained(MODEL),
    )
    texts = iter(paragraphs())
    for name, count in {
        "test": held_out,
        "validation": held_out,
        "train": training,
    }.items():
        tokens, found = [], []
        while sum(map(len, tokens)) < count:
            tokens.append(
                tokenizer(next(texts), truncation=True, max_length=256).input_ids
            )
        tokens.sort(key=len)
        for start in range(0, len(tokens), 32):
            batch = tokenizer.pad(
                {"input_ids": tokens[start : start + 32]}, return_tensors="pt"
            )
            with torch.inference_mode():
                found.append(model(**batch).last_hidden_state[batch.attention_mask > 0])
        x = np.random.default_rng(0).permutation(np.concatenate(found))[:count]
        np.save(Path(folder) / f"{name}.npy", x.astype("float16"))
    return {}


def _batches(x: torch.Tensor) -> Iterator[torch.Tensor]:
    while True:
        order = torch.randperm(len(x))[: len(x) // BATCH_SIZE * BATCH_SIZE]
        yield from (x[rows] for rows in order.split(BATCH_SIZE))


def _saelens(
    x: torch.Tensor, rule: str, units: int, k: int, rate: float, steps: int
) -> tuple:
    import sae_lens
    from sae_lens.config import SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    config = getattr(sae_lens, f"{rule}TrainingSAEConfig")(x.shape[1], units, k=k)
    sae = getattr(sae_lens, f"{rule}TrainingSAE")(config)
    sae.b_dec.data = x.mean(0)
    # Its default of 1,000 steps would never start the auxiliary loss in so short a run.
    options = {"lr_end": 0.0, "lr_decay_steps": steps // 3, "dead_feature_window": 100}
    config = SAETrainerConfig(steps * BATCH_SIZE, BATCH_SIZE, rate, **options)

    def inference(folder: Path) -> tuple:
        sae.save_inference_model(folder)
        loaded = sae_lens.SAE.load_from_disk(folder)
        return loaded.encode, loaded.decode

    return SAETrainer(config, sae, _batches(x)).fit, inference


def _sparsify(
    x: torch.Tensor, rule: str, units: int, k: int, rate: float, steps: int
) -> tuple:
    """Its own trainer takes only a language model, so this is that trainer's loop."""
    from sparsify import SparseCoder, SparseCoderConfig

    sae = SparseCoder(x.shape[1], SparseCoderConfig(num_latents=units, k=k))
    sae.b_dec.data, adam = x.mean(0), torch.optim.Adam(sae.parameters(), rate)
    decay = torch.optim.lr_scheduler.LambdaLR(adam, lambda i: min(1, 3 - 3 * i / steps))

    def fit() -> None:
        for _, batch in zip(range(steps), _batches(x), strict=False):
            sae.set_decoder_norm_to_unit_norm()
            sae(batch).fvu.backward()
            sae.remove_gradient_parallel_to_decoder_directions()
            adam.step()
            adam.zero_grad()
            decay.step()

    def encode(rows: torch.Tensor) -> torch.Tensor:
        values, places, _ = sae.encode(rows)
        return torch.zeros(len(rows), units).scatter(1, places, values)

    return fit, lambda _: (encode, lambda codes: codes @ sae.W_dec + sae.b_dec)


def train(folder: str, library: str, on: str, **settings: float) -> dict:
    """Return the seconds of a fit, and its quality on the rows named `on`."""
    torch.manual_seed(0)
    x, held_out = (
        torch.from_numpy(np.load(Path(folder) / f"{n}.npy")).float()
        for n in ("train", on)
    )
    fit, inference = {"SAELens": _saelens, "sparsify": _sparsify}[library](
        x, **settings
    )
    start = time.perf_counter()
    fit()
    seconds = time.perf_counter() - start
    encode, decode = inference(Path(folder) / "rival")
    error = firings = 0
    with torch.inference_mode():
        for rows in held_out.split(BATCH_SIZE):
            error += (decode(codes := encode(rows)) - rows).square().sum()
            firings += (codes > 0).sum(0)
    return {
        "training": seconds,
        "unexplained": float(error / (held_out - held_out.mean(0)).square().sum()),
        "dead": int((firings == 0).sum()),
        "active": float(firings.sum() / len(held_out)),
    }


if __name__ == "__main__":
    job = {"vectors": vectors, "train": train}[sys.argv[1]]
    print(json.dumps(job(**json.loads(sys.argv[2]))))
