"""`shardwright convert dataset`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


@click.command(cls=Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="DATASET[:SPLIT]...")
@click.option("--feature", "features", multiple=True, metavar="[NEW=]NAME", help="A feature to take; by default all.")
@click.option("--label", multiple=True, metavar="NAME", help="Make a feature of names or numbers a class label.")
@converting
def dataset(**given: Any) -> Any:
    """Datasets: merge, reshard, resplit, or change features."""
    return sw.Stored(**given)
