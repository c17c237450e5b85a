"""`shardwright export tfds|dali|parquet|tfod`."""

import click

from shardwright.cli.shell import Command, Group, say, workers_option
from shardwright.errors import counted, printable, tell


@click.command(cls=Command)
@click.argument("dataset", metavar="DATASET[:SPLIT]")
@click.option("-o", "--output", required=True, metavar="DIR", help="A new or empty folder, or an s3:// or gs:// URL.")
@workers_option
def tfod(dataset: str, output: str, workers: int | None) -> None:
    """Write shards and a label map for the Object Detection API.

    The dataset needs an 8-bit image, boxes, and a label with class names for each box. Give the API the label_map.pbtxt
    and a pattern such as DIR/train-*.tfrecord.
    """
    from shardwright import storage
    from shardwright.foreign.exports import export_tfod

    with storage.explain_errors():
        exported = export_tfod(storage.locate(dataset), storage.locate(output), workers)
    tell(f"Note: {note}" for note in exported.notes)
    records, shards = counted(sum(exported.files.values()), "record"), counted(len(exported.files), "shard")
    say(f"Wrote {records} in {shards}, and a label map, to {storage.shown(output)}")


@click.group(cls=Group, commands=[tfod])
def export() -> None:
    """Let TFDS or DALI read the same shards, or write them for other tools."""


@export.command()
@click.argument("dataset")
@click.option("--feature", "features", multiple=True, metavar="NAME", help="A feature to describe; by default all.")
def tfds(dataset: str, features: tuple[str, ...]) -> None:
    """Write the metadata for tfds.builder_from_directory.

    Any later change to the dataset removes it. TFDS cannot express compressed shards, gaps, several variable axes, or
    arrays of uint32 and bfloat16. It decodes JPEG by a faster method, and so gives slightly other pixels.
    """
    from shardwright import storage
    from shardwright.foreign.tfds import export_tfds

    with storage.explain_errors():
        paths = export_tfds(storage.locate(dataset), features)
    say("\n".join(f"Wrote {storage.shown(path)}" for path in paths))


@export.command()
@click.argument("dataset")
@click.option("-o", "--output", metavar="DIR", help="Where to write them (DATASET/dali).")
def dali(dataset: str, output: str | None) -> None:
    """Write DALI's text indexes, and list each after its shard."""
    from shardwright import storage
    from shardwright.foreign.exports import export_dali

    with storage.explain_errors():
        pairs = export_dali(storage.locate(dataset), output and storage.locate(output))
    for shard, index in pairs:
        click.echo("\t".join(printable(storage.shown(path)).replace("\n", "\\n") for path in (shard, index)))


@export.command()
@click.argument("dataset", metavar="DATASET[:SPLIT]")
@click.option("-o", "--output", required=True, metavar="DIR", help="A new or empty folder, or an s3:// or gs:// URL.")
@workers_option
def parquet(dataset: str, output: str, workers: int | None) -> None:
    """Write the records as Parquet files, named by split.

    Values are exact. A gap is a null, a label is its id, and an image is its file, both as Hugging Face stores them.
    bfloat16 becomes float32, and a complex number a last axis of two. Other kinds, such as that of a mask, are lost.
    """
    from shardwright import storage
    from shardwright.foreign.exports import export_parquet

    with storage.explain_errors():
        files = export_parquet(storage.locate(dataset), storage.locate(output), workers)
    say(f"Wrote {counted(sum(files.values()), 'record')} in {counted(len(files), 'file')} to {storage.shown(output)}")
