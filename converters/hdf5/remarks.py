"""What a survey of segments tells the user: what a record is, the doubts, and what was changed or left out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shardwright.converters.hdf5 import doubts, siblings
from shardwright.converters.hdf5.choices import Choices
from shardwright.converters.hdf5.segments import Segment, longest
from shardwright.converters.source import LeftOut, by_text
from shardwright.errors import context as naming
from shardwright.errors import counted, listing, option

_MOST_ADVISED_FEATURES = 12


def record_phrase(segments: Sequence[Segment], choices: Choices) -> str:
    segment = longest(segments)
    layout, count = segment.layout, len({each.file for each in segments})
    name = layout.main_name
    place = segment.file.shown if count == 1 else counted(count, "file")
    if choices.per_group:
        place = f"each group {choices.per_group} of {place}"
    if len(layout.main.shape) == 1:
        return f"an entry of {name} in {place}"
    return f"an entry along axis {layout.axis} of {name} in {place}"


def layout_warnings(segments: Sequence[Segment], choices: Choices) -> list[str]:
    """The doubts about the longest segment, which speaks for all. It raises DataError where there is no doubt."""
    found = by_text((segment.file.shown, text) for segment in segments for text in segment.warnings)
    if dead := sorted({path for segment in segments for path in segment.layout.dead}):
        found.append(dead_link_warning(dead))
    segment = longest(segments)
    if choices.per_group:
        return found
    warning = None
    if not choices.features:
        with naming(segment.file.shown):
            warning = siblings.doubt(segment.layout, segment.outlines, choices.axis is not None)
    if warning is None and choices.axis is None:
        count = len({each.file for each in segments})
        evidence = doubts.Evidence(segment.layout, segment.outlines, segment.attributes, segment.convention, count)
        warning = doubts.doubt(evidence, choices.per_file)
    return [*found, f"{segment.file.shown}: {warning}"] if warning else found


def dead_link_warning(paths: Sequence[str]) -> str:
    return (
        f"{listing(paths, 3)} links to another file, which cannot be opened, so data may be missing. "
        f"Put that file in its place, or choose the datasets with {option('features')}."
    )


def turn_notes(segments: Sequence[Segment]) -> list[str]:
    layout = longest(segments).layout
    if layout.turn is None:
        return []
    data, labels = layout.turn.data.path, layout.turn.labels.path
    return [f"The samples lie along axis {layout.axis} of {data}, the only one that is as long as {labels}."]


def left_out_of(segments: Sequence[Segment]) -> list[LeftOut]:
    """Each with the option that says that it is not wanted."""
    longest_first = sorted(segments, key=lambda segment: -segment.layout.length)
    read = list(dict.fromkeys(field.name for segment in segments for field in segment.layout.fields))
    keep = option("features", read) if len(read) <= _MOST_ADVISED_FEATURES else option("features")
    items = merged(item for segment in longest_first for item in segment.layout.left_out)
    return [replace(item, advice=f"{item.advice} To go without it, name the rest: {keep}.".lstrip()) for item in items]


def merged(items: Iterable[LeftOut]) -> list[LeftOut]:
    """One for each name, with the first reason and the sum of the sizes."""
    by_name: dict[str, LeftOut] = {}
    for item in items:
        first = by_name.get(item.name)
        by_name[item.name] = replace(first, size=first.size + item.size) if first else item
    return list(by_name.values())


def unwritten_notes(paths: Iterable[str]) -> list[str]:
    names = sorted(paths)
    return [f"Parts of {listing(names)} were never written, and read as the fill value."] if names else []


def packing_notes(names: Iterable[str]) -> list[str]:
    packed = sorted(names)
    if not packed:
        return []
    return [
        f"Applied netCDF's packing, fill values and valid ranges to {listing(packed)} "
        f"({option('raw', True)} keeps stored values)."
    ]
