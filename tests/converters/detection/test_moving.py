"""Boxes and points of any source follow a resize and tiles, and `validate` and the statistics know them."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from support import convert, image_bytes, manifest, stored
from support.detection_sets import CLASSES, HEIGHT, SCENES, WIDTH, assert_boxes_fit_pixels, drawn, write_coco

SCENE = SCENES["train"]["1"]
FEATURES = {
    "image": sw.Feature("uint8", (None, None, 3), kind="image"),
    "objects/box": sw.Feature(kind="boxes"),
    "objects/label": sw.Feature("int64", (None,), classes=CLASSES),
}
SCHEMA = sw.Schema(FEATURES, partial=True)
POINTS = {"objects/centre": sw.Feature("float32", (None, 3), kind="points")}
WITH_POINTS = sw.Schema(FEATURES | POINTS, partial=True)


def record_of(scene, image=None, **more):
    boxes = np.float32([box for _, box in scene]).reshape(-1, 4)
    objects = {"box": boxes, "label": np.int64([CLASSES.index(name) for name, _ in scene])}
    objects["centre"] = np.float32([[*(box[:2] + box[2:]) / 2, 2] for box in boxes]).reshape(-1, 3)
    return {"image": drawn(scene) if image is None else image, "objects": objects | more}


def turned_file():
    exif = Image.Exif()
    exif[0x0112] = 6
    return image_bytes(Image.fromarray(drawn(SCENE)).transpose(Image.Transpose.ROTATE_90), exif=exif)


@pytest.mark.slow
@pytest.mark.parametrize("given", ["pixels", "file", "turned file", "stored", "before a function"])
def test_a_resize_moves_boxes_and_points(given):
    image = {"file": image_bytes(drawn(SCENE)), "turned file": turned_file()}.get(given)
    records = [record_of(SCENE, image), record_of([], image_bytes(drawn([], 9, 7)) if image else drawn([], 9, 7))]
    source = sw.Records(records, images=["image"], resize=(80, 30))
    if given in ("stored", "before a function"):
        convert(sw.Records(records), "in", schema=WITH_POINTS)
        source = sw.Stored("in", resize=(80, 30))
    if given == "before a function":
        source = source.map(lambda record: record)
    data = stored(source, schema=WITH_POINTS, strict=True)
    assert_boxes_fit_pixels(data[0])
    assert data[0]["objects/centre"].tolist() == [[5, 18, 2], [22.5, 60, 2]]
    assert data[1]["objects/box"].shape == (0, 4)


def test_an_unmarked_array_that_a_resize_leaves_behind_draws_a_question():
    records = [record_of(SCENE, image_bytes(drawn(SCENE))), record_of(SCENE[:1], image_bytes(drawn(SCENE)))]
    source = sw.Records(records, images=["image"], resize=(80, 30))
    with pytest.raises(sw.AmbiguityError, match="objects/centre looks like points") as caught:
        convert(source, schema=SCHEMA)
    found = [
        stored(source, schema=SCHEMA, overwrite=True, **answer.options)[0]["objects/centre"][0].tolist()
        for answer in caught.value.questions[0].answers
    ]
    assert found == [[5, 18, 2], [10, 9, 2]]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "step"), [(16, 16), ((25, 12), 7), (64, 64)])
def test_a_tile_has_the_boxes_that_it_shows_with_their_rows(size, step):
    masks = np.stack([drawn([one]).any(axis=2) for one in SCENE])
    full = record_of(SCENE, name=[name for name, _ in SCENE], mask=masks)
    empty = record_of([], name=[], mask=masks[:0])
    convert(sw.Records([full | {"weights": [1.0, 2.0]}, empty | {"weights": [1.0, 2.0]}]), "in", schema=WITH_POINTS)
    tiles = stored(sw.Stored("in").tiles(size, step=step), strict=True)
    assert {len(tile["objects/box"]) for tile in tiles} > {0}
    for tile in tiles:
        assert_boxes_fit_pixels(tile)
        assert list(tile["objects/name"]) == [CLASSES[label] for label in tile["objects/label"]]
        assert tile["weights"].tolist() == [1, 2]
        top, left, height, width = tile["tile"]
        for name, centre, mask in zip(tile["objects/name"], tile["objects/centre"], tile["objects/mask"], strict=True):
            assert np.array_equal(mask, tile["image"][..., 2 - CLASSES.index(name)] > 0)
            x, y = {"red": (10 - left, 9 - top), "blue": (45 - left, 30 - top)}[name]
            assert centre.tolist() == ([x, y, 2] if 0 <= x <= width and 0 <= y <= height else [0, 0, 0])
    assert sw.validate("out").ok


@pytest.mark.slow
def test_with_several_images_the_boxes_are_for_the_first():
    schema = sw.Schema(FEATURES | {"small": FEATURES["image"]} | POINTS)
    convert(sw.Records([record_of(SCENE) | {"small": drawn(SCENE)[::2, ::2]}]), "in", schema=schema)
    assert sw.validate("in").ok
    for tile in stored(sw.Stored("in").tiles(8)):
        assert_boxes_fit_pixels(tile)


def test_tiles_of_a_resized_set():
    for tile in stored(sw.Detection(write_coco(), resize=(80, 120)).tiles(50), own_splits=False):
        assert_boxes_fit_pixels(tile)


@pytest.mark.slow
def test_without_a_prefix_the_arrays_that_always_match_the_boxes_lose_their_rows():
    records = []
    for scene in (SCENE, SCENE[:1]):
        objects = record_of(scene)["objects"]
        records.append({"image": drawn(scene), "box": objects["box"], "label": objects["label"], "tags": [7, 8]})
    schema = sw.Schema({name.removeprefix("objects/"): feature for name, feature in FEATURES.items()}, partial=True)
    convert(sw.Records(records), "in", schema=schema)
    for tile in stored(sw.Stored("in").tiles(20), strict=True):
        assert_boxes_fit_pixels({"image": tile["image"], "objects/box": tile["box"], "objects/label": tile["label"]})
        assert tile["tags"].tolist() == [7, 8]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, []),
        ({"box": [[0, 0, np.nan, 5]]}, [("not_finite", "error", "found [0, 0, nan, 5]")]),
        ({"box": [[9, 0, 5, 5]]}, [("inverted", "error", "found [9, 0, 5, 5]")]),
        ({"box": [[0, 0, HEIGHT, WIDTH]]}, [("outside", "error", "found [0, 0, 40, 60] on an image of 60x40")]),
        ({"box": [[0, 0, 61, 40]]}, [("outside", "warning", "found [0, 0, 61, 40] on an image of 60x40")]),
        ({"centre": [[70, 0, 1]]}, [("outside", "warning", "found [70, 0, 1] on an image of 60x40")]),
        ({"centre": [[70, 0, 0]]}, []),
        ({"centre": [[1, 1, 1], [2, 2, 1]]}, [("misaligned", "error", "found 2 for 1")]),
    ],
)
def test_validate(change, expected):
    odd = record_of(SCENES["train"]["2"], **{name: np.float32(value) for name, value in change.items()})
    convert(sw.Records([record_of([]), record_of(SCENE), odd]), schema=WITH_POINTS)
    problems = sw.validate("out").problems
    assert [(problem.code, problem.severity, problem.examples[0].detail) for problem in problems] == expected
    assert all(problem.examples[0].record == 2 for problem in problems)


@pytest.mark.slow
def test_objects_are_counted_by_class_exactly():
    rng, counts = np.random.default_rng(0), Counter()
    for most, options in ((40, {"shards": 3}), (3, {"append": True})):
        labels = [rng.integers(3, size=rng.integers(most)) for _ in range(200)]
        counts.update(map(str, np.concatenate(labels)))
        records = [{"objects": {"box": np.zeros((len(own), 4), np.float32), "label": own}} for own in labels]
        schema = sw.Schema({name: feature for name, feature in FEATURES.items() if name != "image"})
        convert(sw.Records(records), schema=schema, **options)
    assert manifest()["statistics"]["train"]["objects/label"]["classes"] == counts
