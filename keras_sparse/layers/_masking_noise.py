"""The corruption of the denoising auto-associator."""

from typing import Any

import keras
from keras import ops

from keras_sparse import _backend, _validation
from keras_sparse._backend import Tensor
from keras_sparse.layers._seeded import SeededLayer


@keras.saving.register_keras_serializable("keras_sparse")
class MaskingNoise(SeededLayer):
    """Sets each entry to `value` with probability `rate`; the identity at inference.

    Unlike `Dropout`, it does not rescale the entries that are left. The output has
    the shape of the input, which may be any.

    Args:
        rate: The probability of masking an entry.
        value: What a masked entry becomes, usually the input's minimum.
        seed: Makes the noise repeatable.

    Example:

    >>> noise = ks.layers.MaskingNoise(0.5, seed=0)
    >>> np.unique(noise(np.ones((4, 100)), training=True)).tolist()
    [0.0, 1.0]
    """

    def __init__(
        self, rate: float, *, value: float = 0.0, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.rate = _validation.number("rate", rate, "[0, 1)")
        self.value = _validation.number("value", value)
        self.supports_masking = True

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.mask_with(inputs, self.value) if training else inputs

    def mask_with(self, inputs: Tensor, value: Tensor) -> Tensor:
        """Corrupt `inputs` with a value, or values, of the caller's choice."""
        if not self.rate:
            return inputs
        draws = _backend.uniform_like(inputs, self.seed_generator)
        return ops.where(draws < self.rate, ops.cast(value, inputs.dtype), inputs)

    def dropped(self, codes: Tensor) -> Tensor:
        """As dropout: mask `codes`, and stretch the rest so that their mean holds."""
        if not self.rate:
            return codes
        return self.mask_with(
            self.value + (codes - self.value) / (1 - self.rate), self.value
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "value": self.value}
