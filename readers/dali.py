"""A split through NVIDIA DALI, which reads the shards itself, by text indexes that are kept in the cache.

DALI is imported for a pipeline, and TensorFlow only for `dataset()`.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardwright import storage
from shardwright.cores import available_cores
from shardwright.errors import UsageError, missing_extra, unknown
from shardwright.format.manifest import Shard
from shardwright.format.shard_reading import read_frames
from shardwright.format.shards import require_uncompressed, write_index
from shardwright.questions import Answer, Question, ask_all
from shardwright.readers import cache
from shardwright.readers.order.mix import Ingredient
from shardwright.readers.order.plan import DrawPlan, ReadPlan
from shardwright.readers.order.selection import require_fair
from shardwright.readers.order.steps import EvaluationOrder
from shardwright.readers.outputs import names_in
from shardwright.readers.preparation import Preparation, batch_dtype
from shardwright.schema import dtypes, resemblance
from shardwright.schema.feature import Feature

_SHUFFLE_BYTES = 256_000_000
_MOST_SHUFFLED = 10_000
_FIRST_BUFFER_BYTES = 1024  # DALI would reserve 1 MB for each record that it holds, however small.
_SEED_LIMIT = 1 << 31
_FLOAT_TYPES = {"float32": "FLOAT", "float16": "FLOAT16", "float64": "FLOAT64"}
_GREY_CHANNELS = 1
_ALPHA_CHANNELS = 4


def _refusal(feature: Feature, is_resized: bool) -> str | None:
    """Why DALI cannot read a feature, if it cannot."""
    if not feature.is_writable:
        return "DALI does not know its form; `shardwright convert dataset` writes a copy in ours"
    if feature.optional:
        return "it has missing values, and DALI gives no default for them"
    if feature.dtype in (*dtypes.STRINGS, *dtypes.COMPLEX, "bfloat16"):
        return f"DALI has no type for {feature.dtype}"
    if feature.encoding == "image":
        if feature.shape[2] == _ALPHA_CHANNELS:
            return "DALI cannot be told to decode to 4 channels"
        if feature.variable_axes and not is_resized:
            return "its size varies; pass dali(size=...)"
    elif feature.variable_axes or not feature.fixed_size:
        return "its shape varies, or is empty"
    return None


def _require_resizable(preparation: Preparation) -> None:
    """DALI resizes stored images and masks, and nothing that belongs with them."""
    advice = "Leave it out with features=[...], or use dataset() with transforms=[Resize(size)]."
    meanings, questions = preparation.meanings, []
    for name, feature in preparation.features.items():
        if feature.traits.is_picture:
            continue
        meaning = meanings.get(name)
        if name in preparation.masks or (meaning and (meaning.traits.coordinates or meaning.traits.geometry)):
            raise UsageError(f"dali(size=...) would resize the images and leave {name!r} behind. {advice}")
        if meaning is None and _may_belong_to_an_image(name, feature):
            stays = Answer("it is to stay as it is", {"kinds": {**preparation.kinds, name: "array"}})
            questions.append(Question(f"dali(size=...) cannot move {name!r} with the images. {advice}", [stays]))
    if questions:
        raise ask_all(questions)


def _may_belong_to_an_image(name: str, feature: Feature) -> bool:
    if resemblance.looks_like_picture(feature):
        return True
    if feature.shape:
        kind = resemblance.looks_like_coordinates(name, feature.dtype, feature.shape)
        return kind is not None or resemblance.has_coordinate_name(name)
    return resemblance.has_corner_name(name)


def _mask_names(preparation: Preparation) -> set[str]:
    """What holds class ids, by the schema or by the user's word."""
    return {name for name, meaning in preparation.meanings.items() if meaning.traits.holds_ids} | set(preparation.masks)


@dataclass(frozen=True, kw_only=True)
class DaliReader:
    """What `Reader.dali` gives: a DALI `pipeline()`, or a `dataset()` for Keras.

    Each worker keeps to its own range of the records. In training DALI shuffles that within a buffer.
    """

    plan: ReadPlan
    ingredient: Ingredient
    preparation: Preparation
    worker: tuple[int, int]
    device: str
    device_id: int | None
    threads: int | None
    size: tuple[int, int] | None

    def __post_init__(self) -> None:
        if self.preparation.transforms:
            raise UsageError("DALI cannot apply transforms. Use dali(size=...), or dataset() or numpy().")
        if isinstance(self.plan, DrawPlan) or any(span.records < span.shard.records for span in self.plan.spans):
            raise UsageError(
                "DALI reads whole shards of one dataset, so it takes no slice inside a shard, no indices=, no "
                "balance=, no window= and no mix. Use dataset() or numpy()."
            )
        self.plan.require_divisible(self.worker[1], "workers")
        self.plan.require_full_batches("DALI")
        if self.size is not None:
            _require_resizable(self.preparation)
        if self.device not in ("cpu", "gpu"):
            raise unknown("device", self.device, ("cpu", "gpu"))
        require_uncompressed(self.shards)
        refusals = []
        for name, feature in self.preparation.features.items():
            reason = _refusal(feature, is_resized=self.size is not None)
            if reason is not None:
                refusals.append(f"  {name}: {reason}")
        if refusals:
            lines = ["DALI cannot read some features:", *refusals, "Choose the others with features=[...]."]
            raise UsageError("\n".join(lines))
        _, workers = self.worker
        if self.records < workers:
            raise UsageError(f"DALI cannot share {self.records} records among {workers} workers.")
        if self.plan.training and self.shuffled_records < self.records:
            self._require_mixed()

    def _require_mixed(self) -> None:
        """DALI only shuffles neighbouring records, so from sorted ones it makes batches of one class."""
        # Like a slice, a buffer holds a part of each write, and how small that part is does not matter.
        parts = tuple(replace(span, stop=span.start + 1) for span in self.plan.spans)
        own = self.ingredient
        buffer = replace(own.selection, name="the buffer in which DALI shuffles", spans=parts)
        require_fair(own.root, own.manifest, buffer, names_in(self.preparation.outputs.targets), [])

    @property
    def shards(self) -> list[Shard]:
        return [span.shard for span in self.plan.spans]

    @property
    def names(self) -> list[str]:
        """The feature behind each output of the pipeline."""
        return list(self.preparation.features)

    @property
    def records(self) -> int:
        return self.plan.record_count

    @property
    def steps(self) -> int:
        return math.ceil(self.records / self.plan.batch_size)

    @property
    def shuffled_records(self) -> int:
        """How many records a worker holds at once."""
        _, workers = self.worker
        fitting = _SHUFFLE_BYTES * self.records // sum(shard.bytes for shard in self.shards)
        return max(1, min(fitting, _MOST_SHUFFLED, self.records // workers))

    def pipeline(self) -> Any:
        """A new `nvidia.dali.Pipeline`, whose `run()` gives this worker's share of a batch, in the order of `names`."""
        return self._pipeline(self.names)

    def dataset(self) -> Any:
        """A `DALIDataset` with static shapes, in the form of the Reader's own batches."""
        try:
            import tensorflow as tf
            from nvidia.dali.plugin.tf import DALIDataset
        except ImportError as error:
            raise UsageError("This needs DALI's TensorFlow plugin; docs/install.md tells how to install it.") from error
        structure = {
            name: tf.TensorSpec([self._share, *self._shape(feature)], tf.as_dtype(batch_dtype(feature)), name)
            for name, feature in self.preparation.features.items()
        }
        device = "/cpu:0"
        if self.plan.training:
            # tf.data has no map on a GPU, so DALI's outputs are put in their final form at once.
            # Nothing that DALI reads has padding or gaps, so there is nothing to weigh.
            structure = replace(self.preparation.outputs, weighs_training=False).for_training(structure)
            if self.device == "gpu":
                device = f"/gpu:{self._gpu}"
        specs = tf.nest.flatten(structure)
        with tf.device(device):
            batches = DALIDataset(
                self._pipeline([spec.name for spec in specs]),
                output_dtypes=tuple(spec.dtype for spec in specs),
                output_shapes=tuple(spec.shape for spec in specs),
                fail_on_device_mismatch=False,
                **self._placement(),
            )
            dataset = tf.data.experimental.from_variant(tf.data.experimental.to_variant(batches), structure)
        options = tf.data.Options().merge(batches.options())
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        if not self.plan.training:
            dataset = self._one_pass(dataset)
        return dataset.with_options(options)

    def _one_pass(self, batches: Any) -> Any:
        """Evaluation's `steps` batches, with their padding marked."""
        import tensorflow as tf

        from shardwright.readers.tf.ops import TENSORFLOW, as_is

        order = self._order

        def mark(step: Any, batch: dict[str, Any]) -> Any:
            positions = order.position_at(step, 0, tf.range(order.share, dtype=tf.int64))
            is_real = tf.ensure_shape(order.is_real(positions), [order.share])
            return self.preparation.outputs.for_evaluation(batch, is_real, order.weight, TENSORFLOW)

        batches = batches.take(self.steps).enumerate().map(as_is(mark))
        return batches.apply(tf.data.experimental.assert_cardinality(self.steps))

    @property
    def _order(self) -> EvaluationOrder:
        """DALI divides the records among the workers as a padded evaluation does."""
        index, workers = self.worker
        return EvaluationOrder(
            record_count=self.records, batch_size=self.plan.batch_size, worker=index, workers=workers, pad=True
        )

    @property
    def _share(self) -> int:
        _, workers = self.worker
        return self.plan.batch_size // workers

    @property
    def _gpu(self) -> int | None:
        if self.device == "gpu":
            return self.device_id or 0
        return None

    def _shape(self, feature: Feature) -> Sequence[int | None]:
        if self.size and feature.traits.is_picture:
            return (*self.size, feature.shape[2])
        return feature.shape

    def _placement(self) -> dict[str, Any]:
        return {"batch_size": self._share, "num_threads": self.threads or available_cores(), "device_id": self._gpu}

    def _pipeline(self, names: Sequence[str]) -> Any:
        try:
            from nvidia import dali
            from nvidia.dali import tfrecord
        except ImportError as error:
            raise missing_extra("NVIDIA DALI", "dali-cuda12") from error
        shards = [shard for shard in self.shards if shard.records]
        index, workers = self.worker
        paths = cache.shard_paths(self.ingredient.root, shards)
        self._check_own_shards(shards, paths)
        pipeline = dali.Pipeline(seed=self.plan.seed % _SEED_LIMIT, **self._placement())
        with pipeline:
            parsed = dali.fn.readers.tfrecord(
                path=paths,
                index_path=[self._index_path(shard) for shard in shards],
                features={name: _spec(tfrecord, feature) for name, feature in self.preparation.features.items()},
                shard_id=index,
                num_shards=workers,
                stick_to_shard=True,
                pad_last_batch=not self.plan.training,
                random_shuffle=self.plan.training,
                initial_fill=self.shuffled_records,
                tensor_init_bytes=_FIRST_BUFFER_BYTES,
                name="Reader",
            )
            pipeline.set_outputs(*(self._decode(dali, parsed[name], name) for name in names))
        return pipeline

    def _check_own_shards(self, shards: Sequence[Shard], paths: Sequence[str]) -> None:
        """DALI verifies no checksums, so each version of a file is read once for that, and noted in the cache."""
        own, first = self._order.own_records, 0
        for shard, path in zip(shards, paths, strict=True):
            is_own, first = first < own.stop and own.start < first + shard.records, first + shard.records
            if not is_own:
                continue
            url = storage.join(self.ingredient.root, shard.path)
            with storage.explain_errors():
                _, version = storage.stamp(url)
            note = cache.cache_folder("dali", cache.cache_name(url, shard, version) + ".checked")
            if not os.path.exists(note):
                for _frames in read_frames(self.ingredient.root, replace(shard, path=path)):
                    pass
                storage.write(note, b"", sync=False)

    def _index_path(self, shard: Shard) -> str:
        path = cache.cache_folder(
            "dali", cache.cache_name(storage.join(self.ingredient.root, shard.path), shard) + ".idx"
        )
        if not os.path.exists(path):
            write_index(self.ingredient.root, shard, path)
        return path

    def _decode(self, dali: Any, stored: Any, name: str) -> Any:
        feature = self.preparation.features[name]
        if feature.encoding == "image":
            value = _decode_image(dali, stored, feature, self.device)
        else:
            value = _decode_array(dali, stored, feature)
            if self.device == "gpu":
                value = value.gpu()
        if self.size and feature.traits.is_picture:
            return _resize(dali, value, self.size, is_mask=name in _mask_names(self.preparation))
        return value


def _spec(tfrecord: Any, feature: Feature) -> Any:
    if feature.encoding == "int64_list":
        return tfrecord.FixedLenFeature(list(feature.shape), tfrecord.int64, 0)
    if feature.encoding == "float_list":
        return tfrecord.FixedLenFeature(list(feature.shape), tfrecord.float32, 0.0)
    return tfrecord.FixedLenFeature((), tfrecord.string, "")


def _dali_type(dali: Any, feature: Feature) -> Any:
    name = batch_dtype(feature)
    return getattr(dali.types, _FLOAT_TYPES.get(name, name.upper()))


def _decode_image(dali: Any, stored: Any, feature: Feature, device: str) -> Any:
    return dali.fn.decoders.image(
        stored,
        device="mixed" if device == "gpu" else "cpu",
        output_type=dali.types.GRAY if feature.shape[2] == _GREY_CHANNELS else dali.types.RGB,
        dtype=_dali_type(dali, feature),
        adjust_orientation=False,
        jpeg_fancy_upsampling=True,
    )


def _decode_array(dali: Any, stored: Any, feature: Feature) -> Any:
    dtype = _dali_type(dali, feature)
    if feature.encoding == "raw":
        if feature.shape:
            return dali.fn.reinterpret(stored, dtype=dtype, shape=list(feature.shape))
        return dali.fn.squeeze(dali.fn.reinterpret(stored, dtype=dtype, shape=[1]), axes=[0])
    if batch_dtype(feature) in ("int64", "float32"):  # The lists hold these already.
        return stored
    return dali.fn.cast(stored, dtype=dtype)


def _resize(dali: Any, pixels: Any, size: tuple[int, int], *, is_mask: bool) -> Any:
    pixels = dali.fn.reshape(pixels, layout="HWC")
    if is_mask:
        return dali.fn.resize(pixels, size=list(size), interp_type=dali.types.INTERP_NN, antialias=False)
    return dali.fn.resize(pixels, size=list(size), interp_type=dali.types.INTERP_CUBIC, antialias=True)
