"""One self-contained HTML page about a dataset. It has no script, and all of the user's text is escaped."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, Protocol

import numpy as np

from shardwright.describe import summary
from shardwright.describe.pictures import thumbnails
from shardwright.errors import DataError, counted
from shardwright.format import dtypes
from shardwright.format.feature import Feature
from shardwright.format.hashing import mix
from shardwright.format.manifest import Manifest
from shardwright.format.resemblance import looks_like_picture

_SAMPLE, _SAMPLE_BYTES, _SHOWN, _VALUES_A_RECORD, _BINS, _BARS, _CHARTS = 2000, 64 << 20, 16, 512, 24, 12, 60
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
    severity: str
    headline: str
    examples: Sequence[str]


def render(
    title: str, manifest: Manifest, split: str | None, splits: Sequence[Split], problems: Sequence[ShownProblem]
) -> str:
    """`splits` are the ones to take samples from, and `problems` come from a validation of the whole dataset."""
    records = list(_sample(splits))
    schema, found = manifest.schema, summary.merged(manifest, split)
    balances = [
        _bars(name, counts)
        for name, feature in schema.items()
        if (counts := summary.class_counts(feature, found.get(name, {})))
    ]
    others = [
        name for name, feature in schema.items() if not feature.provenance and not found.get(name, {}).get("classes")
    ]
    charts = list(
        filter(
            None,
            (
                _chart(name, schema[name], [r[name] for r in records if r[name] is not None])
                for name in others[:_CHARTS]
            ),
        )
    )
    note = f"From {counted(len(records), 'sampled record')}" + (
        f", for the first {_CHARTS} features." if len(others) > _CHARTS else "."
    )
    sections = {
        "Splits": summary.html_table(summary.SPLIT_HEADINGS, summary.split_rows(manifest)),
        "Schema": summary.html_table(summary.FEATURE_HEADINGS, summary.feature_rows(manifest, split)),
        "Problems": _problems(problems, sum(manifest.splits.values())),
        "Samples": _samples(records[:_SHOWN], schema),
        "Class balance": balances and f'<div class="cards">{"".join(balances)}</div>',
        "Histograms": charts and f'<p class="soft">{note}</p><div class="cards">{"".join(charts)}</div>',
    }
    name = escape(os.path.basename(title) + (f", split {split}" if split else ""))
    totals = (
        f"{counted(sum(manifest.splits.values()), 'record')}, {counted(len(schema), 'feature')}, "
        f"{counted(len(manifest.shards), 'shard')}"
    )
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
        "style-src 'unsafe-inline'\">"
        f'<title>{name}</title><style>{_STYLE}</style><h1>{name}</h1><p class="soft">{totals}</p>'
        + "".join(f"<h2>{heading}</h2>{body}" for heading, body in sections.items() if body)
        + "</html>\n"
    )


def _sample(splits: Sequence[Split]) -> Iterator[dict[str, Any]]:
    """Seeded random records. Damaged ones are passed over: the problems tell of them."""
    ends = np.cumsum([len(data) for data in splits])
    picks = dict.fromkeys((mix(np.arange(8 * _SAMPLE), 1) % np.uint64(max(1, ends[-1]))).tolist() if ends[-1] else ())
    size = 0
    for count, pick in enumerate(list(picks)[:_SAMPLE]):
        which = int(np.searchsorted(ends, pick, side="right"))
        try:
            record = splits[which][pick - ends[which]]
        except DataError:
            continue
        yield record
        size += sum(
            len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0) for value in record.values()
        )
        if size > _SAMPLE_BYTES and count >= _SHOWN:
            return


def _problems(problems: Sequence[ShownProblem], records: int) -> str:
    if not problems:
        return f"<p>None. All {counted(records, 'record')} were checked.</p>"
    return "".join(
        f'<div class="{problem.severity}"><p><b>{problem.severity}</b> {escape(problem.headline)}</p>'
        + "".join(f'<p class="soft">{escape(example)}</p>' for example in problem.examples)
        + "</div>"
        for problem in problems[:100]
    )


def _samples(records: Sequence[Mapping[str, Any]], schema: Mapping[str, Feature]) -> str:
    others = [name for name, feature in schema.items() if not looks_like_picture(feature)]
    if len(others) == len(schema):
        rows = (
            [summary.shown_value(record[name], schema[name]) for name in others[:_CHARTS]] for record in records[:10]
        )
        return f'<div class="scroll">{summary.html_table(others[:_CHARTS], rows)}</div>'
    cards = []
    for record in records:
        images = "".join(
            f'<img src="{url}" alt="{escape(name)}" title="{escape(name)}">'
            for name, url in thumbnails(record, schema).items()
        )
        caption = "<br>".join(
            escape(f"{name}: {summary.shown_value(record[name], schema[name])}") for name in others[:4]
        )
        cards.append(f'<figure class="sample">{images}<figcaption>{caption}</figcaption></figure>')
    order = escape(", ".join(name for name in schema if name not in others))
    legend = f'<p class="soft">Left to right: {order}</p>' if len(schema) - len(others) > 1 else ""
    return f'{legend}<div class="cards">{"".join(cards)}</div>'


def _bars(name: str, counts: Mapping[str, int]) -> str:
    ranked = list(counts) if len(counts) <= _BARS else sorted(counts, key=counts.__getitem__, reverse=True)
    top, total = max(counts.values()) or 1, sum(counts.values()) or 1
    rows = "".join(
        f'<span title="{escape(label)}">{escape(label)}</span><i style="width:{100 * counts[label] / top:.1f}%"></i>'
        f'<span class="soft">{counts[label] / total:.1%}</span>'
        for label in ranked[:_BARS]
    )
    rest = f'<p class="soft">and {len(ranked) - _BARS:,} more, down to {counts[ranked[-1]] / total:.2%}</p>' * (
        len(ranked) > _BARS
    )
    return f'<figure class="chart"><b>{escape(name)}</b><div class="bars">{rows}</div>{rest}</figure>'


def _chart(name: str, feature: Feature, values: list[Any]) -> str | None:
    if not values or feature.dtype in ("bytes", *dtypes.COMPLEX):
        return None
    flat = np.concatenate([np.ravel(value)[:: 1 + np.size(value) // _VALUES_A_RECORD | 1] for value in values])
    if feature.dtype in ("text", "bool"):
        counts = Counter(str(item)[:80] for item in flat)
        return _bars(name, dict(counts.most_common())) if counts and max(counts.values()) > 1 else None
    with np.errstate(all="ignore"):
        numbers = (flat[~np.isnat(flat)] if dtypes.is_time(feature.dtype) else flat).astype(np.float64)
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            return None
        low, high = float(numbers.min()), float(numbers.max())
        span = high / 2 - low / 2  # Halved, so that it cannot overflow.
        bins = min(_BINS, int(high - low) + 1) if feature.dtype in dtypes.INTEGERS else _BINS
        heights = np.bincount(
            np.minimum((numbers / 2 - low / 2) / (span or 1) * bins, bins - 1).astype(int), minlength=bins
        )
    ends = [
        str(np.int64(end).view(feature.dtype)) if dtypes.is_time(feature.dtype) else f"{end:.5g}" for end in (low, high)
    ]
    bars = "".join(
        f'<i style="height:{max(2 * (count > 0), 100 * count / heights.max()):.1f}%" title="{count:,}"></i>'
        for count in heights
    )
    return (
        f'<figure class="chart"><b>{escape(name)}</b><div class="bins">{bars}</div><div class="ends soft">'
        f"<span>{ends[0]}</span><span>{ends[1]}</span></div></figure>"
    )
