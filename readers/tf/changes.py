"""The rule of `readers/changes.py` in a graph, which opens its shards anew for every run."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from shardwright.readers.changes import Watch
from shardwright.readers.tf.ops import as_is

_PAUSE_FOR_A_BYTE = 1e-6  # A graph has no `stat`, and must read the manifest, so it looks at a long one less often.


def while_unchanged(dataset: Any, watches: Sequence[Watch]) -> Any:
    """The same elements, and an error in place of any that may have been read from another dataset."""
    if not watches:
        return dataset

    def passed(state: tuple[Any, Any], element: Any) -> tuple[tuple[Any, Any], Any]:
        next_look, urls = state  # As constants, the URLs would be read only once, when the graph is optimised.
        now = tf.timestamp()
        return (tf.cond(now < next_look, lambda: next_look, lambda: now + _look(watches, urls)), urls), element

    return dataset.scan((tf.constant(0, tf.float64), tf.constant([watch.url for watch in watches])), as_is(passed))


def _look(watches: Sequence[Watch], urls: Any) -> Any:
    """Check each manifest, and give the seconds until the next look."""
    pause = tf.constant(max(watch.pause for watch in watches), tf.float64)
    for watch, url in zip(watches, tf.unstack(urls), strict=True):
        text = tf.io.read_file(url)
        words = tf.compat.v1.string_split([text], '"').values
        missing = tf.sets.difference(tf.constant([sorted(watch.checksums)], tf.string), words[tf.newaxis]).values
        with tf.control_dependencies([tf.debugging.Assert(tf.size(missing) < 1, [watch.message])]):
            pause += _PAUSE_FOR_A_BYTE * tf.cast(tf.strings.length(text), tf.float64)
    return pause
