"""Converting photos with their boxes, against the same photos alone; and the memory that a large COCO file takes.

`detection(folder)` is a section of run.py.
"""

import json

import numpy as np
import workloads
from measure import SHARDWRIGHT, heading, in_turn, row, run, size, warm
from photos import HEIGHT, PHOTOS, WIDTH, photo_records

ROUNDS = 5
LARGE_BYTES = 500_000_000
POLYGON_NUMBERS = 50  # About as many as an object of COCO has.


def _voc(name, objects):
    parts = [f"<filename>{name}</filename><size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"]
    for label, box in objects:
        corners = "".join(
            f"<{t}>{side:.0f}</{t}>" for t, side in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
        )
        parts.append(f"<object><name>{label}</name><difficult>0</difficult><bndbox>{corners}</bndbox></object>")
    return f"<annotation>{''.join(parts)}</annotation>"


def _yolo(objects):
    lines = []
    for label, (x, y, right, bottom) in objects:
        shares = np.divide([(x + right) / 2, (y + bottom) / 2, right - x, bottom - y], [WIDTH, HEIGHT] * 2)
        lines.append(f"{label} {' '.join(f'{share:f}' for share in shares)}\n")
    return "".join(lines)


def write_sets(path, count):
    """One folder of photos, and their boxes in each format."""
    for folder in ("photos", "coco", "voc", "yolo"):
        (path / folder).mkdir(parents=True)
    images, annotations = [], []
    for number, record in enumerate(photo_records(count)):
        name = f"{number}.jpg"
        objects = list(zip(record["objects"]["label"].tolist(), record["objects"]["box"].tolist(), strict=True))
        (path / "photos" / name).write_bytes(record["image"])
        (path / "voc" / f"{number}.xml").write_text(_voc(name, objects))
        (path / "yolo" / f"{number}.txt").write_text(_yolo(objects))
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for label, (x, y, right, bottom) in objects:
            box = np.round([x, y, right - x, bottom - y], 2).tolist()
            annotations.append({"id": len(annotations), "image_id": number, "category_id": label, "bbox": box})
    categories = [{"id": label, "name": f"class {label}"} for label in range(workloads.CLASSES)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (path / "coco" / "boxes.json").write_text(json.dumps(document))


def write_large(path, source, total):
    """The same annotations over and over, each with a polygon."""
    document = json.loads(source.read_text())
    annotations = document.pop("annotations")
    polygon = [np.random.default_rng(0).uniform(0, HEIGHT, POLYGON_NUMBERS).round(2).tolist()]
    text = ",".join(json.dumps(annotation | {"segmentation": polygon}) for annotation in annotations)
    path.mkdir()
    with open(path / "boxes.json", "w") as file:
        file.write(json.dumps(document)[:-1] + ', "annotations": [' + text)
        for _ in range(total // len(text)):
            file.write("," + text)
        file.write("]}")


def detection(folder, count=PHOTOS, large_bytes=LARGE_BYTES):
    heading("Detection", "source", "process", "ratio")
    sets, out = workloads.made(folder / f"detection-{count}", write_sets, count), folder / "out"
    warm(sets)

    def converting(annotations):
        return [*SHARDWRIGHT, "convert", "detection", annotations, "--images", sets / "photos", "-o", out]

    commands = {"photos alone": [*SHARDWRIGHT, "convert", "images", sets / "photos", "-o", out]}
    commands |= {name: converting(sets / name.lower()) for name in ("COCO", "VOC", "YOLO")}
    runs = in_turn(commands, ROUNDS, out, patience=30)
    alone = runs.pop("photos alone")
    row("photos alone", alone, "")
    for name, found in runs.items():
        row(f"with boxes, {name}", found, f"{found.seconds / alone.seconds:.2f}x as long")
    large = workloads.made(folder / f"coco-{count}-{large_bytes}", write_large, sets / "coco/boxes.json", large_bytes)
    row(f"a COCO file of {size(large) / 1e6:.0f} MB", run(converting(large), out), "")
