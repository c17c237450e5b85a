"""MAT-files of every version give the same datasets."""

import struct
import sys
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import shardwright as sw
from support import advised, assert_same, column, convert, noise, put, stored
from support.arrays import (
    cells,
    error_of,
    readings,
    stacked,
    strictly,
    structs,
    write_mat,
)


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


versions = pytest.mark.parametrize("version", ["7", "7.3"])


@pytest.mark.parametrize("version", ["4", "5", "7", "7.3"])
@pytest.mark.parametrize("shape", [(40, 3), (6, 50)], ids=str)
def test_labels_in_a_column_show_that_the_samples_are_rows(version, shape):
    x, y = noise(*shape) / 4, np.arange(shape[0]).reshape(-1, 1) % 2 + 1.0
    data = sw.open(strictly(write_mat("a.mat", version, fea=x, gnd=y), "--label", "gnd"))
    assert_same(stacked(data, "fea"), x)
    assert (data.schema["gnd"].classes, column(data, "gnd")) == (("1", "2"), [0, 1] * (shape[0] // 2))


@versions
def test_pictures_along_the_last_axis_with_labels_in_a_column(version):
    x, y = noise(8, 8, 3, 20), noise(20, 1)
    data = sw.open(strictly(write_mat("a.mat", version, X=x, y=y)))
    assert_same(stacked(data, "X"), np.moveaxis(x, -1, 0))
    assert_same(stacked(data, "y"), y)


@pytest.mark.parametrize(
    "shapes", [{"X": (2000, 5)}, {"X": (28, 28, 50)}, {"X": (5, 5), "y": (5, 1)}, {"X": (40, 9, 9)}], ids=str
)
def test_rows_that_may_be_the_samples_are_a_question(shapes):
    write_mat("a.mat", "5", **{name: noise(*shape) for name, shape in shapes.items()})
    last, rows, *_ = readings("a.mat")
    assert_same(stacked(rows, "X"), noise(*shapes["X"]))
    assert_same(stacked(last, "X"), np.moveaxis(noise(*shapes["X"]), -1, 0))


def test_columns_are_a_table():
    data = stored(sw.HDF5(write_mat("a.mat", "5", age=noise(9, 1), height=noise(9, 1, seed=1), rate=2.0)))
    assert_same(stacked(data, "height"), noise(9, 1, seed=1))


@versions
def test_a_struct_array_beside_a_stray_scalar(version):
    entries = [
        {"name": "é" * n, "signal": np.arange(n + 1.0), "image": noise(2, 3, *[3] * (n % 2)), "at": {"z": n + 1j}}
        for n in range(3)
    ]
    entries[1]["signal"] = np.zeros((0, 0))
    data = sw.open(strictly(write_mat("a.mat", version, trials=structs(entries), rate=250.0)))
    assert column(data, "trials/name") == ["", "é", "éé"]
    assert column(data, "trials/signal") == [[0], None, [0, 1, 2]]
    assert column(data, "trials/at/z") == [1j, 1 + 1j, 2 + 1j]
    assert_same(data[1]["trials/image"], noise(2, 3, 3))
    assert_same(data[2]["trials/image"], noise(2, 3, 1))


@versions
def test_cell_and_char_arrays_lie_beside_numbers(version):
    variables = {
        "x": noise(2, 3),
        "kind": cells("dog", "cat", "dog", shape=(-1, 1)),
        "code": np.array(["ab", "cd", "ef"]),
    }
    table = cells("a.png", 1.0, "b.png", 2.0, "c.png", 3.0, shape=(3, 2))
    flags = cells(np.array([[True]]), np.array([[False]]), np.array([[True]]))
    data = sw.open(strictly(write_mat("a.mat", version, **variables, table=table, flag=flags), "--label", "kind"))
    record = data[1]
    assert_same(record.pop("x"), noise(2, 3)[:, 1])
    assert record == {"kind": 0, "code": "cd", "table/1": "b.png", "table/2": 2.0, "flag": False}
    assert data.schema["flag"].dtype == "bool"


@versions
def test_an_inner_struct_array_gives_lists(version):
    boxes = [structs([{"left": 1.0, "label": "a"}, {"left": 2.0, "label": "b"}]), {"left": 3.0, "label": "c"}]
    data = sw.open(strictly(write_mat("a.mat", version, digits=structs([{"box": box} for box in boxes]))))
    assert (column(data, "digits/box/left"), column(data, "digits/box/label")) == ([[1, 2], [3]], [["a", "b"], ["c"]])


@versions
def test_cells_of_mixed_kinds_beside_a_scalar_are_refused(version):
    write_mat("a.mat", version, settings=cells("fast", noise(30, 30)), n=2.0)
    assert "settings: its entries mix text with numbers" in error_of("a.mat")


@pytest.mark.parametrize("version", ["4", "5", "7.3"])
def test_a_sparse_matrix(version):
    values = scipy.sparse.random(20, 6, 0.3, "csc", random_state=0)
    write_mat("rows.mat", version, X=values, y=np.ones((20, 1)))
    write_mat("columns.mat", version, X=values.T, y=np.ones((1, 20)))
    for path in ("rows.mat", "columns.mat"):
        assert_same(stacked(sw.open(strictly(path)), "X"), values.toarray())
    assert_same(stored(sw.HDF5("rows.mat", per_file=True))[0]["X"], values.toarray())


@versions
def test_a_struct_in_each_file(version):
    for number in range(2):
        case = {
            "label": number + 1.0,
            "PID": f"p{number}",
            "image": noise(16, 16, seed=number),
            "tags": cells("a", "b"),
        }
        write_mat(f"{number}.mat", version, cjdata=case)
    data = sw.open(strictly("*.mat", *advised(error_of("*.mat", status=2), "--per-file"), "--label", "cjdata/label"))
    assert (column(data, "cjdata/label"), column(data, "cjdata/PID")) == ([0, 1], ["p0", "p1"])
    assert column(data, "cjdata/tags") == [["a", "b"]] * 2
    assert_same(data[1]["cjdata/image"], noise(16, 16, seed=1))


def test_doubles_that_are_stored_as_bytes_come_back_as_doubles():
    data = bytearray(Path(write_mat("a.mat", "5", x=np.uint8([[1, 2, 3]]))).read_bytes())
    data[144] = 6  # The class in the array's flags, which is double.
    put("a.mat", data)
    assert_same(stacked(stored(sw.HDF5("a.mat")), "x"), np.float64([[1], [2], [3]]))


def test_an_object_is_left_out_and_never_built():
    thing = scipy.io.matlab.MatlabObject(structs([{"code": "os.system('touch ran')"}]), "inline")
    result = convert(sw.HDF5(write_mat("a.mat", "5", x=noise(1, 900), f=thing)))
    assert list(result.schema) == ["x"]
    assert "Left out f: it is a MATLAB inline object" in result.notes[0]


def test_a_variable_past_the_limit_is_refused_before_it_is_read():
    data = Path(write_mat("a.mat", "5", x=np.zeros((3, 5)))).read_bytes()
    put("a.mat", data.replace(struct.pack("<2i", 3, 5), struct.pack("<2i", 100_000, 50_000)))
    with pytest.raises(sw.DataError, match=r"a\.mat: x takes 40\.0 GB, over the limit"):
        convert(sw.HDF5("a.mat"))


@pytest.mark.parametrize("version", ["4", "5", "7"])
def test_a_file_that_is_cut_off_is_an_error(version):
    put("a.mat", Path(write_mat("a.mat", version, x=noise(30, 40) / 3)).read_bytes()[:-50])
    with pytest.raises(sw.DataError, match=r"a\.mat: it is damaged or cut off"):
        convert(sw.HDF5("a.mat"))


def test_without_scipy_the_extra_is_named(monkeypatch):
    write_mat("a.mat", "5", x=noise(2, 3))
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    with pytest.raises(sw.UsageError, match=r"\[mat\]"):
        convert(sw.HDF5("a.mat"))


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(("offset", "byte"), [(48, 0), (48, 14), (48, 200), (17, 8)], ids=str)
def test_a_wrong_tag_is_an_error_and_no_crash(offset, byte, is_compressed):
    data = Path(write_mat("a.mat", "5", x=np.ones((2, 3)), y=np.ones((2, 3)))).read_bytes()
    first, second = bytearray(data[128:232]), data[232:]
    first[offset] = byte  # The type of its values, or the flag that they are complex.
    if is_compressed:
        first = struct.pack("<II", 15, len(zlib.compress(first))) + zlib.compress(first)
    put("a.mat", data[:128] + first + second)
    with pytest.raises(sw.DataError, match=r"a\.mat: it is damaged"):
        convert(sw.HDF5("a.mat"))
