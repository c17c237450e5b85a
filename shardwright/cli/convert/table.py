"""`shardwright convert table`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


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
