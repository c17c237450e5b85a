"""`shardwright convert ...`: a command for each kind of source, with the flags that they share."""

import functools
from collections.abc import Callable
from typing import Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, Group, say, table, workers_option

_BEAM = "shardwright.beam"
_SHARED = (
    click.option(
        "-o", "--output", required=True, metavar="OUT", help="The dataset's folder, or an s3:// or gs:// URL."
    ),
    click.option("--split", metavar="NAME", help="The split to write (train). A new name adds one to a dataset."),
    click.option("--splits", metavar="train=0.9,val=0.1", help="Seeded splits with exact counts."),
    click.option("--split-by", metavar="FEATURE", help="Keep records with one value of FEATURE in one split."),
    click.option(
        "--stratify", is_flag=False, flag_value="", metavar="[FEATURE]", help="Keep class shares in each split."
    ),
    click.option("--shuffle/--no-shuffle", default=None, help="Store in a seeded random order (default for images)."),
    click.option("--seed", type=int, default=0, metavar="N", help="The seed of splits and the shuffle (0)."),
    click.option("--shards", type=int, metavar="N", help="Shards for each split."),
    click.option("--shard-size", metavar="SIZE", help="Or their size (up to 128MB)."),
    click.option(
        "--compression",
        type=click.Choice(["none", "gzip"], case_sensitive=False),
        help="Smaller shards that mix less well.",
    ),
    click.option("--cast", multiple=True, metavar="NAME=DTYPE", help="Store a feature as another dtype."),
    click.option("--schema", metavar="FILE", help="A schema that every record must fit."),
    click.option("--skip-bad", default="0", metavar="N|N%", help="Set up to this many bad records aside."),
    click.option("--overwrite", is_flag=True, help="Replace the dataset or, with --split, that split."),
    click.option("--append", is_flag=True, help="Add records to splits that exist."),
    workers_option,
    click.option("--dask", metavar="ADDRESS", help="Run on this Dask scheduler."),
    click.option("--dry-run", is_flag=True, help="Print the schema and the plan, and write nothing."),
)
_IMAGES = (
    click.option("--channels", type=int, metavar="1|3|4", help="Images: the channels, in place of the inferred count."),
    click.option("--resize", metavar="HxW", help="Images: store them at this size."),
    click.option("--encoding", type=click.Choice(["raw", "png", "jpeg"]), help="Images: how to store them."),
)
_SHARED_NAMES = [
    "output",
    "split",
    "splits",
    "split_by",
    "stratify",
    "shuffle",
    "seed",
    "shards",
    "shard_size",
    "compression",
    "cast",
    "schema",
    "skip_bad",
    "overwrite",
    "append",
    "workers",
    "dask",
    "dry_run",
]


class _Conversion(Command):
    """Takes what follows "--" as Beam's options."""

    resumes = True

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        context.meta[_BEAM] = args[cut + 1 :]
        return super().parse_args(context, args[:cut])

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(context), "[-- BEAM_OPTION...]"]


@click.group(cls=Group)
def convert() -> None:
    """Convert a source to sharded TFRecords. After a kill, the same command resumes."""


def _conversion(make_source: Callable[..., Any]) -> Callable[..., None]:
    """Turn a function from a source's own flags to that source into the body of a command."""

    @functools.wraps(make_source)
    def run(**given: Any) -> None:
        options = {name: given.pop(name) for name in _SHARED_NAMES}
        options["stratify"] = options["stratify"] == "" or options["stratify"]
        result = sw.convert(make_source(**given), beam_options=click.get_current_context().meta[_BEAM], **options)
        if result.dry_run:
            rows = [
                (name, f.describe(), f.encoding, "has missing values" * f.optional) for name, f in result.schema.items()
            ]
            say(table(("feature", "type", "stored as", ""), rows) + "\n")
        say(result)

    for option in reversed((*_IMAGES, *_SHARED)):
        run = option(run)
    return run


@convert.command(cls=_Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--feature",
    "features",
    multiple=True,
    metavar="[NAME=]PATH",
    help="A dataset to take; by default all that share the sample axis.",
)
@click.option("--axis", type=int, metavar="N", help="The sample axis (0; for MATLAB, its last).")
@click.option("--per-group", metavar="GLOB", help="Each group that matches is one record.")
@click.option("--raw", is_flag=True, help="Keep stored values: no netCDF unpacking, no image detection.")
@_conversion
def hdf5(**given: Any) -> Any:
    """HDF5, MATLAB v7.3 and netCDF-4 files."""
    return sw.HDF5(**given)


@convert.command(cls=_Conversion)
@click.argument("places", nargs=-1, required=True, metavar="NAME=DIR_OR_GLOB...")
@click.option("--mask", multiple=True, metavar="NAME", help="An image of class ids, which are kept exactly.")
@click.option("--side-by-side", is_flag=True, help="Cut each file into the names, left to right; give all one folder.")
@click.option("--any-size", is_flag=True, help="Let a record's images differ in size in any way.")
@_conversion
def pairs(places: tuple[str, ...], **given: Any) -> Any:
    """Aligned images, joined by name: blur=blur/ sharp=sharp/."""
    images = {name: place for name, _, place in (text.partition("=") for text in places)}
    if len(images) < len(places) or not all(images) or not all(images.values()):
        raise sw.UsageError(
            "Give each image a name of its own, and quote globs, as in lr='set/*_LR.png' hr='set/*_HR.png'."
        )
    return sw.ImagePairs(images, **given)


@convert.command(cls=_Conversion)
@click.argument("root", metavar="DIR")
@click.option("--labels", metavar="FILE", help="A table of file names and classes.")
@click.option("--label-column", metavar="COLUMN", help="Its column of classes, if that is unclear.")
@_conversion
def images(**given: Any) -> Any:
    """A folder of images: one folder a class, or flat."""
    return sw.ImageFolder(**given)


@convert.command("table", cls=_Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="FILE...")
@click.option("--label", multiple=True, metavar="COLUMN", help="Make a column a class label.")
@click.option("--image", multiple=True, metavar="COLUMN", help="Load a column of image paths or bytes.")
@click.option("--feature", "features", multiple=True, metavar="[NAME=]COLUMN", help="A column to take; by default all.")
@click.option("--delimiter", metavar="CHAR", help="CSV: the delimiter, if it is unclear.")
@click.option("--decimal", metavar=".|,", help="CSV: the decimal mark, if it is unclear.")
@click.option("--date-format", metavar="FORMAT", help="The format of dates, such as %d/%m/%Y.")
@click.option("--header-row", type=int, metavar="N", help="CSV: the header's row; 0 if there is none.")
@click.option("--text-encoding", metavar="NAME", help="The text's encoding, if it is unclear.")
@click.option("--na", multiple=True, metavar="TEXT", help="A text that means a missing value.")
@_conversion
def table_files(**given: Any) -> Any:
    """CSV, TSV, JSON Lines, Parquet, .npz and .npy."""
    return sw.Table(**given)


@convert.command(cls=_Conversion)
@click.argument("path", metavar="DIR")
@click.option(
    "--channel-order",
    type=click.Choice(["bgr", "rgb"], case_sensitive=False),
    default="bgr",
    help="How bare pixels are stored (bgr).",
)
@click.option("--name", "names", multiple=True, metavar="NAME", help="Caffe2: the name of each tensor, in order.")
@_conversion
def lmdb(**given: Any) -> Any:
    """A Caffe, Caffe2 or image LMDB."""
    return sw.LMDB(**given)
