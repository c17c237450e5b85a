import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import shardwright as sw
from shardwright.format import statistics
from shardwright.format.manifest import Manifest
from support import cli, convert, image_bytes, manifest, noise, put, write_h5


def test_statistics_merged_over_shards_and_appends_equal_numpy_s():
    rng = np.random.default_rng(0)
    x, image, label = (
        rng.normal(1e6, 2, 900),
        noise(900, 3, 5, 5) // np.uint8([[[1]], [[2]], [[4]]]),
        rng.integers(0, 3, 900),
    )
    x[7] = np.nan
    for rows in (slice(0, 500), slice(500, 900)):
        convert(sw.HDF5(write_h5("a.h5", x=x[rows], image=image[rows], label=label[rows])), shards=3, append=True)
    found = manifest()["statistics"]["train"]
    assert (found["x"]["min"], found["x"]["max"], found["x"]["nan"]) == (np.nanmin(x), np.nanmax(x), 1)
    assert found["x"]["mean"] == pytest.approx(np.nanmean(x), rel=1e-12)
    assert found["x"]["m2"] / 899 == pytest.approx(np.nanvar(x))
    assert [channel["mean"] for channel in found["image"]["channels"]] == pytest.approx(image.mean(axis=(0, 2, 3)))
    assert list(found["label"]["classes"].values()) == np.bincount(label).tolist()
    assert "sampled" not in cli("inspect", "out").stdout


def test_image_files_of_differing_size_count_by_pixel():
    images = [noise(side, side + 3, 3) // np.uint8([1, 2, side]) for side in range(2, 12)]
    Path("in").mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"in/{index}.png")
    convert(sw.ImageFolder("in"), shards=2)
    channels = manifest()["statistics"]["train"]["image"]["channels"]
    pixels = np.concatenate([image.reshape(-1, 3) for image in images])
    assert [channel["mean"] for channel in channels] == pytest.approx(pixels.mean(axis=0))
    assert [channel["m2"] / len(pixels) for channel in channels] == pytest.approx(pixels.var(axis=0))
    assert [channel["max"] for channel in channels] == pixels.max(axis=0).tolist()


def test_large_arrays_are_sampled_and_inspect_says_so():
    convert(sw.HDF5(write_h5("a.h5", image=noise(400, 128, 128, 3))))
    found = manifest()["statistics"]["train"]["image"]
    assert 40 < found["sampled"] < 200
    assert found["mean"] == pytest.approx(127.5, abs=1)
    assert f"sampled from {found['sampled']} records" in cli("inspect", "out").stdout


def test_values_near_the_largest_float_keep_the_manifest_valid_json():
    convert(sw.Records([{"x": 1.7e308}, {"x": -1.7e308}, {"x": np.inf}]), shards=3)
    found = manifest()["statistics"]["train"]["x"]
    assert (found["max"], found["inf"], found["m2"]) == (1.7e308, 1, None)


def merged(name):
    """A feature's statistics over all splits."""
    return statistics.merge(Manifest.load(str(Path("out").absolute())).statistics.values())[name]


def drop_weights():
    """Leave the manifest with only the keys that version 0.1.0 writes."""

    def without(entry):
        return {key: value for key, value in entry.items() if key not in ("weight", "weighed_records")}

    put("out/manifest.json", json.dumps(json.loads(Path("out/manifest.json").read_text(), object_hook=without)))


def assert_moments(summary, arrays, rel=1e-9):
    values = np.concatenate([np.ravel(array) for array in arrays], dtype=float)
    assert summary["mean"] == pytest.approx(np.nanmean(values), rel=rel)
    assert statistics.deviation(summary) == pytest.approx(np.nanstd(values), rel=rel)


@pytest.mark.slow
@pytest.mark.parametrize("has_weights", [True, False], ids=["with weights", "without"])
@pytest.mark.parametrize("options", [{"append": True}, {"split": "val"}], ids=["appended", "split"])
def test_a_sparse_sample_and_a_dense_one_weigh_by_what_they_stand_for(options, has_weights):
    # The arrays of one write are alike, so that its sample has no error of its own.
    kinds = [noise(64, 64, 3, seed=seed) // np.uint8(scale) for seed, scale in enumerate([(9, 5, 3), 1, (2, 2, 9)])]
    parts = [np.broadcast_to(kind, (count, 64, 64, 3)) for kind, count in zip(kinds, (1000, 50, 400), strict=True)]
    convert(sw.HDF5(write_h5("a.h5", x=parts[0])), shards=3)
    for part in parts[1:]:
        if not has_weights:
            drop_weights()
        convert(sw.HDF5(write_h5("a.h5", x=part)), **{"append": True, **options})
    if not has_weights:
        drop_weights()
    found = merged("x")
    assert found["sampled"] < found["records"] == 1450
    assert_moments(found, parts)
    for index, channel in enumerate(found["channels"]):
        assert_moments(channel, [part[..., index] for part in parts])
    assert f"mean {np.concatenate(parts).mean():.5g}" in cli("inspect", "out").stdout
    assert "pooled" not in Path("out/manifest.json").read_text()


def test_blocks_with_no_sampled_record_are_stood_for_by_the_whole_write(monkeypatch):
    monkeypatch.setattr("shardwright.format.measuring._SAMPLED_VALUES", 1)
    ramp = np.repeat(np.arange(2000.0), 2).reshape(-1, 2)
    convert(sw.HDF5(write_h5("a.h5", x=ramp)), shards=200, workers=1)
    found = merged("x")
    assert found["sampled"] < 100
    assert found["weight"] == ramp.size
    assert_moments(found, [ramp], rel=0.15)


def test_nan_and_missing_values_carry_no_weight():
    half = np.tile(np.float32([1, np.nan]), 10_000)
    first, second = [half, None] * 400, [np.full(7, 900, np.float32)] * 30 + [np.zeros(0, np.float32)]
    schema = sw.Schema({"x": sw.Feature("float32", (None,), optional=True)})
    for arrays in (first, second):
        convert(sw.Records([{"x": array} for array in arrays]), schema=schema, append=True)
    found = merged("x")
    assert (found["records"], found["missing"]) == (831, 400)
    assert found["sampled"] < 400
    assert_moments(found, [array for array in first + second if array is not None])


def test_a_mask_s_classes_keep_their_shares_and_a_label_s_counts_stay_exact():
    schema = sw.Schema({"mask": sw.Feature("uint8", (200, 200, 1), kind="mask"), "label": sw.Feature("int64")})
    striped = np.resize(np.uint8([0, 0, 0, 1]), (200, 200, 1))
    rare = np.full((200, 200, 1), 2, np.uint8)
    rare[0, 0] = 3
    parts = [[striped] * 400, [rare]]
    for label, masks in enumerate(parts):
        convert(sw.Records([{"mask": mask, "label": label} for mask in masks]), schema=schema, append=True)
    found, counts = merged("mask"), np.bincount(np.concatenate(parts).ravel())
    assert found["sampled"] < 200
    assert np.array(list(found["classes"].values())) / found["values"] == pytest.approx(counts / counts.sum(), abs=1e-6)
    assert found["classes"]["3"] == 1
    assert merged("label")["classes"] == {"0": 400, "1": 1}


def convert_images(images):
    schema = sw.Schema({"image": sw.Feature("uint8", (None, None, 1), kind="image")})
    convert(sw.Records([{"image": image_bytes(image)} for image in images]), schema=schema, append=True, again=True)


@pytest.mark.parametrize("way", ["together", "appended", "appended to no weights"])
def test_the_grid_of_a_large_image_weighs_as_all_its_pixels(way):
    large, small = [np.full((700, 900), 10, np.uint8)] * 2, [np.full((100, 100), 250, np.uint8)] * 3
    for images in [large + small] if way == "together" else [large, small]:
        convert_images(images)
        if way == "appended to no weights" and images is large:
            drop_weights()
    assert_moments(merged("image"), large + small)


def test_large_images_of_several_sizes_that_have_no_weight_merge_evenly_with_their_like():
    dark, bright = ([np.full(size, shade, np.uint8) for size in [(20, 20), (500, 600)]] for shade in (0, 200))
    convert_images(dark)
    drop_weights()
    for _ in range(2):
        convert_images(bright)
    assert_moments(merged("image"), dark + bright + bright)


def test_channels_that_come_first_are_counted_in_arrays_of_any_size():
    arrays = [noise(3, side, 6, seed=side) for side in (5, 5, 2, 0, 9, 7)]
    convert(sw.Records([{"x": array} for array in arrays]), shards=3)
    for index, channel in enumerate(merged("x")["channels"]):
        assert_moments(channel, [array[index] for array in arrays])


@given(st.lists(st.tuples(st.lists(st.integers(-99, 99), min_size=1), st.integers(1, 50)), min_size=1), st.randoms())
def test_samples_merge_in_any_grouping_to_the_moments_of_what_they_stand_for(samples, random):
    parts = [
        {
            "x": {"records": times, "missing": 0, "sampled": 1, "values": len(sample)}
            | {"min": min(sample), "max": max(sample), "mean": np.mean(sample), "m2": np.var(sample) * len(sample)}
        }
        for sample, times in samples
    ]
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(statistics.merge([parts.pop(), parts.pop()]))
    values = np.concatenate([sample * times for sample, times in samples])
    assert parts[0]["x"]["mean"] == pytest.approx(values.mean(), abs=1e-9)
    assert statistics.deviation(parts[0]["x"]) == pytest.approx(values.std(), abs=1e-6)
