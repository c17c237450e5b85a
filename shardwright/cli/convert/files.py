"""`shardwright convert files`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


@click.command(cls=Conversion)
@click.argument("paths", nargs=-1, required=True, metavar="GLOB...")
@converting
def files(paths: tuple[str, ...], **image_options: Any) -> Any:
    """Files of any kind: their bytes or, for --map to read, their paths."""
    from shardwright.converters.images.features import ImageOptions

    ImageOptions.parse(**image_options).require_unused()
    return sw.Files(paths)
