"""The batches as a PyTorch DataLoader. Only this module imports PyTorch.

A DataLoader asks its processes for a batch each, in turn. So process i of n makes the steps i, i + n, i + 2n and so on,
and the batches are the same for any n.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardwright.errors import UsageError, listing

try:
    import torch
    from torch.utils import data
except ImportError as error:
    raise UsageError("reader.torch() needs PyTorch, which is not installed. Run: pip install torch") from error

# The Reader has decided all that these would.
_SETTLED = ("batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "drop_last", "in_order", "collate_fn")
_OF_PROCESSES = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def own_worker() -> tuple[int, int]:
    """This process's rank and the world's size."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def as_tensors(batch: Any) -> Any:
    """Every array as a tensor of its own dtype, without a copy. Strings become lists."""
    if isinstance(batch, dict):
        return {name: as_tensors(value) for name, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(as_tensors(value) for value in batch)
    if batch.dtype.hasobject:
        return batch.tolist()
    array = np.require(batch, requirements=["WRITEABLE"])
    if array.dtype.name == "bfloat16":  # PyTorch does not know NumPy's extension for it.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Steps(data.IterableDataset[Any]):  # type: ignore[misc]
    """`batches(start_step, stride)` gives the NumPy batches of every `stride`-th step."""

    def __init__(self, batches: Callable[[int, int], Iterator[Any]], start_step: int) -> None:
        self.batches, self.start_step = batches, start_step

    def __iter__(self) -> Iterator[Any]:
        process = data.get_worker_info()
        if process is None:
            return self.batches(self.start_step, 1)
        return self.batches(self.start_step + process.id, process.num_workers)


class Loader(data.DataLoader[Any]):  # type: ignore[misc]
    """A `for` gives `len(loader)` batches. In training, the next `for` goes on where the last one stopped.

    Attributes:
        step: In training, the step of the next batch. It is the `start_step` with which to resume.
    """

    def __init__(
        self,
        batches: Callable[[int, int], Iterator[Any]],
        *,
        steps: int,
        training: bool,
        start_step: int,
        workers: int,
        has_own_threads: bool,
        options: Mapping[str, Any],
    ) -> None:
        if settled := [name for name in options if name in _SETTLED]:
            raise UsageError(
                f"reader.torch() does not take {listing(settled)}: the Reader makes the batches and their order. "
                "The number of processes is workers=."
            )
        if has_own_threads:  # tf.data uses every core by itself, and does not survive a fork.
            workers, options = 0, {name: value for name, value in options.items() if name not in _OF_PROCESSES}
        if training:  # Its processes stay anyway, and after a failure they must start anew.
            options = {**options, "persistent_workers": False}
        self._steps = _Steps(batches, start_step)
        super().__init__(self._steps, batch_size=None, num_workers=workers, collate_fn=as_tensors, **options)
        self.step = start_step
        self._training = training
        self._length = steps if training else max(0, steps - start_step)
        self._endless: Iterator[Any] | None = None

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        if not self._training:
            one_pass: Iterator[Any] = super().__iter__()
            return one_pass
        return (self._next_batch() for _ in range(self._length))

    def _next_batch(self) -> Any:
        if self._endless is None:
            self._steps.start_step = self.step
            self._endless = super().__iter__()
        # A process that has failed gives no more batches, and the others would go on without its steps.
        endless, self._endless = self._endless, None
        batch = next(endless)
        self._endless = endless
        self.step += 1
        return batch
