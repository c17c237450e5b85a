"""Geometry moves all that belongs together. Boxes and points are drawn, transformed, and found again in the pixels."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import shardwright as sw
from shardwright import transforms as T
from shardwright.readers.transforms.backend import NUMPY, SeededDraws
from shardwright.readers.transforms.roles import Roles, ValueType
from support import assert_same, batches, convert, from_dicts, image_bytes, noise, save_image
from support.transforms import answers, answers_in, read

SEED = tf.constant([0, 0])
BOXES = sw.Feature(kind="boxes")
IMAGE = sw.Feature("uint8", (None, None, 3), kind="image")


def store(records, **declared):
    schema = sw.Schema({name.replace("_", "/"): feature for name, feature in declared.items()}, partial=True)
    return from_dicts(records, schema=schema)


def scene(seed, height, width):
    """Up to three boxes, each painted into the channel of its label, with a point in its middle."""
    rng = np.random.default_rng(seed)
    image, labels, boxes = np.zeros((height, width, 3), np.uint8), rng.permutation(3)[: seed % 4], []
    for label in labels:
        left, top = rng.integers(0, width - 12), rng.integers(0, height - 12)
        right, bottom = left + rng.integers(6, 13), top + rng.integers(6, 13)
        image[top:bottom, left:right, label] = 255
        boxes.append([left, top, right, bottom])
    boxes = np.float32(boxes).reshape(-1, 4)
    middles = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, np.full((len(boxes), 1), 2, np.float32)])
    return {"image": image, "objects/box": boxes, "objects/label": labels, "objects/middle": middles[:, None]}


def scenes(*, vary=True):
    return [scene(seed, 40 + seed * vary, 56 - seed * vary) for seed in range(8)]


def painted(plane):
    """The box around what is bright in a plane, or None."""
    rows, columns = np.nonzero(plane > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else None


def assert_boxes_fit(batch, tolerance, image="image", box="objects/box", label="objects/label"):
    assert_same(batch[f"{box}__length"], batch[f"{label}__length"])
    for pixels, boxes, labels, count in zip(*(batch[n] for n in (image, box, label, f"{box}__length")), strict=True):
        listed = dict(zip(labels[:count].tolist(), boxes[:count], strict=True))
        for channel in range(3):
            found = painted(pixels[..., channel])
            if found is not None:
                np.testing.assert_allclose(listed[channel], found, atol=tolerance)
            elif channel in listed:  # Only a sliver can fade when it is resampled.
                assert min(listed[channel][2:] - listed[channel][:2]) < tolerance


@pytest.mark.parametrize(
    ("transforms", "tolerance"),
    [
        pytest.param([T.RandomCrop((20, 24)), T.RandomFlip(vertical=True)], 0, marks=pytest.mark.slow),
        pytest.param([T.RandomFlip(), T.Resize((60, 30), "bilinear")], 1, marks=pytest.mark.slow),
        ([T.RandomResizedCrop((48, 32))], 1),
    ],
    ids=["crop and flip", "resize", "resized crop"],
)
def test_boxes_and_points_are_found_where_they_were_drawn(transforms, tolerance):
    store(scenes(), image=IMAGE, objects_box=BOXES, objects_middle=sw.Feature("float32", (None, 1, 3), kind="points"))
    batch = read(*transforms, count=64)
    assert_boxes_fit(batch, tolerance)
    counts = batch["objects/box__length"]
    assert counts.max() >= 2
    assert_same(batch["objects/middle__length"], counts)
    height, width = batch["image"].shape[1:3]
    points = [
        (batch["image"][row, ..., batch["objects/label"][row, index]], batch["objects/middle"][row, index, 0])
        for row in range(64)
        for index in range(counts[row])
    ]
    for plane, (x, y, visibility) in points:
        if visibility:
            assert plane[min(int(y), height - 1), min(int(x), width - 1)] > 127
        else:
            assert (x, y) == (0, 0)
    is_cropped = not isinstance(transforms[-1], T.Resize)
    assert {point[2] for _, point in points} == ({0, 2} if is_cropped else {2})
    assert (counts.sum() < 64 * 1.5) == is_cropped


def test_unmarked_boxes_draw_a_question_whose_answer_moves_them_with_their_labels():
    records = [
        {"image": one["image"], "boxes": np.int64(one["objects/box"]), "ids": one["objects/label"], "words": [7] * 5}
        for one in scenes(vary=False)
    ]
    from_dicts(records)
    options = answers(T.RandomCrop(20), T.RandomFlip())["its rows are xmin, ymin, xmax, ymax, in pixels"]
    batch = read(T.RandomCrop(20), T.RandomFlip(), count=32, **options)
    assert_boxes_fit(batch, 0, box="boxes", label="ids")
    assert (batch["words"] == 7).all()


def test_labels_lose_their_rows_though_the_boxes_are_not_asked_for_and_a_fixed_list_gains_a_length():
    two = {"image": noise(20, 20, 3), "objects/box": [[0, 0, 4, 4], [8, 8, 16, 12]], "objects/label": [5, 6]}
    store([two | {"objects/count": 2}], objects_box=sw.Feature("float32", (2, 4), kind="boxes"))
    options = {"features": ["image", "objects/label"], "pad_value": {"objects/label": -1}}
    batch = read(T.CenterCrop(10), count=1, **options)
    assert {name: batch[name].tolist() for name in batch.keys() - {"image"}} == {
        "objects/label": [[6, -1]],
        "objects/label__length": [1],
    }


@pytest.mark.slow
def test_a_fixed_number_of_boxes_under_no_prefix_keep_their_rows():
    from_dicts([{"image": noise(20, 20, 3), "eyes": [[0, 0, 4, 4], [8, 8, 16, 12]], "face": [2, 6, 9, 18]}])
    batch = read(T.CenterCrop(10), T.RandomFlip(), kinds={"eyes": "boxes", "face": "boxes"})
    assert {str(row) for row in batch["eyes"].astype(int).tolist()} == {
        "[[0, 0, 0, 0], [3, 3, 10, 7]]",
        "[[0, 0, 0, 0], [0, 3, 7, 7]]",
    }
    assert set(map(tuple, batch["face"].tolist())) == {(0, 1, 4, 10), (6, 1, 10, 10)}


def test_a_list_that_some_records_lack_loses_its_rows_too():
    image, gone, kept = noise(20, 20, 3), [0, 0, 2, 2], [8, 8, 12, 12]
    both = {"image": image, "objects": {"box": [gone, kept], "crowd": [3, 4]}}
    store([both, {"image": image, "objects": {"box": [kept]}}], objects_box=BOXES)
    (batch,) = batches(sw.Reader("out", batch_size=2, training=False, transforms=T.CenterCrop(10)).dataset())
    assert (batch["objects/crowd"].tolist(), batch["objects/crowd__length"].tolist()) == ([[4, 0], [0, 0]], [1, 0])


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 20], ids=["pixels", "shares"])
def test_each_answer_about_unmarked_boxes_reads_their_rows_as_it_says(unit):
    from_dicts([{"image": noise(20, 20, 3), "box": np.float32([[6, 4, 10, 8]]) / unit}])
    *formats, stays = answers(T.Resize(40)).values()
    expected = [[6, 4, 10, 8], [4, 6, 8, 10], [6, 4, 16, 12], [1, 0, 11, 8]]
    for answer, corners in zip(formats, expected, strict=True):
        batch = read(T.Resize(40), **answer) if isinstance(answer, dict) else read(answer, T.Resize(40))
        np.testing.assert_allclose(batch["box"][0, 0], np.multiply(corners, 2), atol=1e-4)
    assert_same(read(T.Resize(40), **stays)["box"][0], np.float32([[6, 4, 10, 8]]) / unit)


@pytest.mark.slow
def test_marked_coordinates_in_shares_of_the_image_stop_a_crop():
    points = sw.Feature("float32", (1, 3), kind="points")
    store([{"image": noise(20, 20, 3), "box": [[0.25, 0.25, 0.5, 0.5]], "p": [[0.5, 0.5, 2]]}], box=BOXES, p=points)
    shares, *_, pixels = answers(T.CenterCrop(10), features=["image", "box"]).values()
    assert read(shares, T.CenterCrop(10), features=["image", "box"])["box"][0].tolist() == [[0, 0, 5, 5]]
    assert read(pixels, T.Resize(40), features=["image", "box"])["box"][0].tolist() == [[0.5, 0.5, 1, 1]]
    with pytest.raises(sw.UsageError, match="Multiply them"):
        read(T.CenterCrop(10), features=["image", "p"])
    batch = read(lambda one, seed: one | {"p": one["p"] * [20, 20, 1]}, T.CenterCrop(10), features=["image", "p"])
    assert batch["p"][0].tolist() == [[5, 5, 2]]


def test_rows_under_another_prefix_go_with_their_boxes_and_rows_that_do_not_match_draw_a_question():
    image, gone, kept = noise(20, 20, 3), [0, 0, 2, 2], [8, 8, 12, 12]
    records = [
        {"image": image, "objects": {"box": [gone, kept], "tag": [1]}, "labels": [3, 4]},
        {"image": image, "objects": {"box": [kept], "tag": [1, 2, 3]}, "labels": [5]},
    ]
    store(records, objects_box=BOXES)
    with pytest.raises(sw.AmbiguityError) as caught:
        read(T.CenterCrop(10))
    (options,) = answers_in(caught.value).values()
    batch = read(T.CenterCrop(10), count=2, **options)
    assert sorted(zip(batch["labels"][:, 0], batch["objects/tag__length"], strict=True)) == [(4, 1), (5, 3)]
    batch = read(T.CenterCrop(10), count=2, kinds=options["kinds"] | {"labels": "array"})
    assert sorted(batch["labels"].tolist())[0] == [3, 4]


def test_a_resize_of_the_shorter_side_keeps_proportions_and_all_else_follows():
    records = [
        scene(seed, *size) for seed, size in zip((1, 2, 3, 7), [(20, 60), (60, 20), (16, 16), (50, 31)], strict=True)
    ]
    for record in records:
        record["mask"] = record["image"][..., :1] // 255 * 7
    points = sw.Feature("float32", (None, 1, 3), kind="points")
    store(
        records,
        image=IMAGE,
        objects_box=BOXES,
        objects_middle=points,
        mask=sw.Feature("uint8", (None, None, 1), kind="mask"),
    )
    steps = [T.Resize(shorter=32), T.CenterCrop(28)]
    reader = sw.Reader("out", batch_size=4, training=False, transforms=steps)
    (batch,) = batches(reader.dataset())
    np.testing.assert_allclose(next(reader.numpy())["image"], np.int32(batch["image"]), atol=1)
    assert_boxes_fit(batch, 1.01)
    for row, (record, (height, width)) in enumerate(
        zip(records, [(32, 96), (96, 32), (32, 32), (51, 32)], strict=True)
    ):
        top, left = (height - 28) // 2, (width - 28) // 2
        window = np.s_[top : top + 28, left : left + 28]
        image = np.int32(Image.fromarray(record["image"]).resize((width, height), Image.Resampling.BICUBIC))
        mask = np.array(Image.fromarray(record["mask"][..., 0]).resize((width, height), Image.Resampling.NEAREST))
        assert np.quantile(np.abs(batch["image"][row] - image[window]), 0.95) <= 2  # Pillow clips between its passes.
        assert_same(batch["mask"][row, ..., 0], mask[window])
    with pytest.raises(sw.UsageError, match=r"can be as small as \[32, 32\]"):
        read(T.Resize(shorter=32), T.CenterCrop(33))
    with pytest.raises(sw.UsageError, match="CenterCrop"):
        read(T.Resize(shorter=32))


@given(st.integers(4, 30), st.integers(4, 30), st.integers(1, 40), st.booleans())
def test_a_resize_of_the_shorter_side_keeps_a_scaled_pair_in_step(height, width, shorter, channels_first):
    record = {"low": noise(height + 1, width + 1, 3), "high": noise(2 * height + 2, 2 * width + 2, 3)}
    if channels_first:
        record = {name: pixels.transpose(2, 0, 1) for name, pixels in record.items()}
    resized = T.Resize(shorter=shorter, method="nearest")(record, SEED)
    low, high = (np.array(resized[name].shape[1:] if channels_first else resized[name].shape[:2]) for name in record)
    assert low.tolist() == [int(shorter * side / min(height + 1, width + 1)) for side in (height + 1, width + 1)]
    assert high.tolist() == (2 * low).tolist()


@pytest.mark.slow
def test_arrays_whose_shorter_side_is_resized_are_padded_to_their_new_size():
    from_dicts([{"x": np.float32(noise(*size, 3))} for size in [(8, 16), (12, 8)]])
    batch = read(T.Resize(shorter=16), count=2)
    assert batch["x"].shape == (2, 24, 32, 3)
    assert sorted(batch["x__shape"].tolist()) == [[16, 32, 3], [24, 16, 3]]


def test_one_number_before_a_crop_draws_a_question_unless_the_images_are_square():
    image = np.zeros((20, 60, 3), np.uint8)
    image[5:15, 25:35] = 255
    from_dicts([{"image": image, "square": image[:, 20:40]}])
    kept, squashed = answers(T.Resize(40), T.CenterCrop(32), features=["image"]).values()
    assert painted(read(kept, T.CenterCrop(32), features=["image"])["image"][0, ..., 0]) == [6, 6, 26, 26]
    assert painted(read(squashed, T.CenterCrop(32), features=["image"])["image"][0, ..., 0]) == [13, 6, 19, 26]
    assert read(T.Resize(40), T.CenterCrop(32), features=["square"])["square"].shape == (8, 32, 32, 3)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(["crop", "flip", "double", "turn"]), min_size=1, max_size=4), st.integers(0, 999))
def test_any_chain_of_exact_transforms_keeps_each_box_on_its_pixels(steps, seed):
    record = {name: value for name, value in scene(seed, 24, 30).items() if "middle" not in name}
    roles, size, types = Roles(), np.array([24, 30]), {name: ValueType.of(value) for name, value in record.items()}

    def applied(transform, index=0):
        planned = transform.plan(types, roles)
        types.update(planned.types)
        return planned.run(record, NUMPY, SeededDraws(seed, [index])[0])

    record = applied(T.BoxFormat("xyxy", features="objects/box"))
    for index, step in enumerate(steps):
        size = {"crop": size - 4, "double": size * 2}.get(step, size)
        transform = {
            "crop": T.RandomCrop(size.tolist()),
            "flip": T.RandomFlip(vertical=True),
            "double": T.Resize(size.tolist(), "nearest"),
            "turn": T.ChannelsFirst(),
        }[step]
        record = applied(transform, index)
    planes = applied(T.ChannelsFirst())["image"]
    listed = dict(zip(record["objects/label"], record["objects/box"].tolist(), strict=True))
    assert [painted(plane) for plane in planes] == [listed.get(label) for label in range(3)]


@pytest.mark.slow
def test_masks_of_objects_are_cropped_and_dropped_with_their_boxes():
    records = scenes(vary=False)
    for record in records:
        record["objects/pixels"] = record["image"].transpose(2, 0, 1)[record["objects/label"]] > 0
        del record["objects/middle"]
    store(records, objects_box=BOXES)
    batch = read(T.RandomCrop(20), T.RandomFlip(), count=32)
    assert_same(batch["objects/pixels__length"], batch["objects/box__length"])
    for masks, boxes, count in zip(*(batch[f"objects/{n}"] for n in ("pixels", "box", "box__length")), strict=True):
        assert [painted(mask * 255) for mask in masks[:count]] == boxes[:count].tolist()


@pytest.mark.slow
def test_boxes_of_a_scaled_pair_are_in_pixels_of_the_image_that_is_named():
    records = [one | {"small": one["image"][::2, ::2]} for one in scenes(vary=False)]
    store(records, image=IMAGE, small=IMAGE, objects_box=BOXES)
    options = {"features": ["small", "image", "objects/box", "objects/label"]}
    named = answers(T.RandomCrop(10), **options)["in those of 'image'"]
    assert_boxes_fit(read(T.RandomCrop(10), T.RandomFlip(), count=32, **named, **options), 0)
    with pytest.raises(sw.UsageError, match="in pixels of 'image', which is not among"):
        read(T.RandomCrop(10), features=["small", "objects/box"])


@pytest.mark.slow
def test_a_flip_swaps_left_and_right_points_if_told_and_a_half_turn_does_not():
    from_dicts([{"image": noise(10, 20, 3), "face": np.float32([[5, 1], [4, 2], [7, 2]])}])
    options = {"kinds": {"face": "points"}, "count": 32}
    unpaired = answers(T.RandomFlip(), kinds={"face": "points"})["none are"]
    assert {tuple(face.ravel()) for face in read(unpaired, **options)["face"]} == {
        (5, 1, 4, 2, 7, 2),
        (15, 1, 16, 2, 13, 2),
    }
    batch = read(T.RandomFlip(vertical=True, swap={"face": [(1, 2)]}), **options)
    assert {tuple(face.ravel()) for face in batch["face"]} == {
        (5, 1, 4, 2, 7, 2),
        (15, 1, 13, 2, 16, 2),
        (5, 9, 7, 8, 4, 8),
        (15, 9, 16, 8, 13, 8),
    }


def test_a_flip_takes_the_pairs_of_points_from_the_schema():
    face = sw.Feature("float32", (3, 2), kind="points", swap=[(1, 2)])
    store([{"image": noise(10, 20, 3), "face": [[5, 1], [4, 2], [7, 2]]}], face=face)
    found = {tuple(face.ravel()) for face in read(T.RandomFlip(), count=32)["face"]}
    assert found == {(5, 1, 4, 2, 7, 2), (15, 1, 13, 2, 16, 2)}


@pytest.mark.slow
def test_box_formats_are_those_of_keras():
    from keras.utils import bounding_boxes

    boxes, image = np.float32([[1, 2, 7, 5], [0, 3, 20, 10]]), noise(10, 20, 3)
    names = "xyxy yxyx xywh center_xywh center_yxhw rel_xyxy rel_yxyx rel_xywh rel_center_xywh".split()  # noqa: SIM905
    for name in names:
        expected = np.asarray(bounding_boxes.convert_format(boxes, "xyxy", name, height=10, width=20))
        found = T.BoxFormat(name, features="b")({"image": image, "b": boxes}, SEED)["b"]
        back = T.BoxFormat("xyxy", source=name, features="b")({"image": image, "b": expected}, SEED)["b"]
        np.testing.assert_allclose([found, back], [expected, boxes], atol=1e-5)


@pytest.mark.slow
def test_boxes_of_another_format_follow_once_they_are_converted():
    from_dicts([{"image": noise(10, 20, 3), "b": np.float32([[0.2, 0.1, 0.6, 0.5]])}])
    stored = T.BoxFormat("xyxy", source="rel_yxyx", features="b")
    np.testing.assert_allclose(read(stored, T.Resize((20, 10)), T.BoxFormat("xywh"))["b"][0], [[1, 4, 4, 8]])
    with pytest.raises(sw.UsageError, match="Put BoxFormat after it"):
        read(stored, T.BoxFormat("xywh"), T.Resize(5))


@pytest.mark.parametrize("layout", ["last", "first", "declared"])
def test_a_volume_and_its_mask_stay_aligned(layout):
    ids = np.arange(8 * 12 * 10).reshape(8, 12, 10)
    volume = {"last": ids[..., None], "first": ids[None], "declared": ids}[layout]
    from_dicts([{"image": np.float32(volume), "y": np.int16(ids), "affine": np.eye(4)}])
    kinds = {"image": "volume"} if layout == "declared" else {}
    batch = read(T.RandomCrop(6), T.RandomFlip(vertical=True, depth=True), count=64, kinds=kinds)
    assert_same(batch["image"].reshape(64, 6, 6, 6), np.float32(batch["y"]))
    assert (batch["affine"] == np.eye(4)).all()
    for axis, step in enumerate((120, 10, 1), 1):
        assert np.unique(np.diff(batch["y"], axis=axis)).tolist() == [-step, step]
    assert len(np.unique(batch["y"].min(axis=(1, 2, 3)) // 120)) == 3


def test_a_volume_is_resized_along_all_its_axes_or_only_in_its_planes():
    z, y, x = np.indices((8, 12, 10)) + 0.5
    record = {"image": np.float32(100 * z + 10 * y + x)[..., None], "mask": np.uint8(z // 4 * 9)}
    doubled = T.Resize((16, 24, 20), "bilinear")(record, SEED)
    z, y, x = (np.indices((16, 24, 20)) + 0.5) / 2
    inner = (slice(1, -1),) * 3
    np.testing.assert_allclose(doubled["image"][..., 0][inner], (100 * z + 10 * y + x)[inner], rtol=1e-5)
    assert_same(doubled["mask"], np.uint8(z // 4 * 9))
    assert [value.shape for value in T.Resize((3, 5))(record, SEED).values()] == [(8, 3, 5, 1), (8, 3, 5)]
    assert T.RandomResizedCrop(4)(record, SEED)["mask"].shape == (8, 4, 4)
    with pytest.raises(sw.UsageError, match="mask and not 'image'"):
        T.RandomFlip()(record | {"image": np.zeros((2, 8, 12, 10, 1))}, SEED)


def test_signals_of_any_length_are_cropped_with_what_lines_up_and_an_image_beside_them_stays():
    def record(length):
        steps = np.arange(length)
        return {"wave": np.float32([steps, -steps]), "state": steps, "frames": steps[::4], "image": noise(8, 8, 3)}

    wave = sw.Feature("float32", (2, None), kind="signal", channels_first=True)
    store([record(40), record(64)], wave=wave, frames=sw.Feature("int64", (None,), kind="signal_mask"))
    batch = read(T.RandomCrop((5,)), count=16)
    assert_same(batch["wave"], np.float32(np.stack([batch["state"], -batch["state"]], axis=1)))
    assert_same(batch["frames"], batch["state"][:, ::4])
    assert batch["frames"].shape == (16, 5)
    assert len(np.unique(batch["frames"][:, 0])) > 4
    assert (batch["image"] == noise(8, 8, 3)).all()
    halved = T.Resize(5, "area", features="x")({"x": np.arange(10.0)}, SEED)["x"]
    np.testing.assert_allclose(halved, np.arange(5) * 2 + 0.5)


@pytest.mark.slow
def test_a_mask_of_varying_size_with_no_channel_follows_its_image():
    store([{"image": one["image"], "y": np.int32(one["image"][..., 0])} for one in scenes()], image=IMAGE)
    batch = read(T.RandomCrop(30), T.RandomFlip())
    assert_same(batch["y"], np.int32(batch["image"][..., 0]))


@pytest.mark.parametrize(
    ("name", "shape"), [("y", (2, 5, 3)), ("keypoints", (9, 17, 3)), ("y", (5, 2)), ("xmin", (7,)), ("xmin", ())]
)
def test_what_looks_like_points_draws_a_question(name, shape):
    points = np.float32(noise(*shape))
    from_dicts([{"image": noise(32, 40, 3), name: points}])
    *moves, stays = answers(T.Resize((16, 20))).values()
    assert_same(read(T.Resize((16, 20)), **stays)[name][0], points)
    assert len(moves) == (name != "xmin")
    for options in moves:
        assert_same(read(T.Resize((16, 20)), **options)[name][0][..., :2], points[..., :2] / 2)


@pytest.mark.slow
def test_an_array_of_three_long_axes_draws_a_question_and_one_of_a_few_bands_does_not():
    from_dicts([{"scan": noise(32, 48, 40), "bands": noise(20, 20, 13)}])
    options = {"features": ["scan"], "count": 1}
    *moves, _ = answers(T.RandomCrop(16), features=["scan"]).values()
    shapes = [read(T.RandomCrop(16), **options, **kinds)["scan"].shape[1:] for kinds in moves]
    assert shapes == [(16, 16, 16), (16, 16, 40), (32, 16, 16)]
    assert read(T.RandomCrop(16, features="bands"))["bands"].shape == (8, 16, 16, 13)


@pytest.mark.slow
def test_a_plane_of_another_size_draws_a_question():
    ids = noise(8, 10)
    from_dicts([{"image": ids.repeat(2, 0).repeat(2, 1)[..., None].repeat(3, 2), "y": ids}])
    *moves, stays = answers(T.RandomFlip()).values()
    for options in moves:
        batch = read(T.RandomFlip(), **options)
        assert_same(batch["y"], batch["image"][:, ::2, ::2, 0])
    assert (read(T.RandomFlip(), **stays)["y"] == ids).all()


def test_small_whole_numbers_beside_an_image_are_class_ids_whatever_their_name():
    from_dicts([{"x": noise(8, 8), "y": noise(8, 8, 1) % 2 * 9}])
    assert np.unique(read(T.Resize(13), kinds={"x": "image"})["y"]).tolist() == [0, 9]


def test_planes_that_line_up_with_an_image_by_their_last_axes_have_their_channels_first():
    image = noise(12, 16, 3)
    cropped = T.CenterCrop(4)({"image": image, "heat": np.float32([image[..., 0]] * 9)}, SEED)
    assert_same(cropped["heat"][8], np.float32(cropped["image"][..., 0]))


@pytest.mark.slow
@pytest.mark.parametrize("move", [T.RandomFlip(features="image"), T.CenterCrop(4, features="image")], ids=repr)
def test_to_move_an_image_without_its_mask_draws_a_question(move):
    image = noise(8, 8, 3)
    from_dicts([{"image": image, "mask": image[..., 0]}])
    together, stays = answers(move).values()
    batch = read(together)
    assert_same(batch["mask"], batch["image"][..., 0])
    assert (read(move, **stays)["mask"] == image[..., 0]).all()


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"scna": "volume"}, "Did you mean 'scan'"),
        ({"scan": "volum"}, "Did you mean 'volume'"),
        ({"scan": "boxes"}, "uint8.4, 4, 4., and what kinds= calls it needs"),
        ({"scan": {"kind": "image", "channels": 0}}, "Did you mean 'channels_first'"),
        (["scan"], "kinds is a dict"),
    ],
)
def test_a_wrong_kind_is_refused_at_once(kinds, message):
    from_dicts([{"scan": noise(4, 4, 4)}])
    with pytest.raises(sw.UsageError, match=message):
        sw.Reader("out", batch_size=1, training=True, kinds=kinds)


@pytest.mark.slow
def test_resized_crops_have_the_asked_areas_and_ratios_and_reach_every_edge():
    y, x = np.indices((60, 80), np.int32)
    from_dicts([{"y": y, "x": x}])
    batch = read(T.RandomResizedCrop(80, scale=(0.1, 0.4), ratio=(0.5, 2)), count=400, masks=["y", "x"])
    heights, widths = (np.ptp(batch[name], axis=(1, 2)) + 1 for name in "yx")
    shares, ratios = heights * widths / 4800, np.log2(widths / heights)
    np.testing.assert_allclose(np.quantile(shares, [0, 0.5, 1]), [0.1, 0.25, 0.4], atol=0.03)
    np.testing.assert_allclose(np.quantile(ratios, [0, 0.5, 1]), [-1, 0, 1], atol=0.15)
    assert [batch["y"].min(), batch["y"].max(), batch["x"].min(), batch["x"].max()] == [0, 59, 0, 79]
    strip = T.RandomResizedCrop(4, scale=(1, 1), ratio=(1, 1))({"x": x[:4]}, SEED)["x"]
    assert np.ptp(strip) == 3


def test_antialiasing_gives_pillow_s_pixels():
    pixels = noise(40, 40, 3)
    expected = np.int32(Image.fromarray(pixels).resize((10, 10), Image.Resampling.BILINEAR))
    whole = {"scale": (1, 1), "ratio": (1, 1)}
    smooth = T.RandomResizedCrop(10, antialias=True, **whole)({"x": pixels}, SEED)["x"].numpy()
    assert np.abs(smooth - expected).max() <= 1
    middles = pixels.reshape(10, 4, 10, 4, 3)[:, 1:3, :, 1:3].mean(axis=(1, 3))
    assert np.abs(T.RandomResizedCrop(10, **whole)({"x": pixels}, SEED)["x"].numpy() - middles).max() <= 0.5


@pytest.mark.parametrize("crop", [T.RandomCrop((33, 16)), T.RandomResizedCrop(32, scale=(0.001, 1))], ids=repr)
@pytest.mark.slow
def test_a_window_of_a_file_has_the_pixels_of_the_whole_image(crop):
    forms = [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"subsampling": 2, "progressive": True}]
    files = [image_bytes(noise(130 + i, 141 - i, 3, seed=i), "JPEG", **form) for i, form in enumerate(forms)]
    files += [image_bytes(noise(134, 137, 3), "PNG"), image_bytes(noise(135, 136), "JPEG")]
    masks = [image_bytes(noise(130 + i, 141 - i)) for i in range(6)]
    mask = sw.Feature("uint8", (None, None, 1), kind="mask")
    store([{"image": file, "mask": ids} for file, ids in zip(files, masks, strict=True)], image=IMAGE, mask=mask)

    def first(transform):
        reader = sw.Reader("out", batch_size=300, training=True, transforms=[transform, crop])
        dataset = reader.dataset()
        return batches(dataset, 1)[0], b"DecodeAndCropJpeg" in dataset._as_serialized_graph().numpy()

    (fused, is_fused), (plain, is_plain_fused) = first(T.ChannelsLast()), first(lambda record, seed: record)
    assert (is_fused, is_plain_fused) == (True, False)
    assert_same(fused["image"], plain["image"])
    assert_same(fused["mask"], plain["mask"])


@pytest.mark.parametrize("encoded", [{"subsampling": 2}, {"progressive": True}, {"restart_marker_rows": 1}], ids=str)
def test_the_top_of_a_jpeg_has_the_pixels_of_the_whole_image(encoded, capfd):
    store(
        [{"image": image_bytes(noise(61, 20, 3), "JPEG", **encoded)}],
        image=sw.Feature("uint8", (61, 20, 3), kind="image"),
    )
    whole, crops = sw.open("out")[0]["image"], read(T.RandomCrop((3, 20)), count=400)["image"]
    assert {crop.tobytes() for crop in crops} == {whole[top : top + 3].tobytes() for top in range(59)}
    assert "JPEG" not in capfd.readouterr().err


def test_resize_stays_within_the_input_s_range_and_masks_invent_no_class():
    edges = np.indices((6, 6)).sum(axis=0) // 3 % 2
    from_dicts(
        [{"image": np.float32(edges)[..., None], "y": np.uint16(edges * 15), "z": np.int32(edges * 7)[..., None]}]
    )
    batch = read(T.Resize(17), masks=["z"], count=1)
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
    assert read(T.Resize(3), count=1)["hr"].shape == (1, 6, 6, 3)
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
