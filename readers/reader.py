"""`shardwright.Reader`: a split as batches, for tf.data, NumPy and PyTorch.

A Reader checks its arguments and holds two descriptions: a `ReadPlan` of which records come when, and a `Preparation`
of what becomes of each. Neither needs TensorFlow, which is imported by the methods that give tensors.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from shardwright.errors import DataError, UsageError, counted, unknown
from shardwright.readers.batches.batcher import RecordFunction
from shardwright.readers.batches.fetching import Shards
from shardwright.readers.batches.iterators import Batches, iterate_graph, one_pass
from shardwright.readers.batches.pipeline import Pipeline
from shardwright.readers.dali import DaliReader
from shardwright.readers.gaps import choose_weights, find_lone_target_with_gaps, measure_real_shares
from shardwright.readers.order.deals import gather_pools, records_with
from shardwright.readers.order.mix import Mix, TimeScales, units_of
from shardwright.readers.order.plan import SHUFFLE_MEMORY, ReadPlan
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.steps import EvaluationOrder
from shardwright.readers.outputs import Outputs, Selection, names_in
from shardwright.readers.preparation import Preparation
from shardwright.readers.preprocessing import Preprocessing
from shardwright.readers.transforms.fits import Fits
from shardwright.storage.paths import Path, parse_size


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return operator.index(value)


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
    """Batches of one split, for any number of workers. docs/reading.md tells the whole contract.

    >>> _ = sw.convert(sw.Records({"x": x} for x in range(5)), "numbers", quiet=True)
    >>> reader = sw.Reader("numbers", batch_size=2, training=False)
    >>> [batch["x"].tolist() for batch in reader.numpy()]
    [[0, 1], [2, 3], [4]]

    Args:
        path: A dataset, or a mix of several with their weights: {"a/": 0.7, "b/": 0.3}.
        split: A name, or slices and unions such as "train[:80%]+val".
        batch_size: The global batch, over all replicas.
        training: True for an endless, shuffled stream; False for every record once, in order. Batches at the end may
            then be short.
        pad: Fill evaluation's last batches with rows that have `_mask` false and weight 0, so that shapes are static.
        seed: The seed of the order and of random transforms. With the step, it fixes each batch.
        indices: The numbers of the records to read. One that is repeated is read that often.
        balance: A feature, each value of which then comes equally often in training.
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
        records: The number of records that are chosen.
        steps: The steps of one pass over them.
        units: What the numbers of a batch count, for each time and each feature that has units.
        preprocessing: What this does to a record, to save for inference.
        left_out: The number of records that evaluation leaves out, because they lack its only target.
    """

    def __init__(
        self,
        path: Path | Mapping[Any, float],
        split: str | None = None,
        *,
        batch_size: int,
        training: bool,
        pad: bool = False,
        seed: int = 0,
        indices: ArrayLike | None = None,
        balance: str | None = None,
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
        self.batch_size = _whole_number("batch_size", batch_size, 1)
        self.training, self.pad, self.seed = bool(training), bool(pad), operator.index(seed)
        if not self.training and (balance is not None or isinstance(path, Mapping)):
            raise UsageError(
                "A mix and balance= repeat records, so they are for training=True. Evaluate each dataset by itself, "
                "without balance=."
            )
        if target not in (None, "tpu"):
            raise unknown("target", target, ["tpu"])
        if not isinstance(pad_value or {}, Mapping):
            raise UsageError(f"pad_value is a dict, such as {{'labels': -1}}, not {pad_value!r}.")
        if not isinstance(fitted, Preprocessing | None):
            raise UsageError(f"fitted is a Reader's preprocessing, or sw.Preprocessing.load(path), not {fitted!r}.")

        self._mix = mix = Mix.load(path, split)
        self.path, self.split = mix.ingredients[0].root, mix.ingredients[0].selection.name
        self.schema = mix.agreed_schema()
        self.units = {name: units for name, feature in self.schema.items() if (units := units_of(feature))}

        fits = Fits(mix, has_indices=indices is not None, training=self.training, targets=names_in(targets))
        preparation = Preparation.of(
            mix.schema,
            features=features,
            outputs=Outputs(inputs, targets),
            transforms=_transform_list(transforms),
            pad_to=pad_to or {},
            pad_values=pad_value or {},
            masks=names_in(masks),
            kinds=kinds or {},
            statistics=mix.statistics,
            fits=fitted.lend_fits(fits.targets) if fitted else fits,
            seed=self.seed,
            for_tpu=target == "tpu",
        )
        mix.require_agreement(preparation.features)
        self._element_weights = element_weights
        self._preparation = choose_weights(preparation, element_weights, training=self.training, may_trace=False)
        self.preprocessing = Preprocessing(self._preparation)

        mix.require_sound_shards()
        if indices is None:
            mix.require_fair_slices(names_in(targets), training=self.training)
        self.left_out = 0
        if not self.training and (name := find_lone_target_with_gaps(preparation)) is not None:
            indices = self._leave_out_gaps(name, indices)
        self._plan = ReadPlan(
            spans=mix.spans,
            batch_size=self.batch_size,
            training=self.training,
            seed=self.seed,
            shuffle_memory=parse_size(shuffle_memory, "shuffle_memory"),
            lanes=None if lanes is None else _whole_number("lanes", lanes, 1),
            pad=self.pad,
        )
        if indices is not None or balance is not None or len(mix.ingredients) > 1:
            self._plan = drawn = self._plan.draw_from(gather_pools(mix, indices, balance, training=self.training))
            factors = {name: drawn.by_seat(own) for name, own in mix.time_factors(preparation.features).items()}
            self._preparation = replace(self._preparation, time_scales=TimeScales(factors))
        self.records = self._plan.record_count
        self.steps = math.ceil(self.records / self.batch_size)
        if target == "tpu":
            self._require_fit_for_tpu()

    def parse(self, serialized: Any) -> dict[str, Any]:
        """One serialized Example as a dict of tensors, padded as in a batch, before any transform."""
        from shardwright.readers.tf import preparing

        return preparing.parse_and_pad(self._preparation, serialized)

    def dataset(self, *, worker: tuple[int, int] | None = None, start_step: int = 0, service: str | None = None) -> Any:
        """A `tf.data.Dataset` of batches.

        Args:
            worker: (i, n) for worker i of n's share of each global batch. By default there is only one.
            start_step: The first step. What follows is exactly what an unbroken run would have seen.
            service: The address of a `shardwright serve`, which then reads and decodes.
        """
        if worker is None:
            from shardwright.readers.tf.strategy import require_lone_worker

            require_lone_worker()
            worker = (0, 1)
        return self._dataset(self._order(worker), start_step=start_step, service=service)

    def numpy(
        self, *, worker: tuple[int, int] = (0, 1), start_step: int = 0, map: RecordFunction | None = None
    ) -> Iterator[Any]:
        """The batches of `dataset()` as NumPy arrays. TensorFlow is only needed for your own function in `transforms`.

        Args:
            worker, start_step: As for `dataset`.
            map: `fn(record, rng) -> record`, run in Python on each record after the transforms. The NumPy generator
                is seeded by the record's position, so a resumed job draws the same.
        """
        start_step = _whole_number("start_step", start_step, 0)
        batches = self._arrays(worker, map)
        return batches(start_step, 1) if self.training else one_pass(batches, range(start_step, self.steps))

    def torch(
        self,
        *,
        start_step: int = 0,
        map: RecordFunction | None = None,
        workers: int = 0,
        worker: tuple[int, int] | None = None,
        **options: Any,
    ) -> Any:
        """A `torch.utils.data.DataLoader` of the batches of `numpy()`, as tensors.

        A `for` over it gives `steps` batches. In training, the next `for` goes on where the last one stopped.

        Args:
            start_step, map: As for `numpy`. The loader's `step` is what to save for `start_step`.
            workers: The loader's processes. The batches are the same for any number.
            worker: (rank, world size). By default they come from `torch.distributed`, at the first batch.
            options: Passed to the DataLoader, such as `pin_memory=True`.
        """
        from shardwright.readers.batches import pytorch

        start_step, workers = _whole_number("start_step", start_step, 0), _whole_number("workers", workers, 0)
        epochs = pytorch.Epochs(
            functools.partial(self._arrays, function=map),
            worker=worker,
            steps=self.steps,
            training=self.training,
            start_step=start_step,
            workers=workers,
            has_own_threads=self._preparation.needs_tensorflow,
            options=options,
        )
        return pytorch.Loader(epochs)

    def distribute(self, strategy: Any, *, start_step: int = 0, service: str | None = None) -> Any:
        """A distributed dataset for `fit`, `evaluate` or a custom loop. It never ends, so pass `steps` along.

        Args:
            strategy: A `tf.distribute.Strategy`, whose number of replicas must divide `batch_size`.
            start_step, service: As for `dataset`.
        """
        from shardwright.readers.tf.strategy import distribute, runs_on_tpu

        self._plan.require_divisible(strategy.num_replicas_in_sync, "replicas")
        if runs_on_tpu(strategy):
            self._plan.require_full_batches("A TPU")
        return distribute(
            strategy, lambda context: self._for_context(context, start_step=start_step, service=service, repeat=True)
        )

    def __call__(self, input_context: Any = None, params: Mapping[str, Any] | None = None, mode: Any = None) -> Any:
        """An Estimator-style `input_fn`. A `batch_size` among `params` is that of one replica."""
        if isinstance(input_context, Mapping):  # It was called as input_fn(params).
            input_context, params = None, input_context
        if input_context is not None:
            return self._for_context(input_context)
        size = _whole_number("params['batch_size']", (params or {}).get("batch_size", self.batch_size), 1)
        self._plan.require_divisible(size, "records a replica")
        return self._dataset(self._plan.order(0, 1, replicas=self.batch_size // size))

    def dali(
        self,
        *,
        device: str = "cpu",
        device_id: int | None = None,
        worker: tuple[int, int] = (0, 1),
        threads: int | None = None,
        size: int | tuple[int, int] | None = None,
    ) -> DaliReader:
        """The same shards through NVIDIA DALI, in DALI's own order. docs/dali.md tells what it can read.

        Args:
            device: "cpu" or "gpu": where images are decoded and batches are kept.
            device_id: The GPU's number.
            worker: (i, n) for worker i of n's range of the records.
            threads: How many DALI may use on the CPU.
            size: Resize images to this, as those of varying size need.

        Returns:
            An object whose `dataset()` serves Keras, and whose `pipeline()` is DALI's own.
        """
        self._preparation.require_names()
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

    @functools.cached_property
    def _measured_preparation(self) -> Preparation:
        if not self._preparation.needs_tensorflow:
            return self._measure_in_python(None)

        def read(trial: Preparation) -> Any:
            return self._dataset(self._order((0, 1)), preparation=trial).as_numpy_iterator()

        def weigh() -> Preparation:
            weighed = choose_weights(self._preparation, self._element_weights, training=self.training, may_trace=True)
            return measure_real_shares(weighed, read, records=self.records, training=self.training)

        with ThreadPoolExecutor(1) as pool:  # A new thread runs eagerly, also while the caller builds a graph.
            return pool.submit(weigh).result()

    def _measure_in_python(self, function: RecordFunction | None) -> Preparation:
        return measure_real_shares(
            self._preparation,
            lambda trial: self._pipeline((0, 1), trial, function).batches(0),
            records=self.records,
            training=self.training,
            runs_python=function is not None,
        )

    def _pipeline(self, worker: tuple[int, int], preparation: Preparation, function: RecordFunction | None) -> Pipeline:
        return Pipeline(Shards(self._plan), self._order(worker), preparation, function)

    def _arrays(self, worker: tuple[int, int], function: RecordFunction | None) -> Batches:
        if not self._preparation.needs_tensorflow:
            preparation = self._measured_preparation if function is None else self._measure_in_python(function)
            return self._pipeline(worker, preparation, function).batches
        if function is not None:
            raise UsageError(
                "map cannot follow a TensorFlow function in transforms. Do the work of both in one of them."
            )

        order = self._order(worker)
        return functools.partial(iterate_graph, lambda step: self._dataset(order, start_step=step))

    def _require_fit_for_tpu(self) -> None:
        preparation = self._preparation
        if preparation.needs_tensorflow:
            from shardwright.readers.tf import preparing

            preparing.trace(preparation)  # Only a trace tells what the transforms give.
        else:
            preparation.require_batchable()
        if self.training:
            preparation.outputs.require_no_mask()
        self._plan.require_full_batches("A TPU")

    def _order(self, worker: tuple[int, int]) -> TrainingOrder | EvaluationOrder:
        return self._plan.order(*_check_worker(worker))

    def _for_context(self, context: Any, **options: Any) -> Any:
        """The dataset for a `tf.distribute.InputContext`."""
        from shardwright.readers.tf.strategy import order_for_context

        plan, order = order_for_context(self._plan, context, has_targets=self._preparation.outputs.targets is not None)
        return self._dataset(order, plan=plan, **options)

    def _dataset(
        self,
        order: TrainingOrder | EvaluationOrder,
        *,
        plan: ReadPlan | None = None,
        preparation: Preparation | None = None,
        start_step: int = 0,
        service: str | None = None,
        repeat: bool = False,
    ) -> Any:
        from shardwright.readers.tf.graph import Graph

        start_step = _whole_number("start_step", start_step, 0)
        graph = Graph(plan or self._plan, order, preparation or self._measured_preparation, service=service)
        return graph.dataset(start_step, repeat=repeat)
