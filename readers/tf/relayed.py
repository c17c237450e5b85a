"""Batches of serialized records that `readers/relay.py` fetches. Read that module first: this is the side that asks.

Every op here is TensorFlow's own. It waits by short sleeps, which end when the iterator is dropped.
"""

import re
from typing import Any

import tensorflow as tf

from shardwright.readers import relay
from shardwright.readers.order.plan import ReadPlan
from shardwright.readers.order.steps import Order
from shardwright.readers.tf.ops import as_is, open_run, random_token, slow_down

_BUFFER_BYTES = 1 << 18
_QUICK_POLLS, _QUICK_MICROSECONDS = 50, 1000
_SLOW_POLLS, _SLOW_MICROSECONDS = 360_000, 10_000  # An hour. Only a relay in a killed process takes so long.
_NO_ANSWER = "The records did not come. Is the temporary folder full, or has the process that built the dataset ended?"


def can_reach_relay() -> bool:
    """Whether a dataset that is built now sees this machine's files. That of a TPU pod's host does not."""
    if not tf.executing_eagerly():
        return True
    return bool(_exists(_literal(relay.own_relay().sign_of_life)))


def _literal(path: str) -> str:
    """A pattern that matches only `path`."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", path)


def _exists(pattern: Any) -> Any:
    return tf.size(tf.io.matching_files(pattern)) > 0


class Relayed:
    """One worker's share of the global batches."""

    def __init__(self, plan: ReadPlan, order: Order) -> None:
        own = relay.own_relay()
        self._sign_of_life = own.sign_of_life
        self._prefix, self._stream = own.add(plan, order)
        self._width = 1 if plan.series is None else plan.frames_a_row + 1  # A window's frames come with their flags.

    def batches(self, start_step: Any, size: int) -> Any:
        """Batches of `size`, which divides the worker's share of a step. Windows come end to end."""
        width, order, length = self._width, self._stream.order, self._stream.length
        last_step = order.steps

        def group(token: Any, step: Any) -> Any:
            name = tf.strings.join(["", tf.as_string(token), tf.as_string(step)], relay.SEPARATOR)
            count = tf.minimum(last_step - step, length) * order.share * width
            return self._ask(name).flat_map(as_is(lambda path: _records(path, count).batch(size * width, True)))

        def one_iterator(first: Any) -> Any:
            token = random_token()
            return tf.data.Dataset.range(first, last_step, length).flat_map(as_is(lambda step: group(token, step)))

        groups = tf.data.Dataset.from_tensors(tf.cast(start_step, tf.int64)).flat_map(as_is(one_iterator))
        return groups.prefetch(length * order.share // size)

    def _ask(self, name: Any) -> Any:
        """Ask, and give a dataset that waits, and then has the path of the records."""
        path, pattern = self._prefix + name, _literal(self._prefix) + name
        with tf.control_dependencies([tf.io.read_file(self._sign_of_life) + name]):
            asked = tf.io.write_file(path + relay.QUESTION, "")
        with tf.control_dependencies([asked]):
            quick = slow_down(tf.data.Dataset.range(_QUICK_POLLS), _QUICK_MICROSECONDS)
        polls = quick.concatenate(slow_down(tf.data.Dataset.range(_SLOW_POLLS), _SLOW_MICROSECONDS))

        def is_over(poll: Any) -> Any:
            return tf.equal(poll, _SLOW_POLLS - 1) | ~_exists(pattern + relay.QUESTION)

        def check(_: Any) -> Any:
            is_answered = _exists(pattern + relay.RECORDS) & ~_exists(pattern + relay.QUESTION)
            message = tf.cond(
                _exists(pattern + relay.ERROR), lambda: tf.io.read_file(path + relay.ERROR), lambda: _NO_ANSWER
            )
            with tf.control_dependencies([tf.debugging.Assert(is_answered, [message])]):
                return path + relay.RECORDS

        return polls.filter(as_is(is_over)).take(1).map(as_is(check))


def _records(path: Any, count: Any) -> Any:
    return open_run(path, "", tf.constant(_BUFFER_BYTES, tf.int64), tf.constant(0, tf.int64), count)
