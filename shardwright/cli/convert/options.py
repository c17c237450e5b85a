"""What all `convert` commands share: their flags, the sections of their --help, and the run once they have a source.

The flags of steps come from `converters.steps`. They apply in the order in which they are given, and a detail such as
--step belongs to the last step before it that takes it. Nothing here may load NumPy, so that --help is quick.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, format_table, say, workers_option
from shardwright.converters.steps import STEPS, Detail, StepMethod
from shardwright.errors import option

# The steps that have a flag, and the flags that say more about them.
_STEPS = {name: step for name, step in STEPS.items() if step.metavar}
_DETAILS = {detail.name: detail for step in _STEPS.values() for detail in step.details}
_STEP_FLAGS: dict[str, StepMethod | Detail] = {
    name.replace("_", "-"): flag for name, flag in (_STEPS | _DETAILS).items()
}
# A source's own flags that no section names are those that answer its questions.
_ANSWERS = "Another reading of the source (a question or a note names these where they matter)"
_SECTIONS = {
    "Most conversions need only these": "output splits label mask feature dry-run",
    "Splits": "split split-by stratify ordered split-at split-column own-splits seed",
    "Types and checks": "image json cast reshape kind schema skip-bad strict",
    "Images": "shorter-side resize channels encoding pages",
    "Steps, which apply in the order given": " ".join(_STEP_FLAGS),
    "An existing dataset": "append again new-classes replace overwrite",
    "Shards": "shuffle shards shard-size compression",
    "Running": "workers dask verbose help",
    _ANSWERS: "",
}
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


class ConvertCommand(Command):
    """Takes what follows "--" as Beam's options, and notes the order of the other flags."""

    resumes = True

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        context.meta[_BEAM] = args[cut + 1 :]
        context.meta[_ORDER] = [given.name for given in self.make_parser(context).parse_args(args[:cut])[2]]
        return super().parse_args(context, args[:cut])

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        left = {
            max(flag.opts, key=len).removeprefix("--"): line
            for flag in self.get_params(context)
            if isinstance(flag, click.Option) and (line := flag.get_help_record(context))
        }
        for title, names in _SECTIONS.items():
            lines = (
                list(left.values()) if title == _ANSWERS else [left.pop(name) for name in names.split() if name in left]
            )
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)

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
        meta, texts = click.get_current_context().meta, {name: list(given.pop(name)) for name in (*_STEPS, *_DETAILS)}
        source = make_source(**{name: value for name, value in given.items() if value is not None})
        for asked in _sort_out([(name, texts[name].pop(0)) for name in meta[_ORDER] if name in texts]):
            source = source.with_step(asked.build())
        result = sw.convert(source, beam_options=meta[_BEAM], **options)
        if result.dry_run:
            say(_schema_table(result.schema) + "\n")
        say(result)

    steps = [
        click.option(f"--{name}", multiple=True, metavar=flag.metavar, help=flag.help)
        for name, flag in _STEP_FLAGS.items()
    ]
    for add_flag in reversed((*steps, *_SHARED)):
        run = add_flag(run)
    return run


@dataclass
class _AskedStep:
    """The flag of a step with its text, and the texts of its details."""

    name: str
    text: str
    details: dict[str, Any] = field(default_factory=dict)

    def add(self, detail: Detail, text: str) -> None:
        if detail.repeats:
            self.details.setdefault(detail.name, []).append(text)
        elif detail.name in self.details:
            raise sw.UsageError(f"{self} has {option(detail.name)} twice. Put each after its own step.")
        else:
            self.details[detail.name] = text

    def build(self) -> Any:
        step = _STEPS[self.name].load()
        keywords = inspect.signature(step).parameters
        for detail in _STEPS[self.name].details:
            if detail.name not in self.details and keywords[detail.name].default is inspect.Parameter.empty:
                raise sw.UsageError(f"{self} needs {option(detail.name)} {detail.metavar}.")
        return step.from_flag(self.text, **self.details)

    def __str__(self) -> str:
        return option(self.name, self.text)


def _sort_out(flags: Sequence[tuple[str, str]]) -> list[_AskedStep]:
    """From names and texts in the order given. A detail goes to the last step before it that takes it, or the next."""
    steps = {place: _AskedStep(name, text) for place, (name, text) in enumerate(flags) if name in _STEPS}
    for place, (name, text) in enumerate(flags):
        if place in steps:
            continue
        takers = [step_name for step_name, step in _STEPS.items() if _DETAILS[name] in step.details]
        places = [own for own, step in steps.items() if step.name in takers]
        if not places:
            raise sw.UsageError(f"{option(name)} needs {' or '.join(map(option, takers))}.")
        steps[max((own for own in places if own < place), default=places[0])].add(_DETAILS[name], text)
    return list(steps.values())


def _schema_table(schema: "sw.Schema") -> str:
    rows = [
        (name, feature.describe(), feature.encoding, "has missing values" if feature.optional else "")
        for name, feature in schema.items()
    ]
    return format_table(("feature", "type", "stored as", ""), rows)
