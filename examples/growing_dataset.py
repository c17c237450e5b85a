"""Resume a run after its dataset has grown, on the very batches that it would have had: `growing_dataset.py FOLDER`."""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier

import shardwright as sw

STEPS, STOP = 300, 120
path, digits = Path(sys.argv[1], "digits"), load_digits()


def write(rows, **options):
    records = [{"pixels": np.float32(digits.data[row] / 16), "digit": digits.target[row]} for row in rows]
    sw.convert(sw.Records(records), path, quiet=True, **options)


def train(model, start, stop, version=None):
    """Gives the version to keep with the checkpoint."""
    reader = sw.Reader(path, "train", batch_size=32, training=True, version=version)
    for batch in islice(reader.numpy(start_step=start), stop - start):
        model.partial_fit(batch["pixels"], batch["digit"], classes=range(10))
    return reader.version


write(range(1000), overwrite=True)
write(range(1500, len(digits.data)), split="test")
unbroken, resumed = (SGDClassifier(average=True, random_state=0) for _ in range(2))
train(unbroken, 0, STEPS)

version = train(resumed, 0, STOP)
write(range(1000, 1500), split="train", append=True)  # While the run is down, more records arrive.
train(resumed, STOP, STEPS, version)
assert np.array_equal(resumed.coef_, unbroken.coef_)

test = sw.open(path, "test")
accuracy = resumed.score(test.column("pixels"), test.column("digit"))
print(f"Resumed on version {version} of {test.version}, to the unbroken run's weights. Accuracy: {accuracy:.3f}")
