"""A worker's batches as the iterator that a user holds: it outlives a fork, and Keras can start it anew."""

import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

from shardwright.errors import UsageError

Batches = Callable[[int, int], Iterator[Any]]  # The NumPy batches of every n-th step, from a first one.

# The streams that a forked process took over. Closing one would wait for locks that no thread here will release.
_inherited: list[Iterator[Any]] = []


def restart_after_forks(start: Callable[[int], Iterator[Any]], step: int, stride: int) -> Iterator[Any]:
    """The batches of `start(step)`. A forked process has none of a stream's threads, so it starts one of its own."""
    while True:
        owner, batches = os.getpid(), start(step)
        for batch in batches:
            try:
                yield batch
            finally:
                if os.getpid() != owner:
                    _inherited.append(batches)
            step += stride
            if os.getpid() != owner:
                break
        else:
            return


def iterate_graph(dataset_from: Callable[[int], Any], start_step: int, stride: int) -> Iterator[Any]:
    """Every `stride`-th batch of the `tf.data.Dataset` that `dataset_from(start_step)` gives, as arrays."""
    owner, batches = os.getpid(), dataset_from(start_step).as_numpy_iterator()

    def start(step: int) -> Iterator[Any]:
        if os.getpid() != owner:
            raise UsageError(
                "A function in transforms runs in TensorFlow, which does not survive a fork. Start the process with "
                "multiprocessing's 'spawn', and call numpy() in there."
            )
        return itertools.islice(batches, 0, None, stride)

    return restart_after_forks(start, start_step, stride)


class OnePass:
    """An iterator over the batches of some steps, which also gives each by its number."""

    def __init__(self, batches: Batches, steps: range) -> None:
        super().__init__()
        self._batches, self._steps = batches, steps
        self._coming, self._next = batches(steps.start, 1), 0
        self._lock = threading.Lock()  # Keras may still be fetching ahead for one epoch as it starts the next.

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> "OnePass":
        return self

    def __next__(self) -> Any:
        batch = next(self._coming)
        self._next += 1
        return batch

    def __getitem__(self, number: int) -> Any:
        with self._lock:
            if number != self._next or number >= len(self):
                self._coming, self._next = self._batches(self._steps[number], 1), number
            return next(self)


def one_pass(batches: Batches, steps: range) -> Iterator[Any]:
    """`batches(first_step, stride)` as an iterator that Keras can validate on in every epoch.

    Of a spent generator, Keras replays the first two batches in silence. A `PyDataset` it reads anew. Whoever has not
    imported Keras is spared that import.
    """
    keras = sys.modules.get("keras")
    base = getattr(getattr(keras, "utils", None), "PyDataset", None)
    return _derive_from(object if base is None or _shards_by_itself(keras) else base)(batches, steps)


def _shards_by_itself(keras: Any) -> bool:
    """Keras would divide a `PyDataset` among its processes once more. Any other iterator it refuses, with the fix."""
    distribution = keras.distribution.distribution()
    return getattr(distribution, "auto_shard_dataset", False) and getattr(distribution, "num_data_shards", 1) > 1


@functools.cache
def _derive_from(base: type) -> type[OnePass]:
    return cast(type[OnePass], type(OnePass.__name__, (OnePass, base), {}))
