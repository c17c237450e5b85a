"""`shardwright convert hdf5`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


@click.command(cls=Conversion)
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
@converting
def hdf5(**given: Any) -> Any:
    """HDF5, MATLAB v7.3 and netCDF-4 files."""
    return sw.HDF5(**given)
