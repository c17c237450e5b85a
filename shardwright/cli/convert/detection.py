"""`shardwright convert detection`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


@click.command(cls=Conversion)
@click.argument("path")
@click.option("--images", metavar="DIR", help="The folder of the images, if they are not under PATH.")
@click.option("--first-pixel", type=int, metavar="0|1", help="Pascal VOC: what the pixels count from.")
@converting
def detection(**given: Any) -> Any:
    """Images with boxes: COCO, Pascal VOC or YOLO."""
    return sw.Detection(**given)
