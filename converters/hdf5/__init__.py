"""HDF5 files, with the conventions of MATLAB v7.3 and netCDF-4."""

from collections.abc import Iterable, Mapping
from typing import Any

from shardwright.converters.hdf5.arrays import survey_arrays
from shardwright.converters.hdf5.groups import survey_groups
from shardwright.converters.imaging import ImageOptions, Size
from shardwright.converters.source import Context, Source, Survey, named_choices
from shardwright.errors import UsageError
from shardwright.storage.paths import Path, as_urls, expand


class HDF5(Source):
    """The datasets of HDF5 files, a record for each index of their sample axis.

    Args:
        paths: Files or globs. They are joined in natural order.
        features: The datasets to take, as paths, "NAME=PATH" strings or {name: path}. By default, all
            that share the sample axis.
        axis: The sample axis. By default the first, or the last as MATLAB shows its arrays.
        per_group: A glob of groups, each of which is one record.
        raw: Keep stored values: no netCDF unpacking, and encoded images stay bytes.
        channels, resize, encoding: How encoded images are stored.
    """

    kind = "hdf5"

    def __init__(
        self,
        paths: Path | Iterable[Path],
        *,
        features: Mapping[str, str] | Iterable[str] | None = None,
        axis: int | None = None,
        per_group: str | None = None,
        raw: bool = False,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        if per_group is not None and axis is not None:
            raise UsageError("With --per-group each dataset is taken whole, so --axis does not apply.")
        self._urls, self._features = as_urls(paths), named_choices(features)
        self._axis, self._per_group, self._raw = axis, per_group, raw
        self._images = ImageOptions.parse(channels, resize, encoding)

    def arguments(self) -> dict[str, Any]:
        own = {"features": self._features, "axis": self._axis, "per_group": self._per_group, "raw": self._raw or None}
        return {"paths": self._urls, **own, **self._images.arguments()}

    def survey(self, context: Context) -> Survey:
        urls = expand(self._urls)
        if self._per_group is not None:
            return survey_groups(urls, self._per_group, self._features, self._raw, self._images, context)
        return survey_arrays(urls, self._features, self._axis, self._raw, self._images, context)
