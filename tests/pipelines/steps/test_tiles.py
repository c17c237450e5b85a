"""tiles, against slices of the whole picture."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright import limits
from shardwright.pipelines.steps import tiles
from support import (
    asked,
    assert_same,
    cli,
    column,
    convert,
    image_bytes,
    noise,
    put,
    python,
    save_image,
    stored,
    write_h5,
)


def starts(length, size, step):
    found = list(range(0, max(0, length - size) + 1, step))
    if step <= size and found[-1] + size < length:
        found.append(length - size)
    return found


def sliced(pixels, record, size, scale=1):
    """The tile that a record says it is, padded with zeros."""
    top, left, height, width = record["tile"] * scale
    tile = np.zeros((size[0] * scale, size[1] * scale, *pixels.shape[2:]), pixels.dtype)
    tile[:height, :width] = pixels[top : top + size[0] * scale, left : left + size[1] * scale]
    return tile


def pairs(largest):
    return st.tuples(st.integers(1, largest), st.integers(1, largest))


@settings(max_examples=12)
@given(st.lists(pairs(14), min_size=1, max_size=3), pairs(7), pairs(8), st.sampled_from([50, 500, 10**6]))
def test_tiles_are_the_slices_row_after_row(shapes, size, step, region_bytes):
    arrays = [noise(*shape, 3, seed=index).astype(np.float32) for index, shape in enumerate(shapes)]
    source = sw.Records([{"id": i, "x": array} for i, array in enumerate(arrays)]).tiles(size, step)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "_REGION_BYTES", region_bytes)
        data = stored(source, overwrite=True)
    assert [(record["id"], *record["tile"][:2]) for record in data] == [
        (i, top, left)
        for i, (height, width) in enumerate(shapes)
        for top in starts(height, size[0], step[0])
        for left in starts(width, size[1], step[1])
    ]
    for record in data:
        assert_same(record["x"], sliced(arrays[record["id"]], record, size))


def test_pairs_are_cut_alike_at_their_scales_and_each_image_stays_in_one_split():
    pictures = {}
    for i in range(5):
        own = {"low": noise(10, 8 + i, 3, seed=i), "high": noise(20, 16 + 2 * i, 3), "mask": noise(10, 8 + i, 1) % 3}
        pictures[str(i)] = own
        for name, pixels in own.items():
            save_image(f"{name}/{i}.png", pixels.squeeze())
    source = sw.ImagePairs({name: name for name in own}, mask=["mask"]).tiles(6, step=4)
    result = convert(source, splits="a=0.6,b=0.4", shards=2, strict=True)
    assert [result.schema[name].kind for name in own] == ["image", "image", "mask"]
    keys = [set(column(sw.open("out", split), "key")) for split in "ab"]
    assert [len(keys[0]), len(keys[1]), len(keys[0] | keys[1])] == [3, 2, 5]
    for record in sw.open("out", "a"):
        for name, pixels in pictures[Path(record["key"]).stem].items():
            assert_same(record[name], sliced(pixels, record, (6, 6), 2 if name == "high" else 1))


def test_arrays_are_cut_along_the_axes_that_they_share_and_the_rest_is_copied():
    bands, mask, table = noise(2, 5, 12, 16), noise(2, 12, 16, seed=1), noise(2, 3, 4)
    result = convert(sw.HDF5(write_h5("a.h5", bands=bands, mask=mask, table=table)).tiles((6, 8)), kind=["table=array"])
    last = sw.open("out")[7]
    for name, expected in {"bands": bands[1, :, 6:, 8:], "mask": mask[1, 6:, 8:], "table": table[1]}.items():
        assert_same(last[name], expected)
    assert any("all of table" in note for note in result.notes)


def test_an_array_that_looks_like_boxes_is_asked_about_before_tiles_or_a_resize():
    convert(sw.Records([{"image": noise(16, 16, 3), "bbox": np.float64([[9.1, 9, 12, 13]])}], images=["image"]), "a")
    boxes, plain = asked("convert", "dataset", "a", "--tiles", 8, "-o", "out", "--overwrite").values()
    cli(*boxes)
    assert [record["bbox"].any() for record in sw.open("out")] == [False, False, False, True]
    assert sw.open("out")[3]["bbox"][0].tolist() == pytest.approx([1.1, 1, 4, 5], abs=1e-5)
    cli(*plain)
    assert column(sw.open("out"), "bbox") == [[[9.1, 9, 12, 13]]] * 4
    boxes, plain = asked("convert", "dataset", "a", "--resize", 8, "-o", "out", "--overwrite").values()
    for command, scale in ((boxes, 0.5), (plain, 1)):
        cli(*command)
        assert sw.open("out")[0]["bbox"][0] == pytest.approx(np.multiply([9.1, 9, 12, 13], scale))
        assert sw.validate("out", against_source=True).ok


def test_a_damaged_image_is_one_bad_record_and_a_dry_run_counts_the_tiles():
    for index in range(4):
        save_image(f"in/{'ab'[index % 2]}/{index}.png", noise(32, 32, 3, seed=index))
    assert convert(sw.ImageFolder("in").tiles(16), dry_run=True).records == 16
    put("in/a/9.png", image_bytes(noise(32, 32, 3))[:-500])
    with pytest.raises(sw.DataError, match=r"in/a/9.png: .*\n.*skip_bad=1"):
        convert(sw.ImageFolder("in").tiles(16))
    result = convert(sw.ImageFolder("in").tiles(16), skip_bad=1, splits="a=0.6,b=0.4", stratify=True)
    assert (result.records, result.rejected) == (16, 1)


def test_a_mask_of_another_size_is_bad_and_records_without_pictures_are_refused():
    records = [{"x": noise(12, 12, 3), "mask": noise(12, 11 if i == 2 else 12)} for i in range(4)]
    with pytest.raises(sw.DataError, match=r"2: its pictures .* x is 12x12.* mask is 11x12"):
        convert(sw.Records(records).tiles(4))
    with pytest.raises(sw.UsageError, match="Tiles need an image"):
        convert(sw.Records([{"x": [1, 2]}]).tiles(4))


def test_a_kind_tells_the_axes_and_boxes_are_never_left_behind():
    record = {"planes": noise(8, 8, 4), "volume": noise(8, 8, 4, seed=1), "signal": noise(8, 4, seed=2)}
    features = {
        "planes": sw.Feature("uint8", (8, 8, 4), kind="image", channels_first=True),
        "volume": sw.Feature("uint8", (8, 8, 4), kind="volume"),
        "signal": sw.Feature("uint8", (8, 4), kind="signal"),
    }
    convert(sw.Records([record]), "in", schema=sw.Schema(features))
    last = stored(sw.Stored("in").tiles((4, 2)))[3]
    assert_same(last["planes"], record["planes"][:, 4:, 2:])
    assert_same(last["volume"], record["volume"][:, 4:, 2:])
    assert_same(last["signal"], record["signal"])
    features["box"] = sw.Feature("float32", (4,), kind="boxes")
    convert(sw.Records([record | {"box": np.float32([0, 0, 1, 1])}]), "boxed", schema=sw.Schema(features))
    boxes = [tile["box"].tolist() for tile in stored(sw.Stored("boxed").tiles(4), "moved")]
    assert boxes == [[0, 0, 1, 1], [0, 0, 0, 0]]


LAYOUTS = {
    "tiled": (noise(70, 90, 3), {"tile": (32, 16), "compression": "zlib"}),
    "strips": (noise(70, 90, 1, dtype=np.uint16), {"rowsperstrip": 8, "compression": "zlib", "predictor": True}),
    "plain": (noise(70, 90, 3, dtype=np.uint16), {"byteorder": ">", "rowsperstrip": 50}),
    "planes": (noise(70, 90, 5).astype(np.float32), {"planarconfig": "separate", "photometric": "minisblack"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tiff_beyond_the_limit_gives_the_same_tiles_piece_by_piece(layout, monkeypatch):
    pixels, options = LAYOUTS[layout]
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", np.moveaxis(pixels, 2, 0) if layout == "planes" else pixels.squeeze(), **options)
    monkeypatch.setattr(limits, "PIXELS", 2000)
    monkeypatch.setattr(tiles, "_REGION_BYTES", 10_000)
    with pytest.raises(sw.DataError, match=r"\.tiles\(512\) as the first step"):
        convert(sw.ImageFolder("in"))
    data = stored(sw.ImageFolder("in").tiles(24, step=20))
    assert len(data) == 4 * 5
    for record in data:
        assert_same(record["image"], sliced(pixels, record, (24, 24)))
    put("in/b.tif", Path("in/a.tif").read_bytes()[:-900])
    with pytest.raises(sw.DataError, match=r"in/b.tif: "):
        convert(sw.ImageFolder("in").tiles(24), "cut")


def test_a_large_palette_mask_keeps_its_ids_beside_a_small_png(monkeypatch):
    colours, masks = noise(3, 256).astype(np.uint16) * 257, [noise(64, 64, 1) % 4, noise(16, 16, 1) % 4]
    save_image("x/1.png", noise(16, 16, 3))
    save_image("y/1.png", masks[1][..., 0])
    tifffile.imwrite("x/0.tif", noise(64, 64, 3), tile=(16, 16))
    tifffile.imwrite("y/0.tif", masks[0][..., 0], colormap=colours, tile=(16, 16))
    monkeypatch.setattr(limits, "PIXELS", 2000)
    data = stored(sw.ImagePairs({"image": "x", "mask": "y"}, mask=["mask"]).tiles(16))
    assert len(data) == 17
    for record in data:
        assert_same(record["mask"], sliced(masks[int(Path(record["key"]).stem)], record, (16, 16)))


PEAK = """
import resource, shardwright as sw
sw.convert(sw.ImageFolder("in").tiles(1000, step=1500), "out", workers=1, quiet=True)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(max(int(peak), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


@pytest.mark.slow
def test_a_tiff_of_600_mb_is_tiled_in_less_memory():
    side, segment = 14_336, 1024
    segments = (np.full((segment, segment, 3), index, np.uint8) for index in range((side // segment) ** 2))
    Path("in").mkdir()
    tifffile.imwrite(
        "in/a.tif", segments, shape=(side, side, 3), dtype="uint8", tile=(segment, segment), compression="zlib"
    )
    assert side * side > limits.PIXELS
    assert int(python("-c", PEAK)) < 400_000
    data = sw.open("out")
    assert len(data) == 81
    for record in data:
        rows, columns = ((start + np.arange(1000)) // segment for start in record["tile"][:2])
        assert (record["image"][..., 0] == rows[:, None] * (side // segment) + columns).all()
