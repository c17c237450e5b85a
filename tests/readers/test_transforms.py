import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardwright as sw
from helpers import assert_same, batches, convert, from_dicts, noise, save_image
from shardwright import transforms as T


def read(*transforms, count=1, **options):
    return batches(sw.Reader("out", batch_size=count, training=True, transforms=transforms, **options).dataset(), 1)[0]


def test_one_line_makes_channels_first_bytes_into_channels_last_floats_as_pillow_would():
    pixels = np.array(Image.fromarray(noise(5, 5, 3)).resize((40, 30), Image.Resampling.BILINEAR))
    from_dicts([{"image": pixels.transpose(2, 0, 1), "label": 3}])
    batch = read(T.ChannelsLast(), T.Resize((12, 16)), T.Normalize(-1, 1))
    expected = np.array(Image.fromarray(pixels).resize((16, 12), Image.Resampling.BICUBIC))
    expected = expected.clip(pixels.min(), pixels.max()) / 127.5 - 1
    assert (batch["image"].dtype, batch["label"].tolist()) == (np.float32, [3])
    assert np.abs(batch["image"][0] - expected).max() < 2.1 / 127.5


def test_resize_stays_within_the_input_s_range_and_masks_invent_no_class():
    edges = np.indices((6, 6)).sum(axis=0) // 3 % 2
    from_dicts(
        [{"image": np.float32(edges)[..., None], "y": np.uint16(edges * 15), "z": np.int32(edges * 7)[..., None]}]
    )
    batch = read(T.Resize(17), masks=["z"])
    assert (batch["image"].min(), batch["image"].max()) == (0, 1)
    assert len(np.unique(batch["image"])) > 2
    assert (np.unique(batch["y"]).tolist(), np.unique(batch["z"]).tolist(), batch["y"].shape) == (
        [0, 15],
        [0, 7],
        (1, 17, 17),
    )


@pytest.mark.parametrize("sizes", [[(9, 9)], [(9, 12), (10, 8)]], ids=["one size", "many sizes"])
def test_one_crop_and_flip_serve_a_whole_scaled_pair(sizes):
    for index, size in enumerate(sizes):
        low = noise(*size, 3, seed=index)
        save_image(f"lr/{index}.png", low)
        save_image(f"hr/{index}.png", low.repeat(2, 0).repeat(2, 1))
        save_image(f"ids/{index}.png", low[..., 0])
    convert(sw.ImagePairs({"hr": "hr", "lr": "lr", "ids": "ids"}, mask="ids"))
    batch = read(T.RandomCrop((4, 5)), T.RandomFlip(vertical=True), T.Cast("float32"), count=32)
    assert_same(batch["hr"], batch["lr"].repeat(2, 1).repeat(2, 2))
    assert_same(batch["ids"], batch["lr"][..., :1].astype(np.uint8))
    assert len({crop.tobytes() for crop in batch["lr"]}) > 24
    assert read(T.Resize(3))["hr"].shape == (1, 6, 6, 3)
    with pytest.raises(sw.UsageError, match="Put a Resize before it"):
        read(T.CenterCrop(10))


def test_flips_are_mirror_images_about_half_of_the_time():
    pixels = noise(4, 5, 3)
    from_dicts([{"a": pixels, "b": pixels}])
    batch = read(T.RandomFlip(features="a"), count=200)
    flipped = (batch["a"] == pixels[:, ::-1]).all(axis=(1, 2, 3))
    assert 70 < flipped.sum() < 130
    assert (batch["a"][~flipped] == pixels).all()
    assert (batch["b"] == pixels).all()


def test_transforms_work_on_plain_dicts_in_either_layout():
    pixels, seed = noise(3, 6, 8), tf.constant([0, 0])
    assert_same(T.CenterCrop(2)({"x": pixels}, seed)["x"], pixels[:, 2:4, 3:5])
    assert_same(T.ChannelsFirst()({"x": pixels.transpose(1, 2, 0)}, seed)["x"], pixels)
    assert_same(T.ChannelsLast()({"x": pixels[0]}, seed)["x"], pixels[0, ..., None])
    standard = T.Normalize(mean=[0.1, 0.2, 0.3], std=2)({"x": pixels}, seed)["x"]
    np.testing.assert_allclose(standard, (pixels / 255 - np.reshape([0.1, 0.2, 0.3], (3, 1, 1))) / 2, atol=1e-6)
    with pytest.raises(sw.UsageError, match="source="):
        T.Normalize()({"x": pixels.astype(np.float32)}, seed)


def test_a_user_s_function_may_branch_and_make_the_inputs():
    def doubled(record, seed):
        value = record["n"]
        if value > 1:
            value *= 2
        return {"made": value}

    from_dicts([{"n": 1}, {"n": 2}])
    assert sorted(read(doubled, count=2, inputs="made")) == [1, 4]
