"""Whatever a file of annotations holds, it gives sound records or a clear error."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters.detection import coco
from shardwright.converters.source import Context, Rows
from support import put
from support.detection_sets import SCENES, coco_document, write_coco, write_table, write_voc, write_yolo

TRAIN = "set/annotations/instances_train2017.json"
FILES = [
    (write_coco, TRAIN),
    (write_voc, "set/Annotations/t1.xml"),
    (write_voc, "set/ImageSets/Main/train.txt"),
    (write_yolo, "set/labels/train/1.txt"),
    (write_yolo, "set/data.yaml"),
    (write_table, "set/train_labels.csv"),
]
PIECES = [
    b"",
    b"\0",
    b"\xff",
    b"-",
    b"e999",
    b"9" * 30,
    b"nan",
    b"[",
    b"{",
    b'"',
    b"\\ud800",
    b"<",
    b"&",
    b"\n",
    b"*a",
    b":",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), st.sampled_from(PIECES)), min_size=1, max_size=3)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text(max_size=2), inner), max_leaves=6
)


def read_or_refuse():
    context = Context(lambda label, function, tasks: list(map(function, tasks)), "scratch", budget=lambda count: count)
    try:
        survey = sw.Detection("set").survey(context)
    except (sw.DataError, sw.AmbiguityError):
        return
    survey.stamp()
    for block in survey.part(Rows.span(0, survey.count)).blocks():
        boxes, labels = block.columns["objects/box"].values.reshape(-1, 4), block.columns["objects/label"].values
        assert len(boxes) == len(labels)
        assert (boxes[:, :2] <= boxes[:, 2:]).all() and (np.abs(boxes) < 70).all()
        assert ((labels >= 0) & (labels < len(survey.features["objects/label"].classes))).all()


@pytest.mark.slow
@pytest.mark.parametrize(("write", "path"), FILES)
@given(edits=EDITS)
def test_mutated_bytes(write, path, edits):
    write()
    data = bytearray(Path(path).read_bytes())
    for share, length, piece in edits:
        start = int(share * len(data))
        data[start : start + length] = piece
    put(path, bytes(data))
    read_or_refuse()


@given(
    place=st.sampled_from(
        [("images", key) for key in ("id", "file_name", "width")]
        + [("categories", key) for key in ("id", "name")]
        + [("annotations", key) for key in ("id", "image_id", "category_id", "bbox", "iscrowd", "keypoints")]
    ),
    value=VALUES,
)
def test_any_value_at_any_key_of_coco(place, value):
    write_coco()
    document = coco_document(SCENES["train"])
    document[place[0]][0][place[1]] = value
    put(TRAIN, json.dumps(document))
    read_or_refuse()


@pytest.mark.parametrize(
    ("write", "path", "text", "message"),
    [
        (write_coco, TRAIN, '{"images": [{}], "x": ' + "[" * 200_000, "nests more than"),
        (write_yolo, "set/data.yaml", "names: " + "[" * 200_000, "nests more than"),
        (write_yolo, "set/data.yaml", "a: &a [x, x]\nb: &b [*a, *a]\nnames: [*b, *b]", "Expected text"),
        (write_yolo, "set/data.yaml", "names: [a]\nkpt_shape: [999999999, 3]", "expected 3000000002 numbers"),
        (lambda: write_yolo(settings=None), "set/labels/val/1.txt", "4000000000 .5 .5 .1 .1", "is not among"),
    ],
    ids=["json", "yaml", "aliases", "keypoints", "class"],
)
def test_a_small_file_takes_little_memory(write, path, text, message):
    write()
    put(path, text)
    source = sw.Detection("set")
    tracemalloc.start()
    try:
        with pytest.raises(sw.DataError, match=message):
            source.survey(Context(lambda label, function, tasks: list(map(function, tasks)), "scratch"))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_brackets_and_quotes_in_text_are_no_nesting():
    items = [{"counts": '\\"[[[{' * (number % 7), "name": "é\\"} for number in range(8000)]
    put("a.json", json.dumps({"annotations": items}))
    assert list(coco.stream_items("a.json", "annotations")) == items
