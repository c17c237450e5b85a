"""The metadata with which `tfds.builder_from_directory` opens a dataset's own shards."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

from shardwright import storage
from shardwright.errors import DataError
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest

_MODULE = "tensorflow_datasets.core.features"


def export_tfds(root: str, names: Sequence[str] = ()) -> list[str]:
    """Write the metadata into the dataset's folder, for all features or for `names`, and give its paths."""
    manifest = Manifest.load(root)
    features = {name: manifest.schema.require(name) for name in names or manifest.schema}
    if refused := [f"  {name}: {reason}" for name, feature in features.items() if (reason := _refusal(feature))]:
        raise DataError(
            "\n".join(["TFDS cannot express some features:", *refused, "Choose the others with --feature."])
        )
    title = re.sub(r"\W", "_", os.path.basename(root), flags=re.ASCII).lower()
    splits = [
        {
            "name": split,
            "shardLengths": [shard.records for shard in manifest.shards_of(split)],
            "filepathTemplate": _template(manifest, split),
        }
        for split in manifest.splits
    ]
    info = {
        "name": title if title[0].isalpha() else f"dataset_{title}",
        "version": "1.0.0",
        "fileFormat": "tfrecord",
        "splits": splits,
    }
    described = _typed(
        "features_dict.FeaturesDict", "featuresDict", {"features": {n: _described(f) for n, f in features.items()}}
    )
    files = {"dataset_info.json": json.dumps(info, indent=1), "features.json": json.dumps(described, indent=1)}
    for name, feature in features.items():
        if _is_class_label(feature):
            files[f"{name.replace('/', '.')}.labels.txt"] = "\n".join(feature.classes or ())
    for name, text in files.items():
        storage.write(storage.join(root, name), f"{text}\n".encode())
    return [storage.join(root, name) for name in files]


def _template(manifest: Manifest, split: str) -> str:
    shards = manifest.shards_of(split)
    if any(shard.compression != "none" for shard in shards):
        raise DataError(
            f"TFDS cannot read compressed shards, and split {split} has some. Convert without --compression."
        )
    prefix, _, suffix = shards[0].path.partition("00000")
    is_numbered = [shard.path for shard in shards] == [f"{prefix}{number:05d}{suffix}" for number in range(len(shards))]
    if not is_numbered or re.search("[/{}]", prefix + suffix):
        raise DataError(f"TFDS needs the shards of split {split} in the dataset's folder, numbered from 00000.")
    if split.lower() == "all":
        raise DataError("TFDS reserves the split name 'all'.")
    return f"{prefix}{{SHARD_INDEX}}{suffix}"


def _refusal(feature: Feature) -> str | None:
    if feature.optional:
        return "it has missing values"
    if feature.stored_shape:
        return "its shape is stored beside it, as several of its axes vary"
    if feature.encoding == "raw" and feature.dtype in ("uint32", "bfloat16"):
        return f"TFDS cannot decode {feature.dtype} from bytes"
    return None


def _is_class_label(feature: Feature) -> bool:
    """TFDS keeps class names one to a line, stripped, and gives their ids as int64."""
    are_plain = all(name == name.strip() and len(name.splitlines()) == 1 for name in feature.classes or ())
    return feature.traits.names_classes and (feature.dtype, feature.shape) == ("int64", ()) and are_plain


def _typed(path: str, key: str, content: dict[str, Any]) -> dict[str, Any]:
    return {"pythonClassName": f"{_MODULE}.{path}", key: content}


def _described(feature: Feature) -> dict[str, Any]:
    shape = {"dimensions": [-1 if size is None else size for size in feature.shape]}
    if _is_class_label(feature):
        return _typed("class_label_feature.ClassLabel", "classLabel", {"numClasses": len(feature.classes or ())})
    if feature.encoding == "image":
        return _typed("image_feature.Image", "image", {"shape": shape, "dtype": feature.dtype})
    if (feature.dtype, feature.shape) == ("text", ()):
        return _typed("text_feature.Text", "text", {})
    dtype = "string" if feature.dtype in dtypes.STRINGS else "int64" if dtypes.is_time(feature.dtype) else feature.dtype
    return _typed(
        "tensor_feature.Tensor",
        "tensor",
        {"shape": shape, "dtype": dtype, "encoding": "bytes" if feature.encoding == "raw" else "none"},
    )
