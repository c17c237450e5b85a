"""A manifest's schema and statistics as rows of text, for a terminal, a page or a notebook. No shard is read."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.checks import value_text
from shardwright.errors import counted, listing, size_text
from shardwright.format import statistics
from shardwright.format.manifest import Manifest
from shardwright.format.statistics import Statistics, Summary
from shardwright.schema import dtypes
from shardwright.schema.feature import Feature, shape_text
from shardwright.schema.kinds import Kind

FEATURE_HEADINGS = ("feature", "type", "missing", "values")
SPLIT_HEADINGS = ("split", "records", "shards", "size")
_LISTED_CLASSES = 5  # Of more, only the commonest few and the rarest are named.
_COMMONEST_CLASSES = 3
_LISTED_ELEMENTS = 6
_SHOWN_JSON = 200  # Characters.


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, int):
        return str(value)
    return f"{value:.5g}"


def title(name: str, split: str | None) -> str:
    if split:
        return f"{name}, split {split}"
    return name


def split_statistics(manifest: Manifest, split: str | None) -> Statistics:
    """The statistics of one split, or of all together."""
    return statistics.merge(found for name, found in manifest.statistics.items() if split in (None, name))


def class_counts(feature: Feature, summary: Summary) -> dict[str, int]:
    """How many values each class has, by name. Classes that never occur are listed too."""
    found = summary.get("classes") or {}
    if feature.classes is None or not found:
        return dict(found)
    return {name: found.get(str(index), 0) for index, name in enumerate(feature.classes)}


def _value_lines(feature: Feature, summary: Summary) -> Iterator[str]:
    """What a feature's statistics say, a phrase a line."""
    if overview := _overview(feature, summary):
        yield overview
    channels = [channel for channel in summary.get("channels", []) if "mean" in channel]
    if len(channels) > 1:
        means = " ".join(number(channel["mean"]) for channel in channels)
        deviations = " ".join(number(statistics.deviation(channel)) for channel in channels)
        yield f"by channel: mean {means}, sd {deviations}"
    if summary.get("nan") or summary.get("inf"):
        yield f"{summary['nan']:,} NaN, {summary['inf']:,} infinite"
    if summary.get("min_shape") != summary.get("max_shape"):
        yield f"shape {shape_text(summary['min_shape'])} to {shape_text(summary['max_shape'])}"
    sampled, present = summary.get("sampled", 0), summary.get("records", 0) - summary.get("missing", 0)
    if sampled and (sampled < present or feature.encoding == "image"):  # Of an image file, only some pixels count.
        yield f"(values sampled from {counted(sampled, 'record')})"


def _meaning_lines(feature: Feature) -> Iterator[str]:
    if feature.units:
        yield f"units: {feature.units}"
    if feature.columns:
        yield f"columns: {listing(feature.columns)}"
    if feature.axes and any(feature.axes):
        yield f"axes: {'; '.join(axis or '?' for axis in feature.axes)}"
    if feature.swap:
        yield f"a mirror swaps {listing([f'{first} with {second}' for first, second in feature.swap])}"
    if feature.groups:
        yield "groups the records: those that share a value are in one split"


def _overview(feature: Feature, summary: Summary) -> str | None:
    if classes := class_counts(feature, summary):
        return _balance(classes)
    if "min" in summary and dtypes.is_time(feature.dtype):
        low, high = np.array([summary["min"], summary["max"]]).view(feature.dtype)
        return f"{low} to {high}"
    if "min" in summary:
        spread = f"mean {number(summary['mean'])}, sd {number(statistics.deviation(summary))}"
        return f"{number(summary['min'])} to {number(summary['max'])}, {spread}"
    if "min_bytes" in summary:
        return f"{summary['min_bytes']:,} to {summary['max_bytes']:,} bytes"
    return None


def _balance(classes: Mapping[str, int]) -> str:
    total = sum(classes.values())
    ranked = sorted(classes, key=classes.__getitem__, reverse=True)
    shares = [f"{name} ({classes[name] / total:.1%})" for name in ranked]
    if len(shares) > _LISTED_CLASSES:
        shares = [*shares[:_COMMONEST_CLASSES], "...", shares[-1]]
    return f"{counted(len(classes), 'class')}: {', '.join(shares)}"


def shown_value(value: Any, feature: Feature) -> str:
    """A value in a few words."""
    if value is None:
        return "(missing)"
    if feature.traits.holds_json:
        text = json.dumps(value, ensure_ascii=False)
        return text if len(text) <= _SHOWN_JSON else text[: _SHOWN_JSON - len("...")] + "..."
    if isinstance(value, np.ndarray):
        elements = ", ".join(shown_value(element, feature) for element in value.flat[:_LISTED_ELEMENTS])
        if value.size > _LISTED_ELEMENTS:
            return f"{list(value.shape)}: {elements}, ..."
        if value.ndim == 1:
            return f"[{elements}]"
        return f"{list(value.shape)}: {elements}"
    if feature.classes and 0 <= value < len(feature.classes):
        return f"{value} ({feature.classes[int(value)]})"
    return value_text(value)


def feature_rows(
    manifest: Manifest, split: str | None = None, more: Mapping[str, Sequence[str]] | None = None
) -> list[tuple[str, ...]]:
    """A row for each feature, under `FEATURE_HEADINGS`. `more` has further lines on the values of some."""
    found = split_statistics(manifest, split)
    rows: list[tuple[str, ...]] = []
    for name, feature in manifest.schema.items():
        summary = found.get(name, {})
        missing = ""
        if summary.get("missing"):
            missing = f"{summary['missing']:,} ({summary['missing'] / summary['records']:.1%})"
        lines = [*_value_lines(feature, summary), *_meaning_lines(feature), *(more or {}).get(name, ())]
        rows.append((name, _type_text(feature), missing, "\n".join(lines)))
    return rows


def _type_text(feature: Feature) -> str:
    if feature.traits.holds_json:
        return feature.kind
    text = feature.dtype
    if feature.shape:
        text += shape_text(feature.shape)
    if feature.provenance:
        return f"{text} provenance"
    if feature.traits == Kind():  # A kind with no trait says nothing that the dtype and shape do not.
        return text
    return f"{text} {feature.kind}"


def split_rows(manifest: Manifest) -> list[tuple[str, ...]]:
    """A row for each split, under `SPLIT_HEADINGS`."""
    rows: list[tuple[str, ...]] = []
    for split, records in manifest.splits.items():
        shards = manifest.shards_of(split)
        compressions = sorted({shard.compression for shard in shards} - {"none"})
        size = " ".join([size_text(sum(shard.bytes for shard in shards)), *compressions])
        rows.append((split, f"{records:,}", f"{len(shards):,}", size))
    return rows


def html_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "".join(_html_row("td", row) for row in rows)
    return f"<table><thead>{_html_row('th', headings)}</thead><tbody>{body}</tbody></table>"


def _html_row(tag: str, cells: Sequence[str]) -> str:
    # The style is inline, and "$" is shielded, because notebooks align right and typeset mathematics.
    texts = (escape(cell).replace("\n", "<br>").replace("$", "<span>$</span>") for cell in cells)
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"


def notebook_html(root: str, manifest: Manifest, split: str | None) -> str:
    splits = html_table(SPLIT_HEADINGS, split_rows(manifest))
    features = html_table(FEATURE_HEADINGS, feature_rows(manifest, split))
    return f"<div><strong>{escape(title(storage.shown(root), split))}</strong>{splits}{features}</div>"
