import shardwright as sw
from support import put, save_image
from support.detection_sets import (
    SCENES,
    assert_boxes_fit_pixels,
    assert_holds_the_scenes,
    drawn,
    voc_text,
    write_coco,
    write_yolo,
)


def set_up(run):
    write_coco("coco")
    write_yolo("yolo")
    put("labels/1.xml", voc_text("1.png", SCENES["train"]["1"]))
    save_image("photos/1.png", drawn(SCENES["train"]["1"]))


def check(run):
    assert_holds_the_scenes("objects")
    assert_holds_the_scenes("shapes")
    assert_boxes_fit_pixels(sw.open("small")[0], ["blue", "red"], tolerance=1)
