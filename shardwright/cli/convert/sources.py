"""`shardwright convert dataset`.

`shardwright convert files`.

`shardwright convert detection`.

`shardwright convert pairs`, `images` and `lmdb`.

`shardwright convert table`.

`shardwright convert hdf5`.
"""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.options import Conversion, converting


@click.command(cls=Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="[NAME=]FILE...")
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="[NAME=]PATH",
    help="A dataset to take; by default all that share the sample axis.",
)
@click.option("--axis", type=int, metavar="N", help="The sample axis (0; for MATLAB, its last).")
@click.option("--per-group", metavar="GLOB", help="Each group that matches is one record; with --axis, its rows are.")
@click.option("--per-file/--no-per-file", default=None, help="Whether each file is one record, with its name as `key`.")
@click.option("--label", multiple=True, metavar="NAME", help="A dataset or attribute of class names or numbers.")
@click.option(
    "--unwritten", type=click.Choice(["keep", "skip"]), help="What to do with records that were never written."
)
@click.option("--raw", is_flag=True, help="Keep stored values: no unpacking, no image detection, sparse rows.")
@converting
def hdf5(**given: Any) -> Any:
    """HDF5, netCDF, MAT, Zarr and NumPy files."""
    return sw.HDF5(**given)


@click.command("table", cls=Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="[NAME=]PATH...")
@click.option("--label", multiple=True, metavar="COLUMN", help="Make a column a class label.")
@click.option("--image", multiple=True, metavar="COLUMN", help="Load a column of image paths or bytes.")
@click.option("--image-root", metavar="DIR", help="Where those paths start; by default in or near the table's folder.")
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="[NAME=]COLUMN",
    help="A column to take; by default all. A pattern such as 'pixel*' makes one array of many.",
)
@click.option("--json", multiple=True, metavar="COLUMN", help="Keep a nested column whole.")
@click.option("--per-file/--no-per-file", default=None, help="NumPy: make one record of each file.")
@click.option("--sheet", multiple=True, metavar="NAME", help="Workbooks: a sheet to take.")
@click.option("--records", multiple=True, metavar="KEY", help="JSON: the list of records; or file, members or columns.")
@click.option("--delimiter", metavar="CHAR", help="CSV: a character, tab, whitespace, :: or none.")
@click.option(
    "--quoting", type=click.Choice(["double", "single", "backslash", "none"]), help="CSV: how cells are quoted."
)
@click.option("--comment", metavar="TEXT", help="CSV: what the lines to skip start with, or none.")
@click.option("--decimal", metavar=".|,", help="CSV: the decimal mark, if it is unclear.")
@click.option("--date-format", metavar="FORMAT", help="The format of dates, such as %d/%m/%Y.")
@click.option("--first-year", type=int, metavar="YEAR", help="The earliest year that two digits stand for.")
@click.option("--header-row", type=int, metavar="N", help="CSV: the header's row; 0 if there is none.")
@click.option("--skip-first", type=int, metavar="N", help="CSV: leave out N rows under the header, such as units.")
@click.option("--skip-last", type=int, metavar="N", help="CSV: leave out each file's last N rows, such as totals.")
@click.option("--pad-rows", is_flag=True, help="CSV: a row with too few cells has gaps at its end.")
@click.option(
    "--empty-rows", type=click.Choice(["keep", "skip"]), help="CSV: what to do with rows in which every cell is empty."
)
@click.option("--text-encoding", metavar="NAME", help="The encoding of text that is not UTF-8.")
@click.option("--na", multiple=True, metavar="TEXT", help="A text that means a missing value.")
@converting
def table(**given: Any) -> Any:
    """CSV, TSV, JSON, Parquet, Arrow, Excel, .npz and .npy."""
    return sw.Table(**given)


@click.command(cls=Conversion)
@click.argument("places", nargs=-1, required=True, metavar="[NAME=]DIR_OR_GLOB...")
@click.option("--mask", multiple=True, metavar="NAME", help="An image of class ids, which are kept exactly.")
@click.option("--picture", multiple=True, metavar="NAME", help="An ordinary picture, though it looks like a mask.")
@click.option(
    "--palette", type=click.Choice(["ids", "colours"]), help="What tells the classes of masks with a palette."
)
@click.option("--side-by-side", is_flag=True, help="Cut each file into the names, left to right; give all one folder.")
@click.option("--any-size", is_flag=True, help="Let a record's images differ in size in any way.")
@click.option("--matched-only", is_flag=True, help="Leave out the files that have no partner.")
@converting
def pairs(places: tuple[str, ...], **given: Any) -> Any:
    """Aligned images, joined by name: blur/ sharp/, or x=blur/ y=sharp/."""
    if not any("=" in text for text in places):
        return sw.ImagePairs(places, **given)
    images = {name: place for name, _, place in (text.partition("=") for text in places)}
    if len(images) < len(places) or not all(images) or not all(images.values()):
        raise sw.UsageError(
            "Give each image a name of its own, and quote globs, as in lr='set/*_LR.png' hr='set/*_HR.png'."
        )
    return sw.ImagePairs(images, **given)


@click.command(cls=Conversion)
@click.argument("root", metavar="DIR")
@click.option(
    "--class-level",
    type=int,
    multiple=True,
    metavar="N",
    help="The folder that is the class: 1 is the first under DIR, -1 the last, 0 none.",
)
@click.option("--class-from-name", is_flag=True, help="Take the class from names such as cat.0.jpg.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Leave out these files or folders under DIR.")
@click.option("--labels", multiple=True, metavar="FILE", help="A table of file names and classes, if it is not found.")
@click.option("--no-labels", is_flag=True, help="Read no table or text file beside the images.")
@click.option("--label-column", multiple=True, metavar="COLUMN", help="Its column of classes; several are features.")
@click.option("--feature", "features", multiple=True, metavar="COLUMN", help="A column to keep as numbers or text.")
@click.option("--multi-label/--no-multi-label", default=None, help="Make the label a list of classes.")
@click.option("--label-separator", metavar="TEXT", help="What stands between the classes in a cell.")
@click.option("--matched-only", is_flag=True, help="Leave out images with no row, and rows with no image.")
@converting
def images(labels: tuple[str, ...], no_labels: bool, **given: Any) -> Any:
    """A folder of images: one folder a class, or flat, with labels or captions beside them."""
    if labels and no_labels:
        raise sw.UsageError("Pass either --labels or --no-labels.")
    return sw.ImageFolder(labels=False if no_labels else labels, **given)


@click.command(cls=Conversion)
@click.argument("path", metavar="DIR")
@click.option(
    "--channel-order",
    type=click.Choice(["bgr", "rgb"], case_sensitive=False),
    help="How bare colour pixels are stored.",
)
@click.option("--name", "names", multiple=True, metavar="NAME", help="Caffe2: the name of each tensor, in order.")
@click.option(
    "--values",
    type=click.Choice(["datum", "tensors", "image", "bytes"]),
    help="Take each entry for a record, with a value of this kind.",
)
@click.option("--database", metavar="NAME", help="Which one to read, in a file of named databases.")
@converting
def lmdb(**given: Any) -> Any:
    """A Caffe, Caffe2 or image LMDB."""
    return sw.LMDB(**given)


@click.command(cls=Conversion)
@click.argument("path")
@click.option("--images", metavar="DIR", help="The folder of the images, if they are not under PATH.")
@click.option("--unannotated", metavar="empty|skip", help="Such images show no objects, or are left out.")
@click.option("--first-pixel", type=int, metavar="0|1", help="Pascal VOC: what the pixels count from.")
@click.option("--box-format", metavar="xyxy|xywh|center_xywh", help="A table: what the four numbers of a box are.")
@click.option("--drawn-on", metavar="shown|stored", help="Boxes are for images as EXIF turns them, or unturned.")
@converting
def detection(**given: Any) -> Any:
    """Images with boxes: COCO, Pascal VOC, YOLO or a CSV."""
    return sw.Detection(**given)


@click.command(cls=Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="GLOB...")
@converting
def files(paths: tuple[str, ...], **image_options: Any) -> Any:
    """Files of any kind: their bytes or, for --map to read, their paths."""
    from shardwright.converters.images.features import ImageOptions

    ImageOptions.parse(**image_options).require_unused()
    return sw.Files(paths)


@click.command(cls=Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="DATASET[:SPLIT]...")
@click.option("--feature", "features", multiple=True, metavar="[NEW=]NAME", help="A feature to take; by default all.")
@click.option("--label", multiple=True, metavar="NAME", help="Make a feature of names or numbers a class label.")
@converting
def dataset(**given: Any) -> Any:
    """Datasets: merge, reshard, resplit, or change features."""
    return sw.Stored(**given)
