"""The model that `classifier` returns."""

import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_sparse import _backend, _data
from keras_sparse._backend import Shape
from keras_sparse._data._labels import class_indices, label_array

# About how many times its size a row takes on its way through.
GROWTH = 8
EVEN_ROWS = 32


def _checking(name: str) -> Callable:
    """Return one of Keras's methods, with its data checked and converted first."""
    stock = getattr(keras.Model, name)
    signature = inspect.signature(stock)

    def method(self: "Classifier", *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(self, *args, **kwargs)
        given, errors = bound.arguments, list[ValueError]()
        is_training = "class_weight" in signature.parameters
        if name == "predict" and (signals := self._signals(given["x"])):
            # Padding all of them to the longest could take far more memory.
            return self.probabilities(signals)
        x, y = self._prepared(given["x"], given.get("y"), is_training, errors)
        given |= {"x": x} if y is None else {"x": x, "y": y}
        if (held_out := given.get("validation_data")) is not None:
            if isinstance(held_out, list | tuple):
                pair = self._prepared(held_out[0], held_out[1], False, errors)
                held_out = (*pair, *held_out[2:])
            else:
                held_out = self._prepared(held_out, None, False, errors)[0]
            given["validation_data"] = held_out
        if weights := given.get("class_weight"):
            classes = class_indices(list(weights), self.class_names).tolist()
            given["class_weight"] = dict(zip(classes, weights.values(), strict=True))
        try:
            return stock(*bound.args, **bound.kwargs)
        except Exception:
            # `tf.data` wraps an error of ours in pages of its own.
            if errors:
                raise errors[0] from None
            raise

    method.__name__, method.__doc__ = name, stock.__doc__
    return method


@keras.saving.register_keras_serializable("keras_sparse")
class Classifier(keras.Model):
    """A functional model that knows its input's scale, its columns and its classes.

    The checks are made in Python, so the graph and its exports hold stock layers only.

    Attributes:
        class_names: The label that each of the probabilities stands for.
        encoder_rate: The factor on each step of the weights below the layer `"logits"`.
        report: What `fit_classifier` chose, and its cross-validated error.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        known = kwargs.pop("known")
        super().__init__(*args, **kwargs)
        self.encoder_rate: float = known["encoder_rate"]
        # Empty until labels, or the caller, have said what the classes are.
        self._names = np.asarray(known["class_names"])
        # A function, so that Keras does not track what it holds.
        self._known: Callable = lambda: known

    @property
    def report(self) -> dict[str, Any]:
        return self._known().get("report", {})

    @property
    def class_names(self) -> list[Any]:
        return self._names.tolist() or list(range(self.output_shape[-1]))

    def _signals(self, x: Any) -> _data.Signals | None:
        return _data.signals(x) if self.input_shape[1] is None else None

    def _layout(self, given: Shape) -> Shape:
        """Return the shape in which the model takes rows of the `given` one."""
        return tuple(side or given[0] for side in self.input_shape[1:])

    def _rows(self, x: Any) -> _data.Rows:
        rows = self._signals(x) or _data.read(x)
        if not _data.same_layout(rows.shape, shape := self._layout(rows.shape)):
            raise ValueError(
                f"The classifier takes rows of shape {shape}. "
                f"Received rows of shape {rows.shape}."
                + " For one row, pass `x[None]`."
                * (rows.shape == shape[1:])
            )
        if mismatch := _data.Profile(**self._known()["profile"]).mismatch(rows):
            raise ValueError(f"{mismatch} Rescale the input.")
        rows.check_finite()
        return rows

    def _shaped(self, x: Any) -> np.ndarray:
        if signals := self._signals(x):
            return _data.padded(signals.x)
        x = x.toarray() if hasattr(x, "toarray") else _data.numeric(x)
        return x.reshape(-1, *self._layout(x.shape[1:]))

    def _name_classes(self, labels: np.ndarray) -> None:
        if labels.dtype.kind != "U":
            return
        if len(names := np.unique(labels)) != self.output_shape[-1]:
            raise ValueError(
                f"The labels name {len(names)} classes, and the classifier has "
                f"{self.output_shape[-1]}. Give `class_names` to `transfer.classifier`."
            )
        self._names = names

    def _targets(self, y: Any) -> np.ndarray:
        """Return labels in the form that the compiled loss takes."""
        loss = keras.losses.get(self.loss) if self.compiled and self.loss else None
        is_sparse = "sparse" in getattr(
            loss, "name", getattr(loss, "__name__", "sparse")
        )
        count, labels = self.output_shape[-1], label_array(y)
        if not is_sparse and labels.shape[1:] == (count,):
            return labels.astype("float32")
        classes = class_indices(labels, self.class_names)
        is_dense = not is_sparse and "categorical" in repr(loss).lower()
        return (np.eye(count)[classes] if is_dense else classes).astype("float32")

    def _prepared(self, x: Any, y: Any, training: bool, errors: list) -> tuple:
        """Check an array and its labels, or a stream, and return them for Keras."""
        rows, is_new = self._rows(x), training and not len(self._names)
        if isinstance(rows, _data.ArrayRows):
            if is_new and y is not None:
                self._name_classes(label_array(y))
            x, y = self._shaped(rows.x), None if y is None else self._targets(y)
        elif isinstance(rows, _data.StreamRows):
            first = next(rows.labels())
            if is_new and first is not None and label_array(first).dtype.kind == "U":
                self._name_classes(np.concatenate([*map(label_array, rows.labels())]))
            x = self._stream(
                rows, None if first is None else self._targets(first), errors
            )
        if is_new:
            self._names = np.asarray(self.class_names)
        return x, y

    def _stream(self, rows: _data.StreamRows, example: Any, errors: list) -> Any:
        def targets(y: Any) -> np.ndarray:
            try:
                return self._targets(y)
            except ValueError as error:
                errors.append(error)
                raise

        def convert(
            batch: Any, rows_of: Any = self._shaped, labels: Any = targets
        ) -> tuple:
            x, y, weights = _data.unpack(batch)
            y = None if example is None else labels(y)
            return keras.utils.pack_x_y_sample_weight(rows_of(x), y, weights)

        if _backend.is_tf_dataset(rows.source):
            import tensorflow as tf

            def shaped(x: Any) -> Any:
                return tf.reshape(x, (-1, *self._layout(tf.shape(x)[1:])))

            def labelled(y: Any) -> Any:
                y = tf.numpy_function(targets, [y], tf.float32)
                return tf.ensure_shape(y, (None, *example.shape[1:]))

            return rows.source.map(lambda *batch: convert(batch, shaped, labelled))
        return rows.mapped(convert)

    fit, evaluate, predict = map(_checking, ("fit", "evaluate", "predict"))
    train_on_batch, test_on_batch = map(_checking, ("train_on_batch", "test_on_batch"))
    predict_on_batch = _checking("predict_on_batch")

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, np.ndarray) or _data.column_names(inputs):
            inputs = self._shaped(self._rows(inputs).x)  # type: ignore[attr-defined]
        return super().__call__(inputs, *args, **kwargs)

    def predict_labels(self, x: Any) -> np.ndarray:
        """Return the likeliest of `class_names` for each row of `x`."""
        return np.take(self.class_names, self.predict(x, verbose=0).argmax(axis=-1))

    def probabilities(self, x: Any) -> np.ndarray:
        """As `predict`, by direct calls: for a few rows, that compiles nothing."""
        rows, call = self._rows(x), super().__call__
        rows.allow_for(GROWTH)
        step = min(EVEN_ROWS, rows.block_rows)

        def evenly(x: np.ndarray) -> np.ndarray:
            # Kernels round the rows past their last full tile in another way.
            padded = np.resize(x, (-(-len(x) // step) * step, *x.shape[1:]))
            return directly(padded)[: len(x)]

        def directly(x: np.ndarray) -> np.ndarray:
            return _backend.to_numpy(call(x, training=False))

        if isinstance(rows, _data.Signals):
            blocks = rows.raw_blocks()
            return rows.join(_data.map_padded(lambda _: directly, b) for b in blocks)
        return rows.join(map(evenly, rows.blocks(self._layout(rows.shape))))

    def train_step(self, *arguments: Any) -> Any:
        copied = self.layers[: self.layers.index(self.get_layer("logits"))]
        slow = [w for layer in copied for w in layer.weights if self.encoder_rate != 1]
        step = super().train_step
        return _backend.paced_step(step, arguments, self, slow, self.encoder_rate)

    def get_config(self) -> dict[str, Any]:
        known = {
            **self._known(),
            "class_names": self._names.tolist(),
            "encoder_rate": self.encoder_rate,
        }
        return {**super().get_config(), "known": known}


def compiled(model: keras.Model, learning_rate: Any) -> keras.Model:
    """Return the model, compiled for integer labels."""
    optimizer = keras.optimizers.Adam(learning_rate)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    # A model saved with an unbuilt optimizer warns when it is loaded.
    optimizer.build(model.trainable_variables)
    return model


def compiled_classifier(
    inputs: Any, logits: Any, profile: _data.Profile, known: dict, learning_rate: Any
) -> keras.Model:
    """Return the classifier that ends in a softmax of `logits`."""
    *scales, columns = profile
    values = [*(np.ravel(scale).tolist() for scale in scales), columns]
    known = {**known, "profile": dict(zip(profile._fields, values, strict=True))}
    outputs = keras.layers.Softmax(dtype="float32", name="probabilities")(logits)
    return compiled(
        Classifier(inputs, outputs, name="classifier", known=known), learning_rate
    )
