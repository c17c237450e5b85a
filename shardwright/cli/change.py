"""`shardwright delete` and `repair`."""

from typing import Any

import click

import shardwright as sw
from shardwright.cli.shell import Command, say, workers_option
from shardwright.errors import UsageError


@click.command(cls=Command)
@click.argument("dataset")
@click.argument("more", nargs=-1, metavar="")
@click.option(
    "--where",
    multiple=True,
    metavar="FEATURE=VALUE...",
    help="A record goes if each feature that is named has one of its values.",
)
@click.option("--keys", metavar="FILE", help="Or if its key is a line of FILE. A first line may name another feature.")
@click.option("--dry-run", is_flag=True, help="Count the records, and change nothing.")
@click.option(
    "--ignore-case/--no-ignore-case",
    default=None,
    help="Whether Ann@x.org, or that with spaces, matches ann@x.org. Asked where it matters.",
)
@click.option("--missing-ok", is_flag=True, help="Go on though some value matches no record.")
@workers_option
def delete(dataset: str, where: tuple[str, ...], more: tuple[str, ...], **options: Any) -> None:
    """Take records out of a dataset, for good."""
    values: dict[str, list[str]] = {}
    for text in (*where, *more):
        name, has_value, value = text.partition("=")
        if not has_value or not where:
            raise UsageError(f"Expected --where FEATURE=VALUE, as in --where id=17 --where id=18, not {text!r}.")
        values.setdefault(name, []).append(value)
    say(sw.delete(dataset, values, **options))


@click.command(cls=Command)
@click.argument("dataset")
@click.option("--source", metavar="PATH", help="Where the source is now, if it has moved.")
@workers_option
def repair(dataset: str, **options: Any) -> None:
    """Rebuild damaged or missing shards and indexes."""
    say(sw.repair(dataset, **options))
