"""A worker's batches as the iterator that a user holds: it outlives a fork, and Keras can start it anew."""

import functools
import itertools
import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

from shardwright.errors import UsageError

# From a first step on, the part of the NumPy batches that process i of n makes, ascending, each after its step.
Batches = Callable[[int, int, int], Iterator[tuple[int, Any]]]

# The streams that a forked process took over. Closing one would wait for locks that no thread here will release.
_inherited: list[Iterator[Any]] = []


def all_batches(batches: Batches, start_step: int) -> Iterator[Any]:
    """Those of every step, made by this process."""
    yield from map(operator.itemgetter(1), batches(start_step, 0, 1))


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


def iterate_graph(
    dataset_from: Callable[[int], Any], start_step: int, process: int, processes: int
) -> Iterator[tuple[int, Any]]:
    """The `Batches` of the `tf.data.Dataset` that `dataset_from(start_step)` gives."""
    owner, batches = os.getpid(), dataset_from(start_step).as_numpy_iterator()

    def start(step: int) -> Iterator[Any]:
        if os.getpid() != owner:
            raise UsageError(
                "A function in transforms runs in TensorFlow, which does not survive a fork. Start the process with "
                "multiprocessing's 'spawn', and call numpy() in there."
            )
        return itertools.islice(enumerate(batches, start_step), process, None, processes)

    return restart_after_forks(start, start_step, processes)


class OnePass:
    """An iterator over the batches of some steps, which also gives each by its number."""

    def __init__(self, batches: Batches, steps: range) -> None:
        super().__init__()
        self._batches, self._steps = batches, steps
        self._coming, self._next = all_batches(batches, steps.start), 0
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
                self._coming, self._next = all_batches(self._batches, self._steps[number]), number
            return next(self)


def one_pass(batches: Batches, steps: range) -> Iterator[Any]:
    """The batches of some steps as an iterator that Keras can validate on in every epoch.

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
