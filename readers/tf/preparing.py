"""From serialized records to static tensors: parse, transform, pad."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.format import hashing, tpu
from shardwright.format.feature import Feature, shape_text
from shardwright.format.statistics import Statistics
from shardwright.readers.tf import parsing
from shardwright.readers.tf.parsing import Tensors
from shardwright.readers.tf.roles import Roles
from shardwright.readers.tf.transforms import Transform


def padding_targets(features: Mapping[str, Feature], pad_to: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The padded shape of each variable feature. An image is only padded if it is asked for."""
    targets = {}
    for name, feature in features.items():
        if name in pad_to:
            targets[name] = _target(name, feature, pad_to[name])
        elif feature.variable_axes and not feature.is_image and feature.max_shape is not None:
            targets[name] = feature.max_shape
    return targets


def _target(name: str, feature: Feature, given: Any) -> tuple[int, ...]:
    sizes = list(given) if isinstance(given, Sequence) else [given] * feature.variable_axes
    if len(sizes) == len(feature.shape):
        sizes = [size for size, fixed in zip(sizes, feature.shape, strict=True) if fixed is None]
    if not sizes or len(sizes) != feature.variable_axes or not all(hasattr(s, "__index__") and s >= 0 for s in sizes):
        raise UsageError(f"pad_to needs a size for each variable axis of {name!r}, which is {feature.describe()}.")
    return tuple(int(sizes.pop(0)) if size is None else size for size in feature.shape)


@dataclass(frozen=True)
class Preparation:
    """`masks` names arrays that the user says are masks; `found` holds the split's statistics."""

    features: Mapping[str, Feature]
    targets: Mapping[str, tuple[int, ...]]
    transforms: Sequence[Callable[[Any, Any], Any]]
    masks: Sequence[str]
    found: Statistics
    seed: int

    def __post_init__(self) -> None:
        for name, target in self.targets.items():
            longest = self.found.get(name, {}).get("max_shape", target)
            if not self.transforms and any(have > room for have, room in zip(longest, target, strict=True)):
                raise UsageError(
                    f"Feature {name!r} reaches the shape {shape_text(longest)}, more than pad_to allows "
                    f"({shape_text(target)}). Nothing is cut in silence: pad to more, or cut it in a transform."
                )

    @property
    def is_per_record(self) -> bool:
        simple = (
            parsing.can_parse_batched(f) and (n in self.targets or not f.variable_axes)
            for n, f in self.features.items()
        )
        return bool(self.transforms) or not all(simple)

    def batch(self, serialized: Any) -> Tensors:
        return parsing.parse_batch(serialized, self.features, self.targets)

    def untransformed(self, serialized: Any) -> Tensors:
        return self._padded(parsing.parse_record(serialized, self.features))

    def record(self, serialized: Any, position: Any) -> Tensors:
        """`position` numbers the record among all that any worker reads, and seeds the transforms."""
        record, roles = parsing.parse_record(serialized, self.features), self._roles()
        for index, transform in enumerate(self.transforms):
            seed = tf.stack([tf.constant(hashing.salt(self.seed, f"transform {index}") >> 1, tf.int64), position])
            if isinstance(transform, Transform):
                record = transform.apply(record, seed, roles)
                continue
            result = tf.function(lambda r, s, transform=transform: transform(dict(r), s))(record, seed)
            if not isinstance(result, Mapping):
                raise UsageError(
                    f"A transform must return the record as a dict; {transform!r} gave {type(result).__name__}."
                )
            # The user's function may have moved any axis.
            roles.smallest.clear()
            for name in record.keys() & result.keys():
                if result[name].shape != record[name].shape:
                    roles.channels_first.pop(name, None)
            record = dict(result)
        return self._padded(record)

    def _roles(self) -> Roles:
        roles = Roles(dict.fromkeys(self.masks, "mask"))
        for name, feature in self.features.items():
            if feature.is_image:
                roles.kinds.setdefault(name, feature.kind)
                roles.channels_first[name] = False
                if "min_shape" in (summary := self.found.get(name, {})):
                    roles.smallest[name], roles.largest[name] = summary["min_shape"][:2], summary["max_shape"][:2]
        return roles

    def _padded(self, record: Tensors) -> Tensors:
        for name, target in self.targets.items():
            value = record.get(name)
            if value is not None and not value.shape.is_fully_defined() and value.shape.is_compatible_with(target):
                record.update(parsing.padded(name, value, self.features[name], target))
        return record


def require_static(record: Tensors, features: Mapping[str, Feature]) -> None:
    for name, value in record.items():
        if not value.shape.is_fully_defined():
            shape = "unknown" if value.shape.rank is None else shape_text(value.shape.as_list())
            if name in features and features[name].is_image:
                fix = "Add sw.transforms.Resize(size), CenterCrop(size) or RandomCrop(size) to transforms=[...]"
            else:
                fix = "End the transform that makes it with tf.ensure_shape"
            raise UsageError(f"Feature {name!r} has the shape {shape}, and batches need a static one. {fix}.")


def for_tpu(record: Tensors) -> Tensors:
    graph = tf.compat.v1.get_default_graph().as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    if any("PyFunc" in node.op for node in nodes):
        raise UsageError(
            "A transform calls Python (tf.py_function or tf.numpy_function), which a TPU's host cannot run."
        )
    wanted = {name: tpu.infeed_dtype(value.dtype.name) for name, value in record.items()}
    if refused := [
        f"Feature {name!r}: {tpu.refusal(name, record[name].dtype.name)}." for name in record if not wanted[name]
    ]:
        raise UsageError("\n".join(refused))
    return {name: tf.cast(value, wanted[name]) for name, value in record.items()}
