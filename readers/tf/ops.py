"""The few things that the graph needs from below TensorFlow's everyday API. Every raw op is used here, and guarded.

A raw op may go, or change its arguments, in a later TensorFlow. Calling it then raises one of `_CHANGED`.

Two ops log a line once in a process, which only a setting from before TensorFlow's import could prevent: the buffer
size, at the first TFRecord file, and with oneDNN on, an "error" at the first transpose of a type that oneDNN lacks.
So each is first run on next to nothing, and that one line is taken out of the standard error.
"""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework import full_type_pb2

from shardwright.errors import UsageError
from shardwright.readers.outputs import Library

_STANDARD_ERROR = 2
_BUFFER_NOTICE = b"tf_record_dataset_op.cc"
_TRANSPOSE_NOTICE = b"oneDNN supports DT_UINT8"
Function = TypeVar("Function", bound=Callable[..., Any])
_CHANGED = (AttributeError, TypeError)
_TESTED_VERSION = "2.22"
# The op leaves the inner product out of its own type, and `batch` then logs that "type inference failed".
_DATASET_OF_STRINGS = text_format.Parse(
    "type_id: TFT_PRODUCT args { type_id: TFT_DATASET args { type_id: TFT_PRODUCT "
    "args { type_id: TFT_TENSOR args { type_id: TFT_STRING } } } }",
    full_type_pb2.FullTypeDef(),
)

TENSORFLOW = Library(as_float32=lambda values: tf.cast(values, tf.float32))


def as_is(function: Function) -> Function:
    """Spare a function AutoGraph's rewriting, which takes seconds and garbles errors."""
    return cast(Function, tf.autograph.experimental.do_not_convert(function))


def open_run(path: Any, compression: Any, buffer_size: Any, offset: Any, length: Any) -> Any:
    """A dataset of the `length` serialized records that start at byte `offset` of a shard."""
    return _records_from(path, compression, buffer_size, offset).take(length)


def open_whole_run(path: Any, compression: Any, buffer_size: Any, offset: Any, length: Any) -> Any:
    """The same records as the one batch of a dataset."""
    return _records_from(path, compression, buffer_size, offset).batch(length).take(1)


def _open_nothing() -> None:
    tf.raw_ops.TFRecordDatasetV2(filenames="", compression_type="", buffer_size=0, byte_offsets=0)


def _records_from(path: Any, compression: Any, buffer_size: Any, offset: Any) -> Any:
    try:
        drop_buffer_notice(_open_nothing)
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=path, compression_type=compression, buffer_size=buffer_size, byte_offsets=offset
        )
        variant.op.experimental_set_type(_DATASET_OF_STRINGS)
    except _CHANGED as error:
        # tf.data.TFRecordDataset cannot seek. Skipping up to each run would read a shard hundreds of times an epoch.
        raise UsageError(
            f"TensorFlow {tf.__version__} cannot start reading in the middle of a shard: it lacks the op "
            f"TFRecordDatasetV2 with byte_offsets. Install TensorFlow {_TESTED_VERSION}, or upgrade shardwright."
        ) from error
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def read_runs(runs: Any) -> Any:
    """The records of a dataset of `open_run`'s arguments, run after run.

    This is `runs.flat_map(open_run)`, with `open_run` kept on the calling thread. Handing each of its ops to the thread
    pool costs more than the op, and only the raw op has a switch for that.
    """
    opening = tf.function(lambda *run: tf.data.experimental.to_variant(open_run(*run)), autograph=False)
    traced = opening.get_concrete_function(*runs.element_spec)
    try:
        variant = tf.raw_ops.MapDataset(
            input_dataset=tf.data.experimental.to_variant(runs),
            other_arguments=[],
            f=traced,
            output_types=[tf.variant],
            output_shapes=[tf.TensorShape([])],
            use_inter_op_parallelism=False,
            preserve_cardinality=True,
        )
    except _CHANGED:
        return runs.flat_map(as_is(open_run))
    opened = tf.data.experimental.from_variant(variant, tf.data.DatasetSpec(tf.TensorSpec([], tf.string)))
    return opened.flat_map(as_is(lambda records: records))


def random_token() -> Any:
    """An int64 that no seed fixes. The usual random ops repeat themselves under a seed, or are refused without one."""
    try:
        return tf.raw_ops.NonDeterministicInts(shape=tf.constant([], tf.int64))
    except _CHANGED as error:
        raise _cannot_relay("NonDeterministicInts") from error


def slow_down(numbers: Any, microseconds: int) -> Any:
    """A dataset of int64 scalars, with a sleep before each. Dropping the iterator ends the sleep."""
    try:
        variant = tf.raw_ops.SleepDataset(
            input_dataset=tf.data.experimental.to_variant(numbers),
            sleep_microseconds=microseconds,
            output_types=[tf.int64],
            output_shapes=[[]],
        )
    except _CHANGED as error:
        raise _cannot_relay("SleepDataset") from error
    return tf.data.experimental.from_variant(variant, numbers.element_spec)


def _cannot_relay(op: str) -> UsageError:
    return UsageError(
        f"TensorFlow {tf.__version__} cannot be handed records from a store: it lacks the op {op}. "
        f"Install TensorFlow {_TESTED_VERSION}, or upgrade shardwright."
    )


@functools.cache
def drop_buffer_notice(open_nothing: Callable[[], object]) -> None:
    _drop(_BUFFER_NOTICE, open_nothing)


@functools.cache
def drop_transpose_notice() -> None:
    _drop(_TRANSPOSE_NOTICE, _transpose_a_byte)


def _transpose_a_byte() -> None:
    with tf.device("CPU:0"):
        tf.transpose(tf.constant([[0]], tf.uint8))


def _drop(notice: bytes, cause: Callable[[], object]) -> None:
    with tf.init_scope():
        if not tf.executing_eagerly():  # Nothing can run yet, so a v1 Session logs the line.
            return
        with contextlib.suppress(OSError), _without_lines_of(notice):
            cause()


@contextlib.contextmanager
def _without_lines_of(text: bytes) -> Iterator[None]:
    """Hold back what any thread writes to the standard error, and then pass on the lines that lack `text`."""
    with open(os.dup(_STANDARD_ERROR), "wb") as real, tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(real.fileno(), _STANDARD_ERROR)
            held.seek(0)
            real.writelines(line for line in held if text not in line)
