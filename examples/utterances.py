"""Utterances of very different lengths in buckets, with one XLA compilation for each: `utterances.py FOLDER`."""

import sys
from pathlib import Path

import keras
import numpy as np

import shardwright as sw

BANDS, SPEAKERS = 16, 4


def utterances():
    """Frames of a spectrogram, in which each speaker's own bands are a little louder."""
    rng = np.random.default_rng(0)
    for number in range(1000):
        speaker, length = number % SPEAKERS, int(np.clip(rng.lognormal(3.8, 0.6), 10, 256))
        frames = rng.normal(size=(length, BANDS)) + 0.5 * (np.arange(BANDS) % SPEAKERS == speaker)
        yield {"frames": frames.astype(np.float32), "label": speaker, "key": f"{number}.wav"}


path = Path(sys.argv[1]) / "utterances"
sw.convert(sw.Records(utterances()), path, splits="train=0.8,test=0.2", overwrite=True)

# Every batch has 2,048 frames, padding included.
options = {"buckets": {"frames": [32, 64, 256]}, "batch_size": [64, 32, 8], "inputs": "frames", "targets": "label"}
train = sw.Reader(path, "train", training=True, **options)
test = sw.Reader(path, "test", training=False, pad=True, **options)
print("Shapes:", [shapes["frames"] for shapes in train.shapes])

model = keras.Sequential(
    [
        keras.Input([None, BANDS]),
        keras.layers.Masking(),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(SPEAKERS, activation="softmax"),
    ]
)
optimizer = keras.optimizers.Adam(0.05)
model.compile(optimizer, "sparse_categorical_crossentropy", weighted_metrics=["accuracy"], jit_compile=True)
model.fit(train.dataset(), steps_per_epoch=train.steps, epochs=3, shuffle=False, verbose=2)

print("Step 47 had", [row.key for row in train.records_at(47)][:3], "and more.")
print(f"Accuracy on {test.records} held-out utterances: {model.evaluate(test.dataset(), verbose=0)[1]:.3f}")
