"""A Reader's batches, in tf.data or in NumPy, from its plans and preparations.

A `Feed` is one plan with one preparation, and so one shape. `Feeds` is all of a Reader's: one, or one for each bucket,
which take the steps in turns. Each counts its own steps from 0, and knows nothing of the others.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from shardwright.errors import UsageError, counted, listing, unknown
from shardwright.format import hashing
from shardwright.readers.batches.batcher import RecordFunction
from shardwright.readers.batches.fetching import Shards
from shardwright.readers.batches.iterators import Batches, iterate_graph
from shardwright.readers.batches.pipeline import Pipeline
from shardwright.readers.chain import plan_chain, require_batchable
from shardwright.readers.gaps import choose_weights, measure_real_shares
from shardwright.readers.order.buckets import Bucket, Bucketing
from shardwright.readers.order.deals import Pools
from shardwright.readers.order.draws import Arithmetic
from shardwright.readers.order.mix import Mix, TimeScales
from shardwright.readers.order.plan import ReadPlan
from shardwright.readers.order.runs import TrainingOrder
from shardwright.readers.order.steps import FOREVER, EvaluationOrder, Stage, ceil_divide
from shardwright.readers.order.turns import Turns
from shardwright.readers.preparation import Preparation, parse_pad_to
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import MASK

Worker = tuple[int, int]
# Gives a worker's order of a plan, with the plan that can read it.
Divide = Callable[[ReadPlan], tuple[ReadPlan, TrainingOrder | EvaluationOrder]]

_STEPS_AT_ONCE = 1024


def divide_for(worker: Worker) -> Divide:
    return lambda plan: (plan, plan.order(*worker))


@dataclass(frozen=True)
class Feed:
    """Batches of one shape. The real shares of the preparation's targets are yet to be measured."""

    plan: ReadPlan
    preparation: Preparation

    @classmethod
    def drawing(cls, plan: ReadPlan, pools: Pools, preparation: Preparation, mix: Mix) -> "Feed":
        """For only the records of some pools."""
        drawn = plan.draw_from(pools)
        by_ingredient = mix.time_factors(preparation.features)
        factors = {
            name: drawn.by_seat(np.array(own)[np.flatnonzero(pools.shares)]) for name, own in by_ingredient.items()
        }
        return cls(drawn, replace(preparation, time_scales=TimeScales(factors)))

    def measure(self, function: RecordFunction | None, element_weights: bool | None) -> Preparation:
        """The preparation with its weights. Only a schedule's first stage is read, so no later one changes them."""
        plan, preparation = self.plan.first, self.preparation
        options: dict[str, Any] = {"records": plan.record_count, "training": plan.training}
        if not preparation.needs_tensorflow:
            return measure_real_shares(
                preparation,
                lambda trial: Pipeline(Shards(plan), plan.order(0, 1), trial, function).batches(0),
                runs_python=function is not None,
                **options,
            )
        from shardwright.readers.tf.graph import Graph

        def weigh() -> Preparation:
            weighed = choose_weights(preparation, element_weights, training=plan.training, may_trace=True)
            return measure_real_shares(
                weighed, lambda trial: Graph(plan, plan.order(0, 1), trial).dataset().as_numpy_iterator(), **options
            )

        with ThreadPoolExecutor(1) as pool:  # A new thread runs eagerly, also while the caller builds a graph.
            return pool.submit(weigh).result()

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Those of a full global batch, as the built-in transforms leave it."""
        types, names = plan_chain(self.preparation).padded_types(), self.preparation.outputs.names
        shapes = {name: cast(tuple[int, ...], value.shape) for name, value in types.items() if value.is_static}
        if not self.plan.training:
            shapes[MASK] = ()
        return {name: (self.plan.batch_size, *shape) for name, shape in shapes.items() if not names or name in names}

    def require_fit_for_tpu(self) -> None:
        if self.preparation.needs_tensorflow:
            from shardwright.readers.tf import preparing

            preparing.trace(self.preparation)  # Only a trace tells what the transforms give.
        else:
            require_batchable(self.preparation)
        if self.plan.training:
            self.preparation.outputs.require_no_mask()
        self.plan.require_full_batches("A TPU")


@dataclass(frozen=True)
class Feeds:
    """`turns` says which of `feeds` has each step.

    Attributes:
        steps: Those of one pass over the records of step 0.
    """

    feeds: Sequence[Feed]
    turns: Turns
    steps: int
    element_weights: bool | None

    @classmethod
    def of(
        cls,
        plan: ReadPlan,
        pools: Pools,
        preparation: Preparation,
        *,
        mix: Mix,
        bucketing: Bucketing | None,
        element_weights: bool | None,
    ) -> "Feeds":
        """`plan` is for all records of the mix, and `pools` has those that are chosen."""
        if bucketing:
            return cls(*_divide_into_buckets(bucketing, plan, pools, preparation, mix), element_weights)
        is_whole = pools.members is None and len(pools.sizes) == 1
        feed = Feed(plan, preparation) if is_whole else Feed.drawing(plan, pools, preparation, mix)
        steps = ceil_divide(feed.plan.first.record_count, plan.batch_size)
        return cls([feed], Turns([Stage(0, [1])]), steps, element_weights)

    @property
    def training(self) -> bool:
        return self.feeds[0].plan.training

    def records_at(self, step: int, worker: Worker) -> Array:
        """The numbers of a worker's records at a step, without padding."""
        if not self.training and step >= self.steps:
            raise UsageError(f"The evaluation has {counted(self.steps, 'step')}, from 0 on, and so no step {step}.")
        number, own_step = next(self._feeds_from(step))
        order = self.feeds[number].plan.order(*worker)
        records: Array = order.records(own_step)[0]
        return records if isinstance(order, TrainingOrder) else records[: order.real_rows(own_step)]

    def dataset(self, divide: Divide, start_step: int = 0, *, service: str | None = None, repeat: bool = False) -> Any:
        """A `tf.data.Dataset`. With `repeat`, evaluation starts again after its last step."""
        from shardwright.readers.tf.drawing import take_turns
        from shardwright.readers.tf.graph import Graph

        if not self.training:
            start_step = start_step % self.steps if repeat else min(start_step, self.steps)
        divided = [divide(feed.plan) for feed in self.feeds]
        datasets = [
            Graph(plan, order, preparation, service=service).dataset(own_step, repeat=repeat)
            for (plan, order), preparation, own_step in zip(
                divided, self._preparations, self.turns.counts_before(start_step), strict=True
            )
        ]
        if len(datasets) == 1:
            return datasets[0]
        steps = range(start_step, self._last_step)
        return take_turns(datasets, self.turns, steps, replicas=divided[0][1].replicas, repeat=repeat)

    def arrays(self, worker: Worker, function: RecordFunction | None) -> Batches:
        if self.feeds[0].preparation.needs_tensorflow:
            if function is not None:
                raise UsageError(
                    "map cannot follow a TensorFlow function in transforms. Do the work of both in one of them."
                )
            for feed in self.feeds:
                feed.plan.order(*worker)  # So that a mistake is raised before the first batch is asked for.
            return functools.partial(iterate_graph, functools.partial(self.dataset, divide_for(worker)))

        preparations = self._preparations if function is None else self._measure(function)
        pipelines = [
            Pipeline(Shards(feed.plan), feed.plan.order(*worker), preparation, function)
            for feed, preparation in zip(self.feeds, preparations, strict=True)
        ]
        return functools.partial(self._take_turns, pipelines)

    def _take_turns(
        self, pipelines: Sequence[Pipeline], start_step: int, process: int, processes: int
    ) -> Iterator[tuple[int, Any]]:
        """Of each feed's steps from `start_step` on, a process makes every `processes`-th."""
        firsts = self.turns.counts_before(min(start_step, self._last_step))
        # Each feed starts with another process, so that short ones do not all fall to the first.
        firsts = [first + (process - number) % processes for number, first in enumerate(firsts)]
        streams = [pipeline.batches(first, processes) for pipeline, first in zip(pipelines, firsts, strict=True)]
        for step, (number, own_step) in enumerate(self._feeds_from(start_step), start_step):
            if (own_step - firsts[number]) % processes == 0:
                yield step, next(streams[number])

    def _feeds_from(self, start_step: int) -> Iterator[tuple[int, int]]:
        """For each step, the number of its feed, and that feed's own step."""
        for start in range(start_step, self._last_step, _STEPS_AT_ONCE):
            numbers, steps = self.turns.find(
                Arithmetic(), np.arange(start, min(start + _STEPS_AT_ONCE, self._last_step))
            )
            yield from zip(numbers.tolist(), steps.tolist(), strict=True)

    @property
    def _last_step(self) -> int:
        return FOREVER if self.training else self.steps

    @functools.cached_property
    def _preparations(self) -> list[Preparation]:
        return self._measure(None)

    def _measure(self, function: RecordFunction | None) -> list[Preparation]:
        """In training each feed has its own weights. An evaluation is one mean, so there all have the same."""
        preparations = [feed.measure(function, self.element_weights) for feed in self.feeds]
        if self.training or len(preparations) == 1:
            return preparations
        _require_one_target_shape(preparations)
        counts, elements = [feed.plan.record_count for feed in self.feeds], {}
        for name, own in preparations[0].outputs.elements.items():
            shares = [preparation.outputs.elements[name].real_share for preparation in preparations]
            elements[name] = replace(own, real_share=float(np.average(shares, weights=counts)))
        return [replace(each, outputs=replace(each.outputs, elements=elements)) for each in preparations]


def _divide_into_buckets(
    bucketing: Bucketing, plan: ReadPlan, pools: Pools, preparation: Preparation, mix: Mix
) -> tuple[list[Feed], Turns, int]:
    """A feed for each bucket, their turns, and the steps of one pass."""
    buckets = bucketing.divide(mix.ingredients, pools, _find_longest(preparation, list(bucketing.sizes)))
    opening = np.array(pools.shares) > 0
    passes = [bucket.pools.sizes[opening].sum() / bucket.batch_size for bucket in buckets]
    plan = replace(plan, shuffle_memory=plan.shuffle_memory // len(bucketing.batch_sizes))
    if plan.training:
        turns, by_bucket = _share_steps(buckets, pools)
        steps = math.ceil(math.fsum(passes))
    else:
        *starts, steps = itertools.accumulate(map(math.ceil, passes), initial=0)
        turns = Turns([Stage(*pair) for pair in zip(starts, np.eye(len(buckets)).tolist(), strict=True)])
        by_bucket = [bucket.pools for bucket in buckets]
        rows = sum(math.ceil(own) * bucket.batch_size for own, bucket in zip(passes, buckets, strict=True))
        plan = replace(plan, row_weight=rows / int(pools.sizes.sum()))

    feeds = []
    for bucket, own_pools in zip(buckets, by_bucket, strict=True):
        seed = hashing.salt(plan.seed, f"bucket {bucket.number}")
        own_plan = replace(plan, batch_size=bucket.batch_size, seed=seed)
        feeds.append(Feed.drawing(own_plan, own_pools, replace(_pad_to(preparation, bucket.sizes), seed=seed), mix))
    if not plan.training:
        _require_one_target_shape([feed.preparation for feed in feeds])
    return feeds, turns, steps


def _share_steps(buckets: Sequence[Bucket], pools: Pools) -> tuple[Turns, list[Pools]]:
    """The turns of the buckets, and each one's pools, with the stages in its own steps.

    Each dataset keeps its share of the records, and each of its records comes equally often.
    """
    stages = [Stage(0, pools.shares), *pools.later]
    portions = np.array([bucket.pools.sizes / pools.sizes for bucket in buckets])
    weights = [portions * stage.weights for stage in stages]  # By stage, bucket and dataset.
    turns = Turns(
        [
            Stage(stage.start, [math.fsum(row) / bucket.batch_size for row, bucket in zip(own, buckets, strict=True)])
            for stage, own in zip(stages, weights, strict=True)
        ]
    )
    starts = [turns.counts_before(stage.start) for stage in stages]
    by_bucket = []
    for number, bucket in enumerate(buckets):
        first, *later = [
            Stage(own_starts[number], (own[number] / math.fsum(own[number])).tolist())
            for own_starts, own in zip(starts, weights, strict=True)
            if own[number].any()
        ]
        by_bucket.append(replace(bucket.pools, shares=first.weights, later=later))
    return turns, by_bucket


def _find_longest(preparation: Preparation, names: Sequence[str]) -> dict[str, int | None]:
    """For each feature of `buckets`, the length to which the built-in transforms cut it. Any other is refused."""
    chain, longest = plan_chain(preparation), {}
    for name in names:
        if name not in preparation.features:
            raise unknown("feature among those that are read", name, preparation.features)
        feature = preparation.features[name]
        if name in preparation.pad_to:
            raise UsageError(f"Both buckets= and pad_to= say how {name!r} is padded. Leave it out of pad_to.")
        if feature.variable_axes != 1 or chain.types[name].shape.count(None) != 1:
            raise UsageError(
                f"buckets= needs a feature that varies in size along one axis, also after the transforms, and {name!r} "
                f"is {feature.describe()}."
            )
        found = chain.roles.longest.get(name)
        is_cut = found is not None and found != feature.max_shape
        longest[name] = found[chain.types[name].shape.index(None)] if found and is_cut else None
    return longest


def _pad_to(preparation: Preparation, sizes: Mapping[str, int]) -> Preparation:
    """The preparation of a bucket, whose records are known to fit `sizes`."""
    shapes = {name: parse_pad_to(name, preparation.features[name].shape, size) for name, size in sizes.items()}
    known: dict[str, Any] = {
        name: {**preparation.statistics.get(name, {}), "max_shape": list(shape)} for name, shape in shapes.items()
    }
    return replace(
        preparation,
        pad_to={**preparation.pad_to, **sizes},
        padded_shapes={**preparation.padded_shapes, **shapes},
        statistics={**preparation.statistics, **known},
    )


def _require_one_target_shape(preparations: Sequence[Preparation]) -> None:
    """Keras divides a batch's loss by its padded size, and its metrics by nothing, so no weights would suit both."""
    names = [name for name, own in preparations[0].outputs.elements.items() if own.variable_axes]
    if varying := [name for name in names if len({repr(each.pad_to.get(name)) for each in preparations}) > 1]:
        raise UsageError(
            f"The buckets pad the target {listing(varying)} to several sizes, and no element weights then make both "
            "Keras's loss and its metrics the mean over the real elements. Evaluate without buckets=, or leave out "
            "targets= and sum over the lengths in a loop of your own."
        )
