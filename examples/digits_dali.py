"""The same digits through NVIDIA DALI into Keras: `digits_dali.py FOLDER`. See docs/install.md for the install."""

import sys
from pathlib import Path

import keras
from digits import make_model, readers, write_dataset

# DALI gives only full batches, and only weighted metrics leave out the padding that fills the last.
train, test = readers(write_dataset(Path(sys.argv[1])), pad=True)
model = make_model()
model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", weighted_metrics=["accuracy"])
model.fit(train.dali(device="cpu").dataset(), steps_per_epoch=train.steps, epochs=15, shuffle=False, verbose=0)
_, accuracy = model.evaluate(test.dali(device="cpu").dataset(), verbose=0)
print(f"Accuracy through DALI: {accuracy:.3f}")
