"""Records how filters change over a fit."""

import io
import os
import struct
import time
import warnings
from pathlib import Path

import keras
import numpy as np

from keras_sparse import _validation, plots
from keras_sparse._backend import Logs, Shape, to_numpy
from keras_sparse.callbacks._freeze_layers import _matching
from keras_sparse.models import Coder


class FilterSnapshots(keras.callbacks.Callback):
    """Saves `plots.filters` at the start of a fit and after each epoch.

    A picture is named by the epochs done: `filters_0000.png` is the start, and a fit
    resumed with `initial_epoch` counts on. The name begins with `decoder_filters`,
    or with the layer's name, if those are drawn. A later fit replaces only pictures
    of the same name; in TensorBoard it gets a tag of its own.

    Args:
        directory: A local directory, made if need be.
        every: The epochs between pictures. The last of `epochs` always gets one.
        tensorboard: Whether to write TensorBoard image summaries instead of PNG
            files. This does not need TensorFlow.
        layer: A `Conv2D` or `Dense` layer of the model, or its name. Needed unless
            the model is a coder.
        decoder: As in `plots.filters`.
        max_units: As in `plots.filters`.
        shape: As in `plots.filters`.
        shared_scale: As in `plots.filters`.

    Example:

    >>> import os, tempfile
    >>> x = np.random.default_rng(0).random((64, 5, 5))
    >>> coder = ks.models.SparseAutoAssociator(8)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     snapshots = ks.callbacks.FilterSnapshots(directory)
    ...     history = coder.fit(x, callbacks=[snapshots], verbose=0)
    ...     sorted(os.listdir(directory))
    ['filters_0000.png', 'filters_0001.png']
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        every: int = 1,
        tensorboard: bool = False,
        layer: keras.Layer | str | None = None,
        decoder: bool = False,
        max_units: int = 400,
        shape: Shape | None = None,
        shared_scale: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(directory, str | os.PathLike) or "://" in str(directory):
            raise _validation.refuse("directory", "a local path", directory)
        if decoder and layer is not None:
            raise _validation.refuse("decoder", "False if `layer` is given", decoder)
        self.directory = Path(directory).expanduser()
        self.every = _validation.integer("every", every)
        self.max_units = _validation.integer("max_units", max_units)
        self.tensorboard, self.layer, self.decoder = bool(tensorboard), layer, decoder
        self.shape, self.shared_scale = shape, shared_scale

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.layer is None and isinstance(self.model, Coder):
            self._source = self.model
            self._name = "decoder_filters" if self.decoder else "filters"
        else:
            kinds = keras.layers.Conv2D, keras.layers.Dense
            named = _matching(self.model, self.layer)
            matches = [x for x in named if isinstance(x, kinds)]
            if len(matches) != 1:
                rule = "one Conv2D or Dense layer of the model, or its name"
                raise _validation.refuse("layer", rule, self.layer)
            self._source = matches.pop()
            self._name = self._source.name
        self.directory.mkdir(parents=True, exist_ok=True)
        self._events = _Events(self.directory, self._name) if self.tensorboard else None
        self._started = False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        # Only here is it known at which epoch a resumed fit starts.
        if not self._started:
            self._started = True
            self._save(epoch)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if (epoch + 1) % self.every == 0 or epoch + 1 == self.params["epochs"]:
            self._save(epoch + 1)

    def _obstacle(self) -> str | None:
        """Say why a layer cannot be drawn now, which is no reason to end the fit."""
        # Reading `self.model` also makes JAX hand its state back to the variables.
        if self._source is self.model:
            return None
        if not self._source.built:
            return "it has no weights yet. Start the model with a `keras.Input`"
        if not np.isfinite(to_numpy(self._source.kernel)).all():
            return "its weights are not finite"
        return None

    def _save(self, epoch: int) -> None:
        if obstacle := self._obstacle():
            message = f"No picture of {self._name!r} at epoch {epoch}: {obstacle}."
            warnings.warn(message, stacklevel=2)
            return
        figure = plots.filters(
            self._source,
            decoder=self.decoder,
            max_units=self.max_units,
            shape=self.shape,
            shared_scale=self.shared_scale,
            title=f"{self._name}, epoch {epoch}",
        )
        png = io.BytesIO()
        figure.savefig(png, format="png")
        if self._events:
            self._events.add_image(png.getvalue(), epoch)
        else:
            path = self.directory / f"{self._name}_{epoch:04d}.png"
            path.write_bytes(png.getvalue())


class _Events:
    """One fit's event file. TensorBoard's `EventFileWriter` would load TensorFlow."""

    def __init__(self, directory: Path, name: str) -> None:
        files = directory.glob("events.out.tfevents.*")
        earlier = sum(path.name.split(".", 5)[-1] == name for path in files)
        # Under one tag, TensorBoard hides the later steps once an earlier one recurs.
        self.tag = f"{name}/fit_{earlier + 1}" if earlier else name
        stamp = f"{int(time.time())}.{earlier:04d}"
        self.path = directory / f"events.out.tfevents.{stamp}.{name}"
        self._append(file_version="brain.Event:2")

    def add_image(self, png: bytes, step: int) -> None:
        width, height = struct.unpack(">II", png[16:24])
        image = {"width": width, "height": height, "encoded_image_string": png}
        self._append(step=step, summary={"value": [{"tag": self.tag, "image": image}]})

    def _append(self, **fields: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), **fields)
        with self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
