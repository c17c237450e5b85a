"""A `Preparation` in the graph: from serialized records to static tensors, by parsing, transforming and padding."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError, unknown
from shardwright.format import hashing
from shardwright.readers.outputs import companions, real_elements
from shardwright.readers.preparation import Preparation, ValueType, asked_shape, tpu_dtypes, variable_axes
from shardwright.readers.tf import parsing
from shardwright.readers.tf.ops import as_is
from shardwright.readers.tf.parsing import Tensors
from shardwright.readers.tf.roles import Roles, bounded
from shardwright.readers.tf.transforms import Transform
from shardwright.schema.feature import PRESENT
from shardwright.schema.kinds import Shape

PaddedAxes = dict[str, tuple[int, ...]]
_AS_NUMPY = SimpleNamespace(take=tf.gather, where=tf.where, equal=tf.equal)
_FIRST_AXIS = (0,)  # Of a value that a function padded itself, and gave a length.


def can_prepare_batches(preparation: Preparation) -> bool:
    """Whether a whole batch can be parsed at once, which is several times faster than each record by itself."""
    if preparation.transforms:
        return False
    for name, feature in preparation.features.items():
        is_static = not feature.variable_axes or name in preparation.padded_shapes
        if not (is_static and parsing.can_parse_batched(feature)):
            return False
    return True


def prepared_batch(preparation: Preparation, serialized: Any, positions: Any) -> Tensors:
    batch = parsing.parse_batch(serialized, preparation.features, preparation.padded_shapes)
    batch = preparation.time_scales.applied(batch, positions, _AS_NUMPY)
    return _finished(preparation, batch, _stored_axes(preparation))


def prepared_record(preparation: Preparation, serialized: Any, position: Any) -> Tensors:
    """`position` numbers the record among all that any worker reads, and seeds the transforms."""
    return _finished(preparation, *_padded_record(preparation, serialized, position))


@as_is
def untransformed_record(preparation: Preparation, serialized: Any) -> Tensors:
    """The schema says what is padded here. The tensors cannot, because every eager tensor has a static shape."""
    asked = {name: feature for name, feature in preparation.features.items() if name not in preparation.unasked}
    record, _ = parsing.parse_record(serialized, asked)
    axes = _stored_axes(preparation)
    for name, shape in preparation.padded_shapes.items():
        record.update(parsing.padded(name, record[name], axes[name], shape))
    return _with_pad_values(preparation, record, axes)


def trace(preparation: Preparation) -> PaddedAxes:
    """Build the graph for one record, and so raise whatever is wrong with it. Nothing is read.

    A value that a transform has marked with a `__present` of its own is in the result even if no axis is padded.
    """
    found: PaddedAxes = {}

    def prepare(position: Any, serialized: Any) -> Tensors:
        record, axes = _padded_record(preparation, serialized, position)
        stored = {name for name, feature in preparation.features.items() if feature.optional}
        found.update({name: () for name in record if name + PRESENT in record and name not in stored} | axes)
        return _finished(preparation, record, axes)

    tf.data.Dataset.from_tensors("").enumerate().map(as_is(prepare))
    return found


def _stored_axes(preparation: Preparation) -> PaddedAxes:
    return {name: preparation.variable_axes(name) for name in preparation.padded_shapes}


def _padded_record(preparation: Preparation, serialized: Any, position: Any) -> tuple[Tensors, PaddedAxes]:
    record, files = parsing.parse_record(serialized, preparation.features)
    record = preparation.time_scales.applied(record, position, _AS_NUMPY)
    roles = Roles.of(preparation, files)
    record = preparation.outputs.presence_in(record) | _transformed(preparation, record, position, roles)
    padded_axes = {}
    for name, value in list(record.items()):
        if padding := _padding(preparation, name, value, roles):
            padded_axes[name], shape = padding
            record.update(parsing.padded(name, value, padded_axes[name], shape))
    return record, padded_axes


def _padding(preparation: Preparation, name: str, value: Any, roles: Roles) -> tuple[tuple[int, ...], Any] | None:
    """The axes of a transformed value that vary, and the shape that it is padded to. None if it is not padded."""
    if value.shape.is_fully_defined():
        return None
    stored = preparation.padded_shapes.get(name)
    is_as_stored = stored is not None and value.shape.is_compatible_with(stored)
    if is_as_stored and (name in preparation.pad_to or value.shape.rank is None):
        return preparation.variable_axes(name), stored
    if value.shape.rank is None:
        return None
    axes = variable_axes(tuple(value.shape))
    if name in preparation.pad_to:
        return axes, asked_shape(name, tuple(value.shape), preparation.pad_to[name])
    if is_as_stored:  # A function may lose sight of a fixed size, and that must not change the companion.
        axes = preparation.variable_axes(name)
    shape = bounded(value, roles.longest.get(name))
    return None if None in shape else (axes, shape)


def _transformed(preparation: Preparation, record: Tensors, position: Any, roles: Roles) -> Tensors:
    seen = {*roles.schema, *record}
    for index, transform in enumerate(preparation.transforms):
        key = hashing.salt(preparation.seed, f"transform {index}") >> 1  # An int64 holds 63 of its bits.
        seed = tf.stack([tf.constant(key, tf.int64), position])
        if isinstance(transform, Transform):
            record = transform.apply(record, seed, roles)
        else:
            record = _user_result(transform, record, seed, roles)
        seen.update(record)
    for name in (*preparation.pad_to, *preparation.pad_values, *preparation.kinds):
        if name not in seen:
            raise unknown("feature", name, sorted(seen))
    unasked = {name for boxes in preparation.unasked for name in (boxes, *companions(boxes))}
    return {name: value for name, value in record.items() if name not in unasked}


def _user_result(transform: Callable[[Any, Any], Any], record: Tensors, seed: Any, roles: Roles) -> Tensors:
    kept: set[str] = set()

    def function(record: Tensors, seed: Any) -> Any:
        result = transform(dict(record), seed)
        if isinstance(result, Mapping):
            kept.update([name for name, value in record.items() if result.get(name) is value])
        return result

    result = tf.function(function)(record, seed)  # Inside this, AutoGraph lets the user's code branch on tensors.
    if not isinstance(result, Mapping):
        raise UsageError(f"A transform must return the record as a dict; {transform!r} gave {type(result).__name__}.")
    varying = [name for name, value in result.items() if not value.shape.is_fully_defined()]
    if varying and roles.longest:
        longest = _longest_results(tf.function(function), record, seed, roles)
        roles.longest |= {name: longest[name] for name in varying if name in longest}
    roles.forget_changed(record, result, kept)
    return dict(result)


def _longest_results(function: Any, record: Tensors, seed: Any, roles: Roles) -> dict[str, Shape]:
    """The shapes that a user's function makes of a record at its longest, where TensorFlow can tell without running it.

    So `tokens[:128]` is padded to 128. A value that turns out longer than this is an error, and is never cut.
    """
    specs = {name: tf.type_spec_from_value(value) for name, value in record.items()}
    for name, value in record.items():
        if name in roles.longest and value.shape.rank is not None:
            specs[name] = tf.TensorSpec(bounded(value, roles.longest[name]), value.dtype)
    try:
        results = function.get_concrete_function(specs, tf.type_spec_from_value(seed)).structured_outputs
    except Exception:  # It traced well for real records, and none of those need be longest in all at once.
        return {}
    return {name: tuple(value.shape) for name, value in results.items() if value.shape.is_fully_defined()}


def _with_pad_values(preparation: Preparation, tensors: Tensors, axes: PaddedAxes) -> Tensors:
    """A record or a batch, with `pad_values` in place of the zeros that it was padded with."""
    filled = dict(tensors)
    types = {name: _type_of(tensor) for name, tensor in tensors.items()}
    for name, scalar in preparation.pad_scalars(types).items():
        preparation.require_static({name: types[name]})
        is_real = real_elements(tensors, name, axes.get(name, _FIRST_AXIS))
        if is_real is not None:
            filled[name] = tf.where(is_real, tensors[name], tf.constant(scalar, tensors[name].dtype))
    return filled


def _finished(preparation: Preparation, tensors: Tensors, axes: PaddedAxes) -> Tensors:
    """The tensors that reach the batch, checked to be static, and widened for a TPU."""
    tensors = preparation.outputs.used(_with_pad_values(preparation, tensors, axes))
    types = {name: _type_of(tensor) for name, tensor in tensors.items()}
    preparation.require_static(types)
    if not preparation.for_tpu:
        return tensors
    _require_no_python()
    return {name: tf.cast(tensors[name], dtype) for name, dtype in tpu_dtypes(types).items()}


def _type_of(tensor: Any) -> ValueType:
    if tensor.shape.rank is None:
        return ValueType(tensor.dtype.name, None)
    return ValueType(tensor.dtype.name, tuple(tensor.shape.as_list()))


def _require_no_python() -> None:
    graph = tf.compat.v1.get_default_graph().as_graph_def()
    nodes = list(graph.node)
    for function in graph.library.function:
        nodes.extend(function.node_def)
    if any("PyFunc" in node.op for node in nodes):
        raise UsageError(
            "A transform calls Python (tf.py_function or tf.numpy_function), which a TPU's host cannot run."
        )
