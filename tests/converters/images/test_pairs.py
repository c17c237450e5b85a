"""Images that are joined by name."""

import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from support import assert_same, cli, column, convert, noise, save_image, stored
from support.image_sets import answers, found, make, outcomes, pixels_for, said

RGB = noise(6, 8, 3)


def pair(key, low=(4, 6), high=(8, 12)):
    save_image(f"lr/{key}.png", noise(*low, 3))
    save_image(f"hr/{key}.png", noise(*high, 3))


def test_pairs_join_by_name_whatever_the_extension_or_the_accent_s_spelling():
    for key, value in {"v1/10": 10, "v1/2": 2, "v2/2": 22, "é.1": 1}.items():
        save_image(f"blur/{key}.bmp", np.full((4, 4), value, np.uint8))
        save_image(f"sharp/{unicodedata.normalize('NFD', key)}.PNG", np.full((4, 4), value, np.uint8))
    cli("convert", "pairs", "blur=blur", "sharp=sharp/", "-o", "out")
    found = [(record["key"], record["blur"].max(), record["sharp"].max()) for record in sw.open("out")]
    assert found == [("v1/2", 2, 2), ("v1/10", 10, 10), ("v2/2", 22, 22), ("é.1", 1, 1)]
    assert "key" not in sw.Reader("out", batch_size=2, training=True).dataset().element_spec


@pytest.mark.parametrize(
    ("low", "high"), [("set[1]/*_LR.png", "set[1]/*_HR.*"), ("set[1]/**/*_LR.png", "set[1]/*_HR.jp*g")]
)
def test_globs_join_by_what_the_wildcard_matches(low, high):
    for key in ("1", "2"):
        save_image(f"set[1]/{key}_LR.png", RGB)
        save_image(f"set[1]/{key}_HR.jpg", RGB)
    assert column(stored(sw.ImagePairs({"lr": low, "hr": high})), "key") == ["1", "2"]


def test_orphans_duplicates_and_odd_sizes_name_their_files():
    for key in "abc":
        pair(key)
    pair("odd", high=(8, 13))
    save_image("hr/orphan.png", RGB)
    save_image("hr/c.jpg", RGB)
    source = sw.ImagePairs({"lr": "lr", "hr": "hr"})
    with pytest.raises(sw.DataError) as caught:
        convert(source)
    assert str(caught.value).splitlines() == [
        "lr/c.png and hr/c.jpg: hr/c.png has the same name, 'c'.",
        "lr/odd.png and hr/odd.png: lr is 6x4 and hr is 13x8, "
        "where pairs have a scale of 2 (any_size=True allows this).",
        "hr/orphan.png: no partner in lr.",
        "Fix the source, or pass skip_bad=3 to set them aside.",
    ]
    result = convert(source, skip_bad=3)
    assert (result.records, len(Path(result.rejects).read_text().splitlines())) == (2, 3)
    assert result.schema["hr"].shape == (8, 12, 3)


def test_sizes_are_compared_upright_and_resize_keeps_the_scale():
    pair("a")
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image("hr/a.png", noise(12, 8, 3), exif=exif)
    schema = convert(sw.ImagePairs({"hr": "hr", "lr": "lr"}, resize=(2, 3))).schema
    assert (schema["lr"].shape, schema["hr"].shape) == ((2, 3, 3), (4, 6, 3))


AB = ("pairs", "a=a", "b=b")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("000{1,2}.png", "X2/000{1,2}x2.png"),
        ("img_{1,2}.png", "gt_{1,2}.bmp"),
        ("2{1,2}_training.png", "2{1,2}_manual1.png"),
        ("'a b'/{x,y}/'ISIC (1)'.png", "{x,y}/'ISIC (1)_seg'.png"),
        ("1_in.png 2_in.bmp", "1_out.bmp 2_out.png"),
        ("{baby,fern}.png", "{baby,fern}x4.png"),
        ("fern.png", "fernx4.png"),
        ("{u,v}_train/1.png", "{u,v}_train/1_b.png"),
    ],
)
def test_names_that_differ_by_a_prefix_or_a_suffix_are_paired(first, second):
    pairs = list(zip(make(first, "a"), make(second, "b"), strict=True))
    said(*AB, "--strict")
    for record, paths in zip(sw.open("out"), pairs, strict=True):
        assert_same([record["a"], record["b"]], list(map(pixels_for, paths)))
    assert sw.validate("out", against_source=True).ok


@pytest.mark.parametrize(
    "kinds", [["{}_gt_labelIds.png", "{}_gt_color.png", "{}_gt_instanceIds.png"], ["X2/{}x2.png", "X4/{}x4.png"]]
)
def test_several_kinds_of_partner_are_each_an_answer(kinds):
    make("c_{1,2}.png", "a")
    expected = [[pixels_for(*make(kind.format(f"c_{n}"), "b")).tobytes() for n in (1, 2)] for kind in kinds]
    taken = []
    for command in answers(*AB):
        cli(*command)
        taken.append([record["b"].tobytes() for record in sw.open("out")])
    assert (taken[0], sorted(taken)) == (expected[0], sorted(expected))


@pytest.mark.parametrize(
    ("folders", "names"),
    [("low high", "low high"), ("val val_depth", "image depth"), ("photos/test depths/test", "photos depths")],
)
def test_folders_name_their_images(folders, names):
    paths = [make(f"{folder}/1.png", ".")[0] for folder in folders.split()]
    said("pairs", *folders.split())
    (record,) = sw.open("out")
    assert_same([record[name] for name in names.split()], list(map(pixels_for, paths)))
    assert "Name each" in said("pairs", *paths, status=2)


def test_unrelated_names_are_never_paired():
    make("a/{cat,dog}.png b/{one,two}.png")
    assert "never paired by their order" in said("pairs", "a=in/a", "b=in/b", status=1)


def test_a_prefix_that_is_no_word_of_its_own_needs_a_glob():
    pairs = list(zip(make("{baby,fern}.png", "a"), make("small{baby,fern}.png", "b"), strict=True))
    assert "give globs" in said(*AB, status=1)
    said("pairs", "a=a/*.png", "b=b/small*.png")
    for record, paths in zip(sw.open("out"), pairs, strict=True):
        assert_same([record["a"], record["b"]], list(map(pixels_for, paths)))


def test_real_cityscapes_needs_no_flag(shared):
    root = shared / "layouts/cityscapes"
    said("pairs", f"image={root}/leftImg8bit", f"ids={root}/gtFine")
    assert sw.open("out", "val").schema["ids"].kind == "mask"
    for split in ("train", "val", "test"):
        files = sorted((root / "gtFine" / split).rglob("*.png"))
        for record, file in zip(sw.open("out", split), files, strict=True):
            assert record["ids"][..., 0].tolist() == np.array(Image.open(file)).tolist()
    assert sw.validate("out", against_source=True).ok


@pytest.mark.parametrize("text", ["{train,test}/city/1.png", "{train,test}_1.png"])
def test_splits_in_the_paths_are_kept(text):
    make(text, "a")
    make(text, "b")
    said(*AB)
    assert [key.startswith(split) for key, (split, _) in found().items()] == [True, True]


def test_the_folder_around_the_pairs_may_name_their_split():
    make("test/{a,b}/1.png", ".")
    assert convert(sw.ImagePairs({"a": "test/a", "b": "test/b"})).splits == {"test": 1}


def test_equal_pictures_stay_in_one_split_whatever_their_masks():
    for index in range(40):
        save_image(f"a/{index}.png", noise(4, 4, 3, seed=index // 2))
        save_image(f"b/{index}.png", np.zeros((4, 4), np.uint8))
    convert(sw.ImagePairs({"mask": "b", "image": "a"}), splits="train=0.5,val=0.5")
    keys = list(map(int, column(sw.open("out", "val"), "key")))
    assert (len(keys), {key ^ 1 for key in keys}) == (20, set(keys))


def test_many_orphans_are_the_layout_and_no_bad_data():
    make("a/{1,2,3,4}.png b/{1,2}.png", ".")
    assert [list(own) for own in outcomes(*AB)] == [["1", "2"]]
    assert convert(sw.ImagePairs({"a": "a", "b": "b"}), "lenient", skip_bad=2).rejected == 2


@pytest.mark.parametrize(("wide", "narrow"), [("in/*.png", "in/*_x.png"), ("in", "in/*_x.png")])
def test_a_file_belongs_to_the_narrower_of_two_globs(wide, narrow):
    make("{1,2}{,_x}.png")
    assert column(stored(sw.ImagePairs({"a": wide, "b": narrow})), "key") == ["1", "2"]


@pytest.mark.parametrize("place", ["{}", "{}/**/*.png"])
def test_links_give_partners_but_no_second_record(place):
    make("a/{x,y}/1.png a/x/2.png b/x/1.png", ".")
    os.symlink("x", "b/y")
    os.symlink("1.png", "b/x/2.png")
    for side in "ab":
        os.symlink("..", f"{side}/x/up")
        os.symlink("x", f"{side}/z")
        os.mkfifo(f"{side}/x/3.png")
    data = stored(sw.ImagePairs({side: place.format(side) for side in "ab"}))
    assert column(data, "key") == ["x/1", "x/2", "y/1"]
    assert_same([record["b"] for record in data], [pixels_for("b/x/1.png")] * 3)


def test_a_pipe_that_a_glob_matches_is_left_out():
    make("{a,b}/1.png", ".")
    os.mkfifo("a/2.png")
    assert "a/2.png: a pipe" in said("pairs", "a=a/*.png", "b=b/*.png")


def regions(values):
    return np.array(values, np.uint8).repeat(32, 0).repeat(32, 1)


def with_palette(ids, seed=0):
    image = Image.fromarray(ids)
    image.putpalette(noise(256, 3, seed=seed).tobytes())
    return image


@pytest.mark.parametrize(
    ("ids", "has_palette"),
    [(regions([[0, 255]]), False), (regions(np.arange(20).reshape(4, 5)), True), (noise(8, 8) % 3, False)],
    ids=["black and white", "palette", "tiny"],
)
def test_images_that_look_like_masks_are_masks(ids, has_palette):
    save_image("a/1.png", noise(*ids.shape, 3))
    save_image("b/1.png", with_palette(ids) if has_palette else ids)
    assert "--picture b" in said(*AB)
    assert sw.open("out").schema["b"].kind == "mask"
    assert_same(sw.open("out")[0]["b"][..., 0], ids)
    said(*AB, "--picture", "b")
    assert sw.open("out").schema["b"].kind == "image"


@pytest.mark.parametrize(
    ("name", "pixels", "kind"),
    [
        ("mask", noise(32, 32), "mask"),
        ("gt", noise(32, 32), "image"),
        ("with_mask", noise(32, 32, 3), "image"),
        ("mask", regions([[0, 1]])[:, 16:48].astype(np.float32) + 0.5, "image"),
    ],
)
def test_a_name_makes_masks_only_of_grey_whole_numbers(name, pixels, kind):
    save_image("a/1.png", noise(32, 32, 3))
    save_image("b/1.tif", pixels)
    assert convert(sw.ImagePairs({"a": "a", name: "b"})).schema[name].kind == kind


def test_palettes_that_disagree_give_colours_or_ids():
    ids = regions([[0, 1]])
    masks = [with_palette(ids, seed) for seed in (0, 0, 1)]
    for index, mask in enumerate(masks):
        save_image(f"a/{index}.png", noise(*ids.shape, 3))
        save_image(f"b/{index}.png", mask)
    colours, indexes = answers(*AB, "--mask", "b")
    cli(*colours)
    assert_same([record["b"] for record in sw.open("out")], [np.array(mask.convert("RGB")) for mask in masks])
    cli(*indexes)
    assert_same([record["b"][..., 0] for record in sw.open("out")], [ids] * 3)


def test_palettes_may_differ_where_no_pixel_points():
    for index, palette in enumerate([[0, 0, 0, 9, 0, 0], [0, 0, 0, 9, 0, 0, 0, 9, 0]]):
        mask = Image.fromarray(regions([[0, index + 1]]))
        mask.putpalette(palette)
        save_image(f"a/{index}.png", noise(32, 64, 3))
        save_image(f"b/{index}.png", mask)
    said(*AB)
    assert [record["b"].max() for record in sw.open("out")] == [1, 2]


@pytest.mark.parametrize("form", ["grey", "palette", "16 colours", "gradient", "blank"])
def test_photos_and_ordinary_grey_images_are_pictures(shared, form):
    photo = Image.open(shared / "images/pillow/hopper.png")
    images = {
        "grey": photo.convert("L"),
        "palette": photo.quantize(128),
        "16 colours": photo.quantize(16),
        "gradient": np.tile(np.arange(128, dtype=np.uint8), (128, 1)),
        "blank": np.zeros((128, 128), np.uint8),
    }
    save_image("a/1.png", photo)
    save_image("b/1.png", images[form])
    assert convert(sw.ImagePairs({"a": "a", "b": "b"})).schema["b"].kind == "image"
