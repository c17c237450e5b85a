"""`shardwright convert table`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


@click.command("table", cls=Conversion)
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
@converting
def table(**given: Any) -> Any:
    """CSV, TSV, JSON Lines, Parquet, .npz and .npy."""
    return sw.Table(**given)
