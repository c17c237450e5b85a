"""A source with steps, built again from what a manifest records. That never includes a function."""

from collections.abc import Callable, Mapping
from typing import Any

from shardwright.converters.source import Source
from shardwright.converters.steps import specs

Described = Mapping[str, Any]
_WITHOUT_CODE = (specs.Join.method, specs.Windows.method, specs.Tiles.method, specs.Pack.method)


def is_on_record(described: Described, source_is_on_record: Callable[[Described], bool]) -> bool:
    steps = described["steps"]
    tables = [step["table"] for step in steps if isinstance(step.get("table"), Mapping)]
    if not all(step["step"] in _WITHOUT_CODE for step in steps):
        return False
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
