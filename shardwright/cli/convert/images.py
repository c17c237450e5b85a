"""`shardwright convert pairs`, `images` and `lmdb`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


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
