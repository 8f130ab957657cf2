"""The convolutional classifier that coders are transferred into."""

from collections.abc import Sequence

import keras
from keras import layers

from keras_sparse import _steps, _validation


def LeNet(
    input_shape: Sequence[int],
    num_classes: int,
    filters: Sequence[int] = (50, 50),
    *,
    hidden_units: int = 200,
    kernel_size: int = 5,
    padding: str = "valid",
    batch_normalization: bool = False,
    dropout: float = 0.0,
    name: str = "lenet",
) -> keras.Model:
    """Return a LeNet of stock layers, 50-50-200-10 by default, not yet compiled.

    Each stage is a convolution, 2x2 max pooling and a ReLU. Pooling first gives the
    same function as pooling last, on a quarter of the values.

    Args:
        input_shape: `(height, width, channels)`, or `(height, width)` for grey.
        num_classes: The number of probabilities in the output.
        filters: The number of filters of each stage, named `conv_1`, `conv_2`...
        hidden_units: The width of the dense layer.
        kernel_size: The side of every filter.
        padding: `"valid"` or `"same"`, as in `Conv2D`.
        batch_normalization: Whether to normalise before each ReLU.
        dropout: The dropout rate before each dense layer.
        name: The model's name.

    Example:

    >>> ks.models.LeNet((28, 28, 1), 10).output_shape
    (None, 10)
    """
    shape = tuple(_validation.integer("input_shape", side) for side in input_shape)
    if len(shape) not in (2, 3):
        raise _validation.refuse("input_shape", "(height, width, channels)", shape)
    _validation.integer("num_classes", num_classes, 2)
    _validation.integer("hidden_units", hidden_units)
    _validation.integer("kernel_size", kernel_size)
    _validation.one_of("padding", padding, ("valid", "same"))
    _validation.number("dropout", dropout, "[0, 1)")

    def activate(x: keras.KerasTensor) -> keras.KerasTensor:
        if batch_normalization:
            # Keras's momentum of 0.99 lags too far behind a short fit.
            x = layers.BatchNormalization(momentum=0.9)(x)
        return layers.ReLU()(x)

    def drop(x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.Dropout(dropout)(x) if dropout else x

    x = inputs = keras.Input(shape)
    if len(shape) == 2:
        x = layers.Reshape((*shape, 1))(x)
    for stage, count in enumerate(filters, start=1):
        _validation.integer("filters", count)
        if min(x.shape[1:3]) < (kernel_size + 1 if padding == "valid" else 2):
            rule = f"large enough for {len(filters)} stages with {padding!r} padding"
            raise _validation.refuse("input_shape", rule, shape)
        x = layers.Conv2D(
            count, kernel_size, padding=padding, name=f"conv_{stage}", **_steps.LAST
        )(x)
        x = activate(layers.MaxPooling2D(2, **_steps.LAST)(x))
    x = activate(
        layers.Dense(hidden_units, name="hidden")(
            drop(layers.Flatten(**_steps.LAST)(x))
        )
    )
    head = layers.Dense(num_classes, "softmax", dtype="float32", name="probabilities")
    return keras.Model(inputs, head(drop(x)), name=name)
