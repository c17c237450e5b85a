"""The flags of a `convert` command in its --help, by task."""

import click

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
