"""Records of the Object Detection API, recognised by their names, as an image with boxes and labels.

The API keeps a list for each side of the boxes, in shares of the image, and class ids from 1 that a label map names.
A record without objects often has none of these lists.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from shardwright import limits, storage
from shardwright.errors import DataError, listing
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature
from shardwright.format.foreign_names import IMAGE, OBJECT, POINTS, SIDES
from shardwright.format.wire.lists import Lists
from shardwright.format.wire.usual_form import BYTES, FLOAT, INT64, message_class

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


def parse_label_map(data: bytes) -> dict[int, str]:
    """The name of each id. It is empty for text that is something else, such as a schema."""
    from google.protobuf import text_format

    try:
        empty = message_class(_LABEL_MAP, "Map")()
        items = text_format.Parse(data.decode("utf-8-sig"), empty, allow_unknown_field=True).item
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise DataError(f"it is no label map in UTF-8 ({str(error)[:200]})") from None
    # COCO's map has codes such as /m/01g317 as its names.
    is_displayed = len({item.display_name for item in items} - {""}) == len(items)
    names = {item.id: item.display_name if is_displayed else item.name for item in items}
    if len(names) < len(items) or not all(item.HasField("id") and isinstance(names[item.id], str) for item in items):
        raise DataError("each item of a label map needs an id of its own, and a name in UTF-8")
    return names


def _label_map(urls: Iterable[str], notes: list[str]) -> dict[int, str]:
    """The one beside the shards."""
    maps = {}
    for folder in dict.fromkeys(map(os.path.dirname, urls)):
        for url in (storage.join(folder, name) for name in storage.names(folder) if name.endswith(".pbtxt")):
            try:
                if storage.is_file(url) and storage.size(url) <= _LARGEST_MAP_BYTES:
                    maps[storage.shown(url)] = parse_label_map(storage.read(url))
            except DataError as error:
                notes.append(f"Warning: {storage.shown(url)} is passed over: {error}.")
    maps = {url: names for url, names in maps.items() if names}
    first = next(iter(maps.values()), {})
    if any(names != first for names in maps.values()):
        notes.append(
            f"Warning: The label maps {listing(list(maps))} differ, so none is used. Keep one beside the shards."
        )
        return {}
    source = next(iter(maps), "the records, as no label map (*.pbtxt) is beside them")
    notes.append(f"The class names are from {source}.")
    return first


def _label(seen: ObjectObservation, label_map: dict[int, str], notes: list[str]) -> Feature:
    """The label map's classes in the order of their ids, and then those that only the records have."""
    mapped = dict(sorted(label_map.items()))
    names: dict[int | str, str]
    if seen.values_per_box(_ID) == 1:
        stored_as, texts = _ID, {own: text for own, text in sorted(seen.classes, key=str) if text}
        ids = sorted({own for own, _ in seen.classes if own is not None} - mapped.keys())
        names = {own: mapped.get(own) or texts.get(own, str(own)) for own in (*mapped, *ids)}
        others = sorted(
            f"{own} is {text!r}" for own, text in seen.classes if own is not None and text and text != names[own]
        )
        if others:
            notes.append(f"Warning: The records give some classes other names: there, {listing(others, 3)}.")
    else:
        stored_as = _TEXT
        found = sorted({text for _, text in seen.classes if text is not None})
        names = {text: text for text in (*mapped.values(), *found)}
    known = len(mapped) if stored_as == _ID else len(set(mapped.values()))
    if mapped and len(names) > known:
        lacking = listing([repr(own) for own in list(names)[known:]])
        notes.append(
            f"Warning: The label map lacks {lacking}, which the records have. Each is a class after the map's."
        )
    if len(names) > limits.CLASSES:
        raise DataError(f"The objects have over {limits.CLASSES:,} classes, which is the limit.")
    classes = list(names.values())
    if len(set(classes)) < len(classes):
        classes = [f"{name} ({own})" for own, name in names.items()]
    return Feature(
        "int64", (None,), classes=tuple(classes), encoding="object_list", stored_as=stored_as, stored_ids=tuple(names)
    )


def _doubt(features: Mapping[str, Feature], seen: ObjectObservation) -> str | None:
    if not features[IMAGE].is_image or features[IMAGE].optional:
        return f"not every {IMAGE} is a JPEG or a PNG"
    if any(seen.values_per_box(side) != 1 for side in SIDES):
        return "the four sides of their boxes are not lists of one length"
    if 1 not in (seen.values_per_box(_ID), seen.values_per_box(_TEXT)):
        return "not every box has a class"
    if seen.largest > _LARGEST_SHARE:
        return f"a box reaches {seen.largest:g}, where the API has shares of the image from 0 to 1"
    return None


def recognised(
    features: dict[str, Feature], seen: ObjectObservation, urls: Iterable[str], notes: list[str]
) -> dict[str, Feature]:
    """The features as they are, unless they are the API's."""
    if not (seen.boxes and {IMAGE, *SIDES} <= features.keys() and {_ID, _TEXT} & features.keys()):
        return features
    if doubt := _doubt(features, seen):
        notes.append(f"Warning: These records keep the Object Detection API's own features, as {doubt}.")
        return features
    notes.append(
        "These are the Object Detection API's records. They give image, objects/box in pixels, and objects/label."
    )
    label = _label(seen, _label_map(urls, notes), notes)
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
        if stored.startswith(OBJECT) and not is_aligned:
            name = stored
            unmoved += [name] if any(seen.per_box.get(stored, ())) else []
        elif stored == f"{OBJECT}mask":
            unmoved.append(name)
        while name in found or (name != stored and name in features):
            name = f"other/{name}"
        is_about_the_file = stored.removeprefix("image/") in _ABOUT_THE_FILE
        found[name] = replace(feature, stored_as=None if name == stored else stored, provenance=is_about_the_file)
    if unmoved:
        notes.append(f"Warning: A crop, a flip or a resize will not move {listing(unmoved)} with the image.")
    return found
