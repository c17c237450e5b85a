"""The flags that add steps to the source of any `convert` command. They apply in the order in which they are given."""

from collections.abc import Sequence
from typing import Any

import click

import shardwright as sw

OPTIONS = (
    click.option("--map", multiple=True, metavar="FILE.py:NAME", help="Step: change each record with this function."),
    click.option(
        "--filter", multiple=True, metavar="FILE.py:NAME", help="Step: keep the records for which it is true."
    ),
    click.option("--flat-map", multiple=True, metavar="FILE.py:NAME", help="Step: make any number of records of each."),
)
STEPS = ("map", "filter", "flat_map")


def take_values(given: dict[str, Any]) -> dict[str, Any]:
    """Remove the values of these flags from those of a command, and give them."""
    return {name: given.pop(name) for name in STEPS}


def with_steps(source: "sw.Source", order: Sequence[str], values: dict[str, Any]) -> "sw.Source":
    """`order` has a flag's name for each time that it was given."""
    from shardwright.converters.steps.user_code import InFile

    left = {name: list(values[name]) for name in STEPS}
    for name in order:
        if name in left:
            source = getattr(source, name)(InFile.parse(left[name].pop(0)))
    return source
