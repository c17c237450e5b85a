import h5py
import hdf5plugin
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from helpers import assert_same, cli, column, convert, flip_bit, image_bytes, noise, put, stored, write_h5
from shardwright.converters.hdf5.fields import make_field
from shardwright.converters.hdf5.slabs import Slabs


def stacked(data, name):
    return np.stack([record[name] for record in data])


def test_datasets_off_the_sample_axis_are_listed_as_left_out():
    names = np.array([f"c{i}" for i in range(1000)], "S5")
    write_h5("a.h5", image=noise(20, 4, 4), label=np.arange(20), names=names, mean=noise(3, 30, 30), version=2)
    notes = cli("convert", "hdf5", "a.h5", "-o", "out").stderr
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
    write_h5("1.h5", x=noise(3, 4))
    write_h5("2.h5", x=noise(3, 5))
    write_h5("3.h5", x=noise(3, 4), y=noise(3))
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
    assert_same(stacked(stored(sw.HDF5("a.h5"), shards=25, workers=8), "x"), values)


@settings(max_examples=40)
@given(st.integers(0, 2), st.sets(st.integers(0, 39), min_size=1), st.integers(0, 200_000), st.booleans())
def test_slabs_give_any_rows_under_any_budget(axis, rows, budget, is_packed):
    values, rows = noise(40, 40, 40, dtype=np.uint16), np.array(sorted(rows))
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", data=values, chunks=(13, 17, 11), compression="gzip" if is_packed else None)
        slabs = Slabs(dataset, make_field("x", "x", dataset, axis, "plain", {}), rows[-1] + 1, budget)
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


def test_a_group_for_each_record_in_natural_order():
    with h5py.File("a.h5", "w") as file:
        file["shared"] = [7, 8]
        for number in (1, 10, 2):
            group = file.create_group(f"cases/{number}")
            group.update(
                {
                    "x": np.full((number, 2), number, np.float32),
                    "meta/name": f"n{number}",
                    "link": h5py.SoftLink("/shared"),
                }
            )
            group["photo"] = np.frombuffer(image_bytes(noise(4, 4, seed=number)), np.uint8)
            group.attrs["label"] = number % 2
        file["cases/2/extra"] = 1.5
    data = stored(sw.HDF5("a.h5", per_group="cases/*"))
    assert column(data, "key") == ["cases/1", "cases/2", "cases/10"]
    assert column(data, "meta/name") == ["n1", "n2", "n10"]
    assert column(data, "attrs/label") == [1, 0, 0]
    assert column(data, "extra") == [None, 1.5, None]
    assert column(data, "link") == [[7, 8]] * 3
    assert_same(data[2]["x"], np.full((10, 2), 10, np.float32))
    assert_same(data[1]["photo"], noise(4, 4, seed=2)[..., None])
    assert list(stored(sw.HDF5("a.h5", per_group="cases/*", features=["y=x"]), "few").schema) == ["y", "key"]
    with pytest.raises(sw.UsageError, match="no group matches 'case/"):
        convert(sw.HDF5("a.h5", per_group="case/*"), "none")


def test_matlab_arrays_are_as_matlab_shows_them():
    images = np.arange(2 * 3 * 5, dtype=float).reshape(2, 3, 5)
    waves = np.zeros((5, 1), [("real", "f4"), ("imag", "f4")])
    waves["imag"] = 1
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        arrays = {
            "images": (images.T, "double"),
            "column": (np.ones((1, 5), np.uint8), "logical"),
            "waves": (waves, "single"),
        }
        for name, (values, kind) in arrays.items():
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(kind)
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    record = stored(sw.HDF5("a.mat"))[3]
    assert_same(record["images"], images[:, :, 3])
    assert_same(record["column"], [True])
    assert_same(record["waves"], np.complex64([1j]))
    assert_same(stored(sw.HDF5("a.mat", features=["images"], axis=0), "rows")[1]["images"], images[1])


def test_netcdf_gaps_and_packing():
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("count", data=np.int32([1, -9, 3])).attrs["_FillValue"] = np.int32(-9)
        attributes = {
            "_Unsigned": "true",
            "missing_value": np.int8(-1),
            "scale_factor": np.float32(0.5),
            "add_offset": np.float32(1),
        }
        file.create_dataset("grid", data=np.int8([[-2, -1]] * 3)).attrs.update(attributes)
    data = stored(sw.HDF5("a.nc"))
    assert (column(data, "count"), data.schema["count"].dtype) == ([1, None, 3], "int32")
    assert_same(data[0]["grid"], np.float32([128, np.nan]))
    assert_same(stored(sw.HDF5("a.nc", raw=True), "raw")[0]["grid"], np.int8([-2, -1]))


def test_links_are_followed_and_broken_ones_are_listed():
    write_h5("other.h5", y=[4, 5])
    write_h5(
        "a.h5", x=[1, 2], y=h5py.ExternalLink("other.h5", "/y"), gone=h5py.SoftLink("/nowhere"), loop=h5py.SoftLink("/")
    )
    result = convert(sw.HDF5("a.h5"))
    assert list(sw.open("out")) == [{"x": 1, "y": 4}, {"x": 2, "y": 5}]
    assert "Left out gone: it links to /nowhere, which cannot be opened." in result.notes


def test_a_virtual_dataset_without_its_source_is_not_read_as_fill():
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource("gone.h5", "x", (2,))
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(sw.DataError, match=r"gone\.h5 is missing"):
        convert(sw.HDF5("a.h5"))


@pytest.mark.parametrize(
    ("head", "message"), [(b"MATLAB 5.0 MAT-file", "-v7.3"), (b"CDF\x01", "nccopy"), (b"text", "not an HDF5 file")]
)
def test_other_formats_say_what_they_are(head, message):
    with pytest.raises(sw.DataError, match=message):
        convert(sw.HDF5(put("a.dat", head + bytes(200))))


def test_a_record_past_the_limit_is_refused_before_it_is_read():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (1, 1 << 40), np.uint8, chunks=(1, 1 << 20))
    with pytest.raises(sw.DataError, match="over the limit"):
        convert(sw.HDF5("a.h5"))
