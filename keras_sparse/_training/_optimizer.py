"""The optimizer that a coder wraps around the user's own."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
from keras import ops

from keras_sparse import _backend, _validation
from keras_sparse._backend import Tensor

Variables = Sequence[keras.Variable]


@keras.saving.register_keras_serializable("keras_sparse")
class CoderOptimizer(_backend.undocumented.OptimizerWrapper):
    """Adds a second update per batch and a cosine decay to any optimizer.

    One optimizer applied twice would count each batch twice and mix the moments of
    two objectives, so the second update has its own copy, which follows the first's
    learning rate. The decay scales the updates and not the rate, which therefore
    stays a plain number that callbacks can set.

    Args:
        first: The optimizer of the first, or only, update.
        decay: Whether the updates shrink to nothing over each fit, and weight decay
            spares the biases: true of a coder's default optimizer only.

    Attributes:
        known: Gives the variables that each of the two updates was built for.
        followers: Gives the coders that any new learning rate is passed on to.
    """

    def __init__(self, first: keras.optimizers.Optimizer, decay: bool) -> None:
        is_scaled = isinstance(first, keras.optimizers.LossScaleOptimizer)
        if is_scaled or first.loss_scale_factor:
            raise ValueError(
                "A coder's loss is a large sum already, and is not scaled."
            )
        if hasattr(first, "optimizers"):
            rule = "one optimizer, since a coder has one learning rate"
            raise _validation.refuse("optimizer", rule, type(first).__name__)
        super().__init__(learning_rate=0.0, name=first.name)
        self.first, self.decay = first, decay
        self.second: Any = None
        # Functions, so that Keras takes what they give for no part of this optimizer.
        self.known: Callable[[], tuple[Variables, Variables]] = lambda: ((), ())
        self.followers: Callable[[], list] = list
        # The share of the fit that is done, and what each step adds to it.
        self.progress = self.add_variable((), dtype="float32", name="progress")
        self.pace = self.add_variable((), dtype="float32", name="pace")
        self.use_ema = first.use_ema

    def build(self, variables: Variables, updated_twice: Variables = ()) -> None:
        if variables and not self.first.built:
            if self.decay:
                biases = [v for v in variables if len(v.shape) < 2]
                self.first.exclude_from_weight_decay(biases)
            self.first.build(variables)
        if updated_twice:
            config = self.first.get_config()
            # Averaging and weight decay happen once a batch, in the first update.
            config |= {"use_ema": False, "name": f"second_{self.name}"}
            config["weight_decay"] = config["weight_decay"] and 0.0
            config["learning_rate"] = lambda: self._shared_rate[0]
            self.second = type(self.first)(**config)
            self.second.build(updated_twice)
        self.known, self.built = lambda: (variables, updated_twice), True

    def covers(self, *wanted: Variables) -> bool:
        """Tell whether both updates are built for these variables, or still can be."""
        pairs = zip(wanted, self.known(), strict=True)
        return not self.built or all({*map(id, a)} <= {*map(id, b)} for a, b in pairs)

    def fresh(self) -> Self:
        """Return a copy that has taken no step."""
        return self.from_config(self.get_config())

    def update(
        self,
        gradients: Sequence[Tensor],
        variables: Variables,
        rates: list,
        second: bool,
    ) -> None:
        """Step each variable at its own multiple of the learning rate."""
        if not second:
            self.progress.assign_add(self.pace)
            # Read now, since the first update moves a schedule on to the next batch.
            self._shared_rate = (self.first.learning_rate,)
        factor = self._decay_factor()
        before = [ops.copy(ops.convert_to_tensor(v)) for v in variables]
        (self.second if second else self.first).apply(gradients, variables)
        for variable, old, rate in zip(variables, before, rates, strict=True):
            if self.decay or second or rate != 1:
                share = ops.cast(factor * rate, variable.dtype)
                variable.assign(old + share * (variable - old))

    def _decay_factor(self) -> Any:
        return (1 + ops.cos(math.pi * self.progress)) / 2 if self.decay else 1.0

    def step_size(self) -> Tensor:
        """Return the learning rate of the current step, after the decay."""
        return ops.cast(self.learning_rate, "float32") * self._decay_factor()

    def start_epoch(self, epoch: int = 0, epochs: int = 1, steps: Any = None) -> None:
        """Set the decay from the epoch, so that a resumed fit matches, or none."""
        pace = 1 / (epochs * steps) if steps else 0.0
        self.pace.assign(pace)
        self.progress.assign(epoch / epochs - pace)

    @property
    def variables(self) -> list[keras.Variable]:
        second = [] if self.second is None else self.second.variables
        return [*self.first.variables, *second, self.progress, self.pace]

    @property
    def iterations(self) -> Tensor:
        return self.first.iterations

    @property
    def learning_rate(self) -> Tensor:
        return self.first.learning_rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if self.is_scheduled():
            rule = "left alone while the optimizer follows a schedule"
            raise _validation.refuse("learning_rate", rule, value)
        self.first.learning_rate = value
        for coder in self.followers():
            coder.learning_rate = float(value)

    def is_scheduled(self) -> bool:
        """Tell whether the rate follows a schedule, and so cannot be set."""
        return not isinstance(self.first.learning_rate, keras.Variable)

    def finalize_variable_values(self, var_list: Variables) -> None:
        if self.first.built:
            self.first.finalize_variable_values(self.known()[0])

    def save_own_variables(self, store: Any) -> None:
        """Save nothing: Keras finds `first` and `second` by itself."""

    def load_own_variables(self, store: Any) -> None:
        """Load nothing: `start_epoch` sets the rest."""

    def get_config(self) -> dict[str, Any]:
        return {"first": keras.optimizers.serialize(self.first), "decay": self.decay}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(keras.optimizers.get(config["first"]), config["decay"])
