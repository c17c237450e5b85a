"""Keeps the Reader from adding to TensorFlow's log.

The first TFRecord file that a process opens makes TensorFlow log its buffer size, whatever that is, and only a setting
from before its import could prevent it. So we open nothing once, and take that one line out of the standard error.
"""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator

import tensorflow as tf

_STANDARD_ERROR = 2
_NOTICE = b"tf_record_dataset_op.cc"


@functools.cache
def drop_buffer_notice(open_nothing: Callable[[], object]) -> None:
    with tf.init_scope():
        if not tf.executing_eagerly():  # Nothing can run yet, so a v1 Session logs the line.
            return
        with contextlib.suppress(OSError), _without_lines_of(_NOTICE):
            open_nothing()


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
