"""The metadata with which `tfds.builder_from_directory` opens a dataset's own shards."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.describe.snippet import tensorflow_dtype
from shardwright.errors import DataError, UsageError, option, spelled
from shardwright.format.feature import Feature
from shardwright.format.manifest import Manifest

_MODULE = "tensorflow_datasets.core.features"
_KEYS = {"name", "version", "fileFormat", "splits"}


def export_tfds(root: str, names: Sequence[str] = ()) -> list[str]:
    """Write the metadata into the dataset's folder, for all features or for `names`, and give its paths."""
    manifest = Manifest.load(root)
    features = {name: manifest.schema.require(name) for name in names or manifest.schema}
    _require_expressible(features)
    _require_none_of_theirs(storage.join(root, "dataset_info.json"))
    files = {
        "dataset_info.json": json.dumps(_dataset_info(root, manifest), indent=1),
        "features.json": json.dumps(_features_json(features), indent=1),
    }
    for name, feature in features.items():
        if _is_class_label(feature):
            files[f"{name.replace('/', '.')}.labels.txt"] = "\n".join(feature.classes or ())
    for name, text in files.items():
        storage.write(storage.join(root, name), f"{text}\n".encode())
    return [storage.join(root, name) for name in files]


def _require_none_of_theirs(url: str) -> None:
    """Our export has just these keys, by which a later commit knows it too."""
    try:
        is_ours = not storage.is_file(url) or set(json.loads(storage.read(url))) == _KEYS
    except (ValueError, TypeError, RecursionError):
        is_ours = False
    if not is_ours:
        raise UsageError(f"{storage.shown(url)} is not from an earlier export, and would be lost. Move it away first.")


def _require_expressible(features: Mapping[str, Feature]) -> None:
    reasons = {name: _refusal(feature) for name, feature in features.items()}
    refused = [f"  {name}: {reason}" for name, reason in reasons.items() if reason]
    if refused:
        advice = f"Choose the others with {spelled(command_line='--feature', python='names=')}."
        raise DataError("\n".join(["TFDS cannot express some features:", *refused, advice]))


def _dataset_info(root: str, manifest: Manifest) -> dict[str, Any]:
    name = re.sub(r"\W", "_", os.path.basename(root), flags=re.ASCII).lower()
    if not name[0].isalpha():
        name = f"dataset_{name}"
    splits = [
        {
            "name": split,
            "shardLengths": [shard.records for shard in manifest.shards_of(split)],
            "filepathTemplate": _template(manifest, split),
        }
        for split in manifest.splits
    ]
    return {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}


def _features_json(features: Mapping[str, Feature]) -> dict[str, Any]:
    described = {name: _described(feature) for name, feature in features.items()}
    return _typed("features_dict.FeaturesDict", "featuresDict", {"features": described})


def _template(manifest: Manifest, split: str) -> str:
    """The pattern from which TFDS makes the names of a split's shards."""
    shards = manifest.shards_of(split)
    if any(shard.compression != "none" for shard in shards):
        advice = f"Convert without {option('compression')}."
        raise DataError(f"TFDS cannot read compressed shards, and split {split} has some. {advice}")
    prefix, _, suffix = shards[0].path.partition("00000")
    is_numbered = [shard.path for shard in shards] == [f"{prefix}{number:05d}{suffix}" for number in range(len(shards))]
    if not is_numbered or re.search("[/{}]", prefix + suffix):
        raise DataError(
            f"TFDS needs the shards of split {split} in the dataset's folder, numbered from 00000. "
            "`shardwright convert dataset DATASET -o NEW` writes a copy that has them so."
        )
    if split.lower() == "all":
        raise DataError("TFDS reserves the split name 'all'.")
    return f"{prefix}{{SHARD_INDEX}}{suffix}"


def _refusal(feature: Feature) -> str | None:
    """Why TFDS cannot express a feature, if it cannot."""
    if not feature.is_writable:
        return "it is in another writer's form; `shardwright convert dataset DATASET -o NEW` writes a copy in ours"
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
    """One of TFDS's features as JSON: the path of its class, and its own fields under `key`."""
    return {"pythonClassName": f"{_MODULE}.{path}", key: content}


def _described(feature: Feature) -> dict[str, Any]:
    shape = {"dimensions": [-1 if size is None else size for size in feature.shape]}
    if _is_class_label(feature):
        return _typed("class_label_feature.ClassLabel", "classLabel", {"numClasses": len(feature.classes or ())})
    if feature.encoding == "image":
        return _typed("image_feature.Image", "image", {"shape": shape, "dtype": feature.dtype})
    if (feature.dtype, feature.shape) == ("text", ()):
        return _typed("text_feature.Text", "text", {})
    encoding = "bytes" if feature.encoding == "raw" else "none"
    tensor = {"shape": shape, "dtype": tensorflow_dtype(feature), "encoding": encoding}
    return _typed("tensor_feature.Tensor", "tensor", tensor)
