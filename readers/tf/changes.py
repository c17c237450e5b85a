"""The rule of `readers/changes.py` in a graph, which opens its shards anew for every run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from shardwright.readers.changes import Watch
from shardwright.readers.tf.ops import as_is

_PAUSE_FOR_A_BYTE = 1e-7  # A graph has no `stat`, and must read the manifest, so it looks at a long one less often.


class _State(NamedTuple):
    """`hashes` are of the manifests as they were last found sound. As constants, `urls` would be read only once."""

    next_look: Any
    urls: Any
    hashes: Any


def while_unchanged(dataset: Any, watches: Sequence[Watch]) -> Any:
    """The same elements, and an error in place of any that may have been read from another dataset."""
    if not watches:
        return dataset
    pause = max(watch.pause for watch in watches)

    def look(urls: Any, sound: Any) -> _State:
        now, texts = tf.timestamp(), tf.stack([tf.io.read_file(url) for url in tf.unstack(urls)])
        hashes = tf.strings.to_hash_bucket_fast(texts, 1 << 62)
        hashes = tf.cond(
            tf.reduce_all(tf.equal(hashes, sound)), lambda: hashes, lambda: _checked(watches, texts, hashes)
        )
        size = tf.cast(tf.reduce_sum(tf.strings.length(texts)), tf.float64)
        return _State(now + pause + _PAUSE_FOR_A_BYTE * size, urls, hashes)

    def passed(state: _State, element: Any) -> tuple[_State, Any]:
        return tf.cond(tf.timestamp() < state.next_look, lambda: state, lambda: look(state.urls, state.hashes)), element

    urls = tf.constant([watch.url for watch in watches])
    return dataset.scan(_State(tf.constant(0, tf.float64), urls, tf.zeros(len(watches), tf.int64)), as_is(passed))


def _checked(watches: Sequence[Watch], texts: Any, result: Any) -> Any:
    checks = []
    for number, watch in enumerate(watches):
        words = tf.compat.v1.string_split([texts[number]], '"').values
        missing = tf.sets.difference(tf.constant([sorted(watch.checksums)], tf.string), words[tf.newaxis]).values
        checks.append(tf.debugging.Assert(tf.size(missing) < 1, [watch.message]))
    with tf.control_dependencies(checks):
        return tf.identity(result)
