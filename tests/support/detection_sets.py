"""Scenes of coloured rectangles, written in each format of annotations, and found again by their pixels."""

import json
from pathlib import Path

import numpy as np

import shardwright as sw
from support import put, save_image

CLASSES = ["blue", "green", "red"]
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}
WIDTH, HEIGHT = 60, 40
# By split and name. Both splits have a 1, and no two boxes of a scene overlap or share a class.
SCENES = {
    "train": {"1": [("red", (0, 4, 20, 14)), ("blue", (30, 20, 60, 40))], "2": [("green", (10, 8, 16, 30))], "3": []},
    "val": {"1": [("green", (22, 2, 50, 12))]},
}
CATEGORY_IDS = {"blue": 1, "green": 5, "red": 90}


def drawn(objects, width=WIDTH, height=HEIGHT):
    pixels = np.zeros((height, width, 3), np.uint8)
    for name, (left, top, right, bottom) in objects:
        pixels[top:bottom, left:right] = COLOURS[name]
    return pixels


def seen(pixels):
    """The box of each class that an image shows."""
    boxes = {}
    for name, colour in COLOURS.items():
        rows, columns = np.nonzero(pixels[..., np.argmax(colour)] > 127)
        if len(rows):
            boxes[name] = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return boxes


def assert_boxes_fit_pixels(record, classes=CLASSES, tolerance=1e-3):
    shown = seen(record["image"])
    names = [classes[label] for label in record["objects/label"]]
    assert sorted(names) == sorted(shown)
    for name, box in zip(names, record["objects/box"], strict=True):
        np.testing.assert_allclose(box, shown[name], atol=tolerance)


def assert_holds_the_scenes(out="out"):
    for split, scenes in SCENES.items():
        data = sw.open(out, split)
        assert list(data.schema["objects/label"].classes) == CLASSES
        assert sorted(len(record["objects/box"]) for record in data) == sorted(map(len, scenes.values()))
        for record in data:
            assert_boxes_fit_pixels(record)


def coco_document(scenes, suffix=".png", width=WIDTH, height=HEIGHT):
    images, annotations = [], []
    for number, (name, objects) in enumerate(scenes.items(), 10):
        images.append({"id": number, "file_name": name + suffix, "width": width, "height": height})
        for label, (left, top, right, bottom) in objects:
            box = [left, top, right - left, bottom - top]
            own = {"image_id": number, "category_id": CATEGORY_IDS[label], "bbox": box, "iscrowd": 0}
            annotations.append({"id": 100 + len(annotations), **own})
    categories = [{"id": key, "name": name} for name, key in reversed(CATEGORY_IDS.items())]
    return {"annotations": annotations[::-1], "images": images, "categories": categories}


def write_coco(root="set", scenes=SCENES):
    for split, own in scenes.items():
        put(f"{root}/annotations/instances_{split}2017.json", json.dumps(coco_document(own)))
        for name, objects in own.items():
            save_image(f"{root}/{split}2017/{name}.png", drawn(objects))
    return root


def edit_json(path, change):
    document = json.loads(Path(path).read_text())
    change(document)
    put(path, json.dumps(document))


def voc_text(name, objects, first=0, extra="", width=WIDTH, height=HEIGHT):
    parts = [f"<filename>{name}</filename>{extra}<size><width>{width}</width><height>{height}</height></size>"]
    for label, (left, top, right, bottom) in objects:
        corners = f"<xmin>{left + first}</xmin><ymin>{top + first}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
        parts.append(f"<object><name>{label}</name><difficult>0</difficult><bndbox>{corners}</bndbox></object>")
    return "<annotation>\n" + "\n".join(parts) + "\n</annotation>\n"


def write_voc(root="set", **options):
    for split, own in SCENES.items():
        put(f"{root}/ImageSets/Main/{split}.txt", "".join(f"{split[0]}{name}\n" for name in own))
        for name, objects in own.items():
            key = split[0] + name
            put(f"{root}/Annotations/{key}.xml", voc_text(f"{key}.png", objects, **options))
            save_image(f"{root}/JPEGImages/{key}.png", drawn(objects))
    return root


def write_table(root="set", header="filename,width,height,class,xmin,ymin,xmax,ymax", row=None):
    """`row` formats a line, and a scene with no objects has one with only its name."""
    row = row or "{name}.png,60,40,{label},{left},{top},{right},{bottom}"
    for split, own in SCENES.items():
        lines = [header] if header else []
        for name, objects in own.items():
            save_image(f"{root}/images/{split}/{name}.png", drawn(objects))
            for label, (left, top, right, bottom) in objects:
                box = {"left": left, "top": top, "right": right, "bottom": bottom, "w": right - left, "h": bottom - top}
                shares = {"sl": left / WIDTH, "st": top / HEIGHT, "sr": right / WIDTH, "sb": bottom / HEIGHT}
                centre = {"cx": (left + right) / 2, "cy": (top + bottom) / 2}
                lines.append(row.format(name=name, label=label, **box, **shares, **centre))
            if not objects:
                delimiter = ";" if ";" in row else ","
                lines.append(row.split(delimiter)[0].format(name=name) + delimiter * (header or row).count(delimiter))
        put(f"{root}/{split}_labels.csv", "\n".join(lines) + "\n")
    return root


def yolo_text(objects, width=WIDTH, height=HEIGHT):
    lines = []
    for label, (left, top, right, bottom) in objects:
        box = np.divide([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], [width, height] * 2)
        lines.append(f"{CLASSES.index(label)} {' '.join(f'{number:.6f}' for number in box)}\n")
    return "".join(lines)


def write_yolo(root="set", images="images/{}", labels="labels/{}", settings="train: images/train\nval: images/val\n"):
    if settings is not None:
        put(f"{root}/data.yaml", f"{settings}names: {CLASSES}\n")
    for split, own in SCENES.items():
        for name, objects in own.items():
            save_image(f"{root}/{images.format(split)}/{name}.png", drawn(objects))
            if objects:
                put(f"{root}/{labels.format(split)}/{name}.txt", yolo_text(objects))
    return root
