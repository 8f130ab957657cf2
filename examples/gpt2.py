"""GPT-2 in stock Keras layers, with its weights from the Hugging Face hub."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

HEAD_WIDTH = 64


def from_weights(weights: dict[str, np.ndarray]) -> keras.Model:
    """Return a model to next-token logits. Its blocks end in `block_1` and so on."""

    def run(layer: keras.Layer, values: list, *inputs: Any, **options: Any) -> Any:
        outputs = layer(*inputs, **options)
        layer.set_weights(
            [v.reshape(w.shape) for v, w in zip(values, layer.weights, strict=True)]
        )
        return outputs

    def pair(name: str) -> list:
        return [weights[f"{name}.weight"], weights[f"{name}.bias"]]

    def normalised(x: Any, name: str) -> Any:
        return run(layers.LayerNormalization(epsilon=1e-5), pair(name), x)

    inputs = {
        name: keras.Input((None,), dtype="int32", name=name)
        for name in ("token_ids", "padding_mask")
    }
    words, places = weights["wte.weight"], weights["wpe.weight"]
    x = run(layers.Embedding(*words.shape, "zeros"), [words], inputs["token_ids"])
    # The padding comes last, where causal attention never looks.
    positions = ops.maximum(ops.cumsum(inputs["padding_mask"], axis=1) - 1, 0)
    x += run(layers.Embedding(*places.shape), [places], positions)
    for index in range(sum(name.endswith("ln_1.bias") for name in weights)):
        block, width = f"h.{index}", words.shape[1]
        thirds = zip(
            *(np.split(v, 3, -1) for v in pair(f"{block}.attn.c_attn")), strict=True
        )
        values = [
            *(v for third in thirds for v in third),
            *pair(f"{block}.attn.c_proj"),
        ]
        y, attention = (
            normalised(x, f"{block}.ln_1"),
            layers.MultiHeadAttention(width // HEAD_WIDTH, HEAD_WIDTH),
        )
        x += run(attention, values, y, y, use_causal_mask=True)
        y = run(
            layers.Dense(4 * width),
            pair(f"{block}.mlp.c_fc"),
            normalised(x, f"{block}.ln_2"),
        )
        y = run(
            layers.Dense(width),
            pair(f"{block}.mlp.c_proj"),
            ops.gelu(y, approximate=True),
        )
        x = layers.Add(name=f"block_{index + 1}")([x, y])
    head = layers.Dense(len(words), use_bias=False, kernel_initializer="zeros")
    return keras.Model(inputs, run(head, [words.T], normalised(x, "ln_f")))


def download(name: str) -> tuple[keras.Model, Callable, Callable]:
    """Return a model, and the functions from a text to tokens and from a token back."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    tensors = load_file(hf_hub_download(name, "model.safetensors"))
    model = from_weights(
        {k.removeprefix("transformer."): v for k, v in tensors.items()}
    )
    tokenizer = Tokenizer.from_pretrained(name).compile()
    return (
        model,
        lambda text: tokenizer.encode(text).ids,
        lambda i: tokenizer.decode([i]),
    )


def untrained(blocks: int = 3) -> tuple[keras.Model, Callable, Callable]:
    """As `download`, for a tiny model of bytes, with random weights."""
    n, random = HEAD_WIDTH, np.random.default_rng(0)
    block = {"ln_1": [n], "ln_2": [n], "attn.c_attn": [n, 3 * n], "attn.c_proj": [n, n]}
    block |= {"mlp.c_fc": [n, 4 * n], "mlp.c_proj": [4 * n, n]}
    shapes = {"wte": [256, n], "wpe": [256, n], "ln_f": [n]}
    shapes |= {f"h.{i}.{k}": v for i in range(blocks) for k, v in block.items()}
    weights = {f"{k}.weight": random.normal(0, 0.1, v) for k, v in shapes.items()}
    weights |= {f"{k}.bias": np.zeros(v[-1]) for k, v in shapes.items()}
    return from_weights(weights), lambda text: list(text.encode()), chr
