"""A manifest's schema and statistics as rows of text, for a terminal, a page or a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.blocks.checks import value_text
from shardwright.errors import counted, size_text
from shardwright.format import dtypes, statistics
from shardwright.format.feature import Feature, shape_text
from shardwright.format.manifest import Manifest
from shardwright.format.statistics import Statistics, Summary

FEATURE_HEADINGS = ("feature", "type", "missing", "values")
SPLIT_HEADINGS = ("split", "records", "shards", "size")


def number(value: float | None) -> str:
    return "n/a" if value is None else str(value) if isinstance(value, int) else f"{value:.5g}"


def merged(manifest: Manifest, split: str | None) -> Statistics:
    return statistics.merge(found for name, found in manifest.statistics.items() if split in (None, name))


def class_counts(feature: Feature, summary: Summary) -> dict[str, int]:
    """How many values each class has, by name. Classes that never occur are listed too."""
    found = summary.get("classes") or {}
    if feature.classes is None or not found:
        return dict(found)
    return {name: found.get(str(index), 0) for index, name in enumerate(feature.classes)}


def is_sampled(summary: Summary) -> bool:
    return bool(summary.get("sampled", 0) < summary.get("records", 0) - summary.get("missing", 0))


def value_lines(feature: Feature, summary: Summary) -> list[str]:
    lines = []
    classes = class_counts(feature, summary)
    if classes:
        total, ranked = sum(classes.values()), sorted(classes, key=classes.__getitem__, reverse=True)
        shares = [f"{name} ({classes[name] / total:.1%})" for name in ranked]
        lines.append(
            f"{counted(len(classes), 'class')}: "
            + ", ".join(shares if len(shares) <= 5 else [*shares[:3], "...", shares[-1]])
        )
    elif "min" in summary and dtypes.is_time(feature.dtype):
        low, high = np.array([summary["min"], summary["max"]]).view(feature.dtype)
        lines.append(f"{low} to {high}")
    elif "min" in summary:
        spread = f"mean {number(summary['mean'])}, sd {number(statistics.deviation(summary))}"
        lines.append(f"{number(summary['min'])} to {number(summary['max'])}, {spread}")
    elif "min_bytes" in summary:
        lines.append(f"{summary['min_bytes']:,} to {summary['max_bytes']:,} bytes")
    channels = [channel for channel in summary.get("channels", []) if "mean" in channel]
    if len(channels) > 1:
        means = " ".join(number(channel["mean"]) for channel in channels)
        lines.append(f"by channel: mean {means}, sd {' '.join(number(statistics.deviation(c)) for c in channels)}")
    if summary.get("nan") or summary.get("inf"):
        lines.append(f"{summary['nan']:,} NaN, {summary['inf']:,} infinite")
    if summary.get("min_shape") != summary.get("max_shape"):
        lines.append(f"shape {shape_text(summary['min_shape'])} to {shape_text(summary['max_shape'])}")
    if summary.get("sampled") and (is_sampled(summary) or feature.encoding == "image"):
        lines.append(f"(values sampled from {counted(summary['sampled'], 'record')})")
    return lines


def shown_value(value: Any, feature: Feature) -> str:
    """A value in a few words."""
    if value is None:
        return "(missing)"
    if isinstance(value, np.ndarray):
        items = ", ".join(value_text(item) for item in value.flat[:6])
        return (
            f"[{items}]"
            if value.ndim == 1 and value.size <= 6
            else f"{list(value.shape)}: {items}{', ...' * (value.size > 6)}"
        )
    return (
        f"{value} ({feature.classes[value]})"
        if feature.classes and 0 <= value < len(feature.classes)
        else value_text(value)
    )


def feature_rows(manifest: Manifest, split: str | None = None) -> list[tuple[str, ...]]:
    found = merged(manifest, split)
    rows: list[tuple[str, ...]] = []
    for name, feature in manifest.schema.items():
        summary = found.get(name, {})
        missing = (
            f"{summary['missing']:,} ({summary['missing'] / summary['records']:.1%})" if summary.get("missing") else ""
        )
        kind = feature.dtype + (shape_text(feature.shape) if feature.shape else "")
        kind += " provenance" if feature.provenance else "" if feature.kind == "array" else f" {feature.kind}"
        rows.append((name, kind, missing, "\n".join(value_lines(feature, summary))))
    return rows


def split_rows(manifest: Manifest) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for split, records in manifest.splits.items():
        shards = manifest.shards_of(split)
        packed = "".join(sorted({f" {shard.compression}" for shard in shards if shard.compression != "none"}))
        rows.append(
            (split, f"{records:,}", f"{len(shards):,}", size_text(sum(shard.bytes for shard in shards)) + packed)
        )
    return rows


def html_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        # The style is inline, and "$" is shielded, because notebooks align right and typeset mathematics.
        texts = (escape(cell).replace("\n", "<br>").replace("$", "<span>$</span>") for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

    return (
        f"<table><thead>{line('th', headings)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


def notebook_html(root: str, manifest: Manifest, split: str | None) -> str:
    title = escape(storage.shown(root) + (f", split {split}" if split else ""))
    tables = html_table(SPLIT_HEADINGS, split_rows(manifest)) + html_table(
        FEATURE_HEADINGS, feature_rows(manifest, split)
    )
    return f"<div><strong>{title}</strong>{tables}</div>"
