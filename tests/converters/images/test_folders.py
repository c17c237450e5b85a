"""The classes and splits of a folder of images."""

import os
import shlex
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardwright as sw
from support import asked, assert_same, cli, column, convert, noise, put, save_image, stored
from support.image_sets import answers, found, make, outcome, outcomes, pixels_for, said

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
    assert "Ignored 1 file in in, not images: README.md." in result.notes
    assert sorted(column(sw.open("out", "train"), "label")) == [0, 0, 1]
    assert (column(sw.open("out", "val"), "label"), column(sw.open("out", "test"), "label")) == ([1], [None])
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
    "people": {f"{name}/{{0,1}}.jpg": ("train", name) for name in ("ann", "bo", "zoe")},
    "weather": {f"{name}/1.jpg": ("train", name) for name in ("clear", "cloudy", "rain")},
    "splits inside the classes": {
        f"{name}/{split}/1.png": (split, name) for name in ("cat", "dog") for split in ("train", "test")
    },
    "a folder for each class and split": {
        f"{name}_{split}/1.png": (split, name) for name in ("cat", "dog") for split in ("train", "val")
    },
    "splits at different depths": {
        "plants/plants/train/rust/1.jpg": ("train", "rust"),
        "plants/plants/train/scab/1.jpg": ("train", "scab"),
        "plants/plants/valid/rust/1.jpg": ("valid", "rust"),
        "test/test/AppleScab1.jpg": ("test", None),
    },
    "a second folder for training": {
        "train{,_extra}/a/1.png": ("train", "a"),
        "train{,_extra}/b/1.png": ("train", "b"),
        "test/a/1.png": ("test", "a"),
    },
    "one folder": {"img_align_celeba/1.png": ("train", None)},
    "parts": {"HAM_images_part_{1,2}/1.png": ("train", None)},
    "classes in folds": {"fold_{0,1}/all/1.png": ("train", "all"), "fold_{0,1}/hem/1.png": ("train", "hem")},
    "classes in names": {
        "train/cat.{0,1}.jpg": ("train", "cat"),
        "train/Maine_Coon_{0,1}.jpg": ("train", "Maine_Coon"),
        "test1/{1,2}.jpg": ("test", None),
    },
    "a test set that is named by class": {
        "train/A/1.jpg": ("train", "A"),
        "train/B/1.jpg": ("train", "B"),
        "test/B_test.jpg": ("test", "B"),
    },
    "names that differ by split": {"train/case_{1,2}.jpg": ("train", None), "test/new_{1,2}.jpg": ("test", None)},
    "splits in names": {"images/Train_{0,1}.jpg": ("train", None), "images/Test_{0,1}.jpg": ("test", None)},
    "a camera's": {"{IMG,DSC}_{1,2,3}.jpg": ("train", None)},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_with_one_reading_needs_no_flag(name):
    expected = {path: place for text, place in LAYOUTS[name].items() for path in make(text)}
    said(*IN)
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
    convert(sw.ImageFolder("in", class_level=1))
    make("data/{old,new}/1.png", "more")
    convert(sw.ImageFolder("more"), split="val")
    assert found()["data/old/1.png"] == ("val", "data")


def test_omniglot_s_characters_may_be_classes_within_their_alphabet():
    paths = make("{Greek,Latin}/character0{1,2}/1.png")
    both = {path: ("train", path.removesuffix("/1.png")) for path in paths}
    assert outcomes(*IN) == [by_parts(paths, label=1), both, by_parts(paths, label=0)]
    assert not sw.validate("out", against_source=True).problems
    with pytest.raises(sw.UsageError, match="class_level= finds no class"):
        convert(sw.ImageFolder("in", class_level=3), "none")


def test_as_many_classes_under_other_names_are_confirmed_by_a_level_from_the_image():
    paths = make("train/train/{cat,dog}/1.png val/{cat,hound}/1.png")
    assert "val has hound where train has dog" in said(*IN, status=2)
    assert outcomes(*IN) == [by_parts(paths, split=0, label=-2)]


def test_a_folder_called_test_among_classes_is_a_split_a_class_or_unwanted():
    paths = make("{cat,dog}/1.png")
    (test,) = make("test/1.png")
    classes = by_parts(paths, label=0)
    assert outcomes(*IN) == [classes | {test: ("test", None)}, classes | {test: ("train", "test")}, classes]


def test_images_beside_the_split_folders_are_for_training_or_unwanted():
    paths = make("{train,test}/1.png")
    make("cover.png")
    training, pooled, without = answers(*IN)
    assert outcome(training) == by_parts(paths, split=0) | {"cover.png": ("train", None)}
    assert outcome(without) == by_parts(paths, split=0)
    assert len(outcome(list(asked(*pooled).values())[-1])) == 3


def test_mvtec_s_masks_can_be_left_out():
    paths = make("bottle/{train/good,test/good,test/broken}/000.png")
    make("bottle/ground_truth/broken/000_mask.png")
    (command,) = (command for command in answers(*IN) if "--exclude" in command)
    assert outcome(command) == by_parts(paths, split=1, label=2)


@pytest.mark.parametrize(
    ("odd", "rest"), [("images/{cat,dog}/1.png", "docs/figure.png"), ("augmented/{cat,dog}/1.png", "{cat,dog}/1.png")]
)
def test_a_folder_of_classes_among_others_is_taken_alone_or_left_out(odd, rest):
    odd, rest = make(odd), make(rest)
    alone, without, none, as_read = outcomes(*IN)
    assert alone == by_parts(odd, label=1)
    assert without == by_parts(rest, label=0 if len(rest) > 1 else None)
    assert (none, as_read) == (by_parts(odd + rest), by_parts(odd + rest, label=0))


@pytest.mark.parametrize("count", [1, 6])
def test_images_beside_the_class_folders_are_not_blamed_on_bad_data(count):
    paths = make("{cat,dog}/1.png")
    strays = make(" ".join(f"preview{number}.png" for number in range(count)))
    assert outcomes(*IN) == [by_parts(paths, label=0), by_parts(paths + strays)]
    assert convert(sw.ImageFolder("in"), "lenient", skip_bad=count).rejected == count


def test_a_further_test_folder_with_no_classes_can_be_left_out():
    paths = make("{train,test}/{apple,pear}/1.png")
    make("test-multiple_fruits/1.png")
    assert outcome(answers(*IN)[0]) == by_parts(paths, split=0, label=1)


@pytest.mark.parametrize(
    ("text", "copy"), [("{daisy,rose}/{1,2}.png", "flowers"), ("{train,test}/{a,b}/1.png", "xray")]
)
def test_an_archive_s_copy_of_itself_is_left_out(text, copy):
    paths = make(text)
    make(text, f"in/{copy}")
    assert f"Left out {copy}/: a copy" in said(*IN)
    assert set(found()) == set(paths)
    assert "a copy" in said(*IN, "--strict", status=1)


def test_equal_files_stay_in_one_split():
    for index in range(30):
        # These are all of one size, and differ only in their last row.
        pixels = np.zeros((64, 64, 3), np.uint8)
        pixels[-1] = index
        save_image(f"in/{index}.bmp", pixels)
        save_image(f"in/{index} (copy).bmp", pixels)
    assert "30 files with the same bytes" in said(*IN, "--splits", "train=0.5,val=0.5")
    splits = {key: split for key, (split, _) in found().items()}
    assert [splits[f"{index}.bmp"] for index in range(30)] == [splits[f"{index} (copy).bmp"] for index in range(30)]
    assert list(splits.values()).count("val") == 30


def test_photos_and_depth_maps_in_one_folder():
    photos, maps = make("{1,2}_a.png"), {f"{n}_b.png": noise(4, 4, seed=n, dtype=np.uint16) for n in (1, 2)}
    for name, depth in maps.items():
        save_image(f"in/{name}", depth)
    pairs, *others = answers(*IN)
    cli(*pairs)
    for record, photo, depth in zip(sw.open("out"), photos, maps.values(), strict=True):
        assert_same(record["image"], pixels_for(photo))
        assert_same(record["depth"][..., 0], depth)
    assert [set(outcome(command)) for command in others] == [set(photos), set(maps), {*photos, *maps}]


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
def test_splits_in_lists_beside_the_images_are_taken(lists):
    paths = make("images/{pie,soup}/{1,2}.jpg")
    for name, text in lists.items():
        put(f"in/{name}", text)
    expected = by_parts(paths, label=1) | {"images/soup/2.jpg": ("test", "soup")}
    said(*IN)
    assert found() == expected
    said(*IN, "--no-labels")
    assert found() == by_parts(paths, label=1)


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
    pairs, alone, _ = answers(*IN)
    cli(*pairs)
    records = [record for split in splits for record in sw.open("out", split)]
    assert {record["mask"].tobytes() for record in records} == {pixels_for(path).tobytes() for path in masks}
    assert set(outcome(alone)) == set(pictures)


@pytest.mark.parametrize(
    "text",
    [
        "{blur,sharp}/{1,2}.png",
        "HR/{1,2}.png LR_bicubic/X2/{1,2}x2.png",
        "{1,2}{,_mask}.png",
        "{1,2}-{inputs,targets}.png",
    ],
)
def test_what_may_be_pairs_is_paired_halved_or_taken_whole(text):
    paths = make(text)
    pairs, half, whole = outcomes(*IN)
    assert (list(pairs), len(half), set(whole)) == (["1", "2"], 2, set(paths))


def test_folders_of_the_same_names_may_be_pairs_unless_the_names_only_count():
    for index in range(20):
        make(f"{{x,y}}/{index}.png")
        make(f"{{x,y}}/{index * 37}.png", "sparse")
    make("x/666.png")
    said(*IN)
    assert len(found()) == 41
    assert [len(own) for own in outcomes("images", "sparse")] == [20, 20, 40]


def test_many_masks_among_their_images_are_excluded_by_one_glob():
    pictures = make("{benign,malignant}/{a,b,c}1.png")
    make("{benign,malignant}/{a,b,c}1_mask.png benign/a1_mask_2.png")
    alone = answers(*IN)[1]
    assert (alone.count("--exclude"), outcome(alone)) == (1, by_parts(pictures, label=0))


def test_a_voc_root_gives_its_pairs_its_boxes_or_its_images(shared):
    *pairs, alone, _ = answers("images", shared / "detection/voc")
    assert "SegmentationClass/*.png" in pairs[0][3]
    assert [list(outcome(command)) for command in pairs] == [["2007_000001"]] * 2
    while "--no-labels" not in alone:
        alone = list(asked(*alone).values())[-1]
    assert outcome(alone) == by_parts(["JPEGImages/2007_000001.jpg", "JPEGImages/2007_000002.jpg"])


@pytest.mark.parametrize("root", ["yolo/labels", "yolo/annotations", "coco"])
def test_boxes_are_not_dropped_unasked(shared, root):
    boxes, without = answers("images", shared / "detection" / root)
    cli(*boxes)
    assert "objects/box" in sw.open("out", "train").schema
    cli(*without)
    assert list(sw.open("out", "train").schema) == ["image", "key"]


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


def test_a_folder_that_is_mostly_other_data():
    make("preview.png")
    put("in/scans/1.nii.gz", bytes(10))
    assert [list(own) for own in outcomes(*IN)] == [["preview.png"], ["scans/1.nii.gz"]]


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


@given(st.sets(PATHS, min_size=1, max_size=6))
def test_any_tree_gives_every_image_or_a_question_whose_answers_lead_to_a_dataset(paths):
    shutil.rmtree("in", ignore_errors=True)
    make(shlex.join(paths))
    options, is_whole = {}, True
    for _ in range(6):
        try:
            result = convert(sw.ImageFolder("in", **options), dry_run=True)
        except sw.AmbiguityError as error:
            answer = next(own for own in reversed(error.questions[0].answers) if not own.source)
            exclude = options.get("exclude", []) + answer.options.get("exclude", [])
            options |= {**answer.options, "exclude": exclude}
            is_whole = not exclude
        else:
            assert result.records == len(paths) if is_whole else 0 < result.records < len(paths)
            return
    pytest.fail(f"the questions do not end: {options}")
