"""HDF5 files, with the conventions of netCDF, MATLAB and AnnData.

A record is one index of a sample axis (`arrays`), or a whole group or file (`groups`). For the first, `variables` finds
what a file holds, `layout` decides what is read and along which axis, `segments` does so for every file and split,
`doubts` and `siblings` look for signs that this is wrong, and `parts` reads the rows.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shardwright import storage
from shardwright.converters import formats, guarding
from shardwright.converters.hdf5.arrays import survey_arrays
from shardwright.converters.hdf5.choices import Choices
from shardwright.converters.hdf5.groups import survey_files, survey_groups
from shardwright.converters.hdf5.labels import with_labels
from shardwright.converters.hdf5.twins import with_twins
from shardwright.converters.imaging import ImageOptions, Size
from shardwright.converters.source import Context, Source, Survey, named_choices
from shardwright.errors import UsageError, option
from shardwright.storage.paths import Path, as_urls, expand


class HDF5(Source):
    """The datasets of HDF5, netCDF or MAT files, a record for each index of their sample axis.

    Args:
        paths: Files or globs. They are joined in natural order.
        features: The datasets to take, as paths, "NAME=PATH" strings or {name: path}. By default, all
            that share the sample axis.
        axis: The sample axis. By default the first, or the last as MATLAB shows its arrays.
        per_group: A glob of groups, each of which is one record. With `axis`, their rows are the records.
        per_file: True if each file is one record. False says that it is not, where that is in doubt.
        label: Datasets or attributes that become class labels.
        raw: Keep stored values: no netCDF unpacking, encoded images stay bytes, and sparse matrices stay sparse.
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
        per_file: bool | None = None,
        label: str | Sequence[str] | None = None,
        raw: bool = False,
        channels: int | None = None,
        resize: Size | None = None,
        encoding: str | None = None,
    ) -> None:
        if per_file and (per_group is not None or axis is not None):
            other = option("axis" if per_group is None else "per_group")
            raise UsageError(f"With {option('per_file', True)} each file is taken whole, so {other} does not apply.")
        if per_group is not None and not per_group.strip("/"):
            raise UsageError(
                f"{option('per_group')} needs a glob of groups. For the root, pass {option('per_file', True)}."
            )
        labels = (label,) if isinstance(label, str) else tuple(label or ())
        images = ImageOptions.parse(channels, resize, encoding)
        self._urls = as_urls(paths)
        self._choices = Choices(named_choices(features), axis, per_group, per_file, raw, labels, images)

    def arguments(self) -> dict[str, Any]:
        choices = self._choices
        return {
            "paths": self._urls,
            "features": choices.features,
            "axis": choices.axis,
            "per_group": choices.per_group,
            "per_file": choices.per_file,
            "label": list(choices.labels) or None,
            "raw": choices.raw or None,
            **choices.images.arguments(),
        }

    def survey(self, context: Context) -> Survey:
        urls, choices = self._files(), self._choices
        guarding.guard(self, urls, context)
        if choices.per_file:
            survey = survey_files(urls, choices, context)
        elif choices.per_group is not None and choices.axis is None:
            survey = survey_groups(with_twins(urls, context), choices.per_group, choices, context)
        else:
            survey = survey_arrays(with_twins(urls, context), choices, context)
        return with_labels(survey, choices.labels, context)

    def _files(self) -> list[str]:
        try:
            return expand(self._urls)
        except UsageError as error:
            for url in filter(storage.is_folder, self._urls):
                if redirection := formats.redirection(url, self.kind):
                    raise UsageError(f"{storage.shown(url)}: {redirection}.") from error
            raise
