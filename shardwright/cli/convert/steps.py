"""The flags that add steps to the source of any `convert` command. They apply in the order in which they are given."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import click

import shardwright as sw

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
    from shardwright.converters.steps.user_code import InFile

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
