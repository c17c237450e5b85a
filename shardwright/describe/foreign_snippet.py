"""The lines of a snippet for a feature in one of the encodings that only other writers use."""

from shardwright.format import foreign_names
from shardwright.format.feature import STEP_LENGTHS, Feature

_SIZE = "tf.cast(tf.shape(tf.io.decode_image({file}[0], expand_animations=False))[1::-1], tf.float32)"


def specs(name: str, feature: Feature) -> list[str]:
    lists = foreign_names.lists_of(feature.stored_as or name, feature)
    return [f"{key!r}: tf.io.RaggedFeature(tf.{dtype})," for key, dtype in lists.items()]


def steps(name: str, feature: Feature, dtype: str) -> list[str]:
    """They read `lists` and `steps`, which hold the parsed features and feature lists. `dtype` is TensorFlow's."""
    source = "steps" if feature.is_in_feature_lists else "lists"
    lists = [f"{source}[{key!r}]" for key in foreign_names.lists_of(feature.stored_as or name, feature)]
    slot, shape = f"record[{name!r}]", list(feature.shape)
    if feature.encoding in ("object_boxes", "object_points"):
        return _coordinates(slot, lists, feature)
    if feature.encoding == "tfds_label":
        return [f"{slot} = tf.cast({lists[0]}[0], tf.{dtype})  # It is {foreign_names.NO_LABEL} where it is missing."]
    if feature.encoding not in ("tensor_proto", "tfds_bytes", "tfds_zlib"):
        value = _of_list(lists[0], feature)
        if dtype != foreign_names.list_dtype(feature) or feature.encoding in STEP_LENGTHS:
            value = f"tf.cast({value}, tf.{dtype})"
        return [f"{slot} = {value}"]
    value = f"tf.ensure_shape({_of_string(lists, feature, dtype)}, {shape})"
    if not feature.optional:
        return [f"{slot} = {value}"]
    empty = f"tf.zeros({[0, *(size or 0 for size in shape)]}, tf.{dtype})"
    return [
        "# This has a first axis of length 0 where it is missing, and 1 where it is not:",
        f"{slot} = tf.cond(tf.size({lists[0]}) > 0, lambda: {value}[None], lambda: {empty})",
    ]


def _of_list(stored: str, feature: Feature) -> str:
    if feature.encoding in STEP_LENGTHS:
        return f"{stored}.row_lengths()"
    if feature.encoding == "feature_list" and feature.variable_axes > 1:
        return f"{stored}.to_tensor()"
    if feature.encoding == "feature_list":
        axes = ", ".join([f"{stored}.nrows()", *map(str, feature.shape[1:])])
        return f"tf.reshape({stored}.flat_values, [{axes}])"
    if feature.stored_ids:
        ids = f"tf.constant({list(feature.stored_ids)!r}, tf.{foreign_names.list_dtype(feature)})"
        return f"tf.cast(tf.where({stored}[:, None] == {ids})[:, 1], tf.int64)"
    return stored


def _of_string(lists: list[str], feature: Feature, dtype: str) -> str:
    data = f"{lists[0]}[0]"
    if feature.encoding == "tensor_proto":
        return f"tf.io.parse_tensor({data}, tf.{dtype})"
    if feature.encoding == "tfds_zlib":
        data = f"tf.io.decode_compressed({data}, 'ZLIB')"
    shape = lists[1] if len(lists) > 1 else [-1 if size is None else size for size in feature.shape]
    return f"tf.reshape({decoded_raw(data, dtype)}, {shape})"


def decoded_raw(data: str, dtype: str) -> str:
    if dtype in ("uint32", "uint64"):  # decode_raw refuses these, so they are decoded signed and bitcast.
        return f"tf.bitcast(tf.io.decode_raw({data}, tf.{dtype[1:]}), tf.{dtype})"
    return f"tf.io.decode_raw({data}, tf.{dtype})"


def _coordinates(slot: str, lists: list[str], feature: Feature) -> list[str]:
    *columns, file = lists
    if feature.encoding == "object_boxes":
        scaled = [f"{column} * sides[{index % 2}]" for index, column in enumerate(columns)]
    else:
        scaled = [f"{columns[0]} * sides[0]", f"{columns[1]} * sides[1]"]
        scaled += [f"tf.cast({column}, tf.float32)" for column in columns[2:]]
    return [
        f"sides = {_SIZE.format(file=file)}",
        "columns = [",
        *(f"    {column}," for column in scaled),
        "]",
        f"{slot} = tf.reshape(tf.stack(columns, axis=1), {[-1, *feature.shape[1:]]})",
    ]
