"""The operations of `transforms/backend.py` in TensorFlow, which that module describes.

The parser always builds the op that decodes a whole image. A crop that still finds that very tensor in the record asks
its `File` for the size and the window instead. Nothing then uses the whole image, and TensorFlow never runs that op.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from shardwright.readers.tf.ops import drop_transpose_notice
from shardwright.readers.tf.parsing import File, Tensors
from shardwright.readers.transforms.backend import Backend, Derivation, Window
from shardwright.readers.transforms.base import Transform
from shardwright.readers.transforms.id_tables import FIRST_ID, UNKNOWN_ID, IdTable
from shardwright.readers.transforms.resampling import tile_along_rows
from shardwright.readers.transforms.roles import PLANE_AXES, SIGNAL_AXES, Roles, Types, ValueType
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.kinds import Shape

# By device. TensorFlow never frees a table, unless it is anonymous, and a dataset with one of those cannot be sent.
_HASH_TABLES: WeakKeyDictionary[IdTable, dict[str, Any]] = WeakKeyDictionary()


def types_of(tensors: Mapping[str, Any]) -> Types:
    """The dtypes, and the shapes as far as the graph knows them."""
    return {
        name: ValueType(tensor.dtype.name, tuple(tensor.shape) if tensor.shape else (), has_rank=bool(tensor.shape))
        for name, tensor in tensors.items()
    }


def call_transform(transform: Transform, record: Mapping[str, Any], seed: Any) -> Tensors:
    """Apply a transform to tensors that no Reader has described."""
    tensors = {name: tf.convert_to_tensor(value) for name, value in record.items()}
    return transform.plan(types_of(tensors), Roles()).run(tensors, TensorFlow(), StatelessDraws(seed))


class StatelessDraws:
    def __init__(self, seed: Any) -> None:
        self._seed = seed

    def uniform(self, function: Derivation, *shape: int) -> Sequence[Any]:
        return function(tf.random.stateless_uniform(shape, self._seed), TensorFlow())

    def integers(self, count: int) -> Any:
        return tf.random.stateless_uniform([count], self._seed, 0, tf.int32.max, tf.int32)


class TensorFlow(Backend):
    """`files` are those from which some of a record's tensors are decoded."""

    where = staticmethod(tf.where)
    minimum = staticmethod(tf.minimum)
    maximum = staticmethod(tf.maximum)
    equal = staticmethod(tf.equal)
    sqrt = staticmethod(tf.sqrt)
    rint = staticmethod(tf.round)
    all = staticmethod(tf.reduce_all)
    any = staticmethod(tf.reduce_any)
    min = staticmethod(tf.reduce_min)
    greatest = staticmethod(tf.reduce_max)
    arange = staticmethod(tf.range)
    concat = staticmethod(tf.concat)
    stack = staticmethod(tf.stack)
    flatnonzero = staticmethod(lambda flags: tf.where(flags)[:, 0])

    def __init__(self, files: Iterable[File] = ()) -> None:
        self._files = list(files)

    def transpose(self, values: Any, axes: Any) -> Any:
        if values.dtype not in (tf.float32, tf.float64):
            drop_transpose_notice()
        return tf.transpose(values, axes)

    def take(self, values: Any, indices: Any, axis: int = 0) -> Any:
        return tf.gather(values, indices, axis=axis)

    def cast(self, values: Any, dtype: str) -> Any:
        if tf.is_tensor(values):
            return tf.cast(values, dtype)
        return tf.constant(np.asarray(values, dtypes.numpy_dtype(dtype)))

    def shape(self, values: Any) -> Any:
        return tf.shape(values)

    def with_shape(self, values: Any, shape: Shape) -> Any:
        values.set_shape(shape)
        return values

    def require(self, values: Any, condition: Any, message: str, *shown: Any) -> Any:
        with tf.control_dependencies([tf.debugging.Assert(condition, [message, *shown])]):
            return tf.identity(values)

    def fill(self, values: Any, is_kept: Any, scalar: Any) -> Any:
        blank = scalar if values.dtype == tf.string else np.asarray(scalar, values.dtype.as_numpy_dtype)
        return tf.where(is_kept, values, tf.constant(blank, values.dtype))

    def rescale(self, values: Any, origin: Array, factor: Array) -> Any:
        floats, shape = tf.cast(values, origin.dtype), tuple(values.shape) if values.shape else ()
        origin, factor = tile_along_rows(origin, shape), tile_along_rows(factor, shape)
        return (floats - origin if origin.any() else floats) * factor

    def one_hot(self, ids: Any, count: int, axis: int) -> Any:
        return tf.one_hot(ids, count, axis=axis)

    def look_up(self, arrays: Sequence[Any], table: IdTable) -> list[Any]:
        if not len(table.values):  # TensorFlow refuses an empty table.
            return [tf.fill(tf.shape(values), tf.constant(UNKNOWN_ID, tf.int64)) for values in arrays]
        with tf.init_scope(), tf.device("CPU:0"):  # Outside the function, which would fill it at every call.
            built = _HASH_TABLES.setdefault(table, {}) if tf.executing_eagerly() else {}
            if (device := tf.identity(0.0).device) not in built:
                built[device] = _build_hash_table(table)
        return [built[device].lookup(tf.cast(values, built[device].key_dtype)) for values in arrays]

    def open_grid(self, values: Any, axes: int) -> tuple[Any, Window]:
        for file in self._files:
            if file.pixels is values:
                return file.open()

        def window(corner: Any, size: Any) -> Any:
            around = [[values.shape.rank - 1 - axes, 1]]  # The other axes stay whole.
            return tf.slice(values, tf.pad(corner, around), tf.pad(size, around, constant_values=-1))

        return tf.shape(values)[-axes - 1 : -1], window

    def mirror(self, values: Any, is_mirrored: Any) -> Any:
        axes = tf.where(is_mirrored)[:, 0] + (values.shape.rank - 1 - is_mirrored.shape[0])
        # Given no axis, the op would still copy the values, and more slowly than it mirrors them.
        return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(values, axes), lambda: values)

    def interpolate(self, values: Any, size: Any, method: str, *, antialias: bool) -> Any:
        floats = tf.cast(values, tf.float32)  # The ops take integers too, but more slowly.
        if method == "bilinear" and not antialias and values.dtype in (tf.uint8, tf.uint16):
            # The commonest case cannot leave the input's range, and to add a half is the fastest way to round.
            return tf.cast(_resize(floats, size, method, antialias) + 0.5, values.dtype)
        result = tf.clip_by_value(_resize(floats, size, method, antialias), *_range_of(floats, values.dtype))
        if values.dtype.is_integer:
            return tf.saturate_cast(tf.round(result), values.dtype)
        return tf.cast(result, values.dtype)


def _build_hash_table(table: IdTable) -> Any:
    values = table.values.to_numpy(zero_copy_only=False)
    keys = tf.constant(values if table.holds_strings else values.view(np.int64))
    pairs = tf.lookup.KeyValueTensorInitializer(keys, tf.range(FIRST_ID, len(table), dtype=tf.int64))
    return tf.lookup.StaticHashTable(pairs, UNKNOWN_ID)


def _range_of(floats: Any, dtype: Any) -> tuple[Any, Any]:
    """The least and the greatest number. One NaN must not become the bound of all others."""
    if not dtype.is_floating:
        return tf.reduce_min(floats), tf.reduce_max(floats)
    is_nan = tf.math.is_nan(floats)
    return tf.reduce_min(tf.where(is_nan, np.inf, floats)), tf.reduce_max(tf.where(is_nan, -np.inf, floats))


def _resize(values: Any, size: Any, method: str, antialias: bool) -> Any:
    """TensorFlow resizes only planes. A signal is a plane of one column, and so is a volume's depth."""
    axes = size.shape[0]
    if axes > SIGNAL_AXES:
        values = tf.image.resize(values, size[-PLANE_AXES:], method, antialias=antialias)
    if axes != PLANE_AXES:
        shape, rank = tf.shape(values), values.shape.rank
        column = tf.image.resize(tf.reshape(values, [shape[0], 1, -1]), [size[0], 1], method, antialias=antialias)
        values = tf.ensure_shape(tf.reshape(column, tf.concat([size[:1], shape[1:]], 0)), [None] * rank)
    return values
