"""A split through NVIDIA DALI."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright import storage
from shardwright.cores import available_cores
from shardwright.errors import UsageError, missing_extra, unknown
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.manifest import Shard
from shardwright.readers import cache, dali_index
from shardwright.readers.tf.outputs import Outputs
from shardwright.readers.tf.parsing import tensor_dtype
from shardwright.readers.tf.stream import as_is

_SHUFFLE_BYTES = 256_000_000
_TYPES = {"float32": "FLOAT", "float16": "FLOAT16", "float64": "FLOAT64"}


def _refusal(feature: Feature, is_resized: bool) -> str | None:
    if feature.optional:
        return "it has missing values, and DALI gives no default for them"
    if feature.dtype in (*dtypes.STRINGS, *dtypes.COMPLEX, "bfloat16"):
        return f"DALI has no type for {feature.dtype}"
    if feature.encoding == "image":
        if feature.shape[2] == 4:
            return "DALI cannot be told to decode to 4 channels"
        return "its size varies; pass dali(size=...)" if feature.variable_axes and not is_resized else None
    return "its shape varies, or is empty" if feature.variable_axes or not feature.fixed_size else None


@dataclass(frozen=True, kw_only=True)
class DaliReader:
    """What `Reader.dali` gives: a DALI `pipeline()`, or a `dataset()` for Keras.

    Each worker keeps to its own range of the records. In training DALI shuffles that within a buffer,
    so convert with --shuffle. DALI checks no checksums.
    """

    root: str
    shards: Sequence[Shard]
    features: Mapping[str, Feature]
    outputs: Outputs
    batch_size: int
    training: bool
    seed: int
    worker: tuple[int, int]
    device: str
    device_id: int | None
    threads: int | None
    size: tuple[int, int] | None

    def __post_init__(self) -> None:
        if self.device not in ("cpu", "gpu"):
            raise unknown("device", self.device, ("cpu", "gpu"))
        dali_index.require_uncompressed(self.shards)
        if refused := [
            f"  {n}: {reason}" for n, f in self.features.items() if (reason := _refusal(f, self.size is not None))
        ]:
            raise UsageError(
                "\n".join(["DALI cannot read some features:", *refused, "Choose the others with features=[...]."])
            )
        if self.records < self.worker[1]:
            raise UsageError(f"DALI cannot share {self.records} records among {self.worker[1]} workers.")

    @property
    def names(self) -> list[str]:
        """The feature behind each output of the pipeline."""
        return list(self.features)

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def steps(self) -> int:
        return math.ceil(self.records / self.batch_size)

    def pipeline(self) -> Any:
        """A new `nvidia.dali.Pipeline`, whose `run()` gives this worker's share of a batch, in the order of `names`."""
        return self._pipeline(self.names)

    def dataset(self) -> Any:
        """A `DALIDataset` with static shapes, in the form of the Reader's own batches."""
        try:
            from nvidia.dali.plugin.tf import DALIDataset
        except ImportError as error:
            raise UsageError("This needs DALI's TensorFlow plugin; docs/dali.md tells how to install it.") from error
        index, workers = self.worker
        share = self.batch_size // workers
        specs = {n: tf.TensorSpec([share, *self._shape(f)], tensor_dtype(f), n) for n, f in self.features.items()}
        # tf.data has no map on a GPU, so in training DALI's outputs are put in their final order at once.
        structure = self.outputs.arranged(specs, None, 0) if self.training else specs
        flat = tf.nest.flatten(structure)
        with tf.device(f"/gpu:{self.device_id or 0}" if self.device == "gpu" and self.training else "/cpu:0"):
            batches = DALIDataset(
                self._pipeline([spec.name for spec in flat]),
                output_dtypes=tuple(spec.dtype for spec in flat),
                output_shapes=tuple(spec.shape for spec in flat),
                fail_on_device_mismatch=False,
                **self._placement(),
            )
            dataset = tf.data.experimental.from_variant(tf.data.experimental.to_variant(batches), structure)
        options = tf.data.Options().merge(batches.options())
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        if not self.training:
            own = self.records * (index + 1) // workers - self.records * index // workers

            def marked(step: Any, batch: dict[str, Any]) -> Any:
                real = tf.ensure_shape(step * share + tf.range(share, dtype=tf.int64) < own, [share])
                return self.outputs.arranged(batch, real, self.steps * self.batch_size / self.records)

            dataset = (
                dataset.take(self.steps)
                .enumerate()
                .map(as_is(marked))
                .apply(tf.data.experimental.assert_cardinality(self.steps))
            )
        return dataset.with_options(options)

    def _shape(self, feature: Feature) -> Sequence[int | None]:
        return (*self.size, feature.shape[2]) if self.size and feature.is_image else feature.shape

    def _placement(self) -> dict[str, Any]:
        device_id = (self.device_id or 0) if self.device == "gpu" else None
        return {
            "batch_size": self.batch_size // self.worker[1],
            "num_threads": self.threads or available_cores(),
            "device_id": device_id,
        }

    def _pipeline(self, names: Sequence[str]) -> Any:
        try:
            from nvidia import dali
            from nvidia.dali import tfrecord
        except ImportError as error:
            raise missing_extra("NVIDIA DALI", "dali") from error
        shards = [shard for shard in self.shards if shard.records]
        indexes = [
            cache.cache_folder("dali", cache.cache_name(storage.join(self.root, s.path), s) + ".idx") for s in shards
        ]
        for shard, path in zip(shards, indexes, strict=True):
            if not os.path.exists(path):
                dali_index.write_index(self.root, shard, path)
        lists = {"int64_list": (tfrecord.int64, 0), "float_list": (tfrecord.float32, 0.0)}
        specs = {
            name: tfrecord.FixedLenFeature(list(f.shape), *lists[f.encoding])
            if f.encoding in lists
            else tfrecord.FixedLenFeature((), tfrecord.string, "")
            for name, f in self.features.items()
        }
        held = _SHUFFLE_BYTES * self.records // sum(shard.bytes for shard in shards)
        pipeline = dali.Pipeline(seed=self.seed % (1 << 31), **self._placement())
        with pipeline:
            parsed = dali.fn.readers.tfrecord(
                path=cache.shard_paths(self.root, shards),
                index_path=indexes,
                features=specs,
                shard_id=self.worker[0],
                num_shards=self.worker[1],
                stick_to_shard=True,
                pad_last_batch=not self.training,
                random_shuffle=self.training,
                initial_fill=max(1, min(held, 10_000, self.records // self.worker[1])),
                tensor_init_bytes=1024,
                name="Reader",
            )
            pipeline.set_outputs(*(self._decoded(dali, parsed[name], self.features[name]) for name in names))
        return pipeline

    def _decoded(self, dali: Any, value: Any, feature: Feature) -> Any:
        name = tensor_dtype(feature).name
        dtype = getattr(dali.types, _TYPES.get(name, name.upper()))
        if feature.encoding == "image":
            value = dali.fn.decoders.image(
                value,
                device="mixed" if self.device == "gpu" else "cpu",
                output_type=dali.types.GRAY if feature.shape[2] == 1 else dali.types.RGB,
                dtype=dtype,
                adjust_orientation=False,
                jpeg_fancy_upsampling=True,
            )
        else:
            if feature.encoding == "raw":
                value = dali.fn.reinterpret(value, dtype=dtype, shape=list(feature.shape or [1]))
                value = value if feature.shape else dali.fn.squeeze(value, axes=[0])
            elif name not in ("int64", "float32"):
                value = dali.fn.cast(value, dtype=dtype)
            value = value.gpu() if self.device == "gpu" else value
        if self.size and feature.is_image:
            is_mask = feature.traits.holds_ids
            method = dali.types.INTERP_NN if is_mask else dali.types.INTERP_CUBIC
            value = dali.fn.resize(
                dali.fn.reshape(value, layout="HWC"), size=list(self.size), interp_type=method, antialias=not is_mask
            )
        return value
