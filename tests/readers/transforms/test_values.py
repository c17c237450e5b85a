"""Normalize and Cast change images, and leave masks alone."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardwright as sw
from shardwright import transforms as T
from support import assert_same, from_dicts, noise
from support.transforms import answers, read


def test_one_line_makes_channels_first_bytes_into_channels_last_floats_as_pillow_would():
    pixels = np.array(Image.fromarray(noise(5, 5, 3)).resize((40, 30), Image.Resampling.BILINEAR))
    from_dicts([{"image": pixels.transpose(2, 0, 1), "label": 3}])
    batch = read(T.ChannelsLast(), T.Resize((12, 16)), T.Normalize(-1, 1), count=1)
    expected = np.array(Image.fromarray(pixels).resize((16, 12), Image.Resampling.BICUBIC))
    expected = expected.clip(pixels.min(), pixels.max()) / 127.5 - 1
    assert (batch["image"].dtype, batch["label"].tolist()) == (np.float32, [3])
    assert np.abs(batch["image"][0] - expected).max() < 2.1 / 127.5


def test_transforms_work_on_plain_dicts_in_either_layout():
    pixels, seed = noise(3, 6, 8), tf.constant([0, 0])
    assert_same(T.CenterCrop(2)({"x": pixels}, seed)["x"], pixels[:, 2:4, 3:5])
    assert_same(T.ChannelsFirst()({"x": pixels.transpose(1, 2, 0)}, seed)["x"], pixels)
    assert_same(T.ChannelsLast()({"x": pixels[0]}, seed)["x"], pixels[0, ..., None])
    standard = T.Normalize(mean=[0.1, 0.2, 0.3], std=2)({"x": pixels}, seed)["x"]
    np.testing.assert_allclose(standard, (pixels / 255 - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 2, atol=1e-6)
    with pytest.raises(sw.UsageError, match="source="):
        T.Normalize()({"x": pixels.astype(np.float32)}, seed)


@pytest.mark.parametrize(
    ("name", "is_mask"),
    [
        *((name, False) for name in ("unlabeled_images", "masked_image", "labelledScan", "segmentation/image")),
        *((name, True) for name in ("mask", "semseg", "labelIds", "image_mask", "label_image", "segmented")),
    ],
)
def test_a_name_makes_a_mask_only_if_it_says_that_the_array_is_one(name, is_mask):
    scaled = T.Normalize()({"other": noise(4, 5, 3), name: noise(4, 5, 1)}, tf.constant([0, 0]))
    assert (scaled[name].dtype == tf.uint8) == is_mask


def test_a_lone_picture_with_a_mask_s_name_draws_a_question():
    from_dicts([{"segway": noise(4, 5, 3)}])
    dtypes = [read(T.Normalize(), **options)["segway"].dtype for options in answers(T.Normalize()).values()]
    assert dtypes == [np.uint8, np.float32]


def test_normalize_sends_a_mean_in_stored_units_to_standardize():
    record, seed = {"ct": np.int16([[-260, 40], [340, 640]])}, tf.constant([0, 0])
    for moments in ({"mean": 40, "std": 300}, {"mean": [40]}, {"std": 300}):
        with pytest.raises(sw.UsageError, match=r"Standardize\(mean="):
            T.Normalize(**moments)(record, seed)
    assert T.Standardize(mean=40, std=300)(record, seed)["ct"].numpy().tolist() == [[-1, 0], [1, 2]]
