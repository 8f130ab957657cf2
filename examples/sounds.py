"""From a folder of WAV files, in one subfolder a class, to a classifier.

Only `--labels` files of each class count as labelled. The others are the unlabelled
pool, and show the error. Without a folder, it makes some chirps.
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
from scipy.io import wavfile

import keras_sparse as ks


def write_chirps(folder: Path, count: int, rate: int) -> None:
    random, seconds = np.random.default_rng(0), np.arange(rate // 2) / rate
    for name, slope in {"falling": -1, "level": 0, "rising": 1}.items():
        (folder / name).mkdir()
        for index in range(count):
            pitch = random.uniform(600, 1500) * 2 ** (2 * slope * seconds)
            sound = np.sin(2 * np.pi * pitch.cumsum() / rate)
            sound += 0.5 * random.normal(size=len(sound))
            wavfile.write(folder / name / f"{index}.wav", rate, np.int16(8000 * sound))


def log_mel(waves: np.ndarray, rate: int) -> np.ndarray:
    """Return `(rows, frames, bands)`, with a frame every 16 ms."""
    # `top_db` would measure its floor from the loudest sound in the batch.
    options = {"sampling_rate": rate, "num_mel_bins": 32, "top_db": 1000}
    layer = keras.layers.MelSpectrogram(
        rate * 32 // 1000, rate * 16 // 1000, min_power=1e-5, **options
    )
    bands = [layer(waves[i : i + 256, :, 0]) for i in range(0, len(waves), 256)]
    return keras.ops.convert_to_numpy(keras.ops.concatenate(bands)).swapaxes(1, 2)


def read(folder: Path, seconds: float) -> tuple[np.ndarray, np.ndarray, int, list]:
    """Return the waveforms, cut or padded, their labels, their rate and their files."""
    files = [path for path in folder.rglob("*") if path.suffix.lower() == ".wav"]
    if len(rates := {wavfile.read(path, mmap=True)[0] for path in files}) != 1:
        raise SystemExit(f"{folder} must hold WAV files of one rate. Found: {rates}")
    sounds = keras.utils.audio_dataset_from_directory(
        folder,
        batch_size=None,
        output_sequence_length=round(seconds * (rate := rates.pop())),
        shuffle=False,
    )
    pairs = [
        (wave.mean(-1, keepdims=True), y) for wave, y in sounds.as_numpy_iterator()
    ]
    waves, labels = map(np.array, zip(*pairs, strict=True))
    return waves, np.array(sounds.class_names)[labels], rate, sorted(files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="of 16-bit WAV files")
    parser.add_argument("--labels", type=int, default=5, help="for each class")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each file")
    parser.add_argument("--output", type=Path, default=Path("output"))
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as chirps:
        if not args.folder:
            write_chirps(Path(chirps), 10 if args.quick else 100, 8000)
        waves, names, rate, _ = read(args.folder or Path(chirps), args.seconds)
    x, order = log_mel(waves, rate), np.random.default_rng(0).permutation(len(names))
    known = np.concatenate(
        [order[names[order] == n][: args.labels] for n in np.unique(names)]
    )

    coder = ks.models.PatchCoder(rank=1, seed=0)
    coder.fit(x)
    net = ks.transfer.fit_classifier(coder, x[known], names[known], unlabelled=x)

    if len(others := np.setdiff1d(order, known)):
        found = np.array(net.class_names)[net.predict(x[others]).argmax(axis=1)]
        print(f"Error on the other files: {np.mean(found != names[others]):.1%}")
    args.output.mkdir(parents=True, exist_ok=True)
    net.save(args.output / "sounds.keras")
    ks.plots.filters(coder, decoder=True, max_units=96).savefig(
        args.output / "atoms.png"
    )


if __name__ == "__main__":
    main()
