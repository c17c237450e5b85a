"""Records of the TensorFlow Object Detection API, recognised by their names, as an image with boxes and labels.

The API keeps a list for each side of the boxes, in shares of the image, and class ids from 1 that a label map names.
A record without objects often has none of these lists. Records that depart from this keep their own features.

The classes are those of the .pbtxt file beside the shards, in the order of their ids, and by their display_name if each
has its own. An id that the map lacks becomes a class after the others. Without a map, the names come from the records.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright import limits, storage
from shardwright.blocks.labels import ClassIds
from shardwright.codec.lists import BYTES, FLOAT, INT64, Lists, load_message_class
from shardwright.converters.decisions import Decisions
from shardwright.errors import DataError, StorageError, UsageError, context, listing
from shardwright.questions import Answer
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import IMAGE, OBJECT, POINTS, SIDES, Feature
from shardwright.storage.text import read_text

NO_MAP = "none"
_ITEM = re.compile(r"^\s*item\b", re.MULTILINE)
_ID, _TEXT = f"{OBJECT}class/label", f"{OBJECT}class/text"
_RENAMED = {
    IMAGE: "image",
    "image/filename": "key",
    "image/source_id": "image_id",
    f"{OBJECT}is_crowd": "objects/crowd",
}
_ABOUT_THE_FILE = ("filename", "source_id", "format", "height", "width", "key/sha256", "object/class/text")
_LARGEST_SHARE = 1.5  # With sides beyond this, the boxes are in pixels, or in some other unit.
_LARGEST_MAP_BYTES = 16 << 20
_LABEL_MAP = """
name: "label_map.proto"
message_type {
  name: "Item"
  field { name: "name" number: 1 type: TYPE_STRING }
  field { name: "id" number: 2 type: TYPE_INT32 }
  field { name: "display_name" number: 3 type: TYPE_STRING }
}
message_type {
  name: "Map"
  field { name: "item" number: 1 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".Item" }
}
"""


@dataclass(frozen=True)
class ObjectObservation:
    """What the objects of some records looked like.

    Attributes:
        boxes: How many there are.
        per_box: For each list, how many values it has for a box, in the records that have either. -1 is a fraction.
        classes: The pairs of id and text that occur. One of the two is None where a record lacks it.
        largest: The largest side of a box.
    """

    boxes: int = 0
    per_box: Mapping[str, frozenset[int]] = field(default_factory=dict)
    classes: frozenset[tuple[int | None, str | None]] = frozenset()
    largest: float = 0.0

    @classmethod
    def of(cls, lists: Lists, is_example: Array) -> "ObjectObservation":
        names = [name for name in lists.entries if name.startswith(OBJECT)]
        if not names:
            return cls()
        counts = {
            name: sum(_values(lists, name, kind, is_example)[1] for kind in (BYTES, FLOAT, INT64)) for name in names
        }
        _, boxes = _values(lists, SIDES[0], FLOAT, is_example)
        sides = np.concatenate([_values(lists, side, FLOAT, is_example)[0] for side in SIDES])
        largest = float(np.where(np.isnan(sides), np.inf, np.abs(sides)).max(initial=0))
        per_box = {name: _per_box(np.asarray(own), boxes) for name, own in counts.items()}
        return cls(int(boxes.sum()), per_box, _classes(lists, is_example), largest)

    def merge(self, other: "ObjectObservation") -> "ObjectObservation":
        per_box = {name: self._per_box(name) | other._per_box(name) for name in {*self.per_box, *other.per_box}}
        classes = self.classes if len(self.classes) > limits.CLASSES else self.classes | other.classes
        return ObjectObservation(self.boxes + other.boxes, per_box, classes, max(self.largest, other.largest))

    def _per_box(self, name: str) -> frozenset[int]:
        return self.per_box.get(name, frozenset([0] if self.boxes else []))

    def values_per_box(self, name: str) -> int:
        """0 unless every box has as many."""
        counts = self._per_box(name)
        return max(0, *counts) if len(counts) == 1 else 0


def _values(lists: Lists, name: str, kind: int, is_example: Array) -> tuple[Array, Array]:
    """The values of one kind that a name has, and how many of them each record has."""
    entries = lists.named(name)
    entries = entries.where((entries.kinds == kind) & is_example[entries.rows])
    counts = np.zeros(lists.count, np.int64)
    if not len(entries.rows):
        return np.zeros(0), counts
    values, counts[entries.rows] = lists.values(entries, kind)
    return values, counts


def _per_box(counts: Array, boxes: Array) -> frozenset[int]:
    each = counts // np.maximum(boxes, 1)
    each[each * boxes != counts] = -1
    return frozenset(np.unique(each[(boxes > 0) | (counts > 0)]).tolist())


def _classes(lists: Lists, is_example: Array) -> frozenset[tuple[int | None, str | None]]:
    ids, id_counts = _values(lists, _ID, INT64, is_example)
    stored, text_counts = _values(lists, _TEXT, BYTES, is_example)
    texts = [text.decode(errors="replace") for text in stored.tolist()]
    if np.array_equal(id_counts, text_counts):
        return frozenset(zip(ids.tolist(), texts, strict=True))
    return frozenset([*((own, None) for own in ids.tolist()), *((None, text) for text in texts)])


@dataclass(frozen=True)
class LabelMap:
    """The name of each id, and its `name`, where that is a code and its `display_name` is taken."""

    names: Mapping[int, str] = field(default_factory=dict)
    codes: Mapping[int, str] = field(default_factory=dict, compare=False)

    def agrees(self, own: int, text: str) -> bool:
        """Whether a record's text is a way to write the map's class."""
        return text in (self.codes[own], str(own)) or ClassIds([self.names[own]]).id_of(text) == 0


def recognise(
    features: dict[str, Feature],
    seen: ObjectObservation,
    urls: Iterable[str],
    label_map: str | None,
    decisions: Decisions,
) -> dict[str, Feature]:
    """The features as they are, unless they are the API's."""
    if not (seen.boxes and {IMAGE, *SIDES} <= features.keys() and {_ID, _TEXT} & features.keys()):
        return features
    if departure := _departure(features, seen):
        decisions.take(f"These records keep the Object Detection API's own features, as {departure}.")
        return features
    decisions.take(
        "These are the Object Detection API's records. They give image, objects/box in pixels, and objects/label."
    )
    names = _given_label_map(label_map) if label_map else _label_map_beside(urls, seen, decisions)
    label = _label(seen, names, decisions)
    found = {
        "image": replace(features[IMAGE], stored_as=IMAGE),
        "objects/box": Feature(kind="boxes", encoding="object_boxes"),
        "objects/label": label,
    }
    taken = {IMAGE, *SIDES, label.stored_as}
    xs, ys, visibilities = (
        seen.values_per_box(name) if name in features and features[name].dtype == dtype else 0
        for name, dtype in POINTS.items()
    )
    if xs and xs == ys:
        columns = 3 if visibilities == xs else 2
        found["objects/keypoints"] = Feature(shape=(None, xs, columns), kind="points", encoding="object_points")
        taken |= set(list(POINTS)[:columns])
    unmoved = []
    for stored, feature in features.items():
        if stored in taken:
            continue
        name = _RENAMED.get(stored, stored)
        is_aligned = stored.startswith(OBJECT) and seen.values_per_box(stored) == 1
        if is_aligned:
            name = name.replace(OBJECT, "objects/")
            feature = Feature("bytes" if feature.is_image else feature.dtype, (None,), encoding="object_list")
        elif stored.startswith(OBJECT):
            name = stored
        while name in found or (name != stored and name in features):
            name = f"other/{name}"
        is_unmoved = stored == f"{OBJECT}mask" or (not is_aligned and any(seen.per_box.get(stored, ())))
        unmoved += [name] if is_unmoved else []
        is_left_out = is_unmoved or stored.removeprefix("image/") in _ABOUT_THE_FILE
        found[name] = replace(feature, stored_as=None if name == stored else stored, provenance=is_left_out)
    if unmoved:
        decisions.take(
            f"Batches have {listing(unmoved)} only where named, as no transform can move them with the image."
        )
    return found


def _departure(features: Mapping[str, Feature], seen: ObjectObservation) -> str | None:
    """How some records with the API's names are not as it defines them."""
    if not features[IMAGE].is_image or features[IMAGE].optional:
        return f"not every {IMAGE} is a JPEG or a PNG"
    if any(seen.values_per_box(side) != 1 for side in SIDES):
        return "the four sides of their boxes are not lists of one length"
    if 1 not in (seen.values_per_box(_ID), seen.values_per_box(_TEXT)):
        return "not every box has a class"
    if seen.largest > _LARGEST_SHARE:
        return f"a box reaches {seen.largest:g}, where the API has shares of the image from 0 to 1"
    return None


def _label(seen: ObjectObservation, label_map: LabelMap, decisions: Decisions) -> Feature:
    """The label map's classes in the order of their ids, and then those that only the records have."""
    mapped = label_map.names
    names: dict[int | str, str]
    if seen.values_per_box(_ID) == 1:
        stored_as, texts = _ID, {own: text for own, text in sorted(seen.classes, key=str) if text}
        ids = sorted({own for own, _ in seen.classes if own is not None} - mapped.keys())
        names = {own: mapped.get(own) or texts.get(own, str(own)) for own in (*mapped, *ids)}
    else:
        stored_as = _TEXT
        found = sorted({text for _, text in seen.classes if text is not None})
        names = {text: text for text in (*mapped.values(), *found)}
    known = len(mapped) if stored_as == _ID else len(set(mapped.values()))
    if mapped and len(names) > known:
        lacking = listing([repr(own) for own in list(names)[known:]])
        decisions.take(f"The label map lacks {lacking}, which the records have. Each is a class after the map's.")
    if len(names) > limits.CLASSES:
        raise DataError(f"The objects have over {limits.CLASSES:,} classes, which is the limit.")
    classes = list(names.values())
    if len(set(classes)) < len(classes):
        classes = [f"{name} ({own})" for own, name in names.items()]
    return Feature(
        "int64", (None,), classes=tuple(classes), encoding="object_list", stored_as=stored_as, stored_ids=tuple(names)
    )


def parse_label_map(text: str) -> LabelMap:
    """It is empty for text that is something else, such as a schema."""
    from google.protobuf import text_format

    try:
        items = text_format.Parse(text, load_message_class(_LABEL_MAP, "Map")(), allow_unknown_field=True).item
    except (text_format.ParseError, ValueError, RecursionError) as error:
        if not _ITEM.search(text):
            return LabelMap()
        raise DataError(f"it is no valid label map ({str(error)[:200]})") from None
    # COCO's map has codes such as /m/01g317 as its names.
    is_displayed = len({item.display_name for item in items} - {""}) == len(items)
    names = {item.id: item.display_name if is_displayed else item.name for item in items}
    if len(names) < len(items) or not all(item.HasField("id") and isinstance(names[item.id], str) for item in items):
        raise DataError("each item of a label map needs an id of its own, and a name in UTF-8")
    return LabelMap(dict(sorted(names.items())), {item.id: str(item.name) for item in items})


def _read_label_map(url: str) -> LabelMap:
    text = read_text(url)
    with context(storage.shown(url)):
        return parse_label_map(text)


def _given_label_map(url: str) -> LabelMap:
    if url == NO_MAP:
        return LabelMap()
    if not storage.is_file(url) or storage.size(url) > _LARGEST_MAP_BYTES or not (found := _read_label_map(url)).names:
        raise UsageError(f"There is no label map at {storage.shown(url)}.")
    return found


def _label_map_beside(shards: Iterable[str], seen: ObjectObservation, decisions: Decisions) -> LabelMap:
    """The one in the shards' folder, where the records bear it out."""
    by_records = Answer("the records' own names and ids are the classes", {"label_map": NO_MAP})
    maps = {}
    for folder in dict.fromkeys(map(os.path.dirname, shards)):
        for url in (storage.join(folder, name) for name in storage.names(folder) if name.endswith(".pbtxt")):
            try:
                if storage.is_file(url) and storage.size(url) <= _LARGEST_MAP_BYTES:
                    maps[storage.shown(url)] = _read_label_map(url)
            except StorageError:
                raise
            except DataError as error:
                decisions.ask(f"{str(error).rstrip('.')}. If it names the classes, mend it.", by_records)
    maps = {path: found for path, found in maps.items() if found.names}
    if not maps:
        decisions.take("The class names are from the records, as no label map (*.pbtxt) is beside them.")
        return LabelMap()
    fitting = [path for path, found in maps.items() if not _conflict(found, seen)]
    if fitting and all(maps[path] == maps[fitting[0]] for path in fitting):
        decisions.take(f"The class names are from {fitting[0]}.", other=by_records)
        return maps[fitting[0]]
    path, first = next(iter(maps.items()))
    text = f"The label maps {listing(fitting)} differ." if fitting else f"{path} {_conflict(first, seen)}."
    by_maps = (Answer(f"{path} names the classes", {"label_map": path}) for path in fitting or maps)
    decisions.ask(text, *by_maps, by_records)
    return LabelMap()


def _conflict(label_map: LabelMap, seen: ObjectObservation) -> str | None:
    """What speaks against a map. Ids that it lacks may mean that all are off by one, unless texts confirm others."""
    texts = {(own, text) for own, text in seen.classes if own is not None and own in label_map.names and text}
    if others := sorted(f"{own} is {text!r}" for own, text in texts if not label_map.agrees(own, text)):
        return f"has other names than the records, in which {listing(others, 3)}"
    lacking = sorted({own for own, _ in seen.classes if own is not None} - label_map.names.keys())
    if lacking and all(text == str(own) for own, text in texts):
        return f"lacks {listing(lacking)}, which the records have, so its ids may not be theirs"
    return None
