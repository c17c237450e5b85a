"""`shardwright convert detection`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert.shared import Conversion, converting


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
