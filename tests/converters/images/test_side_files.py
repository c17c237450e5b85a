"""A folder of images with a table of labels."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardwright as sw
from support import asked, batches, cli, column, convert, noise, put, save_image, stored
from support.image_sets import answers, found, make, outcome, outcomes, said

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
        sw.AmbiguityError, match=r"(?s)in/b\.png: .*no row for it.*labels\.csv, row 3: 'c\.png' names no image"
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


def test_pandas_nameless_header_is_no_row():
    make("{0,1}.png")
    pd.DataFrame([["0.png", "a"], ["1.png", "b"]]).to_csv("labels.csv", index=False)
    said(*IN, "--strict")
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


def test_a_real_table_of_several_labels_keeps_them_all(shared):
    root = shared / "layouts/multi_label"
    table = pd.read_csv(root / "ann.csv", index_col=0).rename(lambda name: f"images/{name}")
    lists = {key: ("train", list(row.index[row == 1])) for key, row in table.iterrows()}
    assert outcomes("images", root) == [lists, lists, dict.fromkeys(lists, ("train", None))]
    said("images", root, "--labels", root / "ann.csv", "--label-column", "*")
    assert pd.DataFrame(list(sw.open("out"))).set_index("key")[list(table)].astype(int).equals(table)
    assert sw.validate("out", against_source=True).ok


def test_of_several_columns_one_is_the_label_or_all_are_features():
    make("{a,b,c}.png")
    put("labels.csv", "file,breed,tame,weight\na.png,pug,1,7.5\nb.png,,1,NA\nc.png,pug,0,0.1\n")
    tame, weight, breed, every = answers(*IN)
    assert [name for _, name in outcome(breed).values()] == ["pug", None, "pug"]
    assert [name for _, name in outcome(tame).values()] == ["1", "1", "0"]
    cli(*weight)
    assert column(sw.open("out"), "weight") == [7.5, None, pytest.approx(0.1)]
    cli(*every)
    assert (column(sw.open("out"), "breed"), column(sw.open("out"), "tame")) == (["pug", None, "pug"], [1, 1, 0])
    assert sw.validate("out", against_source=True).ok
    convert(sw.ImageFolder("in", labels="labels.csv", label_column=["breed", "TAME"]), overwrite=True, shuffle=False)
    assert classes("breed") == {"a.png": "pug", "b.png": None, "c.png": "pug"}


def test_celeba_s_attributes_are_a_list_or_a_feature_each():
    make("00000{1,2}.jpg")
    names = [f"Trait_{letter}" for letter in "abcdefghij"]
    put("labels.csv", f"2\n{' '.join(names)}\n000001.jpg {' -1  1' * 5}\n000002.jpg {'  1  1' * 5}\n")
    assert "--label-column '*'" in said(*IN)
    assert classes() == {"000001.jpg": names[1::2], "000002.jpg": names}
    said(*IN, "--label-column", "*")
    assert list(sw.open("out").schema) == ["image", *names, "key"]
    assert classes("Trait_a") == {"000001.jpg": "-1", "000002.jpg": "1"}


def test_one_hot_columns_are_the_classes():
    make("{a,b}.png")
    put("labels.csv", "image,NV,MEL,DF\na,0.0,1.0,0.0\nb,1.0,0.0,0.0\n")
    said(*IN, "--strict")
    assert classes() == {"a.png": "MEL", "b.png": "NV"}
    assert sw.open("out").schema["label"].classes == ("NV", "MEL", "DF")


LISTS = [["haze"], ["haze", "road"], ["road"]]


@pytest.mark.parametrize("cells", [("haze", "road|haze", "road"), ("['haze']", "['haze', 'road']", "['road']")])
def test_cells_that_are_plainly_lists_are_lists(cells):
    pd.DataFrame({"file": make("{a,b,c}.png"), "tags": cells}).to_csv("labels.csv", index=False)
    said(*IN)
    assert list(classes().values()) == LISTS


def test_words_that_are_classes_by_themselves_may_be_lists():
    cells = ["haze", "haze road", "road"]
    pd.DataFrame({"file": make("{a,b,c}.png"), "tags": cells}).to_csv("labels.csv", index=False)
    assert [[name for _, name in own.values()] for own in outcomes(*IN)] == [LISTS, cells]


@pytest.mark.parametrize(
    "cells",
    [
        ("golden retriever", "labrador retriever", "pug"),
        ("hot dog", "dog", "cat"),
        ("tench, Tinca tinca", "hen", "kite, Milvus"),
    ],
)
def test_class_names_of_several_words_are_no_lists(cells):
    pd.DataFrame({"file": make("{a,b,c}.png"), "breed": cells}).to_csv("labels.csv", index=False)
    said(*IN, "--strict")
    assert tuple(classes().values()) == cells


def test_several_rows_for_one_image_become_a_list():
    make("{a,b,c}.png")
    put("labels.csv", "file,label\na.png,dog\nb.png,cat\na.png,cat\nc.png,\n")
    lists, bad = answers(*IN)
    assert list(outcome(bad)) == ["b.png", "c.png"]
    cli(*lists)
    assert classes() == {"a.png": ["cat", "dog"], "b.png": ["cat"], "c.png": []}
    batch = batches(sw.Reader("out", batch_size=3, training=False).dataset())[0]
    assert batch["label__length"].tolist() == [2, 1, 0]


def test_measurements_stay_numbers():
    make("{a,b}.png")
    put("labels.csv", "file,angle\na.png,0.25\nb.png,-0.5\n")
    said(*IN)
    assert column(sw.open("out"), "angle") == [0.25, -0.5]


@pytest.mark.parametrize(("name", "cells"), [("age", range(20, 50)), ("label", [f"{n:05d}x" for n in range(30)])])
def test_many_values_are_classes_or_stay_as_they_are(name, cells):
    keys = make(" ".join(f"i{n}.png" for n in range(30)))
    pd.DataFrame({"file": keys, name: cells}).to_csv("labels.csv", index=False)
    as_classes, as_values = answers(*IN)
    assert [own for _, own in outcome(as_classes).values()] == list(map(str, cells))
    cli(*as_values)
    assert column(sw.open("out"), name) == list(cells)


def test_spellings_of_a_class_are_one_and_na_is_a_gap():
    make("{a,b,c,d}.png")
    put("labels.csv", "file,label\na.png,cat\nb.png,Cat \nc.png,cat\nd.png,NA\n")
    said(*IN)
    assert list(classes().values()) == ["cat", "cat", "cat", None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([["sea", "boat, small"], [], ["sea"]], [["boat, small", "sea"], [], ["sea"]]),
        ([[0, 0, 1], [1, 0, 0], [0, 1, 0]], ["2", "0", "1"]),
    ],
)
def test_a_column_of_lists(cells, expected):
    pd.DataFrame({"file": make("{a,b,c}.png"), "tags": cells}).to_parquet("in/labels.parquet")
    said("images", "in", "--strict")
    assert list(classes().values()) == expected


def test_a_table_that_cannot_be_read_is_not_passed_over():
    make("{a,b}.png")
    put("in/labels.csv", b"a.png,\x81\x40\nb.png,r\n")
    assert "UTF-8" in said("images", "in", status=1)


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


# For each layout, the files beside the images, and the split and class of each image.
LAYOUTS = {
    "one table": ({"labels.csv": "id,breed\n7,pug\n8,chow\n"}, {"007.png": "train pug", "008.png": "train chow"}),
    "another format": ({"l.csv": "f,class\na.dcm.jpg,x\nb.JPG,y\n"}, {"a.dcm.png": "train x", "b.png": "train y"}),
    "Roboflow": (
        {f"{split}/_classes.csv": "filename, cat, dog\na.png, 0, 1\nb.png, 1, 0\n" for split in ("train", "valid")},
        {
            "train/a.png": "train dog",
            "train/b.png": "train cat",
            "valid/a.png": "valid dog",
            "valid/b.png": "valid cat",
        },
    ),
    "Hugging Face": (
        {f"{split}/metadata.jsonl": lines({"file_name": "a.png", "label": split[::-1]}) for split in ("train", "test")},
        {"train/a.png": "train niart", "test/a.png": "test tset"},
    ),
    "a contest": (
        {"train.csv": "id,label\n1,a\n2,b\n", "sample_submission.csv": "id,label\n1,a\n2,a\n"},
        {"train_images/1.png": "train a", "train_images/2.png": "train b", "test_images/{1,2}.png": "test"},
    ),
    "a contest in one folder": (
        {"train.csv": "image,label\na.png,x\nb.png,y\n", "test.csv": "image\nc.png\n"},
        {"images/a.png": "train x", "images/b.png": "train y", "images/c.png": "test"},
    ),
    "Caffe's lists": (
        {"train.txt": "a.png 0\nb.png 1\n", "val.txt": "c.png 1\n", "trainval.txt": "a.png 0\nb.png 1\nc.png 1\n"},
        {"a.png": "train 0", "b.png": "train 1", "c.png": "val 1"},
    ),
    "lists and a table": (
        {"train.txt": "a\nb\n", "test.txt": "c\n", "all.csv": "name,kind\na,x\nb,y\nc,y\n"},
        {"a.png": "train x", "b.png": "train y", "c.png": "test y"},
    ),
    "a column of splits": (
        {"l.csv": "file,breed,data set\na.png,pug,Train\nb.png,chow,test\n"},
        {"a.png": "train pug", "b.png": "test chow"},
    ),
    "splits in other words and spellings": (
        {"l.csv": "id,label,split\n1.0,x,train\n2.0,y,Train.\n3.0,x,query\n"},
        {"1.png": "train x", "2.png": "train y", "3.png": "query x"},
    ),
    "a JSON array": (
        {"set.json": json.dumps([{"image": "a.png", "label": "x"}, {"image": "b.png", "label": "y"}])},
        {"a.png": "train x", "b.png": "train y"},
    ),
    "fastai": (
        {"l.csv": "path,breed,is_valid\na.png,pug,False\nb.png,chow,True\n"},
        {"a.png": "train pug", "b.png": "valid chow"},
    ),
    "a table that divides train": (
        {"l.csv": "file,label,split\na.png,x,train\nb.png,y,val\n"},
        {"train/a.png": "train x", "train/b.png": "val y", "test/c.png": "test"},
    ),
    "an id and its name": (
        {"l.csv": ",file,class_id,class_name\n0,a.png,7,x\n1,b.png,3,y\n"},
        {"part_1/a.png": "train x", "part_2/b.png": "train y"},
    ),
    "Tiny ImageNet": (
        {
            "val/val_annotations.txt": "val_0.png\tn02\t0\t32\t44\t62\nval_1.png\tn01\t52\t55\t57\t59\n",
            "train/n01/n01_boxes.txt": "x.png\t0\t1\t2\t3\n",
        },
        {
            "train/n01/images/x.png": "train n01",
            "train/n02/images/y.png": "train n02",
            "val/images/val_0.png": "val n02",
            "val/images/val_1.png": "val n01",
            "test/images/test_0.png": "test",
        },
    ),
    "traffic signs": (
        {
            "Test.csv": "Width;Roi.X1;ClassId;Path\n4;1;1;Test/a.png\n4;2;0;Test/005.png\n4;2;0;Test/b.png\n",
            "Icons.csv": "Path,ClassId\nIcons/5.png,5\n",
        },
        {
            "Train/00/c.png": "train 00",
            "Train/01/d.png": "train 01",
            "Test/a.png": "test 01",
            "Test/b.png": "test 00",
            "Test/005.png": "test 00",
        },
    ),
    "Oxford's pets": (
        {"lists/trainval.txt": "pug_1 2 2 1\nBengal_1 1 1 1\n", "lists/test.txt": "pug_2 2 2 1\nBengal_2 1 1 1\n"},
        {
            f"images/{name}_{n}.jpg": f"{s} {name}"
            for name in ("pug", "Bengal")
            for n, s in ((1, "trainval"), (2, "test"))
        },
    ),
    "CelebA": (
        {"attr.csv": "id,label\na,x\nb,y\nc,x\n", "eval_partition.csv": "id,partition\na,0\nb,1\nc,2\n"},
        {"a.png": "train x", "b.png": "val y", "c.png": "test x"},
    ),
    "ImageNet": (
        {"LOC_val_solution.csv": "ImageId,PredictionString\nc,n02 85 1 499 272 n02 1 2 3 4\nd,n01 131 0 499 254\n"},
        {
            "train/n01/a.png": "train n01",
            "train/n02/b.png": "train n02",
            "val/c.png": "val n02",
            "val/d.png": "val n01",
        },
    ),
    "names that only look like classes": (
        {"l.csv": "file,label\nnikon_1,x\nnikon_2,y\nsony_1,x\nsony_2,y\n"},
        {"{nikon,sony}_1.png": "train x", "{nikon,sony}_2.png": "train y"},
    ),
    "a table that repeats the folders": (
        {"l.csv": "file,label\ncat/a.png,0\ndog/b.png,1\n"},
        {"cat/{a,c}.png": "train cat", "dog/b.png": "train dog"},
    ),
    "files that are no labels": (
        {"README.txt": "See 1.png.\n", "classes.txt": "cat\ndog\n", "files.csv": "file\n1.png\n2.png\n3.png\n"},
        {"{1,2,3}.png": "train"},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_tables_beside_the_images_are_read_with_no_flag(name):
    files, places = LAYOUTS[name]
    expected = {path: (*place.split(), None)[:2] for text, place in places.items() for path in make(text)}
    for path, text in files.items():
        put(f"in/{path}", text)
    said("images", "in")
    assert found() == expected
    assert sw.validate("out", against_source=True).ok


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (
            {"metadata.jsonl": lines({"file_name": "a.png", "text": "007"}, {"file_name": "b.png", "text": "Hi"})},
            "text",
            ["007", "Hi"],
        ),
        ({"metadata.csv": 'file_name,text\na.png,"A cat, asleep"\nb.png,\n'}, "text", ["A cat, asleep", None]),
        ({"a.txt": "A cat\n", "b.txt": "\ufeffUn chien âgé"}, "text", ["A cat", "Un chien âgé"]),
        ({"captions/a.txt": "A cat"}, "text", ["A cat", None]),
        (
            {"captions.txt": "image,caption\na.png,One\na.png,Two\nb.png,Three\n"},
            "caption",
            [["One", "Two"], ["Three"]],
        ),
        (
            {"r.csv": "image| n| comment\na.png| 0| A cat on a mat\nb.png| 0| A dog in the fog\n"},
            "comment",
            ["A cat on a mat", "A dog in the fog"],
        ),
    ],
)
def test_captions_are_text(files, name, expected):
    make("{a,b}.png")
    for path, text in files.items():
        put(f"in/{path}", text)
    said("images", "in")
    assert (list(sw.open("out").schema), column(sw.open("out"), name)) == (["image", name, "key"], expected)
    assert sw.validate("out", against_source=True).ok


def test_captions_go_with_class_folders():
    make("{cat,dog}/1.png")
    put("in/cat/1.txt", "Meow")
    put("in/dog/1.txt", "Woof")
    said("images", "in")
    assert [(record["label"], record["text"]) for record in sw.open("out")] == [(0, "Meow"), (1, "Woof")]


def test_a_table_that_contradicts_the_folders():
    make("left/{a,b}.png top/c.png")
    put("in/l.csv", "file,label\na.png,x\nb.png,y\nc.png,x\n")
    taken = [[name for _, name in own.values()] for own in outcomes("images", "in")]
    assert taken == [["x", "y", "x"], ["left", "left", "top"]]


def test_images_with_no_row_are_left_out_on_request():
    make("train/a.png val/{b,c}.png")
    put("in/labels.csv", "id,label\nb,x\nc,y\n")
    matched, unlabelled = outcomes("images", "in")
    assert (matched, len(unlabelled)) == ({"val/b.png": ("val", "x"), "val/c.png": ("val", "y")}, 3)


def test_leaving_out_what_has_no_row_keeps_the_splits_that_need_none():
    make("train/{cat,dog}/a.png val/{b,c,d}.png test/e.png")
    put("in/val.csv", "id,label\nb,cat\nc,dog\n")
    assert sorted(outcome(answers("images", "in")[0]).values(), key=str) == [
        ("test", None),
        *((split, name) for split in ("train", "val") for name in ("cat", "dog")),
    ]


def test_a_column_called_split_is_not_dropped_unasked():
    make("{a,b}.png")
    put("in/l.csv", "file,breed,split\na.png,x,fit\nb.png,y,held\n")
    taken = [list(own.values()) for own in outcomes("images", "in")]
    assert [sorted(own) for own in taken] == [[("fit", "x"), ("held", "y")], [("train", "x"), ("train", "y")]]


def test_a_table_of_boxes():
    make("{a,b}.png")
    rows = "a.png,4,4,cat,0,0,2,2\na.png,4,4,dog,1,1,3,3\nb.png,4,4,cat,0,0,2,2\n"
    put("in/_annotations.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows)
    boxes, lists, without = answers("images", "in")
    assert [name for _, name in outcome(lists).values()] == [["cat", "dog"], ["cat"]]
    assert set(outcome(without).values()) == {("train", None)}
    cli(*boxes)
    assert [len(record["objects/box"]) for record in sw.open("out")] == [2, 1]


def test_numbered_folders_of_captioned_images_may_be_no_classes():
    for path in make("0000{0,1}/a.png"):
        put(f"in/{path[:-4]}.txt", "A cat")
    assert [[name for _, name in own.values()] for own in outcomes("images", "in")] == [[None] * 2, ["00000", "00001"]]


@pytest.mark.parametrize("name", ["map.json", "imagelabels.mat", "other_ids.csv"])
def test_labels_in_a_form_that_is_not_read_are_not_dropped_unasked(name):
    make("{a,b}.png")
    put(f"in/{name}", "id,label\n7,cat\n" if name.endswith("csv") else '{"a": "cat", "b": "dog"}')
    assert outcomes("images", "in") == [{"a.png": ("train", None), "b.png": ("train", None)}]


def test_a_repeating_id_is_kept_and_the_other_columns_are_accounted_for():
    make("{a,b,c}.png")
    put("in/l.csv", "lesion_id,file,dx,sex\nL1,a.png,nv,m\nL1,b.png,mel,f\nL2,c.png,nv,f\n")
    assert "Left out sex: " in cli(*answers("images", "in")[0]).output
    assert (list(classes().values()), column(sw.open("out"), "lesion_id")) == (["nv", "mel", "nv"], ["L1", "L1", "L2"])


def test_a_column_that_groups_the_images_keeps_them_in_one_split():
    keys = make(" ".join(f"i{n}.png" for n in range(40)))
    table = {"file": keys, "patient_id": [f"p{n // 4}" for n in range(40)], "label": [0, 1] * 20}
    pd.DataFrame(table).to_csv("in/l.csv", index=False)
    (command,) = (own for own in answers("images", "in", "--splits", "train=0.5,val=0.5") if "patient_id" in own)
    cli(*command)
    train, val = (set(column(sw.open("out", split), "patient_id")) for split in ("train", "val"))
    assert train and val and train.isdisjoint(val)


def test_a_table_with_no_column_like_the_folders_is_not_ignored():
    make("left/{a,b}.png top/c.png")
    put("in/l.csv", "file,sex,age\na.png,f,3\nb.png,m,4\nc.png,f,5\n")
    table, folders = answers("images", "in")
    assert [name for _, name in outcome(folders).values()] == ["left", "left", "top"]
    assert [name for _, name in outcome(next(iter(asked(*table).values()))).values()] == ["f", "m", "f"]


def test_numbered_patients_are_groups_beside_a_table_and_else_a_question():
    paths = make("patient0{1,2}/view{1,2}.png")
    patients = ["patient01"] * 2 + ["patient02"] * 2
    assert [[name for _, name in own.values()] for own in outcomes("images", "in")] == [[None] * 4, patients]
    table = {"Path": [f"in/{path}" for path in paths], "Sex": list("fmmf"), "Age": [7, 7, 3, 3]}
    pd.DataFrame(table).to_csv("in/all.csv", index=False)
    (every,) = (command for command in answers("images", "in") if "*" in command)
    cli(*every)
    assert list(sw.open("out").schema) == ["image", "Sex", "Age", "patient", "key"]
    assert (column(sw.open("out"), "patient"), column(sw.open("out"), "Age")) == (patients, table["Age"])
    assert sw.validate("out", against_source=True).ok


def test_the_summary_says_nothing_of_a_header_or_of_a_table_that_repeats_the_folders():
    make("train/{cat,dog}/a.png test/{b,c}.png")
    put("in/train.csv", "train/cat/a.png,cat\ntrain/dog/a.png,dog\n")
    put("in/test.csv", "test/b.png,dog\ntest/c.png,cat\n")
    (note,) = convert(sw.ImageFolder("in")).notes
    assert note.startswith("Read in/test.csv with the images.")


def test_a_whole_table_beside_those_of_the_splits_is_a_question():
    make("{a,b}.png")
    for name, rows in {"all": "a.png,x\nb.png,y\n", "train": "a.png,x\n", "test": "b.png,y\n"}.items():
        put(f"in/{name}.csv", f"file,label\n{rows}")
    whole, divided, _ = outcomes("images", "in")
    assert whole == {"a.png": ("train", "x"), "b.png": ("train", "y")}
    assert divided == {"a.png": ("train", "x"), "b.png": ("test", "y")}


def test_a_name_beside_its_number_is_the_first_answer():
    make("{a,b}.png")
    put("in/l.csv", "file,code,breed\na.png,7,pug\nb.png,3,chow\n")
    assert [name for _, name in outcome(answers("images", "in")[0]).values()] == ["pug", "chow"]
