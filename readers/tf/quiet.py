"""Keeps the Reader from adding to TensorFlow's log.

TensorFlow logs two lines once in a process, and only a setting from before its import could prevent them: its buffer
size, at the first TFRecord file, and with oneDNN on, an "error" at the first transpose of a type that oneDNN lacks.
So we do each on next to nothing, and take that one line out of the standard error.
"""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator

import tensorflow as tf

_STANDARD_ERROR = 2
_BUFFER_NOTICE = b"tf_record_dataset_op.cc"
_TRANSPOSE_NOTICE = b"oneDNN supports DT_UINT8"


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
