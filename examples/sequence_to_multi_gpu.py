"""Move a Keras Sequence to multi-GPU training: `sequence_to_multi_gpu.py FOLDER`."""

import sys

import keras
from devices import mirrored_strategy
from digits import make_model, readers
from sklearn.datasets import load_digits

import shardwright as sw

strategy = mirrored_strategy()


class Digits(keras.utils.Sequence):
    """The loader that you already have."""

    data = load_digits()

    def __len__(self):
        return -(-len(self.data.target) // 32)

    def __getitem__(self, index):
        rows = slice(32 * index, 32 * (index + 1))
        return self.data.images[rows].astype("float32"), self.data.target[rows]


sw.convert(
    sw.Records(Digits(), names=["image", "label"]), sys.argv[1], splits={"train": 0.8, "test": 0.2}, overwrite=True
)

train, test = readers(sys.argv[1])
with strategy.scope():
    model = make_model()
model.fit(train.distribute(strategy), steps_per_epoch=train.steps, epochs=15, shuffle=False, verbose=0)
_, accuracy = model.evaluate(test.distribute(strategy), steps=test.steps, verbose=0)
print(f"Accuracy on {strategy.num_replicas_in_sync} replicas: {accuracy:.3f}")
