"""`shardwright.Reader`: a split as batches, for tf.data, NumPy and PyTorch.

A Reader checks its arguments, and makes `Feeds` of them: plans of which records come when, and preparations of what
becomes of each. Neither needs TensorFlow, which is imported by the methods that give tensors.
"""

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from shardwright.errors import DataError, UsageError, counted, unknown
from shardwright.readers.batches.batcher import RecordFunction
from shardwright.readers.batches.iterators import Batches, all_batches, one_pass
from shardwright.readers.chain import check_early, require_names
from shardwright.readers.dali import DaliReader
from shardwright.readers.feeds import Feeds, divide_for
from shardwright.readers.gaps import choose_weights, find_lone_target_with_gaps
from shardwright.readers.joining import admit_later_datasets
from shardwright.readers.order.buckets import Bucketing
from shardwright.readers.order.deals import gather_pools, records_with
from shardwright.readers.order.mix import Mix, units_of
from shardwright.readers.order.origins import Origin, find_origins
from shardwright.readers.order.plan import SHUFFLE_MEMORY, ReadPlan
from shardwright.readers.order.series import find_series, keep_anchors
from shardwright.readers.order.versions import Pins, Versions
from shardwright.readers.order.windows import Stencil
from shardwright.readers.outputs import Outputs, Selection, names_in
from shardwright.readers.preparation import Preparation
from shardwright.readers.preprocessing import Preprocessing
from shardwright.readers.transforms.fits import Fits
from shardwright.storage.paths import Path, parse_size


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return operator.index(value)


def _parse_batch_size(batch_size: Any, buckets: Any) -> int | list[int]:
    if not isinstance(batch_size, list | tuple | np.ndarray) or not np.ndim(batch_size):
        return _whole_number("batch_size", batch_size, 1)
    if buckets is None:
        raise UsageError(f"batch_size is one whole number, or one for each of buckets=, not {batch_size!r}.")
    return [_whole_number("batch_size", size, 1) for size in batch_size]


def _check_worker(worker: tuple[int, int]) -> tuple[int, int]:
    if not (isinstance(worker, Sequence) and len(worker) == 2 and 0 <= worker[0] < worker[1]):
        raise UsageError(f"worker is (index, count), with the index from 0 to count - 1, not {worker!r}.")
    return operator.index(worker[0]), operator.index(worker[1])


def _transform_list(transforms: Any) -> list[Callable[..., Any]]:
    """One transform may stand for a list of one, and a class for its instance."""
    if callable(transforms):
        transforms = [transforms]
    return [transform() if isinstance(transform, type) else transform for transform in transforms]


class Reader:
    """Batches of one split, for any number of workers. docs/reading.md explains them.

    A percentage of a slice is rounded to the nearest record, and "train[2shard]" and "all" are splits too. `indices`
    count from 0 within the split or slice, or are a boolean for each record. With `indices` or `balance`, a Reader
    holds some 40 bytes for each chosen record. Statistics and padded lengths are always those of the whole splits.
    `balance` reads the shards once to find the classes, and each class goes through its own epochs.

    In a mix, each dataset goes through its own epochs, and the features that are read must agree in type and class ids.
    The shares are dealt in turn, not drawn by chance, and are exact to 1 in 262,144. Shapes and fitted values come from
    the datasets of step 0. So one that joins later is refused if it has longer records (state `pad_to` from the start),
    more classes, or new gaps. To resume with a new stage, keep the earlier stages and the order of the datasets.

    The records of a window are its frames, and the one at offset 0 is its anchor. Features that `window` does not name
    come from the anchor. `records`, `balance` and `records_at` go by anchors. No window crosses a split, a slice, a
    record that `indices` leaves out or, without `every`, the start of an append. Each series must be stored in one
    piece. `every` may also be a timedelta, a number (a float may be off by 1%), {"feature": step}, or "any" to take the
    records as they are. Built-in transforms run on each frame with one draw, and name features as they are stored. Your
    own functions get whole windows. Under `edges="pad"`, `NAME__present` marks the real frames. Windows do not go with
    `buckets`.

    With `buckets`, a record goes to the smallest bucket that holds it, or to a larger one that needs it to fill a
    batch. One that is longer than the largest is refused, unless `Truncate` cuts it. Several features may share their
    buckets, as in {"audio": [800, 1600], "text": [100, 200]}. The number of workers must divide each batch size.
    Evaluation goes bucket after bucket. Give Keras on TensorFlow `dataset()`, since it would take the first shapes of
    `numpy()` for the only ones. Buckets do not go with `balance`, nor with an evaluation that weighs the elements of a
    bucketed target.

    >>> _ = sw.convert(sw.Records({"x": x} for x in range(5)), "numbers", quiet=True)
    >>> reader = sw.Reader("numbers", batch_size=2, training=False)
    >>> [batch["x"].tolist() for batch in reader.numpy()]
    [[0, 1], [2, 3], [4]]

    Args:
        path: A dataset, or a mix of several with their weights: {"a/": 0.7, "b/": 0.3}. A weight may change from
            a step on, and a dataset may join later: {"a/": {0: 0.8, 5000: 0.2}, "new/": {5000: 0.8}}.
        split: A name, or slices and unions such as "train[:80%]+val".
        batch_size: The global batch, over all replicas. With `buckets`, there may be one for each.
        training: True for an endless, shuffled stream; False for every record once, in order. Batches at the end may
            then be short.
        version: One of those that `shardwright log` lists; by default the newest. A mix takes {"a/": 3, "b/": 1}.
        pad: Fill evaluation's last batches with rows that have `_mask` false and weight 0, so that shapes are static.
        seed: The seed of the order and of random transforms. With the step, it fixes each batch.
        indices: The numbers of the records to read. One that is repeated is read that often.
        balance: A feature, each value of which then comes equally often in training.
        buckets: A variable feature's padded sizes, {"tokens": [128, 512]}, or how many to choose, {"tokens": 8}. Each
            step then has records of one bucket.
        window: For each name, offsets from a record, as in {"image": [-1, 0], "next": ("action", range(16))}. A row is
            then a window of neighbouring records.
        by: The feature whose values no window spans. By default the dataset's own groups; "none" for no groups.
        every: The one step in time, such as "1h", that a window may have between two records.
        edges: "drop" leaves out the windows that reach beyond an edge. "pad" repeats their nearest frame.
        features: The features to read. By default all but provenance, or those in `inputs` and `targets`.
        inputs, targets: Each a name, a list (for a dict) or a tuple of names, to get (x, y) for Keras.
        transforms: Those of `sw.transforms`, or TensorFlow functions `fn(record, seed) -> record`, run on each record.
        fitted: A `Preprocessing` whose vocabularies and means the transforms take, in place of fitting their own.
        pad_to: The length of a variable feature, by name. By default its longest in the dataset.
        pad_value: What stands in a feature's padding and gaps, by name. By default 0 or "", and -1 for the labels
            of dict batches.
        element_weights: For targets that vary in size, which need it stated: True for a weight for each element, and
            False where the model masks the padding itself. Gaps weigh 0 either way.
        masks: Arrays that transforms must treat as class ids, beyond those that the schema marks.
        kinds: What arrays are, by name, where the schema does not say so. docs/transforms.md lists the kinds.
        target: "tpu" to widen dtypes to those that a TPU takes, and to refuse the rest.
        shuffle_memory: The bytes of records that are shuffled at once, over all workers.
        lanes: A divisor of `batch_size`. Every worker count that divides it gets the same batches.

    Attributes:
        version: The version that is read, as `version=` takes it. Keep it with each checkpoint.
        records: The number of records that are chosen, or of their windows, in the datasets of step 0.
        steps: The steps of one pass over them.
        units: What the numbers of a batch count, for each time and each feature that has units.
        preprocessing: What this does to a record, to save for inference.
        left_out: The number of records that evaluation leaves out, because they lack its only target.
    """

    def __init__(
        self,
        path: Path | Mapping[Any, float | Mapping[int, float]],
        split: str | None = None,
        *,
        batch_size: int | Sequence[int],
        training: bool,
        version: Versions | None = None,
        pad: bool = False,
        seed: int = 0,
        indices: ArrayLike | None = None,
        balance: str | None = None,
        buckets: Mapping[str, int | Sequence[int]] | None = None,
        window: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
        every: Any = None,
        edges: str = "drop",
        features: Sequence[str] | None = None,
        inputs: Selection = None,
        targets: Selection = None,
        transforms: Sequence[Callable[..., Any]] = (),
        fitted: Preprocessing | None = None,
        pad_to: Mapping[str, int | Sequence[int]] | None = None,
        pad_value: Mapping[str, Any] | None = None,
        element_weights: bool | None = None,
        masks: Sequence[str] = (),
        kinds: Mapping[str, Any] | None = None,
        target: str | None = None,
        shuffle_memory: int | str = SHUFFLE_MEMORY,
        lanes: int | None = None,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self.batch_size = _parse_batch_size(batch_size, buckets)
        bucketing = None if buckets is None else Bucketing.parse(buckets, self.batch_size)
        self.training, self.pad, self.seed = bool(training), bool(pad), operator.index(seed)
        if not self.training and (balance is not None or isinstance(path, Mapping)):
            raise UsageError(
                "A mix and balance= repeat records, so they are for training=True. Evaluate each dataset by itself, "
                "without balance=."
            )
        if bucketing and balance is not None:
            raise UsageError(
                "balance= gives every batch each class in turn, and a bucket may lack some classes. Leave out one of "
                "them, or repeat the rare records in indices=."
            )
        if bucketing and window is not None:
            raise UsageError(
                "buckets= goes by the length of one record, and the frames of a window may each have another. Leave "
                "out one of them."
            )
        if target not in (None, "tpu"):
            raise unknown("target", target, ["tpu"])
        if not isinstance(pad_value or {}, Mapping):
            raise UsageError(f"pad_value is a dict, such as {{'labels': -1}}, not {pad_value!r}.")
        if not isinstance(fitted, Preprocessing | None):
            raise UsageError(f"fitted is a Reader's preprocessing, or sw.Preprocessing.load(path), not {fitted!r}.")

        self._pins = Pins.of(path, version)
        self._mix = mix = Mix.load(path, split, self._pins)
        self.version = self._pins.report(mix.reads)
        self.path, self.split = mix.ingredients[0].root, mix.ingredients[0].selection.name
        self.schema = mix.opening.agreed_schema()
        self.units = {name: units for name, feature in self.schema.items() if (units := units_of(feature))}

        stencil = Stencil.parse(window, mix.opening.schema, by=by, every=every, edges=edges)
        predicted = stencil.find_predicted(names_in(inputs), names_in(targets)) if stencil else names_in(targets)
        fits = Fits(mix.opening, has_indices=indices is not None, training=self.training, targets=predicted)
        preparation = Preparation.of(
            mix.opening.schema,
            features=features,
            outputs=Outputs(inputs, targets),
            transforms=_transform_list(transforms),
            pad_to=pad_to or {},
            pad_values=pad_value or {},
            masks=names_in(masks),
            kinds=kinds or {},
            statistics=mix.opening.statistics,
            fits=fitted.lend_fits(fits.targets) if fitted else fits,
            seed=self.seed,
            for_tpu=target == "tpu",
            stencil=stencil,
        )
        check_early(preparation)
        mix.require_agreement(preparation.features)
        preparation = admit_later_datasets(preparation, mix, list(buckets or ()))
        preparation = choose_weights(preparation, element_weights, training=self.training, may_trace=False)
        self.preprocessing = Preprocessing(preparation.for_one_frame())

        mix.require_sound_shards()
        if indices is None:
            mix.require_fair_slices(names_in(targets), training=self.training)
        series = find_series(mix, stencil, by=by, every=every, indices=indices) if stencil else None
        self.left_out = 0
        if not self.training and (name := find_lone_target_with_gaps(preparation)) is not None:
            if series:  # So that it counts windows.
                indices = keep_anchors(gather_pools(mix, indices, None, training=False), series, mix).members
            indices = self._leave_out_gaps(name, indices)
        plan = ReadPlan(
            spans=mix.spans,
            batch_size=int(np.max(self.batch_size)),
            training=self.training,
            seed=self.seed,
            shuffle_memory=parse_size(shuffle_memory, "shuffle_memory"),
            lanes=None if lanes is None else _whole_number("lanes", lanes, 1),
            pad=self.pad,
            series=series,
        )
        pools = gather_pools(mix, indices, balance, training=self.training)
        if series:
            pools = keep_anchors(pools, series, mix)
        self._feeds = Feeds.of(plan, pools, preparation, mix=mix, bucketing=bucketing, element_weights=element_weights)
        self.records, self.steps = int(pools.sizes[pools.is_open].sum()), self._feeds.steps
        for feed in self._feeds.feeds if target == "tpu" else ():
            feed.require_fit_for_tpu()

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]]:
        """For each bucket that has records, the shapes in a full global batch, by name. Without buckets there is one.

        They are those that the built-in transforms leave. What a function of yours then changes is not known here.
        """
        return [feed.shapes() for feed in self._feeds.feeds]

    def records_at(self, step: int, *, worker: tuple[int, int] = (0, 1)) -> list[Origin]:
        """For each row of a step's global batch, its `dataset`, `split`, `index` and `key`. No step is replayed.

        >>> _ = sw.convert(sw.Records({"key": key} for key in "abc"), "letters", quiet=True)
        >>> [(row.index, row.key) for row in sw.Reader("letters", batch_size=2, training=False).records_at(1)]
        [(2, 'c')]

        Args:
            worker: (i, n) for only the rows of worker i of n. Evaluation's padding is left out.
        """
        records = self._feeds.records_at(_whole_number("step", step, 0), _check_worker(worker))
        return find_origins(self._mix.ingredients, records)

    def parse(self, serialized: Any) -> dict[str, Any]:
        """One serialized Example as a dict of tensors, padded as in a batch, before any transform.

        With buckets, it is padded as in the largest.
        """
        from shardwright.readers.tf import preparing

        return preparing.parse_and_pad(self._preparation, serialized)

    def dataset(
        self, *, worker: tuple[int, int] | None = None, start_step: int | None = None, service: str | None = None
    ) -> Any:
        """A `tf.data.Dataset` of batches.

        Through a `service`, training gets the same batches in an order that depends on its workers' speed, so
        `start_step` is only approximate. If one of them dies, training goes on without the rest of its steps. An
        evaluation keeps its order by using one worker, and fails after a minute without a batch (five for the first).
        The workers must see the shards at the same path, on a shared disk or in gs://.

        Args:
            worker: (i, n) for worker i of n's share of each global batch. By default there is only one.
            start_step: The first step. What follows is exactly what an unbroken run would have seen. On a split that
                more than one write has built, it needs the Reader's `version`.
            service: The address of a `shardwright serve`, which then reads and decodes.
        """
        if worker is None:
            from shardwright.readers.tf.strategy import require_lone_worker

            require_lone_worker()
            worker = (0, 1)
        return self._feeds.dataset(divide_for(_check_worker(worker)), self._first_step(start_step), service=service)

    def numpy(
        self, *, worker: tuple[int, int] = (0, 1), start_step: int | None = None, map: RecordFunction | None = None
    ) -> Iterator[Any]:
        """The batches of `dataset()` as NumPy arrays. TensorFlow is only needed for your own function in `transforms`.

        Strings are `bytes` in arrays of objects, and times are int64 counts of their `units`. A batch is yours to keep
        and to change. `map` gets NumPy values, with text as `str`; if `inputs` and `targets` name only stored features,
        it gets only those and `features`. What it makes must have one dtype and shape in all records, unless `pad_to`
        names it.

        Args:
            worker, start_step: As for `dataset`.
            map: `fn(record, rng) -> record`, run in Python on each record after the transforms. The NumPy generator
                is seeded by the record's position, so a resumed job draws the same.
        """
        start_step = self._first_step(start_step)
        batches = self._arrays(worker, map)
        return all_batches(batches, start_step) if self.training else one_pass(batches, range(start_step, self.steps))

    def torch(
        self,
        *,
        start_step: int | None = None,
        map: RecordFunction | None = None,
        workers: int = 0,
        worker: tuple[int, int] | None = None,
        **options: Any,
    ) -> Any:
        """A `torch.utils.data.DataLoader` of the batches of `numpy()`, as tensors.

        A `for` over it gives `steps` batches. In training, the next `for` goes on where the last one stopped.

        Its `state_dict()` and `load_state_dict()` keep the step and the dataset's version. Tensors keep their dtype,
        and strings are lists of `bytes`. `workers` pay off for a slow `map`, which must pickle where processes are
        spawned.

        Args:
            start_step, map: As for `numpy`. The loader's `step` is what to save for `start_step`.
            workers: The loader's processes. The batches are the same for any number.
            worker: (rank, world size). By default they come from `torch.distributed`, at the first batch.
            options: Passed to the DataLoader, such as `pin_memory=True`.
        """
        from shardwright.readers.batches import pytorch

        start_step, workers = self._first_step(start_step), _whole_number("workers", workers, 0)
        epochs = pytorch.Epochs(
            self._torch_source(map),
            worker=worker,
            training=self.training,
            start_step=start_step,
            workers=workers,
            has_own_threads=self._preparation.needs_tensorflow,
            options=options,
        )
        return pytorch.Loader(epochs)

    def distribute(self, strategy: Any, *, start_step: int | None = None, service: str | None = None) -> Any:
        """A distributed dataset for `fit`, `evaluate` or a custom loop. It never ends, so pass `steps` along.

        It repeats in evaluation too, because TensorFlow gives a finite distributed dataset an unknown batch size. Keras
        needs equal parts in the first step, so a split of less than one batch may need a smaller batch or `pad=True`.
        Under any mirrored strategy, Keras 3 fails on `steps_per_execution` above 1 and on an unused string input.
        `ParameterServerStrategy` is refused: it does not tell a worker which one it is, so all would read the same
        batches.

        Args:
            strategy: A `tf.distribute.Strategy`, whose number of replicas must divide `batch_size`.
            start_step, service: As for `dataset`.
        """
        from shardwright.readers.tf.strategy import distribute, runs_on_tpu

        start_step = self._first_step(start_step)
        for feed in self._feeds.feeds:
            feed.plan.require_divisible(strategy.num_replicas_in_sync, "replicas")
            if runs_on_tpu(strategy):
                feed.plan.require_full_batches("A TPU")
        return distribute(
            strategy, lambda context: self._for_context(context, start_step, service=service, repeat=True)
        )

    def __call__(self, input_context: Any = None, params: Mapping[str, Any] | None = None, mode: Any = None) -> Any:
        """An Estimator-style `input_fn`. A `batch_size` among `params` is that of one replica.

        Under TensorFlow 1 without an Estimator, call `dataset()` inside the graph, and use
        `tf.compat.v1.data.make_initializable_iterator`.
        """
        if isinstance(input_context, Mapping):  # It was called as input_fn(params).
            input_context, params = None, input_context
        if input_context is not None:
            return self._for_context(input_context)
        if "batch_size" not in (params or {}):
            return self._feeds.dataset(divide_for((0, 1)))
        if not isinstance(self.batch_size, int):
            raise UsageError("params has one batch_size, and this Reader has one for each bucket. Use distribute().")
        size = _whole_number("params['batch_size']", (params or {})["batch_size"], 1)
        self._plan.require_divisible(size, "records a replica")
        return self._feeds.dataset(lambda plan: (plan, plan.order(0, 1, replicas=plan.batch_size // size)))

    def dali(
        self,
        *,
        device: str = "cpu",
        device_id: int | None = None,
        worker: tuple[int, int] = (0, 1),
        threads: int | None = None,
        size: int | tuple[int, int] | None = None,
    ) -> DaliReader:
        """The same shards through NVIDIA DALI, in DALI's own order.

        Each worker shuffles its own range of the records in a buffer of up to 10,000. DALI verifies no checksums, so a
        worker first reads its shards once for that. An evaluation needs `pad=True` unless the batch divides its
        records, and only `dataset()` marks that padding.

        DALI reads whole shards of one dataset, with scalars, arrays of one shape, and images of 1 or 3 channels. It
        takes no transforms, `indices`, `balance`, mixes, windows, buckets or slices inside a shard, and no compressed
        shards, gaps, strings, complex numbers or bfloat16.

        Args:
            device: "cpu" or "gpu": where images are decoded and batches are kept.
            device_id: The GPU's number.
            worker: (i, n) for worker i of n's range of the records.
            threads: How many DALI may use on the CPU.
            size: Resize images to this, as those of varying size need.

        Returns:
            An object whose `dataset()` and `steps` serve Keras. Its `pipeline()` is DALI's own, and `names` tells what
            each output of that is.
        """
        if self._arguments["buckets"] is not None:
            raise UsageError(
                "DALI reads in an order of its own, which has no buckets. Use dataset(), numpy() or torch()."
            )
        require_names(self._preparation)
        return DaliReader(
            plan=self._plan,
            ingredient=self._mix.ingredients[0],
            preparation=self._preparation,
            worker=_check_worker(worker),
            device=device,
            device_id=device_id,
            threads=threads,
            size=(size, size) if isinstance(size, int) else size,
        )

    def __repr__(self) -> str:
        mode = "training" if self.training else "evaluation"
        shares = {ingredient.root: round(ingredient.share, 6) for ingredient in self._mix.ingredients}
        return (
            f"<shardwright.Reader {self.path if len(shares) == 1 else shares!r}, split {self.split!r}, {mode}, "
            f"{counted(self.steps, 'step')} of {self.batch_size}>"
        )

    def _first_step(self, start_step: int | None) -> int:
        if start_step is None:
            return 0
        start_step = _whole_number("start_step", start_step, 0)
        self._pins.require_for_step(self._mix.reads)
        return start_step

    def _torch_source(self, function: RecordFunction | None) -> Any:
        from shardwright.readers.batches.pytorch import BatchSource

        batches_of = functools.partial(self._arrays, function=function)
        return BatchSource(batches_of, self.steps, self.version, functools.partial(self._resume, function=function))

    def _resume(self, saved: Versions | None, function: RecordFunction | None) -> Any:
        """A loader's source on the versions of its checkpoint. Those that this Reader was given come first."""
        pins, reader = self._pins.resume(saved), self
        if not pins.holds_for(self._mix.reads):
            arguments: dict[str, Any] = {**self._arguments, "version": pins.numbers}
            reader = Reader(**arguments)
        pins.require_for_step(reader._mix.reads)
        return reader._torch_source(function)

    def _leave_out_gaps(self, name: str, indices: Any) -> Any:
        """`indices`, less the records that lack a feature."""
        kept, self.left_out = records_with(self._mix, name, indices)
        if not len(kept):
            raise DataError(
                f"No record of {self.split!r} has the target {name!r}, so there is nothing to evaluate. To predict it, "
                "leave out targets=."
            )
        if not self.left_out:
            return indices
        print(
            f"Evaluation of {self.split!r} leaves out {counted(self.left_out, 'record')} with no {name!r}, and reads "
            f"{len(kept):,}. A Reader without targets= reads all.",
            file=sys.stderr,
        )
        return kept

    @property
    def _plan(self) -> ReadPlan:
        """The only one, or that of the largest bucket."""
        return self._feeds.feeds[-1].plan

    @property
    def _preparation(self) -> Preparation:
        return self._feeds.feeds[-1].preparation

    def _arrays(self, worker: tuple[int, int], function: RecordFunction | None) -> Batches:
        return self._feeds.arrays(_check_worker(worker), function)

    def _for_context(self, context: Any, start_step: int = 0, **options: Any) -> Any:
        """The dataset for a `tf.distribute.InputContext`."""
        from shardwright.readers.tf.strategy import order_for_context

        has_targets = self._preparation.outputs.targets is not None
        divide = functools.partial(order_for_context, context=context, has_targets=has_targets)
        return self._feeds.dataset(divide, start_step, **options)
