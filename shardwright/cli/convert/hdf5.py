"""`shardwright convert hdf5`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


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
