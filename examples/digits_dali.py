"""The same digits through NVIDIA DALI into Keras: `digits_dali.py FOLDER`. See docs/dali.md for the install."""

import sys
from pathlib import Path

from digits import make_model, readers, write_dataset

train, test = readers(write_dataset(Path(sys.argv[1])))
model = make_model()
model.fit(train.dali(device="cpu").dataset(), steps_per_epoch=train.steps, epochs=15, shuffle=False, verbose=0)
_, accuracy = model.evaluate(test.dali(device="cpu").dataset(), verbose=0)
print(f"Accuracy through DALI: {accuracy:.3f}")
