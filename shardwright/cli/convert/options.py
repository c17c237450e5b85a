"""The flags that all `convert` commands share, and what each does once it has its source.

The flags that add steps to the source of any `convert` command. They apply in the order in which they are given.

The flags of a `convert` command in its --help, by task.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, say, table, workers_option

# A source's own flags that no section names are those that answer its questions.
_ANSWERS = "Another reading of the source (a question or a note names these where they matter)"
_SECTIONS = {
    "Most conversions need only these": "output splits label mask feature dry-run",
    "Splits": "split split-by stratify ordered split-at split-column own-splits seed",
    "Types and checks": "image json cast reshape kind schema skip-bad strict",
    "Images": "shorter-side resize channels encoding pages",
    "Steps, which apply in the order given": "map filter flat-map join on tiles windows step by pack",
    "An existing dataset": "append again new-classes replace overwrite",
    "Shards": "shuffle shards shard-size compression",
    "Running": "workers dask verbose help",
    _ANSWERS: "",
}


def write_sections(options: list[click.Parameter], context: click.Context, formatter: click.HelpFormatter) -> None:
    left = {
        max(option.opts, key=len).removeprefix("--"): line
        for option in options
        if isinstance(option, click.Option) and (line := option.get_help_record(context))
    }
    for title, names in _SECTIONS.items():
        lines = list(left.values()) if title == _ANSWERS else [left.pop(name) for name in names.split() if name in left]
        if lines:
            with formatter.section(title):
                formatter.write_dl(lines)


OPTIONS = (
    click.option("--map", multiple=True, metavar="FILE.py:NAME", help="Change each record with this function."),
    click.option("--filter", multiple=True, metavar="FILE.py:NAME", help="Keep the records for which it is true."),
    click.option("--flat-map", multiple=True, metavar="FILE.py:NAME", help="Make any number of records of each."),
    click.option("--join", multiple=True, metavar="TABLE", help="Add the row of TABLE with the record's key."),
    click.option("--on", multiple=True, metavar="KEY[=COLUMN]", help="That key, and its name in the table if not KEY."),
    click.option("--tiles", multiple=True, metavar="SIZE", help="Cut pictures into tiles, as 256 or 256x512."),
    click.option("--windows", multiple=True, type=int, metavar="N", help="Stack each N consecutive records."),
    click.option("--step", multiple=True, metavar="N", help="The distance between tiles (their size) or windows (1)."),
    click.option("--by", multiple=True, metavar="FEATURE|none", help="Keep each window within one value of FEATURE."),
    click.option("--pack", multiple=True, metavar="NAME=N", help="Fill rows of N with the sequences of NAME."),
)
STEPS = ("map", "filter", "flat_map", "join", "tiles", "windows", "pack")
# The flags that say more about a step, and the steps that take each.
_DETAILS = {"on": ("join",), "step": ("tiles", "windows"), "by": ("windows",)}


@dataclass
class _Asked:
    """A step's flag: where it stands among the flags, its value, and the values of its details."""

    place: int
    name: str
    value: Any
    details: dict[str, list[str]] = field(default_factory=dict)

    def only(self, detail: str) -> str | None:
        values = self.details.get(detail, [])
        if len(values) > 1:
            raise sw.UsageError(f"--{self.name} {self.value} has --{detail} twice. Put each after its own step.")
        return values[0] if values else None


def take_values(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the values of these flags from those of a command, and give them."""
    return {name: given.pop(name) for name in (*STEPS, *_DETAILS)}


def with_steps(source: "sw.Source", order: Sequence[str], values: dict[str, Any]) -> "sw.Source":
    """`order` has a flag's name for each time that it was given."""
    left = {name: list(given) for name, given in values.items()}
    steps = [_Asked(place, name, left[name].pop(0)) for place, name in enumerate(order) if name in STEPS]
    for place, name in enumerate(order):
        if name in _DETAILS:
            _owner(steps, name, place).details.setdefault(name, []).append(left[name].pop(0))
    for step in steps:
        source = _with_step(source, step)
    return source


def _owner(steps: Sequence[_Asked], detail: str, place: int) -> _Asked:
    """The last step before a detail that takes it, or else the first after it."""
    takers = [step for step in steps if step.name in _DETAILS[detail]]
    if not takers:
        raise sw.UsageError(f"--{detail} needs {' or '.join(f'--{name}' for name in _DETAILS[detail])}.")
    earlier = [step for step in takers if step.place < place]
    return earlier[-1] if earlier else takers[0]


def _with_step(source: "sw.Source", step: _Asked) -> "sw.Source":
    from shardwright.pipelines.steps.user_code import InFile

    if step.name == "join":
        key = step.only("on")
        if key is None:
            raise sw.UsageError(f"--join {step.value} needs --on KEY, the feature that both sides have.")
        return source.join(step.value, key)
    if step.name == "tiles":
        return source.tiles(step.value, step.only("step"))
    if step.name == "windows":
        distance = step.only("step") or "1"
        if not distance.isdecimal():
            raise sw.UsageError(f"--step is a whole number of records, not {distance!r}.")
        return source.windows(step.value, int(distance), step.details.get("by"))
    if step.name == "pack":
        name, _, length = step.value.rpartition("=")
        if not name or not length.isdecimal():
            raise sw.UsageError(f"--pack takes a feature and a length, as in tokens=2048, not {step.value!r}.")
        return source.pack(name, int(length))
    stepped: sw.Source = getattr(source, step.name)(InFile.parse(step.value))
    return stepped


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
        meta, step_values = click.get_current_context().meta, take_values(given)
        source = with_steps(make_source(**{k: v for k, v in given.items() if v is not None}), meta[_ORDER], step_values)
        result = sw.convert(source, beam_options=meta[_BEAM], **options)
        if result.dry_run:
            say(_schema_table(result.schema) + "\n")
        say(result)

    for option in reversed((*OPTIONS, *_SHARED)):
        run = option(run)
    return run


def _schema_table(schema: "sw.Schema") -> str:
    rows = [
        (name, feature.describe(), feature.encoding, "has missing values" if feature.optional else "")
        for name, feature in schema.items()
    ]
    return table(("feature", "type", "stored as", ""), rows)
