"""What is done to an image on its way into a dataset."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import shardwright as sw
from shardwright.blocks.stored_images import Recipe, from_pixels
from shardwright.errors import addressing
from support import asked, cli, convert, image_bytes, noise, put, stored

IDS = np.uint8([[0, 1, 2], [3, 0, 1]])
MASK = {"m": sw.Feature("uint8", (None, None, 1), kind="mask")}


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def palette(ids):
    image = Image.fromarray(ids, "P")
    image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    return image


def images(values, name="image", **options):
    return sw.Records([{name: value} for value in values], images=name, **options)


def test_masks_keep_their_stored_values():
    cases = [
        (tiff(IDS > 1), IDS > 1),
        (tiff(IDS > 1, photometric="minisblack"), IDS > 1),
        (image_bytes(Image.fromarray(IDS > 1), "TIFF", compression="group4"), IDS > 1),
        (image_bytes(Image.fromarray(IDS > 1)), IDS > 1),
        (tiff(IDS, photometric="miniswhite"), IDS),
        (b"P5 3 2 3\n" + IDS.tobytes(), IDS),
        (b"P2 3 2 7\n0 1 2 3 0 1\n", IDS),
        (b"P5 3 2 255\n" + IDS.tobytes(), IDS),
        (b"P5 3 2 1000\n" + IDS.astype(">u2").tobytes(), IDS),
        (b"P5 3 2 65535\n" + IDS.astype(">u2").tobytes(), IDS),
    ]
    data = stored(sw.Records([{"m": file} for file, _ in cases]), schema=MASK)
    assert [record["m"][..., 0].tolist() for record in data] == [ids.astype(int).tolist() for _, ids in cases]


@pytest.mark.parametrize("value", [palette(IDS), image_bytes(palette(IDS)), image_bytes(IDS), IDS, IDS > 0])
def test_palette_and_grey_masks_in_dicts_are_masks(value):
    data = stored(images([value] * 2, "mask", resize=(4, 6)))
    expected = IDS > 0 if getattr(value, "dtype", None) == np.bool_ else IDS
    assert data.schema["mask"].kind == "mask"
    assert np.array_equal(data[0]["mask"][..., 0], np.kron(expected, np.ones((2, 2))))


@pytest.mark.parametrize(
    ("name", "value"), [("label", noise(40, 40)), ("mask", np.float32([[0.5, 1.5]])), ("image", palette(IDS))]
)
def test_other_images_stay_pictures(name, value):
    assert stored(images([value], name)).schema[name].kind == "image"


def test_a_transparent_image_among_opaque_ones_is_laid_on_white():
    clear, opaque = noise(4, 4, 4), np.dstack([noise(4, 4, 3), np.full((4, 4), 255, np.uint8)])
    source = images([image_bytes(pixels) for pixels in [clear, opaque, *[noise(4, 4, 3)] * 3]])
    data = stored(source)
    expected = Image.alpha_composite(Image.new("RGBA", (4, 4), "white"), Image.fromarray(clear)).convert("RGB")
    assert np.abs(data[0]["image"] - np.int32(expected)).max() <= 1
    assert np.array_equal(data[1]["image"], opaque[..., :3])
    with pytest.raises(sw.DataError, match="on a white ground"):
        convert(source, "strict", strict=True)


@pytest.mark.parametrize("form", [{}, {"imagej": True, "truncate": True}, {"volumetric": True, "tile": (5, 16, 16)}])
def test_a_tiff_of_several_pages_asks(form):
    stack = noise(5, 16, 16)
    file = tiff(stack, **form)
    with pytest.raises(sw.AmbiguityError, match="several pages, up to 5") as stopped:
        convert(images([file]))
    first, channels = (answer.options for answer in stopped.value.questions[0].answers)
    assert np.array_equal(stored(images([file], **first), "a")[0]["image"][..., 0], stack[0])
    assert np.array_equal(stored(images([file], **channels), "b")[0]["image"], np.moveaxis(stack, 0, -1))


def test_the_overviews_of_a_tiff_are_no_pages():
    file, full = io.BytesIO(), noise(16, 16)
    with tifffile.TiffWriter(file) as writer:
        writer.write(full)
        writer.write(full[::2, ::2])
    assert np.array_equal(stored(images([file.getvalue()]))[0]["image"][..., 0], full)


def test_shorter_side_shrinks_larger_images_and_what_lies_on_them():
    small, photo = image_bytes(noise(10, 30, 3), "JPEG"), image_bytes(noise(40, 100, 3), "JPEG")
    records = [
        {"image": photo, "mask": image_bytes(noise(40, 100) % 2 * 7), "box": np.float32([[10, 4, 50, 40]])},
        {"image": small, "mask": image_bytes(noise(10, 30) % 2 * 7), "box": np.float32([[1, 2, 3, 4]])},
    ]
    schema = sw.Schema({"box": sw.Feature(kind="boxes")}, partial=True)
    data = stored(sw.Records(records, images=["image", "mask"], shorter_side=20), schema=schema)
    assert [record["image"].shape for record in data] == [(20, 50, 3), (10, 30, 3)]
    assert (data[0]["mask"].shape, set(data[0]["mask"].flat)) == ((20, 50, 1), {0, 7})
    assert [record["box"].tolist() for record in data] == [[[5, 2, 25, 20]], [[1, 2, 3, 4]]]
    shrunk, kept = (image["bytes"] for image in data.to_arrow()["image"].to_pylist())
    assert (Image.open(io.BytesIO(shrunk)).format, kept) == ("JPEG", small)


def test_each_printed_command_reads_the_pages_as_it_says():
    stack = noise(5, 6, 7)
    put("in/a.tif", tiff(stack))
    commands = asked("convert", "images", "in", "-o", "out").values()
    for command, expected in zip(commands, [stack[:1], stack], strict=True):
        cli(*command, "--overwrite")
        assert np.array_equal(sw.open("out")[0]["image"], np.moveaxis(expected, 0, -1))


@pytest.mark.parametrize(("command_line", "advice"), [(True, "--cast NAME=uint8"), (False, "cast={NAME: 'uint8'}")])
def test_the_advice_for_a_deep_image_is_worded_for_its_reader(command_line, advice):
    feature = sw.Feature("uint8", (None, None, 1), kind="image")
    with addressing(command_line), pytest.raises(sw.DataError, match=advice):
        from_pixels(noise(2, 2, 1, dtype=np.uint16), feature, Recipe(), [])


def test_narrowing_gives_the_nearest_8_bit_brightness():
    deep = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    feature = sw.Feature("uint8", (256, 256, 1), kind="image", encoding="raw")
    data, _ = from_pixels(deep, feature, Recipe(narrow=True), [])
    assert data == np.rint(deep / 65535 * 255).astype(np.uint8).tobytes()
