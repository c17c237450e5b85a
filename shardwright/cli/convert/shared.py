"""The flags that all `convert` commands share, and what each does once it has its source."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import click

import shardwright as sw
from shardwright.cli.convert import steps
from shardwright.cli.convert.sections import write_sections
from shardwright.cli.shell import Command, say, table, workers_option

_BEAM, _ORDER = "shardwright.beam", "shardwright.order"
_SHARED = (
    click.option(
        "-o", "--output", required=True, metavar="OUT", help="The dataset's folder, or an s3:// or gs:// URL."
    ),
    click.option("--split", metavar="NAME", help="The split to write (train). A new name adds one to a dataset."),
    click.option("--splits", metavar="train=0.9,val=0.1", help="Seeded splits; of train, if the source has splits."),
    click.option("--split-at", metavar="val=DATE,test=DATE", help="Start each split after train at this time."),
    click.option("--ordered", is_flag=True, help="Make the splits consecutive ranges, as for a time series."),
    click.option("--split-column", metavar="FEATURE", help="Take each record's split from this feature."),
    click.option("--split-by", metavar="FEATURE|none", help="Keep each value of FEATURE in one split, or none."),
    click.option(
        "--stratify", is_flag=False, flag_value="", metavar="[FEATURE]", help="Keep class shares in each split."
    ),
    click.option(
        "--own-splits/--no-own-splits", default=None, help="Keep the source's own splits (default), or pool them."
    ),
    click.option("--shuffle/--no-shuffle", default=None, help="Store in a seeded random order (default for images)."),
    click.option("--seed", type=int, default=0, metavar="N", help="The seed of splits and the shuffle (0)."),
    click.option("--shards", type=int, metavar="N", help="Shards for each split."),
    click.option("--shard-size", metavar="SIZE", help="Or their size (up to 128MB)."),
    click.option(
        "--compression",
        type=click.Choice(["none", "gzip"], case_sensitive=False),
        help="Smaller shards that mix less well.",
    ),
    click.option("--cast", multiple=True, metavar="NAME=DTYPE", help="Store a feature as another dtype."),
    click.option(
        "--reshape", multiple=True, metavar="NAME=28x28x1", help="Give a feature, or text of numbers, a shape."
    ),
    click.option("--kind", multiple=True, metavar="NAME=KIND", help="Mark an array as boxes, points or array."),
    click.option("--schema", metavar="FILE", help="A schema that every record must fit."),
    click.option("--skip-bad", default="0", metavar="N|N%", help="Set up to this many bad records aside."),
    click.option("--strict", is_flag=True, help="Change nothing on evidence, such as a row or a spelling."),
    click.option("--overwrite", is_flag=True, help="Replace the dataset or, with --split, that split."),
    click.option("--replace", is_flag=True, help="Replace the splits that are written, and keep the others."),
    click.option("--append", is_flag=True, help="Add records to splits that exist."),
    click.option("--again", is_flag=True, help="Append them even if the dataset has them already."),
    click.option("--new-classes", is_flag=True, help="Give classes that the dataset lacks the next ids."),
    workers_option,
    click.option("--dask", metavar="ADDRESS", help="Run on this Dask scheduler."),
    click.option("--dry-run", is_flag=True, help="Print the schema and the plan, and write nothing."),
)
_IMAGES = (
    click.option("--channels", type=int, metavar="1|3|4", help="The channels, in place of the inferred count."),
    click.option("--resize", metavar="HxW", help="Store them at this size."),
    click.option("--encoding", type=click.Choice(["raw", "png", "jpeg"]), help="How to store them."),
    click.option("--shorter-side", type=int, metavar="N", help="Shrink larger ones, keeping their proportions."),
    click.option("--pages", type=click.Choice(["first", "channels"]), help="What to take of a TIFF's pages."),
)


class Conversion(Command):
    """Takes what follows "--" as Beam's options, and notes the order of the other flags."""

    resumes = True

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        context.meta[_BEAM] = args[cut + 1 :]
        context.meta[_ORDER] = [given.name for given in self.make_parser(context).parse_args(args[:cut])[2]]
        return super().parse_args(context, args[:cut])

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        write_sections(self.get_params(context), context, formatter)

    def collect_usage_pieces(self, context: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(context), "[-- BEAM_OPTION...]"]


def converting(make_source: Callable[..., Any]) -> Callable[..., None]:
    """Turn a function from a source's own flags to that source into the body of a command."""

    @functools.wraps(make_source)
    def run(**given: Any) -> None:
        keywords = inspect.signature(sw.convert).parameters
        options = {name: given.pop(name) for name in list(given) if name in keywords}
        if options["stratify"] == "":  # The flag with no feature.
            options["stratify"] = True
        meta, step_values = click.get_current_context().meta, steps.take_values(given)
        source = steps.with_steps(
            make_source(**{k: v for k, v in given.items() if v is not None}), meta[_ORDER], step_values
        )
        result = sw.convert(source, beam_options=meta[_BEAM], **options)
        if result.dry_run:
            say(_schema_table(result.schema) + "\n")
        say(result)

    for option in reversed((*_IMAGES, *steps.OPTIONS, *_SHARED)):
        run = option(run)
    return run


def _schema_table(schema: "sw.Schema") -> str:
    rows = [
        (name, feature.describe(), feature.encoding, "has missing values" if feature.optional else "")
        for name, feature in schema.items()
    ]
    return table(("feature", "type", "stored as", ""), rows)
