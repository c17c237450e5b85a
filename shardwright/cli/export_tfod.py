"""`shardwright export tfod`."""

import click

from shardwright.cli.shell import Command, say, workers_option
from shardwright.errors import counted


@click.command(cls=Command)
@click.argument("dataset", metavar="DATASET[:SPLIT]")
@click.option("-o", "--output", required=True, metavar="DIR", help="A new or empty folder, or an s3:// or gs:// URL.")
@workers_option
def tfod(dataset: str, output: str, workers: int | None) -> None:
    """Write shards and a label map for the Object Detection API."""
    from shardwright import storage
    from shardwright.describe.notes import tell
    from shardwright.interop.tfod import export_tfod

    with storage.explained():
        exported = export_tfod(storage.locate(dataset), storage.locate(output), workers)
    tell(f"Note: {note}" for note in exported.notes)
    records, shards = counted(sum(exported.files.values()), "record"), counted(len(exported.files), "shard")
    say(f"Wrote {records} in {shards}, and a label map, to {storage.shown(output)}")
