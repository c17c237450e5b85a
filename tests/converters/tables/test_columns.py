from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import shardwright as sw
from support import advised, assert_same, cli, column, convert, image_bytes, noise, put, save_image, stored
from support.tables import answers, read, said, table


def test_an_image_column_holds_paths_or_bytes():
    pixels = noise(4, 5, 3)
    save_image("data/pictures/a.png", pixels)
    data = table("photo,y\npictures/a.png,1\n,2\npictures\\a.png,3\n", "data/a.csv", image="photo")
    for record, expected in zip(data, [pixels, None, pixels], strict=True):
        assert_same(record["photo"], expected)
    pq.write_table(pa.table({"photo": [{"bytes": image_bytes(pixels), "path": "a.png"}]}), "hub.parquet")
    assert_same(stored(sw.Table("hub.parquet", image="photo"), "hub")[0]["photo"], pixels)
    with pytest.raises(sw.DataError, match=r"b\.csv, row 3: feature 'photo': cannot read 'gone\.png'"):
        table("photo,y\npictures/a.png,1\ngone.png,2\n", "data/b.csv", image="photo")


@pytest.mark.parametrize("name", ["ann.csv", "ann_wo_ext.csv"])
def test_real_images_beside_their_table_are_found(name, shared):
    folder = shared / "layouts" / "multi_label"
    arguments = [folder / name, "--image", "image_name"]
    cli("convert", "table", *arguments, "-o", "out", "--strict")
    rows = pd.read_csv(folder / "ann.csv").to_dict("records")
    for record, row in zip(sw.open("out"), rows, strict=True):
        assert_same(record.pop("image_name"), np.array(Image.open(folder / "images" / row.pop("image_name"))))
        assert record == row
    assert sw.validate("out", against_source=True).ok


def test_real_pixel_columns_become_one_array_by_the_advice(shared):
    path = shared / "layouts" / "pixel_columns.csv"
    cli("convert", "table", path, *advised(" ".join(read(path).notes), "--feature"), "-o", "out", "--strict")
    expected, data = np.loadtxt(path, int, delimiter=","), sw.open("out")
    assert (column(data, "first"), column(data, "values")) == (expected[:, 0].tolist(), expected[:, 1:].tolist())


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_pattern_makes_one_array_in_the_file_s_order(write):
    frame = pd.DataFrame({"p10": [1, 2], "y": ["a", "b"], "p2": [3, 4], "p1": [5, 6], "p3": [7, 8]})
    getattr(frame, write)("a", index=False)
    data = stored(sw.Table("a", features=["image=p*", "y"]), reshape={"image": (2, 2)})
    assert column(data, "image") == [[[1, 3], [5, 7]], [[2, 4], [6, 8]]]
    assert sw.validate("out", against_source=True).ok


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_gap_in_an_array_of_integers_is_a_bad_record_unless_it_is_cast(suffix):
    getattr(pd.DataFrame({"a1": [1, 2], "a2": [3, None]}, dtype="Int64"), f"to_{suffix}")("a", index=False)
    (reject,) = read("a", "--feature", "x=a*").rejects
    found = read("a", "--feature", "x=a*", *advised(reject, "--cast"))
    np.testing.assert_equal(found.columns["x"], [[1, 3], [2, np.nan]])


def test_a_cell_of_pixels_and_a_column_of_splits_make_a_dataset():
    pixels = noise(3, 4, 4)
    cells = [" ".join(map(str, image.ravel())) for image in pixels]
    pd.DataFrame({"pixels": cells, "Usage": ["train", "test", "train"]}).to_csv("a.csv", index=False)
    assert "--reshape pixels=SHAPE" in read("a.csv").notes[0]
    cli("convert", "table", "a.csv", "--reshape", "pixels=4x4", "--split-column", "Usage", "-o", "out", "--strict")
    assert column(sw.open("out", "train"), "pixels") == pixels[[0, 2]].tolist()


def test_a_label_lists_its_own_classes_so_that_an_append_can_add_them():
    convert(sw.Table(put("a.csv", "id,y\n1,cat\n2,dog\n"), label="y"))
    convert(sw.Table(put("b.csv", "id,y\n3,ant\n4,dog\n")), append=True, new_classes=True)
    data = sw.open("out")
    assert (data.schema["y"].classes, column(data, "y")) == (("cat", "dog", "ant"), [0, 1, 2, 1])


def test_images_that_two_folders_have_are_asked_about():
    for folder in ("large", "small"):
        save_image(f"data/{folder}/a.png", noise(len(folder), 4, 3, seed=ord(folder[0])))
    found = answers(put("data/a.csv", "photo,y\na.png,1\n"), "--image", "photo")
    assert [own.columns["photo"][0] for own in found] == [
        Path(f"data/{f}/a.png").read_bytes() for f in ("large", "small")
    ]


@pytest.mark.parametrize("flags", [["--feature", "x=*"], []])
def test_an_array_takes_its_columns_by_name_when_it_is_added_to(flags):
    cli("convert", "table", put("a.csv", "age,income\n30,1000\n"), "--feature", "x=*", "-o", "out")
    cli("convert", "table", put("b.csv", "INCOME,age\n2000,40\n"), *flags, "--split", "test", "-o", "out")
    data = sw.open("out", "test")
    assert (data.schema["x"].columns, column(data, "x")) == (("age", "income"), [[40, 2000]])
    put("c.csv", "age,height\n50,180\n")
    refusal = cli("convert", "table", "c.csv", *flags, "--append", "--split", "test", "-o", "out", status=1).stderr
    assert "lacks income and has height" in refusal


def test_a_pattern_leaves_out_the_index_of_pandas_and_the_label():
    pd.DataFrame({"a": [5, 6], "y": ["p", "q"], "b": [7, 8]}).to_csv("a.csv")
    assert read("a.csv", "--feature", "x=*", "--label", "y").columns == {"x": [[5, 7], [6, 8]], "y": ["p", "q"]}
    message = said("a.csv", "--feature", "x=*")
    assert read("a.csv", "--feature", "x=*", *advised(message, "--feature")).columns["x"] == [[5, 7], [6, 8]]


@pytest.mark.parametrize(
    ("cells", "classes", "ids"),
    [
        (["cat", "Cat", "cat ", "NA", "?", "café", "cafe\u0301"], ("café", "cat"), [1, 1, 1, None, None, 0, 0]),
        (["1", "1.0", "2"], ("1", "2"), [0, 0, 1]),
        (["a", "A", "b", "B"], ("A", "B", "a", "b"), [2, 0, 3, 1]),
        (["0", "1", "3"], ("0", "1", "2", "3"), [0, 1, 3]),
    ],
)
def test_the_spellings_of_a_label_become_classes(cells, classes, ids):
    data = table("n,LABEL\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)), label="label")
    assert (data.schema["label"].classes, column(data, "label")) == (classes, ids)


def test_headers_that_differ_in_case_between_files_are_matched():
    assert read(put("1.csv", "Unit Price,n\n1,2\n"), put("2.csv", "N,unit_price\n3,4\n")).rows == [(1, 2), (4, 3)]
    assert read(put("3.csv", "a,A\n1,2\n"), "--label", "A").columns == {"a": [1], "A": ["2"]}


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_schema_s_float32_rounds_and_says_so(write):
    getattr(pd.DataFrame({"x": [0.29818181818181805]}), write)("a", index=False)
    result = convert(sw.Table("a"), schema=sw.Schema({"x": sw.Feature("float32")}))
    assert column(sw.open("out"), "x") == [np.float32(0.29818181818181805)]
    assert any("Rounded x" in note for note in result.notes)


def test_a_folder_gives_its_tables_and_a_test_file_may_lack_the_label():
    put("data/train.csv", "x,y\n1,cat\n2,dog\n")
    put("data/test.csv", "x\n3\n")
    put("data/sample_submission.csv", "id,y\n3,cat\n")
    put("data/README.md", "About")
    convert(sw.Table("data", label="y"))
    assert (column(sw.open("out", "train"), "y"), list(sw.open("out", "test"))) == ([0, 1], [{"x": 3, "y": None}])
    assert sw.validate("out", against_source=True).ok


def test_splits_may_differ_in_named_columns_only():
    found = read(put("train.csv", "y,a,b\n1,2,3\n"), put("test.csv", "index,a,b\n0,4,5\n"))
    assert found.columns == {"index": [0, None], "a": [4, 2], "b": [5, 3], "y": [None, 1]}
    assert "do not both have" in said(put("train.csv", "1,7,3\n"), put("test.csv", "7,3\n"), "--header-row", 0)


def test_a_folder_with_tables_of_two_kinds_is_asked_about():
    put("data/a.csv", "x\n1\n")
    put("data/b.jsonl", '{"x": 2}\n')
    assert [found.columns for found in answers("data")] == [{"x": [1]}, {"x": [2]}]


def test_a_feature_is_one_name_or_pattern_and_no_list():
    with pytest.raises(sw.UsageError, match="one name or one pattern"):
        sw.Table("a.csv", features={"x": ["a", "b"]})
