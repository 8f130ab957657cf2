"""What one would otherwise do with few labels: a small convnet, or a backbone."""

import functools
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_sparse._few_labels import _views

BATCH_SIZE, RATES = 50, (3e-3, 1e-2)
SIGNAL_SETTINGS = [
    {"rate": rate, "pooling": pooling}
    for rate, pooling in [(3e-3, "Max"), (3e-3, "Average"), (1e-2, "Max")]
]


def convnet(
    x: np.ndarray, y: np.ndarray, views: list, steps: int, rate: float
) -> keras.Model:
    """Return a small convnet, trained on random crops and these other views."""
    views = sorted({"crop", *views})

    def batches() -> Any:
        random = np.random.default_rng(0)
        while True:
            rows = random.integers(len(y), size=BATCH_SIZE)
            names = [n for n in views if n not in _views.EXACT or random.random() < 0.5]
            yield _views.view(x[rows], x.shape[1:], names, random), np.eye(10)[y[rows]]

    keras.utils.set_random_seed(0)
    first = max(1, x.shape[1] // 32)
    net = keras.Sequential(
        [keras.Input(x.shape[1:]), layers.Normalization(None, x.mean(), x.var())]
    )
    for filters, strides in [(24, first), (48, 2), (96, 2), (96, 1)]:
        net.add(layers.Conv2D(filters, 3, strides, "same", use_bias=False))
        net.add(layers.BatchNormalization(momentum=0.9))
        net.add(layers.ReLU())
    net.add(layers.GlobalAveragePooling2D())
    return _trained(net, batches(), 10, steps, rate)


def signal_convnet(
    x: np.ndarray, y: np.ndarray, steps: int, rate: float, pooling: str
) -> keras.Model:
    """Return three dilated `Conv1D` layers under a global pooling, trained."""

    def batches() -> Any:
        random, targets = np.random.default_rng(0), np.eye(y.max() + 1)
        while True:
            rows = random.permutation(len(y))[:16]
            yield x[rows], targets[y[rows]]

    keras.utils.set_random_seed(0)
    scale = layers.Normalization(-1, x.mean((0, 1)), x.var((0, 1)))
    net, stride = (
        keras.Sequential([keras.Input(x.shape[1:]), scale]),
        x.shape[1] // 256 + 1,
    )
    for size, strides, dilation in [
        (max(7, 4 * stride), stride, 1),
        (5, 1, 2),
        (5, 1, 4),
    ]:
        net.add(layers.Conv1D(64, size, strides, "same", dilation_rate=dilation))
        net.add(layers.BatchNormalization(momentum=0.9))
        net.add(layers.ReLU())
    net.add(getattr(layers, f"Global{pooling}Pooling1D")())
    return _trained(net, batches(), y.max() + 1, steps, rate)


def _trained(
    net: keras.Model, batches: Any, classes: int, steps: int, rate: float
) -> keras.Model:
    net.add(layers.Dense(int(classes), "softmax"))
    decay = keras.optimizers.schedules.CosineDecay(rate, steps)
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.1)
    net.compile(keras.optimizers.AdamW(decay, 0.1), loss)
    net.fit(batches, steps_per_epoch=steps, shuffle=False, verbose=0)
    return net


@functools.cache
def _resnet() -> Any:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()


def resnet_features(x: np.ndarray, side: int = 128) -> np.ndarray:
    """Return an ImageNet ResNet-18's pooled features of images in [0, 1]."""
    import torch

    config, found = _resnet().pretrained_cfg, []
    mean, spread = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    with torch.inference_mode():
        for part in torch.from_numpy(x).permute(0, 3, 1, 2).split(64):
            part = torch.nn.functional.interpolate(part, side, mode="bicubic")
            found.append(_resnet()((part - mean) / spread).numpy())
    return np.concatenate(found)


def linear_head(features: np.ndarray, y: np.ndarray) -> Any:
    """Return a ridge classifier whose penalty is chosen by leaving one out."""
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer, StandardScaler

    ridge = RidgeClassifierCV(np.geomspace(0.01, 10, 7))
    return make_pipeline(StandardScaler(with_std=False), Normalizer(), ridge).fit(
        features, y
    )
