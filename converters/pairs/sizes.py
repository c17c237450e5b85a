"""How the sizes of a record's images relate to each other."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from shardwright.converters.imaging import BYTES, HEIGHT, WIDTH
from shardwright.errors import option
from shardwright.format.dtypes import Array


class Scale(NamedTuple):
    """An image's size over that of its record's first image."""

    height: Fraction
    width: Fraction

    def __str__(self) -> str:
        if self == SAME:
            return "the same size"
        if self.height == self.width:
            return f"a scale of {self.width}"
        return f"a scale of {self.width} by {self.height}"


SAME = Scale(Fraction(1), Fraction(1))


def cut_apart(headers: Array, parts: int, causes: dict[int, str]) -> Array:
    """The headers of one part of each side-by-side image. Those that do not divide are added to `causes`."""
    for index in np.flatnonzero(headers[:, WIDTH] % parts).tolist():
        causes.setdefault(index, f"its width, {headers[index, WIDTH]}, does not cut into {parts} equal parts")
    cut = headers.copy()
    cut[:, [WIDTH, BYTES]] //= parts
    return cut


def common_scales(headers: Mapping[str, Array], causes: dict[int, str]) -> dict[str, Scale]:
    """Each feature's scale, as most records have it. The other records are added to `causes`."""
    first_name, first = next(iter(headers.items()))
    scales = {}
    for name, own in headers.items():
        good = np.delete(np.arange(len(own)), list(causes))
        both = np.hstack([own[good][:, [HEIGHT, WIDTH]], first[good][:, [HEIGHT, WIDTH]]])
        distinct, inverse = np.unique(both, axis=0, return_inverse=True)
        found = [Scale(Fraction(h, first_h), Fraction(w, first_w)) for h, w, first_h, first_w in distinct.tolist()]
        scales[name] = _commonest(found, np.bincount(inverse).tolist())
        is_odd = np.array([scale != scales[name] for scale in found], bool)[inverse]
        for index in good[is_odd].tolist():
            causes[index] = (
                f"{first_name} is {_size(first[index])} and {name} is {_size(own[index])}, "
                f"where pairs have {scales[name]} ({option('any_size', True)} allows this)"
            )
    return scales


def _commonest(scales: list[Scale], counts: list[int]) -> Scale:
    votes: Counter[Scale] = Counter()
    for scale, count in zip(scales, counts, strict=True):
        votes[scale] += count
    # A stretch along one axis is a scale only where several records agree on it.
    fair = [scale for scale, count in votes.items() if scale.height == scale.width or count > 1]
    return max(fair, key=lambda scale: (votes[scale], scale == SAME), default=SAME)


def _size(header: Array) -> str:
    return f"{header[WIDTH]}x{header[HEIGHT]}"


def resized(size: tuple[int, int] | None, name: str, scales: Mapping[str, Scale]) -> tuple[int, int] | None:
    """The size to store one feature at, if the smallest feature is stored at `size`."""
    if size is None:
        return None
    height, width = size
    own, smallest = scales[name], min(scales.values())
    return round(height * own.height / smallest.height), round(width * own.width / smallest.width)
