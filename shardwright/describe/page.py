"""One self-contained HTML page about a dataset. It has no script, and all of the user's text is escaped.

Its charts, boxes and points are plain elements, which its style sheet draws.
"""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Protocol

import numpy as np

from shardwright.blocks.coordinates import first_image, is_beside
from shardwright.describe import summary
from shardwright.describe.details import Details, length_axis
from shardwright.describe.pictures import Thumbnail, has_marks, is_drawn, marks, thumbnails
from shardwright.errors import DataError, StorageError, counted, listing
from shardwright.format.hashing import mix
from shardwright.format.manifest import Manifest
from shardwright.format.statistics import Statistics
from shardwright.schema import dtypes
from shardwright.schema.dtypes import Array
from shardwright.schema.feature import Feature

Record = Mapping[str, Any]

_SAMPLE_RECORDS = 2000
_SAMPLE_BYTES = 64 << 20
_DRAWS = 8 * _SAMPLE_RECORDS  # Draws repeat, so it takes many more to reach nearly every record of a small dataset.
_SEED = 1
# The most that the page shows of each thing.
_CARDS = 16
_CAPTION_LINES = 4
_TABLE_ROWS = 10
_FEATURES = 60
_PROBLEMS = 100

_BARS = 12
_BINS = 24
_VALUES_A_RECORD = 512
_LABEL_LETTERS = 80
_LOWEST_BIN = 2  # In percent, so that a bin with few values does not look empty.

# The longer side of a thumbnail, in pixels. One with boxes or points is shown at that size.
_SIDE, _MARKED_SIDE = 192, 264

_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    '<meta http-equiv="Content-Security-Policy" '
    """content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">"""
)
_STYLE = """
:root { color-scheme: light dark; --line: #8883; --soft: #777; --bar: #3b76c4; }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 28px auto; padding: 0 20px; }
h1 { margin: 0; font-size: 26px; overflow-wrap: anywhere; } h2 { margin: 26px 0 8px; font-size: 17px; }
p { margin: 4px 0; } .soft, figcaption, th { color: var(--soft); }
table { border-collapse: collapse; margin-bottom: 12px; font-variant-numeric: tabular-nums; }
td, th { padding: 4px 22px 4px 0; border-bottom: 1px solid var(--line); vertical-align: top; overflow-wrap: anywhere; }
.scroll { overflow-x: auto; } .scroll td, .scroll th { white-space: nowrap; }
.cards { display: flex; flex-wrap: wrap; gap: 12px; } figure { margin: 0; }
.chart { width: 242px; padding: 10px 12px; border: 1px solid var(--line); border-radius: 6px; overflow-wrap: anywhere; }
.bins { display: flex; align-items: end; gap: 1px; height: 80px; margin-top: 6px; }
.bins i { flex: 1; } i { display: block; background: var(--bar); }
.ends { display: flex; justify-content: space-between; }
.bars { display: grid; grid-template-columns: fit-content(40%) 1fr auto; gap: 1px 8px; align-items: center; }
.bars span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; } .bars i { height: 10px; }
.sample img { width: 128px; height: 128px; object-fit: contain; image-rendering: pixelated; margin-right: 2px; }
.marked { display: inline-block; position: relative; overflow: hidden; vertical-align: top; margin-right: 2px; }
.marked img { display: block; width: 100%; height: 100%; object-fit: fill; margin: 0; }
.marked span { position: absolute; box-sizing: border-box; } .box { border: 2px solid hsl(var(--hue) 90% 60%); }
.box span { left: -2px; padding: 0 3px; font-size: 11px; line-height: 14px; white-space: nowrap; color: #000; }
.box span { background: hsl(var(--hue) 90% 60%); } .above { bottom: 100%; } .within { top: 0; }
.point { width: 7px; height: 7px; margin: -3.5px; border: 1px solid #000; border-radius: 50%; background: #ff0; }
.sample figcaption { width: 0; min-width: 100%; font-size: 12px; overflow-wrap: anywhere; }
.error, .warning { border-left: 4px solid #c8372d; padding: 2px 10px; margin: 8px 0; }
.warning { border-color: #d99a00; }
"""


class Split(Protocol):
    """The records of a split, by position."""

    def __len__(self) -> int: ...

    def __getitem__(self, position: int, /) -> dict[str, Any]: ...


@dataclass(frozen=True)
class ShownProblem:
    """A problem of a validation, as text."""

    severity: str
    headline: str
    examples: Sequence[str]


def render(
    title: str,
    manifest: Manifest,
    split: str | None,
    splits: Sequence[Split],
    problems: Sequence[ShownProblem],
    details: Details,
) -> str:
    """`splits` are the ones to take samples from, and `problems` come from a validation of the whole dataset."""
    records = list(_sample(splits))
    schema, statistics = manifest.schema, summary.split_statistics(manifest, split)
    count = sum(manifest.splits.values())
    sections = {
        "Splits": summary.html_table(summary.SPLIT_HEADINGS, summary.split_rows(manifest)),
        "Schema": summary.html_table(summary.FEATURE_HEADINGS, summary.feature_rows(manifest, split, details.lines())),
        "Problems": _problems(problems, count),
        "Samples": _samples(records, schema),
        "Class balance": _balances(schema, statistics),
        "Histograms": _histograms(records, schema, statistics),
        "Lengths": _lengths(records, schema),
    }
    body = "".join(f"<h2>{heading}</h2>{section}" for heading, section in sections.items() if section)
    name = escape(summary.title(os.path.basename(title), split))
    totals = [counted(count, "record"), counted(len(schema), "feature"), counted(len(manifest.shards), "shard")]
    return (
        f"{_HEAD}<title>{name}</title><style>{_STYLE}</style><h1>{name}</h1>{_soft(', '.join(totals))}{body}</html>\n"
    )


def _soft(text: str) -> str:
    return f'<p class="soft">{escape(text)}</p>'


def _cards(figures: Sequence[str]) -> str:
    return f'<div class="cards">{"".join(figures)}</div>'


def _sample(splits: Sequence[Split]) -> Iterator[Record]:
    """Seeded random records. Damaged ones are passed over: the problems tell of them."""
    ends = np.cumsum([len(split) for split in splits])
    if not ends[-1]:
        return
    draws = mix(np.arange(_DRAWS), _SEED) % np.uint64(ends[-1])
    positions = list(dict.fromkeys(draws.tolist()))[:_SAMPLE_RECORDS]
    size = 0
    for count, position in enumerate(positions):
        which = int(np.searchsorted(ends, position, side="right"))
        try:
            record = splits[which][position - ends[which]]  # Counted from that split's end.
        except StorageError:
            raise
        except DataError:
            continue
        yield record
        size += sum(map(_bytes_of, record.values()))
        if size > _SAMPLE_BYTES and count >= _CARDS:
            return


def _bytes_of(value: Any) -> int:
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, list | dict):
        return sum(map(_bytes_of, value.values() if isinstance(value, dict) else value)) + len(value)
    return int(getattr(value, "nbytes", 0))


def _problems(problems: Sequence[ShownProblem], records: int) -> str:
    if not problems:
        return f"<p>None. All {counted(records, 'record')} were checked.</p>"
    boxes = []
    for problem in problems[:_PROBLEMS]:
        headline = f"<p><b>{problem.severity}</b> {escape(problem.headline)}</p>"
        boxes.append(f'<div class="{problem.severity}">{headline}{"".join(map(_soft, problem.examples))}</div>')
    return "".join(boxes)


def _samples(records: Sequence[Record], schema: Mapping[str, Feature]) -> str:
    """A card for each record if there are pictures, and otherwise a table."""
    pictures = [name for name, feature in schema.items() if is_drawn(feature)]
    others = [name for name, feature in schema.items() if not is_drawn(feature)]
    if not pictures:
        names = others[:_FEATURES]
        rows = [[summary.shown_value(record[name], schema[name]) for name in names] for record in records[:_TABLE_ROWS]]
        return f'<div class="scroll">{summary.html_table(names, rows)}</div>'
    if has_marks(schema):  # The picture shows the objects, so the caption is for what else there is.
        lists = [name for name in others if schema[name].traits.coordinates]
        others = [name for name in others if name not in lists and not _is_of_objects(name, schema[name], lists)]
    cards = _cards([_card(record, schema, others[:_CAPTION_LINES]) for record in records[:_CARDS]])
    if len(pictures) > 1:
        return _soft(f"Left to right: {', '.join(pictures)}") + cards
    return cards


def _is_of_objects(name: str, feature: Feature, lists: Sequence[str]) -> bool:
    return bool(feature.shape) and any("/" in own and is_beside(own, name) for own in lists)


def _image(name: str, thumbnail: Thumbnail) -> str:
    return f'<img src="{thumbnail.url}" alt="{escape(name)}" title="{escape(name)}">'


def _marked_image(name: str, thumbnail: Thumbnail, drawn: str) -> str:
    width, height = (_MARKED_SIDE * side / max(thumbnail.size) for side in thumbnail.size)
    size = f"width:{width:.0f}px;height:{height:.0f}px"
    return f'<span class="marked" style="{size}">{_image(name, thumbnail)}{drawn}</span>'


def _card(record: Record, schema: Mapping[str, Feature], captioned: Sequence[str]) -> str:
    shown = thumbnails(record, schema, _MARKED_SIDE if has_marks(schema) else _SIDE)
    flat = [name for name, thumbnail in shown.items() if not thumbnail.slice]
    if has_marks(schema) and flat:
        images = [name for name in flat if schema[name].traits.spatial_axes] or flat
        first = first_image({name: schema[name] for name in images}) or images[0]
        drawn = marks(record, schema, shown[first].size)
        pictures = [
            _marked_image(name, thumbnail, drawn if name in images else "") for name, thumbnail in shown.items()
        ]
    else:
        pictures = [_image(name, thumbnail) for name, thumbnail in shown.items()]
    lines = list(dict.fromkeys(thumbnail.slice for thumbnail in shown.values() if thumbnail.slice))
    lines += [f"{name}: {summary.shown_value(record[name], schema[name])}" for name in captioned]
    caption = "<br>".join(map(escape, lines))
    return f'<figure class="sample">{"".join(pictures)}<figcaption>{caption}</figcaption></figure>'


def _balances(schema: Mapping[str, Feature], statistics: Statistics) -> str:
    figures = []
    for name, feature in schema.items():
        counts = summary.class_counts(feature, statistics.get(name, {}))
        if counts:
            figures.append(_bar_chart(name, counts))
    if not figures:
        return ""
    return _cards(figures)


def _histograms(records: Sequence[Record], schema: Mapping[str, Feature], statistics: Statistics) -> str:
    """For the features that have no class balance."""
    names = [name for name in schema if not schema[name].provenance and not statistics.get(name, {}).get("classes")]
    figures = []
    for name in names[:_FEATURES]:
        figure = _chart(name, schema[name], [record[name] for record in records if record[name] is not None])
        if figure:
            figures.append(figure)
    if not figures:
        return ""
    note = f"From {counted(len(records), 'sampled record')}"
    if len(names) > _FEATURES:
        note += f", for the first {_FEATURES} features"
    return _soft(f"{note}.") + _cards(figures)


def _lengths(records: Sequence[Record], schema: Mapping[str, Feature]) -> str:
    """Features of the same length in every record, such as boxes and their labels, share a histogram."""
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, feature in list(schema.items())[:_FEATURES]:
        axis = length_axis(feature)
        if axis is not None and not feature.provenance:
            lengths = tuple(record[name].shape[axis] for record in records if record[name] is not None)
            alike.setdefault(lengths, []).append(name)
    figures = [_length_chart(listing(names, 3), own) for own, names in alike.items() if len(set(own)) > 1]
    if not figures:
        return ""
    return _soft(f"From {counted(len(records), 'sampled record')}.") + _cards(figures)


def _bar_chart(name: str, counts: Mapping[str, int]) -> str:
    """The share of each label: all of them in their order, or else the commonest."""
    labels = list(counts)
    if len(labels) > _BARS:
        labels.sort(key=counts.__getitem__, reverse=True)
    top, total = max(counts.values()) or 1, sum(counts.values()) or 1
    rows = "".join(
        f'<span title="{escape(label)}">{escape(label)}</span><i style="width:{100 * counts[label] / top:.1f}%"></i>'
        f'<span class="soft">{counts[label] / total:.1%}</span>'
        for label in labels[:_BARS]
    )
    body = f'<div class="bars">{rows}</div>'
    if len(labels) > _BARS:
        body += f'<p class="soft">and {len(labels) - _BARS:,} more, down to {counts[labels[-1]] / total:.2%}</p>'
    return _figure(name, body)


def _chart(name: str, feature: Feature, values: Sequence[Any]) -> str | None:
    """The chart that suits some records' values; None if none would tell anything."""
    if not values or feature.dtype in ("bytes", *dtypes.COMPLEX) or feature.traits.holds_json:
        return None
    elements = np.concatenate([_thin_out(value) for value in values])
    if feature.dtype in ("text", "bool"):
        counts = Counter(str(element)[:_LABEL_LETTERS] for element in elements)
        if max(counts.values(), default=0) <= 1:
            return None
        return _bar_chart(name, dict(counts.most_common()))
    if dtypes.is_time(feature.dtype):
        elements = elements[~np.isnat(elements)]
    with np.errstate(all="ignore"):
        numbers = elements.astype(np.float64)
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            return None
        return _histogram(name, feature.dtype, numbers)


def _length_chart(name: str, sizes: Sequence[int]) -> str:
    return _histogram(name, "int64", np.array(sizes, np.float64))


def _thin_out(value: Any) -> Array:
    """Some evenly spaced elements. The step is odd, so as not to fall in with rows whose length is a power of two."""
    step = (1 + np.size(value) // _VALUES_A_RECORD) | 1
    return np.ravel(value)[::step]


def _histogram(name: str, dtype: str, numbers: Array) -> str:
    low, high = float(numbers.min()), float(numbers.max())
    bins = _BINS
    if dtype in dtypes.INTEGERS:
        bins = min(_BINS, int(high - low) + 1)
    span = high / 2 - low / 2  # Halved, so that it cannot overflow.
    places = (numbers / 2 - low / 2) / (span or 1)
    counts = np.bincount(np.minimum(places * bins, bins - 1).astype(int), minlength=bins)
    heights = np.where(counts > 0, np.maximum(_LOWEST_BIN, 100 * counts / counts.max()), 0)
    columns = "".join(
        f'<i style="height:{height:.1f}%" title="{count:,}"></i>' for count, height in zip(counts, heights, strict=True)
    )
    ends = f"<span>{_end(low, dtype)}</span><span>{_end(high, dtype)}</span>"
    return _figure(name, f'<div class="bins">{columns}</div><div class="ends soft">{ends}</div>')


def _end(value: float, dtype: str) -> str:
    if dtypes.is_time(dtype):
        return str(np.int64(value).view(dtype))
    return f"{value:.5g}"


def _figure(name: str, body: str) -> str:
    return f'<figure class="chart"><b>{escape(name)}</b>{body}</figure>'
