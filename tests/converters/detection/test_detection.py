"""What holds for every format of annotations."""

import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import shardwright as sw
from support import advised, asked, batches, cli, convert, flip_bit, put, save_image, stored, tree
from support.detection_sets import (
    CLASSES,
    HEIGHT,
    SCENES,
    WIDTH,
    assert_boxes_fit_pixels,
    assert_holds_the_scenes,
    coco_document,
    drawn,
    edit_json,
    seen,
    voc_text,
    write_coco,
    write_table,
    write_voc,
    write_yolo,
    yolo_text,
)

WRITERS = [write_coco, write_voc, write_yolo, write_table]
TRAIN = "set/annotations/instances_train2017.json"
SCENE = SCENES["train"]["1"]


def run(*arguments, status=0):
    return cli("convert", "detection", *arguments, "-o", "out", status=status).output


def outcomes(*arguments):
    """Runs each command that a question prints, and gives its meaning while `out` holds the result."""
    for meaning, command in asked("convert", "detection", *arguments, "-o", "out").items():
        shutil.rmtree("out", ignore_errors=True)
        cli(*command)
        yield meaning


def sizes():
    return sw.open("out").splits


def refusal(path="set", **options):
    with pytest.raises(sw.DataError) as error:
        convert(sw.Detection(path), **options)
    assert not Path("out/manifest.json").exists()
    return str(error.value)


@pytest.mark.parametrize("write", WRITERS)
def test_boxes_lie_on_their_pixels_and_a_clean_set_asks_nothing(write):
    run(write(), "--strict")
    assert_holds_the_scenes()
    assert sw.open("out", "train").schema["objects/box"].kind == "boxes"


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS)
def test_a_missing_image_is_a_bad_record_though_another_split_has_its_name(write):
    os.remove(min(path for path in Path(write()).rglob("*1.png")))
    message = run("set", status=1)
    assert "the image is missing" in message
    run("set", *advised(message, "--skip-bad"))
    assert (len(sw.open("out", "train")), len(sw.open("out", "val"))) == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("write", "folder"), [(write_voc, "JPEGImages"), (write_yolo, "images")])
def test_images_may_lie_elsewhere(write, folder):
    shutil.move(f"{write()}/{folder}", "pictures")
    assert "--images DIR" in run("set", status=1)
    run("set", "--images", "pictures", "--strict")
    assert_holds_the_scenes()


def test_jpeg_files_are_stored_untouched():
    save_image("set/a.jpg", drawn(SCENE))
    put("set/a.txt", yolo_text(SCENE))
    convert(sw.Detection("set"))
    assert any(Path("set/a.jpg").read_bytes() in data for data in tree("out").values())


def test_several_formats_draw_a_question():
    put(f"{write_voc()}/JPEGImages/t1.txt", yolo_text(SCENE[:1]))
    for name in ("t2", "t3", "v1"):
        put(f"set/JPEGImages/{name}.txt", "")
    found = {meaning: sum(len(one["objects/box"]) for one in sw.open("out", "train")) for meaning in outcomes("set")}
    assert found == {"Pascal VOC is meant": 3, "YOLO is meant": 1}


def test_kitti_is_sent_to_a_function_of_the_user_s():
    save_image("set/image_2/000000.png", drawn([]))
    put("set/label_2/000000.txt", "Car 0.00 0 -1.57 5.4 6.4 29.7 18.2 2.85 2.63 12.34 0.47 1.49 69.44 -1.56\n")
    message = run("set", status=1)
    assert "KITTI" in message and "convert files --map" in message


@pytest.mark.parametrize("path", ["set/labels/train/1.txt", "set/labels/train/[1].txt"])
def test_images_whose_labels_are_not_named_are_not_taken_for_empty(path):
    write_yolo(settings=None)
    run(path)
    assert sizes() == {"train": 2}
    for record in sw.open("out"):
        assert_boxes_fit_pixels(record)


def test_a_folder_without_annotations_is_refused():
    save_image("set/a.png", drawn([]))
    put("set/notes.txt", "Taken in 2020")
    assert "has no annotations" in refusal()
    with pytest.raises(sw.UsageError, match="nowhere matches no file"):
        convert(sw.Detection("nowhere"))


@pytest.mark.slow
@pytest.mark.parametrize("write", WRITERS[:3])
def test_convert_images_names_this_command(write):
    cli(*asked("convert", "images", write(), "-o", "out")["the boxes are wanted"])
    assert_holds_the_scenes()


@pytest.mark.slow
def test_a_damaged_shard_is_rebuilt_from_a_set_that_has_moved():
    convert(sw.Detection(write_voc() + "/Annotations", images="set/JPEGImages"))
    before = tree("out")
    flip_bit("out/val-g1-00000.tfrecord", 40)
    shutil.move("set", "moved")
    cli("repair", "out", "--source", "moved")
    assert tree("out") == before


def test_a_changed_annotation_is_not_taken_for_the_finished_job():
    convert(sw.Detection(write_coco()))
    edit_json(TRAIN, lambda document: document["annotations"][0].update(bbox=[1, 1, 2, 2]))
    with pytest.raises(sw.Error):
        convert(sw.Detection("set"))


def turned(orientation):
    """Stores the scene so that EXIF shows it upright, and gives its objects as they lie in the stored pixels."""
    undo = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
    undo |= {7: "TRANSVERSE", 8: "ROTATE_270"}
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(drawn(SCENE)).transpose(Image.Transpose[undo[orientation]])
    save_image("set/1.png", image, exif=exif)
    return [(name, list(map(int, box))) for name, box in seen(np.array(image)).items()]


def test_a_stated_size_proves_that_boxes_are_for_the_turned_image():
    turned(6)
    put("set/boxes.json", json.dumps(coco_document({"1": SCENE})))
    assert_boxes_fit_pixels(stored(sw.Detection("set"), strict=True)[0])


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_and_points_for_the_unturned_size_are_turned_with_their_image(orientation):
    document = coco_document({"1": turned(orientation)}, width=HEIGHT, height=WIDTH)
    for annotation in document["annotations"]:
        x, y, width, height = annotation["bbox"]
        annotation["keypoints"] = [x + width / 2, y + height / 2, 2, 0, 0, 0]
    put("set/boxes.json", json.dumps(document))
    (record,) = stored(sw.Detection("set"))
    assert_boxes_fit_pixels(record)
    for box, points in zip(record["objects/box"], record["objects/keypoints"], strict=True):
        assert points.tolist() == [[*(box[:2] + box[2:]) / 2, 2], [0, 0, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("orientation", [2, 3, 4])
def test_a_turn_that_no_size_proves_draws_a_question(orientation):
    objects = turned(orientation)
    put("set/1.xml", voc_text("", objects, extra="<source><database>Unknown</database></source>"))
    found = [sorted(sw.open("out")[0]["objects/box"].tolist()) for _ in outcomes("set")]
    assert found == [sorted(list(box) for _, box in own) for own in (objects, SCENE)]


def test_yolo_s_boxes_are_for_the_turned_image_unless_the_user_says_otherwise():
    objects = turned(6)
    put("set/1.txt", yolo_text(SCENE))
    message = run("set")
    assert_boxes_fit_pixels(sw.open("out")[0])
    put("set/1.txt", yolo_text(objects, width=HEIGHT, height=WIDTH))
    run("set", "--overwrite", *advised(message, "--drawn-on"))
    assert_boxes_fit_pixels(sw.open("out")[0])


# COCO


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"category_id": 2}, "its category_id, 2, is not among the file's categories"),
        ({"bbox": [10, 10, -4, 5]}, "the box from [10, 10] to [6, 15] is inverted"),
        ({"bbox": [50, 10, 30, 5]}, "the box from [50, 10] to [80, 15] is far outside the 60x40 image"),
        ({"bbox": [1, 1, 1e300, 5]}, "the box from [1, 1] to [inf, 6] is not finite"),
        ({"bbox": [1, 2, 3]}, "expected a bbox of x, y, width and height, found [1, 2, 3]"),
        ({"keypoints": [1, 2]}, "expected keypoints"),
    ],
)
def test_a_bad_object_is_told_with_its_file_and_number(change, cause):
    write_coco()
    edit_json(TRAIN, lambda document: document["annotations"][0].update(change))
    assert f"{TRAIN}, set/train2017/2.png: annotation number 1: {cause}" in refusal()
    assert sorted(r["key"] for r in stored(sw.Detection("set"), skip_bad=1, own_splits=False)) == [
        "train2017/1.png",
        "train2017/3.png",
        "val2017/1.png",
    ]


def test_a_box_a_pixel_over_the_edge_is_kept_as_it_is():
    write_coco()
    edit_json(TRAIN, lambda document: document["annotations"][0].update(bbox=[-1, 0, 62, 40]))
    assert "Kept 1 object whose box is a little over the edge" in run("set", "--strict")
    assert [[-1, 0, 61, 40]] in [record["objects/box"].tolist() for record in sw.open("out", "train")]


def test_where_most_records_are_bad_setting_them_aside_is_not_advised():
    write_coco()
    edit_json(
        TRAIN, lambda document: [image.update(file_name="x" + image["file_name"]) for image in document["images"]]
    )
    message = run("set", status=1)
    assert "--images" in message and "--skip-bad" not in message


def test_an_annotation_for_no_image_is_a_bad_record():
    write_coco()
    edit_json(TRAIN, lambda document: document["annotations"][0].update(image_id=77))
    assert "image 77: annotation number 1 is for it" in refusal()


def test_captions_panoptic_segments_and_keypoints_beside_instances_are_left_out():
    write_coco()
    others = {"captions": {"caption": "A box."}, "panoptic": {"segments_info": []}, "person_keypoints": {"bbox": []}}
    for name, annotation in others.items():
        document = coco_document(SCENES["train"]) | {"annotations": [{"image_id": 10, **annotation}]}
        put(f"set/annotations/{name}_train2017.json", json.dumps(document))
    output = run("set", "--strict")
    assert all(f"Left out set/annotations/{name}_train2017.json" in output for name in others)
    assert_holds_the_scenes()
    assert "holds captions, not boxes" in run("set/annotations/captions_train2017.json", "--overwrite", status=1)


def test_classes_are_joined_by_name_where_the_ids_of_splits_differ():
    write_coco()

    def renumber(document):
        document["categories"] = [{"id": 1, "name": "green"}]
        document["annotations"][0]["category_id"] = 1

    edit_json("set/annotations/instances_val2017.json", renumber)
    assert "joined by their names" in run("set")
    assert_holds_the_scenes()


def test_an_image_in_two_splits_draws_a_question():
    write_coco(scenes={"train": SCENES["train"]})
    put("set/annotations/instances_val.json", json.dumps(coco_document({"2": SCENES["train"]["2"]})))
    assert [sizes() for _ in outcomes("set")] == [{"train": 2, "val": 1}, {"train": 3}]


@pytest.mark.parametrize(("parent", "is_used"), [("shapes", False), ("red", False), ("shapes", True)])
def test_the_parent_of_all_categories_is_no_class_unless_it_has_objects(parent, is_used):
    def add_parent(document):
        for category in document["categories"]:
            category["supercategory"] = parent
        document["categories"].append({"id": 0, "name": parent, "supercategory": "none"})

    for path in Path(write_coco(), "annotations").iterdir():
        edit_json(path, add_parent)
    if is_used:
        edit_json(TRAIN, lambda document: document["annotations"][0].update(category_id=0))
        assert stored(sw.Detection("set")).schema["objects/label"].classes == ("shapes", *CLASSES)
    else:
        run("set")
        assert_holds_the_scenes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "swap"),
    [
        (["nose", "left_eye", "right_eye"], ((1, 2),)),
        (["RShoulder", "neck", "LShoulder"], ((0, 2),)),
        (["leftear", "rightear", "tail"], ((0, 1),)),
        (["1", "2", "3"], None),
        (["left_eye", "right_eye", "left_ear"], None),
    ],
)
def test_the_names_of_keypoints_tell_their_pairs(names, swap):
    document = coco_document({"1": SCENE})
    document["categories"][0]["keypoints"] = names
    document["annotations"][0]["keypoints"] = [1, 1, 2] * 3
    put("set/boxes.json", json.dumps(document))
    save_image("set/1.png", drawn(SCENE))
    assert stored(sw.Detection("set")).schema["objects/keypoints"].swap == swap


def test_an_empty_file_of_a_split_is_not_passed_over():
    put(f"{write_coco()}/annotations/counts.json", '{"images": 4}')
    assert "Left out set/annotations/counts.json" in run("set", "--dry-run")
    put("set/test.json", "")
    assert "set/test.json: It is not valid JSON" in refusal()


def test_a_file_without_annotations_draws_a_question_unless_it_is_for_testing():
    path = f"{write_coco()}/annotations/instances_val2017.json"
    edit_json(path, lambda document: document.pop("annotations"))
    assert [sizes() for _ in outcomes("set")] == [{"train": 3, "val": 1}, {"train": 3}]
    shutil.rmtree("out")
    os.rename(path, path.replace("val", "test"))
    os.rename("set/val2017", "set/test2017")
    run("set", "--strict")


def test_one_file_may_be_given_another_split():
    write_coco()
    (record,) = stored(sw.Detection("set/annotations/instances_val2017.json"), split="test", strict=True)
    assert record["key"] == "val2017/1.png"


def test_images_that_could_be_in_two_folders_need_to_be_named():
    put("set/boxes.json", json.dumps(coco_document({"1": SCENE})))
    save_image("set/day/1.png", drawn(SCENE))
    save_image("set/night/1.png", drawn([]))
    assert [sw.open("out")[0]["image"].any() for _ in outcomes("set")] == [True, False]


def test_the_images_of_another_split_are_not_taken_unasked():
    shutil.rmtree(f"{write_coco()}/val2017")
    assert list(outcomes("set/annotations/instances_val2017.json")) == ["they are in set/train2017"]


def test_names_may_be_paths_of_another_machine_and_ids_may_be_text():
    document = coco_document({"C:\\work\\shots\\1": SCENE})
    document["images"][0]["id"] = "first"
    for annotation in document["annotations"]:
        annotation["image_id"] = "first"
    put("set/boxes.json", json.dumps(document).encode("utf-16"))
    save_image("set/shots/1.png", drawn(SCENE))
    save_image("set/shots/2.png", drawn(SCENE))
    assert "1 image in set/shots (2.png)" in run("set")
    assert_boxes_fit_pixels(sw.open("out")[0])
    assert sw.open("out")[0]["image_id"] == "first"


def test_objects_with_fewer_keypoints_are_padded():
    write_coco()
    edit_json(TRAIN, lambda document: document["annotations"][1].update(keypoints=[31, 22, 2, 40, 30, 1]))
    convert(sw.Detection("set"))
    (record,) = (record for record in sw.open("out", "train") if record["image_id"] == 10)
    assert record["objects/keypoints"].tolist() == [[[31, 22, 2], [40, 30, 1]], [[0, 0, 0], [0, 0, 0]]]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco", "coco_keypoints"])
def test_real_coco_files_equal_what_json_reads(shared, name):
    convert(sw.Detection(shared / "detection" / name), strict=True)
    for path in (shared / "detection" / name / "annotations").iterdir():
        document, data = json.loads(path.read_text()), sw.open("out", path.stem.rpartition("_")[2])
        names, own = {c["id"]: c["name"] for c in document["categories"]}, document["annotations"]
        (record,) = data
        assert record["objects/box"].tolist() == [[x, y, x + w, y + h] for x, y, w, h in (a["bbox"] for a in own)]
        classes = data.schema["objects/label"].classes
        assert [classes[label] for label in record["objects/label"]] == [names[a["category_id"]] for a in own]
        for feature, key in {"crowd": "iscrowd", "id": "id", "category_id": "category_id"}.items():
            assert record[f"objects/{feature}"].tolist() == [a[key] for a in own]
        if name == "coco_keypoints":
            assert record["objects/keypoints"].reshape(len(own), -1).tolist() == [a["keypoints"] for a in own]


# Pascal VOC


def test_the_original_voc_counts_pixels_from_1():
    run(write_voc(first=1, extra="<source><database>The VOC2007 Database</database></source>"), "--strict")
    assert_holds_the_scenes()


def test_boxes_that_start_at_1_draw_a_question():
    write_voc(first=1)
    found = [sw.open("out", "val")[0]["objects/box"].tolist() for _ in outcomes("set")]
    assert found == [[[23, 3, 50, 12]], [[22, 2, 50, 12]]]


def test_spellings_of_one_class_are_merged():
    put(f"{write_voc()}/Annotations/v1.xml", voc_text("v1.png", [("Green", SCENES["val"]["1"][0][1])]))
    assert "'Green' for 'green'" in run("set")
    assert_holds_the_scenes()


def test_trainval_and_the_lists_of_classes_are_no_splits():
    put(f"{write_voc()}/ImageSets/Main/trainval.txt", "t1\nt2\nt3\nv1\n")
    put("set/ImageSets/Main/red_train.txt", "t1  1\nt2 -1\n")
    put("set/ImageSets/Segmentation/val.txt", "t1\n")
    save_image("set/SegmentationClass/t1.png", drawn([]))
    run("set", "--strict")
    assert_holds_the_scenes()


@pytest.mark.slow
def test_annotated_images_that_no_list_has_are_taken_as_advised():
    put(f"{write_voc()}/ImageSets/Main/train.txt", "t1\nt3\n")
    message = run("set")
    assert len(sw.open("out", "train")) == 2
    run("set", "--overwrite", *advised(message, "--no-own-splits"))
    assert len(sw.open("out")) == 4


@pytest.mark.slow
def test_lists_that_leave_out_most_images_draw_a_question():
    os.remove(f"{write_voc()}/ImageSets/Main/train.txt")
    assert [sum(sizes().values()) for _ in outcomes("set")] == [1, 4]


def test_an_image_without_xml_draws_a_question():
    put("set/a.xml", voc_text("old name.png", SCENE))
    save_image("set/a.png", drawn(SCENE))
    save_image("set/b.png", drawn([]))
    assert [sorted(len(record["objects/box"]) for record in sw.open("out")) for _ in outcomes("set")] == [[0, 2], [2]]


@pytest.mark.parametrize("entity", ['"aaaaaaaaaa"', 'SYSTEM "secret.txt"'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_entities_are_never_expanded(entity, encoding):
    put("secret.txt", "secret")
    text = f"<!DOCTYPE annotation [<!ENTITY a {entity}>]>" + voc_text("t1.png", [("&a;", (0, 0, 5, 5))])
    put(f"{write_voc()}/Annotations/t1.xml", text.encode(encoding))
    assert "Annotations/t1.xml, set/JPEGImages/t1.png: it declares entities" in refusal()


def test_real_voc_files_equal_what_elementtree_reads_without_the_parts(shared):
    root = shared / "detection" / "voc"
    assert len(asked("convert", "detection", root, "-o", "out")) == 2
    assert "<part>" in run(root, "--first-pixel", 0, "--strict")
    objects = ElementTree.parse(root / "Annotations" / "2007_000001.xml").findall("object")
    data = sw.open("out", "train")
    assert data[0]["objects/box"].tolist() == [[float(side.text) for side in o.find("bndbox")] for o in objects]
    assert data.schema["objects/label"].classes == ("cat", "person")
    assert data[0]["objects/truncated"].tolist() == [True, False]
    assert sw.open("out", "test")[0]["objects/box"].shape == (0, 4)


# YOLO


def test_roboflows_layout():
    settings = "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnc: 3\n"
    write_yolo(images="{}/images", labels="{}/labels", settings=settings)
    run("set/data.yaml", "--strict")
    assert_holds_the_scenes()


def test_settings_may_lie_apart_from_their_set():
    write_yolo(settings=None)
    put("settings/own.yaml", f"path: ../set\ntrain: images/train\nval: images/val\nnames: {CLASSES}\n")
    run("settings/own.yaml", "--strict")
    assert_holds_the_scenes()


def test_darknets_layout():
    write_yolo(images="obj_{}_data", labels="obj_{}_data", settings=None)
    put("set/obj.names", "\r\n".join(CLASSES) + "\r\n\r\n")
    put("set/obj.data", "classes = 3\ntrain = data/a.txt\nval = data/b.txt\nnames = data/obj.names\neval = coco\n")
    for name, split in (("a", "train"), ("b", "val")):
        put(f"set/{name}.txt", "".join(f"data/obj_{split}_data/{scene}.png\n" for scene in SCENES[split]))
    run("set", "--strict")
    assert_holds_the_scenes()


def test_without_settings_folders_are_the_splits_and_ids_the_names():
    run(write_yolo(settings=None), "--strict")
    assert sw.open("out", "val").schema["objects/label"].classes == ("0", "1", "2")
    assert len(sw.open("out", "train")) == 3


@pytest.mark.slow
@pytest.mark.parametrize("settings", [None, "train: images/train\nval: images/val\n"])
def test_a_split_whose_labels_are_all_missing_draws_a_question(settings):
    shutil.rmtree(f"{write_yolo(settings=settings)}/labels/val")
    assert [sizes() for _ in outcomes("set")] == [{"train": 3, "val": 1}, {"train": 3}]


def test_settings_that_do_not_fit_the_folders_lose_no_image():
    run(write_yolo(settings="train: images/train\nval: images/holdout_2\n"))
    assert_holds_the_scenes()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "text"), [("autosplit_{}.txt", "./images/{}\n"), ("{}.csv", "img,label\n{},x.txt\n")])
def test_lists_that_are_named_for_splits_give_them(name, text):
    for split, image in (("train", "a"), ("test", "b")):
        save_image(f"set/images/{image}.png", drawn(SCENE))
        put(f"set/labels/{image}.txt", yolo_text(SCENE))
        put(f"set/{name.format(split)}", text.format(f"{image}.png"))
    put("set/notes.json", '{"categories": [{"id": 0, "name": "blue"}]}')
    put("set/val_notes.txt", "To be done.")
    run("set")
    assert [sw.open("out", split)[0]["key"] for split in sizes()] == ["images/a.png", "images/b.png"]


def test_a_val_that_is_train_itself_is_no_split():
    shutil.rmtree(write_yolo(settings="train: images/train\nval: images/train\n") + "/labels/val")
    run("set")
    assert sizes() == {"train": 3}


@pytest.mark.slow
def test_settings_that_disagree_draw_a_question():
    put(f"{write_yolo()}/classes.txt", "a\nb\nc\n")
    found = [sw.open("out").schema["objects/label"].classes for _ in outcomes("set")]
    assert found == [tuple(CLASSES), ("a", "b", "c")]


@pytest.mark.parametrize("has_settings", [True, False])
def test_an_oriented_box_keeps_its_corners(has_settings):
    put("set/a.txt", "0 .5 -.25 .75 .25 .5 .75 .25 .25\n")
    save_image("set/a.png", drawn([]))
    if has_settings:
        put("set/data.yaml", "names: [ship]\n")
    (record,) = stored(sw.Detection("set"), strict=True)
    assert record["objects/corners"].tolist() == [[[30, -10], [45, 10], [30, 30], [15, 10]]]
    assert record["objects/box"].tolist() == [[15, 0, 45, 30]]


@pytest.mark.slow
def test_a_flip_needs_no_option_where_the_settings_pair_the_keypoints():
    put("set/a.txt", "0 .5 .5 .5 .5 .5 .25 2 .25 .5 2 .7 .5 1\n")
    put("set/data.yaml", "names: [face]\nkpt_shape: [3, 3]\nflip_idx: [0, 2, 1]\n")
    save_image("set/a.png", drawn([]))
    convert(sw.Detection("set"))
    reader = sw.Reader("out", batch_size=16, training=True, transforms=sw.transforms.RandomFlip())
    found = {tuple(points.round().ravel()) for points in batches(reader.dataset(), 1)[0]["objects/keypoints"]}
    assert found == {(30, 10, 2, 15, 20, 2, 42, 20, 1), (30, 10, 2, 18, 20, 1, 45, 20, 2)}


def test_names_stay_text_and_their_ids_may_have_gaps():
    put("set/data.yaml", "names:\n  7: no\n  2: 1.50\n")
    put("set/a.txt", "7 .5 .5 .5 .5\n")
    save_image("set/a.png", drawn([]))
    data = stored(sw.Detection("set"))
    assert (data.schema["objects/label"].classes, data[0]["objects/label"].tolist()) == (("1.50", "no"), [1])


def test_settings_run_nothing():
    put(f"{write_yolo()}/data.yaml", f"names: {CLASSES}\ndownload: !!python/object/apply:os.mkdir [ran]\n")
    run("set")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("3 .5 .5 .1 .1", "class 3 is not among the 3 classes"),
        ("1 .5 .5 .1 .1 .9", "expected 5 numbers"),
        ("1 0,5 0,5 0,1 0,1", "expected numbers"),
        ("1 30 20 10 10", "the box from [1500, 600] to [2100, 1000] is far outside"),
    ],
)
def test_a_bad_line_is_told_with_its_file_and_number(line, cause):
    put(f"{write_yolo()}/labels/val/1.txt", f"0 .5 .5 .1 .1\n\n{line}\n")
    assert f"set/labels/val/1.txt, set/images/val/1.png: line 3: {cause}" in refusal()


def test_a_polygon_gives_the_box_around_it():
    put(f"{write_yolo()}/labels/val/1.txt", f"1 {22 / 60} .05 {50 / 60} .1 .5 .3\n")
    assert "Left out the polygons" in run("set", "--strict")
    assert_holds_the_scenes()


@pytest.mark.slow
@pytest.mark.parametrize(("points", "shape"), [(".5 .25 2 0 0 0", "[2, 3]"), (".5 .25 0 0", "[2, 2]")])
def test_poses_need_their_shape_and_get_it_as_advised(points, shape):
    put("set/a.txt", f"0 .5 .5 .5 .5 {points}\n")
    save_image("set/a.png", drawn([]))
    assert f"`kpt_shape: {shape}`" in refusal()
    put("set/data.yaml", f"names: [person]\nkpt_shape: {shape}\n")
    (record,) = stored(sw.Detection("set"), strict=True)
    assert record["objects/box"].tolist() == [[15, 10, 45, 30]]
    assert record["objects/keypoints"].tolist() == [[[30, 10, 2], [0, 0, 0]]]


def test_poses_are_not_taken_for_polygons_where_the_settings_lack_their_shape():
    put("set/a.txt", "0 .5 .5 .5 .5 .5 .25 1 .6 .3 1\n")
    put("set/data.yaml", "names: [person]\n")
    save_image("set/a.png", drawn([]))
    assert "`kpt_shape: [2, 3]`" in refusal()


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["strict", "labels", "annotations"])
def test_real_yolo_layouts(shared, layout):
    convert(sw.Detection(shared / "detection" / "yolo" / layout), strict=True)
    data = sw.open("out", "train")
    np.testing.assert_allclose(data[0]["objects/box"], [[0, 2, 4, 4], [3, 3, 5, 6]], atol=1e-4)
    assert [data.schema["objects/label"].classes[label] for label in data[0]["objects/label"]] == ["label_2", "label_4"]


# Tables


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("ImageID,LabelName,XMin,XMax,YMin,YMax", "{name},{label},{sl},{sr},{st},{sb}"),
        ("image_path;x_min;y_min;x_max;y_max;Label", "C:\\shots\\{name}.png;{left};{top};{right};{bottom};{label}"),
        ("image,label,bbox_x,bbox_y,bbox_width,bbox_height", "{name}.png,{label},{left},{top},{w},{h}"),
        ("file,category,x_center,y_center,w,h", "{name}.png,{label},{cx},{cy},{w},{h}"),
        ("file,class,x,y,width,height", "{name}.png,{label},{left},{top},{w},{h}"),
        ("image_id,width,height,bbox,class", '{name},60,40,"[{left}, {top}, {w}, {h}]",{label}'),
        (None, "{name}.png,{left},{top},{right},{bottom},{label}"),
    ],
)
def test_the_usual_spellings_of_a_table(header, row):
    run(write_table(header=header, row=row), "--strict")
    assert_holds_the_scenes()


def test_four_numbers_that_fit_in_several_ways_draw_a_question():
    put("set/boxes.csv", 'image,bbox\na.png,"[10, 10, 20, 16]"\n')
    save_image("set/a.png", drawn([]))
    found = [sw.open("out")[0]["objects/box"].tolist() for _ in outcomes("set")]
    assert found == [[[10, 10, 20, 16]], [[10, 10, 30, 26]], [[0, 2, 20, 18]]]


def test_a_column_gives_the_splits_and_an_image_that_no_row_names_draws_a_question():
    put("set/boxes.csv", "file,class,x1,y1,x2,y2,split\na.png,cat,0,0,5,5,train\nb.png,cat,0,0,5,5,Test\n")
    for name in "abc":
        save_image(f"set/{name}.png", drawn([]))
    assert [sizes() for _ in outcomes("set")] == [{"train": 2, "test": 1}, {"train": 1, "test": 1}]


@pytest.mark.slow
def test_a_table_of_all_boxes_beside_those_of_the_splits_draws_one_question():
    put("set/all.csv", "file,class,x1,y1,x2,y2\na.png,cat,0,0,5,5\nb.png,cat,0,0,5,5\n")
    for split, name in (("train", "a"), ("test", "b")):
        put(f"set/{split}.csv", f"file,class,x1,y1,x2,y2\n{name}.png,cat,0,0,5,5\n")
        save_image(f"set/{name}.png", drawn([]))
    assert [sizes() for _ in outcomes("set")] == [{"train": 1, "test": 1}, {"train": 2}]


def test_a_table_s_faults_are_told():
    put(f"{write_table()}/val_labels.csv", "filename,class,xmin,ymin,xmax,ymax\n1.png,red,1,2,x,4\n")
    assert "set/val_labels.csv, set/images/val/1.png: box 1: expected a class and four numbers" in refusal()
    put("set/val_labels.csv", "filename,class,side\n1.png,red,1\n")
    assert "has the columns filename, class, side" in refusal("set/val_labels.csv")
