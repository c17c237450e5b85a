"""Every real source file reads back equal to an independent oracle, or is refused for a listed reason."""

import h5py
import hdf5plugin  # noqa: F401
import imagecodecs
import lmdb
import netCDF4
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import shardwright as sw
from helpers import SHARED, assert_same, batches, put, stored

REFUSED = {
    "test_ref_array1.mat": "MATLAB cell array",
    "test_ref_array2.mat": "MATLAB cell array",
    "netcdf_dummy_file.nc": "netCDF-3",
    "ubyte.nc": "netCDF-3",
    "dlc_openfield.h5": "pandas' own layout",
    "energy_complex.h5": "pandas' own layout",
    "Tables_lzo1.h5": "LZO",
    "elink.h5": "no datasets",
    "elink2.h5": "no datasets",
    "scalar.h5": "no sample axis",
    "times-nested-be.h5": "h5py has no type",
    "truncated_jpeg.jpg": "truncated",
    "HEMT_DC_1_eval.minidb": "MiniDB",
    "test1_blur.jpg": "1000x911 and b is 1000x913",
    "test1_sharp.jpg": "1000x911 and b is 1000x913",
}
FILES = [
    path
    for kind in ("hdf5", "images", "lmdb", "pairs")
    for path in sorted((SHARED / kind).rglob("*"))
    if path.is_file() and path.name != "meta_info.txt"
]


def check_hdf5(path):
    data = stored(sw.HDF5(path))
    records = list(data)
    if path.suffix == ".nc":
        with netCDF4.Dataset(path) as file:
            file.set_auto_chartostring(False)
            for name, feature in data.schema.items():
                found, expected = np.array([record[name] for record in records]), file[name][:]
                if name == "azi_angle_trip":  # netCDF4 also masks what is outside valid_min, which we keep.
                    file[name].set_auto_mask(False)
                    expected = np.ma.asarray(file[name][:])
                if feature.dtype == "text":
                    assert found.tolist() == np.char.decode(expected.filled(b"")).tolist()
                else:
                    np.testing.assert_array_equal(
                        found, expected.filled(np.nan) if found.dtype.kind == "f" else expected.data
                    )
        return
    with h5py.File(path) as file:
        for name in data.schema:
            parts = name.split("/")
            depth = next(n for n in range(1, len(parts) + 1) if isinstance(file["/".join(parts[:n])], h5py.Dataset))
            expected = file["/".join(parts[:depth])][()]
            for member in parts[depth:]:
                expected = expected[member]
            if name == "vlunicode_big":  # h5py forgets to swap it. The file holds one word twice.
                expected = file["vlunicode_little"][()]
            for record, value in zip(records, expected, strict=True):
                if data.schema[name].dtype == "text":
                    assert [text.encode() for text in np.ravel(record[name])] == np.ravel(value).tolist()
                else:
                    assert_same(record[name], value)


def pixels_of(path, found):
    """By TensorFlow for deep PNGs, by libtiff for deep colour TIFFs, and by Pillow for the rest."""
    if path.suffix == ".png" and path.read_bytes()[24] == 16:
        return tf.io.decode_png(path.read_bytes(), found.shape[2], tf.uint16).numpy()
    if path.name == "tiff_16bit_RGB.tiff":
        return imagecodecs.tiff_decode(path.read_bytes())
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode[0] in "IF":
        return np.atleast_3d(image).astype(found.dtype, casting="same_kind" if image.mode == "F" else "unsafe")
    has_alpha = image.mode.endswith("A") or (image.mode == "P" and "transparency" in image.info)
    return np.atleast_3d(image.convert("RGBA" if has_alpha else "L" if image.mode in ("1", "L") else "RGB"))


def check_image(path):
    put(f"in/{path.name}", path.read_bytes())
    found = stored(sw.ImageFolder("in"))[0]["image"]
    assert_same(found, pixels_of(path, found))
    assert (found.itemsize > 1) == any(mark in path.name for mark in ("16", "12bit", "32bit", "i_trns"))
    assert_same(batches(sw.Reader("out", batch_size=1, training=False).dataset())[0]["image"][0], found)


def check_pair(path):
    if path.parent.name == "side_by_side":
        data = stored(
            sw.ImagePairs({"a": path.parent / f"{path.stem}*", "b": path.parent / f"{path.stem}*"}, side_by_side=True)
        )
        assert_same(np.hstack([data[0]["a"], data[0]["b"]]), np.array(Image.open(path).convert("RGB")))
        return
    ends = ("-inputs.png", "-targets.png") if path.suffix == ".png" else ("_blur.jpg", "_sharp.jpg")
    for record in stored(sw.ImagePairs({name: path.parent / f"*{end}" for name, end in zip("ab", ends, strict=True)})):
        for name, end in zip("ab", ends, strict=True):
            assert_same(record[name], np.array(Image.open(path.parent / f"{record['key']}{end}")))


def check_lmdb(path):
    records = list(stored(sw.LMDB(path)))
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as environment, environment.begin() as entries:
        for record, (key, value) in zip(records, entries.cursor(), strict=True):
            assert record["key"] == key.decode()
            assert_same(
                record.get("image", record.get("value")), tf.io.decode_png(value) if "image" in record else value
            )


CHECKS = {"hdf5": check_hdf5, "images": check_image, "pairs": check_pair, "lmdb": check_lmdb}


@pytest.mark.parametrize("path", FILES, ids=lambda path: str(path.relative_to(SHARED)))
def test_a_real_file(path):
    check = CHECKS[path.relative_to(SHARED).parts[0]]
    if path.name in REFUSED:
        with pytest.raises(sw.DataError, match=REFUSED[path.name]):
            check(path)
    else:
        check(path)
