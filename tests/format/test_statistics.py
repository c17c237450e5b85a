from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from helpers import cli, convert, manifest, noise, write_h5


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
