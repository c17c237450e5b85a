"""The page's bar charts and histograms, as plain HTML that its style sheet draws."""

from collections import Counter
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from shardwright.format import dtypes
from shardwright.format.dtypes import Array
from shardwright.format.feature import Feature

_BARS = 12
_BINS = 24
_VALUES_A_RECORD = 512
_LABEL_LETTERS = 80
_LOWEST_BIN = 2  # In percent, so that a bin with few values does not look empty.


def bars(name: str, counts: Mapping[str, int]) -> str:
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


def chart(name: str, feature: Feature, values: Sequence[Any]) -> str | None:
    """The chart that suits some records' values; None if none would tell anything."""
    if not values or feature.dtype in ("bytes", *dtypes.COMPLEX) or feature.traits.holds_json:
        return None
    elements = np.concatenate([_thinned(value) for value in values])
    if feature.dtype in ("text", "bool"):
        counts = Counter(str(element)[:_LABEL_LETTERS] for element in elements)
        if max(counts.values(), default=0) <= 1:
            return None
        return bars(name, dict(counts.most_common()))
    if dtypes.is_time(feature.dtype):
        elements = elements[~np.isnat(elements)]
    with np.errstate(all="ignore"):
        numbers = elements.astype(np.float64)
        numbers = numbers[np.isfinite(numbers)]
        if not len(numbers):
            return None
        return _histogram(name, feature.dtype, numbers)


def lengths(name: str, sizes: Sequence[int]) -> str:
    return _histogram(name, "int64", np.array(sizes, np.float64))


def _thinned(value: Any) -> Array:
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
