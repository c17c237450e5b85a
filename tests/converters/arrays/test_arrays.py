import gzip
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from shardwright.converters.arrays import hdf5
from shardwright.converters.arrays.tree import ArrayFile
from shardwright.converters.arrays.variables import Slabs
from support import assert_same, cli, column, convert, flip_bit, image_bytes, noise, put, stored, write_h5
from support.arrays import (
    by_split,
    error_of,
    following,
    readings,
    stacked,
    strictly,
)


def test_datasets_off_the_sample_axis_are_listed_as_left_out():
    names = np.array([f"c{i}" for i in range(1000)], "S5")
    write_h5("a.h5", image=noise(20, 4, 4), label=np.arange(20), names=names, mean=noise(3, 30, 30), version=2)
    notes = " ".join(convert(sw.HDF5("a.h5")).notes)
    assert list(sw.open("out").schema) == ["image", "label"]
    assert "Left out names: its sample axis has 1,000 entries, not 20" in notes
    assert "Left out mean" in notes
    assert "Left out version: it is a single value" in notes


def test_files_join_in_natural_order_however_they_are_given():
    for number in (1, 2, 10):
        write_h5(f"[set] {number}.h5", id=np.full(number, number, np.uint8 if number == 2 else np.int8), classes=[0, 1])
    expected = [1, 2, 2] + [10] * 10
    assert column(stored(sw.HDF5("[set] *.h5")), "id") == expected
    data = stored(sw.HDF5(["[set] 1.h5", "[set] 10.h5", "[set] 2.h5"]), "listed")
    assert column(data, "id") == expected
    assert data.schema == {"id": sw.Feature("int16")}


def test_files_that_disagree_are_named():
    write_h5("1.h5", x=noise(3, 4), label=noise(3))
    write_h5("2.h5", x=noise(3, 5), label=noise(3))
    write_h5("3.h5", x=noise(3, 4), y=noise(3), label=noise(3))
    with pytest.raises(sw.DataError, match=r"2.h5: feature 'x': expected uint8\[4\] as in 1.h5, found uint8\[5\]"):
        convert(sw.HDF5(["1.h5", "2.h5"]))
    with pytest.raises(sw.DataError, match="do not both have y"):
        convert(sw.HDF5(["1.h5", "3.h5"]))


def test_feature_axis_and_cast():
    x = np.random.default_rng(0).random((2, 3, 7))
    write_h5("a.h5", **{"deep/x": x, "y": np.arange(7), "other": np.arange(7)})
    cli(
        "convert",
        "hdf5",
        "a.h5",
        "-o",
        "out",
        "--feature",
        "image=/deep/x",
        "--feature",
        "y",
        "--axis",
        -1,
        "--cast",
        "image=float32",
        "--cast",
        "y=uint8",
    )
    data = sw.open("out")
    assert_same(stacked(data, "image"), np.moveaxis(x, -1, 0).astype(np.float32))
    assert_same(stacked(data, "y"), np.arange(7, dtype=np.uint8))
    assert "Did you mean 'other'" in cli("convert", "hdf5", "a.h5", "-o", "b", "--feature", "othr", status=2).stderr
    with pytest.raises(sw.DataError, match=r"a\.h5, record 0: feature 'deep/x': expected a value that int8 holds"):
        convert(sw.HDF5("a.h5", features=["deep/x"]), "b", cast={"deep/x": "int8"})


def test_every_kind_of_type():
    compound = np.zeros(3, [("a", ">i2"), ("inner", [("v", "<f4", (2,)), ("s", "S3")])])
    compound["a"], compound["inner"]["s"] = [1, -2, 3], [b"x", b"", b"xyz"]
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file.update(big=np.array([1.5, 2, 3], ">f8"), table=compound, flag=[True, False, True])
        file["colour"] = np.array([1, 0, 1], h5py.enum_dtype({"green": 1, "red": 0}))
        file["code"] = np.array([-1, 42, 42], h5py.enum_dtype({"no": -1, "yes": 42}, "i1"))
        file["text"] = np.array(["é", "", "007"], h5py.string_dtype())
        file["latin"] = np.array([b"ok", b"\xe9", b""], "S2")
        file["opaque"] = np.array([b"a\0", b"\0\0", b"bc"], "V2")
        ragged = file.create_dataset("ragged", (3,), h5py.vlen_dtype(np.dtype(">i4")))
        ragged[0], ragged[2] = np.array([1, 2], ">i4"), np.array([3], ">i4")
    data = stored(sw.HDF5("a.h5"))
    assert {name: column(data, name) for name in data.schema} == {
        "big": [1.5, 2, 3],
        "table/a": [1, -2, 3],
        "table/inner/v": [[0, 0]] * 3,
        "table/inner/s": ["x", "", "xyz"],
        "flag": [True, False, True],
        "colour": [1, 0, 1],
        "code": [-1, 42, 42],
        "text": ["é", "", "007"],
        "latin": [b"ok", b"\xe9", b""],
        "opaque": [b"a\0", b"\0\0", b"bc"],
        "ragged": [[1, 2], [], [3]],
    }
    assert data.schema["colour"].classes == ("red", "green")


@pytest.mark.parametrize(
    "layout",
    [
        {"compression": "gzip", "shuffle": True},
        {"compression": "lzf"},
        hdf5plugin.LZ4(),
        hdf5plugin.Zstd(),
        hdf5plugin.Blosc(),
    ],
)
def test_filters_with_unwritten_chunks_on_several_threads(layout):
    values = noise(100, 33, 70, dtype=np.int16).astype(">i2")
    values[64:] = 7
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", values.shape, ">i2", chunks=(16, 20, 64), fillvalue=7, **layout)[:64] = values[:64]
    assert_same(stacked(stored(sw.HDF5("a.h5", axis=0, unwritten="keep"), shards=25, workers=8), "x"), values)


@settings(max_examples=40)
@given(st.integers(0, 2), st.sets(st.integers(0, 39), min_size=1), st.integers(0, 200_000), st.booleans())
def test_slabs_give_any_rows_under_any_budget(axis, rows, budget, is_packed):
    values, rows = noise(40, 40, 40, dtype=np.uint16), np.array(sorted(rows))
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=(13, 17, 11), compression="gzip" if is_packed else None)
        slabs = Slabs(hdf5.HDF5Tree(ArrayFile("a.h5"), file), dataset, axis, rows[-1] + 1, budget)
        found = np.concatenate([slabs.take(part) for part in np.array_split(rows, 3) if len(part)])
    assert_same(found, np.moveaxis(values, axis, 0)[rows])


def test_a_damaged_chunk_costs_only_its_own_records():
    with h5py.File("a.h5", "w") as file:
        file["id"] = np.arange(40)
        chunk = file.create_dataset(
            "x", data=noise(40, 2000) // 16, chunks=(4, 2000), compression="gzip"
        ).id.get_chunk_info(2)
    flip_bit("a.h5", chunk.byte_offset + 100)
    with pytest.raises(sw.DataError, match=r"a\.h5, record 8: x cannot be read"):
        convert(sw.HDF5("a.h5"))
    assert column(stored(sw.HDF5("a.h5"), skip_bad=4), "id") == [*range(8), *range(12, 40)]


@pytest.mark.parametrize("form", ["vlen", "opaque", "padded rows", "padded strings"])
def test_encoded_images_are_recognised(form):
    pictures = [noise(4 + i, 6, 3, seed=i) for i in range(3)]
    files = list(map(image_bytes, pictures))
    padded = np.array(files, f"S{max(map(len, files)) + 9}")
    with h5py.File("a.h5", "w") as file:
        if form == "vlen":
            dataset = file.create_dataset("image", (3,), h5py.vlen_dtype(np.uint8))
            for index, data in enumerate(files):
                dataset[index] = np.frombuffer(data, np.uint8)
        else:
            views = {"opaque": padded.view(f"V{padded.itemsize}"), "padded rows": padded.view(np.uint8).reshape(3, -1)}
            file["image"] = views.get(form, padded)
    for record, pixels in zip(stored(sw.HDF5("a.h5")), pictures, strict=True):
        assert_same(record["image"], pixels)
    assert bytes(stored(sw.HDF5("a.h5", raw=True), "raw")[0]["image"]).startswith(files[0])


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (b"PAR1", "Parquet. Use sw.Table"),
        (b"CDF\x05", "nccopy"),
        (gzip.compress(b"\x89HDF\r\n\x1a\n" + bytes(5000), mtime=0), "Unpack it first"),
        (b"text", "not an HDF5, netCDF, MAT or NumPy file"),
    ],
)
def test_other_formats_say_what_they_are(head, message):
    with pytest.raises(sw.DataError, match=message):
        convert(sw.HDF5(put("a.dat", head + bytes(200))))


def test_a_record_past_the_limit_is_refused_before_it_is_read():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (1, 1 << 40), np.uint8, chunks=(1, 1 << 20))
    with pytest.raises(sw.DataError, match="over the limit"):
        convert(sw.HDF5("a.h5"))


def test_gzip_chunks_are_read_through_h5py_where_it_has_no_lock(monkeypatch):
    values = noise(40, 2000)
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(4, 2000), compression="gzip")
        file["id"] = np.arange(40)
    write_h5("groups.h5", **{"a/x": [1], "b/x": [2]})
    assert hdf5.find_lock() is not None, "this h5py has moved its lock, so gzip is inflated on one thread"
    monkeypatch.delattr(h5py._objects, "phil")
    assert hdf5.find_lock() is None
    assert_same(stacked(stored(sw.HDF5("a.h5"), shards=4, workers=4), "x"), values)
    assert column(stored(sw.HDF5("groups.h5", per_group="*"), "groups"), "x") == [[1], [2]]


@pytest.mark.parametrize("options", [{}, {"per_group": "*"}, {"per_file": True}], ids=str)
def test_a_damaged_structure_is_an_error_that_names_the_file(options):
    write_h5("a.h5", **{"g/x": [1, 2]})
    put("a.h5", Path("a.h5").read_bytes().replace(b"SNOD", b"XNOD"))
    with pytest.raises(sw.DataError, match=r"a\.h5: its structure is damaged"):
        convert(sw.HDF5("a.h5", **options))


def test_a_folder_stands_for_its_files_of_arrays():
    put("in/README.md", "# Notes")
    assert "holds no HDF5" in error_of("in", status=2)
    write_h5("in/a.h5", x=[1, 2])
    write_h5("in/b", x=[3])
    assert "Left out in/README.md: such a file holds no arrays." in convert(sw.HDF5("in")).notes
    assert column(sw.open("out"), "x") == [1, 2, 3]


def test_the_advice_on_files_with_different_datasets_takes_the_common_ones():
    write_h5("1.h5", x=[1, 2])
    write_h5("2.h5", x=[3], y=[4])
    message = error_of("1.h5", "2.h5")
    assert list(following(message, "--feature", "1.h5", "2.h5")) == [{"x": 1}, {"x": 2}, {"x": 3}]
    assert column(following(message, "--per-file", "1.h5", "2.h5"), "y") == [None, [4]]


def test_leaving_out_most_bytes_is_a_question():
    write_h5("a.h5", a=noise(500), b=noise(500), cube=noise(7, 30, 50))
    rest, other, whole = readings("a.h5")
    assert list(rest.schema) == ["a", "b"]
    assert_same(stacked(other, "cube"), noise(7, 30, 50))
    assert set(whole[0]) == {"a", "b", "cube", "key"}


def test_a_member_of_a_compound_type_can_be_chosen():
    write_h5("a.h5", table=np.array([(1, 2.5), (3, 4.5)], [("i", "u2"), ("f", "f8")]))
    assert list(stored(sw.HDF5("a.h5", features=["v=table/f"]))) == [{"v": 2.5}, {"v": 4.5}]


def test_files_with_unlike_datasets_and_one_number_stand_side_by_side():
    for split, count in (("train", 5), ("test", 2)):
        write_h5(f"patches_level_2_{split}_x.h5", x=noise(count, 4, 4))
        write_h5(f"patches_level_2_{split}_y.h5", y=np.arange(count))
    out = strictly("*.h5")
    assert by_split(out, "y") == {"train": [0, 1, 2, 3, 4], "test": [0, 1]}
    assert_same(stacked(sw.open(out, "test"), "x"), noise(2, 4, 4))


def test_the_advised_cast_lets_a_long_double_in():
    write_h5("a.h5", x=np.array([0.5, 2], np.longdouble))
    assert column(following(error_of("a.h5"), "--cast", "a.h5"), "x") == [0.5, 2]
