"""`shardwright validate`, `diff` and `adopt`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, json_option, say, say_json, version_option, workers_option
from shardwright.errors import counted

_BEAM = "shardwright.beam"


def _show(outcome: Any, as_json: bool) -> None:
    if as_json:
        say_json(outcome.to_json())
    else:
        say(outcome)


class _Validation(Command):
    """Takes what follows "--" as Beam's options, if that starts with a flag. Else it is paths, as for any command."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        if not any(word.startswith("--") for word in args[cut + 1 : cut + 2]):
            cut = len(args)
        context.meta[_BEAM] = args[cut + 1 :]
        return super().parse_args(context, args[:cut])

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(context), "[-- BEAM_OPTION...]"]


@click.command(cls=_Validation)
@click.argument("paths", nargs=-1, required=True, metavar="DATASET|SHARD...")
@version_option
@click.option(
    "--schema", metavar="FILE", help="Your expectations: an edited `inspect --print-schema`, or a schema.pbtxt."
)
@click.option("--against-source", is_flag=True, help="Compare every record with its source.")
@click.option("--source", metavar="PATH", help="Do that with a source that has moved to PATH.")
@click.option("--target", type=click.Choice(["tpu"]), help="Check that shapes and dtypes are fit for it.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@workers_option
@click.option("--dask", metavar="ADDRESS", help="Run on this Dask scheduler.")
@click.option("--scratch", metavar="DIR", help="A folder for temporary files, which a cluster's workers all see.")
@json_option
def validate(paths: tuple[str, ...], strict: bool, as_json: bool, **options: Any) -> None:
    """Check every byte and every record."""
    report = sw.validate(paths, beam_options=click.get_current_context().meta[_BEAM], **options)
    _show(report, as_json)
    if not report.ok or (strict and report.problems):
        raise SystemExit(1)


@click.command(cls=Command)
@click.argument("old")
@click.argument("new")
@json_option
def diff(old: str, new: str, as_json: bool) -> None:
    """Compare two datasets, versions, splits or schema files.

    Name a version as DATASET@3, and a split as DATASET:SPLIT or DATASET@3:SPLIT. The exit status is 1 if a reader of
    OLD cannot read NEW.
    """
    difference = sw.diff(old, new)
    _show(difference, as_json)
    if not difference.compatible:
        raise SystemExit(1)


@click.command(cls=Command)
@click.argument("shards", nargs=-1, required=True, metavar="SHARD...")
@click.option("-o", "--output", required=True, metavar="OUT", help="The folder for the manifest and the indexes.")
@click.option("--split", metavar="NAME", help="Their split, in place of that in their names. A new name adds one.")
@click.option(
    "--own-splits/--no-own-splits", default=None, help="Take the splits from the shards' names, or pool them."
)
@click.option("--schema", metavar="FILE", help="Features to use in place of the inferred ones.")
@click.option("--label-map", metavar="FILE|none", help="Object Detection API: the file that names the classes.")
@click.option("--overwrite", is_flag=True, help="Replace the manifest or, with --split, that split.")
@workers_option
def adopt(shards: tuple[str, ...], output: str, **options: Any) -> None:
    """Index existing TFRecords, without moving them."""
    data = sw.adopt(shards, output, **options)
    features = counted(len(data.schema), "feature")
    splits = [options["split"]] if options["split"] else list(data.splits)
    for split in splits:
        say(f"Adopted {counted(data.splits[split], 'record')} with {features} as split {split} of {output}")
