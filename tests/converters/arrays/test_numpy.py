""".npy and .npz files, through `Table` and through `HDF5`."""

import gzip
import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import shardwright as sw
from shardwright.converters.arrays import numpy_files
from support import assert_same, cli, column, convert, flip_bit, noise, put, stored
from support.arrays import answers, by_split, readings, stacked, strictly


def read(*arguments):
    data = sw.open(strictly(*arguments, kind="table"))
    return {name: column(data, name) for name in data.schema}


def said(*arguments):
    return cli("convert", "table", *arguments, "-o", "refused", status=1).stderr


def test_numpy_files():
    x = np.asfortranarray(noise(5, 2, 3).astype(">f4"))
    np.savez_compressed("a.npz", x=x, name=np.array(list("abcdé")), classes=np.arange(2))
    data = stored(sw.Table("a.npz"))
    assert_same(data[4]["x"], x[4])
    assert (list(data.schema), data[4]["name"]) == (["x", "name"], "é")
    np.save("b.npy", np.array([(1, 2.5)], [("i", "u2"), ("f", "f8")]))
    assert list(stored(sw.Table("b.npy"), "b")) == [{"i": 1, "f": 2.5}]
    np.savez("c.npz", x=np.array([{}, {}]))
    with pytest.raises(sw.DataError, match="pickled objects, which are never loaded"):
        convert(sw.Table("c.npz"), "c")


@pytest.mark.parametrize(
    "arrays", [{"x": noise(6, 4, 4), "y": noise(6)}, {"noisy": noise(6, 3), "clean": noise(6, 3, seed=1)}]
)
def test_files_that_are_features_stand_side_by_side(arrays):
    for name, array in arrays.items():
        np.save(name, array)
    assert read("*.npy") == {name: array.tolist() for name, array in arrays.items()}


def test_files_of_unlike_names_are_a_question():
    cats, dogs = noise(2, 3), noise(2, 3, seed=1)
    np.save("cats", cats)
    np.save("dogs", dogs)
    rows, classes, features, whole = readings("*.npy", kind="table")
    assert list(rows.schema) == ["data"]
    assert_same(stacked(rows, "data"), np.vstack([cats, dogs]))
    assert column(classes, "key") == [0, 0, 1, 1]
    assert_same(stacked(features, "dogs"), dogs)
    assert_same(stacked(whole, "data"), np.stack([cats, dogs]))


def test_a_dict_of_paths_is_on_record_and_a_path_that_exists_stays_a_path():
    np.save("x", noise(3, 2))
    np.save("y", np.array([5, 7, 5]))
    data = stored(sw.Table({"x": "x.npy", "y": Path("y.npy")}, label="y"))
    assert (column(data, "x"), column(data, "y")) == (noise(3, 2).tolist(), [0, 1, 0])
    assert sw.validate("out", against_source=True).ok
    np.save("k=y", np.arange(2))
    assert read("k=y.npy") == {"data": [0, 1]}
    assert "differ in their number of samples" in said("x=x.npy", "y=k=y.npy", "--no-per-file")


SPLITS = {"x_train": noise(5, 2), "y_train": noise(5), "x_test": noise(3, 2, seed=1), "y_test": noise(3, seed=1)}


@pytest.mark.parametrize("pattern", ["a.npz", "*.npy"])
def test_arrays_named_like_splits_become_splits_with_features_named_alike(pattern):
    np.savez("a.npz", classes=np.arange(2), **SPLITS)
    for name, array in {"classes": np.arange(2), **SPLITS}.items():
        np.save(name, array)
    out = strictly(pattern, kind="table")
    for name, array in SPLITS.items():
        assert column(sw.open(out, name[2:]), name[0]) == array.tolist()
    assert sw.validate(out, against_source=True).ok


def test_real_files_of_one_sample_each_are_read_whole(shared):
    files = sorted((shared / "layouts" / "file_per_sample_npz").iterdir())
    for record, file in zip(stored(sw.Table(files)), files, strict=True):
        assert record["key"] == file.name
        assert_same(record["arr_0"], np.load(file)["arr_0"])


def test_a_record_for_each_file_takes_any_shapes_and_sets_a_damaged_file_aside():
    arrays = {"a/2.npy": noise(3, 4), "a/10.npy": np.asfortranarray(noise(5, 2)), "b/1.npy": noise(1, 1)}
    for name, array in arrays.items():
        put(name, b"")
        np.save(name, array)
    put("b/2.npy", Path("a/2.npy").read_bytes()[:-1])
    result = convert(sw.Table("*/*.npy", per_file=True), skip_bad=1)
    assert {record["key"]: record["data"].tolist() for record in sw.open("out")} == {
        name: array.tolist() for name, array in arrays.items()
    }
    assert json.loads(Path(result.rejects).read_text())["origin"] == "b/2.npy"


def test_named_files_of_one_sample_each_are_matched_by_name():
    for number in (1, 2, 10):
        np.save(f"img_{number}", np.full((2, 2), number))
        np.save(f"{number}_mask", np.array(-number))
    arguments = ["x=img_*.npy", "y=*_mask.npy", "--per-file"]
    found = read(*arguments)
    assert ([x[0][0] for x in found["x"]], found["y"]) == ([1, 2, 10], [-1, -2, -10])
    Path("2_mask.npy").rename("3_mask.npy")
    assert "has no partner" in said(*arguments)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("part-{}", {"x": (16, 16)}),
        ("data{}", {"x": (100, 5)}),
        ("{}", {"x": (20, 20), "y": (20,)}),
        ("x{}", {"x": (9, 8, 8, 3)}),
    ],
)
def test_stretches_of_one_table_ask_nothing(name, shapes):
    for index in range(3):
        np.savez(name.format(index), **{key: noise(*shape) for key, shape in shapes.items()})
    assert len(read("*.npz")["x"]) == 3 * shapes["x"][0]


def test_a_sparse_matrix():
    values = scipy.sparse.random(9, 4, 0.3, "coo", random_state=0)
    for form in ("csr", "csc"):
        scipy.sparse.save_npz("a.npz", values.asformat(form))
        assert read("a.npz") == {"matrix": values.toarray().tolist()}
    scipy.sparse.save_npz("a.npz", values)
    assert "load_npz(FILE).tocsr()" in said("a.npz")


def test_most_of_an_archive_left_out_is_a_question():
    np.savez("a.npz", wide=noise(2, 5000), n=np.arange(100))
    rest, other, _ = readings("a.npz", kind="table")
    assert (column(rest, "n"), column(other, "wide")) == (list(range(100)), noise(2, 5000).tolist())


def test_a_question_of_the_axis_leads_to_the_source_that_has_one():
    np.save("a", noise(28, 28, 50))
    rows, last, _ = readings("a.npy", kind="table")
    assert_same(stacked(rows, "data"), noise(28, 28, 50))
    assert_same(stacked(last, "data"), np.moveaxis(noise(28, 28, 50), -1, 0))


def test_a_file_for_each_photo_with_its_mask_in_another_folder():
    for number in range(3):
        for folder, shape in (("images", (9, 12, 3)), ("masks", (9, 12))):
            Path("in", folder).mkdir(parents=True, exist_ok=True)
            np.save(f"in/{folder}/{number}", noise(*shape, seed=number))
    data = stored(sw.Table("in"))
    assert_same(data[2]["images"], noise(9, 12, 3, seed=2))
    assert_same(data[2]["masks"], noise(9, 12, seed=2))
    assert sw.validate("out", against_source=True).ok


def test_many_files_may_be_a_sample_each():
    for number in range(10):
        np.save(str(number), noise(5, 3, seed=number))
    assert [len(data) for data in readings("*.npy", kind="table")] == [50, 10]


def test_bfloat16_that_numpy_saved_as_bytes():
    values = np.array([[1.5, -2], [3, 1e30]], ml_dtypes.bfloat16)
    np.save("a", values)
    numbers, opaque = readings("a.npy", kind="table")
    assert_same(stacked(numbers, "data"), values)
    assert opaque[0]["data"][0] == values[0, 0].tobytes()


@pytest.mark.parametrize("name", ["a.npy", "f.npy", "a.npy.gz", "a.npz"])
def test_large_arrays_are_read_by_position(name, monkeypatch):
    values = noise(300, 5, 7).astype(">i4")
    np.save("a", values)
    np.save("f", np.asfortranarray(values))
    np.savez_compressed("a", data=values)
    put("a.npy.gz", gzip.compress(Path("a.npy").read_bytes()))
    monkeypatch.setattr(numpy_files, "SMALL_BYTES", 100)
    assert_same(stacked(stored(sw.Table(name), shards=7), "data"), values)


@pytest.mark.parametrize("small", [100, 1 << 20])
def test_a_changed_byte_in_an_archive_is_found(small, monkeypatch):
    np.savez("a", x=noise(3000, 5))
    flip_bit("a.npz", 9000)
    monkeypatch.setattr(numpy_files, "SMALL_BYTES", small)
    assert "CRC" in said("a.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.replace(b"}", b" "), "damaged"),
        (
            lambda data: data.replace(
                b"False, 'shape': (3, 2), }" + b" " * 12, b"True, 'shape': (30000000000000, 2), }"
            ),
            "cut off",
        ),
        (lambda data: data + data, "several arrays"),
    ],
    ids=["no brace", "huge", "appended"],
)
def test_a_damaged_npy_file_is_a_message(change, message):
    np.save("a", noise(3, 2))
    assert message in said(put("a.npy", change(Path("a.npy").read_bytes())))


def test_archives_of_one_unnamed_array_each_stand_side_by_side():
    for split, count in (("train", 6), ("test", 2)):
        np.savez(f"kmnist-{split}-imgs", noise(count, 4, 4))
        np.savez(f"kmnist-{split}-labels", np.arange(count))
    assert by_split(strictly("*.npz", kind="table"), "labels") == {"train": [0, 1, 2, 3, 4, 5], "test": [0, 1]}


def test_a_folder_for_each_class():
    for name in ("cat/1", "cat/2", "dog/3", "dog/4"):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        np.save(f"in/{name}", noise(9, 12, 3))
    data = sw.open(answers("in", kind="table")["each file is one record, and its folder is its class"])
    assert (data.schema["folder"].classes, column(data, "folder")) == (("cat", "dog"), [0, 0, 1, 1])


def test_files_of_many_lengths_may_be_a_sample_each():
    for number in range(3):
        np.save(f"LJ-{number}", noise(20 + number, 13))
    assert [len(data) for data in readings("*.npy", kind="table")] == [63, 3]


def test_folders_that_name_a_value_give_a_feature():
    for label in ("cat", "dog"):
        Path(f"in/label={label}").mkdir(parents=True)
        np.save(f"in/label={label}/part0", noise(2, 3))
    assert read("in")["label"] == ["cat", "cat", "dog", "dog"]


def test_a_record_for_each_file_is_only_for_arrays():
    command = ["convert", "table", put("a.csv", "a\n1\n"), "--per-file", "-o", "out"]
    assert "are for NumPy files, and a.csv is delimited text" in cli(*command, status=2).stderr


def test_pictures_in_files_that_are_named_like_samples_are_a_record_each():
    for number in range(3):
        np.savez(f"case0005_slice00{number}", image=noise(32, 32, seed=number), label=noise(32, 32))
    assert_same(stored(sw.Table("*.npz"))[2]["image"], noise(32, 32, seed=2))
