import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from table_helpers import read, said

import shardwright as sw
from helpers import advised, assert_same, cli, column, convert, noise, put, stored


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


def named_files(message):
    return shlex.split(re.search(r"`shardwright convert table (.*?)`", message)[1])


@pytest.mark.parametrize(
    "arrays", [{"x": noise(6, 4, 4), "y": noise(6)}, {"noisy": noise(6, 3), "clean": noise(6, 3, seed=1)}]
)
def test_files_that_are_features_point_to_named_files(arrays):
    for name, array in arrays.items():
        np.save(name, array)
    message = said("*.npy")
    assert "--skip-bad" not in message
    found = read(*named_files(message))
    assert (found.columns, found.warnings) == ({name: array.tolist() for name, array in arrays.items()}, [])


def test_stacking_files_of_unlike_names_can_be_confirmed():
    np.save("cats", noise(2, 3))
    np.save("dogs", noise(2, 3, seed=1))
    found = read("*.npy", *advised(said("*.npy"), "--no-per-file"))
    assert (found.columns["data"], found.warnings) == ([*noise(2, 3).tolist(), *noise(2, 3, seed=1).tolist()], [])


def test_a_dict_of_paths_is_on_record_and_a_path_that_exists_stays_a_path():
    np.save("x", noise(3, 2))
    np.save("y", np.array([5, 7, 5]))
    data = stored(sw.Table({"x": "x.npy", "y": Path("y.npy")}, label="y"))
    assert (column(data, "x"), column(data, "y")) == (noise(3, 2).tolist(), [0, 1, 0])
    assert sw.validate("out", against_source=True).ok
    np.save("k=y", np.arange(2))
    assert read("k=y.npy").columns == {"data": [0, 1]}
    assert "first axes of one length" in said("x=x.npy", "y=k=y.npy")


SPLITS = {"x_train": noise(5, 2), "y_train": noise(5), "x_test": noise(3, 2, seed=1), "y_test": noise(3, seed=1)}


@pytest.mark.parametrize("pattern", ["a.npz", "*.npy"])
def test_arrays_named_like_splits_become_splits_with_features_named_alike(pattern):
    np.savez("a.npz", classes=np.arange(2), **SPLITS)
    for name, array in SPLITS.items():
        np.save(name, array)
    files = [pattern] if pattern == "a.npz" else named_files(said(pattern))
    flags = advised(said(*files), "--own-splits")
    for index, given in enumerate({pattern: [pattern], files[0]: files}.values()):
        cli("convert", "table", *given, "-o", f"out{index}", "--strict", *flags)
        for name, array in SPLITS.items():
            assert column(sw.open(f"out{index}", name[2:]), name[0]) == array.tolist()


def test_real_files_of_one_sample_each_are_pointed_out_and_read_whole(shared):
    files = sorted((shared / "layouts" / "file_per_sample_npz").iterdir())
    cli("convert", "table", *files, "-o", "out", "--strict", *advised(said(*files), "--per-file"))
    for record, file in zip(sw.open("out"), files, strict=True):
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
    found = read(*arguments).columns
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
def test_stretches_of_one_table_give_no_warning(name, shapes):
    for index in range(3):
        np.savez(name.format(index), **{key: noise(*shape) for key, shape in shapes.items()})
    assert said("*.npz") == ""


def test_a_sparse_matrix_is_refused_with_a_way_to_save_it():
    scipy.sparse.save_npz("a.npz", scipy.sparse.csr_matrix(np.eye(3)))
    assert "load_npz(FILE).toarray()" in said("a.npz")
    np.save("b", scipy.sparse.load_npz("a.npz").toarray())
    assert read("b.npy").columns == {"data": np.eye(3).tolist()}


def test_most_of_an_archive_left_out_is_a_warning_with_a_way_to_take_it():
    np.savez("a.npz", wide=noise(2, 5000), n=np.arange(100))
    warning = cli("convert", "table", "a.npz", "-o", "out", "--dry-run").output
    assert read("a.npz", *advised(warning, "--feature")).columns == {"wide": noise(2, 5000).tolist()}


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
