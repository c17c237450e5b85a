"""TensorFlow Datasets' metadata, both ways: the splits and features of a folder that it has prepared, and the files
with which `tfds.builder_from_directory` opens a dataset's own shards.

The metadata names Python classes. Those names are never looked at: a feature is told by the key that holds its fields.
Where TFDS has a form that no feature of ours can express, the inferred lists stay as they are, and a note says so.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from shardwright import limits, storage
from shardwright.converters.decisions import Decisions
from shardwright.describe.snippet import tensorflow_dtype
from shardwright.errors import DataError, UsageError, listing, option, spelled
from shardwright.foreign.observations import ListObservation
from shardwright.format.manifest import Manifest
from shardwright.schema import dtypes
from shardwright.schema.feature import NO_LABEL, Feature, lists_of
from shardwright.schema.kinds import Shape
from shardwright.storage.text import read_text

INFO = "dataset_info.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_DIGITS = 5

_MODULE = "tensorflow_datasets.core.features"
_KEYS = {"name", "version", "fileFormat", "splits"}


@contextmanager
def _reading(url: str) -> Iterator[None]:
    """JSON of any other form than TFDS writes ends here."""
    try:
        yield
    except KeyError as error:
        raise DataError(f"{storage.shown(url)} is not as TFDS writes it: the key {error} is missing.") from error
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise DataError(f"{storage.shown(url)} is not as TFDS writes it: {error}.") from error


@dataclass(frozen=True)
class TfdsFolder:
    """`splits` has the number of records in each shard, by the shard's URL."""

    url: str
    info: Mapping[str, Any]
    splits: dict[str, dict[str, int]]

    @classmethod
    def at(cls, folder: str) -> "TfdsFolder | None":
        url = storage.join(folder, INFO)
        if not storage.is_file(url):
            return None
        try:
            info = json.loads(read_text(url))
        except (ValueError, RecursionError) as error:
            raise DataError(f"{storage.shown(url)} is not valid JSON: {error}.") from error
        # Other libraries have a file of this name too.
        if not isinstance(info, dict) or not isinstance(info.get("splits"), list) or "name" not in info:
            return None
        with _reading(url):
            splits = {re.sub(r"\W", "_", split["name"]): _shards(folder, info, split) for split in info["splits"]}
            if "" in splits or len(splits) < len(info["splits"]) or len(splits) > limits.SPLITS:
                raise ValueError(f"it needs up to {limits.SPLITS} splits with distinct names")
        return cls(folder, info, {name: shards for name, shards in splits.items() if shards})

    @property
    def records(self) -> dict[str, int]:
        return {url: count for shards in self.splits.values() for url, count in shards.items()}

    def require_shards(self) -> None:
        form = self.info.get("fileFormat", "tfrecord")
        if form != "tfrecord":
            raise DataError(
                f"{storage.shown(self.url)} is a TFDS dataset of {str(form).replace('array_record', 'ArrayRecord')} "
                "files, which are no TFRecords. Prepare it with file_format='tfrecord'."
            )
        if absent := [storage.shown(url) for url in self.records if not storage.is_file(url)]:
            raise DataError(f"{INFO} lists shards that are missing: {listing(absent, 3)}.")

    def describe(
        self, inferred: Mapping[str, Feature], seen: Mapping[str, ListObservation], decisions: Decisions
    ) -> dict[str, Feature]:
        """The inferred features, with the metadata's in their place."""
        url = storage.join(self.url, "features.json")
        features, left = dict(inferred), []
        with _reading(url):
            top = json.loads(read_text(url)) if storage.is_file(url) else self.info.get("features", {})
            if not top.keys() & {"featuresDict", "sequence", "translation"}:
                decisions.take("TFDS's description of the features is absent or too old, so they are inferred.")
                return features
            for leaf in _leaves(top, "", "", ()):
                try:
                    feature = _feature(leaf, self.url, inferred, seen)
                except UsageError:
                    feature = None
                if feature is None:
                    left.append(leaf.name)
                    continue
                for stored in lists_of(leaf.name, feature):
                    features.pop(stored, None)
                features[leaf.name] = feature
                if leaf.key == "boundingBox":
                    decisions.take(f"{leaf.name} is an array of ymin, xmin, ymax, xmax in shares, as TFDS stores it.")
        if left:
            decisions.take(f"These are read as the plain lists in which TFDS stores them: {listing(left)}.")
        return dict(sorted(features.items()))


def _shards(folder: str, info: Mapping[str, Any], split: Mapping[str, Any]) -> dict[str, int]:
    lengths = [int(length) for length in split.get("shardLengths", ())]
    if len(lengths) > limits.SHARDS:
        raise ValueError(f"it lists over {limits.SHARDS:,} shards")
    digits = max(_DIGITS, len(str(len(lengths))))
    shards = {}
    for number, length in enumerate(lengths):
        index, count = f"{number:0{digits}}", f"{len(lengths):0{digits}}"
        words = {"DATASET": info["name"], "SPLIT": split["name"], "FILEFORMAT": info.get("fileFormat", "tfrecord")}
        words |= {"SHARD_INDEX": index, "NUM_SHARDS": count, "SHARD_X_OF_Y": f"{index}-of-{count}"}
        name = split.get("filepathTemplate") or _TEMPLATE
        for word, text in words.items():
            name = name.replace(f"{{{word}}}", text)
        if os.path.isabs(name) or ".." in name.split("/") or "://" in name or "\0" in name:
            raise ValueError(f"the shard {name!r} lies outside its folder")
        shards[storage.join(folder, name)] = length
    if len(shards) < len(lengths):
        raise ValueError(f"the shards of split {split['name']} have one name")
    return shards


@dataclass(frozen=True)
class _Leaf:
    """One of TFDS's features that holds no others.

    Attributes:
        stem: How the names of its own files start.
        outer: The lengths of the sequences around it.
        key, fields: What it is, and its settings.
    """

    name: str
    stem: str
    outer: Shape
    key: str
    fields: Mapping[str, Any]

    @property
    def shape(self) -> Shape:
        return tuple(map(_size, self.fields.get("shape", {}).get("dimensions", ())))


def _size(given: Any) -> int | None:
    return None if int(given) == -1 else int(given)


def _leaves(feature: Mapping[str, Any], name: str, stem: str, outer: Shape) -> Iterator[_Leaf]:
    key = next((key for key in feature if key not in ("pythonClassName", "description", "valueRange")), "")
    fields = feature.get(key, {})
    if key == "featuresDict":
        for own, member in fields.get("features", {}).items():
            own_stem = own.replace("/", ".")
            yield from _leaves(
                member, f"{name}/{own}" if name else own, f"{stem}-{own_stem}" if stem else own_stem, outer
            )
    elif key == "sequence":
        yield from _leaves(fields["feature"], name, stem, (*outer, _size(fields.get("length", 0))))
    elif key != "translation":  # That is plain text, under a name for each language.
        yield _Leaf(name, stem, outer, key, fields)


def _feature(
    leaf: _Leaf, folder: str, inferred: Mapping[str, Feature], seen: Mapping[str, ListObservation]
) -> Feature | None:
    """None, or UsageError, where we have no feature for it."""
    is_bytes = leaf.fields.get("encoding", "none").lower() in ("bytes", "zlib")
    stored = f"{leaf.name}/value" if is_bytes and leaf.shape.count(None) > 1 else leaf.name
    if stored not in inferred or len(leaf.outer) > 1 or (leaf.outer and is_bytes):
        return None
    found, shape = inferred[stored], (*leaf.outer, *leaf.shape)
    optional = seen[stored].lengths.present < max(own.lengths.present for own in seen.values())
    if None not in shape or is_bytes:
        optional = found.optional
    if leaf.key == "image":
        return _image(leaf, found)
    if leaf.key == "classLabel":
        return _label(
            leaf,
            folder,
            Feature("int64", shape, optional=optional, encoding="int64_list", stored_shape=False),
            seen[stored],
        )
    if leaf.key not in ("tensor", "boundingBox", "audio", "text"):
        return None
    dtype = leaf.fields.get("dtype", "string")
    if dtype in ("string", "str", "object", "str_"):
        dtype = "text" if seen[stored].strings.is_text else "bytes"
    if is_bytes:
        encoding = f"tfds_{leaf.fields['encoding'].lower()}"
        if encoding == "tfds_bytes" and stored == leaf.name:
            encoding = "raw"
        return Feature(dtype, shape, optional=optional, encoding=encoding, stored_shape=False)
    if dtype in dtypes.FLOATS:
        dtype = "float32"  # TFDS has narrowed or widened them.
    encoding = "bytes_list" if dtype in dtypes.STRINGS else found.encoding
    return Feature(dtype, shape, optional=optional, encoding=encoding, stored_shape=False)


def _image(leaf: _Leaf, found: Feature) -> Feature | None:
    """A float32 image is a PNG of its floats' bytes, which are no pixels."""
    if leaf.outer or not found.is_image:
        return None
    if leaf.fields.get("dtype") != found.dtype:
        return Feature("bytes", optional=found.optional)
    stated = leaf.shape if len(leaf.shape) == len(found.shape) else found.shape
    shape = tuple(own or size for own, size in zip(stated, found.shape, strict=True))
    return replace(found, shape=shape, kind="mask" if leaf.fields.get("useColormap") else "image", max_shape=None)


def _label(leaf: _Leaf, folder: str, ids: Feature, seen: ListObservation) -> Feature | None:
    url, count = storage.join(folder, f"{leaf.stem}.labels.txt"), int(leaf.fields.get("numClasses", 0))
    if not 0 < count <= limits.CLASSES:
        return ids
    classes = [str(number) for number in range(count)]
    if storage.is_file(url):
        classes = [line.strip() for line in read_text(url).split("\n") if line.strip()]
    if len(classes) != count:
        raise DataError(f"{storage.shown(url)} has {len(classes):,} names, and the metadata says {count:,}.")
    label = replace(ids, classes=tuple(classes))
    if seen.least is None or seen.least > NO_LABEL:
        return label
    return replace(label, optional=True, encoding="tfds_label")


def export_tfds(root: str, names: Sequence[str] = ()) -> list[str]:
    """Write the metadata into the dataset's folder, for all features or for `names`, and give its paths."""
    manifest = Manifest.load(root)
    features = {name: manifest.schema.require(name) for name in names or manifest.schema}
    _require_expressible(features)
    _require_none_of_theirs(storage.join(root, INFO))
    files = {
        INFO: json.dumps(_dataset_info(root, manifest), indent=1),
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
    described = {name: _describe_feature(feature) for name, feature in features.items()}
    return _with_class("features_dict.FeaturesDict", "featuresDict", {"features": described})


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


def _with_class(path: str, key: str, content: dict[str, Any]) -> dict[str, Any]:
    """One of TFDS's features as JSON: the path of its class, and its own fields under `key`."""
    return {"pythonClassName": f"{_MODULE}.{path}", key: content}


def _describe_feature(feature: Feature) -> dict[str, Any]:
    shape = {"dimensions": [-1 if size is None else size for size in feature.shape]}
    if _is_class_label(feature):
        return _with_class("class_label_feature.ClassLabel", "classLabel", {"numClasses": len(feature.classes or ())})
    if feature.encoding == "image":
        return _with_class("image_feature.Image", "image", {"shape": shape, "dtype": feature.dtype})
    if (feature.dtype, feature.shape) == ("text", ()):
        return _with_class("text_feature.Text", "text", {})
    encoding = "bytes" if feature.encoding == "raw" else "none"
    tensor = {"shape": shape, "dtype": tensorflow_dtype(feature), "encoding": encoding}
    return _with_class("tensor_feature.Tensor", "tensor", tensor)
