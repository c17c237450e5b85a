"""Tables with a row for each box, such as filename,width,height,class,xmin,ymin,xmax,ymax.

Six columns with no header are RetinaNet's: a path, four corners and a class. A row with no numbers is an image without
objects. Classes are the names that occur, sorted, and a column `split` gives the splits.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from shardwright.converters.detection.annotated_set import TABLE, AnnotatedSet
from shardwright.converters.detection.annotations import (
    BOX,
    LABEL,
    Annotations,
    Entry,
    find_neighbours,
    labels_of,
    quote,
    split_by_names,
)
from shardwright.converters.detection.boxes import BOX_FORMATS
from shardwright.converters.source import LeftOut
from shardwright.converters.splits import split_in
from shardwright.converters.tables.lookup import TextTable, read_cells
from shardwright.errors import DataError, listing
from shardwright.schema.kinds import BOX_COLUMNS

# Names in small letters and without marks, the likelier first.
_IMAGE = (
    "filename file imagepath imgpath filepath path imagename imgname imagefile image img imageid imgid frame name id"
)
_CLASS = "class classname label labelname category categoryname name classid labelid categoryid type"
_CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "left top right bottom")
_SIDES = ("bboxwidth bboxheight", "boxwidth boxheight", "bboxw bboxh", "w h", "width height")
_STARTS = dict.fromkeys(("xmin ymin", "left top", "x1 y1", "bboxx bboxy"), ("xywh",))
_STARTS |= dict.fromkeys(("xcenter ycenter", "centerx centery", "cx cy", "xc yc"), ("center_xywh",))
# The formats that the columns of a box may be in.
_BOXES: dict[str, Sequence[str]] = dict.fromkeys(_CORNERS, ("xyxy",))
_BOXES |= {f"{start} {sides}": _STARTS[start] for sides in _SIDES for start in _STARTS}
_BOXES |= {f"x y {sides}": ("xywh", "center_xywh") for sides in _SIDES}
_BOXES |= dict.fromkeys(("bbox", "box"), tuple(BOX_FORMATS))
_SIZES = ("imagewidth imageheight", "imgwidth imgheight", "width height")
_UNNAMED = ("path", "x1", "y1", "x2", "y2", "class")  # RetinaNet's tables have no header.
_ONLY_CLASS = "object"

Cells = Sequence[str | None]


class _Columns:
    """A table's columns, each of which can be taken once."""

    def __init__(self, table: TextTable) -> None:
        is_unnamed = not table.has_header and len(table.columns) == len(_UNNAMED)
        keys = [re.sub(r"[\W_]", "", name.lower()).replace("centre", "center") for name in table.columns]
        self.left = dict(zip(_UNNAMED if is_unnamed else keys, table.columns, strict=True))
        self._cells = table.columns

    def first(self, groups: Iterable[str]) -> tuple[str, list[Cells]]:
        """The first group of names that are all there, and their cells. Nothing if there is none."""
        group = next((group for group in groups if self.left.keys() >= set(group.split())), "")
        return group, [self._cells[self.left.pop(key)] for key in group.split()]


def _numbers(cells: Iterable[str | None]) -> list[float] | None:
    try:
        return [float(word) for cell in cells for word in re.split(r"[\s,;\[\]()]+", cell or "") if word]
    except ValueError:
        return None


class _BoxTableReader:
    def __init__(self, layout: AnnotatedSet) -> None:
        self._layout = layout
        self.entries: list[Entry] = []
        self.formats: list[Sequence[str]] = []
        self.objects: list[tuple[int, int, str, list[float]]] = []  # The entry, the row, the class and the box.

    def add(self, file: str) -> None:
        layout = self._layout
        table = read_cells(layout.url(file), layout.context)
        columns = _Columns(table)
        (box_names, boxes), (_, images) = columns.first(_BOXES), columns.first(_IMAGE.split())
        if not (boxes and images):
            if len(layout.files) == 1:
                raise DataError(
                    f"{layout.shown(file)} has the columns {listing(list(table.columns))}. A table of boxes needs one "
                    "such as filename, and four such as xmin, ymin, xmax, ymax or x, y, width, height."
                )
            layout.left_out.append(LeftOut(layout.shown(file), "it has no columns of boxes"))
            return
        layout.context.decisions.taken += table.decisions
        self.formats.append(_BOXES[box_names])
        (_, classes), (_, sizes), (_, splits) = map(columns.first, (_CLASS.split(), _SIZES, ("split", "subset", "set")))
        layout.left_out.extend(LeftOut(name, "columns that are not read") for name in columns.left.values())
        owners: dict[tuple[str, str | None], int] = {}
        for row, image in enumerate(images[0]):
            if not image:
                raise DataError(f"{table.origin(row)} names no image.")
            split = _split(splits[0][row], table.origin(row)) if splits else None
            if (image, split) not in owners:
                owners[image, split] = len(self.entries)
                sides = _numbers(side[row] for side in sizes) or []
                size = (sides[0], sides[1]) if len(sides) == 2 and all(sides) else None
                self.entries.append(Entry(file, image, split=split, size=size))
            self._add_object(owners[image, split], row, classes[0][row] if classes else _ONLY_CLASS, boxes)
        entries = [self.entries[index] for index in owners.values()]
        for entry, found in zip(entries, layout.find([entry.name for entry in entries], file), strict=True):
            entry.settle(found)

    def _add_object(self, owner: int, row: int, label: str | None, boxes: Sequence[Cells]) -> None:
        """A row with no numbers stands for an image with no objects."""
        cells = [column[row] for column in boxes]
        box = _numbers(cells)
        if box is not None and np.isnan(box).all():
            return
        if box is None or len(box) != BOX_COLUMNS or not label:
            found = quote([label, *cells])
            self.entries[owner].blame(f"box {row + 1:,}: expected a class and four numbers, found {found}")
        else:
            self.objects.append((owner, row + 1, label, box))


def _split(cell: str | None, origin: str) -> str:
    if found := split_in(cell or ""):
        return found.split
    raise DataError(f"{origin}: expected a split such as train, val or test, found {quote(cell)}.")


def read(layout: AnnotatedSet, box_format: str | None) -> Annotations:
    reader = _BoxTableReader(layout)
    for file in layout.files:
        if len(layout.files) == 1 or TABLE.is_in(layout.url(file)):
            reader.add(file)
    formats = [name for name in BOX_FORMATS if all(name in own for own in reader.formats)]
    if not formats:
        raise DataError(f"The tables {listing(layout.files)} have other columns for boxes. Convert each by itself.")
    owners, places, names, boxes = zip(*sorted(reader.objects), strict=True) if reader.objects else ((),) * 4
    labels, classes = labels_of(names, layout)
    annotations = Annotations(
        reader.entries,
        np.bincount(np.array(owners, np.int64), minlength=len(reader.entries)),
        {BOX: np.array(boxes, np.float64).reshape(-1, BOX_COLUMNS), LABEL: labels},
        np.array(places, np.int64),
        "box",
        classes,
        [box_format] if box_format else formats,
    )
    if not TABLE.example(layout.root, sorted(set(layout.others) - set(layout.files))):  # It may name the other images.
        annotations = annotations.with_empty(find_neighbours(reader.entries, layout))
    if not any(entry.split for entry in reader.entries):
        split_by_names(annotations.entries, layout, by_files=True)
    return annotations
