"""`shardwright.Reader`: a split as batched, statically shaped tf.data datasets."""

import functools
import math
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from shardwright import storage
from shardwright.cores import available_cores
from shardwright.errors import DataError, UsageError, counted, unknown
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest
from shardwright.format.names import LENGTH, MASK, PRESENT, SHAPE
from shardwright.format.shards import require_whole
from shardwright.readers import cache, order
from shardwright.readers.tf import service as services
from shardwright.readers.tf import stream
from shardwright.readers.tf.outputs import Outputs, Selection, names_in
from shardwright.readers.tf.preparing import Preparation, for_tpu, padding_targets, require_static
from shardwright.readers.tf.stream import as_is
from shardwright.storage.paths import Path, parse_size

if TYPE_CHECKING:
    from shardwright.readers.dali import DaliReader

_PREFETCHED_STEPS = 2
_PARSED_AT_ONCE = 16


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return operator.index(value)


class Reader:
    """Batches of one split, for any number of workers. docs/reading.md tells the whole contract.

    Args:
        batch_size: The global batch, over all replicas.
        training: True for an endless, shuffled stream; False for every record once, in order, padded.
        features: The features to read. By default all but provenance, or those in `inputs` and `targets`.
        inputs, targets: Each a name, a list (for a dict) or a tuple of names, to get (x, y) for Keras.
        transforms: Functions `fn(record, seed) -> record`, run in the graph on each record.
        pad_to: The length of a variable feature, by name. By default its longest in the dataset.
        masks: Arrays that transforms must treat as class ids, beyond those that the schema marks.
        target: "tpu" to widen dtypes to those that a TPU takes, and to refuse the rest.
        shuffle_memory: The bytes of records that are shuffled at once, over all workers.
        lanes: A divisor of `batch_size`. Every worker count that divides it gets the same batches.

    Attributes:
        records: The number of records in the split.
        steps: The steps of one pass over them.
    """

    def __init__(
        self,
        path: Path,
        split: str | None = None,
        *,
        batch_size: int,
        training: bool,
        seed: int = 0,
        features: Sequence[str] | None = None,
        inputs: Selection = None,
        targets: Selection = None,
        transforms: Sequence[Callable[..., Any]] = (),
        pad_to: Mapping[str, int | Sequence[int]] | None = None,
        masks: Sequence[str] = (),
        target: str | None = None,
        shuffle_memory: int | str = order.SHUFFLE_MEMORY,
        lanes: int | None = None,
    ) -> None:
        self.path = storage.locate(path)
        self._manifest = Manifest.load(self.path)
        self.split = self._manifest.split_named(split)
        self.schema = self._manifest.schema_of(self.split)
        self.records = self._manifest.splits[self.split]
        self.batch_size, self.training = _whole_number("batch_size", batch_size, 1), bool(training)
        self.seed, self.steps = operator.index(seed), math.ceil(self.records / self.batch_size)
        self._memory = parse_size(shuffle_memory, "shuffle_memory")
        self._lanes = None if lanes is None else _whole_number("lanes", lanes, 1)
        self._target, self._outputs = target, Outputs(inputs, targets)
        if not self.records:
            raise DataError(f"Split {self.split!r} of {storage.shown(self.path)} has no records.")
        if self.batch_size % (self._lanes or 1):
            raise UsageError(f"lanes={lanes} must divide batch_size={batch_size}.")
        if target not in (None, "tpu"):
            raise unknown("target", target, ["tpu"])
        steps = [t() if isinstance(t, type) else t for t in ([transforms] if callable(transforms) else transforms)]
        masks = [masks] if isinstance(masks, str) else list(masks)
        for name in (*(pad_to or ()), *masks):
            self.schema.require(name)
        chosen = self._chosen(features, steps)
        found = self._manifest.statistics.get(self.split, {})
        self._preparation = Preparation(chosen, padding_targets(chosen, pad_to or {}), steps, masks, found, self.seed)
        require_whole(self.path, self._manifest.shards_of(self.split))
        if target == "tpu":
            self._parsed(tf.data.Dataset.from_tensors([""]).enumerate(), 1, None)

    def _chosen(self, features: Sequence[str] | None, transforms: Sequence[Any]) -> dict[str, Feature]:
        """The stored features that are parsed."""
        used = [name.removesuffix(LENGTH).removesuffix(SHAPE).removesuffix(PRESENT) for name in self._outputs.names]
        used = [name for name in used if name != MASK]
        # A user's function may read any feature, and may make those that inputs and targets name.
        is_open = any(not hasattr(transform, "apply") for transform in transforms)
        if features is not None:
            names = [features] if isinstance(features, str) else list(features)
        elif used and not is_open:
            names = [name for transform in transforms for name in names_in(transform.features)]
        else:
            names = [name for name, feature in self.schema.items() if not feature.provenance]
        names += [name for name in used if name in self.schema or not is_open]
        if not names:
            raise UsageError("No feature is chosen. Name some with features=[...].")
        return {name: self.schema.require(name) for name in names}

    def parse(self, serialized: Any) -> dict[str, Any]:
        """One serialized Example as a dict of tensors, padded as in a batch, before any transform."""
        return self._preparation.untransformed(serialized)

    def dataset(self, *, worker: tuple[int, int] = (0, 1), start_step: int = 0, service: str | None = None) -> Any:
        """A `tf.data.Dataset` of batches.

        Args:
            worker: (i, n) for worker i of n's share of each global batch.
            start_step: The first step. What follows is exactly what an unbroken run would have seen.
            service: The address of a `shardwright serve`, which then reads and decodes.
        """
        return self._dataset(worker, 1, start_step, service, repeat=False)

    def distribute(self, strategy: Any, *, start_step: int = 0, service: str | None = None) -> Any:
        """A distributed dataset for `fit`, `evaluate` or a custom loop. It never ends, so pass `steps` along."""
        self._require_divisible(strategy.num_replicas_in_sync, "replicas")
        return strategy.distribute_datasets_from_function(
            lambda context: self._for_context(context, start_step, service, repeat=True)
        )

    def __call__(self, input_context: Any = None, params: Mapping[str, Any] | None = None, mode: Any = None) -> Any:
        """An Estimator-style `input_fn`. A `batch_size` among `params` is that of one replica."""
        if isinstance(input_context, Mapping):
            input_context, params = None, input_context
        if input_context is not None:
            return self._for_context(input_context, 0, None, repeat=False)
        size = _whole_number("params['batch_size']", (params or {}).get("batch_size", self.batch_size), 1)
        self._require_divisible(size, "records a replica")
        return self._dataset((0, 1), self.batch_size // size, 0, None, repeat=False)

    def dali(
        self,
        *,
        device: str = "cpu",
        device_id: int | None = None,
        worker: tuple[int, int] = (0, 1),
        threads: int | None = None,
        size: int | tuple[int, int] | None = None,
    ) -> "DaliReader":
        """The same shards through NVIDIA DALI, in DALI's own order. `size` resizes images."""
        from shardwright.readers.dali import DaliReader

        if self._preparation.transforms:
            raise UsageError("transforms run in TensorFlow's graph, so DALI cannot apply them. Use dali(size=...).")
        return DaliReader(
            root=self.path,
            shards=self._manifest.shards_of(self.split),
            features=self._preparation.features,
            outputs=self._outputs,
            batch_size=self.batch_size,
            training=self.training,
            seed=self.seed,
            worker=self._checked(worker),
            device=device,
            device_id=device_id,
            threads=threads,
            size=(size, size) if isinstance(size, int) else size,
        )

    def __repr__(self) -> str:
        mode = "training" if self.training else "evaluation"
        return (
            f"<shardwright.Reader {self.path!r}, split {self.split!r}, {mode}, {counted(self.steps, 'step')} "
            f"of {self.batch_size}>"
        )

    def _require_divisible(self, count: int, what: str) -> None:
        if self.batch_size % count:
            raise UsageError(
                f"batch_size={self.batch_size} is the global batch, and {count} {what} do not divide it. "
                f"Use a multiple of {count}, such as {count * math.ceil(self.batch_size / count)}."
            )

    def _checked(self, worker: tuple[int, int]) -> tuple[int, int]:
        if not (isinstance(worker, Sequence) and len(worker) == 2 and 0 <= worker[0] < worker[1]):
            raise UsageError(f"worker is (index, count), with the index from 0 to count - 1, not {worker!r}.")
        self._require_divisible(worker[1], "workers")
        return operator.index(worker[0]), operator.index(worker[1])

    def _for_context(self, context: Any, start_step: int, service: str | None, repeat: bool) -> Any:
        self._require_divisible(context.num_replicas_in_sync, "replicas")
        worker = (context.input_pipeline_id, context.num_input_pipelines)
        if context.num_replicas_in_sync % worker[1]:
            raise UsageError("Every worker must have the same number of replicas.")
        return self._dataset(worker, context.num_replicas_in_sync // worker[1], start_step, service, repeat)

    @functools.cached_property
    def _extent(self) -> order.Extent:
        return order.Extent.load(self.path, self._manifest.shards_of(self.split))

    def _files(self) -> stream.Files:
        shards = self._extent.shards
        paths = cache.shard_paths(self.path, shards, direct=("gs://",))
        if any(path.startswith("gs://") for path in paths):
            # TensorFlow would otherwise fetch 64 MB for each run, however short.
            os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "1")
        runs = self._extent.training_runs(self._memory) if self.training else self._extent.evaluation_runs()
        return stream.Files(paths, [shard.compression for shard in shards], runs)

    def _dataset(
        self, worker: tuple[int, int], replicas: int, start_step: int, service: str | None, repeat: bool
    ) -> Any:
        """One worker's batches, `replicas` of them to a step."""
        index, workers = self._checked(worker)
        start_step = _whole_number("start_step", start_step, 0)
        share = self.batch_size // workers
        size = share // replicas
        source: stream.Training | stream.Evaluation
        if self.training:
            lanes, held = (
                order.lane_count(self.batch_size, self._lanes, workers),
                self._extent.held_records(self._memory),
            )
            source = stream.Training(
                self._files(), self.batch_size, lanes, math.ceil(held / lanes), self.seed, index, workers
            )
            first, stride, end, last_step = index * share, self.batch_size, None, stream.FOREVER // self.batch_size
        else:
            source = stream.Evaluation(self._files(), self.batch_size, self.steps, index, workers)
            (first, end), stride, last_step = source.bounds, share, self.steps
            start_step = start_step % self.steps if repeat else min(start_step, self.steps)

        def from_step(step: Any) -> Any:
            def placed(count: Any, serialized: Any) -> tuple[Any, Any]:
                return first + (step + count // replicas) * stride + count % replicas * size, serialized

            batches = source.batches(step, size).enumerate()
            return batches.map(as_is(placed)) if self._preparation.transforms or not self.training else batches

        def one_pass(step: int) -> Any:
            if service is None:
                return self._parsed(from_step(step), size, end)
            stretch = services.stretch_steps(self._extent, self._memory, self.batch_size, self.training)
            starts = tf.data.Dataset.range(step, last_step, stretch)
            batches = starts.flat_map(as_is(lambda start: from_step(start).take(stretch * replicas)))
            return services.served(self._parsed(batches, size, end), service)

        dataset = one_pass(start_step)
        if repeat and not self.training:
            dataset = dataset.concatenate(one_pass(0).repeat()) if start_step else dataset.repeat()
        count = tf.data.INFINITE_CARDINALITY if self.training or repeat else (self.steps - start_step) * replicas
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        options.deterministic = True
        # Autotuning times every record at every stage, and may grow buffers past `shuffle_memory`.
        options.autotune.enabled = False
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
        return dataset.prefetch(_PREFETCHED_STEPS * replicas).with_options(options)

    def _parsed(self, batches: Any, size: int, end: int | None) -> Any:
        """From (first position, serialized records). In evaluation, positions from `end` on are padding."""
        preparation, padded_share = self._preparation, self.steps * self.batch_size / self.records

        def checked(record: dict[str, Any]) -> dict[str, Any]:
            record = self._outputs.used(record)
            require_static(record, preparation.features)
            return for_tpu(record) if self._target == "tpu" else record

        def positions(first: Any) -> Any:
            return tf.ensure_shape(first + tf.range(size, dtype=tf.int64), [size])

        def arranged(places: Any, batch: dict[str, Any]) -> Any:
            return self._outputs.arranged(batch, None if self.training else places < (end or 0), padded_share)

        if not preparation.is_per_record:
            whole = as_is(lambda first, serialized: arranged(positions(first), checked(preparation.batch(serialized))))
            return batches.map(whole, num_parallel_calls=min(available_cores(), _PARSED_AT_ONCE))
        records = batches.map(as_is(lambda first, serialized: (positions(first), serialized))).unbatch()
        each = as_is(lambda place, serialized: (place, checked(preparation.record(serialized, place))))
        return (
            records.map(each, num_parallel_calls=tf.data.AUTOTUNE).batch(size, drop_remainder=True).map(as_is(arranged))
        )
