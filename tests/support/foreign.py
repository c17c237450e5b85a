"""Other writers' records, and every way in which shardwright reads them."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

import shardwright as sw
from support import batches, cli

_KINDS = {int: "int64_list", float: "float_list", bytes: "bytes_list"}


def _fill(feature, values):
    if values:
        getattr(feature, _KINDS[type(values[0])]).value.extend(values)


def example(context, lists=None):
    """A serialized Example or, with `lists`, a SequenceExample. An empty list is a Feature with no kind."""
    message = tf.train.SequenceExample()
    for name, values in context.items():
        _fill(message.context.feature[name], values)
    for name, steps in (lists or {}).items():
        own = message.feature_lists.feature_list[name]
        for values in steps:
            _fill(own.feature.add(), values)
    return message.SerializeToString()


def shard(path, payloads):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for payload in payloads:
            writer.write(payload)
    return str(path)


def described(schema):
    return {name: feature.describe() + "?" * feature.optional for name, feature in schema.items()}


def _plain(value):
    array = np.asarray(value, object if isinstance(value, str | bytes) else None)
    if array.dtype.hasobject:
        items = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return array.shape, items
    return array.shape, array.dtype.name, array.tobytes()


def _unpadded(batch, name, row):
    if name + "__present" in batch and not batch[name + "__present"][row]:
        return None
    value = batch[name][row]
    if name + "__shape" in batch:
        return value[tuple(map(slice, batch[name + "__shape"][row]))]
    return value[: batch[name + "__length"][row]] if name + "__length" in batch else value


def assert_read_as(expected, out="out", split=None):
    """Each way of reading gives the `expected` records, of which only the named features are compared."""
    data, names = sw.open(out, split), list(expected[0])
    batched = [name for name in names if not (data.schema[name].is_image and data.schema[name].variable_axes)]
    reader = sw.Reader(out, split, batch_size=len(expected), training=False, features=batched)
    cli("convert", "dataset", out, "-o", "copy", "--overwrite")
    snippet = {}
    exec(cli("inspect", out, "--snippet", "--split", data.split).stdout, snippet)
    ways = {"open": list(data), "copy": list(sw.open("copy", split)), "snippet": batches(snippet["dataset"])}
    for way, (batch,) in {"dataset": batches(reader.dataset()), "numpy": list(reader.numpy())}.items():
        ways[way] = [{name: _unpadded(batch, name, row) for name in batched} for row in range(len(expected))]
    for way, records in ways.items():
        for row, (found, wanted) in enumerate(zip(records, expected, strict=True)):
            for name in batched if way in ("dataset", "numpy") else names:
                value, feature = found[name], data.schema[name]
                if way == "snippet" and feature.encoding == "tfds_label":
                    value = None if value == -1 else value
                elif way == "snippet" and feature.optional:
                    value = value[0] if len(value) else None
                if wanted[name] is None:
                    assert value is None, (way, row, name)
                else:
                    assert _plain(value) == _plain(wanted[name]), (way, row, name)
    assert {problem.code for problem in sw.validate(out).problems} <= {"constant", "missing_class", "not_finite"}


@st.composite
def mutated(draw, data, pieces=()):
    """Some bytes, with a few stretches replaced by other bytes or by one of the `pieces`."""
    inserts = st.binary(max_size=3) | st.sampled_from([b"\xff\xff\xff\xff\x0f", b"\x00", *pieces])
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        insert = draw(inserts)
        data = data[:start] + insert + data[start + draw(st.sampled_from([0, 1, len(insert), 8])) :]
    return data
