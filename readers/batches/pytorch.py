"""The batches as a PyTorch DataLoader, also under Lightning and Accelerate. Only this module imports PyTorch.

Trainers take a DataLoader apart, and build another around its `dataset`. So all that matters lies in that dataset, an
`Epochs`: the step, the rank, and an inner DataLoader with the processes. That asks its processes for a batch each, in
turn. Process i of n makes every n-th step of each bucket, and the batches are put back in the order of their steps, so
they are the same for any n.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardwright.errors import UsageError, listing
from shardwright.readers.batches.iterators import Batches
from shardwright.readers.order.versions import Versions

try:
    import torch
    from torch.utils import data
except ImportError as error:
    raise UsageError("reader.torch() needs PyTorch, which is not installed. Run: pip install torch") from error

Worker = tuple[int, int]
# The Reader has decided all that these would.
_SETTLED = ("batch_size", "shuffle", "sampler", "batch_sampler", "num_workers", "drop_last", "in_order", "collate_fn")
_OF_PROCESSES = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


def own_worker() -> Worker:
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


def _unchanged(batch: Any) -> Any:
    return batch


@dataclass(frozen=True)
class BatchSource:
    """What a loader needs of a Reader.

    Attributes:
        batches_of: Gives the batches of a worker.
        resume: Gives the same for the version that a checkpoint has.
    """

    batches_of: Callable[[Worker], Batches]
    steps: int
    version: Versions
    resume: Callable[[Versions | None], "BatchSource"]


class _Steps(data.IterableDataset[Any]):  # type: ignore[misc]
    """What each process of the inner DataLoader makes."""

    def __init__(self, batches: Batches, start_step: int) -> None:
        self.batches, self.start_step = batches, start_step

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        process = data.get_worker_info()
        if process is None:
            return self.batches(self.start_step, 0, 1)
        return self.batches(self.start_step, process.id, process.num_workers)


def _convert_numbered(numbered: tuple[int, Any]) -> tuple[int, Any]:
    return numbered[0], as_tensors(numbered[1])


def _sort_by_step(numbered: Iterator[tuple[int, Any]], step: int) -> Iterator[Any]:
    """The batches from `step` on. None comes earlier than a batch for each bucket and process."""
    waiting: dict[int, Any] = {}
    for number, batch in numbered:
        waiting[number] = batch
        while step in waiting:
            yield waiting.pop(step)
            step += 1


class Epochs(data.IterableDataset[Any]):  # type: ignore[misc]
    """A worker's batches as tensors, an epoch at a time.

    Args:
        worker: None to ask `torch.distributed` as each epoch starts, since Lightning starts its processes late.
        options: For the inner DataLoader.

    Attributes:
        step: In training, the step of the next batch; in evaluation, that of the first.
    """

    def __init__(
        self,
        source: BatchSource,
        *,
        worker: Worker | None,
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
        self.step, self.training = start_step, training
        self.source, self._given_worker = source, worker
        self._options = {**options, "batch_size": None, "num_workers": workers, "collate_fn": _convert_numbered}
        self._worker: Worker | None = None
        self._endless: Iterator[Any] | None = None
        self._find_worker()  # Wrong arguments fail now, and not at the first batch.

    def __len__(self) -> int:
        return self.source.steps if self.training else max(0, self.source.steps - self.step)

    def __iter__(self) -> Iterator[Any]:
        """The present epoch from its start. A DataLoader that a trainer has built around this skips what is done."""
        if self.training:
            self.seek(self.step - self.step % len(self))
        return self.take(len(self))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_endless": None, "_worker": None, "_inner": None}

    def seek(self, step: int) -> None:
        if step != self.step:
            self.step, self._endless = step, None

    def resume(self, step: int, version: Versions | None) -> None:
        source = self.source.resume(version)
        if source.version != self.source.version:
            self.source, self._worker = replace(source, resume=self.source.resume), None
        self.seek(step)

    def take(self, count: int) -> Iterator[Any]:
        """The next `count` batches of training, or all of evaluation."""
        self._find_worker()
        if self.training:
            yield from (self._next_batch() for _ in range(count))
        else:
            yield from _sort_by_step(iter(self._inner), self.step)

    def _find_worker(self) -> None:
        worker = self._given_worker or own_worker()
        if worker == self._worker:
            return
        # Without a generator of its own, a DataLoader draws from the model's, and a resumed run once more than others.
        options = {"generator": torch.Generator().manual_seed(hash((torch.initial_seed(), *worker, self.step)))}
        self._inner = data.DataLoader(_Steps(self.source.batches_of(worker), self.step), **options | self._options)
        self._worker, self._endless = worker, None

    def _next_batch(self) -> Any:
        if self._endless is None:
            self._inner.dataset.start_step = self.step
            self._endless = _sort_by_step(iter(self._inner), self.step)
        # A process that has failed gives no more batches, and the others would go on without its steps.
        endless, self._endless = self._endless, None
        batch = next(endless)
        self._endless = endless
        self.step += 1
        return batch


class Loader(data.DataLoader[Any]):  # type: ignore[misc]
    """A `for` gives `len(loader)` batches. In training, the next `for` goes on where the last one stopped."""

    use_stateful_dataloader = True  # Accelerate's `save_state` and `load_state` then take its state along.

    def __init__(self, dataset: Epochs, **options: Any) -> None:
        """Lightning's `predict` builds it again, with the `options` that it finds among the attributes."""
        super().__init__(dataset, **{"batch_size": None, "collate_fn": _unchanged} | options)
        self._is_accelerated = self._is_restored = False

    @property
    def step(self) -> int:
        """In training, the step of the next batch. It is the `start_step` with which to resume."""
        return int(self.dataset.step)

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint keeps. It is the same on every rank, and serves any number of them."""
        return {"step": self.step, "version": self.dataset.source.version}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on at the checkpoint's step, in its version unless the Reader was given one."""
        if self.dataset.training:
            self.dataset.resume(int(state["step"]), state.get("version"))
            self._is_restored = True

    def __iter__(self) -> Iterator[Any]:
        count, is_restored, self._is_restored = len(self), self._is_restored, False
        if not self._is_accelerated:
            yield from self.dataset.take(count)
            return
        from accelerate import PartialState
        from accelerate.utils import send_to_device

        if is_restored:  # Accelerate's own loaders first finish the epoch of the checkpoint.
            count -= self.step % count
        for batch in self.dataset.take(count):
            yield send_to_device(batch, PartialState().device)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """`accelerator.prepare` asks this, and then does not divide the batches again. It still expects them moved."""
        self._is_accelerated = True
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, value: bool) -> None:
        self._is_accelerated = value
