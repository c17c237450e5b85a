"""A `Preparation` in the graph: from serialized records to static tensors, by parsing, transforming and padding.

A built-in transform says what types it leaves, just as it does for NumPy. After a user's function, the graph tells.
"""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from shardwright.errors import UsageError
from shardwright.readers.chain import Chain, plan_chain, require_batchable
from shardwright.readers.preparation import Padding, Preparation
from shardwright.readers.tf import parsing
from shardwright.readers.tf.backend import StatelessDraws, TensorFlow, types_of
from shardwright.readers.tf.ops import as_is
from shardwright.readers.tf.parsing import Tensors
from shardwright.readers.tf.windows import WindowParser
from shardwright.readers.transforms.base import Transform
from shardwright.readers.transforms.roles import Roles
from shardwright.schema.feature import PRESENT
from shardwright.schema.kinds import Shape


def can_prepare_batches(preparation: Preparation) -> bool:
    """Whether a whole batch can be parsed at once, which is several times faster than each record by itself."""
    return plan_chain(preparation).takes_batches and all(
        parsing.can_parse_batched(feature) and (not feature.variable_axes or name in preparation.padded_shapes)
        for name, feature in preparation.features.items()
    )


def prepare_batch(preparation: Preparation, serialized: Any, positions: Any) -> Tensors:
    require_batchable(preparation)
    chain, xp = plan_chain(preparation), TensorFlow()
    if chain.frames:
        batch = WindowParser(preparation).parse_batch(serialized)
    else:
        batch = parsing.parse_batch(serialized, preparation.features, preparation.padded_shapes)
    batch = chain.run_on_batch(preparation.time_scales.applied(batch, positions, xp), xp)
    if chain.frames:
        batch = chain.frames.fill_and_cut(batch, serialized["are_real"], xp, axis=1)
    return preparation.finish(batch, chain.padded_types(), chain.paddings(), xp)


def prepare_record(preparation: Preparation, serialized: Any, position: Any) -> Tensors:
    """`position` numbers the record among all that any worker reads, and seeds the transforms."""
    return _finish(preparation, *_transform_and_pad(preparation, serialized, position))


@as_is
def parse_and_pad(preparation: Preparation, serialized: Any) -> Tensors:
    """The schema says what is padded here. The tensors cannot, because every eager tensor has a static shape."""
    preparation = preparation.for_one_frame()
    asked = {name: feature for name, feature in preparation.features.items() if name not in preparation.unasked}
    record, _ = parsing.parse_record(serialized, asked)
    paddings = Chain(preparation).paddings()
    record = _pad(record, paddings)
    return preparation.fill_padding(record, types_of(record), paddings, TensorFlow())


def trace(preparation: Preparation) -> dict[str, tuple[int, ...]]:
    """Build the graph for one record, and so raise whatever is wrong with it. Nothing is read.

    Returns:
        The padded axes of each value. One that a function has marked with a `__present` of its own is there even if
        it has none.
    """
    found: dict[str, tuple[int, ...]] = {}

    def prepare(position: Any, serialized: Any) -> Tensors:
        stored = {name for name, feature in preparation.features.items() if feature.optional}
        if preparation.cutting:
            serialized = WindowParser(preparation).take_blank()
            stored.update(preparation.window_names)
        record, paddings = _transform_and_pad(preparation, serialized, position)
        found.update({name: () for name in record if name + PRESENT in record and name not in stored})
        found.update({name: padding.axes for name, padding in paddings.items()})
        if frames := plan_chain(preparation).frames:
            found.update(frames.padded_axes)
        return _finish(preparation, record, paddings)

    tf.data.Dataset.from_tensors("").enumerate().map(as_is(prepare))
    return found


def _transform_and_pad(preparation: Preparation, serialized: Any, position: Any) -> tuple[Tensors, dict[str, Padding]]:
    if not preparation.needs_tensorflow:
        require_batchable(preparation)
    keys = map(preparation.draw_key, range(len(preparation.transforms)))
    seeds = [tf.stack([tf.constant(key, tf.int64), position]) for key in keys]
    if preparation.cutting:
        window, files = WindowParser(preparation).parse_window(serialized)
        chain, xp = plan_chain(preparation), TensorFlow(files)
        draws = list(map(StatelessDraws, seeds[: len(chain.steps)]))
        record = chain.run_on_window(window, position, serialized["are_real"], _pad_frame, xp, draws)
    else:
        record, files = parsing.parse_record(serialized, preparation.features)
        chain, xp = Chain(preparation), TensorFlow(files)
        record = preparation.time_scales.applied(record, position, xp)
    presence = preparation.outputs.presence_in(record)
    for transform, seed in list(zip(preparation.transforms, seeds, strict=True))[len(chain.steps) :]:
        if isinstance(transform, Transform):
            record = chain.add(transform).run(record, xp, StatelessDraws(seed))
        else:
            record = _call_function(transform, record, seed, chain.roles)
            chain.replace_types(types_of(record))
    chain.require_names()
    paddings = chain.paddings()
    return _pad(presence | chain.drop_unasked(record), paddings), paddings


def _call_function(transform: Callable[[Any, Any], Any], record: Tensors, seed: Any, roles: Roles) -> Tensors:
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
        longest = _trace_longest(tf.function(function), record, seed, roles)
        roles.longest |= {name: longest[name] for name in varying if name in longest}
    roles.forget_changed(types_of(record), types_of(result), kept)
    return dict(result)


def _trace_longest(function: Any, record: Tensors, seed: Any, roles: Roles) -> dict[str, Shape]:
    """The shapes that a user's function makes of a record at its longest, where TensorFlow can tell without running it.

    So `tokens[:128]` is padded to 128. A value that turns out longer than this is an error, and is never cut.
    """
    specs = {name: tf.type_spec_from_value(value) for name, value in record.items()}
    for name, value in types_of(record).items():
        if name in roles.longest and value.has_rank:
            specs[name] = tf.TensorSpec(value.within(roles.longest[name]), value.dtype)
    try:
        results = function.get_concrete_function(specs, tf.type_spec_from_value(seed)).structured_outputs
    except Exception:  # It traced well for real records, and none of those need be longest in all at once.
        return {}
    return {name: tuple(value.shape) for name, value in results.items() if value.shape.is_fully_defined()}


def _pad(record: Tensors, paddings: Mapping[str, Padding]) -> Tensors:
    """A record with zeros after its variable values, and with the companions that tell their real sizes."""
    padded = dict(record)
    for name, padding in paddings.items():
        value, shape = record[name], list(padding.shape)
        size = tf.shape(value)  # For any other type than int32, an assertion costs a branch in the graph.
        gaps = tf.constant(shape, tf.int32) - size
        message = f"{name} is longer than its padding, {shape}. Raise that with pad_to, or use Truncate. Its shape is"
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(gaps >= 0), [message, size])]):
            widths = tf.stack([tf.zeros_like(gaps), gaps], axis=1)
            filled = tf.pad(value, widths, constant_values=tf.zeros([], value.dtype))
        padded[name] = tf.ensure_shape(filled, shape)
        padded |= padding.companion(name, tf.ensure_shape(tf.cast(size, tf.int64), [len(shape)]))
    return padded


def _pad_frame(name: str, frame: Any, padding: Padding) -> Tensors:
    return _pad({name: frame}, {name: padding})


def _finish(preparation: Preparation, record: Tensors, paddings: Mapping[str, Padding]) -> Tensors:
    record = preparation.finish(record, types_of(record), paddings, TensorFlow())
    if preparation.for_tpu:
        _require_no_python()
    return record


def _require_no_python() -> None:
    graph = tf.compat.v1.get_default_graph().as_graph_def()
    nodes = list(graph.node)
    for function in graph.library.function:
        nodes.extend(function.node_def)
    if any("PyFunc" in node.op for node in nodes):
        raise UsageError(
            "A transform calls Python (tf.py_function or tf.numpy_function), which a TPU's host cannot run."
        )
