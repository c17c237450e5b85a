"""A folder of images with a table of labels."""

import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_sets import follow, found, make, said, told

import shardwright as sw
from helpers import advised, batches, column, convert, noise, put, save_image, stored

RGB = noise(6, 8, 3)


def folder(labels, **options):
    return stored(sw.ImageFolder("in", labels=labels), shuffle=False, **options)


@pytest.mark.parametrize(
    "table",
    [
        "file,label\n007.png,dog\n8.png,cat\n",
        "breed;id\r\ncat;8\r\ndog;007\r\n",
        "n,path,class\n1,in\\8.png,cat\n2,in\\007.png,dog\n",
    ],
)
def test_a_table_of_labels_is_joined_by_name(table):
    save_image("in/007.png", RGB)
    save_image("in/8.png", RGB)
    data = folder(labels=put("in/labels.csv", table))
    assert [(record["key"], data.schema["label"].classes[record["label"]]) for record in data] == [
        ("007.png", "dog"),
        ("8.png", "cat"),
    ]


def test_labels_without_images_and_images_without_labels_are_bad_records():
    for name in "ab":
        save_image(f"in/{name}.png", RGB)
    put("labels.csv", "file,label\na.png,x\nc.png,y\n")
    with pytest.raises(
        sw.DataError, match=r"(?s)in/b\.png: .*no row for it.*labels\.csv, row 3: 'c\.png' names no image"
    ):
        folder(labels="labels.csv")
    assert column(folder(labels="labels.csv", skip_bad=2), "key") == ["a.png"]


IN = ("images", "in", "--labels", "labels.csv")


def classes(feature="label"):
    return {key: names for key, (_, names) in found(feature).items()}


@pytest.mark.parametrize(
    "table",
    [
        "img0.jpg,0\nmy img.jpg,1\n2.jpg,0\n",
        "img0,0\nmy img,1\n2,0\n",
        "0\timg0.jpg\n1\tmy img.jpg\n0\t2.jpg\n",
        "img0.jpg 0\r\nmy img.jpg 1\r\n2.jpg   0",
        "\ufeff./in/img0.jpg 0\n\n/data/in/my img.jpg 1\n2.jpg 0\n",
        "file label\nimg0.jpg 0\nmy img.jpg 1\n2.jpg 0\n",
    ],
)
def test_a_first_row_that_names_an_image_is_a_row(table):
    make("img0.jpg 'my img.jpg' 2.jpg")
    put("labels.csv", table)
    said(*IN, "--strict")
    assert classes() == {"img0.jpg": "0", "my img.jpg": "1", "2.jpg": "0"}


def test_the_header_s_row_can_be_named():
    make("{0,1}.png")
    pd.DataFrame([["0.png", "a"], ["1.png", "b"]]).to_csv("labels.csv", index=False)
    said(*IN, "--header-row", 1, "--strict")
    assert classes() == {"0.png": "a", "1.png": "b"}


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(["cat", "Boeing 707", "7", "é"]), min_size=3, max_size=3),
    st.sampled_from([",", ";", "\t"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_every_row_that_csv_writes_gives_its_label(labels, delimiter, quoting, has_header):
    rows = dict(zip(make("{a,b,c}.png"), labels, strict=True))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([("file", "kind"), *rows.items()] if has_header else rows.items())
    put("labels.csv", text.getvalue())
    said(*IN, "--strict")
    assert classes() == rows


def test_the_rest_of_a_spaced_line_is_one_class():
    make("{1,2}.jpg")
    put("labels.csv", "1 Boeing 707\n2 A300\n")
    said(*IN, "--strict")
    assert classes() == {"1.jpg": "Boeing 707", "2.jpg": "A300"}


def test_row_numbers_are_not_taken_for_the_names_of_images():
    make("{0,1}.png")
    pd.DataFrame({"id": [1, 0], "label": ["one", "zero"]}).to_csv("labels.csv")
    said(*IN)
    assert classes() == {"0.png": "zero", "1.png": "one"}


@pytest.mark.parametrize("name", ["ann.csv", "ann_wo_ext.csv"])
def test_a_real_table_of_several_labels_keeps_them_all(shared, name):
    root = shared / "layouts/multi_label"
    table = pd.read_csv(root / "ann.csv", index_col=0).rename(lambda name: f"images/{name}")
    arguments = ("images", root, "--labels", root / name)
    assert advised(told("images", root), "--labels") == ["--labels", str(root / "ann.csv")]
    message = said(*arguments, status=2)
    follow(arguments, message, "--label-column")
    assert pd.DataFrame(list(sw.open("out"))).set_index("key")[list(table)].astype(int).equals(table)
    assert sw.validate("out", against_source=True).ok
    follow(arguments, message, "--multi-label")
    assert classes() == {key: list(row.index[row == 1]) for key, row in table.iterrows()}


def test_several_columns_are_features_and_one_is_the_label():
    make("{a,b}.png")
    put("labels.csv", "file,breed,tame,note\na.png,pug,1,x\nb.png,,1,y\n")
    follow(IN, said(*IN, status=2), "--label-column")
    assert list(sw.open("out").schema) == ["image", "label", "key"]
    convert(sw.ImageFolder("in", labels="labels.csv", label_column=["breed", "tame"]), overwrite=True, shuffle=False)
    assert classes("breed") == {"a.png": "pug", "b.png": None}
    assert column(sw.open("out"), "tame") == [1, 1]


def test_celeba_s_attributes_are_taken_with_a_glob():
    make("00000{1,2}.jpg")
    names = [f"Trait_{letter}" for letter in "abcdefghij"]
    put("labels.csv", f"2\n{' '.join(names)}\n000001.jpg {' -1  1' * 5}\n000002.jpg {'  1  1' * 5}\n")
    follow(IN, said(*IN, status=2), "--label-column")
    assert list(sw.open("out").schema) == ["image", *names, "key"]
    assert classes("Trait_a") == {"000001.jpg": "-1", "000002.jpg": "1"}


def test_one_hot_columns_are_the_classes():
    make("{a,b}.png")
    put("labels.csv", "image,NV,MEL,DF\na,0.0,1.0,0.0\nb,1.0,0.0,0.0\n")
    said(*IN, "--strict")
    assert classes() == {"a.png": "MEL", "b.png": "NV"}
    assert sw.open("out").schema["label"].classes == ("NV", "MEL", "DF")


@pytest.mark.parametrize(
    "cells",
    [("haze", "haze road", "road"), ("haze", "road|haze", "road"), ("['haze']", "['haze', 'road']", "['road']")],
)
def test_several_classes_in_a_cell_get_a_warning(cells):
    keys = make("{a,b,c}.png")
    pd.DataFrame({"file": keys, "tags": cells}).to_csv("labels.csv", index=False)
    message = said(*IN)
    assert found() == follow(IN, message, "--no-multi-label")
    assert tuple(classes().values()) == cells
    follow(IN, message, "--label-separator")
    assert list(classes().values()) == [["haze"], ["haze", "road"], ["road"]]


@pytest.mark.parametrize(
    "cells",
    [
        ("golden retriever", "labrador retriever", "pug"),
        ("hot dog", "dog", "cat"),
        ("tench, Tinca tinca", "hen", "kite, Milvus"),
    ],
)
def test_class_names_of_several_words_get_none(cells):
    pd.DataFrame({"file": make("{a,b,c}.png"), "breed": cells}).to_csv("labels.csv", index=False)
    said(*IN, "--strict")
    assert tuple(classes().values()) == cells


def test_several_rows_for_one_image_become_a_list():
    make("{a,b,c}.png")
    put("labels.csv", "file,label\na.png,dog\nb.png,cat\na.png,cat\nc.png,\n")
    message = said(*IN, status=1)
    assert "--skip-bad" not in message
    follow(IN, message, "--multi-label")
    assert classes() == {"a.png": ["cat", "dog"], "b.png": ["cat"], "c.png": []}
    batch = batches(sw.Reader("out", batch_size=3, training=False).dataset())[0]
    assert batch["label__length"].tolist() == [2, 1, 0]


def test_measurements_as_classes_get_a_warning():
    make("{a,b}.png")
    put("labels.csv", "file,angle\na.png,0.25\nb.png,-0.5\n")
    assert follow(IN, told(*IN), "--label-column")["a.png"] == ("train", "0.25")


@pytest.mark.parametrize(
    ("table", "other"),
    [
        ("file,breed,data set\na.png,pug,Train\nb.png,chow,test\n", "test"),
        ("path,breed,is_valid\na.png,pug,False\nb.png,chow,True\n", "valid"),
    ],
)
def test_a_column_of_splits_is_offered(table, other):
    make("{a,b}.png")
    put("labels.csv", table)
    message = told(*IN)
    assert follow(IN, message, "--no-own-splits") == {"a.png": ("train", "pug"), "b.png": ("train", "chow")}
    assert follow(IN, message, "--own-splits") == {"a.png": ("train", "pug"), "b.png": (other, "chow")}


def test_a_table_that_divides_a_split_folder_gets_a_warning():
    make("train/{a,b}.png test/c.png")
    put("labels.csv", "file,label,split\na.png,x,train\nb.png,y,val\n")
    taken = follow(IN, told(*IN), "--own-splits")
    assert taken == {"train/a.png": ("train", "x"), "train/b.png": ("val", "y"), "test/c.png": ("test", None)}


def test_a_table_for_each_split():
    make("{a,b,c}.png")
    arguments = ("images", "in", "--labels", put("train.txt", "a.png 0\nb.png 1\n"))
    message = said(*arguments, status=1)
    assert "--skip-bad" not in message
    assert list(follow(arguments, message, "--matched-only")) == ["a.png", "b.png"]
    arguments += ("--labels", put("val.txt", "c.png 1\n"))
    assert follow(arguments, told(*arguments), "--own-splits")["c.png"] == ("val", "1")


def test_a_contest_s_test_images_have_no_label():
    make("{train,test}_images/{1,2}.png")
    put("in/train.csv", "id,label\ntrain_images/1,a\ntrain_images/2,b\n")
    put("in/sample_submission.csv", "id,label\ntest_images/1,a\ntest_images/2,a\n")
    taken = follow(("images", "in"), told("images", "in"), "--labels")
    assert sorted(taken.values(), key=str) == [("test", None), ("test", None), ("train", "a"), ("train", "b")]


def test_a_table_s_name_tells_which_folder_it_means():
    make("{train,test}/{1,2}.png")
    said("images", "in", "--labels", put("train.csv", "id,label\n1,a\n2,b\n"), "--strict")
    assert classes() == {"train/1.png": "a", "train/2.png": "b", "test/1.png": None, "test/2.png": None}


def test_a_training_split_without_rows_gets_a_warning():
    make("train/a.png val/{b,c}.png")
    put("labels.csv", "id,label\nb,x\nc,y\n")
    assert list(follow(IN, told(*IN), "--matched-only")) == ["val/b.png", "val/c.png"]


def test_tiny_imagenet_s_validation_labels_join_its_class_folders():
    make("train/n0{1,2}/images/x.png val/images/val_{0,1}.png test/images/test_0.png")
    put("in/val/val_annotations.txt", "val_0.png\tn02\t0\t32\t44\t62\nval_1.png\tn01\t52\t55\t57\t59\n")
    message = said("images", "in")
    assert found() == follow(("images", "in"), message, "--class-level")
    assert follow(("images", "in"), message, "--labels") == {
        "train/n01/images/x.png": ("train", "n01"),
        "train/n02/images/x.png": ("train", "n02"),
        "val/images/val_0.png": ("val", "n02"),
        "val/images/val_1.png": ("val", "n01"),
        "test/images/test_0.png": ("test", None),
    }


@pytest.mark.parametrize("cells", [("Cat", "cat"), ("1", "1.0")])
def test_two_spellings_of_a_class_get_a_warning(cells):
    pd.DataFrame({"file": make("{a,b}.png"), "label": cells}).to_csv("labels.csv", index=False)
    follow(IN, told(*IN), "--label-column")
    assert tuple(classes().values()) == cells


def test_a_table_whose_labels_are_all_missing_gets_a_warning():
    make("{a,b}.png")
    put("labels.csv", "file,label\na.png,\nb.png,\n")
    assert set(follow(IN, told(*IN), "--class-level").values()) == {("train", None)}


def test_a_table_in_each_split_s_folder_is_offered():
    make("{train,test}/a.png")
    for split in ("train", "test"):
        put(f"in/{split}/metadata.csv", f"file_name,label\na.png,for {split}\n")
    taken = follow(("images", "in"), told("images", "in"), "--labels")
    assert taken == {"train/a.png": ("train", "for train"), "test/a.png": ("test", "for test")}
