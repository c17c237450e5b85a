"""A parser for one dataset in plain TensorFlow. Users' text only ever appears in it as a literal."""

from shardwright import storage
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest
from shardwright.format.names import SHAPE

_STORED = {"int64_list": "int64", "float_list": "float32"}


def snippet(root: str, manifest: Manifest, split: str | None) -> str:
    split = manifest.split_named(split) if split else next(iter(manifest.splits))
    specs, steps = [], []
    for name, feature in manifest.schema.items():
        specs.append(f"{name!r}: {_spec(feature)},")
        if feature.stored_shape:
            rank = len(feature.shape)
            specs.append(f"{name + SHAPE!r}: tf.io.FixedLenFeature([{rank}], tf.int64, default_value={[0] * rank}),")
        steps += _steps(name, feature)
    shards = manifest.shards_of(split)
    kinds = {shard.compression: shard.compression.upper().replace("NONE", "") for shard in shards}
    if len(kinds) == 1:
        files = [repr(storage.join(root, shard.path)) for shard in shards]
        records = f"tf.data.TFRecordDataset(FILES{''.join(f', compression_type={k!r}' for k in kinds.values() if k)})"
    else:
        files = [repr((storage.join(root, shard.path), kinds[shard.compression])) for shard in shards]
        records = (
            "tf.data.Dataset.from_tensor_slices(FILES).flat_map(lambda file: tf.data.TFRecordDataset(file[0], file[1]))"
        )
    lines = [
        "import tensorflow as tf", "",
        "FILES = [", *(f"    {file}," for file in files), "]",
        "FEATURES = {", *(f"    {spec}" for spec in specs), "}", "", "",
        "def parse(serialized):",
        "    record = tf.io.parse_single_example(serialized, FEATURES)",
        *(f"    {step}" for step in steps),
        "    return record", "", "",
        f"dataset = {records}.map(parse)",
    ]  # fmt: skip
    return "\n".join(lines) + "\n"


def _is_ragged(feature: Feature) -> bool:
    return feature.optional or (
        feature.encoding.endswith("_list") and (feature.variable_axes > 0 or not feature.fixed_size)
    )


def _spec(feature: Feature) -> str:
    stored = f"tf.{_STORED.get(feature.encoding, 'string')}"
    if _is_ragged(feature):
        return f"tf.io.RaggedFeature({stored})"
    return f"tf.io.FixedLenFeature({list(feature.shape) if feature.encoding.endswith('_list') else []}, {stored})"


def _steps(name: str, feature: Feature) -> list[str]:
    slot = value = f"record[{name!r}]"
    dtype = "string" if feature.dtype in dtypes.STRINGS else "int64" if dtypes.is_time(feature.dtype) else feature.dtype
    shape = [-1 if size is None else size for size in feature.shape]
    steps = []
    if feature.encoding == "image":
        decode = (
            "tf.io.decode_png({}, {}, tf.uint16)"
            if dtype == "uint16"
            else "tf.io.decode_jpeg({}, {}, dct_method='INTEGER_ACCURATE')"
        )
        if feature.optional:
            decoded = decode.format(f"{value}[0]", feature.shape[2])
            blank = f"tf.zeros([0, 0, {feature.shape[2]}], tf.{dtype})"
            return [f"{slot} = tf.cond(tf.size({value}) > 0, lambda: {decoded}, lambda: {blank})  # Empty if missing."]
        return [f"{slot} = tf.ensure_shape({decode.format(value, feature.shape[2])}, {list(feature.shape)})"]
    if feature.encoding == "raw":
        value = f"tf.strings.reduce_join({value})" if feature.optional else value
        signed = dtype.removeprefix("u") if dtype in ("uint32", "uint64") else dtype
        value = f"tf.io.decode_raw({value}, tf.{signed})"
        value = value if signed == dtype else f"tf.bitcast({value}, tf.{dtype})"
    elif dtype != _STORED.get(feature.encoding, "string"):
        value = f"tf.cast({value}, tf.{dtype})"
    if feature.stored_shape:
        value = f"tf.reshape({value}, record.pop({name + SHAPE!r}))"
    elif feature.optional and not feature.variable_axes:
        value = f"tf.reshape({value}, {[-1, *shape]})" if shape else value
        steps.append("# This has a first axis of length 0 where it is missing, and 1 where it is not:")
    elif feature.encoding == "raw" or (_is_ragged(feature) and len(shape) > 1):
        value = f"tf.reshape({value}, {shape})"
    return [*steps, f"{slot} = {value}"] if value != slot or steps else []
