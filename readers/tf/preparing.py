"""A `Preparation` in the graph: from serialized records to static tensors, by parsing, transforming and padding."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.format import hashing
from shardwright.readers.padding import real_elements
from shardwright.readers.preparation import Preparation, ValueType, tpu_dtypes
from shardwright.readers.tf import parsing
from shardwright.readers.tf.ops import as_is
from shardwright.readers.tf.parsing import Tensors
from shardwright.readers.tf.roles import Roles
from shardwright.readers.tf.transforms import Transform


def can_prepare_batches(preparation: Preparation) -> bool:
    """Whether a whole batch can be parsed at once, which is several times faster than each record by itself."""
    if preparation.transforms:
        return False
    for name, feature in preparation.features.items():
        is_static = not feature.variable_axes or name in preparation.padded_shapes
        if not (is_static and parsing.can_parse_batched(feature)):
            return False
    return True


def prepared_batch(preparation: Preparation, serialized: Any) -> Tensors:
    return _finished(preparation, parsing.parse_batch(serialized, preparation.features, preparation.padded_shapes))


def prepared_record(preparation: Preparation, serialized: Any, position: Any) -> Tensors:
    """`position` numbers the record among all that any worker reads, and seeds the transforms."""
    record = _transformed(preparation, parsing.parse_record(serialized, preparation.features), position)
    for name, shape in preparation.padded_shapes.items():
        # A transform may have dropped the feature, fixed its size, or made something else of it.
        value = record.get(name)
        if value is not None and not value.shape.is_fully_defined() and value.shape.is_compatible_with(shape):
            record.update(parsing.padded(name, value, preparation.features[name], shape))
    return _finished(preparation, record)


@as_is
def untransformed_record(preparation: Preparation, serialized: Any) -> Tensors:
    """The schema says what is padded here. The tensors cannot, because every eager tensor has a static shape."""
    record = parsing.parse_record(serialized, preparation.features)
    for name, shape in preparation.padded_shapes.items():
        record.update(parsing.padded(name, record[name], preparation.features[name], shape))
    return _with_pad_values(preparation, record)


def trace(preparation: Preparation) -> None:
    """Build the graph for one record, and so raise whatever is wrong with it. Nothing is read."""
    prepare = as_is(lambda position, serialized: prepared_record(preparation, serialized, position))
    tf.data.Dataset.from_tensors("").enumerate().map(prepare)


def _transformed(preparation: Preparation, record: Tensors, position: Any) -> Tensors:
    roles = Roles.of(preparation)
    for index, transform in enumerate(preparation.transforms):
        key = hashing.salt(preparation.seed, f"transform {index}") >> 1  # An int64 holds 63 of its bits.
        seed = tf.stack([tf.constant(key, tf.int64), position])
        if isinstance(transform, Transform):
            record = transform.apply(record, seed, roles)
        else:
            result = _user_result(transform, record, seed)
            roles.forget_changed(record, result)
            record = result
    return record


def _user_result(transform: Callable[[Any, Any], Any], record: Tensors, seed: Any) -> Tensors:
    # Inside tf.function, AutoGraph lets the user's code branch on tensors.
    result = tf.function(lambda record, seed: transform(dict(record), seed))(record, seed)
    if not isinstance(result, Mapping):
        raise UsageError(f"A transform must return the record as a dict; {transform!r} gave {type(result).__name__}.")
    return dict(result)


def _with_pad_values(preparation: Preparation, tensors: Tensors) -> Tensors:
    """A record or a batch, with `pad_values` in place of the zeros that it was padded with."""
    filled = dict(tensors)
    types = {name: _type_of(tensor) for name, tensor in tensors.items()}
    for name, scalar in preparation.pad_scalars(types).items():
        preparation.require_static({name: types[name]})
        is_real = real_elements(tensors, name, preparation.variable_axes(name))
        if is_real is not None:
            filled[name] = tf.where(is_real, tensors[name], tf.constant(scalar, tensors[name].dtype))
    return filled


def _finished(preparation: Preparation, tensors: Tensors) -> Tensors:
    """The tensors that reach the batch, checked to be static, and widened for a TPU."""
    tensors = preparation.outputs.used(_with_pad_values(preparation, tensors))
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
