"""A source with steps, built again from what a manifest records. That never includes a function."""

from collections.abc import Callable, Mapping
from typing import Any

from shardwright.converters.source import Source
from shardwright.converters.steps import specs

Described = Mapping[str, Any]
# The steps without code, and the keys that each needs.
_KEYS = {
    specs.Join.method: {"table", "on"},
    specs.Windows.method: {"size", "stride"},
    specs.Tiles.method: {"size", "stride"},
    specs.Pack.method: {"name", "length"},
}


def _is_step(step: Any) -> bool:
    """Whether it is one without code, and whole."""
    return isinstance(step, Mapping) and str(step.get("step")) in _KEYS and step.keys() >= _KEYS[step["step"]]


def is_on_record(described: Described, source_is_on_record: Callable[[Described], bool]) -> bool:
    steps = described.get("steps")
    if not isinstance(described.get("source"), Mapping) or not isinstance(steps, list) or not all(map(_is_step, steps)):
        return False
    tables = [step["table"] for step in steps if isinstance(step.get("table"), Mapping)]
    return all(map(source_is_on_record, [described["source"], *tables]))


def rebuilt(described: Described, rebuilt_source: Callable[[Described], Source]) -> Source:
    source = rebuilt_source(described["source"])
    for step in described["steps"]:
        if step["step"] == specs.Join.method:
            table = step["table"]
            source = source.join(rebuilt_source(table) if isinstance(table, Mapping) else table, step["on"])
        elif step["step"] == specs.Windows.method:
            source = source.windows(step["size"], step["stride"], step.get("by"))
        elif step["step"] == specs.Tiles.method:
            source = source.tiles(step["size"], step["stride"])
        else:
            source = source.pack(step["name"], step["length"])
    return source
