import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers.transforms import fitted
from support import assert_same, batches, convert, from_dicts, noise, save_image
from support.transforms import answers, answers_in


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


def test_standardize_scales_every_split_as_train_by_channel():
    rng = np.random.default_rng(0)
    train = np.int16(rng.normal([40, -900], [300, 7], (6, 3, 4, 5, 2)))
    times = 1_700_000_000 + np.arange(6)
    schema = sw.Schema({"ct": sw.Feature("int16", train.shape[1:], kind="volume")}, partial=True)
    for split, shift in (("train", 0), ("val", 100)):
        records = [{"ct": ct + shift, "mask": ct[..., 0], "t": t} for ct, t in zip(train, times, strict=True)]
        convert(sw.Records(records), split=split, schema=schema)
    transforms = [T.ChannelsFirst(), T.Standardize(), T.Standardize(features="t")]
    (batch,) = batches(sw.Reader("out", "val", batch_size=6, training=False, transforms=transforms).dataset())
    expected = (train + 100 - train.mean(axis=(0, 1, 2, 3))) / train.std(axis=(0, 1, 2, 3))
    np.testing.assert_allclose(np.moveaxis(batch["ct"], 1, -1), expected, atol=1e-4)
    np.testing.assert_allclose(batch["t"], (times - times.mean()) / times.std(), atol=1e-5)
    assert_same(batch["mask"], train[..., 0])
    with pytest.raises(sw.UsageError, match="scaled already"):
        sw.Reader("out", "val", batch_size=6, training=False, transforms=[T.Normalize(), T.Standardize()]).dataset()


def evaluated(transforms, split=None, name="x", **options):
    reader = sw.Reader(
        "out", split, batch_size=len(sw.open("out", split)), training=False, transforms=transforms, **options
    )
    return batches(reader.dataset())[0][name]


def standardized(values, fitted_on, axis=0):
    spread = np.nanstd(fitted_on, axis)
    return (values - np.nanmean(fitted_on, axis)) / np.where(spread < 1e-12, 1, spread)


def test_standardize_scales_each_column_of_a_table_by_itself():
    rows = np.random.default_rng(0).normal([40, 5e4, 0.1], [10, 2e4, 0], (50, 3)).round(2)
    np.savetxt("a.csv", rows, "%.2f", ",", header="age,income,same", comments="")
    convert(sw.Table("a.csv", features={"x": "*"}))
    np.testing.assert_allclose(evaluated(T.Standardize(features="x")), standardized(rows, rows), atol=1e-5)


@pytest.mark.slow
def test_standardize_asks_whether_a_plane_has_columns():
    values = np.random.default_rng(0).normal([0, 100, 5], [1, 30, 2], (4, 10, 3))
    values[0, 0, 0] = np.nan
    from_dicts([{"x": x} for x in values])
    columns, whole = answers(T.Standardize()).values()
    np.testing.assert_allclose(evaluated(T.Standardize(), **columns), standardized(values, values, (0, 1)), atol=1e-5)
    np.testing.assert_allclose(evaluated(T.Standardize(), **whole), standardized(values, values, None), atol=1e-5)


def test_standardize_on_a_slice_asks_and_can_leave_out_what_is_held_out():
    values = np.float64([[i, i * i] for i in range(10)])
    from_dicts([{"x": x} for x in values])
    found = answers(T.Standardize(features="x"), split="train[:80%]")
    for meaning, fitted_on in [("you train on 'train[:80%]'", values[:8]), ("all of 'train' may count", values)]:
        np.testing.assert_allclose(evaluated(found[meaning], "train[80%:]"), standardized(values[8:], fitted_on), 1e-5)
    assert "all of 'train' may count" in answers(T.Standardize(features="x"), indices=[1, 2])


def test_standardize_asks_where_no_split_is_train():
    from_dicts([{"x": 1.0}, {"x": 3.0}], split="test")
    assert evaluated(answers(T.Standardize(features="x"))["you train on 'test'"]).tolist() == [-1, 1]
    with pytest.raises(sw.UsageError, match="tset"):
        sw.Reader("out", batch_size=1, training=True, transforms=T.Standardize(split="tset", features="x"))


def test_standardize_asks_after_a_function_only_if_that_touches_the_feature():
    def shifted(record, seed):
        return record | {"x": record["x"] + 1}

    from_dicts([{"x": 1.0, "y": 1.0}, {"x": 3.0, "y": 3.0}])
    assert evaluated([shifted, T.Standardize(features="y")], name="y").tolist() == [-1, 1]
    with pytest.raises(sw.AmbiguityError) as caught:
        evaluated([shifted, T.Standardize(features="x")])
    assert evaluated([shifted, next(iter(answers_in(caught.value).values()))]).tolist() == [0, 2]


@pytest.mark.slow
def test_a_large_split_is_sampled_from_end_to_end_and_a_mix_goes_by_its_shares(monkeypatch):
    monkeypatch.setattr(fitted, "_SAMPLE_BYTES", 20_000)
    from_dicts([{"x": np.float32([i, 0])} for i in range(4000)], shards=3)
    from_dicts([{"x": np.float32([0, 4])}], "other")
    np.testing.assert_allclose(evaluated(T.Standardize(features="x"))[[0, -1], 0], [-(3**0.5), 3**0.5], atol=0.04)
    mix = sw.Reader({"out": 3, "other": 1}, batch_size=8, training=True, transforms=T.Standardize(features="x"))
    np.testing.assert_allclose(np.unique(batches(mix.dataset(), 1)[0]["x"][:, 1]), [-(3**-0.5), 3**0.5], 1e-5)


def sentences(**options):
    from_dicts([{"tokens": np.arange(1, n + 1), "tags": np.arange(n) % 3} for n in (2, 9)])
    return batches(sw.Reader("out", batch_size=2, training=False, **options).dataset())[0]


def test_truncated_sequences_are_padded_to_their_new_length_also_as_one_hot_rows():
    transforms = [T.Truncate(4), T.OneHot(3, features="tags")]
    x, y, weights = sentences(
        transforms=transforms, inputs=("tokens", "tokens__length"), targets="tags", element_weights=True
    )
    assert [part.tolist() for part in x] == [[[1, 2, 0, 0], [1, 2, 3, 4]], [2, 4]]
    assert_same(y, np.eye(4, 3, dtype=np.float32)[[[0, 1, 3, 3], [0, 1, 2, 0]]])
    np.testing.assert_allclose(weights, np.array([[1, 1, 0, 0], [1, 1, 1, 1]]) * 8 / 6)


def test_a_function_may_shorten_lengthen_and_make_sequences():
    class Shift:
        def apply(self, tokens):
            return {"tokens": tokens[:3], "tags": tf.concat([[7], tokens], 0), "odd": tokens[tokens % 2 == 1]}

        def __call__(self, record, seed):
            return self.apply(record["tokens"])

    options = {"transforms": Shift(), "pad_to": {"odd": 6}, "pad_value": {"odd": -1}}
    x, y, weights = sentences(inputs=["tokens", "tags", "odd__length"], targets="odd", element_weights=True, **options)
    assert (x["tokens"].tolist(), x["tags"].shape) == ([[1, 2, 0], [1, 2, 3]], (2, 10))
    assert (y.tolist(), x["odd__length"].tolist()) == ([[1, -1, -1, -1, -1, -1], [1, 3, 5, 7, 9, -1]], [1, 5])
    assert np.count_nonzero(weights, axis=1).ravel().tolist() == [1, 5]
    with pytest.raises(sw.UsageError, match=r"pad_to=\{'odd': N\}"):
        read(Shift())
    with pytest.raises(sw.UsageError, match="Did you mean 'odd'"):
        read(Shift(), pad_to={"od": 6})


def test_one_hot_counts_the_class_names_and_gives_a_gap_no_class():
    label = sw.Feature("int64", classes=["a", "b", "c"], optional=True)
    mask = np.uint8([[[0], [2]], [[1], [1]]])
    from_dicts([{"y": 1, "mask": mask}, {"mask": mask}], schema=sw.Schema({"y": label}, partial=True))
    options = {"batch_size": 2, "training": False, "masks": ["mask"]}
    (batch,) = batches(sw.Reader("out", transforms=[T.OneHot(), T.OneHot(3, features="mask")], **options).dataset())
    assert batch["y"].tolist() == [[0, 1, 0], [0, 0, 0]]
    assert_same(batch["mask"][0], np.eye(3, dtype=np.float32)[mask[..., 0]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="holds the id"):
        T.OneHot(2, features="y")({"y": 2}, tf.constant([0, 0]))
