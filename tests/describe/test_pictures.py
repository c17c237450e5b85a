"""What the page and `inspect` show of boxes, volumes, lists and short vectors."""

import base64
import io
import json
import re
from html import escape
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from support import cli, convert

NASTY = '<img src=x onerror="alert(1)">'


def page_of(records, **features):
    convert(sw.Records(records), schema=sw.Schema(features, partial=True))
    cli("inspect", "out", "--html", "page.html")
    return Path("page.html").read_text()


def test_boxes_lie_over_their_image_with_their_class_names():
    objects = {
        "box": np.float32([[10, 10, 30, 20]]),
        "label": [1],
        "points": np.float32([[[20, 5, 2], [1, 1, 0]]]),
    }
    features = {
        "image": sw.Feature("uint8", (20, 40, 3), kind="image"),
        "objects/box": sw.Feature(kind="boxes"),
        "objects/label": sw.Feature("int64", (None,), classes=["cat", NASTY]),
        "objects/points": sw.Feature("float32", (None, 2, 3), kind="points"),
    }
    page = page_of([{"image": np.zeros((20, 40, 3), np.uint8), "objects": objects}], **features)
    assert re.findall(r'class="box" style="(.*?);--hue.*?<span.*?>(.*?)</span>', page) == [
        ("left:25.00%;top:50.00%;width:50.00%;height:50.00%", escape(NASTY))
    ]
    assert re.findall(r'class="point" style="(.*?)"', page) == ["left:50.00%;top:25.00%"]
    assert NASTY not in page


@pytest.mark.parametrize("first", [False, True])
def test_a_volume_is_cut_where_its_mask_marks_most(first):
    scan, mask = np.zeros((10, 8, 6), np.float32), np.zeros((10, 8, 6), np.uint8)
    scan[7, :4], mask[7, 4:], mask[2, 0, 0] = 5, 1, 1
    scan = scan[None] if first else scan
    page = page_of(
        [{"scan": scan, "organ": mask}],
        scan=sw.Feature("float32", scan.shape, kind="volume", channels_first=first),
        organ=sw.Feature("uint8", mask.shape, kind="volume_mask"),
    )
    assert "slice 7 of 10" in page
    plain, overlaid = (
        np.array(Image.open(io.BytesIO(base64.b64decode(data)))) for data in re.findall('base64,(.*?)"', page)
    )
    assert plain[..., 0].tolist() == [[255] * 6] * 4 + [[0] * 6] * 4
    assert np.ptp(overlaid[:4], axis=2).max() == 0 < np.ptp(overlaid[4:], axis=2).min()


def test_lists_get_a_histogram_of_lengths_and_their_labels_get_names():
    records = [{"tags": [0, 2][: 1 + number % 2], "tokens": list(range(3 + number))} for number in range(5)]
    page = page_of(records, tags=sw.Feature("int64", (None,), classes=["haze", "road", "water"]))
    assert "[0 (haze), 2 (water)]" in page
    lengths = page.partition("<h2>Lengths</h2>")[2]
    assert re.findall(r"<b>(\w+)</b>.*?<span>(\d+)</span><span>(\d+)</span>", lengths) == [
        ("tags", "1", "2"),
        ("tokens", "3", "7"),
    ]
    assert re.findall(r'title="(\d+)"', lengths) == ["3", "2", *"11111"]


def test_inspect_gives_each_column_and_percentiles_of_lengths():
    vectors = np.random.default_rng(0).normal([0, 100], [1, 5], (100, 2))
    convert(sw.Records([{"xy": row, "tokens": [1] * (number + 1)} for number, row in enumerate(vectors)]), shards=3)
    details = json.loads(cli("inspect", "out", "--json").stdout)["details"]
    second = vectors[:, 1]
    expected = {"min": second.min(), "max": second.max(), "mean": second.mean(), "sd": second.std()}
    assert details["features"]["xy"]["columns"]["column 1"] == pytest.approx(expected)
    output = cli("inspect", "out").output
    assert "length percentiles: 5% 5, 50% 50, 95% 95, 99% 99" in output
    assert "sampled from" not in output


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_sample_is_spread_over_the_shards_and_is_called_one(compression):
    np.savez("rows.npz", x=np.arange(60_000).reshape(-1, 2))
    convert(sw.Table("rows.npz"), shards=5, compression=compression)
    assert "(columns sampled from 10,000 records)" in cli("inspect", "out").output
    found = json.loads(cli("inspect", "out", "--json").stdout)["details"]["features"]["x"]["columns"]["column 0"]
    assert found["mean"] == pytest.approx(30_000, rel=0.15)


def test_inspect_works_without_the_shards():
    convert(sw.Records([{"xy": [1.0, 2.0]}]))
    Path("out/train-g1-00000.tfrecord").unlink()
    assert "float" in cli("inspect", "out").output
