import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from table_helpers import read, said, table

import shardwright as sw
from helpers import advised, assert_same, cli, column, convert, image_bytes, noise, put, save_image, stored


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
def test_real_images_beside_their_table_are_found_by_the_advice(name, shared):
    folder = shared / "layouts" / "multi_label"
    arguments = [folder / name, "--image", "image_name"]
    message = said(*arguments)
    assert "--skip-bad" not in message
    cli("convert", "table", *arguments, *advised(message, "--image-root"), "-o", "out", "--strict")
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
