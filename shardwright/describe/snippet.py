"""A parser for one dataset in plain TensorFlow. Users' text only ever appears in it as a literal."""

from collections.abc import Iterable, Sequence

from shardwright import storage
from shardwright.format.manifest import Manifest, Shard
from shardwright.schema import dtypes
from shardwright.schema.feature import NO_LABEL, SHAPE, STEP_LENGTHS, Feature, list_dtype, lists_of

_PROGRAM = """\
import tensorflow as tf

FILES = [
{files}]
{tables}

def parse(serialized):
{steps}    return record


dataset = {records}.map(parse)
"""


_SIZE = "tf.cast(tf.shape(tf.io.decode_image({file}[0], expand_animations=False))[1::-1], tf.float32)"
_LIST_DTYPES = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
_COMPRESSION_TYPES = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}


def snippet(root: str, manifest: Manifest, split: str | None) -> str:
    """The program for one split, by default the first."""
    split = manifest.split_named(split or next(iter(manifest.splits)))
    specs: dict[str, list[str]] = {"FEATURES": [], "LISTS": [], "FEATURE_LISTS": []}
    steps = []
    for name, feature in manifest.schema.items():
        if feature.is_foreign:
            specs["FEATURE_LISTS" if feature.is_in_feature_lists else "LISTS"] += _foreign_specs(name, feature)
            steps += _foreign_steps(name, feature, tensorflow_dtype(feature))
            continue
        specs["FEATURES"] += _specs(feature.stored_as or name, feature)
        if feature.stored_as:
            steps.append(f"record[{name!r}] = record.pop({feature.stored_as!r})")
        if feature.traits.holds_json:
            steps.append(f"# record[{name!r}] is JSON text.")
        steps += _steps(name, feature)
    tables = "".join(f"{name} = {{\n{_indent(dict.fromkeys(lines))}}}\n" for name, lines in specs.items() if lines)
    files, records = _files(root, manifest.shards_of(split))
    body = _indent(_parse_lines(specs) + steps)
    return _PROGRAM.format(files=_indent(files), tables=tables, steps=body, records=records)


def _parse_lines(specs: dict[str, list[str]]) -> list[str]:
    lines = ["record = tf.io.parse_single_example(serialized, FEATURES)" if specs["FEATURES"] else "record = {}"]
    if specs["LISTS"]:
        lines.append("lists = tf.io.parse_single_example(serialized, LISTS)")
    if specs["FEATURE_LISTS"]:
        lines.append("_, steps = tf.io.parse_single_sequence_example(serialized, sequence_features=FEATURE_LISTS)")
    return lines


def tensorflow_dtype(feature: Feature) -> str:
    """The name of the dtype that a feature has in TensorFlow."""
    if feature.dtype in dtypes.STRINGS:
        return "string"
    if dtypes.is_time(feature.dtype):
        return "int64"
    return feature.dtype


def _indent(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)


def _files(root: str, shards: Sequence[Shard]) -> tuple[list[str], str]:
    """The lines of FILES, and the expression that reads their records."""
    urls = [storage.join(root, shard.path) for shard in shards]
    types = [_COMPRESSION_TYPES[shard.compression] for shard in shards]
    if len(set(types)) > 1:
        pairs = [f"{pair!r}," for pair in zip(urls, types, strict=True)]
        each_file = "lambda file: tf.data.TFRecordDataset(file[0], file[1])"
        return pairs, f"tf.data.Dataset.from_tensor_slices(FILES).flat_map({each_file})"
    arguments = "FILES"
    if types[0]:
        arguments += f", compression_type={types[0]!r}"
    return [f"{url!r}," for url in urls], f"tf.data.TFRecordDataset({arguments})"


def _parsed_dtype(feature: Feature) -> str:
    return _LIST_DTYPES.get(feature.encoding, "string")


def _is_ragged(feature: Feature) -> bool:
    """Whether the feature's list has no fixed length above zero, as FixedLenFeature needs."""
    if feature.optional:
        return True
    return feature.encoding in _LIST_DTYPES and (feature.variable_axes > 0 or not feature.fixed_size)


def _specs(name: str, feature: Feature) -> list[str]:
    if _is_ragged(feature):
        spec = f"tf.io.RaggedFeature(tf.{_parsed_dtype(feature)})"
    elif feature.encoding in _LIST_DTYPES:
        spec = f"tf.io.FixedLenFeature({list(feature.shape)}, tf.{_parsed_dtype(feature)})"
    else:
        spec = "tf.io.FixedLenFeature([], tf.string)"
    lines = [f"{name!r}: {spec},"]
    if feature.stored_shape:
        rank = len(feature.shape)
        lines.append(f"{name + SHAPE!r}: tf.io.FixedLenFeature([{rank}], tf.int64, default_value={[0] * rank}),")
    return lines


def _steps(name: str, feature: Feature) -> list[str]:
    """The lines that give a parsed value its dtype and shape; none if it has them already."""
    slot = f"record[{name!r}]"
    if feature.encoding == "image":
        return [f"{slot} = {_image(slot, feature)}"]
    value = _cast(slot, feature)
    shape = [-1 if size is None else size for size in feature.shape]
    if feature.stored_shape:
        value = f"tf.reshape({value}, record.pop({name + SHAPE!r}))"
    elif feature.optional and not feature.variable_axes:
        if shape:
            value = f"tf.reshape({value}, {[-1, *shape]})"
        return ["# This has a first axis of length 0 where it is missing, and 1 where it is not:", f"{slot} = {value}"]
    elif feature.encoding == "raw" or (_is_ragged(feature) and len(shape) > 1):
        value = f"tf.reshape({value}, {shape})"
    if value == slot:
        return []
    return [f"{slot} = {value}"]


def _cast(value: str, feature: Feature) -> str:
    dtype = tensorflow_dtype(feature)
    if feature.encoding == "raw":
        if feature.optional:
            value = f"tf.strings.reduce_join({value})"
        return _decode_raw(value, dtype)
    if dtype != _parsed_dtype(feature):
        return f"tf.cast({value}, tf.{dtype})"
    return value


def _image(value: str, feature: Feature) -> str:
    if not feature.optional:
        return f"tf.ensure_shape({_pixels(value, feature)}, {list(feature.shape)})"
    decoded = _pixels(f"{value}[0]", feature)
    blank = f"tf.zeros([0, 0, {feature.shape[2]}], tf.{feature.dtype})"
    return f"tf.cond(tf.size({value}) > 0, lambda: {decoded}, lambda: {blank})  # Empty if missing."


def _pixels(file: str, feature: Feature) -> str:
    channels = feature.shape[2]
    if feature.dtype == "uint16":
        return f"tf.io.decode_png({file}, {channels}, tf.uint16)"
    return f"tf.io.decode_jpeg({file}, {channels}, dct_method='INTEGER_ACCURATE')"  # It decodes a PNG too.


def _decode_raw(data: str, dtype: str) -> str:
    if dtype in ("uint32", "uint64"):  # decode_raw refuses these, so they are decoded signed and bitcast.
        return f"tf.bitcast(tf.io.decode_raw({data}, tf.{dtype[1:]}), tf.{dtype})"
    return f"tf.io.decode_raw({data}, tf.{dtype})"


def _foreign_specs(name: str, feature: Feature) -> list[str]:
    lists = lists_of(feature.stored_as or name, feature)
    return [f"{key!r}: tf.io.RaggedFeature(tf.{dtype})," for key, dtype in lists.items()]


def _foreign_steps(name: str, feature: Feature, dtype: str) -> list[str]:
    """They read `lists` and `steps`, which hold the parsed features and feature lists. `dtype` is TensorFlow's."""
    source = "steps" if feature.is_in_feature_lists else "lists"
    lists = [f"{source}[{key!r}]" for key in lists_of(feature.stored_as or name, feature)]
    slot, shape = f"record[{name!r}]", list(feature.shape)
    if feature.encoding in ("object_boxes", "object_points"):
        return _coordinates(slot, lists, feature)
    if feature.encoding == "tfds_label":
        return [f"{slot} = tf.cast({lists[0]}[0], tf.{dtype})  # It is {NO_LABEL} where it is missing."]
    if feature.encoding not in ("tensor_proto", "tfds_bytes", "tfds_zlib"):
        value = _of_list(lists[0], feature)
        if dtype != list_dtype(feature) or feature.encoding in STEP_LENGTHS:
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
        ids = f"tf.constant({list(feature.stored_ids)!r}, tf.{list_dtype(feature)})"
        return f"tf.cast(tf.where({stored}[:, None] == {ids})[:, 1], tf.int64)"
    return stored


def _of_string(lists: list[str], feature: Feature, dtype: str) -> str:
    data = f"{lists[0]}[0]"
    if feature.encoding == "tensor_proto":
        return f"tf.io.parse_tensor({data}, tf.{dtype})"
    if feature.encoding == "tfds_zlib":
        data = f"tf.io.decode_compressed({data}, 'ZLIB')"
    shape = lists[1] if len(lists) > 1 else [-1 if size is None else size for size in feature.shape]
    return f"tf.reshape({_decode_raw(data, dtype)}, {shape})"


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
