"""The classes and splits of a folder of images."""

import os
import re
import shlex
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from image_sets import follow, found, make, paste, pixels_for, run_named_command, said, told

import shardwright as sw
from helpers import advised, assert_same, column, convert, noise, put, save_image, stored

RGB = noise(6, 8, 3)


def test_class_and_split_folders_with_their_clutter():
    for path in (
        "Train/cat/1.png",
        "Train/cat/more/2.PNG",
        "Train/chien é [x]/1.png",
        "val/chien é [x]/3.png",
        "test/9.png",
    ):
        save_image(f"in/{path}", RGB)
    for path in (
        ".DS_Store",
        "Train/cat/._1.png",
        "Train/cat/Thumbs.db",
        "Train/.ipynb_checkpoints/1.png",
        "README.md",
    ):
        put(f"in/{path}", b"junk")
    result = convert(sw.ImageFolder("in"))
    assert result.splits == {"train": 3, "val": 1, "test": 1}
    assert result.schema["label"].classes == ("cat", "chien é [x]")
    assert result.notes[0] == "Ignored 1 file in in, not images: README.md."
    assert result.warnings == ()
    assert sorted(column(sw.open("out", "train"), "label")) == [0, 0, 1]
    assert (column(sw.open("out", "val"), "label"), column(sw.open("out", "test"), "label")) == ([1], [None])
    with pytest.raises(sw.UsageError, match="its own splits"):
        convert(sw.ImageFolder("in"), "again", splits={"a": 0.5, "b": 0.5})
    with pytest.raises(sw.UsageError, match="already holds"):
        convert(sw.ImageFolder("in/val"), split="val")


def test_folders_shuffle_by_default_and_an_added_split_reuses_class_ids():
    for index in range(40):
        save_image(f"in/{'ab'[index // 20]}/{index}.png", RGB)
    save_image("more/b/0.png", noise(9, 9, 3))
    labels = column(stored(sw.ImageFolder("in")), "label")
    assert sorted(labels) == [0] * 20 + [1] * 20 != labels
    assert column(stored(sw.ImageFolder("more"), split="test"), "label") == [1]
    for split, shape in {"train": [1, 6, 8, 3], "test": [1, 9, 9, 3]}.items():
        assert sw.Reader("out", split, batch_size=1, training=True).dataset().element_spec["image"].shape == shape
    save_image("more/c/0.png", RGB)
    with pytest.raises(sw.DataError, match="lacks: 'c'"):
        convert(sw.ImageFolder("more"), split="other")


IN = ("images", "in")


def by_parts(paths, split=None, label=None):
    """What `found` should give if the split and the class are the folders at these indexes of each path."""
    parts = {path: path.split("/") for path in paths}
    return {
        path: ("train" if split is None else names[split], None if label is None else names[label])
        for path, names in parts.items()
    }


# For each well-known layout, the paths of each split and class.
LAYOUTS = {
    "Intel scenes": {
        "seg_train/seg_train/sea/{1,2}.jpg": ("train", "sea"),
        "seg_train/seg_train/forest/3.jpg": ("train", "forest"),
        "seg_test/seg_test/sea/4.jpg": ("test", "sea"),
        "seg_pred/seg_pred/{5,6}.jpg": ("pred", None),
    },
    "PetImages": {"PetImages/Cat/{0,1}.jpg": ("train", "Cat"), "PetImages/Dog/{0,1}.jpg": ("train", "Dog")},
    "Tiny ImageNet": {
        "tiny/train/n01/images/a.jpg": ("train", "n01"),
        "tiny/train/n02/images/b.jpg": ("train", "n02"),
        "tiny/val/images/val_0.jpg": ("val", None),
        "tiny/test/images/test_0.jpg": ("test", None),
    },
    "Caltech": {
        "caltech-101/101_Objects/ant/1.jpg": ("train", "ant"),
        "caltech-101/101_Objects/bass/1.jpg": ("train", "bass"),
    },
    "Stanford Dogs": {
        "images/Images/n01-pug/1.jpg": ("train", "n01-pug"),
        "images/Images/n02-chow/2.jpg": ("train", "n02-chow"),
    },
    "one good class": {
        "train/good/0.png": ("train", "good"),
        "test/good/0.png": ("test", "good"),
        "test/bent/0.png": ("test", "bent"),
    },
    "Keras's unknown": {
        "train/a/1.png": ("train", "a"),
        "train/b/1.png": ("train", "b"),
        "test/unknown/1.png": ("test", None),
    },
    "COCO's images": {
        "train2017/1.jpg": ("train", None),
        "val2017/2.jpg": ("val", None),
        "unlabeled2017/3.jpg": ("unlabeled", None),
    },
    "CycleGAN": {
        "trainA/1.jpg": ("train", "A"),
        "trainB/1.jpg": ("train", "B"),
        "testA/1.jpg": ("test", "A"),
        "testB/1.jpg": ("test", "B"),
    },
    "other spellings": {
        "Training/Big_Cat/1.jpg": ("training", "Big_Cat"),
        "Training/dog/1.jpg": ("training", "dog"),
        "Testing/'big cats'/1.jpg": ("testing", "Big_Cat"),
        "Testing/test_dog/1.jpg": ("testing", "dog"),
    },
    "letters": {"train/A/1.png": ("train", "A"), "train/a/1.png": ("train", "a"), "test/a/1.png": ("test", "a")},
    "no classes": {"celeba/celeba/{1,2}.jpg": ("train", None)},
    "ImageNet's classes": {
        "bullet_train/1.jpg": ("train", "bullet_train"),
        "test_tube/1.jpg": ("train", "test_tube"),
        "tench/1.jpg": ("train", "tench"),
    },
    "vehicles": {"bus/1.jpg": ("train", "bus"), "train/1.jpg": ("train", "train")},
    "vehicles in splits": {
        "train/bus/1.jpg": ("train", "bus"),
        "train/train/1.jpg": ("train", "train"),
        "test/train/1.jpg": ("test", "train"),
    },
    "face masks": {"with_mask/{0,1}.jpg": ("train", "with_mask"), "without_mask/{0,1}.jpg": ("train", "without_mask")},
    "some subfolders": {"cat/{1,old/2,new/3}.jpg": ("train", "cat"), "dog/1.jpg": ("train", "dog")},
    "weather": {f"{name}/1.jpg": ("train", name) for name in ("clear", "cloudy", "rain")},
    "a camera's": {"{IMG,DSC}_{1,2,3}.jpg": ("train", None)},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_with_one_reading_needs_no_flag_and_gives_no_warning(name):
    expected = {path: place for text, place in LAYOUTS[name].items() for path in make(text)}
    said(*IN, "--strict")
    assert found() == expected


def test_a_reading_is_rebuilt_for_validation_and_splits_can_be_pooled():
    paths = make("seg_{train,test}/inner/{sea,forest}/1.png")
    assert convert(sw.ImageFolder("in", exclude="seg_test/inner/sea/")).record == "an image under in"
    assert sw.validate("out", against_source=True).ok
    said(*IN, "--no-own-splits", "--strict")
    assert found() == by_parts(paths, label=2)


def test_one_split_s_doubled_folder_can_be_given_a_name():
    make("seg_test/{sea,forest}/1.png")
    said(*IN, "--split", "val", "--strict")
    assert sorted(found().values()) == [("val", "forest"), ("val", "sea")]


def test_a_class_of_the_dataset_is_never_taken_for_a_wrapper():
    make("{cat,data}/1.png")
    convert(sw.ImageFolder("in"))
    make("data/{old,new}/1.png", "more")
    assert not convert(sw.ImageFolder("more"), split="val").warnings
    assert found()["data/old/1.png"] == ("val", "data")


def test_omniglot_s_characters_are_classes_only_within_their_alphabet():
    paths = make("{Greek,Latin}/character0{1,2}/1.png")
    message = said(*IN)
    assert found() == by_parts(paths, label=0) == paste(IN, message, "--class-level 1")
    assert "--class-level 2 for classes such as character01" not in message
    assert follow(IN, message, "--class-level") == {path: ("train", path.removesuffix("/1.png")) for path in paths}


def test_classes_inside_sources_are_taken_by_their_level():
    paths = make("{web,lab}/{cat,dog}/1.png")
    assert paste(IN, told(*IN), "--class-level 2") == by_parts(paths, label=1)
    with pytest.raises(sw.UsageError, match="class_level= finds no class"):
        convert(sw.ImageFolder("in", class_level=3), "none")
    convert(sw.ImageFolder("in", class_level=[1, 2]), "both")
    assert not sw.validate("both", against_source=True).problems


def test_splits_with_different_wrappers_count_levels_from_the_image():
    paths = make("train/train/{cat,dog}/1.png val/{cat,hound}/1.png")
    message = told(*IN)
    assert "val has classes that train lacks (hound)" in message
    assert follow(IN, message, "--class-level") == by_parts(paths, split=0, label=-2)


def test_splits_beside_another_folder_stop_the_job():
    paths = make("bottle/{train/good,test/good,test/broken}/000.png")
    masks = make("bottle/ground_truth/broken/000_mask.png")
    message = said(*IN, status=1)
    assert follow(IN, message, "--exclude") == by_parts(paths, split=1, label=2)
    assert follow(IN, message, "--class-level") == by_parts(paths + masks, label=1)
    assert follow(IN, message, "--no-own-splits") == by_parts(paths + masks, label=2)


def test_splits_inside_the_classes_are_pooled_with_a_warning():
    paths = make("{cat,dog}/{train,test}/1.png")
    message = said(*IN)
    assert found() == by_parts(paths, label=0) == follow(IN, message, "--no-own-splits")
    assert follow(IN, message, "--own-splits") == by_parts(paths, split=1, label=0)


def test_all_of_mvtec_is_read_by_following_each_piece_of_advice():
    paths = make("{bottle,cable}/{train/good,test/good,test/bent}/0.png")
    make("{bottle,cable}/ground_truth/bent/0_mask.png")
    arguments = (*IN, *advised(told(*IN), "--own-splits"))
    assert follow(arguments, said(*arguments, status=1), "--matched-only") == by_parts(paths, split=1, label=0)


def test_two_classes_that_are_named_like_splits_stay_classes_with_a_warning():
    paths = make("{bullet_train,test_tube}/1.png")
    message = said(*IN)
    assert found() == by_parts(paths, label=0) == follow(IN, message, "--no-own-splits")
    assert sorted(follow(IN, message, "--own-splits").values()) == [("test", None), ("train", None)]


@pytest.mark.parametrize(
    ("wanted", "unwanted", "split", "label"),
    [
        ("{0,1,2}/a.png", "test/b.png", None, 0),
        ("images/{cat,dog}/1.png", "docs/figure.png", None, 1),
        ("{cat,dog}/1.png", "augmented/{cat,dog}/1.png", None, 0),
        ("{train,test}/{apple,pear}/1.png", "test-multiple_fruits/1.png", 0, 1),
        ("{benign,malignant}/{a,b}.png", "{benign,malignant}/{a,b}_mask.png", None, 0),
    ],
)
def test_files_that_may_not_belong_get_a_warning_that_excludes_them(wanted, unwanted, split, label):
    paths, others = make(wanted), make(unwanted)
    message = said(*IN)
    assert set(found()) == {*paths, *others}
    assert found() == follow(IN, message, "--class-level" if split is None else "--own-splits")
    assert follow(IN, message, "--exclude") == by_parts(paths, split, label)


@pytest.mark.parametrize("count", [1, 6])
def test_images_beside_the_class_folders_are_not_blamed_on_bad_data(count):
    paths = make("{cat,dog}/1.png")
    strays = make(" ".join(f"preview{number}.png" for number in range(count)))
    message = said(*IN, status=1)
    assert "--skip-bad" not in message
    assert follow(IN, message, "--exclude") == by_parts(paths, label=0)
    assert follow(IN, message, "--class-level") == by_parts(paths + strays)
    assert convert(sw.ImageFolder("in"), "lenient", skip_bad=count).rejected == count


def test_images_beside_the_split_folders_are_excluded_or_pooled():
    paths = make("{train,test}/1.png")
    make("cover.png")
    message = said(*IN, status=1)
    assert follow(IN, message, "--exclude") == by_parts(paths, split=0)
    assert len(follow(IN, message, "--no-own-splits")) == 3


@pytest.mark.parametrize("text", ["img_align_celeba/1.png", "HAM_images_part_{1,2}/1.png"])
def test_folders_that_are_only_parts_get_a_warning(text):
    paths = make(text)
    message = said(*IN)
    assert found() == by_parts(paths, label=0) == paste(IN, message, "--class-level 1")
    assert paste(IN, message, "--class-level 0") == by_parts(paths)


@pytest.mark.parametrize(
    ("text", "copy"), [("{daisy,rose}/{1,2}.png", "flowers"), ("{train,test}/{a,b}/1.png", "xray")]
)
def test_an_archive_s_copy_of_itself_is_left_out(text, copy):
    paths = make(text)
    make(text, f"in/{copy}")
    assert f"Left out {copy}/: a copy" in said(*IN, "--strict")
    assert set(found()) == set(paths)


def test_classes_in_file_names_are_offered():
    make("train/{cat,Maine_Coon}.{0,1}.jpg test1/{1,2}.jpg")
    message = said(*IN)
    assert set(found().values()) == {("train", None), ("test", None)}
    assert found() == follow(IN, message, "--class-level")
    taken = follow(IN, message, "--class-from-name")
    assert (taken["train/Maine_Coon.1.jpg"], taken["test1/2.jpg"]) == (("train", "Maine_Coon"), ("test", None))


def test_splits_in_file_names_are_offered():
    make("images/{Train,Test}_{0,1}.jpg")
    assert follow(IN, told(*IN), "--own-splits")["images/Test_1.jpg"] == ("test", None)


@pytest.mark.parametrize(
    "lists",
    [
        {"meta/train.txt": "pie/1\npie/2\nsoup/1\n", "meta/test.txt": "soup/2\n", "meta/classes.txt": "pie\nsoup\n"},
        {
            "images.txt": "1 pie/1.jpg\n2 pie/2.jpg\n3 soup/1.jpg\n4 soup/2.jpg\n",
            "train_test_split.txt": "1 1\n2 1\n3 1\n4 0\n",
        },
    ],
    ids=["Food-101", "CUB"],
)
def test_splits_in_lists_beside_the_images_are_offered(lists):
    paths = make("images/{pie,soup}/{1,2}.jpg")
    for name, text in lists.items():
        put(f"in/{name}", text)
    expected = by_parts(paths, label=1) | {"images/soup/2.jpg": ("test", "soup")}
    assert follow(IN, told(*IN), "--own-splits") == expected


def test_own_splits_where_there_are_none_is_an_error():
    make("{cat,dog}/1.png")
    assert "finds no split for cat/1.png" in said(*IN, "--own-splits", status=1)


@pytest.mark.parametrize(
    ("pictures", "masks", "splits"),
    [
        ("images/{1,2}.jpg", "masks/{1,2}.png", {"train"}),
        ("{train,val}/images/{1,2}.jpg", "{train,val}/labels/{1,2}_gt.png", {"train", "val"}),
        ("{train,val}_images/1.jpg", "{train,val}_masks/1.png", {"train", "val"}),
        ("train/car_{1,2}.jpg", "train_masks/car_{1,2}_mask.png", {"train"}),
        ("{train,val}/1.png", "{train,val}annot/1.png", {"train", "val"}),
        ("{covid,normal}/images/{1,2}.png", "{covid,normal}/masks/{1,2}.png", {"train"}),
    ],
)
def test_images_beside_their_masks_name_the_command_for_pairs(pictures, masks, splits):
    pictures, masks = make(pictures), make(masks)
    message = said(*IN, status=1)
    run_named_command(message)
    records = [record for split in splits for record in sw.open("out", split)]
    assert {record["mask"].tobytes() for record in records} == {pixels_for(path).tobytes() for path in masks}
    assert set(follow((*IN, "--no-own-splits"), message, "--exclude")) == set(pictures)
    assert len(follow((*IN, "--no-own-splits"), message, "--class-level")) == 2 * len(pictures)


@pytest.mark.parametrize(
    "text", ["{blur,sharp}/{1,2}.png", "HR/{1,2}.png LR_bicubic/X2/{1,2}x2.png", "{1,2}{,_mask}.png"]
)
def test_what_may_be_pairs_gets_a_warning_with_the_command(text):
    make(text)
    message = said(*IN)
    assert found() == follow(IN, message, "--class-level")
    run_named_command(message)
    assert column(sw.open("out"), "key") == ["1", "2"]


def test_a_voc_root_names_its_pairs_and_its_images(shared):
    arguments = ("images", shared / "detection/voc")
    message = said(*arguments, status=1)
    run_named_command(message)
    assert "SegmentationClass/*.png" in message
    assert column(sw.open("out"), "key") == ["2007_000001"]
    said(*arguments, *advised(message, "--exclude"))
    assert found() == by_parts(["JPEGImages/2007_000001.jpg", "JPEGImages/2007_000002.jpg"])


@pytest.mark.parametrize("root", ["yolo/labels", "yolo/annotations", "yolo/strict", "coco"])
def test_boxes_that_are_not_read_get_a_warning_and_no_false_class(shared, root):
    arguments = ("images", shared / "detection" / root)
    message = said(*arguments)
    assert "were not read" in message
    assert found() == follow(arguments, message, "--class-level")
    assert "label" not in sw.open("out").schema


def test_linked_folders_pipes_and_loops_give_each_file_once():
    paths = make("{a,b,c,d,e,f,g,h,i,j,k,l}/1.png")
    for path in paths:
        for other in paths:
            os.symlink(f"../{other[0]}", f"in/{path[0]}/to_{other[0]}")
    os.mkfifo("in/a/pipe.png")
    os.symlink("loop.png", "in/a/loop.png")
    os.symlink("1.png", "in/a/again.png")
    message = said(*IN, "--strict")
    assert found() == by_parts(paths, label=0)
    for line in ("in/a/pipe.png: a pipe", "in/a/loop.png: a link to itself", "in/a/again.png: a link to a file"):
        assert line in message


def test_links_to_files_that_are_excluded_are_read():
    make("all/1.png")
    os.mkdir("in/cat")
    os.symlink("../all/1.png", "in/cat/1.png")
    said(*IN, "--exclude", "all", "--strict")
    assert_same(sw.open("out")[0]["image"], pixels_for("all/1.png"))
    assert "--exclude al matches nothing" in said(*IN, "--exclude", "al", status=2)


def test_a_folder_that_is_mostly_other_data_gets_a_warning():
    make("preview.png")
    put("in/scans/1.nii.gz", bytes(10_000))
    assert list(follow(IN, told(*IN), "--exclude")) == ["preview.png"]


def test_other_sources_name_their_command(shared):
    assert "convert lmdb" in said("images", shared / "lmdb/plain_kv", status=1)
    assert "convert table" in said("images", shared / "tabular/csv/multi_line.csv", status=2)


NAMES = st.sampled_from(
    ["train", "val", "seg_test", "images", "masks", "cat", "Cats", "data", "blur", "sharp", "a [1]"]
)
PATHS = st.builds(
    lambda folders, name: "/".join([*folders, name]),
    st.lists(NAMES, max_size=3),
    st.sampled_from(["1.png", "1_mask.png", "dog.2.png"]),
)


@given(st.sets(PATHS, min_size=1, max_size=6), st.sampled_from([None, True, False]))
def test_any_tree_gives_every_image_or_an_error_that_names_an_option(paths, own_splits):
    shutil.rmtree("in", ignore_errors=True)
    make(shlex.join(paths))
    try:
        result = convert(sw.ImageFolder("in"), own_splits=own_splits, dry_run=True)
    except sw.DataError as error:
        message = str(error)
    else:
        message = None
        assert result.records == len(paths)
    assert message is None or re.search(r"(exclude|matched_only|splits)=", message)
